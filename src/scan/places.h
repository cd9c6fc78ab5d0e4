/* places.h: what a member keeps of a piece of a map, such as of its 2-D coordinates, since that
 * piece comes again with each level and time. */
#pragma once

#include "scan/block.h"

/* Two axes or more, or one as long as the nodes of a mesh. */
static inline bool is_map(Axes axes, uint64_t longest) {
    enum { LONG_AXIS = 16384 };
    return __builtin_popcount(axes) > 1 || longest >= LONG_AXIS;
}

/* Something that depends only on where a block lies along some axes. */
typedef struct {
    const void *subject;
    uint64_t version;
    Axes axes;
} Place;

/* Whether the axes make a map, and other blocks of the member lie at this one's place in it. */
bool place_repeats(const Block *block, Axes axes);
/* False if nothing is kept. *out lasts as long as the member is open, and must not be changed. */
bool place_recall(const Block *block, Place place, Values *out);
/* Keeps the values while there is room: as they are if they outlast the member, or else a copy. */
void place_keep(const Block *block, Place place, Values values, bool is_lasting);
