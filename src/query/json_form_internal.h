/* json_form_internal.h: what the compiler of the JSON form shares with that of its filters. */
#pragma once

#include "query/json_form.h"
#include "query/member.h"

/* The steps after `select` see its aliases. They are replaced by what they stand for, which keeps
 * the statement one SELECT, and leaves the columns that were not selected within reach. */
typedef struct {
    Buffer *sql;
    json_t *aliases;       /* from name to item; NULL while `select` itself is compiled */
    const char *qualifier; /* goes before a column, where the engine would prefer an alias */
} Form;

/* Appends an alias's expression, or else the source's column. */
Status form_column(const Form *form, const char *name, Error *err);
/* Appends one filter, or a list of them that must all hold. */
Status form_filter(const Form *form, json_t *filter, Error *err);

/* The shortest text that reads back as this number. */
void append_number(Buffer *sql, double number);
/* As a literal of type DOUBLE. */
void append_double(Buffer *sql, double number);
/* Appends a string, a boolean or a whole number as a literal; false for anything else. */
bool append_simple_literal(Buffer *sql, const json_t *value);
