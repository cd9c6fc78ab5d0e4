/* frames.h: a window function along the middle axis of an array, for many lines at once. */
#pragma once

#include "scan/formula.h"

typedef enum { FRAME_SHIFT, FRAME_COUNT, FRAME_SUM, FRAME_MEAN, FRAME_MIN, FRAME_MAX } FrameKind;

/* Past any series, and safe to add to. */
#define UNBOUNDED (INT64_C(1) << 60)

typedef struct {
    FrameKind kind;
    int64_t from, to;       /* steps from each row, both included; equal for a shift */
    const Formula *formula; /* of reals, unless it is shifted or counted */
    Type type;              /* of the result: TYPE_F32, or one of 8 bytes */
} Frame;

/* For the opposite order. */
static inline Frame frame_mirror(Frame frame) {
    return (Frame){frame.kind, -frame.to, -frame.from, frame.formula, frame.type};
}

/* Some steps of every line, as [outer][steps][inner]. */
typedef struct {
    const Input *inputs;
    const uint8_t *present; /* 0 for a cell that is no row; NULL unless the lines are masked */
    size_t steps;
} Slab;

typedef struct {
    size_t outer, inner;
    const Slab *slabs; /* in turn, they hold all steps that the frames reach; if masked, all */
    size_t steps;      /* of those */
    bool is_masked;
    int64_t first; /* the first step that is asked for, counted from the first of the slabs */
    size_t count;
} Lines;

/* *out is [outer][count][inner]. */
Status frames_compute(const Frame *frame, const Lines *lines, Arena *arena, Values *out,
                      Error *err);
