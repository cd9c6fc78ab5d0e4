#include "index/update.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "format/versions.h"
#include "index/describe.h"
#include "index/survey.h"
#include "index/writer.h"

enum {
    /* Folders are updated in batches of about this many files, which bounds memory, and the work
     * that a crash loses. */
    BATCH_FILES = 8192,
    /* Past this many files, listing a folder dataset takes longer than opening it. */
    MAX_CHECKED_FILES = 256,
};

typedef struct {
    Reader reader;
    Arena scratch, records;
} Lane;

typedef struct {
    const Folder *folder;
    const Standing *standing;
    Change change; /* its name is NULL until it is done */
} Task;

typedef struct {
    const Update *update;
    int64_t listed;
    uint64_t files_left;
    bool has_replaced; /* so a schema may have lost its last record */
    Lane *lanes;
    pthread_mutex_t lock; /* guards ids */
    Map ids;              /* from the address of a Schema to its SchemaId */
    /* Of the current batch. */
    Loader loader;
    Arena arena;
    Folder *const *folders;
    Standings *standings;
    Task *tasks;
    size_t task_count;
} Run;

static Status identify(Run *run, const Schema *schema, SchemaId *out, Error *err) {
    pthread_mutex_lock(&run->lock);
    MapSlot *slot = map_put(&run->ids, &run->arena, &schema, sizeof(Schema *));
    if (slot && !slot->value) {
        *out = schema_id(schema->encoded);
        slot->value = arena_copy(&run->arena, out, sizeof *out);
    }
    const SchemaId *id = slot ? slot->value : NULL;
    pthread_mutex_unlock(&run->lock);
    if (!id) return error_nomem(err);
    *out = *id;
    return ST_OK;
}

/* Sets the version that the record will stand for, and waits until it can be trusted. */
static Status pin_version(const Run *run, const Entry *entry, Arena *arena, Record *head,
                          Error *err) {
    Access *access = run->update->access;
    EntryList files = {(Entry *)entry, 1};
    int64_t listed = run->listed, settled = 0;
    if (entry->is_folder) {
        TRY(folder_dataset_version(access, entry, &head->version, &files, arena, err));
        if (files.count > MAX_CHECKED_FILES) head->state = RECORD_UNUSED;
        listed = clock_now();
    }
    if (store_is_remote(access->store, entry->path)) return ST_OK; /* versioned by content */
    for (size_t i = 0; i < files.count; i++)
        settled = MAX(settled, version_settles(&files.items[i], listed));
    return version_await(access, settled, err);
}

/* *has_changed tells that whatever came of it, success or failure, is of no one version. */
static Status read_dataset(const Run *run, const Task *task, Lane *lane, Record *head,
                           Description *out, bool *has_changed, Error *err) {
    const Index *index = run->update->index;
    const Format *format = task->folder->format;
    const Entry *entry = &task->standing->entry;
    Access *access = run->update->access;
    TRY(pin_version(run, entry, &lane->scratch, head, err));
    TRY(reader_attach(&lane->reader, access, entry, err));
    OpenOptions options = {index->settings,
                           .use_library = format_uses_library(format, index->settings)};
    Status st = describe(format, &lane->reader, &options, index_keeps_ranges(index, format),
                         run->loader.schemas, &lane->scratch, out, err);
    Error ignored;
    *has_changed = entry->is_folder ? !record_is_current(head, access, entry)
                                    : source_check_unchanged(lane->reader.source, &ignored);
    reader_detach(&lane->reader);
    return st;
}

static Status analyze(void *context, size_t item, size_t lane_number, Error *err) {
    Run *run = context;
    Task *task = &run->tasks[item];
    if (task->change.name) return ST_OK;
    Lane *lane = &run->lanes[lane_number];
    const Standing *standing = task->standing;
    Record head = {.version = standing->entry.version,
                   .size = standing->entry.size,
                   .epoch = (standing->record ? standing->record->epoch : 0) + 1};
    Description found = {0};
    bool has_changed = false;
    Error cause;
    arena_reset(&lane->scratch);
    Status st = read_dataset(run, task, lane, &head, &found, &has_changed, &cause);
    TRY(access_check_cancelled(run->update->access, err));
    if (has_changed) return ST_OK;

    Bytes payload = found.summary.ranges;
    if (st) {
        log_write(LOG_DEBUG, "not indexed: %s: %s", standing->entry.path, cause.text);
        bool is_lasting = st == ST_CORRUPT || st == ST_UNSUPPORTED || st == ST_LIMIT;
        head.state = is_lasting ? RECORD_FAILED : RECORD_UNREACHED;
        payload = (Bytes){(const uint8_t *)cause.text, strlen(cause.text)};
    } else {
        TRY(identify(run, found.summary.schema, &head.schema, err));
        head.rows = found.rows;
        head.dimension_count = (uint32_t)found.summary.schema->dimension_count;
    }
    const char *name = standing->entry.path + task->folder->path_length;
    const Record *record =
        record_create(&lane->records, head, found.summary.lengths, payload, name);
    if (!record) return error_nomem(err);
    task->change = (Change){name, record, st ? NULL : found.summary.schema};
    IndexProgress *progress = run->update->progress;
    (*(st ? &progress->failed : &progress->analyzed))++;
    progress->pending--;
    return ST_OK;
}

static Status survey_one(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    Run *run = context;
    return survey_folder(&run->loader, run->update->access, run->folders[item],
                         run->update->pattern, &run->standings[item], err);
}

static bool needs_reading(const Update *update, const Standing *standing) {
    if (update->force || standing->state == FILE_PENDING || standing->state == FILE_STALE)
        return true;
    return update->pattern && standing->record->state == RECORD_UNREACHED;
}

static Status plan_folder(Run *run, const Folder *folder, Standings standings, Error *err) {
    IndexProgress *progress = run->update->progress;
    size_t wanted = 0, present = 0;
    for (const Standing *it = standings.items; it < standings.items + standings.count; it++) {
        Task task = {.folder = folder, .standing = it};
        if (it->state == FILE_DELETED) {
            task.change.name = record_name(it->record);
        } else {
            present++;
            if (!needs_reading(run->update, it)) continue;
            wanted++;
            if (!run->files_left) continue;
            run->files_left--;
            progress->requeued += it->record != NULL;
        }
        run->has_replaced |= it->record != NULL;
        if (!(run->tasks = arena_grow(&run->arena, run->tasks, run->task_count, sizeof task)))
            return error_nomem(err);
        run->tasks[run->task_count++] = task;
    }
    progress->discovered += present - folder->count;
    progress->pending += wanted - folder->count;
    return ST_OK;
}

static Status save_tasks(Run *run, Error *err) {
    Change *changes = arena_alloc(&run->arena, run->task_count, sizeof *changes);
    if (!changes) return error_nomem(err);
    Writer writer;
    Status st = writer_open(run->update->index, &writer, err);
    for (size_t i = 0; !st && i < run->task_count;) {
        const Folder *folder = run->tasks[i].folder;
        size_t count = 0;
        for (; i < run->task_count && run->tasks[i].folder == folder; i++)
            if (run->tasks[i].change.name) changes[count++] = run->tasks[i].change;
        if (count && !(st = writer_apply(&writer, folder, changes, count, err)))
            run->update->progress->segments++;
    }
    writer_close(&writer);
    return st;
}

static Status update_batch(Run *run, size_t count, Error *err) {
    if (!(run->standings = ARENA_NEW(&run->arena, Standings, count))) return error_nomem(err);
    TRY(pool_for(run->update->pool, count, survey_one, run, err));
    for (size_t i = 0; i < count; i++)
        TRY(plan_folder(run, run->folders[i], run->standings[i], err));
    if (!run->task_count) return ST_OK;
    Status st = pool_for(run->update->pool, run->task_count, analyze, run, err);
    TRY(save_tasks(run, err));
    return st;
}

static void forget_batch(Run *run) {
    loader_close(&run->loader);
    schema_set_destroy(run->loader.schemas);
    map_free(&run->ids);
    arena_free(&run->arena);
    run->task_count = 0;
    for (size_t i = 0; i < pool_size(run->update->pool); i++) {
        reader_free(&run->lanes[i].reader);
        arena_free(&run->lanes[i].scratch);
        arena_free(&run->lanes[i].records);
        run->lanes[i] = (Lane){0};
    }
}

static Status sweep(const Index *index, Error *err) {
    Writer writer;
    Status st = writer_open(index, &writer, err);
    if (!st) st = writer_sweep(&writer, index, err);
    writer_close(&writer);
    return st;
}

Status update_folders(const Update *update, Folder *const *folders, size_t count, Error *err) {
    Run run = {.update = update,
               .listed = clock_now(),
               .files_left = update->most_files,
               .lanes = calloc(pool_size(update->pool), sizeof(Lane)),
               .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!run.lanes) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        update->progress->discovered += folders[i]->count;
        update->progress->pending += folders[i]->count;
    }
    Status st = ST_OK;
    for (size_t first = 0, end = 0; !st && first < count; first = end) {
        for (size_t files = 0; end < count && files < BATCH_FILES;) files += folders[end++]->count;
        run.folders = folders + first;
        run.loader = loader_open(update->index, schema_set_create(), &run.arena);
        st = run.loader.schemas ? update_batch(&run, end - first, err) : error_nomem(err);
        forget_batch(&run);
    }
    free(run.lanes);
    return !st && update->pattern && run.has_replaced ? sweep(update->index, err) : st;
}

Status update_all(const Update *update, Error *err) {
    Folders folders = {0};
    Status st = survey_list(update->index, update->access, update->pattern, &folders, err);
    if (!st) st = update_folders(update, folders.items, folders.count, err);
    folders_free(&folders);
    return st;
}

Status index_analyze(Index *index, Access *access, const char *prefix, bool force,
                     IndexProgress *progress, Error *err) {
    if (!index->settings->file_stats_enable)
        return error_set(err, ST_INVALID,
                         "the file index is off: BEACON_FILE_STATS_ENABLE is false");
    Update update = {index,      access,  store_pool(index->store, prefix), prefix, force,
                     UINT64_MAX, progress};
    return update_all(&update, err);
}
