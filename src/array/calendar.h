/* calendar.h: CF's calendars, and units of the form "days since 1950-01-01". */
#pragma once

#include "array/type.h"
#include "base/clock.h"

typedef enum {
    CALENDAR_STANDARD, /* Julian up to 1582-10-04, then Gregorian */
    CALENDAR_PROLEPTIC,
    CALENDAR_JULIAN,
    CALENDAR_NOLEAP,
    CALENDAR_ALL_LEAP,
    CALENDAR_360_DAY,
} Calendar;

/* Ticks count from 1970-01-01: the Gregorian one, or in a model's calendar its own. */
typedef struct {
    Calendar calendar;
    Type type; /* what the times become */
    int64_t ticks_per_second;
    int64_t unit;     /* in ticks */
    __int128_t epoch; /* in ticks; it may lie outside the range of a timestamp */
} TimeUnits;

/* `calendar` may be NULL. False unless both are understood and the unit has one length. */
bool time_units_parse(const Text *units, const Text *calendar, TimeUnits *out);

/* The timestamp with the date and time of day that these ticks have in the noleap calendar. */
int64_t noleap_to_timestamp(int64_t ticks, int64_t ticks_per_day);

enum { TIME_TEXT_SIZE = 40 };

/* Writes YYYY-MM-DDTHH:MM:SS, and a fraction if there is one, with no NUL. Returns the length. */
int time_write(Calendar calendar, int64_t ticks, int64_t per_second, char *out);

static inline int64_t ticks_per_second(Type time) {
    return time == TYPE_TIME_NS ? NANOS_PER_SECOND : MICROS_PER_SECOND;
}
