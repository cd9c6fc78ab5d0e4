/* ragged.h: the rows of contiguous, indexed and nested ragged arrays. Each instance has as many
 * rows as its longest variable, and shorter ones are padded within it. */
#pragma once

#include "array/table.h"

/* Immutable, so threads may share it. */
typedef struct Ragged Ragged;

/* Reads and checks the counts and indices of a ragged layout. *out dies with arena. */
Status ragged_open(Dataset *dataset, const Layout *layout, Reader *reader, Arena *arena,
                   const Ragged **out, Error *err);
uint64_t ragged_rows(const Ragged *ragged);
/* Whether a dimension on the ragged axis counts instances, whose cells repeat over many rows. */
bool ragged_is_instance(const Ragged *ragged, uint32_t dimension);
/* Whether rows come in one run for each cell of a dimension on the ragged axis. */
bool ragged_has_runs(const Layout *layout, uint32_t dimension);
/* Whether row i is simply cell i of the dimension. */
bool ragged_is_identity(const Ragged *ragged, uint32_t dimension);
/* For each of `count` rows from `first`: its position along a dimension that one of the layout's
 * columns has, or -1 for padding. */
void ragged_positions(const Ragged *ragged, uint32_t dimension, uint64_t first, size_t count,
                      int64_t *out);
