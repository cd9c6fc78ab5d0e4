/* update.h: reading the datasets that lack a current record, and storing what is learnt. */
#pragma once

#include "index/internal.h"

typedef struct {
    const Index *index;
    Access *access;
    Pool *pool;
    /* What the folders were listed by: records under it whose files are gone are forgotten.
     * NULL if they hold only some of their entries. */
    const char *pattern;
    bool force;
    uint64_t most_files; /* to read */
    IndexProgress *progress;
} Update;

/* What was read before a failure or cancellation is kept. */
Status update_folders(const Update *update, Folder *const *folders, size_t count, Error *err);
/* Lists update->pattern, updates all that it names, and removes the schemas that no record needs.
 */
Status update_all(const Update *update, Error *err);
