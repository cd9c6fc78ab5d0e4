/* layout.h: the numbers that the Atlas format fixes. Members are offsets within rkyv structures. */
#pragma once

#include "array/type.h"
#include "base/buffer.h"

#define ATLAS_FILE "data.atlas"
#define ATLAS_MASK "deleted.mask"
#define ATLAS_MAGIC "ATLS"
#define ARRAY_FILE_MAGIC "ARRF"
/* The segment of a container that holds the attributes of datasets. */
#define DATASETS_SEGMENT "_datasets"

enum { CONTAINER_VERSION = 8, CONTAINER_HEADER = 8, CONTAINER_TRAILER = 16, FOOTER_ITEMS = 8 };
enum { NANOS_PER_MICRO = 1000 };
enum { FOOTER_VERSION = 6, ARRAY_FILE_TRAILER = 12, MAGIC_SIZE = 4 };

enum { ROOT_BLOCKS = 8, ROOT_STRINGS = 24, ROOT_ARRAYS = 40, ROOT_SIZE = 56 };
enum { BLOCK_OFFSET = 8, BLOCK_STORED = 16, BLOCK_PLAIN = 24, BLOCK_CODEC = 32, BLOCK_SIZE = 56 };
enum { CHUNK_BLOCK = 16, CHUNK_OFFSET = 20, CHUNK_LENGTH = 24, CHUNK_SIZE = 32 };
enum {
    ARRAY_DTYPE = 16,
    ARRAY_SHAPE = 40,
    ARRAY_DIMENSIONS = 56,
    ARRAY_CHUNK_SHAPE = 72,
    ARRAY_CHUNKS = 88,
    ARRAY_FILL = 104,
    ARRAY_ATTRIBUTES = 136,
    ARRAY_STATS = 152,
    ARRAY_SIZE = 256,
};
enum { STATS_MIN = 16, STATS_MAX = 48, STATS_NULLS = 80, STATS_ROWS = 88, STATS_SIZE = 96 };
enum { ATTRIBUTE_VALUE = 8, ATTRIBUTE_SIZE = 32, VALUE_SIZE = 24 };

/* Where footers 4 and 5 differ. */
enum { OLD_ROOT_ARRAYS = 24, OLD_ROOT_KEYS = 40, OLD_ROOT_VALUES = 56, OLD_ROOT_SIZE = 96 };
enum { OLD_DELETED = 136, OLD_INDEX_WIDTH = 144, OLD_ATTRIBUTES = 152, OLD_ARRAY_SIZE = 168 };

enum { FILL_BOOL, FILL_INT, FILL_UINT, FILL_FLOAT, FILL_STRING, FILL_TIME };
enum { BOUND_INT, BOUND_UINT, BOUND_FLOAT, BOUND_BYTES, BOUND_TIME };

/* Pharos's own: stored as it is, between a segment's ledger and its footer. */
typedef struct {
    uint32_t stored_size, size; /* of the ledger */
    uint32_t footer_checksum;
} LedgerMark;

/* The tags of types. Attributes have the first SCALAR_DTYPES, then a list of each. */
enum { SCALAR_DTYPES = 13, DTYPE_COUNT = 16 };

typedef struct {
    const char *name; /* NULL for lists */
    Type type;
    uint8_t fill, bound; /* the tags that suit it */
} Dtype;

extern const Dtype atlas_dtypes[DTYPE_COUNT];

uint8_t atlas_dtype_tag(Type stored);
/* Atlas has no attributes of times, so they go as their ticks or their text. */
uint8_t atlas_attribute_tag(const Values *values);

/* A name that Atlas accepts: with %XX for '/', '%', and a leading '_' or '.'. Like the next, it
 * lasts until `text` changes. */
const char *atlas_escape(const char *name, Buffer *text);
/* The key under which a dataset holds the attribute of a group. */
const char *atlas_group_key(const char *group, const char *key, Buffer *text);
void atlas_unescape(char *name);
