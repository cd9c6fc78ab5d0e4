/* Changing the rows, columns and indexes of managed tables. The record's member "indexes" maps an
 * index's name to its column. */
#include <inttypes.h>

#include "query/describe.h"
#include "query/dialect/dialect.h"
#include "query/statements/statements.h"

void write_table_name(Buffer *sql, const char *before, const char *name) {
    buffer_printf(sql, "%sbeacon.public.", before);
    buffer_quote(sql, '"', name);
}

Status write_rows(Query *query, Buffer *sql, Status made, uint64_t *count, Error *err) {
    Result *result = NULL;
    ArrowArray rows = {0};
    if (!made) made = buffer_status(sql, err);
    if (!made) made = session_query(query->session, buffer_text(sql), &result, err);
    if (!made && count) made = result_next(result, &rows, err);
    if (count) *count = rows.release ? *(const uint64_t *)rows.children[0]->buffers[1] : 0;
    if (rows.release) rows.release(&rows);
    result_close(result);
    buffer_free(sql);
    return made;
}

Status answer_count(Query *query, uint64_t count, Error *err) {
    Buffer sql = {0};
    buffer_printf(&sql, "SELECT %" PRIu64 "::UBIGINT AS count", count);
    return query_answer(query, &sql, err);
}

static Status write_and_answer(Query *query, Buffer *sql, Status made, Error *err) {
    uint64_t count;
    if (!made && query->only_describes) return query_answer(query, sql, err);
    TRY(write_rows(query, sql, made, &count, err));
    return answer_count(query, count, err);
}

static Status find_managed(Query *query, const char *name, json_t **out, Error *err) {
    TRY(query_record(query, RECORD_TABLE, name, out, err));
    if (!*out) return record_missing(RECORD_TABLE, name, err);
    if (json_has(*out, "kind", "managed")) return ST_OK;
    return error_set(err, ST_INVALID, "'%s' is not a managed table", name);
}

/* Reads the name of a managed table, and appends it after `before`. */
static Status start_write(Parser *parser, const char *before, Buffer *sql, Error *err) {
    const char *name = parser_table(parser);
    json_t *table;
    TRY(parser->status);
    TRY(find_managed(parser->query, name, &table, err));
    write_table_name(sql, before, name);
    return ST_OK;
}

/* The dialect leaves plain values as they are, and a syntax tree of thousands is slow to make. */
static bool is_plain_values(const char *sql) {
    if (!token_is(token_next(&sql), "values")) return false;
    for (Token token; (token = token_next(&sql)).kind != TOKEN_END;)
        if (token.kind != TOKEN_STRING && token.kind != TOKEN_NUMBER &&
            !words_have_part("( ) , - $* NULL TRUE FALSE DEFAULT DATE TIMESTAMP", token.start,
                             token.length))
            return false;
    return true;
}

static Status compose_insert(Parser *parser, Buffer *sql, Error *err) {
    TRY(start_write(parser, "INSERT INTO ", sql, err));
    Parser ahead = *parser;
    if (parser_accept(&ahead, "(") && !statement_is_query(parser_peek(&ahead))) {
        const json_t *columns = parser_columns(parser);
        for (size_t i = 0; i < json_array_size(columns); i++) {
            buffer_puts(sql, i ? ", " : " (");
            buffer_quote(sql, '"', string_text(json_array_get(json_array_get(columns, i), 0)));
        }
        buffer_puts(sql, ")");
    }
    buffer_puts(sql, parser_accept(parser, "BY NAME") ? " BY NAME " : " ");
    const char *rows = parser_query(parser);
    TRY(parser_finish(parser));
    if (!is_plain_values(rows)) return translate_query(parser->query, rows, sql, NULL, err);
    buffer_puts(sql, rows);
    return ST_OK;
}

Status insert_rows(Parser *parser, Error *err) {
    Buffer sql = {0};
    return write_and_answer(parser->query, &sql, compose_insert(parser, &sql, err), err);
}

/* An expression is translated as the filter of a query. */
static Status write_expression(Parser *parser, const char *stops, Buffer *sql, Error *err) {
    static const char carrier[] = "SELECT * WHERE ";
    const char *text = parser_text(parser, stops);
    if (!*text) parser_fail(parser, "an expression");
    TRY(parser->status);
    if (!(text = arena_printf(&parser->query->arena, "%s(%s)", carrier, text)))
        return error_nomem(err);
    Buffer translated = {0};
    Status st = translate_query(parser->query, text, &translated, NULL, err);
    if (!st) buffer_puts(sql, buffer_text(&translated) + strlen(carrier));
    buffer_free(&translated);
    return st;
}

static void write_alias(Parser *parser, Buffer *sql) {
    Token next = parser_peek(parser);
    if (next.kind == TOKEN_END || words_have_part("SET WHERE", next.start, next.length)) return;
    parser_accept(parser, "AS");
    buffer_puts(sql, " AS ");
    buffer_quote(sql, '"', parser_name(parser, "an alias"));
}

static Status write_filter(Parser *parser, Buffer *sql, Error *err) {
    if (parser_accept(parser, "WHERE")) {
        buffer_puts(sql, " WHERE ");
        TRY(write_expression(parser, "", sql, err));
    }
    return parser_finish(parser);
}

static Status compose_update(Parser *parser, Buffer *sql, Error *err) {
    TRY(start_write(parser, "UPDATE ", sql, err));
    write_alias(parser, sql);
    parser_expect(parser, "SET");
    for (const char *before = " SET "; *before != ',' || parser_accept(parser, ",");
         before = ", ") {
        buffer_puts(sql, before);
        buffer_quote(sql, '"', parser_name(parser, "a column"));
        parser_expect(parser, "=");
        buffer_puts(sql, " = ");
        if (parser_accept(parser, "DEFAULT"))
            buffer_puts(sql, "DEFAULT");
        else
            TRY(write_expression(parser, ", WHERE", sql, err));
    }
    return write_filter(parser, sql, err);
}

Status update_rows(Parser *parser, Error *err) {
    Buffer sql = {0};
    return write_and_answer(parser->query, &sql, compose_update(parser, &sql, err), err);
}

Status delete_rows(Parser *parser, Error *err) {
    Buffer sql = {0};
    Status st = start_write(parser, "DELETE FROM ", &sql, err);
    if (!st) write_alias(parser, &sql);
    if (!st) st = write_filter(parser, &sql, err);
    return write_and_answer(parser->query, &sql, st, err);
}

/* Makes the engine's index, or with no column drops it. Its indexes share one space of names. */
static Status set_index(Query *query, const char *table, const char *index, const char *column,
                        Error *err) {
    const char *name = arena_printf(&query->arena, "%s.%s", table, index);
    if (!name) return error_nomem(err);
    Buffer sql = {0};
    if (column) {
        buffer_puts(&sql, "CREATE INDEX IF NOT EXISTS ");
        buffer_quote(&sql, '"', name);
        write_table_name(&sql, " ON ", table);
        buffer_puts(&sql, " (");
        buffer_quote(&sql, '"', column);
        buffer_puts(&sql, ")");
    } else {
        write_table_name(&sql, "DROP INDEX IF EXISTS ", name);
    }
    return write_rows(query, &sql, ST_OK, NULL, err);
}

typedef struct {
    const char *table;
    const char *index, *column;
    const char *new_column; /* of ALTER: the column's name afterwards, or NULL if it goes */
    Buffer action;          /* of ALTER */
    bool is_optional;       /* IF EXISTS or IF NOT EXISTS */
} Alteration;

typedef Status Alter(Query *query, json_t *indexes, Alteration *how, Error *err);

static Status alter_in(Query *query, Change *change, Alter *alter, Alteration *how, Error *err) {
    json_t *table;
    change_lock(change);
    TRY(find_managed(query, how->table, &table, err));
    if (!(table = query_keep(query, json_deep_copy(table)))) return error_nomem(err);
    TRY(alter(query, json_object_get(table, "indexes"), how, err));
    return change_put(change, RECORD_TABLE, how->table, table, err);
}

static Status finish_alteration(Parser *parser, Alter *alter, Alteration *how, Error *err) {
    Change change;
    TRY(parser_finish(parser));
    TRY(query_change(parser->query, &change, err));
    return change_end(&change, alter_in(parser->query, &change, alter, how, err), err);
}

static Status alter_columns(Query *query, json_t *indexes, Alteration *how, Error *err) {
    const char *name;
    json_t *column;
    void *next;
    json_object_foreach_safe(indexes, next, name, column) {
        if (strcasecmp(string_text(column), how->column) != 0) continue;
        if (how->new_column ? json_string_set(column, how->new_column)
                            : json_object_del(indexes, name))
            return error_nomem(err);
    }
    return write_rows(query, &how->action, ST_OK, NULL, err);
}

static Status set_indexes(Query *query, const char *table_name, bool exist, Error *err) {
    const char *name;
    json_t *table, *column;
    TRY(find_managed(query, table_name, &table, err));
    json_object_foreach(json_object_get(table, "indexes"), name, column)
        TRY(set_index(query, table_name, name, exist ? string_text(column) : NULL, err));
    return ST_OK;
}

/* The engine alters no table that has an index, and crashes if one transaction drops the index and
 * alters the table. So they go before and come back after; a stop in between costs only speed. */
static Status alter_without_indexes(Parser *parser, Alteration *how, Error *err) {
    TRY(parser_finish(parser));
    Status st = set_indexes(parser->query, how->table, false, err);
    if (!st) st = finish_alteration(parser, alter_columns, how, err);
    Status restored = set_indexes(parser->query, how->table, true, st ? &(Error){{0}} : err);
    return st ? st : restored;
}

static void parse_column(Parser *parser, const char *verb, const char *condition, Alteration *how) {
    parser_accept(parser, "COLUMN");
    buffer_printf(&how->action, " %s COLUMN %s ", verb,
                  condition && parser_accept(parser, condition) ? condition : "");
    how->new_column = how->column = parser_name(parser, "a column");
    buffer_quote(&how->action, '"', how->column);
    buffer_puts(&how->action, " ");
}

Status alter_table(Parser *parser, Error *err) {
    Alteration how = {.table = parser_table(parser)};
    write_table_name(&how.action, "ALTER TABLE ", how.table);
    if (parser_accept(parser, "ADD")) {
        parse_column(parser, "ADD", "IF NOT EXISTS", &how);
        dialect_respell(parser_text(parser, ""), &how.action);
    } else if (parser_accept(parser, "ALTER")) {
        parse_column(parser, "ALTER", NULL, &how);
        dialect_respell(parser_text(parser, ""), &how.action);
    } else if (parser_accept(parser, "DROP")) {
        parse_column(parser, "DROP", "IF EXISTS", &how);
        how.new_column = NULL;
    } else if (!parser_accept(parser, "RENAME TO") && parser_accept(parser, "RENAME")) {
        parse_column(parser, "RENAME", NULL, &how);
        parser_expect(parser, "TO");
        buffer_puts(&how.action, "TO ");
        buffer_quote(&how.action, '"', how.new_column = parser_name(parser, "a column"));
    } else {
        parser_fail(parser, "ADD COLUMN, DROP COLUMN, RENAME COLUMN or ALTER COLUMN");
    }
    Status st = alter_without_indexes(parser, &how, err);
    buffer_free(&how.action);
    return st;
}

static Status add_index(Query *query, json_t *indexes, Alteration *how, Error *err) {
    if (strchr(how->table, '.'))
        return error_set(err, ST_UNSUPPORTED,
                         "'%s' takes in rows, and an index would keep it from widening",
                         how->table);
    if (!how->index) how->index = arena_printf(&query->arena, "%s_%s_idx", how->table, how->column);
    if (how->index && json_object_get(indexes, how->index))
        return how->is_optional
                   ? ST_OK
                   : error_set(err, ST_EXISTS, "index '%s' already exists", how->index);
    if (json_object_set_new(indexes, how->index, json_string(how->column))) return error_nomem(err);
    return set_index(query, how->table, how->index, how->column, err);
}

Status create_index(Parser *parser, Error *err) {
    Alteration how = {.is_optional = parser_accept(parser, "IF NOT EXISTS")};
    if (!token_is(parser_peek(parser), "on")) how.index = parser_name(parser, "the index's name");
    parser_expect(parser, "ON");
    how.table = parser_table(parser);
    const char *method = parser_accept(parser, "USING") ? parser_name(parser, "a method") : "btree";
    parser_expect(parser, "(");
    how.column = parser_name(parser, "a column");
    if (!parser_accept(parser, ")")) parser_fail(parser, ") since an index has one column");
    if (parser_accept(parser, "USING")) method = parser_name(parser, "a method");
    if (!parser->status && !words_have("btree bitmap inverted", method))
        return error_set(err, ST_INVALID, "USING %s: expected btree, bitmap or inverted", method);
    return finish_alteration(parser, add_index, &how, err);
}

static Status remove_index(Query *query, json_t *indexes, Alteration *how, Error *err) {
    if (!json_object_del(indexes, how->index))
        return set_index(query, how->table, how->index, NULL, err);
    if (how->is_optional) return ST_OK;
    return error_set(err, ST_NOT_FOUND, "table '%s' has no index '%s'", how->table, how->index);
}

Status drop_index(Parser *parser, Error *err) {
    Alteration how = {.is_optional = parser_accept(parser, "IF EXISTS")};
    how.index = parser_name(parser, "an index");
    parser_expect(parser, "ON");
    how.table = parser_table(parser);
    return finish_alteration(parser, remove_index, &how, err);
}

Status show_indexes(Parser *parser, Error *err) {
    if (!parser_accept(parser, "ON")) parser_accept(parser, "FROM");
    const char *name = parser_table(parser), *index;
    TRY(parser_finish(parser));
    json_t *table, *column, *rows = query_keep(parser->query, json_array());
    TRY(find_managed(parser->query, name, &table, err));
    json_object_foreach(json_object_get(table, "indexes"), index, column) {
        if (json_array_append_new(rows,
                                  json_pack("{s:s,s:O}", "index_name", index, "columns", column)))
            return error_nomem(err);
    }
    return query_answer_rows(parser->query, "index_name,columns", rows, err);
}
