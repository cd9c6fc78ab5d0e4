/* Records and schemas, from disk into memory. */
#include <unistd.h>

#include "format/versions.h"
#include "index/internal.h"

Loader loader_open(const Index *index, SchemaSet *schemas, Arena *arena) {
    return (Loader){.folder = index_folder(index),
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .arena = arena,
                    .schemas = schemas};
}

void loader_close(Loader *loader) {
    if (loader->folder >= 0) close(loader->folder);
    map_free(&loader->known);
    arena_free(&loader->ids);
}

void *loader_alloc(Loader *loader, size_t count, size_t size) {
    pthread_mutex_lock(&loader->lock);
    void *memory = arena_alloc(loader->arena, count, size);
    pthread_mutex_unlock(&loader->lock);
    return memory;
}

static const Schema *read_schema(const Loader *loader, SchemaId id) {
    Arena scratch = {0};
    Bytes encoded;
    const Schema *schema = NULL;
    Error ignored;
    if (schema_file_read(loader->folder, id, &scratch, &encoded) &&
        schema_decode(loader->schemas, encoded, &schema, &ignored))
        schema = NULL;
    arena_free(&scratch);
    return schema;
}

const Schema *loader_schema(Loader *loader, const SchemaId *id) {
    pthread_mutex_lock(&loader->lock);
    const Schema *schema = map_get(&loader->known, id, sizeof *id);
    pthread_mutex_unlock(&loader->lock);
    if (schema || !(schema = read_schema(loader, *id))) return schema;

    pthread_mutex_lock(&loader->lock);
    MapSlot *slot = map_put(&loader->known, &loader->ids, id, sizeof *id);
    if (slot) slot->value = (void *)schema;
    pthread_mutex_unlock(&loader->lock);
    return schema;
}

bool record_summary(const Record *record, const Schema *schema, Summary *out) {
    if (!schema || schema->dimension_count != record->dimension_count) return false;
    *out = (Summary){schema, record_lengths(record), record_payload(record)};
    return true;
}

Status loader_records(Loader *loader, const Segment *segment, Records *out, Error *err) {
    size_t most = 0;
    for (size_t i = 0; i < segment->block_count; i++)
        most += segment->blocks[i].size / sizeof(Record);
    most = MIN(most, segment->record_count);
    *out = (Records){.items = loader_alloc(loader, most, sizeof(Record *))};
    if (!out->items) return error_nomem(err);
    for (size_t i = 0; i < segment->block_count; i++) {
        void *memory = loader_alloc(loader, segment->blocks[i].size, 1);
        if (!memory) return error_nomem(err);
        Cursor block = segment_read(segment, i, memory);
        for (const Record *record; out->count < most && (record = record_next(&block));)
            out->items[out->count++] = record;
    }
    return ST_OK;
}

Status loader_folder(Loader *loader, const Folder *folder, Records *out, Error *err) {
    Segment segment;
    *out = (Records){0};
    Status st = segment_find(loader->folder, &folder->key, &segment)
                    ? loader_records(loader, &segment, out, err)
                    : ST_OK;
    segment_close(&segment);
    return st;
}

bool record_is_current(const Record *record, Access *access, const Entry *entry) {
    if (record->size != entry->size) return false;
    if (!entry->is_folder) return record->version == entry->version;
    Arena arena = {0};
    EntryList files;
    uint64_t version;
    Error ignored;
    Status st = folder_dataset_version(access, entry, &version, &files, &arena, &ignored);
    arena_free(&arena);
    return !st && version == record->version;
}
