#include "format/hdf5/attribute.h"

#include "array/chunks.h"
#include "format/hdf5/datatype.h"

enum { SHARES_TYPE = 1, SHARES_SPACE = 2 };

/* IV.A.2.m, cut into its parts. */
typedef struct {
    const char *name;
    size_t name_size;
    uint64_t flags;
    Bytes type, space, data;
} Parts;

typedef struct {
    AttributeOptions options;
    Conventions *conventions;
    Parts scale_name; /* hidden only if the object turns out to be a scale */
} Collector;

static Bytes take_part(Cursor *c, uint64_t size, bool is_padded) {
    Bytes part = take_bytes(c, size);
    if (is_padded) cursor_take(c, pad8(size) - size);
    return part;
}

static bool cut_message(Bytes message, Parts *out) {
    Cursor c = cursor_of(message);
    uint64_t version = cursor_le(&c, 1), flags = cursor_le(&c, 1), name_size = cursor_le(&c, 2);
    uint64_t type_size = cursor_le(&c, 2), space_size = cursor_le(&c, 2);
    if (version == 3) cursor_take(&c, 1);
    out->flags = version == 1 ? 0 : flags;
    out->name = (const char *)take_part(&c, name_size, version == 1).data;
    out->type = take_part(&c, type_size, version == 1);
    out->space = take_part(&c, space_size, version == 1);
    out->data = take_rest(&c);
    if (c.failed || !version || version > 3 || !name_size) return false;
    out->name_size = name_size - 1; /* it ends in a NUL */
    return true;
}

/* Puts one member's atoms side by side. NULL when out of memory. */
static const void *gather(File *file, const Datatype *type, const Member *member,
                          const uint8_t *cells, size_t *count) {
    if (member->atom.size == type->size) return cells;
    uint64_t counts[MAX_RANK + 1] = {*count}, from[MAX_RANK + 1] = {type->size}, to[MAX_RANK + 1];
    for (size_t d = 0; d < member->rank; d++) {
        *count *= counts[d + 1] = member->shape[d];
        from[d + 1] = member->strides[d];
    }
    cells_strides(member->rank + 1, counts, member->atom.size, to);
    void *atoms = arena_alloc(&file->opening->scratch, *count, member->atom.size);
    if (atoms && *count)
        cells_copy(member->rank + 1, counts, member->atom.size, cells + member->offset, from, atoms,
                   to);
    return atoms;
}

static Status add_member(File *file, const AttributeOptions *options, const char *name,
                         const Datatype *type, const Member *member, const uint8_t *cells,
                         size_t count) {
    const Atom *atom = &member->atom;
    const void *atoms = gather(file, type, member, cells, &count);
    /* NetCDF stores empty text as no string at all. */
    size_t shown = count ? count : atom->encoding == STORED_FIXED_TEXT;
    TRY(file_spend(file, count * atom->size));
    Attribute attribute = {
        .name = *member->path ? arena_printf(options->arena, "%s%s", name, member->path) : name,
        .values = {atom->type, shown,
                   .data = arena_zero(options->arena, shown, type_size(atom->type))}};
    if (!atoms || !attribute.name || !attribute.values.data) return error_nomem(file->err);
    buffer_append(options->found, &attribute, sizeof attribute);
    return atoms_convert(file, atom, atoms, count, options->arena, attribute.values.data);
}

static Status add_attribute(File *file, const AttributeOptions *options, Parts *parts) {
    if (parts->flags & SHARES_TYPE) TRY(message_follow(file, MESSAGE_DATATYPE, &parts->type));
    if (parts->flags & SHARES_SPACE) TRY(message_follow(file, MESSAGE_DATASPACE, &parts->space));
    Datatype type;
    Dataspace space;
    TRY(datatype_parse(file, parts->type, &file->opening->scratch, &type));
    TRY(dataspace_parse(file, parts->space, &space));
    if (space.cells > parts->data.size / type.size) return file_damaged(file, "attribute");
    const char *name = name_copy(options->arena, parts->name, parts->name_size);
    if (!name) return error_nomem(file->err);
    for (const Member *member = type.members; member < type.members + type.member_count; member++)
        if (!member->atom.unsupported && member->rank <= MAX_RANK)
            TRY(add_member(file, options, name, &type, member, parts->data.data, space.cells));
    return ST_OK;
}

#define IS_NAMED(parts, text) \
    ((parts)->name_size == sizeof(text) - 1 && !memcmp((parts)->name, text, sizeof(text) - 1))
#define HOLDS_TEXT(parts, text) \
    ((parts)->data.size >= sizeof(text) - 1 && !memcmp((parts)->data.data, text, sizeof(text) - 1))

/* False if it is an ordinary attribute. */
static bool take_convention(Collector *collector, const Parts *parts) {
    Conventions *conventions = collector->conventions;
    if (IS_NAMED(parts, "DIMENSION_LIST")) {
        conventions->scale_lists = parts->data;
    } else if (IS_NAMED(parts, "_Netcdf4Coordinates")) {
        conventions->dimension_ids = parts->data;
        conventions->marks_netcdf = true;
    } else if (IS_NAMED(parts, "_Netcdf4Dimid")) {
        conventions->dimension_id = parts->data;
        conventions->marks_netcdf = true;
    } else if (IS_NAMED(parts, "_NCProperties") || IS_NAMED(parts, "_nc3_strict")) {
        conventions->marks_netcdf = true;
    } else if (IS_NAMED(parts, "CLASS") && HOLDS_TEXT(parts, "DIMENSION_SCALE")) {
        conventions->is_scale = true;
    } else if (IS_NAMED(parts, "NAME")) {
        collector->scale_name = *parts;
    } else {
        conventions->ties_variables |= attribute_is_link(parts->name, parts->name_size);
        return IS_NAMED(parts, "REFERENCE_LIST");
    }
    return true;
}

static Status add_if_wanted(File *file, const AttributeOptions *options, Parts *parts) {
    if (options->keeping == KEEP_ALL || (options->keeping == KEEP_STRUCTURAL &&
                                         attribute_is_structural(parts->name, parts->name_size)))
        TRY_IN(add_attribute(file, options, parts), file->err, "attribute %.*s",
               (int)parts->name_size, parts->name);
    return ST_OK;
}

static Status visit_attribute(File *file, void *context, Bytes message) {
    Collector *collector = context;
    Parts parts;
    if (!cut_message(message, &parts)) return file_damaged(file, "attribute");
    return take_convention(collector, &parts) ? ST_OK
                                              : add_if_wanted(file, &collector->options, &parts);
}

Status attributes_read(File *file, const Header *header, AttributeOptions options, Attributes *out,
                       Conventions *conventions) {
    Collector collector = {.options = options, .conventions = conventions};
    *conventions = (Conventions){0};
    options.found->size = 0;
    TRY(header_each(file, header, MESSAGE_ATTRIBUTE, NULL, visit_attribute, &collector));
    if (conventions->is_scale) {
        conventions->is_only_dimension = HOLDS_TEXT(
            &collector.scale_name, "This is a netCDF dimension but not a netCDF variable");
        conventions->marks_netcdf |=
            conventions->is_only_dimension || header->tracks_creation_order;
    } else if (collector.scale_name.name) {
        TRY(add_if_wanted(file, &options, &collector.scale_name));
    }
    *out = (Attributes){0};
    if (!options.found->size) return buffer_status(options.found, file->err);
    *out = (Attributes){arena_copy(options.arena, options.found->data, options.found->size),
                        options.found->size / sizeof(Attribute)};
    return out->items && !options.found->failed ? ST_OK : error_nomem(file->err);
}
