/* Appendix C: the six ways to find a chunk. */
#include "format/hdf5/storage.h"

enum { BLOCK_START = SIGNATURE_SIZE + 2 /* a version and a client follow the signature */ };

static const char INDEX[] = "chunk index";

/* An address; then, if the record goes on, a size of some width and a mask. */
static Status take_placement(File *file, Cursor c, Placement *out) {
    out->address = take_address(file, &c);
    if (c.left) {
        out->size = cursor_le(&c, c.left - 4);
        out->skipped_filters = (uint32_t)cursor_le(&c, 4);
    }
    return c.failed ? file_damaged(file, INDEX) : ST_OK;
}

typedef struct {
    size_t rank, trailer; /* the coordinates end this many bytes before the record */
    uint64_t coordinates[MAX_RANK];
} ChunkKey;

static int compare_coordinates(const void *sought, Bytes bytes) {
    const ChunkKey *key = sought;
    Cursor record = cursor_of(bytes);
    cursor_take(&record, record.left - key->trailer - 8 * key->rank);
    for (size_t d = 0; d < key->rank; d++) {
        uint64_t found = cursor_le(&record, 8);
        if (found != key->coordinates[d]) return key->coordinates[d] < found ? -1 : 1;
    }
    return 0;
}

static Status find_in_btree1(File *file, const Storage *storage, const uint64_t *position,
                             Placement *out) {
    ChunkKey key = {.rank = storage->rank, .trailer = 8 + file->super.address_size};
    for (size_t d = 0; d < key.rank; d++) key.coordinates[d] = position[d] * storage->chunk[d];
    size_t key_size = 16 + 8 * key.rank;
    Bytes record;
    TRY(btree1_find(file, storage->place.address, key_size, compare_coordinates, &key, &record));
    if (!record.data) return ST_OK;
    Cursor c = cursor_of(record);
    out->size = cursor_le(&c, 4);
    out->skipped_filters = (uint32_t)cursor_le(&c, 4);
    /* These nodes have no checksum, and a damaged key would make a chunk look unwritten. */
    for (size_t d = 0; d < key.rank; d++)
        if (cursor_le(&c, 8) % storage->chunk[d]) return file_damaged(file, INDEX);
    cursor_take(&c, 8);
    if (!compare_coordinates(&key, record)) out->address = take_address(file, &c);
    return ST_OK;
}

static Status find_in_btree2(File *file, const Storage *storage, const uint64_t *position,
                             Placement *out) {
    ChunkKey key = {.rank = storage->rank};
    memcpy(key.coordinates, position, key.rank * sizeof *position);
    Bytes record;
    TRY(btree2_find(file, storage->place.address, compare_coordinates, &key, &record));
    Cursor c = cursor_of(record);
    return c.at ? take_placement(file, cursor_split(&c, c.left - 8 * key.rank), out) : ST_OK;
}

/* The chunk's place in C order over the largest shape, with an unlimited axis moved to the front.
 */
static uint64_t chunk_ordinal(const Storage *storage, const uint64_t *position) {
    uint64_t ordinal = 0, step = 1, unlimited = 0;
    for (size_t d = storage->rank; d--;) {
        if (storage->max_shape[d] == UNLIMITED) {
            unlimited = position[d];
            continue;
        }
        ordinal += position[d] * step;
        step *= (storage->max_shape[d] + storage->chunk[d] - 1) / storage->chunk[d];
    }
    return ordinal + unlimited * step;
}

/* A block of either kind of array. A long one is followed by its records, in pages with a checksum
 * each; a short one holds them after its prefix. */
typedef struct {
    const char *signature;
    uint64_t address, prefix_size, count;
    uint64_t record_size, page_count; /* records in a page */
} DataBlock;

static Status take_record(File *file, const DataBlock *block, uint64_t index, Placement *out) {
    Structure holder = {INDEX, block->address, 0, block->signature, true};
    uint64_t before = block->prefix_size, count = block->count;
    if (count > block->page_count) {
        uint64_t page = index / block->page_count;
        holder.address +=
            before + SUM_SIZE + page * (block->page_count * block->record_size + SUM_SIZE);
        holder.signature = NULL;
        count = MIN(block->page_count, count - page * block->page_count);
        index %= block->page_count;
        before = 0;
    }
    holder.size = before + count * block->record_size + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &holder, &c));
    cursor_take(&c, c.left - (count - index) * block->record_size);
    return take_placement(file, cursor_split(&c, block->record_size), out);
}

static bool bit_is_set(Cursor bitmap, uint64_t bit) {
    cursor_take(&bitmap, bit / 8);
    return cursor_le(&bitmap, 1) & 0x80U >> bit % 8;
}

static Status find_in_fixed_array(File *file, uint64_t address, uint64_t index, Placement *out) {
    size_t address_size = file->super.address_size;
    uint64_t size = BLOCK_START + 2 + file->super.length_size + address_size + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &(Structure){INDEX, address, size, "FAHD", true}, &c));
    cursor_take(&c, 2);
    DataBlock block = {"FADB", .prefix_size = BLOCK_START + address_size,
                       .record_size = cursor_le(&c, 1)};
    uint64_t page_bits = cursor_le(&c, 1);
    block.count = take_length(file, &c);
    block.address = take_address(file, &c);
    if (page_bits > 32 || index >= block.count) return file_damaged(file, INDEX);
    if (block.address == NO_ADDRESS) return ST_OK;
    block.page_count = UINT64_C(1) << page_bits;
    if (block.count > block.page_count) {
        block.prefix_size += ((block.count - 1) >> page_bits) / 8 + 1;
        TRY(file_get(file,
                     &(Structure){INDEX, block.address, block.prefix_size + SUM_SIZE, "FADB", true},
                     &c));
        cursor_take(&c, 2 + address_size);
        if (!bit_is_set(c, index >> page_bits)) return ST_OK;
    }
    return take_record(file, &block, index, out);
}

/* After a few records of its own, the index block leads to generations of data blocks, each twice
 * as large as the last. The first generations hang from it directly, and the rest by super blocks.
 */
typedef struct {
    uint64_t record_size, index_bits, own_count, first_count, first_links, page_count, index_block;
} ExtensibleArray;

static Status extensible_array_open(File *file, uint64_t address, ExtensibleArray *out) {
    uint64_t statistics = 6 * file->super.length_size;
    uint64_t size = BLOCK_START + 6 + statistics + file->super.address_size + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &(Structure){INDEX, address, size, "EAHD", true}, &c));
    const uint8_t *given = cursor_take(&c, 8 + statistics) + 2;
    if (given[1] > 62 || !given[3] || log2_floor(given[3]) > given[1] || !given[4] || given[5] > 32)
        return file_damaged(file, INDEX);
    *out = (ExtensibleArray){.record_size = given[0],
                             .index_bits = given[1],
                             .own_count = given[2],
                             .first_count = given[3],
                             .first_links = given[4],
                             .page_count = UINT64_C(1) << given[5],
                             .index_block = take_address(file, &c)};
    return ST_OK;
}

static uint64_t blocks_in(uint64_t generation) {
    return UINT64_C(1) << generation / 2;
}

/* Replaces the super block's address by that of the data block which holds its record `index`. */
static Status follow_super_block(File *file, uint64_t generation, uint64_t index,
                                 DataBlock *block) {
    size_t address_size = file->super.address_size;
    uint64_t pages = block->count > block->page_count ? block->count / block->page_count : 0;
    uint64_t blocks = blocks_in(generation), bitmap_size = blocks * ((pages + 7) / 8);
    uint64_t size = block->prefix_size + bitmap_size + blocks * address_size + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &(Structure){INDEX, block->address, size, "EASB", true}, &c));
    cursor_take(&c, block->prefix_size - SIGNATURE_SIZE);
    Cursor bitmap = cursor_split(&c, bitmap_size);
    cursor_take(&c, index / block->count * address_size);
    block->address = take_address(file, &c);
    if (pages && !bit_is_set(bitmap, index / block->page_count)) block->address = NO_ADDRESS;
    return c.failed ? file_damaged(file, INDEX) : ST_OK;
}

static Status find_in_extensible_array(File *file, uint64_t address, uint64_t index,
                                       Placement *out) {
    ExtensibleArray array;
    TRY(extensible_array_open(file, address, &array));
    if (array.index_block == NO_ADDRESS) return ST_OK;
    size_t address_size = file->super.address_size;
    uint64_t generations = 1 + array.index_bits - log2_floor(array.first_count);
    uint64_t direct = 2 * log2_floor(array.first_links),
             direct_blocks = 2 * (array.first_links - 1);
    if (direct > generations || index >> array.index_bits) return file_damaged(file, INDEX);
    uint64_t size = BLOCK_START + array.own_count * array.record_size +
                    (1 + direct_blocks + generations - direct) * address_size + SUM_SIZE;
    Cursor c;
    TRY(file_get(file, &(Structure){INDEX, array.index_block, size, "EAIB", true}, &c));
    cursor_take(&c, 2 + address_size + MIN(index, array.own_count) * array.record_size);
    if (index < array.own_count)
        return take_placement(file, cursor_split(&c, array.record_size), out);

    index -= array.own_count;
    uint64_t generation = log2_floor(index / array.first_count + 1);
    index -= array.first_count * ((UINT64_C(1) << generation) - 1);
    DataBlock block = {"EADB",
                       .prefix_size = BLOCK_START + address_size + (array.index_bits + 7) / 8,
                       .count = array.first_count << (generation + 1) / 2,
                       .record_size = array.record_size, .page_count = array.page_count};
    uint64_t link = generation < direct ? index / block.count : direct_blocks + generation - direct;
    for (uint64_t before = 0; generation < direct && before < generation; before++)
        link += blocks_in(before);
    cursor_take(&c, link * address_size);
    block.address = take_address(file, &c);
    if (c.failed) return file_damaged(file, INDEX);
    if (generation >= direct && block.address != NO_ADDRESS)
        TRY(follow_super_block(file, generation, index, &block));
    return block.address == NO_ADDRESS ? ST_OK
                                       : take_record(file, &block, index % block.count, out);
}

Status chunk_find(File *file, const Storage *storage, const uint64_t *position, Placement *out) {
    uint64_t address = storage->place.address;
    *out = (Placement){.address = NO_ADDRESS, .size = chunk_size(storage)};
    if (address == NO_ADDRESS) return ST_OK;
    if (storage->index == INDEX_BTREE1) return find_in_btree1(file, storage, position, out);
    if (storage->index == INDEX_BTREE2) return find_in_btree2(file, storage, position, out);
    uint64_t ordinal = chunk_ordinal(storage, position);
    if (storage->index == INDEX_FIXED_ARRAY)
        return find_in_fixed_array(file, address, ordinal, out);
    if (storage->index == INDEX_EXTENSIBLE_ARRAY)
        return find_in_extensible_array(file, address, ordinal, out);
    if (storage->place.size)
        *out = storage->place; /* a single chunk that is filtered */
    else
        out->address = address + ordinal * out->size;
    return ST_OK;
}
