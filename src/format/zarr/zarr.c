/* Zarr versions 2 and 3: a store's nodes as groups, variables and dimensions. */
#include <inttypes.h>

#include "base/clock.h"
#include "format/axes.h"
#include "format/format.h"
#include "format/zarr/array.h"
#include "format/zarr/nodes.h"

typedef struct {
    Dataset *dataset;
    const Access *access;
    const char *folder;
    int64_t opened;
    Nodes nodes;
    Axes axes;
    Error *err;
} Builder;

/* A name stands for one dimension in its group. With another length it is another dimension. */
static Status name_axis(Builder *b, const char *path, const char *name, uint64_t length,
                        uint32_t *out) {
    Arena *arena = &b->dataset->arena;
    const char *slash = strrchr(path, '/');
    name = arena_printf(arena, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
    while (name && (*out = axes_find(&b->axes, name, strlen(name))) != NO_DIMENSION) {
        if (b->dataset->dimensions[*out].length == length) return ST_OK;
        name = arena_printf(arena, "%s_len_%" PRIu64, name, length);
    }
    if (!name) return error_nomem(b->err);
    *out = (uint32_t)b->dataset->dimension_count;
    return axes_add(&b->axes, (Dimension){name, .length = length}, name, strlen(name), b->err);
}

static const json_t *axis_names(const Node *node) {
    const json_t *names = json_object_get(node->array, "dimension_names");
    return json_is_array(names) ? names : json_object_get(node->attributes, "_ARRAY_DIMENSIONS");
}

/* What NetCDF's model has and Zarr's lacks: characters, and in netCDF-C's stores scalars and the
 * default fill, which it writes with too few digits. */
static void apply_netcdf(const Node *node, ZarrArray *array, Variable *out) {
    const char *first = json_string_value(json_array_get(axis_names(node), 0));
    if (first && array->dtype.kind == CELL_BYTES && array->dtype.type == TYPE_TEXT &&
        array->dtype.size == 1) {
        array->dtype = (Dtype){CELL_NUMBER, TYPE_CHAR, .size = 1};
        array->fill = text_data(array->fill);
    }
    if (first && !strcmp(first, "_scalar_") && array->rank == 1 && array->shape[0] == 1 &&
        array->chunk[0] == 1 && array->numbers_scalar && !array->sharding)
        array->rank = 0;
    out->has_default_fill = json_object_get(node->attributes, "_nczarr_array") ||
                            json_object_get(node->array, "_nczarr_array");
}

static Status add_dimensions(Builder *b, const Node *node, const ZarrArray *array, Variable *out) {
    const json_t *names = axis_names(node);
    uint32_t *dimensions = ARENA_NEW(&b->dataset->arena, uint32_t, array->rank);
    if (!dimensions) return error_nomem(b->err);
    for (size_t d = 0; d < array->rank; d++) {
        const char *name = json_array_size(names) == array->rank
                               ? json_string_value(json_array_get(names, d))
                               : NULL;
        TRY(name && *name ? name_axis(b, out->name, name, array->shape[d], &dimensions[d])
                          : axes_name(&b->axes, b, array->shape[d], false, dimensions, d, b->err));
    }
    out->rank = array->rank;
    out->dimensions = dimensions;
    return ST_OK;
}

/* In version 3, xarray writes the fill value of floats and of bytes in base64. */
static Status decode_fill_attribute(Builder *b, const Node *node, const Dtype *dtype,
                                    Values *fill) {
    Bytes bytes;
    if (!metadata_base64(json_object_get(node->attributes, "_FillValue"), &b->dataset->arena,
                         &bytes))
        return ST_OK;
    if (type_is_float(dtype->type) && bytes.size == sizeof(double))
        *fill = (Values){TYPE_F64, 1, .data = (void *)bytes.data};
    if (dtype->kind != CELL_BYTES) return ST_OK;
    return dtype_convert_text(dtype, bytes, &b->dataset->arena, fill->data, b->err);
}

static Status add_attributes(Builder *b, const Node *node, const Dtype *dtype, Attributes *out) {
    Arena *arena = &b->dataset->arena;
    Attribute *items;
    TRY(attributes_from_json(node->attributes, arena, &items, &out->count, b->err));
    out->items = items;
    const Attribute *fill = attributes_find(*out, "_FillValue");
    if (dtype && fill && b->nodes.version == 3)
        TRY(decode_fill_attribute(b, node, dtype, &items[fill - items].values));
    if (!dtype || dtype->kind != CELL_TIMEDELTA || attributes_find(*out, "units")) return ST_OK;
    Text units = text_borrow(dtype_unit_name(dtype), (uint32_t)strlen(dtype_unit_name(dtype)));
    items[out->count] =
        (Attribute){"units", {TYPE_TEXT, 1, .data = arena_copy(arena, &units, sizeof units)}};
    return items[out->count++].values.data ? ST_OK : error_nomem(b->err);
}

/* Only xarray's convention, which _ARRAY_DIMENSIONS marks, makes the fill value mean missing. */
static const void *missing_cell(const Node *node, const ZarrArray *array) {
    static const int64_t not_a_time = NOT_A_TIME;
    const json_t *fill = json_object_get(node->array, "fill_value");
    if (array->dtype.unit) return &not_a_time;
    if (!json_object_get(node->attributes, "_ARRAY_DIMENSIONS") || !fill || json_is_null(fill) ||
        array->dtype.kind == CELL_BOOL ||
        (type_is_text(array->dtype.type) && !json_is_string(fill)))
        return NULL;
    return array->fill;
}

static Status add_variable(Builder *b, const Node *node, Variable *out) {
    Arena *arena = &b->dataset->arena;
    const char *name = *node->path ? name_copy(arena, node->path, strlen(node->path)) : "value";
    const char *path = *node->path ? arena_printf(arena, "%s/%s", b->folder, node->path)
                                   : arena_strdup(arena, b->folder);
    ZarrArray *array = arena_alloc(arena, 1, sizeof *array);
    if (!name || !path || !array) return error_nomem(b->err);
    *out = (Variable){.name = name, .type = TYPE_BLOB, .storage = array};
    Status st = zarr_array_parse(node->array, b->nodes.version, path, arena, array, b->err);
    if (st == ST_UNSUPPORTED)
        return (out->unsupported = arena_strdup(arena, b->err->text)) ? ST_OK : error_nomem(b->err);
    TRY(st);
    TRY(snapshot_take(b->access, path, b->opened, &array->snapshot, b->err));
    apply_netcdf(node, array, out);
    out->type = array->dtype.type;
    out->chunk = array->unreadable ? NULL : array->chunk;
    out->fill = missing_cell(node, array);
    TRY(add_dimensions(b, node, array, out));
    return add_attributes(b, node, &array->dtype, &out->attributes);
}

static Status build(Builder *b) {
    Dataset *dataset = b->dataset;
    Arena *arena = &dataset->arena;
    dataset->variables = ARENA_NEW(arena, Variable, b->nodes.count);
    dataset->groups = ARENA_NEW(arena, Group, b->nodes.count + 1);
    if (!dataset->variables || !dataset->groups) return error_nomem(b->err);
    dataset->groups[dataset->group_count++].path = "";
    for (size_t i = 0; i < b->nodes.count; i++) {
        const Node *node = &b->nodes.items[i];
        if (node->array) {
            TRY_IN(add_variable(b, node, &dataset->variables[dataset->variable_count++]), b->err,
                   "array %s", *node->path ? node->path : "value");
            continue;
        }
        Group *group = &dataset->groups[*node->path ? dataset->group_count++ : 0];
        if (!(group->path = name_copy(arena, node->path, strlen(node->path))))
            return error_nomem(b->err);
        TRY(add_attributes(b, node, NULL, &group->attributes));
    }
    return ST_OK;
}

static Status zarr_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    (void)options;
    if (!reader->entry->is_folder)
        return error_set(err, ST_CORRUPT,
                         "not a Zarr store, which is a folder with zarr.json, .zgroup or .zarray");
    /* A file server's clock may be ahead of this one, and its marker is most often written last. */
    int64_t opened = MAX(clock_now(), reader->entry->modified);
    Builder b = {dataset, reader->access, reader->entry->path, opened, .err = err};
    b.axes = (Axes){dataset, .scratch = &b.nodes.arena};
    dataset->read = zarr_read;
    Status st = nodes_read(reader->access, b.folder, &b.nodes, err);
    if (!st) st = build(&b);
    /* So the folders of the snapshots are those that the metadata came from. */
    if (!st && !store_is_remote(reader->access->store, b.folder))
        st =
            store_check_unchanged(reader->access, reader->entry, format_zarr.selector.markers, err);
    map_free(&b.axes.known);
    nodes_free(&b.nodes);
    return st;
}

const Format format_zarr = {
    .name = "zarr",
    .selector = {.extensions = (const char *const[]){".zarr", NULL},
                 .markers =
                     (const char *const[]){"zarr.json", ".zmetadata", ".zgroup", ".zarray", NULL}},
    .open = zarr_open,
};
