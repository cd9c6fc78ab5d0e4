/* grid.h: choosing the grids of a table's files. */
#pragma once

#include "array/shapes.h"
#include "array/table.h"

#define EVERY_GROUP UINT32_MAX

/* Sums of saturated 64-bit counts. */
typedef __uint128_t CellCount;

/* The files that share a schema, and so a grid. */
typedef struct {
    Layout layout;
    const char *path;   /* of the first */
    CellCount *cells;   /* for each dimension list: the cells of one variable, over all the files */
    uint64_t *longest;  /* for each dimension */
    bool *used;         /* for each dimension: a variable of the group has it */
    uint32_t group;     /* the one that is read, or EVERY_GROUP */
    const char *prefix; /* its path and a slash; "" for the root or every group */
    bool has_rows;
} Cohort;

static inline bool cohort_reads(const Cohort *cohort, uint32_t group) {
    return cohort->group == EVERY_GROUP || cohort->group == group;
}

/* A variable's or a dimension's name as the table shows it. */
static inline const char *cohort_name(const Cohort *cohort, const char *name) {
    size_t length = strlen(cohort->prefix);
    return strncmp(name, cohort->prefix, length) ? name : name + length;
}

static inline const char *cohort_dimension(const Cohort *cohort, size_t dimension) {
    return cohort_name(cohort, cohort->layout.schema->dimensions[dimension].name);
}

/* Gives a grid to each cohort that has rows. Grids die with arena. */
Status grids_choose(Cohort *const *cohorts, size_t count, Arena *arena, Error *err);
/* The same on the listed dimensions. A cohort that lacks one is left without rows. */
Status grids_impose(Cohort *const *cohorts, size_t count, const TableOptions *options, Arena *arena,
                    Error *err);
/* Whether each of the dimensions lies along an axis of its own. */
bool grid_holds(const Grid *grid, const uint32_t *dimensions, size_t rank);
/* Appends ['a', 'b']. */
void write_dimensions(Buffer *out, const Cohort *cohort, const uint32_t *dimensions, size_t count);
/* Appends every dimension on the cohort's grid, or with `only_grid` unset every one in use. */
void write_all_dimensions(Buffer *out, const Cohort *cohort, bool only_grid);
