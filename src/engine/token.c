#include "engine/token.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static bool is_letter(char c) {
    return isalpha((unsigned char)c) || c == '_' || (c & 0x80);
}

/* Comments nest. Returns NULL if one is left open. */
static const char *skip_comment(const char *at) {
    size_t depth = 0;
    do {
        if (!*at) return NULL;
        bool opens = at[0] == '/' && at[1] == '*', closes = at[0] == '*' && at[1] == '/';
        depth = depth + opens - closes;
        at += 1 + (opens || closes);
    } while (depth);
    return at;
}

static const char *skip_blanks(const char *at) {
    for (const char *end;;) {
        if (isspace((unsigned char)*at))
            at++;
        else if (at[0] == '-' && at[1] == '-')
            at += strcspn(at, "\r\n");
        else if (at[0] == '/' && at[1] == '*' && (end = skip_comment(at)))
            at = end;
        else
            return at;
    }
}

static const char *skip_quoted(const char *at, bool has_escapes) {
    for (char quote = *at++; *at; at++) {
        if ((has_escapes && *at == '\\' && at[1]) || (*at == quote && at[1] == quote))
            at++;
        else if (*at == quote)
            return at + 1;
    }
    return NULL;
}

/* The length of $tag$, or 0 if none starts here. */
static size_t dollar_tag(const char *at) {
    if (*at != '$' || is_digit(at[1])) return 0;
    size_t length = 1;
    while (is_letter(at[length]) || is_digit(at[length])) length++;
    return at[length] == '$' ? length + 1 : 0;
}

static const char *skip_dollar_quoted(const char *at) {
    size_t tag = dollar_tag(at);
    for (const char *end = at + tag; (end = strchr(end, '$')); end++)
        if (!strncmp(end, at, tag)) return end + tag;
    return NULL;
}

static const char *skip_digits(const char *at) {
    while (is_digit(*at) || (*at == '_' && is_digit(at[1]))) at++;
    return at;
}

static const char *skip_number(const char *at) {
    at = skip_digits(at);
    if (*at == '.' && at[1] != '.') at = skip_digits(at + 1);
    if (*at != 'e' && *at != 'E') return at;
    const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
    return is_digit(*exponent) ? skip_digits(exponent) : at;
}

static const char *skip_token(const char *at, TokenKind *kind) {
    *kind = TOKEN_STRING;
    if (*at == '\'') return skip_quoted(at, false);
    if ((*at == 'e' || *at == 'E') && at[1] == '\'') return skip_quoted(at + 1, true);
    if (dollar_tag(at)) return skip_dollar_quoted(at);
    *kind = TOKEN_NAME;
    if (*at == '"' || *at == '`') return skip_quoted(at, false);
    *kind = TOKEN_NUMBER;
    if (is_digit(*at) || (*at == '.' && is_digit(at[1]))) return skip_number(at);
    if (at[0] == '/' && at[1] == '*') return NULL;
    *kind = !*at ? TOKEN_END : is_letter(*at) ? TOKEN_WORD : TOKEN_SYMBOL;
    if (*kind != TOKEN_WORD) return at + (*at != '\0');
    while (is_letter(*at) || is_digit(*at) || *at == '$') at++;
    return at;
}

Token token_next(const char **at) {
    Token token = {.start = skip_blanks(*at)};
    if (!(*at = skip_token(token.start, &token.kind))) {
        token.kind = TOKEN_UNCLOSED;
        *at = token.start + strlen(token.start);
    }
    token.length = (size_t)(*at - token.start);
    return token;
}

bool token_is(Token token, const char *text) {
    return (token.kind == TOKEN_WORD || token.kind == TOKEN_SYMBOL) &&
           !strncasecmp(token.start, text, token.length) && !text[token.length];
}

char *token_text(Token token, Arena *arena) {
    if (token.kind != TOKEN_NAME && token.kind != TOKEN_STRING)
        return arena_strndup(arena, token.start, token.length);
    size_t tag = dollar_tag(token.start), prefix = is_letter(token.start[0]);
    if (tag) return arena_strndup(arena, token.start + tag, token.length - 2 * tag);
    char *text = arena_strndup(arena, token.start + prefix + 1, token.length - prefix - 2);
    if (!text) return NULL;
    char *to = text;
    for (const char *from = text; *from; from++) {
        from += *from == token.start[prefix] && from[1];
        *to++ = *from;
    }
    *to = '\0';
    return text;
}
