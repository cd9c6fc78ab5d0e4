/* undo.h: taking back a write of many steps: at once if it fails, and at the next start if the
 * process is killed. */
#pragma once

#include <limits.h>

#include "store/store.h"

typedef struct {
    Store *store;
    /* Texts that each end in a NUL: the endpoint, an absolute path or URL, the id of an upload in
     * parts to it, and the names of files below it. The first and the third may be empty. */
    Buffer steps;
    char note[PATH_MAX]; /* the file in the scratch folder that holds them, or "" */
} Undo;

/* Call before the first step. `path` is normal. Call undo_end also on failure. */
Status undo_begin(Access *access, const char *path, const char *upload, const char *const *names,
                  size_t count, Undo *out, Error *err);
/* The write stands if the result is ST_OK, which needs that outcome. */
Status undo_end(Undo *undo, Status outcome, Error *err);
/* Takes back the writes that a killed process has noted in its scratch folder. A LeftoversUndo. */
void undo_noted(void *store, const char *scratch);
