#include "format/hdf5/variables.h"

#include "format/axes.h"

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
    return array->conventions.is_scale &&
           (array->rank == 1 || (array->rank && array->conventions.dimension_ids.data));
}

static Status add_scale(Builder *b, const Array *scale) {
    ScaleAddress address = scale->address;
    if (axes_find(&b->axes, &address, sizeof address) != NO_DIMENSION) return ST_OK;
    /* An unlimited NetCDF dimension is as long as its longest variable. */
    bool can_grow = b->is_netcdf && scale->unlimited_axes & 1;
    Cursor stored_id = cursor_of(scale->conventions.dimension_id);
    NetcdfId id = (NetcdfId)(stored_id.at ? cursor_le(&stored_id, 4) : b->dataset->dimension_count);
    b->can_grow[b->dataset->dimension_count] = can_grow;
    Dimension dimension = {scale->name, .length = can_grow ? 0 : scale->shape[0],
                           .may_be_longer = can_grow && b->dataset->is_partial};
    TRY(axes_add(&b->axes, dimension, &address, sizeof address, b->file->err));
    return b->dataset->is_partial ? ST_OK : axes_alias(&b->axes, &id, sizeof id, b->file->err);
}

Status array_scale(File *file, GlobalHeap *heap, const Array *array, size_t axis, uint64_t *out) {
    size_t address_size = file->super.address_size, cell_size = 8 + address_size;
    Cursor lists = cursor_of(array->conventions.scale_lists);
    *out = !axis && is_dimension(array) ? array->address : 0;
    if (*out || lists.left < (axis + 1) * cell_size) return ST_OK;
    cursor_take(&lists, axis * cell_size);
    Bytes scales;
    TRY(global_heap_get(file, heap, &lists, address_size, &scales));
    Cursor first = cursor_of(scales);
    *out = take_address(file, &first);
    return ST_OK;
}

/* The dimension of an axis's scale, else the one that NetCDF's ids name. */
static Status find_scale(Builder *b, const Array *array, size_t axis, uint32_t *out) {
    ScaleAddress address;
    TRY(array_scale(b->file, &b->heap, array, axis, &address));
    Cursor ids = cursor_of(array->conventions.dimension_ids);
    *out = axes_find(&b->axes, &address, sizeof address);
    if (*out != NO_DIMENSION) return ST_OK;
    cursor_take(&ids, axis * sizeof(NetcdfId));
    NetcdfId id = (NetcdfId)cursor_le(&ids, sizeof id);
    if (!ids.failed) *out = axes_find(&b->axes, &id, sizeof id);
    return ST_OK;
}

static Status stored_axes(Builder *b, const Array *array, uint32_t *dimensions) {
    for (size_t axis = 0; axis < array->rank; axis++) {
        TRY(find_scale(b, array, axis, &dimensions[axis]));
        uint32_t scale = dimensions[axis];
        uint64_t length = array->shape[axis];
        Dimension *dimension = scale == NO_DIMENSION ? NULL : &b->dataset->dimensions[scale];
        if (dimension && b->can_grow[scale])
            dimension->length = MAX(dimension->length, length);
        else if (!dimension || dimension->length != length)
            TRY(axes_name(&b->axes, array->group_path, length, array->unlimited_axes >> axis & 1,
                          dimensions, axis, b->file->err));
    }
    return ST_OK;
}

static Status add_storage(Builder *b, const Storage *storage, const Member *member, Variable *out) {
    Arena *arena = &b->dataset->arena;
    out->storage = arena_copy(arena, &(StoredMember){storage, *member}, sizeof(StoredMember));
    uint64_t *chunk = arena_alloc(arena, out->rank, sizeof *chunk);
    if (!out->storage || !chunk) return error_nomem(b->file->err);
    for (size_t d = 0; d < out->rank; d++)
        chunk[d] = d < storage->rank ? storage->chunk[d] : member->shape[d - storage->rank];
    out->chunk = storage->layout == LAYOUT_CHUNKED ? chunk : NULL;
    return ST_OK;
}

static Status add_member(Builder *b, const Array *array, Member *member, uint32_t *dimensions,
                         Variable *out) {
    Arena *arena = &b->dataset->arena;
    Atom *atom = &member->atom;
    if (b->is_netcdf && atom->encoding == STORED_FIXED_TEXT && atom->size == 1)
        *atom = (Atom){.type = TYPE_CHAR, .size = 1, .unsupported = atom->unsupported};
    *out = (Variable){.name = array->name,
                      .type = atom->type,
                      .attributes = array->attributes,
                      .has_default_fill = b->is_netcdf && !*member->path,
                      .unsupported = atom->unsupported};
    if (*member->path && !(out->name = arena_printf(arena, "%s%s", array->name, member->path)))
        return error_nomem(b->file->err);
    if (array->rank + member->rank > MAX_RANK) {
        out->unsupported = "it has more than 16 axes";
        return ST_OK;
    }
    out->rank = array->rank + member->rank;
    for (size_t d = array->rank; d < out->rank; d++)
        TRY(axes_name(&b->axes, array->group_path, member->shape[d - array->rank], false,
                      dimensions, d, b->file->err));
    if (!(out->dimensions = arena_copy(arena, dimensions, out->rank * sizeof *dimensions)))
        return error_nomem(b->file->err);
    return array->storage ? add_storage(b, array->storage, member, out) : ST_OK;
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
    for (size_t i = 0; i < array->member_count; i++)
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
    size_t named = b->dataset->dimension_count;
    for (size_t i = 0; i < count; i++)
        if (!arrays[i].conventions.is_only_dimension)
            TRY_IN(add_array(b, &arrays[i]), b->file->err, "%s", arrays[i].name);
    if (b->dataset->is_partial && b->dataset->dimension_count > named)
        b->dataset->variable_count = 0;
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
