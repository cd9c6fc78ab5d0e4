#include "engine/pushdown.h"

#include <stdlib.h>

#include "engine/formulas.h"
#include "engine/tree.h"

typedef struct {
    Call *call;
    Arena *arena;
    bool is_exact;
} Builder;

static const Predicate always = {.kind = PREDICATE_AND}, never = {.kind = PREDICATE_OR};

static bool is_constant(const Term *term) {
    return term && term->kind == TERM_CONSTANT;
}

static int compare_starts(const void *a, const void *b, void *type) {
    return scalar_compare(*(Type *)type, ((const Interval *)a)->min, ((const Interval *)b)->min);
}

/* Whether the operand, compared with the constants in turn, could be made a leaf. */
static bool build_intervals(Builder *builder, const Term *operand, Comparison comparison,
                            const Term *const *constants, size_t count, Predicate *out) {
    const Term *column = ordered_column(operand);
    Interval *intervals = ARENA_NEW(builder->arena, Interval, count);
    if (!column || !intervals || comparison >= IS_SAME) return false;
    bool is_negated = comparison == IS_UNEQUAL || comparison == IS_LESS || comparison == IS_GREATER;
    *out = (Predicate){PREDICATE_IN, .column = column->column, .is_negated = is_negated,
                       .intervals = intervals};
    for (size_t i = 0; i < count; i++) {
        bool is_empty = true;
        if (!is_constant(constants[i])) return false;
        if (term_is_null(constants[i]) && is_negated) {
            *out = never;
            return true;
        }
        if (!term_is_null(constants[i]) &&
            !interval_of(operand, comparison ^ is_negated, constants[i],
                         &intervals[out->interval_count], &is_empty))
            return false;
        out->interval_count += !is_empty;
    }
    Type type = builder->call->collection->columns[column->column].type;
    qsort_r(intervals, out->interval_count, sizeof *intervals, compare_starts, &type);
    return true;
}

static bool build_leaf(Builder *builder, const Term *term, bool is_negated, Predicate *out) {
    const Term *const *children = term->children;
    if (term->kind == TERM_CONSTANT) {
        *out = !term_is_null(term) && json_is_true(json_member(term->node, "value")) != is_negated
                   ? always
                   : never;
        return true;
    }
    if (term->kind == TERM_IS_NULL && ordered_column(children[0])) {
        *out = (Predicate){PREDICATE_NULL, .column = ordered_column(children[0])->column,
                           .is_negated = is_negated};
        return true;
    }
    if (term->kind == TERM_IN)
        return build_intervals(builder, children[0], IS_EQUAL ^ is_negated, children + 1,
                               term->count - 1, out);
    return term->kind == TERM_COMPARE &&
           (build_intervals(builder, children[0], term->comparison ^ is_negated, children + 1, 1,
                            out) ||
            build_intervals(builder, children[1], comparison_mirror(term->comparison) ^ is_negated,
                            children, 1, out));
}

static Status build(Builder *builder, const Term *term, bool is_negated, Predicate *out,
                    Error *err);

static Status build_all(Builder *builder, PredicateKind kind, Terms terms, bool is_negated,
                        Predicate *out, Error *err) {
    Predicate *children = ARENA_NEW(builder->arena, Predicate, terms.count);
    if (!children) return error_nomem(err);
    *out = (Predicate){kind, children, .child_count = terms.count};
    /* Expressions go last: a plain leaf may spare their evaluation. */
    for (size_t i = 0, plain = 0, last = terms.count; i < terms.count; i++) {
        Predicate child;
        TRY(build(builder, terms.items[i], is_negated, &child, err));
        children[child.kind == PREDICATE_EXPRESSION ? --last : plain++] = child;
    }
    return ST_OK;
}

/* Where the term is true, or if negated where it is false. NULL is neither. */
static Status build(Builder *builder, const Term *term, bool is_negated, Predicate *out,
                    Error *err) {
    if (term && term->kind == TERM_NOT)
        return build(builder, term->children[0], !is_negated, out, err);
    if (term && (term->kind == TERM_AND || term->kind == TERM_OR))
        return build_all(builder,
                         (term->kind == TERM_AND) != is_negated ? PREDICATE_AND : PREDICATE_OR,
                         (Terms){term->children, term->count}, is_negated, out, err);
    if (term && (build_leaf(builder, term, is_negated, out) ||
                 formula_as_leaf(builder->call, term, is_negated, out)))
        return ST_OK;
    *out = (Predicate){.kind = PREDICATE_EXPRESSION};
    TRY(evaluator_create(builder->call, term, is_negated ? EVALUATE_FALSE : EVALUATE_TRUE,
                         &out->expression, err));
    if (!out->expression) {
        *out = always;
        builder->is_exact = false;
    }
    return ST_OK;
}

Status pushdown_filters(Call *call, Terms filters, Predicate *out, bool *is_exact, Error *err) {
    Builder builder = {call, &call->session->statement_arena, true};
    TRY(build_all(&builder, PREDICATE_AND, filters, false, out, err));
    *is_exact = builder.is_exact;
    return ST_OK;
}

/* For a call that is scanned once, and whose scan leaves the engine no row to filter out. */
static Status pushdown_top(Call *call, const PlannedScan *scans, Error *err) {
    enum { MOST_ROWS = 1 << 20 };
    const PlannedScan *only = NULL;
    /* Rows that had beaten others might then be skipped. */
    if (call->collection->options.skips_errors) return ST_OK;
    for (const PlannedScan *scan = scans; scan; scan = scan->next) {
        if (scan->call == call && only) return ST_OK;
        if (scan->call == call) only = scan;
    }
    if (!only || !only->top || (only->filters.count && !call->plan.is_filtered_in_full))
        return ST_OK;
    const json_t *order = json_item(only->top, "orders", 0),
                 *offset = json_member(only->top, "offset");
    json_int_t limit = json_integer_value(json_member(only->top, "limit"));
    if (limit < 1 || boxed_number(offset) || json_integer_value(offset) > MOST_ROWS - limit)
        return ST_OK;
    Contest *contest = ARENA_NEW(&call->session->statement_arena, Contest, 1);
    if (!contest) return error_nomem(err);
    *contest = (Contest){.count = (size_t)(limit + json_integer_value(offset)),
                         .nulls_lead = json_has(order, "null_order", "NULLS FIRST"),
                         .keeps_ties = json_count(only->top, "orders") > 1};
    if (formula_as_contest(call, only->top_key, !order_falls(order), contest))
        call->plan.contest = contest;
    return ST_OK;
}

static Status pushdown_call(Call *call, const PlannedScan *scans, Error *err) {
    Arena *arena = &call->session->statement_arena;
    Predicate *children = NULL, *any = ARENA_NEW(arena, Predicate, 3);
    if (!any) return error_nomem(err);
    size_t count = 0;
    bool is_exact = false;
    for (const PlannedScan *scan = scans; scan; scan = scan->next) {
        if (scan->call != call) continue;
        if (!scan->filters.count) return ST_OK;
        if (!(children = arena_grow(arena, children, count, sizeof *children)))
            return error_nomem(err);
        TRY(pushdown_filters(call, scan->filters, &children[count++], &is_exact, err));
    }
    *any = (Predicate){PREDICATE_OR, children, .child_count = count};
    if (count == 1) *any = *children;
    /* A scan that gives rows evaluates an expression only where that pays. */
    call->plan.is_filtered_in_full = count == 1 && is_exact && !predicate_has_expression(any);
    if (call->plan.predicate) {
        any[1] = *call->plan.predicate;
        any[2] = (Predicate){PREDICATE_AND, any, .child_count = 2};
    }
    call->plan.predicate = call->plan.predicate ? &any[2] : any;
    return ST_OK;
}

Status pushdown_plan(const Plan *plan, Error *err) {
    for (const PlannedScan *scan = plan->scans; scan; scan = scan->next) {
        Call *call = scan->call;
        if (!call->plan.is_made && call->collection->options.settings->enable_pruning) {
            TRY(pushdown_call(call, scan, err));
            TRY(pushdown_top(call, scan, err));
        }
        call->plan.is_made = true;
    }
    return ST_OK;
}
