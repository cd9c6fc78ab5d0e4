/* The layout of a file: its header, then the types of its columns from its first rows. */
#include <math.h>
#include <stdlib.h>

#include "base/thread_state.h"
#include "format/csv/internal.h"
#include "format/text/number.h"

enum { FIRST_HEAD = 16 << 10, COMPRESSION_GUESS = 4, MOST_KEPT = 1 << 20, SLOW_BATCH = 32 };

static Status read_header(Source *source, TextStream *stream, Buffer *head, Arena *arena,
                          CsvLayout *out, Error *err) {
    for (size_t size = FIRST_HEAD; size <= MAX_RECORD_BYTES; size *= 4) {
        TRY(text_stream_fill(stream, size, head, err));
        bool is_whole = text_stream_has_ended(stream);
        Span text = {(const char *)head->data, head->size};
        if (!is_whole) text.size = whole_lines_size(text);
        Status st = csv_find_header(text, is_whole, arena, out, err);
        if (st) text_blame_line(source, out->options->encoding, out->start, err);
        if (st || out->column_count || is_whole) return st;
    }
    return error_set(err, ST_LIMIT, "no table in the first %d MB", MAX_RECORD_BYTES >> 20);
}

/* Takes the rows from `row` up to `end`, but for those that have one of the `numbers`. */
static void guess_cells(const CsvLayout *layout, Records records, size_t column, size_t row,
                        size_t end, const double *numbers, Guess *guess) {
    Span previous = {"", 0};
    for (; row < end && !guess_is_settled(*guess); row++) {
        if (numbers && !isnan(*numbers++)) continue;
        Span cell = record_field(&records, records_items(&records)[row], column);
        if (cell.size == previous.size && !memcmp(cell.at, previous.at, cell.size)) continue;
        cell = span_bare(previous = cell, layout->punctuation.quote);
        if (!csv_is_listed_missing(layout->options, cell)) guess_add(guess, cell);
    }
}

static void guess_column(const CsvLayout *layout, const Records *records, size_t column,
                         size_t count, Guess *guess) {
    for (size_t row = 0, size; row < count && !guess_is_settled(*guess); row += size) {
        double numbers[NUMBER_BATCH];
        char point = guess_point(*guess);
        bool is_known = guess_knows_numbers(*guess, point);
        size = MIN(count - row, is_known ? NUMBER_BATCH : SLOW_BATCH);
        if (is_known)
            records_to_numbers(records, records_items(records) + row, size, column, point, numbers);
        guess_cells(layout, *records, column, row, row + size, is_known ? numbers : NULL, guess);
    }
}

static bool has_quoted_number(const CsvLayout *layout, const Records *records,
                              const Guess *guesses) {
    for (size_t c = 0; c < layout->column_count; c++) {
        CellKind kind = guess_kind(guesses[c]);
        Span field = record_field(records, *records_items(records), c);
        if ((kind == CELLS_INTEGER || kind == CELLS_NUMBER) &&
            span_is_quoted(field, layout->punctuation.quote))
            return true;
    }
    return false;
}

static Status sample(CsvReader *reader, CsvBlock *block, Guess *guesses, CsvLayout *layout,
                     Error *err) {
    uint64_t rows = 0;
    while (rows < layout->options->sample_rows) {
        TRY(csv_reader_next(reader, block, err));
        if (!block->text.size) break;
        TRY(csv_block_rows(reader, block, err));
        const Records *records = &block->records;
        size_t count = MIN(records_count(records), layout->options->sample_rows - rows);
        for (size_t c = 0; c < layout->column_count; c++)
            guess_column(layout, records, c, count, &guesses[c]);
        if (!rows && count) layout->quotes_numbers = has_quoted_number(layout, records, guesses);
        rows += records_count(records);
    }
    double size = (double)source_size(reader->source) *
                  (text_stream_is_plain(reader->stream) ? 1 : COMPRESSION_GUESS);
    layout->estimated_rows = text_stream_has_ended(reader->stream)
                                 ? rows
                                 : (uint64_t)((double)rows * size / (double)(reader->offset + 1));
    return ST_OK;
}

/* 1,234 is a decimal where commas are decimal elsewhere in the file; 1.234 is one unless they are.
 */
static char usual_point(const Guess *guesses, const CsvLayout *layout) {
    bool has_commas = false, has_sure_points = false, has_sure_commas = false;
    for (size_t c = 0; c < layout->column_count; c++) {
        char point = guess_point(guesses[c]);
        has_commas |= point == ',';
        /* 12.345.678 may be someone's code, and shows no comma. */
        has_sure_commas |=
            point == ',' && !guess_may_group(guesses[c]) && guess_kind(guesses[c]) != CELLS_INTEGER;
        has_sure_points |= point == '.' && !guess_may_group(guesses[c]);
    }
    bool is_continental =
        has_sure_commas || (has_commas && !has_sure_points && layout->punctuation.delimiter == ';');
    return is_continental ? ',' : '.';
}

/* Otherwise either is a thousand and more, where another number of the file groups that way. */
static void choose_points(const Guess *guesses, CsvLayout *layout) {
    char given = layout->options->point, usual = given ? given : usual_point(guesses, layout);
    bool groups_usually = given;
    for (size_t c = 0; c < layout->column_count; c++)
        groups_usually |= guess_saw_groups(guesses[c]) && guess_point(guesses[c]) == usual;
    for (size_t c = 0; c < layout->column_count; c++) {
        CsvColumn *column = &layout->columns[c];
        column->point = given || !guess_point(guesses[c]) ? usual : guess_point(guesses[c]);
        if (column->point != usual && guess_may_group(guesses[c]))
            column->point = groups_usually ? usual : '\0';
        column->has_groups =
            guess_saw_groups(guesses[c]) || (groups_usually && column->point == usual);
    }
}

static void decide(const Guess *guesses, CsvLayout *layout) {
    const CsvOptions *options = layout->options;
    choose_points(guesses, layout);
    for (size_t c = 0; c < layout->column_count; c++) {
        CsvColumn *column = &layout->columns[c];
        column->kind =
            column->point ? guess_kind_with(guesses[c], column->point) : guess_kind(guesses[c]);
        column->order = options->order ? options->order : guess_order(guesses[c]);
        layout->has_missing_words |=
            column->kind != CELLS_TEXT && guess_saw_missing_word(guesses[c]);
    }
}

static void block_destroy(void *block) {
    csv_block_free(block);
    free(block);
}

static Status find_types(Source *source, CsvLayout *layout, Error *err) {
    static ThreadState blocks = {.size = sizeof(CsvBlock), .destroy = block_destroy};
    CsvReader reader;
    CsvBlock *block = thread_state(&blocks);
    Guess *guesses = block ? calloc(layout->column_count, sizeof *guesses) : NULL;
    if (!guesses) return error_nomem(err);
    Status st = csv_reader_open(source, layout, &reader, err);
    if (!st) st = sample(&reader, block, guesses, layout, err);
    if (!st) decide(guesses, layout);
    csv_reader_close(&reader);
    if (block->text.capacity > MOST_KEPT) csv_block_free(block);
    free(guesses);
    return st;
}

Status csv_inspect(Source *source, const CsvOptions *options, Arena *arena, CsvLayout *out,
                   Error *err) {
    TextStream *stream;
    Buffer head = {0};
    *out = (CsvLayout){.options = options};
    TRY(text_stream_open(source, options->encoding, &stream, err));
    Status st = read_header(source, stream, &head, arena, out, err);
    text_stream_close(stream);
    buffer_free(&head);
    if (!st && !out->column_count)
        return error_set(
            err, ST_CORRUPT,
            "the file holds no table: it is empty, or its first row has a stray quote");
    return st ? st : find_types(source, out, err);
}
