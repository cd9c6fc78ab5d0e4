/* library_reader.c: datasets through netCDF-C. Everything here runs under netcdf_lock. */
#include <stdlib.h>

#include "array/chunks.h"
#include "format/netcdf/classic.h"
#include "format/netcdf/library.h"
#include "format/netcdf/netcdf.h"

#define NC(call) TRY(netcdf_status(netcdf.call, err))

enum { KEPT_OPEN = 8, DEEPEST_NESTING = 64, LARGEST_REMOTE_GIB = 2 };

/* ---- Open files: a dataset holds none, so the last few are kept here ---- */

typedef struct {
    uint64_t dataset_id; /* 0 if the slot is free */
    int ncid;
    void *image; /* a remote file's bytes */
} OpenFile;

static OpenFile open_files[KEPT_OPEN];

static void close_file(OpenFile *file) {
    if (file->dataset_id) netcdf.nc_close(file->ncid);
    free(file->image);
    *file = (OpenFile){0};
}

static Status open_local(OpenFile *file, Reader *reader, Error *err) {
    Arena arena = {0};
    const char *path;
    Status st = store_local_path(reader->access, reader->entry, NULL, &arena, &path, err);
    if (!st) st = netcdf_status(netcdf.nc_open(path, NC_NOWRITE, &file->ncid), err);
    arena_free(&arena);
    return st;
}

static Status open_remote(OpenFile *file, Source *source, Error *err) {
    uint64_t size = source_size(source);
    if (size > (uint64_t)LARGEST_REMOTE_GIB << 30)
        return error_set(err, ST_LIMIT, "netCDF-C reads remote files of up to %d GiB",
                         LARGEST_REMOTE_GIB);
    if (!(file->image = malloc(size + 1))) return error_nomem(err);
    TRY(source_read(source, (Extent){0, size}, file->image, err));
    return netcdf_status(netcdf.nc_open_mem("remote", NC_NOWRITE, size, file->image, &file->ncid),
                         err);
}

static Status find_file(const Dataset *dataset, Reader *reader, int *ncid, Error *err) {
    static size_t next_to_close;
    OpenFile *file = NULL;
    for (size_t i = 0; i < KEPT_OPEN; i++)
        if (open_files[i].dataset_id == dataset->id) file = &open_files[i];
    if (!file) {
        close_file(file = &open_files[next_to_close++ % KEPT_OPEN]);
        TRY(source_is_remote(reader->source) ? open_remote(file, reader->source, err)
                                             : open_local(file, reader, err));
        file->dataset_id = dataset->id;
    }
    *ncid = file->ncid;
    return ST_OK;
}

static void release(Dataset *dataset) {
    pthread_mutex_lock(&netcdf_lock);
    for (size_t i = 0; i < KEPT_OPEN; i++)
        if (open_files[i].dataset_id == dataset->id) close_file(&open_files[i]);
    pthread_mutex_unlock(&netcdf_lock);
}

/* ---- Cells ---- */

/* Where a variable's cells lie within what the library reads: all of it, or a compound's member. */
typedef struct {
    const char *group;
    int id;
    nc_type type;
    size_t size, offset;
} Origin;

static Status copy_strings(const char *first, size_t stride, size_t count, Arena *arena, Text *out,
                           Error *err) {
    for (size_t i = 0; i < count; i++) {
        const char *string;
        memcpy((void *)&string, first + i * stride, sizeof string);
        if (!text_copy(arena, string, string ? (uint32_t)strnlen(string, INT32_MAX) : 0, &out[i]))
            return error_nomem(err);
    }
    return ST_OK;
}

static Status read_locked(Dataset *dataset, const Variable *variable, const Box *box,
                          Reader *reader, Arena *arena, void *out, Error *err) {
    _Static_assert(sizeof(size_t) == sizeof(uint64_t), "boxes go to the library as they are");
    const Origin *origin = variable->storage;
    int ncid;
    TRY(find_file(dataset, reader, &ncid, err));
    if (*origin->group) NC(nc_inq_grp_full_ncid(ncid, origin->group, &ncid));
    uint64_t count = box_cells(box), cell_size = type_size(variable->type);
    bool is_whole = variable->type != TYPE_TEXT && origin->size == cell_size;
    char *cells = is_whole ? out : arena_zero(arena, count, origin->size);
    if (!cells) return error_nomem(err);
    NC(nc_get_vara(ncid, origin->id, box->start, box->count, cells));
    if (is_whole) return ST_OK;
    Status st = ST_OK;
    if (variable->type == TYPE_TEXT)
        st = copy_strings(cells + origin->offset, origin->size, count, arena, out, err);
    else
        cells_copy(1, &count, cell_size, cells + origin->offset, &origin->size, out, &cell_size);
    netcdf.nc_reclaim_data(ncid, origin->type, cells, count);
    return st;
}

static Status read_cells(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                         Arena *arena, void *out, Error *err) {
    pthread_mutex_lock(&netcdf_lock);
    Status st = read_locked(dataset, variable, box, reader, arena, out, err);
    pthread_mutex_unlock(&netcdf_lock);
    return st;
}

/* ---- Metadata ---- */

typedef struct {
    Dataset *dataset;
    Arena *arena;
    const Wanted *wanted;
    Map dimensions; /* from the library's ids to our positions */
    int ncid;       /* of the group at hand */
    const char *path;
} Walk;

typedef struct {
    Type type; /* TYPE_COUNT unless it is atomic or an enumeration */
    size_t size, member_count;
} TypeFacts;

static Status inquire_type(int ncid, nc_type type, TypeFacts *out, Error *err) {
    *out = (TypeFacts){.type = type_of_netcdf((uint64_t)type)};
    if (out->type != TYPE_COUNT) {
        out->size = type == NC_STRING ? sizeof(char *) : type_size(out->type);
        return ST_OK;
    }
    nc_type base;
    int kind;
    NC(nc_inq_user_type(ncid, type, NULL, &out->size, &base, &out->member_count, &kind));
    if (kind == NC_ENUM) out->type = type_of_netcdf((uint64_t)base);
    if (kind != NC_COMPOUND) out->member_count = 0;
    return ST_OK;
}

static const char *path_to(Arena *arena, const char *parent, const char *name) {
    const char *own = name_copy(arena, name, strlen(name));
    return own && *parent ? arena_printf(arena, "%s/%s", parent, own) : own;
}

static Status read_attribute(const Walk *w, int id, const char *name, Values *values, Error *err) {
    void *stored = values->data = arena_zero(w->arena, values->count, type_size(values->type));
    if (!stored) return error_nomem(err);
    NC(nc_get_att(w->ncid, id, name, stored));
    if (values->type == TYPE_CHAR)
        return values_of_characters(stored, values->count, w->arena, values, err);
    if (values->type != TYPE_TEXT) return ST_OK;
    values->data = ARENA_NEW(w->arena, Text, values->count);
    Status st = values->data ? copy_strings(stored, sizeof(char *), values->count, w->arena,
                                            values->data, err)
                             : error_nomem(err);
    netcdf.nc_free_string(values->count, (char **)stored);
    return st;
}

static Status read_attributes(const Walk *w, int id, bool keeps_all, Attributes *out, Error *err) {
    int count;
    NC(nc_inq_varnatts(w->ncid, id, &count));
    Attribute *items = ARENA_NEW(w->arena, Attribute, (size_t)count);
    if (!(out->items = items)) return error_nomem(err);
    for (int i = 0; i < count; i++) {
        char name[NC_MAX_NAME + 1];
        Attribute *attribute = &items[out->count];
        nc_type type;
        TypeFacts facts;
        NC(nc_inq_attname(w->ncid, id, i, name));
        if (!keeps_all && !attribute_is_structural(name, strlen(name))) continue;
        NC(nc_inq_att(w->ncid, id, name, &type, &attribute->values.count));
        TRY(inquire_type(w->ncid, type, &facts, err));
        if ((attribute->values.type = facts.type) == TYPE_COUNT) continue;
        if (!(attribute->name = path_to(w->arena, "", name))) return error_nomem(err);
        TRY_IN(read_attribute(w, id, name, &attribute->values, err), err, "attribute %s",
               attribute->name);
        out->count++;
    }
    return ST_OK;
}

static Status append_variable(const Walk *w, Variable variable, Origin origin, Error *err) {
    Dataset *dataset = w->dataset;
    variable.storage = arena_copy(w->arena, &origin, sizeof origin);
    dataset->variables =
        arena_grow(w->arena, dataset->variables, dataset->variable_count, sizeof variable);
    if (!variable.storage || !dataset->variables) return error_nomem(err);
    dataset->variables[dataset->variable_count++] = variable;
    return ST_OK;
}

/* Adds the variable if its type is simple, or else one variable for each member. */
static Status add_members(const Walk *w, Variable variable, Origin origin, nc_type type, int depth,
                          Error *err) {
    if (!variable.name) return error_nomem(err);
    TypeFacts facts;
    TRY(inquire_type(w->ncid, type, &facts, err));
    if (!depth) origin.size = facts.size;
    if (!facts.member_count || variable.unsupported || depth == DEEPEST_NESTING) {
        if (facts.type == TYPE_COUNT)
            variable.unsupported = "its type is opaque or of variable length";
        else
            variable.type = facts.type;
        variable.has_default_fill = !depth && type <= NC_MAX_ATOMIC_TYPE;
        return append_variable(w, variable, origin, err);
    }
    for (int i = 0; i < (int)facts.member_count; i++) {
        char name[NC_MAX_NAME + 1];
        Variable member = variable;
        Origin part = origin;
        nc_type member_type;
        int rank;
        NC(nc_inq_compound_field(w->ncid, type, i, name, &part.offset, &member_type, &rank, NULL));
        part.offset += origin.offset;
        member.name = path_to(w->arena, variable.name, name);
        if (rank) member.unsupported = "it is an array inside a compound";
        TRY(add_members(w, member, part, member_type, depth + 1, err));
    }
    return ST_OK;
}

static Status read_shape(const Walk *w, int id, Variable *variable, Error *err) {
    int rank, ids[MAX_RANK], storage;
    NC(nc_inq_varndims(w->ncid, id, &rank));
    if (rank > MAX_RANK) {
        variable->unsupported = "it has more than 16 dimensions";
        return ST_OK;
    }
    uint32_t *dimensions = ARENA_NEW(w->arena, uint32_t, (size_t)rank);
    uint64_t *chunk = ARENA_NEW(w->arena, uint64_t, (size_t)rank);
    if (!dimensions || !chunk) return error_nomem(err);
    NC(nc_inq_var(w->ncid, id, NULL, NULL, NULL, ids, NULL));
    NC(nc_inq_var_chunking(w->ncid, id, &storage, chunk));
    for (int d = 0; d < rank; d++) {
        const uint32_t *position = map_get(&w->dimensions, &ids[d], sizeof *ids);
        if (!position) return error_set(err, ST_CORRUPT, "it has a dimension of no group above it");
        dimensions[d] = *position;
    }
    variable->rank = (size_t)rank;
    variable->dimensions = dimensions;
    variable->chunk = storage == NC_CHUNKED ? chunk : NULL;
    return ST_OK;
}

static Status add_variable(Walk *w, int id, Error *err) {
    char name[NC_MAX_NAME + 1];
    Origin origin = {.group = w->path, .id = id};
    NC(nc_inq_var(w->ncid, id, name, &origin.type, NULL, NULL, NULL));
    Variable variable = {.name = path_to(w->arena, w->path, name)};
    if (!variable.name) return error_nomem(err);
    bool keeps_all = origin.type > NC_MAX_ATOMIC_TYPE || wanted_has(w->wanted, variable.name);
    Status st = read_shape(w, id, &variable, err);
    if (!st) st = read_attributes(w, id, keeps_all, &variable.attributes, err);
    if (!st) st = add_members(w, variable, origin, origin.type, 0, err);
    return st ? error_wrap(err, st, "variable %s", variable.name) : ST_OK;
}

static Status add_dimension(Walk *w, int id, Error *err) {
    Dataset *dataset = w->dataset;
    char name[NC_MAX_NAME + 1];
    Dimension dimension = {0};
    NC(nc_inq_dim(w->ncid, id, name, &dimension.length));
    uint32_t position = (uint32_t)dataset->dimension_count;
    MapSlot *slot = map_put(&w->dimensions, w->arena, &id, sizeof id);
    if (slot) slot->value = arena_copy(w->arena, &position, sizeof position);
    dimension.name = path_to(w->arena, w->path, name);
    dataset->dimensions = arena_grow(w->arena, dataset->dimensions, position, sizeof dimension);
    if (!slot || !slot->value || !dimension.name || !dataset->dimensions) return error_nomem(err);
    dataset->dimensions[dataset->dimension_count++] = dimension;
    return ST_OK;
}

static int list_dimensions(int ncid, int *count, int *ids) {
    return netcdf.nc_inq_dimids(ncid, count, ids, false);
}

static Status for_each(Walk *w, int (*list)(int, int *, int *), Status (*add)(Walk *, int, Error *),
                       Error *err) {
    int count;
    TRY(netcdf_status(list(w->ncid, &count, NULL), err));
    int *ids = ARENA_NEW(w->arena, int, (size_t)count);
    if (!ids) return error_nomem(err);
    TRY(netcdf_status(list(w->ncid, &count, ids), err));
    for (int i = 0; i < count; i++) TRY(add(w, ids[i], err));
    return ST_OK;
}

static Status add_group(Walk *w, Error *err);

static Status add_subgroup(Walk *w, int ncid, Error *err) {
    char name[NC_MAX_NAME + 1];
    NC(nc_inq_grpname(ncid, name));
    const char *parent = w->path;
    size_t depth = 0;
    for (const char *at = parent; *at; at++) depth += *at == '/';
    if (depth >= DEEPEST_NESTING)
        return error_set(err, ST_LIMIT, "groups nest more than %d deep", DEEPEST_NESTING);
    w->ncid = ncid;
    if (!(w->path = path_to(w->arena, parent, name))) return error_nomem(err);
    TRY(add_group(w, err));
    w->path = parent;
    return ST_OK;
}

static Status add_group(Walk *w, Error *err) {
    Dataset *dataset = w->dataset;
    Group group = {.path = w->path};
    TRY(read_attributes(w, NC_GLOBAL, true, &group.attributes, err));
    dataset->groups = arena_grow(w->arena, dataset->groups, dataset->group_count, sizeof group);
    if (!dataset->groups) return error_nomem(err);
    dataset->groups[dataset->group_count++] = group;
    TRY(for_each(w, list_dimensions, add_dimension, err));
    TRY(for_each(w, netcdf.nc_inq_varids, add_variable, err));
    return for_each(w, netcdf.nc_inq_grps, add_subgroup, err);
}

Status netcdf_library_open(Reader *reader, const OpenOptions *options, Dataset *dataset,
                           Error *err) {
    TRY(netcdf_load(err));
    dataset->dimension_count = dataset->variable_count = dataset->group_count = 0;
    dataset->read = read_cells;
    dataset->release = release;
    Walk w = {.dataset = dataset, .arena = &dataset->arena, .wanted = options->wanted, .path = ""};
    pthread_mutex_lock(&netcdf_lock);
    Status st = find_file(dataset, reader, &w.ncid, err);
    if (!st) st = add_group(&w, err);
    pthread_mutex_unlock(&netcdf_lock);
    map_free(&w.dimensions);
    return st;
}
