#include "engine/time_cast.h"

#include <ctype.h>

#include "base/clock.h"
#include "engine/extension.h"

enum { DATE_LENGTH = sizeof "2020-01-01" - 1, TIME_LENGTH = sizeof "2020-01-01T00:00:00" - 1 };

/* Negative unless they are all digits. */
static int64_t digits(const char *text, size_t count) {
    int64_t value = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isdigit((unsigned char)text[i])) return -1;
        value = value * 10 + (text[i] - '0');
    }
    return value;
}

int64_t zone_offset(const char *text, size_t size) {
    const char *end = text + size, *at = memchr(text, ':', size);
    while (at && at < end && *at != '+' && *at != '-') at++;
    if (!at || end - at < 3) return 0;
    const char *minutes = at + 3 + (end - at > 3 && at[3] == ':');
    int64_t offset = MAX(digits(at + 1, 2), 0) * 3600;
    if (end - minutes >= 2) offset += MAX(digits(minutes, 2), 0) * 60;
    return *at == '-' ? -offset : offset;
}

/* Nearly all times are written 2020-01-01T00:00:00, which needs no help from the engine. */
static bool parse_usual(const char *text, size_t size, int64_t *micros) {
    size -= size > TIME_LENGTH && text[size - 1] == 'Z';
    if (size != TIME_LENGTH || text[4] != '-' || text[7] != '-' ||
        (text[DATE_LENGTH] != 'T' && text[DATE_LENGTH] != ' ') || text[13] != ':' ||
        text[16] != ':')
        return false;
    Date date = {digits(text, 4), (int)digits(text + 5, 2), (int)digits(text + 8, 2)};
    uint64_t hour = digits(text + 11, 2), minute = digits(text + 14, 2),
             second = digits(text + 17, 2);
    if (date.year < 1 || date.month < 1 || date.month > 12 || date.day < 1 || hour > 23 ||
        minute > 59 || second > 59)
        return false;
    int64_t days = date_to_days(date);
    *micros = (days * SECONDS_PER_DAY + (int64_t)(hour * 3600 + minute * 60 + second)) *
              MICROS_PER_SECOND;
    return date.day <= 28 || date_from_days(days).day == date.day;
}

static bool parse_time(const Text *text, int64_t *out) {
    if (parse_usual(text_data(text), text->size, out)) return true;
    /* Of the C API's ways to the engine's own cast, only making a list tells of a failure. */
    duckdb_logical_type type = duckdb_create_logical_type(DUCKDB_TYPE_TIMESTAMP);
    duckdb_value value = duckdb_create_varchar_length(text_data(text), text->size);
    duckdb_value list = value ? duckdb_create_list_value(type, &value, 1) : NULL;
    bool is_time = list && !__builtin_sub_overflow(
                               duckdb_get_timestamp(value).micros,
                               zone_offset(text_data(text), text->size) * MICROS_PER_SECOND, out);
    duckdb_destroy_value(&list);
    duckdb_destroy_value(&value);
    duckdb_destroy_logical_type(&type);
    return is_time;
}

static bool cast_times(duckdb_function_info info, idx_t count, duckdb_vector input,
                       duckdb_vector output) {

    const Text *texts = duckdb_vector_get_data(input);
    uint64_t *valid = duckdb_vector_get_validity(input);
    int64_t *out = duckdb_vector_get_data(output);
    bool has_failed = false;
    duckdb_vector_ensure_validity_writable(output);
    for (idx_t row = 0; row < count; row++) {
        if (valid && !duckdb_validity_row_is_valid(valid, row)) {
            duckdb_validity_set_row_invalid(duckdb_vector_get_validity(output), row);
        } else if (!parse_time(&texts[row], &out[row])) {
            Error err;
            error_format(&err, "\"%.*s\" is not a timestamp like YYYY-MM-DD HH:MM:SS",
                         (int)MIN(texts[row].size, 64), text_data(&texts[row]));
            duckdb_cast_function_set_row_error(info, err.text, row, output);
            has_failed = true;
            if (duckdb_cast_function_get_cast_mode(info) != DUCKDB_CAST_TRY) break;
        }
    }
    return !has_failed;
}

Status engine_apply_zones(Engine *engine, Error *err) {
    duckdb_connection connection;
    TRY(engine_connect(engine, &connection, err));
    duckdb_cast_function cast = duckdb_create_cast_function();
    duckdb_logical_type from = duckdb_create_logical_type(DUCKDB_TYPE_VARCHAR);
    duckdb_logical_type to = duckdb_create_logical_type(DUCKDB_TYPE_TIMESTAMP);
    duckdb_cast_function_set_source_type(cast, from);
    duckdb_cast_function_set_target_type(cast, to);
    duckdb_cast_function_set_function(cast, cast_times);
    bool added = duckdb_register_cast_function(connection, cast) == DuckDBSuccess;
    duckdb_destroy_logical_type(&from);
    duckdb_destroy_logical_type(&to);
    duckdb_destroy_cast_function(&cast);
    duckdb_disconnect(&connection);
    return added ? ST_OK : error_nomem(err);
}
