/* tally.h: how often each value of 8 or 16 bits is stored. For a quantile of a large group, that
 * stands for its cells. */
#pragma once

#include "scan/statistics.h"

enum { TALLY_VALUES = 1 << 16 };

typedef struct Tally {
    Line line; /* without cells; its count is the total */
    struct Tally *next_idle;
    size_t input;
    Type type;
    bool is_decoded;
    Decoding decoding;
    uint32_t counts[TALLY_VALUES];
} Tally;

/* The one input that a formula reads, if that can be tallied; else SIZE_MAX. */
size_t tally_input(const Formula *formula, const Input *inputs);
/* Appends bytes that are equal only for inputs that may share a tally. */
void tally_describe(const Input *input, Buffer *out);
void tally_start(Tally *tally, const Input *inputs, size_t input);
void tally_add(Tally *tally, Run run);
/* A cell for each value that it has met, and how often. False when out of memory. */
bool tally_list(const Tally *tally, Arena *arena, Run *cells, const uint32_t **weights);
