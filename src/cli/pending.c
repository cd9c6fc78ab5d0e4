/* Lets the program link until these functions are written. Calling one aborts. */
#include <stdlib.h>
#define PENDING(name) __attribute__((weak)) void name(void) { abort(); }
PENDING(dataset_create)
PENDING(dataset_release)
PENDING(field_open)
PENDING(field_read)
PENDING(grid_cells)
PENDING(ragged_open)
PENDING(ragged_rows)
PENDING(range_append)
PENDING(range_include)
PENDING(schema_decode)
PENDING(schema_set_create)
PENDING(schema_set_destroy)
PENDING(session_column_attributes)
PENDING(summary_of)
PENDING(table_merge)
