#include "scan/quantiles.h"

#include "scan/sortable.h"

enum { MEMORY_SHARE = 4 };

static atomic_size_t claimed_by_all;

static size_t cell_size(const Measure *measure) {
    return measure->is_single ? sizeof(float) : sizeof(double);
}

static Status claim(const Samples *samples, size_t bytes, Error *err) {
    size_t memory = samples->reduction->collection->options.settings->vm_memory_size << 20;
    if ((claimed_by_all += bytes) <= memory / MEMORY_SHARE) return ST_OK;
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

/* Both as the engine does it, to the last bit. */
static float between_floats(float low, float high, double part) {
    return low + (float)((high - low) * part);
}

static double between_doubles(double low, double high, double part) {
    return low * (1 - part) + high * part;
}

/* NONE stands for NULL. Dealing writes that too, but the next cell takes its place. */
#define DEFINE_CELL_WORK(Real, T, NONE)                                                        \
    KERNEL static void encode_##Real(const Strip *strip, size_t count, T *restrict out) {      \
        for (size_t i = 0; i < count; i++) {                                                   \
            T sortable = sortable_of_##Real((Real)strip->reals[i]);                            \
            out[i] = strip->kept[i] ? sortable : (NONE);                                       \
        }                                                                                      \
    }                                                                                          \
    static void deal_##Real(const Line *line, size_t width, const uint32_t *targets,           \
                            size_t *restrict ends, T *restrict out) {                          \
        const T *cells = line->cells;                                                          \
        if (line->count == width && !targets) {                                                \
            for (size_t i = 0; i < width; i++) ends[i] += (out[ends[i]] = cells[i]) != (NONE); \
            return;                                                                            \
        }                                                                                      \
        for (size_t i = 0, fold = line->count / width; i < width; i++) {                       \
            size_t group = targets ? targets[i] : i, end = ends[group];                        \
            for (const T *stop = cells + fold; cells < stop; cells++)                          \
                end += (out[end] = *cells) != (NONE);                                          \
            ends[group] = end;                                                                 \
        }                                                                                      \
    }                                                                                          \
    static double quantile_##Real(T *cells, size_t count, double fraction) {                   \
        double position = (double)(count - 1) * fraction, whole = floor(position);             \
        Real high = Real##_of_sortable(select_##T(cells, count, (size_t)whole));               \
        Real low = Real##_of_sortable(cells[(size_t)whole]);                                   \
        return position == whole ? low : between_##Real##s(low, high, position - whole);       \
    }
DEFINE_CELL_WORK(float, int32_t, INT32_MAX)
DEFINE_CELL_WORK(double, int64_t, INT64_MAX)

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

/* One row's cells of one measure, group by group. */
typedef struct {
    size_t *starts, *ends;
    void *cells;
} Dealt;

/* Gives each group room for all that it may get, and returns the sum. */
static size_t make_room(const GroupRow *row, const Line *lines, Dealt *dealt) {
    const Segment *segment = row->segment;
    size_t width = segment ? segment->length : 1, cells = 0;
    for (const Line *line = lines; line; line = line->next) cells += line->count;
    for (size_t i = 0; i < width; i++)
        dealt->ends[segment && segment->targets ? segment->targets[i] : i] += cells / width;
    for (size_t group = 0, start = 0; group < row->size; group++) {
        dealt->starts[group] = start;
        start += dealt->ends[group];
        dealt->ends[group] = dealt->starts[group];
    }
    return cells;
}

static void deal(const Measure *measure, const GroupRow *row, const Line *lines,
                 const Dealt *dealt) {
    size_t width = row->segment ? row->segment->length : 1;
    const uint32_t *targets = row->segment ? row->segment->targets : NULL;
    for (const Line *line = lines; line; line = line->next) {
        if (measure->is_single)
            deal_float(line, width, targets, dealt->ends, dealt->cells);
        else
            deal_double(line, width, targets, dealt->ends, dealt->cells);
    }
}

static void select_quantiles(const Measure *measure, const Dealt *dealt, size_t groups,
                             const Statistics *to) {
    for (size_t group = 0; group < groups; group++) {
        size_t start = dealt->starts[group], count = dealt->ends[group] - start;
        ((int64_t *)to->of[STAT_COUNT])[group] = (int64_t)count;
        if (count)
            ((double *)to->of[STAT_QUANTILE])[group] =
                measure->is_single
                    ? quantile_float((int32_t *)dealt->cells + start, count, measure->fraction)
                    : quantile_double((int64_t *)dealt->cells + start, count, measure->fraction);
    }
}

static Status finish_measures(Samples *samples, const GroupRow *row, size_t keeper, Arena *scratch,
                              Error *err) {
    const Reduction *reduction = samples->reduction;
    const Measure *measures = reduction->measures;
    const Line *lines = row->statistics[keeper].lines;
    arena_reset(scratch);
    Dealt dealt = {ARENA_NEW(scratch, size_t, row->size), ARENA_NEW(scratch, size_t, row->size),
                   NULL};
    if (!dealt.starts || !dealt.ends) return error_nomem(err);
    size_t bytes = make_room(row, lines, &dealt) * cell_size(&measures[keeper]);
    TRY(claim(samples, bytes, err));
    if ((dealt.cells = arena_alloc(scratch, bytes, 1))) deal(&measures[keeper], row, lines, &dealt);
    for (size_t m = keeper; dealt.cells && m < reduction->measure_count; m++)
        if (measure_is_quantile(&measures[m]) && measures[m].keeper == keeper)
            select_quantiles(&measures[m], &dealt, row->size, &row->statistics[m]);
    claimed_by_all -= bytes;
    return dealt.cells ? ST_OK : error_nomem(err);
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
