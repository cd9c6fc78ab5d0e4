/* frames.h: a window function along the middle axis of an array, for many lines at once. */
#pragma once

#include "scan/block.h"

typedef enum {
    FRAME_SHIFT, /* the one row of its frame */
    FRAME_FIRST, /* these two pass over a NULL, but not over KEPT_NULL */
    FRAME_LAST,
    FRAME_COUNT,
    FRAME_SUM, /* this and the rest are of reals */
    FRAME_MEAN,
    FRAME_MIN,
    FRAME_MAX,
    FRAME_SAMPLE_VARIANCE, /* this and the rest take time in proportion to the frame */
    FRAME_VARIANCE,
    FRAME_SAMPLE_DEVIATION,
    FRAME_DEVIATION
} FrameKind;

/* Past any series, and safe to add to. */
#define UNBOUNDED (INT64_C(1) << 61)
/* The bits of no real, time or 32-bit integer that a formula gives. */
#define KEPT_NULL INT64_C(0x7FF8DEAD00000001)

typedef struct {
    FrameKind kind;
    int64_t from, to; /* from each row, both included: steps, or for a range microseconds */
    bool is_range;
    const Formula *formula;
    Type type; /* of the result: TYPE_F32, or one of 8 bytes */
} Frame;

/* For the opposite order. */
Frame frame_mirror(Frame frame);

/* Some steps of every line, as [outer][steps][inner]. */
typedef struct {
    const Input *inputs;
    const uint8_t *present; /* 0 for a cell that is no row; NULL unless the lines are masked */
    size_t steps;
} Slab;

typedef struct {
    size_t outer, inner;
    const Slab *slabs;  /* in turn, they hold all steps that the frames reach */
    size_t steps;       /* of those */
    const Span *frames; /* among them, for each step that is asked for */
    size_t count;
    /* Frames count only the rows that are present. All steps are then held and have their frames,
     * and those from `first` on are asked for. */
    bool skips_gaps;
    size_t first;
} Lines;

/* *out is [outer][count][inner]. */
Status frames_compute(const Frame *frame, const Lines *lines, Arena *arena, Values *out,
                      Error *err);
