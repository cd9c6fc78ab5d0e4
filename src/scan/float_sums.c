#include "scan/float_sums.h"

#include <math.h>

/* So many sums side by side let compilers use any vectors, and give the same result with each. */
enum { LANES = 16 };

/* NULL unless at most one number, beside NaN, is missing. */
static const Input *float_input(const Measure *measure, const Run *run, double *fill) {
    if (measure->stats != (STAT(STAT_COUNT) | STAT(STAT_SUM)) || !measure->is_real ||
        measure->other || measure->formula->kind != FORMULA_INPUT || measure->formula->is_single ||
        run->kept)
        return NULL;
    const Input *input = &run->inputs[measure->formula->input];
    const Decoding *decoding = input->decoding;
    if (!decoding || decoding->is_packed || decoding->time || !type_is_float(decoding->stored) ||
        input->values.count == 1)
        return NULL;
    *fill = NAN;
    for (const Scalar *it = decoding->missing; it < decoding->missing + decoding->missing_count;
         it++) {
        if (!isnan(*fill) && !isnan(it->f) && it->f != *fill) return NULL;
        if (!isnan(it->f)) *fill = it->f;
    }
    return input;
}

#define IS_VALID(cell) (((cell) != fill) & ((cell) == (cell)))

#define DEFINE_KERNELS(tag, T)                                                                   \
    KERNEL static void fold_##tag(const T *cells, size_t count, T fill, int64_t *kept,           \
                                  double *sum) {                                                 \
        double sums[LANES] = {0};                                                                \
        uint32_t counts[LANES] = {0}, all = 0;                                                   \
        size_t from = 0;                                                                         \
        for (; from + LANES <= count; from += LANES) {                                           \
            _Pragma("omp simd") for (size_t i = 0; i < LANES; i++) {                             \
                T cell = cells[from + i];                                                        \
                counts[i] += IS_VALID(cell);                                                     \
                sums[i] += (double)(IS_VALID(cell) ? cell : 0);                                  \
            }                                                                                    \
        }                                                                                        \
        double rest = 0;                                                                         \
        for (; from < count; from++) {                                                           \
            all += IS_VALID(cells[from]);                                                        \
            rest += (double)(IS_VALID(cells[from]) ? cells[from] : 0);                           \
        }                                                                                        \
        for (size_t i = 0; i < LANES; i++) all += counts[i];                                     \
        for (size_t half = LANES / 2; half; half /= 2)                                           \
            for (size_t i = 0; i < half; i++) sums[i] += sums[i + half];                         \
        *kept += all;                                                                            \
        *sum += *sums + rest;                                                                    \
    }                                                                                            \
    KERNEL static void add_##tag(const T *cells, size_t count, T fill, uint8_t *restrict counts, \
                                 double *restrict sums) {                                        \
        for (size_t i = 0; i < count; i++) {                                                     \
            T cell = cells[i];                                                                   \
            counts[i] += IS_VALID(cell);                                                         \
            sums[i] += (double)(IS_VALID(cell) ? cell : 0);                                      \
        }                                                                                        \
    }
FLOAT_TYPES(DEFINE_KERNELS)

bool float_sums_fold(const Measure *measure, Run run, int64_t *count, double *sum) {
    double fill;
    const Input *input = float_input(measure, &run, &fill);
    if (!input) return false;
    const void *cells = input->values.data;
    if (input->decoding->stored == TYPE_F32)
        fold_F32((const float *)cells + run.first, run.count, (float)fill, count, sum);
    else
        fold_F64((const double *)cells + run.first, run.count, fill, count, sum);
    return true;
}

bool float_sums_add(const Measure *measure, Run run, uint8_t *counts, double *sums) {
    double fill;
    const Input *input = float_input(measure, &run, &fill);
    if (!input) return false;
    const void *cells = input->values.data;
    if (input->decoding->stored == TYPE_F32)
        add_F32((const float *)cells + run.first, run.count, (float)fill, counts, sums);
    else
        add_F64((const double *)cells + run.first, run.count, fill, counts, sums);
    return true;
}
