#include "wire/type_name.h"

#include "wire/arrow_type.h"

static void append_children(const ArrowSchema *field, bool with_names, Buffer *out) {
    for (int64_t i = 0; i < field->n_children; i++) {
        const ArrowSchema *child = field->children[i];
        if (i) buffer_puts(out, ", ");
        if (with_names) buffer_printf(out, "\"%s\": ", child->name ? child->name : "");
        arrow_type_name(child, out);
    }
}

void arrow_type_name(const ArrowSchema *field, Buffer *out) {
    ArrowType type = arrow_type_parse(field->format);
    if (field->dictionary) {
        buffer_printf(out, "Dictionary(%s, ", type.name);
        arrow_type_name(field->dictionary, out);
        buffer_puts(out, ")");
        return;
    }
    buffer_puts(out, type.name);
    if (type.tag == ARROW_TIMESTAMP) {
        if (*type.rest) buffer_printf(out, ", \"%s\"", type.rest);
        buffer_puts(out, ")");
    } else if (type.tag == ARROW_DECIMAL) {
        buffer_printf(out, "%d(%d, %d)", type.fields[2], type.fields[0], type.fields[1]);
    } else if (type.tag == ARROW_FIXED_BINARY) {
        buffer_printf(out, "(%d)", type.width);
    } else if (*type.format == '+') {
        buffer_puts(out, "(");
        if (type.tag == ARROW_FIXED_LIST) buffer_printf(out, "%d x ", type.width);
        append_children(field, type.tag == ARROW_STRUCT || type.tag == ARROW_UNION, out);
        buffer_puts(out, ")");
    }
}
