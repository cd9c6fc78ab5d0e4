#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "array/calendar.h"

static bool parse(const char *units, const char *calendar, TimeUnits *out) {
    Text units_text = text_borrow(units, (uint32_t)strlen(units));
    Text calendar_text = text_borrow(calendar, calendar ? (uint32_t)strlen(calendar) : 0);
    return time_units_parse(&units_text, calendar ? &calendar_text : NULL, out);
}

static void assert_written(Calendar calendar, int64_t ticks, int64_t per_second, const char *want) {
    char text[TIME_TEXT_SIZE + 1];
    text[time_write(calendar, ticks, per_second, text)] = '\0';
    assert_string_equal(text, want);
}

static void test_units_give_the_time(void **state) {
    (void)state;
    static const struct {
        const char *units, *calendar;
        int64_t value;
        const char *want;
    } cases[] = {
        {"days since 1950-01-01 00:00:00 UTC", NULL, 1, "1950-01-02T00:00:00"},
        {" Days  Since 1950-1-1 ", "Gregorian ", 31, "1950-02-01T00:00:00"},
        {"d after 2000-01-01T12:00Z", "", 1, "2000-01-02T12:00:00"},
        {"hrs from 2000-01-01 6", NULL, 1, "2000-01-01T07:00:00"},
        {"h@2000-02", NULL, 1, "2000-02-01T01:00:00"},
        {"min ref 2000", NULL, 1, "2000-01-01T00:01:00"},
        {"s since 20000102T030405.5", NULL, 1, "2000-01-02T03:04:06.500000"},
        {"secs since 2000/01/02 0304", NULL, 1, "2000-01-02T03:04:01"},
        {"ms since 1970-01-01", NULL, -1, "1969-12-31T23:59:59.999000"},
        {"µs since 1970-01-01", NULL, 1, "1970-01-01T00:00:00.000001"},
        {"us since 1970-01-01", NULL, 1, "1970-01-01T00:00:00.000001"},
        {"nanoseconds since 2020-01-01 00:00:00.000000001", NULL, 1,
         "2020-01-01T00:00:00.000000002"},
        {"weeks since 2000-01-01", NULL, 1, "2000-01-08T00:00:00"},
        {"days since 1964-03-12 12:09:00 -9:00", NULL, 0, "1964-03-12T21:09:00"},
        {"days since 2000-01-01T00:00:00+0530", NULL, 0, "1999-12-31T18:30:00"},
        {"days since 2000-01-01 00:00:00 -6", NULL, 0, "2000-01-01T06:00:00"},
        {"days since 2000-01-01 00:00:00 -600", NULL, 0, "2000-01-01T06:00:00"},
        {"seconds since 2020-05-01 00:00:00 0:00", NULL, 0, "2020-05-01T00:00:00"},
        {"minutes since 2005-08-28_12:00:00", NULL, 0, "2005-08-28T12:00:00"},
        /* NCEP's reanalysis counts from a Julian date. */
        {"hours since 1-1-1 00:00:0.0", NULL, 17067072, "1948-01-01T00:00:00"},
        {"hours since 1-1-1", "proleptic_gregorian", 17067072, "1948-01-03T00:00:00"},
        {"days since 1582-10-04", "standard", 1, "1582-10-15T00:00:00"},
        {"days since 1500-02-29", "standard", 0, "1500-03-10T00:00:00"},
        {"days since -4713-01-01T00:00:00Z", "julian", 2451545, "2000-01-01T00:00:00"},
        {"days since 2013-01-01", "julian", 0, "2013-01-14T00:00:00"},
        {"days since 0000-01-01", "proleptic_gregorian", -1, "-0001-12-31T00:00:00"},
        {"days since 2000-01-01", "NOLEAP", 59, "2000-03-01T00:00:00"},
        {"common_years since 0001-01-01", "365_day", 10000, "10001-01-01T00:00:00"},
        {"days since 2001-01-01", "all_leap", 59, "2001-02-29T00:00:00"},
        {"days since 1859-12-01", "360_day", 89, "1860-02-30T00:00:00"},
        {"months since 1960-02-30", "360", 11, "1961-01-30T00:00:00"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        TimeUnits units;
        if (!parse(cases[i].units, cases[i].calendar, &units)) fail_msg("%s", cases[i].units);
        int64_t ticks = (int64_t)units.epoch + cases[i].value * units.unit;
        assert_written(units.calendar, ticks, units.ticks_per_second, cases[i].want);
    }
}

static void test_other_units_are_no_time(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {""},
        {"days"},
        {"m s-1"},
        {"days since"},
        {"since 2000-01-01"},
        {"days since launch"},
        {"degrees from 2000"},
        {"months since 2000-01-01"},
        {"years since 2000-01-01"},
        {"days since 2001-02-29"},
        {"days since 2000-13-01"},
        {"days since 2000-01-01 25:00"},
        {"days since 2000-01-01 00:00 EST"},
        {"days since 01-01-2000"},
        {"days since 1582-10-10"},
        {"days since 0000-01-01"},
        {"days since 2000-02-29", "noleap"},
        {"days since 2000-01-31", "360_day"},
        {"days since 2000-01-01", "none"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (parse(cases[i][0], cases[i][1], &(TimeUnits){0})) fail_msg("%s", cases[i][0]);
}

static void test_noleap_keeps_every_label(void **state) {
    (void)state;
    for (int64_t day = -365 * 2500; day < 365 * 500; day++) {
        char want[TIME_TEXT_SIZE + 1];
        int64_t ticks = day * SECONDS_PER_DAY + 1;
        want[time_write(CALENDAR_NOLEAP, ticks, 1, want)] = '\0';
        assert_written(CALENDAR_PROLEPTIC, noleap_to_timestamp(ticks, SECONDS_PER_DAY), 1, want);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_units_give_the_time),
        cmocka_unit_test(test_other_units_are_no_time),
        cmocka_unit_test(test_noleap_keeps_every_label),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
