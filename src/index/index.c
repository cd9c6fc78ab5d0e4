/* The index itself, and the lookup that binds a query. */
#include <fcntl.h>
#include <stdlib.h>

#include "index/internal.h"

Status index_open(const char *folder, Store *store, const Settings *settings, Index **out,
                  Error *err) {
    size_t size = strlen(folder) + 1;
    Index *index = *out = malloc(sizeof *index + size);
    if (!index) return error_nomem(err);
    *index = (Index){.store = store, .settings = settings};
    memcpy(index->path, folder, size);
    return ST_OK;
}

void index_close(Index *index) {
    if (index) background_stop(index->background);
    free(index);
}

int index_folder(const Index *index) {
    return open(index->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool index_keeps_ranges(const Index *index, const Format *format) {
    if (!strcmp(format->name, "netcdf")) return index->settings->netcdf_enable_statistics;
    if (!strcmp(format->name, "hdf5")) return index->settings->hdf5_enable_statistics;
    return strcmp(format->name, "zarr") != 0 || index->settings->zarr_enable_statistics;
}

typedef struct {
    Loader loader;
    Access *access;
    Pool *pool;
    Folders folders;
    const Entry *entries;
    Summary *summaries; /* for each of the entries */
} Lookup;

typedef struct {
    Lookup *lookup;
    const Folder *folder;
    Segment segment;
} FolderLookup;

/* The position of the first entry that may lie in this block or a later one. */
static size_t first_entry(const FolderLookup *search, size_t block) {
    size_t low = 0, high = search->folder->count;
    if (block == search->segment.block_count) return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(entry_name(search->folder, middle), search->segment.blocks[block].first) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static Status look_in_block(void *context, size_t block, size_t lane, Error *err) {
    (void)lane;
    const FolderLookup *search = context;
    Lookup *lookup = search->lookup;
    size_t at = first_entry(search, block), end = first_entry(search, block + 1);
    if (at >= end) return ST_OK;
    void *memory = loader_alloc(&lookup->loader, search->segment.blocks[block].size, 1);
    if (!memory) return error_nomem(err);
    Cursor records = segment_read(&search->segment, block, memory);

    const Schema *schema = NULL;
    const SchemaId *id = NULL;
    for (const Record *record = record_next(&records); record && at < end;) {
        int order = strcmp(record_name(record), entry_name(search->folder, at));
        if (order < 0) {
            record = record_next(&records);
            continue;
        }
        const Entry *entry = search->folder->entries[at++];
        if (order > 0 || record->state != RECORD_ANALYZED ||
            !record_is_current(record, lookup->access, entry))
            continue;
        if (!id || memcmp(id, &record->schema, sizeof *id) != 0)
            schema = loader_schema(&lookup->loader, id = &record->schema);
        record_summary(record, schema, &lookup->summaries[entry - lookup->entries]);
    }
    return access_check_cancelled(lookup->access, err);
}

static Status look_in_folder(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    Lookup *lookup = context;
    FolderLookup search = {.lookup = lookup, .folder = lookup->folders.items[item]};
    Status st = ST_OK;
    if (segment_find(lookup->loader.folder, &search.folder->key, &search.segment))
        st = pool_for(lookup->pool, search.segment.block_count, look_in_block, &search, err);
    segment_close(&search.segment);
    return st;
}

Status index_lookup(Index *index, Access *access, const Format *format, EntryList entries,
                    SchemaSet *schemas, Arena *arena, Summary *out, Error *err) {
    if (!entries.count) return ST_OK;
    memset(out, 0, entries.count * sizeof *out);
    if (!index->settings->file_stats_enable || !index->settings->file_stats_schema_cache)
        return ST_OK;
    Lookup lookup = {.loader = loader_open(index, schemas, arena),
                     .access = access,
                     .pool = store_pool(index->store, entries.items[0].path),
                     .entries = entries.items,
                     .summaries = out};
    Status st = ST_OK;
    if (lookup.loader.folder < 0) goto done;
    if ((st = folders_add(&lookup.folders, index, format, entries, err))) goto done;
    folders_sort(&lookup.folders);
    st = pool_for(lookup.pool, lookup.folders.count, look_in_folder, &lookup, err);
done:
    folders_free(&lookup.folders);
    loader_close(&lookup.loader);
    return st;
}
