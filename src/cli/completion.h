/* completion.h: what may follow in a statement that is being typed. */
#pragma once

#include "cli/client.h"

/* The paths, or else the keywords, tables and columns, that begin like the word before the cursor.
 * Gives an array of strings for the caller to release, and that word's length. */
json_t *completions_at(Client *client, const char *sql, size_t cursor, size_t *typed);
