/* leftovers.h: what a killed process leaves is removed by the next. Its scratch folder holds notes
 * of what it has begun elsewhere. */
#pragma once

#include <limits.h>

#include "base/arena.h"

/* A new path in `parent` for this process's scratch folder; NULL when out of memory. */
char *leftovers_name_scratch(const char *parent, Arena *arena);

/* A new hidden path beside `target`, for a draft of it. */
void leftovers_name_draft(const char *target, char out[PATH_MAX]);
/* Has such a file or folder removed with the scratch folder, and those whose names begin with its
 * own, as libraries name their drafts. `base` is the absolute path that a relative `draft` starts
 * from. With no scratch folder, both do nothing. */
void leftovers_note(const char *scratch, const char *base, const char *draft);
void leftovers_forget(const char *scratch, const char *draft);

/* Acts on the notes that higher layers keep in a scratch folder. */
typedef void LeftoversUndo(void *context, const char *scratch);
/* Removes a scratch folder that is no longer in use, and all that it notes. */
void leftovers_remove(const char *scratch, LeftoversUndo *undo, void *context);
/* The same for each in `parent` whose process has died. */
void leftovers_remove_orphans(const char *parent, LeftoversUndo *undo, void *context);
