/* The summaries that a store's datasets are bound and pruned by. */
#include <math.h>
#include <stdlib.h>

#include "format/bundle/visit.h"

enum { SUMMARIES_AT_ONCE = 1024 };

typedef struct {
    size_t count;
    size_t *members; /* those that are not deleted */
    const char **names;
    Summary *summaries;
} Listing;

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
        TRY(member_fetch(&(Member){work->visit, member}, list.items[i].strand, &desk->reader,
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
    return visit_column(work->visit, strand, work->access, &column, err);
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
Status visit_summarize(Visit *visit, Access *access, const Wanted *wanted, Error *err) {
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
