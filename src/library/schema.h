/* schema.h: schemas that a caller of the library owns. */
#pragma once

#include "array/dataset.h"
#include "wire/arrow.h"

/* A deep copy. `attributes` is NULL, or has those of each child, which become its metadata.
 * False when out of memory. */
bool schema_export(const ArrowSchema *schema, const Attributes *attributes, ArrowSchema *out);
