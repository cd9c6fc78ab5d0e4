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
/* Sets *served if the extent was announced, and then fills `out`. */
Status prefetch_read(Prefetch *prefetch, const Handle *handle, Extent extent, void *out,
                     bool *served, Error *err);
void prefetch_free(Prefetch *prefetch);
