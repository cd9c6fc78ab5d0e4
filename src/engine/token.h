/* token.h: SQL text as tokens, cut by the engine's own rules for quotes and comments. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef enum {
    TOKEN_END,
    TOKEN_WORD,   /* a keyword or a bare name */
    TOKEN_NAME,   /* in double quotes or backticks */
    TOKEN_STRING, /* '...', E'...' or $tag$...$tag$ */
    TOKEN_NUMBER,
    TOKEN_SYMBOL,   /* one character */
    TOKEN_UNCLOSED, /* a quote or comment that runs to the end */
} TokenKind;

typedef struct {
    TokenKind kind;
    const char *start; /* quotes included */
    size_t length;
} Token;

/* The token at or after *at, skipping spaces and comments; moves *at past it. */
Token token_next(const char **at);
/* Whether it is this word, in any case, or this symbol. */
bool token_is(Token token, const char *text);
/* Its text without quotes, and with doubled ones single; NULL when out of memory. */
char *token_text(Token token, Arena *arena);
