#include "array/summary.h"

#include <math.h>

#include "base/cursor.h"

Status summary_of(SchemaSet *set, const Dataset *dataset, const Wanted *wanted, Arena *arena,
                  Summary *out, Error *err) {
    const Schema *schema;
    TRY(schema_of(set, dataset, wanted, &schema, err));
    uint64_t *lengths = arena_alloc(arena, schema->dimension_count, sizeof *lengths);
    if (!lengths) return error_nomem(err);
    for (size_t d = 0; d < schema->dimension_count; d++)
        lengths[d] = dataset->dimensions[schema->dimensions[d].origin].length;
    *out = (Summary){.schema = schema, .lengths = lengths};
    return ST_OK;
}

/* Gives the least and the greatest valid cell; `first` is the position of a valid one. Each lane
 * keeps its own, since the compiler may not reorder comparisons of floats. */
enum { LANES = 64 };
#define DEFINE_EXTREMES(tag, T)                                                              \
    KERNEL static void extremes_##tag(const Values *values, size_t first, void *out) {       \
        const T *cells = values->data, stand_in = cells[first];                              \
        const uint8_t *valid = values->valid;                                                \
        T low[LANES], high[LANES];                                                           \
        size_t lanes = MIN(values->count - first, (size_t)LANES);                            \
        for (size_t i = 0; i < LANES; i++) low[i] = high[i] = stand_in;                      \
        for (size_t at = first; at < values->count; at += LANES) {                           \
            for (size_t i = 0, run = MIN(values->count - at, (size_t)LANES); i < run; i++) { \
                T cell = cells[at + i];                                                      \
                if (valid) cell = valid[at + i] ? cell : stand_in;                           \
                low[i] = MIN(low[i], cell);                                                  \
                high[i] = MAX(high[i], cell);                                                \
            }                                                                                \
        }                                                                                    \
        for (size_t i = 1; i < lanes; i++) {                                                 \
            low[0] = MIN(low[0], low[i]);                                                    \
            high[0] = MAX(high[0], high[i]);                                                 \
        }                                                                                    \
        memcpy(out, (T[]){low[0], high[0]}, 2 * sizeof(T));                                  \
    }
NUMERIC_TYPES(DEFINE_EXTREMES)

static void include_cell(Range *range, Type type, Scalar cell) {
    if (!range->has_value || scalar_compare(type, cell, range->min) < 0) range->min = cell;
    if (!range->has_value || scalar_compare(type, cell, range->max) > 0) range->max = cell;
    range->has_value = true;
}

void range_include(Range *range, const Values *values) {
#define EXTREMES_ROW(tag, T) [TYPE_##tag] = extremes_##tag,
    static void (*const extremes[TYPE_COUNT])(const Values *, size_t,
                                              void *) = {[TYPE_BOOL] = extremes_U8,
                                                         [TYPE_TIME] = extremes_I64,
                                                         [TYPE_TIME_NS] = extremes_I64,
                                                         NUMERIC_TYPES(EXTREMES_ROW)};
    const uint8_t *valid = values->valid, *first = valid ? memchr(valid, 1, values->count) : NULL;
    range->has_null |= valid && memchr(valid, 0, values->count);
    if (!values->count || (valid && !first)) return;
    Scalar ends;
    Values candidates = *values;
    if (extremes[values->type]) {
        extremes[values->type](values, valid ? (size_t)(first - valid) : 0, &ends);
        candidates = (Values){values->type, 2, &ends, NULL};
    }
    for (size_t i = 0; i < candidates.count; i++)
        if (!candidates.valid || candidates.valid[i])
            include_cell(range, values->type, values_get(&candidates, i));
}

/* A range is stored as: field (4 bytes), flags, the sizes of min and max (1 each), min, max.
 * A number takes 8 bytes. A max that equals min is left out. */
enum { HAS_NULL = 1, HAS_VALUE = 2, IS_CONSTANT = 4, LONGEST_BOUND = UINT8_MAX };

static size_t bound_size(Type type, const Scalar *bound) {
    return type_is_text(type) ? bound->text.size : sizeof bound->u;
}

static const void *bound_bytes(Type type, const Scalar *bound) {
    return type_is_text(type) ? (const void *)text_data(&bound->text) : &bound->u;
}

void range_append(Buffer *ranges, const Schema *schema, size_t field, const Range *range) {
    Type type = schema->fields[field].type;
    bool is_constant = range->has_value && !scalar_compare(type, range->min, range->max);
    size_t min_size = range->has_value ? bound_size(type, &range->min) : 0;
    size_t max_size = range->has_value && !is_constant ? bound_size(type, &range->max) : 0;
    if (MAX(min_size, max_size) > LONGEST_BOUND) return;
    int flags =
        range->has_null * HAS_NULL | range->has_value * HAS_VALUE | is_constant * IS_CONSTANT;
    buffer_le(ranges, field, 4);
    buffer_append(ranges, (uint8_t[]){(uint8_t)flags, (uint8_t)min_size, (uint8_t)max_size}, 3);
    if (min_size) buffer_append(ranges, bound_bytes(type, &range->min), min_size);
    if (max_size) buffer_append(ranges, bound_bytes(type, &range->max), max_size);
}

static bool take_bound(Cursor *c, Type type, size_t size, Scalar *out) {
    const char *bytes = (const char *)cursor_take(c, size);
    if (!bytes || (!type_is_text(type) && size != sizeof out->u)) return false;
    if (type_is_text(type))
        out->text = text_borrow(bytes, (uint32_t)size);
    else
        memcpy(&out->u, bytes, size);
    return !type_is_float(type) || !isnan(out->f);
}

bool summary_range(const Summary *summary, size_t field, Range *out) {
    for (Cursor c = cursor_over(summary->ranges.data, summary->ranges.size); c.left;) {
        uint64_t position = cursor_le(&c, 4), flags = cursor_le(&c, 1);
        size_t min_size = cursor_le(&c, 1), max_size = cursor_le(&c, 1);
        Cursor bounds = cursor_split(&c, min_size + max_size);
        if (c.failed || position > field) return false;
        if (position < field) continue;
        Type type = summary->schema->fields[field].type;
        *out = (Range){.has_null = flags & HAS_NULL, .has_value = flags & HAS_VALUE};
        if (!out->has_value) return true;
        if (!take_bound(&bounds, type, min_size, &out->min)) return false;
        out->max = out->min;
        return flags & IS_CONSTANT || take_bound(&bounds, type, max_size, &out->max);
    }
    return false;
}
