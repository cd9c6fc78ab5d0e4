#include "engine/term_range.h"

#include <math.h>

#include "engine/tree.h"

/* Low enough that neighbours stay apart when they are divided by a power of ten. */
#define WIDEST 0x1p48

typedef struct {
    double least, greatest;
} Reach;

static const Reach unbounded = {-INFINITY, INFINITY};

static bool lies_within(Reach inner, Reach outer) {
    return inner.least >= MAX(outer.least, -WIDEST) &&
           inner.greatest <= MIN(outer.greatest, WIDEST);
}

/* Empty for a type of any other kind. */
static Reach range_of_type(const json_t *type) {
    static const struct {
        const char *id;
        Reach range;
    } integers[] = {{"TINYINT", {INT8_MIN, INT8_MAX}},    {"UTINYINT", {0, UINT8_MAX}},
                    {"SMALLINT", {INT16_MIN, INT16_MAX}}, {"USMALLINT", {0, UINT16_MAX}},
                    {"INTEGER", {INT32_MIN, INT32_MAX}},  {"UINTEGER", {0, UINT32_MAX}},
                    {"BIGINT", {-0x1p63, 0x1p63}}};
    for (size_t i = 0; i < COUNT_OF(integers); i++)
        if (json_has(type, "id", integers[i].id)) return integers[i].range;
    if (!json_has(type, "id", "DECIMAL")) return (Reach){INFINITY, -INFINITY};
    json_int_t width = json_integer_value(json_member(json_member(type, "type_info"), "width"));
    return (Reach){1 - pow(10, (double)width), pow(10, (double)width) - 1};
}

static Reach multiply(Reach a, Reach b) {
    double ends[] = {a.least * b.least, a.least * b.greatest, a.greatest * b.least,
                     a.greatest * b.greatest};
    return (Reach){fmin(fmin(ends[0], ends[1]), fmin(ends[2], ends[3])),
                   fmax(fmax(ends[0], ends[1]), fmax(ends[2], ends[3]))};
}

static bool read_range(const Term *term, Reach *out);

static Reach range_of_operation(const Term *term) {
    Reach a, b;
    if (!term->count || !read_range(term->children[0], &a)) return unbounded;
    int gained = decimal_scale(term->type) - decimal_scale(term->children[0]->type);
    if (term->kind == TERM_CAST)
        return gained < 0 ? unbounded : multiply(a, (Reach){pow(10, gained), pow(10, gained)});
    if (!term_is_call(term, "+ -", 2) && !term_is_call(term, "*", 2)) return unbounded;
    if (!read_range(term->children[1], &b)) return unbounded;
    int second_scale = decimal_scale(term->children[1]->type);
    if (term_is_call(term, "*", 2)) return gained == second_scale ? multiply(a, b) : unbounded;
    if (gained || second_scale != decimal_scale(term->type)) return unbounded;
    return term_is_call(term, "+", 2) ? (Reach){a.least + b.least, a.greatest + b.greatest}
                                      : (Reach){a.least - b.greatest, a.greatest - b.least};
}

static bool read_range(const Term *term, Reach *out) {
    __int128 digits;
    if (!term) return false;
    Reach allowed = range_of_type(term->type);
    if (term->kind == TERM_COLUMN)
        *out = term_is_integer(term) ? allowed : unbounded;
    else if (term->kind != TERM_CONSTANT)
        *out = range_of_operation(term);
    else
        *out = constant_integer(term->node, &digits) ? (Reach){(double)digits, (double)digits}
                                                     : unbounded;
    return lies_within(*out, allowed);
}

bool term_is_bounded(const Term *term) {
    return read_range(term, &(Reach){0});
}
