/* json_form.h: the body of a query request. Its JSON form becomes SQL in the users' dialect, so it
 * is authorized, pruned and run as any statement is. Messages name the key that is wrong. */
#pragma once

#include "query/output/output.h"

/* Appends the statement: the body's `sql`, or its JSON form compiled. */
Status json_form_statement(json_t *body, const Settings *settings, Buffer *sql, Error *err);
/* Reads its `output`; leaves both alone if there is none. *options is borrowed from the body. */
Status json_form_output(json_t *body, const Writer **writer, json_t **options, Error *err);
/* Appends the call that reads files of a kind ("netcdf"), given {paths, ...}. */
Status json_form_files(const char *kind, json_t *source, Buffer *sql, Error *err);
