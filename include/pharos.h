/* pharos.h: SQL over scientific files, into Arrow. Link with -lpharos.
 *
 * A function that returns int gives 0 on success. Otherwise it fills *error with the message that
 * `pharos query` would print. Text is UTF-8. Handles and streams may be closed in any order, and
 * arrays outlive them all. */
#ifndef PHAROS_H
#define PHAROS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* From the Arrow C stream interface; take its definition from your Arrow library. */
struct ArrowArrayStream;

typedef struct {
    char message[2048];
} PharosError;

/* A datasets root. Thread-safe. */
typedef struct Pharos Pharos;
/* One statement. One thread at a time, except for pharos_cancel. */
typedef struct PharosQuery PharosQuery;

/* `root` is a folder or a bucket's URL. `settings` is NULL, or names and values in turn and then
 * NULL, such as {"worker_threads", "4", NULL}. They override the environment. */
int pharos_open(const char *root, const char *const *settings, Pharos **out, PharosError *error);
/* Accepts NULL. */
void pharos_close(Pharos *pharos);

/* Runs nothing yet. Follow it with one of the next four functions, once. */
int pharos_query(Pharos *pharos, const char *sql, PharosQuery **out, PharosError *error);

/* Starts the statement. One that returns nothing gives a stream with no columns. */
int pharos_stream(PharosQuery *query, struct ArrowArrayStream *out, PharosError *error);
/* Gives the columns and no rows. A variable's text attributes are its field's metadata. */
int pharos_describe(PharosQuery *query, struct ArrowArrayStream *out, PharosError *error);
/* Cuts a query into work units of about `rows` rows before filtering, one a line. Together they
 * give each of its rows once. *out is borrowed until pharos_query_close. */
int pharos_units(PharosQuery *query, uint64_t rows, const char **out, PharosError *error);
/* Starts one unit of the same SQL, on any machine that sees the same files. */
int pharos_stream_unit(PharosQuery *query, const char *unit, struct ArrowArrayStream *out,
                       PharosError *error);

/* What skip_errors has left out so far, one "path: cause" a line. Borrowed until the next call. */
const char *pharos_skipped(PharosQuery *query);
/* From any thread. */
void pharos_cancel(PharosQuery *query);
/* Accepts NULL. */
void pharos_query_close(PharosQuery *query);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
