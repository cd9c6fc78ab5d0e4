#include "format/text/timestamp.h"

#include "base/clock.h"

static inline bool take(Span *text, char wanted) {
    if (!text->size || *text->at != wanted) return false;
    *text = span_skip(*text, 1);
    return true;
}

/* Returns how many digits it took. */
static inline int take_number(Span *text, int most, int *out) {
    int count = 0;
    *out = 0;
    for (; count < most && text->size && (unsigned)(*text->at - '0') < 10; count++, text->size--)
        *out = *out * 10 + (*text->at++ - '0');
    return count;
}

static bool take_month_name(Span *text, int *out) {
    static const char *const names[] = {"jan", "feb", "mar", "apr", "may", "jun",
                                        "jul", "aug", "sep", "oct", "nov", "dec"};
    for (*out = 1; *out <= 12; ++*out) {
        if (!span_starts_with(*text, names[*out - 1])) continue;
        *text = span_skip(*text, 3);
        return true;
    }
    return false;
}

static bool date_exists(Date date) {
    static const uint8_t lengths[] = {31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (date.month < 1 || date.month > 12 || date.day < 1 || date.day > lengths[date.month - 1])
        return false;
    return date.month != 2 || date.day < 29 ||
           (date.year % 4 == 0 && (date.year % 100 || date.year % 400 == 0));
}

static bool take_date(Span *text, DateOrder order, Date *date, bool *needs_order) {
    int first, middle, last, first_digits = take_number(text, 4, &first);
    char separator = text->size ? *text->at : '\0';
    bool is_separator =
        separator == '-' || separator == '/' || separator == '.' || separator == ' ';
    if (!first_digits || !is_separator || !take(text, separator)) return false;
    bool is_named = !take_number(text, 2, &middle);
    if ((is_named ? !take_month_name(text, &middle) : separator == ' ') || !take(text, separator))
        return false;
    if (first_digits == 4) {
        *date = (Date){first, middle, 0};
        return separator != '.' && take_number(text, 2, &date->day); /* 2024.1.2 is a version */
    }
    if (take_number(text, 4, &last) != 4) return false;
    bool may_swap = !is_named && (separator != '.' || order == ORDER_MONTH_FIRST);
    *needs_order = may_swap && first != middle;
    *date = may_swap && order == ORDER_MONTH_FIRST ? (Date){last, first, middle}
                                                   : (Date){last, middle, first};
    return !*needs_order || order != ORDER_UNKNOWN;
}

static bool take_clock(Span *text, int64_t *micros) {
    int hour, minute, second = 0, fraction = 0, beyond;
    if (!take_number(text, 2, &hour) || !take(text, ':') || take_number(text, 2, &minute) != 2)
        return false;
    if (take(text, ':')) {
        if (take_number(text, 2, &second) != 2) return false;
        if (take(text, '.') || take(text, ',')) {
            for (int digits = take_number(text, 6, &fraction); digits < 6; digits++) fraction *= 10;
            take_number(text, 6, &beyond);
        }
    }
    if (text->size == 3 && (span_is(*text, " am") || span_is(*text, " pm"))) {
        if (hour < 1 || hour > 12) return false;
        hour = hour % 12 + (span_is(*text, " pm") ? 12 : 0);
        text->size = 0;
    }
    *micros = ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND + fraction;
    return minute < 60 && second <= 60 && *micros <= SECONDS_PER_DAY * MICROS_PER_SECOND;
}

static bool parse_zone(Span text, int64_t *micros) {
    take(&text, ' ');
    if (span_is(text, "z") || span_is(text, "utc") || span_is(text, "gmt")) return true;
    int hours, minutes, sign = take(&text, '+') ? 1 : take(&text, '-') ? -1 : 0;
    if (!sign || take_number(&text, 2, &hours) != 2) return false;
    take(&text, ':');
    if (take_number(&text, 2, &minutes) == 1 || text.size || hours > 23 || minutes > 59)
        return false;
    *micros -= sign * (hours * 60 + minutes) * 60 * MICROS_PER_SECOND;
    return true;
}

bool span_to_timestamp(Span text, DateOrder order, Timestamp *out) {
    Date date;
    *out = (Timestamp){0};
    if (!take_date(&text, order, &date, &out->needs_order) || !date_exists(date)) return false;
    out->has_clock = take(&text, 'T') || take(&text, ' ');
    if (out->has_clock && !take_clock(&text, &out->micros)) return false;
    out->micros += date_to_days(date) * SECONDS_PER_DAY * MICROS_PER_SECOND;
    return !text.size || (out->has_clock && parse_zone(text, &out->micros));
}
