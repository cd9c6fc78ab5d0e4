/* lend.h: the engine's vectors as Arrow arrays, without a copy but of text. */
#pragma once

#include <duckdb.h>
#include <stdbool.h>

#include "wire/arrow.h"

/* Takes a flat chunk if each of its columns is text or is laid out alike in both; otherwise false,
 * and it is untouched. */
bool chunk_lend(duckdb_data_chunk chunk, ArrowArray *out);
/* About what its rows take as Arrow. */
size_t chunk_bytes(duckdb_data_chunk chunk);
