#include "scan/tiling.h"

#include <string.h>

enum {
    CELLS_WORTH_A_FILE = 32 << 10,
    CELLS_WORTH_A_BLOCK = 256 << 10,
    STEPS_FOR_ONE_REREAD = 12,
    MOST_STEPS = 1 << 21, /* so many 32-bit integers have an exact sum as reals */
    MOST_BYTES = 256 << 20,
    MOST_EXCESS = 32 /* the engine takes longer for a row than decoding so many cells */
};

static uint64_t round_up(uint64_t count, uint64_t step) {
    return (count + step - 1) / step * step;
}

static uint64_t map_cells(const Tiling *t, const uint64_t *shape) {
    uint64_t cells = 1;
    for (size_t d = 0; d < t->rank; d++) cells *= d == t->order_axis ? 1 : shape[d];
    return cells;
}

/* Sets as many steps as pay and fit. Gives how many cells are then decoded for each, or 0. */
static double lengthen(const Tiling *t, uint64_t *shape) {
    uint64_t length = t->lengths[t->order_axis], granule = t->granule[t->order_axis];
    uint64_t before = MIN((uint64_t)t->before, length), after = MIN((uint64_t)t->after, length);
    uint64_t cells = map_cells(t, shape);
    uint64_t room = MIN(MIN(t->most_bytes, MOST_BYTES) / t->cell_bytes / cells, MOST_STEPS);
    uint64_t reread = round_up(before, granule) + round_up(after, granule);
    uint64_t steps =
        round_up(MAX(reread * STEPS_FOR_ONE_REREAD, CELLS_WORTH_A_BLOCK / cells + 1), granule);
    if (room < length && room <= before + after) return 0;
    if (room < length) steps = MIN(steps, room - before - after);
    if (steps > granule) steps -= steps % granule;
    shape[t->order_axis] = steps = MIN(steps, length);
    double excess = (double)MIN(MAX(steps, granule) + reread, length) / (double)steps;
    for (size_t d = 0; d < t->rank; d++)
        if (d != t->order_axis) excess *= MAX((double)t->granule[d] / (double)shape[d], 1);
    return excess;
}

static bool halve(const Tiling *t, uint64_t *shape) {
    for (size_t d = 0; d < t->rank; d++) {
        if (d == t->order_axis || shape[d] == 1) continue;
        shape[d] = (shape[d] + 1) / 2;
        return true;
    }
    return false;
}

bool tiling_choose(const Tiling *t, uint64_t *out) {
    uint64_t shape[MAX_RANK], steps_each = t->lengths[t->order_axis] / t->files;
    memcpy(shape, t->granule, sizeof shape);
    for (size_t d = t->rank; d-- > 0;) {
        uint64_t times = CELLS_WORTH_A_FILE / steps_each / map_cells(t, shape) + 1;
        if (d != t->order_axis) shape[d] = MIN(shape[d] * times, t->lengths[d]);
    }
    double least = MOST_EXCESS;
    do {
        double excess = lengthen(t, shape);
        if (excess == 0 || excess >= least) continue;
        least = excess * 0.95; /* a narrower one must be clearly better */
        memcpy(out, shape, sizeof shape);
    } while (halve(t, shape));
    return least < MOST_EXCESS;
}
