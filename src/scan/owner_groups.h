/* owner_groups.h: reducing ragged rows to a partial group for each owner. No key is looked up: the
 * engine merges the groups. */
#pragma once

#include "scan/groups.h"

/* For a block with one axis whose owners settle all keys, and a reduction without quantiles. */
Status owner_groups_take(const Reduction *reduction, GroupTable *table, Block *block, Error *err);
