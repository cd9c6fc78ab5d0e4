/* parser.h: reading the statements that the engine does not know.
 * Failure is sticky: read the whole statement, then check once with parser_finish. After a failure,
 * text is "" and nothing is accepted. What it returns lasts until query_close. */
#pragma once

#include "engine/token.h"
#include "query/internal.h"

typedef struct {
    Query *query;
    const char *at; /* where the next token's search starts */
    bool replaces;  /* the statement began with CREATE OR REPLACE */
    Status status;
    Error *err;
} Parser;

/* The next token; a semicolon counts as the end. */
Token parser_peek(const Parser *parser);
/* Takes a run of words and symbols, written with spaces between them, or else nothing. */
bool parser_accept(Parser *parser, const char *words);
void parser_expect(Parser *parser, const char *words);
/* Fails with "expected <what>" and what was found, which never shows a string. */
void parser_fail(Parser *parser, const char *what);
/* Expects the end of the statement. */
Status parser_finish(Parser *parser);

const char *parser_name(Parser *parser, const char *what);
/* A name, after beacon.public. or public. if that is there. */
const char *parser_table(Parser *parser);
const char *parser_string(Parser *parser, const char *what);
/* The text up to the end, a closing bracket or, outside brackets, one of the words and symbols in
 * `stops`. It may be empty. */
const char *parser_text(Parser *parser, const char *stops);
/* The rest of the statement, which must be a query. */
const char *parser_query(Parser *parser);
/* (key value, ...) as an object of text, with keys in lower case. */
json_t *parser_options(Parser *parser);
/* (name [text], ...) as an array of [name, text]. */
json_t *parser_columns(Parser *parser);
