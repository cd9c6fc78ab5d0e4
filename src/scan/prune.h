/* prune.h: ruling out members by their summaries and paths, without opening them. */
#pragma once

#include "scan/collection.h"
#include "scan/predicate.h"

/* Sets a flag for each member that has rows, belongs to this process and may satisfy the predicate,
 * which may be NULL. */
Status prune_collection(const Collection *collection, const Predicate *predicate, Arena *arena,
                        uint8_t **alive, Error *err);
