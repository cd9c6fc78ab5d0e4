#include "array/calendar.h"

#include <ctype.h>
#include <strings.h>

#define NANOS_PER_DAY (SECONDS_PER_DAY * NANOS_PER_SECOND)

enum { LONGEST_UNITS = 127, FEBRUARY_END = 59 };

/* ---- Dates ---- */

static int model_year_length(Calendar calendar) {
    return calendar == CALENDAR_360_DAY ? 360 : calendar == CALENDAR_NOLEAP ? 365 : 366;
}

/* Month 13 gives the length of the year. */
static int model_days_before(Calendar calendar, int month) {
    static const int common[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    if (calendar == CALENDAR_360_DAY) return 30 * (month - 1);
    return common[month - 1] + (calendar == CALENDAR_ALL_LEAP && month > 2);
}

static Date model_date(Calendar calendar, int64_t days) {
    int64_t years = floor_div(days, model_year_length(calendar));
    int day = (int)(days - years * model_year_length(calendar)), month = day / 31 + 1;
    if (day >= model_days_before(calendar, month + 1)) month++;
    return (Date){1970 + years, month, day - model_days_before(calendar, month) + 1};
}

static int64_t model_days(Calendar calendar, Date date) {
    return (date.year - 1970) * model_year_length(calendar) +
           model_days_before(calendar, date.month) + date.day - 1;
}

static int64_t julian_days(Date date) {
    int64_t centuries = floor_div(date.year - (date.month < 3), 100);
    return date_to_days(date) + centuries - floor_div(centuries, 4) - 2;
}

static int64_t calendar_days(Calendar calendar, Date date) {
    if (calendar == CALENDAR_PROLEPTIC) return date_to_days(date);
    return calendar == CALENDAR_JULIAN ? julian_days(date) : model_days(calendar, date);
}

/* False if the calendar has no such date. */
static bool epoch_days(Calendar calendar, Date date, int64_t *out) {
    if (date.month < 1 || date.month > 12 || date.day < 1) return false;
    if (calendar == CALENDAR_STANDARD) {
        int64_t label = date.year * 10000 + (int64_t)date.month * 100 + date.day;
        if (label > 15821004 && label < 15821015) return false;
        calendar = label >= 15821015 ? CALENDAR_PROLEPTIC : CALENDAR_JULIAN;
    }
    if (calendar == CALENDAR_JULIAN) {
        if (date.year == 0) return false; /* 1 BC is written -1 */
        date.year += date.year < 0;
    }
    Date next_month = {date.year + date.month / 12, date.month % 12 + 1, 1};
    *out = calendar_days(calendar, date);
    return *out < calendar_days(calendar, next_month);
}

int64_t noleap_to_timestamp(int64_t ticks, int64_t ticks_per_day) {
    int64_t days = floor_div(ticks, ticks_per_day);
    /* Each year from March has had one leap day more or none. */
    int64_t year = 1970 + floor_div(days - FEBRUARY_END, 365);
    int64_t leap_days = floor_div(year, 4) - floor_div(year, 100) + floor_div(year, 400);
    return ticks + (leap_days - (1970 / 4 - 1970 / 100 + 1970 / 400)) * ticks_per_day;
}

static char *write_digits(char *at, char before, int64_t value, int width) {
    if (before) *at++ = before;
    for (int i = width; i--; value /= 10) at[i] = (char)('0' + value % 10);
    return at + width;
}

int time_write(Calendar calendar, int64_t ticks, int64_t per_second, char *out) {
    int64_t seconds = floor_div(ticks, per_second), days = floor_div(seconds, SECONDS_PER_DAY);
    int64_t fraction = (ticks % per_second + per_second) % per_second;
    int64_t nanos = fraction * (NANOS_PER_SECOND / per_second);
    seconds -= days * SECONDS_PER_DAY;
    Date date = calendar < CALENDAR_NOLEAP ? date_from_days(days) : model_date(calendar, days);
    int64_t year = date.year < 0 ? -date.year : date.year;
    char *at = write_digits(out, date.year < 0 ? '-' : 0, year, 4 + (year > 9999) + (year > 99999));
    at = write_digits(at, '-', date.month, 2);
    at = write_digits(at, '-', date.day, 2);
    at = write_digits(at, 'T', seconds / 3600, 2);
    at = write_digits(at, ':', seconds / 60 % 60, 2);
    at = write_digits(at, ':', seconds % 60, 2);
    if (nanos % 1000)
        at = write_digits(at, '.', nanos, 9);
    else if (nanos)
        at = write_digits(at, '.', nanos / 1000, 6);
    return (int)(at - out);
}

/* ---- Units, in the grammar of UDUNITS. Each function advances *at past what it accepts. ---- */

static bool accept(const char **at, const char *word) {
    size_t length = strlen(word);
    if (tolower((unsigned char)**at) != (unsigned char)word[0] || strncasecmp(*at, word, length))
        return false;
    *at += length;
    return true;
}

static void skip_spaces(const char **at) {
    while (isspace((unsigned char)**at)) ++*at;
}

static int count_digits(const char *at) {
    return (int)strspn(at, "0123456789");
}

/* Takes up to `most` digits; -1 if there is none. */
static int take_number(const char **at, int most) {
    int value = isdigit((unsigned char)**at) ? 0 : -1;
    for (; most && isdigit((unsigned char)**at); most--) value = value * 10 + *(*at)++ - '0';
    return value;
}

/* In nanoseconds; 0 if it is no unit of time. A month or a year has one length only in some
 * calendars: elsewhere UDUNITS means a tropical year by it, and most writers do not. */
static int64_t take_unit(const char **at, Calendar calendar) {
    static const struct {
        const char *spellings; /* each between spaces; those in full may take an "s" */
        int64_t nanos;
    } units[] = {
        {" day d ", NANOS_PER_DAY},
        {" second sec s ", NANOS_PER_SECOND},
        {" hour hr h ", 3600 * NANOS_PER_SECOND},
        {" minute min ", 60 * NANOS_PER_SECOND},
        {" millisecond millisec msecond msec ms ", 1000000},
        {" microsecond microsec usecond usec us µs μs ", 1000},
        {" nanosecond nanosec nsecond nsec ns ", 1},
        {" week ", 7 * NANOS_PER_DAY},
        {" fortnight ", 14 * NANOS_PER_DAY},
        {" common_year ", 365 * NANOS_PER_DAY},
        {" leap_year ", 366 * NANOS_PER_DAY},
    };
    char word[LONGEST_UNITS + 3] = " ";
    size_t length = 0;
    for (; **at && **at != '@' && !isspace((unsigned char)**at); ++*at)
        word[++length] = (char)tolower((unsigned char)**at);
    bool is_plural = length > 2 && word[length] == 's' && isalpha((unsigned char)word[length - 1]);
    memcpy(word + length + !is_plural, " ", 2);
    for (size_t i = 0; length && i < COUNT_OF(units); i++)
        if (strstr(units[i].spellings, word)) return units[i].nanos;
    return calendar == CALENDAR_360_DAY && !strcmp(word, " month ") ? 30 * NANOS_PER_DAY : 0;
}

/* 1950-1-1, 1950-01, 1950 or 19500101. */
static bool take_date(const char **at, Date *out) {
    int sign = accept(at, "-") ? -1 : 1;
    if (sign > 0) accept(at, "+");
    int digits = count_digits(*at);
    bool is_packed = (digits == 6 || digits == 8) && (*at)[digits] != '-';
    *out = (Date){(int64_t)sign * take_number(at, is_packed ? 4 : 6), 1, 1};
    if (is_packed || accept(at, "-") || accept(at, "/")) {
        out->month = take_number(at, 2);
        if (is_packed ? digits == 8 : accept(at, "-") || accept(at, "/"))
            out->day = take_number(at, 2);
    }
    return digits && !count_digits(*at);
}

/* 6, 6:30, 06:30:15.5 or 063015.5, in nanoseconds; -1 if it is no time of day. */
static int64_t take_clock(const char **at) {
    int digits = count_digits(*at);
    int64_t hours = take_number(at, digits == 3 ? 1 : 2), minutes = 0, seconds = 0, nanos = 0;
    if (digits > 2 || accept(at, ":")) minutes = take_number(at, 2);
    if (digits > 4 || accept(at, ":")) seconds = take_number(at, 2);
    if (accept(at, "."))
        for (int64_t place = NANOS_PER_SECOND / 10; isdigit((unsigned char)**at); place /= 10)
            nanos += place * take_number(at, 1);
    if (hours < 0 || hours > 24 || minutes < 0 || minutes > 59 || seconds < 0 || seconds > 60)
        return -1;
    return ((hours * 60 + minutes) * 60 + seconds) * NANOS_PER_SECOND + nanos;
}

/* What follows the date, as nanoseconds after its midnight in UTC. */
static bool take_time_of_day(const char **at, int64_t *out) {
    skip_spaces(at);
    if (!accept(at, "t")) accept(at, "_");
    int64_t clock = count_digits(*at) ? take_clock(at) : 0;
    skip_spaces(at);
    accept(at, "z");
    skip_spaces(at);
    if (!accept(at, "utc")) accept(at, "gmt");
    skip_spaces(at);
    bool is_west = accept(at, "-"), has_sign = is_west || accept(at, "+");
    int64_t zone = has_sign || count_digits(*at) ? take_clock(at) : 0;
    skip_spaces(at);
    if (!zone) accept(at, "utc");
    *out = clock + (is_west ? zone : -zone);
    return clock >= 0 && zone >= 0;
}

/* Copies text without the blanks and NULs around it. */
static bool copy_trimmed(const Text *text, char out[LONGEST_UNITS + 1]) {
    const char *start = text_data(text), *end = start + strnlen(start, text->size);
    while (start < end && isspace((unsigned char)*start)) start++;
    while (start < end && isspace((unsigned char)end[-1])) end--;
    if (end - start > LONGEST_UNITS) return false;
    *(char *)mempcpy(out, start, (size_t)(end - start)) = '\0';
    return true;
}

static bool calendar_parse(const Text *text, Calendar *out) {
    static const struct {
        const char *name;
        Calendar calendar;
    } names[] = {
        {"", CALENDAR_STANDARD},
        {"standard", CALENDAR_STANDARD},
        {"gregorian", CALENDAR_STANDARD},
        {"proleptic_gregorian", CALENDAR_PROLEPTIC},
        {"gregorian_proleptic", CALENDAR_PROLEPTIC},
        {"iso8601", CALENDAR_PROLEPTIC},
        {"tai", CALENDAR_PROLEPTIC},
        {"julian", CALENDAR_JULIAN},
        {"noleap", CALENDAR_NOLEAP},
        {"no_leap", CALENDAR_NOLEAP},
        {"365_day", CALENDAR_NOLEAP},
        {"365_days", CALENDAR_NOLEAP},
        {"all_leap", CALENDAR_ALL_LEAP},
        {"366_day", CALENDAR_ALL_LEAP},
        {"360_day", CALENDAR_360_DAY},
        {"360_days", CALENDAR_360_DAY},
        {"360", CALENDAR_360_DAY},
    };
    char name[LONGEST_UNITS + 1] = "";
    if (text && !copy_trimmed(text, name)) return false;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        *out = names[i].calendar;
        if (!strcasecmp(name, names[i].name)) return true;
    }
    return false;
}

bool time_units_parse(const Text *units, const Text *calendar, TimeUnits *out) {
    char text[LONGEST_UNITS + 1];
    if (!copy_trimmed(units, text) || !strpbrk(text, " \t@")) return false;
    if (!calendar_parse(calendar, &out->calendar)) return false;
    const char *at = text;
    int64_t unit = take_unit(&at, out->calendar), days, nanos;
    skip_spaces(&at);
    if (!unit || !(accept(&at, "since") || accept(&at, "after") || accept(&at, "from") ||
                   accept(&at, "ref") || accept(&at, "@")))
        return false;
    skip_spaces(&at);
    Date date;
    if (!take_date(&at, &date) || !take_time_of_day(&at, &nanos) || *at ||
        !epoch_days(out->calendar, date, &days))
        return false;
    Type timestamp = unit == 1 ? TYPE_TIME_NS : TYPE_TIME;
    out->type = out->calendar > CALENDAR_NOLEAP ? TYPE_CALENDAR : timestamp;
    out->ticks_per_second = ticks_per_second(timestamp);
    int64_t tick = NANOS_PER_SECOND / out->ticks_per_second;
    out->unit = unit / tick;
    out->epoch = (__int128_t)days * (NANOS_PER_DAY / tick) + floor_div(nanos + tick / 2, tick);
    return true;
}
