/* inputs.h: what a formula reads from a block. */
#pragma once

#include "scan/block.h"

/* Where an Input comes from: the first of these that is not NULL. */
typedef struct {
    const Predicate *test;
    Expression *expression; /* of reals */
    uint32_t column;
} InputSource;

typedef struct {
    InputSource *items;
    size_t count;
} InputSources;

/* Sets flags[column] for each column that they read. */
void inputs_mark_columns(InputSources sources, bool *flags);
/* Each is over `axes`, or has one cell. They die with the block. */
Status inputs_load(Block *block, InputSources sources, Axes axes, Input **out, Error *err);
