/* formulas.h: terms as formulas that the scan works out. They die with the statement. */
#pragma once

#include "engine/term.h"
#include "scan/leaders.h"
#include "scan/reduce.h"

typedef struct {
    Call *call;
    Arena *arena;
    InputSources *inputs; /* which it adds to */
    size_t size;
    uint32_t column;         /* the last that it has read, or NO_COLUMN */
    bool is_of_one_column;   /* all is arithmetic on that, and so NULL just where it is */
    bool takes_only_columns; /* as inputs, and no test or expression */
} FormulaReader;

static inline FormulaReader formula_reader(Call *call, InputSources *inputs,
                                           bool takes_only_columns) {
    return (FormulaReader){
        call, &call->session->statement_arena, inputs, 0, NO_COLUMN, true, takes_only_columns};
}

/* Such a BIGINT is small enough to be worked out as a real. */
bool is_part_of_date(const Term *term);
bool is_time_column(const Collection *collection, const Term *term);

typedef enum { FOR_NULLS, FOR_VALUES, FOR_REALS } FormulaUse;

/* These give NULL if the scan cannot do it. A truth value is 1 or 0, and a NULL term is 1. */
const Formula *formula_of_value(FormulaReader *reader, const Term *term, FormulaUse use);
/* Of a real, an integer or a column of times: integers in its order, or in reverse. */
const Formula *formula_sortable(FormulaReader *reader, const Term *term, bool is_reversed);
/* Of a term that rounds, a truth value, or a column of integers or flags: whole numbers that are
 * equal just where its values are. */
const Formula *formula_of_bin(FormulaReader *reader, const Term *term);
/* Of a column of times: how many whole grains of microseconds it lies after 1970. */
const Formula *formula_of_grain(FormulaReader *reader, const Term *time, int64_t grain);
/* NULL where the filter does not hold. Accepts a NULL formula. */
const Formula *formula_filtered(FormulaReader *reader, const Formula *formula, const Term *filter);
/* The product of reals, which is a FLOAT if both are. Accepts a NULL formula, as does the next. */
const Formula *formula_times(FormulaReader *reader, const Formula *formula, const Term *factor,
                             bool is_single);
/* NULL where another real is. */
const Formula *formula_beside(FormulaReader *reader, const Formula *formula, const Term *other);
/* NULL where a real is not finite. Accepts a NULL formula, as does the next. */
const Formula *formula_finite(FormulaReader *reader, const Formula *formula);
/* Has these bits in place of NULL. */
const Formula *formula_or_bits(FormulaReader *reader, const Formula *formula, int64_t bits);
/* Whether a comparison that reads a large column could be made a leaf. */
bool formula_as_leaf(Call *call, const Term *term, bool is_negated, Predicate *out);
/* Whether the term could be made the contest's key. */
bool formula_as_contest(Call *call, const Term *term, bool is_reversed, Contest *out);
