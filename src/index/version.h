/* version.h: whether a record still describes its dataset. */
#pragma once

#include "format/folder_version.h"
#include "index/segment.h"

bool record_is_current(const Record *record, Access *access, const Entry *entry);

/* The time from which a write to this file, listed at `listed`, is sure to change its version.
 * A file read earlier could be rewritten within the same tick of the file system's clock. */
int64_t version_settles(const Entry *entry, int64_t listed);
/* Waits until that time, unless cancelled. */
Status version_await(const Access *access, int64_t settled, Error *err);
