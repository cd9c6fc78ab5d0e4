/* inputs.h: the datasets that a conversion reads. */
#pragma once

#include "convert/convert.h"

enum { AXIS_TIME, AXIS_LONGITUDE, AXIS_LATITUDE, PLACE_AXES };

typedef struct {
    const char *name;
    const Format *format;
    const Entry *entry;
    Container *container; /* or NULL */
    size_t position;      /* in the container */
    size_t listed;        /* its place in the listing */
    uint64_t size;        /* about how many bytes it holds */
    double place[PLACE_AXES];
} Input;

/* Zero-initialise to start. */
typedef struct {
    Input *items;
    size_t count;
    Container **containers;
    size_t container_count;
    Map names;
    Arena arena;
} Inputs;

Status inputs_list(const Conversion *conversion, const Format *from, const char *pattern,
                   Inputs *out, Error *err);
void inputs_free(Inputs *inputs);

/* Attaches the reader. Whether or not this succeeds, the caller detaches it and releases *out. */
Status input_open(const Conversion *conversion, const Input *input, const Wanted *wanted,
                  Reader *reader, Dataset **out, Error *err);

/* Puts datasets that are near in time and place next to each other. Adds 1 to the progress for
 * each.
 */
Status inputs_order(const Conversion *conversion, Pool *pool, Inputs *inputs, Error *err);
