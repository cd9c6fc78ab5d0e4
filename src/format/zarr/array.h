/* array.h: how one array is stored, in the same terms for both versions. Immutable once parsed. */
#pragma once

#include "format/format.h"
#include "format/zarr/steps.h"
#include "store/unchanged.h"

typedef struct {
    Filter *items; /* as they were applied */
    size_t count;
} Filters;

typedef struct {
    uint64_t chunk_count;
    uint64_t index_strides[MAX_RANK]; /* in entries, for each of the array's axes */
    Filters index_filters;            /* only checksums */
    Filters whole_filters; /* over the entire shard, which then cannot be read in parts */
    bool is_index_first, is_index_big_endian;
} Sharding;

typedef struct {
    const char *unreadable; /* why the cells cannot be read, or NULL */
    const char *key_prefix; /* of an object's path, up to its first number */
    Snapshot snapshot;      /* of its folder, from when the metadata was read */
    char separator;
    bool numbers_scalar; /* the only object of an array with no axes is called 0 */

    size_t rank;
    uint64_t shape[MAX_RANK];
    uint64_t object_shape[MAX_RANK]; /* of a chunk or a shard */
    uint64_t chunk[MAX_RANK];
    uint8_t order[MAX_RANK];  /* the array's axis for each stored one, slowest first */
    const Sharding *sharding; /* NULL if each chunk is an object */

    Dtype dtype;
    const void *fill; /* a cell of the model's type */
    Step *steps;
    size_t step_count;
    Filters filters;
} ZarrArray;

/* `path` is the array's folder. An unknown data type is ST_UNSUPPORTED. *out dies with arena. */
Status zarr_array_parse(const json_t *metadata, int version, const char *path, Arena *arena,
                        ZarrArray *out, Error *err);

extern const Format format_zarr;

/* The variable's storage is its ZarrArray. */
VariableRead zarr_read;
