/* load.h: entries of the journal into their table, exactly once. The position of the last one
 * commits with the rows, and entries up to the stored position are passed over. */
#pragma once

#include "ingest/database.h"
#include "ingest/journal.h"

/* Entries of one kind for one table, in the order of their positions. */
typedef struct {
    uint64_t journal;
    const char *name; /* "database.table" */
    bool may_create;
    size_t count;
    const uint64_t *positions;
    Span bytes; /* as journal_read gives them */
    /* For the embedded store, whose ledger has no index: the table's row there, counted from 1, or
     * 0. It is only a hint, which a load checks and updates. */
    int64_t *ledger_row;
} Load;

/* ST_INVALID if the table refuses them. After any failure it is safe to try again. */
Status load_rows(Database *database, const Load *load, Error *err);
