#include "engine/arrow_vectors.h"

#include "array/type.h"
#include "base/clock.h"
#include "codec/codec.h"

enum { MAX_DECIMAL_DIGITS = 38, MAX_LIST_ITEMS = 1 << 27, NO_ROW = -1 };
enum { UNIT_SECOND, UNIT_MILLI, UNIT_MICRO, UNIT_NANO };

#define MICROS_PER_DAY (SECONDS_PER_DAY * MICROS_PER_SECOND)

static bool is_supported(const IpcField *field) {
    const int32_t *decimal = field->type.fields;
    if (field->type.tag == ARROW_STRUCT || field->type.tag == ARROW_UNION)
        return field->schema.n_children;
    return field->type.tag != ARROW_DECIMAL ||
           (decimal[0] >= 1 && decimal[0] <= MAX_DECIMAL_DIGITS && decimal[1] >= 0 &&
            decimal[1] <= decimal[0]);
}

static duckdb_type scalar_type(const ArrowType *type) {
    static const duckdb_type integers[2][4] = {
        {DUCKDB_TYPE_UTINYINT, DUCKDB_TYPE_USMALLINT, DUCKDB_TYPE_UINTEGER, DUCKDB_TYPE_UBIGINT},
        {DUCKDB_TYPE_TINYINT, DUCKDB_TYPE_SMALLINT, DUCKDB_TYPE_INTEGER, DUCKDB_TYPE_BIGINT}};
    static const duckdb_type timestamps[] = {DUCKDB_TYPE_TIMESTAMP_S, DUCKDB_TYPE_TIMESTAMP_MS,
                                             DUCKDB_TYPE_TIMESTAMP, DUCKDB_TYPE_TIMESTAMP_NS};
    switch (type->tag) {
    case ARROW_BOOL: return DUCKDB_TYPE_BOOLEAN;
    case ARROW_INT: return integers[type->fields[1]][__builtin_ctz((unsigned)type->width)];
    case ARROW_FLOAT: return type->width == 8 ? DUCKDB_TYPE_DOUBLE : DUCKDB_TYPE_FLOAT;
    case ARROW_DATE: return DUCKDB_TYPE_DATE;
    case ARROW_TIME: return type->fields[0] == UNIT_NANO ? DUCKDB_TYPE_TIME_NS : DUCKDB_TYPE_TIME;
    case ARROW_TIMESTAMP:
        return *type->rest ? DUCKDB_TYPE_TIMESTAMP_TZ : timestamps[type->fields[0]];
    case ARROW_DURATION:
    case ARROW_INTERVAL: return DUCKDB_TYPE_INTERVAL;
    case ARROW_UTF8:
    case ARROW_LARGE_UTF8:
    case ARROW_UTF8_VIEW: return DUCKDB_TYPE_VARCHAR;
    case ARROW_NULL: return DUCKDB_TYPE_INTEGER;
    default: return DUCKDB_TYPE_BLOB;
    }
}

static duckdb_logical_type nested_type(const IpcField *field) {
    const IpcField *parent = field->type.tag == ARROW_MAP ? ipc_child(field, 0) : field;
    size_t count = (size_t)parent->schema.n_children, made = 0;
    Arena arena = {0};
    duckdb_logical_type type = NULL, *members = ARENA_NEW(&arena, duckdb_logical_type, count);
    const char **names = ARENA_NEW(&arena, const char *, count);
    for (; members && names && made < count; made++) {
        const IpcField *child = ipc_child(parent, (int64_t)made);
        names[made] =
            *child->schema.name ? child->schema.name : arena_printf(&arena, "field%zu", made);
        if (!names[made] || !(members[made] = arrow_logical_type(child))) break;
    }
    if (made == count)
        type = field->type.tag == ARROW_STRUCT  ? duckdb_create_struct_type(members, names, count)
               : field->type.tag == ARROW_UNION ? duckdb_create_union_type(members, names, count)
               : field->type.tag == ARROW_MAP   ? duckdb_create_map_type(members[0], members[1])
                                                : duckdb_create_list_type(members[0]);
    while (made) duckdb_destroy_logical_type(&members[--made]);
    arena_free(&arena);
    return type;
}

duckdb_logical_type arrow_logical_type(const IpcField *field) {
    const ArrowType *type = &field->type;
    if (field->schema.dictionary) return arrow_logical_type(ipc_field(field->schema.dictionary));
    if (type->tag == ARROW_RUN_END) return arrow_logical_type(ipc_child(field, 1));
    if (field->schema.n_children) return nested_type(field);
    if (type->tag == ARROW_DECIMAL && is_supported(field))
        return duckdb_create_decimal_type((uint8_t)type->fields[0], (uint8_t)type->fields[1]);
    return duckdb_create_logical_type(scalar_type(type));
}

bool arrow_is_native(const IpcField *field) {
    const ArrowType *type = &field->type;
    if (field->schema.dictionary) return false;
    if (type->tag == ARROW_TIMESTAMP) return !*type->rest || type->fields[0] == UNIT_MICRO;
    return type->tag == ARROW_INT || (type->tag == ARROW_FLOAT && type->width > 2) ||
           (type->tag == ARROW_DATE && type->width == 4);
}

/* Some rows of an array, in any order, on their way into a vector. NO_ROW stands for NULL. */
typedef struct {
    const IpcField *field;
    const ArrowArray *array;
    int32_t *rows; /* a step may change them */
    size_t count;
    duckdb_vector vector;
    Arena *scratch;
} Gather;

#define FOR_VALID_ROWS(g, i, row)                          \
    for (int64_t i = 0, row; i < (int64_t)(g)->count; i++) \
        if ((row = (g)->rows[i]) != NO_ROW)

static Status gather(Gather g, Error *err);

/* A dictionary that a stream has left out has no children. */
static Gather of_child(const Gather *g, int64_t child, int32_t *rows, size_t count,
                       duckdb_vector vector) {
    const ArrowArray *array = g->array->children ? g->array->children[child] : g->array;
    return (Gather){ipc_child(g->field, child), array, rows, count, vector, g->scratch};
}

static void mark_nulls(const Gather *g) {
    uint64_t *valid = NULL;
    for (size_t i = 0; i < g->count; i++) {
        if (g->rows[i] != NO_ROW) continue;
        if (!valid) duckdb_vector_ensure_validity_writable(g->vector);
        if (!valid) valid = duckdb_vector_get_validity(g->vector);
        valid[i / 64] &= ~(UINT64_C(1) << i % 64);
    }
}

static Status gather_text(const Gather *g, Text *out, Error *err) {
    const ArrowType *type = &g->field->type;
    const ArrowArray *array = g->array;
    memset(out, 0, g->count * sizeof *out);
    FOR_VALID_ROWS(g, i, row) {
        const char *bytes = (const char *)array->buffers[1] + row * type->width;
        int64_t size = type->width;
        if (type->layout == LAYOUT_VIEW) {
            size = ((const ArrowView *)bytes)->size;
            bytes = view_bytes(array, (const ArrowView *)bytes);
        } else if (type->layout == LAYOUT_BYTES) {
            int64_t start = offset_get(bytes, type->width, 0);
            size = offset_get(bytes, type->width, 1) - start;
            bytes = (const char *)array->buffers[2] + start;
        }
        if (size > UINT32_MAX) return error_set(err, ST_LIMIT, "a value of more than 4 GiB");
        out[i] = text_borrow(bytes, (uint32_t)size);
    }
    return ST_OK;
}

static bool gather_decimals(const Gather *g, char *out) {
    int32_t digits = g->field->type.fields[0];
    size_t width = (size_t)g->field->type.width, size = digits <= 4    ? 2
                                                        : digits <= 9  ? 4
                                                        : digits <= 18 ? 8
                                                                       : 16;
    __int128_t limit = 1;
    while (digits--) limit *= 10;
    FOR_VALID_ROWS(g, i, row) {
        const int8_t *bytes = (const int8_t *)g->array->buffers[1] + (size_t)row * width;
        __int128_t halves[2];
        memcpy(memset(halves, bytes[width - 1] < 0 ? -1 : 0, sizeof halves), bytes, width);
        if (halves[1] != -(halves[0] < 0) || halves[0] <= -limit || halves[0] >= limit)
            return false;
        memcpy(out + (size_t)i * size, halves, size);
    }
    return true;
}

static __int128_t to_micros(int64_t value, int32_t unit) {
    if (unit == UNIT_NANO) return floor_div(value, 1000);
    return (__int128_t)value * (unit == UNIT_SECOND  ? MICROS_PER_SECOND
                                : unit == UNIT_MILLI ? 1000
                                                     : 1);
}

static duckdb_interval interval_at(const int32_t *parts, int32_t width) {
    if (width == 4) return (duckdb_interval){parts[0], 0, 0};
    if (width == 8) return (duckdb_interval){0, parts[0], (int64_t)parts[1] * 1000};
    return (duckdb_interval){parts[0], parts[1], offset_get(parts, 8, 1) / 1000};
}

/* False if a value lies outside the engine's range. */
static bool gather_times(const Gather *g, void *out) {
    const ArrowType *type = &g->field->type;
    FOR_VALID_ROWS(g, i, row) {
        const void *cell = (const char *)g->array->buffers[1] + row * type->width;
        if (type->tag == ARROW_INTERVAL) {
            ((duckdb_interval *)out)[i] = interval_at(cell, type->width);
            continue;
        }
        int64_t value = offset_get(cell, type->width, 0);
        __int128_t micros = to_micros(value, type->fields[0]);
        if (micros != (int64_t)micros) return false;
        if (type->tag == ARROW_TIME && (micros < 0 || micros > MICROS_PER_DAY)) return false;
        if (type->tag == ARROW_DURATION)
            ((duckdb_interval *)out)[i] = (duckdb_interval){0, 0, (int64_t)micros};
        else if (type->tag == ARROW_DATE)
            ((int32_t *)out)[i] = (int32_t)floor_div((int64_t)micros, MICROS_PER_DAY);
        else
            ((int64_t *)out)[i] =
                type->tag == ARROW_TIME && type->fields[0] == UNIT_NANO ? value : (int64_t)micros;
    }
    return true;
}

#define GATHER_AS(T) FOR_VALID_ROWS(g, i, row)((T *)out)[i] = ((const T *)g->array->buffers[1])[row]

static Status gather_scalars(const Gather *g, Error *err) {
    const ArrowType *type = &g->field->type;
    void *out = duckdb_vector_get_data(g->vector);
    if (arrow_is_native(g->field)) {
        if (type->width == 1) GATHER_AS(uint8_t);
        if (type->width == 2) GATHER_AS(uint16_t);
        if (type->width == 4) GATHER_AS(uint32_t);
        if (type->width == 8) GATHER_AS(uint64_t);
    } else if (type->tag == ARROW_BOOL) {
        FOR_VALID_ROWS(g, i, row)((bool *)out)[i] = bit_get(g->array->buffers[1], row);
    } else if (type->tag == ARROW_FLOAT) {
        FOR_VALID_ROWS(g, i, row)
        widen_halves((const uint16_t *)g->array->buffers[1] + row, 1, (float *)out + i);
    } else if (type->layout != LAYOUT_FIXED || type->tag == ARROW_FIXED_BINARY) {
        return gather_text(g, out, err);
    } else if (!(type->tag == ARROW_DECIMAL ? gather_decimals(g, out) : gather_times(g, out))) {
        return error_set(err, ST_UNSUPPORTED,
                         "a value is outside the range that SQL has for its type");
    }
    return ST_OK;
}

static duckdb_list_entry items_of(const Gather *g, int64_t row) {
    const ArrowType *type = &g->field->type;
    if (type->layout == LAYOUT_FIXED_LIST)
        return (duckdb_list_entry){(uint64_t)(row * type->width), (uint64_t)type->width};
    int64_t start = offset_get(g->array->buffers[1], type->width, row);
    int64_t count = type->layout == LAYOUT_LIST
                        ? offset_get(g->array->buffers[1], type->width, row + 1) - start
                        : offset_get(g->array->buffers[2], type->width, row);
    return (duckdb_list_entry){(uint64_t)start, (uint64_t)count};
}

static Status gather_lists(const Gather *g, Error *err) {
    duckdb_list_entry *lists =
        memset(duckdb_vector_get_data(g->vector), 0, g->count * sizeof *lists);
    uint64_t total = 0;
    FOR_VALID_ROWS(g, i, row) {
        lists[i] = (duckdb_list_entry){total, items_of(g, row).length};
        if ((total += lists[i].length) > MAX_LIST_ITEMS)
            return error_set(err, ST_LIMIT, "more than %d list items in a few rows",
                             MAX_LIST_ITEMS);
    }
    int32_t *items = arena_alloc(g->scratch, total, sizeof *items);
    if (!items || duckdb_list_vector_reserve(g->vector, total)) return error_nomem(err);
    FOR_VALID_ROWS(g, i, row) {
        uint64_t start = items_of(g, row).offset;
        for (uint64_t k = 0; k < lists[i].length; k++)
            items[lists[i].offset + k] = (int32_t)(start + k);
    }
    duckdb_vector child = duckdb_list_vector_get_child(g->vector);
    duckdb_list_vector_set_size(g->vector, total);
    TRY(gather(of_child(g, 0, items, total, child), err));
    if (g->field->type.tag == ARROW_MAP &&
        duckdb_vector_get_validity(duckdb_struct_vector_get_child(child, 0)))
        return error_set(err, ST_CORRUPT, "a map has a null key");
    return ST_OK;
}

/* The engine's union is a struct with the member's number first, and NULL in the other members. */
static Status gather_members(const Gather *g, Error *err) {
    bool is_union = g->field->type.tag == ARROW_UNION,
         is_dense = g->field->type.layout == LAYOUT_DENSE_UNION;
    int32_t *rows = arena_alloc(g->scratch, g->count, sizeof *rows);
    uint8_t *tags = NULL;
    if (!rows) return error_nomem(err);
    if (is_union) {
        Gather tagged = *g;
        tags = duckdb_vector_get_data(tagged.vector = duckdb_struct_vector_get_child(g->vector, 0));
        mark_nulls(&tagged);
        FOR_VALID_ROWS(g, i, row)
        tags[i] = (uint8_t)g->field->child_of_id[((const int8_t *)g->array->buffers[0])[row]];
    }
    for (int64_t c = 0; c < g->field->schema.n_children; c++) {
        memset(rows, NO_ROW, g->count * sizeof *rows);
        FOR_VALID_ROWS(g, i, row)
        if (!is_union || tags[i] == c)
            rows[i] = (int32_t)(is_dense ? offset_get(g->array->buffers[1], 4, row) : row);
        TRY(gather(of_child(g, c, rows, g->count,
                            duckdb_struct_vector_get_child(g->vector, (idx_t)c + is_union)),
                   err));
    }
    return ST_OK;
}

static int32_t run_of(const Gather *g, int64_t row) {
    const ArrowArray *ends = g->array->children[0];
    int64_t low = 0, high = ends->length - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (integer_get(&ipc_child(g->field, 0)->type, ends, middle) <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return (int32_t)low;
}

static Status gather(Gather g, Error *err) {
    const ArrowType *type = &g.field->type;
    if (!is_supported(g.field))
        return error_set(
            err, ST_UNSUPPORTED,
            type->tag == ARROW_DECIMAL
                ? "decimals of more than 38 digits, or with a scale outside them, are not supported"
                : "a struct or union with no members is not supported");
    if (g.array->null_count || type->tag == ARROW_NULL) FOR_VALID_ROWS(&g, i, row)
    if (type->tag == ARROW_NULL || !row_is_valid(g.array, row)) g.rows[i] = NO_ROW;
    if (g.field->schema.dictionary) {
        FOR_VALID_ROWS(&g, i, row) g.rows[i] = (int32_t)integer_get(type, g.array, row);
        g.field = ipc_field(g.field->schema.dictionary);
        g.array = g.array->dictionary ? g.array->dictionary : g.array;
        return gather(g, err);
    }
    if (type->tag == ARROW_RUN_END) {
        FOR_VALID_ROWS(&g, i, row) g.rows[i] = run_of(&g, row);
        return gather(of_child(&g, 1, g.rows, g.count, g.vector), err);
    }
    mark_nulls(&g);
    if (type->tag == ARROW_NULL) return ST_OK;
    if (type->tag == ARROW_STRUCT || type->tag == ARROW_UNION) return gather_members(&g, err);
    return g.field->schema.n_children ? gather_lists(&g, err) : gather_scalars(&g, err);
}

Status arrow_fill_vector(const IpcField *field, const ArrowArray *array, size_t first, size_t count,
                         Arena *scratch, duckdb_vector vector, Error *err) {
    int32_t *rows = arena_alloc(scratch, count, sizeof *rows);
    if (!rows) return error_nomem(err);
    for (size_t i = 0; i < count; i++) rows[i] = (int32_t)(first + i);
    return gather((Gather){field, array, rows, count, vector, scratch}, err);
}
