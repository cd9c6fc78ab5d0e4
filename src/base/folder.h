/* folder.h: local folders of the program's own. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* Makes a folder and any that are missing above it. The message leaves the path to the caller. */
Status folder_make(const char *path, Error *err);
/* Removes it with all that it holds, as far as it can. */
void folder_remove(const char *path);

/* A new path in `parent` for this process's scratch files; NULL when out of memory. First removes
 * those that killed processes have left there. */
char *folder_for_scratch(const char *parent, Arena *arena);
/* Has a file that lies elsewhere removed with such a folder, and those whose names begin with its
 * own, as libraries name their drafts. */
void folder_note_stray(const char *scratch, const char *file);
