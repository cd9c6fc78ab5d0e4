/* attributes.h: the attributes in an array file's footer. */
#pragma once

#include "array/dataset.h"
#include "format/bundle/rkyv.h"

typedef struct {
    Archive *archive;
    Arena *arena;
    bool is_old;        /* footer 4 or 5 */
    const char **names; /* each string, as a key */
    Text *texts;        /* and as a value */
    size_t string_count;
    Values *values; /* which old footers keep in a pool too */
    size_t value_count;
    Items last_items; /* of the last array, which most repeat */
    Attributes last;
} AttributePool;

Status attribute_pool_open(Archive *archive, const uint8_t *root, bool is_old, Arena *arena,
                           AttributePool *out, Error *err);
/* Those of one array's record. They die with the arena. */
Status attribute_pool_take(AttributePool *pool, const uint8_t *record, Attributes *out, Error *err);

/* The directory layouts store a timestamp as RFC 3339 text. False when out of memory. */
bool attribute_revive_time(Values *values, Arena *arena);
