/* scanner.h: a strict JSON reader for rows, which builds no tree and copies nothing. Rows are
 * objects, alone or in arrays, with commas, line ends or nothing between those. */
#pragma once

#include "format/text/records.h"

enum { MOST_VALUE_DEPTH = 256 };

typedef enum {
    VALUE_NULL,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FRACTION,
    VALUE_STRING,
    VALUE_ESCAPED,
    VALUE_NESTED
} ValueKind;

typedef struct {
    ValueKind kind;
    bool is_short; /* a number with up to 8 digits before its point, 20 after, and no exponent */
    Span text;     /* as written, but a string has no quotes */
} Value;

/* The first fault is sticky, and ends every loop over rows and members. */
typedef struct {
    const char *start, *at, *end;
    const char *fault;
    bool in_array;
} Scanner;

/* A NUL must follow the text, which spares every step a check of the end. */
Scanner scanner_over(Span text);
/* Enters the next row; false at the end. */
bool scanner_next_row(Scanner *scanner);
/* False at the end of the row. A key is in `key` on entry if it is likely to be the next one, and
 * is then left there as it is. */
bool scanner_next_member(Scanner *scanner, bool is_first, Span *key, Value *value);
/* Names the line and the column of the fault, if there is one. */
Status scanner_status(const Scanner *scanner, Error *err);

/* The text of a string that the scanner has passed. `out` has room for text.size bytes. */
Span string_unescape(Span text, char *out);
