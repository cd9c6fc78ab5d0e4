#include "wire/ipc_schema.h"

#include "array/dataset.h"
#include "wire/ipc_format.h"

typedef struct {
    Arena *arena;
    size_t budget; /* bytes of metadata, which tables that share children could spend many times */
} Parser;

static Status spend(Parser *parser, size_t bytes, Error *err) {
    if (bytes > parser->budget) return error_set(err, ST_CORRUPT, "the schema repeats itself");
    parser->budget -= bytes;
    return ST_OK;
}

static Status copy_text(Parser *parser, Bytes text, const char **out, Error *err) {
    TRY(spend(parser, text.size, err));
    *out = name_copy(parser->arena, (const char *)text.data, text.size);
    return *out ? ST_OK : error_nomem(err);
}

/* The widths and defaults of the scalars that lead each type's table. */
static const struct {
    uint8_t widths[3];
    int32_t defaults[3];
} scalars[ARROW_LARGE_LIST_VIEW + 1] = {
    [ARROW_INT] = {{4, 1}, {0}},
    [ARROW_FLOAT] = {{2}, {0}},
    [ARROW_DECIMAL] = {{4, 4, 4}, {0, 0, 128}},
    [ARROW_DATE] = {{2}, {1}},
    [ARROW_TIME] = {{2, 4}, {1, 32}},
    [ARROW_TIMESTAMP] = {{2}, {0}},
    [ARROW_INTERVAL] = {{2}, {0}},
    [ARROW_UNION] = {{2}, {0}},
    [ARROW_FIXED_BINARY] = {{4}, {0}},
    [ARROW_FIXED_LIST] = {{4}, {0}},
    [ARROW_DURATION] = {{2}, {1}},
};

static Status add_union_ids(Parser *parser, FlatTable table, IpcField *field, Buffer *format,
                            Error *err) {
    int8_t *child_of_id = arena_alloc(parser->arena, IPC_UNION_IDS, 1);
    if (!child_of_id) return error_nomem(err);
    field->child_of_id = memset(child_of_id, -1, IPC_UNION_IDS);
    Cursor ids = flat_items(flat_vector(table, 1, 4), 4);
    bool are_listed = ids.left;
    for (int64_t i = 0; i < field->schema.n_children; i++) {
        uint64_t id = are_listed ? cursor_le(&ids, 4) : (uint64_t)i;
        if (ids.failed || id >= IPC_UNION_IDS || child_of_id[id] >= 0)
            return error_set(err, ST_CORRUPT, "bad type ids in a union");
        child_of_id[id] = (int8_t)i;
        buffer_printf(format, i ? ",%d" : "%d", (int)id);
    }
    return ST_OK;
}

static Status write_format(Parser *parser, int64_t tag, FlatTable table, IpcField *field,
                           Buffer *format, Error *err) {
    if (tag < ARROW_NULL || tag >= (int64_t)COUNT_OF(scalars))
        return error_set(err, ST_UNSUPPORTED, "unknown type number %d", (int)tag);
    int32_t values[3] = {0};
    for (size_t i = 0; i < COUNT_OF(values) && scalars[tag].widths[i]; i++)
        values[i] =
            (int32_t)flat_integer(table, i, scalars[tag].widths[i], scalars[tag].defaults[i]);
    const ArrowType *type = arrow_type_find((ArrowTag)tag, values);
    int32_t bits = values[2];
    bool is_bad_decimal =
        tag == ARROW_DECIMAL && bits != 32 && bits != 64 && bits != 128 && bits != 256;
    if (!type || values[0] < 0 || is_bad_decimal)
        return error_set(err, ST_CORRUPT, "bad parameters in a type");
    buffer_puts(format, type->format);
    if (tag == ARROW_DECIMAL) buffer_printf(format, "%d,%d,%d", values[0], values[1], bits);
    if (tag == ARROW_FIXED_BINARY || tag == ARROW_FIXED_LIST)
        buffer_printf(format, "%d", values[0]);
    if (tag == ARROW_TIMESTAMP) {
        Bytes zone = flat_string(table, 1);
        buffer_append(format, zone.data, zone.size);
    }
    if (tag == ARROW_UNION) TRY(add_union_ids(parser, table, field, format, err));
    return buffer_status(format, err);
}

static bool has_fitting_children(const IpcField *field) {
    int64_t count = field->schema.n_children;
    const IpcField *first = count ? ipc_child(field, 0) : NULL;
    switch (field->type.layout) {
    case LAYOUT_STRUCT:
    case LAYOUT_SPARSE_UNION:
    case LAYOUT_DENSE_UNION: return true;
    case LAYOUT_RUN_END:
        return count == 2 && first->type.tag == ARROW_INT && !first->schema.dictionary;
    case LAYOUT_LIST:
    case LAYOUT_LIST_VIEW:
    case LAYOUT_FIXED_LIST:
        return count == 1 && (field->type.tag != ARROW_MAP ||
                              (first->type.tag == ARROW_STRUCT && first->schema.n_children == 2));
    default: return count == 0;
    }
}

/* The field's children must have been parsed. */
static Status parse_type(Parser *parser, int64_t tag, FlatTable table, IpcField *field,
                         Error *err) {
    Buffer format = {0};
    Status st = write_format(parser, tag, table, field, &format, err);
    if (!st) st = copy_text(parser, (Bytes){format.data, format.size}, &field->schema.format, err);
    buffer_free(&format);
    if (st) return st;
    field->type = arrow_type_parse(field->schema.format);
    if (has_fitting_children(field)) return ST_OK;
    return error_set(err, ST_CORRUPT, "wrong children for the type %s", field->type.name);
}

static Status parse_children(Parser *parser, FlatVector tables, size_t depth, IpcField *parent,
                             Error *err);

static Status parse_field(Parser *parser, FlatTable table, size_t depth, IpcField *field,
                          Error *err) {
    FlatTable encoding = flat_table(table, COLUMN_ENCODING);
    IpcField *values = encoding.position ? ARENA_NEW(parser->arena, IpcField, 1) : field;
    if (!values) return error_nomem(err);
    values->schema.name = field->schema.name;
    if (flat_integer(table, COLUMN_NULLABLE, 1, 0)) field->schema.flags = ARROW_FLAG_NULLABLE;
    TRY(parse_children(parser, flat_vector(table, COLUMN_CHILDREN, 4), depth + 1, values, err));
    TRY(parse_type(parser, flat_integer(table, COLUMN_TYPE_TAG, 1, 0),
                   flat_table(table, COLUMN_TYPE), values, err));
    if (!encoding.position) return ST_OK;

    field->schema.dictionary = &values->schema;
    field->dictionary_id = flat_integer(encoding, ENCODING_ID, 8, 0);
    FlatTable index_type = flat_table(encoding, ENCODING_INDEX_TYPE);
    if (index_type.position) return parse_type(parser, ARROW_INT, index_type, field, err);
    field->type = arrow_type_parse(field->schema.format = "i");
    return ST_OK;
}

static Status parse_children(Parser *parser, FlatVector tables, size_t depth, IpcField *parent,
                             Error *err) {
    if (!tables.count) return ST_OK;
    if (depth >= IPC_MAX_DEPTH)
        return error_set(err, ST_LIMIT, "types nest more than %d deep", IPC_MAX_DEPTH);
    TRY(spend(parser, 8 * tables.count, err));
    IpcField *fields = ARENA_NEW(parser->arena, IpcField, tables.count);
    parent->schema.children = ARENA_NEW(parser->arena, ArrowSchema *, tables.count);
    if (!fields || !parent->schema.children) return error_nomem(err);
    parent->schema.n_children = (int64_t)tables.count;
    for (size_t i = 0; i < tables.count; i++) {
        FlatTable table = flat_table_at(tables, i);
        parent->schema.children[i] = &fields[i].schema;
        TRY(copy_text(parser, flat_string(table, COLUMN_NAME), &fields[i].schema.name, err));
        Status st = parse_field(parser, table, depth, &fields[i], err);
        if (st) return depth ? st : error_wrap(err, st, "column %s", fields[i].schema.name);
    }
    return ST_OK;
}

Status ipc_schema_parse(FlatTable table, Arena *arena, IpcField *out, Error *err) {
    Parser parser = {arena, 4 * table.flat->bytes.size};
    *out = (IpcField){.schema = {.format = "+s", .name = ""}, .type = arrow_type_parse("+s")};
    Status st = parse_children(&parser, flat_vector(table, SCHEMA_COLUMNS, 4), 0, out, err);
    if (table.flat->failed || !table.position) return error_set(err, ST_CORRUPT, "damaged schema");
    return st;
}
