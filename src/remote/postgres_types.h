/* postgres_types.h: PostgreSQL's types as columns, and their binary form as cells. */
#pragma once

#include "base/cursor.h"
#include "remote/database.h"

/* Takes the type's OID and modifier. A type that has no equal here is selected as text. */
Status postgres_add_column(Database *database, const char *name, unsigned oid, int modifier,
                           Error *err);
/* Reads a length, and a value of that many bytes. */
Status postgres_add_value(Cells *cells, Cursor *from, Error *err);
