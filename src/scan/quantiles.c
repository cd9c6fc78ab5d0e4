#include "scan/quantiles.h"

#include "scan/sortable.h"

enum { MEMORY_SHARE = 4 };

static atomic_size_t claimed_by_all;

static size_t cell_size(const Measure *measure) {
    return measure->is_single ? sizeof(float) : sizeof(double);
}

static Status claim(const Samples *samples, size_t bytes, Error *err) {
    size_t memory = samples->reduction->collection->options.settings->vm_memory_size << 20;
    if (atomic_fetch_add(&claimed_by_all, bytes) + bytes <= memory / MEMORY_SHARE) return ST_OK;
    claimed_by_all -= bytes;
    return error_set(err, ST_INVALID, "too many cells to keep");
}

static Status allocate(Samples *samples, size_t bytes, void **out, Error *err) {
    pthread_mutex_lock(&samples->lock);
    Status st = claim(samples, bytes, err);
    if (!st) samples->claimed += bytes;
    *out = st ? NULL : arena_alloc(&samples->arena, bytes, 1);
    pthread_mutex_unlock(&samples->lock);
    return st || *out ? st : error_nomem(err);
}

void samples_free(Samples *samples) {
    claimed_by_all -= samples->claimed;
    samples->claimed = 0;
    arena_free(&samples->arena);
}

/* The greatest integer stands for NULL. */
#define DEFINE_ENCODE(Real, T, NONE)                                                      \
    KERNEL static void encode_##Real(const Strip *strip, size_t count, T *restrict out) { \
        for (size_t i = 0; i < count; i++) {                                              \
            T sortable = sortable_of_##Real((Real)strip->reals[i]);                       \
            out[i] = strip->kept[i] ? sortable : (NONE);                                  \
        }                                                                                 \
    }
DEFINE_ENCODE(float, int32_t, INT32_MAX)
DEFINE_ENCODE(double, int64_t, INT64_MAX)

Status samples_keep(Samples *samples, const Measure *measure, Run block, int64_t times,
                    const void **cells, Error *err) {
    void *room;
    TRY(allocate(samples, block.count * cell_size(measure), &room, err));
    Strip strip;
    for (size_t from = 0; from < block.count; from += STRIP) {
        size_t count = MIN(block.count - from, STRIP);
        formula_load(measure->formula, block.inputs, from, count, true, &strip);
        if (block.kept) intersect(strip.kept, block.kept + from, count);
        if (times > 1 && count_kept(strip.kept, count))
            return error_set(err, ST_INVALID, "the cells repeat");
        if (measure->is_single)
            encode_float(&strip, count, (int32_t *)room + from);
        else
            encode_double(&strip, count, (int64_t *)room + from);
    }
    *cells = room;
    return ST_OK;
}

Status samples_assign(Samples *samples, const Measure *measure, const void *cells, size_t first,
                      size_t count, Statistics *to, Error *err) {
    void *room;
    TRY(allocate(samples, sizeof(Line), &room, err));
    to->lines =
        memcpy(room, &(Line){to->lines, (const char *)cells + first * cell_size(measure), count},
               sizeof(Line));
    return ST_OK;
}

/* Among so many sorted cells. These three do as the engine does, to the last bit. */
static double position_of(Fraction fraction, int64_t count) {
    if (fraction.rank > 0) return (double)(MIN(fraction.rank, count) - 1);
    if (fraction.rank < 0) return (double)MAX(count + fraction.rank, 0);
    if (!fraction.is_discrete) return (double)(count - 1) * fraction.real;
    int64_t after =
        fraction.unit
            ? (int64_t)((__int128)count * (fraction.unit - fraction.digits) / fraction.unit)
            : (int64_t)((double)count - (double)count * fraction.real);
    return (double)MAX(count - after - 1, 0);
}

static float between_floats(float low, float high, double part) {
    return low + (float)((high - low) * part);
}

static double between_doubles(double low, double high, double part) {
    return low * (1 - part) + high * part;
}

/* One row's cells of one measure, and where its groups' go. */
typedef struct {
    const Line *lines;
    size_t groups, width, depth; /* each place of a line has `depth` cells in all */
    const uint32_t *targets;
    /* A line has one cell for each of many groups. They are then dealt to tiles of SIDE_BY_SIDE
     * groups, and otherwise to a stretch for each group. */
    bool is_tiled;
    size_t *starts, *ends; /* of the stretches */
    void *cells;
} Dealing;

#define DEFINE_CELL_WORK(Real, T, NONE)                                                            \
    static void deal_to_stretches_##Real(const Dealing *d, const Line *line) {                     \
        const T *cells = line->cells;                                                              \
        T *out = d->cells;                                                                         \
        for (size_t i = 0, fold = line->count / d->width; i < d->width; i++) {                     \
            size_t group = d->targets ? d->targets[i] : i, end = d->ends[group];                   \
            for (const T *stop = cells + fold; cells < stop; cells++)                              \
                end += (out[end] = *cells) != (NONE);                                              \
            d->ends[group] = end;                                                                  \
        }                                                                                          \
    }                                                                                              \
    KERNEL static void deal_to_tiles_##Real(const Dealing *d, const Line *line, size_t layer,      \
                                            int64_t *restrict counts) {                            \
        for (size_t first = 0; first < d->width; first += SIDE_BY_SIDE) {                          \
            const T *cells = (const T *)line->cells + first;                                       \
            T *restrict out = (T *)d->cells + first * d->depth + layer * SIDE_BY_SIDE;             \
            size_t count = MIN(d->width - first, SIDE_BY_SIDE);                                    \
            for (size_t i = 0; i < count; i++) counts[first + i] += (out[i] = cells[i]) != (NONE); \
            for (size_t i = count; i < SIDE_BY_SIDE; i++) out[i] = NONE;                           \
        }                                                                                          \
    }                                                                                              \
    static void select_##Real##s(const Dealing *d, size_t first, const int64_t *counts,            \
                                 Fraction fraction, double *out) {                                 \
        size_t count = MIN(d->groups - first, SIDE_BY_SIDE);                                       \
        T n[SIDE_BY_SIDE] = {0}, nth[SIDE_BY_SIDE], next[SIDE_BY_SIDE], *cells = d->cells;         \
        bool has_cells = false;                                                                    \
        for (size_t i = 0; i < count; i++) {                                                       \
            if (!counts[i]) continue;                                                              \
            has_cells = true;                                                                      \
            n[i] = (T)position_of(fraction, counts[i]);                                            \
            if (d->is_tiled) continue;                                                             \
            next[i] = select_##T(cells + d->starts[first + i], (size_t)counts[i], (size_t)n[i]);   \
            nth[i] = cells[d->starts[first + i] + (size_t)n[i]];                                   \
        }                                                                                          \
        if (d->is_tiled && has_cells)                                                              \
            select_each_##T(cells + first * d->depth, d->depth, n, nth, next);                     \
        for (size_t i = 0; i < count; i++) {                                                       \
            if (!counts[i]) continue;                                                              \
            double part = position_of(fraction, counts[i]) - (double)n[i];                         \
            Real low = Real##_of_sortable(nth[i]);                                                 \
            out[i] = part > 0 ? between_##Real##s(low, Real##_of_sortable(next[i]), part) : low;   \
        }                                                                                          \
    }
DEFINE_CELL_WORK(float, int32_t, INT32_MAX)
DEFINE_CELL_WORK(double, int64_t, INT64_MAX)

static Dealing plan_dealing(const GroupRow *row, const Line *lines) {
    const Segment *segment = row->segment;
    Dealing d = {lines, row->size, segment ? segment->length : 1,
                 .targets = segment ? segment->targets : NULL};
    d.is_tiled = !d.targets && d.width >= SIDE_BY_SIDE / 2;
    for (const Line *line = lines; line; line = line->next) {
        d.depth += line->count / d.width;
        d.is_tiled &= line->count == d.width;
    }
    return d;
}

/* Each has room for all that it may get. */
static bool make_stretches(Dealing *d, Arena *scratch) {
    d->starts = ARENA_NEW(scratch, size_t, d->groups);
    d->ends = ARENA_NEW(scratch, size_t, d->groups);
    if (!d->starts || !d->ends) return false;
    for (size_t i = 0; i < d->width; i++) d->ends[d->targets ? d->targets[i] : i] += d->depth;
    for (size_t group = 0, start = 0; group < d->groups; group++) {
        d->starts[group] = start;
        start += d->ends[group];
        d->ends[group] = d->starts[group];
    }
    return true;
}

static void deal(const Dealing *d, bool is_single, int64_t *counts) {
    size_t layer = 0;
    for (const Line *line = d->lines; line; line = line->next, layer++) {
        if (d->is_tiled)
            (is_single ? deal_to_tiles_float : deal_to_tiles_double)(d, line, layer, counts);
        else
            (is_single ? deal_to_stretches_float : deal_to_stretches_double)(d, line);
    }
    for (size_t group = 0; !d->is_tiled && group < d->groups; group++)
        counts[group] = (int64_t)(d->ends[group] - d->starts[group]);
}

static void select_quantiles(const Dealing *d, const Measure *measure, const int64_t *counts,
                             const Statistics *to) {
    memmove(to->of[STAT_COUNT], counts, d->groups * sizeof *counts);
    for (size_t first = 0; first < d->groups; first += SIDE_BY_SIDE)
        (measure->is_single ? select_floats : select_doubles)(
            d, first, counts + first, measure->fraction, (double *)to->of[STAT_QUANTILE] + first);
}

static Status finish_measures(Samples *samples, const GroupRow *row, size_t keeper, Arena *scratch,
                              Error *err) {
    const Reduction *reduction = samples->reduction;
    const Measure *measures = reduction->measures;
    Dealing d = plan_dealing(row, row->statistics[keeper].lines);
    size_t places = d.width + (d.is_tiled ? -d.width % SIDE_BY_SIDE : 0);
    size_t bytes = places * d.depth * cell_size(&measures[keeper]);
    if (d.width * d.depth > INT32_MAX) return error_set(err, ST_INVALID, "a group is too large");
    TRY(claim(samples, bytes, err));
    arena_reset(scratch);
    bool has_room =
        (d.cells = arena_alloc(scratch, bytes, 1)) && (d.is_tiled || make_stretches(&d, scratch));
    int64_t *counts = row->statistics[keeper].of[STAT_COUNT];
    if (has_room) deal(&d, measures[keeper].is_single, counts);
    for (size_t m = keeper; has_room && m < reduction->measure_count; m++)
        if (measure_is_quantile(&measures[m]) && measures[m].keeper == keeper)
            select_quantiles(&d, &measures[m], counts, &row->statistics[m]);
    claimed_by_all -= bytes;
    return has_room ? ST_OK : error_nomem(err);
}

typedef struct {
    Samples *samples;
    const GroupRow **rows;
    Arena *scratch; /* for each lane */
} Finishing;

static Status finish_row(void *context, size_t item, size_t lane, Error *err) {
    const Finishing *f = context;
    const Reduction *reduction = f->samples->reduction;
    for (size_t m = 0; m < reduction->measure_count; m++)
        if (measure_is_quantile(&reduction->measures[m]) && reduction->measures[m].keeper == m)
            TRY(finish_measures(f->samples, f->rows[item], m, &f->scratch[lane], err));
    return access_check_cancelled(reduction->collection->options.access, err);
}

Status samples_finish(Samples *samples, Groups groups, Error *err) {
    Pool *pool = samples->reduction->collection->pool;
    Finishing f = {samples, ARENA_NEW(&samples->arena, const GroupRow *, groups.row_count),
                   ARENA_NEW(&samples->arena, Arena, pool_size(pool))};
    if (!f.rows || !f.scratch) return error_nomem(err);
    size_t count = 0;
    for (const GroupRow *row = groups.first.row; row; row = row->next) f.rows[count++] = row;
    Status st = pool_for(pool, count, finish_row, &f, err);
    for (size_t lane = 0; lane < pool_size(pool); lane++) arena_free(&f.scratch[lane]);
    return st;
}
