/* ipc_reader.h: Arrow IPC files and streams, from untrusted bytes. Every array that it gives has
 * been checked, so that any offset, index or view in a valid row may be followed, and text is
 * UTF-8.
 */
#pragma once

#include "store/source.h"
#include "wire/ipc_schema.h"

typedef struct IpcReader IpcReader;

typedef enum {
    IPC_SKIP,
    IPC_LOAD,
    /* Like IPC_LOAD, but fixed-width values that lie in the file as they would in memory are not
     * read. Their buffer is NULL, and the array's private_data points to their uint64_t offset. */
    IPC_LOCATE,
} IpcNeed;

/* Reads the schema. *out borrows the source and dies with arena. */
Status ipc_reader_open(Source *source, Arena *arena, IpcReader **out, Error *err);
/* A struct with a child for each column. Each ArrowSchema in it is an IpcField. */
const ArrowSchema *ipc_reader_schema(const IpcReader *reader);

/* Finds the batches, and reads the dictionaries of the needed columns. `needs` has an item for each
 * column. Call once; afterwards threads may share the reader. */
Status ipc_reader_prepare(IpcReader *reader, const IpcNeed *needs, size_t *batch_count, Error *err);
/* A struct whose skipped children are NULL, and in which no array has an offset. It dies with
 * arena. `needs` may skip more columns than were prepared. */
Status ipc_reader_batch(const IpcReader *reader, size_t index, const IpcNeed *needs, Codecs *codecs,
                        Arena *arena, ArrowArray *out, Error *err);
