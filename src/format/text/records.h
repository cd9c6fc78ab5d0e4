/* records.h: delimited text, cut into records and fields. Any of CR, LF and CRLF ends a record. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* The longest record that a file may have. */
enum { MAX_RECORD_BYTES = 64 << 20 };

typedef struct {
    const char *at;
    size_t size;
} Span;

typedef struct {
    uint32_t first, count; /* of its fields */
} Record;

/* Zero-initialise to start; reuse it to keep its memory. */
typedef struct {
    const char *text;
    size_t size;
    Buffer ends;  /* uint32_t: the position after each field, behind a -1 for the start */
    Buffer items; /* Record; empty lines have none */
    size_t used;  /* bytes up to the end of the last whole record; on failure, where the fault is */
} Records;

typedef struct {
    char delimiter;
    char quote; /* 0 for none; it counts only at the start of a field, and is doubled inside */
} Punctuation;

/* Borrows the text, which is under 4 GB. Unless it `is_last`, what follows its last line end is
 * left for the next call. */
Status records_split(Records *records, Span text, Punctuation punctuation, bool is_last,
                     Error *err);
void records_free(Records *records);

/* The bytes up to the last line end, which is the end of a record if the text has no quotes. */
size_t whole_lines_size(Span text);

static inline size_t records_count(const Records *records) {
    return records->items.size / sizeof(Record);
}

static inline Record *records_items(const Records *records) {
    return (Record *)records->items.data;
}

/* As it stands, with any quotes; empty past the record's last field. */
static inline Span record_field(const Records *records, Record record, size_t field) {
    const uint32_t *ends = (const uint32_t *)records->ends.data + record.first;
    if (field >= record.count) return (Span){records->text + ends[record.count - 1], 0};
    uint32_t start = ends[(ptrdiff_t)field - 1] + 1;
    return (Span){records->text + start, ends[field] - start};
}

static inline Span record_text(const Records *records, Record record) {
    const char *start = record_field(records, record, 0).at;
    return (Span){start, (size_t)(record_field(records, record, SIZE_MAX).at - start)};
}

/* Whether the record starts with this many empty fields. */
static inline bool record_starts_empty(const Records *records, Record record, size_t fields) {
    const uint32_t *before = (const uint32_t *)records->ends.data + record.first - 1;
    return fields <= record.count && before[fields] - *before == fields;
}

static inline Span span_skip(Span span, size_t size) {
    return (Span){span.at + size, span.size - size};
}

static inline Span span_trim(Span span) {
    while (span.size && (uint8_t)span.at[0] <= ' ') span.at++, span.size--;
    while (span.size && (uint8_t)span.at[span.size - 1] <= ' ') span.size--;
    return span;
}

static inline bool span_is_quoted(Span trimmed, char quote) {
    return trimmed.size > 1 && trimmed.at[0] == quote && trimmed.at[trimmed.size - 1] == quote;
}

/* Without spaces and quotes around it. Inner quotes stay doubled. */
static inline Span span_bare(Span span, char quote) {
    span = span_trim(span);
    return span_is_quoted(span, quote) ? span_trim((Span){span.at + 1, span.size - 2}) : span;
}

/* The fields up to the last one that is not blank. */
size_t record_width(const Records *records, Record record, char quote);
/* Moves past the next line, and returns it without its end. */
Span span_take_line(Span *text);
/* Both ignore case. */
bool span_starts_with(Span span, const char *prefix);
bool span_is(Span span, const char *text);

/* Whether a spreadsheet would put it before a row of sums. */
static inline bool span_means_total(Span label) {
    return span_is(label, "total") || span_is(label, "totals") || span_is(label, "grand total");
}
