#include "format/hdf5/variables.h"

#include "format/axes.h"
#include "format/hdf5/heap.h"

/* Two keys of a dimension, told apart by their sizes. */
typedef uint64_t ScaleAddress;
typedef uint32_t NetcdfId;

typedef struct {
    File *file;
    Dataset *dataset;
    bool is_netcdf;
    Axes axes;
    bool *can_grow; /* for the dimension of each scale */
    GlobalHeap heap;
} Builder;

/* A scale of several axes is a dimension only in NetCDF, along its first. */
static bool is_dimension(const Array *array) {
    size_t rank = array->storage ? array->storage->rank : 0;
    return array->conventions.is_scale &&
           (rank == 1 || (rank && array->conventions.dimension_ids.at));
}

static Status add_scale(Builder *b, const Array *scale) {
    ScaleAddress address = scale->address;
    if (axes_find(&b->axes, &address, sizeof address) != NO_DIMENSION) return ST_OK;
    /* An unlimited NetCDF dimension is as long as its longest variable. */
    bool can_grow = b->is_netcdf && scale->storage->max_shape[0] == UNLIMITED;
    Cursor stored_id = scale->conventions.dimension_id;
    NetcdfId id = (NetcdfId)(stored_id.at ? cursor_le(&stored_id, 4) : b->dataset->dimension_count);
    b->can_grow[b->dataset->dimension_count] = can_grow;
    Dimension dimension = {scale->name, .length = can_grow ? 0 : scale->storage->shape[0]};
    TRY(axes_add(&b->axes, dimension, &address, sizeof address, b->file->err));
    return axes_alias(&b->axes, &id, sizeof id, b->file->err);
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
    *out = axes_find(&b->axes, &address, sizeof address);
    if (*out != NO_DIMENSION) return ST_OK;
    cursor_take(&ids, axis * sizeof(NetcdfId));
    NetcdfId id = (NetcdfId)cursor_le(&ids, sizeof id);
    if (!ids.failed) *out = axes_find(&b->axes, &id, sizeof id);
    return ST_OK;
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
            TRY(axes_name(&b->axes, array->group_path, length,
                          storage->max_shape[axis] == UNLIMITED, dimensions, axis, b->file->err));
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
                      .attributes = array->attributes,
                      .has_default_fill = b->is_netcdf && !*member->path,
                      .unsupported = atom->unsupported,
                      .storage = stored};
    if (*member->path && !(out->name = arena_printf(arena, "%s%s", array->name, member->path)))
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
        TRY(axes_name(&b->axes, array->group_path, chunk[d], false, dimensions, d, b->file->err));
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
    Builder builder = {.file = file,
                       .dataset = dataset,
                       .is_netcdf = is_netcdf,
                       .axes = {dataset, .scratch = &file->opening->scratch}};
    Status st = build(&builder, arrays, count);
    map_free(&builder.axes.known);
    return st;
}
