/* file.h: whole reads and writes of the program's own files. Messages leave the name to the caller.
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

/* At the file's position, so it may be a pipe. */
Status file_write_all(int file, const void *bytes, size_t size, Error *err);
Status file_write_at(int file, const void *bytes, size_t size, uint64_t offset, Error *err);
Status file_read_all(int file, void *out, size_t size, uint64_t offset, Error *err);
/* Both append all of a file. ST_INVALID if it has more than `limit` bytes or cannot be opened, but
 * ST_NOT_FOUND if it is not there. */
Status file_load(int file, uint64_t limit, Buffer *out, Error *err);
Status path_load(const char *path, uint64_t limit, Buffer *out, Error *err);
