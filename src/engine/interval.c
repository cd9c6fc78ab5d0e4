/* A comparison of a cast column with a constant, as an interval of the column's own cells. A cast
 * that keeps order may still round, so the ends are found by bisection over all cells of the type,
 * with the casts done as the engine does them. */
#include <math.h>

#include "base/clock.h"
#include "engine/pushdown.h"
#include "engine/tree.h"

typedef struct {
    __int128 integer;
    double real;
} Number;

typedef enum {
    CAST_UNKNOWN,
    CAST_NONE,
    CAST_TO_FLOAT,
    CAST_TO_DOUBLE,
    CAST_TO_DECIMAL,
    CAST_TO_DATE,
    CAST_TO_NANOS
} Cast;

static bool is_integer(const Term *term) {
    return words_have("TINYINT SMALLINT INTEGER BIGINT HUGEINT UTINYINT USMALLINT UINTEGER UBIGINT",
                      json_text(term->type, "id"));
}

static bool is_real(const Term *term) {
    return term_has_type(term, "FLOAT") || term_has_type(term, "DOUBLE");
}

static bool is_micros(const Term *term) {
    return term_has_type(term, "TIMESTAMP") || term_has_type(term, "TIMESTAMP WITH TIME ZONE");
}

static Cast cast_of(const Term *cast) {
    const Term *from = cast->children[0];
    if (!from || json_is_true(json_member(cast->node, "try_cast"))) return CAST_UNKNOWN;
    if (is_real(cast) && (is_real(from) || is_integer(from)))
        return term_has_type(cast, "FLOAT") ? CAST_TO_FLOAT : CAST_TO_DOUBLE;
    if ((is_integer(from) && is_integer(cast)) || (is_micros(from) && is_micros(cast)))
        return CAST_NONE;
    if (is_integer(from) && term_has_type(cast, "DECIMAL") && decimal_scale(cast->type) <= 18)
        return CAST_TO_DECIMAL;
    if (is_micros(from) && term_has_type(cast, "DATE")) return CAST_TO_DATE;
    return is_micros(from) && term_has_type(cast, "TIMESTAMP_NS") ? CAST_TO_NANOS : CAST_UNKNOWN;
}

enum { MAX_CASTS = 4 };

const Term *ordered_column(const Term *operand) {
    for (int casts = 0;
         operand && operand->kind == TERM_CAST && cast_of(operand) && casts < MAX_CASTS; casts++)
        operand = operand->children[0];
    if (!operand || operand->kind != TERM_COLUMN) return NULL;
    return operand->call->collection->columns[operand->column].is_list ? NULL : operand;
}

typedef struct {
    Type type;
    Cast casts[MAX_CASTS]; /* outermost first */
    size_t cast_count;
    int scale;
    Number constant;
} Search;

/* Keys count a type's cells in order. For floats they are the bits, signed by magnitude. */
static Scalar cell_at(Type type, __int128 key) {
    if (!type_is_float(type)) return (Scalar){.u = (uint64_t)key};
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } magnitude = {(uint64_t)(key < 0 ? -key : key)};
    return (Scalar){.f = (type == TYPE_F32 ? magnitude.narrow : magnitude.wide) *
                         (key < 0 ? -1 : 1)};
}

static void key_limits(Type type, __int128 *low, __int128 *high) {
    bool is_unsigned = type == TYPE_U8 || type == TYPE_U16 || type == TYPE_U32 ||
                       type == TYPE_U64 || type == TYPE_BOOL;
    *high = ((__int128)1 << (8 * type_size(type) - !is_unsigned)) - 1;
    *low = is_unsigned ? 0 : -*high - 1;
    if (!type_is_float(type)) return;
    *high = type == TYPE_F32 ? 0x7F800000 : 0x7FF0000000000000; /* infinity */
    *low = -*high;
}

static int compare_at(const Search *search, __int128 key) {
    bool is_real = type_is_float(search->type);
    Number number = {key, is_real ? cell_at(search->type, key).f : 0};
    for (size_t i = search->cast_count; i-- > 0;) {
        switch (search->casts[i]) {
        case CAST_TO_FLOAT:
            number.real = is_real ? (float)number.real : (float)number.integer;
            is_real = true;
            break;
        case CAST_TO_DOUBLE:
            number.real = is_real ? number.real : (double)number.integer;
            is_real = true;
            break;
        case CAST_TO_DECIMAL:
            for (int place = 0; place < search->scale; place++) number.integer *= 10;
            break;
        case CAST_TO_DATE:
            number.integer =
                floor_div((int64_t)number.integer, SECONDS_PER_DAY * MICROS_PER_SECOND);
            break;
        case CAST_TO_NANOS: number.integer *= 1000; break;
        default: break;
        }
    }
    const Number *constant = &search->constant;
    if (!is_real)
        return (number.integer > constant->integer) - (number.integer < constant->integer);
    return isnan(constant->real) ? -1
                                 : (number.real > constant->real) -
                                       (number.real < constant->real); /* NaN sorts last */
}

/* The first key whose comparison is at least `order`, or high + 1. */
static __int128 first_reaching(const Search *search, int order, __int128 low, __int128 high) {
    for (high++; low < high;) {
        __int128 middle = low + (high - low) / 2;
        if (compare_at(search, middle) < order)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool text_interval(Comparison comparison, const Term *constant, Interval *out) {
    const json_t *text = json_member(constant->node, "value");
    if (!term_has_type(constant, "VARCHAR") || !json_is_string(text)) return false;
    Scalar bound = {.text =
                        text_borrow(json_string_value(text), (uint32_t)json_string_length(text))};
    *out = (Interval){bound, bound, .is_endless = comparison == IS_AT_LEAST};
    if (comparison == IS_AT_MOST) out->min.text = text_borrow("", 0);
    return true;
}

bool interval_of(const Term *operand, Comparison comparison, const Term *constant, Interval *out,
                 bool *is_empty) {
    const Term *column = ordered_column(operand);
    Search search = {column->call->collection->columns[column->column].type,
                     .scale = decimal_scale(operand->type)};
    *is_empty = false;
    if (type_is_text(search.type)) return text_interval(comparison, constant, out);
    if (!term_has_type(constant, json_text(operand->type, "id")) ||
        decimal_scale(constant->type) != search.scale)
        return false;
    if (is_real(constant) ? !constant_real(constant->node, &search.constant.real)
                          : !constant_integer(constant->node, &search.constant.integer))
        return false;
    for (; operand != column; operand = operand->children[0])
        search.casts[search.cast_count++] = cast_of(operand);
    __int128 low, high;
    key_limits(search.type, &low, &high);
    __int128 first = comparison == IS_AT_MOST ? low : first_reaching(&search, 0, low, high);
    __int128 last = comparison == IS_AT_LEAST ? high : first_reaching(&search, 1, low, high) - 1;
    *is_empty = first > last;
    *out = (Interval){cell_at(search.type, first), cell_at(search.type, last), false};
    return true;
}
