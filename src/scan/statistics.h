/* statistics.h: running counts, sums, extremes and moments of a column, for many groups at once. */
#pragma once

#include "array/field.h"

typedef enum { STAT_COUNT, STAT_SUM, STAT_MIN, STAT_MAX, STAT_MEAN, STAT_SQUARES, STAT_KINDS } Stat;

#define STAT(stat) (1u << (stat))

/* Arithmetic with a finite constant other than 0, rounded as the engine rounds it. */
typedef struct {
    enum { STEP_ADD, STEP_MULTIPLY, STEP_DIVIDE } operation;
    double operand;
    bool is_single; /* the result is a FLOAT */
} Step;

enum { MAX_STEPS = 6 };

typedef struct {
    uint32_t column;
    /* Its statistics are doubles. Otherwise they are int64_t, and the sum is an __int128. */
    bool is_real;
    size_t step_count;
    Step steps[MAX_STEPS];
    unsigned stats; /* always with STAT_COUNT; STAT_SQUARES, about the mean, goes with STAT_MEAN */
} Measure;

/* What lines have added to a map of groups and its arrays do not hold yet. A map outgrows the
 * caches, so each byte that a line does not touch is time saved. */
typedef struct {
    uint8_t *counts; /* NULL if lines go straight to the arrays */
    int32_t *sums;   /* of packed cells as they are stored; NULL if there are to be none */
    double scale, offset;
    uint8_t lines;
    bool has_sums;
} Recent;

/* An array for each of a measure's statistics, with an element for each group. */
typedef struct {
    void *of[STAT_KINDS];
    bool is_blank; /* the arrays have not been touched, and count as cleared */
    Recent recent;
} Statistics;

size_t stat_size(const Measure *measure, Stat stat);
/* To be cleared before use; false when out of memory. What may never be touched goes into `cold`.
 */
bool statistics_create(const Measure *measure, size_t groups, Arena *arena, Arena *cold,
                       Statistics *out);
void statistics_clear(const Measure *measure, Statistics *statistics, size_t groups);
/* Copies out one statistic of some groups. */
void statistics_read(const Measure *measure, const Statistics *statistics, Stat stat, size_t first,
                     size_t count, void *out);

/* A run of a column's cells. */
typedef struct {
    const Values *values;
    const Decoding *decoding; /* if they are still as stored; else NULL */
    size_t first, count;
    const uint8_t *kept; /* for each cell of the run; NULL keeps all */
} Run;

/* Cuts the run into equal parts, and adds every cell of part i to group i. */
void statistics_fold(const Measure *measure, Statistics *to, size_t groups, Run run);
/* Adds cell i of the run to group i. */
void statistics_add(const Measure *measure, Statistics *to, Run run);
/* Adds group i, as if seen `times` over, to group targets[i], or with NULL targets to group i. */
void statistics_merge(const Measure *measure, Statistics *to, size_t to_groups,
                      const uint32_t *targets, Statistics *from, size_t groups, int64_t times);

typedef struct {
    double count, mean, squares;
} Moments;

/* Chan's update, which stays exact for a constant and accurate far from zero. */
static inline Moments moments_merge(Moments a, Moments b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    double count = a.count + b.count, step = b.mean - a.mean;
    return (Moments){count, a.mean + step * (b.count / count),
                     a.squares + b.squares + step * step * (a.count * b.count / count)};
}

int64_t count_kept(const uint8_t *kept, size_t count);
void add_counts(int64_t *counts, const uint8_t *more, size_t count);
