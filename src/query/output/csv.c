/* CSV after RFC 4180, with NULL as an empty field and empty text as "". */
#include <stdlib.h>

#include "query/output/text.h"
#include "query/output/writer.h"

typedef struct {
    Output *output;
    /* Text that would run as a formula gets an apostrophe first. That changes the value for every
     * other reader, so it is a format of its own. */
    bool is_for_spreadsheets;
} Csv;

static bool starts_formula(Bytes text) {
    size_t first = 0;
    while (first < text.size && text.data[first] <= ' ') first++;
    return first < text.size && strchr("=+-@", text.data[first]);
}

static void append_field(const Csv *csv, Bytes text, Buffer *out) {
    /* Spreadsheets also split at semicolons and tabs, which would expose a formula behind one. */
    bool is_quoted = !text.size || csv->is_for_spreadsheets;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        is_quoted |= (byte == ',') | (byte == '"') | (byte == '\n') | (byte == '\r');
    }
    char *at = text_reserve(out, 2 * text.size + 3);
    if (!at) return;
    if (is_quoted) {
        *at++ = '"';
        if (csv->is_for_spreadsheets && starts_formula(text)) *at++ = '\'';
        for (size_t i = 0; i < text.size; i++) {
            if (text.data[i] == '"') *at++ = '"';
            *at++ = (char)text.data[i];
        }
        *at++ = '"';
    } else {
        at = mempcpy(at, text.data, text.size);
    }
    text_commit(out, at);
}

typedef struct {
    Cell cell;
    LastCell last;
} CsvField;

static void append_row(const Csv *csv, CsvField *fields, Buffer *scratch, Buffer *out) {
    size_t count = csv->output->column_count;
    for (CsvField *field = fields; field < fields + count; field++) {
        Cell cell = field->cell;
        bool is_null = cell_is_null(cell), is_plain = column_is_plain(cell.column);
        /* Readers skip blank lines, so a NULL that is alone in its row is written as empty text. */
        if (is_null ? count == 1 : !is_plain) append_field(csv, cell_text(cell, scratch), out);
        char *at = text_reserve(out, DIGITS_ROOM + 1);
        if (!at) return;
        if (is_plain && !is_null) at = put_plain_again(at, cell, &field->last);
        *at = ',';
        text_commit(out, at + 1);
        field->cell.at++;
    }
    out->data[out->size - 1] = '\n';
}

static Status encode_rows(void *context, Batch *batch, Error *err) {
    const Csv *csv = context;
    const Output *output = csv->output;
    CsvField *fields = calloc(output->column_count, sizeof *fields);
    if (!fields) return error_nomem(err);
    Buffer scratch = {0};
    for (const ArrowArray *part = batch->parts; part < batch->parts + batch->part_count; part++) {
        for (size_t i = 0; i < output->column_count; i++)
            fields[i].cell = cell_of(output->columns, part, i, 0);
        for (int64_t row = 0; row < part->length; row++)
            append_row(csv, fields, &scratch, &batch->bytes);
    }
    Status st = buffer_status(&scratch, err);
    buffer_free(&scratch);
    free(fields);
    return st;
}

static Status write_rows(Csv *csv, Error *err) {
    Output *output = csv->output;
    for (size_t i = 0; i < output->column_count; i++) {
        append_field(csv, bytes_of(output->columns[i].name), &output->preamble);
        buffer_puts(&output->preamble, i + 1 < output->column_count ? "," : "\n");
    }
    return output_batches(output, &(BatchSteps){.encode = encode_rows}, csv, err);
}

Status write_csv(Output *output, Error *err) {
    return write_rows(&(Csv){.output = output}, err);
}

Status write_spreadsheet(Output *output, Error *err) {
    buffer_puts(&output->preamble, "\xEF\xBB\xBF"); /* without it, Excel does not assume UTF-8 */
    return write_rows(&(Csv){.output = output, .is_for_spreadsheets = true}, err);
}
