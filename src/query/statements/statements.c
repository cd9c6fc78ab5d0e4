#include "query/statements/statements.h"

#include <inttypes.h>

#include "query/describe.h"
#include "query/system.h"

enum { MAX_STATEMENT_BYTES = 16 << 20 };

/* Frees the buffer. */
static Status answer_query(Query *query, Buffer *prefix, const char *sql, Error *err) {
    Status st = translate_answer(query, sql, prefix, err);
    if (!st) return query_answer(query, prefix, err);
    buffer_free(prefix);
    return st;
}

/* The engine takes no table function here, and `DESCRIBE tables` for a statement of its own. */
static const char *spell_out_subject(Parser parser, const char *sql) {
    const char *verb = parser_accept(&parser, "SUMMARIZE") ? "SUMMARIZE" : "DESCRIBE";
    if (*verb == 'D' && !parser_accept(&parser, "DESCRIBE") && !parser_accept(&parser, "DESC"))
        return sql;
    if (statement_is_query(parser_peek(&parser))) return sql;
    return arena_printf(&parser.query->arena, "%s FROM %s", verb, parser.at);
}

static Status explain(Parser *parser, Error *err) {
    Parser ahead = *parser;
    bool has_brackets = parser_accept(&ahead, "(") && !statement_is_query(parser_peek(&ahead));
    if (has_brackets) *parser = ahead;
    bool analyzes = false, is_json = false;
    for (bool more = true; more;) {
        if (parser_accept(parser, "ANALYZE") || parser_accept(parser, "ANALYSE"))
            analyzes = true;
        else if (parser_accept(parser, "FORMAT"))
            is_json = words_have("json pgjson", parser_name(parser, "a format"));
        else
            more = parser_accept(parser, "VERBOSE") || parser_accept(parser, ",");
    }
    if (has_brackets) parser_expect(parser, ")");
    if (!parser->status && !statement_is_query(parser_peek(parser)))
        TRY(query_require_admin(parser->query, "anything but a query", err));
    const char *sql = parser_query(parser);
    TRY(parser_finish(parser));
    Buffer prefix = {0};
    buffer_puts(&prefix, "EXPLAIN ");
    if (is_json) buffer_puts(&prefix, analyzes ? "(ANALYZE, FORMAT JSON) " : "(FORMAT JSON) ");
    if (analyzes && !is_json) buffer_puts(&prefix, "ANALYZE ");
    return answer_query(parser->query, &prefix, sql, err);
}

static Status analyze_files(Parser *parser, Error *err) {
    Query *query = parser->query;
    const char *prefix = parser_peek(parser).kind == TOKEN_STRING ? parser_string(parser, "") : "";
    bool force = parser_accept(parser, "FORCE");
    TRY(parser_finish(parser));
    if (!query->lake->index)
        return error_set(err, ST_INVALID, "ANALYZE FILES needs BEACON_FILE_STATS_ENABLE");
    IndexProgress *progress = &query->indexing;
    query->is_indexing = true;
    TRY(index_analyze(query->lake->index, &query->access, prefix, force, progress, err));
    Buffer sql = {0};
    buffer_printf(&sql,
                  "SELECT COLUMNS(*)::UBIGINT FROM (VALUES (%" PRIu64 ", %" PRIu64 ", %" PRIu64
                  ", %" PRIu64 ", %" PRIu64 ", %" PRIu64
                  ")) AS report(discovered, requeued, analyzed, failed, segments, pending)",
                  progress->discovered, progress->requeued, progress->analyzed, progress->failed,
                  progress->segments, progress->pending);
    return query_answer(query, &sql, err);
}

static Status show_tables(Parser *parser, Error *err) {
    TRY(parser_finish(parser));
    return answer_query(parser->query, &(Buffer){0}, "FROM information_schema.tables", err);
}

static Status show_columns(Parser *parser, Error *err) {
    if (!parser_accept(parser, "IN")) parser_expect(parser, "FROM");
    parser_accept(parser, "beacon .");
    const char *schema = "public", *name = parser_name(parser, "a table");
    if (parser_accept(parser, ".")) {
        schema = name;
        name = parser_name(parser, "a table");
    }
    TRY(parser_finish(parser));
    json_t *rows;
    TRY(system_columns(parser->query, schema, name, &rows, err));
    return query_answer_rows(
        parser->query, "table_catalog,table_schema,table_name,column_name,data_type,is_nullable",
        rows, err);
}

static Status show_functions(Parser *parser, Error *err) {
    const char *pattern = parser_accept(parser, "LIKE") ? parser_string(parser, "a pattern") : "%";
    TRY(parser_finish(parser));
    json_t *rows;
    TRY(browse_functions(parser->query, &rows, err));
    Buffer sql = {0};
    buffer_puts(&sql, "SELECT * RENAME (params AS parameters) FROM (");
    sql.failed |= rows_query("function_name,return_type,params,description", rows, &sql, err) != 0;
    buffer_puts(&sql, ") WHERE function_name LIKE ");
    buffer_quote(&sql, '\'', pattern);
    json_decref(rows);
    return query_answer(parser->query, &sql, err);
}

/* The first that fits is taken. All need the admin. */
static const struct {
    const char *words;
    Statement *run; /* NULL if it is not supported */
    bool writes;    /* to the catalog's database */
} statements[] = {
    {"CREATE EXTERNAL TABLE", create_external_table, true},
    {"CREATE VIEW", create_view, true},
    {"CREATE MATERIALIZED VIEW", create_materialized_view, true},
    {"CREATE TABLE", create_table, true},
    {"DROP TABLE", drop_table, true},
    {"DROP VIEW", drop_view, true},
    {"DROP MATERIALIZED VIEW", drop_view, true},
    {"REFRESH", refresh_table, true},
    {"INSERT INTO", insert_rows, true},
    {"UPDATE", update_rows, true},
    {"DELETE FROM", delete_rows, true},
    {"ALTER TABLE", alter_table, true},
    {"CREATE INDEX", create_index, true},
    {"DROP INDEX", drop_index, true},
    {"SHOW INDEXES", show_indexes, false},
    {"SHOW INDEX", show_indexes, false},
    {"SHOW INDICES", show_indexes, false},
    {"CREATE CRAWLER", create_crawler, true},
    {"RUN CRAWLER", run_crawler, true},
    {"DROP CRAWLER", drop_crawler, true},
    {"SHOW CRAWLERS", show_crawlers, false},
    {"CREATE SECRET", create_secret, true},
    {"CREATE TEMPORARY SECRET", create_secret, true},
    {"CREATE PERSISTENT SECRET", create_persistent_secret, true},
    {"DROP SECRET", drop_secret, true},
    {"DROP PERSISTENT SECRET", drop_secret, true},
    {"DROP TEMPORARY SECRET", drop_secret, true},
    {"SHOW SECRETS", show_secrets, false},
    {"ATTACH", attach_catalog, true},
    {"DETACH", detach_catalog, true},
    {"CREATE USER", create_user, true},
    {"DROP USER", drop_user, true},
    {"CREATE ROLE", create_role, true},
    {"DROP ROLE", drop_role, true},
    {"GRANT ROLE", grant_role, true},
    {"REVOKE ROLE", revoke_role, true},
    {"GRANT", grant_read, true},
    {"DENY", deny_read, true},
    {"REVOKE", revoke_read, true},
    {"COPY", copy_to, false},
    {"ANALYZE FILES", analyze_files, false},
    {"SHOW TABLES", show_tables, false},
    {"SHOW COLUMNS", show_columns, false},
    {"SHOW FUNCTIONS", show_functions, false},
    {"SET EXTENSION", NULL, false},
    {"DROP EXTENSION", NULL, false},
    {"SHOW EXTENSIONS", NULL, false},
};

/* The first words of statements that are in neither the table nor a slip of the pen. */
#define OTHER_STATEMENTS                                                                         \
    "CREATE DROP ALTER INSERT DELETE SHOW SET RESET PRAGMA CALL INSTALL LOAD USE "               \
    "EXPORT IMPORT BEGIN START COMMIT ROLLBACK PREPARE EXECUTE DEALLOCATE ANALYZE VACUUM MERGE " \
    "CHECKPOINT FORCE TRUNCATE COMMENT"

static bool starts_with_any(Token first, const char *words) {
    return first.kind == TOKEN_WORD && words_have_part(words, first.start, first.length);
}

bool statement_is_query(Token first) {
    return token_is(first, "(") ||
           starts_with_any(first,
                           "SELECT WITH FROM VALUES TABLE DESCRIBE DESC SUMMARIZE PIVOT UNPIVOT");
}

static Status check_text(const char *sql, Error *err) {
    size_t size = strlen(sql);
    if (size > MAX_STATEMENT_BYTES)
        return error_set(err, ST_LIMIT, "the statement is longer than %d MiB",
                         MAX_STATEMENT_BYTES >> 20);
    json_t *as_text = json_stringn(sql, size);
    bool is_utf8 = as_text != NULL, has_ended = false, is_empty = true;
    json_decref(as_text);
    if (!is_utf8) return error_set(err, ST_INVALID, "the statement is not valid UTF-8");
    for (Token token; (token = token_next(&sql)).kind != TOKEN_END;) {
        if (token.kind == TOKEN_UNCLOSED)
            return error_set(err, ST_INVALID, "Parser Error: a quote or comment is not closed");
        if (has_ended && !token_is(token, ";"))
            return error_set(err, ST_INVALID, "a request may hold only one statement");
        has_ended = token_is(token, ";");
        is_empty &= has_ended;
    }
    return is_empty ? error_set(err, ST_INVALID, "the statement is empty") : ST_OK;
}

Status statement_check_query(const char *sql, Error *err) {
    TRY(check_text(sql, err));
    if (statement_is_query(token_next(&sql))) return ST_OK;
    return error_set(err, ST_UNSUPPORTED, "expected a query");
}

static bool accept_statement(Parser *parser, const char *words) {
    Parser ahead = *parser;
    ahead.replaces = !strncmp(words, "CREATE ", 7) && parser_accept(&ahead, "CREATE OR REPLACE");
    if (!parser_accept(&ahead, ahead.replaces ? words + 7 : words)) return false;
    *parser = ahead;
    return true;
}

static Status refuse_other(Parser *parser, Error *err) {
    const char *first = parser_name(parser, "a statement");
    Token second = parser_peek(parser);
    TRY(query_require_admin(parser->query, first, err));
    bool names_kind = second.kind == TOKEN_WORD && words_have("CREATE DROP ALTER SHOW", first);
    return error_set(err, ST_UNSUPPORTED, "%s%s%.*s is not supported", first, names_kind ? " " : "",
                     names_kind ? (int)second.length : 0, second.start);
}

Status statement_run(Query *query, const char *sql, Error *err) {
    TRY(check_text(sql, err));
    Parser parser = {.query = query, .at = sql, .err = err};
    if (statement_is_query(parser_peek(&parser)))
        return (sql = spell_out_subject(parser, sql)) ? answer_query(query, &(Buffer){0}, sql, err)
                                                      : error_nomem(err);
    if (parser_accept(&parser, "EXPLAIN")) return explain(&parser, err);
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        if (!accept_statement(&parser, statements[i].words)) continue;
        TRY(query_require_admin(query, statements[i].words, err));
        if (!statements[i].run)
            return error_set(err, ST_UNSUPPORTED, "%s is not supported", statements[i].words);
        Catalog *catalog;
        if (statements[i].writes) TRY(lake_catalog(query->lake, true, &catalog, err));
        return statements[i].run(&parser, err);
    }
    if (starts_with_any(parser_peek(&parser), OTHER_STATEMENTS)) return refuse_other(&parser, err);
    parser_fail(&parser, "a statement");
    return parser.status;
}
