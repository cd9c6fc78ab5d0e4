/* sql.h: AnyLog's `sql` command: its dialect, its output casts and its record of queries. */
#pragma once

#include "engine/token.h"
#include "ingest/command.h"

typedef struct {
    Command *command;
    Query *query;
    const char *database;
    Database *store;
    const char *includes; /* more tables to read, as " UNION ALL ..." */
    const char *zone;     /* in which times are shown */
    const char *given, *rewritten;
    json_t *casts; /* for each selected item an array of [name, argument], or null for a star */
} Sql;

/* sql.c. Runs text in the store's dialect. The first row names the columns; the command keeps them.
 */
Status sql_execute(Sql *sql, const char *text, json_t **rows, Error *err);

/* rewrite.c. Sets `rewritten` and `casts`. */
Status sql_rewrite(Sql *sql, Error *err);
/* Gives an item's expression, and adds its output casts, which end it but for its alias. Any other
 * cast is SQL's. */
Span split_casts(Command *command, Span item, json_t *casts, Span *alias);

/* casts.c */
#define CASTS "int str float ljust rjust format datetime timezone timediff"
/* Shows times in the zone, and applies the casts. */
Status casts_apply(Sql *sql, json_t *rows, Error *err);

/* profile.c */
void profile_query(const Sql *sql, Status outcome, size_t rows, int64_t micros);
