#include "query/statements/parser.h"

#include <ctype.h>

#include "query/statements/statements.h"

Token parser_peek(const Parser *parser) {
    const char *at = parser->at;
    Token token = token_next(&at);
    return parser->status || token_is(token, ";") ? (Token){TOKEN_END, token.start, 0} : token;
}

static Token take(Parser *parser) {
    Token token = parser_peek(parser);
    parser->at = token.start + token.length;
    return token;
}

static bool is_bare(Token token) {
    return token.kind == TOKEN_WORD || token.kind == TOKEN_SYMBOL;
}

bool parser_accept(Parser *parser, const char *words) {
    Parser ahead = *parser;
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        Token token = take(&ahead);
        if (!is_bare(token) || token.length != length ||
            strncasecmp(token.start, words, length) != 0)
            return false;
    }
    parser->at = ahead.at;
    return true;
}

void parser_fail(Parser *parser, const char *what) {
    enum { SHOWN = 64 };
    if (parser->status) return;
    Token token = parser_peek(parser);
    const char *found = token.kind == TOKEN_END ? "the end of the statement" : "a string";
    if (is_bare(token) || token.kind == TOKEN_NUMBER)
        found = arena_printf(&parser->query->arena, "\"%.*s\"", (int)MIN(token.length, SHOWN),
                             token.start);
    if (token.kind == TOKEN_NAME) found = "a quoted name";
    parser->status = error_set(parser->err, ST_INVALID, "Parser Error: expected %s, found %s", what,
                               found ? found : "");
}

void parser_expect(Parser *parser, const char *words) {
    if (!parser_accept(parser, words)) parser_fail(parser, words);
}

Status parser_finish(Parser *parser) {
    if (parser_peek(parser).kind != TOKEN_END) parser_fail(parser, "the end of the statement");
    return parser->status;
}

static void check_memory(Parser *parser, bool failed) {
    if (failed && !parser->status) parser->status = error_nomem(parser->err);
}

static const char *checked(Parser *parser, const char *text) {
    check_memory(parser, !text);
    return parser->status ? "" : text;
}

static const char *take_text(Parser *parser, bool fits, const char *what) {
    if (!fits) parser_fail(parser, what);
    return checked(parser, token_text(take(parser), &parser->query->arena));
}

const char *parser_name(Parser *parser, const char *what) {
    Token token = parser_peek(parser);
    bool is_quoted = token.kind == TOKEN_NAME || token.kind == TOKEN_STRING;
    return take_text(parser, token.kind == TOKEN_WORD || (is_quoted && token.length > 2), what);
}

const char *parser_table(Parser *parser) {
    const char *name = parser_name(parser, "a table");
    if (!strcmp(name, "beacon") && parser_accept(parser, ".")) name = parser_name(parser, "public");
    if (!strcmp(name, "public") && parser_accept(parser, "."))
        name = parser_name(parser, "a table");
    else if (parser_accept(parser, "."))
        name = checked(
            parser, table_in_schema(&parser->query->arena, name, parser_name(parser, "a table")));
    if (!parser->status) parser->status = lake_load_pending(parser->query->lake, name, parser->err);
    if (token_is(parser_peek(parser), ".")) parser_fail(parser, "a table of beacon.public");
    return name;
}

const char *parser_string(Parser *parser, const char *what) {
    return take_text(parser, parser_peek(parser).kind == TOKEN_STRING, what);
}

const char *parser_text(Parser *parser, const char *stops) {
    const char *start = parser->at = parser_peek(parser).start;
    size_t depth = 0;
    for (Token token; (token = parser_peek(parser)).kind != TOKEN_END; take(parser)) {
        bool closes = token.kind == TOKEN_SYMBOL && strchr(")]}", *token.start);
        if (!depth &&
            (closes || (is_bare(token) && words_have_part(stops, token.start, token.length))))
            break;
        depth = depth + (token.kind == TOKEN_SYMBOL && strchr("([{", *token.start)) - closes;
    }
    return checked(parser,
                   arena_strndup(&parser->query->arena, start, (size_t)(parser->at - start)));
}

const char *parser_query(Parser *parser) {
    if (!statement_is_query(parser_peek(parser))) parser_fail(parser, "a query");
    return parser_text(parser, "");
}

static const char *option_key(Parser *parser) {
    const char *written = parser_name(parser, "the name of an option");
    if (parser_accept(parser, ".")) written = parser_name(parser, "the name of an option");
    char *key = arena_strdup(&parser->query->arena, written);
    for (char *at = key; at && *at; at++) *at = (char)tolower((unsigned char)*at);
    /* DataFusion files a format's options under this prefix. */
    return checked(parser, key && !strncmp(key, "format.", 7) ? key + 7 : key);
}

json_t *parser_options(Parser *parser) {
    json_t *options = query_keep(parser->query, json_object());
    parser_expect(parser, "(");
    do {
        if (token_is(parser_peek(parser), ")")) break;
        const char *key = option_key(parser);
        parser_accept(parser, "=");
        TokenKind kind = parser_peek(parser).kind;
        const char *value =
            take_text(parser, kind != TOKEN_END && kind != TOKEN_SYMBOL, "its value");
        if (!parser->status && json_object_get(options, key))
            parser->status =
                error_set(parser->err, ST_INVALID, "the option %s is given twice", key);
        check_memory(parser, json_object_set_new(options, key, json_string(value)));
    } while (parser_accept(parser, ","));
    /* What stands here may be the rest of a secret that lacks its quotes. */
    if (!parser_accept(parser, ")") && !parser->status)
        parser->status = error_set(parser->err, ST_INVALID,
                                   "Parser Error: expected , or ) after the value of option %zu",
                                   json_object_size(options));
    return options;
}

json_t *parser_columns(Parser *parser) {
    json_t *columns = query_keep(parser->query, json_array());
    parser_expect(parser, "(");
    do {
        const char *name = parser_name(parser, "a column"), *text = parser_text(parser, ",");
        check_memory(parser, json_array_append_new(columns, json_pack("[s,s]", name, text)));
    } while (parser_accept(parser, ","));
    parser_expect(parser, ")");
    return columns;
}
