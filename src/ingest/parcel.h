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
    size_t bytes;
} Parcel;

/* Checks rows, and borrows their text, which a NUL follows. Columns among the keys of `texts`,
 * which may be NULL, are text whatever they hold. */
Status parcel_add(Parcel *parcel, const char *database, const char *table, Span text,
                  const json_t *texts, Error *err);
/* It can be tried again after a failure. */
Status parcel_commit(Parcel *parcel, Span origin, Error *err);
void parcel_clear(Parcel *parcel);
void parcel_free(Parcel *parcel);

/* A copy in the parcel's arena with a NUL after it; `at` is NULL when out of memory. */
Span parcel_keep(Parcel *parcel, const void *bytes, size_t size);

/* aggregation.c */
/* Adds the summaries of an entry of rows, and changes its kind if its table stores none. */
Status aggregations_add(Parcel *parcel, JournalEntry *rows, Error *err);
/* Once the parcel is in the journal. */
void aggregations_count(const Parcel *parcel);
void aggregations_free(Ingest *ingest);
