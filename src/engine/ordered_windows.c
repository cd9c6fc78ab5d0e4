/* lag, lead, and moving and running aggregates along a coordinate, over scan/windowed.h. The
 * windows stand for the right side of a join, whose left side is the SELECT's source. */
#include "engine/formulas.h"
#include "engine/joining.h"
#include "engine/pushdown.h"
#include "engine/scan_joins.h"
#include "engine/tree.h"
#include "engine/windows.h"
#include "scan/windowed.h"

enum { MOST_WINDOWS = 32 };

typedef struct {
    Joining *joining;
    Side *source;
    json_t *nodes[MOST_WINDOWS];
    size_t count;
    json_t *operands;        /* of each in turn: partition, order, frame, argument and FILTER */
    const Term *const *next; /* the same, as far as they are unread */
    Windowing *windowing;
    bool is_refused;
} Ordered;

static json_t *order_of(const json_t *window) {
    return json_member(json_item(window, "orders", 0), "expression");
}

static bool collect_window(json_t *node, void *context) {
    Ordered *o = context;
    if (!is_window(node)) return !is_subquery(node);
    if (o->count && node == *o->nodes) return false;
    json_t *others[] = {order_of(node),
                        json_member(node, "offset_expr"),
                        json_member(node, "start_expr"),
                        json_member(node, "end_expr"),
                        json_item(node, "children", 0),
                        json_member(node, "filter_expr")};
    o->is_refused |= o->count == MOST_WINDOWS || json_count(node, "orders") > 1 ||
                     json_count(node, "children") > 1 || json_count(node, "arg_orders") ||
                     *json_text(node, "schema") || json_member(node, "default_expr") ||
                     json_is_true(json_member(node, "distinct")) ||
                     !json_has(node, "exclude_clause", "NO_OTHER") ||
                     json_array_extend(o->operands, json_member(node, "partitions"));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        o->is_refused |= others[i] && json_array_append(o->operands, others[i]);
    if (!o->is_refused) o->nodes[o->count++] = node;
    return false;
}

static bool read_steps(const Term *term, int64_t *out) {
    __int128 steps;
    if (!term || term->kind != TERM_CONSTANT || !term_is_integer(term) ||
        !constant_integer(term->node, &steps))
        return false;
    *out = (int64_t)steps;
    return steps >= 0 && steps <= INT32_MAX;
}

/* No two rows of a partition have the same key, so the peers of a row are the row itself. */
static bool read_bound(Ordered *o, const json_t *window, const char *bound, Frame *frame,
                       int64_t *out) {
    const char *kind = json_text(window, bound);
    bool precedes = strstr(kind, "PRECEDING");
    *out = precedes ? -UNBOUNDED : UNBOUNDED;
    if (words_have("UNBOUNDED_PRECEDING UNBOUNDED_FOLLOWING", kind)) return true;
    if (!order_of(window)) return !strcmp(bound, "end") && !strcmp(kind, "CURRENT_ROW_RANGE");
    *out = 0;
    if (words_have("CURRENT_ROW_RANGE CURRENT_ROW_ROWS", kind)) return true;
    frame->is_range = words_have("EXPR_PRECEDING_RANGE EXPR_FOLLOWING_RANGE", kind);
    bool is_read = frame->is_range ? constant_duration(*o->next++, out)
                                   : words_have("EXPR_PRECEDING_ROWS EXPR_FOLLOWING_ROWS", kind) &&
                                         read_steps(*o->next++, out);
    if (precedes) *out = -*out;
    return is_read;
}

static bool read_frame(Ordered *o, const json_t *window, Frame *out) {
    static const char *const names[] = {[FRAME_SHIFT] = "lag lead",
                                        [FRAME_FIRST] = "first first_value",
                                        [FRAME_LAST] = "last last_value",
                                        [FRAME_COUNT] =
                                            "count count_star row_number rank dense_rank",
                                        [FRAME_SUM] = "sum",
                                        [FRAME_MEAN] = "avg mean",
                                        [FRAME_MIN] = "min",
                                        [FRAME_MAX] = "max",
                                        [FRAME_SAMPLE_VARIANCE] = "variance var_samp",
                                        [FRAME_VARIANCE] = "var_pop",
                                        [FRAME_SAMPLE_DEVIATION] = "stddev stddev_samp",
                                        [FRAME_DEVIATION] = "stddev_pop"};
    const char *name = json_text(window, "function_name");
    size_t kind = 0;
    while (kind < COUNT_OF(names) && !words_have(names[kind], name)) kind++;
    *out = (Frame){(FrameKind)kind, .to = 0};
    int64_t steps = 1;
    if (kind == COUNT_OF(names) ||
        (json_member(window, "offset_expr") && !read_steps(*o->next++, &steps)) ||
        !read_bound(o, window, "start", out, &out->from) ||
        !read_bound(o, window, "end", out, &out->to))
        return false;
    if (json_has(window, "type", "WINDOW_AGGREGATE")) return kind >= FRAME_COUNT;
    if (kind == FRAME_COUNT) *out = (Frame){FRAME_COUNT, -UNBOUNDED, .to = 0};
    if (!strcmp(name, "lag")) steps = -steps;
    if (kind == FRAME_SHIFT) *out = (Frame){FRAME_SHIFT, steps, .to = steps};
    return order_of(window) &&
           (kind != FRAME_SHIFT || !json_is_true(json_member(window, "ignore_nulls")));
}

/* The first ordered window gives the keys, and all must have the same. */
static bool read_keys(Ordered *o, const json_t *window, bool are_new) {
    size_t partition = json_count(window, "partitions"), count = partition + !!order_of(window);
    const Term *const *keys = o->next;
    o->next += count;
    uint32_t seen = 0;
    for (size_t k = 0; k < count; k++) {
        if (k == MAX_RANK || !keys[k] || keys[k]->kind != TERM_COLUMN ||
            (are_new && !side_add_key(o->source, keys[k]->column)))
            return false;
        for (size_t i = 0; i < o->source->column_count; i++)
            if (o->source->columns[i] == keys[k]->column && (i < partition) == (k < partition))
                seen |= 1u << i;
    }
    return partition + 1 == o->source->column_count && seen == (1u << count) - 1;
}

/* The engine might never meet a row on which an expression fails. */
static bool may_fail(InputSources inputs) {
    for (size_t i = 0; i < inputs.count; i++)
        if (inputs.items[i].expression ||
            (inputs.items[i].test && predicate_has_expression(inputs.items[i].test)))
            return true;
    return false;
}

/* Integers stay so only where they are merely moved. */
static Type type_like(const Collection *c, const Term *value, bool is_moved) {
    if (value && is_time_column(c, value)) return c->columns[value->column].type;
    if (term_has_type(value, "FLOAT")) return TYPE_F32;
    return is_moved && !term_is_real(value) ? TYPE_I64 : TYPE_F64;
}

/* Sets *type to the engine's for the result, if the scan's differs. */
static bool read_argument(Ordered *o, const json_t *node, Window *out, const json_t **type) {
    const Collection *c = o->source->call->collection;
    Frame *frame = &out->frame;
    const Term *value = json_count(node, "children") ? *o->next++ : NULL; /* NULL counts rows */
    bool is_moved = frame->kind < FRAME_COUNT, is_counted = frame->kind == FRAME_COUNT;
    bool keeps_type = is_moved || frame->kind == FRAME_MIN || frame->kind == FRAME_MAX;
    if (json_count(node, "children") && !value) return false;
    if (is_counted && value && value->kind == TERM_CONSTANT && !term_is_null(value)) value = NULL;
    if (!is_counted && !term_is_exact_real(value) && !(is_moved && is_time_column(c, value)) &&
        !(frame->kind == FRAME_SHIFT && term_is_integer(value)))
        return false;
    FormulaUse use = is_counted ? FOR_NULLS : is_moved ? FOR_VALUES : FOR_REALS;
    /* Columns alone come first, since what the engine is asked for may fail. */
    FormulaReader reader = formula_reader(o->source->call, &out->inputs, true);
    size_t inputs = out->inputs.count;
    if (!(frame->formula = formula_of_value(&reader, value, use))) {
        out->inputs.count = inputs;
        reader = formula_reader(o->source->call, &out->inputs, false);
        frame->formula = formula_of_value(&reader, value, use);
    }
    reader.takes_only_columns = false;
    if (is_moved && frame->kind != FRAME_SHIFT && !json_is_true(json_member(node, "ignore_nulls")))
        frame->formula = formula_or_bits(&reader, frame->formula, KEPT_NULL);
    if (json_member(node, "filter_expr"))
        frame->formula = formula_filtered(&reader, frame->formula, *o->next++);
    frame->type = is_counted ? TYPE_I64 : keeps_type ? type_like(c, value, is_moved) : TYPE_F64;
    if (value && keeps_type && term_is_integer(value)) *type = value->type;
    if (frame->kind == FRAME_SUM && term_is_integer(value)) {
        json_t *huge = json_pack("{s:s}", "id", "HUGEINT");
        if (!session_keep_json(o->source->call->session, huge)) return false;
        *type = huge;
    }
    return frame->formula && !may_fail(out->inputs);
}

static bool units_agree(const Call *call, InputSources inputs, Arena *arena) {
    bool *is_read = ARENA_NEW(arena, bool, call->collection->column_count);
    if (is_read) inputs_mark_columns(inputs, is_read);
    for (uint32_t column = 0; is_read && column < call->collection->column_count; column++)
        if (is_read[column] && call_check_units(call, column, NULL, 0, &(Error){{0}})) return false;
    return is_read;
}

/* Makes it an output of the right side, and puts a reference to that in its place. */
static bool read_window(Ordered *o, size_t i, Window *window) {
    Rewrite *rewrite = o->joining->rewrite;
    json_t *node = o->nodes[i];
    const json_t *type = NULL;
    if (!read_keys(o, node, false) || !read_frame(o, node, &window->frame) ||
        !read_argument(o, node, window, &type) ||
        !units_agree(o->source->call, window->inputs, rewrite->arena))
        return false;
    if (order_falls(json_item(node, "orders", 0))) window->frame = frame_mirror(window->frame);
    Term *column = term_create(TERM_COLUMN, 0, rewrite->arena),
         *cast = term_create(TERM_CAST, 1, rewrite->arena);
    const char *name = arena_printf(rewrite->arena, JOINED_PREFIX "%zu.item%zu", rewrite->tries, i);
    json_t *text = json_string(name);
    if (!session_keep_json(rewrite->early.session, text) || !column || !cast) return false;
    column->column = (uint32_t)i;
    *cast->children = term_finish(column);
    cast->type = type;
    o->joining->sides[1].outputs[i] = (Output){name, type ? term_finish(cast) : column, TYPE_COUNT};
    return window_replace(node, column_reference(text));
}

static Status read_windows(Ordered *o) {
    Arena *arena = o->joining->rewrite->arena;
    Window *windows = ARENA_NEW(arena, Window, o->count);
    Side *results = &o->joining->sides[1];
    *results = (Side){.outputs = ARENA_NEW(arena, Output, o->count),
                      o->count,
                      ARENA_NEW(arena, uint32_t, o->count),
                      ARENA_NEW(arena, uint32_t, o->count)};
    if (!windows || !results->outputs || !results->columns || !results->targets)
        return error_nomem(o->joining->rewrite->early.err);
    const Term *const *first = o->next;
    if (!read_keys(o, *o->nodes, true)) return ST_UNSUPPORTED;
    o->next = first;
    for (size_t i = 0; i < o->count; i++)
        if (!read_window(o, i, &windows[i])) return ST_UNSUPPORTED;
    const Call *call = o->source->call;
    *o->windowing = (Windowing){{call->collection, call->plan.predicate, .keys = o->source->columns,
                                 o->source->column_count},
                                .windows = windows,
                                o->count};
    Ordering *ordering = &o->windowing->ordering;
    for (size_t i = 0; i < o->count; i++) ordering->wants_times |= windows[i].frame.is_range;
    Type key = call->collection->columns[ordering->keys[ordering->key_count - 1]].type;
    return ordering->wants_times && key != TYPE_TIME ? ST_UNSUPPORTED : ST_OK;
}

static bool reads_only(const Term *term, const uint32_t *columns, size_t count) {
    for (size_t i = 0; term && i < term->count; i++)
        if (!reads_only(term->children[i], columns, count)) return false;
    for (size_t i = 0; term && term->kind == TERM_COLUMN && i < count; i++)
        if (columns[i] == term->column) return true;
    return term && term->kind != TERM_COLUMN;
}

/* A filter on the partition's keys may as well follow the windows. */
static Status read_filter(Ordered *o, Terms filters) {
    Rewrite *rewrite = o->joining->rewrite;
    Ordering *ordering = &o->windowing->ordering;
    Terms own = {ARENA_NEW(rewrite->arena, const Term *, filters.count), 0};
    Predicate *filter = ARENA_NEW(rewrite->arena, Predicate, 1);
    if (!own.items || !filter) return error_nomem(rewrite->early.err);
    for (size_t i = 0; i < filters.count; i++)
        if (!reads_only(filters.items[i], ordering->keys, ordering->key_count - 1))
            own.items[own.count++] = filters.items[i];
    if (!own.count) return ST_OK;
    bool is_exact;
    TRY(pushdown_filters(o->source->call, own, filter, &is_exact, rewrite->early.err));
    ordering->filter = filter;
    ordering->may_mask = !predicate_has_expression(filter);
    return is_exact ? ST_OK : ST_UNSUPPORTED;
}

static Status read_select(Ordered *o) {
    Joining *j = o->joining;
    Early *early = &j->rewrite->early;
    Plan plan;
    TRY(side_read(early, j->node, o->source));
    if (!o->source->call || !joining_is_worthwhile(o->source->call->collection))
        return ST_UNSUPPORTED;
    TRY(side_plan(early, o->source, o->operands, json_member(j->select, "where_clause"), &plan));
    if (tree_has(plan.tree, has_collation)) return ST_UNSUPPORTED;
    o->next = plan.outputs.items;
    TRY(read_windows(o));
    TRY(read_filter(o, plan.scans->filters));
    return windows_finish(j->select, o->source) ? ST_OK : error_nomem(early->err);
}

/* lag(x, n, default) becomes a choice by lag(1, n), which is NULL just where no row is there. */
static bool spell_default(json_t *node, void *context) {
    Ordered *o = context;
    json_t *fallback = is_window(node) ? json_member(node, "default_expr") : NULL;
    if (!fallback) return !is_subquery(node);
    Early *early = &o->joining->rewrite->early;
    json_t *plain = json_deep_copy(node), *tree;
    o->is_refused |=
        !session_keep_json(early->session, plain) || json_object_del(plain, "default_expr") ||
        json_object_set_new(plain, "alias", json_string("")) || json_count(node, "children") != 1 ||
        early_fill_in(early,
                      "SELECT CASE WHEN 1 IS NULL THEN cast_to_type(" TEST_PART ", " KEY_PART
                      ") ELSE " KEY_PART " END",
                      (Parts){.key = plain, .test = fallback}, &tree);
    if (o->is_refused) return false;
    json_t *choice = json_deep_copy(json_item(json_member(tree, "node"), "select_list", 0)),
           *test = json_member(json_item(choice, "case_checks", 0), "when_expr"),
           *ones = json_deep_copy(plain);
    bool is_made = !json_object_set(ones, "children", json_member(test, "children"));
    is_made &= !json_object_set_new(test, "children", json_pack("[o]", ones));
    o->is_refused |= !window_replace(node, choice) || !is_made;
    return false;
}

static bool find_ordered(json_t *node, void *first) {
    if (is_window(node) && order_of(node) && !*(json_t **)first) *(json_t **)first = node;
    return !is_subquery(node);
}

Status ordered_windows_replace(Joining *j) {
    json_t *original = j->select, *first = NULL;
    Rewrite *rewrite = j->rewrite;
    Session *session = rewrite->early.session;
    Ordered o = {j, &j->sides[0], .windowing = ARENA_NEW(rewrite->arena, Windowing, 1)};
    if (!windows_may_leave_engine(original)) return ST_UNSUPPORTED;
    if (!o.windowing || !session_keep_json(session, j->select = json_deep_copy(original)) ||
        !session_keep_json(session, o.operands = json_array()) ||
        !session_keep_json(session, j->residue = json_array()))
        return error_nomem(rewrite->early.err);
    j->node = json_member(j->select, "from_table");
    windows_walk(j->select, spell_default, &o);
    windows_walk(j->select, find_ordered, &first);
    if (!first) return ST_UNSUPPORTED;
    collect_window(first, &o);
    windows_walk(j->select, collect_window, &o);
    if (o.is_refused) return ST_UNSUPPORTED;
    TRY(read_select(&o));
    if (!joining_read_uses(j)) return ST_UNSUPPORTED;
    o.windowing->column_count = o.source->column_count;
    for (uint32_t i = 0; i < o.source->column_count; i++) o.source->targets[i] = i;
    for (size_t i = 0; i < j->sides[1].column_count; i++)
        j->sides[1].targets[i] = (uint32_t)o.source->column_count + j->sides[1].columns[i];
    Call *call;
    Collection *collection;
    TRY(joining_create_call(j, CALL_WINDOWS, &call));
    TRY(windowed_open(o.windowing, &call->counters, rewrite->arena, &collection,
                      rewrite->early.err));
    TRY(call_adopt(call, collection, rewrite->early.err));
    TRY(joining_replace(j, call, NO_COLUMN));
    return tree_replace(original, json_incref(j->select)) ? ST_OK : error_nomem(rewrite->early.err);
}
