/* What the file index knows: file_statistics(), and the table file_stats. */
#include "engine/call.h"
#include "engine/listed_rows.h"
#include "format/bundle/cells.h"

enum { MOST_FILES = 1000 };

typedef struct {
    Arena *arena;
    size_t column_count;
    Buffer cells; /* of ListedCell */
    size_t files;
} Report;

static ListedCell text(Report *report, const char *bytes, size_t size) {
    const char *copy = bytes ? name_copy(report->arena, bytes, size) : NULL;
    report->cells.failed |= bytes && !copy;
    return (ListedCell){.text = copy};
}

static ListedCell string(Report *report, const char *bytes) {
    return text(report, bytes, bytes ? strlen(bytes) : 0);
}

static ListedCell number_if(bool is_known, uint64_t number) {
    return (ListedCell){.number = is_known ? number : LISTED_NULL};
}

static Status add_row(Report *report, const ListedCell *row, Error *err) {
    buffer_append(&report->cells, row, report->column_count * sizeof *row);
    return buffer_status(&report->cells, err);
}

static Status collect(duckdb_bind_info info, const char *pattern, FileVisitor *visit, Arena *arena,
                      ListedRows *out, size_t *files, Error *err) {
    Session *session = bind_session(info);
    Index *index = engine_options(session_engine(session))->index;
    Report report = {.arena = arena, .column_count = out->column_count};
    Status st =
        index ? index_report(index, session_access(session), pattern, visit, &report, err) : ST_OK;
    out->cells = arena_copy(arena, report.cells.data, report.cells.size);
    out->row_count = report.cells.size / sizeof(ListedCell) / out->column_count;
    if (files) *files = report.files;
    buffer_free(&report.cells);
    return st || out->cells ? st : error_nomem(err);
}

static ListedCell bound_text(Report *report, const Field *field, const Range *range, Scalar bound) {
    Scalar cell;
    Values one = {field->type, 1, &cell, NULL};
    Error ignored;
    if (!range->has_value) return (ListedCell){.text = NULL};
    values_set(&one, 0, bound);
    if (values_cast(&one, TYPE_TEXT, report->arena, &ignored)) report->cells.failed = true;
    return report->cells.failed ? (ListedCell){.text = NULL}
                                : text(report, text_data(one.data), ((Text *)one.data)->size);
}

static Status add_ranges(void *context, const FileReport *file, Error *err) {
    Report *report = context;
    const Summary *summary = &file->summary;
    report->files += file->state != FILE_DELETED;
    if (report->files > MOST_FILES)
        return error_set(err, ST_LIMIT, "file_statistics takes at most %d files; narrow the glob",
                         MOST_FILES);
    for (size_t i = 0; summary->schema && i < summary->schema->field_count; i++) {
        const Field *field = &summary->schema->fields[i];
        Range range;
        if (!summary_range(summary, i, &range)) continue;
        uint64_t cells = 1;
        for (size_t d = 0; d < field->rank; d++) cells *= summary->lengths[field->dimensions[d]];
        ListedCell row[] = {
            string(report, file->entry.path),
            string(report, field->name),
            {.text = column_type_text(&(Column){.type = field->type}, report->arena)},
            bound_text(report, field, &range, range.min),
            bound_text(report, field, &range, range.max),
            number_if(!range.has_null || !range.has_value, range.has_null ? cells : 0),
            {.number = cells},
            string(report, file->segment)};
        TRY(add_row(report, row, err));
    }
    return ST_OK;
}

static Status list_ranges(duckdb_bind_info info, Arena *arena, ListedRows *out, Error *err) {
    static const ListedColumn columns[] = {
        {"path", DUCKDB_TYPE_VARCHAR},      {"column", DUCKDB_TYPE_VARCHAR},
        {"data_type", DUCKDB_TYPE_VARCHAR}, {"min", DUCKDB_TYPE_VARCHAR},
        {"max", DUCKDB_TYPE_VARCHAR},       {"null_count", DUCKDB_TYPE_UBIGINT},
        {"row_count", DUCKDB_TYPE_UBIGINT}, {"segment", DUCKDB_TYPE_VARCHAR}};
    const char **patterns;
    size_t count, files;
    TRY(value_strings(duckdb_bind_get_parameter(info, 0), arena, &patterns, &count, err));
    if (count != 1) return error_set(err, ST_INVALID, "file_statistics takes one path or glob");
    if (!engine_options(session_engine(bind_session(info)))->index)
        return error_set(err, ST_INVALID, "file_statistics needs BEACON_FILE_STATS_ENABLE");
    *out = (ListedRows){.columns = columns, .column_count = COUNT_OF(columns)};
    TRY(collect(info, patterns[0], add_ranges, arena, out, &files, err));
    return files ? ST_OK
                 : error_set(err, ST_NOT_FOUND, "no file of an indexed format matches '%s'",
                             patterns[0]);
}

static Status add_file(void *context, const FileReport *file, Error *err) {
    static const char *const states[] = {[FILE_PENDING] = "Pending",
                                         [FILE_ANALYZED] = "Analyzed",
                                         [FILE_FAILED] = "Failed",
                                         [FILE_STALE] = "Stale",
                                         [FILE_DELETED] = "Deleted"};
    Report *report = context;
    const Entry *entry = &file->entry;
    const Schema *schema = file->summary.schema;
    ListedCell row[] = {
        string(report, entry->path),
        {.number = hash_bytes(entry->path, strlen(entry->path)) >> 11}, /* JSON's numbers hold it */
        {.text = states[file->state]},
        {.text = file->format->name},
        number_if(schema, schema ? schema->field_count : 0),
        number_if(file->rows >= 0, (uint64_t)file->rows),
        number_if(schema && !entry->is_folder, entry->size),
        {.number = file->epoch},
        {.number = entry->size},
        number_if(entry->modified > 0, (uint64_t)entry->modified / 1000000),
        string(report, file->segment),
        text(report, (const char *)file->failure.data, file->failure.size)};
    return add_row(report, row, err);
}

static Status list_files(duckdb_bind_info info, Arena *arena, ListedRows *out, Error *err) {
    static const ListedColumn columns[] = {{"path", DUCKDB_TYPE_VARCHAR},
                                           {"file_id", DUCKDB_TYPE_UBIGINT},
                                           {"state", DUCKDB_TYPE_VARCHAR},
                                           {"format", DUCKDB_TYPE_VARCHAR},
                                           {"column_count", DUCKDB_TYPE_UBIGINT},
                                           {"num_rows", DUCKDB_TYPE_UBIGINT},
                                           {"total_byte_size", DUCKDB_TYPE_UBIGINT},
                                           {"stats_epoch", DUCKDB_TYPE_UBIGINT},
                                           {"size", DUCKDB_TYPE_UBIGINT},
                                           {"last_modified_millis", DUCKDB_TYPE_UBIGINT},
                                           {"segment", DUCKDB_TYPE_VARCHAR},
                                           {"error", DUCKDB_TYPE_VARCHAR}};
    *out = (ListedRows){.columns = columns, .column_count = COUNT_OF(columns)};
    return collect(info, "", add_file, arena, out, NULL, err);
}

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    static const RowLister ranges = {"file_statistics", 1, 1, list_ranges};
    static const RowLister files = {"pharos_file_stats", 0, 0, list_files};
    TRY(engine_add_lister(engine, connection, &ranges, err));
    return engine_add_lister(engine, connection, &files, err);
}

const Extension extension_statistics = {
    (const char *const[]){"file_statistics", "pharos_file_stats", NULL}, install};
