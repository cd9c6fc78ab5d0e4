/* guess.h: the type of a column of text, from its cells. */
#pragma once

#include "format/text/timestamp.h"

typedef enum {
    CELLS_EMPTY,
    CELLS_BOOLEAN,
    CELLS_INTEGER,
    CELLS_UNSIGNED, /* 64-bit integers, some too large to have a sign */
    CELLS_NUMBER,
    CELLS_DATE,
    CELLS_TIMESTAMP,
    CELLS_TEXT,
} CellKind;

/* Zero-initialise to start. */
typedef struct {
    unsigned ruled_out, seen;
} Guess;

/* Takes a cell without spaces and quotes around it. */
void guess_add(Guess *guess, Span cell);
/* Takes what other cells of the column have shown. */
void guess_merge(Guess *guess, Guess other);
/* Whether it is text, whatever follows. */
bool guess_is_settled(Guess guess);
/* Whether a plain number with this decimal separator could tell nothing new. */
bool guess_knows_numbers(Guess guess, char point);
CellKind guess_kind(Guess guess);
/* The same once the decimal separator is known, so that the other one groups thousands. */
CellKind guess_kind_with(Guess guess, char point);
/* ORDER_UNKNOWN if the cells do not tell. */
DateOrder guess_order(Guess guess);
/* The decimal separator of numbers, or 0 if none had one. */
char guess_point(Guess guess);
/* Whether each separator had three digits after it, so that it could as well group thousands. */
bool guess_may_group(Guess guess);
/* Whether a number showed that the other of point and comma groups thousands, as 1,234.5 does. */
bool guess_saw_groups(Guess guess);
/* Whether it is of integers only if points group thousands, as in 12.345.678. */
bool guess_may_be_codes(Guess guess);
/* Whether a cell was a word for a missing value. */
bool guess_saw_missing_word(Guess guess);
