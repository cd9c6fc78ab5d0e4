/* browse.h: what the catalog holds, as a query's caller may see it, in the shapes of the HTTP API.
 * The caller owns each *out, an array sorted by name. Changes are statements, for query_start. */
#pragma once

#include "query/query.h"

/* The tables that the caller may read: {catalog, schema, name, table_type, kind}. table_type is
 * "BASE TABLE" or "VIEW"; kind is "external", "view", "materialized" or "managed". Only an admin
 * sees schemas other than public. A statement that names any other table is ST_NOT_FOUND. */
Status browse_tables(Query *query, json_t **out, Error *err);

/* {function_name, description, return_type, params: [{name, description, data_type}]} */
Status browse_functions(Query *query, json_t **out, Error *err);
Status browse_table_functions(Query *query, json_t **out, Error *err);

/* The rest are ST_DENIED for a reader. */

/* {name, target_prefix, format_filter, table_naming, detect_partitions, schedule_secs,
 * event_driven, options} */
Status browse_crawlers(Query *query, json_t **out, Error *err);
/* Stores a crawler of that shape, in place of any namesake. Only the first two keys are needed. */
Status crawler_define(Query *query, json_t *given, Error *err);
/* *out is the object {crawler, discovered, created, updated, skipped, failed, skipped_files}. */
Status crawler_run(Query *query, const char *name, json_t **out, Error *err);

/* {username, roles, is_super_user, is_anonymous} */
Status browse_users(Query *query, json_t **out, Error *err);
/* {name, grants, denies}, with rules {privilege, target_type, target_value} */
Status browse_roles(Query *query, json_t **out, Error *err);
