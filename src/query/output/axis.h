/* axis.h: the sorted distinct values of a column that is to be a coordinate. */
#pragma once

#include "array/type.h"
#include "base/buffer.h"

/* Values are held as keys: unsigned numbers in the same order, whatever the type. */
typedef struct {
    Buffer keys; /* distinct and sorted up to `length`, then newcomers */
    size_t length;
    size_t last; /* where the last key was found */
} Axis;

/* Numbers as keys, and one key back. Clears `kept` for NULL and NaN, which have no place. */
void axis_make_keys(const Values *values, uint64_t *restrict keys, uint8_t *restrict kept);
void axis_store_key(uint64_t key, Type type, void *cell);

/* A key may not be found until the next axis_sort. The caller checks the buffer. */
void axis_add(Axis *axis, uint64_t key);
void axis_sort(Axis *axis);
/* Sets axis->last if it is there. */
bool axis_find(Axis *axis, uint64_t key);
/* The same for the first of several keys, which must follow each other on the axis. */
bool axis_find_all(Axis *axis, const uint64_t *keys, size_t count);
