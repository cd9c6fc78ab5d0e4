/* external.h: tables over files, as queries over read_<format>().
 * The record is {name, kind: "external", file_type, location, options, partitions, columns}, where
 * partitions is a list of names and columns one of [name, type]. A crawler's tables also have
 * {crawler, listing}. */
#pragma once

#include "catalog/catalog.h"

/* Appends the table's query in the users' dialect, checking its file type and options. */
Status external_query(json_t *table, Buffer *sql, Error *err);
/* Appends FROM and the call that reads a foreign table. Takes the argument. */
void external_write_foreign(Buffer *sql, json_t *argument);
/* The files that a table function such as "read_netcdf" takes from a folder; NULL if it is none. */
const Selector *reader_selector(const char *function);

/* An option that is true, 1, yes or on, or their opposites. Leaves *out alone if it is absent. */
Status option_flag(const json_t *options, const char *key, bool *out, Error *err);
/* The items of a comma-separated option, without spaces around them; NULL when out of memory. */
json_t *option_list(const char *text);
