#include "engine/datasets.h"

#include <strings.h>
#include <time.h>

#include "base/clock.h"
#include "format/format.h"

#define ENDINGS(...)                          \
    {                                         \
        .extensions = (const char *const[]) { \
            __VA_ARGS__, NULL                 \
        }                                     \
    }

const Selector parquet_selector = ENDINGS(".parquet", ".geoparquet", ".pq");
const Selector csv_selector = ENDINGS(".csv", ".tsv", ".csv.gz", ".tsv.gz", ".csv.zst", ".tsv.zst");
const Selector arrow_selector = ENDINGS(".arrow", ".arrows", ".ipc", ".feather");

static const struct {
    const char *name;
    const Selector *selector;
} table_formats[] = {
    {"parquet", &parquet_selector},
    {"csv", &csv_selector},
    {"arrow", &arrow_selector},
};

static bool ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), size = strlen(ending);
    return size <= length && !strcasecmp(path + length - size, ending);
}

static const char *format_by_ending(const char *path) {
    for (size_t i = 0; i < COUNT_OF(table_formats); i++)
        for (const char *const *ending = table_formats[i].selector->extensions; *ending; ending++)
            if (ends_with(path, *ending)) return table_formats[i].name;
    const Format *format = format_of_path(path);
    return format ? format->name : NULL;
}

static const char *format_by_marker(Access *access, const char *folder) {
    Arena arena = {0};
    const char *name = NULL;
    for (const Format *const *format = formats; *format && !name; format++) {
        const char *const *marker = (*format)->selector.markers;
        for (; marker && *marker && !name; marker++) {
            const char *path = arena_printf(&arena, "%s/%s", folder, *marker);
            Entry entry;
            Error absent;
            if (path && !store_stat(access, path, &arena, &entry, &absent)) name = (*format)->name;
        }
    }
    arena_free(&arena);
    return name;
}

/* ODV shares its ending with any other text. */
static bool starts_like_odv(Access *access, const Entry *entry) {
    char head[16] = "";
    Source *source;
    Error unreadable;
    if (source_open(access, entry, &source, &unreadable)) return false;
    Status st =
        source_read(source, (Extent){0, MIN(entry->size, sizeof head - 1)}, head, &unreadable);
    source_close(source);
    const char *text = head + strspn(head, "\xef\xbb\xbf\" \r\n");
    return !st && (!strncmp(text, "//", 2) || !strncasecmp(text, "Cruise\t", 7));
}

/* NULL if it is no dataset. */
static const char *format_of_entry(Access *access, const Entry *entry) {
    const char *name = format_by_ending(entry->path);
    if (entry->is_folder && !name) return format_by_marker(access, entry->path);
    return ends_with(entry->path, ".txt") && !starts_like_odv(access, entry) ? NULL : name;
}

static void append_all(Buffer *list, const char *const *items) {
    for (; items && *items; items++) buffer_append(list, items, sizeof *items);
}

static Status glob_all_formats(Access *access, const char *pattern, Arena *arena, EntryList *out,
                               Error *err) {
    Buffer extensions = {0}, markers = {0};
    for (size_t i = 0; i < COUNT_OF(table_formats); i++)
        append_all(&extensions, table_formats[i].selector->extensions);
    for (const Format *const *format = formats; *format; format++) {
        append_all(&extensions, (*format)->selector.extensions);
        append_all(&markers, (*format)->selector.markers);
    }
    buffer_le(&extensions, 0, sizeof(char *));
    buffer_le(&markers, 0, sizeof(char *));
    Selector selector = {(const char *const *)extensions.data, (const char *const *)markers.data};
    Status st = extensions.failed || markers.failed
                    ? error_nomem(err)
                    : store_glob(access, pattern, &selector, arena, out, err);
    buffer_free(&extensions);
    buffer_free(&markers);
    return st;
}

typedef struct {
    Access *access;
    const Entry *entries;
    ListedDataset *datasets;
} Identification;

static Status identify(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Identification *work = context;
    const char *format = format_of_entry(work->access, &work->entries[item]);
    if (format && !strcmp(format, "netcdf")) format = "nc";
    work->datasets[item] = (ListedDataset){work->entries[item], format};
    return access_check_cancelled(work->access, err);
}

Status datasets_list(Access *access, const char *pattern, uint64_t offset, uint64_t limit,
                     Arena *arena, DatasetList *out, Error *err) {
    EntryList entries;
    if (!pattern || !*pattern) pattern = ".";
    TRY(glob_all_formats(access, pattern, arena, &entries, err));
    Identification work = {access, entries.items, ARENA_NEW(arena, ListedDataset, entries.count)};
    if (!work.datasets) return error_nomem(err);
    TRY(pool_for(store_pool(access->store, pattern), entries.count, identify, &work, err));
    size_t count = 0;
    for (size_t i = 0; i < entries.count; i++)
        if (work.datasets[i].format) work.datasets[count++] = work.datasets[i];
    offset = MIN(offset, count);
    *out = (DatasetList){work.datasets + offset, MIN(limit, count - offset)};
    return ST_OK;
}

const char *dataset_modified_text(const ListedDataset *dataset, Arena *arena) {
    time_t seconds = floor_div(dataset->entry.modified, NANOS_PER_SECOND);
    struct tm parts;
    char text[32];
    size_t length = strftime(text, sizeof text, "%FT%TZ", gmtime_r(&seconds, &parts));
    return arena_strndup(arena, text, length);
}

Status dataset_reader(Access *access, const char *pattern, Arena *arena, const char **out,
                      Error *err) {
    const char *format = ends_with(pattern, ".txt") ? NULL : format_by_ending(pattern);
    if (!format) {
        EntryList entries;
        TRY(glob_all_formats(access, pattern, arena, &entries, err));
        for (size_t i = 0; i < entries.count && !format; i++)
            format = format_of_entry(access, &entries.items[i]);
    }
    if (!format && (ends_with(pattern, ".txt") || ends_with(pattern, ".txt.gz"))) format = "csv";
    if (format && !strcmp(format, "odv")) format = "odv_ascii";
    *out = format ? arena_printf(arena, "read_%s", format) : NULL;
    return format && !*out ? error_nomem(err) : ST_OK;
}
