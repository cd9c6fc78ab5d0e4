#include "array/grid.h"

#include <strings.h>

/* Across files a dimension is its name, and each name has one address. */
typedef const char *Axis;

/* Stands for all the dimensions that a file's ragged axis joins. */
static const char ragged_axis[] = "";

/* A dimension list, with its cells in the files that have no grid yet. */
typedef struct {
    size_t rank;
    const Axis *axes;
    uint64_t signature;
    CellCount numeric, text;
    size_t holders;
    size_t barred_in; /* the last step of extension that some file ruled it out of */
} Candidate;

typedef struct {
    Cohort *cohort;
    Axis *axes;             /* for each dimension; NULL if it is unused */
    Candidate **candidates; /* for each list; NULL if it cannot be a grid */
    uint64_t signature;     /* a bit for each axis, to rule most candidates out at once */
} Voter;

typedef struct {
    Voter *voters; /* those without a grid */
    Candidate **candidates;
    size_t voter_count, candidate_count, step;
    Map axes, lists;
    Arena scratch;
} Election;

uint64_t grid_cells(const Grid *grid, const uint64_t *lengths) {
    uint64_t cells = 1;
    for (size_t axis = 0; axis < grid->rank; axis++) {
        uint64_t length = lengths[grid->dimensions[axis]];
        for (size_t i = 1; !axis && grid->ragged && i <= grid->ragged->child_count; i++)
            length = MAX(length, lengths[grid->ragged->steps[i].dimension]);
        if (__builtin_mul_overflow(cells, length, &cells)) cells = UINT64_MAX;
    }
    return cells;
}

bool grid_holds(const Grid *grid, const uint32_t *dimensions, size_t rank) {
    uint32_t taken = 0;
    for (size_t i = 0; i < rank; i++) {
        int8_t axis = grid->axes[dimensions[i]];
        if (axis == OFF_GRID || taken >> axis & 1) return false;
        taken |= 1U << axis;
    }
    return true;
}

static void write_dimension(Buffer *out, const Cohort *cohort, size_t dimension, bool is_first) {
    if (!is_first) buffer_puts(out, ", ");
    buffer_quote(out, '\'', cohort_dimension(cohort, dimension));
}

void write_dimensions(Buffer *out, const Cohort *cohort, const uint32_t *dimensions, size_t count) {
    buffer_puts(out, "[");
    for (size_t i = 0; i < count; i++) write_dimension(out, cohort, dimensions[i], !i);
    buffer_puts(out, "]");
}

void write_all_dimensions(Buffer *out, const Cohort *cohort, bool only_grid) {
    enum { MOST_SHOWN = 40 };
    buffer_puts(out, "[");
    for (size_t d = 0, shown = 0; d < cohort->layout.schema->dimension_count; d++) {
        if (only_grid ? cohort->layout.grid.axes[d] == OFF_GRID : !cohort->used[d]) continue;
        if (shown < MOST_SHOWN) write_dimension(out, cohort, d, !shown);
        if (shown++ == MOST_SHOWN) buffer_puts(out, ", ...");
    }
    buffer_puts(out, "]");
}

/* Lays out the given dimensions in order, but with the ragged axis first. Those of `ragged` count
 * as one; if none of them is given, the grid is plain. */
static Status lay_out(Cohort *cohort, const RaggedShape *ragged, const uint32_t *dimensions,
                      size_t count, Arena *arena, Error *err) {
    size_t total = cohort->layout.schema->dimension_count;
    int8_t *axes = arena_alloc(arena, total, 1);
    if (!axes) return error_nomem(err);
    memset(axes, OFF_GRID, total);
    for (size_t i = 0; ragged && i < ragged->step_count; i++) axes[ragged->steps[i].dimension] = 0;
    bool is_ragged = false;
    for (size_t i = 0; i < count; i++) is_ragged |= axes[dimensions[i]] == 0;
    Grid *grid = &cohort->layout.grid;
    *grid = (Grid){.axes = axes, .ragged = is_ragged ? ragged : NULL};
    if (grid->ragged)
        grid->dimensions[grid->rank++] = ragged->steps[ragged->child_count > 0].dimension;
    else
        memset(axes, OFF_GRID, total);
    for (size_t i = 0; i < count; i++) {
        if (axes[dimensions[i]] != OFF_GRID) continue;
        if (grid->rank == MAX_RANK)
            return error_set(err, ST_LIMIT, "a grid has at most %d dimensions", MAX_RANK);
        axes[dimensions[i]] = (int8_t)grid->rank;
        grid->dimensions[grid->rank++] = dimensions[i];
    }
    return ST_OK;
}

/* ---- Grids that the files decide ---- */

static uint64_t signature_of(Axis axis) {
    return UINT64_C(1) << hash_bytes((const void *)&axis, sizeof axis) % 64;
}

static size_t position_in(const Axis *axes, size_t count, Axis axis) {
    size_t position = 0;
    while (position < count && axes[position] != axis) position++;
    return position;
}

static bool has_axes(const Axis *axes, size_t count, uint64_t signature, const Candidate *list) {
    if (list->signature & ~signature) return false;
    for (size_t i = 0; i < list->rank; i++)
        if (position_in(axes, count, list->axes[i]) == count) return false;
    return true;
}

static Status name_axes(Election *e, Voter *voter, Error *err) {
    const Cohort *cohort = voter->cohort;
    const RaggedShape *ragged = cohort->layout.grid.ragged;
    for (size_t i = 0; ragged && i < ragged->step_count; i++)
        voter->axes[ragged->steps[i].dimension] = ragged_axis;
    for (size_t d = 0; d < cohort->layout.schema->dimension_count; d++) {
        if (!cohort->used[d]) continue;
        if (!voter->axes[d]) {
            const char *name = cohort_dimension(cohort, d);
            MapSlot *slot = map_put(&e->axes, NULL, name, strlen(name));
            if (!slot) return error_nomem(err);
            voter->axes[d] = slot->key;
        }
        voter->signature |= signature_of(voter->axes[d]);
    }
    return ST_OK;
}

/* Leaves *out alone if two of the list's dimensions are one axis. */
static Status nominate(Election *e, const Voter *voter, const DimensionList *list, Candidate **out,
                       Error *err) {
    Axis axes[MAX_RANK];
    Candidate candidate = {.rank = list->rank};
    for (size_t i = 0; i < list->rank; i++) {
        axes[i] = voter->axes[list->dimensions[i]];
        if (position_in(axes, i, axes[i]) < i) return ST_OK;
        candidate.signature |= signature_of(axes[i]);
    }
    MapSlot *slot = map_put(&e->lists, &e->scratch, (const void *)axes, list->rank * sizeof *axes);
    if (!slot) return error_nomem(err);
    if (!slot->value) {
        candidate.axes = (const Axis *)slot->key;
        slot->value = arena_copy(&e->scratch, &candidate, sizeof candidate);
        e->candidates = (Candidate **)arena_grow(&e->scratch, (void *)e->candidates,
                                                 e->candidate_count, sizeof(Candidate *));
        if (!slot->value || !e->candidates) return error_nomem(err);
        e->candidates[e->candidate_count++] = slot->value;
    }
    *out = slot->value;
    return ST_OK;
}

/* Adds a voter's cells to its candidates, or with a sign of -1 takes them back. */
static void count_votes(const Voter *voter, int sign) {
    const SchemaShapes *shapes = voter->cohort->layout.schema->shapes;
    for (size_t i = 0; i < shapes->list_count; i++) {
        Candidate *candidate = voter->candidates[i];
        if (!candidate) continue;
        candidate->numeric +=
            voter->cohort->cells[i] * shapes->lists[i].numeric_count * (CellCount)sign;
        candidate->text += voter->cohort->cells[i] * shapes->lists[i].text_count * (CellCount)sign;
        candidate->holders += (size_t)sign;
    }
}

static Status enrol(Election *e, Cohort *cohort, Arena *arena, Error *err) {
    const Schema *schema = cohort->layout.schema;
    const SchemaShapes *shapes = schema->shapes;
    Voter *voter = &e->voters[e->voter_count++];
    *voter = (Voter){.cohort = cohort,
                     .axes = ARENA_NEW(&e->scratch, Axis, schema->dimension_count),
                     .candidates = ARENA_NEW(&e->scratch, Candidate *, shapes->list_count)};
    if (!voter->axes || !voter->candidates) return error_nomem(err);
    TRY(ragged_plan(schema, cohort->used, arena, &cohort->layout.grid.ragged, err));
    TRY(name_axes(e, voter, err));
    for (size_t i = 0; i < shapes->list_count; i++) {
        const DimensionList *list = &shapes->lists[i];
        if (list->rank && list->numeric_count + list->text_count &&
            cohort_reads(cohort, list->group))
            TRY(nominate(e, voter, list, &voter->candidates[i], err));
    }
    count_votes(voter, 1);
    return ST_OK;
}

static bool beats(const Candidate *a, const Candidate *b) {
    if (!b) return true;
    if (a->numeric != b->numeric) return a->numeric > b->numeric;
    if (!a->numeric && a->text != b->text) return a->text > b->text;
    for (size_t i = 0; i < MIN(a->rank, b->rank); i++)
        if (a->axes[i] != b->axes[i]) return strcmp(a->axes[i], b->axes[i]) < 0;
    return a->rank < b->rank;
}

/* Moves the voters that have every axis of the list to the front of the first `count`. */
static size_t gather_takers(Voter *voters, size_t count, const Candidate *list) {
    size_t takers = 0;
    for (size_t i = 0; i < count; i++) {
        if (list->signature & ~voters[i].signature) continue;
        Voter voter = voters[i];
        size_t dimensions = voter.cohort->layout.schema->dimension_count;
        if (!has_axes(voter.axes, dimensions, voter.signature, list)) continue;
        voters[i] = voters[takers];
        voters[takers++] = voter;
    }
    return takers;
}

/* Whether what this list adds to the grid has coordinates, or multiplies no rows. */
static bool may_extend(const Voter *voter, const DimensionList *list, const Candidate *grid) {
    for (size_t i = 0; i < list->rank; i++) {
        uint32_t d = list->dimensions[i];
        bool is_extra = position_in(grid->axes, grid->rank, voter->axes[d]) == grid->rank;
        bool has_coordinate = voter->cohort->layout.schema->dimensions[d].has_coordinate;
        if (is_extra && !has_coordinate && voter->cohort->longest[d] > 1) return false;
    }
    return true;
}

/* The best longer list that every one of the takers who hold it allows; NULL if there is none. */
static const Candidate *find_extension(Election *e, size_t takers, const Candidate *grid) {
    const Candidate *best = NULL;
    e->step++;
    for (int is_choosing = 0; is_choosing <= 1; is_choosing++) {
        for (const Voter *voter = e->voters; voter < e->voters + takers; voter++) {
            const SchemaShapes *shapes = voter->cohort->layout.schema->shapes;
            for (size_t i = 0; i < shapes->list_count; i++) {
                Candidate *list = voter->candidates[i];
                if (!list || list->rank <= grid->rank || list->barred_in == e->step) continue;
                if (!has_axes(list->axes, list->rank, list->signature, grid) ||
                    !may_extend(voter, &shapes->lists[i], grid))
                    list->barred_in = e->step;
                else if (is_choosing && beats(list, best))
                    best = list;
            }
        }
    }
    return best;
}

static Status take_grid(const Voter *voter, const Candidate *grid, Arena *arena, Error *err) {
    Cohort *cohort = voter->cohort;
    uint32_t dimensions[MAX_RANK];
    for (size_t i = 0; i < grid->rank; i++)
        dimensions[i] = (uint32_t)position_in(voter->axes, cohort->layout.schema->dimension_count,
                                              grid->axes[i]);
    count_votes(voter, -1);
    return lay_out(cohort, cohort->layout.grid.ragged, dimensions, grid->rank, arena, err);
}

/* Gives the best list's grid to the voters that can take it. The last grid is that of scalars. */
static Status hold_round(Election *e, Arena *arena, Error *err) {
    static const Candidate scalars = {.rank = 0};
    const Candidate *next = NULL, *grid = &scalars;
    for (size_t i = 0; i < e->candidate_count; i++)
        if (e->candidates[i]->holders && beats(e->candidates[i], next)) next = e->candidates[i];
    size_t takers = e->voter_count;
    for (; next; next = find_extension(e, takers, grid)) {
        grid = next;
        takers = gather_takers(e->voters, takers, grid);
    }
    for (size_t i = 0; i < takers; i++) TRY(take_grid(&e->voters[i], grid, arena, err));
    e->voters += takers;
    e->voter_count -= takers;
    return ST_OK;
}

Status grids_choose(Cohort *const *cohorts, size_t count, Arena *arena, Error *err) {
    Election e = {.voters = NULL};
    e.voters = ARENA_NEW(&e.scratch, Voter, count);
    Status st = e.voters ? ST_OK : error_nomem(err);
    for (size_t i = 0; i < count && !st; i++)
        if (cohorts[i]->has_rows) st = enrol(&e, cohorts[i], arena, err);
    while (!st && e.voter_count) st = hold_round(&e, arena, err);
    map_free(&e.axes);
    map_free(&e.lists);
    arena_free(&e.scratch);
    return st;
}

/* ---- Grids that the query lists ---- */

/* The exact spelling if the file has it, else any other case. */
static bool find_dimension(const Cohort *cohort, const char *name, uint32_t *out) {
    bool is_found = false;
    for (uint32_t d = 0; d < cohort->layout.schema->dimension_count; d++) {
        const char *own = cohort_dimension(cohort, d);
        if (!cohort->used[d] || strcasecmp(own, name) != 0) continue;
        if (!is_found || !strcmp(own, name)) *out = d;
        is_found = true;
    }
    return is_found;
}

/* The longest list on the grid sets the order of its axes, so that cells are read as they lie. */
static const DimensionList *longest_list(const Cohort *cohort, const bool *is_listed) {
    const SchemaShapes *shapes = cohort->layout.schema->shapes;
    static const DimensionList none = {.rank = 0};
    const DimensionList *longest = &none;
    for (size_t i = 0; i < shapes->list_count; i++) {
        const DimensionList *list = &shapes->lists[i];
        bool fits = list->rank > longest->rank;
        for (size_t d = 0; d < list->rank; d++) fits &= is_listed[list->dimensions[d]];
        if (fits) longest = list;
    }
    return longest;
}

static Status impose(Cohort *cohort, const TableOptions *options, Arena *arena, Error *err) {
    const Schema *schema = cohort->layout.schema;
    bool *is_listed = ARENA_NEW(arena, bool, schema->dimension_count);
    uint32_t *order = ARENA_NEW(arena, uint32_t, MAX_RANK + options->dimension_count);
    if (!is_listed || !order) return error_nomem(err);
    uint32_t *listed = order + MAX_RANK;
    for (size_t i = 0; i < options->dimension_count; i++) {
        cohort->has_rows = find_dimension(cohort, options->dimensions[i], &listed[i]);
        if (!cohort->has_rows) return ST_OK;
        if (is_listed[listed[i]])
            return error_set(err, ST_INVALID, "dimension '%s' is listed twice",
                             options->dimensions[i]);
        is_listed[listed[i]] = true;
    }
    const DimensionList *longest = longest_list(cohort, is_listed);
    uint32_t *first = listed - longest->rank;
    for (size_t d = 0; d < longest->rank; d++) first[d] = longest->dimensions[d];
    const RaggedShape *ragged;
    TRY(ragged_plan(schema, is_listed, arena, &ragged, err));
    return lay_out(cohort, ragged, first, longest->rank + options->dimension_count, arena, err);
}

static Status refuse_dimensions(const Cohort *cohort, const TableOptions *options, Error *err) {
    size_t lacking = 0;
    for (uint32_t found; find_dimension(cohort, options->dimensions[lacking], &found);) lacking++;
    Buffer held = {0};
    write_all_dimensions(&held, cohort, false);
    error_format(err, "no file has all of the listed dimensions: %s lacks '%s', and has %s",
                 cohort->path, options->dimensions[lacking], buffer_text(&held));
    buffer_free(&held);
    return ST_INVALID;
}

Status grids_impose(Cohort *const *cohorts, size_t count, const TableOptions *options, Arena *arena,
                    Error *err) {
    const Cohort *first = NULL;
    bool has_rows = false;
    for (size_t i = 0; i < count; i++) {
        if (!cohorts[i]->has_rows) continue;
        if (!first) first = cohorts[i];
        TRY(impose(cohorts[i], options, arena, err));
        has_rows |= cohorts[i]->has_rows;
    }
    return first && !has_rows ? refuse_dimensions(first, options, err) : ST_OK;
}
