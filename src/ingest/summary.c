#include "ingest/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "ingest/database.h"

void stretch_merge(Stretch *into, const Stretch *other) {
    if (!into->count) {
        *into = *other;
        return;
    }
    into->earliest = MIN(into->earliest, other->earliest);
    into->latest = MAX(into->latest, other->latest);
    into->least = MIN(into->least, other->least);
    into->greatest = MAX(into->greatest, other->greatest);
    into->count += other->count;
    into->sum += other->sum;
}

static void add_values(const Slice *slice, int64_t now, bool merges, Buffer *out) {
    const SliceColumn *times = &slice->columns[0], *values = &slice->columns[1];
    for (size_t row = 0; row < slice->rows; row++) {
        if (!values->is_present[row]) continue;
        int64_t time = times->is_present[row] ? times->integers[row] : now;
        double value = values->doubles[row];
        Stretch run = {time, time, 1, value, value, value, value};
        if (merges && out->size)
            stretch_merge((Stretch *)out->data, &run);
        else
            buffer_append(out, &run, sizeof run);
    }
}

Status stretches_extract(Span text, const char *time_column, const char *value_column, int64_t now,
                         bool merges, Buffer *out, Error *err) {
    SliceColumn *columns = calloc(2, sizeof *columns);
    if (!columns) return error_nomem(err);
    columns[0].name = time_column;
    columns[0].type = FIELD_TIME;
    columns[1].name = value_column;
    columns[1].type = FIELD_DOUBLE;
    Slice slice = {columns, 2, 0};
    RowReader reader = {.slice = &slice};
    row_reader_start(&reader, text, now);
    Status st;
    do {
        row_reader_clear(&reader);
        st = row_reader_fill(&reader, err);
        add_values(&slice, now, merges, out);
    } while (!st && slice.rows == SLICE_ROWS);
    row_reader_free(&reader);
    free(columns);
    return st ? st : buffer_status(out, err);
}

static void write_run(const Stretch *run, Encoding encoding, Buffer *out) {
    if (!run->count) return;
    char earliest[TIME_ROOM], latest[TIME_ROOM];
    buffer_printf(out, "{\"timestamp\":\"%s\",\"end_interval\":\"%s\"",
                  time_text(run->earliest, earliest), time_text(run->latest, latest));
    if (encoding == ENCODING_BOUNDS)
        buffer_printf(out, ",\"min_val\":%.16e,\"max_val\":%.16e", run->least, run->greatest);
    if (isfinite(run->sum)) buffer_printf(out, ",\"avg_val\":%.16e", run->sum / (double)run->count);
    buffer_printf(out, ",\"events\":%" PRId64 "}\n", run->count);
}

static bool continues(const Recipe *recipe, const Stretch *run, const Stretch *next) {
    return recipe->encoding == ENCODING_BOUNDS ||
           fabs(next->first - run->first) <= fabs(run->first) * recipe->tolerance / 100;
}

Status summaries_to_rows(const JournalEntry *entries, size_t count, Buffer *out, Error *err) {
    Stretch run = {0};
    for (const JournalEntry *entry = entries; entry < entries + count; entry++) {
        Recipe recipe;
        memcpy(&recipe, entry->shape.at, sizeof recipe);
        for (size_t at = 0; at < entry->text.size; at += sizeof run) {
            Stretch next;
            memcpy(&next, entry->text.at + at, sizeof next);
            if (!continues(&recipe, &run, &next)) {
                write_run(&run, recipe.encoding, out);
                run.count = 0;
            }
            stretch_merge(&run, &next);
        }
        if (entry + 1 < entries + count && entry[1].arrived == entry->arrived &&
            !memcmp(entry[1].shape.at, entry->shape.at, sizeof recipe))
            continue;
        write_run(&run, recipe.encoding, out);
        run.count = 0;
    }
    return buffer_status(out, err);
}
