#include "format/atlas/array_file.h"

#include <libdeflate.h>
#include <math.h>
#include <stdlib.h>

#include "format/atlas/attributes.h"
#include "format/bundle/cells.h"

#define MAX_BLOCK_BYTES (UINT64_C(5) << 30)

typedef struct {
    const Bundle *bundle;
    Access *access;
    int version;
    Arena *arena;
    AtlasArray **arrays;
    /* Of the file being read. */
    Arena footer;
    size_t next_member;
    Buffer name;
    Archive archive;
    AttributePool attributes;
    AtlasBlock *blocks;
    size_t block_count;
    const uint8_t *last_names; /* the dimensions of the last array, which most repeat */
    const AtlasArray *last;
} Parser;

static Status damaged(const char *part, Error *err) {
    return error_set(err, ST_CORRUPT, "damaged %s", part);
}

Status atlas_find_footer(Access *access, const Entry *file, Extent extent, const char *magic,
                         Extent *out, Error *err) {
    uint8_t trailer[ARRAY_FILE_TRAILER];
    if (extent.size < sizeof trailer) return error_set(err, ST_CORRUPT, "truncated");
    uint64_t end = extent.offset + extent.size - sizeof trailer;
    TRY(bundle_read_into(access, file, (Extent){end, sizeof trailer}, trailer, err));
    *out = (Extent){end - load_le(trailer, 8), load_le(trailer, 8)};
    if (memcmp(trailer + 8, magic, MAGIC_SIZE) != 0 || out->size > end - extent.offset)
        return damaged("trailer", err);
    return ST_OK;
}

static Status read_footer(Parser *p, const Entry *file, Extent extent, const char *magic,
                          Bytes *out, Error *err) {
    size_t mark_size = p->bundle->is_ours ? sizeof(LedgerMark) : 0;
    TRY(atlas_find_footer(p->access, file, extent, magic, &extent, err));
    arena_reset(&p->footer);
    uint8_t *bytes = arena_alloc(&p->footer, mark_size + extent.size, 1);
    if (!bytes) return error_nomem(err);
    TRY(bundle_read_into(p->access, file,
                         (Extent){extent.offset - mark_size, extent.size + mark_size}, bytes, err));
    *out = (Bytes){bytes + mark_size, extent.size};
    if (mark_size &&
        libdeflate_crc32(0, out->data, out->size) != ((LedgerMark *)bytes)->footer_checksum)
        return error_set(err, ST_CORRUPT, "the footer fails its checksum");
    return ST_OK;
}

static bool text_is(Text text, const char *word) {
    return text.size == strlen(word) && !memcmp(text_data(&text), word, text.size);
}

static Status parse_blocks(Parser *p, Items items, const Entry *file, Extent extent, Error *err) {
    p->block_count = items.count;
    if (!(p->blocks = ARENA_NEW(p->arena, AtlasBlock, items.count))) return error_nomem(err);
    for (size_t i = 0; i < items.count; i++) {
        const uint8_t *at = items.at + i * BLOCK_SIZE;
        uint64_t offset = load_le(at + BLOCK_OFFSET, 8), stored = load_le(at + BLOCK_STORED, 8);
        if (offset > extent.size || stored > extent.size - offset)
            return damaged("block table", err);
        AtlasBlock *block = &p->blocks[i];
        *block = (AtlasBlock){
            file, {extent.offset + offset, stored}, stored, at[BLOCK_CODEC], CODEC_ZSTD, 0};
        if (!block->is_compressed) continue;
        block->size = load_le(at + BLOCK_PLAIN, 8);
        if (block->size > MAX_BLOCK_BYTES)
            return error_set(err, ST_LIMIT, "a block is larger than 5 GiB");
        Text codec = archive_string(&p->archive, at + BLOCK_CODEC + RKYV_PAYLOAD);
        if (text_is(codec, "lz4"))
            block->codec = CODEC_LZ4_SIZED;
        else if (!text_is(codec, "zstd"))
            return error_set(err, ST_UNSUPPORTED, "a block's codec is neither zstd nor lz4");
    }
    return ST_OK;
}

static Status parse_dimensions(Parser *p, Items names, AtlasArray *array, Error *err) {
    bool is_repeat = p->last && p->last->rank == names.count;
    for (size_t d = 0; is_repeat && d < names.count; d++) {
        const uint8_t *name = names.at + d * RKYV_STRING;
        is_repeat =
            (name[0] & 0xC0) != 0x80 && !memcmp(name, p->last_names + d * RKYV_STRING, RKYV_STRING);
    }
    const char **dimensions = is_repeat ? NULL : ARENA_NEW(p->arena, const char *, names.count);
    array->dimensions = is_repeat ? p->last->dimensions : dimensions;
    if (!array->dimensions) return error_nomem(err);
    for (size_t d = 0; !is_repeat && d < names.count; d++)
        if (!(dimensions[d] = archive_name(&p->archive, names.at + d * RKYV_STRING, p->arena)))
            return error_nomem(err);
    p->last = array;
    p->last_names = names.at;
    return ST_OK;
}

static Status parse_shape(Parser *p, const uint8_t *at, AtlasArray *array, Error *err) {
    Items shape = archive_vec(&p->archive, at + ARRAY_SHAPE, sizeof(uint32_t));
    Items names = archive_vec(&p->archive, at + ARRAY_DIMENSIONS, RKYV_STRING);
    Items chunk = archive_vec(&p->archive, at + ARRAY_CHUNK_SHAPE, sizeof(uint32_t));
    size_t rank = array->rank = shape.count;
    if (names.count != rank || chunk.count != rank) return damaged("shape", err);
    if (rank > MAX_RANK) return error_set(err, ST_LIMIT, "more than %d dimensions", MAX_RANK);
    uint32_t *lengths = arena_alloc(p->arena, 2 * rank, sizeof *lengths);
    if (!lengths) return error_nomem(err);
    int64_t cells = 1;
    for (size_t d = 0; d < rank; d++) {
        lengths[d] = (uint32_t)load_le(shape.at + 4 * d, 4);
        lengths[rank + d] = lengths[d] ? (uint32_t)load_le(chunk.at + 4 * d, 4) : 1;
        if (!lengths[rank + d] || __builtin_mul_overflow(cells, MAX(lengths[d], 1), &cells))
            return damaged("shape", err);
    }
    array->shape = lengths;
    array->chunk_shape = lengths + rank;
    return parse_dimensions(p, names, array, err);
}

static int compare_chunks(const void *left, const void *right) {
    const AtlasChunk *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

static Status parse_chunk(Parser *p, const uint8_t *at, const AtlasArray *array, AtlasChunk *out,
                          Error *err) {
    Items position = archive_vec(&p->archive, at, sizeof(uint32_t));
    uint64_t block = load_le(at + CHUNK_BLOCK, 4);
    if (position.count != array->rank || block >= p->block_count)
        return damaged("chunk table", err);
    *out = (AtlasChunk){0, &p->blocks[block], (uint32_t)load_le(at + CHUNK_OFFSET, 4),
                        (uint32_t)load_le(at + CHUNK_LENGTH, 4)};
    for (size_t d = 0; d < array->rank; d++) {
        uint64_t step = load_le(position.at + 4 * d, 4), steps = atlas_chunks_along(array, d);
        if (step >= steps) return damaged("chunk table", err);
        out->index = out->index * steps + step;
    }
    return ST_OK;
}

static bool has_same_cells(const AtlasArray *a, const AtlasArray *b) {
    return a->dtype == b->dtype && a->rank == b->rank &&
           !memcmp(a->shape, b->shape, 2 * a->rank * sizeof *a->shape);
}

/* A layer lists only the chunks that it changes. */
static Status parse_chunks(Parser *p, const uint8_t *at, const AtlasArray *older, AtlasArray *array,
                           Error *err) {
    Items items = archive_vec(&p->archive, at + ARRAY_CHUNKS, CHUNK_SIZE);
    size_t inherited = older && has_same_cells(older, array) ? older->chunk_count : 0;
    AtlasChunk *chunks = arena_alloc(p->arena, items.count + inherited, sizeof *chunks);
    if (!chunks) return error_nomem(err);
    size_t count = items.count;
    for (size_t i = 0; i < count; i++)
        TRY(parse_chunk(p, items.at + i * CHUNK_SIZE, array, &chunks[i], err));
    if (count > 1) qsort(chunks, count, sizeof *chunks, compare_chunks);
    for (size_t i = 0; i < inherited; i++)
        if (!bsearch(&older->chunks[i], chunks, items.count, sizeof *chunks, compare_chunks))
            chunks[count++] = older->chunks[i];
    if (count > items.count) qsort(chunks, count, sizeof *chunks, compare_chunks);
    array->chunks = chunks;
    array->chunk_count = count;
    return ST_OK;
}

static Status parse_fill(Parser *p, const uint8_t *option, AtlasArray *array, Error *err) {
    static const Type types[] = {
        [FILL_BOOL] = TYPE_BOOL, [FILL_INT] = TYPE_I64,     [FILL_UINT] = TYPE_U64,
        [FILL_FLOAT] = TYPE_F64, [FILL_STRING] = TYPE_TEXT, [FILL_TIME] = TYPE_I64};
    const uint8_t *fill = option + RKYV_PAYLOAD;
    if (!option[0]) return ST_OK;
    if (fill[0] >= COUNT_OF(types)) return damaged("fill value", err);
    Type type = array->dtype->type;
    if (type_is_text(type) != (fill[0] == FILL_STRING)) return ST_OK;
    if (fill[0] == FILL_STRING) {
        Text text = archive_string(&p->archive, fill + RKYV_PAYLOAD);
        array->has_fill = text_copy(p->arena, text_data(&text), text.size, &array->fill.text);
        return array->has_fill ? ST_OK : error_nomem(err);
    }
    Scalar value = {.u = fill[0] == FILL_BOOL ? fill[1] : load_le(fill + RKYV_PAYLOAD, 8)};
    array->has_fill = scalar_convert(types[fill[0]], value, type, &array->fill);
    return ST_OK;
}

static bool parse_bound(Parser *p, const uint8_t *option, const Dtype *dtype, Scalar *out) {
    const uint8_t *bound = option + RKYV_PAYLOAD;
    if (!option[0] || bound[0] != dtype->bound) return false;
    if (dtype->bound != BOUND_BYTES) {
        out->u = load_le(bound + RKYV_PAYLOAD, 8);
        return dtype->bound != BOUND_FLOAT || !isnan(out->f);
    }
    Items bytes = archive_vec(&p->archive, bound + RKYV_PAYLOAD, 1);
    return bytes.count <= UINT8_MAX &&
           text_copy(p->arena, (const char *)bytes.at, (uint32_t)bytes.count, &out->text);
}

static void parse_stats(Parser *p, const uint8_t *at, AtlasArray *array) {
    uint64_t cells = 1, chunks = 1, nulls = load_le(at + STATS_NULLS, 8);
    for (size_t d = 0; d < array->rank; d++) {
        cells *= array->shape[d];
        chunks *= atlas_chunks_along(array, d);
    }
    /* Unwritten cells count as null, even where they read as zeros or as empty text. */
    bool unwritten_are_null =
        array->has_fill && !(type_is_text(array->dtype->type) && array->fill.text.size);
    if (load_le(at + STATS_ROWS, 8) != cells ||
        (array->chunk_count < chunks && !unwritten_are_null))
        return;
    Range *range = &array->range;
    *range = (Range){.has_null = nulls > 0, .has_value = nulls < cells};
    array->has_range =
        !range->has_value || (parse_bound(p, at + STATS_MIN, array->dtype, &range->min) &&
                              parse_bound(p, at + STATS_MAX, array->dtype, &range->max));
}

/* NULL for a leftover of a dataset that was never finished. */
static AtlasArray **slot_of(Parser *p, const uint8_t *name_field) {
    Text name = archive_string(&p->archive, name_field);
    /* Pharos writes records in order, and so spares itself a table of names. */
    while (p->bundle->is_ours && p->next_member < p->bundle->count)
        if (text_is(name, atlas_escape(p->bundle->names[p->next_member++], &p->name)))
            return &p->arrays[p->next_member - 1];
    const char **found = map_get(&p->bundle->members, text_data(&name), name.size);
    return found ? &p->arrays[found - p->bundle->names] : NULL;
}

static Status parse_array(Parser *p, const uint8_t *at, AtlasArray **slot, Error *err) {
    const AtlasArray *older = *slot;
    *slot = NULL;
    if (p->version < FOOTER_VERSION && at[OLD_DELETED]) return ST_OK;
    AtlasArray *array = ARENA_NEW(p->arena, AtlasArray, 1);
    if (!array) return error_nomem(err);
    if (at[ARRAY_DTYPE] >= DTYPE_COUNT) return damaged("type", err);
    array->dtype = &atlas_dtypes[at[ARRAY_DTYPE]];
    TRY(parse_shape(p, at, array, err));
    TRY(parse_chunks(p, at, older, array, err));
    TRY(parse_fill(p, at + ARRAY_FILL, array, err));
    TRY(attribute_pool_take(&p->attributes, at, &array->attributes, err));
    if (p->version == FOOTER_VERSION && at[ARRAY_STATS])
        parse_stats(p, at + ARRAY_STATS + RKYV_PAYLOAD, array);
    *slot = array;
    return ST_OK;
}

static Status parse_file(Parser *p, const Entry *file, Extent extent, Error *err) {
    bool is_old = p->version < FOOTER_VERSION;
    Bytes footer;
    TRY(read_footer(p, file, extent, ARRAY_FILE_MAGIC, &footer, err));
    const uint8_t *root = archive_open(footer, is_old ? OLD_ROOT_SIZE : ROOT_SIZE, &p->archive);
    if (!root || load_le(root, 4) != (uint64_t)p->version)
        return error_set(err, ST_UNSUPPORTED, "the footer is not of version %d", p->version);
    p->last = NULL;
    TRY(parse_blocks(p, archive_vec(&p->archive, root + ROOT_BLOCKS, BLOCK_SIZE), file, extent,
                     err));
    TRY(attribute_pool_open(&p->archive, root, is_old, p->arena, &p->attributes, err));
    size_t size = is_old ? OLD_ARRAY_SIZE : ARRAY_SIZE;
    Items records = archive_vec(&p->archive, root + (is_old ? OLD_ROOT_ARRAYS : ROOT_ARRAYS), size);
    for (const uint8_t *at = records.at; at < records.at + records.count * size; at += size) {
        AtlasArray **slot = slot_of(p, at);
        if (slot)
            TRY_IN(parse_array(p, at, slot, err), err, "dataset %s",
                   p->bundle->names[slot - p->arrays]);
    }
    return p->archive.failed ? damaged("footer", err) : ST_OK;
}

static Status parse_stats_file(Parser *p, const Entry *file, Error *err) {
    Bytes bytes;
    TRY(read_footer(p, file, (Extent){0, file->size}, "ARST", &bytes, err));
    const uint8_t *root = archive_open(bytes, RKYV_VEC, &p->archive);
    Items records = root ? archive_vec(&p->archive, root, STATS_SIZE) : (Items){0};
    for (size_t i = 0; i < records.count; i++) {
        AtlasArray **slot = slot_of(p, records.at + i * STATS_SIZE);
        if (slot && *slot) parse_stats(p, records.at + i * STATS_SIZE, *slot);
    }
    return p->archive.failed ? damaged("statistics", err) : ST_OK;
}

static Status parse_place(Parser *p, const AtlasPlace *place, Error *err) {
    if (place->segment.size) return parse_file(p, &p->bundle->file, place->segment, err);
    for (const Entry *file = place->layers.items; file < place->layers.items + place->layers.count;
         file++)
        TRY_IN(parse_file(p, file, (Extent){0, file->size}, err), err, "%s",
               strrchr(file->path, '/') + 1);
    if (place->stats) TRY_IN(parse_stats_file(p, place->stats, err), err, "data.stats");
    return ST_OK;
}

Status atlas_load_arrays(const Bundle *bundle, Access *access, const AtlasPlace *place,
                         int footer_version, Arena *arena, AtlasArray ***out, Error *err) {
    if ((*out = place->arrays)) return ST_OK;
    if (!(*out = ARENA_NEW(arena, AtlasArray *, bundle->count))) return error_nomem(err);
    Parser parser = {.bundle = bundle,
                     .access = access,
                     .version = footer_version,
                     .arena = arena,
                     .arrays = *out};
    Status st = parse_place(&parser, place, err);
    arena_free(&parser.footer);
    buffer_free(&parser.name);
    return st;
}
