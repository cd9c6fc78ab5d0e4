/* prefetch.h: reads that were announced, merged and fetched together. Not thread-safe. */
#pragma once

#include "store/backend.h"

/* Zero-initialise to start. */
typedef struct {
    Buffer pieces;
} Prefetch;

/* Only plans: bytes are fetched, a bounded batch at a time, when the first of them is read.
 * Replaces the last plan, and reorders the extents. */
Status prefetch_plan(Prefetch *prefetch, Extent *extents, size_t count, Error *err);
/* Also reads extents that were not announced. */
Status prefetch_read(Prefetch *prefetch, const Handle *handle, Extent extent, void *out,
                     Error *err);
void prefetch_free(Prefetch *prefetch);
