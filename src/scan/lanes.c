#include "scan/lanes.h"

#include <stdlib.h>

/* A larger lane is not in its core's caches anyway. */
enum { MOST_LANE_BYTES = 32 << 20 };

struct Lane {
    Lane *next;
    Lanes *lanes;
    pthread_t thread;
    Map twins; /* by name; a twin's `next` is its shared row */
    Arena arena, cold;
};

Lane *lanes_own(Lanes *lanes) {
    pthread_mutex_lock(&lanes->lock);
    Lane *lane = lanes->first;
    while (lane && !pthread_equal(lane->thread, pthread_self())) lane = lane->next;
    if (!lane && (lane = malloc(sizeof *lane))) {
        *lane = (Lane){lanes->first, lanes, pthread_self(), .cold.is_sparse = true};
        lanes->first = lane;
    }
    pthread_mutex_unlock(&lanes->lock);
    return lane;
}

GroupRow *lane_find(const Lane *lane, Bytes name) {
    return map_get(&lane->twins, name.data, name.size);
}

void lane_add(Lane *lane, Bytes name, GroupRow *shared) {
    const Reduction *reduction = lane->lanes->reduction;
    size_t before = lane->arena.reserved + lane->cold.reserved;
    if (lane->arena.reserved > MOST_LANE_BYTES || lane->lanes->bytes > lane->lanes->most_bytes)
        return;
    GroupRow *twin = group_row_create(reduction, shared->size, &lane->arena, &lane->cold);
    MapSlot *slot = twin ? map_put(&lane->twins, &lane->arena, name.data, name.size) : NULL;
    lane->lanes->bytes += (int64_t)(lane->arena.reserved + lane->cold.reserved - before);
    if (!slot) return;
    group_row_clear(reduction, twin);
    twin->next = shared;
    slot->value = twin;
}

enum { SLOTS_IN_A_TASK = 512 };

/* No two twins of a lane have the same shared row. */
static Status merge_twins(void *context, size_t task, size_t thread, Error *err) {
    (void)thread, (void)err;
    const Lane *lane = context;
    const Reduction *reduction = lane->lanes->reduction;
    size_t first = task * SLOTS_IN_A_TASK, end = MIN(first + SLOTS_IN_A_TASK, lane->twins.capacity);
    for (const MapSlot *slot = lane->twins.slots + first; first++ < end; slot++) {
        GroupRow *twin = slot->key ? slot->value : NULL;
        if (!twin || !twin->common_rows) continue;
        for (size_t m = 0; m < reduction->measure_count; m++)
            statistics_merge(&reduction->measures[m], &twin->next->statistics[m], twin->size, NULL,
                             &twin->statistics[m], twin->size, 1);
        twin->next->common_rows += twin->common_rows;
    }
    return ST_OK;
}

Status lanes_merge(Lanes *lanes, Status outcome, Error *err) {
    for (Lane *lane; (lane = lanes->first); free(lane)) {
        lanes->first = lane->next;
        size_t tasks = (lane->twins.capacity + SLOTS_IN_A_TASK - 1) / SLOTS_IN_A_TASK;
        if (!outcome)
            outcome = pool_for(lanes->reduction->collection->pool, tasks, merge_twins, lane, err);
        map_free(&lane->twins);
        arena_free(&lane->arena);
        arena_free(&lane->cold);
    }
    lanes->bytes = 0;
    return outcome;
}
