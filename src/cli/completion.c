#include "cli/completion.h"

#include <ctype.h>
#include <strings.h>

#include "engine/token.h"

#define KEYWORDS                                                                                  \
    "SELECT FROM WHERE GROUP ORDER HAVING LIMIT JOIN USING UNION DISTINCT BETWEEN WITH DESCRIBE " \
    "SUMMARIZE EXPLAIN ANALYZE SHOW TABLES CREATE EXTERNAL TABLE VIEW STORED LOCATION INSERT "    \
    "COPY DROP TIMESTAMP INTERVAL list_datasets list_variables"
#define AS_WORD(name, reader) " read_" #reader
#define READERS FORMATS(AS_WORD) " read_parquet read_csv read_arrow"

typedef struct {
    Client *client;
    const char *start;
    size_t length;
    json_t *found;
} Search;

static void offer(Search *search, const char *word, size_t length) {
    if (length < search->length || strncasecmp(word, search->start, search->length)) return;
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)word[i])) return; /* it would steer the terminal */
    json_array_append_new(search->found, json_stringn(word, length));
}

/* Takes the SQL. A statement that fails has nothing to offer. */
static void offer_column(Search *search, Buffer *sql, const char *column, const char *unless_any) {
    json_t *rows = NULL, *row;
    size_t i;
    Error ignored;
    if (!client_rows(search->client, buffer_text(sql), &rows, &ignored))
        json_array_foreach(rows, i, row) {
            const char *word = json_string_value(json_object_get(row, column));
            if (word && !strpbrk(word, unless_any)) offer(search, word, strlen(word));
        }
    json_decref(rows);
    buffer_free(sql);
}

/* One level at a time, as shells do. */
static void offer_paths(Search *search) {
    Arena arena = {0};
    const char *slash = memrchr(search->start, '/', search->length);
    size_t length = slash ? (size_t)(slash + 1 - search->start) : 0;
    const char *folder = arena_strndup(&arena, search->start, length);
    Buffer sql = {0};
    buffer_puts(&sql, "SELECT DISTINCT f || regexp_extract(file_name[length(f) + 1:], '^[^/]*/?')"
                      " AS path FROM (SELECT ");
    buffer_quote(&sql, '\'', folder ? folder : "");
    buffer_puts(&sql, " AS f), list_datasets(");
    buffer_quote(&sql, '\'', folder ? folder : "");
    buffer_puts(&sql, ") ORDER BY 1");
    offer_column(search, &sql, "path", "'");
    arena_free(&arena);
}

static void offer_names(Search *search, const char *sql) {
    static const char needs_quotes[] = "./ -";
    for (const char *word = KEYWORDS READERS; *word; word += *word == ' ') {
        offer(search, word, strcspn(word, " "));
        word += strcspn(word, " ");
    }
    Buffer asked = {0};
    buffer_puts(&asked, "SHOW TABLES");
    offer_column(search, &asked, "table_name", needs_quotes);
    for (Token token; (token = token_next(&sql)).kind != TOKEN_END;) {
        if (!token_is(token, "FROM") && !token_is(token, "JOIN")) continue;
        const char *source = sql, *after;
        token_next(&sql);
        after = sql;
        if (token_is(token_next(&after), "(")) {
            do token = token_next(&after);
            while (token.kind != TOKEN_END && !token_is(token, ")"));
            sql = after;
        }
        asked = (Buffer){0};
        buffer_printf(&asked, "DESCRIBE FROM %.*s", (int)(sql - source), source);
        offer_column(search, &asked, "column_name", needs_quotes);
    }
}

json_t *completions_at(Client *client, const char *sql, size_t cursor, size_t *typed) {
    const char *end = sql + cursor, *at = sql;
    Token token;
    do token = token_next(&at);
    while (token.kind != TOKEN_END && at < end);
    bool is_inside = token.start < end && (at > end || token.kind == TOKEN_UNCLOSED);
    bool is_path = is_inside && *token.start == '\'';
    bool is_word = token.kind == TOKEN_WORD && token.start < end;
    const char *start = is_path || is_word ? token.start + is_path : end;
    Search search = {client, start, (size_t)(end - start), json_array()};
    if (is_path)
        offer_paths(&search);
    else
        offer_names(&search, sql);
    *typed = search.length;
    return search.found;
}
