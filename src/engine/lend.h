/* lend.h: the engine's vectors as Arrow arrays, without a copy. */
#pragma once

#include <duckdb.h>
#include <stdbool.h>

#include "wire/arrow.h"

/* Takes a flat chunk if both lay out all of its columns alike; otherwise false, and it is
 * untouched. */
bool chunk_lend(duckdb_data_chunk chunk, ArrowArray *out);
