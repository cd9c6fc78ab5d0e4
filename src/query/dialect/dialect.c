#include "query/dialect/dialect.h"

#include <stdio.h>

#include "engine/token.h"

/* Rewrites and macros repeat their arguments, so nesting them multiplies the engine's work. */
#define REPEATING                                                                                  \
    "nullif nvl2 nanvl date_trunc datetrunc pharos_date_trunc* to_timestamp* to_unixtime to_date " \
    "from_unixtime "                                                                               \
    "try_arrow_cast arrow_cast substr* octet_length overlay find_in_set regexp_match "             \
    "regexp_instr encode decode arrow_typeof map_* pharos_*"
#define SERIES "range generate_series"

enum {
    MAX_REPEATED_NODES = 100000,
    REPEATS = 5,
    TEXT_PER_NODE = 256,
    MAX_TOKENS = 400000,
    MAX_SUBQUERIES = 16
};

typedef enum { FROM_COLUMNS, FROM_INTEGER, FROM_DECIMAL, FROM_FLOAT } Typing;

/* Which kind of literal may decide the type of an expression. A later kind prevails. */
static Typing typing_of(const json_t *node) {
    if (!node) return FROM_COLUMNS;
    if (!strcmp(constant_type(node), "INTEGER")) return FROM_INTEGER;
    if (!strcmp(constant_type(node), "DECIMAL")) return FROM_DECIMAL;
    const char *name = node_function(node);
    if (!strcmp(constant_type(node), "DOUBLE") || words_have("avg stddev* var* sqrt ln", name))
        return FROM_FLOAT;
    if (words_have("abs round floor ceil trunc min max sum first last nullif lag lead", name))
        return typing_of(node_argument(node, 0));
    Typing typing = typing_of(json_object_get(node, "else_expr")), other;
    const json_t *checks = json_object_get(node, "case_checks");
    for (size_t i = 0; i < json_array_size(checks); i++)
        if ((other = typing_of(json_object_get(json_array_get(checks, i), "then_expr"))) > typing)
            typing = other;
    if (words_have("+ - * / % greatest least nvl", name) ||
        json_has(node, "type", "OPERATOR_COALESCE"))
        for (size_t i = 0; node_argument(node, i); i++)
            if ((other = typing_of(node_argument(node, i))) > typing) typing = other;
    return typing;
}

/* A DECIMAL of any width as a DOUBLE. The inner call is bound for its type, and never runs. */
static json_t *without_decimal(json_t *value) {
    json_t *witness = node_call("pharos_decimal_witness", NODES(json_deep_copy(value)));
    json_t *type =
        node_call("replace_type", NODES(witness, node_null("BIT"), json_deep_copy(value)));
    return node_call("cast_to_type", NODES(value, type));
}

static Status rewrite(Walk *walk, json_t *node, size_t *weight);

static Status repeat(Walk *walk, size_t *weight) {
    *weight *= REPEATS;
    walk->repeated += *weight;
    if (walk->repeated <= MAX_REPEATED_NODES + walk->tokens * REPEATS) return ST_OK;
    return error_set(walk->err, ST_LIMIT, "casts and conversions are nested too deeply");
}

/* Inside an expression, literals keep the engine's types, so that a FLOAT equals the number that it
 * shows. A column that is made of them gets Beacon's type. */
static Status rewrite_column(Walk *walk, json_t *item, size_t *weight) {
    Typing typing = typing_of(item);
    if (typing == FROM_FLOAT) typing = FROM_COLUMNS;
    bool is_constant = *constant_type(item);
    bool is_rank =
        walk->depth == 1 && words_have("row_number rank dense_rank ntile", node_function(item));
    bool is_narrow =
        words_have("date_part length char_length character_length", node_function(item));
    size_t own = 0;
    TRY(rewrite(walk, item, &own));
    if (typing == FROM_DECIMAL && !is_constant) TRY(repeat(walk, &own));
    *weight += own;
    if (!typing && !is_rank && !is_narrow) return ST_OK;
    json_t *value = node_inner(item);
    if (is_constant)
        value = node_cast(value, typing == FROM_INTEGER ? "BIGINT" : "DOUBLE");
    else if (typing)
        value = typing == FROM_INTEGER ? node_retype(value, "INTEGER", "BIGINT")
                                       : without_decimal(value);
    else
        value = node_retype(value, "BIGINT", is_rank ? "UBIGINT" : "INTEGER");
    node_replace(walk->edits, item, value);
    return ST_OK;
}

static Status rewrite_columns(Walk *walk, json_t *items, size_t *weight) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        TRY((json_is_array(item) ? rewrite_columns : rewrite_column)(walk, item, weight));
    }
    return ST_OK;
}

static void name_values(json_t *list, Edits *edits) {
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(json_array_get(json_object_get(list, "values"), 0)); i++)
        edits->failed |= json_array_append_new(names, json_sprintf("column%zu", i + 1)) != 0;
    node_set(edits, list, "expected_names", names);
}

/* Its column is `value`, unless the query uses the engine's name for it. */
static void name_series(const Walk *walk, json_t *source) {
    const char *name = node_function(json_object_get(source, "function"));
    if (!words_have(SERIES, name) || walk->uses_series_name ||
        json_count(source, "column_name_alias"))
        return;
    if (!*json_text(source, "alias")) node_set(walk->edits, source, "alias", json_string(name));
    node_set(walk->edits, source, "column_name_alias", json_pack("[s]", "value"));
}

static Status rewrite_children(Walk *walk, json_t *node, size_t *weight) {
    const char *key;
    size_t index;
    json_t *child;
    json_array_foreach(node, index, child) TRY(rewrite(walk, child, weight));
    json_object_foreach(node, key, child) {
        bool are_columns = !strcmp(key, "select_list") || !strcmp(key, "values");
        TRY((are_columns ? rewrite_columns : rewrite)(walk, child, weight));
    }
    return ST_OK;
}

/* The nodes of an expression once each alias among `sizes` is written out. */
static size_t expanded_size(json_t *node, const json_t *sizes) {
    const char *key;
    size_t index, size = json_member(node, "class") != NULL;
    json_t *child, *names = json_member(node, "column_names");
    if (json_array_size(names) == 1)
        return size + (size_t)json_integer_value(
                          json_object_get(sizes, string_text(json_array_get(names, 0))));
    json_array_foreach(node, index, child) size += expanded_size(child, sizes);
    json_object_foreach(node, key, child) size += expanded_size(child, sizes);
    return size;
}

/* The engine writes an earlier column out at each use of its alias, so a chain of them can double
 * at each step. */
static Status check_aliases(Walk *walk, json_t *items) {
    json_t *sizes = json_object(), *item;
    size_t index, total = 0, most = MAX_REPEATED_NODES + walk->tokens * REPEATS;
    json_array_foreach(items, index, item) {
        const char *alias = json_text(item, "alias");
        if (!*alias || total > most) continue;
        size_t size = expanded_size(item, sizes);
        total += size;
        walk->edits->failed |=
            json_object_set_new(sizes, alias, json_integer((json_int_t)size)) != 0;
    }
    json_decref(sizes);
    return total > most
               ? error_set(walk->err, ST_LIMIT,
                           "columns use earlier aliases too often; move some into a subquery")
               : ST_OK;
}

/* Tells an operand what only its parent shows. Of !~, only the NOT has a place in the text. */
static void prepare_operand(json_t *node, Edits *edits) {
    json_t *negated = json_has(node, "type", "OPERATOR_NOT") ? node_argument(node, 0) : NULL;
    if (negated && !json_member(negated, "query_location"))
        json_object_set(negated, "query_location", json_member(node, "query_location"));
    json_t *cast = *cast_type(node) ? json_member(node, "child") : NULL;
    if (!strcmp(node_function(cast), "sum")) node_set(edits, cast, IS_CAST, json_true());
}

/* Adds to *weight the nodes that the engine will see, where long text counts as several. */
static Status rewrite(Walk *walk, json_t *node, size_t *weight) {
    *weight += json_string_length(node) / TEXT_PER_NODE;
    if (!json_is_object(node) && !json_is_array(node)) return ST_OK;
    const char *class = json_text(node, "class");
    size_t own = (*class != '\0') + json_string_length(constant_value(node)) / TEXT_PER_NODE;
    bool is_select = json_has(node, "type", "SELECT_NODE");
    if (is_select) TRY(check_aliases(walk, json_member(node, "select_list")));
    if (is_select)
        TRY(name_columns(walk, json_member(node, "select_list"), json_member(node, "from_table")));
    if (json_count(node, "aggregates") > 1) /* a PIVOT's columns are then named after them */
        TRY(name_columns(walk, json_member(node, "aggregates"), NULL));
    prepare_operand(node, walk->edits);
    if (is_select) prepare_filter(json_member(node, "where_clause"), walk->edits);
    bool nests = is_subquery(node);
    walk->depth += is_select;
    walk->subqueries += nests;
    if (walk->subqueries > MAX_SUBQUERIES) /* binding them takes exponential time */
        return error_set(walk->err, ST_LIMIT, "subqueries in expressions are nested too deeply");
    if (strcmp(class, "CONSTANT") != 0) TRY(rewrite_children(walk, node, &own));
    walk->depth -= is_select;
    walk->subqueries -= nests;

    bool is_call = *node_function(node), is_cast = !strcmp(class, "CAST");
    if (is_cast ? rewrite_cast(node, walk->edits) : words_have(REPEATING, node_function(node)))
        TRY(repeat(walk, &own));
    *weight += own;
    if (is_call) return rewrite_call(walk, node);
    if (is_cast) return ST_OK;
    if (is_select) return guard_asof_joins(walk, node);
    if (words_have("COMPARISON BETWEEN OPERATOR", class))
        rewrite_comparison(node, walk->edits);
    else if (json_has(node, "type", "EXPRESSION_LIST"))
        name_values(node, walk->edits);
    else if (json_has(node, "type", "TABLE_FUNCTION"))
        name_series(walk, node);
    return ST_OK;
}

static Status parse_text(Session *session, Buffer *text, json_t **out, Error *err) {
    TRY(buffer_status(text, err));
    Status st = session_parse(session, buffer_text(text), out, err);
    if (st != ST_UNSUPPORTED) return st;
    return error_set(err, st, "expected a query; a PIVOT must list its values with IN (...)");
}

/* The engine wants AS before an alias that is a keyword, as in `count(*) rows`. */
static Status parse(Session *session, const char *sql, Buffer *text, json_t **out, Error *err) {
    enum { MAX_KEYWORD_ALIASES = 8 };
    respell_query(sql, NULL, text);
    Status st = parse_text(session, text, out, err);
    if (!st) return ST_OK;
    Error later = *err;
    for (int i = 0; st == ST_INVALID && i < MAX_KEYWORD_ALIASES; i++) {
        char word[32];
        if (sscanf(later.text, "Parser Error: syntax error at or near \"%31[A-Za-z_]", word) != 1 ||
            words_have("from where select", word))
            break;
        Buffer earlier = *text;
        *text = (Buffer){0};
        respell_query(buffer_text(&earlier), word, text);
        bool is_same = text->size == earlier.size;
        buffer_free(&earlier);
        if (is_same) break;
        if (!parse_text(session, text, out, &later)) return ST_OK;
    }
    return st;
}

static Status survey_tokens(Walk *walk, const char *sql) {
    for (Token token, before = {.start = ""};; before = token) {
        token = token_next(&sql);
        bool is_column = !token_is(token, "(") && !token_is(token, "between");
        walk->uses_series_name |= is_column && words_have_part(SERIES, before.start, before.length);
        if (token.kind == TOKEN_END) return ST_OK;
        if (++walk->tokens > MAX_TOKENS)
            return error_set(walk->err, ST_LIMIT, "the query has more than %d words and signs",
                             MAX_TOKENS);
    }
}

Status dialect_parse(Session *session, const char *sql, Buffer *text, Edits *edits, json_t **out,
                     Error *err) {
    Walk walk = {.session = session, .text = text, .edits = edits, .err = err};
    *out = NULL;
    TRY(survey_tokens(&walk, sql));
    TRY(parse(session, sql, text, out, err));
    size_t weight = 0;
    Status st = rewrite(&walk, *out, &weight);
    if (!st && edits->failed) st = error_nomem(err);
    if (!st) return ST_OK;
    json_decref(*out);
    *out = NULL;
    return st;
}
