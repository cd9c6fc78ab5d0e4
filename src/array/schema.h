/* schema.h: the columns that one dataset offers, with conventions applied but no grid chosen.
 * A schema leaves out lengths and values, so the files of a collection share a few. */
#pragma once

#include "array/dataset.h"

typedef enum {
    FIELD_VARIABLE,
    FIELD_ATTRIBUTE, /* of a variable or a group; constant, with rank 0 */
    FIELD_INDEX,     /* the position along a dimension that has no coordinate */
    FIELD_LOWER,     /* the lesser and the greater side of a bounds variable */
    FIELD_UPPER,
} FieldKind;

typedef struct {
    const char *name;
    FieldKind kind;
    Type type;    /* decoded; of the items, for a list */
    bool is_list; /* an attribute with several values */
    size_t rank;
    const uint32_t *dimensions; /* positions in the schema's, all different */
    const char *units;          /* of a numeric variable, or NULL */
    const char *unsupported;    /* why it cannot be read, or NULL */
    uint32_t owner;             /* position of its variable or group in the dataset */
    bool is_owned_by_group;
    uint32_t bounded; /* for bounds: position of the variable that they bound; else the owner */
    uint32_t group;   /* position of the group that holds it */
} Field;

typedef struct {
    const char *name;
    uint32_t origin; /* position in the dataset's; a repeated dimension shares its twin's */
    bool has_coordinate;
} SchemaDimension;

typedef struct {
    Bytes encoded;      /* equal schemas have equal bytes; the file index stores them */
    size_t shapes_size; /* of its first part, which is the same whatever is wanted */
    const SchemaDimension *dimensions;
    size_t dimension_count;
    const Field *fields; /* sorted by name, bytewise */
    size_t field_count;
    const struct SchemaShapes *shapes; /* what choosing a grid needs, wanted or not */
} Schema;

/* Keeps each distinct schema once, until it is destroyed. Thread-safe. */
typedef struct SchemaSet SchemaSet;

/* NULL when out of memory. */
SchemaSet *schema_set_create(void);
/* Accepts NULL. */
void schema_set_destroy(SchemaSet *set);
/* The schema of a dataset, with at least the wanted fields. Reads no data. */
Status schema_of(SchemaSet *set, const Dataset *dataset, const Wanted *wanted, const Schema **out,
                 Error *err);
/* The schema that untrusted bytes encode. */
Status schema_decode(SchemaSet *set, Bytes encoded, const Schema **out, Error *err);
/* NULL if no field has exactly this name. */
const Field *schema_field(const Schema *schema, const char *name);
