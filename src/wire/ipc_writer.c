#include "wire/ipc_writer.h"

#include <stdlib.h>

#include "wire/arrow_type.h"
#include "wire/flatbuffer.h"
#include "wire/ipc_body.h"
#include "wire/ipc_format.h"
#include "wire/metadata.h"

#define ALL_FIELDS (~0U)
#define WITHOUT(field) (~(1U << (field)))

struct IpcWriter {
    const ArrowSchema *schema;
    IpcOptions options;
    uint64_t size;       /* of the output so far */
    Buffer dictionaries; /* the messages that were sent last */
    Buffer dictionary_blocks, record_blocks;
};

static Bytes text_bytes(const char *text) {
    return (Bytes){(const uint8_t *)text, text ? strlen(text) : 0};
}

static void add_metadata(Buffer *out, size_t link, const char *metadata) {
    size_t count = arrow_metadata_count(metadata);
    size_t links = flat_add_vector(out, link, NULL, count, 4);
    for (size_t i = 0; i < count; i++) {
        Bytes key, value;
        arrow_metadata_get(metadata, i, &key, &value);
        size_t pair = flat_add_table(out, links + 4 * i, (int64_t[2]){0}, 2, ALL_FIELDS);
        flat_add_string(out, flat_field_link(pair, 0), key);
        flat_add_string(out, flat_field_link(pair, 1), value);
    }
}

static void add_union_ids(Buffer *out, size_t link, const char *ids, size_t count) {
    size_t items = flat_add_vector(out, link, NULL, count, 4);
    for (size_t i = 0; i < count && !out->failed; i++) {
        char *end;
        out->data[items + 4 * i] = (uint8_t)strtol(ids, &end, 10);
        ids = end + (*end == ',');
    }
}

static void add_type(Buffer *out, size_t link, const ArrowSchema *field) {
    ArrowType type = arrow_type_parse(field->format);
    int64_t fields[3] = {type.fields[0], type.fields[1], type.fields[2]};
    if (type.tag == ARROW_MAP) fields[0] = !!(field->flags & ARROW_FLAG_MAP_KEYS_SORTED);
    bool lacks_zone = type.tag == ARROW_TIMESTAMP && !*type.rest;
    size_t second =
        flat_field_link(flat_add_table(out, link, fields, lacks_zone ? 1 : 3, ALL_FIELDS), 1);
    if (type.tag == ARROW_TIMESTAMP && !lacks_zone)
        flat_add_string(out, second, text_bytes(type.rest));
    if (type.tag == ARROW_UNION) add_union_ids(out, second, type.rest, (size_t)field->n_children);
}

/* Dictionaries are numbered in the order of a walk that visits a field before its children. */
static void add_fields(Buffer *out, size_t link, const ArrowSchema *parent, int64_t *next_id) {
    size_t links = flat_add_vector(out, link, NULL, (size_t)parent->n_children, 4);
    for (int64_t i = 0; i < parent->n_children; i++) {
        const ArrowSchema *field = parent->children[i];
        const ArrowSchema *values = field->dictionary ? field->dictionary : field;
        int64_t fields[COLUMN_METADATA + 1] = {
            [COLUMN_NULLABLE] = !!(field->flags & ARROW_FLAG_NULLABLE),
            [COLUMN_TYPE_TAG] = arrow_type_parse(values->format).tag,
        };
        unsigned present = field->dictionary ? ALL_FIELDS : WITHOUT(COLUMN_ENCODING);
        if (!field->metadata) present &= WITHOUT(COLUMN_METADATA);
        size_t table =
            flat_add_table(out, links + 4 * (size_t)i, fields, COUNT_OF(fields), present);
        flat_add_string(out, flat_field_link(table, COLUMN_NAME), text_bytes(field->name));
        add_type(out, flat_field_link(table, COLUMN_TYPE), values);
        if (field->dictionary) {
            int64_t encoding[] = {(*next_id)++, 0, field->flags & ARROW_FLAG_DICTIONARY_ORDERED};
            size_t at = flat_add_table(out, flat_field_link(table, COLUMN_ENCODING), encoding,
                                       COUNT_OF(encoding), ALL_FIELDS);
            add_type(out, flat_field_link(at, ENCODING_INDEX_TYPE), field);
        }
        add_fields(out, flat_field_link(table, COLUMN_CHILDREN), values, next_id);
        if (field->metadata)
            add_metadata(out, flat_field_link(table, COLUMN_METADATA), field->metadata);
    }
}

static void add_schema(Buffer *out, size_t link, const ArrowSchema *schema) {
    int64_t next_id = 0;
    size_t table = flat_add_table(out, link, (int64_t[3]){0}, schema->metadata ? 3 : 2, ALL_FIELDS);
    add_fields(out, flat_field_link(table, SCHEMA_COLUMNS), schema, &next_id);
    if (schema->metadata)
        add_metadata(out, flat_field_link(table, SCHEMA_METADATA), schema->metadata);
}

/* Returns the position of the message's fields. */
static size_t message_begin(Buffer *out, int header_type) {
    buffer_le(out, IPC_CONTINUATION, IPC_PREFIX_SIZE);
    int64_t fields[] = {IPC_VERSION_5, header_type, 0, 0};
    return flat_add_table(out, flat_add_root(out), fields, COUNT_OF(fields), ALL_FIELDS);
}

static void message_end_metadata(Buffer *out, size_t start) {
    buffer_le(out, 0, -out->size % 8);
    uint32_t size = (uint32_t)(out->size - start - IPC_PREFIX_SIZE);
    if (!out->failed) memcpy(out->data + start + 4, &size, sizeof size);
}

/* A message of rows: the columns of a record batch, or the values of a dictionary. */
typedef struct {
    int64_t dictionary_id; /* negative for a record batch */
    const ArrowSchema *schema;
    const Piece *pieces;
    size_t count;
} Rows;

static void add_records_header(const Rows *rows, size_t link, Body *body) {
    Buffer *out = body->out;
    size_t nodes = 0, spans = 0;
    body_count(rows->schema, &nodes, &spans);
    if (rows->dictionary_id < 0) { /* the struct around the columns is not stored */
        nodes--;
        spans--;
    } else {
        size_t table =
            flat_add_table(out, link, (int64_t[]){rows->dictionary_id, 0}, 2, ALL_FIELDS);
        link = flat_field_link(table, DICTIONARY_RECORDS);
    }
    int64_t fields[RECORDS_COMPRESSION + 1] = {0};
    for (size_t i = 0; i < rows->count; i++) fields[RECORDS_LENGTH] += rows->pieces[i].length;
    size_t table = flat_add_table(out, link, fields, COUNT_OF(fields) - !body->scratch, ALL_FIELDS);
    body->next_node =
        flat_add_vector(out, flat_field_link(table, RECORDS_NODES), NULL, nodes, sizeof(IpcNode));
    body->next_span =
        flat_add_vector(out, flat_field_link(table, RECORDS_BUFFERS), NULL, spans, sizeof(IpcSpan));
    if (body->scratch)
        flat_add_table(out, flat_field_link(table, RECORDS_COMPRESSION), (int64_t[]){IPC_ZSTD}, 1,
                       ALL_FIELDS);
}

static Status add_columns(const Rows *rows, Body *body, Error *err) {
    Piece *column = arena_alloc(&body->arena, rows->count, sizeof *column);
    if (!column) return error_nomem(err);
    for (int64_t c = 0; c < rows->schema->n_children; c++) {
        const ArrowSchema *field = rows->schema->children[c];
        for (size_t i = 0; i < rows->count; i++) column[i] = piece_of_column(rows->pieces[i], c);
        TRY_IN(body_add_field(body, field, column, rows->count, err), err, "column %s",
               field->name);
    }
    return ST_OK;
}

static Status add_message(const Rows *rows, Body *body, Buffer *out, Error *err) {
    bool is_dictionary = rows->dictionary_id >= 0;
    size_t start = out->size;
    size_t message = message_begin(out, is_dictionary ? HEADER_DICTIONARY : HEADER_RECORDS);
    body->out = out;
    add_records_header(rows, flat_field_link(message, MESSAGE_HEADER), body);
    message_end_metadata(out, start);
    body->start = out->size;
    TRY(is_dictionary ? body_add_field(body, rows->schema, rows->pieces, rows->count, err)
                      : add_columns(rows, body, err));
    TRY(buffer_status(out, err));
    uint64_t size = out->size - body->start;
    memcpy(out->data + flat_field_link(message, MESSAGE_BODY_SIZE), &size, sizeof size);
    return ST_OK;
}

static Piece whole(const ArrowArray *array) {
    return (Piece){array, array->offset, array->length};
}

/* Readers need a dictionary's own dictionaries before it. With no array, all are empty. */
static Status add_dictionaries(const ArrowSchema *field, const ArrowArray *array, int64_t *next_id,
                               Body *body, Buffer *out, Error *err) {
    if (field->dictionary) {
        Piece values = array ? whole(array->dictionary) : (Piece){0};
        Rows rows = {(*next_id)++, field->dictionary, &values, array != NULL};
        TRY(add_dictionaries(field->dictionary, values.array, next_id, body, out, err));
        return add_message(&rows, body, out, err);
    }
    for (int64_t i = 0; i < field->n_children; i++)
        TRY(add_dictionaries(field->children[i], array ? array->children[i] : NULL, next_id, body,
                             out, err));
    return ST_OK;
}

Status ipc_encode(const IpcWriter *writer, const ArrowArray *arrays, size_t count, IpcBatch *batch,
                  Error *err) {
    Body body = {.scratch = writer->options.is_compressed ? &batch->scratch : NULL,
                 .codecs = &batch->codecs};
    Piece *pieces = arena_alloc(&body.arena, count, sizeof *pieces);
    if (!pieces) return error_nomem(err);
    for (size_t i = 0; i < count; i++) pieces[i] = whole(&arrays[i]);
    batch->dictionaries.size = batch->records.size = 0;
    int64_t next_id = 0;
    Status st = add_dictionaries(writer->schema, count ? arrays : NULL, &next_id, &body,
                                 &batch->dictionaries, err);
    if (!st)
        st = add_message(&(Rows){-1, writer->schema, pieces, count}, &body, &batch->records, err);
    arena_free(&body.arena);
    return st;
}

size_t ipc_encoded_size(const IpcWriter *writer, const ArrowArray *array) {
    return body_estimate(writer->schema, whole(array));
}

void ipc_batch_free(IpcBatch *batch) {
    buffer_free(&batch->dictionaries);
    buffer_free(&batch->records);
    buffer_free(&batch->scratch);
    codecs_free(&batch->codecs);
}

static Status check_formats(const ArrowSchema *field, Error *err) {
    if (!arrow_type_parse(field->format).tag)
        return error_set(err, ST_UNSUPPORTED, "unknown Arrow type '%s'", field->format);
    if (field->dictionary) TRY(check_formats(field->dictionary, err));
    for (int64_t i = 0; i < field->n_children; i++) TRY(check_formats(field->children[i], err));
    return ST_OK;
}

Status ipc_writer_create(const ArrowSchema *schema, IpcOptions options, IpcWriter **out,
                         Error *err) {
    TRY(check_formats(schema, err));
    if (!(*out = malloc(sizeof **out))) return error_nomem(err);
    **out = (IpcWriter){.schema = schema, .options = options};
    return ST_OK;
}

void ipc_writer_destroy(IpcWriter *writer) {
    if (!writer) return;
    buffer_free(&writer->dictionaries);
    buffer_free(&writer->dictionary_blocks);
    buffer_free(&writer->record_blocks);
    free(writer);
}

/* Metadata is aligned within its own buffer, wherever the caller's ends. */
static Status move_bytes(Buffer *from, Buffer *to, Error *err) {
    buffer_append(to, from->data, from->size);
    to->failed |= from->failed;
    buffer_free(from);
    return buffer_status(to, err);
}

Status ipc_write_start(IpcWriter *writer, Buffer *out, Error *err) {
    Buffer head = {0};
    if (writer->options.is_file) buffer_append(&head, IPC_MAGIC "\0", 8);
    size_t start = head.size, message = message_begin(&head, HEADER_SCHEMA);
    add_schema(&head, flat_field_link(message, MESSAGE_HEADER), writer->schema);
    message_end_metadata(&head, start);
    writer->size = head.size;
    return move_bytes(&head, out, err);
}

static void note_blocks(IpcWriter *writer, const Buffer *messages, Buffer *blocks) {
    for (Cursor c = cursor_over(messages->data, messages->size); c.left && !c.failed;) {
        size_t size = cursor_le(&c, IPC_PREFIX_SIZE) >> 32;
        Flat metadata = {.bytes = {cursor_take(&c, size), size}};
        IpcBlock block = {.offset = (int64_t)writer->size,
                          .metadata_size = (int32_t)(IPC_PREFIX_SIZE + size),
                          .body_size = flat_integer(flat_root(&metadata), MESSAGE_BODY_SIZE, 8, 0)};
        cursor_take(&c, (uint64_t)block.body_size);
        buffer_append(blocks, &block, sizeof block);
        writer->size += (uint64_t)(block.metadata_size + block.body_size);
    }
}

Status ipc_write_batch(IpcWriter *writer, IpcBatch *batch, Error *err) {
    Buffer *sent = &writer->dictionaries, *next = &batch->dictionaries;
    if (next->size == sent->size && (!next->size || !memcmp(next->data, sent->data, next->size))) {
        next->size = 0;
    } else if (sent->size && writer->options.is_file) {
        return error_set(err, ST_UNSUPPORTED, "an Arrow file cannot replace a dictionary");
    } else {
        sent->size = 0;
        buffer_append(sent, next->data, next->size);
    }
    if (writer->options.is_file) {
        note_blocks(writer, next, &writer->dictionary_blocks);
        note_blocks(writer, &batch->records, &writer->record_blocks);
    }
    TRY(buffer_status(&writer->dictionary_blocks, err));
    TRY(buffer_status(&writer->record_blocks, err));
    return buffer_status(sent, err);
}

static void add_blocks(Buffer *out, size_t link, const Buffer *blocks) {
    flat_add_vector(out, link, blocks->data, blocks->size / sizeof(IpcBlock), sizeof(IpcBlock));
}

Status ipc_write_end(IpcWriter *writer, Buffer *out, Error *err) {
    buffer_le(out, IPC_CONTINUATION, IPC_PREFIX_SIZE);
    if (!writer->options.is_file) return buffer_status(out, err);
    Buffer footer = {0};
    size_t table =
        flat_add_table(&footer, flat_add_root(&footer), (int64_t[4]){IPC_VERSION_5}, 4, ALL_FIELDS);
    add_schema(&footer, flat_field_link(table, FOOTER_SCHEMA), writer->schema);
    add_blocks(&footer, flat_field_link(table, FOOTER_DICTIONARIES), &writer->dictionary_blocks);
    add_blocks(&footer, flat_field_link(table, FOOTER_RECORDS), &writer->record_blocks);
    buffer_le(&footer, 0, -footer.size % 8);
    buffer_le(&footer, footer.size, 4);
    buffer_puts(&footer, IPC_MAGIC);
    return move_bytes(&footer, out, err);
}
