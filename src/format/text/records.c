#include "format/text/records.h"

#include <strings.h>

#include "format/text/stride.h"

enum { GROUP = 4, LINE_BATCH = 256, SLAB = 8 << 20 };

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

/* The quick way, for a stride in which each quote touches one of the `edges` of fields or doubles
 * another. Otherwise it is false, and changes nothing. */
static inline bool pair_quotes(Quoting *quoting, size_t base, uint64_t quotes, uint64_t edges,
                               uint64_t *quoted) {
    uint64_t inside = quotes;
    for (int shift = 1; shift < STRIDE; shift *= 2) inside ^= inside << shift;
    inside ^= *quoted;
    uint64_t closing = quotes & ~inside, opening = quotes & inside & ~(closing << 1);
    if ((opening & ~(edges << 1)) | (closing & ~((edges | quotes) >> 1))) return false;
    if (opening) quoting->opened = base + STRIDE - 1 - (size_t)__builtin_clzll(opening);
    quoting->is_inside = inside >> (STRIDE - 1);
    *quoted = inside;
    return true;
}

/* A bit for each byte of the stride at `base` that lies in quotes. */
static inline uint64_t find_quoted(Quoting *quoting, size_t base, uint64_t quotes, uint64_t edges) {
    uint64_t quoted = quoting->is_inside ? UINT64_MAX : 0;
    if (!quotes || pair_quotes(quoting, base, quotes, edges, &quoted)) return quoted;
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
    uint32_t from, to;                     /* the slab of text for which there is room */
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

/* The bits of `some`, moved down to their ranks among the bits of `all`. */
static inline uint64_t rank_bits(uint64_t some, uint64_t all) {
    uint64_t ranks = 0;
    for (; some; some &= some - 1)
        ranks |= UINT64_C(1) << __builtin_popcountll(all & ~some & (some - 1));
    return ranks;
}

STRIDE_LOOP void mark_with(Marks *out, Quoting *quoting, StrideFind *find,
                           void append(uint32_t *, uint32_t, uint64_t),
                           uint64_t rank(uint64_t, uint64_t)) {
    Marks marks = *out;
    Span text = quoting->text;
    char quote = quoting->punctuation.quote, delimiter = quoting->punctuation.delimiter;
    for (size_t base = marks.from; base < marks.to && !quoting->is_misplaced;) {
        /* Closing records in batches spares a mispredicted branch for each stride. */
        uint32_t lasts[LINE_BATCH + STRIDE], count = 0;
        for (; base < marks.to && count < LINE_BATCH && !quoting->is_misplaced; base += STRIDE) {
            char room[STRIDE];
            const char *bytes = stride_at(text, base, room);
            uint64_t counted = UINT64_MAX >> (STRIDE - MIN(text.size - base, STRIDE));
            uint64_t lines = stride_line_ends(find, bytes);
            uint64_t all = (lines | find(bytes, delimiter, delimiter)) & counted;
            if (quote) all &= ~find_quoted(quoting, base, find(bytes, quote, quote), all);
            lines &= all;
            append(marks.ends + marks.end_count, (uint32_t)base, all);
            append(lasts + count, marks.end_count, rank(lines, all));
            marks.end_count += (uint32_t)__builtin_popcountll(all);
            count += (uint32_t)__builtin_popcountll(lines);
        }
        for (uint32_t i = 0; i < count; i++) close_record(&marks, lasts[i]);
    }
    *out = marks;
}

#ifdef WIDE
WIDE static inline uint64_t rank_widely(uint64_t some, uint64_t all) {
    return _pext_u64(some, all);
}

/* Writes 32 or 64 positions, whatever the number of bits. */
WIDE static inline void append_widely(uint32_t *out, uint32_t base, uint64_t bits) {
    const long long first = 0x0706050403020100, step = 0x0808080808080808;
    __m512i places =
        _mm512_setr_epi64(first, first + step, first + 2 * step, first + 3 * step, first + 4 * step,
                          first + 5 * step, first + 6 * step, first + 7 * step);
    __m512i found = _mm512_maskz_compress_epi8(bits, places);
#pragma GCC unroll 4
    for (int i = 0; i < STRIDE && (i < 32 || i < __builtin_popcountll(bits)); i += 16) {
        _mm512_storeu_si512(out + i,
                            _mm512_add_epi32(_mm512_cvtepu8_epi32(_mm512_castsi512_si128(found)),
                                             _mm512_set1_epi32((int)base)));
        found = _mm512_alignr_epi32(found, found, 4);
    }
}

WIDE static void mark_widely(Marks *marks, Quoting *quoting) {
    mark_with(marks, quoting, stride_find_widely, append_widely, rank_widely);
}
#endif

KERNEL static void mark_text(Marks *marks, Quoting *quoting) {
#ifdef WIDE
    if (strides_are_wide()) {
        mark_widely(marks, quoting);
        return;
    }
#endif
    mark_with(marks, quoting, stride_find, append_positions, rank_bits);
}

/* Room for the worst case is eight times the text, so a very long one gets it slab by slab. */
static bool make_room(Records *records, Marks *marks) {
    size_t size = marks->to - marks->from;
    records->ends.size = records->items.size = 0;
    marks->ends =
        buffer_extend(&records->ends, (marks->end_count + size + 1 + STRIDE) * sizeof(uint32_t));
    marks->items =
        buffer_extend(&records->items, (marks->item_count + size / 2 + 3) * sizeof(Record));
    return marks->ends && marks->items;
}

Status records_split(Records *records, Span text, Punctuation punctuation, bool is_last,
                     Error *err) {
    records->text = text.at;
    records->size = text.size;
    records->used = 0;
    Marks marks = {.end_count = 1, .first = 1};
    Quoting quoting = {.text = text, .punctuation = punctuation};
    do {
        marks.from = marks.to;
        marks.to = (uint32_t)MIN(text.size, (size_t)marks.from + SLAB);
        if (!make_room(records, &marks)) return error_nomem(err);
        marks.ends[0] = UINT32_MAX;
        mark_text(&marks, &quoting);
    } while (marks.to < text.size);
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
    for (; text.size >= STRIDE; text.size -= STRIDE) {
        uint64_t ends = stride_line_ends(stride_find, text.at + text.size - STRIDE);
        if (ends) return text.size - (size_t)__builtin_clzll(ends);
    }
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
