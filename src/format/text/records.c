#include "format/text/records.h"

#include <string.h>
#include <strings.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { STRIDE = 64, GROUP = 4 };

/* A bit for each of STRIDE bytes that equals `wanted`. */
static inline uint64_t find_bytes(const char *bytes, char wanted) {
    uint64_t found = 0;
#ifdef __SSE2__
    for (int i = 0; i < STRIDE; i += 16) {
        __m128i equal =
            _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(bytes + i)), _mm_set1_epi8(wanted));
        found |= (uint64_t)(unsigned)_mm_movemask_epi8(equal) << i;
    }
#else
    for (int i = 0; i < STRIDE; i++) found |= (uint64_t)(bytes[i] == wanted) << i;
#endif
    return found;
}

typedef struct {
    Span text;
    Punctuation punctuation;
    bool is_inside, is_misplaced;
    size_t opened, closed; /* where the last quoted field began, and the position after its end */
} Quoting;

/* Whether only spaces lie between a position and the edge of its field, forwards or backwards. */
static inline bool is_at_edge(const Quoting *quoting, size_t at, ptrdiff_t step) {
    for (at += (size_t)step; at < quoting->text.size; at += (size_t)step) {
        char c = quoting->text.at[at];
        if (c == quoting->punctuation.delimiter || c == '\n' || c == '\r') return true;
        if (c != ' ') return false;
    }
    return true;
}

/* A bit for each byte of the stride at `base` that lies in quotes. */
static inline uint64_t find_quoted(Quoting *quoting, size_t base, uint64_t quotes) {
    uint64_t quoted = quoting->is_inside ? UINT64_MAX : 0;
    for (; quotes && !quoting->is_misplaced; quotes &= quotes - 1) {
        size_t bit = (size_t)__builtin_ctzll(quotes), at = base + bit;
        if (quoting->is_inside) {
            quoting->closed = at + 1;
            quoting->is_misplaced = !is_at_edge(quoting, at, 1) &&
                                    quoting->text.at[at + 1] != quoting->punctuation.quote;
        } else if (at != quoting->closed) {
            if (!is_at_edge(quoting, at, -1)) continue;
            quoting->opened = at;
        }
        quoting->is_inside = !quoting->is_inside;
        quoted ^= UINT64_MAX << bit;
    }
    return quoted;
}

typedef struct {
    uint32_t *ends;
    Record *items;
    uint32_t end_count, item_count, first; /* `first` is of the open record */
} Marks;

static inline void close_record(Marks *marks, uint32_t last) {
    uint32_t first = marks->first;
    marks->items[marks->item_count] = (Record){first, last + 1 - first};
    marks->item_count += marks->ends[last] != marks->ends[first - 1] + 1;
    marks->first = last + 1;
}

/* Writes whole groups, past the last bit too, so that the loop's branch is easy to predict. */
static inline void append_positions(uint32_t *out, uint32_t base, uint64_t bits) {
    for (; bits; out += GROUP) {
#pragma GCC unroll 4
        for (int i = 0; i < GROUP; i++, bits &= bits - 1)
            out[i] = base + (uint32_t)__builtin_ctzll(bits | UINT64_C(1) << 63);
    }
}

KERNEL static void mark_text(Marks *out, Quoting *quoting) {
    Marks marks = *out;
    Span text = quoting->text;
    Punctuation punctuation = quoting->punctuation;
    for (size_t base = 0; base < text.size && !quoting->is_misplaced; base += STRIDE) {
        const char *bytes = text.at + base;
        char tail[STRIDE];
        uint64_t counted = UINT64_MAX;
        if (text.size - base < STRIDE) {
            bytes = memcpy(memset(tail, 0, STRIDE), bytes, text.size - base);
            counted >>= STRIDE - (text.size - base);
        }
        if (punctuation.quote)
            counted &= ~find_quoted(quoting, base, find_bytes(bytes, punctuation.quote));
        uint64_t lines = (find_bytes(bytes, '\n') | find_bytes(bytes, '\r')) & counted;
        uint64_t all = lines | (find_bytes(bytes, punctuation.delimiter) & counted);
        uint32_t before = marks.end_count;
        append_positions(marks.ends + before, (uint32_t)base, all);
        marks.end_count += (uint32_t)__builtin_popcountll(all);
        for (; lines; lines &= lines - 1)
            close_record(&marks,
                         before + (uint32_t)__builtin_popcountll(all & ~lines & (lines - 1)));
    }
    *out = marks;
}

Status records_split(Records *records, Span text, Punctuation punctuation, bool is_last,
                     Error *err) {
    records->text = text.at;
    records->ends.size = records->items.size = records->used = 0;
    /* Room for the worst case costs only the pages that are touched. */
    Marks marks = {.ends =
                       buffer_extend(&records->ends, (text.size + 2 + GROUP) * sizeof(uint32_t)),
                   .items = buffer_extend(&records->items, (text.size / 2 + 2) * sizeof(Record)),
                   .end_count = 1,
                   .first = 1};
    if (!marks.ends || !marks.items) return error_nomem(err);
    marks.ends[0] = UINT32_MAX;
    Quoting quoting = {.text = text, .punctuation = punctuation};
    mark_text(&marks, &quoting);
    if (is_last && !quoting.is_inside && !quoting.is_misplaced) {
        marks.ends[marks.end_count] = (uint32_t)text.size;
        close_record(&marks, marks.end_count++);
    }
    records->ends.size = marks.end_count * sizeof(uint32_t);
    records->items.size = marks.item_count * sizeof(Record);
    records->used = MIN((uint32_t)(marks.ends[marks.first - 1] + 1), text.size);
    if (!quoting.is_misplaced && !(quoting.is_inside && is_last)) return ST_OK;
    records->used = quoting.opened;
    return error_set(err, ST_CORRUPT, "%s",
                     quoting.is_misplaced ? "text follows the quote that closes a field"
                                          : "a quote is never closed");
}

void records_free(Records *records) {
    buffer_free(&records->ends);
    buffer_free(&records->items);
}

size_t whole_lines_size(Span text) {
    while (text.size && text.at[text.size - 1] != '\n' && text.at[text.size - 1] != '\r')
        text.size--;
    return text.size;
}

size_t record_width(const Records *records, Record record, char quote) {
    size_t width = record.count;
    while (width && !span_bare(record_field(records, record, width - 1), quote).size) width--;
    return width;
}

Span span_take_line(Span *text) {
    size_t size = 0;
    while (size < text->size && text->at[size] != '\n' && text->at[size] != '\r') size++;
    Span line = {text->at, size};
    size += size + 1 < text->size && !memcmp(text->at + size, "\r\n", 2) ? 2 : size < text->size;
    *text = span_skip(*text, size);
    return line;
}

bool span_starts_with(Span span, const char *prefix) {
    size_t length = strlen(prefix);
    return span.size >= length && !strncasecmp(span.at, prefix, length);
}

bool span_is(Span span, const char *text) {
    return span.size == strlen(text) && span_starts_with(span, text);
}
