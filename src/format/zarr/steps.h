/* steps.h: the numcodecs filters that work on numbers rather than on bytes. */
#pragma once

#include "format/zarr/dtype.h"

typedef enum { STEP_CAST, STEP_DELTA, STEP_SCALE, STEP_PACK_BITS } StepKind;

typedef struct {
    StepKind kind;
    Dtype decoded, encoded;
    double scale, offset;
} Step;

/* `input` is the type that the step was given when writing. False if it is unknown or does not fit.
 */
bool step_parse(const char *name, const json_t *configuration, const Dtype *input, Step *out);
size_t step_encoded_size(const Step *step, size_t count);
/* Undoes steps that were applied first to last, in place. `cells` has room for `count` cells of
 * 8 bytes, and one more. */
void steps_undo(const Step *steps, size_t step_count, void *cells, size_t count);
