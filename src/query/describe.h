/* describe.h: answers that are made from JSON or from a query's columns, as the engine's SQL. */
#pragma once

#include "query/internal.h"

/* Appends a query that gives an array of objects as rows. `columns` has commas between its items,
 * each a name and, unless it is text, a type: "name,count UBIGINT". Lists and objects become JSON
 * text. */
Status rows_query(const char *columns, const json_t *rows, Buffer *out, Error *err);
/* Makes those rows the query's result. */
Status query_answer_rows(Query *query, const char *columns, const json_t *rows, Error *err);

/* The columns of `sql`, which is in the engine's dialect, as {column_name, data_type, is_nullable}.
 * *out lasts until query_close. */
Status query_columns(Query *query, const char *sql, json_t **out, Error *err);
Status describe_query(Query *query, const char *sql, Buffer *out, Error *err);
/* If the statement is going to be run, this may read the rows and write only the answer. */
Status summarize_query(Query *query, const char *sql, bool is_run, Buffer *out, Error *err);
