/* discover.h: finding the datasets of every format at once. */
#pragma once

#include "format/format.h"

/* Like store_glob, with the selectors of all formats and any `more_extensions` (or NULL). */
Status formats_glob(Access *access, const char *pattern, const char *const *more_extensions,
                    Arena *arena, EntryList *out, Error *err);
/* By its name and, where that does not tell, by its marker or first bytes. NULL if there is none.
 */
const Format *format_of_entry(Access *access, const Entry *entry);
