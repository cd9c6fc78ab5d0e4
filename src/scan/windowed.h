/* windowed.h: a collection with ordered windows as further columns, such as a moving mean along
 * time. Each series is one dataset, and no row is sorted. */
#pragma once

#include "scan/frames.h"
#include "scan/inputs.h"
#include "scan/series.h"

typedef struct {
    Frame frame; /* for a key that rises */
    InputSources inputs;
} Window;

typedef struct {
    Ordering ordering;
    size_t column_count; /* the keys go on with the other columns to offer; none is a list */
    const Window *windows;
    size_t window_count;
} Windowing;

/* The columns are those offered, then the windows. The caller closes *out before the source, and
 * before the windowing and the arena die. */
Status windowed_open(const Windowing *windowing, ScanCounters *counters, Arena *arena,
                     Collection **out, Error *err);
