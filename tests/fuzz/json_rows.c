/* The rows of ingestion. */
#include "fuzz.h"
#include "ingest/inserts.h"
#include "ingest/rows.h"

static size_t count_stored(const Slice *slice) {
    size_t count = 0;
    for (size_t i = 0; i < slice->column_count; i++)
        for (size_t row = 0; row < slice->rows; row++) count += slice->columns[i].is_present[row];
    return count;
}

static size_t count_values(Span text) {
    size_t count = 0;
    Value value;
    for (Scanner scanner = scanner_over(text); scanner_next_row(&scanner);)
        for (bool is_first = true; scanner_next_member(&scanner, is_first, &(Span){0}, &value);
             is_first = false)
            count += value.kind != VALUE_NULL;
    return count;
}

/* What the first pass lets through is acknowledged, so the second must store every value of it. */
static void read_rows(Span text, Span shape) {
    static SliceColumn columns[MOST_COLUMNS];
    Slice slice = {.columns = columns};
    for (ShapeColumn column; shape_next(&shape, &column); slice.column_count++) {
        columns[slice.column_count].name = column.name;
        columns[slice.column_count].type = type_widen(FIELD_NONE, column.seen);
    }
    RowReader reader = {.slice = &slice};
    row_reader_start(&reader, text, 0);
    size_t stored = 0;
    for (bool goes_on = true; goes_on; row_reader_clear(&reader)) {
        Error err;
        fuzz_require(row_reader_fill(&reader, &err), &err);
        stored += count_stored(&slice);
        goes_on = slice.rows == SLICE_ROWS;
    }
    row_reader_free(&reader);
    if (stored != count_values(text)) fuzz_require(ST_CORRUPT, &(Error){"a value was lost"});
}

void run_json_rows(const char *name, Bytes input) {
    (void)name;
    Span text = {(const char *)input.data, input.size};
    Buffer shape = {0};
    Error err;
    if (!rows_survey(text, &shape, &(uint64_t){0}, &err))
        read_rows(text, (Span){buffer_text(&shape), shape.size});
    buffer_free(&shape);
}

/* Whatever is taken from a .sql file must be JSON. */
void run_sql_rows(const char *name, Bytes input) {
    Buffer rows = {0};
    Error err;
    if (!inserts_to_rows((Span){(const char *)input.data, input.size}, "lab.t", &rows, &err)) {
        Scanner scanner = scanner_over((Span){buffer_text(&rows), rows.size});
        while (scanner_next_row(&scanner))
            for (bool is_first = true;
                 scanner_next_member(&scanner, is_first, &(Span){0}, &(Value){0});)
                is_first = false;
        fuzz_require(scanner_status(&scanner, &err), &err);
        run_json_rows(name, (Bytes){rows.data ? rows.data : (const uint8_t *)"", rows.size});
    }
    buffer_free(&rows);
}
