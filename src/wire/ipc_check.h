/* ipc_check.h: checks the contents of an array whose buffers are known to be long enough for its
 * rows, and whose children have been checked. Only for ipc_arrays.c. */
#pragma once

#include "wire/ipc_schema.h"

/* `sizes` has the bytes of each buffer. */
Status ipc_check_array(const IpcField *field, const ArrowArray *array, const int64_t *sizes,
                       Error *err);
