#include "index/writer.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/folder.h"
#include "index/survey.h"

Status writer_open(const Index *index, Writer *out, Error *err) {
    Status st = folder_make(index->path, err);
    *out = (Writer){.loader = loader_open(index, NULL, &out->arena)};
    if (st) return error_wrap(err, st, "cannot write the file index");
    if (out->loader.folder < 0 || TEMP_FAILURE_RETRY(flock(out->loader.folder, LOCK_EX)))
        return error_set(err, ST_IO, "cannot lock the file index: %s", strerror(errno));
    return ST_OK;
}

void writer_close(Writer *writer) {
    loader_close(&writer->loader);
    map_free(&writer->stored);
    arena_free(&writer->arena);
}

static Status store_schema(Writer *writer, const Change *change, Error *err) {
    const SchemaId *id = &change->record->schema;
    MapSlot *slot = map_put(&writer->stored, NULL, id, sizeof *id);
    if (!slot) return error_nomem(err);
    Bytes present;
    if (!slot->value && !schema_file_read(writer->loader.folder, *id, &writer->arena, &present))
        TRY(schema_file_write(writer->loader.folder, *id, change->schema->encoded, err));
    slot->value = writer;
    return ST_OK;
}

Status writer_apply(Writer *writer, const Folder *folder, const Change *changes, size_t count,
                    Error *err) {
    arena_reset(&writer->arena);
    Records old;
    TRY(loader_folder(&writer->loader, folder, &old, err));
    const Record **merged = arena_alloc(&writer->arena, old.count + count, sizeof *merged);
    if (!merged) return error_nomem(err);
    size_t total = 0, at = 0;
    for (const Change *change = changes; change < changes + count; change++) {
        for (int order;
             at < old.count && (order = strcmp(record_name(old.items[at]), change->name)) <= 0;
             at++)
            if (order < 0) merged[total++] = old.items[at];
        if (change->schema) TRY(store_schema(writer, change, err));
        if (change->record) merged[total++] = change->record;
    }
    while (at < old.count) merged[total++] = old.items[at++];
    return segment_write(writer->loader.folder, &folder->key, merged, total, err);
}

static Status mark_schemas(void *context, const char *name, Error *err) {
    Writer *writer = context;
    if (!name_is_segment(name)) return ST_OK;
    arena_reset(&writer->arena);
    Segment segment;
    Records records = {0};
    Status st = ST_OK;
    if (segment_open(writer->loader.folder, name, &segment))
        st = loader_records(&writer->loader, &segment, &records, err);
    else if (segment.file >= 0)
        unlinkat(writer->loader.folder, name, 0);
    segment_close(&segment);
    for (size_t i = 0; !st && i < records.count; i++) {
        MapSlot *slot = map_put(&writer->stored, &writer->loader.ids, &records.items[i]->schema,
                                sizeof(SchemaId));
        if (!slot) return error_nomem(err);
        slot->value = writer;
    }
    return st;
}

static Status remove_unmarked(void *context, const char *name, Error *err) {
    (void)err;
    const Writer *writer = context;
    SchemaId id;
    if (name_is_schema(name, &id) && !map_get(&writer->stored, &id, sizeof id))
        unlinkat(writer->loader.folder, name, 0);
    return ST_OK;
}

Status writer_sweep(Writer *writer, const Index *index, Error *err) {
    TRY(survey_index_files(index, mark_schemas, writer, err));
    return survey_index_files(index, remove_unmarked, writer, err);
}
