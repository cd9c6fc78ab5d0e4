#include "remote/cells.h"

#include <stdlib.h>

#include "array/type.h"

static size_t validity_size(size_t count) {
    return (count + 63) / 64 * 8;
}

static void add_offset(Cells *cells, size_t end) {
    ((int32_t *)cells->values)[++cells->count] = (int32_t)end;
}

Status cells_reserve(Cells *cells, size_t more, Error *err) {
    if (cells->count + more <= cells->capacity) return ST_OK;
    if (cells->count + more > INT32_MAX) return error_set(err, ST_LIMIT, "a list is too long");
    size_t capacity = MAX(cells->count + more, 2 * cells->capacity);
    size_t old_size = validity_size(cells->capacity), width = (size_t)cells->field->type.width;
    uint8_t *validity = realloc(cells->validity, validity_size(capacity));
    if (validity) cells->validity = validity;
    uint8_t *values = realloc(cells->values, (capacity + 1) * MAX(width, 1));
    if (values) cells->values = values;
    if (!validity || !values) return error_nomem(err);
    memset(validity + old_size, 0xff, validity_size(capacity) - old_size);
    if (!cells->capacity) memset(values, 0, width);
    cells->capacity = capacity;
    return ST_OK;
}

Status cells_init(Cells *cells, const IpcField *field, size_t capacity, Error *err) {
    cells->field = field;
    TRY(cells_reserve(cells, capacity, err));
    if (field->type.tag != ARROW_LIST) return ST_OK;
    if (!(cells->items = calloc(1, sizeof *cells->items))) return error_nomem(err);
    return cells_init(cells->items, ipc_child(field, 0), capacity, err);
}

void cells_free(Cells *cells) {
    if (cells->items) cells_free(cells->items);
    free(cells->items);
    free(cells->validity);
    free(cells->values);
    buffer_free(&cells->bytes);
}

void cells_clear(Cells *cells) {
    if (cells->array.null_count) memset(cells->validity, 0xff, validity_size(cells->count));
    cells->array.null_count = 0;
    cells->count = cells->bytes.size = 0;
    if (cells->items) cells_clear(cells->items);
}

ArrowArray *cells_array(Cells *cells) {
    cells->buffers[0] = cells->validity;
    cells->buffers[1] = cells->values;
    cells->buffers[2] = cells->bytes.data ? cells->bytes.data : cells->values;
    cells->child = cells->items ? cells_array(cells->items) : NULL;
    cells->array = (ArrowArray){.length = (int64_t)cells->count,
                                .null_count = cells->array.null_count,
                                .n_buffers = layout_buffer_count(cells->field->type.layout),
                                .n_children = cells->items != NULL,
                                .buffers = cells->buffers,
                                .children = cells->items ? &cells->child : NULL};
    return &cells->array;
}

void cells_add_null(Cells *cells) {
    static const __int128 zero;
    cells->validity[cells->count / 8] &= (uint8_t) ~(1U << cells->count % 8);
    cells->array.null_count++;
    switch (cells->field->type.layout) {
    case LAYOUT_BITS: cells_add_bool(cells, false); break;
    case LAYOUT_BYTES: add_offset(cells, cells->bytes.size); break;
    case LAYOUT_LIST: cells_add_list(cells); break;
    default: cells_add_fixed(cells, &zero, (size_t)cells->field->type.width);
    }
}

Status cells_add_bytes(Cells *cells, const void *bytes, size_t size, Error *err) {
    if (cells->bytes.size + size > INT32_MAX)
        return error_set(err, ST_LIMIT, "a value has more than 2 GiB");
    if (cells->field->type.tag == ARROW_UTF8 && !text_is_utf8(bytes, size))
        return error_set(err, ST_CORRUPT, "a text is not UTF-8");
    buffer_append(&cells->bytes, bytes, size);
    add_offset(cells, cells->bytes.size);
    return buffer_status(&cells->bytes, err);
}

void cells_add_list(Cells *cells) {
    add_offset(cells, cells->items->count);
}

Status cells_refuse_decimal(const Cells *cells, Error *err) {
    const int32_t *shape = cells->field->type.fields;
    return error_set(err, ST_UNSUPPORTED,
                     "a value does not fit DECIMAL(%d,%d); set the option decimals to 'double' or "
                     "'text'",
                     shape[0], shape[1]);
}

static unsigned __int128 power_of_ten(int exponent) {
    static const uint64_t small[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};
    unsigned __int128 power = small[exponent % 8];
    for (; exponent >= 8; exponent -= 8) power *= 100000000;
    return power;
}

Status cells_add_decimal(Cells *cells, bool is_negative, unsigned __int128 magnitude, int exponent,
                         Error *err) {
    const int32_t *shape = cells->field->type.fields;
    int shift = magnitude ? exponent + shape[1] : 0;
    for (; shift < 0 && magnitude % 10 == 0; shift++) magnitude /= 10;
    if (shift < 0 || shift > shape[0] || magnitude >= power_of_ten(shape[0] - shift))
        return cells_refuse_decimal(cells, err);
    magnitude *= power_of_ten(shift);
    __int128 value = is_negative ? -(__int128)magnitude : (__int128)magnitude;
    cells_add_fixed(cells, &value, sizeof value);
    return ST_OK;
}

Status cells_add_digits(Cells *cells, const char *text, Error *err) {
    if (cells->field->type.tag == ARROW_FLOAT) {
        char *end;
        double real = strtod(text, &end);
        cells_add_fixed(cells, &real, sizeof real);
        return *end ? error_set(err, ST_CORRUPT, "'%s' is not a number", text) : ST_OK;
    }
    unsigned __int128 magnitude = 0;
    int zeros = 0, decimals = 0, digits = 0; /* zeros wait, since the last ones take no room */
    bool is_fraction = false;
    for (const char *at = text + (*text == '-'); *at; at++) {
        if (*at == '.' && !is_fraction) {
            is_fraction = true;
            continue;
        }
        decimals += is_fraction;
        zeros += magnitude || *at != '0';
        if (*at == '0') continue;
        if (*at < '0' || *at > '9' || (digits += zeros) > DECIMAL_DIGITS)
            return cells_refuse_decimal(cells, err);
        magnitude = magnitude * power_of_ten(zeros) + (unsigned)(*at - '0');
        zeros = 0;
    }
    return cells_add_decimal(cells, *text == '-', magnitude, zeros - decimals, err);
}

void cells_add_moment(Cells *cells, Date date, int64_t micros_of_day) {
    bool is_date = date.month >= 1 && date.month <= 12 && date.day >= 1;
    int32_t days = is_date ? (int32_t)date_to_days(date) : 0;
    int64_t micros = days * SECONDS_PER_DAY * MICROS_PER_SECOND + micros_of_day;
    if (!is_date || (date.day > 28 && date_from_days(days).day != date.day))
        cells_add_null(cells);
    else if (cells->field->type.tag == ARROW_DATE)
        cells_add_fixed(cells, &days, sizeof days);
    else
        cells_add_fixed(cells, &micros, sizeof micros);
}
