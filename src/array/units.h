/* units.h: units of measure, through UDUNITS, which is loaded on first need. Thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Whether the same quantity has different numbers in the two units, as in kelvin and Celsius.
 * False for two spellings of one unit, for units that do not convert, and for unknown ones. */
Status units_need_conversion(const char *a, const char *b, bool *out, Error *err);

typedef struct {
    union cv_converter *formula; /* NULL if the numbers stay as they are */
} UnitConverter;

/* ST_INVALID, with the cause, if a unit is unknown or the two measure different things. */
Status unit_converter_create(const char *from, const char *to, UnitConverter *out, Error *err);
/* `out` may be `in`. */
void unit_converter_apply(UnitConverter converter, const double *in, size_t count, double *out);
void unit_converter_destroy(UnitConverter converter);
