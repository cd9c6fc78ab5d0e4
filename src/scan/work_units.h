/* work_units.h: a collection cut into units that separate processes scan, each row in exactly one.
 *
 * A unit names some members, or one piece of a large member, and a digest of how the whole
 * collection reads them: its columns and their grids. So that a process need not bind every file,
 * it also names a few witnesses, one for each schema. If those and its own files give the same
 * digest they stand for the whole; otherwise the whole is bound. */
#pragma once

#include <jansson.h>

#include "scan/collection.h"
#include "scan/predicate.h"

/* Appends the units that may hold a match, each of about `rows` rows before filtering. */
Status work_units_list(const Collection *collection, const Predicate *predicate, uint64_t rows,
                       json_t *out, Error *err);
/* As collection_open, but scans of *out give only the unit's rows. Borrows `json`. */
Status work_unit_open(const CollectionOptions *options, const json_t *json, Arena *arena,
                      Collection **out, Error *err);
