/* arrow_vectors.h: from the checked arrays of the IPC reader to the engine's vectors. */
#pragma once

#include <duckdb.h>

#include "wire/ipc_schema.h"

/* Dictionaries and runs give the type of their values. The caller destroys it; NULL when out of
 * memory. */
duckdb_logical_type arrow_logical_type(const IpcField *field);
/* Whether the engine holds the field's values byte for byte as Arrow does. */
bool arrow_is_native(const IpcField *field);
/* Writes `count` rows from `first` on. Long text is borrowed from the array. */
Status arrow_fill_vector(const IpcField *field, const ArrowArray *array, size_t first, size_t count,
                         Arena *scratch, duckdb_vector vector, Error *err);
