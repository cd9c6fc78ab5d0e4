/* ingest.h: streams of rows into tables, with AnyLog's interface. Thread-safe.
 *
 * Rows are checked, written to the journal and acknowledged. They then wait in their table's buffer
 * until a threshold, a query or a command has them loaded. */
#pragma once

#include "format/text/records.h"
#include "query/query.h"

typedef struct Ingest Ingest;

/* What the server does for ingestion. */
typedef struct {
    const char *address; /* "host:port" */
    /* Serves the same routes at one more address. A NULL host means every interface. */
    Status (*listen)(void *context, const char *host, unsigned port, Error *err);
    void *context;
} IngestHost;

/* Recovers the journal, restores the settings and runs the start-up script. Borrows the lake. Stop
 * *out also on failure. */
Status ingest_start(Lake *lake, const IngestHost *host, Ingest **out, Error *err);
/* Loads what it can, and leaves the rest in the journal. Accepts NULL. */
void ingest_stop(Ingest *ingest);

enum { HASH_DIGITS = 32 };

/* What a request's headers or a file's name say of its rows. "" stands for what they leave out. */
typedef struct {
    const char *database, *table, *source, *policy;
    char hash[HASH_DIGITS + 1]; /* is filled in if the rows are recorded as a file */
} RowsLabel;

/* These two store all of the rows, or none. A NUL follows the text. ST_LIMIT and ST_IO mean that
 * the same request may succeed later. */
Status ingest_put(Ingest *ingest, const Caller *caller, RowsLabel *label, bool is_streaming,
                  Span text, Error *err);
Status ingest_post(Ingest *ingest, const Caller *caller, const char *topic, Span text, Error *err);
/* Whether the caller may send rows to any database, for refusing a large body before it comes. */
Status ingest_admit(Ingest *ingest, const Caller *caller, Error *err);

/* Runs a command for the query's caller, and appends its output. */
Status ingest_command(Ingest *ingest, Query *query, const char *text, bool may_change, Buffer *out,
                      Error *err);

/* The main function of a helper process, which serves its parent on standard input. */
int ingest_helper_main(void);
