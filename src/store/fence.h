/* fence.h: opening local files without following a link out of the root. */
#pragma once

#include "store/backend.h"

/* Like open(2) on a normal path, with EXDEV for one that the request may not follow. */
int fence_open(const Access *access, const char *path, int flags);
/* Turns an errno of fence_open, or of a call on what it opened, into a message. */
Status fence_error(int number, Error *err);
