#include "query/output/axis.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_UNSORTED = 4096 };

static const uint64_t SIGN = UINT64_C(1) << 63;

static uint64_t key_of_float(double value) {
    uint64_t bits;
    value += 0.0; /* the two zeros are one */
    memcpy(&bits, &value, sizeof bits);
    return bits & SIGN ? ~bits : bits | SIGN;
}

static double float_of_key(uint64_t key) {
    double value;
    memcpy(&value, &(uint64_t){key & SIGN ? key ^ SIGN : ~key}, sizeof value);
    return value;
}

KERNEL void axis_make_keys(const Values *values, uint64_t *restrict keys, uint8_t *restrict kept) {
    size_t count = values->count;
    uint64_t flip = values->type == TYPE_U64 ? 0 : SIGN;
    switch (values->type) {
#define INTEGER_CASE(tag, T)                                         \
    case TYPE_##tag:                                                 \
        for (size_t i = 0; i < count; i++)                           \
            keys[i] = (uint64_t)((const T *)values->data)[i] ^ flip; \
        break;
#define FLOAT_CASE(tag, T)                                                                       \
    case TYPE_##tag:                                                                             \
        for (size_t i = 0; i < count; i++) keys[i] = key_of_float(((const T *)values->data)[i]); \
        for (size_t i = 0; i < count; i++) kept[i] &= !isnan(((const T *)values->data)[i]);      \
        break;
        INTEGER_TYPES(INTEGER_CASE)
        FLOAT_TYPES(FLOAT_CASE)
    default: break;
    }
    for (size_t i = 0; values->valid && i < count; i++) kept[i] &= values->valid[i];
}

void axis_store_key(uint64_t key, Type type, void *cell) {
    if (type == TYPE_F32)
        *(float *)cell = (float)float_of_key(key);
    else if (type == TYPE_F64)
        *(double *)cell = float_of_key(key);
    else
        memcpy(cell, &(uint64_t){type == TYPE_U64 ? key : key ^ SIGN}, type_size(type));
}

static int compare_keys(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* Rows mostly walk along an axis, so the neighbours are tried first. */
bool axis_find(Axis *axis, uint64_t key) {
    const uint64_t *keys = (const uint64_t *)axis->keys.data;
    if (!axis->length) return false;
    if (keys[axis->last] == key) return true;
    size_t next = key > keys[axis->last] ? axis->last + 1 : axis->last - 1;
    const uint64_t *found = next < axis->length && keys[next] == key
                                ? keys + next
                                : bsearch(&key, keys, axis->length, sizeof key, compare_keys);
    if (found) axis->last = (size_t)(found - keys);
    return found;
}

bool axis_find_all(Axis *axis, const uint64_t *keys, size_t count) {
    return axis_find(axis, *keys) && count <= axis->length - axis->last &&
           !memcmp(keys, (const uint64_t *)axis->keys.data + axis->last, count * sizeof *keys);
}

void axis_sort(Axis *axis) {
    uint64_t *keys = (uint64_t *)axis->keys.data;
    size_t count = axis->keys.size / sizeof *keys;
    if (count) qsort(keys, count, sizeof *keys, compare_keys);
    axis->length = 0;
    for (size_t i = 0; i < count; i++)
        if (!i || keys[i] != keys[i - 1]) keys[axis->length++] = keys[i];
    axis->keys.size = axis->length * sizeof *keys;
}

void axis_add(Axis *axis, uint64_t key) {
    if (axis_find(axis, key)) return;
    buffer_append(&axis->keys, &key, sizeof key);
    if (axis->keys.size / sizeof key > 2 * axis->length + LEAST_UNSORTED) axis_sort(axis);
}
