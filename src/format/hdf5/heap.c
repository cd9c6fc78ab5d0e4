#include "format/hdf5/heap.h"

#include "array/chunks.h"
#include "format/hdf5/btree.h"

static const char FRACTAL[] = "fractal heap";
static const char GLOBAL[] = "global heap";

typedef struct HeapBlock {
    uint64_t offset, size, address;
    Bytes filtered;       /* its stored size and its mask */
    const uint8_t *bytes; /* read on first use */
} HeapBlock;

/* III.G: blocks form rows of `width`, and from the third row on each is twice as large. */
typedef struct {
    FractalHeap *heap;
    uint64_t width, first_size, direct_rows;
} Doubling;

static Status unfilter_block(File *file, const Pipeline *pipeline, HeapBlock *block) {
    Cursor c, filtered = cursor_of(block->filtered);
    uint64_t stored = pipeline->count ? take_length(file, &filtered) : block->size;
    TRY(file_get(file, &(Structure){FRACTAL, block->address, .size = stored}, &c));
    block->bytes = c.at;
    if (!pipeline->count) return ST_OK;
    TRY(file_spend(file, block->size));
    uint8_t *plain = arena_alloc(&file->opening->scratch, block->size, 1);
    if (!(block->bytes = plain)) return error_nomem(file->err);
    Filter filters[MAX_FILTERS];
    size_t count = pipeline_applied(pipeline, (uint32_t)cursor_le(&filtered, 4), filters);
    return codec_decode(&file->reader->codecs, filters, count, take_rest(&c), plain, block->size,
                        file->err);
}

static Status read_block(File *file, const FractalHeap *heap, HeapBlock *block) {
    TRY(unfilter_block(file, &heap->pipeline, block));
    if (memcmp(block->bytes, "FHDB", SIGNATURE_SIZE) != 0) return file_damaged(file, FRACTAL);
    if (!heap->has_sums) return ST_OK;
    /* The sum lies inside the block, and counts as zeros. */
    uint8_t *copy = arena_alloc(&file->opening->scratch, block->size + SUM_SIZE, 1);
    if (!copy) return error_nomem(file->err);
    memcpy(copy, block->bytes, block->size);
    memset(copy + heap->prefix_size, 0, SUM_SIZE);
    return file_queue_sum(file, FRACTAL, (Bytes){copy, block->size},
                          block->bytes + heap->prefix_size);
}

static Status add_direct(File *file, const Doubling *table, uint64_t address, Cursor *filtered,
                         uint64_t offset, uint64_t size) {
    FractalHeap *heap = table->heap;
    TRY(file_spend(file, 4 * sizeof(HeapBlock)));
    heap->blocks =
        arena_grow(&file->opening->scratch, heap->blocks, heap->block_count, sizeof(HeapBlock));
    if (!heap->blocks) return error_nomem(file->err);
    heap->blocks[heap->block_count++] =
        (HeapBlock){offset, size, address, take_rest(filtered), NULL};
    return ST_OK;
}

static Status read_indirect(File *file, const Doubling *table, uint64_t address, uint64_t offset,
                            uint64_t rows) {
    if (!rows || rows + log2_floor(table->first_size) > 63) return file_damaged(file, FRACTAL);
    uint64_t extra = table->heap->pipeline.count ? file->super.length_size + 4 : 0;
    uint64_t row_sizes = rows * file->super.address_size + MIN(rows, table->direct_rows) * extra;
    uint64_t size = table->heap->prefix_size + table->width * row_sizes + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &(Structure){FRACTAL, address, size, "FHIB", true}, &c));
    cursor_take(&c, table->heap->prefix_size - SIGNATURE_SIZE);
    for (uint64_t row = 0; row < rows; row++) {
        uint64_t block_size = table->first_size << (row ? row - 1 : 0);
        for (uint64_t column = 0; column < table->width; column++, offset += block_size) {
            uint64_t child = take_address(file, &c);
            Cursor filtered = cursor_split(&c, row < table->direct_rows ? extra : 0);
            if (child == NO_ADDRESS) continue;
            uint64_t child_rows = row - MIN(row, log2_floor(table->width));
            TRY(row < table->direct_rows
                    ? add_direct(file, table, child, &filtered, offset, block_size)
                    : read_indirect(file, table, child, offset, child_rows));
        }
    }
    return ST_OK;
}

/* Gives the header after its version, and in `filtered` what it says of a filtered root block. */
static Status read_header(File *file, uint64_t address, Cursor *out, Cursor *filtered,
                          Pipeline *pipeline) {
    size_t length_size = file->super.length_size, queued = file->opening->sums.size;
    size_t size = 22 + 3 * file->super.address_size + 12 * length_size;
    TRY(file_get(file, &(Structure){FRACTAL, address, size + SUM_SIZE, "FRHP", true}, out));
    cursor_take(out, 1);
    uint64_t pipeline_size = out->at[2] | out->at[3] << 8, more = length_size + 4 + pipeline_size;
    *filtered = (Cursor){0};
    if (!pipeline_size) return ST_OK;
    file_forget_sums(file, queued); /* the header is longer, so its sum lies elsewhere */
    Cursor whole;
    TRY(file_get(file, &(Structure){FRACTAL, address, size + more + SUM_SIZE, .has_sum = true},
                 &whole));
    cursor_take(&whole, size);
    *filtered = cursor_split(&whole, length_size + 4);
    TRY(pipeline_parse(file, take_rest(&whole), &file->opening->scratch, pipeline));
    return pipeline->unsupported ? error_set(file->err, ST_UNSUPPORTED, "%s", pipeline->unsupported)
                                 : ST_OK;
}

Status fractal_heap_read(File *file, uint64_t address, size_t bytes_per_object, FractalHeap *out) {
    enum { HAS_SUMS = 2 };
    size_t address_size = file->super.address_size, length_size = file->super.length_size;
    Doubling table = {.heap = out};
    Cursor c, filtered;
    *out = (FractalHeap){0};
    TRY(read_header(file, address, &c, &filtered, &out->pipeline));
    out->id_size = cursor_le(&c, 2);
    cursor_take(&c, 2);
    out->has_sums = cursor_le(&c, 1) & HAS_SUMS;
    uint64_t largest_object = cursor_le(&c, 4);
    cursor_take(&c, length_size);
    out->huge_index = take_address(file, &c);
    cursor_take(&c, address_size + 4 * length_size);
    uint64_t objects = take_length(file, &c);
    TRY(file_read_ahead(file, MIN(objects, UINT32_MAX) * bytes_per_object));
    cursor_take(&c, 4 * length_size);
    table.width = cursor_le(&c, 2);
    table.first_size = take_length(file, &c);
    uint64_t largest_block = take_length(file, &c);
    out->offset_size = (cursor_le(&c, 2) + 7) / 8;
    out->length_size = MIN((log2_floor(largest_block) + 7) / 8, width_for(largest_object));
    cursor_take(&c, 2);
    uint64_t root = take_address(file, &c), rows = cursor_le(&c, 2);
    out->prefix_size = SIGNATURE_SIZE + 1 + address_size + out->offset_size;
    if (!table.width || table.first_size < out->prefix_size + SUM_SIZE ||
        largest_block < table.first_size || out->id_size < 2)
        return file_damaged(file, FRACTAL);
    table.direct_rows = log2_floor(largest_block) - log2_floor(table.first_size) + 2;
    if (root == NO_ADDRESS) return ST_OK;
    return rows ? read_indirect(file, &table, root, 0, rows)
                : add_direct(file, &table, root, &filtered, 0, table.first_size);
}

static Status managed_object(File *file, const FractalHeap *heap, Cursor *id, Bytes *out) {
    uint64_t offset = take_number(id, heap->offset_size), size = take_number(id, heap->length_size);
    if (id->failed || !heap->block_count) return file_damaged(file, FRACTAL);
    HeapBlock *block = heap->blocks;
    for (size_t count = heap->block_count; count > 1; count -= count / 2)
        if (block[count / 2].offset <= offset) block += count / 2;
    if (!block->bytes) TRY(read_block(file, heap, block));
    Cursor bytes = cursor_over(block->bytes, block->size);
    cursor_take(&bytes, offset - block->offset);
    *out = take_bytes(&bytes, size);
    return bytes.failed ? file_damaged(file, FRACTAL) : file_spend(file, size);
}

typedef struct {
    const File *file;
    uint64_t id;
} HugeKey;

static int compare_huge(const void *sought, Bytes bytes) {
    const HugeKey *key = sought;
    Cursor record = cursor_of(bytes);
    take_address(key->file, &record);
    take_length(key->file, &record);
    uint64_t id = take_length(key->file, &record);
    return (key->id > id) - (key->id < id);
}

static Status huge_object(File *file, const FractalHeap *heap, Bytes id, Bytes *out) {
    if (heap->pipeline.count)
        return error_set(file->err, ST_UNSUPPORTED, "a compressed link is longer than 4 KiB");
    Cursor c = cursor_of(id);
    if (heap->id_size - 1 < file->super.address_size + file->super.length_size) {
        HugeKey key = {file, take_number(&c, MIN(heap->id_size - 1, 8))};
        TRY(btree2_find(file, heap->huge_index, compare_huge, &key, &id));
        c = cursor_of(id);
    }
    uint64_t address = take_address(file, &c), size = take_length(file, &c);
    if (c.failed) return file_damaged(file, FRACTAL);
    TRY(file_get(file, &(Structure){FRACTAL, address, .size = size}, &c));
    *out = take_rest(&c);
    return ST_OK;
}

Status fractal_heap_get(File *file, const FractalHeap *heap, Bytes id, Bytes *out) {
    enum { MANAGED, HUGE, TINY, LONGEST_SHORT_ID = 18 };
    Cursor c = cursor_of(id);
    uint64_t first = cursor_le(&c, 1), kind = first >> 4, size = first & 15;
    if (kind == MANAGED) return managed_object(file, heap, &c, out);
    if (kind == HUGE) return huge_object(file, heap, take_rest(&c), out);
    if (heap->id_size > LONGEST_SHORT_ID) size = size << 8 | cursor_le(&c, 1);
    *out = take_bytes(&c, size + 1);
    return c.failed || kind != TINY ? file_damaged(file, FRACTAL) : ST_OK;
}

typedef struct {
    const File *file;
    uint64_t address;
} Collection;

/* III.E. Gives the collection, then each object's offset by its index, then the collection's size,
 * all as uint64_t. */
static Status load_collection(const void *context, Buffer *out, Error *err) {
    const File *file = ((const Collection *)context)->file;
    uint64_t address = ((const Collection *)context)->address;
    size_t header_size = pad8(8 + file->super.length_size); /* also that of each object */
    TRY(file_copy(file, GLOBAL, address, header_size, out));
    Cursor c = cursor_over(out->data, header_size);
    bool is_signed = take_signature(&c, "GCOL");
    cursor_take(&c, 4);
    uint64_t size = take_length(file, &c);
    if (!is_signed || size < header_size) return file_damaged(file, GLOBAL);
    TRY(file_copy(file, GLOBAL, address + header_size, size - header_size, out));
    for (uint64_t at = header_size; at + header_size <= size;) {
        c = cursor_over(out->data + at, header_size);
        uint64_t index = cursor_le(&c, 2), end = size + (index + 1) * sizeof at;
        cursor_take(&c, 6);
        uint64_t length = take_length(file, &c);
        if (!index) break; /* the free space */
        if (length > size - at - header_size) return file_damaged(file, GLOBAL);
        size_t missing = end - MIN(end, out->size);
        void *added = buffer_extend(out, missing);
        if (!added) return error_nomem(err);
        memset(added, 0, missing);
        memcpy(out->data + end - sizeof at, &at, sizeof at);
        at += header_size + pad8(length);
    }
    buffer_le(out, size, sizeof size);
    return buffer_status(out, err);
}

Status global_heap_get(File *file, GlobalHeap *heap, Cursor *cell, size_t item_size, Bytes *out) {
    uint64_t wanted = cursor_le(cell, 4) * item_size, address = take_address(file, cell);
    uint64_t index = cursor_le(cell, 4), size;
    *out = (Bytes){(const uint8_t *)"", 0};
    if (cell->failed) return file_damaged(file, "variable-length cell");
    if (!wanted || !address) return ST_OK;
    if (address != heap->address) {
        const uint64_t key[] = {file->super.dataset_id, address};
        TRY(reader_block(file->reader, (Bytes){(const uint8_t *)key, sizeof key}, load_collection,
                         &(Collection){file, address}, &heap->loaded, file->err));
        heap->address = address;
    }
    size_t end = heap->loaded.size - sizeof size;
    memcpy(&size, heap->loaded.data + end, sizeof size);
    Cursor offsets = cursor_over(heap->loaded.data + size, end - size);
    cursor_take(&offsets, index * sizeof size);
    uint64_t at = cursor_le(&offsets, sizeof size);
    if (!at) return file_damaged(file, GLOBAL);
    Cursor object = cursor_over(heap->loaded.data + at + 8, size - at - 8);
    uint64_t length = take_length(file, &object);
    cursor_take(&object, pad8(file->super.length_size) - file->super.length_size);
    *out = take_bytes(&object, wanted);
    return object.failed || wanted > length ? file_damaged(file, GLOBAL) : file_spend(file, wanted);
}
