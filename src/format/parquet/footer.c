/* A file ends with its FileMetaData of parquet.thrift, that struct's size in 4 bytes, and "PAR1".
 */
#include "format/parquet/footer.h"

#include <unistd.h>

#include "array/dataset.h"
#include "base/file.h"
#include "format/parquet/thrift.h"

#define MAGIC "PAR1"

enum {
    MAGIC_SIZE = 4,
    TAIL_SIZE = 8,
    FIRST_PEEK = 8 << 10,
    MAX_NESTING = 200,
    COPY_STEP = 4 << 20
};

/* The ids of the fields that are read, by struct. */
enum { FILE_SCHEMA = 2, FILE_ROWS, FILE_GROUPS };
enum { ELEMENT_NAME = 4, ELEMENT_CHILDREN, ELEMENT_LOGICAL_TYPE = 10, LOGICAL_UNKNOWN };
enum { GROUP_CHUNKS = 1, GROUP_PLAIN_SIZE, GROUP_ROWS };
enum { CHUNK_METADATA = 3 };
enum { METADATA_STORED_SIZE = 7, METADATA_DATA_PAGE = 9, METADATA_DICTIONARY_PAGE = 11 };

typedef struct {
    Cursor name;
    int64_t children;
    bool is_null;
} Element;

static Element read_element(Cursor *c) {
    Element element = {0};
    for (ThriftField field = {0}; thrift_next(c, &field);) {
        Cursor value = *c;
        ThriftField member = {0};
        thrift_skip(c, field.type);
        if (field.id == ELEMENT_NAME) element.name = cursor_split(&value, cursor_varint(&value));
        if (field.id == ELEMENT_CHILDREN) element.children = thrift_integer(&value);
        if (field.id == ELEMENT_LOGICAL_TYPE)
            element.is_null = thrift_next(&value, &member) && member.id == LOGICAL_UNKNOWN;
    }
    return element;
}

/* The schema is a tree, written as a list with each element before its children. */
static size_t count_leaves(Cursor *c, Element element, int depth) {
    size_t leaves = element.children <= 0;
    if (depth > MAX_NESTING) c->failed = true;
    for (int64_t i = 0; i < element.children && !c->failed; i++)
        leaves += count_leaves(c, read_element(c), depth + 1);
    return leaves;
}

static Status read_columns(Cursor *c, Arena *arena, ParquetFooter *out, Error *err) {
    int type;
    size_t elements = thrift_list(c, &type);
    int64_t count = read_element(c).children;
    const uint8_t *start = c->at; /* writers name the root as they like */
    if (count < 0 || (uint64_t)count > elements) c->failed = true;
    out->column_count = c->failed ? 0 : (size_t)count;
    if (!(out->columns = ARENA_NEW(arena, ParquetColumn, out->column_count)))
        return error_nomem(err);
    for (size_t i = 0; i < out->column_count && !c->failed; i++) {
        Element element = read_element(c);
        out->columns[i] =
            (ParquetColumn){name_copy(arena, (const char *)element.name.at, element.name.left),
                            out->leaf_count, count_leaves(c, element, 0), element.is_null};
        if (!out->columns[i].name) return error_nomem(err);
        out->leaf_count += out->columns[i].leaf_count;
    }
    out->schema = (Bytes){start, (size_t)(c->at - start)};
    return ST_OK;
}

static bool seek_field(Cursor *c, ThriftField *field, int64_t id) {
    while (thrift_next(c, field) && field->id < id) thrift_skip(c, field->type);
    c->failed |= field->id != id;
    return !c->failed;
}

static Status read_start(Cursor *c, Arena *arena, ParquetFooter *out, Error *err) {
    ThriftField field = {0};
    *out = (ParquetFooter){.before_rows.data = c->at};
    if (seek_field(c, &field, FILE_SCHEMA)) TRY(read_columns(c, arena, out, err));
    out->before_rows.size = (size_t)(c->at - out->before_rows.data);
    if (seek_field(c, &field, FILE_ROWS)) out->rows = (uint64_t)thrift_integer(c);
    return ST_OK;
}

static Extent read_chunk(Cursor *c) {
    int64_t values[METADATA_DICTIONARY_PAGE + 1] = {0};
    for (ThriftField field = {0}; thrift_next(c, &field);) {
        if (field.id != CHUNK_METADATA) thrift_skip(c, field.type);
        for (ThriftField inner = {0}; field.id == CHUNK_METADATA && thrift_next(c, &inner);) {
            if (inner.type == THRIFT_I64 && (uint64_t)inner.id < COUNT_OF(values))
                values[inner.id] = thrift_integer(c);
            else
                thrift_skip(c, inner.type);
        }
    }
    int64_t data = values[METADATA_DATA_PAGE], dictionary = values[METADATA_DICTIONARY_PAGE];
    bool has_dictionary = dictionary >= MAGIC_SIZE && (dictionary < data || !data);
    return (Extent){(uint64_t)(has_dictionary ? dictionary : data),
                    (uint64_t)values[METADATA_STORED_SIZE]};
}

static Status read_group(Cursor *c, size_t leaves, Arena *arena, RowGroup *out, Error *err) {
    int type;
    ThriftField field = {0};
    out->encoded.data = c->at;
    if (seek_field(c, &field, GROUP_CHUNKS)) c->failed = thrift_list(c, &type) != leaves;
    if (c->failed) return ST_OK;
    if (!(out->chunks = ARENA_NEW(arena, Extent, leaves))) return error_nomem(err);
    for (size_t i = 0; i < leaves; i++) out->chunks[i] = read_chunk(c);
    if (seek_field(c, &field, GROUP_PLAIN_SIZE)) out->plain_size = (uint64_t)thrift_integer(c);
    if (seek_field(c, &field, GROUP_ROWS)) out->rows = (uint64_t)thrift_integer(c);
    while (thrift_next(c, &field)) thrift_skip(c, field.type);
    out->encoded.size = (size_t)(c->at - out->encoded.data);
    return ST_OK;
}

static Status locate_footer(Source *source, Extent *out, Error *err) {
    uint64_t size = source_size(source);
    const uint8_t *tail;
    if (size < MAGIC_SIZE + TAIL_SIZE)
        return error_set(err, ST_CORRUPT, "not a Parquet file: too short");
    TRY(source_view(source, (Extent){size - TAIL_SIZE, TAIL_SIZE}, &tail, err));
    Cursor c = cursor_over(tail, TAIL_SIZE);
    uint64_t length = cursor_le(&c, 4);
    if (!memcmp(c.at, "PARE", MAGIC_SIZE))
        return error_set(err, ST_UNSUPPORTED, "encrypted Parquet is not supported");
    if (memcmp(c.at, MAGIC, MAGIC_SIZE) != 0 || length > size - TAIL_SIZE)
        return error_set(err, ST_CORRUPT, "truncated, or not a Parquet file: it has no footer");
    *out = (Extent){size - TAIL_SIZE - length, length};
    return ST_OK;
}

Status parquet_read_schema(Source *source, Arena *arena, ParquetFooter *out, Error *err) {
    Extent footer;
    TRY(locate_footer(source, &footer, err));
    for (uint64_t peek = FIRST_PEEK;; peek *= 8) {
        Cursor c = {.left = MIN(peek, footer.size)};
        TRY(source_view(source, (Extent){footer.offset, c.left}, &c.at, err));
        TRY(read_start(&c, arena, out, err));
        if (!c.failed) return ST_OK;
        if (peek >= footer.size) return error_set(err, ST_CORRUPT, "damaged footer");
    }
}

Status parquet_read_footer(Source *source, Arena *arena, ParquetFooter *out, Error *err) {
    Extent footer;
    TRY(locate_footer(source, &footer, err));
    Cursor c = {.left = footer.size};
    TRY(source_view(source, footer, &c.at, err));
    TRY(read_start(&c, arena, out, err));
    int type;
    size_t count =
        seek_field(&c, &(ThriftField){.id = FILE_ROWS}, FILE_GROUPS) ? thrift_list(&c, &type) : 0;
    for (; out->group_count < count && !c.failed; out->group_count++) {
        if (!(out->groups = arena_grow(arena, out->groups, out->group_count, sizeof(RowGroup))))
            return error_nomem(err);
        TRY(read_group(&c, out->leaf_count, arena, &out->groups[out->group_count], err));
    }
    out->after_groups = (Bytes){c.at, c.left};
    return c.failed ? error_set(err, ST_CORRUPT, "damaged footer") : ST_OK;
}

static void append_footer(const ParquetFooter *footer, const RowGroup *groups, size_t count,
                          Buffer *out) {
    enum { NEXT_FIELD = 1 << 4, LONG_LIST = 15 << 4 };
    uint64_t rows = 0;
    for (size_t i = 0; i < count; i++) rows += groups[i].rows;
    buffer_append(out, footer->before_rows.data, footer->before_rows.size);
    buffer_le(out, NEXT_FIELD | THRIFT_I64, 1);
    buffer_varint(out, rows << 1);
    buffer_le(out, NEXT_FIELD | THRIFT_LIST, 1);
    buffer_le(out, LONG_LIST | THRIFT_STRUCT, 1);
    buffer_varint(out, count);
    for (size_t i = 0; i < count; i++)
        buffer_append(out, groups[i].encoded.data, groups[i].encoded.size);
    buffer_append(out, footer->after_groups.data, footer->after_groups.size);
    buffer_le(out, out->size, 4);
    buffer_puts(out, MAGIC);
}

static Status write_at(int file, uint64_t offset, const Buffer *bytes, Error *err) {
    TRY(buffer_status(bytes, err));
    TRY_IN(file_write_at(file, bytes->data, bytes->size, offset, err), err, "a temporary file");
    return ST_OK;
}

static Status copy_extents(Source *source, const Extent *extents, size_t count, Buffer *bytes,
                           int file, Error *err) {
    TRY(source_prefetch(source, extents, count, err));
    for (size_t i = 0; i < count; i++) {
        bytes->size = 0;
        if (!buffer_extend(bytes, extents[i].size)) return error_nomem(err);
        TRY(source_read(source, extents[i], bytes->data, err));
        TRY(write_at(file, extents[i].offset, bytes, err));
    }
    return ST_OK;
}

static Status list_extents(const ParquetFooter *footer, const RowGroup *group, const bool *wanted,
                           uint64_t file_size, Buffer *out, Error *err) {
    for (size_t c = 0; c < footer->column_count; c++)
        for (size_t leaf = 0; wanted[c] && leaf < footer->columns[c].leaf_count; leaf++) {
            Extent chunk = group->chunks[footer->columns[c].first_leaf + leaf];
            if (chunk.offset > file_size || chunk.size > file_size - chunk.offset)
                return error_set(err, ST_CORRUPT, "column %s: a chunk ends past the file",
                                 footer->columns[c].name);
            for (uint64_t at = 0; at < chunk.size; at += COPY_STEP)
                buffer_append(out, &(Extent){chunk.offset + at, MIN(chunk.size - at, COPY_STEP)},
                              sizeof(Extent));
        }
    return buffer_status(out, err);
}

Status parquet_copy_part(Source *source, const ParquetFooter *footer, const RowGroup *groups,
                         size_t count, const bool *wanted, int file, Error *err) {
    Buffer extents = {0}, bytes = {0};
    append_footer(footer, groups, count, &bytes);
    Status st = write_at(file, source_size(source), &bytes, err);
    for (size_t i = 0; !st && wanted && i < count; i++)
        st = list_extents(footer, &groups[i], wanted, source_size(source), &extents, err);
    if (!st)
        st = copy_extents(source, (const Extent *)extents.data, extents.size / sizeof(Extent),
                          &bytes, file, err);
    buffer_free(&extents);
    buffer_free(&bytes);
    return st;
}
