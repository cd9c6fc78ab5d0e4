#include "base/clock.h"

#include <time.h>

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * NANOS_PER_SECOND + now.tv_nsec;
}

int64_t clock_now(void) {
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady(void) {
    return read_clock(CLOCK_MONOTONIC);
}

/* Years start in March here, which puts the leap day last. */
static int64_t first_of_march(int64_t year) {
    enum { MARCH_OF_YEAR_ZERO = -719468 };
    return year * 365 + floor_div(year, 4) - floor_div(year, 100) + floor_div(year, 400) +
           MARCH_OF_YEAR_ZERO;
}

static int days_after_march(int months) {
    return (153 * months + 2) / 5;
}

int64_t date_to_days(Date date) {
    return first_of_march(date.year - (date.month < 3)) + days_after_march((date.month + 9) % 12) +
           date.day - 1;
}

Date date_from_days(int64_t days) {
    enum { DAYS_PER_400_YEARS = 146097 };
    int64_t year = floor_div((days - first_of_march(0)) * 400, DAYS_PER_400_YEARS) + 1;
    while (first_of_march(year) > days) year--;
    int day = (int)(days - first_of_march(year)), months = (5 * day + 2) / 153;
    return (Date){year + (months >= 10), (months + 2) % 12 + 1, day - days_after_march(months) + 1};
}
