#include "format/atlas/layout.h"

const Dtype atlas_dtypes[DTYPE_COUNT] = {
    {"bool", TYPE_BOOL, FILL_BOOL, BOUND_UINT},
    {"int8", TYPE_I8, FILL_INT, BOUND_INT},
    {"int16", TYPE_I16, FILL_INT, BOUND_INT},
    {"int32", TYPE_I32, FILL_INT, BOUND_INT},
    {"int64", TYPE_I64, FILL_INT, BOUND_INT},
    {"u_int8", TYPE_U8, FILL_UINT, BOUND_UINT},
    {"u_int16", TYPE_U16, FILL_UINT, BOUND_UINT},
    {"u_int32", TYPE_U32, FILL_UINT, BOUND_UINT},
    {"u_int64", TYPE_U64, FILL_UINT, BOUND_UINT},
    {"float32", TYPE_F32, FILL_FLOAT, BOUND_FLOAT},
    {"float64", TYPE_F64, FILL_FLOAT, BOUND_FLOAT},
    {"string", TYPE_TEXT, FILL_STRING, BOUND_BYTES},
    {"binary", TYPE_BLOB, FILL_STRING, BOUND_BYTES},
    [15] = {"timestamp_nanoseconds", TYPE_TIME_NS, FILL_TIME, BOUND_TIME},
};

uint8_t atlas_dtype_tag(Type stored) {
    uint8_t tag = DTYPE_COUNT - 1;
    while (tag && !(atlas_dtypes[tag].name && atlas_dtypes[tag].type == stored)) tag--;
    return tag;
}

uint8_t atlas_attribute_tag(const Values *values) {
    Type type = type_is_time(values->type)      ? TYPE_I64
                : values->type == TYPE_CALENDAR ? TYPE_TEXT
                                                : values->type;
    return (uint8_t)(atlas_dtype_tag(type) + (values->count == 1 ? 0 : SCALAR_DTYPES));
}

const char *atlas_escape(const char *name, Buffer *text) {
    static const char digits[] = "0123456789ABCDEF";
    text->size = 0;
    for (size_t plain = *name == '_' || *name == '.' ? 0 : strcspn(name, "/%");;
         plain = strcspn(name, "/%")) {
        buffer_append(text, name, plain);
        if (!name[plain]) return buffer_text(text);
        buffer_append(text, (char[]){'%', digits[name[plain] >> 4], digits[name[plain] & 15]}, 3);
        name += plain + 1;
    }
}

const char *atlas_group_key(const char *group, const char *key, Buffer *text) {
    if (!*group) return key;
    text->size = 0;
    buffer_printf(text, "%s/.%s", group, key);
    return buffer_text(text);
}

static int hex_digit(char c) {
    return (c > '9' ? c + 9 : c) & 15;
}

void atlas_unescape(char *name) {
    char *to = name = strchrnul(name, '%');
    for (; *name; name++) {
        bool is_escape = *name == '%' && name[1] && name[2];
        *to++ = is_escape ? (char)(hex_digit(name[1]) << 4 | hex_digit(name[2])) : *name;
        name += is_escape ? 2 : 0;
    }
    *to = '\0';
}
