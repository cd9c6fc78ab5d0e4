#include "query/statements/statements.h"

#include <inttypes.h>
#include <stdlib.h>

#include "query/describe.h"
#include "query/dialect/dialect.h"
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

enum {
    WRITES = 1, /* to the catalog's database */
    ANSWERS = 2 /* with rows */
};

/* The first that fits is taken. All need the admin. */
static const struct {
    const char *words;
    Statement *run; /* NULL if it is not supported */
    unsigned traits;
} statements[] = {
    {"CREATE EXTERNAL TABLE", create_external_table, WRITES},
    {"CREATE VIEW", create_view, WRITES},
    {"CREATE MATERIALIZED VIEW", create_materialized_view, WRITES},
    {"CREATE TABLE", create_table, WRITES},
    {"DROP TABLE", drop_table, WRITES},
    {"DROP VIEW", drop_view, WRITES},
    {"DROP MATERIALIZED VIEW", drop_view, WRITES},
    {"REFRESH", refresh_table, WRITES},
    {"INSERT INTO", insert_rows, WRITES | ANSWERS},
    {"UPDATE", update_rows, WRITES | ANSWERS},
    {"DELETE FROM", delete_rows, WRITES | ANSWERS},
    {"ALTER TABLE", alter_table, WRITES},
    {"CREATE INDEX", create_index, WRITES},
    {"DROP INDEX", drop_index, WRITES},
    {"SHOW INDEXES", show_indexes, ANSWERS},
    {"SHOW INDEX", show_indexes, ANSWERS},
    {"SHOW INDICES", show_indexes, ANSWERS},
    {"CREATE CRAWLER", create_crawler, WRITES},
    {"RUN CRAWLER", run_crawler, WRITES | ANSWERS},
    {"DROP CRAWLER", drop_crawler, WRITES},
    {"SHOW CRAWLERS", show_crawlers, ANSWERS},
    {"CREATE SECRET", create_secret, WRITES},
    {"CREATE TEMPORARY SECRET", create_secret, WRITES},
    {"CREATE PERSISTENT SECRET", create_persistent_secret, WRITES},
    {"DROP SECRET", drop_secret, WRITES},
    {"DROP PERSISTENT SECRET", drop_secret, WRITES},
    {"DROP TEMPORARY SECRET", drop_secret, WRITES},
    {"SHOW SECRETS", show_secrets, ANSWERS},
    {"ATTACH", attach_catalog, WRITES},
    {"DETACH", detach_catalog, WRITES},
    {"CREATE USER", create_user, WRITES},
    {"DROP USER", drop_user, WRITES},
    {"CREATE ROLE", create_role, WRITES},
    {"DROP ROLE", drop_role, WRITES},
    {"GRANT ROLE", grant_role, WRITES},
    {"REVOKE ROLE", revoke_role, WRITES},
    {"GRANT", grant_read, WRITES},
    {"DENY", deny_read, WRITES},
    {"REVOKE", revoke_read, WRITES},
    {"COPY", copy_to, ANSWERS},
    {"ANALYZE FILES", analyze_files, ANSWERS},
    {"SHOW TABLES", show_tables, ANSWERS},
    {"SHOW COLUMNS", show_columns, ANSWERS},
    {"SHOW FUNCTIONS", show_functions, ANSWERS},
    {"SET EXTENSION", NULL, ANSWERS},
    {"DROP EXTENSION", NULL, ANSWERS},
    {"SHOW EXTENSIONS", NULL, ANSWERS},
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
    if (!text_is_utf8(sql, size))
        return error_set(err, ST_INVALID, "the statement is not valid UTF-8");
    bool has_ended = false, is_empty = true;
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

/* Whether it ends in AS and a query, rather than in a list of columns. */
static bool is_made_from_query(const char *rest) {
    Token token;
    while ((token = token_next(&rest)).kind != TOKEN_END && !token_is(token, "("))
        if (token_is(token, "as")) return true;
    return false;
}

static bool answers(const char *sql) {
    Parser parser = {.at = sql};
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        if (accept_statement(&parser, statements[i].words))
            return statements[i].run == create_table ? is_made_from_query(parser.at)
                                                     : statements[i].traits & ANSWERS;
    return true;
}

bool query_has_result(const char *sql) {
    char *plain = strdup(sql);
    if (plain) dialect_plain_spaces(plain);
    bool has_result = !plain || answers(plain);
    free(plain);
    return has_result;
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
        if (statements[i].traits & WRITES) TRY(lake_catalog(query->lake, true, &catalog, err));
        return statements[i].run(&parser, err);
    }
    if (starts_with_any(parser_peek(&parser), OTHER_STATEMENTS)) return refuse_other(&parser, err);
    parser_fail(&parser, "a statement");
    return parser.status;
}
