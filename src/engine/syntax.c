/* Syntax trees and plans, as the engine serialises them. */
#include <ctype.h>
#include <stdlib.h>

#include "base/json.h"
#include "engine/internal.h"
#include "engine/tree.h"
#include "engine/twins.h"

#define NUMBER_OPENING "{\"#\":\""

static const char *skip_string(const char *at) {
    for (at++; *at && *at != '"'; at++) at += *at == '\\' && at[1];
    return at + (*at != '\0');
}

/* jansson refuses 2^64-1, Infinity and NaN, and would respell fractions. */
static void box_numbers(const char *at, Buffer *out) {
    static const char no_location[] = "\"query_location\":18446744073709551615,";
    const char *copied = at;
    while (*at) {
        const char *start = at;
        if (*at == '"' && !strncmp(at, no_location, sizeof no_location - 1)) {
            buffer_append(out, copied, (size_t)(start - copied));
            copied = at += sizeof no_location - 1;
        } else if (*at == '"') {
            at = skip_string(at);
        } else if (isdigit((unsigned char)*at) || strchr("-IN", *at)) {
            size_t length = strcspn(at, ",]}");
            at += length;
            if (length < 19 && strspn(start, "-0123456789") == length) continue;
            buffer_append(out, copied, (size_t)(start - copied));
            buffer_printf(out, NUMBER_OPENING "%.*s\"}", (int)length, start);
            copied = at;
        } else {
            at++;
        }
    }
    buffer_puts(out, copied);
}

/* Quotes inside strings are escaped, so a user's text cannot look like a boxed number. */
static void unbox_numbers(const char *at, Buffer *out) {
    for (const char *box; (box = strstr(at, NUMBER_OPENING));) {
        buffer_append(out, at, (size_t)(box - at));
        at = box + strlen(NUMBER_OPENING);
        size_t length = strcspn(at, "\"");
        buffer_append(out, at, length);
        at += length + strlen("\"}");
    }
    buffer_puts(out, at);
}

static void catch_text(duckdb_bind_info info) {
    Session *session = bind_session(info);
    duckdb_value text = duckdb_bind_get_parameter(info, 0);
    if (session && session->caught) *session->caught = duckdb_get_varchar(text);
    duckdb_destroy_value(&text);
    duckdb_logical_type type = duckdb_create_logical_type(DUCKDB_TYPE_BOOLEAN);
    duckdb_bind_add_result_column(info, "nothing", type);
    duckdb_destroy_logical_type(&type);
}

static void start_nothing(duckdb_init_info info) {
    (void)info;
}

static void produce_nothing(duckdb_function_info info, duckdb_data_chunk output) {
    (void)info;
    (void)output;
}

Status add_catch_function(Engine *engine, duckdb_connection connection, Error *err) {
    TableFunction function = {"pharos_catch",
                              1,
                              1,
                              .bind = catch_text,
                              .init = start_nothing,
                              .produce = produce_nothing};
    return engine_add_table_function(engine, connection, &function, err);
}

/* The call is made a table function's argument, which the engine works out while it binds. Running
 * a statement instead may hand it to another thread, and wait milliseconds for that. The caller
 * frees *out with duckdb_free. */
static Status call_function(Session *session, const char *function, const char *text,
                            const char *arguments, char **out, Error *err) {
    Buffer sql = {0};
    buffer_printf(&sql, "FROM pharos_catch(system.main.%s(", function);
    buffer_quote(&sql, '\'', text);
    buffer_printf(&sql, "%s))", arguments);
    duckdb_prepared_statement statement = NULL;
    *out = NULL;
    session->caught = out;
    Status st = buffer_status(&sql, err);
    if (!st) st = session_prepare(session, buffer_text(&sql), &statement, err);
    session->caught = NULL;
    duckdb_destroy_prepare(&statement);
    buffer_free(&sql);
    if (!st) return *out ? ST_OK : error_nomem(err);
    duckdb_free(*out);
    *out = NULL;
    return st;
}

static Status take_first(json_t *reply, const char *member, json_t **out, Error *err) {
    const char *message = json_string_value(json_object_get(reply, "error_message"));
    const char *kind = json_string_value(json_object_get(reply, "error_type"));
    if (message) TRY(blame_memory(message, err));
    if (message && kind && !strcmp(kind, "parser"))
        return error_set(err, ST_INVALID, "Parser Error: %s", message);
    if (message) return error_set(err, ST_UNSUPPORTED, "%s", message);
    json_t *items = json_object_get(reply, member);
    if (json_array_size(items) != 1)
        return error_set(err, ST_INVALID, "expected one statement, found %zu",
                         json_array_size(items));
    *out = json_incref(json_array_get(items, 0));
    return ST_OK;
}

/* Takes the text. */
static Status read_reply(char *text, const char *member, json_t **out, Error *err) {
    enum { MOST_BYTES = 256 << 20 }; /* its tree takes ten times as much */
    if (strlen(text) > MOST_BYTES) {
        duckdb_free(text);
        return error_set(err, ST_LIMIT, "the statement is too complex");
    }
    Buffer boxed = {0};
    box_numbers(text, &boxed);
    duckdb_free(text);
    json_error_t problem;
    json_t *reply = json_loads(buffer_text(&boxed), JSON_ALLOW_NUL, &problem);
    Status st = reply ? take_first(reply, member, out, err)
                : boxed.failed || !*problem.text
                    ? error_nomem(err)
                    : error_set(err, ST_LIMIT, "the statement is too complex: %s", problem.text);
    json_decref(reply);
    buffer_free(&boxed);
    return st;
}

Status session_serialize_plan(Session *session, const char *sql, bool optimizes, json_t **out,
                              Error *err) {
    char *text;
    const char *arguments =
        optimizes ? ", skip_null := true, optimize := true" : ", skip_null := true";
    TRY(call_function(session, "json_serialize_plan", sql, arguments, &text, err));
    return read_reply(text, "plans", out, err);
}

static Status parse(Session *session, const char *sql, bool is_marked, json_t **out, Error *err) {
    char *text;
    TRY(call_function(session, "json_serialize_sql", sql, "", &text, err));
    if (is_marked) twins_strip(text);
    return read_reply(text, "statements", out, err);
}

Status session_parse(Session *session, const char *sql, json_t **out, Error *err) {
    Buffer marked = {0};
    *out = NULL;
    twins_mark_keys(sql, &marked);
    Status st = buffer_status(&marked, err);
    /* What was marked may have been a keyword. */
    if (!st && (!marked.size || parse(session, buffer_text(&marked), true, out, err)))
        st = parse(session, sql, false, out, err);
    buffer_free(&marked);
    return st;
}

static json_t *quoted_name(const json_t *name) {
    Buffer text = {0};
    buffer_quote(&text, '"', json_string_value(name));
    json_t *quoted = text.failed ? NULL : json_string(buffer_text(&text));
    buffer_free(&text);
    return quoted;
}

/* The name before a star is printed bare. */
static bool protect_name(json_t *node) {
    json_t *name = json_object_get(node, "relation_name");
    return !json_string_length(name) ||
           !json_object_set_new(node, "relation_name", quoted_name(name));
}

/* A DOUBLE is printed as digits that read back as a DECIMAL, and `1.` as an INTEGER. */
static bool loses_type(const json_t *value) {
    const json_t *type = json_member(value, "type");
    return json_has(type, "id", "DOUBLE")
               ? boxed_number(json_member(value, "value")) != NULL
               : json_has(type, "id", "DECIMAL") &&
                     !json_integer_value(json_member(json_member(type, "type_info"), "scale"));
}

static bool protect_constant(json_t *node) {
    json_t *value = json_member(node, "value"), *type = json_member(value, "type");
    json_t *operand = json_has(type, "id", "DOUBLE")
                          ? json_pack("{s:{s:s},s:b,s:s}", "type", "id", "VARCHAR", "is_null", 0,
                                      "value", boxed_number(json_member(value, "value")))
                          : json_incref(value);
    return !json_object_update_new(
               node, json_pack("{s:s,s:s,s:O,s:b,s:{s:s,s:s,s:o}}", "class", "CAST", "type",
                               "OPERATOR_CAST", "cast_type", type, "try_cast", 0, "child", "class",
                               "CONSTANT", "type", "VALUE_CONSTANT", "value", operand)) &&
           !json_object_del(node, "value");
}

/* A CROSS JOIN is printed as a comma, which binds more loosely than what lies around it. */
static bool protect_joins(json_t *node) {
    static const char *const operands[] = {"left", "right", "source"};
    for (size_t i = 0; i < COUNT_OF(operands) && !json_has(node, "ref_type", "CROSS"); i++) {
        json_t *operand = json_member(node, operands[i]);
        if (json_has(operand, "ref_type", "CROSS") &&
            json_object_update_new(operand, json_pack("{s:s,s:o}", "ref_type", "REGULAR",
                                                      "condition", true_constant())))
            return false;
    }
    return true;
}

/* Joins are printed without parentheses, so only an ON or a USING shows where one ends. */
static bool needs_parentheses(const json_t *node) {
    return (words_have("NATURAL POSITIONAL", json_text(node, "ref_type")) &&
            is_join(json_member(node, "right"))) ||
           words_have("NATURAL POSITIONAL", json_text(json_member(node, "source"), "ref_type"));
}

/* Changes what the engine would print as SQL with another meaning. */
static bool protect(json_t *node) {
    if (json_member(node, "class") && loses_type(json_member(node, "value")))
        return protect_constant(node);
    if (!protect_joins(node)) return false;
    json_t *child;
    const char *key;
    size_t index;
    json_object_foreach(node, key, child) if (!protect(child)) return false;
    json_array_foreach(node, index, child) if (!protect(child)) return false;
    return protect_name(node);
}

Status session_unparse(Session *session, const json_t *statement, Buffer *sql, Error *err) {
    if (tree_has(statement, needs_parentheses))
        return error_set(err, ST_UNSUPPORTED,
                         "beside NATURAL or POSITIONAL, a join in parentheses must be a subquery");
    json_t *whole = json_pack("{s:b,s:[o]}", "error", 0, "statements", json_deep_copy(statement));
    char *dumped = whole && protect(whole) ? json_compact(whole) : NULL;
    json_decref(whole);
    if (!dumped) return error_nomem(err);
    Buffer plain = {0};
    unbox_numbers(dumped, &plain);
    free(dumped);
    char *text = NULL;
    Status st = buffer_status(&plain, err);
    if (!st)
        st = call_function(session, "json_deserialize_sql", buffer_text(&plain), "", &text, err);
    if (!st) buffer_puts(sql, text);
    duckdb_free(text);
    buffer_free(&plain);
    return st ? st : buffer_status(sql, err);
}

Status session_text_of(Session *session, const json_t *statement, Arena *arena, const char **sql,
                       Error *err) {
    Buffer text = {0};
    Status st = session_unparse(session, statement, &text, err);
    if (!st && !(*sql = arena_strdup(arena, buffer_text(&text)))) st = error_nomem(err);
    buffer_free(&text);
    return st;
}
