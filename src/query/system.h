/* system.h: the tables of beacon.system and information_schema, which are the admin's. */
#pragma once

#include "query/internal.h"

bool system_has_schema(const char *schema);
/* Appends a table's rows as they stand now, as a query in the engine's dialect. */
Status system_query(Query *query, const char *schema, const char *name, Buffer *out, Error *err);
/* Appends {catalog, schema, name, table_type, kind} for each; false when out of memory. */
bool system_list(json_t *list);
/* The rows of SHOW COLUMNS for one table, until query_close. */
Status system_columns(Query *query, const char *schema, const char *name, json_t **out, Error *err);
