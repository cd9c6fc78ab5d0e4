/* lanes.h: each thread's own twins of the rows of groups that it meets again and again. Adding to a
 * shared row would move that row and its lock between the cores' caches for every line. */
#pragma once

#include "scan/groups.h"

typedef struct Lane Lane;

/* Set the first three members. */
typedef struct {
    const Reduction *reduction;
    int64_t most_bytes; /* of all lanes; rows past it get no twin */
    pthread_mutex_t lock;
    Lane *first;
    atomic_int_fast64_t bytes;
} Lanes;

/* This thread's; NULL when out of memory. */
Lane *lanes_own(Lanes *lanes);
/* The twin of the row with this name, or NULL. It has no key columns and no `rows`. */
GroupRow *lane_find(const Lane *lane, Bytes name);
/* Makes one, if there is room. */
void lane_add(Lane *lane, Bytes name, GroupRow *shared);
/* Once no thread is adding: frees the lanes, after adding each twin to its row if `outcome` is
 * ST_OK. */
Status lanes_merge(Lanes *lanes, Status outcome, Error *err);
