#include "format/hdf5/file.h"

#include <inttypes.h>

#include "array/chunks.h"

enum { FIRST_USER_BLOCK = 512, LONGEST_SUPERBLOCK = 128, MAX_READ_AHEAD = 1 << 20 };
enum { SPARSE_WINDOW = 2 << 10 }; /* copying more would cost as much as another read */
#define MAX_BUDGET (UINT64_C(2) << 30)

static const uint8_t magic[] = {0x89, 'H', 'D', 'F', '\r', '\n', 0x1A, '\n'};

Status superblock_find(Source *source, uint64_t *offset, Error *err) {
    for (*offset = 0; *offset + sizeof magic <= source_size(source);
         *offset = MAX(*offset * 2, FIRST_USER_BLOCK)) {
        const uint8_t *bytes;
        TRY(source_view(source, (Extent){*offset, sizeof magic}, &bytes, err));
        if (!memcmp(bytes, magic, sizeof magic)) return ST_OK;
    }
    *offset = NO_ADDRESS;
    return ST_OK;
}

/* II.A. Gives the length that the file should have. */
static Status superblock_parse(File *file, Cursor c, uint64_t *size) {
    enum { WRITER_IS_ACTIVE = 4 };
    Superblock *super = &file->super;
    const uint8_t *start = cursor_take(&c, sizeof magic);
    uint64_t version = cursor_le(&c, 1), flags = 0;
    if (version > 3)
        return error_set(file->err, ST_UNSUPPORTED, "unknown superblock version %" PRIu64, version);
    if (version < 2) cursor_take(&c, 4);
    super->address_size = cursor_le(&c, 1);
    super->length_size = cursor_le(&c, 1);
    if (c.failed) return error_set(file->err, ST_CORRUPT, "truncated superblock");
    if (super->address_size < 2 || super->address_size > 8 || super->length_size < 2 ||
        super->length_size > 8)
        return file_damaged(file, "superblock");
    if (version < 2)
        cursor_take(&c, version ? 13 : 9);
    else
        flags = cursor_le(&c, 1);
    uint64_t base = take_address(file, &c);
    super->extension = take_address(file, &c);
    *size = take_address(file, &c) - base;
    if (flags & WRITER_IS_ACTIVE) *size = 0; /* it is not kept up to date then */
    if (version < 2) {
        super->extension = NO_ADDRESS;
        if (take_address(file, &c) != NO_ADDRESS && !c.failed) *size = 0; /* a driver's own */
        take_length(file, &c);
    }
    super->root = take_address(file, &c);
    const uint8_t *sum = cursor_take(&c, SUM_SIZE);
    if (c.failed) return error_set(file->err, ST_CORRUPT, "truncated superblock");
    return version < 2
               ? ST_OK
               : file_queue_sum(file, "superblock", (Bytes){start, (size_t)(sum - start)}, sum);
}

Status superblock_read(File *file) {
    Superblock *super = &file->super;
    TRY(superblock_find(file->reader->source, &super->base, file->err));
    if (super->base == NO_ADDRESS)
        return error_set(file->err, ST_CORRUPT, "not an HDF5 file: %s",
                         source_size(file->reader->source) ? "it has no signature" : "it is empty");
    super->size = source_size(file->reader->source) - super->base;
    /* Links and shared types make a sound file take some bytes many times. */
    file->budget = MIN(MIN(super->size, MAX_BUDGET) * 64 + (16 << 20), MAX_BUDGET);
    Cursor c;
    uint64_t size = 0;
    TRY(file_get(file, &(Structure){"superblock", .size = MIN(super->size, LONGEST_SUPERBLOCK)},
                 &c));
    TRY(superblock_parse(file, c, &size));
    if (size <= super->size) return ST_OK;
    return error_set(file->err, ST_CORRUPT,
                     "truncated: it has %" PRIu64 " of its %" PRIu64 " bytes",
                     super->base + super->size, super->base + size);
}

Status file_spend(File *file, uint64_t bytes) {
    if (bytes > file->budget)
        return error_set(file->err, ST_LIMIT, "its structures form a cycle or repeat too often");
    file->budget -= bytes;
    return ST_OK;
}

Status file_extent(const File *file, const char *what, uint64_t address, uint64_t size,
                   Extent *out) {
    *out = (Extent){file->super.base + address, size};
    if (address <= file->super.size && size <= file->super.size - address) return ST_OK;
    return error_set(file->err, ST_CORRUPT, "truncated or damaged: the %s lies outside the file",
                     what);
}

static Status check_sums(const File *file, const Sum *sums, size_t count) {
    const Sum *wrong = sums_find_wrong(sums, count);
    if (!wrong) return ST_OK;
    return error_set(file->err, ST_CORRUPT, "damaged %s: the checksum does not match", wrong->what);
}

Status file_check_sums(File *file) {
    Buffer *sums = &file->opening->sums;
    size_t count = sums->size / sizeof(Sum);
    sums->size = 0;
    return check_sums(file, (const Sum *)sums->data, count);
}

static void sum_set(Sum *sum, const char *what, Bytes bytes, const uint8_t *stored) {
    sum->bytes = bytes.data;
    sum->size = bytes.size;
    sum->what = what;
    memcpy(&sum->stored, stored, SUM_SIZE);
}

Status file_queue_sum(File *file, const char *what, Bytes bytes, const uint8_t *stored) {
    Sum *sum = buffer_extend(&file->opening->sums, sizeof *sum);
    if (sum) sum_set(sum, what, bytes, stored);
    return sum ? ST_OK : error_nomem(file->err);
}

Status file_copy(const File *file, const char *what, uint64_t address, uint64_t size, Buffer *out) {
    Source *source = file->reader->source;
    Extent extent;
    TRY(file_extent(file, what, address, size, &extent));
    const uint8_t *ignored; /* viewing reads ahead, which saves requests */
    if (source_is_remote(source)) TRY(source_view(source, extent, &ignored, file->err));
    void *bytes = buffer_extend(out, size);
    return bytes ? source_read(source, extent, bytes, file->err) : error_nomem(file->err);
}

typedef struct {
    const File *file;
    const Structure *structure;
} Request;

static Status load_structure(const void *context, Buffer *out, Error *err) {
    (void)err;
    const File *file = ((const Request *)context)->file;
    const Structure *structure = ((const Request *)context)->structure;
    TRY(file_copy(file, structure->what, structure->address, structure->size, out));
    if (!structure->has_sum) return ST_OK;
    Sum sum;
    size_t size = out->size - SUM_SIZE;
    sum_set(&sum, structure->what, (Bytes){out->data, size}, out->data + size);
    return check_sums(file, &sum, 1);
}

Status file_read_ahead(File *file, uint64_t size) {
    Bytes *start = &file->opening->start;
    size = MIN(MIN(size, MAX_READ_AHEAD), file->super.size);
    if (size <= start->size || file->opening->is_sparse || source_is_remote(file->reader->source))
        return ST_OK;
    TRY(source_view(file->reader->source, (Extent){file->super.base, size}, &start->data,
                    file->err));
    start->size = size;
    return ST_OK;
}

static Status view(const File *file, const Structure *structure, const uint8_t **out) {
    Bytes start = file->opening->start;
    if (structure->address < start.size && structure->size <= start.size - structure->address) {
        *out = start.data + structure->address;
        return ST_OK;
    }
    Extent extent;
    TRY(file_extent(file, structure->what, structure->address, structure->size, &extent));
    uint64_t window = file->opening->is_sparse ? SPARSE_WINDOW : 0;
    return source_view_near(file->reader->source, extent, window, out, file->err);
}

Status file_get(File *file, const Structure *structure, Cursor *out) {
    size_t trailer = structure->has_sum ? SUM_SIZE : 0;
    if (structure->size < trailer) return file_damaged(file, structure->what);
    Bytes bytes;
    if (file->opening) {
        TRY(file_spend(file, MAX(structure->size, 32)));
        TRY(view(file, structure, &bytes.data));
        if (trailer)
            TRY(file_queue_sum(file, structure->what,
                               (Bytes){bytes.data, structure->size - trailer},
                               bytes.data + structure->size - trailer));
    } else {
        const uint64_t key[] = {file->super.dataset_id, structure->address, structure->size,
                                trailer};
        TRY(reader_block(file->reader, (Bytes){(const uint8_t *)key, sizeof key}, load_structure,
                         &(Request){file, structure}, &bytes, file->err));
    }
    cursor_point(out, (Bytes){bytes.data, structure->size - trailer});
    if (!structure->signature || take_signature(out, structure->signature)) return ST_OK;
    return file_damaged(file, structure->what);
}
