/* layout.h: the numbers that the Beacon Binary Format fixes. Members are offsets within rkyv
 * structures. */
#pragma once

#include "array/type.h"

#define BBF_MAGIC "BBF1"
#define PRUNING_INDEX "pruning_index"
#define ENTRY_KEY "__entry_key"

enum { MAGIC_SIZE = 4, TRAILER_SIZE = 12, REF_SIZE = 16 };

/* Every structure is wrapped in a parcel, which the format calls a store. */
enum { PARCEL_RAW = 8, PARCEL_CODEC = 8, PARCEL_LEVEL = 12, PARCEL_DICTIONARY = 16 };
enum { PARCEL_PLAIN = 40, PARCEL_PACKED = 48, PARCEL_SIZE = 64 };

enum { FOOTER_SCHEMA = 16, FOOTER_COLUMNS = 48, FOOTER_INDEXES = 80, FOOTER_DELETED = 112 };
enum { FOOTER_ENTRIES = 128, FOOTER_SIZE = 144, ENTRY_SIZE = 32 };
enum { SCHEMA_ITEM_SIZE = 24, REF_ITEM_SIZE = 32 };
enum { COLUMN_GROUP_COUNT = 16, COLUMN_SIZE = 24 };
enum { GROUP_DIMENSIONS = 16, GROUP_SIZE = 32, DIMENSIONS_OPTION_SIZE = 32, DIMENSION_SIZE = 24 };
enum { BUFFER_VALUES = 8, BUFFER_LENGTH = 24, BUFFER_VALIDITY = 32, BUFFER_SIZE = 72 };
enum {
    NULL_LENGTH = 8,
    RUNS_VALUES = 32,
    STRING_OFFSETS = 24,
    STRING_LENGTH = 40,
    STRING_VALIDITY = 48
};
enum { INDEX_ENTRY_COUNT = 8, INDEX_COLUMNS = 16, INDEX_SIZE = 48 };
enum { STATS_NULLS, STATS_ROWS, STATS_MIN, STATS_MAX, STATS_BUFFERS, STATS_SIZE = 296 };

/* An item of a column's directory, as it is stored. */
typedef struct {
    uint64_t first, last; /* entries, both included */
    uint64_t offset, size;
} BbfGroup;

/* The tag of a buffer is its type's code plus one, or 0 for runs. */
enum { CODE_NULL, CODE_BOOL, CODE_U64 = 9, CODE_STRING = 16, CODE_BINARY, CODE_COUNT };

typedef struct {
    Type type;
    int64_t ticks_per_second; /* of a time */
} BbfType;

extern const BbfType bbf_types[CODE_COUNT];

uint8_t bbf_code(Type type);

/* Tells whether a column or its type has changed since an outline was written. */
uint64_t bbf_seal_column(uint64_t seal, const char *name, uint8_t code);
