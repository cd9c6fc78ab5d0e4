/* handlers.h: the handler of each route, by the file that holds it. */
#pragma once

#include "server/internal.h"

/* queries.c */
Handler handle_query, handle_parse_query, handle_query_metrics, handle_query_progress,
    handle_running_queries, handle_cancel_query;
/* explain.c */
Handler handle_explain, handle_explain_analyze;
/* schemas.c */
Handler handle_table_schema, handle_default_schema, handle_default_columns, handle_dataset_schema,
    handle_tables_with_schema;
/* tables.c */
Handler handle_tables, handle_catalogs, handle_default_table, handle_table_config,
    handle_table_extensions, handle_functions, handle_table_functions;
/* admin.c */
Handler handle_admin_check, handle_users, handle_roles, handle_external_table, handle_logical_table,
    handle_drop_table, handle_config_notice, handle_change_extensions, handle_crawlers,
    handle_crawler, handle_define_crawler, handle_run_crawler, handle_drop_crawler;
/* datasets.c */
Handler handle_list_datasets, handle_dataset_paths, handle_dataset_count, handle_download,
    handle_delete, handle_delete_file, handle_storage;
/* uploads.c */
Handler admit_upload, handle_upload, admit_form_upload, handle_form_upload, handle_begin_upload,
    admit_part, handle_part, handle_complete_upload, handle_abort_upload;
/* monitor.c */
Handler handle_health, handle_info, handle_prometheus;
/* node.c */
Handler admit_rows, handle_rows, handle_message, handle_command;
bool request_has_command(const Request *request), request_has_message(const Request *request);
/* openapi.c */
Handler handle_openapi;
/* pages.c */
Handler handle_viewer, handle_admin_page, handle_mcp;
/* app.c */
Handler handle_home, handle_asset;

/* Refuses a path that the routes for files must not touch. */
Status path_check(const char *path, Error *err);
Status table_not_found(const char *name, Error *err);
/* Its `kind` in browse_tables, or NULL if the caller sees no such table in the default schema. */
const char *table_kind(Request *request, const char *name);
/* The tables of the default schema that the caller may read, as browse_tables gives them. */
Status public_tables(Request *request, json_t **out, Error *err);
/* Replies with what one of browse.h's functions lists. */
Status reply_listing(Request *request, Status (*list)(Query *, json_t **, Error *), Error *err);
