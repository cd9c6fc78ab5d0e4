#include "ingest/inserts.h"

#include "base/words.h"
#include "engine/token.h"
#include "ingest/files.h"
#include "ingest/journal.h"
#include "ingest/rows.h"
#include "query/output/text.h"

typedef struct {
    const char *at;
    Token token; /* the next */
    const char *name;
    Arena arena; /* of one name or value */
    Buffer keys; /* of the statement: each as JSON, with a NUL after it */
    Buffer *out;
    Error *err;
} Inserts;

static void advance(Inserts *r) {
    r->token = token_next(&r->at);
}

static bool accept_word(Inserts *r, const char *word) {
    bool is_there = token_is(r->token, word);
    if (is_there) advance(r);
    return is_there;
}

static Status unexpected(const Inserts *r, const char *expected) {
    if (r->token.kind == TOKEN_END)
        return error_set(r->err, ST_INVALID, "expected %s, but the file ends", expected);
    if (r->token.kind == TOKEN_UNCLOSED)
        return error_set(r->err, ST_INVALID, "a quote or a comment is not closed");
    return error_set(r->err, ST_INVALID, "expected %s, found %.*s", expected,
                     (int)MIN(r->token.length, 80), r->token.start);
}

static Status expect(Inserts *r, const char *word, const char *meaning) {
    return accept_word(r, word) ? ST_OK : unexpected(r, meaning);
}

/* The token without its quotes, until the next call. */
static Status take_text(Inserts *r, const char **out) {
    arena_reset(&r->arena);
    *out = token_text(r->token, &r->arena);
    advance(r);
    return *out ? ST_OK : error_nomem(r->err);
}

static Status take_name(Inserts *r, const char **out) {
    bool is_name = r->token.kind == TOKEN_WORD || r->token.kind == TOKEN_NAME;
    return is_name ? take_text(r, out) : unexpected(r, "a name");
}

/* AnyLog writes to a table's partitions, as par_oven_2026_03_01_d07_ts. */
static bool names_table(const char *given, const char *table) {
    size_t size = strlen(table);
    return !strcmp(given, table) ||
           (!strncmp(given, "par_", 4) && !strncmp(given + 4, table, size) &&
            given[4 + size] == '_' && is_digit(given[5 + size]));
}

static Status take_table(Inserts *r) {
    char plain[LONGEST_NAME + 1];
    const char *given, *table = strchr(r->name, '.') + 1;
    TRY(take_name(r, &given));
    TRY(name_normalize(span_of(given), plain, r->err));
    if (accept_word(r, ".")) {
        if (!words_have("public main", plain) &&
            !span_is((Span){r->name, (size_t)(table - 1 - r->name)}, plain))
            return error_set(r->err, ST_INVALID, "the file is for %s, not for %s", r->name, plain);
        TRY(take_name(r, &given));
        TRY(name_normalize(span_of(given), plain, r->err));
    }
    return names_table(plain, table)
               ? ST_OK
               : error_set(r->err, ST_INVALID, "the file is for %s, not for %s", r->name, plain);
}

static Status take_columns(Inserts *r) {
    r->keys.size = 0;
    TRY(expect(r, "(", "the names of the columns"));
    do {
        const char *name;
        TRY(take_name(r, &name));
        text_append_json(&r->keys, bytes_of(name));
        buffer_le(&r->keys, 0, 1);
    } while (accept_word(r, ","));
    TRY(buffer_status(&r->keys, r->err));
    return expect(r, ")", "a comma or )");
}

/* JSON has no 007, .5, 5. or 1_000. */
static void append_number(Buffer *out, Token number) {
    const char *at = number.start, *end = at + number.length;
    while (end - at > 1 && (*at == '_' || (*at == '0' && (is_digit(at[1]) || at[1] == '_')))) at++;
    if (*at == '.') buffer_puts(out, "0");
    for (; at < end; at++) {
        if (*at != '_') buffer_append(out, at, 1);
        if (*at == '.' && !is_digit(at[1])) buffer_puts(out, "0");
    }
}

static Status take_literal(Inserts *r) {
    if (accept_word(r, "null") || accept_word(r, "default")) {
        buffer_puts(r->out, "null");
    } else if (token_is(r->token, "true") || token_is(r->token, "false")) {
        buffer_puts(r->out, token_is(r->token, "true") ? "true" : "false");
        advance(r);
    } else if (accept_word(r, "timestamp") || accept_word(r, "timestamptz") ||
               accept_word(r, "date") || r->token.kind == TOKEN_STRING) {
        const char *text;
        if (*r->token.start != '\'' || r->token.kind != TOKEN_STRING)
            return unexpected(r, "text in plain single quotes");
        TRY(take_text(r, &text));
        text_append_json(r->out, bytes_of(text));
    } else {
        if (!accept_word(r, "+") && accept_word(r, "-")) buffer_puts(r->out, "-");
        if (r->token.kind != TOKEN_NUMBER) return unexpected(r, "a literal value");
        append_number(r->out, r->token);
        advance(r);
    }
    return ST_OK;
}

static Status take_row(Inserts *r) {
    TRY(expect(r, "(", "a row in brackets"));
    const char *first = (const char *)r->keys.data;
    for (const char *key = first; key < first + r->keys.size; key += strlen(key) + 1) {
        if (key > first) TRY(expect(r, ",", "a comma, and a value for each column"));
        buffer_puts(r->out, key > first ? "," : "{");
        buffer_puts(r->out, key);
        buffer_puts(r->out, ":");
        TRY(take_literal(r));
    }
    buffer_puts(r->out, "}\n");
    if (r->out->size > MOST_TEXT_BYTES)
        return error_set(r->err, ST_INVALID, "as JSON, its rows take more than %d bytes",
                         MOST_TEXT_BYTES);
    return expect(r, ")", ") after the last column's value");
}

static Status take_statement(Inserts *r) {
    TRY(expect(r, "insert", "INSERT, the only statement that is loaded"));
    TRY(expect(r, "into", "INTO"));
    TRY(take_table(r));
    TRY(take_columns(r));
    TRY(expect(r, "values", "VALUES"));
    do TRY(take_row(r));
    while (accept_word(r, ","));
    return r->token.kind == TOKEN_END ? ST_OK : expect(r, ";", "a comma or a semicolon");
}

Status inserts_to_rows(Span text, const char *name, Buffer *out, Error *err) {
    if (strlen(text.at) != text.size || !text_is_utf8(text.at, text.size))
        return error_set(err, ST_INVALID, "it is not text in UTF-8");
    if (span_starts_with(text, "\xEF\xBB\xBF")) text = span_skip(text, 3);
    Inserts r = {text.at, .name = name, .out = out, .err = err};
    Status st = ST_OK;
    for (advance(&r); !st && r.token.kind != TOKEN_END;)
        if (!accept_word(&r, ";")) st = take_statement(&r);
    arena_free(&r.arena);
    buffer_free(&r.keys);
    if (!st) return buffer_status(out, err);
    size_t line = 1;
    for (const char *at = text.at; at < r.token.start; at++) line += *at == '\n';
    return error_wrap(err, st, "line %zu", line);
}
