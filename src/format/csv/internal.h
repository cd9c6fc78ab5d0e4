/* internal.h: what the files of this folder share. */
#pragma once

#include "format/csv/csv.h"

#define CSV_NOT_UTF8 "the text is not UTF-8; name its encoding, as in encoding := 'cp1252'"

/* Finds the delimiter, the header and the start of the data in the first bytes of the text. Sets
 * all but the kinds of the columns, of which there are none if the text shows no table yet. On
 * failure out->start is where the fault is. */
Status csv_find_header(Span head, bool is_whole, Arena *arena, CsvLayout *out, Error *err);

/* A field as text, without its quotes. *out borrows the field or dies with arena. */
bool csv_unquote(Span field, char quote, Arena *arena, Span *out);

static inline bool csv_is_listed_missing(const CsvOptions *options, Span cell) {
    for (size_t i = 0; i < options->missing_count; i++)
        if (cell.size == options->missing[i].size &&
            !memcmp(cell.at, options->missing[i].at, cell.size))
            return true;
    return false;
}
