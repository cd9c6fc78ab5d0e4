/* Choosing a grid needs every variable's dimensions, but a query should pay only for the variables
 * that it names. Two rules reconcile these.
 *
 * 1. Of the members with equal shapes, only a few, evenly spaced, vote on the grid. The others
 *    count as much as the nearest of those. This holds with and without the index, so both agree.
 * 2. So most members are opened in part. Those that agree in all their variables' names, and in the
 *    types and dimensions of the wanted ones, are taken to have the shapes of the first of them.
 *    What a scan reads of a member, and its grid's lengths, always come from the member itself. */
#include "scan/binding.h"

enum { VOTERS = 8, MANY_MEMBERS = 3 * VOTERS, MANY_VARIABLES = 12 };

#define UNSURE_LENGTH UINT64_MAX

/* Members whose parts look alike. */
typedef struct {
    size_t first;
    int32_t *sources; /* for each dimension of the whole: its position in the part, or -1 */
} Kin;

typedef struct {
    Summary part; /* the schema is NULL unless this is all that is known of the member */
    uint64_t outline;
    Kin *kin;
} Glimpse;

typedef struct {
    Reader reader;
    Arena arena;
    char padding[64]; /* lanes are written by different threads */
} Lane;

typedef struct {
    Collection *collection;
    Lane *lanes;
    atomic_int_fast64_t room; /* bytes left for keeping datasets */
    size_t *queue, queued;    /* members to open next */
    bool may_omit;
    Wanted with_grid;  /* the wanted names, and the likely grid's dimensions */
    Glimpse *glimpses; /* NULL while all members are opened whole */
    Arena scratch;
} Binding;

static void keep_dataset(Binding *b, size_t member, Dataset *dataset) {
    if (b->room <= 0) return;
    if (dataset->references == 1) b->room -= (int64_t)dataset->arena.reserved;
    dataset_release(b->collection->members[member].dataset);
    b->collection->members[member].dataset = dataset_retain(dataset);
}

static Status summarize(Binding *b, size_t member, const Dataset *dataset, Arena *arena,
                        Error *err) {
    Collection *c = b->collection;
    Summary summary;
    TRY(summary_of(c->schemas, dataset, c->options.table.group ? NULL : c->options.table.wanted,
                   arena, &summary, err));
    for (size_t d = 0; dataset->is_partial && d < summary.schema->dimension_count; d++)
        if (dataset->dimensions[summary.schema->dimensions[d].origin].may_be_longer)
            ((uint64_t *)summary.lengths)[d] = UNSURE_LENGTH;
    if (b->glimpses && dataset->is_partial)
        b->glimpses[member] = (Glimpse){summary, dataset->outline, NULL};
    else
        c->summaries[member] = summary;
    return ST_OK;
}

static Status open_member(void *context, size_t item, size_t lane_number, Error *err) {
    Binding *b = context;
    Collection *c = b->collection;
    Lane *lane = &b->lanes[lane_number];
    size_t member = b->queue[item];
    TRY(access_check_cancelled(c->options.access, err));
    c->summaries[member].schema = NULL;
    if (b->glimpses) b->glimpses[member].part.schema = NULL;
    Dataset *dataset;
    Status st = collection_dataset(c, member, b->may_omit ? &b->with_grid : c->options.table.wanted,
                                   b->may_omit, &lane->reader, &dataset, err);
    reader_detach(&lane->reader);
    if (!st) st = summarize(b, member, dataset, &lane->arena, err);
    if (!st) keep_dataset(b, member, dataset);
    dataset_release(dataset);
    return collection_fail(c, member, st, err);
}

static Status open_queued(Binding *b, bool may_omit, Error *err) {
    size_t count = b->queued;
    b->may_omit = may_omit;
    b->queued = 0;
    return pool_for(b->collection->pool, count, open_member, b, err);
}

static void queue_unknown(Binding *b) {
    const Collection *c = b->collection;
    for (size_t i = 0; i < c->count; i++)
        if (!c->summaries[i].schema && !c->members[i].is_skipped) b->queue[b->queued++] = i;
}

static bool is_glimpsed(const Binding *b, size_t member) {
    return b->glimpses && b->glimpses[member].part.schema;
}

/* Lets a format look up the wanted names, rather than list all. */
static Status spell_names(const Dataset *dataset, Wanted *wanted, Error *err) {
    const char **names =
        ARENA_NEW(&wanted->arena, const char *, dataset->variable_count + dataset->dimension_count);
    bool *is_used = ARENA_NEW(&wanted->arena, bool, dataset->dimension_count);
    if (!names || !is_used) return error_nomem(err);
    size_t count = 0;
    for (const Variable *v = dataset->variables; v < dataset->variables + dataset->variable_count;
         v++) {
        const char *name = arena_strndup(&wanted->arena, v->name, strcspn(v->name, "/"));
        if (!name) return error_nomem(err);
        if (!wanted_has(wanted, name)) continue;
        names[count++] = name;
        for (size_t d = 0; d < v->rank; d++) is_used[v->dimensions[d]] = true;
    }
    for (size_t d = 0; d < dataset->dimension_count; d++) {
        const char *name = dataset->dimensions[d].name;
        if (!is_used[d] && !wanted_has(wanted, name)) continue;
        if (!(names[count++] = arena_strdup(&wanted->arena, name))) return error_nomem(err);
    }
    wanted->outline = dataset->outline;
    wanted->spellings = names;
    wanted->spelling_count = count;
    return ST_OK;
}

/* Opens one member whole, to see whether opening the rest in part would pay, and with which names.
 */
static Status prepare_glimpses(Binding *b, Error *err) {
    Collection *c = b->collection;
    const TableOptions *options = &c->options.table;
    if (b->queued < MANY_MEMBERS || !options->wanted || options->wanted->has_dotted_name ||
        options->group)
        return ST_OK;
    size_t member = b->queue[0];
    b->queued = 1;
    TRY(open_queued(b, false, err));
    queue_unknown(b);
    const Dataset *dataset = c->members[member].dataset;
    Table table;
    if (!dataset || !dataset->outline || dataset->variable_count < MANY_VARIABLES ||
        dataset->group_count > 1 ||
        table_merge(&c->summaries[member], &c->paths[member], 1, options, &b->scratch, &table,
                    err) ||
        !table.layouts[0] || table.layouts[0]->grid.ragged)
        return ST_OK;
    const Layout *layout = table.layouts[0];
    /* Bounds take their units from a variable that may not be wanted. */
    for (size_t i = 0; i < layout->schema->field_count; i++)
        if (layout->schema->fields[i].bounded != layout->schema->fields[i].owner) return ST_OK;
    for (size_t d = 0; d < layout->grid.rank; d++)
        TRY(wanted_add(&b->with_grid, layout->schema->dimensions[layout->grid.dimensions[d]].name,
                       err));
    for (const MapSlot *slot = options->wanted->names.slots;
         slot < options->wanted->names.slots + options->wanted->names.capacity; slot++) {
        const char *name = slot->key ? arena_strndup(&b->scratch, slot->key, slot->size) : "";
        if (!name) return error_nomem(err);
        if (*name) TRY(wanted_add(&b->with_grid, name, err));
    }
    TRY(spell_names(dataset, &b->with_grid, err));
    return (b->glimpses = ARENA_NEW(&b->scratch, Glimpse, c->count)) ? ST_OK : error_nomem(err);
}

static Status find_kin(Binding *b, Error *err) {
    Map kins = {0};
    bool is_found = true;
    for (size_t i = 0; is_found && i < b->collection->count; i++) {
        if (!is_glimpsed(b, i)) continue;
        uint64_t key[] = {b->glimpses[i].outline, (uintptr_t)b->glimpses[i].part.schema};
        MapSlot *slot = map_put(&kins, &b->scratch, key, sizeof key);
        if (slot && !slot->value)
            slot->value =
                arena_copy(&b->scratch, &(Kin){.first = b->queue[b->queued++] = i}, sizeof(Kin));
        is_found = slot && (b->glimpses[i].kin = slot->value);
    }
    map_free(&kins);
    return is_found ? ST_OK : error_nomem(err);
}

static int32_t *match_dimensions(const Schema *whole, const Schema *part, Arena *arena) {
    int32_t *sources = arena_alloc(arena, whole->dimension_count, sizeof *sources);
    for (size_t d = 0; sources && d < whole->dimension_count; d++) {
        sources[d] = (int32_t)part->dimension_count - 1;
        while (sources[d] >= 0 &&
               strcmp(part->dimensions[sources[d]].name, whole->dimensions[d].name) != 0)
            sources[d]--;
    }
    return sources;
}

static uint64_t own_length(const Glimpse *glimpse, size_t dimension) {
    int32_t source = glimpse->kin->sources[dimension];
    return source < 0 ? UNSURE_LENGTH : glimpse->part.lengths[source];
}

static Status assume_shapes(Binding *b, size_t member, Error *err) {
    Collection *c = b->collection;
    const Glimpse *glimpse = &b->glimpses[member];
    Kin *kin = glimpse->kin;
    const Summary *whole = &c->summaries[kin->first];
    if (!whole->schema) {
        b->queue[b->queued++] = member;
        return ST_OK;
    }
    if (!kin->sources)
        kin->sources = match_dimensions(whole->schema, glimpse->part.schema, &b->scratch);
    uint64_t *lengths = arena_alloc(&c->arena, whole->schema->dimension_count, sizeof *lengths);
    if (!kin->sources || !lengths) return error_nomem(err);
    for (size_t d = 0; d < whole->schema->dimension_count; d++)
        lengths[d] =
            own_length(glimpse, d) == UNSURE_LENGTH ? whole->lengths[d] : own_length(glimpse, d);
    c->summaries[member] = (Summary){whole->schema, lengths, .ranges = {0}};
    return ST_OK;
}

/* The members with one set of shapes. */
typedef struct {
    size_t count, seen, voter;
} Party;

static Party *party_of(Binding *b, Map *parties, const Schema *schema) {
    /* The address finds it at once; only a new schema has its bytes compared. */
    Party *party = map_get(parties, (const void *)&schema, sizeof(Schema *));
    if (party) return party;
    MapSlot *slot = map_put(parties, NULL, schema->encoded.data, schema->shapes_size);
    if (slot && !slot->value) slot->value = ARENA_NEW(&b->scratch, Party, 1);
    party = slot ? slot->value : NULL;
    slot = party ? map_put(parties, &b->scratch, (const void *)&schema, sizeof(Schema *)) : NULL;
    return slot ? slot->value = party : NULL;
}

/* Sets each member's voter: itself, or the last before it with the same shapes. */
static Status choose_voters(Binding *b, size_t *voters, Error *err) {
    const Collection *c = b->collection;
    Map parties = {0};
    Party *party = NULL;
    const Schema *schema = NULL;
    for (size_t step = 0; step < 2 * c->count; step++) {
        size_t i = step < c->count ? step : step - c->count;
        voters[i] = i;
        if (!c->summaries[i].schema) continue;
        if (c->summaries[i].schema != schema &&
            !(party = party_of(b, &parties, schema = c->summaries[i].schema)))
            break;
        if (step < c->count) {
            party->count++;
            continue;
        }
        if (party->count < MANY_MEMBERS || party->seen++ % (party->count / VOTERS + 1) == 0)
            party->voter = i;
        voters[i] = party->voter;
    }
    map_free(&parties);
    return schema && !party ? error_nomem(err) : ST_OK;
}

static bool knows_grid(const Binding *b, size_t member) {
    const Layout *layout = b->collection->table.layouts[member];
    for (size_t d = 0; layout && d < layout->grid.rank; d++)
        if (layout->grid.ragged ||
            own_length(&b->glimpses[member], layout->grid.dimensions[d]) == UNSURE_LENGTH)
            return false;
    return true;
}

/* Merges, or queues the members that must first be opened whole. */
static Status try_merge(Binding *b, size_t *voters, Summary *votes, Error *err) {
    Collection *c = b->collection;
    TRY(choose_voters(b, voters, err));
    for (size_t i = 0; i < c->count; i++) {
        votes[i] =
            (Summary){c->summaries[i].schema, c->summaries[voters[i]].lengths, .ranges = {0}};
        if (voters[i] == i && is_glimpsed(b, i)) b->queue[b->queued++] = i;
    }
    if (b->queued) return ST_OK;
    TRY(table_merge(votes, c->paths, c->count, &c->options.table, &c->arena, &c->table, err));
    for (size_t i = 0; i < c->count; i++)
        if (is_glimpsed(b, i) && !knows_grid(b, i)) b->queue[b->queued++] = i;
    return ST_OK;
}

static Status merge(Binding *b, Error *err) {
    const Collection *c = b->collection;
    size_t *voters = arena_alloc(&b->scratch, c->count, sizeof *voters);
    Summary *votes = arena_alloc(&b->scratch, c->count, sizeof *votes);
    if (!voters || !votes || !(b->queue = arena_alloc(&b->scratch, c->count, sizeof *b->queue)))
        return error_nomem(err);
    queue_unknown(b);
    TRY(prepare_glimpses(b, err));
    TRY(open_queued(b, b->glimpses, err));
    if (b->glimpses) {
        TRY(find_kin(b, err));
        TRY(open_queued(b, false, err));
    }
    for (size_t i = 0; i < c->count; i++)
        if (is_glimpsed(b, i)) TRY(assume_shapes(b, i, err));
    do {
        TRY(open_queued(b, false, err));
        TRY(try_merge(b, voters, votes, err));
    } while (b->queued);
    return ST_OK;
}

Status binding_merge(Collection *c, Error *err) {
    size_t lanes = pool_size(c->pool);
    Binding b = {c, .room = (int64_t)MIN(c->options.settings->vm_memory_size / 16, 96) << 20};
    Status st = (b.lanes = ARENA_NEW(&b.scratch, Lane, lanes)) ? merge(&b, err) : error_nomem(err);
    for (size_t i = 0; b.lanes && i < lanes; i++) {
        reader_free(&b.lanes[i].reader);
        arena_adopt(&c->arena, &b.lanes[i].arena);
    }
    wanted_free(&b.with_grid);
    arena_free(&b.scratch);
    return st;
}
