/* tabular_direct.h: `SELECT *` of wide files, without the engine, whose time for each column grows
 * with their number. Threads decode a unit's columns side by side. */
#pragma once

#include "engine/direct.h"
#include "engine/tabular_scan.h"

/* Some columns of a unit, which is a row group or a batch. */
typedef struct {
    size_t unit, first, end;
    uint64_t most_rows;
    Arena *arena;          /* for the cells */
    _Atomic int64_t *room; /* the bytes that all slices of the unit may yet take */
    Values *out;           /* for each column of the file */
} ColumnSlice;

/* It works on the files that its format's scan opens. */
typedef struct DirectFormat {
    /* Whether each unit can be decoded so, within that many bytes. */
    Status (*fits)(const TabularFile *file, Access *access, uint64_t bytes, bool *out, Error *err);
    size_t (*count_units)(const OpenFile *file);
    Status (*decode)(const OpenFile *file, ColumnSlice slice, Error *err);
    bool knows_rows; /* those of a TabularFile are no estimate */
} DirectFormat;

/* Before binding: notes whether the statement gives just the rows of one call. */
Status tabular_direct_expect(Session *session, const json_t *statement, Error *err);
/* While binding: if it takes the call, it sets call->sql to a query that is never run. */
Status tabular_direct_offer(TabularCall *call, Error *err);
/* After binding: the rows of the call that it took, or NULL. Takes no call from then on. */
Direct *tabular_direct_take(Session *session);
