/* Where a table starts: its delimiter, and its header below any titles and comments. */
#include "format/csv/internal.h"
#include "format/text/number.h"

enum { PROBED_RECORDS = 300 };

/* The first records of a file, split one way. */
typedef struct {
    Records records;
    size_t count;
    char quote;
    size_t fields, agreeing; /* the commonest number of fields, and how many records have it */
    size_t width;            /* of the widest of those, without blank fields at its end */
} Probe;

static Span cell_at(const Probe *probe, size_t row, size_t column) {
    return span_bare(record_field(&probe->records, records_items(&probe->records)[row], column),
                     probe->quote);
}

static size_t fields_at(const Probe *probe, size_t row) {
    return records_items(&probe->records)[row].count;
}

static size_t width_at(const Probe *probe, size_t row) {
    return record_width(&probe->records, records_items(&probe->records)[row], probe->quote);
}

static const char *start_of(const Probe *probe, size_t row) {
    return record_field(&probe->records, records_items(&probe->records)[row], 0).at;
}

static const char *end_of(const Probe *probe, size_t row) {
    return record_field(&probe->records, records_items(&probe->records)[row], SIZE_MAX).at;
}

static bool is_typed(Guess guess) {
    return guess_kind(guess) != CELLS_EMPTY && guess_kind(guess) != CELLS_TEXT;
}

static bool is_typed_cell(Span cell) {
    Guess guess = {0};
    guess_add(&guess, cell);
    return is_typed(guess);
}

static bool column_is_typed(const Probe *probe, size_t first_row, size_t column) {
    Guess guess = {0};
    for (size_t row = first_row; row < probe->count; row++)
        if (fields_at(probe, row) == probe->fields) guess_add(&guess, cell_at(probe, row, column));
    return is_typed(guess);
}

static Status probe_with(Probe *probe, Span text, Punctuation punctuation, bool is_whole,
                         Error *err) {
    Status st = records_split(&probe->records, text, punctuation, is_whole, err);
    if (st && st != ST_CORRUPT) return st; /* the records before a stray quote still count */
    probe->quote = punctuation.quote;
    probe->count = probe->fields = probe->agreeing = probe->width = 0;
    Record *items = records_items(&probe->records);
    for (size_t i = 0; i < records_count(&probe->records) && probe->count < PROBED_RECORDS; i++)
        if (width_at(probe, i)) items[probe->count++] = items[i];
    for (size_t row = 0; row < probe->count; row++) {
        size_t agreeing = 0;
        for (size_t other = row; other < probe->count; other++)
            agreeing += items[other].count == items[row].count;
        if (agreeing < probe->agreeing ||
            (agreeing == probe->agreeing && items[row].count < probe->fields))
            continue;
        probe->agreeing = agreeing;
        probe->fields = items[row].count;
    }
    for (size_t row = 0; row < probe->count; row++)
        if (items[row].count == probe->fields)
            probe->width = MAX(probe->width, width_at(probe, row));
    return ST_OK;
}

/* The one that most records agree on. The comma loses a tie, since names and numbers hold it. */
static Status choose_delimiter(Probe *probe, Span text, bool is_whole, Punctuation *out,
                               Error *err) {
    size_t best = 0;
    out->delimiter = ',';
    for (const char *candidate = "\t;|,"; *candidate; candidate++) {
        if (!memchr(text.at, *candidate, text.size)) continue;
        TRY(probe_with(probe, text, (Punctuation){*candidate, out->quote}, is_whole, err));
        if (probe->fields < 2 || probe->agreeing <= best) continue;
        best = probe->agreeing;
        out->delimiter = *candidate;
    }
    return ST_OK;
}

/* Titles, export details and names of groups fill at most half of a row. */
static bool is_dense(const Probe *probe, size_t row) {
    size_t filled = 0;
    for (size_t c = 0; c < fields_at(probe, row); c++) filled += cell_at(probe, row, c).size > 0;
    return 2 * filled > probe->width;
}

static bool spans_table(const Probe *probe, size_t row) {
    return fields_at(probe, row) >= probe->width;
}

/* Whether the row has values of the kinds below it, and nothing else in their columns. */
static bool looks_like_data(const Probe *probe, size_t row) {
    size_t typed = 0;
    for (size_t c = 0; c < probe->width; c++) {
        Span cell = cell_at(probe, row, c);
        Guess own = {0};
        guess_add(&own, cell);
        if (guess_kind(own) == CELLS_TEXT && column_is_typed(probe, row + 1, c)) return false;
        if (is_typed(own) && (row + 1 == probe->count || column_is_typed(probe, row + 1, c)))
            typed++;
    }
    return typed;
}

/* As ERDDAP writes: words over columns of numbers, and nothing over columns of text. */
static bool looks_like_units(const Probe *probe, size_t row) {
    size_t words = 0, numbers = 0;
    if (row + 1 >= probe->count) return false;
    for (size_t c = 0; c < probe->width; c++) {
        Span cell = cell_at(probe, row, c);
        if (!cell.size || span_is(cell, "-")) continue;
        bool is_number = span_is(cell, "1") || span_is(cell, "1e-3");
        if (!is_number && (is_typed_cell(cell) || is_missing_word(cell) || strchr("<>", *cell.at)))
            return false;
        if (!column_is_typed(probe, row + 1, c)) return false;
        numbers += is_number;
        words += !is_number;
    }
    return words > 1 || (!numbers && probe->width > 2);
}

static bool directly_precedes(const Probe *probe, size_t row) {
    const char *end = end_of(probe, row);
    size_t gap = (size_t)(start_of(probe, row + 1) - end);
    return gap == 1 || (gap == 2 && end[0] == '\r' && end[1] == '\n');
}

/* The first row of the table itself, which is its header if it has one. */
static Status find_first_row(const Probe *probe, size_t *out, Error *err) {
    size_t row = 0;
    while (row < probe->count &&
           !(spans_table(probe, row) && (is_dense(probe, row) || looks_like_data(probe, row))))
        row++;
    *out = row == probe->count ? 0 : row;
    if (!*out) return ST_OK;
    bool is_data = looks_like_data(probe, row);
    if (is_data && spans_table(probe, row - 1)) {
        *out = row - 1;
        return ST_OK;
    }
    bool has_types = false;
    for (size_t c = 0; c < probe->width && !has_types; c++)
        has_types = column_is_typed(probe, row + 1, c);
    bool is_plain_header = has_types && !is_data;
    if (is_plain_header || !directly_precedes(probe, row - 1) ||
        (!is_data && !is_dense(probe, row - 1)))
        return ST_OK;
    *out = row - 1;
    return error_set(err, ST_CORRUPT,
                     "%zu fields, but the rows below have %zu; to read them, give skip := the "
                     "lines to leave out, and names or header",
                     fields_at(probe, row - 1), probe->fields);
}

static Status name_columns(const Probe *header, size_t row, size_t width, Arena *arena,
                           CsvLayout *out, Error *err) {
    out->column_count =
        header ? MAX(width, width_at(header, row)) : MAX(width, out->options->name_count);
    if (out->column_count > CSV_MAX_COLUMNS)
        return error_set(err, ST_LIMIT, "more than %d columns", CSV_MAX_COLUMNS);
    if (!(out->columns = ARENA_NEW(arena, CsvColumn, out->column_count))) return error_nomem(err);
    out->has_spaced_delimiters = header && out->column_count > 1;
    for (size_t c = 0; c < out->column_count; c++) {
        Span name = {"", 0};
        if (header) {
            Span field = record_field(&header->records, records_items(&header->records)[row], c);
            if (c && (!field.size || *field.at != ' ')) out->has_spaced_delimiters = false;
            if (!csv_unquote(field, header->quote, arena, &name)) return error_nomem(err);
            name = span_trim(name);
        }
        if (memchr(name.at, 0, name.size) || !text_is_utf8(name.at, name.size))
            return error_set(err, ST_CORRUPT, CSV_NOT_UTF8);
        if (!(out->columns[c].name = arena_strndup(arena, name.at, name.size)))
            return error_nomem(err);
    }
    return ST_OK;
}

/* Moves past the lines that are known not to be the table. Returns the last comment's text. */
static Span skip_comments(Span *text, CsvLayout *layout) {
    const CsvOptions *options = layout->options;
    Span comment = {0};
    if (span_starts_with(*text, "\xef\xbb\xbf")) *text = span_skip(*text, 3);
    for (int64_t i = 0; i < options->skip && text->size; i++) span_take_line(text);
    for (Span rest = *text; rest.size; *text = rest) {
        Span line = span_take_line(&rest), bare = span_bare(line, '"');
        if (bare.size == 5 && span_starts_with(bare, "sep=")) {
            if (!layout->punctuation.delimiter) layout->punctuation.delimiter = bare.at[4];
        } else if (line.size && *line.at == (options->comment ? options->comment : '#')) {
            comment = line;
        } else if (bare.size) {
            break;
        }
    }
    return comment;
}

/* NumPy writes the header as a comment, and some tables call their first column "#". */
static Status take_commented_header(const Probe *table, Span comment, Arena *arena, CsvLayout *out,
                                    Error *err) {
    Probe header = {0};
    if (comment.size > 1 && comment.at[1] != out->punctuation.delimiter)
        comment = span_skip(comment, 1);
    Status st = probe_with(&header, comment, out->punctuation, true, err);
    bool fits = !st && header.fields > 1 && header.fields == table->fields;
    if (!st) st = name_columns(fits ? &header : NULL, 0, table->width, arena, out, err);
    records_free(&header.records);
    return st;
}

static Status locate(Probe *probe, Span head, bool is_whole, Arena *arena, CsvLayout *out,
                     Error *err) {
    const CsvOptions *options = out->options;
    Span text = head, comment = skip_comments(&text, out);
    out->start = (uint64_t)(text.at - head.at);
    if (!out->punctuation.delimiter)
        TRY(choose_delimiter(probe, text, is_whole, &out->punctuation, err));
    TRY(probe_with(probe, text, out->punctuation, is_whole, err));
    if (!probe->count || (probe->count < 3 && !is_whole)) return ST_OK;

    size_t row = 0;
    Status st = options->skip < 0 && options->header != HEADER_ABSENT
                    ? find_first_row(probe, &row, err)
                    : ST_OK;
    out->start = (uint64_t)(start_of(probe, row) - head.at);
    TRY(st);
    if (options->header == HEADER_ABSENT)
        return name_columns(NULL, 0, probe->width, arena, out, err);
    if (options->header == HEADER_DETECTED && looks_like_data(probe, row))
        return take_commented_header(probe, comment.at ? comment : (Span){"", 0}, arena, out, err);
    TRY(name_columns(probe, row, MIN(probe->width, fields_at(probe, row)), arena, out, err));
    out->start = (uint64_t)(end_of(probe, row + looks_like_units(probe, row + 1)) - head.at);
    return ST_OK;
}

Status csv_find_header(Span head, bool is_whole, Arena *arena, CsvLayout *out, Error *err) {
    Probe probe = {0};
    out->punctuation = out->options->punctuation;
    Status st = locate(&probe, head, is_whole, arena, out, err);
    records_free(&probe.records);
    return st;
}
