/* From a file to blocks, and from a block to rows. */
#include "format/csv/internal.h"

enum { LOCAL_BLOCK = 256 << 10, REMOTE_BLOCK = 4 << 20, BLOCK_PER_COLUMN = 4 << 10 };

void csv_block_free(CsvBlock *block) {
    buffer_free(&block->text);
    records_free(&block->records);
}

Status csv_reader_open(Source *source, const CsvLayout *layout, size_t wanted_columns,
                       CsvReader *out, Error *err) {
    *out = (CsvReader){.source = source, .layout = layout, .offset = layout->start};
    out->block_size = source_is_remote(source)
                          ? REMOTE_BLOCK
                          : MIN(MAX(wanted_columns * BLOCK_PER_COLUMN, LOCAL_BLOCK), REMOTE_BLOCK);
    TRY(text_stream_open(source, layout->options->encoding, &out->stream, err));
    Buffer *ahead = &out->ahead;
    TRY(text_stream_fill(out->stream, layout->start, ahead, err));
    size_t before = MIN(layout->start, ahead->size);
    memmove(ahead->data, ahead->data + before, ahead->size -= before);
    return ST_OK;
}

void csv_reader_close(CsvReader *reader) {
    text_stream_close(reader->stream);
    buffer_free(&reader->ahead);
}

static Span text_of(const CsvBlock *block) {
    return (Span){(const char *)block->text.data, block->text.size};
}

static Status blame(const CsvReader *reader, const CsvBlock *block, size_t position, Status st,
                    Error *err) {
    text_blame_line(reader->source, reader->layout->options->encoding, block->offset + position,
                    err);
    return st;
}

static Status split(const CsvReader *reader, CsvBlock *block, bool is_last, Error *err) {
    Status st =
        records_split(&block->records, text_of(block), reader->layout->punctuation, is_last, err);
    block->is_split = true;
    if (st != ST_CORRUPT) return st;
    Error cause = *err;
    error_format(err, "%s; if quotes mean nothing in this file, give quote := ''", cause.text);
    return blame(reader, block, block->records.used, st, err);
}

/* Only splitting tells which line ends lie in quotes. Without quotes, it is left to other threads.
 */
static Status measure_records(const CsvReader *reader, CsvBlock *block, size_t *size, Error *err) {
    Span text = text_of(block);
    char quote = reader->layout->punctuation.quote;
    block->is_split = false;
    block->is_last = text_stream_has_ended(reader->stream);
    if (block->is_last) {
        *size = text.size;
    } else if (quote && memchr(text.at, quote, text.size)) {
        TRY(split(reader, block, false, err));
        *size = block->records.used;
    } else {
        *size = whole_lines_size(text);
    }
    return ST_OK;
}

Status csv_reader_next(CsvReader *reader, CsvBlock *block, Error *err) {
    Buffer *text = &block->text;
    text->size = 0;
    block->offset = reader->offset;
    buffer_append(text, reader->ahead.data, reader->ahead.size);
    size_t size = 0, wanted = reader->block_size;
    do {
        if (text->size > MAX_RECORD_BYTES) {
            error_format(err, "a row has more than %d MB, or a quote is never closed",
                         MAX_RECORD_BYTES >> 20);
            return blame(reader, block, 0, ST_LIMIT, err);
        }
        wanted = MIN(MAX(wanted, 2 * text->size), MAX_RECORD_BYTES + 1);
        TRY(text_stream_fill(reader->stream, wanted, text, err));
        TRY(measure_records(reader, block, &size, err));
    } while (!size && text->size);
    reader->ahead.size = 0;
    buffer_append(&reader->ahead, text->data + size, text->size - size);
    text->size = size;
    reader->offset += size;
    return buffer_status(&reader->ahead, err);
}

static Status check_encoding(const CsvReader *reader, const CsvBlock *block, Error *err) {
    Span text = text_of(block);
    if (text_is_utf8(text.at, text.size)) return ST_OK;
    size_t start = 0;
    for (size_t end = 0; end < text.size; end++) {
        if (text.at[end] != '\n' && text.at[end] != '\r') continue;
        if (!text_is_utf8(text.at + start, end - start)) break;
        start = end + 1;
    }
    error_format(err, CSV_NOT_UTF8);
    return blame(reader, block, start, ST_CORRUPT, err);
}

typedef enum { ROW_DATA, ROW_IGNORED, ROW_RAGGED } RowKind;

static RowKind classify(const CsvLayout *layout, const Records *records, Record record) {
    Span first = record_field(records, record, 0);
    char lead = first.size ? *first.at : ' ', quote = layout->punctuation.quote;
    if (layout->options->comment && lead == layout->options->comment) return ROW_IGNORED;
    if (record.count == layout->column_count && (uint8_t)lead > ' ' && lead != quote)
        return ROW_DATA;
    size_t width = record_width(records, record, quote);
    if (!width) return ROW_IGNORED;
    if (width <= layout->column_count && record.count >= layout->column_count) return ROW_DATA;
    if (lead == '#') return ROW_IGNORED;
    return width < layout->column_count && layout->options->pads_short_rows ? ROW_DATA : ROW_RAGGED;
}

static bool is_total(const CsvLayout *layout, const Records *records, size_t row) {
    Span label =
        span_bare(record_field(records, records_items(records)[row], 0), layout->punctuation.quote);
    return span_means_total(label);
}

/* Counted as data, a spreadsheet's totals would double every sum. Where other rows are totals too,
 * the word is just a value. */
static Status settle_totals(const CsvReader *reader, CsvBlock *block, Error *err) {
    const CsvLayout *layout = reader->layout;
    Records *records = &block->records;
    size_t last = records_count(records) - 1;
    if (layout->options->totals == TOTALS_KEPT || !is_total(layout, records, last)) return ST_OK;
    if (layout->options->totals == TOTALS_SKIPPED) {
        records->items.size -= sizeof(Record);
        return ST_OK;
    }
    for (size_t row = 0; row < last; row++)
        if (is_total(layout, records, row)) return ST_OK;
    error_format(err, "the last row looks like totals; give skip_totals := true or false");
    return blame(reader, block,
                 (size_t)(record_text(records, records_items(records)[last]).at - records->text),
                 ST_INVALID, err);
}

Status csv_block_rows(const CsvReader *reader, CsvBlock *block, Error *err) {
    const CsvLayout *layout = reader->layout;
    Records *records = &block->records;
    TRY(check_encoding(reader, block, err));
    if (!block->is_split) TRY(split(reader, block, true, err));
    Record *items = records_items(records);
    size_t rows = 0;
    for (size_t i = 0; i < records_count(records); i++) {
        RowKind kind = classify(layout, records, items[i]);
        if (kind == ROW_DATA) items[rows++] = items[i];
        if (kind != ROW_RAGGED) continue;
        error_format(err, "%u fields where the table has %zu columns%s", items[i].count,
                     layout->column_count,
                     items[i].count < layout->column_count
                         ? "; null_padding := true fills short rows with NULL"
                         : "");
        return blame(reader, block, (size_t)(record_field(records, items[i], 0).at - records->text),
                     ST_CORRUPT, err);
    }
    records->items.size = rows * sizeof(Record);
    return block->is_last && rows ? settle_totals(reader, block, err) : ST_OK;
}
