/* Walks a file's groups, and notes what reading each dataset will need. */
#include "format/hdf5/hdf5.h"

#include "format/hdf5/link.h"
#include "format/hdf5/variables.h"
#include "format/netcdf/netcdf.h"

enum { MAX_PATH = 4096, MAX_QUEUED_SUMS = 512 };

typedef struct {
    File file;
    Dataset *dataset;
    const Wanted *wanted;
    Header header;     /* of the object at hand */
    Buffer attributes; /* likewise */
    Buffer links;      /* of Link: all that have been found, and so also the queue */
    Buffer arrays;     /* of Array */
    Map entered;       /* the addresses of groups but the root */
    bool is_netcdf, ties_variables;
    bool needs_whole;
} Walk;

static Status read_attributes(Walk *walk, Keeping keeping, Attributes *out,
                              Conventions *conventions) {
    AttributeOptions options = {&walk->dataset->arena, keeping, &walk->attributes};
    TRY(attributes_read(&walk->file, &walk->header, options, out, conventions));
    walk->is_netcdf |= conventions->marks_netcdf;
    walk->ties_variables |= conventions->ties_variables;
    return ST_OK;
}

static Status add_group(Walk *walk, const char *path, Attributes attributes) {
    Dataset *dataset = walk->dataset;
    Group *groups =
        arena_grow(&dataset->arena, dataset->groups, dataset->group_count, sizeof *groups);
    if (!groups) return error_nomem(walk->file.err);
    groups[dataset->group_count++] = (Group){path, attributes};
    dataset->groups = groups;
    return ST_OK;
}

static size_t link_count(const Walk *walk) {
    return walk->links.size / sizeof(Link);
}

static Link *link_at(const Walk *walk, size_t index) {
    return (Link *)walk->links.data + index;
}

static size_t array_count(const Walk *walk) {
    return walk->arrays.size / sizeof(Array);
}

static Array *array_at(const Walk *walk, size_t index) {
    return (Array *)walk->arrays.data + index;
}

static Status enter_group(Walk *walk, const char *path, uint64_t address) {
    Attributes attributes = {0};
    Keeping keeping = !walk->wanted || walk->wanted->has_dotted_name ? KEEP_ALL : KEEP_NONE;
    if (!walk->dataset->is_partial)
        TRY(read_attributes(walk, keeping, &attributes, &(Conventions){0}));
    TRY(add_group(walk, path, attributes));
    size_t first = link_count(walk);
    TRY(links_read(&walk->file, &walk->header, &walk->links));
    for (size_t i = first; i < link_count(walk); i++) {
        link_at(walk, i)->group = address;
        link_at(walk, i)->group_path = path;
    }
    return ST_OK;
}

/* A group is entered only under its first name, which also ends cycles. */
static Status enter_once(Walk *walk, const char *path, uint64_t address) {
    MapSlot *slot = map_put(&walk->entered, &walk->file.opening->scratch, &address, sizeof address);
    if (!slot) return error_nomem(walk->file.err);
    if (slot->value || address == walk->file.super.root) return ST_OK;
    slot->value = walk;
    return enter_group(walk, path, address);
}

static bool is_group(const Header *header) {
    return header_has(header, MESSAGE_SYMBOL_TABLE) || header_has(header, MESSAGE_LINK_INFO);
}

static Status read_cells(Walk *walk, bool is_readable, Array *array) {
    File *file = &walk->file;
    Arena *scratch = &file->opening->scratch, *arena = &walk->dataset->arena;
    Dataspace space;
    Datatype type;
    Bytes message;
    TRY(header_get(file, &walk->header, MESSAGE_DATASPACE, &message));
    TRY(dataspace_parse(file, message, &space));
    if (space.rank > MAX_RANK) array->unsupported = "it has more than 16 axes";
    if (!space.rank && !space.cells) array->unsupported = "it has neither a shape nor a value";
    if (array->unsupported) return ST_OK;
    TRY(header_get(file, &walk->header, MESSAGE_DATATYPE, &message));
    TRY(datatype_parse(file, message, arena, &type));
    array->shape = arena_copy(scratch, space.shape, space.rank * sizeof *space.shape);
    array->members = arena_copy(scratch, type.members, type.member_count * sizeof *type.members);
    if (!array->shape || !array->members) return error_nomem(file->err);
    array->rank = space.rank;
    array->member_count = type.member_count;
    for (size_t d = 0; d < space.rank; d++)
        array->unlimited_axes |= (uint32_t)(space.max_shape[d] == UNLIMITED) << d;
    if (!is_readable) return ST_OK;
    Storage *storage = arena_alloc(arena, 1, sizeof *storage);
    if (!(array->storage = storage)) return error_nomem(file->err);
    return storage_parse(file, &walk->header, &space, type.size, arena, storage);
}

static Status read_array(Walk *walk, Keeping keeping, Array *array) {
    TRY(read_cells(walk, keeping != KEEP_NONE, array));
    return read_attributes(walk, keeping, &array->attributes, &array->conventions);
}

static Status visit_object(Walk *walk, const Link *link, const char *path) {
    const char *unsupported = NULL;
    size_t first_sum = walk->file.opening->sums.size;
    if (link->kind == LINK_EXTERNAL) {
        unsupported = "links to other files are not followed";
    } else if (link->kind == LINK_SOFT && link->address == NO_ADDRESS) {
        unsupported = "it is a link that leads nowhere in this file";
    } else {
        const Header *header = &walk->header;
        TRY(header_read(&walk->file, link->address, &walk->header));
        if (is_group(header)) return enter_once(walk, path, link->address);
        if (!header_has(header, MESSAGE_LAYOUT) && !header_has(header, MESSAGE_DATASPACE)) {
            bool is_named_type = header_has(header, MESSAGE_DATATYPE);
            return is_named_type ? ST_OK : file_damaged(&walk->file, "object header");
        }
    }
    Array *array = buffer_extend(&walk->arrays, sizeof *array);
    if (!array) return error_nomem(walk->file.err);
    *array = (Array){path, link->group_path, link->address, .unsupported = unsupported};
    if (unsupported) return ST_OK;
    bool is_named = wanted_has(walk->wanted, path);
    TRY(read_array(walk, is_named ? KEEP_ALL : KEEP_NONE, array));
    /* Checksums are spent only on what yields a query's cells or the lengths of its axes. */
    if (!is_named && !array->conventions.is_scale && !array->unlimited_axes)
        file_forget_sums(&walk->file, first_sum);
    return ST_OK;
}

/* NetCDF marks a variable that shares a dimension's name without being its coordinate. */
static Bytes shown_name(const Link *link) {
    static const char mark[] = "_nc4_non_coord_";
    size_t size = sizeof mark - 1;
    bool is_marked = link->name.size > size && !memcmp(link->name.data, mark, size);
    return is_marked ? (Bytes){link->name.data + size, link->name.size - size} : link->name;
}

static Status link_path(Walk *walk, const Link *link, const char **out) {
    Bytes name = shown_name(link);
    size_t size = name.size + strlen(link->group_path);
    if (size > MAX_PATH)
        return error_set(walk->file.err, ST_LIMIT, "a path is longer than %d bytes", MAX_PATH);
    TRY(file_spend(&walk->file, size));
    Arena *arena = &walk->dataset->arena;
    *out = name_copy(arena, (const char *)name.data, name.size);
    if (*out && *link->group_path) *out = arena_printf(arena, "%s/%s", link->group_path, *out);
    return *out ? ST_OK : error_nomem(walk->file.err);
}

static Status visit_link(Walk *walk, Link link) {
    const char *path;
    TRY(link_path(walk, &link, &path));
    TRY_IN(visit_object(walk, &link, path), walk->file.err, "%s", path);
    if (walk->file.opening->sums.size > MAX_QUEUED_SUMS * sizeof(Sum))
        TRY(file_check_sums(&walk->file));
    return access_check_cancelled(walk->file.reader->access, walk->file.err);
}

static Status visit_links(Walk *walk) {
    bool has_soft = false;
    for (size_t i = 0; i < link_count(walk); i++) {
        has_soft |= link_at(walk, i)->kind == LINK_SOFT;
        if (link_at(walk, i)->kind != LINK_SOFT) TRY(visit_link(walk, *link_at(walk, i)));
    }
    if (!has_soft) return ST_OK;
    TRY(links_resolve(&walk->file, link_at(walk, 0), link_count(walk)));
    for (size_t i = 0; i < link_count(walk); i++)
        if (link_at(walk, i)->kind == LINK_SOFT) TRY(visit_link(walk, *link_at(walk, i)));
    return ST_OK;
}

static Status walk_whole(Walk *walk) {
    File *file = &walk->file;
    TRY(visit_links(walk));
    Array *arrays = array_at(walk, 0);
    size_t count = array_count(walk);
    /* Bounds, counts and indices are read without being asked for. */
    for (size_t i = 0; walk->ties_variables && i < count; i++) {
        if (arrays[i].storage || arrays[i].unsupported) continue;
        TRY(header_read(file, arrays[i].address, &walk->header));
        TRY_IN(read_array(walk, KEEP_STRUCTURAL, &arrays[i]), file->err, "%s", arrays[i].name);
    }
    return variables_build(file, arrays, count, walk->is_netcdf, walk->dataset);
}

/* Most names are ruled out by their length, unless decoding would change that. */
static bool is_wanted(const Walk *walk, Bytes name) {
    uint8_t all_bits = name.size > UINT8_MAX ? 0x80 : 0;
    for (size_t i = 0; i < name.size; i++) all_bits |= name.data[i];
    if (all_bits < 0x80 && !(walk->wanted->lengths >> name.size % 64 & 1)) return false;
    const char *text = name_copy(&walk->file.opening->scratch, (const char *)name.data, name.size);
    return !text || wanted_has(walk->wanted, text);
}

/* The first block of its header tells all of a dimension that is no variable. */
static Status glimpse_array(Walk *walk, bool is_variable, Array *array) {
    const Header *header = &walk->header;
    TRY(header_start(&walk->file, array->address, &walk->header));
    TRY(read_attributes(walk, KEEP_NONE, &array->attributes, &array->conventions));
    if (!array->conventions.is_only_dimension || !header_has(header, MESSAGE_DATASPACE) ||
        !header_has(header, MESSAGE_DATATYPE))
        TRY(header_finish(&walk->file, &walk->header));
    walk->needs_whole |= !header_has(header, MESSAGE_DATASPACE);
    if (walk->needs_whole) return ST_OK;
    if (!header->is_whole) return read_cells(walk, false, array);
    TRY(read_array(walk, is_variable ? KEEP_ALL : KEEP_NONE, array));
    array->conventions.is_only_dimension |= !is_variable;
    return ST_OK;
}

static Status glimpse_link(Walk *walk, const Link *link, bool is_variable) {
    walk->needs_whole |= link->kind != LINK_HARD;
    if (walk->needs_whole) return ST_OK;
    Array *array = buffer_extend(&walk->arrays, sizeof *array);
    if (!array) return error_nomem(walk->file.err);
    *array = (Array){.group_path = link->group_path, .address = link->address};
    TRY(link_path(walk, link, &array->name));
    TRY_IN(glimpse_array(walk, is_variable, array), walk->file.err, "%s", array->name);
    return ST_OK;
}

/* A scale takes its name from its first link. */
static Status glimpse_scale(Walk *walk, uint64_t address) {
    for (size_t i = 0; i < array_count(walk); i++)
        if (array_at(walk, i)->address == address) return ST_OK;
    for (size_t i = 0; i < link_count(walk); i++)
        if (link_at(walk, i)->address == address)
            return glimpse_link(walk, link_at(walk, i), false);
    return ST_OK;
}

/* Visits the wanted variables of a NetCDF file's root and their dimensions. Anything that depends
 * on the other objects sets needs_whole. */
static Status walk_part(Walk *walk) {
    for (size_t i = 0; i < link_count(walk); i++)
        if (is_wanted(walk, shown_name(link_at(walk, i))))
            TRY(glimpse_link(walk, link_at(walk, i), true));
    GlobalHeap heap = {0};
    for (size_t i = 0, count = array_count(walk); i < count && !walk->needs_whole; i++) {
        for (size_t axis = 0; axis < array_at(walk, i)->rank; axis++) {
            uint64_t address;
            TRY(array_scale(&walk->file, &heap, array_at(walk, i), axis, &address));
            TRY(glimpse_scale(walk, address));
        }
    }
    walk->needs_whole |= !walk->is_netcdf || walk->ties_variables;
    if (walk->needs_whole) return ST_OK;
    TRY(variables_build(&walk->file, array_at(walk, 0), array_count(walk), true, walk->dataset));
    walk->needs_whole = !walk->dataset->variable_count;
    return ST_OK;
}

static Status walk_file(Walk *walk) {
    File *file = &walk->file;
    Dataset *dataset = walk->dataset;
    TRY(superblock_read(file));
    TRY(header_read(file, file->super.root, &walk->header));
    if (!is_group(&walk->header)) return file_damaged(file, "root group");
    TRY(enter_group(walk, "", file->super.root));
    dataset->outline = 1;
    for (size_t i = 0; i < link_count(walk); i++)
        dataset->outline +=
            2 * hash_bytes(link_at(walk, i)->name.data, link_at(walk, i)->name.size);
    if (!dataset->is_partial) return walk_whole(walk);
    TRY(walk_part(walk));
    dataset->is_partial = !walk->needs_whole;
    return ST_OK;
}

/* As dataset->is_partial asks. Clears that, and leaves the dataset unfinished, if a part will not
 * do. */
static Status walk_once(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    Opening opening = {.is_sparse = dataset->is_partial};
    dataset->dimension_count = dataset->variable_count = dataset->group_count = 0;
    Walk walk = {.file = {{.dataset_id = dataset->id}, reader, err, .opening = &opening},
                 .dataset = dataset,
                 .wanted = options->wanted};
    Status st = walk_file(&walk);
    /* A wrong checksum is the better account of any damage that was met. */
    if (!st || st == ST_CORRUPT || st == ST_LIMIT) {
        Status sums = file_check_sums(&walk.file);
        if (sums) st = sums;
    }
    dataset->read = hdf5_read;
    dataset->storage = arena_copy(&dataset->arena, &walk.file.super, sizeof(Superblock));
    if (!st && !dataset->storage) st = error_nomem(err);
    buffer_free(&walk.header.messages);
    buffer_free(&walk.attributes);
    buffer_free(&walk.links);
    buffer_free(&walk.arrays);
    map_free(&walk.entered);
    buffer_free(&opening.sums);
    arena_free(&opening.scratch);
    return st;
}

Status hdf5_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    dataset->is_partial = options->may_omit && options->wanted;
    if (dataset->is_partial) TRY(walk_once(reader, options, dataset, err));
    return dataset->is_partial ? ST_OK : walk_once(reader, options, dataset, err);
}

Status hdf5_probe(Source *source, bool *is_hdf5, Error *err) {
    uint64_t offset;
    TRY(superblock_find(source, &offset, err));
    *is_hdf5 = offset != NO_ADDRESS;
    return ST_OK;
}

static Status open_either_way(Reader *reader, const OpenOptions *options, Dataset *dataset,
                              Error *err) {
    return (options->use_library ? netcdf_library_open : hdf5_open)(reader, options, dataset, err);
}

const Format format_hdf5 = {
    .name = "hdf5",
    .selector = {.extensions = (const char *const[]){".h5", ".hdf5", ".hdf", ".he5", NULL}},
    .open = open_either_way,
};
