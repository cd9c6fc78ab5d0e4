/* From a call's arguments to its files, their shapes and their partitions. */
#include <strings.h>

#include "engine/call.h"
#include "engine/tabular.h"
#include "scan/path_columns.h"

const json_t *tabular_argument(const TabularCall *call, const char *name) {
    const json_t *value = json_object_get(call->arguments, name);
    return json_is_null(value) ? NULL : value;
}

Status tabular_flag(const TabularCall *call, const char *name, bool *out, Error *err) {
    const json_t *value = tabular_argument(call, name);
    if (!value) return ST_OK;
    if (!json_is_boolean(value) && !json_is_integer(value))
        return error_set(err, ST_INVALID, "%s must be true or false", name);
    *out = json_is_true(value) || json_integer_value(value);
    return ST_OK;
}

Status tabular_integer(const TabularCall *call, const char *name, int64_t *out, Error *err) {
    const json_t *value = tabular_argument(call, name);
    if (value && !json_is_integer(value))
        return error_set(err, ST_INVALID, "%s must be an integer", name);
    if (value) *out = json_integer_value(value);
    return ST_OK;
}

Status tabular_take_key(TabularFile *file, Buffer *key, Arena *arena, Error *err) {
    file->key = (Bytes){key->failed ? NULL : arena_copy(arena, key->data, key->size), key->size};
    buffer_free(key);
    return file->key.data ? ST_OK : error_nomem(err);
}

static Status list_files(TabularCall *call, const CollectionOptions *paths, Error *err) {
    EntryList entries;
    TRY(collection_list(paths, call->format->selector, &call->arena, &entries, err));
    if (!(call->files = ARENA_NEW(&call->arena, TabularFile, entries.count)))
        return error_nomem(err);
    for (; call->file_count < entries.count; call->file_count++)
        call->files[call->file_count].entry = entries.items[call->file_count];
    return ST_OK;
}

/* Names the file in a failure, or with skip_errors marks it and gives ST_OK. */
static Status fail(const TabularCall *call, TabularFile *file, Status status, Arena *arena,
                   Error *err) {
    error_prefix(err, "%s", file->entry.path);
    if (!call->skips_errors || status == ST_NOMEM || status == ST_CANCELLED) return status;
    return (file->failure = arena_strdup(arena, err->text)) ? ST_OK : error_nomem(err);
}

/* With no file left there are no columns to give, so that is an error all the same. */
static Status drop_failed_files(TabularCall *call, Error *err) {
    Session *session = call->session;
    size_t kept = 0;
    for (const TabularFile *file = call->files; file < call->files + call->file_count; file++) {
        if (!file->failure) {
            call->files[kept++] = *file;
            continue;
        }
        const char **skipped = arena_grow(&session->statement_arena, session->skipped_tables,
                                          session->skipped_table_count, sizeof *skipped);
        const char *failure = arena_strdup(&session->statement_arena, file->failure);
        if (!skipped || !failure) return error_nomem(err);
        skipped[session->skipped_table_count++] = failure;
        session->skipped_tables = skipped;
    }
    call->file_count = kept;
    return kept ? ST_OK : error_set(err, ST_CORRUPT, "%s", call->files->failure);
}

typedef struct {
    const TabularCall *call;
    Arena *arenas; /* for each lane */
} Inspection;

static Status inspect_file(void *context, size_t item, size_t lane, Error *err) {
    const Inspection *work = context;
    TabularFile *file = &work->call->files[item];
    Access *access = session_access(work->call->session);
    Source *source;
    TRY(access_check_cancelled(access, err));
    Status st = source_open(access, &file->entry, &source, err);
    if (!st) st = work->call->format->inspect(work->call, file, source, &work->arenas[lane], err);
    source_close(source);
    return st ? fail(work->call, file, st, &work->arenas[lane], err) : ST_OK;
}

static Status inspect_files(TabularCall *call, Error *err) {
    Pool *pool = store_pool(session_access(call->session)->store, call->files->entry.path);
    Inspection work = {call, ARENA_NEW(&call->arena, Arena, pool_size(pool))};
    if (!work.arenas) return error_nomem(err);
    Status st = pool_for(pool, call->file_count, inspect_file, &work, err);
    for (size_t i = 0; i < pool_size(pool); i++) arena_adopt(&call->arena, &work.arenas[i]);
    return st;
}

static Status describe_file(TabularCall *call, TabularFile *file, Error *err) {
    Shape *shape = ARENA_NEW(&call->arena, Shape, 1);
    Source *source;
    if (!(file->shape = shape)) return error_nomem(err);
    TRY(source_open(session_access(call->session), &file->entry, &source, err));
    Status st = call->format->describe(call, file, source, shape, err);
    source_close(source);
    return st || shape->count ? st : error_set(err, ST_UNSUPPORTED, "it has no columns");
}

static Status find_shapes(TabularCall *call, Map *shapes, Error *err) {
    const TabularFile **examples = ARENA_NEW(&call->arena, const TabularFile *, call->file_count);
    size_t count = 0;
    for (TabularFile *file = call->files; file < call->files + call->file_count; file++) {
        if (file->failure) continue;
        MapSlot *slot = map_put(shapes, NULL, file->key.data, file->key.size);
        if (!slot || !examples) return error_nomem(err);
        if ((file->shape = slot->value)) continue;
        TRY(access_check_cancelled(session_access(call->session), err));
        Status st = describe_file(call, file, err);
        if (st) {
            TRY(fail(call, file, st, &call->arena, err));
            continue;
        }
        slot->value = (void *)file->shape;
        examples[count++] = file;
    }
    if (count) TRY(tabular_merge(call, examples, count, err));
    return drop_failed_files(call, err);
}

bool tabular_has_column(const TabularCall *call, const char *name) {
    for (size_t i = 0; i < call->column_count; i++)
        if (!strcasecmp(call->columns[i].name, name)) return true;
    return false;
}

static Partition *find_partition(const TabularCall *call, const char *key, size_t length) {
    for (Partition *p = call->partitions; p < call->partitions + call->partition_count; p++)
        if (!strncasecmp(p->name, key, length) && !p->name[length]) return p;
    return NULL;
}

/* A folder's key gives way to a column of the files. */
static Status add_partition(TabularCall *call, const char *key, size_t length, Error *err) {
    if (find_partition(call, key, length)) return ST_OK;
    const char *name = name_copy(&call->arena, key, length);
    if (!name) return error_nomem(err);
    if (tabular_has_column(call, name)) return ST_OK;
    if (call->partition_count == MAX_PATH_COLUMNS)
        return error_set(err, ST_LIMIT, "the paths hold more than %d keys", MAX_PATH_COLUMNS);
    call->partitions[call->partition_count++].name = name;
    return ST_OK;
}

static Status note_folder(TabularCall *call, Partition *partition, KeyFolder folder, Error *err) {
    if (!partition->key &&
        !(partition->key = arena_strndup(&call->arena, folder.key, folder.key_length)))
        return error_nomem(err);
    if (strncmp(partition->key, folder.key, folder.key_length) != 0)
        return error_set(err, ST_INVALID, "folders spell one key as both '%s' and '%.*s'",
                         partition->key, (int)folder.key_length, folder.key);
    partition->valued += !key_folder_is_null(folder);
    partition->is_text |= key_folder_is_text(folder);
    return ST_OK;
}

static Status find_partitions(TabularCall *call, const CollectionOptions *paths, Error *err) {
    bool is_wanted = true;
    TRY(tabular_flag(call, "hive_partitioning", &is_wanted, err));
    if (!(call->partitions = ARENA_NEW(&call->arena, Partition, MAX_PATH_COLUMNS)))
        return error_nomem(err);
    for (size_t i = 0; i < paths->partition_count; i++)
        TRY(add_partition(call, paths->partitions[i], strlen(paths->partitions[i]), err));
    for (size_t i = 0; is_wanted && i < call->file_count; i++) {
        const char *path = call->files[i].entry.path;
        for (KeyFolder folder; key_folder_next(&path, &folder);) {
            if (!paths->partitions) TRY(add_partition(call, folder.key, folder.key_length, err));
            Partition *partition = find_partition(call, folder.key, folder.key_length);
            if (partition) TRY(note_folder(call, partition, folder, err));
        }
    }
    return ST_OK;
}

Status tabular_open(TabularCall *call, Error *err) {
    CollectionOptions paths = {.access = session_access(call->session)};
    TRY(read_path_arguments(call->session, call->arguments, &paths, err));
    call->adds_filename = paths.adds_filename;
    TRY(tabular_flag(call, "skip_errors", &call->skips_errors, err));
    if (call->format->configure) TRY(call->format->configure(call, err));
    TRY(list_files(call, &paths, err));
    TRY(inspect_files(call, err));
    Map shapes = {0};
    Status st = find_shapes(call, &shapes, err);
    map_free(&shapes);
    TRY(st);
    if (call->adds_filename && tabular_has_column(call, "filename"))
        return error_set(err, ST_INVALID, "filename := true: the files have a column of that name");
    return find_partitions(call, &paths, err);
}
