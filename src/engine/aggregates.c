/* Keys and aggregates in terms of a reduction. An aggregate's argument is taken apart into a
 * measure, which the scan folds, and a weight: an expression of small columns, which become further
 * keys, so that the engine applies it once to each partial group. */
#include <math.h>
#include <stdarg.h>
#include <strings.h>

#include "array/ragged.h"
#include "engine/partials.h"
#include "engine/pushdown.h"
#include "engine/tree.h"

enum { MAX_MEASURES = 256 };

/* Whether a column repeats along some axis in most members. A sample of them is enough to tell. */
static bool is_small(const Collection *c, uint32_t column) {
    double balance = 0;
    for (size_t i = 0; i < c->count; i += c->count / 64 + 1) {
        const Layout *layout = c->table.layouts[i];
        const Field *field = layout ? collection_field(c, i, column) : NULL;
        if (!field) continue;
        double cells = (double)grid_cells(&layout->grid, c->summaries[i].lengths), own = 1;
        for (size_t d = 0; d < field->rank; d++)
            own *= (double)c->summaries[i].lengths[field->dimensions[d]];
        bool repeats = layout->grid.ragged ? own * 4 <= cells : field->rank < layout->grid.rank;
        balance += repeats || !field->rank ? cells : -cells;
    }
    return balance >= 0 && !c->columns[column].is_list;
}

static bool reads_small_columns(const Collection *c, const Term *term) {
    if (!term) return false;
    for (size_t i = 0; i < term->count; i++)
        if (!reads_small_columns(c, term->children[i])) return false;
    return term->kind != TERM_COLUMN || is_small(c, term->column);
}

size_t key_position(const Reduction *reduction, uint32_t column) {
    size_t k = 0;
    while (k < reduction->key_column_count && reduction->key_columns[k] != column) k++;
    return k;
}

static bool add_key_columns(Reduction *reduction, const Term *term, uint32_t *columns) {
    for (size_t i = 0; i < term->count; i++)
        if (!add_key_columns(reduction, term->children[i], columns)) return false;
    if (term->kind != TERM_COLUMN) return true;
    size_t k = key_position(reduction, term->column);
    if (k == MAX_KEY_COLUMNS) return false;
    reduction->key_columns[k] = term->column;
    reduction->key_column_count = MAX(reduction->key_column_count, k + 1);
    *columns |= 1u << k;
    return true;
}

bool partials_cover(const Partials *partials, const Term *term) {
    if (!term) return false;
    for (size_t i = 0; i < term->count; i++)
        if (!partials_cover(partials, term->children[i])) return false;
    return term->kind != TERM_COLUMN ||
           key_position(&partials->reduction, term->column) < partials->reduction.key_column_count;
}

/* With `by_value` the key is the term; otherwise it is the term's columns. */
static bool add_key(Partials *partials, const Term *term, bool by_value) {
    Reduction *reduction = &partials->reduction;
    GroupKey key = {0};
    if (!reads_small_columns(reduction->collection, term) ||
        !add_key_columns(reduction, term, &key.columns))
        return false;
    if (by_value && term->kind != TERM_COLUMN &&
        evaluator_create(partials->call, term, EVALUATE_KEY, &key.expression, &(Error){{0}}))
        return false;
    for (size_t i = 0; !key.expression && i < reduction->key_count; i++)
        if (!reduction->keys[i].expression) key.columns &= ~reduction->keys[i].columns;
    if (!key.columns) return true;
    if (reduction->key_count == MAX_KEYS) return false;
    reduction->keys[reduction->key_count++] = key;
    partials->has_finer_keys |= !by_value || (term->kind != TERM_COLUMN && !key.expression);
    return true;
}

bool partials_add_key(Partials *partials, const Term *term) {
    return add_key(partials, term, true);
}

/* Makes a term of small columns a column of its own, and gives its name. */
static const char *add_extra(Partials *partials, const Term *term) {
    const char *name = arena_printf(&partials->call->session->statement_arena,
                                    "\"pharos#extra%zu\"", partials->extra_count++);
    buffer_puts(&partials->extras, ", ");
    if (!name || !add_key(partials, term, false) || !term_write(term, &partials->extras))
        return NULL;
    buffer_printf(&partials->extras, " AS %s", name);
    return name;
}

static bool is_real(const Term *term) {
    return term_has_type(term, "FLOAT") || term_has_type(term, "DOUBLE");
}

static bool is_call(const Term *term, const char *names, size_t count) {
    return term && term->kind == TERM_FUNCTION && term->count == count &&
           words_have(names, json_text(term->node, "name"));
}

static bool add_step(Measure *measure, const Term *result, int operation, double operand) {
    if (measure->step_count == MAX_STEPS) return false;
    measure->steps[measure->step_count++] =
        (Step){operation, operand, term_has_type(result, "FLOAT")};
    return true;
}

static bool is_operand(const Term *term, double *out) {
    return is_real(term) && term->kind == TERM_CONSTANT && constant_real(term->node, out) &&
           isnormal(*out);
}

/* Whether the term is a column under casts to reals and arithmetic with constants. */
static bool read_measure(const Collection *c, const Term *term, Measure *out) {
    if (term && term->kind == TERM_COLUMN) {
        *out = (Measure){term->column, .is_real = is_real(term)};
        return !c->columns[term->column].is_list;
    }
    if (!term || !is_real(term) || !term->count) return false;
    double operand;
    const Term *first = term->children[0], *last = term->children[term->count - 1];
    if (term->kind == TERM_CAST) {
        if (!read_measure(c, first, out) || !type_is_numeric(c->columns[out->column].type))
            return false;
        out->is_real = true;
        return term_has_type(term, "DOUBLE") ||
               (type_size(c->columns[out->column].type) <= 4 && !term_has_type(first, "DOUBLE") &&
                add_step(out, term, STEP_MULTIPLY, 1));
    }
    if (is_call(term, "-", 1))
        return read_measure(c, first, out) && add_step(out, term, STEP_MULTIPLY, -1);
    if (is_call(term, "/ //", 2))
        return is_operand(last, &operand) && read_measure(c, first, out) &&
               add_step(out, term, STEP_DIVIDE, operand);
    bool is_constant_last = is_operand(last, &operand), subtracts = is_call(term, "-", 2);
    if (!is_call(term, "+ - *", 2) || !(is_constant_last || is_operand(first, &operand)) ||
        !read_measure(c, is_constant_last ? first : last, out))
        return false;
    if (subtracts && !is_constant_last && !add_step(out, term, STEP_MULTIPLY, -1)) return false;
    return add_step(out, term, is_call(term, "*", 2) ? STEP_MULTIPLY : STEP_ADD,
                    subtracts && is_constant_last ? -operand : operand);
}

static bool same_cells(const Measure *a, const Measure *b) {
    for (size_t i = 0; i < MIN(a->step_count, b->step_count); i++)
        if (a->steps[i].operation != b->steps[i].operation ||
            a->steps[i].operand != b->steps[i].operand ||
            a->steps[i].is_single != b->steps[i].is_single)
            return false;
    return a->column == b->column && a->is_real == b->is_real && a->step_count == b->step_count;
}

static size_t add_measure(Partials *partials, Measure measure, unsigned stats) {
    Reduction *reduction = &partials->reduction;
    Type type = reduction->collection->columns[measure.column].type;
    bool fits = measure.is_real || (type_is_integer(type) && type != TYPE_U64) ||
                (type_is_time(type) && !(stats & STAT(STAT_SUM)));
    if (stats && (!fits || (stats & STAT(STAT_SQUARES) && !measure.is_real))) return NO_MEASURE;
    size_t m = 0;
    while (m < reduction->measure_count &&
           !(stats ? same_cells(&reduction->measures[m], &measure)
                   : reduction->measures[m].column == measure.column))
        m++;
    if (m == reduction->measure_count) {
        Measure *measures = arena_grow(&partials->call->session->statement_arena,
                                       reduction->measures, m, sizeof measure);
        if (!measures || m == MAX_MEASURES) return NO_MEASURE;
        reduction->measures = measures;
        measures[reduction->measure_count++] = measure;
    }
    reduction->measures[m].stats |= stats | STAT(STAT_COUNT);
    return m;
}

/* The rows that count, and what is aggregated over them: measure * weight, or either alone. */
typedef struct {
    Partials *partials;
    size_t measure;  /* or NO_MEASURE */
    size_t presence; /* a measure whose NULLs leave a row out; or NO_MEASURE */
    const char *weight, *condition;
} Form;

static bool read_condition(Form *form, const Term *condition) {
    const Collection *c = form->partials->reduction.collection;
    const Term *test = condition && condition->kind == TERM_NOT ? condition->children[0] : NULL;
    Measure measure;
    if (test && test->kind == TERM_IS_NULL && read_measure(c, test->children[0], &measure) &&
        form->presence == NO_MEASURE)
        return (form->presence = add_measure(form->partials, measure, 0)) != NO_MEASURE;
    return !form->condition && (form->condition = add_extra(form->partials, condition));
}

static bool is_null(const Term *term) {
    return term && term->kind == TERM_CONSTANT && !json_member(term->node, "value");
}

static bool read_product(Form *form, const Term *factor, const Term *weight, unsigned stats) {
    const Collection *c = form->partials->reduction.collection;
    Measure measure;
    if (!read_measure(c, factor, &measure) || is_small(c, measure.column) ||
        !reads_small_columns(c, weight))
        return false;
    form->measure = add_measure(form->partials, measure, stats);
    return form->measure != NO_MEASURE && (form->weight = add_extra(form->partials, weight));
}

static bool read_argument(Form *form, const Term *term, unsigned stats, bool may_measure) {
    const Collection *c = form->partials->reduction.collection;
    Measure measure;
    if (may_measure && read_measure(c, term, &measure) &&
        (form->measure = add_measure(form->partials, measure, stats)) != NO_MEASURE)
        return true;
    if (reads_small_columns(c, term)) return (form->weight = add_extra(form->partials, term));
    if (term && term->kind == TERM_CASE && term->count == 3 && is_null(term->children[2]))
        return read_condition(form, term->children[0]) &&
               read_argument(form, term->children[1], stats, may_measure);
    return may_measure && stats == STAT(STAT_SUM) && is_call(term, "*", 2) &&
           term_has_type(term, "DOUBLE") &&
           (read_product(form, term->children[0], term->children[1], stats) ||
            read_product(form, term->children[1], term->children[0], stats));
}

static const char *format_text(const Form *form, const char *format, ...) PRINTF_LIKE(2, 3);
static const char *format_text(const Form *form, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text =
        arena_vprintf(&form->partials->call->session->statement_arena, format, arguments);
    va_end(arguments);
    return text ? text
                : "(out of memory)"; /* does not parse, so the statement takes the plain path */
}

static const char *statistic(const Form *form, Stat stat) {
    return format_text(form, "\"" STAT_COLUMN "\"", form->measure, (int)stat);
}

static const char *counted_rows(const Form *form) {
    size_t measure = form->measure == NO_MEASURE ? form->presence : form->measure;
    return measure == NO_MEASURE ? "\"" ROWS_COLUMN "\""
                                 : format_text(form, "\"" STAT_COLUMN "\"", measure, STAT_COUNT);
}

/* `function(value)` over the partial groups that count, or if they are final the value of the one.
 */
static const char *over_groups(const Form *form, bool is_final, const char *function,
                               const char *value) {
    const char *test = form->weight ? format_text(form, "%s > 0 AND %s IS NOT NULL",
                                                  counted_rows(form), form->weight)
                                    : NULL;
    if (form->condition)
        test = format_text(form, "%s AND %s", test ? test : "true", form->condition);
    if (is_final)
        return test ? format_text(form, "(CASE WHEN %s THEN %s END)", test, value) : value;
    return test ? format_text(form, "%s%s) FILTER (WHERE %s)", function, value, test)
                : format_text(form, "%s%s)", function, value);
}

static const char *count_text(const Form *form, bool is_final) {
    return format_text(form, "CAST(coalesce(%s, 0) AS BIGINT)",
                       over_groups(form, is_final, "sum(", counted_rows(form)));
}

static const char *sum_text(const Form *form, bool is_final, const Term *argument) {
    const char *sum = form->measure == NO_MEASURE ? counted_rows(form) : statistic(form, STAT_SUM);
    if (form->weight)
        sum = format_text(form, "%s * CAST(%s AS %s)", sum, form->weight,
                          is_real(argument) ? "DOUBLE" : "HUGEINT");
    return over_groups(form, is_final, "sum(", sum);
}

static const char *variance_text(const Form *form, bool is_final, const char *name) {
    const char *count = count_text(form, is_final), *squares = statistic(form, STAT_SQUARES);
    if (!is_final)
        squares = format_text(form, "%s, %s, %s", counted_rows(form), statistic(form, STAT_MEAN),
                              squares);
    squares = over_groups(form, is_final, SQUARES_FUNCTION "(", squares);
    int lost = !strcasestr(name, "_pop");
    return format_text(form,
                       "(CASE WHEN %s <= %d THEN NULL WHEN %s = 1 THEN 0 WHEN isfinite(%s) THEN "
                       "%s(%s / (%s - %d)) "
                       "ELSE error('%s is out of range') END)",
                       count, lost, count, squares, strncasecmp(name, "std", 3) ? "" : "sqrt",
                       squares, count, lost, name);
}

typedef enum {
    COUNT,
    SUM,
    MEAN,
    WEIGHTED_MEAN,
    LEAST,
    GREATEST,
    VARIANCE,
    FUNCTION_KINDS
} FunctionKind;

static const struct {
    const char *names;
    unsigned stats;
} functions[FUNCTION_KINDS] = {
    [COUNT] = {"count count_star", 0},
    [SUM] = {"sum", STAT(STAT_SUM)},
    [MEAN] = {"avg mean", STAT(STAT_SUM)},
    [WEIGHTED_MEAN] = {"weighted_avg wavg", STAT(STAT_SUM)},
    [LEAST] = {"min", STAT(STAT_MIN)},
    [GREATEST] = {"max", STAT(STAT_MAX)},
    [VARIANCE] = {"variance var_samp var_pop stddev stddev_samp stddev_pop",
                  STAT(STAT_MEAN) | STAT(STAT_SQUARES)},
};

static FunctionKind function_kind(const char *name) {
    FunctionKind kind = 0;
    while (kind < FUNCTION_KINDS && !words_have(functions[kind].names, name)) kind++;
    return kind;
}

bool is_reducible_aggregate(const char *name) {
    return function_kind(name) < FUNCTION_KINDS;
}

static bool is_summable(const Term *term) {
    return is_real(term) ||
           words_have("TINYINT SMALLINT INTEGER BIGINT UTINYINT USMALLINT UINTEGER",
                      json_text(term->type, "id"));
}

static bool read_form(Form *form, const Aggregate *aggregate, FunctionKind kind) {
    const Term *const *arguments = aggregate->arguments.items;
    size_t count = aggregate->arguments.count;
    if (aggregate->has_filter && !read_condition(form, aggregate->filter)) return false;
    if (!count) return kind == COUNT;
    if (count != (kind == WEIGHTED_MEAN ? 2 : 1) || !arguments[0]) return false;
    if (kind == WEIGHTED_MEAN)
        return !aggregate->is_distinct && !aggregate->has_filter &&
               term_has_type(arguments[1], "DOUBLE") && is_real(arguments[0]) &&
               read_product(form, arguments[0], arguments[1], STAT(STAT_SUM));
    if ((kind == SUM || kind == MEAN) && !aggregate->is_distinct && !is_summable(arguments[0]))
        return false;
    Measure measure;
    if (kind == VARIANCE) {
        if (aggregate->is_distinct || !is_summable(arguments[0]) ||
            !read_measure(form->partials->reduction.collection, arguments[0], &measure))
            return false;
        measure.is_real = true;
        return (form->measure = add_measure(form->partials, measure, functions[kind].stats)) !=
               NO_MEASURE;
    }
    return read_argument(form, arguments[0], functions[kind].stats, !aggregate->is_distinct);
}

static bool write_form(const Form *form, const Aggregate *aggregate, FunctionKind kind,
                       bool is_final, Buffer *sql) {
    const Term *argument = aggregate->arguments.count ? aggregate->arguments.items[0] : NULL;
    const char *opening =
        format_text(form, "%s(%s", aggregate->name, aggregate->is_distinct ? "DISTINCT " : "");
    bool is_extreme = kind == LEAST || kind == GREATEST;
    if (aggregate->is_distinct || (is_extreme && form->weight)) {
        buffer_puts(sql, over_groups(form, false, opening, form->weight));
    } else if (is_extreme) {
        buffer_printf(sql, "CAST(%s AS ",
                      over_groups(form, is_final, opening,
                                  statistic(form, kind == LEAST ? STAT_MIN : STAT_MAX)));
        if (!argument || !type_write(argument->type, sql)) return false;
        buffer_puts(sql, ")");
    } else if (kind == COUNT || kind == VARIANCE) {
        buffer_puts(sql, kind == COUNT ? count_text(form, is_final)
                                       : variance_text(form, is_final, aggregate->name));
    } else if (kind == SUM) {
        buffer_puts(sql, sum_text(form, is_final, argument));
    } else {
        const char *rows = counted_rows(form);
        if (kind == WEIGHTED_MEAN) rows = format_text(form, "%s * %s", rows, form->weight);
        buffer_printf(sql, "(CAST(%s AS DOUBLE) / %s)", sum_text(form, is_final, argument),
                      over_groups(form, is_final, "sum(", rows));
    }
    return true;
}

static Finish plain_finish(const Form *form, const Aggregate *aggregate, FunctionKind kind) {
    if (form->weight || form->condition || form->presence != NO_MEASURE) return (Finish){0};
    if (kind == COUNT) return (Finish){true, .measure = form->measure, STAT_COUNT, TYPE_I64};
    if (kind == VARIANCE || !form->partials->reduction.measures[form->measure].is_real)
        return (Finish){0};
    if (kind == SUM || kind == MEAN)
        return (Finish){true, .measure = form->measure, STAT_SUM, TYPE_F64, kind == MEAN};
    return (Finish){true, .measure = form->measure, kind == LEAST ? STAT_MIN : STAT_MAX,
                    term_has_type(aggregate->arguments.items[0], "FLOAT") ? TYPE_F32 : TYPE_F64};
}

bool partials_add_aggregate(Partials *partials, const Aggregate *aggregate, Buffer *merging,
                            Buffer *final, Finish *finish) {
    FunctionKind kind = function_kind(aggregate->name);
    Form form = {partials, NO_MEASURE, NO_MEASURE, NULL, NULL};
    if (!read_form(&form, aggregate, kind)) return false;
    const Measure *measures = partials->reduction.measures;
    if (form.measure != NO_MEASURE && form.presence != NO_MEASURE &&
        measures[form.measure].column != measures[form.presence].column)
        return false;
    if (aggregate->is_distinct && !form.weight) return false;
    *finish = plain_finish(&form, aggregate, kind);
    /* These stay aggregates, so the statement must keep its grouping. */
    partials->has_finer_keys |=
        form.weight && (aggregate->is_distinct || kind == LEAST || kind == GREATEST);
    return write_form(&form, aggregate, kind, false, merging) &&
           write_form(&form, aggregate, kind, true, final);
}

static bool tests_only_measure(const Reduction *reduction, const Term *filter) {
    const Term *test = filter && filter->kind == TERM_NOT ? filter->children[0] : NULL;
    const Term *column = test && test->kind == TERM_IS_NULL ? test->children[0] : NULL;
    if (!column || column->kind != TERM_COLUMN || is_small(reduction->collection, column->column))
        return false;
    for (size_t m = 0; m < reduction->measure_count; m++)
        if (reduction->measures[m].column != column->column) return false;
    return reduction->measure_count;
}

void partials_write_source(const Partials *partials, Terms *filters, Buffer *sql) {
    size_t i = 0;
    while (i < filters->count && !tests_only_measure(&partials->reduction, filters->items[i])) i++;
    if (i == filters->count) {
        buffer_printf(sql, " FROM " PARTIALS_FUNCTION "(%zu)", partials->number);
        return;
    }
    filters->items[i] = filters->items[--filters->count];
    buffer_printf(sql,
                  " FROM (SELECT * REPLACE (\"" STAT_COLUMN "\" AS \"" ROWS_COLUMN
                  "\") FROM " PARTIALS_FUNCTION "(%zu) WHERE \"" STAT_COLUMN "\" > 0)",
                  (size_t)0, STAT_COUNT, partials->number, (size_t)0, STAT_COUNT);
}

static bool evaluates_cheaply(const Collection *c, const Predicate *predicate) {
    enum { FEW_MEMBERS = 256, MANY_CELLS = 8192 };
    for (size_t i = 0; i < predicate->child_count; i++)
        if (!evaluates_cheaply(c, &predicate->children[i])) return false;
    if (predicate->kind != PREDICATE_EXPRESSION) return true;
    for (size_t i = 0; i < predicate->expression->column_count; i++)
        if (!is_small(c, predicate->expression->columns[i])) return false;
    return c->count <= FEW_MEMBERS || c->rows / c->count >= MANY_CELLS;
}

/* Whether each cell would be a group of its own: the keys' columns span the grid, and either there
 * is one member or they hold the time, which sets members apart. */
static bool keeps_every_cell(const Reduction *reduction) {
    const Collection *c = reduction->collection;
    const Layout *layout = c->table.layouts[0];
    bool is_apart = c->count == 1;
    Axes axes = 0;
    for (size_t i = 0; layout && !layout->grid.ragged && i < reduction->key_count; i++) {
        for (size_t k = 0; !reduction->keys[i].expression && k < reduction->key_column_count; k++) {
            const Field *field = reduction->keys[i].columns >> k & 1
                                     ? collection_field(c, 0, reduction->key_columns[k])
                                     : NULL;
            for (size_t d = 0; field && d < field->rank; d++)
                axes |= AXIS(layout->grid.axes[field->dimensions[d]]);
            is_apart |= field && type_is_time(field->type);
        }
    }
    return axes && is_apart && axes == AXIS(layout->grid.rank) - 1;
}

/* A ragged axis folds run by run. Where a key may change with each row, the engine is ten times as
 * fast. */
static bool has_scattered_keys(const Reduction *reduction) {
    const Collection *c = reduction->collection;
    const Layout *layout = c->table.layouts[0];
    for (size_t k = 0; layout && layout->grid.ragged && k < reduction->key_column_count; k++) {
        const Field *field = collection_field(c, 0, reduction->key_columns[k]);
        for (size_t d = 0; field && d < field->rank; d++)
            if (!layout->grid.axes[field->dimensions[d]] &&
                !ragged_has_runs(layout, field->dimensions[d]))
                return true;
    }
    return false;
}

bool partials_are_worthwhile(const Partials *partials, const Predicate *predicate) {
    return evaluates_cheaply(partials->reduction.collection, predicate) &&
           !keeps_every_cell(&partials->reduction) && !has_scattered_keys(&partials->reduction);
}
