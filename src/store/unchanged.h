/* unchanged.h: whether what was listed is still there, for readers that hold no Source of it. */
#pragma once

#include <limits.h>

#include "store/store.h"

/* Fails unless the file has the version that was listed. A folder goes by its marker, which is one
 * of `markers`; that may be NULL for a file. */
Status store_check_unchanged(Access *access, const Entry *entry, const char *const *markers,
                             Error *err);

/* A folder whose files are read one by one, as they were at some moment. Listing it would cost too
 * much, so each file is judged by the time at which it was last touched. Others may be added. */
typedef struct {
    const char *path;
    int64_t since;
    uint64_t identity; /* of a local folder: one that is renamed into its place has old files */
} Snapshot;

/* One thread's last finding of a folder that was not there, whose files need no look. Start empty.
 */
typedef struct {
    char folder[PATH_MAX]; /* with its slash */
} Gap;

/* Borrows `path`. `since` is nanoseconds since 1970. */
Status snapshot_take(const Access *access, const char *path, int64_t since, Snapshot *out,
                     Error *err);
/* store_read and store_stat for a file below it, which fail if that has been written since or, on
 * disk, if it may have been removed since, or is a link to nothing. */
Status snapshot_read(Access *access, const Snapshot *snapshot, Gap *gap, const char *path,
                     uint64_t limit, Buffer *out, Error *err);
Status snapshot_stat(Access *access, const Snapshot *snapshot, const char *path, Arena *arena,
                     Entry *out, Error *err);
/* Call after reading, and before the bytes are trusted. */
Status snapshot_check(const Access *access, const Snapshot *snapshot, Error *err);
