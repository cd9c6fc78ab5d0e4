#include "format/atlas/registry.h"

Status atlas_begin_members(Bundle *bundle, size_t count, Error *err) {
    bundle->names = ARENA_NEW(bundle->arena, const char *, count);
    return bundle->names ? ST_OK : error_nomem(err);
}

Status atlas_add_member(Bundle *bundle, Bytes name, Error *err) {
    const char *copy = name_copy(bundle->arena, (const char *)name.data, name.size);
    return (bundle->names[bundle->count++] = copy) ? ST_OK : error_nomem(err);
}

static Status index_members(Bundle *bundle, Error *err) {
    for (const char **name = bundle->names; name < bundle->names + bundle->count; name++) {
        MapSlot *slot = map_put(&bundle->members, NULL, *name, strlen(*name));
        if (!slot) return error_nomem(err);
        if (slot->value) return error_set(err, ST_CORRUPT, "two datasets are named %s", *name);
        slot->value = name;
    }
    return ST_OK;
}

AtlasPlace *atlas_need_place(Bundle *bundle, Bytes name) {
    const char *key = arena_strndup(bundle->arena, (const char *)name.data, name.size);
    MapSlot *slot = key ? map_put(&bundle->columns, NULL, key, strlen(key)) : NULL;
    if (slot && !slot->value)
        slot->value = arena_copy(bundle->arena, &(AtlasPlace){.number = bundle->columns.count - 1},
                                 sizeof(AtlasPlace));
    return slot ? slot->value : NULL;
}

typedef struct {
    Bundle *bundle;
    Access *access;
    Cached **columns; /* by the number of their place */
    Arena scratch;
} Sketcher;

static Status load_one(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Sketcher *s = context;
    const MapSlot *slot = &s->bundle->columns.slots[item];
    const AtlasPlace *place = slot->value;
    return place ? bundle_column(s->bundle, s->access, slot->key, &s->columns[place->number], err)
                 : ST_OK;
}

static const AtlasArray *find_array(const Sketcher *s, const char *name, size_t member) {
    const AtlasPlace *place = map_get(&s->bundle->columns, name, strlen(name));
    return place ? ((LoadedColumn *)cached_value(s->columns[place->number]))->arrays[member] : NULL;
}

static Status keep_declared(Sketcher *s, const json_t *declared, Attributes *attributes,
                            Error *err) {
    Attribute *kept = arena_alloc(&s->scratch, attributes->count, sizeof *kept);
    if (!kept) return error_nomem(err);
    size_t count = 0;
    for (size_t i = 0; i < attributes->count; i++)
        if (json_object_get(declared, attributes->items[i].name))
            kept[count++] = attributes->items[i];
    *attributes = (Attributes){kept, count};
    return ST_OK;
}

static Status add_variable(Sketcher *s, const char *name, const AtlasArray *array,
                           const json_t *declared, Dataset *dataset, Error *err) {
    if (!array) return error_set(err, ST_CORRUPT, "array %s is declared but not stored", name);
    uint32_t *dimensions = arena_alloc(&s->scratch, array->rank, sizeof *dimensions);
    if (!dimensions) return error_nomem(err);
    for (size_t d = 0; d < array->rank; d++)
        TRY(dataset_need_dimension(dataset, &s->scratch, array->dimensions[d], array->shape[d],
                                   &dimensions[d], err));
    uint64_t *chunk = arena_alloc(&s->scratch, array->rank, sizeof *chunk);
    bool is_split = false;
    if (!chunk) return error_nomem(err);
    for (size_t d = 0; d < array->rank; d++)
        is_split |= (chunk[d] = array->chunk_shape[d]) < array->shape[d];
    bool is_readable = array->dtype->name && array->dtype->type != TYPE_BOOL;
    Variable *variable = &dataset->variables[dataset->variable_count++];
    *variable = (Variable){.name = name,
                           .type = array->dtype->type,
                           .rank = array->rank,
                           .dimensions = dimensions,
                           .chunk = is_split ? chunk : NULL,
                           .attributes = array->attributes,
                           .unsupported =
                               is_readable ? NULL : "Atlas defines no arrays of booleans or lists"};
    return declared ? keep_declared(s, json_object_get(declared, name), &variable->attributes, err)
                    : ST_OK;
}

static Status sketch_member(Sketcher *s, size_t member, const json_t *schema, Error *err) {
    arena_reset(&s->scratch);
    json_t *arrays = json_object_get(schema, "arrays"), *unused;
    const AtlasArray *globals = find_array(s, ((AtlasStore *)s->bundle->storage)->globals, member);
    Group root = {"", globals ? globals->attributes : (Attributes){0}};
    Dataset dataset = {.variables = ARENA_NEW(&s->scratch, Variable, json_object_size(arrays)),
                       .groups = &root,
                       .group_count = 1};
    if (!dataset.variables) return error_nomem(err);
    const char *name;
    json_object_foreach(arrays, name, unused)
        TRY(add_variable(s, name, find_array(s, name, member),
                         json_object_get(schema, "array_attrs"), &dataset, err));
    const json_t *declared = json_object_get(schema, "global_attrs");
    if (declared) TRY(keep_declared(s, declared, &root.attributes, err));
    return forms_sketch(&s->bundle->forms, &dataset, member, &s->bundle->sketches[member], err);
}

Status atlas_sketch(Bundle *bundle, Access *access, const json_t *schemas, Error *err) {
    TRY(index_members(bundle, err));
    Sketcher s = {bundle, access, ARENA_NEW(bundle->arena, Cached *, bundle->columns.count), {0}};
    bundle->sketches = ARENA_NEW(bundle->arena, Sketch, bundle->count);
    if (!s.columns || !bundle->sketches) return error_nomem(err);
    Status st = pool_for(store_pool(access->store, bundle->file.path), bundle->columns.capacity,
                         load_one, &s, err);
    for (size_t i = 0; !st && i < bundle->count; i++) {
        const json_t *schema = json_array_get(schemas, i);
        if (json_is_object(schema) && (st = sketch_member(&s, i, schema, err)))
            error_prefix(err, "dataset %s", bundle->names[i]);
    }
    for (size_t i = 0; i < bundle->columns.count; i++) cached_release(s.columns[i]);
    arena_free(&s.scratch);
    return st;
}
