/* objects.h: fetching an array's stored chunks, each an object of its own or a range of a shard. */
#pragma once

#include <limits.h>

#include "array/chunks.h"
#include "format/zarr/array.h"

typedef struct {
    uint64_t position[MAX_RANK];
    Buffer bytes;
    bool exists;
} Fetched;

/* Lasts for one box. Positions count chunks, along the stored axes. Start with the first four. */
typedef struct {
    uint64_t dataset_id;
    const ZarrArray *array;
    Reader *reader;
    Gap *gap;
    Fetched *fetched; /* FETCH_BATCH of them, or NULL */
    size_t fetched_count;
    uint64_t shard[MAX_RANK]; /* the one that has been entered, along the stored axes */
    char shard_path[PATH_MAX];
    Entry entry;
    bool lacks_some; /* a chunk or a shard was absent */
} Objects;

/* Makes a shard the reader's source, until the next call or objects_free. */
Status objects_enter_shard(Objects *objects, const uint64_t *shard, Error *err);
/* Where a chunk lies in the entered shard; size 0 if it is unwritten. */
Status objects_locate(Objects *objects, const uint64_t *position, Extent *out, Error *err);
/* How many bytes a chunk takes; ST_NOT_FOUND if it is unwritten. */
Status objects_measure(Objects *objects, const uint64_t *position, uint64_t *out, Error *err);
/* Fetches unsharded chunks together, in place of those fetched before. */
Status objects_fetch(Objects *objects, const uint64_t (*positions)[MAX_RANK], size_t count,
                     Error *err);
/* A chunk's bytes until the next call; out->data is NULL if it is unwritten. */
Status objects_get(Objects *objects, const uint64_t *position, Bytes *out, Error *err);
void objects_free(Objects *objects);
