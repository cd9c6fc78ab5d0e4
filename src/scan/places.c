#include "scan/places.h"

enum { MOST_KEPT_BYTES = 128 << 20 };

typedef uint64_t Name[2 + 2 * MAX_RANK];

bool place_repeats(const Block *block, Axes axes) {
    const Part *part = block->part;
    if (part->ragged || !is_map(axes, axes_cells(&block->box, axes))) return false;
    for (size_t d = 0; d < part->grid.rank; d++)
        if (part->used_axes & ~axes & AXIS(d) && part->cuts[d].count > 1) return true;
    return false;
}

/* Gives its size. */
static size_t write_name(const Box *box, Place place, Name name) {
    size_t count = 0;
    name[count++] = (uintptr_t)place.subject;
    name[count++] = place.version;
    for (size_t d = 0; d < box->rank; d++) {
        if (!(place.axes & AXIS(d))) continue;
        name[count++] = box->start[d];
        name[count++] = box->count[d];
    }
    return count * sizeof *name;
}

bool place_recall(const Block *block, Place place, Values *out) {
    Name name;
    size_t size = write_name(&block->box, place, name);
    pthread_mutex_lock(&block->part->lock);
    const Values *kept = map_get(&block->part->places, name, size);
    pthread_mutex_unlock(&block->part->lock);
    if (kept) *out = *kept;
    return kept;
}

/* NULL when out of memory. */
static Values *keep(Part *part, Values values, size_t bytes) {
    part->place_bytes += bytes + sizeof values;
    if (bytes && !(values.data = arena_copy(&part->arena, values.data, bytes))) return NULL;
    if (bytes && values.valid &&
        !(values.valid = arena_copy(&part->arena, values.valid, values.count)))
        return NULL;
    return arena_copy(&part->arena, &values, sizeof values);
}

void place_keep(const Block *block, Place place, Values values, bool is_lasting) {
    Part *part = block->part;
    Name name;
    size_t size = write_name(&block->box, place, name);
    size_t bytes = is_lasting ? 0 : values.count * type_size(values.type);
    size_t room =
        MIN(MOST_KEPT_BYTES, (part->plan->collection->options.settings->vm_memory_size << 20) / 64);
    pthread_mutex_lock(&part->lock);
    MapSlot *slot =
        part->place_bytes + bytes <= room ? map_put(&part->places, &part->arena, name, size) : NULL;
    if (slot && !slot->value) slot->value = keep(part, values, bytes);
    pthread_mutex_unlock(&part->lock);
}
