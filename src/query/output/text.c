#include "query/output/text.h"

#include <math.h>
#include <sodium.h>
#include <stdio.h>

/* As an ISO-8601 duration. */
static char *put_interval(char *at, Cell cell) {
    struct {
        int32_t months, days;
        int64_t nanoseconds;
    } value;
    memcpy(&value, cell_value(cell), sizeof value);
    *at++ = 'P';
    if (value.months) at = stpcpy(put_signed(at, value.months), "M");
    if (value.days) at = stpcpy(put_signed(at, value.days), "D");
    if (!value.nanoseconds && (value.months || value.days)) return at;
    at = put_decimal(stpcpy(at, "T"), value.nanoseconds, 9);
    while (at[-1] == '0') at--;
    return stpcpy(at - (at[-1] == '.'), "S");
}

static char *put_instant(char *at, Cell cell) {
    int64_t value = cell_signed(cell), endless = cell.column->width == 4 ? INT32_MAX : INT64_MAX;
    if (value == endless || value == -endless)
        return stpcpy(at, value > 0 ? "infinity" : "-infinity");
    if (cell.column->kind == COLUMN_DATE) return put_date(at, value);
    at = put_timestamp(at, value, cell.column->scale);
    *at = 'Z';
    return at + (cell.column->zone != NULL);
}

char *put_plain(char *at, Cell cell) {
    switch (cell.column->kind) {
    case COLUMN_FLOAT:
        return cell.column->width == 4 ? put_float(at, *(const float *)cell_value(cell))
                                       : put_double(at, *(const double *)cell_value(cell));
    case COLUMN_INT: return put_signed(at, cell_signed(cell));
    case COLUMN_UINT: return put_unsigned(at, cell_bits(cell));
    case COLUMN_DECIMAL: return put_decimal(at, cell_decimal(cell), cell.column->scale);
    case COLUMN_DATE:
    case COLUMN_TIMESTAMP: return put_instant(at, cell);
    case COLUMN_TIME: return put_time(at, cell_signed(cell), cell.column->scale);
    case COLUMN_INTERVAL: return put_interval(at, cell);
    case COLUMN_BOOL:
        return stpcpy(at, bit_get(cell.array->buffers[1], cell.at) ? "true" : "false");
    default: return at;
    }
}

static void append_hex(Buffer *out, Bytes bytes) {
    char *at = buffer_extend(out, 2 * bytes.size);
    if (at) sodium_bin2hex(at, 2 * bytes.size + 1, bytes.data, bytes.size);
}

Bytes cell_text(Cell cell, Buffer *scratch) {
    ColumnKind kind = cell.column->kind;
    if (kind == COLUMN_UNION) return cell_text(cell_member(cell), scratch);
    if (cell_is_null(cell)) return bytes_of("");
    if (kind == COLUMN_TEXT || kind == COLUMN_ENUM) return cell_bytes(cell);
    scratch->size = 0;
    char *at = text_reserve(scratch, DIGITS_ROOM);
    if (!at) return bytes_of("");
    if (column_is_plain(cell.column))
        text_commit(scratch, put_plain(at, cell));
    else if (kind == COLUMN_BLOB)
        append_hex(scratch, cell_bytes(cell));
    else
        cell_append_json(scratch, cell);
    return (Bytes){scratch->data, scratch->size};
}

void text_append_json(Buffer *out, Bytes text) {
    enum { LONGEST_ESCAPE = 6 };
    char *at = text_reserve(out, LONGEST_ESCAPE * text.size + 2);
    if (!at) return;
    *at++ = '"';
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (byte == '"' || byte == '\\') *at++ = '\\';
        if (byte < ' ')
            at += snprintf(at, LONGEST_ESCAPE + 1, "\\u%04x", byte);
        else
            *at++ = (char)byte;
    }
    *at++ = '"';
    text_commit(out, at);
}

static void append_json_plain(Buffer *out, Cell cell) {
    ColumnKind kind = cell.column->kind;
    bool is_quoted =
        kind > COLUMN_DECIMAL || (kind == COLUMN_FLOAT && !isfinite(cell_double(cell)));
    char *at = text_reserve(out, DIGITS_ROOM + 2);
    if (!at) return;
    *at = '"';
    at = put_plain(at + is_quoted, cell);
    *at = '"';
    text_commit(out, at + is_quoted);
}

static void append_json_struct(Buffer *out, Cell cell) {
    buffer_puts(out, "{");
    for (size_t i = 0; i < cell.column->child_count; i++) {
        if (i) buffer_puts(out, ",");
        text_append_json(out, bytes_of(cell.column->children[i].name));
        buffer_puts(out, ":");
        cell_append_json(out, cell_child(cell, i, cell.at));
    }
    buffer_puts(out, "}");
}

static void append_json_list(Buffer *out, Cell cell) {
    int64_t start, end;
    cell_range(cell, &start, &end);
    buffer_puts(out, "[");
    for (int64_t i = start; i < end; i++) {
        if (i > start) buffer_puts(out, ",");
        cell_append_json(out, cell_child(cell, 0, i));
    }
    buffer_puts(out, "]");
}

void cell_append_json(Buffer *out, Cell cell) {
    switch (cell_is_null(cell) ? COLUMN_NULL : cell.column->kind) {
    case COLUMN_NULL: buffer_puts(out, "null"); break;
    case COLUMN_TEXT:
    case COLUMN_ENUM: text_append_json(out, cell_bytes(cell)); break;
    case COLUMN_BLOB:
        buffer_puts(out, "\"");
        append_hex(out, cell_bytes(cell));
        buffer_puts(out, "\"");
        break;
    case COLUMN_LIST:
    case COLUMN_FIXED_LIST:
    case COLUMN_MAP: append_json_list(out, cell); break;
    case COLUMN_STRUCT: append_json_struct(out, cell); break;
    case COLUMN_UNION: cell_append_json(out, cell_member(cell)); break;
    default: append_json_plain(out, cell);
    }
}
