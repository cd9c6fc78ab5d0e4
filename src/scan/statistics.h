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

/* An array for each of a measure's statistics, with an element for each group. */
typedef struct {
    void *of[STAT_KINDS];
    /* Counts still to be added to of[STAT_COUNT], or NULL. A map of groups outgrows the caches, so
     * each byte that a line does not touch is time saved. */
    uint8_t *recent;
    uint8_t recent_lines;
} Statistics;

size_t stat_size(const Measure *measure, Stat stat);
/* Groups that have seen no cell; false when out of memory. */
bool statistics_create(const Measure *measure, size_t groups, Arena *arena, Statistics *out);
void statistics_clear(const Measure *measure, Statistics *statistics, size_t groups);

/* A run of a column's cells. */
typedef struct {
    const Values *values;
    const Decoding *decoding; /* if they are still as stored; else NULL */
    size_t first, count;
    const uint8_t *kept; /* for each cell of the run; NULL keeps all */
} Run;

/* Adds every cell of the run to group 0. */
void statistics_fold(const Measure *measure, Statistics *to, Run run);
/* Adds cell i of the run to group i. */
void statistics_add(const Measure *measure, Statistics *to, Run run);
/* Adds group i, as if seen `times` over, to group targets[i], or with NULL targets to group i. */
void statistics_merge(const Measure *measure, const Statistics *to, const uint32_t *targets,
                      const Statistics *from, size_t groups, int64_t times);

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
