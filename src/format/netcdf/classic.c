/* The grammar is in the NetCDF Users Guide, "File Format Specifications". */
#include "format/netcdf/classic.h"

#include <inttypes.h>

#include "array/chunks.h"
#include "base/cursor.h"

enum { TAG_DIMENSION = 10, TAG_VARIABLE = 11, TAG_ATTRIBUTE = 12 };
enum { FIRST_VIEW = 16 << 10, LONGEST_HEADER = 256 << 20 };

#define NO_RECORD_DIMENSION UINT32_MAX

typedef struct {
    uint64_t begin;
    uint64_t size; /* of all its cells, or of those in one record */
    bool is_in_records;
} Placement;

typedef enum { KEEP_NONE, KEEP_STRUCTURAL, KEEP_ALL } Keep;

typedef struct {
    Cursor c;
    Dataset *dataset;
    const Wanted *wanted;
    Keep keep_of_unwanted;
    bool has_links;
    int version;
    uint64_t records;
    uint32_t record_dimension;
} Header;

bool classic_probe(const uint8_t *magic) {
    return !memcmp(magic, "CDF", 3) && (magic[3] == 1 || magic[3] == 2 || magic[3] == 5);
}

Type type_of_netcdf(uint64_t number) {
    static const Type types[] = {TYPE_COUNT, TYPE_I8,  TYPE_CHAR, TYPE_I16, TYPE_I32,
                                 TYPE_F32,   TYPE_F64, TYPE_U8,   TYPE_U16, TYPE_U32,
                                 TYPE_I64,   TYPE_U64, TYPE_TEXT};
    return number < COUNT_OF(types) ? types[number] : TYPE_COUNT;
}

Status values_of_characters(const char *bytes, uint64_t size, Arena *arena, Values *out,
                            Error *err) {
    while (size && !bytes[size - 1]) size--;
    *out = (Values){TYPE_TEXT, 1, arena_alloc(arena, 1, sizeof(Text)), NULL};
    bool is_copied = out->data && size <= UINT32_MAX && text_copy(arena, bytes, size, out->data);
    return is_copied ? ST_OK : error_nomem(err);
}

/* ---- The header. Where the view ends too soon the cursor fails, and every count is 0. ---- */

static inline uint64_t take_size(Cursor *c, int version) {
    return version == 5 ? cursor_be(c, 8) : cursor_be(c, 4);
}

/* Items are padded to a multiple of 4 bytes. */
static inline const char *take_padded(Cursor *c, uint64_t count, size_t size) {
    return (const char *)cursor_take(c, (MIN(count, UINT32_MAX) * size + 3) & ~UINT64_C(3));
}

/* Nothing that is counted takes less than 4 bytes, which bounds what a count can allocate. */
static size_t take_count(Header *h) {
    uint64_t count = take_size(&h->c, h->version);
    h->c.failed |= count > h->c.left / 4;
    return h->c.failed ? 0 : count;
}

static Status take_list(Header *h, uint64_t tag, size_t *count, Error *err) {
    uint64_t found = cursor_be(&h->c, 4);
    if (found && found != tag) return error_set(err, ST_CORRUPT, "corrupt header: unknown list");
    *count = take_count(h);
    return found || !*count ? ST_OK : error_set(err, ST_CORRUPT, "corrupt header: untagged list");
}

static const char *copy_name(Header *h, const char *bytes, uint64_t length) {
    return bytes ? name_copy(&h->dataset->arena, bytes, strnlen(bytes, length)) : "";
}

static const char *take_name(Header *h) {
    uint64_t length = take_size(&h->c, h->version);
    return copy_name(h, take_padded(&h->c, length, 1), length);
}

static inline Status take_type(Cursor *c, Type *out, Error *err) {
    uint64_t number = cursor_be(c, 4);
    *out = c->failed ? TYPE_I8 : type_of_netcdf(number);
    if (*out != TYPE_COUNT && *out != TYPE_TEXT) return ST_OK;
    return error_set(err, ST_CORRUPT, "corrupt header: unknown type %" PRIu64, number);
}

static Status keep_attribute(Arena *arena, Attributes *list, Attribute attribute, Error *err) {
    Values *values = &attribute.values;
    if (values->type == TYPE_CHAR) {
        TRY(values_of_characters(values->data, values->count, arena, values, err));
    } else {
        values->data = arena_copy(arena, values->data, values->count * type_size(values->type));
        if (values->data) swap_bytes(values->data, values->count, type_size(values->type));
    }
    Attribute *items = arena_grow(arena, (void *)list->items, list->count, sizeof attribute);
    if (!items || !values->data || !attribute.name) return error_nomem(err);
    items[list->count++] = attribute;
    list->items = items;
    return ST_OK;
}

/* Most of a header is attributes that nobody asked for, so the cursor stays in registers. */
static Status take_attributes(Header *h, Keep keep, Attributes *out, Error *err) {
    size_t count;
    TRY(take_list(h, TAG_ATTRIBUTE, &count, err));
    Cursor c = h->c;
    for (int version = h->version; count; count--) {
        uint64_t length = take_size(&c, version);
        const char *name = take_padded(&c, length, 1);
        Type type;
        TRY(take_type(&c, &type, err));
        uint64_t cells = take_size(&c, version);
        const char *bytes = take_padded(&c, cells, type_size(type));
        if (c.failed) break;
        h->has_links |= attribute_is_link(name, length);
        if (keep == KEEP_NONE ||
            (keep == KEEP_STRUCTURAL && !attribute_is_structural(name, length)))
            continue;
        Attribute attribute = {copy_name(h, name, length), {type, cells, (void *)bytes, NULL}};
        TRY(keep_attribute(&h->dataset->arena, out, attribute, err));
    }
    h->c = c;
    return ST_OK;
}

static Status take_dimensions(Header *h, Error *err) {
    Dataset *dataset = h->dataset;
    TRY(take_list(h, TAG_DIMENSION, &dataset->dimension_count, err));
    dataset->dimensions = ARENA_NEW(&dataset->arena, Dimension, dataset->dimension_count);
    if (!dataset->dimensions) return error_nomem(err);
    h->record_dimension = NO_RECORD_DIMENSION;
    for (uint32_t d = 0; d < dataset->dimension_count && !h->c.failed; d++) {
        Dimension *dimension = &dataset->dimensions[d];
        if (!(dimension->name = take_name(h))) return error_nomem(err);
        if ((dimension->length = take_size(&h->c, h->version)) || h->c.failed) continue;
        if (h->record_dimension != NO_RECORD_DIMENSION)
            return error_set(err, ST_CORRUPT, "corrupt header: two unlimited dimensions");
        h->record_dimension = d;
    }
    return ST_OK;
}

static Status take_shape(Header *h, Variable *variable, Error *err) {
    variable->rank = take_count(h);
    uint32_t *dimensions = arena_alloc(&h->dataset->arena, variable->rank, sizeof *dimensions);
    if (!(variable->dimensions = dimensions)) return error_nomem(err);
    for (size_t d = 0; d < variable->rank; d++) {
        uint64_t id = take_size(&h->c, h->version);
        if (h->c.failed) break;
        if (id >= h->dataset->dimension_count || (d && id == h->record_dimension))
            return error_set(err, ST_CORRUPT, "corrupt header: bad dimension %" PRIu64, id);
        dimensions[d] = (uint32_t)id;
    }
    if (variable->rank > MAX_RANK) variable->unsupported = TOO_MANY_DIMENSIONS;
    return ST_OK;
}

static Status take_variable(Header *h, Variable *variable, Placement *placement, Error *err) {
    TRY(take_shape(h, variable, err));
    Keep keep = wanted_has(h->wanted, variable->name) ? KEEP_ALL : h->keep_of_unwanted;
    TRY(take_attributes(h, keep, &variable->attributes, err));
    TRY(take_type(&h->c, &variable->type, err));
    take_size(&h->c, h->version); /* its size, which is clipped for large variables */
    placement->begin = h->version == 1 ? cursor_be(&h->c, 4) : cursor_be(&h->c, 8);
    if (h->c.failed) return ST_OK;
    variable->has_default_fill = true;
    variable->storage = placement;
    placement->is_in_records = variable->rank && variable->dimensions[0] == h->record_dimension;
    placement->size = type_size(variable->type);
    for (size_t d = placement->is_in_records; d < variable->rank; d++) {
        uint64_t length = h->dataset->dimensions[variable->dimensions[d]].length;
        if (__builtin_mul_overflow(placement->size, length, &placement->size))
            return error_set(err, ST_CORRUPT, "corrupt header: it is larger than any file");
    }
    return ST_OK;
}

static Status take_header(Header *h, Error *err) {
    Dataset *dataset = h->dataset;
    arena_reset(&dataset->arena);
    h->version = (int)(cursor_be(&h->c, 4) & UINT8_MAX);
    h->records = take_size(&h->c, h->version);
    TRY(take_dimensions(h, err));
    if (!(dataset->groups = ARENA_NEW(&dataset->arena, Group, 1))) return error_nomem(err);
    dataset->groups->path = "";
    dataset->group_count = 1;
    Keep keep = !h->wanted || h->wanted->has_dotted_name ? KEEP_ALL : KEEP_NONE;
    TRY(take_attributes(h, keep, &dataset->groups->attributes, err));

    TRY(take_list(h, TAG_VARIABLE, &dataset->variable_count, err));
    dataset->variables = ARENA_NEW(&dataset->arena, Variable, dataset->variable_count);
    Placement *placements = ARENA_NEW(&dataset->arena, Placement, dataset->variable_count);
    if (!dataset->variables || !placements) return error_nomem(err);
    for (size_t v = 0; v < dataset->variable_count && !h->c.failed; v++) {
        Variable *variable = &dataset->variables[v];
        if (!(variable->name = take_name(h))) return error_nomem(err);
        TRY_IN(take_variable(h, variable, &placements[v], err), err, "variable %s", variable->name);
    }
    return ST_OK;
}

/* A header does not say how long it is, so a view that proves too short is taken again. */
static Status read_header(Header *h, Source *source, uint64_t *length, Error *err) {
    uint64_t size = source_size(source);
    for (uint64_t view = FIRST_VIEW;;) {
        const uint8_t *bytes;
        TRY(source_view(source, (Extent){0, MIN(view, size)}, &bytes, err));
        h->c = cursor_over(bytes, MIN(view, size));
        TRY(take_header(h, err));
        *length = (uint64_t)(h->c.at - bytes);
        bool lacks_attributes = h->wanted && h->has_links && h->keep_of_unwanted == KEEP_NONE;
        if (!h->c.failed && !lacks_attributes) return ST_OK;
        if (lacks_attributes) h->keep_of_unwanted = KEEP_STRUCTURAL;
        if (!h->c.failed) continue;
        if (view >= size)
            return error_set(
                err, ST_CORRUPT,
                "truncated or corrupt: the header runs past the file's %" PRIu64 " bytes", size);
        if (view >= LONGEST_HEADER)
            return error_set(err, ST_LIMIT, "the header is corrupt or longer than %d MiB",
                             LONGEST_HEADER >> 20);
        view *= 4;
    }
}

/* ---- The data ---- */

/* Each variable's part of a record is padded to 4 bytes, unless it is the only one. */
static Status lay_out_records(const Header *h, uint64_t file_size, Error *err) {
    Dataset *dataset = h->dataset;
    __uint128_t padded = 0;
    uint64_t last = 0, begin = file_size, parts = 0;
    for (size_t v = 0; v < dataset->variable_count; v++) {
        const Placement *placement = dataset->variables[v].storage;
        if (!placement->is_in_records) continue;
        last = placement->size;
        padded += (__uint128_t)last + -last % 4;
        begin = MIN(begin, placement->begin);
        parts++;
    }
    if (padded > UINT64_MAX)
        return error_set(err, ST_CORRUPT, "corrupt header: a record is larger than any file");
    uint64_t record_size = parts == 1 ? last : (uint64_t)padded, records = h->records;
    bool is_streamed = records == (h->version == 5 ? UINT64_MAX : UINT32_MAX);
    uint64_t tail = file_size - begin;
    /* Rounding up makes a partial record show as truncation. */
    if (is_streamed) records = record_size ? tail / record_size + (tail % record_size > 3) : 0;
    if (h->record_dimension != NO_RECORD_DIMENSION)
        dataset->dimensions[h->record_dimension].length = records;
    dataset->storage = arena_copy(&dataset->arena, &record_size, sizeof record_size);
    return dataset->storage ? ST_OK : error_nomem(err);
}

static Status check_placement(const Dataset *dataset, const Variable *variable, Extent data,
                              Error *err) {
    const Placement *placement = variable->storage;
    uint64_t records =
        placement->is_in_records ? dataset->dimensions[variable->dimensions[0]].length : 1;
    if (!records) return ST_OK;
    __uint128_t end = (__uint128_t)(records - 1) * *(const uint64_t *)dataset->storage +
                      placement->begin + placement->size;
    if (placement->begin < data.offset)
        return error_set(err, ST_CORRUPT, "corrupt header: variable %s starts inside it",
                         variable->name);
    if (end <= data.offset + data.size) return ST_OK;
    return error_set(err, ST_CORRUPT,
                     "truncated: variable %s ends at byte %.0f, but the file has %" PRIu64,
                     variable->name, (double)end, data.offset + data.size);
}

static Status read_cells(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                         Arena *arena, void *out, Error *err) {
    (void)arena;
    const Placement *placement = variable->storage;
    size_t cell_size = type_size(variable->type);
    uint64_t strides[MAX_RANK], stride = cell_size;
    for (size_t d = variable->rank; d--;) {
        strides[d] = stride;
        stride *= dataset->dimensions[variable->dimensions[d]].length;
    }
    if (placement->is_in_records) strides[0] = *(const uint64_t *)dataset->storage;
    TRY(strided_read(placement->begin, strides, cell_size, box, reader, out, err));
    swap_bytes(out, box_cells(box), cell_size);
    return ST_OK;
}

Status classic_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    Header h = {.dataset = dataset, .wanted = options->wanted};
    uint64_t size = source_size(reader->source), header_size;
    TRY(read_header(&h, reader->source, &header_size, err));
    TRY(lay_out_records(&h, size, err));
    Extent data = {header_size, size - header_size};
    for (size_t v = 0; v < dataset->variable_count; v++)
        TRY(check_placement(dataset, &dataset->variables[v], data, err));
    dataset->read = read_cells;
    return ST_OK;
}
