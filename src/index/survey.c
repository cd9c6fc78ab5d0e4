#include "index/survey.h"

#include <dirent.h>
#include <unistd.h>

#include "format/discover.h"

Status survey_index_files(const Index *index, NameVisitor *visit, void *context, Error *err) {
    DIR *listing = opendir(index->path);
    if (!listing) return ST_OK;
    Status st = ST_OK;
    for (const struct dirent *file; !st && (file = readdir(listing));)
        st = visit(context, file->d_name, err);
    closedir(listing);
    return st;
}

static Status add_listed(const Index *index, Access *access, EntryList entries, Folders *out,
                         Error *err) {
    for (Entry *entry = entries.items; entry < entries.items + entries.count; entry++) {
        const Format *format = format_of_entry(access, entry);
        if (format && format->open)
            TRY(folders_add(out, index, format, (EntryList){entry, 1}, err));
    }
    return ST_OK;
}

/* Whether the pattern names this path, or a folder above it. */
static bool lies_under(const char *pattern, const char *path) {
    size_t length = strlen(pattern);
    while (length && pattern[length - 1] == '/') length--;
    if (!length || !strcmp(pattern, ".")) return true;
    if (!strncmp(path, pattern, length) && (!path[length] || path[length] == '/')) return true;
    return glob_match(pattern, path);
}

typedef struct {
    const Index *index;
    int folder;
    const char *pattern;
    Folders *folders;
} Search;

static Status add_recorded(void *context, const char *name, Error *err) {
    const Search *search = context;
    if (!name_is_segment(name)) return ST_OK;
    Status st = ST_OK;
    Segment segment;
    if (segment_open(search->folder, name, &segment)) {
        const char *root = store_root(search->index->store), *path = segment.key.location;
        size_t length = strlen(root);
        bool is_inside = !strncmp(path, root, length) && path[length] == '/';
        if (is_inside) path += length + 1;
        const Format *format = format_named(segment.key.format);
        if (format && (is_inside || *search->pattern) && lies_under(search->pattern, path) &&
            !folders_get(search->folders, search->index, format, path))
            st = error_nomem(err);
    }
    segment_close(&segment);
    return st;
}

Status survey_list(const Index *index, Access *access, const char *pattern, Folders *out,
                   Error *err) {
    EntryList entries;
    TRY(formats_glob(access, *pattern ? pattern : ".", NULL, &out->arena, &entries, err));
    TRY(add_listed(index, access, entries, out, err));
    folders_sort(out);
    Search search = {index, index_folder(index), pattern, out};
    if (search.folder < 0) return ST_OK;
    Status st = survey_index_files(index, add_recorded, &search, err);
    close(search.folder);
    return st;
}

static Standing compare(Loader *loader, Access *access, const Entry *entry, const Record *record) {
    Standing standing = {.entry = *entry, .record = record, .state = FILE_PENDING};
    if (!record) return standing;
    if (!record_is_current(record, access, entry))
        standing.state = FILE_STALE;
    else if (record->state >= RECORD_FAILED)
        standing.state = FILE_FAILED;
    else if (record_summary(record, loader_schema(loader, &record->schema), &standing.summary))
        standing.state = FILE_ANALYZED;
    return standing;
}

/* A query may have named a file whose extension no listing selects, so it need not be gone. */
static Status add_unlisted(Loader *loader, Access *access, const Folder *folder,
                           const char *pattern, const Record *record, Standings *out, Error *err) {
    char *path = loader_alloc(loader, folder->path_length + record->name_size, 1);
    if (!path) return error_nomem(err);
    memcpy(mempcpy(path, folder->path, folder->path_length), record_name(record),
           record->name_size);
    if (!lies_under(pattern, path)) return ST_OK;
    Arena scratch = {0};
    Entry entry;
    Error ignored;
    bool exists = store_stat(access, path, &scratch, &entry, &ignored) == ST_OK;
    arena_free(&scratch);
    entry.path = path;
    out->items[out->count++] = exists ? compare(loader, access, &entry, record)
                                      : (Standing){.entry = {.path = path, .size = record->size},
                                                   .record = record,
                                                   .state = FILE_DELETED};
    return access_check_cancelled(access, err);
}

Status survey_folder(Loader *loader, Access *access, const Folder *folder, const char *pattern,
                     Standings *out, Error *err) {
    Records records;
    TRY(loader_folder(loader, folder, &records, err));
    size_t most = folder->count + (pattern ? records.count : 0);
    *out = (Standings){.items = loader_alloc(loader, most, sizeof(Standing))};
    if (!out->items) return error_nomem(err);
    for (size_t e = 0, r = 0; e < folder->count || r < records.count;) {
        int order = e == folder->count ? 1
                    : r == records.count
                        ? -1
                        : strcmp(entry_name(folder, e), record_name(records.items[r]));
        const Record *record = order >= 0 ? records.items[r++] : NULL;
        if (order <= 0)
            out->items[out->count++] = compare(loader, access, folder->entries[e++], record);
        else if (pattern)
            TRY(add_unlisted(loader, access, folder, pattern, record, out, err));
    }
    return access_check_cancelled(access, err);
}

static Status report_folder(Loader *loader, Access *access, const Folder *folder,
                            const char *pattern, FileVisitor *visit, void *context, Error *err) {
    Standings standings;
    TRY(survey_folder(loader, access, folder, pattern, &standings, err));
    SegmentName segment = segment_name(&folder->key);
    for (size_t i = 0; i < standings.count; i++) {
        const Standing *standing = &standings.items[i];
        const Record *record = standing->record;
        FileReport report = {.entry = standing->entry,
                             .format = folder->format,
                             .state = standing->state,
                             .segment = record ? segment.text : NULL,
                             .epoch = record ? record->epoch : 0,
                             .summary = standing->summary,
                             .rows = record && standing->summary.schema ? record->rows : -1};
        if (record && standing->state == FILE_FAILED) report.failure = record_payload(record);
        TRY(visit(context, &report, err));
    }
    return ST_OK;
}

Status index_report(Index *index, Access *access, const char *pattern, FileVisitor *visit,
                    void *context, Error *err) {
    Folders folders = {0};
    Arena arena = {0};
    Loader loader = loader_open(index, schema_set_create(), &arena);
    Status st =
        loader.schemas ? survey_list(index, access, pattern, &folders, err) : error_nomem(err);
    for (size_t i = 0; !st && i < folders.count; i++) {
        st = report_folder(&loader, access, folders.items[i], pattern, visit, context, err);
        arena_reset(&arena);
    }
    loader_close(&loader);
    schema_set_destroy(loader.schemas);
    arena_free(&arena);
    folders_free(&folders);
    return st;
}
