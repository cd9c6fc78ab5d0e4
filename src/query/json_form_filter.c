/* The filters of the JSON form, as SQL conditions. */
#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "query/json_form_internal.h"

#define COLUMN_KEYS "column column_name for_query_parameter"
#define LONGITUDE_KEYS "longitude_column longitude_query_parameter"
#define LATITUDE_KEYS "latitude_column latitude_query_parameter"
#define NOT_NULL_KEYS "is_not_null skip_fill_values skip_missing"

static const struct {
    const char *key, *operator;
} comparisons[] = {
    {"gt_eq", ">="}, {"min", ">="},  {"low", ">="},    {"lt_eq", "<="},
    {"max", "<="},   {"high", "<="}, {"gt", ">"},      {"lt", "<"},
    {"eq", "="},     {"neq", "<>"},  {"not_eq", "<>"}, {"not_equal", "<>"},
};
#define COMPARISON_KEYS "gt_eq min low lt_eq max high gt lt eq neq not_eq not_equal"

/* Whether the engine turns its decimal literal into the nearest FLOAT, and the nearest DOUBLE. It
 * divides digits by a power of ten in that type, which is right while both are exact there. */
static bool is_short_decimal(double number) {
    if (fabs(number) < 1e-4) return false; /* it would be written with an exponent */
    for (int64_t power = 1; power <= INT64_C(10000000000); power *= 10) {
        double digits = round(number * (double)power);
        if (fabs(digits) < 0x1p24 && digits / (double)power == number) return true;
    }
    return false;
}

/* A fraction takes the precision of a FLOAT column, so that 0.1 matches the cells that show 0.1. */
static Status append_fraction(const Form *form, const char *column, double number, Error *err) {
    if (is_short_decimal(number)) {
        append_number(form->sql, number);
        return ST_OK;
    }
    buffer_puts(form->sql, "CASE WHEN typeof(");
    TRY(form_column(form, column, err));
    buffer_puts(form->sql, ") = 'FLOAT' THEN ");
    append_double(form->sql, isfinite((float)number) ? (float)number : number);
    buffer_puts(form->sql, " ELSE ");
    append_double(form->sql, number);
    buffer_puts(form->sql, " END");
    return ST_OK;
}

static Status append_comparisons(const Form *form, json_t *filter, Error *err) {
    const char *column, *joiner = "(";
    TRY(members_check(filter, COLUMN_KEYS " " COMPARISON_KEYS, err));
    TRY(member_required_text(filter, COLUMN_KEYS, &column, err));
    if (!member_find(filter, COMPARISON_KEYS))
        return error_set(err, ST_INVALID, "%s is compared with nothing; to find NULLs use is_null",
                         column);
    for (size_t i = 0; i < COUNT_OF(comparisons); i++) {
        json_t *operand = member_find(filter, comparisons[i].key);
        if (!operand) continue;
        buffer_puts(form->sql, joiner);
        joiner = " AND ";
        TRY(form_column(form, column, err));
        buffer_printf(form->sql, " %s ", comparisons[i].operator);
        if (append_simple_literal(form->sql, operand)) continue;
        if (!json_is_real(operand))
            return error_set(err, ST_INVALID, "%s: expected a string, number or boolean",
                             comparisons[i].key);
        TRY(append_fraction(form, column, json_real_value(operand), err));
    }
    buffer_puts(form->sql, ")");
    return ST_OK;
}

static Status append_null_test(const Form *form, json_t *operand, const char *test, Error *err) {
    const char *column;
    TRY(members_check(operand, COLUMN_KEYS, err));
    TRY(member_required_text(operand, COLUMN_KEYS, &column, err));
    TRY(form_column(form, column, err));
    buffer_printf(form->sql, " %s", test);
    return ST_OK;
}

typedef struct {
    double low[2], high[2];
} Bounds;

static void include_positions(json_t *node, Bounds *bounds) {
    json_t *child = member_find(node, "coordinates geometries geometry features");
    size_t index;
    if (child) {
        include_positions(child, bounds);
    } else if (json_is_number(json_array_get(node, 1))) {
        for (size_t axis = 0; axis < 2; axis++) {
            double value = json_number_value(json_array_get(node, axis));
            bounds->low[axis] = fmin(bounds->low[axis], value);
            bounds->high[axis] = fmax(bounds->high[axis], value);
        }
    } else {
        json_array_foreach(node, index, child) include_positions(child, bounds);
    }
}

static Status append_range(const Form *form, const char *column, double low, double high,
                           Error *err) {
    const double margin = 1e-3; /* well over the rounding of a FLOAT or of a wrapped longitude */
    TRY(form_column(form, column, err));
    buffer_printf(form->sql, " BETWEEN %.4f AND %.4f", low - margin, high + margin);
    return ST_OK;
}

/* The scan prunes by these. The test itself wraps longitudes, so they come once for each turn. */
static Status append_bounds(const Form *form, const char *const *columns, json_t *geometry,
                            Error *err) {
    Bounds bounds = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};
    include_positions(geometry, &bounds);
    if (bounds.low[0] > bounds.high[0]) return ST_OK;
    TRY(append_range(form, columns[1], bounds.low[1], bounds.high[1], err));
    for (int turn = -360; turn <= 360; turn += 360) {
        buffer_puts(form->sql, turn < 0 ? " AND (" : " OR ");
        TRY(append_range(form, columns[0], bounds.low[0] + turn, bounds.high[0] + turn, err));
    }
    buffer_puts(form->sql, ") AND ");
    return ST_OK;
}

static Status append_within(const Form *form, json_t *filter, Error *err) {
    const char *columns[2];
    json_t *geometry = member_find(filter, "geometry");
    TRY(members_check(filter, "geometry " LONGITUDE_KEYS " " LATITUDE_KEYS, err));
    TRY(member_required_text(filter, LONGITUDE_KEYS, &columns[0], err));
    TRY(member_required_text(filter, LATITUDE_KEYS, &columns[1], err));
    if (!json_is_object(geometry))
        return error_set(err, ST_INVALID, "geometry: expected a GeoJSON object");
    buffer_puts(form->sql, "(");
    TRY(append_bounds(form, columns, geometry, err));
    buffer_puts(form->sql, "st_within_point(st_geojson_as_wkt(");
    json_quote(form->sql, geometry);
    for (size_t axis = 0; axis < 2; axis++) {
        buffer_puts(form->sql, axis ? ", " : "), ");
        TRY(form_column(form, columns[axis], err));
    }
    buffer_puts(form->sql, "))");
    return ST_OK;
}

static Status append_all(const Form *form, json_t *filters, bool is_or, Error *err) {
    json_t *filter;
    size_t index;
    if (!json_is_array(filters)) return error_set(err, ST_INVALID, "expected a list of filters");
    buffer_puts(form->sql, "(");
    if (!json_array_size(filters)) buffer_puts(form->sql, is_or ? "FALSE" : "TRUE");
    json_array_foreach(filters, index, filter) {
        if (index) buffer_puts(form->sql, is_or ? " OR " : " AND ");
        TRY(form_filter(form, filter, err));
    }
    buffer_puts(form->sql, ")");
    return ST_OK;
}

Status form_filter(const Form *form, json_t *filter, Error *err) {
    json_t *operand = member_find(filter, "and or is_null " NOT_NULL_KEYS);
    if (json_is_array(filter)) return append_all(form, filter, false, err);
    if (json_object_get(filter, "geometry")) return append_within(form, filter, err);
    if (!operand) return append_comparisons(form, filter, err);
    if (json_object_size(filter) > 1)
        return error_set(err, ST_INVALID, "and, or, is_null and is_not_null take no other key");
    if (member_find(filter, "and or"))
        return append_all(form, operand, member_find(filter, "or") != NULL, err);
    return append_null_test(form, operand,
                            member_find(filter, "is_null") ? "IS NULL" : "IS NOT NULL", err);
}
