/* fuzz.h: the targets of libFuzzer. A target may refuse its input, but must not crash, leak or
 * hang.
 */
#pragma once

#include "format/format.h"
#include "query/query.h"

/* Cuts an input into the files of a folder, or the messages of a call. seeds.py has it too. */
#define FUZZ_SEPARATOR "\n--8<--"

typedef struct {
    const char *name;
    void (*run)(const char *name, Bytes input); /* a NUL follows the input */
} Target;

/* Each list ends with a row that has no name. */
extern const Target array_targets[], table_targets[], request_targets[];

void run_json_rows(const char *name, Bytes input);
void run_sql_rows(const char *name, Bytes input);

/* main.c. All that a run writes lies in one scratch folder. */
extern Settings fuzz_settings;
extern Access fuzz_access; /* over the datasets in that folder */
bool fuzz_owns(const char *path);
/* Ends the run if the harness itself has failed. */
void fuzz_require(Status status, const Error *err);
/* Takes the next part off an input; false at its end. */
bool fuzz_next_part(Bytes *input, Bytes *out);
void fuzz_write_file(const char *path, Bytes contents);
/* Each part is a path, a line end and the contents. */
void fuzz_write_folder(const char *folder, Bytes input);
/* Reads each byte, so that the sanitizer sees one that is out of bounds. */
void fuzz_touch(const void *bytes, size_t size);

/* queries.c. Opens a server's lake on first use. */
Lake *fuzz_lake(void);
/* The super-user's. It is cancelled if it is still open after a second. */
Query *fuzz_query_open(void);
void fuzz_query_close(Query *query);
/* Runs a statement, and takes its first rows. */
void fuzz_statement(const char *sql);

/* fences.c: the one port on loopback that may be reached, if any. */
extern uint16_t fuzz_own_port;
