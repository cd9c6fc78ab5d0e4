/* Which lines are rows. */
#include "format/odv/odv.h"
#include "format/text/stride.h"

static inline bool is_blank(char c) {
    return (uint8_t)c <= ' ' || c == ';';
}

bool odv_holds_data(Span line) {
    size_t quote = line.size && *line.at == '"';
    if (line.size >= quote + 2 && !memcmp(line.at + quote, "//", 2)) return false;
    while (line.size && is_blank(line.at[line.size - 1])) line.size--;
    return line.size;
}

static void keep_data(Records *rows) {
    Record *items = records_items(rows);
    size_t count = 0;
    for (size_t i = 0; i < records_count(rows); i++)
        if (odv_holds_data(record_text(rows, items[i]))) items[count++] = items[i];
    rows->items.size = count * sizeof(Record);
}

Status odv_split(const Odv *odv, Span text, size_t count, Records *rows, Error *err) {
    TRY(records_split(rows, text, (Punctuation){.delimiter = odv->delimiter}, true, err));
    if (records_count(rows) != count) keep_data(rows);
    const Record *end = records_items(rows) + records_count(rows);
    for (const Record *row = records_items(rows); row < end; row++) {
        if (row->count <= odv->column_count || record_width(rows, *row, '"') <= odv->column_count)
            continue;
        rows->used = (size_t)(record_text(rows, *row).at - text.at);
        return error_set(err, ST_CORRUPT, "%u fields, but there are %zu labels", row->count,
                         odv->column_count);
    }
    return ST_OK;
}

static inline bool starts_comment(Span text, size_t slash) {
    size_t start = slash - (slash && text.at[slash - 1] == '"');
    return slash + 1 < text.size && text.at[slash + 1] == '/' &&
           (!start || text.at[start - 1] == '\n' || text.at[start - 1] == '\r');
}

/* A line is a run of ones. Adding any of its bits to it carries into the line's end, once. */
STRIDE_LOOP size_t count_with(Span text, StrideFind *find) {
    size_t count = 0;
    uint64_t carry = 0;
    for (size_t base = 0; base < text.size; base += STRIDE) {
        char room[STRIDE];
        const char *bytes = stride_at(text, base, room);
        uint64_t ends = stride_line_ends(find, bytes);
        uint64_t filled = ~(find(bytes, 0, ' ') | find(bytes, ';', ';'));
        __uint128_t sum = (__uint128_t)~ends + filled + carry;
        carry = (uint64_t)(sum >> STRIDE);
        count += (size_t)__builtin_popcountll((uint64_t)sum & ends);
        for (uint64_t slashes = find(bytes, '/', '/'); slashes; slashes &= slashes - 1)
            count -= starts_comment(text, base + (size_t)__builtin_ctzll(slashes));
    }
    return count + carry;
}

#ifdef WIDE
WIDE static size_t count_widely(Span text) {
    return count_with(text, stride_find_widely);
}
#endif

KERNEL size_t odv_count_rows(Span text) {
#ifdef WIDE
    if (strides_are_wide()) return count_widely(text);
#endif
    return count_with(text, stride_find);
}

/* True of most rows, and quicker to tell than odv_starts_station. */
static bool has_blank_keys(const Odv *odv, Span line) {
    size_t blank = 0;
    while (blank < MIN(odv->key_end, line.size) && line.at[blank] == odv->delimiter) blank++;
    return blank == odv->key_end;
}

Status odv_find_last_station(const Odv *odv, Span text, Records *scratch, Span *out, Error *err) {
    for (*out = (Span){0}; text.size && !out->at;) {
        size_t start = whole_lines_size(text);
        Span line = span_skip(text, start);
        text.size = start - (start > 0);
        if (has_blank_keys(odv, line) || !odv_holds_data(line)) continue;
        TRY(records_split(scratch, line, (Punctuation){.delimiter = odv->delimiter}, true, err));
        if (odv_starts_station(odv, scratch, *records_items(scratch))) *out = line;
    }
    return ST_OK;
}
