/* twins.h: columns whose names differ only by case, which the engine takes for one. Each is offered
 * with a suffix that spells out its case, and the statement's names are given the same. */
#pragma once

#include "engine/internal.h"

/* NULL when out of memory. */
char *twin_name(const char *name, Arena *arena);
/* Takes every suffix out of a name or a message; false if it had none. */
bool twins_strip(char *text);

/* Notes a twin of an alias, or in a source that is no array. Borrows the name until the statement
 * ends. */
Status twins_offer(Session *session, const char *name, Error *err);
/* Notes the aliases that share a result, an ORDER BY or a UNION BY NAME with a column, which may be
 * their twin. Offers those in such a union that are twins of each other. */
Status twins_note_aliases(Session *session, json_t *statement, Error *err);
/* Renames the columns of stored tables that have a rival. The statement changes if it offers any.
 */
Status twins_mark_stored(Session *session, json_t *statement, Error *err);
/* Whether one of those aliases is this name in another case. */
bool twins_has_rival(const Session *session, const char *name);
/* The parser takes GROUP BY lat, Lat for one key. Appends the statement with a suffix on each later
 * spelling, to be parsed and then stripped; or nothing, if it has no such keys. */
void twins_mark_keys(const char *sql, Buffer *out);

bool twins_are_offered(const Session *session);
/* Prepares the statement with its twins renamed, and sets *sql to that text. *out is the caller's
 * to destroy, also on failure. */
Status twins_prepare(Session *session, const char **sql, duckdb_prepared_statement *out,
                     Error *err);
/* Replaces the engine's message about a missing column with a better one, if there is any. */
void explain_missing_column(const Session *session, Error *err);
