#include "format/hdf5/heap.h"

#include "array/chunks.h"
#include "format/hdf5/btree.h"
#include "format/hdf5/pipeline.h"

static const char FRACTAL[] = "fractal heap";
static const char GLOBAL[] = "global heap";

typedef struct HeapBlock {
    uint64_t offset;
    Bytes bytes;
} HeapBlock;

/* III.G: blocks form rows of `width`, and from the third row on each is twice as large. */
typedef struct {
    FractalHeap *heap;
    uint64_t width, first_size, direct_rows;
    size_t prefix_size; /* of any block */
    bool has_sums;
    Pipeline pipeline;
} Doubling;

/* `filtered` consumes the stored size and the mask that follow a filtered block's address. */
static Status direct_bytes(File *file, const Pipeline *pipeline, uint64_t address, Cursor *filtered,
                           uint64_t size, const uint8_t **out) {
    Cursor c;
    TRY(file_get(file,
                 &(Structure){FRACTAL, address,
                              .size = pipeline->count ? take_length(file, filtered) : size},
                 &c));
    *out = c.at;
    if (!pipeline->count) return ST_OK;
    TRY(file_spend(file, size));
    uint8_t *plain = arena_alloc(&file->opening->scratch, size, 1);
    if (!(*out = plain)) return error_nomem(file->err);
    Filter filters[MAX_FILTERS];
    size_t count = pipeline_applied(pipeline, (uint32_t)cursor_le(filtered, 4), filters);
    return codec_decode(&file->reader->codecs, filters, count, take_rest(&c), plain, size,
                        file->err);
}

static Status read_direct(File *file, const Doubling *table, uint64_t address, Cursor *filtered,
                          uint64_t offset, uint64_t size) {
    Arena *scratch = &file->opening->scratch;
    FractalHeap *heap = table->heap;
    const uint8_t *bytes;
    TRY(direct_bytes(file, &table->pipeline, address, filtered, size, &bytes));
    if (memcmp(bytes, "FHDB", SIGNATURE_SIZE) != 0) return file_damaged(file, FRACTAL);
    if (table->has_sums) { /* the sum lies inside the block, and counts as zeros */
        uint8_t *copy = arena_alloc(scratch, size + SUM_SIZE, 1);
        if (!copy) return error_nomem(file->err);
        memcpy(copy, bytes, size);
        memset(copy + table->prefix_size, 0, SUM_SIZE);
        TRY(file_queue_sum(file, FRACTAL, (Bytes){copy, size}, bytes + table->prefix_size));
    }
    heap->blocks = arena_grow(scratch, heap->blocks, heap->block_count, sizeof(HeapBlock));
    if (!heap->blocks) return error_nomem(file->err);
    heap->blocks[heap->block_count++] = (HeapBlock){offset, {bytes, size}};
    return ST_OK;
}

static Status read_indirect(File *file, const Doubling *table, uint64_t address, uint64_t offset,
                            uint64_t rows) {
    if (!rows || rows + log2_floor(table->first_size) > 63) return file_damaged(file, FRACTAL);
    uint64_t extra = table->pipeline.count ? file->super.length_size + 4 : 0;
    uint64_t row_sizes = rows * file->super.address_size + MIN(rows, table->direct_rows) * extra;
    uint64_t size = table->prefix_size + table->width * row_sizes + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &(Structure){FRACTAL, address, size, "FHIB", true}, &c));
    cursor_take(&c, table->prefix_size - SIGNATURE_SIZE);
    for (uint64_t row = 0; row < rows; row++) {
        uint64_t block_size = table->first_size << (row ? row - 1 : 0);
        for (uint64_t column = 0; column < table->width; column++, offset += block_size) {
            uint64_t child = take_address(file, &c);
            Cursor filtered = cursor_split(&c, row < table->direct_rows ? extra : 0);
            if (child == NO_ADDRESS) continue;
            uint64_t child_rows = row - MIN(row, log2_floor(table->width));
            TRY(row < table->direct_rows
                    ? read_direct(file, table, child, &filtered, offset, block_size)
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
    TRY(read_header(file, address, &c, &filtered, &table.pipeline));
    *out = (FractalHeap){.id_size = cursor_le(&c, 2), .is_filtered = table.pipeline.count};
    cursor_take(&c, 2);
    table.has_sums = cursor_le(&c, 1) & HAS_SUMS;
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
    table.prefix_size = SIGNATURE_SIZE + 1 + address_size + out->offset_size;
    if (!table.width || table.first_size < table.prefix_size + SUM_SIZE ||
        largest_block < table.first_size || out->id_size < 2)
        return file_damaged(file, FRACTAL);
    table.direct_rows = log2_floor(largest_block) - log2_floor(table.first_size) + 2;
    if (root == NO_ADDRESS) return ST_OK;
    return rows ? read_indirect(file, &table, root, 0, rows)
                : read_direct(file, &table, root, &filtered, 0, table.first_size);
}

static Bytes managed_object(const FractalHeap *heap, Cursor *id) {
    uint64_t offset = take_number(id, heap->offset_size), size = take_number(id, heap->length_size);
    if (id->failed || !heap->block_count) return (Bytes){0};
    const HeapBlock *block = heap->blocks;
    for (size_t count = heap->block_count; count > 1; count -= count / 2)
        if (block[count / 2].offset <= offset) block += count / 2;
    Cursor bytes = cursor_of(block->bytes);
    cursor_take(&bytes, offset - block->offset);
    return take_bytes(&bytes, size);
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
    if (heap->is_filtered)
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
    if (kind == HUGE) return huge_object(file, heap, take_rest(&c), out);
    if (kind == TINY && heap->id_size > LONGEST_SHORT_ID) size = size << 8 | cursor_le(&c, 1);
    *out = kind == TINY ? take_bytes(&c, size + 1) : managed_object(heap, &c);
    return !out->data || kind > TINY ? file_damaged(file, FRACTAL) : file_spend(file, out->size);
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
