/* path_columns.h: columns that come from a dataset's path: key=value folders, and the path itself.
 */
#pragma once

#include "scan/collection.h"

enum { MAX_PATH_COLUMNS = 64 };

typedef struct {
    const char *key, *value;
    size_t key_length, value_length;
} KeyFolder;

/* The next key=value folder at or after *at. The last name is the dataset's own. */
bool key_folder_next(const char **at, KeyFolder *out);
bool key_folder_is_null(KeyFolder folder);
/* Whether its value is neither an integer nor NULL. */
bool key_folder_is_text(KeyFolder folder);

/* Fills collection->columns: the table's, then these. A folder's key gives way to a variable. */
Status path_columns_add(Collection *collection, Error *err);
/* The one cell of such a column for a member. It dies with arena or the collection. */
Status path_column_read(const Collection *collection, size_t member, size_t column, Arena *arena,
                        Values *out, Error *err);
