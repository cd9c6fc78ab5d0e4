/* prune.h: ruling out members by their summaries and paths, without opening them. */
#pragma once

#include "scan/collection.h"
#include "scan/predicate.h"

/* Clears alive[member] where no row of it can satisfy the predicate. */
Status prune_members(const Collection *collection, const Predicate *predicate, uint8_t *alive,
                     Error *err);
