/* summary.h: summaries of a column's values. They wait in the journal until their window closes, so
 * a crash loses no open window. Such an entry arrives at its window's end; its shape is a Recipe,
 * and its text an array of Stretches. Both are stored, so a change needs a new version of the
 * journal.
 */
#pragma once

#include "ingest/journal.h"

typedef enum { ENCODING_BOUNDS, ENCODING_ARLE } Encoding;

typedef struct {
    int64_t encoding;
    double tolerance; /* in percent of a run's first value */
} Recipe;

typedef struct {
    int64_t earliest, latest, count;
    double first, least, greatest, sum;
} Stretch;

/* `into` may be zeroed. */
void stretch_merge(Stretch *into, const Stretch *other);

/* Appends a Stretch for each row of a surveyed text that has a number in the column, or else one
 * for them all. A row with no time counts at `now`. */
Status stretches_extract(Span text, const char *time_column, const char *value_column, int64_t now,
                         bool merges, Buffer *out, Error *err);
/* Appends JSON rows: one for each window, or for each run of close values within a window. */
Status summaries_to_rows(const JournalEntry *entries, size_t count, Buffer *out, Error *err);
