/* digits.h: numbers and times as text, ten times faster than printf, which would be most of the
 * cost of a text format. Each writes at `at`, with no NUL, and returns the end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The room that any of them may use. */
enum { DIGITS_ROOM = 64 };

char *put_unsigned(char *at, uint64_t value);
char *put_signed(char *at, int64_t value);
char *put_decimal(char *at, __int128 value, int scale);
/* The fewest digits that read back as the same number: 0.1, 12.0, 1e-7, NaN, -inf. */
char *put_float(char *at, float value);
char *put_double(char *at, double value);

/* ISO 8601. A value counts units of 10^-scale seconds; a fraction has 3, 6 or 9 digits. */
char *put_date(char *at, int64_t days);
char *put_time(char *at, int64_t value, int scale);
char *put_timestamp(char *at, int64_t value, int scale);
