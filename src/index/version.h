/* version.h: whether a record still describes its dataset. */
#pragma once

#include "index/segment.h"
#include "store/store.h"

/* A folder dataset can change while its marker does not, so its version covers every file in it. */
Status folder_dataset_version(Access *access, const Entry *entry, uint64_t *version,
                              EntryList *files, Arena *arena, Error *err);
bool record_is_current(const Record *record, Access *access, const Entry *entry);

/* The time from which a write to this file, listed at `listed`, is sure to change its version.
 * A file read earlier could be rewritten within the same tick of the file system's clock. */
int64_t version_settles(const Entry *entry, int64_t listed);
/* Waits until that time, unless cancelled. */
Status version_await(const Access *access, int64_t settled, Error *err);
