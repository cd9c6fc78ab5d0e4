/* unchanged.h: whether what was listed is still there, for readers that hold no Source of it. */
#pragma once

#include "store/store.h"

/* Fails unless the file has the version that was listed. A folder goes by its marker, which is one
 * of `markers`; that may be NULL for a file. */
Status store_check_unchanged(Access *access, const Entry *entry, const char *const *markers,
                             Error *err);
