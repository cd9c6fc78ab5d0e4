/* COPY ... TO ... STORED AS ATLAS or BBF. */
#include <math.h>
#include <strings.h>

#include "base/clock.h"
#include "convert/convert.h"
#include "format/bundle/cells.h"
#include "query/output/column.h"
#include "query/statements/statements.h"

enum { DATASET_ROWS = 128000, DATASET_BYTES = 64 << 20 };

/* A result on its way to becoming datasets of one dimension. */
typedef struct {
    Query *query;
    const char *select;
    Column result;
    Dimension rows;
    Dataset dataset; /* each variable's storage is its Values */
    Arena text;
    uint64_t count;
} Table;

static Status type_of(const Column *column, Type *out, Error *err) {
    switch (column->kind) {
    case COLUMN_BOOL: *out = TYPE_BOOL; break;
    case COLUMN_INT: *out = TYPE_I8 + 2 * __builtin_ctz(column->width); break;
    case COLUMN_UINT: *out = TYPE_U8 + 2 * __builtin_ctz(column->width); break;
    case COLUMN_FLOAT: *out = column->width == 4 ? TYPE_F32 : TYPE_F64; break;
    case COLUMN_DATE:
    case COLUMN_TIMESTAMP: *out = column->scale > 6 ? TYPE_TIME_NS : TYPE_TIME; break;
    case COLUMN_TEXT:
    case COLUMN_ENUM: *out = TYPE_TEXT; break;
    case COLUMN_BLOB: *out = TYPE_BLOB; break;
    default:
        return error_set(err, ST_UNSUPPORTED,
                         "column %s: Atlas and BBF hold integers, floats, booleans, timestamps and "
                         "text; cast it to one of those",
                         column->name);
    }
    return ST_OK;
}

static Status take_cell(Table *table, Cell cell, Type type, Scalar *out, Error *err) {
    if (type_is_text(type)) {
        Bytes bytes = cell_bytes(cell);
        return text_copy(&table->text, (const char *)bytes.data, (uint32_t)bytes.size, &out->text)
                   ? ST_OK
                   : error_nomem(err);
    }
    if (type == TYPE_BOOL)
        out->i = bit_get(cell.array->buffers[1], cell.at);
    else if (type_is_float(type))
        out->f = cell_double(cell);
    else
        out->i = cell_signed(cell);
    if (type != TYPE_TIME) return ST_OK;
    int64_t micros = cell.column->kind == COLUMN_DATE ? SECONDS_PER_DAY : 1;
    for (int digits = cell.column->scale; digits < 6; digits++) micros *= 10;
    return __builtin_mul_overflow(out->i, micros, &out->i)
               ? error_set(err, ST_UNSUPPORTED, "column %s: a time is out of range",
                           cell.column->name)
               : ST_OK;
}

static Status take_rows(Table *table, const ArrowArray *rows, Error *err) {
    size_t count = (size_t)rows->length;
    for (size_t c = 0; c < table->result.child_count; c++) {
        Values *values = table->dataset.variables[c].storage;
        Cell cell = cell_of(table->result.children, rows, c, 0);
        for (size_t row = table->rows.length; row < table->rows.length + count; row++, cell.at++) {
            Scalar value = {.text = text_borrow("", 0)};
            bool is_valid = !cell_is_null(cell);
            if (is_valid) TRY(take_cell(table, cell, values->type, &value, err));
            values->valid[row] = is_valid && !(type_is_float(values->type) && isnan(value.f));
            values_set(values, row, value);
        }
    }
    table->rows.length += count;
    table->count += count;
    return ST_OK;
}

static Status read_column(Dataset *dataset, const Variable *variable, const Box *box,
                          Reader *reader, Arena *arena, Values *out, Error *err) {
    (void)dataset, (void)reader, (void)arena, (void)err;
    *out = *(const Values *)variable->storage;
    out->count = box->count[0];
    if (!memchr(out->valid, 0, out->count)) out->valid = NULL;
    return ST_OK;
}

static Status describe_table(Table *table, Error *err) {
    static const uint32_t along_rows[] = {0};
    Arena *arena = &table->query->arena;
    TRY(column_parse(result_schema(table->query->result), arena, &table->result, err));
    table->rows = (Dimension){.name = "arrow1", .has_no_index = true}; /* as BBF's tools name it */
    table->dataset = (Dataset){.dimensions = &table->rows,
                               .dimension_count = 1,
                               .variables = ARENA_NEW(arena, Variable, table->result.child_count),
                               .variable_count = table->result.child_count,
                               .keeps_order = true,
                               .read_decoded = read_column};
    if (!table->dataset.variables) return error_nomem(err);
    for (size_t c = 0; c < table->result.child_count; c++) {
        const Column *column = &table->result.children[c];
        for (const Column *earlier = table->result.children; earlier < column; earlier++)
            if (!strcmp(earlier->name, column->name))
                return error_set(err, ST_INVALID, "two columns are named %s", column->name);
        Type type;
        TRY(type_of(column, &type, err));
        Values values = {type, 0, arena_alloc(arena, DATASET_ROWS, type_size(type)),
                         arena_alloc(arena, DATASET_ROWS, 1)};
        table->dataset.variables[c] =
            (Variable){.name = arena_strdup(arena, column->name),
                       .type = type,
                       .rank = 1,
                       .dimensions = along_rows,
                       .storage = arena_copy(arena, &values, sizeof values)};
        const Variable *made = &table->dataset.variables[c];
        if (!values.data || !values.valid || !made->name || !made->storage) return error_nomem(err);
    }
    return ST_OK;
}

static Status write_dataset(Table *table, BundleWriter *writer, Error *err) {
    Reader reader = {.access = writer->access};
    Batch batch = {.writer = writer, .first = writer->count, .reader = &reader};
    const char *name = arena_printf(&table->text, "part-%06zu", writer->count);
    Status st = batch_close(
        &batch, name ? batch_add(&batch, name, &table->dataset, err) : error_nomem(err), err);
    reader_free(&reader);
    arena_free(&table->text);
    table->rows.length = 0;
    return st;
}

static Status write_result(void *context, BundleWriter *writer, Error *err) {
    Table *table = context;
    Result *result;
    TRY(query_start(table->query, table->select, &result, err));
    TRY(describe_table(table, err));
    for (;;) {
        ArrowArray rows;
        TRY(result_next(result, &rows, err));
        if (!rows.release)
            return table->rows.length || !writer->count ? write_dataset(table, writer, err) : ST_OK;
        bool is_full = table->rows.length + (uint64_t)rows.length > DATASET_ROWS ||
                       table->text.reserved > DATASET_BYTES;
        Status st = is_full ? write_dataset(table, writer, err) : ST_OK;
        if (!st) st = take_rows(table, &rows, err);
        rows.release(&rows);
        TRY(st);
    }
}

/* The format and pattern of `[SELECT *] FROM read_<format>('pattern')`. Any other query leaves
 * `from` as it is. */
static Status whole_files(Query *query, const char *select, const Format **from,
                          const char **pattern, Error *err) {
    Parser parser = {.query = query, .at = select, .err = &(Error){{0}}};
    parser_accept(&parser, "SELECT *");
    parser_expect(&parser, "FROM");
    const char *function = parser_name(&parser, "");
    parser_expect(&parser, "(");
    *pattern = parser_string(&parser, "");
    parser_expect(&parser, ")");
    if (parser_finish(&parser)) return parser.status == ST_NOMEM ? error_nomem(err) : ST_OK;
    for (const Format *const *format = formats; *format && !*from; format++)
        if (!strncasecmp(function, "read_", 5) &&
            !strncasecmp(function + 5, (*format)->name, strlen((*format)->name)) &&
            !strcasestr(function, "_schema"))
            *from = *format;
    return ST_OK;
}

static Status count_rows(Query *query, const char *select, uint64_t *out, Error *err) {
    const char *sql = arena_printf(&query->arena, "SELECT count(*) FROM (%s\n)", select);
    if (!sql) return error_nomem(err);
    Result *result;
    ArrowArray rows;
    TRY(query_start(query, sql, &result, err));
    TRY(result_next(result, &rows, err));
    if (!rows.release) return ST_OK;
    *out = ((const uint64_t *)rows.children[0]->buffers[1])[rows.children[0]->offset];
    rows.release(&rows);
    return ST_OK;
}

static Status take_options(json_t *options, bool *replace, Error *err) {
    const char *key;
    json_t *value;
    json_object_foreach(options, key, value) {
        if (strcmp(key, "replace") != 0)
            return error_set(err, ST_INVALID, "unknown option %s: Atlas and BBF take only replace",
                             key);
        TRY_IN(parse_flag(string_text(value), replace, err), err, "option replace");
    }
    return ST_OK;
}

Status copy_to_bundle(Query *query, const char *select, const Packer *packer, const char *path,
                      json_t *options, Error *err) {
    Conversion conversion = {packer,
                             path,
                             false,
                             query->lake->settings,
                             &query->access,
                             query->lake->temporary,
                             &query->converting};
    TRY(take_options(options, &conversion.replace, err));
    const char *pattern;
    const Format *from = NULL;
    TRY(whole_files(query, select, &from, &pattern, err));
    Table table = {.query = query, .select = select};
    Status st = from ? count_rows(query, select, &table.count, err)
                     : convert_with(&conversion, write_result, &table, err);
    result_close(query->result);
    query->result = NULL;
    arena_free(&table.text);
    if (!st && from) st = convert_files(&conversion, from, pattern, err);
    if (st == ST_EXISTS)
        return error_set(err, st, "%s exists already; OPTIONS (replace true) overwrites it", path);
    return st ? st : answer_count(query, table.count, err);
}
