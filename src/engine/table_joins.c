/* A JOIN of an array source with a subquery or a table, over scan/join_table.h. That side runs
 * first.
 */
#include <stdlib.h>
#include <strings.h>

#include "engine/formulas.h"
#include "engine/joining.h"
#include "engine/keys.h"
#include "engine/tree.h"
#include "scan/join_table.h"

/* The engine joins a table with fewer rows within its caches, after its keys have pruned the scan.
 */
enum { MANY_ROWS = 10000 };

typedef struct {
    Joining *joining;
    Side *main, *other;
    json_t *source;   /* the other side, which stands alone */
    json_t *operands; /* of the main side, for each key */
    TableJoin join;
} TableJoining;

/* The uses of a name in FROM, and the lists of CTEs that define it. */
typedef struct {
    const char *name;
    size_t uses, definitions, position;
    json_t *list;
} Cte;

static bool find_cte(json_t *node, void *context) {
    Cte *cte = context;
    cte->uses += names_cte(node) && !strcasecmp(json_text(node, "table_name"), cte->name);
    json_t *list = json_member(json_member(node, "cte_map"), "map");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!strcasecmp(json_text(json_array_get(list, i), "key"), cte->name))
            *cte = (Cte){cte->name, cte->uses, cte->definitions + 1, i, list};
    return true;
}

/* A CTE that is used just here becomes a subquery. NULL if the side depends on any other. */
static json_t *stand_alone(Rewrite *rewrite, json_t *source, Cte *cte) {
    if (names_cte(source) && !json_count(source, "column_name_alias") &&
        !json_member(source, "sample")) {
        cte->name = json_text(source, "table_name");
        tree_walk(rewrite->statement, find_cte, cte);
        json_t *definition = json_member(json_array_get(cte->list, cte->position), "value");
        if (cte->uses != 1 || cte->definitions != 1) return NULL;
        source = json_pack("{s:s,s:s,s:O,s:O}", "type", "SUBQUERY", "alias", source_name(source),
                           "column_name_alias", json_member(definition, "aliases"), "subquery",
                           json_member(definition, "query"));
        if (!session_keep_json(rewrite->early.session, source)) return NULL;
    }
    return json_has(source, "type", "JOIN") || tree_has(source, names_cte) ? NULL : source;
}

/* Gives the other side a call that has only names and types. */
static Status describe_other(TableJoining *t, duckdb_prepared_statement statement) {
    Arena *arena = t->joining->rewrite->arena;
    size_t count = duckdb_prepared_statement_column_count(statement);
    Call *call = ARENA_NEW(arena, Call, 1);
    Collection *c = ARENA_NEW(arena, Collection, 1);
    if (!call || !c || !(call->offers = ARENA_NEW(arena, Offer, count)) ||
        !(c->columns = ARENA_NEW(arena, Column, count)))
        return ST_NOMEM;
    call->collection = c;
    for (uint32_t i = 0; i < count; i++) {
        char *name = (char *)duckdb_prepared_statement_column_name(statement, i);
        duckdb_logical_type type = duckdb_prepared_statement_column_logical_type(statement, i);
        bool is_plain = type_of_engine(type, &c->columns[i].type);
        call->offers[call->offer_count++] =
            (Offer){arena_strdup(arena, name), i, is_plain ? NULL : ""};
        duckdb_destroy_logical_type(&type);
        duckdb_free(name);
        if (!call->offers[i].name) return ST_NOMEM;
    }
    return joining_take_call(t->joining, t->other, call);
}

static Status bind_other(TableJoining *t) {
    Early *early = &t->joining->rewrite->early;
    json_t *tree;
    Plan plan; /* which, unlike a statement, may fail and leave the transaction whole */
    TRY(early_fill_in(early, "FROM " SIDE_PART, (Parts){.side = t->source}, &tree));
    TRY(plan_of_tree(early->session, tree, &plan, early->err));
    duckdb_prepared_statement statement;
    Status st = session_prepare(early->session, plan.sql, &statement, early->err);
    if (!st) st = describe_other(t, statement);
    duckdb_destroy_prepare(&statement);
    return st == ST_NOMEM ? error_nomem(early->err) : st;
}

static bool add_key(TableJoining *t, json_t *operand, const Offer *offer) {
    Side *other = t->other;
    if (!offer || offer->refusal || other->column_count == MAX_RANK ||
        side_position(other, offer->column) < other->column_count)
        return false;
    other->columns[other->column_count++] = offer->column;
    return !json_array_append(t->operands, operand);
}

static bool add_equality(void *context, json_t *a, json_t *b) {
    TableJoining *t = context;
    return add_key(t, b, side_offer(t->other, a)) || add_key(t, a, side_offer(t->other, b));
}

/* Whether their cells compare as the engine compares them. */
static bool are_comparable(const Term *operand, Type own, Type other) {
    if (term_is_real(operand)) return type_is_float(other);
    if (is_part_of_date(operand) && type_is_float(other)) return true;
    if (term_is_integer(operand)) return type_is_integer(other) && other != TYPE_U64;
    if (operand->kind != TERM_COLUMN) return term_is_instant(operand) && other == TYPE_TIME;
    return engine_type(own) == engine_type(other);
}

static Status read_key(TableJoining *t, const Term *operand, size_t k) {
    Call *call = t->main->call;
    const Collection *c = call->collection;
    TableKey *key = &t->join.keys[k];
    if (!reads_small_columns(c, operand) ||
        !are_comparable(operand, c->columns[operand->column].type,
                        t->other->call->collection->columns[t->other->columns[k]].type))
        return ST_UNSUPPORTED;
    *key = (TableKey){&operand->column, .column_count = 1};
    if (operand->kind != TERM_COLUMN) {
        TRY(joining_compute_key(t->joining, call, operand, &key->expression));
        key->columns = key->expression->columns;
        key->column_count = key->expression->column_count;
    }
    for (size_t i = 0; i < key->column_count; i++)
        if (call_check_units(call, key->columns[i], NULL, 0, &(Error){{0}})) return ST_UNSUPPORTED;
    return ST_OK;
}

static Status read_keys(TableJoining *t, json_t *main_source) {
    Early *early = &t->joining->rewrite->early;
    if (!session_keep_json(early->session, t->operands = json_array()))
        return error_nomem(early->err);
    if (!joining_read_equalities(t->joining, add_equality, t)) return ST_UNSUPPORTED;
    Terms operands = {0};
    if (t->other->column_count)
        TRY(joining_read_terms(t->joining, main_source, t->operands, &operands));
    for (; t->join.key_count < operands.count; t->join.key_count++) {
        const Term *operand = operands.items[t->join.key_count];
        TRY(read_key(t, operand, t->join.key_count));
        if (json_count(t->joining->node, "using_columns"))
            t->main->columns[t->main->column_count++] = operand->column;
    }
    return ST_OK;
}

static bool reads_arrays(const json_t *node) {
    return calls_array_reader(node) || json_has(node, "function_name", ARRAY_FUNCTION);
}

static Status run_other(TableJoining *t) {
    Rewrite *rewrite = t->joining->rewrite;
    Early *early = &rewrite->early;
    const Side *other = t->other;
    uint64_t most = (t->join.collection->options.settings->vm_memory_size << 20) / 8 /
                    sizeof(Text) / other->column_count;
    most = MIN(most, t->join.collection->rows);
    Buffer sql = {0};
    for (size_t i = 0; i < other->column_count; i++)
        buffer_printf(&sql, "%s#%u", i ? ", " : "SELECT ", other->columns[i] + 1);
    buffer_printf(&sql, " FROM " SIDE_PART " LIMIT %zu", (size_t)most);
    json_t *tree;
    Status st = early_fill_in(early, sql.failed ? NULL : buffer_text(&sql),
                              (Parts){.side = t->source}, &tree);
    buffer_free(&sql);
    TRY(st);
    Values *columns = ARENA_NEW(rewrite->arena, Values, other->column_count);
    if (!(t->join.columns = columns)) return error_nomem(early->err);
    t->join.column_count = other->column_count;
    duckdb_result result = {0};
    st = early_run(early, tree, t->joining->is_of_windows, &result) &&
                 duckdb_row_count(&result) < most &&
                 (duckdb_row_count(&result) >= MANY_ROWS || tree_has(t->source, reads_arrays))
             ? values_of_result(result, rewrite->arena, columns, early->err)
             : ST_UNSUPPORTED;
    duckdb_destroy_result(&result);
    for (size_t k = 0; !st && t->joining->is_of_windows && k < t->join.key_count; k++)
        if (columns[k].valid && memchr(columns[k].valid, 0, columns[k].count)) st = ST_UNSUPPORTED;
    return st;
}

static void close_table(void *table) {
    join_table_close(table);
}

/* Where every row has its match, a key that is a column of the same type serves for both sides. */
static void choose_targets(const TableJoining *t, bool is_inner) {
    const Collection *c = t->join.collection;
    for (size_t i = 0; i < t->main->column_count; i++) t->main->targets[i] = t->main->columns[i];
    for (size_t i = 0; i < t->other->column_count; i++) {
        const TableKey *key = is_inner && i < t->join.key_count ? &t->join.keys[i] : NULL;
        bool is_shared =
            key && !key->expression && c->columns[*key->columns].type == t->join.columns[i].type;
        t->other->targets[i] = is_shared ? *key->columns : (uint32_t)(c->column_count + i);
    }
    t->other->first = t->main->column_count;
}

static bool is_ragged(const Collection *c) {
    for (size_t i = 0; i < c->count; i++)
        if (c->table.layouts[i] && c->table.layouts[i]->grid.ragged) return true;
    return false;
}

Status table_join_replace(Joining *j, json_t *select, size_t main) {
    Rewrite *rewrite = j->rewrite;
    Early *early = &rewrite->early;
    bool is_inner = json_has(j->node, "join_type", "INNER");
    json_t *sources[] = {json_member(j->node, "left"), json_member(j->node, "right")};
    const Call *call = j->sides[main].call;
    Cte cte = {0};
    TableJoining t = {j, &j->sides[main], &j->sides[!main],
                      stand_alone(rewrite, sources[!main], &cte),
                      .join = {call->collection, .predicate = call->plan.predicate}};
    if (!t.source || (main && !is_inner) || early->status ||
        !early_may_gain(early->session, rewrite->statement) ||
        !joining_is_worthwhile(call->collection) || is_ragged(call->collection))
        return ST_UNSUPPORTED;
    t.other->alias = source_name(sources[!main]);
    TRY(bind_other(&t));
    TRY(read_keys(&t, sources[main]));
    if (!joining_read_uses(j, select)) return ST_UNSUPPORTED;
    TRY(run_other(&t));
    JoinTable *table;
    Status st = join_table_open(&t.join, &table, early->err);
    if (!session_defer(early->session, close_table, table)) return error_nomem(early->err);
    TRY(st);
    Call *joined;
    TRY(joining_create_call(j, &joined));
    joined->collection = join_table_collection(table);
    choose_targets(&t, is_inner);
    TRY(joining_replace(j, select, joined,
                        is_inner ? (uint32_t)joined->collection->column_count - 1 : NO_COLUMN));
    json_array_remove(cte.list, cte.position);
    return ST_OK;
}
