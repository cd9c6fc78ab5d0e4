/* leaders.h: for ORDER BY ... LIMIT, dropping the rows that enough others are known to beat. */
#pragma once

#include "scan/block.h"

/* Which rows a query wants: the `count` with the greatest key. */
typedef struct Contest {
    const Formula *key;      /* gives integers */
    const uint32_t *columns; /* its inputs, which the scan must deliver */
    size_t column_count, count;
    bool nulls_lead;
    bool keeps_ties; /* something else decides among equal keys */
} Contest;

typedef struct Leaders Leaders;

/* Dies with the arena; NULL when out of memory. */
Leaders *leaders_create(const Contest *contest, Arena *arena);
/* Narrows the mask of a block that has been filtered in full. Thread-safe. */
Status leaders_narrow(Leaders *leaders, Block *block, Error *err);
