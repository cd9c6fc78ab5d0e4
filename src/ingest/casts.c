/* What is done to the cells of a result before they are shown. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "format/text/number.h"
#include "ingest/sql.h"

enum { MOST_WIDTH = 1000, MOST_DECIMALS = 17 };

static json_t *cell_at(const json_t *rows, size_t row, size_t column) {
    return json_array_get(json_array_get(rows, row), column);
}

static bool cell_time(const json_t *cell, int64_t *out) {
    return json_string_length(cell) > strlen("2026-03-01") &&
           text_to_time(span_of(string_text(cell)), out);
}

/* Each store spells times in its own way, and SQLite cannot say which columns hold them. */
static bool holds_times(const json_t *rows, size_t column) {
    int64_t time;
    for (size_t r = 1; r < json_array_size(rows); r++)
        if (!json_is_null(cell_at(rows, r, column)) && !cell_time(cell_at(rows, r, column), &time))
            return false;
    return true;
}

/* The engine has the rules of every zone, and unlike libc can be asked from any thread. */
static Status move_to_zone(Sql *sql, json_t *times, const char *zone, Error *err) {
    static const char *const short_names[][2] = {{"pt", "America/Los_Angeles"},
                                                 {"mt", "America/Denver"},
                                                 {"ct", "America/Chicago"},
                                                 {"et", "America/New_York"}};
    for (size_t i = 0; i < COUNT_OF(short_names); i++)
        if (!strcasecmp(zone, short_names[i][0])) zone = short_names[i][1];
    if (words_have("utc local", zone)) return ST_OK;
    Buffer list = {0};
    json_t *moved = NULL;
    json_write(&list, times);
    const char *parameters[] = {zone, buffer_text(&list)};
    Status st =
        session_execute(query_session(sql->query),
                        "SELECT timezone($1, unnest($2::JSON::VARCHAR[])::TIMESTAMPTZ)::VARCHAR",
                        parameters, 2, &moved, err);
    for (size_t i = 0; !st && i < json_array_size(moved); i++)
        json_array_set(times, i, cell_at(moved, i, 0));
    json_decref(moved);
    buffer_free(&list);
    return st;
}

static Status show_times(Sql *sql, json_t *rows, size_t column, const char *zone, Error *err) {
    json_t *times = command_keep(sql->command, json_array());
    for (size_t r = 1; r < json_array_size(rows); r++)
        reply_add(sql->command, times, json_incref(cell_at(rows, r, column)));
    TRY(move_to_zone(sql, times, zone, err));
    for (size_t r = 1; r < json_array_size(rows); r++) {
        int64_t time;
        char text[TIME_ROOM];
        if (cell_time(json_array_get(times, r - 1), &time) &&
            json_array_set_new(json_array_get(rows, r), column, json_string(time_text(time, text))))
            return error_nomem(err);
    }
    return ST_OK;
}

/* NULL if the cast does not fit the text or its argument. */
typedef json_t *Cast(Span text, const char *argument);

static json_t *cast_int(Span text, const char *argument) {
    int64_t whole;
    double number;
    if (*argument) return NULL;
    if (span_to_integer(text, &whole)) return json_integer(whole);
    return span_to_number(text, '.', &number) && fabs(number) < 0x1p63
               ? json_integer((json_int_t)number)
               : NULL;
}

static json_t *cast_str(Span text, const char *argument) {
    return *argument ? NULL : json_stringn(text.at, text.size);
}

static json_t *cast_float(Span text, const char *argument) {
    double number;
    uint64_t decimals;
    char rounded[400];
    if (!span_to_number(text, '.', &number)) return NULL;
    if (!*argument) return json_real(number);
    if (!span_to_unsigned(span_of(argument), &decimals) || decimals > MOST_DECIMALS) return NULL;
    snprintf(rounded, sizeof rounded, "%.*f", (int)decimals, number);
    return json_real(strtod(rounded, NULL));
}

static json_t *justify(Span text, const char *argument, bool is_left) {
    uint64_t width;
    if (!span_to_unsigned(span_of(argument), &width) || width > MOST_WIDTH) return NULL;
    size_t size = 0;
    for (; size < text.size && (width || (text.at[size] & 0xC0) == 0x80); size++)
        width -= (text.at[size] & 0xC0) != 0x80;
    return json_sprintf("%*s%.*s%*s", is_left ? 0 : (int)width, "", (int)size, text.at,
                        is_left ? (int)width : 0, "");
}

static json_t *cast_ljust(Span text, const char *argument) {
    return justify(text, argument, true);
}

static json_t *cast_rjust(Span text, const char *argument) {
    return justify(text, argument, false);
}

/* Python's [:][,][.Nf] */
static json_t *cast_format(Span text, const char *argument) {
    double number;
    char digits[400], *end = "";
    argument += *argument == ':';
    bool groups = *argument == ',';
    argument += groups;
    unsigned long decimals = *argument == '.' ? strtoul(argument + 1, &end, 10) : 0;
    if (!span_to_number(text, '.', &number) ||
        (*argument && (strcmp(end, "f") != 0 || decimals > MOST_DECIMALS)))
        return NULL;
    snprintf(digits, sizeof digits, "%.*f", (int)decimals, number);
    const char *plain = *argument ? digits : text.at;
    Buffer grouped = {0};
    append_grouped(&grouped, plain);
    json_t *cell = json_string(groups ? buffer_text(&grouped) : plain);
    buffer_free(&grouped);
    return cell;
}

static json_t *cast_datetime(Span text, const char *argument) {
    char pattern[MOST_WIDTH], shown[MOST_WIDTH];
    int64_t micros;
    struct tm fields;
    if (!text_to_time(text, &micros) || strlen(argument) > MOST_WIDTH / 2) return NULL;
    time_t seconds = floor_div(micros, MICROS_PER_SECOND);
    const char *fraction = strstr(argument, "%f"); /* which is Python's and not C's */
    if (fraction)
        snprintf(pattern, sizeof pattern, "%.*s%06d%s", (int)(fraction - argument), argument,
                 (int)(micros - seconds * MICROS_PER_SECOND), fraction + 2);
    return strftime(shown, sizeof shown, fraction ? pattern : argument, gmtime_r(&seconds, &fields))
               ? json_string(shown)
               : NULL;
}

static json_t *cast_timediff(Span text, const char *argument) {
    int64_t time, other = micros_now();
    if (!text_to_time(text, &time) ||
        (strcasecmp(argument, "now()") != 0 && !text_to_time(span_of(argument), &other)))
        return NULL;
    return json_duration(llabs(other - time), true);
}

static Status cast_column(Sql *sql, json_t *rows, size_t column, const char *name,
                          const char *argument, Error *err) {
    static const struct {
        const char *name;
        Cast *apply;
    } casts[] = {{"int", cast_int},           {"str", cast_str},          {"float", cast_float},
                 {"ljust", cast_ljust},       {"rjust", cast_rjust},      {"format", cast_format},
                 {"datetime", cast_datetime}, {"timediff", cast_timediff}};
    size_t kind = 0;
    while (kind < COUNT_OF(casts) && strcasecmp(casts[kind].name, name) != 0) kind++;
    if (kind == COUNT_OF(casts)) return show_times(sql, rows, column, argument, err);
    Buffer text = {0};
    Status st = ST_OK;
    for (size_t r = 1; !st && r < json_array_size(rows); r++) {
        if (json_is_null(cell_at(rows, r, column))) continue;
        text.size = 0;
        cell_append_text(&text, cell_at(rows, r, column));
        if (json_array_set_new(json_array_get(rows, r), column,
                               casts[kind].apply(buffer_span(&text), argument)))
            st = error_set(err, ST_INVALID, "::%s(%s) cannot be applied to '%.80s'", name, argument,
                           buffer_text(&text));
    }
    buffer_free(&text);
    return st;
}

static Status finish_column(Sql *sql, json_t *rows, size_t column, const json_t *casts,
                            Error *err) {
    bool needs_utc = false;
    for (size_t i = 0; i < json_array_size(casts); i++)
        needs_utc |= words_have("timezone timediff", string_text(cell_at(casts, i, 0)));
    if (holds_times(rows, column))
        TRY(show_times(sql, rows, column, needs_utc ? "utc" : sql->zone, err));
    for (size_t i = 0; i < json_array_size(casts); i++)
        TRY(cast_column(sql, rows, column, string_text(cell_at(casts, i, 0)),
                        string_text(cell_at(casts, i, 1)), err));
    return ST_OK;
}

Status casts_apply(Sql *sql, json_t *rows, Error *err) {
    size_t columns = json_array_size(json_array_get(rows, 0)), items = json_array_size(sql->casts),
           star = array_find(sql->casts, json_null());
    for (size_t c = 0; c < columns; c++) {
        /* Items after a star count from the end. */
        size_t item = c < star ? c : MAX(c + items, star + columns) - columns;
        TRY(finish_column(sql, rows, c, json_array_get(sql->casts, item), err));
    }
    return ST_OK;
}
