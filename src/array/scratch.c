#include "array/scratch.h"

#include <stdlib.h>

enum {
    MAX_KEPT = 256,
    ALWAYS_KEPT = 4, /* chunks, however large */
    KEPT_BYTES = 64 << 20,
    DROPPED_SLOTS = 1024,
    BLOCK_SLOTS = 128,
    BLOCK_BYTES = 32 << 20,
};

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
    if (!slot->key.data || slot->key.size != key.size ||
        memcmp(slot->key.data, key.data, key.size) != 0) {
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

const KeptChunk *scratch_find_chunk(Reader *reader, const ChunkKey *key) {
    KeptChunk *kept =
        reader->scratch ? find_kept(reader->scratch, key, hash_bytes(key, sizeof *key)) : NULL;
    return kept && kept->filled.end ? kept : NULL;
}

KeptChunk *scratch_keep_chunk(Reader *reader, const ChunkKey *key, size_t size) {
    Scratch *scratch = scratch_of(reader);
    if (!scratch) return NULL;
    uint64_t hash = hash_bytes(key, sizeof *key);
    KeptChunk *kept = find_kept(scratch, key, hash);
    if (!kept) {
        if (!(kept = choose_slot(scratch, key, hash, size))) return NULL;
        scratch->dropped[kept->hash % DROPPED_SLOTS] = kept->hash;
        scratch->chunk_bytes -= kept->cells.capacity;
        bool has_room = reserve(&kept->cells, size);
        scratch->chunk_bytes += kept->cells.capacity;
        *kept = (KeptChunk){.cells = kept->cells};
        if (!has_room) return NULL;
        kept->key = *key;
        kept->hash = hash;
    }
    kept->last_use = ++scratch->uses;
    return kept;
}

void *scratch_span(Reader *reader, size_t size) {
    Scratch *scratch = scratch_of(reader);
    return scratch ? reserve(&scratch->span, size) : NULL;
}
