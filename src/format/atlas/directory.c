/* Opening the directory layouts: a registry such as atlas.json, and a folder for each array name.
 */
#include <stdlib.h>

#include "format/atlas/attributes.h"
#include "format/atlas/msgpack.h"
#include "format/atlas/registry.h"
#include "format/versions.h"

static const char globals_folder[] = "_global";

static Status parse_registry(const char *name, Bytes bytes, json_t **out, Error *err) {
    Cursor c = cursor_over(bytes.data, bytes.size);
    json_error_t error = {.text = "not MessagePack"};
    *out = strstr(name, ".msgpack")
               ? msgpack_value(&c)
               : json_loadb((const char *)bytes.data, bytes.size, JSON_ALLOW_NUL, &error);
    if (json_is_object(*out)) return ST_OK;
    return error_set(err, ST_CORRUPT, "%s", *out ? "not an object" : error.text);
}

static Status read_registry(const Entry *file, const char *name, Access *access, json_t **out,
                            Error *err) {
    const char *ending = strrchr(name, '.');
    Filter filter = {.id = strcmp(ending, ".lz4") ? CODEC_ZSTD : CODEC_LZ4_SIZED};
    size_t filters = !strcmp(ending, ".lz4") || !strcmp(ending, ".zst");
    Buffer stored = {0}, plain = {0};
    Codecs codecs = {0};
    Status st = store_read(access, file->path, MAX_REGISTRY_BYTES, &stored, err);
    if (!st && filters)
        st = codec_decode_unsized(&codecs, &filter, 1, (Bytes){stored.data, stored.size},
                                  MAX_REGISTRY_BYTES, &plain, err);
    const Buffer *text = filters ? &plain : &stored;
    if (!st) st = parse_registry(name, (Bytes){text->data, text->size}, out, err);
    codecs_free(&codecs);
    buffer_free(&stored);
    buffer_free(&plain);
    return st;
}

/* 0 for data.af and N for data.N.af; negative for any other file. */
static long layer_number(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    if (!strcmp(name, "data.af")) return 0;
    char *end;
    long number = strncmp(name, "data.", 5) ? 0 : strtol(name + 5, &end, 10);
    return number > 0 && !strcmp(end, ".af") ? number : -1;
}

static int compare_layers(const void *left, const void *right) {
    long a = layer_number(((const Entry *)left)->path),
         b = layer_number(((const Entry *)right)->path);
    return (a > b) - (a < b);
}

/* Columns are found by listing, so that no name in the registry is ever used as a path. */
static Status find_columns(Bundle *bundle, Access *access, size_t folder_length, Error *err) {
    const char *folder =
        folder_length ? arena_strndup(bundle->arena, bundle->file.path, folder_length - 1) : ".";
    if (!folder) return error_nomem(err);
    EntryList files;
    uint64_t version;
    TRY(folder_dataset_version(access, &(Entry){.path = folder}, &version, &files, bundle->arena,
                               err));
    for (const Entry *file = files.items; file < files.items + files.count; file++) {
        const char *name = file->path + folder_length, *slash = strchr(name, '/');
        if (!slash || strchr(slash + 1, '/')) continue;
        bool is_stats = !strcmp(slash, "/data.stats");
        if (!is_stats && layer_number(name) < 0) continue;
        AtlasPlace *place =
            atlas_need_place(bundle, (Bytes){(const uint8_t *)name, (size_t)(slash - name)});
        if (!place) return error_nomem(err);
        if (is_stats) {
            place->stats = file;
            continue;
        }
        EntryList *layers = &place->layers;
        if (!(layers->items =
                  arena_grow(bundle->arena, layers->items, layers->count, sizeof *file)))
            return error_nomem(err);
        layers->items[layers->count++] = *file;
    }
    for (size_t i = 0; i < bundle->columns.capacity; i++) {
        const AtlasPlace *place = bundle->columns.slots[i].value;
        if (place && place->layers.count)
            qsort(place->layers.items, place->layers.count, sizeof(Entry), compare_layers);
    }
    return ST_OK;
}

static bool take_plain_value(const json_t *value, Arena *arena, Values *out) {
    Scalar *cell = ARENA_NEW(arena, Scalar, 1);
    if (!cell) return false;
    *out = (Values){json_is_boolean(value) ? TYPE_BOOL : TYPE_I64, 1, cell, NULL};
    if (json_is_string(value)) {
        out->type = TYPE_TEXT;
        return text_copy(arena, json_string_value(value), (uint32_t)json_string_length(value),
                         &cell->text) &&
               attribute_revive_time(out, arena);
    }
    if (json_is_integer(value) || json_is_boolean(value)) {
        cell->i = json_integer_value(value) + json_is_true(value);
    } else {
        *out = (Values){TYPE_F64, json_is_real(value), cell, NULL};
        cell->f = json_real_value(value);
    }
    return true;
}

/* Version 1 keeps the attributes of a dataset in the registry. */
static Status take_plain_attributes(Arena *arena, json_t *object, AtlasArray **out, Error *err) {
    Attribute *items = ARENA_NEW(arena, Attribute, json_object_size(object));
    if (!items || !(*out = ARENA_NEW(arena, AtlasArray, 1))) return error_nomem(err);
    **out = (AtlasArray){.dtype = atlas_dtypes, .attributes = {items, json_object_size(object)}};
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (!(items->name = arena_strdup(arena, key)) ||
            !take_plain_value(value, arena, &items->values))
            return error_nomem(err);
        items++;
    }
    return ST_OK;
}

static Status take_datasets(Bundle *bundle, json_t *registry, bool is_first_version,
                            json_t *schemas, Error *err) {
    json_t *datasets = json_object_get(registry, "datasets"), *dataset, *ordinal;
    TRY(atlas_begin_members(bundle, json_object_size(datasets), err));
    AtlasPlace *globals =
        atlas_need_place(bundle, (Bytes){(const uint8_t *)globals_folder, strlen(globals_folder)});
    if (!globals) return error_nomem(err);
    if (is_first_version &&
        !(globals->arrays = ARENA_NEW(bundle->arena, AtlasArray *, json_object_size(datasets))))
        return error_nomem(err);
    const char *name;
    json_object_foreach(datasets, name, dataset) {
        if (is_first_version)
            TRY(take_plain_attributes(bundle->arena, json_object_get(dataset, "attributes"),
                                      &globals->arrays[bundle->count], err));
        else if (json_is_integer(dataset))
            dataset = json_array_get(json_object_get(registry, "schemas"),
                                     (size_t)json_integer_value(dataset));
        if (!json_is_object(dataset))
            return error_set(err, ST_CORRUPT, "dataset %s has no schema", name);
        if (json_array_append(schemas, dataset)) return error_nomem(err);
        TRY(atlas_add_member(bundle, (Bytes){(const uint8_t *)name, strlen(name)}, err));
    }
    size_t i;
    json_array_foreach(json_object_get(registry, "deleted"), i,
                       ordinal) if (json_is_integer(ordinal))
        json_array_set_new(schemas, (size_t)json_integer_value(ordinal), json_null());
    return ST_OK;
}

static Status open_registry(Bundle *bundle, Access *access, json_t **registry, json_t *schemas,
                            Error *err) {
    static const AtlasStore first = {4, globals_folder}, third = {5, globals_folder};
    const char *slash = strrchr(bundle->file.path, '/'),
               *name = slash ? slash + 1 : bundle->file.path;
    TRY_IN(read_registry(&bundle->file, name, access, registry, err), err, "%s", name);
    json_int_t version = json_integer_value(json_object_get(*registry, "version"));
    if (version != 1 && version != 3)
        return error_set(err, ST_UNSUPPORTED,
                         "%s: Atlas directory version %lld is not supported, only 1 and 3", name,
                         version);
    bundle->storage = (void *)(version == 1 ? &first : &third);
    TRY(find_columns(bundle, access, (size_t)(name - bundle->file.path), err));
    TRY_IN(take_datasets(bundle, *registry, version == 1, schemas, err), err, "%s", name);
    return atlas_sketch(bundle, access, schemas, err);
}

Status atlas_open_directory(Bundle *bundle, Access *access, Error *err) {
    json_t *registry = NULL, *schemas = json_array();
    Status st = open_registry(bundle, access, &registry, schemas, err);
    json_decref(registry);
    json_decref(schemas);
    return st;
}
