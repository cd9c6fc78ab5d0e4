/* segment.h: the index's files on disk. A segment holds the records of one folder and format,
 * sorted by name, in blocks that load separately. docs/file-index.md gives the bytes.
 * Whatever is missing, damaged or of another version reads as absent. */
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "codec/codec.h"

/* Raise it when the layout changes, and when a reader would describe the same file differently. */
enum { INDEX_VERSION = 1 };

typedef enum {
    RECORD_ANALYZED,
    RECORD_UNUSED,    /* analyzed, but slower to check for changes than to open */
    RECORD_FAILED,    /* the payload is the message */
    RECORD_UNREACHED, /* failed for a cause that may pass, so it is tried again */
} RecordState;

typedef struct {
    uint8_t bytes[16];
} SchemaId;

/* Stored as it is. Lengths, payload and name follow, then padding to 8 bytes. */
typedef struct {
    uint64_t version, size;
    int64_t rows;
    SchemaId schema;
    uint32_t dimension_count, payload_size, epoch;
    uint16_t name_size; /* with its NUL */
    uint16_t state;
} Record;

static inline const uint64_t *record_lengths(const Record *record) {
    return (const uint64_t *)(record + 1);
}

static inline Bytes record_payload(const Record *record) {
    return (Bytes){(const uint8_t *)(record_lengths(record) + record->dimension_count),
                   record->payload_size};
}

static inline const char *record_name(const Record *record) {
    return (const char *)record_payload(record).data + record->payload_size;
}

/* Sets the sizes of `head` and copies it and the rest. NULL when out of memory. */
Record *record_create(Arena *arena, Record head, const uint64_t *lengths, Bytes payload,
                      const char *name);
/* The next record of a block; NULL at its end. */
const Record *record_next(Cursor *block);

typedef struct {
    const char *location; /* the folder's absolute path or URL, ending in '/' */
    const char *format;
    uint32_t variant; /* the settings that shaped the records */
} SegmentKey;

typedef struct {
    char text[24];
} SegmentName;

SegmentName segment_name(const SegmentKey *key);

typedef struct {
    uint64_t offset;
    uint32_t size, checksum;
    const char *first; /* the name of its first record */
} SegmentBlock;

typedef struct {
    SegmentKey key;
    uint64_t record_count;
    SegmentBlock *blocks;
    size_t block_count;
    int file;
    Bytes start; /* the file's first bytes, which are all of a small one */
    Arena arena;
} Segment;

/* `folder` is the index's own, open. Close the segment whether or not this succeeds. */
bool segment_open(int folder, const char *name, Segment *out);
bool segment_find(int folder, const SegmentKey *key, Segment *out);
void segment_close(Segment *segment);
/* Reads a block into `memory`, which is aligned to 8. A damaged one gives no records. Thread-safe.
 */
Cursor segment_read(const Segment *segment, size_t block, void *memory);

/* Writers hold the folder's lock. No records remove the segment. */
Status segment_write(int folder, const SegmentKey *key, const Record *const *records, size_t count,
                     Error *err);

SchemaId schema_id(Bytes encoded);
/* False if it is absent. */
bool schema_file_read(int folder, SchemaId id, Arena *arena, Bytes *out);
Status schema_file_write(int folder, SchemaId id, Bytes encoded, Error *err);
/* Whether a file in the index's folder is a segment, or the schema `id`. */
bool name_is_segment(const char *name);
bool name_is_schema(const char *name, SchemaId *id);
