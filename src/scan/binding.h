/* binding.h: learning the members' schemas with as little reading as possible, and merging them. */
#pragma once

#include "scan/collection.h"

/* Summarises each member that has no schema yet, and fills collection->table. A member that
 * skip_errors leaves out keeps a NULL schema, and has no rows. */
Status binding_merge(Collection *collection, Error *err);
