/* file.h: the superblock, and checked access to the structures that it leads to.
 * Section numbers in this folder are those of the HDF5 File Format Specification 3.0. */
#pragma once

#include "array/dataset.h"
#include "base/cursor.h"
#include "format/hdf5/checksum.h"

#define NO_ADDRESS UINT64_MAX

enum { SIGNATURE_SIZE = 4, SUM_SIZE = 4 };

typedef struct {
    uint64_t dataset_id;
    uint64_t base; /* what addresses count from */
    uint64_t size; /* of the file, from there */
    uint64_t root, extension;
    size_t address_size, length_size;
} Superblock;

/* One thread's way into a file. */
typedef struct {
    Superblock super;
    Reader *reader;
    Error *err;
    uint64_t budget; /* bytes that may still be taken, which ends cycles and endless repeats */
    struct Opening *opening; /* NULL once the dataset is open */
} File;

/* What lives only while the dataset is being opened. */
typedef struct Opening {
    Arena scratch;
    bool is_sparse;                   /* few of the objects will be visited */
    Bytes start;                      /* of the file, as far as it was read ahead */
    Buffer sums;                      /* of Sum, not yet checked */
    const struct SharedHeaps *shared; /* read on first use */
} Opening;

/* NO_ADDRESS if the source has no superblock. */
Status superblock_find(Source *source, uint64_t *offset, Error *err);
/* Fills in file->super, but for the dataset's id, and sets the budget. */
Status superblock_read(File *file);

/* Records pass between functions as Bytes, which travel in registers. Copying a cursor that was
 * just written stalls the processor, and that took a third of the time of opening a file. */
static inline void cursor_point(Cursor *c, Bytes bytes) {
    c->at = bytes.data;
    c->left = bytes.size;
    c->failed = false;
}

static inline Cursor cursor_of(Bytes bytes) {
    return cursor_over(bytes.data, bytes.size);
}

/* Empty on failure. */
static inline Bytes take_bytes(Cursor *c, uint64_t size) {
    const uint8_t *bytes = cursor_take(c, size);
    return (Bytes){bytes, c->failed ? 0 : size};
}

static inline Bytes take_rest(Cursor *c) {
    return take_bytes(c, c->left);
}

/* As cursor_le, for a width that the file chooses. */
static inline uint64_t take_number(Cursor *c, size_t width) {
    uint64_t value = 0;
    c->failed |= width > sizeof value;
    for (Bytes bytes = take_bytes(c, width); bytes.size;)
        value = value << 8 | bytes.data[--bytes.size];
    return value;
}

static inline uint64_t take_sized(Cursor *c, size_t size) {
    if (size == 8) return cursor_le(c, 8); /* the usual size, as one load */
    uint64_t value = take_number(c, size);
    return value == (UINT64_C(1) << 8 * size) - 1 ? UINT64_MAX : value;
}

static inline uint64_t take_address(const File *file, Cursor *c) {
    return take_sized(c, file->super.address_size);
}

static inline uint64_t take_length(const File *file, Cursor *c) {
    return file->super.length_size == 8 ? cursor_le(c, 8) : take_number(c, file->super.length_size);
}

static inline bool take_signature(Cursor *c, const char *signature) {
    const uint8_t *bytes = cursor_take(c, SIGNATURE_SIZE);
    return bytes && !memcmp(bytes, signature, SIGNATURE_SIZE);
}

/* Rounded down; 0 for 0. */
static inline unsigned log2_floor(uint64_t value) {
    return 63 - (unsigned)__builtin_clzll(value | 1);
}

/* The bytes that the format gives to a number up to `limit`. */
static inline size_t width_for(uint64_t limit) {
    return log2_floor(limit) / 8 + 1;
}

static inline size_t pad8(size_t size) {
    return (size + 7) & ~(size_t)7;
}

#define file_damaged(file, what) error_set((file)->err, ST_CORRUPT, "damaged %s", what)

/* A stretch of the file that holds one structure. */
typedef struct {
    const char *what; /* for messages */
    uint64_t address, size;
    const char *signature; /* if not NULL, it is checked and skipped */
    bool has_sum;          /* it ends in a checksum, which is checked and left out */
} Structure;

Status file_spend(File *file, uint64_t bytes);
/* Where the bytes lie in the source; an error if that is outside it. */
Status file_extent(const File *file, const char *what, uint64_t address, uint64_t size,
                   Extent *out);
/* While opening, *out lasts as long as the source, and its checksum waits for file_check_sums.
 * Afterwards it lasts until the next call, so that memory stays flat however large an index is. */
Status file_get(File *file, const Structure *structure, Cursor *out);
/* Appends the bytes to `out`. */
Status file_copy(const File *file, const char *what, uint64_t address, uint64_t size, Buffer *out);

/* The rest only while opening. */

/* Takes the start of a local file in one read. */
Status file_read_ahead(File *file, uint64_t size);
Status file_queue_sum(File *file, const char *what, Bytes bytes, const uint8_t *stored);
Status file_check_sums(File *file);

/* Takes back what was queued since opening->sums had this size. */
static inline void file_forget_sums(File *file, size_t size) {
    file->opening->sums.size = size;
}
