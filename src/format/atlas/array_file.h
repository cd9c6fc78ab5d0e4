/* array_file.h: the files, alone or embedded, in which Atlas keeps one array of every dataset. */
#pragma once

#include "format/atlas/layout.h"
#include "format/bundle/bundle.h"

typedef struct {
    const Entry *file;
    Extent extent;
    uint64_t size; /* decompressed */
    bool is_compressed;
    CodecId codec;
    uint32_t checksum; /* of the stored bytes, where a ledger tells it */
} AtlasBlock;

typedef struct {
    uint64_t index; /* in the grid of chunks, in C order */
    const AtlasBlock *block;
    uint32_t offset, size;
} AtlasChunk;

typedef struct {
    const Dtype *dtype;
    size_t rank;
    const uint32_t *shape, *chunk_shape;
    const char *const *dimensions;
    const AtlasChunk *chunks;    /* by index; the rest are unwritten */
    const uint8_t *chunk_places; /* instead, in a ledger */
    size_t chunk_count;
    Attributes attributes;
    bool has_fill, has_range;
    Scalar fill;
    Range range;
} AtlasArray;

static inline uint64_t atlas_chunks_along(const AtlasArray *array, size_t axis) {
    uint32_t length = array->shape[axis], step = array->chunk_shape[axis];
    return length <= step ? length > 0 : (length - 1) / step + 1;
}

/* Where a column lies. */
typedef struct {
    Extent segment;      /* in the container, or else: */
    EntryList layers;    /* oldest first */
    const Entry *stats;  /* may be NULL */
    AtlasArray **arrays; /* instead of either, if the registry held them */
    size_t number;
} AtlasPlace;

/* *out has an array or NULL for each dataset, and dies with arena. */
Status atlas_load_arrays(const Bundle *bundle, Access *access, const AtlasPlace *place,
                         int footer_version, Arena *arena, AtlasArray ***out, Error *err);

/* The archive that lies before the 12 bytes at the end of `extent`. */
Status atlas_find_footer(Access *access, const Entry *file, Extent extent, const char *magic,
                         Extent *out, Error *err);

/* What load_column gives: one or the other. */
typedef struct {
    AtlasArray **arrays;
    const struct Ledger *ledger;
} LoadedColumn;

/* Members of BundleFormat. */
bool atlas_range(const void *column, size_t member, Type type, Range *out);
Status atlas_read(const Fetch *fetch, const Box *shape, const Box *box, Values *out, Error *err);
