#include "array/chunks.h"

#include <inttypes.h>
#include <stdio.h>

#include "array/scratch.h"

enum { FETCHED_BYTES = 32 << 20 }; /* in one batch, once decoded */

enum { HUGE_CHUNK_BYTES = 64 << 20 };

/* One box on its way through the chunks that it touches. */
typedef struct {
    const Chunked *chunked;
    const Box *box;
    Reader *reader;
    Box touched; /* in chunks */
    size_t chunk_size;
    uint64_t chunk_strides[MAX_RANK];
    const uint64_t *out_strides;
} BoxRead;

static ChunkKey key_of(const BoxRead *read, uint64_t ordinal) {
    ChunkKey key = {.dataset_id = read->chunked->dataset_id, .context = read->chunked->context};
    for (size_t d = read->touched.rank; d--;) {
        key.position[d] = read->touched.start[d] + ordinal % read->touched.count[d];
        ordinal /= read->touched.count[d];
    }
    return key;
}

static Status load_chunk(const BoxRead *read, const ChunkKey *key, void *out, ByteRange *part,
                         Error *err) {
    const Chunked *chunked = read->chunked;
    read->reader->chunks_read++;
    if (chunked->load_part)
        return chunked->load_part(chunked, key->position, read->reader, out, part, err);
    *part = (ByteRange){0, read->chunk_size};
    return chunked->load(chunked, key->position, read->reader, out, err);
}

static Status keep_chunk(const BoxRead *read, const ChunkKey *key, ByteRange part,
                         const uint8_t **out, Error *err) {
    KeptChunk *kept = scratch_keep_chunk(read->reader, key, read->chunk_size);
    if (!kept) return error_nomem(err);
    *out = kept->cells.data;
    if (part.start >= kept->filled.start && part.end <= kept->filled.end) return ST_OK;
    if (kept->filled.end)
        part = (ByteRange){0, read->chunk_size}; /* a second part foretells a third */
    kept->filled = (ByteRange){0};
    TRY(load_chunk(read, key, kept->cells.data, &part, err));
    if (!read->chunked->is_transient) kept->filled = part;
    return ST_OK;
}

static Status read_chunk(const BoxRead *read, const ChunkKey *key, uint8_t *out, Error *err) {
    const Chunked *chunked = read->chunked;
    const Box *box = read->box;
    uint64_t counts[MAX_RANK];
    ByteRange part = {0, chunked->cell_size};
    bool is_direct = true;
    for (size_t d = 0; d < chunked->rank; d++) {
        uint64_t origin = key->position[d] * chunked->shape[d], first = MAX(origin, box->start[d]);
        counts[d] =
            MIN(chunked->shape[d] - (first - origin), box->start[d] + box->count[d] - first);
        out += (first - box->start[d]) * read->out_strides[d];
        part.start += (first - origin) * read->chunk_strides[d];
        part.end += (first - origin + counts[d] - 1) * read->chunk_strides[d];
        is_direct &= counts[d] == chunked->shape[d] &&
                     (counts[d] == 1 || read->chunk_strides[d] == read->out_strides[d]);
    }
    if (is_direct) return load_chunk(read, key, out, &part, err);
    const void *fill = NULL;
    if (read->chunk_size > HUGE_CHUNK_BYTES && !scratch_find_chunk(read->reader, key))
        TRY(chunked->weigh(chunked, key->position, read->reader, &fill, err));
    if (fill) {
        read->reader->chunks_read++;
        cells_copy(chunked->rank, counts, chunked->cell_size, fill, (uint64_t[MAX_RANK]){0}, out,
                   read->out_strides);
        return ST_OK;
    }
    const uint8_t *cells;
    TRY(keep_chunk(read, key, part, &cells, err));
    cells_copy(chunked->rank, counts, chunked->cell_size, cells + part.start, read->chunk_strides,
               out, read->out_strides);
    return ST_OK;
}

static Status prefetch_extents(const BoxRead *read, uint64_t first, uint64_t end, Error *err) {
    Extent extents[PREFETCH_BATCH];
    size_t count = 0;
    for (uint64_t i = first; i < end; i++) {
        ChunkKey key = key_of(read, i);
        if (scratch_find_chunk(read->reader, &key)) continue;
        TRY(read->chunked->locate(read->chunked, key.position, read->reader, &extents[count], err));
        count += extents[count].size > 0;
    }
    return count > 1 ? source_prefetch(read->reader->source, extents, count, err) : ST_OK;
}

static Status prefetch_objects(const BoxRead *read, uint64_t first, uint64_t end, Error *err) {
    uint64_t positions[FETCH_BATCH][MAX_RANK];
    size_t count = 0;
    for (uint64_t i = first; i < end; i++) {
        ChunkKey key = key_of(read, i);
        if (!scratch_find_chunk(read->reader, &key))
            memcpy(positions[count++], key.position, sizeof key.position);
    }
    return count > 1 ? read->chunked->fetch(read->chunked, positions, count, err) : ST_OK;
}

static Status name_chunk(Status st, const ChunkKey *key, size_t rank, Error *err) {
    char text[MAX_RANK * 24] = "0";
    for (size_t d = 0, used = 0; d < rank; d++)
        used += (size_t)sprintf(text + used, "%s%" PRIu64, d ? "." : "", key->position[d]);
    return error_wrap(err, st, "chunk %s", text);
}

Status chunks_measure(size_t rank, const uint64_t *shape, size_t cell_size, uint64_t *out,
                      Error *err) {
    *out = cell_size;
    for (size_t d = 0; d < rank; d++) {
        if (__builtin_mul_overflow(*out, shape[d], out) || *out > MAX_CHUNK_BYTES)
            return error_set(err, ST_LIMIT, "its chunks are larger than 4 GiB");
    }
    return ST_OK;
}

Status chunks_read_into(const Chunked *chunked, const Box *box, Reader *reader, void *out,
                        const uint64_t *out_strides, Error *err) {
    BoxRead read = {.chunked = chunked,
                    .box = box,
                    .reader = reader,
                    .touched.rank = chunked->rank,
                    .out_strides = out_strides};
    uint64_t size;
    TRY(chunks_measure(chunked->rank, chunked->shape, chunked->cell_size, &size, err));
    for (size_t d = chunked->rank; d--;) {
        uint64_t length = chunked->shape[d];
        if (!length) return error_set(err, ST_CORRUPT, "its chunks are empty");
        read.touched.start[d] = box->start[d] / length;
        read.touched.count[d] =
            (box->start[d] + box->count[d] - 1) / length - read.touched.start[d] + 1;
    }
    read.chunk_size = size;
    cells_strides(chunked->rank, chunked->shape, chunked->cell_size, read.chunk_strides);

    uint64_t total = box_cells(&read.touched);
    bool locates = chunked->locate && reader->source && source_is_remote(reader->source);
    uint64_t batch = MIN(FETCHED_BYTES / MAX(size, 1) + 2, locates ? PREFETCH_BATCH : FETCH_BATCH);
    for (uint64_t i = 0; i < total; i++) {
        TRY(access_check_cancelled(reader->access, err));
        if ((locates || chunked->fetch) && i % batch == 0)
            TRY((locates ? prefetch_extents : prefetch_objects)(&read, i, MIN(total, i + batch),
                                                                err));
        ChunkKey key = key_of(&read, i);
        Status st = read_chunk(&read, &key, out, err);
        if (st) return name_chunk(st, &key, chunked->rank, err);
    }
    return ST_OK;
}

Status chunks_read(const Chunked *chunked, const Box *box, Reader *reader, void *out, Error *err) {
    uint64_t strides[MAX_RANK];
    cells_strides(chunked->rank, box->count, chunked->cell_size, strides);
    return chunks_read_into(chunked, box, reader, out, strides, err);
}
