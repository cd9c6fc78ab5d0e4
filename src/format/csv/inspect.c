/* The layout of a file: its header, then the types of its columns from its first rows. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/thread_state.h"
#include "format/csv/internal.h"
#include "format/text/number.h"

enum { FIRST_HEAD = 16 << 10, COMPRESSION_GUESS = 4, MOST_KEPT = 1 << 20, SLOW_BATCH = 32 };

/* Reading takes one thread about a third of the time, so more would only wait. */
enum { MOST_LANES = 3, BYTES_PER_LANE = 1 << 20 };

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
    for (; row < end; row++) {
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

static void block_destroy(void *block) {
    csv_block_free(block);
    free(block);
}

/* Threads take blocks in turn, and guess from them at once. */
typedef struct {
    CsvLayout *layout;
    Guess *guesses;       /* of each column, for each lane */
    pthread_mutex_t lock; /* guards the rest */
    CsvReader reader;
    uint64_t rows;
    bool has_ended;
} Sample;

/* *count is how many of the block's rows belong to the sample; 0 at its end. */
static Status take_block(Sample *sample, CsvBlock *block, size_t *count, Error *err) {
    uint64_t wanted = sample->layout->options->sample_rows;
    for (*count = 0; !*count && !sample->has_ended && sample->rows < wanted;) {
        sample->has_ended = true;
        TRY(csv_reader_next(&sample->reader, block, err));
        if (!block->text.size) break;
        TRY(csv_block_rows(&sample->reader, block, err));
        sample->has_ended = false;
        *count = MIN(records_count(&block->records), wanted - sample->rows);
        sample->rows += records_count(&block->records);
    }
    return ST_OK;
}

static Status guess_blocks(void *context, size_t item, size_t lane, Error *err) {
    static ThreadState blocks = {.size = sizeof(CsvBlock), .destroy = block_destroy};
    (void)lane;
    Sample *sample = context;
    CsvLayout *layout = sample->layout;
    Guess *guesses = sample->guesses + item * layout->column_count;
    CsvBlock *block = thread_state(&blocks);
    if (!block) return error_nomem(err);
    Status st = ST_OK;
    for (size_t count = 1; count;) {
        pthread_mutex_lock(&sample->lock);
        bool is_first = !sample->rows;
        st = take_block(sample, block, &count, err);
        pthread_mutex_unlock(&sample->lock);
        for (size_t c = 0; count && c < layout->column_count; c++)
            guess_column(layout, &block->records, c, count, &guesses[c]);
        if (count && is_first)
            layout->quotes_numbers = has_quoted_number(layout, &block->records, guesses);
    }
    if (block->text.capacity > MOST_KEPT) csv_block_free(block);
    return st;
}

static uint64_t estimate_rows(const CsvReader *reader, uint64_t rows) {
    if (text_stream_has_ended(reader->stream)) return rows;
    double size = (double)source_size(reader->source) *
                  (text_stream_is_plain(reader->stream) ? 1 : COMPRESSION_GUESS);
    return (uint64_t)((double)rows * size / (double)(reader->offset + 1));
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
        bool has_own = !given && guess_point(guesses[c]) && !guess_may_be_codes(guesses[c]);
        column->point = has_own ? guess_point(guesses[c]) : usual;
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

static Status find_types(Source *source, Pool *pool, CsvLayout *layout, Error *err) {
    size_t columns = layout->column_count;
    size_t lanes = MIN(source_size(source) / BYTES_PER_LANE + 1, MOST_LANES);
    Sample sample = {layout, calloc(lanes * columns, sizeof(Guess)),
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!sample.guesses) return error_nomem(err);
    Status st = csv_reader_open(source, layout, 0, &sample.reader, err);
    if (!st) st = pool_for(pool, lanes, guess_blocks, &sample, err);
    if (!st) {
        for (size_t i = columns; i < lanes * columns; i++)
            guess_merge(&sample.guesses[i % columns], sample.guesses[i]);
        decide(sample.guesses, layout);
        layout->estimated_rows = estimate_rows(&sample.reader, sample.rows);
    }
    csv_reader_close(&sample.reader);
    free(sample.guesses);
    return st;
}

Status csv_inspect(Source *source, const CsvOptions *options, Pool *pool, Arena *arena,
                   CsvLayout *out, Error *err) {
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
    return st ? st : find_types(source, pool, out, err);
}
