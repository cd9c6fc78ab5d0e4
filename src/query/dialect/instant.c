#include "query/dialect/instant.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/time_cast.h"
#include "query/dialect/dialect.h"

/* With the dashes and zeros that a loose spelling lacks. */
static void tighten(const char *text, char *out, size_t room) {
    char year[5], month[3], day[3], hour[3] = "";
    int used = 0;
    if (sscanf(text, "%4[0-9]%*1[-/]%2[0-9]%*1[-/]%2[0-9]%n%*1[T ]%2[0-9]%n", year, month, day,
               &used, hour, &used) < 3)
        snprintf(out, room, "%s", text);
    else
        snprintf(out, room, "%s-%s%s-%s%s%s%s%s", year, month[1] ? "" : "0", month,
                 day[1] ? "" : "0", day,
                 !*hour    ? ""
                 : hour[1] ? "T"
                           : "T0",
                 hour, text + used);
}

static void put_two_digits(char *at, int64_t value) {
    at[0] = (char)('0' + value / 10 % 10);
    at[1] = (char)('0' + value % 10);
}

/* False if the day is then one that calendars differ on. */
static bool move_to_utc(char *full, int64_t offset_seconds) {
    enum { DAY = 24 * 60, SHORTEST_MONTH = 28 };
    char *day = full + DATE_LENGTH - 2, *hour = day + 3, *minute = hour + 3;
    int64_t minutes = strtol(hour, NULL, 10) * 60 + strtol(minute, NULL, 10) - offset_seconds / 60;
    int64_t days = (minutes >= DAY) - (minutes < 0), moved = strtol(day, NULL, 10) + days;
    minutes -= days * DAY;
    if (moved < 1 || (days > 0 && moved > SHORTEST_MONTH) || minutes < 0 || minutes >= DAY)
        return false;
    put_two_digits(day, moved);
    put_two_digits(hour, minutes / 60);
    put_two_digits(minute, minutes % 60);
    return true;
}

bool instant_of(const json_t *literal, Instant *out) {
    static const char shape[] = "0000-00-00T00:00:00.000000000";
    out->is_typed = words_have("DATE TIMESTAMP*", cast_type(literal));
    const char *written =
        string_text(constant_value(out->is_typed ? json_object_get(literal, "child") : literal));
    char text[sizeof out->plain];
    tighten(written, text, sizeof text);
    size_t length = strlen(text);
    int64_t offset = strcmp(cast_type(literal), "DATE") ? zone_offset(text, length) : 0;
    out->is_loose = length != strlen(written) || strchr(written, '/') || offset;
    const char *zone = length > DATE_LENGTH ? strpbrk(text + DATE_LENGTH, "+-") : NULL;
    if (zone && strchr(text, ':') && !zone[1 + strspn(zone + 1, "0123456789:")])
        length = (size_t)(zone - text);
    length -= length > DATE_LENGTH && text[length - 1] == 'Z';
    if (length < DATE_LENGTH || length >= sizeof shape) return false;
    for (size_t i = 0; i < length; i++)
        if (shape[i] == '0' ? !isdigit((unsigned char)text[i])
                            : text[i] != shape[i] && (i != DATE_LENGTH || text[i] != ' '))
            return false;
    snprintf(out->plain, sizeof out->plain, "%s", written);
    snprintf(out->day, sizeof out->day, "%.*sT", DATE_LENGTH, text);
    if (!strcmp(cast_type(literal), "DATE")) length = DATE_LENGTH;
    while (length > TIME_LENGTH && strchr("0.", text[length - 1])) length--;
    snprintf(out->full, sizeof out->full, "%.*s%.*s", (int)length, text,
             (int)(TIME_LENGTH - MIN(length, TIME_LENGTH)), shape + length);
    out->full[DATE_LENGTH] = 'T';
    out->needs_calendar = offset && !move_to_utc(out->full, offset);
    return true;
}
