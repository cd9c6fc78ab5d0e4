#include "format/hdf5/variables.h"

#include <inttypes.h>

#include "format/hdf5/heap.h"

#define NO_DIMENSION UINT32_MAX

/* Keys of dimensions. Each kind has a size of its own, so one map serves all three. */
typedef uint64_t ScaleAddress;
typedef uint32_t NetcdfId;
typedef struct {
    const char *group_path; /* NULL if equal lengths align across the file */
    uint64_t length, is_unlimited, repeat;
} UnnamedAxis;

typedef struct {
    File *file;
    Dataset *dataset;
    bool is_netcdf;
    Map dimensions; /* to a position plus 1 */
    bool *can_grow; /* for the dimension of each scale */
    GlobalHeap heap;
} Builder;

static uint32_t find_dimension(const Builder *b, const void *key, size_t size) {
    return (uint32_t)(uintptr_t)map_get(&b->dimensions, key, size) - 1;
}

/* Files the newest dimension under a key, unless an older one has it. */
static Status key_dimension(Builder *b, const void *key, size_t size) {
    MapSlot *slot = map_put(&b->dimensions, &b->file->opening->scratch, key, size);
    if (!slot) return error_nomem(b->file->err);
    if (!slot->value) slot->value = (void *)(uintptr_t)b->dataset->dimension_count;
    return ST_OK;
}

static Status add_dimension(Builder *b, const char *name, uint64_t length, const void *key,
                            size_t size) {
    Dataset *dataset = b->dataset;
    Dimension *all =
        arena_grow(&dataset->arena, dataset->dimensions, dataset->dimension_count, sizeof *all);
    if (!all || !name) return error_nomem(b->file->err);
    all[dataset->dimension_count++] = (Dimension){.name = name, .length = length};
    dataset->dimensions = all;
    return key_dimension(b, key, size);
}

/* A scale of several axes is a dimension only in NetCDF, along its first. */
static bool is_dimension(const Array *array) {
    size_t rank = array->storage ? array->storage->rank : 0;
    return array->conventions.is_scale &&
           (rank == 1 || (rank && array->conventions.dimension_ids.at));
}

static Status add_scale(Builder *b, const Array *scale) {
    ScaleAddress address = scale->address;
    if (find_dimension(b, &address, sizeof address) != NO_DIMENSION) return ST_OK;
    /* An unlimited NetCDF dimension is as long as its longest variable. */
    bool can_grow = b->is_netcdf && scale->storage->max_shape[0] == UNLIMITED;
    Cursor stored_id = scale->conventions.dimension_id;
    NetcdfId id = (NetcdfId)(stored_id.at ? cursor_le(&stored_id, 4) : b->dataset->dimension_count);
    b->can_grow[b->dataset->dimension_count] = can_grow;
    TRY(add_dimension(b, scale->name, can_grow ? 0 : scale->storage->shape[0], &address,
                      sizeof address));
    return key_dimension(b, &id, sizeof id);
}

/* The first scale that is attached to an axis, else the dimension that NetCDF's ids name. */
static Status find_scale(Builder *b, const Array *array, size_t axis, uint32_t *out) {
    size_t address_size = b->file->super.address_size;
    ScaleAddress address = !axis && is_dimension(array) ? array->address : NO_ADDRESS;
    Cursor lists = array->conventions.scale_lists, ids = array->conventions.dimension_ids, scales;
    cursor_take(&lists, axis * (8 + address_size));
    if (address == NO_ADDRESS && !lists.failed && lists.left >= 8 + address_size) {
        TRY(global_heap_get(b->file, &b->heap, &lists, address_size, &scales));
        address = take_address(b->file, &scales);
    }
    *out = find_dimension(b, &address, sizeof address);
    if (*out != NO_DIMENSION) return ST_OK;
    cursor_take(&ids, axis * sizeof(NetcdfId));
    NetcdfId id = (NetcdfId)cursor_le(&ids, sizeof id);
    if (!ids.failed) *out = find_dimension(b, &id, sizeof id);
    return ST_OK;
}

static bool is_among(uint32_t dimension, const uint32_t *dimensions, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (dimensions[i] == dimension) return true;
    return false;
}

/* Axes of equal length align across the file. Those that are empty, unlimited or a variable's
 * second of that length align only within their group. */
static Status name_axis(Builder *b, const Array *array, uint64_t length, bool is_unlimited,
                        uint32_t *dimensions, size_t axis) {
    UnnamedAxis key = {length && !is_unlimited ? NULL : array->group_path, length, is_unlimited, 0};
    while (is_among(dimensions[axis] = find_dimension(b, &key, sizeof key), dimensions, axis)) {
        key.group_path = array->group_path;
        key.repeat++;
    }
    if (dimensions[axis] != NO_DIMENSION) return ST_OK;
    Arena *arena = &b->dataset->arena;
    dimensions[axis] = (uint32_t)b->dataset->dimension_count;
    const char *name = key.group_path ? arena_printf(arena, "phony_dim_%" PRIu32, dimensions[axis])
                                      : arena_printf(arena, "phony_len_%" PRIu64, length);
    return add_dimension(b, name, length, &key, sizeof key);
}

static Status stored_axes(Builder *b, const Array *array, uint32_t *dimensions) {
    const Storage *storage = array->storage;
    for (size_t axis = 0; storage && axis < storage->rank; axis++) {
        TRY(find_scale(b, array, axis, &dimensions[axis]));
        uint32_t scale = dimensions[axis];
        uint64_t length = storage->shape[axis];
        Dimension *dimension = scale == NO_DIMENSION ? NULL : &b->dataset->dimensions[scale];
        if (dimension && b->can_grow[scale])
            dimension->length = MAX(dimension->length, length);
        else if (!dimension || dimension->length != length)
            TRY(name_axis(b, array, length, storage->max_shape[axis] == UNLIMITED, dimensions,
                          axis));
    }
    return ST_OK;
}

static Status add_member(Builder *b, const Array *array, StoredMember *stored,
                         const uint32_t *stored_dimensions, Variable *out) {
    Arena *arena = &b->dataset->arena;
    const Storage *storage = array->storage;
    Member *member = &stored->member;
    Atom *atom = &member->atom;
    if (b->is_netcdf && atom->encoding == STORED_FIXED_TEXT && atom->size == 1)
        *atom = (Atom){.type = TYPE_CHAR, .size = 1, .unsupported = atom->unsupported};
    *out = (Variable){.name = array->name,
                      .type = atom->type,
                      .has_default_fill = b->is_netcdf,
                      .unsupported = atom->unsupported,
                      .storage = stored};
    if (!*member->path)
        out->attributes = array->attributes;
    else if (!(out->name = arena_printf(arena, "%s%s", array->name, member->path)))
        return error_nomem(b->file->err);
    if (storage->rank + member->rank > MAX_RANK) {
        out->unsupported = "it has more than 16 axes";
        return ST_OK;
    }
    out->rank = storage->rank + member->rank;
    uint32_t *dimensions = arena_alloc(arena, out->rank, sizeof *dimensions);
    uint64_t *chunk = member->rank ? arena_alloc(arena, out->rank, sizeof *chunk) : storage->chunk;
    if (!dimensions || !chunk) return error_nomem(b->file->err);
    for (size_t d = 0; d < storage->rank; d++)
        dimensions[d] = stored_dimensions[d], chunk[d] = storage->chunk[d];
    for (size_t d = storage->rank; d < out->rank; d++) {
        chunk[d] = member->shape[d - storage->rank];
        TRY(name_axis(b, array, chunk[d], false, dimensions, d));
    }
    out->dimensions = dimensions;
    out->chunk = storage->layout == LAYOUT_CHUNKED ? chunk : NULL;
    return ST_OK;
}

static Status add_array(Builder *b, const Array *array) {
    Dataset *dataset = b->dataset;
    if (array->unsupported)
        dataset->variables[dataset->variable_count++] =
            (Variable){.name = array->name,
                       .type = TYPE_BLOB,
                       .attributes = array->attributes,
                       .unsupported = array->unsupported};
    uint32_t dimensions[MAX_RANK] = {0};
    TRY(stored_axes(b, array, dimensions));
    for (size_t i = 0; array->storage && i < array->member_count; i++)
        TRY(add_member(b, array, &array->members[i], dimensions,
                       &dataset->variables[dataset->variable_count++]));
    return ST_OK;
}

static Status build(Builder *b, const Array *arrays, size_t count) {
    size_t most = 0;
    for (size_t i = 0; i < count; i++) most += MAX(arrays[i].member_count, 1);
    b->dataset->variables = arena_alloc(&b->dataset->arena, most, sizeof(Variable));
    b->can_grow = ARENA_NEW(&b->file->opening->scratch, bool, count);
    if (!b->dataset->variables || !b->can_grow) return error_nomem(b->file->err);
    for (size_t i = 0; i < count; i++)
        if (is_dimension(&arrays[i])) TRY(add_scale(b, &arrays[i]));
    for (size_t i = 0; i < count; i++)
        if (!arrays[i].conventions.is_only_dimension)
            TRY_IN(add_array(b, &arrays[i]), b->file->err, "%s", arrays[i].name);
    return ST_OK;
}

Status variables_build(File *file, const Array *arrays, size_t count, bool is_netcdf,
                       Dataset *dataset) {
    Builder builder = {.file = file, .dataset = dataset, .is_netcdf = is_netcdf};
    Status st = build(&builder, arrays, count);
    map_free(&builder.dimensions);
    return st;
}
