/* A three-way quicksort on eight bytes at a time. Paths share long prefixes, which it reads once
 * rather than in every comparison. */
#include "store/sort.h"

#include <stdlib.h>

typedef struct {
    uint64_t key; /* the bytes before `rest`, most significant first */
    const char *rest;
    const Entry *entry; /* NULL once it is found to be a repeat */
} Item;

static void load_keys(Item *items, size_t count) {
    for (Item *item = items; item < items + count; item++) {
        uint64_t key = 0;
        const char *at = item->rest;
        for (int shift = 56; shift >= 0 && *at; shift -= 8)
            key |= (uint64_t)(uint8_t)*at++ << shift;
        item->key = key;
        item->rest = at;
    }
}

/* Moves the keys below `bound` to the front, without a branch, and counts them. */
static size_t partition(Item *items, size_t count, uint64_t bound, bool or_equal) {
    size_t front = 0;
    for (size_t i = 0; i < count; i++) {
        Item item = items[i];
        items[i] = items[front];
        items[front] = item;
        front += (item.key < bound) | (or_equal & (item.key == bound));
    }
    return front;
}

static void sort_items(Item *items, size_t count, uint64_t seed) {
    while (count > 1) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        uint64_t pivot = items[(seed >> 24) % count].key;
        size_t below = partition(items, count, pivot, false);
        size_t equal = partition(items + below, count - below, pivot, true);
        sort_items(items, below, seed);
        if (equal > 1 && (pivot & 0xFF)) {
            load_keys(items + below, equal);
            sort_items(items + below, equal, seed);
        } else {
            for (size_t i = 1; i < equal; i++) items[below + i].entry = NULL;
        }
        items += below + equal;
        count -= below + equal;
    }
}

Status entries_sort(const Entry *items, size_t count, Arena *arena, EntryList *out, Error *err) {
    Entry *sorted = arena_alloc(arena, count, sizeof *sorted);
    Item *order = sorted ? calloc(count + 1, sizeof *order) : NULL;
    if (!order) return error_nomem(err);
    for (size_t i = 0; i < count; i++) order[i] = (Item){.rest = items[i].path, .entry = &items[i]};
    load_keys(order, count);
    sort_items(order, count, count);
    *out = (EntryList){sorted, 0};
    for (size_t i = 0; i < count; i++)
        if (order[i].entry) sorted[out->count++] = *order[i].entry;
    free(order);
    return ST_OK;
}
