#include "format/axes.h"

#include <inttypes.h>

uint32_t axes_find(const Axes *axes, const void *key, size_t size) {
    return (uint32_t)(uintptr_t)map_get(&axes->known, key, size) - 1;
}

Status axes_alias(Axes *axes, const void *key, size_t size, Error *err) {
    MapSlot *slot = map_put(&axes->known, axes->scratch, key, size);
    if (!slot) return error_nomem(err);
    if (!slot->value) slot->value = (void *)(uintptr_t)axes->dataset->dimension_count;
    return ST_OK;
}

Status axes_add(Axes *axes, Dimension dimension, const void *key, size_t size, Error *err) {
    Dataset *dataset = axes->dataset;
    Dimension *all =
        arena_grow(&dataset->arena, dataset->dimensions, dataset->dimension_count, sizeof *all);
    if (!all || !dimension.name) return error_nomem(err);
    all[dataset->dimension_count++] = dimension;
    dataset->dimensions = all;
    return axes_alias(axes, key, size, err);
}

static bool is_among(uint32_t dimension, const uint32_t *dimensions, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (dimensions[i] == dimension) return true;
    return false;
}

Status axes_name(Axes *axes, const void *group, uint64_t length, bool is_unlimited,
                 uint32_t *dimensions, size_t axis, Error *err) {
    struct {
        const void *group;
        uint64_t length, is_unlimited, repeat;
    } key = {length && !is_unlimited ? NULL : group, length, is_unlimited, 0};
    while (is_among(dimensions[axis] = axes_find(axes, &key, sizeof key), dimensions, axis)) {
        key.group = group;
        key.repeat++;
    }
    if (dimensions[axis] != NO_DIMENSION) return ST_OK;
    Arena *arena = &axes->dataset->arena;
    dimensions[axis] = (uint32_t)axes->dataset->dimension_count;
    const char *name = key.group ? arena_printf(arena, "phony_dim_%" PRIu32, dimensions[axis])
                                 : arena_printf(arena, "phony_len_%" PRIu64, length);
    return axes_add(axes, (Dimension){.name = name, .length = length}, &key, sizeof key, err);
}
