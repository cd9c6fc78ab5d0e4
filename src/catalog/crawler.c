#include "catalog/crawler.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/map.h"
#include "catalog/external.h"

enum { MAX_PERIOD = 3650 * 86400 };

static const struct CrawledType {
    const char *file_type, *names; /* the names are endings, and words of a format filter */
} crawled_types[] = {
    {"NC", "nc nc4 netcdf"}, {"PARQUET", "parquet"}, {"GEOPARQUET", "geoparquet"},
    {"CSV", "csv"},          {"BBF", "bbf"},         {"ARROW", "arrow"},
    {"TIFF", "tiff tif"},    {"HDF5", "h5 hdf5"},
};

static const struct CrawledType *type_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(crawled_types); i++)
        if (words_have(crawled_types[i].names, name)) return &crawled_types[i];
    return NULL;
}

static Status check_members(json_t *crawler, Error *err) {
    json_t *filter = json_object_get(crawler, "format_filter"), *item;
    json_t *period = json_object_get(crawler, "schedule_secs");
    const char *key;
    size_t index;
    if (!*json_text(crawler, "name")) return error_set(err, ST_INVALID, "a crawler needs a name");
    if (!json_has(crawler, "table_naming", "leaf_prefix") &&
        !json_has(crawler, "table_naming", "crawler_prefixed"))
        return error_set(err, ST_INVALID, "table_naming must be leaf_prefix or crawler_prefixed");
    if (!json_is_null(period) &&
        (json_integer_value(period) < 1 || json_integer_value(period) > MAX_PERIOD))
        return error_set(err, ST_INVALID, "the schedule must be from 1 second to 10 years");
    if (!json_is_null(filter) && !json_is_array(filter))
        return error_set(err, ST_INVALID, "format_filter must be a list");
    json_array_foreach(filter, index, item) {
        if (!type_named(string_text(item)))
            return error_set(err, ST_INVALID,
                             "a crawler finds nc, h5, tiff, bbf, parquet, geoparquet, csv and "
                             "arrow files, not '%s'",
                             string_text(item));
    }
    json_object_foreach(json_object_get(crawler, "options"), key, item) {
        if (!json_is_string(item)) return error_set(err, ST_INVALID, "option %s must be text", key);
    }
    return ST_OK;
}

static Status override_defaults(json_t *crawler, json_t *given, Error *err) {
    const char *key;
    json_t *value;
    if (!json_is_string(json_object_get(given, "target_prefix")))
        return error_set(err, ST_INVALID, "a crawler needs a target_prefix");
    json_object_foreach(given, key, value) {
        json_t *usual = json_object_get(crawler, key);
        if (!usual) return error_set(err, ST_INVALID, "a crawler has no key '%s'", key);
        if (json_is_null(value)) continue;
        if (json_is_boolean(usual)
                ? !json_is_boolean(value)
                : !json_is_null(usual) && json_typeof(usual) != json_typeof(value))
            return error_set(err, ST_INVALID, "%s has the wrong type", key);
        if (json_object_set_new(crawler, key, json_deep_copy(value))) return error_nomem(err);
    }
    return check_members(crawler, err);
}

Status crawler_complete(json_t *given, json_t **out, Error *err) {
    json_t *crawler =
        json_pack("{s:s,s:s,s:n,s:s,s:b,s:n,s:b,s:{}}", "name", "", "target_prefix", "",
                  "format_filter", "table_naming", "leaf_prefix", "detect_partitions", true,
                  "schedule_secs", "event_driven", false, "options");
    Status st = crawler ? override_defaults(crawler, given, err) : error_nomem(err);
    if (st) json_decref(crawler);
    *out = st ? NULL : crawler;
    return st;
}

static Status parse_schedule(const char *text, json_int_t *out, Error *err) {
    static const char units[] = "smhd";
    static const int seconds[] = {1, 60, 3600, 86400, 1};
    char *end;
    long long count = strtoll(text, &end, 10);
    const char *unit = strchr(units, tolower((unsigned char)*end));
    if (!isdigit((unsigned char)*text) || !unit || (*end && end[1]))
        return error_set(err, ST_INVALID, "the schedule '%s' is not like 45s, 10m, 6h or 1d", text);
    *out = MIN(count, MAX_PERIOD + 1) * seconds[unit - units];
    return ST_OK;
}

static Status take_option(json_t *given, json_t *options, const char *key, Error *err) {
    json_t *value = json_object_get(options, key), *into = given;
    json_int_t period;
    bool flag = false;
    if (!strcmp(key, "format")) {
        key = "format_filter";
        value = option_list(string_text(value));
    } else if (!strcmp(key, "schedule")) {
        TRY(parse_schedule(string_text(value), &period, err));
        key = "schedule_secs";
        value = json_integer(period);
    } else if (words_have("detect_partitions event_driven", key)) {
        TRY(option_flag(options, key, &flag, err));
        value = json_boolean(flag);
    } else {
        if (!words_have("target_prefix table_naming", key))
            into = json_object_get(given, "options");
        json_incref(value);
    }
    return json_object_set_new(into, key, value) ? error_nomem(err) : ST_OK;
}

Status crawler_from_options(const char *name, const char *prefix, json_t *options, json_t **out,
                            Error *err) {
    json_t *given = json_pack("{s:s,s:s?,s:{}}", "name", name, "target_prefix", prefix, "options");
    Status st = given ? ST_OK : error_nomem(err);
    for (void *at = json_object_iter(options); !st && at; at = json_object_iter_next(options, at))
        st = take_option(given, options, json_object_iter_key(at), err);
    if (!st) st = crawler_complete(given, out, err);
    json_decref(given);
    return st;
}

int64_t crawler_period(const json_t *crawler, const Settings *settings) {
    int64_t period = json_integer_value(json_object_get(crawler, "schedule_secs"));
    if (period || !json_is_true(json_object_get(crawler, "event_driven"))) return period;
    return (int64_t)MIN(settings->crawler_default_interval_secs, MAX_PERIOD);
}

/* Files of one type below one folder, with the same partition keys. */
typedef struct FileGroup {
    const char *file_type, *folder, *keys; /* the keys have commas between them */
    Buffer listing;                        /* a line "size modified version path" for each file */
    struct FileGroup *next;
} FileGroup;

typedef struct {
    const json_t *crawler;
    Arena arena;
    Map by_key;
    FileGroup *first, **end;
    Buffer key;
} Grouping;

static const struct CrawledType *type_of_file(const json_t *crawler, const char *path) {
    const char *dot = strrchr(path, '.');
    const struct CrawledType *type = dot ? type_named(dot + 1) : NULL;
    const json_t *filter = json_object_get(crawler, "format_filter");
    json_t *as_text = json_string(path); /* a record holds only UTF-8 */
    bool is_wanted = !json_array_size(filter);
    for (size_t i = 0; i < json_array_size(filter); i++)
        is_wanted |= type_named(string_text(json_array_get(filter, i))) == type;
    is_wanted &= as_text && !strchr(path, '\n');
    json_decref(as_text);
    return is_wanted ? type : NULL;
}

/* Appends the folder above the first key=value level, a NUL, and the keys. */
static void write_place(Buffer *key, const char *path, bool detects_partitions) {
    const char *base = NULL, *level = path;
    for (const char *slash; (slash = strchr(level, '/')); level = slash + 1) {
        const char *equals = memchr(level, '=', (size_t)(slash - level));
        if (!detects_partitions || !equals || equals == level) continue;
        if (!base) buffer_append(key, path, (size_t)(level - path));
        buffer_append(key, base ? "," : "", 1);
        buffer_append(key, level, (size_t)(equals - level));
        base = level;
    }
    if (!base) buffer_append(key, path, (size_t)(level - path));
    buffer_append(key, "\0", base ? 1 : 2);
}

static Status add_file(Grouping *grouping, const char *file_type, const Entry *entry, Error *err) {
    Buffer *key = &grouping->key;
    key->size = 0;
    write_place(key, entry->path,
                json_is_true(json_object_get(grouping->crawler, "detect_partitions")));
    buffer_puts(key, file_type);
    TRY(buffer_status(key, err));
    MapSlot *slot = map_put(&grouping->by_key, &grouping->arena, key->data, key->size);
    if (slot && !slot->value && (slot->value = ARENA_NEW(&grouping->arena, FileGroup, 1))) {
        const char *folder = slot->key;
        *grouping->end = slot->value;
        **grouping->end = (FileGroup){file_type, folder, .keys = folder + strlen(folder) + 1};
        grouping->end = &(*grouping->end)->next;
    }
    if (!slot || !slot->value) return error_nomem(err);
    Buffer *listing = &((FileGroup *)slot->value)->listing;
    buffer_printf(listing, "%" PRIu64 " %" PRId64 " %" PRIu64 " %s\n", entry->size, entry->modified,
                  entry->version, entry->path);
    return buffer_status(listing, err);
}

static const char *table_name(Grouping *grouping, const char *folder) {
    const char *crawler = json_text(grouping->crawler, "name");
    int length = (int)strlen(folder) - (*folder != '\0'), start = length;
    while (start && folder[start - 1] != '/') start--;
    bool is_prefixed = !length || json_has(grouping->crawler, "table_naming", "crawler_prefixed");
    char *name = arena_printf(&grouping->arena, "%s%s%.*s", is_prefixed ? crawler : "",
                              is_prefixed && length ? "_" : "", length - start, folder + start);
    for (char *at = name; at && *at; at++)
        if (!isalnum((unsigned char)*at) && !(*at & 0x80)) *at = '_';
    return name;
}

static json_t *table_of(Grouping *grouping, FileGroup *group) {
    return json_pack(
        "{s:s,s:s,s:s,s:s,s:O,s:o,s:O,s:s}", "name", table_name(grouping, group->folder), "kind",
        "external", "file_type", group->file_type, "location", *group->folder ? group->folder : ".",
        "options", json_object_get(grouping->crawler, "options"), "partitions",
        option_list(group->keys), "crawler", json_object_get(grouping->crawler, "name"), "listing",
        buffer_text(&group->listing));
}

Status crawl(Access *access, const json_t *crawler, const char *folder, Crawl *out, Error *err) {
    Grouping grouping = {.crawler = crawler, .end = &grouping.first};
    EntryList files = {0};
    *out = (Crawl){.tables = json_array()};
    folder += strspn(folder, "/");
    Status st = store_glob(access, *folder ? folder : ".", NULL, &grouping.arena, &files, err);
    for (size_t i = 0; !st && i < files.count; i++) {
        const struct CrawledType *type = type_of_file(crawler, files.items[i].path);
        out->skipped_files += !type;
        if (type) st = add_file(&grouping, type->file_type, &files.items[i], err);
    }
    for (FileGroup *group = grouping.first; group; group = group->next) {
        if (!st && json_array_append_new(out->tables, table_of(&grouping, group)))
            st = error_nomem(err);
        buffer_free(&group->listing);
    }
    buffer_free(&grouping.key);
    map_free(&grouping.by_key);
    arena_free(&grouping.arena);
    return st;
}

bool crawled_alike(const json_t *a, const json_t *b) {
    static const char *const keys[] = {"crawler", "location", "file_type", "partitions"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i]))) return false;
    return true;
}

typedef struct {
    Access *asker;
    Entry *entries; /* one that is gone loses its path */
    size_t count;
} Recheck;

enum { RECHECK_BATCH = 256 };

static Status recheck_batch(void *context, size_t batch, size_t lane, Error *err) {
    const Recheck *recheck = context;
    /* The engine applies the reader's rules to what is left. */
    Access access = {.store = recheck->asker->store,
                     .may_leave_root = recheck->asker->may_leave_root};
    Arena scratch = {0};
    Status st = access_check_cancelled(recheck->asker, err);
    (void)lane;
    size_t end = MIN((batch + 1) * RECHECK_BATCH, recheck->count);
    for (size_t i = batch * RECHECK_BATCH; !st && i < end; i++) {
        Entry *entry = &recheck->entries[i];
        const char *path = entry->path;
        st = store_stat(&access, path, &scratch, entry, err);
        entry->path = st ? NULL : path;
        if (st == ST_NOT_FOUND) st = ST_OK;
    }
    arena_free(&scratch);
    return st;
}

Status listing_read(const json_t *table, Access *access, Arena *arena, EntryList *out, Error *err) {
    char *line = arena_strdup(arena, json_text(table, "listing"));
    size_t count = 0;
    for (const char *at = line; at && (at = strchr(at, '\n')); at++) count++;
    Entry *entries = ARENA_NEW(arena, Entry, count);
    if (!line || !entries) return error_nomem(err);
    for (Entry *entry = entries; entry < entries + count; entry++) {
        entry->size = strtoull(line, &line, 10);
        entry->modified = strtoll(line, &line, 10);
        entry->version = strtoull(line, &line, 10);
        line += *line == ' ';
        entry->path = strsep(&line, "\n");
    }
    const char *folder = json_text(table, "location");
    if (!store_is_remote(access->store, folder))
        TRY_IN(pool_for(store_pool(access->store, folder),
                        (count + RECHECK_BATCH - 1) / RECHECK_BATCH, recheck_batch,
                        &(Recheck){access, entries, count}, err),
               err, "%s", folder);
    *out = (EntryList){.items = entries};
    for (size_t i = 0; i < count; i++)
        if (entries[i].path) entries[out->count++] = entries[i];
    return ST_OK;
}
