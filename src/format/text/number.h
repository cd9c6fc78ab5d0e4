/* number.h: numbers as tables spell them. Each parser takes the whole span or fails. */
#pragma once

#include "format/text/records.h"

bool span_to_integer(Span text, int64_t *out);
bool span_to_unsigned(Span text, uint64_t *out);
/* Correctly rounded, with `point` as the decimal separator. Takes infinities, but not NaN. */
bool span_to_number(Span text, char point, double *out);
/* An integer, also where it is spelt 3.0 or 3E+2. */
bool span_to_whole_number(Span text, char point, int64_t *out);

enum { LONGEST_GROUPED = 64 };
/* Copies a number to `room` without what separates its thousands: the other of point and comma, an
 * apostrophe or a space. Empty unless the text has such groups. */
Span span_ungroup(Span text, char point, char room[LONGEST_GROUPED]);

enum { NUMBER_BATCH = 256 };
/* The quick way for a field of up to NUMBER_BATCH rows: it takes plain decimals of up to 8 bytes,
 * and gives NaN for all that is left to span_to_number. */
void records_to_numbers(const Records *records, const Record *rows, size_t count, size_t field,
                        char point, double *out);

bool span_to_boolean(Span text, bool *out);
/* NA, N/A, #N/A, NaN or NULL, in any case. */
bool is_missing_word(Span text);
