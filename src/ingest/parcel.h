/* parcel.h: rows on their way into the journal, which takes all of a parcel or none. */
#pragma once

#include "ingest/internal.h"

typedef enum { SENT_STREAMING, SENT_AS_FILE, SENT_ARCHIVED_FILE } Sending;

/* Set the first members, and zero the rest. */
typedef struct {
    Ingest *ingest;
    Sending sending;
    const Rules *rules; /* NULL for a sender that may fill any database */
    Arena arena;
    Buffer entries;  /* of JournalEntry */
    Buffer readings; /* see aggregation.c */
    Buffer shape;
    Map new_tables; /* which have no stream until the parcel is in the journal */
    size_t bytes;
} Parcel;

/* Checks rows, and borrows their text, which a NUL follows. Columns among the keys of `texts`,
 * which may be NULL, are text whatever they hold. */
Status parcel_add(Parcel *parcel, const char *database, const char *table, Span text,
                  const json_t *texts, Error *err);
/* The same for rows of Pharos's own, which need no grant and no archive. */
Status parcel_add_own(Parcel *parcel, const char *name, Span text, const json_t *texts, Error *err);
uint64_t parcel_rows(const Parcel *parcel);
/* It can be tried again after a failure. */
Status parcel_commit(Parcel *parcel, Span origin, Error *err);
void parcel_clear(Parcel *parcel);
void parcel_free(Parcel *parcel);

/* A copy in the parcel's arena with a NUL after it; `at` is NULL when out of memory. */
Span parcel_keep(Parcel *parcel, const void *bytes, size_t size);

/* policy.c. As parcel_add, through the label's policy if it names one. */
Status parcel_add_labelled(Parcel *parcel, const RowsLabel *label, Span text, Error *err);
bool policy_exists(Ingest *ingest, const char *id);

/* tsd_info.c. With update_tsd_info, adds the row that records the file whose rows the parcel holds.
 * ST_EXISTS for a watched file that has been recorded before. */
Status tsd_info_add(Parcel *parcel, RowsLabel *label, Span text, Error *err);

/* aggregation.c */
/* Adds the summaries of an entry of rows, and changes its kind if its table stores none. */
Status aggregations_add(Parcel *parcel, JournalEntry *rows, Error *err);
/* Once the parcel is in the journal. */
void aggregations_count(const Parcel *parcel);
void aggregations_free(Ingest *ingest);
