#include "engine/measures.h"

#include "engine/keys.h"
#include "engine/pushdown.h"
#include "engine/tree.h"

enum { MAX_MEASURES = 256, MAX_TEXT = 16 << 10 };

typedef struct {
    Reduction *reduction;
    Call *call;
    Arena *arena;
    size_t size;
    uint32_t column; /* the last that was read */
    bool is_of_one_column, must_be;
} Builder;

static const Formula null = {FORMULA_NULL, .input = 0}, zero = {FORMULA_CONSTANT, .input = 0},
                     one = {FORMULA_CONSTANT, .constant.i = 1};

/* NULL stands for failure, here and below. */
static const Formula *keep(Builder *b, Formula formula) {
    size_t operands = formula.kind < FORMULA_CHOICE                                     ? 0
                      : formula.kind >= FORMULA_WIDEN && formula.kind <= FORMULA_SQUARE ? 1
                                                                                        : 2;
    b->is_of_one_column &= formula.kind <= FORMULA_CONSTANT || formula.kind >= FORMULA_WIDEN;
    if ((operands && !formula.operands[0]) || (operands == 2 && !formula.operands[1]) ||
        formula.input == SIZE_MAX || ++b->size > MAX_FORMULA_SIZE)
        return NULL;
    return arena_copy(b->arena, &formula, sizeof formula);
}

/* SIZE_MAX when out of memory. */
static size_t add_input(Builder *b, InputSource source) {
    Reduction *reduction = b->reduction;
    for (size_t i = 0; source.column != NO_COLUMN && i < reduction->input_count; i++)
        if (reduction->inputs[i].column == source.column) return i;
    InputSource *inputs =
        arena_grow(b->arena, reduction->inputs, reduction->input_count, sizeof source);
    if (!inputs) return SIZE_MAX;
    (reduction->inputs = inputs)[reduction->input_count] = source;
    return reduction->input_count++;
}

static const Formula *read_column(Builder *b, uint32_t column, bool is_real) {
    if (b->reduction->collection->columns[column].is_list) return NULL;
    b->is_of_one_column &= b->column == NO_COLUMN || b->column == column;
    b->column = column;
    return keep(b, (Formula){FORMULA_INPUT, is_real,
                             .input = add_input(b, (InputSource){.column = column})});
}

/* Any real function of small columns, which the engine works out for each block. */
static const Formula *ask_engine(Builder *b, const Term *term) {
    const Collection *c = b->reduction->collection;
    Predicate asking = {.kind = PREDICATE_EXPRESSION};
    b->is_of_one_column = false;
    if (b->must_be || !reads_small_columns(c, term) ||
        evaluator_create(b->call, term, EVALUATE_REAL, &asking.expression, &(Error){{0}}) ||
        !asking.expression || !evaluates_cheaply(c, &asking))
        return NULL;
    return keep(
        b, (Formula){FORMULA_INPUT, true,
                     .input = add_input(b, (InputSource){NULL, asking.expression, NO_COLUMN})});
}

static const Formula *choose(Builder *b, const Term *condition, const Formula *then,
                             const Formula *otherwise) {
    Predicate *test = ARENA_NEW(b->arena, Predicate, 1);
    bool is_exact;
    if (b->must_be || !then || !otherwise || !test ||
        pushdown_filters(b->call, (Terms){&condition, 1}, test, &is_exact, &(Error){{0}}) ||
        !is_exact || !evaluates_cheaply(b->reduction->collection, test))
        return NULL;
    return keep(b, (Formula){FORMULA_CHOICE, then->is_real || otherwise->is_real,
                             .operands = {then, otherwise},
                             .input = add_input(b, (InputSource){test, .column = NO_COLUMN})});
}

static const Formula *read_truth(Builder *b, const Term *term) {
    Term negation = {TERM_NOT, &term, .count = 1};
    return choose(b, term, &one, choose(b, &negation, &zero, &null));
}

static const Formula *read_term(Builder *b, const Term *term);

static const Formula *read_real(Builder *b, const Term *term) {
    if (term && term->kind == TERM_COLUMN)
        return type_is_numeric(b->reduction->collection->columns[term->column].type)
                   ? read_column(b, term->column, true)
                   : NULL;
    if (!term_is_real(term) && !term_is_integer(term) && !term_is_truth(term)) return NULL;
    const Formula *formula = read_term(b, term);
    return !formula || term_is_real(term)
               ? formula
               : keep(b, (Formula){FORMULA_WIDEN, true, .operands = {formula}});
}

/* Only those that cannot fail, nor round twice. */
static const Formula *read_cast(Builder *b, const Term *cast) {
    const Term *from = cast->children[0];
    if (term_has_type(cast, "DOUBLE")) return read_real(b, from);
    if (term_is_truth(from)) return (term_is_real(cast) ? read_real : read_truth)(b, from);
    if (!term_is_integer(from) || term_has_type(from, "BIGINT")) return NULL;
    if (term_has_type(cast, "BIGINT")) return read_term(b, from);
    const Formula *real = term_has_type(cast, "FLOAT") ? read_real(b, from) : NULL;
    if (!real) return NULL;
    Formula rounded = *real;
    rounded.is_single = true;
    return keep(b, rounded);
}

static const Formula *read_constant(Builder *b, const Term *term) {
    Formula formula = {term_is_null(term) ? FORMULA_NULL : FORMULA_CONSTANT,
                       .is_real = term_is_real(term)};
    __int128 integer = 0;
    if (formula.kind == FORMULA_NULL) return keep(b, formula);
    if (formula.is_real ? !constant_real(term->node, &formula.constant.f)
                        : !constant_integer(term->node, &integer))
        return NULL;
    if (!formula.is_real) formula.constant.i = (int64_t)integer;
    if (term_has_type(term, "FLOAT")) formula.constant.f = (float)formula.constant.f;
    return keep(b, formula);
}

static const Formula *read_cases(Builder *b, const Term *const *parts, size_t count) {
    if (count == 1) return read_term(b, *parts);
    if (count > MAX_FORMULA_SIZE) return NULL;
    const Formula *then = read_term(b, parts[1]);
    return choose(b, parts[0], then, then ? read_cases(b, parts + 2, count - 2) : NULL);
}

/* Applies an operation to the arguments in turn. */
static const Formula *read_operands(Builder *b, const Term *term, FormulaKind kind, size_t count) {
    Formula formula = {kind, term_is_real(term), .is_single = term_has_type(term, "FLOAT")};
    const Formula *result = read_term(b, term->children[0]);
    if (count == 1 && kind < FORMULA_WIDEN) return result;
    for (size_t i = 1; result && i < MAX(count, 2); i++) {
        formula.operands[0] = result;
        formula.operands[1] = i < count ? read_term(b, term->children[i]) : NULL;
        result = keep(b, formula);
    }
    return result;
}

static const Formula *read_call(Builder *b, const Term *term) {
    static const struct {
        const char *names;
        size_t count; /* 0 for any */
        FormulaKind kind;
    } functions[] = {{"+", 2, FORMULA_ADD},       {"-", 2, FORMULA_SUBTRACT},
                     {"*", 2, FORMULA_MULTIPLY},  {"/ //", 2, FORMULA_DIVIDE},
                     {"abs", 1, FORMULA_ABS},     {"sqrt", 1, FORMULA_SQRT},
                     {"least", 0, FORMULA_LEAST}, {"greatest", 0, FORMULA_GREATEST}};
    static const Formula minus_one = {FORMULA_CONSTANT, true, .constant.f = -1};
    for (size_t i = 0; i < term->count; i++)
        if (!term_is_real(term->children[i])) return NULL;
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (term_is_call(term, functions[i].names,
                         functions[i].count ? functions[i].count : term->count))
            return read_operands(b, term, functions[i].kind, term->count);
    if (term_is_call(term, "-", 1))
        return keep(b, (Formula){FORMULA_MULTIPLY, true,
                                 .operands = {read_term(b, term->children[0]), &minus_one}});
    double exponent;
    bool is_square = term_is_call(term, "pow power ** ^", 2) &&
                     term->children[1]->kind == TERM_CONSTANT &&
                     constant_real(term->children[1]->node, &exponent) && exponent == 2;
    return is_square ? read_operands(b, term, FORMULA_SQUARE, 1) : NULL;
}

static const Formula *read_parts(Builder *b, const Term *term) {
    switch (term->kind) {
    case TERM_CONSTANT: return read_constant(b, term);
    case TERM_CAST: return read_cast(b, term);
    case TERM_CASE: return read_cases(b, term->children, term->count);
    case TERM_COALESCE: return read_operands(b, term, FORMULA_COALESCE, term->count);
    case TERM_FUNCTION: return term_is_real(term) ? read_call(b, term) : NULL;
    default: return NULL;
    }
}

/* A truth value gives 1 or 0. A column of text gives only its NULLs. */
static const Formula *read_term(Builder *b, const Term *term) {
    if (!term) return NULL;
    if (term->kind == TERM_COLUMN && !term_is_truth(term))
        return read_column(b, term->column, term_is_real(term));
    if (term_is_truth(term)) return read_truth(b, term);
    if (!term_is_real(term) && !term_is_integer(term)) return NULL;
    Builder before = *b;
    size_t inputs = b->reduction->input_count;
    const Formula *formula = read_parts(b, term);
    if (formula || !term_is_real(term)) return formula;
    *b = before;
    b->reduction->input_count = inputs;
    return ask_engine(b, term);
}

static bool is_time_column(const Collection *c, const Term *term) {
    return term && term->kind == TERM_COLUMN && type_is_time(c->columns[term->column].type);
}

/* Without statistics, only the NULLs of a column are read. */
static bool has_usable_type(const Collection *c, const Measured *measured) {
    const Term *value = measured->value;
    if (!value || !measured->stats) return true;
    if (term_is_truth(value)) return measured->stats == STAT(STAT_SUM);
    if (!is_time_column(c, value)) return term_is_real(value) || term_is_integer(value);
    return measured->stats == STAT(STAT_MIN) || measured->stats == STAT(STAT_MAX);
}

static bool read_measure(Builder *b, const Measured *measured, Measure *out) {
    bool needs_reals = measured->stats & STAT(STAT_SQUARES);
    const Term *value = measured->value;
    if (value && value->kind == TERM_COLUMN && !measured->stats)
        out->formula = read_column(b, value->column, term_is_real(value));
    else
        out->formula = !value ? &one : (needs_reals ? read_real : read_term)(b, value);
    out->is_real = needs_reals || term_is_real(value);
    if (measured->filter) out->formula = choose(b, measured->filter, out->formula, &null);
    if (measured->other && !(out->other = read_real(b, measured->other))) return false;
    b->is_of_one_column &= b->column != NO_COLUMN && !measured->other;
    return out->formula && (b->is_of_one_column || !b->must_be);
}

/* NULL also for a huge one, before any time is spent on it. */
static const char *describe(const Measured *measured, Arena *arena) {
    const Term *parts[] = {measured->value, measured->other, measured->filter};
    bool is_widened = measured->stats & STAT(STAT_SQUARES) && !term_is_real(measured->value);
    Buffer sql = {0};
    buffer_puts(&sql, !measured->stats ? "count" : is_widened ? "real" : "");
    bool is_written = true;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        buffer_puts(&sql, ";");
        is_written &= !parts[i] || term_write(parts[i], &sql);
    }
    const char *text = is_written && !sql.failed && sql.size < MAX_TEXT
                           ? arena_strdup(arena, buffer_text(&sql))
                           : NULL;
    buffer_free(&sql);
    return text;
}

static bool append(Partials *partials, Measure measure, MeasureNote note, Arena *arena) {
    Reduction *reduction = &partials->reduction;
    size_t count = reduction->measure_count;
    Measure *measures = arena_grow(arena, reduction->measures, count, sizeof measure);
    MeasureNote *notes = arena_grow(arena, partials->notes, count, sizeof note);
    if (!measures || !notes || count == MAX_MEASURES) return false;
    (reduction->measures = measures)[count] = measure;
    (partials->notes = notes)[count] = note;
    return ++reduction->measure_count;
}

size_t partials_add_measure(Partials *partials, const Measured *measured) {
    Reduction *reduction = &partials->reduction;
    const Collection *c = reduction->collection;
    Builder b = {reduction,           partials->call, &partials->call->session->statement_arena,
                 .column = NO_COLUMN, true,           measured->is_of_one_column};
    size_t inputs = reduction->input_count, m = 0;
    Measure measure = {0};
    MeasureNote note = {describe(measured, b.arena), .extreme_type = TYPE_I64};
    if (!note.text || !has_usable_type(c, measured) || !read_measure(&b, measured, &measure)) {
        reduction->input_count = inputs;
        return NO_MEASURE;
    }
    note.column = b.is_of_one_column ? b.column : NO_COLUMN;
    if (is_time_column(c, measured->value))
        note.extreme_type = c->columns[measured->value->column].type;
    bool shares_count = !measured->stats && b.is_of_one_column;
    while (m < reduction->measure_count &&
           (shares_count ? partials->notes[m].column != note.column
                         : strcmp(partials->notes[m].text, note.text)))
        m++;
    if (m < reduction->measure_count)
        reduction->input_count = inputs;
    else if (!append(partials, measure, note, b.arena))
        return NO_MEASURE;
    reduction->measures[m].stats |= measured->stats | STAT(STAT_COUNT);
    return m;
}
