/* early.h: small queries that run while a statement is planned, so that the scans can prune by
 * their answers. They run in its transaction and over its sources. */
#pragma once

#include "engine/plan.h"

/* In the texts of queries, these stand for the parts. */
#define SIDE_PART "\"pharos#side\""
#define KEY_PART "\"pharos#key\""
#define TEST_PART "\"pharos#test\""

/* SQL that spells a value as SQL, and a test that its type can be spelled so. */
#define LITERAL(value)                                                                        \
    "'CAST(' || coalesce('''' || replace(CAST(" value " AS VARCHAR), '''', '''''') || '''', " \
    "'NULL') || ' AS ' || typeof(" value ") || ')'"
#define HAS_LITERAL(value)                                                                      \
    "(regexp_full_match(typeof(" value "), '[A-Z]*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL[(0-9,)]+|" \
    "VARCHAR|BOOLEAN|DATE|TIME[A-Z_ ]*|INTERVAL') AND "                                         \
    "coalesce(strlen(CAST(" value " AS VARCHAR)), 0) <= 4096)"

typedef struct {
    json_t *side, *key, *test; /* an item of FROM, and two expressions */
} Parts;

typedef struct {
    Session *session;
    Status status; /* of a failure that has ended the transaction */
    Error *err;
    bool runs_parts; /* of the statement, whose predicates so hold for them too */
} Early;

/* Whether the statement reads so many rows that such queries pay, and they are sure to be right. */
bool early_may_gain(const Session *session, const json_t *tree);
/* The tree of a text, which dies with the statement. A NULL text is out of memory. */
Status early_fill_in(Early *early, const char *sql, Parts parts, json_t **out);
/* Both give whether it has run. The caller zeroes *out, and destroys it either way. */
bool early_query(Early *early, const char *sql, duckdb_result *out);
/* With pruning and reductions. Only a reduced query is sure to meet the same rows as the statement.
 */
bool early_run(Early *early, const json_t *tree, bool must_reduce, duckdb_result *out);
/* As text, which dies with the statement. NULL if there is none. */
const char *early_first_cell(Early *early, duckdb_result *result);
/* Starts the transaction anew after a failure, since the statement itself may never meet the row
 * that failed. It must then be prepared again. */
Status early_end(Early *early);
