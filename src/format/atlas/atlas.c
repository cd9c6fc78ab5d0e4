/* Atlas: MARIS's store of many named datasets, as one container file or as a directory. */
#include "base/cursor.h"
#include "format/atlas/ledger.h"
#include "format/atlas/registry.h"
#include "format/versions.h"

/* The first that exists is used. */
static const char *const markers[] = {
    ATLAS_FILE,      "atlas.json",        "atlas.json.zst",    "atlas.json.lz4",
    "atlas.msgpack", "atlas.msgpack.zst", "atlas.msgpack.lz4", NULL};

static const char *file_name(const Entry *file) {
    const char *slash = strrchr(file->path, '/');
    return slash ? slash + 1 : file->path;
}

static bool is_registry(const Entry *file) {
    for (const char *const *marker = markers + 1; *marker; marker++)
        if (!strcmp(file_name(file), *marker)) return true;
    return false;
}

static Status locate(Access *access, const Entry *entry, Arena *arena, Entry *file,
                     uint64_t *version, Error *err) {
    *file = *entry;
    Status st = entry->is_folder ? ST_NOT_FOUND : ST_OK;
    for (const char *const *marker = markers; *marker && st == ST_NOT_FOUND; marker++) {
        const char *path = arena_printf(arena, "%s/%s", entry->path, *marker);
        st = path ? store_stat(access, path, arena, file, err) : error_nomem(err);
    }
    TRY(st);
    *version = file->version;
    return is_registry(file)
               ? folder_dataset_version(access, entry, version, &(EntryList){0}, arena, err)
               : ST_OK;
}

static Status open_store(Bundle *bundle, Access *access, Error *err) {
    return is_registry(&bundle->file) ? atlas_open_directory(bundle, access, err)
                                      : atlas_open_container(bundle, access, err);
}

static Status take_mask(Cursor c, size_t count, uint8_t *is_deleted, Error *err) {
    if (!c.left) return ST_OK;
    const uint8_t *magic = cursor_take(&c, MAGIC_SIZE);
    uint64_t version = cursor_le(&c, 4), left = cursor_le(&c, 4);
    if (c.failed || memcmp(magic, "ATLM", MAGIC_SIZE) != 0 || version != 1)
        return error_set(err, ST_CORRUPT, "damaged, or of another version than 1");
    for (left = MIN(left, c.left / 4); left; left--) {
        uint64_t ordinal = cursor_le(&c, 4);
        if (ordinal < count) is_deleted[ordinal] = true;
    }
    return ST_OK;
}

static Status read_mask(const Bundle *bundle, Access *access, uint8_t *is_deleted, Error *err) {
    const char *name = file_name(&bundle->file);
    if (strcmp(name, ATLAS_FILE) != 0) return ST_OK;
    /* Whoever may read the store must not get deleted datasets back by being denied its mask. */
    Access unruled = {.store = access->store,
                      .may_name_urls = access->may_name_urls,
                      .may_leave_root = access->may_leave_root};
    Buffer path = {0}, mask = {0};
    buffer_printf(&path, "%.*s" ATLAS_MASK, (int)(name - bundle->file.path), bundle->file.path);
    Status st = buffer_status(&path, err);
    if (!st) st = store_read(&unruled, buffer_text(&path), MAX_REGISTRY_BYTES, &mask, err);
    if (!st) st = take_mask(cursor_over(mask.data, mask.size), bundle->count, is_deleted, err);
    buffer_free(&path);
    buffer_free(&mask);
    return !st || st == ST_NOT_FOUND ? ST_OK : error_wrap(err, st, ATLAS_MASK);
}

/* Follows a column's name to ask for its footer where it also has a ledger. */
#define FOOTER_SUFFIX "/attributes"

static void name_column(const Bundle *bundle, Label label, Buffer *out) {
    if (label.is_in_group)
        buffer_puts(out, ((const AtlasStore *)bundle->storage)->globals);
    else if (bundle->is_ours)
        atlas_escape(label.owner, out);
    else
        buffer_puts(out, label.owner);
    if (bundle->is_ours && label.key) buffer_puts(out, FOOTER_SUFFIX);
}

static Status load_column(const Bundle *bundle, Access *access, const char *name, Arena *arena,
                          void **out, Error *err) {
    size_t length = bundle->is_ours ? strcspn(name, "/") : strlen(name);
    const AtlasPlace *place = map_get(&bundle->columns, name, length);
    if (!place) return error_set(err, ST_CORRUPT, "declared but not stored");
    LoadedColumn *column = *out = ARENA_NEW(arena, LoadedColumn, 1);
    if (!column) return error_nomem(err);
    if (bundle->is_ours && !name[length])
        return ledger_load(bundle, access, place->segment, arena, &column->ledger, err);
    int version = ((const AtlasStore *)bundle->storage)->footer_version;
    return atlas_load_arrays(bundle, access, place, version, arena, &column->arrays, err);
}

static Status read_attribute(const Fetch *fetch, Label label, Values *out, Error *err) {
    const AtlasArray *array = ((const LoadedColumn *)fetch->column)->arrays[fetch->member];
    Buffer key = {0};
    const Attribute *attribute =
        array ? attributes_find(
                    array->attributes,
                    atlas_group_key(label.is_in_group ? label.owner : "", label.key, &key))
              : NULL;
    buffer_free(&key);
    if (!attribute) return error_set(err, ST_CORRUPT, "declared but not stored");
    Type type = out->type, stored = attribute->values.type;
    *out = attribute->values;
    if ((type_is_time(type) && stored == TYPE_I64) ||
        (type == TYPE_CALENDAR && stored == TYPE_TEXT))
        out->type = type;
    return ST_OK;
}

static Status open_container(Access *access, const Entry *entry, const OpenOptions *options,
                             Container **out, Error *err) {
    static const BundleFormat format = {.locate = locate,
                                        .open = open_store,
                                        .read_mask = read_mask,
                                        .name_column = name_column,
                                        .load_column = load_column,
                                        .range = atlas_range,
                                        .read = atlas_read,
                                        .read_attribute = read_attribute};
    return bundle_open(&format, access, entry, options, out, err);
}

const Format format_atlas = {.name = "atlas",
                             .selector = {.markers = markers, .markers_are_alike = true},
                             .open_container = open_container};
