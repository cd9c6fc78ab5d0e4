/* A table for people to read. Its columns fit the first batch, and widen if a later one needs it.
 */
#include <inttypes.h>

#include "query/output/text.h"
#include "query/output/writer.h"

typedef struct {
    Output *output;
    size_t *widths;
    Buffer *cells; /* of the row at hand, safe to show */
    size_t *shown; /* how much of each has been printed */
    Buffer scratch;
} Table;

/* Control characters are spelled out, so that a file's text cannot drive the terminal. */
static void set_cell(Buffer *cell, Bytes text) {
    cell->size = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        bool is_c1 = byte == 0xC2 && i + 1 < text.size && text.data[i + 1] < 0xA0;
        if (is_c1) byte = text.data[++i];
        if (is_c1 || byte == 0x7F || (byte < ' ' && byte != '\n'))
            buffer_printf(cell, "\\x%02x", byte);
        else
            buffer_append(cell, &byte, 1);
    }
}

static void load_header(Table *table) {
    for (size_t i = 0; i < table->output->column_count; i++)
        set_cell(&table->cells[i], bytes_of(table->output->columns[i].name));
}

static void load_row(Table *table, const ArrowArray *part, int64_t row) {
    for (size_t i = 0; i < table->output->column_count; i++) {
        Cell cell = cell_of(table->output->columns, part, i, row);
        set_cell(&table->cells[i],
                 cell_is_null(cell) ? bytes_of("NULL") : cell_text(cell, &table->scratch));
    }
}

static void widen(Table *table) {
    for (size_t i = 0; i < table->output->column_count; i++) {
        for (const char *line = buffer_text(&table->cells[i]); *line;) {
            size_t size = strcspn(line, "\n");
            table->widths[i] = MAX(table->widths[i], text_characters(line, size));
            line += size + (line[size] == '\n');
        }
    }
}

/* Prints the next line of each cell, and says whether any has more. */
static bool print_line(Table *table, Buffer *out) {
    bool has_more = false;
    size_t count = table->output->column_count;
    for (size_t i = 0; i < count; i++) {
        const char *line = buffer_text(&table->cells[i]) + table->shown[i];
        size_t size = strcspn(line, "\n");
        int padding = (int)(table->widths[i] - text_characters(line, size));
        bool is_right = column_is_number(&table->output->columns[i]), is_last = i + 1 == count;
        buffer_printf(out, " %*s%.*s%*s%s", is_right ? padding : 0, "", (int)size, line,
                      is_right || is_last ? 0 : padding, "", is_last ? "\n" : " │");
        table->shown[i] += size + (line[size] == '\n');
        has_more |= table->shown[i] < table->cells[i].size;
    }
    return has_more;
}

static void print_row(Table *table, Buffer *out) {
    memset(table->shown, 0, table->output->column_count * sizeof *table->shown);
    while (print_line(table, out) && !out->failed) continue;
}

static void print_header(Table *table, Buffer *out) {
    load_header(table);
    widen(table);
    print_row(table, out);
    for (size_t i = 0; i < table->output->column_count; i++) {
        for (size_t x = 0; x < table->widths[i] + 2; x++) buffer_puts(out, "─");
        buffer_puts(out, i + 1 < table->output->column_count ? "┼" : "\n");
    }
}

static Status print_batch(void *context, Batch *batch, Error *err) {
    Table *table = context;
    const ArrowArray *end = batch->parts + batch->part_count;
    for (const ArrowArray *part = batch->parts; part < end; part++) {
        for (int64_t row = 0; row < part->length; row++) {
            load_row(table, part, row);
            widen(table);
        }
    }
    if (!batch->first_row) print_header(table, &batch->bytes);
    for (const ArrowArray *part = batch->parts; part < end; part++) {
        for (int64_t row = 0; row < part->length; row++) {
            load_row(table, part, row);
            print_row(table, &batch->bytes);
        }
        TRY(output_send(table->output, &batch->bytes, err));
    }
    return buffer_status(&table->scratch, err);
}

Status write_table(Output *output, Error *err) {
    size_t count = output->column_count;
    Table table = {.output = output,
                   .widths = ARENA_NEW(&output->arena, size_t, count),
                   .cells = ARENA_NEW(&output->arena, Buffer, count),
                   .shown = ARENA_NEW(&output->arena, size_t, count)};
    if (!table.widths || !table.cells || !table.shown) return error_nomem(err);
    Status st = output_batches(output, &(BatchSteps){.emit = print_batch}, &table, err);
    if (!output->rows) print_header(&table, &output->preamble);
    buffer_printf(&output->preamble, "(%" PRIu64 " row%s)\n", output->rows,
                  output->rows == 1 ? "" : "s");
    for (size_t i = 0; i < count; i++) {
        if (!st) st = buffer_status(&table.cells[i], err);
        buffer_free(&table.cells[i]);
    }
    buffer_free(&table.scratch);
    return st;
}
