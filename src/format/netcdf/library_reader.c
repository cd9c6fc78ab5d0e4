/* library_reader.c: datasets through netCDF-C. Everything here runs under netcdf_lock. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "array/chunks.h"
#include "format/hdf5/hdf5.h"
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

/* The library never sees the file's name: it rewrites backslashes, and 4.9.3 gives it to a shell.
 */
static Status open_by_descriptor(OpenFile *file, const char *path, Error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return netcdf_status(errno, err);
    char alias[32];
    snprintf(alias, sizeof alias, "/dev/fd/%d", fd);
    int code = netcdf.nc_open(alias, NC_NOWRITE, &file->ncid);
    close(fd);
    return netcdf_status(code, err);
}

static Status open_local(OpenFile *file, Reader *reader, Error *err) {
    Arena arena = {0};
    const char *path;
    Status st = store_local_path(reader->access, reader->entry, &arena, &path, err);
    if (!st) st = open_by_descriptor(file, path, err);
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

/* The library picks a format by the first bytes, and both HDF4 and HDF5 can name other files. */
static Status check_contained(Reader *reader, Error *err) {
    uint8_t magic[MAGIC_SIZE] = {0};
    Extent start = {0, MIN(source_size(reader->source), sizeof magic)};
    TRY(source_read(reader->source, start, magic, err));
    if (!memcmp(magic, HDF4_MAGIC, sizeof magic))
        return error_set(err, ST_UNSUPPORTED, "HDF4 is not supported");
    return classic_probe(magic) ? ST_OK : hdf5_check_contained(reader, err);
}

static Status find_file(const Dataset *dataset, Reader *reader, int *ncid, Error *err) {
    static size_t next_to_close;
    OpenFile *file = NULL;
    for (size_t i = 0; i < KEPT_OPEN; i++)
        if (open_files[i].dataset_id == dataset->id) file = &open_files[i];
    if (!file) {
        TRY(check_contained(reader, err));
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
    size_t rank;                /* as stored; an array inside a compound adds axes */
    uint64_t strides[MAX_RANK]; /* along those added axes */
} Origin;

static Status copy_strings(const char *const *strings, size_t count, Arena *arena, Text *out,
                           Error *err) {
    for (size_t i = 0; i < count; i++) {
        uint32_t size = strings[i] ? (uint32_t)strnlen(strings[i], INT32_MAX) : 0;
        if (!text_copy(arena, strings[i], size, &out[i])) return error_nomem(err);
    }
    return ST_OK;
}

/* Picks a variable's cells out of what the library has read. */
static Status pick_cells(const Variable *variable, const Box *box, const char *read, Arena *arena,
                         void *out, Error *err) {
    const Origin *origin = variable->storage;
    bool is_text = variable->type == TYPE_TEXT;
    size_t size = is_text ? sizeof(char *) : type_size(variable->type), count = box_cells(box);
    uint64_t from[MAX_RANK], to[MAX_RANK], from_stride = origin->size, to_stride = size;
    for (size_t d = box->rank; d--; to_stride *= box->count[d]) {
        to[d] = to_stride;
        from[d] = d < origin->rank ? from_stride : origin->strides[d];
        if (d < origin->rank)
            from_stride *= box->count[d];
        else
            read += box->start[d] * from[d];
    }
    void *cells = is_text ? arena_alloc(arena, count, size) : out;
    if (!cells) return error_nomem(err);
    cells_copy(box->rank, box->count, size, read + origin->offset, from, cells, to);
    return is_text ? copy_strings((const char **)cells, count, arena, out, err) : ST_OK;
}

static Status read_locked(Dataset *dataset, const Variable *variable, const Box *box,
                          Reader *reader, Arena *arena, void *out, Error *err) {
    _Static_assert(sizeof(size_t) == sizeof(uint64_t), "boxes go to the library as they are");
    const Origin *origin = variable->storage;
    int ncid;
    TRY(find_file(dataset, reader, &ncid, err));
    if (*origin->group) NC(nc_inq_grp_full_ncid(ncid, origin->group, &ncid));
    Box stored = *box;
    stored.rank = origin->rank;
    bool is_whole = origin->type < NC_STRING;
    char *read = is_whole ? out : arena_zero(arena, box_cells(&stored), origin->size);
    if (!read) return error_nomem(err);
    NC(nc_get_vara(ncid, origin->id, box->start, box->count, read));
    if (is_whole) return ST_OK;
    Status st = pick_cells(variable, box, read, arena, out, err);
    netcdf.nc_reclaim_data(ncid, origin->type, read, box_cells(&stored));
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
    Map dimensions; /* to our positions, from the library's ids or from lengths, which are wider */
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
    Status st = values->data ? copy_strings((const char **)stored, values->count, w->arena,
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

/* Gives the position of the dimension with this key, and adds it if there is none. */
static Status find_dimension(Walk *w, const void *key, size_t size, Dimension dimension,
                             uint32_t *out, Error *err) {
    Dataset *dataset = w->dataset;
    MapSlot *slot = map_put(&w->dimensions, w->arena, key, size);
    if (!slot || !dimension.name) return error_nomem(err);
    if (!slot->value) {
        *out = (uint32_t)dataset->dimension_count;
        slot->value = arena_copy(w->arena, out, sizeof *out);
        dataset->dimensions = arena_grow(w->arena, dataset->dimensions, *out, sizeof dimension);
        if (!slot->value || !dataset->dimensions) return error_nomem(err);
        dataset->dimensions[dataset->dimension_count++] = dimension;
    }
    *out = *(const uint32_t *)slot->value;
    return ST_OK;
}

/* A variable being put together, as its type is taken apart. */
typedef struct {
    Variable variable;
    Origin origin;
    uint32_t dimensions[MAX_RANK];
    uint64_t chunk[MAX_RANK];
    bool is_chunked;
} Draft;

static Status append_variable(const Walk *w, const Draft *draft, Error *err) {
    Dataset *dataset = w->dataset;
    Draft *kept = arena_copy(w->arena, draft, sizeof *draft);
    dataset->variables =
        arena_grow(w->arena, dataset->variables, dataset->variable_count, sizeof(Variable));
    if (!kept || !dataset->variables) return error_nomem(err);
    kept->variable.storage = &kept->origin;
    kept->variable.dimensions = kept->dimensions;
    kept->variable.chunk = kept->is_chunked ? kept->chunk : NULL;
    dataset->variables[dataset->variable_count++] = kept->variable;
    return ST_OK;
}

/* Moves a draft from a compound to its member, and gives that member's type. */
static Status enter_member(Walk *w, Draft *draft, nc_type compound, int member, nc_type *type,
                           Error *err) {
    char name[NC_MAX_NAME + 1];
    int rank, shape[NC_MAX_VAR_DIMS];
    size_t offset;
    TypeFacts facts;
    NC(nc_inq_compound_field(w->ncid, compound, member, name, &offset, type, &rank, shape));
    TRY(inquire_type(w->ncid, *type, &facts, err));
    Variable *variable = &draft->variable;
    if (!(variable->name = path_to(w->arena, variable->name, name))) return error_nomem(err);
    variable->attributes = (Attributes){0};
    draft->origin.offset += offset;
    if (variable->rank + (size_t)rank > MAX_RANK) {
        variable->unsupported = TOO_MANY_DIMENSIONS;
        return ST_OK;
    }
    for (size_t d = (size_t)rank, stride = facts.size; d--; stride *= (size_t)shape[d]) {
        size_t axis = variable->rank + d;
        uint64_t length = draft->chunk[axis] = (uint64_t)shape[d];
        Dimension unnamed = {.name = arena_printf(w->arena, "phony_len_%d", shape[d]),
                             .length = length};
        TRY(find_dimension(w, &length, sizeof length, unnamed, &draft->dimensions[axis], err));
        draft->origin.strides[axis] = stride;
    }
    variable->rank += (size_t)rank;
    return ST_OK;
}

/* Adds the variable if its type is simple, or else one variable for each member. */
static Status add_members(Walk *w, Draft *draft, nc_type type, int depth, Error *err) {
    TypeFacts facts;
    TRY(inquire_type(w->ncid, type, &facts, err));
    if (!depth) draft->origin.size = facts.size;
    if (!facts.member_count || depth == DEEPEST_NESTING) {
        if (facts.type != TYPE_COUNT)
            draft->variable.type = facts.type;
        else
            draft->variable.unsupported =
                "netCDF-C is not asked for opaque or variable-length types";
        return append_variable(w, draft, err);
    }
    for (int i = 0; i < (int)facts.member_count; i++) {
        Draft member = *draft;
        nc_type member_type;
        TRY(enter_member(w, &member, type, i, &member_type, err));
        TRY(add_members(w, &member, member_type, depth + 1, err));
    }
    return ST_OK;
}

static Status read_shape(const Walk *w, Draft *draft, Error *err) {
    int id = draft->origin.id, rank, ids[MAX_RANK], storage;
    NC(nc_inq_varndims(w->ncid, id, &rank));
    if (rank > MAX_RANK) {
        draft->variable.unsupported = TOO_MANY_DIMENSIONS;
        return ST_OK;
    }
    NC(nc_inq_var(w->ncid, id, NULL, NULL, NULL, ids, NULL));
    NC(nc_inq_var_chunking(w->ncid, id, &storage, draft->chunk));
    for (int d = 0; d < rank; d++) {
        const uint32_t *position = map_get(&w->dimensions, &ids[d], sizeof *ids);
        if (!position) return error_set(err, ST_CORRUPT, "it has a dimension of no group above it");
        draft->dimensions[d] = *position;
    }
    draft->variable.rank = draft->origin.rank = (size_t)rank;
    draft->is_chunked = storage == NC_CHUNKED;
    return ST_OK;
}

static Status add_variable(Walk *w, int id, Error *err) {
    char stored_name[NC_MAX_NAME + 1];
    Draft draft = {.variable.has_default_fill = true, .origin = {.group = w->path, .id = id}};
    NC(nc_inq_var(w->ncid, id, stored_name, &draft.origin.type, NULL, NULL, NULL));
    const char *name = draft.variable.name = path_to(w->arena, w->path, stored_name);
    if (!name) return error_nomem(err);
    Status st = read_shape(w, &draft, err);
    if (!st)
        st = read_attributes(w, id, wanted_has(w->wanted, name), &draft.variable.attributes, err);
    if (!st) st = add_members(w, &draft, draft.origin.type, 0, err);
    return st ? error_wrap(err, st, "variable %s", name) : ST_OK;
}

static Status add_dimension(Walk *w, int id, Error *err) {
    char name[NC_MAX_NAME + 1];
    Dimension dimension = {0};
    NC(nc_inq_dim(w->ncid, id, name, &dimension.length));
    dimension.name = path_to(w->arena, w->path, name);
    return find_dimension(w, &id, sizeof id, dimension, &(uint32_t){0}, err);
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
    if (!reader->source) return error_set(err, ST_INVALID, "it is a folder");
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
