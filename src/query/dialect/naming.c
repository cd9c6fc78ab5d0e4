/* Beacon's names for unnamed result columns: count(*), avg(t.f), t.i + Int64(1). */
#include <stdlib.h>

#include "query/dialect/dialect.h"

enum { LONGEST_NAME = 256 };

typedef struct {
    const char *table; /* what qualifies a bare column, or "" */
    Buffer text;
} Name;

static bool write_node(Name *name, const json_t *node);

static bool write_all(Name *name, const json_t *nodes, const char *separator) {
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        buffer_puts(&name->text, i ? separator : "");
        if (!write_node(name, json_array_get(nodes, i))) return false;
    }
    return true;
}

static bool write_column(Name *name, const json_t *node) {
    const json_t *parts = json_object_get(node, "column_names");
    if (json_array_size(parts) == 1 && *name->table) buffer_printf(&name->text, "%s.", name->table);
    for (size_t i = 0; i < json_array_size(parts); i++)
        buffer_printf(&name->text, "%s%s", i ? "." : "", string_text(json_array_get(parts, i)));
    return true;
}

static double decimal_value(const json_t *node) {
    const json_t *type = json_object_get(json_object_get(node, "value"), "type");
    double value = (double)json_integer_value(constant_value(node)), divisor = 1;
    json_int_t scale =
        json_integer_value(json_object_get(json_object_get(type, "type_info"), "scale"));
    while (scale--) divisor *= 10;
    return value / divisor;
}

static bool write_constant(Name *name, const json_t *node) {
    const json_t *value = constant_value(node);
    const char *type = constant_type(node);
    if (!value)
        buffer_puts(&name->text, "NULL");
    else if (json_is_string(value))
        buffer_printf(&name->text, "Utf8(\"%s\")", string_text(value));
    else if (!strcmp(type, "DOUBLE"))
        buffer_printf(&name->text, "Float64(%.15g)", strtod(json_text(value, "#"), NULL));
    else if (!json_is_integer(value))
        return false;
    else if (!strcmp(type, "DECIMAL"))
        buffer_printf(&name->text, "Float64(%.15g)", decimal_value(node));
    else
        buffer_printf(&name->text, "Int64(%lld)", json_integer_value(value));
    return true;
}

static bool write_between(Name *name, const json_t *left, const char *sign, const json_t *right) {
    if (!write_node(name, left)) return false;
    buffer_printf(&name->text, " %s ", sign);
    return write_node(name, right);
}

static bool write_call(Name *name, const json_t *node) {
    const json_t *arguments = json_object_get(node, "children");
    const char *function = node_function(node);
    if (json_is_object(json_object_get(node, "filter"))) return false;
    if (json_is_true(json_object_get(node, "is_operator")))
        return json_array_size(arguments) == 2 && strlen(function) <= 2 && *function != '~' &&
               write_between(name, node_argument(node, 0), function, node_argument(node, 1));
    bool counts_rows = !strcmp(function, "count_star");
    buffer_printf(&name->text, "%s(%s", counts_rows ? "count" : function,
                  json_is_true(json_object_get(node, "distinct")) ? "DISTINCT " : "");
    bool written = write_all(name, arguments, ",");
    buffer_puts(&name->text, counts_rows ? "*)" : ")");
    return written;
}

static bool write_comparison(Name *name, const json_t *node) {
    static const char *const signs[][2] = {
        {"COMPARE_EQUAL", "="},       {"COMPARE_NOTEQUAL", "!="},
        {"COMPARE_LESSTHAN", "<"},    {"COMPARE_LESSTHANOREQUALTO", "<="},
        {"COMPARE_GREATERTHAN", ">"}, {"COMPARE_GREATERTHANOREQUALTO", ">="}};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (json_has(node, "type", signs[i][0]))
            return write_between(name, json_object_get(node, "left"), signs[i][1],
                                 json_object_get(node, "right"));
    return false;
}

static bool write_cast(Name *name, const json_t *node) {
    const json_t *value = json_object_get(node, "child");
    const char *text = string_text(constant_value(value));
    if (strcmp(cast_type(node), "BOOLEAN") != 0 || !words_have("t f", text))
        return write_node(name, value);
    buffer_printf(&name->text, "Boolean(%s)", *text == 't' ? "true" : "false");
    return true;
}

/* False for the shapes that keep the engine's name. */
static bool write_node(Name *name, const json_t *node) {
    const char *class = json_text(node, "class");
    if (!strcmp(class, "COLUMN_REF")) return write_column(name, node);
    if (!strcmp(class, "CONSTANT")) return write_constant(name, node);
    if (!strcmp(class, "FUNCTION")) return write_call(name, node);
    if (!strcmp(class, "COMPARISON")) return write_comparison(name, node);
    if (!strcmp(class, "CAST")) return write_cast(name, node);
    if (!json_has(node, "type", "OPERATOR_COALESCE")) return false;
    buffer_puts(&name->text, "coalesce(");
    bool written = write_all(name, json_object_get(node, "children"), ",");
    buffer_puts(&name->text, ")");
    return written;
}

/* Whether it may give several columns, which name themselves. */
static bool expands(json_t *node) {
    const char *key;
    size_t index;
    json_t *child;
    if (is_subquery(node)) return false;
    if (json_has(node, "class", "STAR")) return true;
    json_object_foreach(node, key, child) if (expands(child)) return true;
    json_array_foreach(node, index, child) if (expands(child)) return true;
    return false;
}

/* The engine's name for the expression as it was before any rewriting. */
static Status write_as_sql(Session *session, json_t *item, Buffer *out, Error *err) {
    json_t *statement = json_pack("{s:o}", "node", select_node(json_pack("[O]", item), NULL));
    Buffer sql = {0};
    Status st = statement ? session_unparse(session, statement, &sql, err) : error_nomem(err);
    out->size = 0;
    if (!st) buffer_puts(out, buffer_text(&sql) + strlen("SELECT "));
    buffer_free(&sql);
    json_decref(statement);
    return st;
}

Status name_columns(Walk *walk, json_t *items, const json_t *from) {
    Name name = {.table = json_text(from, "alias")};
    if (!*name.table && !strpbrk(json_text(from, "table_name"), "/*."))
        name.table = json_text(from, "table_name");
    if (strlen(name.table) > LONGEST_NAME) name.table = "";
    Status st = ST_OK;

    for (size_t i = 0; !st && i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        if (*json_text(item, "alias") || expands(item) || !strcmp(node_function(item), "unnest") ||
            words_have("COLUMN_REF POSITIONAL_REFERENCE", json_text(item, "class")))
            continue;
        /* A cast that took its column's bare name would take its place in ORDER BY. */
        bool would_hide =
            !*name.table && json_has(json_object_get(item, "child"), "class", "COLUMN_REF");
        name.text.size = 0;
        bool is_named = !would_hide && write_node(&name, item);
        if (!is_named && walk->subqueries)
            continue; /* nobody sees it, and it would grow with depth */
        if (!is_named) st = write_as_sql(walk->session, item, &name.text, walk->err);
        if (!st) node_set(walk->edits, item, "alias", json_string(buffer_text(&name.text)));
    }
    if (!st) st = buffer_status(&name.text, walk->err);
    buffer_free(&name.text);
    return st;
}
