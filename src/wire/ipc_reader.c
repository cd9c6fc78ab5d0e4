#include "wire/ipc_reader.h"

#include <inttypes.h>

#include "wire/ipc_arrays.h"
#include "wire/ipc_format.h"
#include "wire/ipc_writer.h"

enum { MAX_METADATA_BYTES = 256 << 20 };

/* The values that a dictionary has from one message on, with all the deltas that follow it. Batches
 * before a delta only see more values than they use. */
typedef struct {
    size_t first_batch; /* that comes after its first message */
    uint64_t *messages; /* their offsets */
    size_t message_count;
    ArrowArray *values;
} Generation;

typedef struct {
    const IpcField *field;
    Generation *generations;
    size_t generation_count;
} Dictionary;

struct IpcReader {
    Source *source;
    Arena *arena;
    IpcField root;
    bool is_big_endian;
    Flat footer;            /* empty in a stream */
    uint64_t first_message; /* after the schema of a stream */
    uint64_t *batches;      /* the offsets of their messages */
    size_t batch_count;
    Dictionary *dictionaries; /* of the needed columns, each after those that its values use */
    size_t dictionary_count;
};

typedef struct {
    Flat metadata;
    int64_t type; /* 0 at the end of a stream */
    int64_t version;
    FlatTable header;
    Extent body;
} Message;

static Status parse_message(Message *message, uint64_t body_offset, uint64_t end, Error *err) {
    FlatTable root = flat_root(&message->metadata);
    message->type = flat_integer(root, MESSAGE_HEADER_TYPE, 1, 0);
    message->version = flat_integer(root, MESSAGE_VERSION, 2, 0);
    message->header = flat_table(root, MESSAGE_HEADER);
    message->body = (Extent){body_offset, (uint64_t)flat_integer(root, MESSAGE_BODY_SIZE, 8, 0)};
    if (!message->header.position || !message->type)
        return error_set(err, ST_CORRUPT, "damaged metadata");
    if (message->version < IPC_VERSION_4)
        return error_set(err, ST_UNSUPPORTED, "metadata from before Arrow 0.8 is not supported");
    if (message->body.size > end - body_offset)
        return error_set(err, ST_CORRUPT, "truncated in the body of a message");
    return ST_OK;
}

/* Before Arrow 0.15 a message had no continuation mark. */
static Status read_message(Source *source, uint64_t offset, Arena *arena, Message *out,
                           Error *err) {
    uint64_t end = source_size(source);
    uint32_t prefix[2] = {0};
    *out = (Message){0};
    if (offset == end) return ST_OK;
    TRY(source_read(source, (Extent){offset, end - offset == 4 ? 4 : sizeof prefix}, prefix, err));
    bool has_mark = prefix[0] == IPC_CONTINUATION;
    Extent extent = {offset + (has_mark ? 8 : 4), prefix[has_mark]};
    if (!extent.size) return ST_OK;
    if (extent.size > MAX_METADATA_BYTES || extent.size > end - extent.offset)
        return error_set(err, ST_CORRUPT, "truncated in the metadata of a message");
    void *bytes = arena_alloc(arena, extent.size, 1);
    if (!bytes) return error_nomem(err);
    TRY(source_read(source, extent, bytes, err));
    out->metadata.bytes = (Bytes){bytes, extent.size};
    return parse_message(out, extent.offset + extent.size, end, err);
}

static Status read_footer(IpcReader *reader, FlatTable *schema, Error *err) {
    enum { TAIL_SIZE = 4 + IPC_MAGIC_SIZE };
    uint64_t end = source_size(reader->source) - TAIL_SIZE;
    const uint8_t *bytes;
    TRY(source_view(reader->source, (Extent){end, TAIL_SIZE}, &bytes, err));
    Cursor tail = cursor_over(bytes, TAIL_SIZE);
    uint64_t size = cursor_le(&tail, 4);
    if (memcmp(bytes + 4, IPC_MAGIC, IPC_MAGIC_SIZE) != 0 || size > MIN(end, MAX_METADATA_BYTES))
        return error_set(err, ST_CORRUPT, "truncated: the Arrow file has no footer");
    TRY(source_view(reader->source, (Extent){end - size, size}, &bytes, err));
    reader->footer.bytes = (Bytes){bytes, size};
    *schema = flat_table(flat_root(&reader->footer), FOOTER_SCHEMA);
    return ST_OK;
}

static Status read_schema(IpcReader *reader, Error *err) {
    enum { HEAD_SIZE = 16 };
    const uint8_t *head;
    Message message;
    if (source_size(reader->source) < HEAD_SIZE)
        return error_set(err, ST_CORRUPT, "not an Arrow file: too short");
    TRY(source_view(reader->source, (Extent){0, HEAD_SIZE}, &head, err));
    if (!memcmp(head, "FEA1", 4))
        return error_set(err, ST_UNSUPPORTED, "Feather version 1 is not supported");
    if (!memcmp(head, IPC_MAGIC, IPC_MAGIC_SIZE)) {
        TRY(read_footer(reader, &message.header, err));
    } else {
        Status st = read_message(reader->source, 0, reader->arena, &message, err);
        if (st == ST_CORRUPT || (!st && message.type != HEADER_SCHEMA))
            return error_set(err, ST_CORRUPT, "not an Arrow file: it starts with no schema");
        TRY(st);
        reader->first_message = message.body.offset + message.body.size;
    }
    reader->is_big_endian = flat_integer(message.header, SCHEMA_ENDIANNESS, 2, 0);
    return ipc_schema_parse(message.header, reader->arena, &reader->root, err);
}

Status ipc_reader_open(Source *source, Arena *arena, IpcReader **out, Error *err) {
    if (!(*out = ARENA_NEW(arena, IpcReader, 1))) return error_nomem(err);
    **out = (IpcReader){.source = source, .arena = arena};
    return read_schema(*out, err);
}

const ArrowSchema *ipc_reader_schema(const IpcReader *reader) {
    return &reader->root.schema;
}

static Status push_offset(Arena *arena, uint64_t **offsets, size_t *count, uint64_t offset,
                          Error *err) {
    if (!(*offsets = arena_grow(arena, *offsets, *count, sizeof offset))) return error_nomem(err);
    (*offsets)[(*count)++] = offset;
    return ST_OK;
}

/* Fields that share an id each read its messages, so that none can meet values of another type. */
static Status list_dictionaries(IpcReader *reader, const ArrowSchema *field, Error *err) {
    const ArrowSchema *values = field->dictionary ? field->dictionary : field;
    for (int64_t i = 0; i < values->n_children; i++)
        TRY(list_dictionaries(reader, values->children[i], err));
    if (!field->dictionary) return ST_OK;
    reader->dictionaries = arena_grow(reader->arena, reader->dictionaries, reader->dictionary_count,
                                      sizeof(Dictionary));
    if (!reader->dictionaries) return error_nomem(err);
    reader->dictionaries[reader->dictionary_count++].field = ipc_field(field);
    return ST_OK;
}

static Status note_dictionary(IpcReader *reader, const Message *message, uint64_t offset,
                              Error *err) {
    if (message->type != HEADER_DICTIONARY)
        return error_set(err, ST_CORRUPT, "an unexpected message at offset %" PRIu64, offset);
    int64_t id = flat_integer(message->header, DICTIONARY_ID, 8, 0);
    bool is_delta = flat_integer(message->header, DICTIONARY_IS_DELTA, 1, 0);
    for (size_t i = 0; i < reader->dictionary_count; i++) {
        Dictionary *dictionary = &reader->dictionaries[i];
        if (dictionary->field->dictionary_id != id) continue;
        if (!is_delta || !dictionary->generation_count) {
            dictionary->generations = arena_grow(reader->arena, dictionary->generations,
                                                 dictionary->generation_count, sizeof(Generation));
            if (!dictionary->generations) return error_nomem(err);
            dictionary->generations[dictionary->generation_count++].first_batch =
                reader->batch_count;
        }
        Generation *last = &dictionary->generations[dictionary->generation_count - 1];
        TRY(push_offset(reader->arena, &last->messages, &last->message_count, offset, err));
    }
    return ST_OK;
}

static Status index_stream(IpcReader *reader, Arena *scratch, Error *err) {
    for (uint64_t offset = reader->first_message;; arena_reset(scratch)) {
        Message message;
        TRY(read_message(reader->source, offset, scratch, &message, err));
        if (!message.type) return ST_OK;
        TRY(message.type == HEADER_RECORDS
                ? push_offset(reader->arena, &reader->batches, &reader->batch_count, offset, err)
                : note_dictionary(reader, &message, offset, err));
        offset = message.body.offset + message.body.size;
    }
}

static Status index_file(IpcReader *reader, Arena *scratch, Error *err) {
    FlatTable footer = flat_root(&reader->footer);
    for (size_t list = FOOTER_DICTIONARIES; list <= FOOTER_RECORDS; list++) {
        Cursor blocks = flat_items(flat_vector(footer, list, sizeof(IpcBlock)), sizeof(IpcBlock));
        while (blocks.left) {
            Cursor block = cursor_split(&blocks, sizeof(IpcBlock));
            uint64_t offset = cursor_le(&block, 8);
            Message message;
            if (list == FOOTER_RECORDS) {
                TRY(push_offset(reader->arena, &reader->batches, &reader->batch_count, offset,
                                err));
            } else if (reader->dictionary_count) {
                TRY(read_message(reader->source, offset, scratch, &message, err));
                TRY(note_dictionary(reader, &message, offset, err));
            }
        }
    }
    return reader->footer.failed ? error_set(err, ST_CORRUPT, "damaged footer") : ST_OK;
}

typedef struct {
    const IpcReader *reader;
    size_t batch;
} Moment;

static ArrowArray *dictionary_at(const void *context, const IpcField *field) {
    const Moment *moment = context;
    const Dictionary *dictionary = moment->reader->dictionaries;
    while (dictionary->field != field) dictionary++;
    size_t low = 0, high = dictionary->generation_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (dictionary->generations[middle].first_batch <= moment->batch)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? dictionary->generations[low - 1].values : NULL;
}

static IpcMessage body_of(const Message *message, const Moment *moment, Codecs *codecs,
                          Arena *arena) {
    bool is_dictionary = message->type == HEADER_DICTIONARY;
    return (IpcMessage){.records = is_dictionary ? flat_table(message->header, DICTIONARY_RECORDS)
                                                 : message->header,
                        .source = moment->reader->source,
                        .body = message->body,
                        .is_big_endian = moment->reader->is_big_endian,
                        .unions_have_validity = message->version < IPC_VERSION_5,
                        .dictionary_of = dictionary_at,
                        .context = moment,
                        .codecs = codecs,
                        .arena = arena};
}

/* The writer joins arrays, so let it, and read its message back. */
static Status join(const Moment *moment, const ArrowSchema *column, const ArrowArray *parts,
                   size_t count, ArrowArray *out, Error *err) {
    IpcWriter *writer = NULL;
    IpcBatch batch = {0};
    Status st = ipc_writer_create(column, (IpcOptions){0}, &writer, err);
    if (!st) st = ipc_encode(writer, parts, count, &batch, err);
    if (!st) {
        Cursor c = cursor_over(batch.records.data, batch.records.size);
        size_t size = cursor_le(&c, IPC_PREFIX_SIZE) >> 32;
        Message message = {.metadata.bytes = {c.at, size}};
        st = parse_message(&message, IPC_PREFIX_SIZE + size, batch.records.size, err);
        IpcMessage body = body_of(&message, moment, NULL, moment->reader->arena);
        body.memory = batch.records.data;
        body.is_big_endian = false;
        if (!st) st = ipc_arrays_read(&body, column, &(IpcNeed){IPC_LOAD}, out, err);
    }
    ipc_batch_free(&batch);
    ipc_writer_destroy(writer);
    return st;
}

static bool holds_dictionary(const ArrowSchema *field) {
    for (int64_t i = 0; i < field->n_children; i++)
        if (holds_dictionary(field->children[i])) return true;
    return field->dictionary;
}

static Status load_generation(IpcReader *reader, ArrowSchema *values, Generation *generation,
                              Codecs *codecs, Error *err) {
    ArrowSchema column = {.format = "+s", .n_children = 1, .children = &values};
    Moment moment = {reader, generation->first_batch};
    size_t count = generation->message_count;
    if (count > 1 && holds_dictionary(values))
        return error_set(err, ST_UNSUPPORTED, "deltas of nested dictionaries are not supported");
    ArrowArray *parts = ARENA_NEW(reader->arena, ArrowArray, count + 1), *whole = parts;
    if (!parts) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        Message message;
        TRY(read_message(reader->source, generation->messages[i], reader->arena, &message, err));
        if (message.type != HEADER_DICTIONARY) return error_set(err, ST_CORRUPT, "it has changed");
        IpcMessage body = body_of(&message, &moment, codecs, reader->arena);
        TRY(ipc_arrays_read(&body, &column, &(IpcNeed){IPC_LOAD}, &parts[i], err));
    }
    if (count > 1) TRY(join(&moment, &column, parts, count, whole = &parts[count], err));
    generation->values = whole->children[0];
    return ST_OK;
}

Status ipc_reader_prepare(IpcReader *reader, const IpcNeed *needs, size_t *batch_count,
                          Error *err) {
    for (int64_t c = 0; c < reader->root.schema.n_children; c++)
        if (needs[c] != IPC_SKIP)
            TRY(list_dictionaries(reader, reader->root.schema.children[c], err));
    Arena scratch = {0};
    Codecs codecs = {0};
    Status st = (reader->footer.bytes.size ? index_file : index_stream)(reader, &scratch, err);
    for (size_t d = 0; !st && d < reader->dictionary_count; d++) {
        const Dictionary *dictionary = &reader->dictionaries[d];
        for (size_t g = 0; !st && g < dictionary->generation_count; g++)
            st = load_generation(reader, dictionary->field->schema.dictionary,
                                 &dictionary->generations[g], &codecs, err);
        if (st) error_prefix(err, "dictionary %" PRId64, dictionary->field->dictionary_id);
    }
    codecs_free(&codecs);
    arena_free(&scratch);
    *batch_count = reader->batch_count;
    return st;
}

static Status read_batch(const Moment *moment, const IpcNeed *needs, Codecs *codecs, Arena *arena,
                         ArrowArray *out, Error *err) {
    const IpcReader *reader = moment->reader;
    Message message;
    TRY(read_message(reader->source, reader->batches[moment->batch], arena, &message, err));
    if (message.type != HEADER_RECORDS)
        return error_set(err, ST_CORRUPT, "it is not where the footer says");
    IpcMessage body = body_of(&message, moment, codecs, arena);
    return ipc_arrays_read(&body, &reader->root.schema, needs, out, err);
}

Status ipc_reader_batch(const IpcReader *reader, size_t index, const IpcNeed *needs, Codecs *codecs,
                        Arena *arena, ArrowArray *out, Error *err) {
    TRY_IN(read_batch(&(Moment){reader, index}, needs, codecs, arena, out, err), err, "batch %zu",
           index);
    return ST_OK;
}
