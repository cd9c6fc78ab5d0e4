/* meaning.h: what a variable's attributes say of its cells, by the CF conventions. */
#pragma once

#include "array/calendar.h"
#include "array/field.h"

typedef struct {
    Type stored; /* after _Unsigned */
    Type decoded;
    bool is_packed, is_time;
    double scale, offset; /* as stored, so not yet their shortest decimals */
    TimeUnits time;
    const Text *units;       /* of a number, or NULL */
    const char *unsupported; /* why it cannot be read, or NULL */
} Meaning;

/* Stored times become ticks: whole * unit + epoch, in wrapping arithmetic, which is exact for every
 * result in range. Values out of range are no times, and so are missing. */
typedef struct TimeDecoding {
    TimeUnits units;
    int64_t least, greatest; /* whole units */
    bool snaps_to_seconds;
} TimeDecoding;

/* Of the variable at `position`. Bounds take their units and calendar from the variable that they
 * bound; any other variable passes its own position again. */
Meaning meaning_of(const Dataset *dataset, size_t position, size_t bounded_position);
/* For a variable that stores no text. `time` is filled in if out->time comes to point at it. */
Status decoding_of(const Variable *variable, const Meaning *meaning, TimeDecoding *time,
                   Decoding *out, Error *err);
/* Whether every valid cell lies within 5e-7 units of a whole second. */
bool times_lie_on_seconds(const Decoding *decoding, const void *stored, size_t count);
