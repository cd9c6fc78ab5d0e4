/* What Beacon's parser takes and the engine's does not. */
#include "engine/token.h"
#include "query/dialect/dialect.h"

/* A token with those around it. */
typedef struct {
    Token before[2], token, next;
    const char *after_token, *after_next;
} Place;

static bool is_among(Token token, const char *words) {
    return token.kind == TOKEN_WORD && words_have_part(words, token.start, token.length);
}

static bool is_name(const Place *at, const char *alias) {
    if (is_among(at->token, "default column")) return true;
    if (token_is(at->token, "group")) return token_is(at->next, ":") || token_is(at->next, "=");
    if (!alias || !token_is(at->token, alias) || token_is(at->before[1], "interval")) return false;
    return at->next.kind == TOKEN_END || token_is(at->next, ",") || token_is(at->next, ")") ||
           is_among(at->next, "from union");
}

static bool starts_with_closing(const char *text) {
    return token_is(token_next(&text), ")");
}

/* Returns where the text goes on, or NULL if the token is fine as it is. */
static const char *respell_token(const Place *at, Buffer *out) {
    Token token = at->token;
    if (token.kind == TOKEN_NAME && *token.start == '`') {
        Arena arena = {0};
        const char *name = token_text(token, &arena);
        out->failed |= !name;
        buffer_quote(out, '"', name ? name : "");
        arena_free(&arena);
        return at->after_token;
    }
    if (token_is(at->next, "unsigned") && is_among(token, "tinyint smallint int integer bigint")) {
        buffer_printf(out, "U%.*s", (int)token.length, token.start);
        buffer_puts(out, token_is(token, "int") ? "EGER" : "");
        return at->after_next;
    }
    const char *after_third = at->after_next;
    Token third = token_next(&after_third);
    if (token_is(token, ")") && is_among(at->next, "ignore respect") && token_is(third, "nulls") &&
        !starts_with_closing(after_third)) {
        buffer_printf(out, " %.*s NULLS)", (int)at->next.length, at->next.start);
        return after_third;
    }
    if (token_is(token, "left") && is_among(at->next, "semi anti")) return at->after_token;
    if (token_is(token, "except") && token_is(at->before[0], "*") && token_is(at->next, "(") &&
        !is_among(third, "select from with values")) {
        buffer_puts(out, "EXCLUDE");
        return at->after_token;
    }
    if (token_is(token, "approx_percentile_cont") && third.kind == TOKEN_NUMBER &&
        starts_with_closing(after_third)) {
        buffer_puts(out, "percentile_cont"); /* WITHIN GROUP follows */
        return at->after_token;
    }
    if (!token_is(token, "current_timestamp") || token_is(at->before[0], ".")) return NULL;
    buffer_puts(out, token_is(at->next, "(") ? "now" : "now()");
    return at->after_token;
}

static void respell(const char *sql, bool is_query, const char *alias, Buffer *out) {
    Place at = {0};
    for (;; at.before[1] = at.before[0], at.before[0] = at.token) {
        at.after_token = sql;
        at.token = token_next(&at.after_token);
        at.after_next = at.after_token;
        at.next = token_next(&at.after_next);
        /* A final comment would swallow what a caller puts after the text. */
        if (at.token.kind == TOKEN_END) return;
        buffer_append(out, sql, (size_t)(at.token.start - sql));
        if ((sql = respell_token(&at, out))) continue;
        const char *quote = is_query && is_name(&at, alias) ? "\"" : "";
        buffer_puts(out, quote);
        buffer_append(out, at.token.start, at.token.length);
        buffer_puts(out, quote);
        sql = at.after_token;
    }
}

void respell_query(const char *sql, const char *alias, Buffer *out) {
    respell(sql, true, alias, out);
}

void dialect_respell(const char *sql, Buffer *out) {
    respell(sql, false, NULL, out);
}

static size_t space_length(const char *text) {
    const unsigned char *at = (const unsigned char *)text;
    if (at[0] == 0xC2 && at[1] == 0xA0) return 2;
    bool is_space =
        at[0] == 0xE2 && at[1] == 0x80 && at[2] >= 0x80 && (at[2] <= 0x8F || at[2] == 0xAF);
    return is_space || !strncmp(text, "\uFEFF", 3) || !strncmp(text, "\u3000", 3) ? 3 : 0;
}

void dialect_plain_spaces(char *sql) {
    const char *next = sql;
    for (Token token; (token = token_next(&next)).kind != TOKEN_END;)
        for (char *at = sql + (token.start - sql); token.kind == TOKEN_WORD && at < next; at++)
            memset(at, ' ', space_length(at));
}
