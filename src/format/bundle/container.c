/* A store as a Container: opening it through the cache, and opening its datasets. */
#include <stdlib.h>

#include "base/clock.h"
#include "format/bundle/cells.h"
#include "format/bundle/visit.h"
#include "format/versions.h"

Status visit_column(Visit *visit, const Strand *strand, Access *access, const void **out,
                    Error *err) {
    _Atomic(Cached *) *held = &visit->holds[strand->number].column;
    if (!*held) {
        Cached *column, *none = NULL;
        TRY(bundle_column(&visit->open->bundle, access, strand->stored, &column, err));
        if (!atomic_compare_exchange_strong(held, &none, column)) cached_release(column);
    }
    *out = cached_value(*held);
    return ST_OK;
}

Status member_fetch(const Member *member, const Strand *strand, Reader *reader, Arena *arena,
                    Fetch *out, Error *err) {
    Visit *visit = member->visit;
    *out = (Fetch){.bundle = &visit->open->bundle,
                   .member = member->member,
                   .reader = reader,
                   .arena = arena,
                   .recent = &visit->holds[strand->number].recent};
    return visit_column(visit, strand, reader->access, &out->column, err);
}

static Status read_cells(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                         Arena *arena, Values *out, Error *err) {
    Fetch fetch;
    TRY(member_fetch(dataset->storage, ((Holdings *)variable->storage)->own, reader, arena, &fetch,
                     err));
    Box shape;
    shape.rank = variable->rank;
    uint64_t cells = 1;
    for (size_t d = 0; d < shape.rank; d++) {
        shape.start[d] = 0;
        shape.count[d] = dataset->dimensions[variable->dimensions[d]].length;
        if (__builtin_mul_overflow(cells, shape.count[d], &cells))
            return error_set(err, ST_CORRUPT, "the array has more than 2^64 cells");
    }
    size_t count = box_cells(box);
    *out = (Values){variable->type, count, arena_alloc(arena, count, type_size(variable->type)),
                    arena_alloc(arena, count, 1)};
    if (!out->data || !out->valid) return error_nomem(err);
    /* The statistics that Pharos writes are exact, so they tell the cell of an array that has one.
     */
    Range range;
    if (fetch.bundle->is_ours && cells == 1 && !type_is_text(out->type) &&
        fetch.bundle->format->range(fetch.column, fetch.member, out->type, &range)) {
        values_set(out, 0, range.has_value ? range.min : (Scalar){0});
        out->valid[0] = range.has_value;
        return ST_OK;
    }
    fetch.chunk = variable->chunk;
    return fetch.bundle->format->read(&fetch, &shape, box, out, err);
}

static Status read_attributes(Dataset *dataset, const Holdings *holdings, const Wanted *wanted,
                              Reader *reader, Attributes *out, Error *err) {
    Attribute *items = NULL;
    for (size_t i = 0; i < holdings->attributes.count; i++) {
        const Strand *strand = holdings->attribute_strands[i];
        if (!wanted_has(wanted, strand->text)) continue;
        if (!items &&
            !(items = arena_alloc(&dataset->arena, holdings->attributes.count, sizeof *items)))
            return error_nomem(err);
        Attribute *attribute = &items[out->count++];
        *attribute = holdings->attributes.items[i];
        out->items = items;
        if (!attribute->values.count) continue;
        Fetch fetch;
        TRY(member_fetch(dataset->storage, strand, reader, &dataset->arena, &fetch, err));
        TRY_IN(fetch.bundle->format->read_attribute(&fetch, strand->label, &attribute->values, err),
               err, "attribute %s", strand->text);
    }
    return ST_OK;
}

static Status add_attributes(Dataset *dataset, const Pattern *pattern, const Wanted *wanted,
                             Reader *reader, Error *err) {
    Arena *arena = &dataset->arena;
    dataset->variables =
        arena_copy(arena, dataset->variables, dataset->variable_count * sizeof(Variable));
    dataset->groups = arena_copy(arena, dataset->groups, dataset->group_count * sizeof(Group));
    if (!dataset->variables || !dataset->groups) return error_nomem(err);
    for (Variable *it = dataset->variables; it < dataset->variables + dataset->variable_count; it++)
        if (wanted_has(wanted, it->name))
            TRY(read_attributes(dataset, it->storage, wanted, reader, &it->attributes, err));
    for (size_t g = 0; g < dataset->group_count; g++)
        TRY(read_attributes(dataset, &pattern->groups[g], wanted, reader,
                            &dataset->groups[g].attributes, err));
    return ST_OK;
}

static Status open_member(Visit *visit, size_t number, const Wanted *wanted, Reader *reader,
                          Dataset *dataset, Error *err) {
    Sketch sketch = visit->open->bundle.sketches[number];
    const Pattern *pattern = &visit->open->patterns[sketch.form->number];
    const Dataset *shared = &pattern->dataset;
    dataset->dimension_count = shared->dimension_count;
    dataset->dimensions = arena_copy(&dataset->arena, shared->dimensions,
                                     shared->dimension_count * sizeof(Dimension));
    dataset->storage = arena_copy(&dataset->arena, &(Member){visit, number}, sizeof(Member));
    if (!dataset->dimensions || !dataset->storage) return error_nomem(err);
    for (size_t d = 0; d < shared->dimension_count; d++)
        dataset->dimensions[d].length = sketch.lengths[d];
    dataset->variables = shared->variables;
    dataset->variable_count = shared->variable_count;
    dataset->groups = shared->groups;
    dataset->group_count = shared->group_count;
    dataset->keeps_order = shared->keeps_order;
    dataset->read_decoded = read_cells;
    if (wanted && !wanted->has_dotted_name) return ST_OK;
    return add_attributes(dataset, pattern, wanted, reader, err);
}

static Status open_listed(Container *container, size_t position, Reader *reader,
                          const OpenOptions *options, Dataset *dataset, Error *err) {
    Visit *visit = (Visit *)container;
    return open_member(visit, visit->members[position], options->wanted, reader, dataset, err);
}

static void release_visit(Container *container) {
    Visit *visit = (Visit *)container;
    for (size_t i = 0; i < visit->open->strand_count; i++) {
        cached_release(visit->holds[i].recent);
        cached_release(visit->holds[i].column);
    }
    cached_release(visit->listing);
    cached_release(visit->store);
    free(visit);
}

typedef struct {
    const BundleFormat *format;
    Access *access;
    Entry file;
} StoreRequest;

static void release_store(void *value) {
    OpenBundle *open = value;
    forms_free(&open->bundle.forms);
    schema_set_destroy(open->schemas);
    map_free(&open->by_label);
    map_free(&open->bundle.columns);
    map_free(&open->bundle.members);
}

static Status load_store(void *context, CacheItem *item, Error *err) {
    enum { SCHEMA_BYTES_PER_FORM_BYTE = 8 };
    const StoreRequest *request = context;
    OpenBundle *open = ARENA_NEW(&item->arena, OpenBundle, 1);
    if (!open) return error_nomem(err);
    Bundle *bundle = &open->bundle;
    *bundle = (Bundle){
        .format = request->format, .id = item->id, .arena = &item->arena, .file = request->file};
    item->value = open;
    item->release = release_store;
    if (!(bundle->file.path = arena_strdup(&item->arena, request->file.path)))
        return error_nomem(err);
    TRY(request->format->open(bundle, request->access, err));
    item->more_bytes = bundle->forms.arena.reserved + bundle->members.capacity * sizeof(MapSlot);
    for (size_t i = 0; i < bundle->forms.form_count; i++)
        item->more_bytes += SCHEMA_BYTES_PER_FORM_BYTE * bundle->forms.forms[i]->encoded.size;
    return patterns_make(open, &(Dataset){.read_decoded = read_cells}, err);
}

static Status open_store(const BundleFormat *format, Access *access, const Entry *entry,
                         Arena *scratch, Cached **out, Error *err) {
    StoreRequest request = {.format = format, .access = access, .file = *entry};
    CacheKey key = {.kind = CACHED_STORE, .version = entry->version};
    if (format->locate)
        TRY(format->locate(access, entry, scratch, &request.file, &key.version, err));
    /* A file this young could change again within one tick of its clock, and keep its version. */
    int64_t now = clock_now(), modified = request.file.modified;
    if (modified <= now && now < version_settles(&request.file, modified))
        key.version = (uint64_t)clock_steady();
    const char *name =
        arena_printf(scratch, "%p %s %s", (void *)format, store_root(access->store), entry->path);
    if (!name) return error_nomem(err);
    key.name = (Bytes){(const uint8_t *)name, strlen(name)};
    return cache_get(&key, load_store, &request, out, err);
}

Status bundle_open(const BundleFormat *format, Access *access, const Entry *entry,
                   const OpenOptions *options, Container **out, Error *err) {
    Arena scratch = {0};
    Cached *store;
    Status st = open_store(format, access, entry, &scratch, &store, err);
    arena_free(&scratch);
    TRY(st);
    const OpenBundle *open = cached_value(store);
    Visit *visit = calloc(1, sizeof *visit + open->strand_count * sizeof(Hold));
    if (!visit) {
        cached_release(store);
        return error_nomem(err);
    }
    *visit = (Visit){
        .container = {.open = open_listed, .release = release_visit}, .store = store, .open = open};
    if ((st = visit_summarize(visit, access, options->wanted, err)))
        release_visit(&visit->container);
    *out = st ? NULL : &visit->container;
    return st;
}
