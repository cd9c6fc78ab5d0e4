/* table.h: many datasets as one table: a grid for each, and columns merged by name. */
#pragma once

#include "array/summary.h"

enum { OFF_GRID = -1, NO_FIELD = -1 };

/* The rows of a dataset are the cells of its grid, in C order. In a ragged grid, axis 0 runs over
 * the padded observations, and several dimensions map onto it (ragged.h). */
typedef struct {
    size_t rank;
    uint32_t dimensions[MAX_RANK]; /* the schema's dimension along each axis */
    const int8_t *axes;            /* for each of the schema's dimensions: its axis, or OFF_GRID */
    const struct RaggedShape *ragged; /* NULL unless ragged */
} Grid;

typedef struct {
    const char *name;
    Type type; /* merged; a field's cells reach it through values_cast */
    bool is_list;
    bool is_attribute;  /* in every file that has it */
    bool has_case_twin; /* a column or a withheld name differs from this one by case alone */
    /* Each distinct spelling of its units among the files. */
    const char *const *units;
    size_t unit_count;
} Column;

/* What the files with one schema and one grid share. A field lies along a ragged axis by at most
 * one of its dimensions. */
typedef struct {
    const Schema *schema;
    Grid grid;
    const int32_t *fields; /* for each column: its position in the schema, or NO_FIELD */
} Layout;

/* A name that some file holds but the table cannot offer: off the grid, or of an unreadable type.
 */
typedef struct {
    const char *name;
    const char *reason; /* a whole message, with the way out */
    bool has_case_twin, is_unreadable;
} Withheld;

typedef struct {
    const Column *columns; /* each file's in name order, united in first-seen order */
    size_t column_count;
    const Withheld *withheld;
    size_t withheld_count;
    const Layout *const *layouts; /* for each file; NULL if it has no rows on these dimensions */
} Table;

typedef struct {
    const char *const *dimensions; /* NULL lets the files decide */
    size_t dimension_count;
    const char *group;    /* read only this group, with names relative to it; or NULL */
    const Wanted *wanted; /* other columns are left out; the grids never depend on it */
} TableOptions;

/* `paths` name the files in messages. The work per file is a few operations for each distinct
 * dimension list, and the rest is per distinct schema. *out dies with arena. */
Status table_merge(const Summary *files, const char *const *paths, size_t count,
                   const TableOptions *options, Arena *arena, Table *out, Error *err);

/* The cells of a grid, saturating; an estimate if it is ragged. */
uint64_t grid_cells(const Grid *grid, const uint64_t *lengths);
