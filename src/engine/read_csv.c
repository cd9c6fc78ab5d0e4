/* read_csv: its arguments, and format/csv behind the tabular scan. */
#include <strings.h>

#include "engine/datasets.h"
#include "engine/tabular_scan.h"
#include "format/csv/csv.h"

enum { DEFAULT_SAMPLE_ROWS = 128000 };

/* The first two are Beacon's positional arguments; the rest are named as the engine names them. */
static const char *const parameters[] = {"delimiter",
                                         "infer_records",
                                         "delim",
                                         "sep",
                                         "sample_size",
                                         "header",
                                         "skip",
                                         "quote",
                                         "comment",
                                         "nullstr",
                                         "decimal_separator",
                                         "dateformat",
                                         "timestampformat",
                                         "encoding",
                                         "null_padding",
                                         "names",
                                         "types",
                                         "columns",
                                         "all_varchar",
                                         "skip_totals",
                                         "auto_detect",
                                         NULL};

static const struct {
    duckdb_type id;
    const char *spellings;
} kinds[] = {
    [CELLS_EMPTY] = {DUCKDB_TYPE_SQLNULL, ""},
    [CELLS_BOOLEAN] = {DUCKDB_TYPE_BOOLEAN, " boolean bool "},
    [CELLS_INTEGER] = {DUCKDB_TYPE_BIGINT, " bigint integer int smallint tinyint "},
    [CELLS_UNSIGNED] = {DUCKDB_TYPE_UBIGINT, " ubigint "},
    [CELLS_NUMBER] = {DUCKDB_TYPE_DOUBLE, " double float real "},
    [CELLS_DATE] = {DUCKDB_TYPE_DATE, " date "},
    [CELLS_TIMESTAMP] = {DUCKDB_TYPE_TIMESTAMP, " timestamp datetime "},
    [CELLS_TEXT] = {DUCKDB_TYPE_VARCHAR, " varchar text string "},
};

static const char *either(const TabularCall *call, const char *name, const char *other) {
    return tabular_argument(call, name) ? name : other;
}

/* Leaves *out alone if the argument is absent; '' gives 0. */
static Status read_character(const TabularCall *call, const char *name, char *out, Error *err) {
    const json_t *value = tabular_argument(call, name);
    const char *text = json_string_value(value);
    if (!value) return ST_OK;
    if (text && !strcmp(text, "\\t")) text = "\t";
    if (text && !strcmp(text, "\\\\")) text = "\\";
    if (!text || strlen(text) > 1 || *text == '\n' || *text == '\r')
        return error_set(err, ST_INVALID, "%s must be one ASCII character, and no line end", name);
    *out = *text;
    return ST_OK;
}

static Status read_missing(TabularCall *call, CsvOptions *options, Error *err) {
    const json_t *value = tabular_argument(call, "nullstr");
    options->missing_count = json_is_array(value) ? json_array_size(value) : value != NULL;
    Span *missing = ARENA_NEW(&call->arena, Span, options->missing_count);
    if (!(options->missing = missing)) return error_nomem(err);
    for (size_t i = 0; i < options->missing_count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item))
            return error_set(err, ST_INVALID, "nullstr must be a string or a list of strings");
        missing[i] = (Span){json_string_value(item), json_string_length(item)};
    }
    return ST_OK;
}

static Status read_order(const TabularCall *call, CsvOptions *options, Error *err) {
    const json_t *value = tabular_argument(call, either(call, "dateformat", "timestampformat"));
    const char *format = json_string_value(value);
    if (!value) return ST_OK;
    const char *day = format ? strstr(format, "d") : NULL,
               *month = format ? strpbrk(format, "mb") : NULL;
    if (!day || !month || !strstr(format, "%Y") || strstr(format, "%Y%"))
        return error_set(err, ST_UNSUPPORTED,
                         "dateformat only says whether the day or the month is first, as in "
                         "'%%d/%%m/%%Y'; for other dates use strptime");
    options->order = day < month ? ORDER_DAY_FIRST : ORDER_MONTH_FIRST;
    return ST_OK;
}

static Status configure(TabularCall *call, Error *err) {
    CsvOptions *options = ARENA_NEW(&call->arena, CsvOptions, 1);
    if (!(call->options = options)) return error_nomem(err);
    *options = (CsvOptions){.punctuation.quote = '"', .skip = -1};
    bool has_header = true, skips_totals = false;
    int64_t sample_rows = DEFAULT_SAMPLE_ROWS;
    TRY(read_character(call, either(call, "delimiter", either(call, "delim", "sep")),
                       &options->punctuation.delimiter, err));
    TRY(read_character(call, "quote", &options->punctuation.quote, err));
    TRY(read_character(call, "comment", &options->comment, err));
    TRY(read_character(call, "decimal_separator", &options->point, err));
    TRY(tabular_integer(call, either(call, "infer_records", "sample_size"), &sample_rows, err));
    TRY(tabular_integer(call, "skip", &options->skip, err));
    TRY(tabular_flag(call, "header", &has_header, err));
    TRY(tabular_flag(call, "null_padding", &options->pads_short_rows, err));
    TRY(tabular_flag(call, "skip_totals", &skips_totals, err));
    if (options->point && options->point != '.' && options->point != ',')
        return error_set(err, ST_INVALID, "decimal_separator must be '.' or ','");
    if (tabular_argument(call, "header"))
        options->header = has_header ? HEADER_PRESENT : HEADER_ABSENT;
    if (tabular_argument(call, "skip_totals"))
        options->totals = skips_totals ? TOTALS_SKIPPED : TOTALS_KEPT;
    options->sample_rows = (uint64_t)sample_rows;
    options->name_count = json_array_size(tabular_argument(call, "names")) +
                          json_object_size(tabular_argument(call, "columns"));
    options->encoding = json_string_value(tabular_argument(call, "encoding"));
    if (options->encoding && !strcasecmp(options->encoding, "latin-1"))
        options->encoding = "latin1";
    TRY(read_missing(call, options, err));
    return read_order(call, options, err);
}

static Status read_kind(const json_t *type, Arena *arena, CellKind *out, Error *err) {
    const char *word =
        json_is_string(type) ? arena_printf(arena, " %s ", json_string_value(type)) : NULL;
    for (CellKind kind = 0; word && kind < COUNT_OF(kinds); kind++)
        if (strcasestr(kinds[kind].spellings, word)) return *out = kind, ST_OK;
    return error_set(
        err, ST_INVALID,
        "a column's type must be BOOLEAN, BIGINT, UBIGINT, DOUBLE, DATE, TIMESTAMP or VARCHAR");
}

/* Applies names, columns, types and all_varchar. */
static Status apply_declarations(const TabularCall *call, CsvLayout *layout, Arena *arena,
                                 Error *err) {
    const json_t *names = tabular_argument(call, "names"), *types = tabular_argument(call, "types");
    json_t *columns = (json_t *)tabular_argument(call, "columns");
    void *declared = json_object_iter(columns);
    bool is_all_text = false;
    size_t typed = 0;
    TRY(tabular_flag(call, "all_varchar", &is_all_text, err));
    if (layout->options->name_count > layout->column_count)
        return error_set(err, ST_INVALID, "it has %zu columns, but more are named",
                         layout->column_count);
    for (size_t c = 0; c < layout->column_count;
         c++, declared = json_object_iter_next(columns, declared)) {
        CsvColumn *column = &layout->columns[c];
        const char *name =
            declared ? json_object_iter_key(declared) : json_string_value(json_array_get(names, c));
        if (name) column->name = name;
        const json_t *type =
            json_is_array(types) ? json_array_get(types, c) : json_object_get(types, column->name);
        typed += type != NULL;
        if (is_all_text) column->kind = CELLS_TEXT;
        if (type || declared)
            TRY(read_kind(type ? type : json_object_iter_value(declared), arena, &column->kind,
                          err));
    }
    if (call->file_count == 1 && typed < json_object_size(types))
        return error_set(err, ST_INVALID, "types names a column that the file lacks");
    return ST_OK;
}

static Status inspect(const TabularCall *call, TabularFile *file, Source *source, Arena *arena,
                      Error *err) {
    CsvLayout *layout = file->detail = ARENA_NEW(arena, CsvLayout, 1);
    if (!layout) return error_nomem(err);
    TRY(csv_inspect(source, call->options,
                    store_pool(session_access(call->session)->store, file->entry.path), arena,
                    layout, err));
    TRY(apply_declarations(call, layout, arena, err));
    Buffer key = {0};
    for (size_t c = 0; c < layout->column_count; c++) {
        buffer_append(&key, layout->columns[c].name, strlen(layout->columns[c].name) + 1);
        buffer_le(&key, layout->columns[c].kind, 1);
    }
    file->rows = layout->estimated_rows;
    return tabular_take_key(file, &key, arena, err);
}

static Status describe(TabularCall *call, const TabularFile *file, Source *source, Shape *shape,
                       Error *err) {
    (void)source;
    const CsvLayout *layout = file->detail;
    for (const CsvColumn *column = layout->columns; column < layout->columns + layout->column_count;
         column++)
        TRY(shape_add(call, shape, column->name, duckdb_create_logical_type(kinds[column->kind].id),
                      err));
    return ST_OK;
}

typedef struct {
    CsvBlock block;
    CsvCells *cells; /* for each projected column */
} CsvUnit;

static Status open_file(OpenFile *file, Error *err) {
    return csv_reader_open(file->source, file->file->detail, file->projected_count, file->state,
                           err);
}

static void close_file(OpenFile *file) {
    csv_reader_close(file->state);
}

static Status cut(Unit *unit, bool *found, Error *err) {
    CsvBlock *block = &((CsvUnit *)unit->state)->block;
    TRY(csv_reader_next(unit->file->state, block, err));
    *found = block->text.size;
    return ST_OK;
}

static CellKind merged_kind(const OpenFile *file, size_t column) {
    duckdb_type id =
        duckdb_get_type_id(tabular_scanned_type(file->call, &file->file->shape->columns[column]));
    CellKind kind = CELLS_TEXT;
    while (kind && kinds[kind].id != id) kind--;
    return kind;
}

static Status load(Unit *unit, Error *err) {
    const OpenFile *file = unit->file;
    CsvUnit *csv = unit->state;
    TRY(csv_block_rows(file->state, &csv->block, err));
    if (!(csv->cells = ARENA_NEW(&unit->arena, CsvCells, file->projected_count)))
        return error_nomem(err);
    for (size_t i = 0; i < file->projected_count; i++) {
        size_t column = file->projected[i].column;
        TRY(csv_block_cells(file->state, &csv->block, column, merged_kind(file, column),
                            &unit->arena, &csv->cells[i], err));
    }
    return ST_OK;
}

static Status emit(Unit *unit, duckdb_data_chunk output, size_t *rows, Error *err) {
    (void)err;
    const CsvUnit *csv = unit->state;
    size_t first = unit->next_row;
    *rows = MIN(records_count(&csv->block.records) - first, duckdb_vector_size());
    for (size_t i = 0; *rows && i < unit->file->projected_count; i++) {
        const CsvCells *cells = &csv->cells[i];
        duckdb_vector vector =
            duckdb_data_chunk_get_vector(output, unit->file->projected[i].output);
        memcpy(duckdb_vector_get_data(vector), (char *)cells->data + first * cells->width,
               *rows * cells->width);
        if (cells->valid) vector_copy_validity(vector, cells->valid + first / 64, *rows);
    }
    return ST_OK;
}

static void destroy(Unit *unit) {
    csv_block_free(&((CsvUnit *)unit->state)->block);
}

static const ScanFormat scan = {.file_state_size = sizeof(CsvReader),
                                .unit_state_size = sizeof(CsvUnit),
                                .open = open_file,
                                .close = close_file,
                                .cut = cut,
                                .load = load,
                                .emit = emit,
                                .destroy = destroy};

const TabularFormat tabular_csv = {.name = "csv",
                                   .selector = &csv_selector,
                                   .parameters = parameters,
                                   .is_text = true,
                                   .configure = configure,
                                   .inspect = inspect,
                                   .describe = describe,
                                   .scan = &scan};
