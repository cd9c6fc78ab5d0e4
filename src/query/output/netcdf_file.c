#include "query/output/netcdf_file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "format/netcdf/library.h"

/* A string has a place in its variable, and HDF5 stores a fill value for it before the text. */
enum {
    ROOM_FOR_FILE = 128 << 10,
    ROOM_FOR_COLUMN = 4 << 10,
    ROOM_FOR_ATTRIBUTE = 512,
    ROOM_FOR_STRING = 64
};

struct NetcdfFile {
    const Spool *spool;
    const Shape *shape;
    NetcdfFill *fill;
    void *context;
    int id, dimensions[MOST_DIMENSIONS]; /* a variable's id is its column's position */
};

static const nc_type netcdf_types[TYPE_COUNT] = {
    NC_BYTE,  NC_UBYTE,  NC_SHORT, NC_USHORT, NC_INT,  NC_UINT,
    NC_INT64, NC_UINT64, NC_FLOAT, NC_DOUBLE, NC_BYTE, [TYPE_TEXT] = NC_STRING};

/* NULL is written as the type's highest value, so a column that holds that value gets a wider type
 * if there is one. */
static Type stored_type(const SpooledColumn *column) {
    static const Type wider[] = {TYPE_I16, TYPE_I16, TYPE_I32, TYPE_I32, TYPE_I64,
                                 TYPE_I64, TYPE_I64, TYPE_U64, TYPE_F64, TYPE_F64};
    return column->has_highest ? wider[column->type] : column->type;
}

/* NetCDF allows no slash or control character, no mark at the start and no space at the end. */
static const char *legal_name(const char *name, Arena *arena) {
    char *legal = arena_strdup(arena, name);
    for (char *at = legal; at && *at; at++) {
        unsigned char byte = (unsigned char)*at;
        bool is_misplaced =
            (at == legal && byte < 0x80 && !isalnum(byte)) || (byte == ' ' && !at[1]);
        if (byte == '/' || iscntrl(byte) || is_misplaced) *at = '_';
    }
    return legal;
}

static int put_text(const NetcdfFile *file, int variable, const char *name, const char *text) {
    return netcdf.nc_put_att(file->id, variable, name, NC_CHAR, strlen(text), text);
}

static int put_attribute(const NetcdfFile *file, int variable, const Attribute *attribute) {
    const Values *values = &attribute->values;
    if (!type_is_text(values->type))
        return netcdf.nc_put_att(file->id, variable, attribute->name, netcdf_types[values->type],
                                 values->count, values->data);
    Arena *arena = &file->spool->output->arena;
    const Text *texts = values->data;
    const char **strings = ARENA_NEW(arena, const char *, values->count);
    if (!strings) return NC_ENOMEM;
    for (size_t i = 0; i < values->count; i++)
        if (!(strings[i] = arena_strndup(arena, text_data(&texts[i]), texts[i].size)))
            return NC_ENOMEM;
    if (values->count == 1) return put_text(file, variable, attribute->name, strings[0]);
    return netcdf.nc_put_att(file->id, variable, attribute->name, NC_STRING, values->count,
                             strings);
}

static int put_source_attributes(const NetcdfFile *file, int variable) {
    const Output *output = file->spool->output;
    if (!output->attributes) return NC_NOERR;
    Attributes all = output->attributes[variable];
    for (const Attribute *at = all.items; at < all.items + all.count; at++) {
        if (!attribute_still_holds(at->name, all, column_is_number(&output->columns[variable])))
            continue;
        int code = put_attribute(file, variable, at);
        /* Other formats have names and types of attributes that NetCDF has no place for. */
        if (code && code != NC_EBADNAME && code != NC_ENAMEINUSE && code != NC_EBADTYPE)
            return code;
    }
    return NC_NOERR;
}

static int put_meaning(const NetcdfFile *file, int variable) {
    static const char *const units[] = {
        "seconds since 1970-01-01T00:00:00Z", "milliseconds since 1970-01-01T00:00:00Z",
        "microseconds since 1970-01-01T00:00:00Z", "nanoseconds since 1970-01-01T00:00:00Z"};
    const Column *column = &file->spool->output->columns[variable];
    bool is_date = column->kind == COLUMN_DATE;
    if (!is_date && column->kind != COLUMN_TIMESTAMP) return NC_NOERR;
    int code = put_text(file, variable, "units",
                        is_date ? "days since 1970-01-01T00:00:00Z" : units[column->scale / 3]);
    if (!code) code = put_text(file, variable, "calendar", "gregorian");
    return code ? code : put_text(file, variable, "standard_name", "time");
}

static Status put_fill_value(const NetcdfFile *file, int variable, Error *err) {
    static const char *const no_text = "";
    const SpooledColumn *column = &file->spool->columns[variable];
    Type type = stored_type(column);
    bool is_taken = column->has_highest && type == column->type;
    if (is_taken && column->has_nulls)
        return error_set(err, ST_INVALID,
                         "it holds both NULL and its type's highest value, which "
                         "stands for NULL here; cast it to another type");
    /* xarray reads integers that have a fill value as floats, which cannot hold all 64 bits. */
    if (is_taken ||
        (!column->has_nulls && type_is_integer(column->type) && type_size(column->type) == 8))
        return ST_OK;
    return netcdf_status(netcdf.nc_put_att(file->id, variable, "_FillValue", netcdf_types[type], 1,
                                           type == TYPE_TEXT ? &no_text : highest_value(type)),
                         err);
}

static Status define_variable(NetcdfFile *file, size_t column, Error *err) {
    Output *output = file->spool->output;
    size_t rank = file->shape->rank, axis = shape_axis_of(file->shape, column);
    const char *name = legal_name(output->columns[column].name, &output->arena);
    if (!name) return error_nomem(err);
    int variable;
    int code = netcdf.nc_def_var(
        file->id, name, netcdf_types[stored_type(&file->spool->columns[column])],
        axis < rank ? 1 : (int)rank, file->dimensions + (axis < rank ? axis : 0), &variable);
    if (!code) code = put_source_attributes(file, variable);
    if (!code) code = put_meaning(file, variable);
    if (code == NC_ENAMEINUSE)
        return error_set(err, ST_INVALID, "another is named %s too; rename one with AS", name);
    TRY(netcdf_status(code, err));
    return axis < rank ? ST_OK : put_fill_value(file, variable, err);
}

static Status define(NetcdfFile *file, Error *err) {
    Output *output = file->spool->output;
    const Shape *shape = file->shape;
    TRY(netcdf_status(netcdf.nc_set_fill(file->id, NC_NOFILL, &(int){0}), err));
    for (size_t axis = 0; axis < shape->rank; axis++) {
        const char *name = shape->columns ? output->columns[shape->columns[axis]].name : "obs";
        if (!(name = legal_name(name, &output->arena))) return error_nomem(err);
        int code = netcdf.nc_def_dim(file->id, name, shape->lengths[axis], &file->dimensions[axis]);
        TRY_IN(netcdf_status(code, err), err, "dimension %s", name);
    }
    for (size_t i = 0; i < output->column_count; i++)
        TRY_IN(define_variable(file, i, err), err, "column %s", output->columns[i].name);
    return netcdf_status(netcdf.nc_enddef(file->id), err);
}

static uint64_t room_for_attributes(Attributes all) {
    uint64_t room = 0;
    for (const Attribute *at = all.items; at < all.items + all.count; at++) {
        room += ROOM_FOR_ATTRIBUTE + at->values.count * ROOM_FOR_STRING;
        for (size_t i = 0; type_is_text(at->values.type) && i < at->values.count; i++)
            room += 2 * (uint64_t)((const Text *)at->values.data)[i].size;
    }
    return room;
}

/* More than the file will take. Text counts twice, for the gaps in HDF5's heaps. */
static uint64_t room_for_file(const Spool *spool, const Shape *shape) {
    const Output *output = spool->output;
    uint64_t room = ROOM_FOR_FILE, cells = 1;
    for (size_t axis = 0; axis < shape->rank; axis++) cells *= shape->lengths[axis];
    for (size_t column = 0; column < output->column_count; column++) {
        size_t axis = shape_axis_of(shape, column);
        Type type = stored_type(&spool->columns[column]);
        room += ROOM_FOR_COLUMN + (axis < shape->rank ? shape->lengths[axis] : cells) *
                                      (type == TYPE_TEXT ? ROOM_FOR_STRING : type_size(type));
        for (size_t i = 0; type == TYPE_TEXT && i < spool->batch_count; i++)
            room += 2 * spool->batches[i].blocks[column].size;
        if (output->attributes) room += room_for_attributes(output->attributes[column]);
    }
    return room;
}

static Status write_error(int number, Error *err) {
    return error_set(err, ST_IO, "cannot write: %s", strerror(number));
}

/* The file's size is put to the process's limit, and then to the disk, which may not tell. */
static Status check_room(int descriptor, uint64_t room, Error *err) {
    struct statvfs disk;
    if (ftruncate(descriptor, (off_t)room) || fstatvfs(descriptor, &disk))
        return write_error(errno, err);
    return disk.f_blocks && room / disk.f_frsize >= disk.f_bfree ? write_error(ENOSPC, err) : ST_OK;
}

static Status reserve_room(int descriptor, uint64_t room, Error *err) {
    bool has_failed = fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, (off_t)room);
    return has_failed && errno != EOPNOTSUPP ? write_error(errno, err) : ST_OK;
}

/* HDF5 must never meet a full disk: it crashes if that happens among strings, and otherwise keeps
 * the file's memory and descriptor. Creating and defining both cut the file, and so drop what was
 * reserved. */
static Status write_within_room(NetcdfFile *file, int descriptor, Error *err) {
    uint64_t room = room_for_file(file->spool, file->shape);
    TRY(check_room(descriptor, room, err));
    /* The library rewrites paths, and some of its versions pass them to a shell. */
    char alias[32];
    snprintf(alias, sizeof alias, "/dev/fd/%d", descriptor);
    pthread_mutex_lock(&netcdf_lock);
    int code = netcdf.nc_create(alias, NC_NETCDF4 | NC_CLOBBER, &file->id);
    Status st = code ? netcdf_status(code, err) : reserve_room(descriptor, room, err);
    if (!st) st = define(file, err);
    pthread_mutex_unlock(&netcdf_lock);
    if (code) return st;
    if (!st) st = reserve_room(descriptor, room, err);
    if (!st) st = file->fill(file->context, file, err);
    pthread_mutex_lock(&netcdf_lock);
    code = netcdf.nc_close(file->id);
    pthread_mutex_unlock(&netcdf_lock);
    return st ? st : netcdf_status(code, err);
}

static Status write_file(void *context, const char *path, Error *err) {
    TRY(netcdf_load(err));
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return write_error(errno, err);
    Status st = write_within_room(context, descriptor, err);
    /* Gives back the room that was not used. */
    ftruncate(descriptor, st ? 0 : lseek(descriptor, 0, SEEK_END));
    close(descriptor);
    return st;
}

Status netcdf_write(const Spool *spool, const Shape *shape, NetcdfFill *fill, void *context,
                    Error *err) {
    NetcdfFile file = {spool, shape, fill, .context = context};
    return output_through_file(spool->output, write_file, &file, err);
}

KERNEL static void mark_missing(Values *cells) {
    const uint8_t *valid = cells->valid;
    size_t count = cells->count;
    switch (cells->type) {
#define AS_CASE(tag, T)                                                                 \
    case TYPE_##tag: {                                                                  \
        T *restrict values = cells->data, fill = *(const T *)highest_value(TYPE_##tag); \
        for (size_t i = 0; i < count; i++) values[i] = valid[i] ? values[i] : fill;     \
        break;                                                                          \
    }
        NUMERIC_TYPES(AS_CASE)
    default: break;
    }
}

/* The largest box of at most `count` consecutive cells from `first` on. Returns its cells. */
static size_t leading_box(size_t rank, const size_t *lengths, uint64_t first, size_t count,
                          size_t *start, size_t *extent) {
    size_t cells = 1;
    bool spans_inner_axes = true;
    for (size_t axis = rank; axis--; first /= lengths[axis]) {
        start[axis] = first % lengths[axis];
        extent[axis] = spans_inner_axes ? MIN(lengths[axis] - start[axis], count / cells) : 1;
        cells *= extent[axis];
        spans_inner_axes &= extent[axis] == lengths[axis];
    }
    return cells;
}

Status netcdf_put(NetcdfFile *file, size_t column, uint64_t first, Values *cells, Arena *arena,
                  Error *err) {
    const Shape *shape = file->shape;
    size_t axis = shape_axis_of(shape, column), start[MOST_DIMENSIONS], extent[MOST_DIMENSIONS];
    bool is_coordinate = axis < shape->rank;
    Type type = stored_type(&file->spool->columns[column]);
    if (type != cells->type) TRY(values_cast(cells, type, arena, err));
    if (cells->valid) mark_missing(cells);
    size_t width = type == TYPE_TEXT ? sizeof(char *) : type_size(type);
    int code = NC_NOERR;
    pthread_mutex_lock(&netcdf_lock);
    for (size_t done = 0, count; !code && done < cells->count; done += count) {
        count = leading_box(is_coordinate ? 1 : shape->rank,
                            shape->lengths + (is_coordinate ? axis : 0), first + done,
                            cells->count - done, start, extent);
        code = netcdf.nc_put_vara(file->id, (int)column, start, extent,
                                  (const char *)cells->data + done * width);
    }
    pthread_mutex_unlock(&netcdf_lock);
    return netcdf_status(code, err);
}

Status netcdf_put_rows(NetcdfFile *file, size_t column, Error *err) {
    const Spool *spool = file->spool;
    Arena arena = {0};
    Status st = ST_OK;
    uint64_t first = 0;
    for (size_t i = 0; !st && i < spool->batch_count; first += spool->batches[i++].rows) {
        Values cells;
        arena_reset(&arena);
        st = spool_load_column(spool, &spool->batches[i], column, &arena, &cells, err);
        if (!st) st = netcdf_put(file, column, first, &cells, &arena, err);
    }
    arena_free(&arena);
    return st;
}

static Status put_all_rows(void *context, NetcdfFile *file, Error *err) {
    const Output *output = context;
    for (size_t i = 0; i < output->column_count; i++) TRY(netcdf_put_rows(file, i, err));
    return ST_OK;
}

Status write_netcdf(Output *output, Error *err) {
    Spool spool;
    TRY(output_require_distinct_names(output, err));
    Status st = spool_open(output, &spool, err);
    if (!st)
        st = netcdf_write(&spool, &(Shape){1, {output->rows}, NULL}, put_all_rows, output, err);
    spool_close(&spool);
    return st;
}
