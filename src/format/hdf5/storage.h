/* storage.h: where a dataset's cells lie, and reading them. */
#pragma once

#include "format/hdf5/datatype.h"
#include "format/hdf5/header.h"
#include "format/hdf5/pipeline.h"

typedef enum { LAYOUT_COMPACT, LAYOUT_CONTIGUOUS, LAYOUT_CHUNKED, LAYOUT_VIRTUAL } LayoutClass;

typedef enum {
    INDEX_BTREE1,
    INDEX_SINGLE,
    INDEX_IMPLICIT,
    INDEX_FIXED_ARRAY,
    INDEX_EXTENSIBLE_ARRAY,
    INDEX_BTREE2,
} IndexKind;

typedef struct {
    uint64_t address; /* NO_ADDRESS if nothing was written */
    uint64_t size;
    uint32_t skipped_filters; /* a bit for each */
} Placement;

/* Immutable once the dataset is open. */
typedef struct {
    LayoutClass layout;
    IndexKind index;
    const char *unreadable; /* why the cells cannot be read, or NULL */
    size_t rank, cell_size;
    uint64_t *shape, *max_shape, *chunk;
    Placement place; /* of the cells, the only chunk or the index */
    const uint8_t *compact;
    Pipeline pipeline;
    bool filters_whole_chunks_only;
    const void *fill; /* a stored cell; NULL for zeros */
    bool is_never_filled;
} Storage;

/* What Variable.storage points to. */
typedef struct {
    const Storage *storage;
    Member member;
} StoredMember;

/* *out dies with arena. The space's rank is at most MAX_RANK. */
Status storage_parse(File *file, const Header *header, const Dataspace *space, size_t cell_size,
                     Arena *arena, Storage *out);

static inline uint64_t chunk_size(const Storage *storage) {
    uint64_t size = storage->cell_size;
    for (size_t d = 0; d < storage->rank; d++) size *= storage->chunk[d];
    return size;
}

/* `position` counts chunks. Walks the index only along the way to that chunk. */
Status chunk_find(File *file, const Storage *storage, const uint64_t *position, Placement *out);

/* The dataset's storage is its Superblock. */
VariableRead hdf5_read;
