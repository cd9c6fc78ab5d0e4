/* folder.h: local folders of the program's own. */
#pragma once

#include "base/error.h"

/* Makes a folder and any that are missing above it. The message leaves the path to the caller. */
Status folder_make(const char *path, Error *err);
/* Removes it with all that it holds, as far as it can. */
void folder_remove(const char *path);
/* Puts its list of names on disk. The message leaves the path to the caller. */
Status folder_sync(const char *folder, Error *err);
