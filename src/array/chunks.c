#include "array/chunks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_KEPT = 256,
    ALWAYS_KEPT = 4, /* chunks, however large */
    KEPT_BYTES = 64 << 20,
    DROPPED_SLOTS = 1024,
    BLOCK_SLOTS = 128,
    BLOCK_BYTES = 32 << 20,
    PREFETCH_BATCH = 512,
    FETCHED_BYTES = 32 << 20, /* once decoded */
    MAX_GAP = 4 << 10,        /* copying this much costs about as much as another read */
    MAX_SPAN = 256 << 10,     /* stays in the processor's cache */
};

typedef struct {
    uint64_t dataset_id;
    const void *context;
    uint64_t position[MAX_RANK];
} ChunkKey;

typedef struct {
    ChunkKey key;
    uint64_t hash, last_use;
    ByteRange filled;
    Buffer cells;
} KeptChunk;

typedef struct {
    Buffer key, bytes;
} KeptBlock;

typedef struct ChunkScratch {
    Buffer stored, span;
    KeptChunk *chunks;
    size_t chunk_count, chunk_bytes;
    uint64_t uses;
    uint64_t dropped[DROPPED_SLOTS]; /* hashes of chunks that were kept before */
    KeptBlock blocks[BLOCK_SLOTS];
    size_t block_bytes;
} Scratch;

static Scratch *scratch_of(Reader *reader) {
    if (!reader->scratch) reader->scratch = calloc(1, sizeof(Scratch));
    return reader->scratch;
}

/* Discards the contents, so that growing copies nothing. */
static void *reserve(Buffer *buffer, size_t size) {
    if (size >= buffer->capacity) buffer_free(buffer);
    buffer->size = 0;
    return buffer_extend(buffer, size);
}

static void drop_blocks(Scratch *scratch) {
    for (size_t i = 0; i < BLOCK_SLOTS; i++) {
        buffer_free(&scratch->blocks[i].key);
        buffer_free(&scratch->blocks[i].bytes);
    }
    scratch->block_bytes = 0;
}

void reader_free(Reader *reader) {
    codecs_free(&reader->codecs);
    Scratch *scratch = reader->scratch;
    if (!scratch) return;
    buffer_free(&scratch->stored);
    buffer_free(&scratch->span);
    for (size_t i = 0; i < scratch->chunk_count; i++) buffer_free(&scratch->chunks[i].cells);
    free(scratch->chunks);
    drop_blocks(scratch);
    free(scratch);
    reader->scratch = NULL;
}

void *reader_buffer(Reader *reader, size_t size) {
    Scratch *scratch = scratch_of(reader);
    if (!scratch) return NULL;
    /* Stored sizes vary a little from chunk to chunk. */
    return reserve(&scratch->stored, size < scratch->stored.capacity ? size : size + size / 8);
}

Buffer *reader_empty_buffer(Reader *reader) {
    return reader_buffer(reader, 0) ? &reader->scratch->stored : NULL;
}

Status reader_block(Reader *reader, Bytes key, BlockLoad *load, const void *context, Bytes *out,
                    Error *err) {
    Scratch *scratch = scratch_of(reader);
    if (!scratch) return error_nomem(err);
    KeptBlock *slot = &scratch->blocks[hash_bytes(key.data, key.size) % BLOCK_SLOTS];
    if (slot->key.size != key.size || memcmp(slot->key.data, key.data, key.size) != 0) {
        if (scratch->block_bytes > BLOCK_BYTES) drop_blocks(scratch);
        /* The slot is left empty meanwhile, because loading may ask for other blocks. */
        KeptBlock block = *slot;
        *slot = (KeptBlock){0};
        scratch->block_bytes -= block.bytes.capacity;
        block.key.size = block.bytes.size = 0;
        buffer_append(&block.key, key.data, key.size);
        Status st = block.key.failed ? error_nomem(err) : load(context, &block.bytes, err);
        KeptBlock *loser = st ? &block : slot;
        scratch->block_bytes -= st ? 0 : slot->bytes.capacity;
        buffer_free(&loser->key);
        buffer_free(&loser->bytes);
        if (st) return st;
        *slot = block;
        scratch->block_bytes += block.bytes.capacity;
    }
    *out = (Bytes){slot->bytes.data, slot->bytes.size};
    return ST_OK;
}

static KeptChunk *find_kept(Scratch *scratch, const ChunkKey *key, uint64_t hash) {
    for (size_t i = 0; i < scratch->chunk_count; i++) {
        KeptChunk *kept = &scratch->chunks[i];
        if (kept->hash == hash && !memcmp(&kept->key, key, sizeof *key)) return kept;
    }
    return NULL;
}

/* Most cut chunks are never asked for again, and one warm buffer serves them best. So a variable
 * reuses its oldest slot, and gains another only when it misses a chunk that it had. */
static KeptChunk *choose_slot(Scratch *scratch, const ChunkKey *key, uint64_t hash, size_t size) {
    bool is_missed = scratch->dropped[hash % DROPPED_SLOTS] == hash;
    KeptChunk *oldest = NULL, *spare = NULL;
    for (size_t i = 0; i < scratch->chunk_count; i++) {
        KeptChunk *kept = &scratch->chunks[i];
        bool is_spare = kept->key.dataset_id != key->dataset_id ||
                        (kept->key.context == key->context && !is_missed);
        if (!oldest || kept->last_use < oldest->last_use) oldest = kept;
        if (is_spare && (!spare || kept->last_use < spare->last_use)) spare = kept;
    }
    if (spare) return spare;
    size_t count = scratch->chunk_count;
    if (count == MAX_KEPT || (count >= ALWAYS_KEPT && scratch->chunk_bytes + size > KEPT_BYTES))
        return oldest;
    KeptChunk *chunks = realloc(scratch->chunks, (count + 1) * sizeof *chunks);
    if (!chunks) return NULL;
    scratch->chunks = chunks;
    chunks[scratch->chunk_count++] = (KeptChunk){0};
    return &chunks[count];
}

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
    Scratch *scratch = read->reader->scratch;
    uint64_t hash = hash_bytes(key, sizeof *key);
    KeptChunk *kept = find_kept(scratch, key, hash);
    if (!kept || part.start < kept->filled.start || part.end > kept->filled.end) {
        if (kept && kept->filled.end) {
            part = (ByteRange){0, read->chunk_size}; /* a second part foretells a third */
        } else if (!kept) {
            if (!(kept = choose_slot(scratch, key, hash, read->chunk_size)))
                return error_nomem(err);
            scratch->dropped[kept->hash % DROPPED_SLOTS] = kept->hash;
        }
        scratch->chunk_bytes -= kept->cells.capacity;
        void *cells = reserve(&kept->cells, read->chunk_size);
        scratch->chunk_bytes += kept->cells.capacity;
        *kept = (KeptChunk){.key = *key, .hash = hash, .cells = kept->cells};
        if (!cells) return error_nomem(err);
        TRY(load_chunk(read, key, cells, &part, err));
        if (!read->chunked->is_transient) kept->filled = part;
    }
    kept->last_use = ++scratch->uses;
    *out = kept->cells.data;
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
    const uint8_t *cells;
    TRY(keep_chunk(read, key, part, &cells, err));
    cells_copy(chunked->rank, counts, chunked->cell_size, cells + part.start, read->chunk_strides,
               out, read->out_strides);
    return ST_OK;
}

static bool is_kept(const BoxRead *read, const ChunkKey *key) {
    const KeptChunk *kept = find_kept(read->reader->scratch, key, hash_bytes(key, sizeof *key));
    return kept && kept->filled.end;
}

static Status prefetch_extents(const BoxRead *read, uint64_t first, uint64_t end, Error *err) {
    Extent extents[PREFETCH_BATCH];
    size_t count = 0;
    for (uint64_t i = first; i < end; i++) {
        ChunkKey key = key_of(read, i);
        if (is_kept(read, &key)) continue;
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
        if (!is_kept(read, &key)) memcpy(positions[count++], key.position, sizeof key.position);
    }
    return count > 1 ? read->chunked->fetch(read->chunked, positions, count, err) : ST_OK;
}

static Status name_chunk(Status st, const ChunkKey *key, size_t rank, Error *err) {
    char text[MAX_RANK * 24] = "0";
    for (size_t d = 0, used = 0; d < rank; d++)
        used += (size_t)sprintf(text + used, "%s%" PRIu64, d ? "." : "", key->position[d]);
    return error_wrap(err, st, "chunk %s", text);
}

Status chunks_read_into(const Chunked *chunked, const Box *box, Reader *reader, void *out,
                        const uint64_t *out_strides, Error *err) {
    if (!scratch_of(reader)) return error_nomem(err);
    BoxRead read = {.chunked = chunked,
                    .box = box,
                    .reader = reader,
                    .touched.rank = chunked->rank,
                    .out_strides = out_strides};
    uint64_t size = chunked->cell_size;
    for (size_t d = chunked->rank; d--;) {
        uint64_t length = chunked->shape[d];
        if (!length) return error_set(err, ST_CORRUPT, "its chunks are empty");
        if (size > MAX_CHUNK_BYTES / length)
            return error_set(err, ST_LIMIT, "its chunks are larger than 4 GiB");
        size *= length;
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

/* A strided box as a series of reads. Each takes up to `step` rows along `axis`, and all of the
 * axes after it. Axis 0 is an extra one of length 1, so that there always is such an axis. */
typedef struct {
    size_t rank, axis;
    uint64_t counts[MAX_RANK + 1], strides[MAX_RANK + 1], out_strides[MAX_RANK + 1];
    uint64_t offset, step, row_span, reads_per_line, reads;
} StridedPlan;

typedef struct {
    Extent extent;
    uint64_t rows, out_offset;
} StridedPiece;

static StridedPlan strided_plan(uint64_t offset, const uint64_t *strides, size_t cell_size,
                                const Box *box) {
    StridedPlan plan = {.rank = 1, .counts = {1}, .step = 1, .row_span = cell_size};
    for (size_t d = 0; d < box->rank; d++) {
        offset += box->start[d] * strides[d];
        if (box->count[d] == 1) continue;
        plan.counts[plan.rank] = box->count[d];
        plan.strides[plan.rank++] = strides[d];
    }
    plan.offset = offset;
    cells_strides(plan.rank, plan.counts, cell_size, plan.out_strides);
    for (plan.axis = plan.rank - 1; plan.axis; plan.axis--) {
        uint64_t stride = plan.strides[plan.axis], count = plan.counts[plan.axis];
        bool is_dense = stride == plan.row_span && stride == plan.out_strides[plan.axis];
        if (stride < plan.row_span || stride - plan.row_span > MAX_GAP) break;
        if (!is_dense && count > MAX_SPAN / stride) {
            plan.step = MAX(MAX_SPAN / stride, 1);
            break;
        }
        plan.row_span += (count - 1) * stride;
    }
    plan.reads = plan.reads_per_line = (plan.counts[plan.axis] + plan.step - 1) / plan.step;
    for (size_t d = 0; d < plan.axis; d++) plan.reads *= plan.counts[d];
    return plan;
}

static StridedPiece strided_piece(const StridedPlan *plan, uint64_t ordinal) {
    size_t axis = plan->axis;
    uint64_t row = ordinal % plan->reads_per_line * plan->step;
    uint64_t rows = MIN(plan->step, plan->counts[axis] - row);
    StridedPiece piece = {.extent = {plan->offset + row * plan->strides[axis],
                                     (rows - 1) * plan->strides[axis] + plan->row_span},
                          .rows = rows,
                          .out_offset = row * plan->out_strides[axis]};
    ordinal /= plan->reads_per_line;
    for (size_t d = axis; d--; ordinal /= plan->counts[d]) {
        piece.extent.offset += ordinal % plan->counts[d] * plan->strides[d];
        piece.out_offset += ordinal % plan->counts[d] * plan->out_strides[d];
    }
    return piece;
}

static Status read_piece(const StridedPlan *plan, StridedPiece piece, size_t cell_size,
                         Reader *reader, uint8_t *out, Error *err) {
    size_t axis = plan->axis;
    out += piece.out_offset;
    if (piece.extent.size == piece.rows * plan->out_strides[axis])
        return source_read(reader->source, piece.extent, out, err);
    Scratch *scratch = scratch_of(reader);
    void *span = scratch ? reserve(&scratch->span, piece.extent.size) : NULL;
    if (!span) return error_nomem(err);
    TRY(source_read(reader->source, piece.extent, span, err));
    uint64_t counts[MAX_RANK + 1];
    memcpy(counts, plan->counts, sizeof counts);
    counts[axis] = piece.rows;
    cells_copy(plan->rank - axis, counts + axis, cell_size, span, plan->strides + axis, out,
               plan->out_strides + axis);
    return ST_OK;
}

Status strided_read(uint64_t offset, const uint64_t *strides, size_t cell_size, const Box *box,
                    Reader *reader, void *out, Error *err) {
    StridedPlan plan = strided_plan(offset, strides, cell_size, box);
    bool prefetches = plan.reads > 1 && source_is_remote(reader->source);
    for (uint64_t first = 0; first < plan.reads; first += PREFETCH_BATCH) {
        size_t count = MIN(plan.reads - first, PREFETCH_BATCH);
        TRY(access_check_cancelled(reader->access, err));
        if (prefetches) {
            Extent extents[PREFETCH_BATCH];
            for (size_t i = 0; i < count; i++) extents[i] = strided_piece(&plan, first + i).extent;
            TRY(source_prefetch(reader->source, extents, count, err));
        }
        for (size_t i = 0; i < count; i++)
            TRY(read_piece(&plan, strided_piece(&plan, first + i), cell_size, reader, out, err));
    }
    return ST_OK;
}
