/* inserts.h: the rows of a .sql file. Whoever can write the watch folder wrote it, so it is read as
 * data and never run: INSERT INTO table (column, ...) VALUES (literal, ...), ...; and nothing else.
 */
#pragma once

#include "format/text/records.h"

/* Appends the rows as JSON. A NUL follows the text. `name` is "database.table", normalized. */
Status inserts_to_rows(Span text, const char *name, Buffer *out, Error *err);
