/* path_columns.h: columns that come from a dataset's path: key=value folders, and the path itself.
 */
#pragma once

#include "scan/collection.h"

/* Fills collection->columns: the table's, then these. A folder's key gives way to a variable. */
Status path_columns_add(Collection *collection, Error *err);
/* The one cell of such a column for a member. It dies with arena or the collection. */
Status path_column_read(const Collection *collection, size_t member, size_t column, Arena *arena,
                        Values *out, Error *err);
