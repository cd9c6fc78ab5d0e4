/* sort.h: putting entries in the order of strcmp. */
#pragma once

#include "store/store.h"

/* Copies the entries, sorted by path, into `arena`. Keeps one for each path, since a listing may
 * repeat a name if its folder changes meanwhile. */
Status entries_sort(const Entry *items, size_t count, Arena *arena, EntryList *out, Error *err);
