#include "store/prefetch.h"

#include <stdlib.h>
#include <string.h>

enum {
    BATCH_BYTES = 8 << 20,
    BATCH_PIECES = 256,
    LONGEST_GAP = 512 << 10,
    REQUEST_BYTES = 1 << 10, /* the headers of one exchange: a gap this short is free */
};

/* One request's worth of neighbouring extents. It is dropped once they have all been read. */
typedef struct {
    Extent extent;
    uint64_t unread;
    uint8_t *bytes; /* NULL until fetched */
} Piece;

static int compare_extents(const void *a, const void *b) {
    uint64_t left = ((const Extent *)a)->offset, right = ((const Extent *)b)->offset;
    return (left > right) - (left < right);
}

/* Gaps may add up to a third to the bytes that are needed. */
static bool absorb(Piece *piece, Extent next) {
    uint64_t end = piece->extent.offset + piece->extent.size;
    uint64_t gap = next.offset > end ? next.offset - end : 0;
    uint64_t size = MAX(end, next.offset + next.size) - piece->extent.offset;
    uint64_t needed = piece->unread + next.size;
    if (size > LONGEST_REQUEST || gap > LONGEST_GAP ||
        (gap > REQUEST_BYTES && size > needed + needed / 3))
        return false;
    piece->extent.size = size;
    piece->unread = needed;
    return true;
}

Status prefetch_plan(Prefetch *prefetch, Extent *extents, size_t count, Error *err) {
    prefetch_free(prefetch);
    if (!count) return ST_OK;
    qsort(extents, count, sizeof *extents, compare_extents);
    Piece *last = NULL;
    for (const Extent *next = extents; next < extents + count; next++) {
        /* A long extent is split into parallel requests anyway, and is spared a copy. */
        if (!next->size || next->size > BATCH_BYTES || (last && absorb(last, *next))) continue;
        if ((last = buffer_extend(&prefetch->pieces, sizeof *last)))
            *last = (Piece){.extent = *next, .unread = next->size};
    }
    return buffer_status(&prefetch->pieces, err);
}

typedef struct {
    const Handle *handle;
    Piece *pieces;
} Batch;

static Status fetch_piece(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Batch *batch = context;
    Piece *piece = &batch->pieces[item];
    if (piece->bytes) return ST_OK;
    uint8_t *bytes = malloc(piece->extent.size);
    Status st =
        bytes ? backend_remote.read(batch->handle, piece->extent, bytes, err) : error_nomem(err);
    if (st) free(bytes);
    piece->bytes = st ? NULL : bytes;
    return st;
}

static uint64_t held_bytes(const Piece *pieces, size_t count) {
    uint64_t held = 0;
    for (size_t i = 0; i < count; i++) held += pieces[i].bytes ? pieces[i].extent.size : 0;
    return held;
}

/* Fetches the first piece, and as many after it as fit beside the `held` bytes. */
static Status fetch_batch(const Handle *handle, Piece *pieces, size_t count, uint64_t held,
                          Error *err) {
    size_t taken = 0;
    for (; taken < MIN(count, BATCH_PIECES) && held < BATCH_BYTES; taken++)
        held += pieces[taken].bytes ? 0 : pieces[taken].extent.size;
    return pool_for(handle->access->store->waiters, taken, fetch_piece, &(Batch){handle, pieces},
                    err);
}

Status prefetch_read(Prefetch *prefetch, const Handle *handle, Extent extent, void *out,
                     Error *err) {
    Piece *pieces = (Piece *)prefetch->pieces.data;
    size_t count = prefetch->pieces.size / sizeof *pieces, at = 0;
    while (at < count && !extent_holds(pieces[at].extent, extent)) at++;
    if (at == count) return backend_remote.read(handle, extent, out, err);
    Piece *piece = &pieces[at];
    if (!piece->bytes) TRY(fetch_batch(handle, piece, count - at, held_bytes(pieces, count), err));
    if (piece->bytes) {
        memcpy(out, piece->bytes + (extent.offset - piece->extent.offset), extent.size);
    } else { /* reads in another order than the file's have filled the memory */
        TRY(backend_remote.read(handle, extent, out, err));
    }
    piece->unread -= MIN(piece->unread, extent.size);
    if (piece->unread) return ST_OK;
    free(piece->bytes);
    memmove(piece, piece + 1, (count - at - 1) * sizeof *piece);
    prefetch->pieces.size -= sizeof *piece;
    return ST_OK;
}

void prefetch_free(Prefetch *prefetch) {
    for (size_t at = 0; at < prefetch->pieces.size; at += sizeof(Piece))
        free(((Piece *)(prefetch->pieces.data + at))->bytes);
    buffer_free(&prefetch->pieces);
}
