/* summary.h: what is known of a dataset without opening it: enough to bind it and to rule it out.
 */
#pragma once

#include "array/schema.h"

/* Bounds on a field's decoded cells, in the field's type. They may be wider than the cells. */
typedef struct {
    bool has_null, has_value;
    Scalar min, max; /* set if has_value; long text borrows */
} Range;

typedef struct {
    const Schema *schema;
    const uint64_t *lengths; /* of the schema's dimensions */
    Bytes ranges;            /* written by range_append; may be empty */
} Summary;

/* Fills in schema and lengths; the lengths die with arena. */
Status summary_of(SchemaSet *set, const Dataset *dataset, const Wanted *wanted, Arena *arena,
                  Summary *out, Error *err);
/* False if no range is known for the field at this position in the schema. */
bool summary_range(const Summary *summary, size_t field, Range *out);

/* Widens a range, which starts zeroed, to cover more cells. */
void range_include(Range *range, const Values *values);
/* Call in rising order of field. */
void range_append(Buffer *ranges, const Schema *schema, size_t field, const Range *range);
