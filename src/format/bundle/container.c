/* One query's hold on a store: the summaries of its datasets, and the datasets themselves. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "format/bundle/cells.h"
#include "format/bundle/patterns.h"
#include "format/versions.h"

enum { SUMMARIES_AT_ONCE = 1024 };

typedef struct {
    _Atomic(Cached *) column, recent;
} Hold;

typedef struct {
    size_t count;
    size_t *members; /* those that are not deleted */
    const char **names;
    Summary *summaries;
} Listing;

typedef struct {
    Container container;
    Cached *store, *listing;
    const OpenBundle *open;
    const size_t *members;
    Hold holds[]; /* for each strand */
} Visit;

typedef struct {
    Visit *visit;
    size_t member;
} Member;

static Status hold_column(Visit *visit, const Strand *strand, Access *access, const void **out,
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

static Status begin_fetch(const Member *member, const Strand *strand, Reader *reader, Arena *arena,
                          Fetch *out, Error *err) {
    Visit *visit = member->visit;
    *out = (Fetch){.bundle = &visit->open->bundle,
                   .member = member->member,
                   .reader = reader,
                   .arena = arena,
                   .recent = &visit->holds[strand->number].recent};
    return hold_column(visit, strand, reader->access, &out->column, err);
}

static Status read_cells(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                         Arena *arena, Values *out, Error *err) {
    Fetch fetch;
    TRY(begin_fetch(dataset->storage, ((Holdings *)variable->storage)->own, reader, arena, &fetch,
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
        TRY(begin_fetch(dataset->storage, strand, reader, &dataset->arena, &fetch, err));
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

/* A field of one form that gets a range. */
typedef struct {
    size_t position;
    const Strand *strand;
} Ranged;

typedef struct {
    Ranged *items;
    size_t count;
} RangedList;

typedef struct {
    Visit *visit;
    Access *access;
    const Wanted *wanted;
    const uint8_t *is_deleted;
    Listing *listing;
    RangedList *ranged; /* for each form */
    Arena *arenas;      /* for each lane */
} Summarizing;

static const Strand *strand_of(const Pattern *pattern, const Field *field) {
    const Holdings *holdings = field->is_owned_by_group
                                   ? &pattern->groups[field->owner]
                                   : pattern->dataset.variables[field->owner].storage;
    if (field->kind == FIELD_VARIABLE) return holdings->own;
    for (size_t i = 0; field->kind == FIELD_ATTRIBUTE && i < holdings->attributes.count; i++)
        if (holdings->attributes.items[i].values.count == 1 &&
            !strcmp(holdings->attribute_strands[i]->text, field->name))
            return holdings->attribute_strands[i];
    return NULL;
}

/* Where all is wanted, the attributes of variables get no ranges: they would be hundreds. */
static Status choose_ranged(const Pattern *pattern, const Wanted *wanted, Arena *arena,
                            RangedList *out, Error *err) {
    for (size_t i = 0; pattern->schema && i < pattern->schema->field_count; i++) {
        const Field *field = &pattern->schema->fields[i];
        if (field->kind == FIELD_INDEX || field->unsupported) continue;
        if (wanted ? !wanted_has(wanted, field->name)
                   : field->kind == FIELD_ATTRIBUTE && !field->is_owned_by_group)
            continue;
        const Strand *strand = strand_of(pattern, field);
        if (!strand) continue;
        if (!(out->items = arena_grow(arena, out->items, out->count, sizeof(Ranged))))
            return error_nomem(err);
        out->items[out->count++] = (Ranged){i, strand};
    }
    return ST_OK;
}

static Status append_range(const Fetch *fetch, const Schema *schema, Ranged ranged, Buffer *out,
                           Error *err) {
    const BundleFormat *format = fetch->bundle->format;
    Type type = schema->fields[ranged.position].type;
    Range range = {0};
    if (ranged.strand->label.key) {
        Values value = {.type = type};
        TRY(format->read_attribute(fetch, ranged.strand->label, &value, err));
        if (value.type != type || value.count != 1) return ST_OK;
        range = (Range){.has_value = true, .min = values_get(&value, 0)};
        if (type_is_float(type) && isnan(range.min.f)) return ST_OK;
        if (type == TYPE_TEXT && !text_make_utf8(fetch->arena, &range.min.text))
            return error_nomem(err);
        range.max = range.min;
    } else if (!format->range(fetch->column, fetch->member, type, &range)) {
        return ST_OK;
    }
    range_append(out, schema, ranged.position, &range);
    return buffer_status(out, err);
}

/* What one task needs while it summarizes. */
typedef struct {
    Reader reader;
    Buffer ranges;
    Arena scratch;
} Desk;

static Status summarize(const Summarizing *work, size_t position, Desk *desk, Arena *arena,
                        Error *err) {
    const OpenBundle *open = work->visit->open;
    size_t member = work->listing->members[position];
    Sketch sketch = open->bundle.sketches[member];
    const Schema *schema = open->patterns[sketch.form->number].schema;
    RangedList list = work->ranged[sketch.form->number];
    Buffer *ranges = &desk->ranges;
    ranges->size = 0;
    for (size_t i = 0; i < list.count; i++) {
        Fetch fetch;
        TRY(begin_fetch(&(Member){work->visit, member}, list.items[i].strand, &desk->reader,
                        &desk->scratch, &fetch, err));
        TRY_IN(append_range(&fetch, schema, list.items[i], ranges, err), err, "%s",
               list.items[i].strand->text);
    }
    uint64_t *lengths = arena_alloc(arena, schema->dimension_count, sizeof *lengths);
    Bytes kept = {arena_copy(arena, ranges->data, ranges->size), ranges->size};
    if (!lengths || !kept.data) return error_nomem(err);
    for (size_t d = 0; d < schema->dimension_count; d++)
        lengths[d] = sketch.lengths[schema->dimensions[d].origin];
    work->listing->summaries[position] = (Summary){schema, lengths, kept};
    work->listing->names[position] = open->bundle.names[member];
    return ST_OK;
}

static Status summarize_some(void *context, size_t item, size_t lane, Error *err) {
    const Summarizing *work = context;
    Desk desk = {.reader.access = work->access};
    Status st = access_check_cancelled(work->access, err);
    size_t end = MIN((item + 1) * SUMMARIES_AT_ONCE, work->listing->count);
    for (size_t i = item * SUMMARIES_AT_ONCE; !st && i < end; i++)
        st = summarize(work, i, &desk, &work->arenas[lane], err);
    buffer_free(&desk.ranges);
    arena_free(&desk.scratch);
    reader_free(&desk.reader);
    return st;
}

static Status load_wanted_column(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Summarizing *work = context;
    const Strand *strand = work->visit->open->strands[item];
    const void *column;
    if (strand->label.key || !wanted_has(work->wanted, strand->text)) return ST_OK;
    return hold_column(work->visit, strand, work->access, &column, err);
}

static Status load_listing(void *context, CacheItem *item, Error *err) {
    Summarizing *work = context;
    const OpenBundle *open = work->visit->open;
    const Bundle *bundle = &open->bundle;
    Pool *pool = store_pool(work->access->store, bundle->file.path);
    Arena *arena = &item->arena;
    Listing listing = {.members = ARENA_NEW(arena, size_t, bundle->count),
                       .names = ARENA_NEW(arena, const char *, bundle->count),
                       .summaries = ARENA_NEW(arena, Summary, bundle->count)};
    work->ranged = ARENA_NEW(arena, RangedList, bundle->forms.form_count);
    work->arenas = ARENA_NEW(arena, Arena, pool_size(pool));
    if (!listing.members || !listing.names || !listing.summaries || !work->ranged || !work->arenas)
        return error_nomem(err);
    for (size_t i = 0; i < open->order_count; i++)
        if (!work->is_deleted[open->order[i]]) listing.members[listing.count++] = open->order[i];
    if (!(item->value = work->listing = arena_copy(arena, &listing, sizeof listing)))
        return error_nomem(err);
    for (size_t i = 0; i < bundle->forms.form_count; i++)
        TRY(choose_ranged(&open->patterns[i], work->wanted, arena, &work->ranged[i], err));
    TRY(pool_for(pool, open->strand_count, load_wanted_column, work, err));
    size_t tasks = (listing.count + SUMMARIES_AT_ONCE - 1) / SUMMARIES_AT_ONCE;
    Status st = pool_for(pool, tasks, summarize_some, work, err);
    for (size_t i = 0; i < pool_size(pool); i++) arena_adopt(arena, &work->arenas[i]);
    return st;
}

/* Summaries depend on which strands are wanted and which datasets are deleted. */
static Status list_members(Visit *visit, Access *access, const Wanted *wanted, Error *err) {
    const OpenBundle *open = visit->open;
    const Bundle *bundle = &open->bundle;
    size_t size = 1 + open->strand_count;
    uint8_t *choices = calloc(size + bundle->count, 1), *is_deleted = choices + size;
    if (!choices) return error_nomem(err);
    choices[0] = wanted != NULL;
    for (size_t i = 0; i < open->strand_count; i++)
        choices[1 + i] = wanted_has(wanted, open->strands[i]->text);
    Status st = bundle->format->read_mask
                    ? bundle->format->read_mask(bundle, access, is_deleted, err)
                    : ST_OK;
    CacheKey key = {
        bundle->id, CACHED_SUMMARIES, {choices, size}, hash_bytes(is_deleted, bundle->count)};
    Summarizing work = {
        .visit = visit, .access = access, .wanted = wanted, .is_deleted = is_deleted};
    if (!st) st = cache_get(&key, load_listing, &work, &visit->listing, err);
    free(choices);
    TRY(st);
    const Listing *listing = cached_value(visit->listing);
    visit->members = listing->members;
    visit->container.count = listing->count;
    visit->container.names = listing->names;
    visit->container.summaries = listing->summaries;
    return ST_OK;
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
    if ((st = list_members(visit, access, options->wanted, err))) release_visit(&visit->container);
    *out = st ? NULL : &visit->container;
    return st;
}
