#include "format/hdf5/walk.h"

enum { MAX_PATH = 4096, MAX_QUEUED_SUMS = 512 };

Status walk_read_attributes(Walk *walk, Keeping keeping, Attributes *out,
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

Status walk_enter_group(Walk *walk, const char *path, uint64_t address) {
    Attributes attributes = {0};
    Keeping keeping = !walk->wanted || walk->wanted->has_dotted_name ? KEEP_ALL : KEEP_NONE;
    if (!walk->dataset->is_partial)
        TRY(walk_read_attributes(walk, keeping, &attributes, &(Conventions){0}));
    TRY(add_group(walk, path, attributes));
    size_t first = link_count(walk);
    uint64_t outline;
    TRY(links_read(&walk->file, &walk->header, walk->dataset->is_partial ? walk->wanted : NULL,
                   &walk->links, &outline));
    if (!*path) walk->dataset->outline = outline;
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
    return walk_enter_group(walk, path, address);
}

Status walk_read_cells(Walk *walk, bool is_readable, Array *array) {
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

Status walk_read_array(Walk *walk, Keeping keeping, Array *array) {
    TRY(walk_read_cells(walk, keeping != KEEP_NONE, array));
    return walk_read_attributes(walk, keeping, &array->attributes, &array->conventions);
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
        if (header_is_group(header)) return enter_once(walk, path, link->address);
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
    TRY(walk_read_array(walk, is_named ? KEEP_ALL : KEEP_NONE, array));
    /* Checksums are spent only on what yields a query's cells or the lengths of its axes. */
    if (!is_named && !array->conventions.is_scale && !array->unlimited_axes)
        file_forget_sums(&walk->file, first_sum);
    return ST_OK;
}

Status walk_link_path(Walk *walk, const Link *link, const char **out) {
    Bytes name = link_shown_name(link);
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
    TRY(walk_link_path(walk, &link, &path));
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

Status walk_whole(Walk *walk) {
    File *file = &walk->file;
    TRY(visit_links(walk));
    Array *arrays = array_at(walk, 0);
    size_t count = array_count(walk);
    /* Bounds, counts and indices are read without being asked for. */
    for (size_t i = 0; walk->ties_variables && i < count; i++) {
        if (arrays[i].storage || arrays[i].unsupported) continue;
        TRY(header_read(file, arrays[i].address, &walk->header));
        TRY_IN(walk_read_array(walk, KEEP_STRUCTURAL, &arrays[i]), file->err, "%s", arrays[i].name);
    }
    return variables_build(file, arrays, count, walk->is_netcdf, walk->dataset);
}
