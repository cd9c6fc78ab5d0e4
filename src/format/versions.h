/* versions.h: where an entry's version alone does not tell that a dataset is unchanged. */
#pragma once

#include "store/store.h"

/* A folder can change while its marker does not, so this version covers every file below it. The
 * list of them dies with arena. */
Status folder_dataset_version(Access *access, const Entry *entry, uint64_t *version,
                              EntryList *files, Arena *arena, Error *err);
/* The time from which a write to this file, listed at `listed`, is sure to change its version.
 * A file read earlier could be rewritten within the same tick of the file system's clock. */
int64_t version_settles(const Entry *entry, int64_t listed);
/* Waits until that time, unless cancelled. */
Status version_await(const Access *access, int64_t settled, Error *err);
