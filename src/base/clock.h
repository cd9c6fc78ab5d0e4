/* clock.h: the time of day, elapsed time, and proleptic Gregorian dates. */
#pragma once

#include <stdint.h>

#define MICROS_PER_SECOND INT64_C(1000000)
#define NANOS_PER_SECOND INT64_C(1000000000)
#define SECONDS_PER_DAY INT64_C(86400)

typedef struct {
    int64_t year; /* astronomical: there is a year 0 */
    int month, day;
} Date;

/* Nanoseconds since 1970. */
int64_t clock_now(void);
/* Nanoseconds from an arbitrary start; never steps back. */
int64_t clock_steady(void);

/* Days count from 1970-01-01. */
int64_t date_to_days(Date date);
Date date_from_days(int64_t days);

static inline int64_t floor_div(int64_t value, int64_t positive) {
    return value / positive - (value % positive < 0);
}
