/* chunks.h: reading a box from chunked or contiguous storage, for every format. */
#pragma once

#include "array/dataset.h"

/* The largest chunk, decoded, that a file may declare. */
#define MAX_CHUNK_BYTES (UINT64_C(4) << 30)

enum { FETCH_BATCH = 64 };

typedef struct Chunked Chunked;

/* `position` counts chunks along each axis. */
struct Chunked {
    uint64_t dataset_id; /* with `context`, tells the reader's kept chunks apart */
    const void *context;
    size_t rank;
    const uint64_t *shape; /* of one chunk; those at the edges are as large as the rest */
    size_t cell_size;
    /* Decodes one whole chunk into `out` in C order. An unwritten one is filled by the format. */
    Status (*load)(const Chunked *chunked, const uint64_t *position, Reader *reader, void *out,
                   Error *err);
    /* Instead of `load`: need fill only `part` of `out`, and widens it to what it has filled. */
    Status (*load_part)(const Chunked *chunked, const uint64_t *position, Reader *reader, void *out,
                        ByteRange *part, Error *err);
    /* Optional: where a chunk lies in the reader's source (size 0 if unwritten), so that a remote
     * box is fetched at once. */
    Status (*locate)(const Chunked *chunked, const uint64_t *position, Reader *reader, Extent *out,
                     Error *err);
    /* Optional, where each chunk is a remote object: names up to FETCH_BATCH that are loaded next.
     */
    Status (*fetch)(const Chunked *chunked, const uint64_t (*positions)[MAX_RANK], size_t count,
                    Error *err);
    /* Asked before room is made for a huge chunk of which only a part is wanted. Fails if what is
     * stored cannot fill it. Sets *fill to the value of all its cells if it is unwritten. */
    Status (*weigh)(const Chunked *chunked, const uint64_t *position, Reader *reader,
                    const void **fill, Error *err);
    bool is_transient; /* loaded cells point into memory that does not outlast the call */
};

/* The bytes of one chunk, or why no file may have such chunks. */
Status chunks_measure(size_t rank, const uint64_t *shape, size_t cell_size, uint64_t *out,
                      Error *err);
/* Decodes straight into `out` where it can. A chunk that the box only cuts is kept in the reader
 * for the next box, within a bound. Counts reader->chunks_read and polls for cancellation. */
Status chunks_read(const Chunked *chunked, const Box *box, Reader *reader, void *out, Error *err);
/* The same into cells that lie `out_strides[d]` bytes apart. */
Status chunks_read_into(const Chunked *chunked, const Box *box, Reader *reader, void *out,
                        const uint64_t *out_strides, Error *err);

/* Reads a box of cells that lie `strides[d]` bytes apart from `offset` in the reader's source,
 * merging reads across small gaps. */
Status strided_read(uint64_t offset, const uint64_t *strides, size_t cell_size, const Box *box,
                    Reader *reader, void *out, Error *err);

/* Copies `counts` cells along each axis between arrays with the given strides in bytes. A source
 * stride may be 0. */
void cells_copy(size_t rank, const uint64_t *counts, size_t cell_size, const void *from,
                const uint64_t *from_strides, void *to, const uint64_t *to_strides);
void cells_fill(void *cells, size_t count, const void *value, size_t cell_size);
/* The strides in bytes of an array in C order. */
void cells_strides(size_t rank, const uint64_t *shape, size_t cell_size, uint64_t *out);

/* Scratch for a chunk's stored bytes, valid until the next call; NULL when out of memory. */
void *reader_buffer(Reader *reader, size_t size);
/* The same scratch, emptied, for bytes of unknown size. */
Buffer *reader_empty_buffer(Reader *reader);

/* Bytes that a format needs for many boxes, such as a node of a chunk index. The reader keeps a few
 * by key, and calls `load` to fill an empty buffer if it lacks these. The key must hold the
 * dataset's id. *out lasts until the next call. */
typedef Status BlockLoad(const void *context, Buffer *out, Error *err);
Status reader_block(Reader *reader, Bytes key, BlockLoad *load, const void *context, Bytes *out,
                    Error *err);
/* Row i is from[positions[i] - first]. A negative position takes the first row, for the caller to
 * mark as missing. */
void cells_gather(char *to, const char *from, size_t size, const int64_t *positions, int64_t first,
                  size_t rows);
