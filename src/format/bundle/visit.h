/* visit.h: one query's hold on an open store. */
#pragma once

#include "format/bundle/patterns.h"

typedef struct {
    _Atomic(Cached *) column, recent;
} Hold;

typedef struct {
    Container container;
    Cached *store, *listing;
    const OpenBundle *open;
    const size_t *members;
    Hold holds[]; /* for each strand */
} Visit;

typedef struct {
    Visit *visit;
    size_t member;
} Member;

/* Loads a column on first use, and keeps it until the visit ends. */
Status visit_column(Visit *visit, const Strand *strand, Access *access, const void **out,
                    Error *err);
Status member_fetch(const Member *member, const Strand *strand, Reader *reader, Arena *arena,
                    Fetch *out, Error *err);

/* Fills in the container's datasets and their summaries, with ranges for what is wanted. */
Status visit_summarize(Visit *visit, Access *access, const Wanted *wanted, Error *err);
