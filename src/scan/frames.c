/* Neighbouring lines are copied into a sheet that stays in the cache, with a row for each step. */
#include "scan/frames.h"

#include <math.h>

enum { SHEET_CELLS = 32 << 10, NARROWEST = 64 };

typedef union {
    double real;
    int64_t integer;
} Cell;

typedef struct {
    Cell *cells; /* a NULL is the frame's neutral value */
    uint8_t *kept;
} Sheet;

typedef struct {
    const Frame *frame;
    const Lines *lines;
    Cell neutral;
    size_t width; /* of the sheets */
    Sheet in, out;
    uint8_t *present;
} Work;

KERNEL static void take_strip(const Strip *strip, size_t count, int64_t neutral,
                              Cell *restrict out) {
    for (size_t i = 0; i < count; i++) out[i].integer = KEPT_OR(strip->integers, neutral);
}

static void gather_run(const Work *w, const Slab *slab, size_t first, size_t count, size_t at) {
    Strip strip;
    bool wants_values = w->frame->kind != FRAME_COUNT;
    if (slab->present) memcpy(w->present + at, slab->present + first, count);
    for (size_t done = 0; done < count; done += STRIP) {
        size_t size = MIN(count - done, STRIP);
        formula_load(w->frame->formula, slab->inputs, first + done, size, wants_values, &strip);
        if (wants_values) take_strip(&strip, size, w->neutral.integer, w->in.cells + at + done);
        memcpy(w->in.kept + at + done, strip.kept, size);
    }
}

static void gather(const Work *w, size_t outer, size_t lane) {
    size_t inner = w->lines->inner, row = 0;
    for (const Slab *slab = w->lines->slabs; row < w->lines->steps; row += slab++->steps) {
        size_t together = w->width == inner ? slab->steps : 1;
        for (size_t step = 0; step < slab->steps; step += together)
            gather_run(w, slab, (outer * slab->steps + step) * inner + lane, together * w->width,
                       (row + step) * w->width);
    }
}

/* Whether each line has all of its steps or none, as under a mask of land. */
static bool has_whole_lines(const Work *w) {
    return !memcmp(w->present, w->present + w->width, (w->lines->steps - 1) * w->width);
}

/* Moves each line's rows to its start, and leaves NULLs behind. */
static void close_gaps(const Work *w) {
    uint32_t ends[STRIP];
    for (size_t i = 0; i < w->width; i++) ends[i] = (uint32_t)i;
    for (size_t at = 0; at < w->lines->steps * w->width;) {
        for (size_t i = 0; i < w->width; i++, at++) {
            Cell cell = w->in.cells[at];
            uint8_t kept = w->in.kept[at];
            w->in.cells[at] = w->neutral;
            w->in.kept[at] = 0;
            if (!w->present[at]) continue;
            w->in.cells[ends[i]] = cell;
            w->in.kept[ends[i]] = kept;
            ends[i] += (uint32_t)w->width;
        }
    }
}

/* Puts the results back where their rows were, in the sheet of inputs. */
static void open_gaps(const Work *w) {
    uint32_t next[STRIP];
    for (size_t i = 0; i < w->width; i++) next[i] = (uint32_t)i;
    for (size_t at = 0; at < w->lines->steps * w->width;) {
        for (size_t i = 0; i < w->width; i++, at++) {
            w->in.cells[at] = w->out.cells[next[i]];
            w->in.kept[at] = w->out.kept[next[i]];
            next[i] += w->present[at] * (uint32_t)w->width;
        }
    }
}

static size_t clamp_step(const Work *w, int64_t step) {
    return (size_t)MIN(MAX(step, 0), (int64_t)w->lines->steps);
}

static void shift(const Work *w, int64_t first, size_t count) {
    first += w->frame->from;
    size_t start = clamp_step(w, first), size = clamp_step(w, first + (int64_t)count) - start;
    size_t at = size ? (size_t)((int64_t)start - first) * w->width : 0;
    if (size < count) {
        memset(w->out.cells, 0, count * w->width * sizeof(Cell));
        memset(w->out.kept, 0, count * w->width);
    }
    memcpy(w->out.cells + at, w->in.cells + start * w->width, size * w->width * sizeof(Cell));
    memcpy(w->out.kept + at, w->in.kept + start * w->width, size * w->width);
}

#define INLINED static inline __attribute__((always_inline))

INLINED void fold(FrameKind kind, Cell *restrict to, const Cell *from, size_t width) {
    for (size_t i = 0; kind != FRAME_COUNT && i < width; i++) {
        double a = to[i].real, b = from[i].real;
        to[i].real = kind == FRAME_MIN   ? real_min(a, b)
                     : kind == FRAME_MAX ? real_max(a, b)
                                         : a + b;
    }
}

/* A frame is split at `middle`. The rows before that are replaced by their totals up to it, and
 * those after it are added to `recent`. So a step costs the same however long the frame is, and as
 * nothing is subtracted, no rounding or infinity outlasts it. */
INLINED void slide(const Work *w, FrameKind kind, size_t width, int64_t first, size_t count) {
    Cell recent[STRIP], neutral = w->neutral, *rows = w->in.cells;
    int32_t counts[STRIP];
    const uint8_t *kept = w->in.kept;
    for (size_t i = 0; i < width; i++) recent[i] = neutral, counts[i] = 0;
    for (size_t t = 0, start = 0, middle = 0, end = 0; t < count; t++) {
        size_t from = clamp_step(w, first + (int64_t)t + w->frame->from),
               to = MAX(clamp_step(w, first + (int64_t)t + w->frame->to + 1), from);
        for (; end < to; end++) {
            fold(kind, recent, rows + end * width, width);
            for (size_t i = 0; i < width; i++) counts[i] += kept[end * width + i];
        }
        for (; start < from; start++)
            for (size_t i = 0; i < width; i++) counts[i] -= kept[start * width + i];
        if (start > middle) {
            for (size_t row = end - 1; row > start; row--)
                fold(kind, rows + (row - 1) * width, rows + row * width, width);
            for (size_t i = 0; i < width; i++) recent[i] = neutral;
            middle = end;
        }
        Cell *restrict out = w->out.cells + t * width;
        uint8_t *restrict is_known = w->out.kept + t * width;
        for (size_t i = 0; i < width; i++) {
            out[i].integer = kind == FRAME_COUNT ? counts[i] : recent[i].integer;
            is_known[i] = kind == FRAME_COUNT || counts[i];
        }
        if (start < middle) fold(kind, out, rows + start * width, width);
        for (size_t i = 0; kind == FRAME_MEAN && i < width; i++) out[i].real /= MAX(counts[i], 1);
    }
}

KERNEL static void aggregate(const Work *w, int64_t first, size_t count) {
#define SLIDE(kind)                                 \
    case kind:                                      \
        if (w->width == 1)                          \
            slide(w, kind, 1, first, count);        \
        else                                        \
            slide(w, kind, w->width, first, count); \
        break
    switch (w->frame->kind) {
        SLIDE(FRAME_COUNT);
        SLIDE(FRAME_SUM);
        SLIDE(FRAME_MEAN);
        SLIDE(FRAME_MIN);
        SLIDE(FRAME_MAX);
    case FRAME_SHIFT: shift(w, first, count);
    }
}

/* Gives the rows that were asked for. */
static Sheet work_out(const Work *w) {
    const Lines *lines = w->lines;
    if (!lines->is_masked || has_whole_lines(w)) {
        aggregate(w, lines->first, lines->count);
        return w->out;
    }
    close_gaps(w);
    aggregate(w, 0, lines->steps);
    open_gaps(w);
    size_t at = (size_t)lines->first * w->width;
    return (Sheet){w->in.cells + at, w->in.kept + at};
}

KERNEL static void narrow(const Cell *cells, size_t count, float *restrict out) {
    for (size_t i = 0; i < count; i++) out[i] = (float)cells[i].real;
}

static void scatter(const Work *w, Sheet sheet, size_t outer, size_t lane, Values *out) {
    const Lines *lines = w->lines;
    size_t together = w->width == lines->inner ? lines->count : 1, size = together * w->width;
    for (size_t step = 0; step < lines->count; step += together) {
        size_t from = step * w->width, to = (outer * lines->count + step) * lines->inner + lane;
        if (out->type == TYPE_F32)
            narrow(sheet.cells + from, size, (float *)out->data + to);
        else
            memcpy((Cell *)out->data + to, sheet.cells + from, size * sizeof(Cell));
        memcpy(out->valid + to, sheet.kept + from, size);
    }
}

static bool sheet_create(size_t cells, Arena *arena, Sheet *out) {
    *out = (Sheet){arena_alloc(arena, cells, sizeof(Cell)), arena_alloc(arena, cells, 1)};
    return out->cells && out->kept;
}

Status frames_compute(const Frame *frame, const Lines *lines, Arena *arena, Values *out,
                      Error *err) {
    size_t rows = MAX(lines->steps, lines->count),
           cells = lines->outer * lines->count * lines->inner;
    size_t widest = MIN(MAX(SHEET_CELLS / rows / NARROWEST * NARROWEST, NARROWEST), STRIP);
    widest = MIN(widest, lines->inner);
    Work w = {frame, lines,
              .neutral.real = frame->kind == FRAME_MIN   ? NAN
                              : frame->kind == FRAME_MAX ? -INFINITY
                                                         : 0,
              .present = arena_alloc(arena, lines->is_masked ? rows : 0, widest)};
    *out = (Values){frame->type, cells, arena_alloc(arena, cells, type_size(frame->type)),
                    arena_alloc(arena, cells, 1)};
    if (!out->data || !out->valid || !w.present || !sheet_create(rows * widest, arena, &w.in) ||
        !sheet_create(rows * widest, arena, &w.out))
        return error_nomem(err);
    for (size_t outer = 0; outer < lines->outer; outer++) {
        for (size_t lane = 0; lane < lines->inner; lane += w.width) {
            w.width = MIN(widest, lines->inner - lane);
            gather(&w, outer, lane);
            scatter(&w, work_out(&w), outer, lane, out);
        }
    }
    return ST_OK;
}
