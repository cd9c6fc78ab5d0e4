/* relay.h: only one process can hold the catalog, so the command line hands statements that need
 * it to the server. They meet at a socket beside the catalog, which only its owner may open. */
#pragma once

#include "query/internal.h"

typedef struct Relay Relay;

Status relay_start(Lake *lake, Relay **out, Error *err);
/* Cancels what is running. Accepts NULL. */
void relay_stop(Relay *relay);

bool relay_is_listening(const Lake *lake);
/* The server's persistent secrets, for the caller to release; NULL if no server answers. */
json_t *relay_secrets(const Lake *lake);
/* Runs a command of ingestion on the server whose catalog is in that folder. */
Status relay_command(const char *tables, const char *text, Buffer *out, Error *err);
/* Runs a statement on the server as the admin. If it has a result, appends the engine's SQL that
 * reads it, which is good until query_close. */
Status relay_run(Query *query, const char *sql, Buffer *out, Error *err);
