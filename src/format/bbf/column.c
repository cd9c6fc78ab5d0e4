#include "format/bbf/column.h"

#include <math.h>
#include <stdlib.h>

#define MAX_PARCEL_BYTES (UINT64_C(4) << 30)

enum { MAX_ATTRIBUTE_VALUES = 1 << 24 };

typedef struct {
    const BbfPlace *place;
    bool is_ours;
    BbfGroup *groups;
    size_t group_count;
    Values statistics[STATS_BUFFERS]; /* empty if there are none */
    uint8_t bounds_code;
} BbfColumn;

static Status damaged(const char *part, Error *err) {
    return error_set(err, ST_CORRUPT, "damaged %s", part);
}

static Status unpack(Bytes stored, Codecs *codecs, Arena *arena, Bytes *out, Error *err) {
    Archive archive;
    const uint8_t *root = archive_open(stored, PARCEL_SIZE, &archive);
    if (!root || root[0] > 1) return damaged("store", err);
    bool is_raw = root[0];
    Items bytes = archive_vec(&archive, root + (is_raw ? PARCEL_RAW : PARCEL_PACKED), 1);
    uint64_t size = is_raw ? bytes.count : load_le(root + PARCEL_PLAIN, 8);
    if (archive.failed) return damaged("store", err);
    if (size > MAX_PARCEL_BYTES) return error_set(err, ST_LIMIT, "a group is larger than 4 GiB");
    if (!is_raw && (root[PARCEL_CODEC] > 2 || (!root[PARCEL_CODEC] && root[PARCEL_DICTIONARY])))
        return error_set(err, ST_UNSUPPORTED, "an unknown codec, or one with a dictionary");
    Filter filter = {.id = root[PARCEL_CODEC] ? CODEC_LZ4_BLOCK : CODEC_ZSTD};
    TRY(codec_check_claim(&filter, 1, bytes.count, size, err));
    void *plain = is_raw ? arena_copy(arena, bytes.at, size) : arena_alloc(arena, size, 1);
    *out = (Bytes){plain, size};
    if (!plain) return error_nomem(err);
    return is_raw
               ? ST_OK
               : codec_decode(codecs, &filter, 1, (Bytes){bytes.at, bytes.count}, plain, size, err);
}

Status bbf_unwrap(Access *access, const Entry *file, Extent extent, size_t root_size,
                  Codecs *codecs, Arena *arena, Archive *archive, const uint8_t **root,
                  Error *err) {
    Buffer stored = {0};
    Bytes plain;
    Status st = bundle_read(access, file, extent, &stored, err);
    if (!st) st = unpack((Bytes){stored.data, stored.size}, codecs, arena, &plain, err);
    buffer_free(&stored);
    TRY(st);
    return (*root = archive_open(plain, root_size, archive)) ? ST_OK : damaged("store", err);
}

static Status allocate(Type type, uint64_t count, Arena *arena, Values *out, Error *err) {
    *out = (Values){type, count, arena_alloc(arena, count, type_size(type)),
                    arena_alloc(arena, count, 1)};
    return out->data && out->valid ? ST_OK : error_nomem(err);
}

static Status read_whole(const BbfBuffer *buffer, Arena *arena, Values *out, Error *err) {
    TRY(allocate(bbf_types[buffer->code].type, buffer->length, arena, out, err));
    return bbf_buffer_copy(buffer, 0, buffer->length, arena, out, 0, err);
}

static Status take_statistics(Archive *archive, const uint8_t *root, size_t entries, Arena *arena,
                              BbfColumn *column, Error *err) {
    BbfBuffer buffers[STATS_BUFFERS];
    bool is_usable = true;
    for (size_t i = 0; i < STATS_BUFFERS; i++) {
        buffers[i] = bbf_buffer_parse(archive, root + i * BUFFER_SIZE);
        uint8_t expected = i < STATS_MIN ? CODE_U64 : buffers[STATS_MIN].code;
        is_usable &=
            buffers[i].length == entries && buffers[i].code == expected && expected != CODE_BINARY;
    }
    if (archive->failed) return damaged("statistics", err);
    for (size_t i = 0; is_usable && i < STATS_BUFFERS; i++)
        TRY(read_whole(&buffers[i], arena, &column->statistics[i], err));
    column->bounds_code = buffers[STATS_MIN].code;
    return ST_OK;
}

static Status load_parts(const Bundle *bundle, Access *access, Codecs *codecs, Arena *scratch,
                         Arena *arena, BbfColumn *column, Error *err) {
    Archive archive;
    const uint8_t *root;
    TRY(bbf_unwrap(access, &bundle->file, column->place->directory, COLUMN_SIZE, codecs, scratch,
                   &archive, &root, err));
    Items groups = archive_vec(&archive, root, sizeof(BbfGroup));
    column->group_count = groups.count;
    if (!(column->groups = arena_copy(arena, groups.at, groups.count * sizeof(BbfGroup))))
        return error_nomem(err);
    for (const BbfGroup *it = column->groups; it < column->groups + groups.count; it++)
        archive.failed |= it->first > it->last || (it > column->groups && it->first <= it[-1].last);
    if (archive.failed) return damaged("directory of groups", err);
    if (!column->place->statistics.size) return ST_OK;
    TRY(bbf_unwrap(access, &bundle->file, column->place->statistics, STATS_SIZE, codecs, scratch,
                   &archive, &root, err));
    return take_statistics(&archive, root, bundle->count, arena, column, err);
}

Status bbf_load_column(const Bundle *bundle, Access *access, const char *name, Arena *arena,
                       void **out, Error *err) {
    BbfColumn *column = *out = ARENA_NEW(arena, BbfColumn, 1);
    if (!column) return error_nomem(err);
    column->is_ours = bundle->is_ours;
    if (!(column->place = map_get(&bundle->columns, name, strlen(name))))
        return error_set(err, ST_CORRUPT, "declared but not stored");
    Codecs codecs = {0};
    Arena scratch = {0};
    Status st = load_parts(bundle, access, &codecs, &scratch, arena, column, err);
    arena_free(&scratch);
    codecs_free(&codecs);
    return st;
}

/* Other writers widen bounds as entries of other types arrive, and not always in order. */
static bool trusts_bounds(const BbfColumn *column, Type type) {
    Type bounds = bbf_types[column->bounds_code].type;
    if (type_is_text(bounds) != type_is_text(type) || type_is_time(bounds) != type_is_time(type))
        return false;
    if (column->is_ours) return true;
    return column->bounds_code == column->place->code &&
           (!column->place->is_mixed || type_is_numeric(type));
}

static bool take_bound(const BbfColumn *column, const Values *bounds, size_t member, Type type,
                       Scalar *out) {
    *out = values_get(bounds, member);
    if (!bounds->valid[member] || (type_is_float(bounds->type) && isnan(out->f))) return false;
    return type_is_text(type) || bbf_convert(bbf_types[column->bounds_code], *out, type, out);
}

bool bbf_range(const void *loaded, size_t member, Type type, Range *out) {
    const BbfColumn *column = loaded;
    const Values *statistics = column->statistics;
    if (!statistics->count || !statistics[STATS_NULLS].valid[member] ||
        !statistics[STATS_ROWS].valid[member])
        return false;
    uint64_t nulls = values_get(&statistics[STATS_NULLS], member).u;
    *out = (Range){.has_null = nulls > 0,
                   .has_value = nulls < values_get(&statistics[STATS_ROWS], member).u};
    return !out->has_value ||
           (trusts_bounds(column, type) &&
            take_bound(column, &statistics[STATS_MIN], member, type, &out->min) &&
            take_bound(column, &statistics[STATS_MAX], member, type, &out->max));
}

static Status take_dimensions(Archive *archive, const uint8_t *option, Arena *arena,
                              BbfArray *array, Error *err) {
    const uint8_t *dimensions = option + RKYV_PAYLOAD;
    Items items = option[0] && dimensions[0]
                      ? archive_vec(archive, dimensions + RKYV_PAYLOAD, DIMENSION_SIZE)
                      : (Items){0};
    if (items.count > MAX_RANK)
        return error_set(err, ST_LIMIT, "more than %d dimensions", MAX_RANK);
    array->rank = items.count;
    if (!(array->dimensions = ARENA_NEW(arena, Dimension, items.count))) return error_nomem(err);
    uint64_t cells = 1;
    for (size_t d = 0; d < items.count; d++) {
        Dimension *dimension = &array->dimensions[d];
        if (!(dimension->name = archive_name(archive, items.at + d * DIMENSION_SIZE, arena)))
            return error_nomem(err);
        dimension->length = load_le(items.at + d * DIMENSION_SIZE + RKYV_STRING, 8);
        archive->failed |= __builtin_mul_overflow(cells, dimension->length, &cells);
    }
    archive->failed |= cells != array->buffer.length;
    return ST_OK;
}

typedef struct {
    const Fetch *fetch;
    const BbfGroup *group;
} GroupRequest;

static Status load_group(void *context, CacheItem *item, Error *err) {
    const Fetch *fetch = ((const GroupRequest *)context)->fetch;
    const BbfGroup *group = ((const GroupRequest *)context)->group;
    Archive archive;
    const uint8_t *root;
    TRY(bbf_unwrap(fetch->reader->access, &fetch->bundle->file,
                   (Extent){group->offset, group->size}, GROUP_SIZE, &fetch->reader->codecs,
                   &item->arena, &archive, &root, err));
    fetch->reader->chunks_read++;
    Items options = archive_vec(&archive, root, RKYV_PAYLOAD + BUFFER_SIZE);
    Items dimensions = archive_vec(&archive, root + GROUP_DIMENSIONS, DIMENSIONS_OPTION_SIZE);
    if (!options.count || options.count - 1 != group->last - group->first ||
        dimensions.count != options.count)
        return damaged("group", err);
    /* An arena of its own, as the next block of the item's would be as large as the group. */
    Arena arena = {0};
    BbfArray *arrays = item->value = ARENA_NEW(&arena, BbfArray, options.count);
    Status st = arrays ? ST_OK : error_nomem(err);
    for (size_t i = 0; !st && i < options.count; i++) {
        const uint8_t *option = options.at + i * (RKYV_PAYLOAD + BUFFER_SIZE);
        if (!(arrays[i].is_present = option[0])) continue;
        arrays[i].buffer = bbf_buffer_parse(&archive, option + RKYV_PAYLOAD);
        if (!fetch->bundle->is_ours)
            st = take_dimensions(&archive, dimensions.at + i * DIMENSIONS_OPTION_SIZE, &arena,
                                 &arrays[i], err);
    }
    arena_adopt(&item->arena, &arena);
    return !st && archive.failed ? damaged("group", err) : st;
}

static int compare_with_group(const void *member, const void *item) {
    const BbfGroup *group = item;
    return (*(const size_t *)member > group->last) - (*(const size_t *)member < group->first);
}

Status bbf_find_array(const Fetch *fetch, Cached **cached, const BbfArray **out, Error *err) {
    const BbfColumn *column = fetch->column;
    const BbfGroup *group = bsearch(&fetch->member, column->groups, column->group_count,
                                    sizeof *group, compare_with_group);
    *cached = NULL;
    *out = NULL;
    if (!group) return ST_OK;
    TRY(fetch_block(fetch, (Bytes){(const uint8_t *)group, sizeof *group}, load_group,
                    &(GroupRequest){fetch, group}, cached, err));
    const BbfArray *array =
        (const BbfArray *)cached_value(*cached) + (fetch->member - group->first);
    if (array->is_present) *out = array;
    return ST_OK;
}

typedef struct {
    const BbfBuffer *buffer;
    Arena *arena;
    Values cells;
} Copying;

static Status copy_run(void *context, uint64_t from, uint64_t to, uint64_t count, Error *err) {
    const Copying *copying = context;
    return bbf_buffer_copy(copying->buffer, from, count, copying->arena, &copying->cells, to, err);
}

static Status read_box(const BbfBuffer *buffer, const Box *shape, const Box *box, Arena *arena,
                       Values *out, Error *err) {
    if (box_cells(shape) != buffer->length)
        return error_set(err, ST_CORRUPT, "the array does not match the file's outline");
    Copying copying = {buffer, arena, *out};
    Type stored = bbf_types[buffer->code].type;
    if (stored != out->type) TRY(allocate(stored, out->count, arena, &copying.cells, err));
    TRY(box_overlap_runs(shape, box, copy_run, &copying, err));
    return bbf_cast(buffer->code, copying.cells, arena, out, err);
}

Status bbf_read(const Fetch *fetch, const Box *shape, const Box *box, Values *out, Error *err) {
    static const BbfBuffer one_null = {.code = CODE_NULL, .length = 1};
    Cached *group;
    const BbfArray *array;
    TRY(bbf_find_array(fetch, &group, &array, err));
    Status st = read_box(array ? &array->buffer : &one_null, shape, box, fetch->arena, out, err);
    fetch_finish(fetch, group);
    return st;
}

Status bbf_read_attribute(const Fetch *fetch, Label label, Values *out, Error *err) {
    (void)label;
    Cached *group;
    const BbfArray *array;
    Type type = out->type;
    TRY(bbf_find_array(fetch, &group, &array, err));
    Status st = array && array->buffer.length <= MAX_ATTRIBUTE_VALUES
                    ? read_whole(&array->buffer, fetch->arena, out, err)
                    : error_set(err, ST_CORRUPT, "declared but not stored");
    fetch_finish(fetch, group);
    out->valid = NULL;
    if (type == TYPE_CALENDAR && out->type == TYPE_TEXT) out->type = type;
    return st;
}
