/* shapes.h: what a schema knows of all its variables, wanted or not, and how it is encoded. */
#pragma once

#include "array/schema.h"

/* An encoded schema. Text ends with NUL, and numbers other than bytes take 4 bytes.
 *
 *     SCHEMA_VERSION, byte keeps_order
 *     count, then for each group:     path
 *     count, then for each dimension: name, byte of DIMENSION_ flags
 *     count, then for each variable:  byte Role, byte rank, group, dimensions
 *     count, then for each link:      byte is_indexed, variable, parent, child
 *     to the end, for each field:     byte kind, byte type, byte of FIELD_ flags, owner, bounded,
 *                                     name, units, unsupported
 *
 * It is made for every file and decoded once for each distinct schema, so all that can wait does:
 * sorting, index fields, repeated dimensions and distinct lists. */
enum { SCHEMA_VERSION = 1 };
enum { DIMENSION_HAS_COORDINATE = 1, DIMENSION_HAS_NO_INDEX = 2 };
enum { FIELD_IS_LIST = 1, FIELD_IN_GROUP = 2 };

/* Follows the name of a dimension in that of its index, if a variable has taken the name. */
#define INDEX_SUFFIX ".index"

typedef enum {
    ROLE_NUMERIC,
    ROLE_TEXT,
    ROLE_AUXILIARY, /* bounds, connectivity or unreadable: never a reason to choose a grid */
} Role;

/* The dimensions that some variables of one group have. */
typedef struct {
    size_t rank;
    const uint32_t *dimensions;
    uint32_t group;
    uint32_t numeric_count, text_count;
} DimensionList;

/* Ties a ragged array's observations (the child dimension) to their instances. */
typedef struct {
    uint32_t parent, child;
    uint32_t variable; /* the indices along the child, or the counts along the parent */
    bool is_indexed;
} Link;

typedef struct SchemaShapes {
    const char **groups;
    DimensionList *lists;
    Link *links;
    size_t group_count, list_count, link_count;
    bool keeps_order;
} SchemaShapes;

/* How one dimension maps onto a ragged axis. */
typedef struct {
    uint32_t dimension;
    enum {
        STEP_ROOT,
        STEP_CHILD,    /* padded within each cell of the root */
        STEP_ANCESTOR, /* the instance of each cell of step `from` */
    } role;
    size_t from;
    Link link;
    bool is_in_use; /* an ancestor is mapped only if a column needs it */
} RaggedStep;

/* The root comes first, then its children. */
typedef struct RaggedShape {
    RaggedStep *steps;
    size_t step_count, child_count;
} RaggedShape;

/* Joins the deepest of the `used` dimensions that have instances; *out is NULL if none has. */
Status ragged_plan(const Schema *schema, const bool *used, Arena *arena, const RaggedShape **out,
                   Error *err);
/* Says that a column lies along the dimension. */
void ragged_use(const RaggedShape *shape, uint32_t dimension);

/* A schema may come from the file index, so whoever reads a dataset by it checks first. */
static inline Status schema_mismatch(Error *err) {
    return error_set(err, ST_CORRUPT, "the file no longer matches its schema");
}
