#include "query/output/column.h"

/* The engine gives no other types. */
static const ColumnKind kinds[] = {
    [ARROW_NULL] = COLUMN_NULL,         [ARROW_BOOL] = COLUMN_BOOL,
    [ARROW_INT] = COLUMN_INT,           [ARROW_FLOAT] = COLUMN_FLOAT,
    [ARROW_DECIMAL] = COLUMN_DECIMAL,   [ARROW_DATE] = COLUMN_DATE,
    [ARROW_TIME] = COLUMN_TIME,         [ARROW_TIMESTAMP] = COLUMN_TIMESTAMP,
    [ARROW_INTERVAL] = COLUMN_INTERVAL, [ARROW_UTF8] = COLUMN_TEXT,
    [ARROW_LARGE_UTF8] = COLUMN_TEXT,   [ARROW_BINARY] = COLUMN_BLOB,
    [ARROW_LARGE_BINARY] = COLUMN_BLOB, [ARROW_LIST] = COLUMN_LIST,
    [ARROW_LARGE_LIST] = COLUMN_LIST,   [ARROW_FIXED_LIST] = COLUMN_FIXED_LIST,
    [ARROW_MAP] = COLUMN_MAP,           [ARROW_STRUCT] = COLUMN_STRUCT,
    [ARROW_UNION] = COLUMN_UNION,
};

static Status parse_format(const char *format, Column *out, Error *err) {
    ArrowType type = arrow_type_parse(format);
    if (type.tag >= COUNT_OF(kinds) || !(out->kind = kinds[type.tag]))
        return error_set(err, ST_UNSUPPORTED, "column %s: the type %s is not supported", out->name,
                         type.name);
    out->width = type.width;
    if (out->kind == COLUMN_INT && !type.fields[1]) out->kind = COLUMN_UINT;
    if (out->kind == COLUMN_TIME || out->kind == COLUMN_TIMESTAMP) out->scale = 3 * type.fields[0];
    if (out->kind == COLUMN_TIMESTAMP && *type.rest) out->zone = type.rest;
    if (out->kind == COLUMN_DECIMAL) {
        out->precision = type.fields[0];
        out->scale = type.fields[1];
    }
    return ST_OK;
}

Status column_parse(const ArrowSchema *schema, Arena *arena, Column *out, Error *err) {
    *out = (Column){.name = schema->name ? schema->name : ""};
    TRY(parse_format(schema->format, out, err));
    if (schema->dictionary) out->kind = COLUMN_ENUM;
    out->child_count = schema->dictionary ? 1 : (size_t)schema->n_children;
    if (!(out->children = ARENA_NEW(arena, Column, out->child_count))) return error_nomem(err);
    for (size_t i = 0; i < out->child_count; i++)
        TRY(column_parse(schema->dictionary ? schema->dictionary : schema->children[i], arena,
                         &out->children[i], err));
    return ST_OK;
}

void cells_presence(Cell first, size_t count, uint8_t *out) {
    ColumnKind kind = first.column->kind;
    if (cells_are_valid(first)) {
        memset(out, 1, count);
    } else if (kind == COLUMN_NULL || kind == COLUMN_UNION) {
        for (size_t i = 0; i < count; i++, first.at++) out[i] = !cell_is_null(first);
    } else {
        const void *bits = first.array->buffers[0];
        for (size_t i = 0; i < count; i++) out[i] = bit_get(bits, first.at + (int64_t)i);
    }
}

double cell_double(Cell cell) {
    switch (cell.column->kind) {
    case COLUMN_INT: return (double)cell_signed(cell);
    case COLUMN_UINT: return (double)cell_bits(cell);
    case COLUMN_DECIMAL: {
        double unit = 1;
        for (int i = 0; i < cell.column->scale; i++) unit *= 10;
        return (double)cell_decimal(cell) / unit;
    }
    default:
        return cell.column->width == 4 ? *(const float *)cell_value(cell)
                                       : *(const double *)cell_value(cell);
    }
}
