#include "wire/ipc_feed.h"

#include "wire/ipc_arrays.h"
#include "wire/ipc_format.h"

typedef struct FedDictionary {
    struct FedDictionary *next;
    const IpcField *field;
    ArrowArray *values;
    Arena arena;
} FedDictionary;

static Status list_dictionaries(IpcFeed *feed, const ArrowSchema *field, bool is_inside,
                                Error *err) {
    if (field->dictionary && is_inside)
        return error_set(err, ST_UNSUPPORTED, "nested dictionaries are not supported");
    const ArrowSchema *values = field->dictionary ? field->dictionary : field;
    for (int64_t i = 0; i < values->n_children; i++)
        TRY(list_dictionaries(feed, values->children[i], is_inside || field->dictionary, err));
    if (!field->dictionary) return ST_OK;
    FedDictionary dictionary = {feed->dictionaries, .field = ipc_field(field)};
    FedDictionary *copy = arena_copy(&feed->arena, &dictionary, sizeof dictionary);
    if (copy) feed->dictionaries = copy;
    return copy ? ST_OK : error_nomem(err);
}

static Status take_schema(IpcFeed *feed, FlatTable schema, Error *err) {
    IpcField root;
    TRY(ipc_schema_parse(schema, &feed->arena, &root, err));
    feed->is_big_endian = flat_integer(schema, SCHEMA_ENDIANNESS, 2, 0);
    if (!(feed->needs = ARENA_NEW(&feed->arena, IpcNeed, (size_t)root.schema.n_children)))
        return error_nomem(err);
    for (int64_t i = 0; i < root.schema.n_children; i++) feed->needs[i] = IPC_LOAD;
    TRY(list_dictionaries(feed, &root.schema, false, err));
    feed->root = root;
    return ST_OK;
}

static ArrowArray *values_of(const void *context, const IpcField *field) {
    const FedDictionary *dictionary = ((const IpcFeed *)context)->dictionaries;
    while (dictionary->field != field) dictionary = dictionary->next;
    return dictionary->values;
}

static Status take_dictionary(IpcFeed *feed, IpcMessage message, Error *err) {
    FlatTable header = message.records;
    if (flat_integer(header, DICTIONARY_IS_DELTA, 1, 0))
        return error_set(err, ST_UNSUPPORTED, "dictionary deltas are not supported");
    message.records = flat_table(header, DICTIONARY_RECORDS);
    for (FedDictionary *at = feed->dictionaries; at; at = at->next) {
        if (at->field->dictionary_id != flat_integer(header, DICTIONARY_ID, 8, 0)) continue;
        ArrowSchema *values = at->field->schema.dictionary;
        ArrowSchema column = {.format = "+s", .n_children = 1, .children = &values};
        ArrowArray batch;
        at->values = NULL;
        arena_reset(message.arena = &at->arena);
        TRY(ipc_arrays_read(&message, &column, &(IpcNeed){IPC_LOAD}, &batch, err));
        at->values = batch.children[0];
    }
    return ST_OK;
}

Status ipc_feed(IpcFeed *feed, Bytes header, Bytes body, bool *has_rows, Error *err) {
    Flat metadata = {.bytes = header};
    FlatTable root = flat_root(&metadata);
    int64_t type = flat_integer(root, MESSAGE_HEADER_TYPE, 1, 0);
    IpcMessage message = {.records = flat_table(root, MESSAGE_HEADER),
                          .memory = body.data ? body.data : (const uint8_t *)"",
                          .body = {0, body.size},
                          .is_big_endian = feed->is_big_endian,
                          .unions_have_validity =
                              flat_integer(root, MESSAGE_VERSION, 2, 0) < IPC_VERSION_5,
                          .dictionary_of = values_of,
                          .context = feed,
                          .codecs = &feed->codecs,
                          .arena = &feed->batch_arena};
    *has_rows = false;
    if (!message.records.position || type < HEADER_SCHEMA || type > HEADER_RECORDS ||
        (type == HEADER_SCHEMA) != !feed->root.schema.format)
        return error_set(err, ST_CORRUPT, "an Arrow message is damaged or out of place");
    if (type == HEADER_SCHEMA) return take_schema(feed, message.records, err);
    if (type == HEADER_DICTIONARY) return take_dictionary(feed, message, err);
    arena_reset(&feed->batch_arena);
    TRY(ipc_arrays_read(&message, &feed->root.schema, feed->needs, &feed->rows, err));
    *has_rows = true;
    return ST_OK;
}

void ipc_feed_free(IpcFeed *feed) {
    for (FedDictionary *at = feed->dictionaries; at; at = at->next) arena_free(&at->arena);
    codecs_free(&feed->codecs);
    arena_free(&feed->batch_arena);
    arena_free(&feed->arena);
    *feed = (IpcFeed){0};
}
