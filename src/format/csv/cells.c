/* From a column of fields to typed cells. */
#include <math.h>

#include "base/clock.h"
#include "format/csv/internal.h"
#include "format/text/number.h"

#define MICROS_PER_DAY (SECONDS_PER_DAY * MICROS_PER_SECOND)

bool csv_unquote(Span field, char quote, Arena *arena, Span *out) {
    Span trimmed = span_trim(field);
    *out = field;
    if (!quote || !span_is_quoted(trimmed, quote)) return true;
    Span inner = *out = (Span){trimmed.at + 1, trimmed.size - 2};
    if (!memchr(inner.at, quote, inner.size)) return true;
    char *copy = arena_alloc(arena, inner.size, 1);
    if (!copy) return false;
    char *end = copy;
    for (const char *found; (found = memchr(inner.at, quote, inner.size));) {
        size_t size = (size_t)(found - inner.at) + 1;
        end = mempcpy(end, inner.at, size);
        inner = span_skip(inner, MIN(size + 1, inner.size));
    }
    memcpy(end, inner.at, inner.size);
    *out = (Span){copy, (size_t)(end - copy) + inner.size};
    return true;
}

static inline bool parse_cell(Span cell, const CsvColumn *column, CellKind kind, void *cells,
                              size_t row) {
    Timestamp time;
    switch (kind) {
    case CELLS_BOOLEAN: return span_to_boolean(cell, (bool *)cells + row);
    case CELLS_INTEGER: return span_to_whole_number(cell, column->point, (int64_t *)cells + row);
    case CELLS_UNSIGNED: return span_to_unsigned(cell, (uint64_t *)cells + row);
    case CELLS_NUMBER: return span_to_number(cell, column->point, (double *)cells + row);
    case CELLS_DATE:
        if (!span_to_timestamp(cell, column->order, &time) || time.micros % MICROS_PER_DAY)
            return false;
        ((int32_t *)cells)[row] = (int32_t)(time.micros / MICROS_PER_DAY);
        return true;
    default:
        if (!span_to_timestamp(cell, column->order, &time)) return false;
        ((int64_t *)cells)[row] = time.micros;
        return true;
    }
}

/* Whether the cell's separator could be of either kind, as in 1,234. */
static bool is_in_doubt(Span cell, const CsvColumn *column) {
    char room[LONGEST_GROUPED];
    double number;
    if (!span_to_number(cell, '.', &number) && !span_to_number(cell, ',', &number)) return false;
    return !column->point || (!column->has_groups && span_ungroup(cell, column->point, room).size);
}

static bool parse_grouped(Span cell, const CsvColumn *column, CellKind kind, void *cells,
                          size_t row) {
    char room[LONGEST_GROUPED];
    Span bare = span_ungroup(cell, column->point, room);
    return bare.size && column->point && (kind == CELLS_INTEGER || kind == CELLS_NUMBER) &&
           !is_in_doubt(cell, column) && parse_cell(bare, column, kind, cells, row);
}

static void explain_misfit(Span cell, const CsvColumn *column, CellKind kind, Error *err) {
    static const char *const nouns[] = {[CELLS_BOOLEAN] = "true or false",
                                        [CELLS_INTEGER] = "an integer",
                                        [CELLS_UNSIGNED] = "an unsigned integer",
                                        [CELLS_NUMBER] = "a number",
                                        [CELLS_DATE] = "a date",
                                        [CELLS_TIMESTAMP] = "a time"};
    Timestamp time;
    int shown = (int)MIN(cell.size, 60);
    while (shown < (int)cell.size && (cell.at[shown] & 0xC0) == 0x80) shown--;
    span_to_timestamp(cell, ORDER_UNKNOWN, &time);
    if (kind >= CELLS_DATE && time.needs_order && !column->order)
        error_format(err,
                     "'%.*s' may start with the day or the month; give dateformat := '%%d/%%m/%%Y' "
                     "or '%%m/%%d/%%Y'",
                     shown, cell.at);
    else if (is_in_doubt(cell, column))
        error_format(err,
                     "'%.*s' may have a decimal or a thousands separator; give decimal_separator "
                     ":= ',' or '.'",
                     shown, cell.at);
    else
        error_format(err,
                     "'%.*s' is not %s; give the column's type in types, or infer_records := -1 to "
                     "judge by all rows",
                     shown, cell.at, nouns[kind]);
    error_prefix(err, "column %s", column->name);
}

static bool set_missing(CsvCells *cells, size_t row, size_t count, Arena *arena) {
    size_t words = (count + 63) / 64;
    if (!cells->valid) {
        if (!(cells->valid = arena_alloc(arena, words, sizeof(uint64_t)))) return false;
        memset(cells->valid, 0xff, words * sizeof(uint64_t));
    }
    cells->valid[row / 64] &= ~(UINT64_C(1) << row % 64);
    memset((char *)cells->data + row * cells->width, 0, cells->width);
    return true;
}

static Status read_text(const CsvLayout *layout, const Records *records, size_t column,
                        Arena *arena, CsvCells *out, Error *err) {
    size_t count = records_count(records);
    for (size_t row = 0; row < count; row++) {
        Span field = record_field(records, records_items(records)[row], column), text;
        if (layout->has_spaced_delimiters) field = span_trim(field);
        if (!csv_unquote(field, layout->punctuation.quote, arena, &text)) return error_nomem(err);
        ((Text *)out->data)[row] = text_borrow(text.at, (uint32_t)text.size);
        bool is_missing =
            !text.size ||
            (layout->has_missing_words && is_missing_word(layout->quotes_numbers ? text : field)) ||
            csv_is_listed_missing(layout->options, text);
        if (is_missing && !set_missing(out, row, count, arena)) return error_nomem(err);
    }
    return ST_OK;
}

/* Stores the short plain numbers among the next rows, and notes in `numbers` which they are. */
static void read_quickly(const Records *records, size_t row, size_t count, size_t column,
                         char point, CellKind kind, double *numbers, void *cells) {
    records_to_numbers(records, records_items(records) + row, count, column, point, numbers);
    if (kind == CELLS_NUMBER) memcpy((double *)cells + row, numbers, count * sizeof *numbers);
    for (size_t i = 0; kind == CELLS_INTEGER && i < count; i++) {
        int32_t whole = isnan(numbers[i]) ? 0 : (int32_t)numbers[i];
        ((int64_t *)cells)[row + i] = whole;
        if (whole != numbers[i]) numbers[i] = NAN;
    }
}

Status csv_block_cells(const CsvReader *reader, const CsvBlock *block, size_t column, CellKind kind,
                       Arena *arena, CsvCells *out, Error *err) {
    const CsvLayout *layout = reader->layout;
    const Records *records = &block->records;
    size_t count = records_count(records);
    size_t width = kind == CELLS_TEXT      ? sizeof(Text)
                   : kind == CELLS_BOOLEAN ? 1
                   : kind == CELLS_DATE    ? 4
                                           : 8;
    *out = (CsvCells){.data = arena_alloc(arena, count, width), .width = width};
    if (!out->data) return error_nomem(err);
    if (kind == CELLS_TEXT) return read_text(layout, records, column, arena, out, err);
    char point = layout->columns[column].point;
    bool is_quick =
        (kind == CELLS_INTEGER || kind == CELLS_NUMBER) && point && !layout->options->missing_count;
    double numbers[NUMBER_BATCH];
    for (size_t row = 0; row < count; row++) {
        if (is_quick && row % NUMBER_BATCH == 0)
            read_quickly(records, row, MIN(count - row, NUMBER_BATCH), column, point, kind, numbers,
                         out->data);
        if (is_quick && !isnan(numbers[row % NUMBER_BATCH])) continue;
        Span cell = span_bare(record_field(records, records_items(records)[row], column),
                              layout->punctuation.quote);
        if (cell.size && !csv_is_listed_missing(layout->options, cell)) {
            if (parse_cell(cell, &layout->columns[column], kind, out->data, row) ||
                parse_grouped(cell, &layout->columns[column], kind, out->data, row))
                continue;
            if (!is_missing_word(cell)) {
                explain_misfit(cell, &layout->columns[column], kind, err);
                text_blame_line(reader->source, layout->options->encoding,
                                block->offset + (size_t)(cell.at - records->text), err);
                return ST_INVALID;
            }
        }
        if (!set_missing(out, row, count, arena)) return error_nomem(err);
    }
    return ST_OK;
}
