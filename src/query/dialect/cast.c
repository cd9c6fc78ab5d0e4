/* Casts as Beacon does them: fractions are cut off, times count in nanoseconds and are made from
 * seconds, and a time as text has a T. */
#include "query/dialect/dialect.h"

#define INTEGERS "TINYINT SMALLINT INTEGER BIGINT UTINYINT USMALLINT UINTEGER UBIGINT"
#define FRACTION_TYPES "FLOAT|DOUBLE|DECIMAL\\(.*\\)"
#define NUMBER_TYPES "U?[A-Z]*INT(EGER)?|" FRACTION_TYPES
#define TIME_TYPES "TIMESTAMP[A-Z_ ]*"

static json_t *operand(const json_t *cast) {
    return json_deep_copy(json_object_get(cast, "child"));
}

/* The same cast, of another value. */
static json_t *cast_of(json_t *cast, json_t *value) {
    json_t *copy = node_inner(cast);
    if (!json_object_set_new(copy, "child", value)) return copy;
    json_decref(copy);
    return NULL;
}

static json_t *converted(const char *function, const json_t *cast, const char *type) {
    return node_call(function, NODES(node_cast(operand(cast), type)));
}

static json_t *when_type(json_t *cast, const char *types, json_t *value, json_t *otherwise) {
    return node_case(node_has_type(operand(cast), types), cast_of(cast, value), otherwise);
}

static json_t *integer_cast(json_t *cast) {
    return when_type(
        cast, FRACTION_TYPES, converted("trunc", cast, "DOUBLE"),
        when_type(cast, TIME_TYPES, converted("epoch_ns", cast, "TIMESTAMP_NS"), node_inner(cast)));
}

static json_t *text_cast(json_t *cast) {
    json_t *with_t = node_call(
        "replace", NODES(node_cast(operand(cast), "VARCHAR"), node_text(" "), node_text("T")));
    return when_type(cast, TIME_TYPES, with_t, node_inner(cast));
}

bool rewrite_cast(json_t *node, Edits *edits) {
    const json_t *value = json_object_get(node, "child");
    const char *type = cast_type(node);
    if (words_have("VARCHAR NULL", constant_type(value))) return false;
    if (words_have(INTEGERS, type) && !words_have("trunc floor ceil", node_function(value)) &&
        strcmp(constant_type(value), "INTEGER") != 0)
        node_replace(edits, node, integer_cast(node));
    else if (!strcmp(type, "VARCHAR"))
        node_replace(edits, node, text_cast(node));
    else if (!strcmp(type, "TIMESTAMP"))
        node_replace(edits, node,
                     when_type(node, NUMBER_TYPES, converted("to_timestamp", node, "DOUBLE"),
                               node_inner(node)));
    else
        return false;
    return true;
}

static const struct ArrowCast {
    const char *arrow, *type;
    const char *from_count; /* the function that reads a number in the type's unit */
} arrow_casts[] = {
    {"Boolean", .type = "BOOLEAN"},
    {"Int8", .type = "TINYINT"},
    {"Int16", .type = "SMALLINT"},
    {"Int32", .type = "INTEGER"},
    {"Int64", .type = "BIGINT"},
    {"UInt8", .type = "UTINYINT"},
    {"UInt16", .type = "USMALLINT"},
    {"UInt32", .type = "UINTEGER"},
    {"UInt64", .type = "UBIGINT"},
    {"Float32", .type = "FLOAT"},
    {"Float64", .type = "DOUBLE"},
    {"Utf8 LargeUtf8 Utf8View", .type = "VARCHAR"},
    {"Binary LargeBinary BinaryView", .type = "BLOB"},
    {"Date32 Date64", .type = "DATE"},
    {"Time32(* Time64(*", .type = "TIME"},
    {"Timestamp(Second* Timestamp(s*", "TIMESTAMP_S", "to_timestamp_seconds"},
    {"Timestamp(Millisecond* Timestamp(ms*", "TIMESTAMP_MS", "to_timestamp_millis"},
    {"Timestamp(Microsecond* Timestamp(us* Timestamp(µs*", "TIMESTAMP", "to_timestamp_micros"},
    {"Timestamp(Nanosecond* Timestamp(ns*", "TIMESTAMP_NS", "to_timestamp_nanos"},
};

static json_t *time_cast(const struct ArrowCast *cast, json_t *value, bool has_zone, bool tries) {
    value = node_call(cast->from_count, NODES(value));
    if (has_zone) value = node_cast(value, "TIMESTAMP WITH TIME ZONE");
    return tries ? node_operator("OPERATOR_TRY", value) : value;
}

Status rewrite_arrow_cast(json_t *node, Edits *edits, Error *err) {
    const char *function = node_function(node);
    const char *type = string_text(constant_value(node_argument(node, 1)));
    if (!*type || node_argument(node, 2))
        return error_set(err, ST_INVALID, "%s takes a value and the name of a type", function);
    const struct ArrowCast *cast = arrow_casts, *end = cast + COUNT_OF(arrow_casts);
    while (cast < end && !words_have(cast->arrow, type)) cast++;
    if (cast == end)
        return error_set(err, ST_UNSUPPORTED, "%s: the type '%s' is not supported", function, type);
    bool tries = *function == 't';
    json_t *value = json_incref(node_argument(node, 0));
    if (cast->from_count) {
        node_replace(edits, node, time_cast(cast, value, strchr(type, '"'), tries));
        return ST_OK;
    }
    node_replace(edits, node, node_cast(value, cast->type));
    node_set(edits, node, "try_cast", json_boolean(tries));
    rewrite_cast(node, edits);
    return ST_OK;
}
