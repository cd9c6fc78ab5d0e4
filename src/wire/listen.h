/* listen.h: a TCP port of our own. */
#pragma once

#include "base/error.h"

/* A listening socket that never blocks, at the first of the host's addresses that takes it.
 * ST_INVALID if the host is unknown. The message gives only the cause. */
Status listen_on(const char *host, unsigned port, int *out, Error *err);
