#include "format/atlas/ledger.h"

#include "base/cursor.h"

enum { HAS_NULL = 1, HAS_VALUE = 2, IS_CONSTANT = 4, HAS_NO_BOUNDS = 8, LONGEST_BOUND = UINT8_MAX };

struct Ledger {
    Bytes bytes;
    AtlasBlock *blocks;
    size_t block_count;
    size_t *starts; /* of each dataset's array in the bytes; 0 if it has none */
};

void ledger_put_blocks(Buffer *out, const SpilledBlock *blocks, size_t count) {
    buffer_le(out, count, 4);
    for (size_t i = 0; i < count; i++) {
        buffer_le(out, blocks[i].extent.size, 4);
        buffer_le(out, blocks[i].size, 4);
        buffer_le(out, blocks[i].checksum, 4);
    }
}

static void put_cell(Buffer *out, Type type, const Scalar *cell) {
    buffer_le(out, type_is_text(type) ? cell->text.size : cell->u, type_is_text(type) ? 1 : 8);
    if (type_is_text(type)) buffer_append(out, text_data(&cell->text), cell->text.size);
}

void ledger_put_array(Buffer *out, size_t member, const WrittenArray *array) {
    const Range *range = &array->range;
    Type type = array->stored;
    bool is_long =
        type_is_text(type) && MAX(range->min.text.size, range->max.text.size) > LONGEST_BOUND;
    bool has_bounds = range->has_value && !is_long;
    bool is_constant = has_bounds && !scalar_compare(type, range->min, range->max);
    buffer_le(out, member, 4);
    buffer_le(out, atlas_dtype_tag(type), 1);
    buffer_le(out,
              range->has_null * HAS_NULL | range->has_value * HAS_VALUE |
                  is_constant * IS_CONSTANT | is_long * HAS_NO_BOUNDS,
              1);
    if (range->has_null) put_cell(out, type, &array->fill);
    if (has_bounds) put_cell(out, type, &range->min);
    if (has_bounds && !is_constant) put_cell(out, type, &range->max);
    buffer_le(out, array->chunk_count, 4);
    buffer_append(out, array->chunks, array->chunk_count * sizeof(ChunkPlace));
}

static inline Scalar take_cell(Cursor *c, Type type) {
    if (!type_is_text(type)) return (Scalar){.u = cursor_le(c, 8)};
    Cursor text = cursor_split(c, cursor_le(c, 1));
    return (Scalar){.text = text_borrow((const char *)text.at, (uint32_t)text.left)};
}

static inline void take_array(Cursor *c, AtlasArray *out) {
    out->dtype = &atlas_dtypes[cursor_le(c, 1) % DTYPE_COUNT];
    Type type = out->dtype->type;
    uint64_t flags = cursor_le(c, 1);
    Range *range = &out->range;
    out->has_fill = range->has_null = flags & HAS_NULL;
    range->has_value = flags & HAS_VALUE;
    out->has_range = !(flags & HAS_NO_BOUNDS);
    out->fill = out->has_fill ? take_cell(c, type) : (Scalar){0};
    bool has_bounds = range->has_value && out->has_range;
    range->min = has_bounds ? take_cell(c, type) : (Scalar){0};
    range->max = has_bounds && !(flags & IS_CONSTANT) ? take_cell(c, type) : range->min;
    out->chunk_count = cursor_le(c, 4);
    out->chunk_places = cursor_take(c, out->chunk_count * sizeof(ChunkPlace));
}

static Status damaged(Error *err) {
    return error_set(err, ST_CORRUPT, "the ledger is damaged");
}

static Status take_ledger(const Bundle *bundle, uint64_t offset, Arena *arena, Ledger *ledger,
                          Error *err) {
    Cursor c = cursor_over(ledger->bytes.data, ledger->bytes.size);
    if ((ledger->block_count = cursor_le(&c, 4)) > c.left) return damaged(err);
    ledger->blocks = ARENA_NEW(arena, AtlasBlock, ledger->block_count);
    ledger->starts = ARENA_NEW(arena, size_t, bundle->count);
    if (!ledger->blocks || !ledger->starts) return error_nomem(err);
    for (size_t i = 0; i < ledger->block_count; i++) {
        Extent extent = {offset, cursor_le(&c, 4)};
        uint64_t size = cursor_le(&c, 4);
        ledger->blocks[i] = (AtlasBlock){
            &bundle->file, extent, size, true, CODEC_LZ4_SIZED, (uint32_t)cursor_le(&c, 4)};
        offset += extent.size;
    }
    while (c.left && !c.failed) {
        uint64_t member = cursor_le(&c, 4);
        if (member >= bundle->count) return damaged(err);
        ledger->starts[member] = ledger->bytes.size - c.left;
        AtlasArray skipped;
        take_array(&c, &skipped);
    }
    return c.failed ? damaged(err) : ST_OK;
}

static Status read_ledger(const Bundle *bundle, Access *access, Extent segment, Buffer *stored,
                          Codecs *codecs, Arena *arena, Bytes *out, Error *err) {
    Extent footer;
    LedgerMark mark;
    TRY(atlas_find_footer(access, &bundle->file, segment, ARRAY_FILE_MAGIC, &footer, err));
    uint64_t end = footer.offset - sizeof mark;
    TRY(bundle_read_into(access, &bundle->file, (Extent){end, sizeof mark}, &mark, err));
    TRY(bundle_read(access, &bundle->file, (Extent){end - mark.stored_size, mark.stored_size},
                    stored, err));
    Filter filter = {.id = CODEC_ZSTD};
    TRY_IN(codec_check_claim(&filter, 1, stored->size, mark.size, err), err, "ledger");
    void *plain = arena_alloc(arena, mark.size, 1);
    *out = (Bytes){plain, mark.size};
    if (!plain) return error_nomem(err);
    TRY_IN(codec_decode(codecs, &filter, 1, (Bytes){stored->data, stored->size}, plain, mark.size,
                        err),
           err, "ledger");
    return ST_OK;
}

Status ledger_load(const Bundle *bundle, Access *access, Extent segment, Arena *arena,
                   const Ledger **out, Error *err) {
    Ledger *ledger = ARENA_NEW(arena, Ledger, 1);
    if (!(*out = ledger)) return error_nomem(err);
    Buffer stored = {0};
    Codecs codecs = {0};
    Status st = read_ledger(bundle, access, segment, &stored, &codecs, arena, &ledger->bytes, err);
    codecs_free(&codecs);
    buffer_free(&stored);
    return st ? st : take_ledger(bundle, segment.offset, arena, ledger, err);
}

bool ledger_array(const Ledger *ledger, size_t member, AtlasArray *out) {
    size_t start = ledger->starts[member];
    if (start)
        take_array(&(Cursor){ledger->bytes.data + start, ledger->bytes.size - start, false}, out);
    return start;
}

Status ledger_chunk(const Ledger *ledger, const AtlasArray *array, uint64_t index, AtlasChunk *out,
                    Error *err) {
    ChunkPlace place;
    if (index >= array->chunk_count) return damaged(err);
    memcpy(&place, array->chunk_places + index * sizeof place, sizeof place);
    if (place.block >= ledger->block_count) return damaged(err);
    *out = (AtlasChunk){index, &ledger->blocks[place.block], place.offset, place.size};
    return ST_OK;
}
