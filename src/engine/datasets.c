#include "engine/datasets.h"

#include <strings.h>
#include <time.h>

#include "base/clock.h"
#include "format/discover.h"

#define PARQUET_ENDINGS ".parquet", ".geoparquet", ".pq"
#define CSV_ENDINGS ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".csv.zst", ".tsv.zst"
#define ARROW_ENDINGS ".arrow", ".arrows", ".ipc", ".feather"

const Selector parquet_selector = {.extensions = (const char *const[]){PARQUET_ENDINGS, NULL}};
const Selector csv_selector = {.extensions = (const char *const[]){CSV_ENDINGS, NULL}};
const Selector arrow_selector = {.extensions = (const char *const[]){ARROW_ENDINGS, NULL}};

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

static const char *table_format_of(const char *path) {
    for (size_t i = 0; i < COUNT_OF(table_formats); i++)
        for (const char *const *ending = table_formats[i].selector->extensions; *ending; ending++)
            if (ends_with(path, *ending)) return table_formats[i].name;
    return NULL;
}

/* NULL if it is no dataset. */
static const char *format_name_of(Access *access, const Entry *entry) {
    const char *name = entry->is_folder ? NULL : table_format_of(entry->path);
    const Format *format = name ? NULL : format_of_entry(access, entry);
    return format ? format->name : name;
}

static Status glob_all_formats(Access *access, const char *pattern, Arena *arena, EntryList *out,
                               Error *err) {
    static const char *const endings[] = {PARQUET_ENDINGS, CSV_ENDINGS, ARROW_ENDINGS, NULL};
    return formats_glob(access, pattern, endings, arena, out, err);
}

typedef struct {
    Access *access;
    const Entry *entries;
    ListedDataset *datasets;
} Identification;

static Status identify(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Identification *work = context;
    const char *format = format_name_of(work->access, &work->entries[item]);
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
    const Format *array_format = ends_with(pattern, ".txt") ? NULL : format_of_path(pattern);
    const char *format = array_format ? array_format->name : table_format_of(pattern);
    if (!format) {
        EntryList entries;
        TRY(glob_all_formats(access, pattern, arena, &entries, err));
        for (size_t i = 0; i < entries.count && !format; i++)
            format = format_name_of(access, &entries.items[i]);
    }
    if (!format && (ends_with(pattern, ".txt") || ends_with(pattern, ".txt.gz"))) format = "csv";
    if (format && !strcmp(format, "odv")) format = "odv_ascii";
    *out = format ? arena_printf(arena, "read_%s", format) : NULL;
    return format && !*out ? error_nomem(err) : ST_OK;
}
