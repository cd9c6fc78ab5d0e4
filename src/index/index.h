/* index.h: each file's schema, lengths and value ranges, kept on disk and shared by the server and
 * the command line. It never changes an answer: a record counts only for the version of the file
 * that it was made from, and a damaged one is as good as none. Thread-safe. */
#pragma once

#include "format/format.h"

typedef struct Index Index;

/* Touches nothing on disk until it has something to write. Borrows store and settings. */
Status index_open(const char *folder, Store *store, const Settings *settings, Index **out,
                  Error *err);
/* Accepts NULL. */
void index_close(Index *index);

/* Fills out[i] for each entry that has a current record, and zeroes the rest. Schemas go into
 * `schemas`; lengths and ranges die with arena. */
Status index_lookup(Index *index, Access *access, const Format *format, EntryList entries,
                    SchemaSet *schemas, Arena *arena, Summary *out, Error *err);

typedef struct {
    atomic_uint_fast64_t discovered; /* datasets under the prefix */
    atomic_uint_fast64_t requeued;   /* had a record that is stale, or were forced */
    atomic_uint_fast64_t analyzed, failed;
    atomic_uint_fast64_t pending;  /* still to read; falls as the work goes on */
    atomic_uint_fast64_t segments; /* index files written */
} IndexProgress;

/* Indexes every dataset under `prefix` ("" for all) and forgets those that are gone. */
Status index_analyze(Index *index, Access *access, const char *prefix, bool force,
                     IndexProgress *progress, Error *err);

/* For a server: starts the periodic pass, and makes index_suggest take effect. */
Status index_start_background(Index *index, Error *err);
/* Says that a query had to open these entries, so that they are indexed soon. Never blocks. */
void index_suggest(Index *index, const Format *format, const Entry *entries, size_t count);

typedef enum { FILE_PENDING, FILE_ANALYZED, FILE_FAILED, FILE_STALE, FILE_DELETED } FileState;

typedef struct {
    Entry entry; /* of a deleted file: its path and last size */
    const Format *format;
    FileState state;
    const char *segment; /* the index file that holds its record, or NULL */
    uint64_t epoch;      /* how many times it has been read */
    Summary summary;     /* zeroed unless analyzed */
    int64_t rows;        /* on its own grid; negative if unknown */
    Bytes failure;       /* the cause, if failed */
} FileReport;

/* Tells what is known of each dataset that a path, folder or glob names ("" for all), folder by
 * folder. A report lasts for the call. */
typedef Status FileVisitor(void *context, const FileReport *report, Error *err);
Status index_report(Index *index, Access *access, const char *pattern, FileVisitor *visit,
                    void *context, Error *err);
