#include "scan/bins.h"

#include "array/chunks.h"

enum { NULL_BIN = INT32_MIN, MISFIT = INT32_MAX, SPARE_CODES = 1 << 16 };
enum { MOST_CELLS = 16 << 20 }; /* sorting takes several times the memory of the block */

enum { TILE_BITS = 12, SHAPE_BITS = 4 };

_Static_assert(MAX_BINS *SHAPE_BITS <= 8 * sizeof(TileShape), "a shape has a field for each bin");

static unsigned shift_of(TileShape shape, size_t bin) {
    return shape >> bin * SHAPE_BITS & ((1 << SHAPE_BITS) - 1);
}

size_t tile_size(TileShape shape) {
    size_t size = 1;
    for (size_t b = 0; b < MAX_BINS; b++) size <<= shift_of(shape, b);
    return size;
}

KERNEL static void narrow_bins(const Strip *strip, bool is_real, size_t count,
                               int32_t *restrict out, BinExtremes *extremes) {
    if (is_real)
        for (size_t i = 0; i < count; i++) {
            double real = strip->reals[i];
            out[i] = (int32_t)((real > -MAX_REAL_BIN) & (real < MAX_REAL_BIN) ? real : MISFIT);
        }
    else
        for (size_t i = 0; i < count; i++) {
            int64_t integer = strip->integers[i];
            out[i] = (int32_t)((integer > NULL_BIN) & (integer < MISFIT) ? integer : MISFIT);
        }
    int32_t least = extremes->least, greatest = extremes->greatest;
    for (size_t i = 0; i < count; i++) {
        int32_t mask = -(int32_t)strip->kept[i], bin = out[i] & mask;
        least = MIN(least, bin | (MISFIT & ~mask));
        out[i] = bin | (NULL_BIN & ~mask);
        greatest = MAX(greatest, out[i]);
    }
    *extremes = (BinExtremes){least, greatest};
}

static BinExtremes load_bins(const Formula *formula, Run block, int32_t *out) {
    BinExtremes extremes = {MISFIT, NULL_BIN};
    Strip strip;
    for (size_t from = 0; from < block.count; from += STRIP) {
        size_t count = MIN(block.count - from, STRIP);
        formula_load(formula, block.inputs, from, count, true, &strip);
        if (block.kept) intersect(strip.kept, block.kept + from, count);
        narrow_bins(&strip, formula->is_real, count, out + from, &extremes);
    }
    return extremes;
}

KERNEL static void add_digits(const int32_t *bins, size_t count, int32_t least, uint32_t place,
                              uint32_t *restrict codes) {
    for (size_t i = 0; i < count; i++)
        codes[i] += bins[i] == NULL_BIN ? 0 : ((uint32_t)bins[i] - (uint32_t)least + 1) * place;
}

KERNEL static void start_codes(const uint8_t *kept, size_t count, uint32_t *restrict codes) {
    if (kept)
        for (size_t i = 0; i < count; i++) codes[i] = kept[i];
    else
        for (size_t i = 0; i < count; i++) codes[i] = 1;
}

Status bins_load(const Reduction *reduction, Run block, Arena *arena, Binning *out, Error *err) {
    if (block.count > MOST_CELLS)
        return error_set(err, ST_INVALID, "the block is too large to sort");
    *out = (Binning){.reduction = reduction,
                     .arena = arena,
                     .block = block,
                     .codes = arena_alloc(arena, block.count, sizeof *out->codes),
                     .runs = arena_alloc(arena, block.count, sizeof *out->runs)};
    if (!out->codes || !out->runs) return error_nomem(err);
    for (size_t b = 0; b < reduction->bin_count; b++) {
        int32_t *bins = arena_alloc(arena, block.count, sizeof *bins);
        if (!bins) return error_nomem(err);
        out->bins[b] = (Values){TYPE_I32, block.count, bins, NULL};
        out->extremes[b] = load_bins(reduction->bins[b], block, bins);
        if (out->extremes[b].greatest == MISFIT)
            return error_set(err, ST_INVALID, "a bin is no small whole number");
    }
    return ST_OK;
}

/* Doubles the side along which the block's bins span the most tiles. */
TileShape bins_tile_shape(const Binning *binning) {
    TileShape shape = 0;
    for (unsigned bits = 0; bits < TILE_BITS; bits++) {
        size_t widest = 0;
        int64_t most = 0;
        for (size_t b = 0; b < binning->reduction->bin_count; b++) {
            BinExtremes seen = binning->extremes[b];
            int64_t span = ((int64_t)seen.greatest - seen.least) >> shift_of(shape, b);
            if (span > most) most = span, widest = b;
        }
        if (shape && !most) break;
        shape += (TileShape)1 << widest * SHAPE_BITS;
    }
    return shape;
}

KERNEL static void cut_into_tiles(int32_t *bins, size_t count, unsigned shift,
                                  uint32_t *restrict places) {
    for (size_t i = 0; i < count; i++) {
        places[i] = places[i] << shift | ((uint32_t)bins[i] & ((1u << shift) - 1));
        bins[i] = bins[i] == NULL_BIN ? NULL_BIN : bins[i] >> shift;
    }
}

Status bins_start(Binning *binning, TileShape shape, Error *err) {
    size_t count = binning->block.count;
    Arena *arena = binning->arena;
    binning->shape = shape;
    binning->run_count = binning->sorted = 0;
    binning->moves_cells = false;
    if ((shape || binning->reduction->measure_count) && !binning->sources &&
        !(binning->sources = arena_alloc(arena, count + 1, sizeof *binning->sources)))
        return error_nomem(err);
    if (shape && !(binning->places = ARENA_NEW(arena, uint32_t, count))) return error_nomem(err);
    start_codes(binning->block.kept, count, binning->codes);
    uint64_t codes = 1;
    for (size_t b = 0; b < binning->reduction->bin_count; b++) {
        BinExtremes seen = binning->extremes[b];
        unsigned shift = shift_of(shape, b);
        if (shift) cut_into_tiles(binning->bins[b].data, count, shift, binning->places);
        if (seen.greatest == NULL_BIN) continue;
        uint64_t digits = (uint64_t)((int64_t)(seen.greatest >> shift) - (seen.least >> shift)) + 2;
        if (codes * digits > count + SPARE_CODES)
            return error_set(err, ST_INVALID, "the bins lie too far apart");
        add_digits(binning->bins[b].data, count, seen.least >> shift, (uint32_t)codes,
                   binning->codes);
        codes *= digits;
    }
    return (binning->tally = ARENA_NEW(arena, uint32_t, codes + 1)) ? ST_OK : error_nomem(err);
}

/* Neighbours often share their bins, and each count of one code would wait for the last. */
enum { STRETCH = 16 };

static inline bool is_one_code(const uint32_t *codes) {
    uint32_t differences = 0;
#pragma omp simd reduction(| : differences)
    for (size_t i = 0; i < STRETCH; i++) differences |= codes[i] ^ *codes;
    return !differences;
}

/* A counting sort. Dropped cells share one slot, after those of the others. */
KERNEL void bins_sort_line(Binning *binning, size_t first, size_t count) {
    const uint32_t *codes = binning->codes;
    uint32_t *tally = binning->tally, sorted = (uint32_t)binning->sorted;
    BinRun *runs = binning->runs + binning->run_count, *end = runs;
    tally[0] = 1;
    for (uint32_t from = (uint32_t)first, last = (uint32_t)(first + count); from < last;
         from += STRETCH) {
        if (last - from >= STRETCH && is_one_code(codes + from)) {
            if (!tally[codes[from]]) end++->cell = from;
            tally[codes[from]] += STRETCH;
            continue;
        }
        for (uint32_t cell = from; cell < MIN(from + STRETCH, last); cell++)
            if (!tally[codes[cell]]++) end++->cell = cell;
    }
    for (BinRun *run = runs; run < end; sorted += run++->count) {
        *run = (BinRun){sorted, tally[codes[run->cell]], run->cell};
        tally[codes[run->cell]] = sorted;
    }
    tally[0] = sorted;
    int64_t *sources = binning->sources;
    for (size_t from = first, last = first + count; sources && from < last; from += STRETCH) {
        if (last - from >= STRETCH && is_one_code(codes + from)) {
            if (!codes[from]) continue;
            int64_t *to = sources + tally[codes[from]];
            for (size_t i = 0; i < STRETCH; i++) to[i] = (int64_t)(from + i);
            tally[codes[from]] += STRETCH;
            continue;
        }
        for (size_t cell = from; cell < MIN(from + STRETCH, last); cell++) {
            uint32_t code = codes[cell];
            sources[tally[code]] = (int64_t)cell;
            tally[code] += code != 0;
        }
    }
    binning->moves_cells |= sorted != first + count;
    for (const BinRun *run = runs; run < end; run++) {
        binning->moves_cells |= run->first != run->cell;
        tally[codes[run->cell]] = 0;
    }
    binning->run_count += (size_t)(end - runs);
    binning->sorted = sorted;
}

static void *arranged(const Binning *binning, const void *cells, size_t size) {
    char *out = arena_alloc(binning->arena, binning->sorted, size);
    if (out) cells_gather(out, cells, size, binning->sources, 0, binning->sorted);
    return out;
}

Status bins_arrange(const Binning *binning, Values *input, Error *err) {
    if (input->count == 1 || !binning->moves_cells) return ST_OK;
    input->count = binning->sorted;
    input->data = arranged(binning, input->data, type_size(input->type));
    if (input->valid && !(input->valid = arranged(binning, input->valid, 1)))
        return error_nomem(err);
    return input->data ? ST_OK : error_nomem(err);
}
