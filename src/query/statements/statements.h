/* statements.h: one function for each kind of statement. Each reads what follows its first words,
 * and leaves its result, if it has one, in the query. */
#pragma once

#include "query/statements/parser.h"

Status statement_run(Query *query, const char *sql, Error *err);
/* ST_UNSUPPORTED unless the text is a single query. */
Status statement_check_query(const char *sql, Error *err);
bool statement_is_query(Token first);

typedef Status Statement(Parser *parser, Error *err);

/* tables.c */
Statement create_external_table, create_view, create_materialized_view, create_table, drop_table,
    drop_view, refresh_table;
/* managed.c */
Statement insert_rows, update_rows, delete_rows, alter_table, create_index, drop_index,
    show_indexes;
/* accounts.c */
Statement create_user, drop_user, create_role, drop_role, grant_role, revoke_role, grant_read,
    deny_read, revoke_read;
/* secrets.c */
Statement create_secret, create_persistent_secret, drop_secret, show_secrets;
/* attach.c */
Statement attach_catalog, detach_catalog;
/* crawlers.c */
Statement create_crawler, run_crawler, drop_crawler, show_crawlers;
/* copy.c */
Statement copy_to;
/* copy_bundle.c */
Status copy_to_bundle(Query *query, const char *select, const Packer *packer, const char *path,
                      json_t *options, Error *err);

/* Checks that a table which is not stored yet can be queried. */
Status table_try(Query *query, json_t *table, Error *err);
/* Lists a crawled table's files again. */
Status crawled_table_refresh(Query *query, json_t *table, Error *err);

/* Stores a record in a transaction of its own. */
typedef enum { PUT_NEW, PUT_IF_ABSENT, PUT_ANYWAY } PutMode;
Status record_store(Query *query, RecordKind kind, json_t *record, PutMode mode, Error *err);
/* Reads [IF EXISTS] name to the end of the statement, and removes that record. */
Status record_drop(Parser *parser, RecordKind kind, Error *err);
PutMode put_mode(Parser *parser);

/* Runs the engine's SQL, which writes rows, and frees the buffer. `count` may be NULL. */
Status write_rows(Query *query, Buffer *sql, Status made, uint64_t *count, Error *err);
Status answer_count(Query *query, uint64_t count, Error *err);
/* Appends `before`, then the engine's name for a managed table. */
void write_table_name(Buffer *sql, const char *before, const char *name);
