/* ipc_writer.h: Arrow IPC, as a stream or a file, from the structs of the C data interface.
 *
 * The output is what ipc_write_start appends, then the bytes that ipc_write_batch gives for each
 * batch, then what ipc_write_end appends. Batches may be encoded ahead, on any threads. */
#pragma once

#include "codec/codec.h"
#include "wire/arrow.h"

typedef struct IpcWriter IpcWriter;

typedef struct {
    bool is_file;       /* with a footer, for random access */
    bool is_compressed; /* each buffer with ZSTD */
} IpcOptions;

/* One encoded record batch. Zero-initialise to start; reuse it to keep its memory. */
typedef struct {
    Buffer dictionaries, records; /* framed messages */
    Buffer scratch;
    Codecs codecs;
} IpcBatch;

void ipc_batch_free(IpcBatch *batch);

/* `schema` is a struct with a child for each column, and is borrowed until ipc_writer_destroy. Its
 * metadata and that of its fields are written too. */
Status ipc_writer_create(const ArrowSchema *schema, IpcOptions options, IpcWriter **out,
                         Error *err);
/* Accepts NULL. */
void ipc_writer_destroy(IpcWriter *writer);

Status ipc_write_start(IpcWriter *writer, Buffer *out, Error *err);
/* Joins any number of struct arrays into one record batch, replacing what `batch` held. They must
 * have equal dictionaries, as the engine's do. Thread-safe. */
Status ipc_encode(const IpcWriter *writer, const ArrowArray *arrays, size_t count, IpcBatch *batch,
                  Error *err);
/* Takes an encoded batch as the next in the output. Send batch->dictionaries, which this empties
 * if they have been sent before, and then batch->records. */
Status ipc_write_batch(IpcWriter *writer, IpcBatch *batch, Error *err);
Status ipc_write_end(IpcWriter *writer, Buffer *out, Error *err);

/* About the bytes that an array adds to a batch before compression. */
size_t ipc_encoded_size(const IpcWriter *writer, const ArrowArray *array);
