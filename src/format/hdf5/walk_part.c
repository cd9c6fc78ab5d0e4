#include "format/hdf5/walk.h"

static bool is_wanted(const Walk *walk, Bytes name) {
    const char *text = name_copy(&walk->file.opening->scratch, (const char *)name.data, name.size);
    return !text || wanted_has(walk->wanted, text);
}

/* The first blocks of its header tell all of a dimension that is no variable. The rest lists its
 * users, and lies far off. */
static Status glimpse_array(Walk *walk, bool is_variable, Array *array) {
    enum { TELLING_BLOCKS = 2 };
    Header *header = &walk->header;
    TRY(header_start(&walk->file, array->address, header));
    for (size_t blocks = 1; !header->is_whole; blocks++) {
        if (blocks <= TELLING_BLOCKS && header_has(header, MESSAGE_DATASPACE) &&
            header_has(header, MESSAGE_DATATYPE)) {
            TRY(walk_read_attributes(walk, KEEP_NONE, &array->attributes, &array->conventions));
            if (array->conventions.is_only_dimension) return walk_read_cells(walk, false, array);
        }
        TRY(header_continue(&walk->file, header));
    }
    walk->needs_whole |= !header_has(header, MESSAGE_DATASPACE);
    if (walk->needs_whole) return ST_OK;
    TRY(walk_read_array(walk, is_variable ? KEEP_ALL : KEEP_NONE, array));
    array->conventions.is_only_dimension |= !is_variable;
    return ST_OK;
}

static Status glimpse_link(Walk *walk, const Link *link, bool is_variable) {
    walk->needs_whole |= link->kind != LINK_HARD;
    if (walk->needs_whole) return ST_OK;
    Array *array = buffer_extend(&walk->arrays, sizeof *array);
    if (!array) return error_nomem(walk->file.err);
    *array = (Array){.group_path = link->group_path, .address = link->address};
    TRY(walk_link_path(walk, link, &array->name));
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

Status walk_part(Walk *walk) {
    for (size_t i = 0; i < link_count(walk); i++)
        if (is_wanted(walk, link_shown_name(link_at(walk, i))))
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
