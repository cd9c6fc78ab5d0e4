/* A file ends with its FileMetaData of parquet.thrift, that struct's size in 4 bytes, and "PAR1".
 */
#include "format/parquet/footer.h"

#include "array/dataset.h"
#include "format/parquet/layout.h"
#include "format/parquet/thrift.h"

enum { TAIL_SIZE = 8, FIRST_PEEK = 8 << 10, MAX_NESTING = 200 };

typedef struct {
    Cursor name;
    int64_t children, repetition;
    int64_t stored, converted, logical, unit; /* the first two are -1 if absent, the others 0 */
    bool is_utc;
} Element;

static void read_logical_type(Cursor c, Element *element) {
    ThriftField member = {0}, unit = {0};
    element->logical = thrift_next(&c, &member) ? member.id : -1;
    if (element->logical != LOGICAL_TIMESTAMP) return;
    for (ThriftField field = {0}; thrift_next(&c, &field); thrift_skip(&c, field.type)) {
        Cursor value = c;
        if (field.id == TIMESTAMP_IS_UTC) element->is_utc = field.type == THRIFT_TRUE;
        if (field.id == TIMESTAMP_UNIT && thrift_next(&value, &unit)) element->unit = unit.id;
    }
}

static Element read_element(Cursor *c) {
    Element element = {.stored = -1, .converted = -1};
    for (ThriftField field = {0}; thrift_next(c, &field);) {
        Cursor value = *c;
        thrift_skip(c, field.type);
        if (field.id == ELEMENT_NAME) element.name = cursor_split(&value, cursor_varint(&value));
        if (field.id == ELEMENT_TYPE) element.stored = thrift_integer(&value);
        if (field.id == ELEMENT_REPETITION) element.repetition = thrift_integer(&value);
        if (field.id == ELEMENT_CHILDREN) element.children = thrift_integer(&value);
        if (field.id == ELEMENT_CONVERTED_TYPE) element.converted = thrift_integer(&value);
        if (field.id == ELEMENT_LOGICAL_TYPE) read_logical_type(value, &element);
    }
    return element;
}

static Type plain_type(const Element *element) {
    static const struct {
        int8_t stored, converted, logical;
        Type type;
    } plain[] = {{STORED_BOOLEAN, -1, 0, TYPE_BOOL},
                 {STORED_INT32, -1, 0, TYPE_I32},
                 {STORED_INT64, -1, 0, TYPE_I64},
                 {STORED_FLOAT, -1, 0, TYPE_F32},
                 {STORED_DOUBLE, -1, 0, TYPE_F64},
                 {STORED_BYTES, CONVERTED_UTF8, LOGICAL_STRING, TYPE_TEXT},
                 {STORED_INT32, CONVERTED_DATE, LOGICAL_DATE, TYPE_I32},
                 {STORED_INT32, CONVERTED_UINT_8, LOGICAL_INTEGER, TYPE_U8},
                 {STORED_INT32, CONVERTED_UINT_8 + 1, LOGICAL_INTEGER, TYPE_U16},
                 {STORED_INT32, CONVERTED_UINT_8 + 2, LOGICAL_INTEGER, TYPE_U32},
                 {STORED_INT64, CONVERTED_UINT_8 + 3, LOGICAL_INTEGER, TYPE_U64},
                 {STORED_INT32, CONVERTED_INT_8, LOGICAL_INTEGER, TYPE_I8},
                 {STORED_INT32, CONVERTED_INT_8 + 1, LOGICAL_INTEGER, TYPE_I16},
                 {STORED_INT32, CONVERTED_INT_8 + 2, LOGICAL_INTEGER, TYPE_I32},
                 {STORED_INT64, CONVERTED_INT_8 + 3, LOGICAL_INTEGER, TYPE_I64}};
    if (element->children || (uint64_t)element->repetition > OPTIONAL) return TYPE_COUNT;
    if (element->logical == LOGICAL_TIMESTAMP && element->stored == STORED_INT64)
        return element->unit == UNIT_MICROS                      ? TYPE_TIME
               : element->unit == UNIT_NANOS && !element->is_utc ? TYPE_TIME_NS
                                                                 : TYPE_COUNT;
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (element->stored == plain[i].stored && element->converted == plain[i].converted &&
            (!element->logical || element->logical == plain[i].logical))
            return plain[i].type;
    return TYPE_COUNT;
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
    size_t elements = thrift_read_list(c, &type);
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
                            out->leaf_count,
                            count_leaves(c, element, 0),
                            element.children > 0 || element.repetition == REPEATED,
                            element.logical == LOGICAL_UNKNOWN,
                            plain_type(&element),
                            (uint8_t)element.stored,
                            element.repetition == OPTIONAL,
                            element.converted == CONVERTED_DATE,
                            element.is_utc};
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
    if (seek_field(c, &field, FILE_GROUPS)) out->group_count = thrift_read_length(c, &(int){0});
    return ST_OK;
}

static uint32_t read_encodings(Cursor c) {
    uint32_t encodings = 0;
    for (size_t left = thrift_read_list(&c, &(int){0}); left--;) {
        uint64_t encoding = (uint64_t)thrift_integer(&c);
        encodings |= 1u << MIN(encoding, 31);
    }
    return encodings;
}

static Chunk read_chunk(Cursor *c) {
    uint32_t encodings = 0;
    int64_t values[METADATA_DICTIONARY_PAGE + 1] = {0};
    for (ThriftField field = {0}; thrift_next(c, &field);) {
        if (field.id != CHUNK_METADATA) thrift_skip(c, field.type);
        for (ThriftField inner = {0}; field.id == CHUNK_METADATA && thrift_next(c, &inner);) {
            if (inner.id == METADATA_ENCODINGS) encodings = read_encodings(*c);
            if ((inner.type == THRIFT_I32 || inner.type == THRIFT_I64) &&
                (uint64_t)inner.id < COUNT_OF(values))
                values[inner.id] = thrift_integer(c);
            else
                thrift_skip(c, inner.type);
        }
    }
    int64_t data = values[METADATA_DATA_PAGE], dictionary = values[METADATA_DICTIONARY_PAGE];
    bool has_dictionary = dictionary >= MAGIC_SIZE && (dictionary < data || !data);
    return (Chunk){
        {(uint64_t)(has_dictionary ? dictionary : data), (uint64_t)values[METADATA_STORED_SIZE]},
        (uint64_t)values[METADATA_VALUES],
        (uint64_t)values[METADATA_PLAIN_SIZE],
        encodings,
        (uint8_t)values[METADATA_TYPE],
        (uint8_t)values[METADATA_CODEC]};
}

static Status read_group(Cursor *c, size_t leaves, Arena *arena, RowGroup *out, Error *err) {
    int type;
    ThriftField field = {0};
    out->encoded.data = c->at;
    if (seek_field(c, &field, GROUP_CHUNKS)) c->failed = thrift_read_list(c, &type) != leaves;
    if (c->failed) return ST_OK;
    if (!(out->chunks = ARENA_NEW(arena, Chunk, leaves))) return error_nomem(err);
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
    size_t count = out->group_count;
    for (out->group_count = 0; out->group_count < count && !c.failed; out->group_count++) {
        if (!(out->groups = arena_grow(arena, out->groups, out->group_count, sizeof(RowGroup))))
            return error_nomem(err);
        TRY(read_group(&c, out->leaf_count, arena, &out->groups[out->group_count], err));
    }
    out->after_groups = (Bytes){c.at, c.left};
    return c.failed ? error_set(err, ST_CORRUPT, "damaged footer") : ST_OK;
}
