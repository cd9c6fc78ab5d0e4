/* read_parquet and read_geoparquet. The engine reads local files by itself. Of a remote one, it is
 * given temporary files with a few row groups each, which hold just the columns that it asks for.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/folder.h"
#include "engine/datasets.h"
#include "engine/tabular_scan.h"
#include "format/parquet/footer.h"

enum { PART_PLAIN_BYTES = 16 << 20 };

static Status configure(TabularCall *call, Error *err) {
    bool *is_binary_text = ARENA_NEW(&call->arena, bool, 1);
    if (!(call->options = is_binary_text)) return error_nomem(err);
    return tabular_flag(call, "binary_as_string", is_binary_text, err);
}

static void write_options(const TabularCall *call, Buffer *sql) {
    buffer_printf(sql, ", hive_partitioning = false, binary_as_string = %s",
                  *(const bool *)call->options ? "true" : "false");
}

static Status inspect(const TabularCall *call, TabularFile *file, Source *source, Arena *arena,
                      Error *err) {
    Arena scratch = {0};
    ParquetFooter footer;
    Status st = parquet_read_schema(source, &scratch, &footer, err);
    arena_free(&scratch);
    TRY(st);
    file->rows = footer.rows;
    file->key =
        (Bytes){arena_copy(arena, footer.schema.data, footer.schema.size), footer.schema.size};
    if (!file->key.data) return error_nomem(err);
    if (source_is_remote(source)) return ST_OK;
    const char *path;
    TRY(store_local_path(session_access(call->session), &file->entry, NULL, arena, &path, err));
    /* The engine would expand these, and might read other files. */
    if (!strpbrk(path, "*?[\\") && text_is_utf8(path, strlen(path))) file->local_path = path;
    return ST_OK;
}

/* A run of row groups, and the columns that are wanted of it. */
typedef struct {
    const ParquetFooter *footer;
    size_t first, count;
    bool *wanted;
} Part;

/* *path is set if there is a file to remove, also on failure. */
static Status stage(const TabularCall *call, Source *source, const Part *part, Arena *arena,
                    const char **path, Error *err) {
    const char *folder = engine_options(session_engine(call->session))->temporary;
    char *name = folder ? arena_printf(arena, "%s/parquet-XXXXXX", folder) : NULL;
    if (!name) return error_nomem(err);
    TRY_IN(folder_make(folder, err), err, "the temporary folder");
    int file = mkstemp(name);
    if (file < 0) return error_set(err, ST_IO, "cannot make a temporary file: %s", strerror(errno));
    *path = name;
    Status st =
        parquet_copy_part(source, part->footer, part->first, part->count, part->wanted, file, err);
    close(file);
    return st;
}

/* Takes our query and the place of the file out of the engine's message. */
static Status hide_path(const TabularCall *call, const char *path, Status st, Error *err) {
    if (!st) return ST_OK;
    Buffer text = {0};
    char *echo = strstr(err->text, "\n\nLINE ");
    if (echo) *echo = '\0';
    const char *rest = err->text;
    for (const char *found; (found = strstr(rest, path)); rest = found + strlen(path))
        buffer_append(&text, rest, (size_t)(found - rest));
    session_hide_root(call->session, rest, &text);
    error_format(err, "%s", buffer_text(&text));
    buffer_free(&text);
    return st;
}

/* Runs `select`, which this completes and frees, on a connection of its own. */
static Status query_file(const TabularCall *call, Buffer *select, const char *path,
                         const char *ending, duckdb_result *out, Error *err) {
    duckdb_connection connection = NULL;
    buffer_puts(select, " FROM system.main.read_parquet(");
    buffer_quote(select, '\'', path);
    write_options(call, select);
    buffer_printf(select, ") %s", ending);
    Status st = buffer_status(select, err);
    if (!st) st = engine_connect(session_engine(call->session), &connection, err);
    if (!st)
        st = hide_path(call, path,
                       connection_query(connection, buffer_text(select), NULL, 0, out, err), err);
    duckdb_disconnect(&connection);
    buffer_free(select);
    return st;
}

static Status describe(TabularCall *call, const TabularFile *file, Source *source, Shape *shape,
                       Error *err) {
    ParquetFooter footer;
    const char *staged = NULL;
    duckdb_result result = {0};
    Buffer select = {0};
    TRY((file->local_path ? parquet_read_schema : parquet_read_footer)(source, &call->arena,
                                                                       &footer, err));
    Status st = file->local_path
                    ? ST_OK
                    : stage(call, source, &(Part){.footer = &footer}, &call->arena, &staged, err);
    if (!st)
        st = query_file(call, &select, staged ? staged : file->local_path, "LIMIT 0", &result, err);
    if (!st && duckdb_column_count(&result) != footer.column_count)
        st = error_set(err, ST_CORRUPT, "damaged schema");
    for (size_t c = 0; !st && c < footer.column_count; c++)
        st = shape_add(call, shape, footer.columns[c].name,
                       footer.columns[c].is_null ? duckdb_create_logical_type(DUCKDB_TYPE_SQLNULL)
                                                 : duckdb_column_logical_type(&result, c),
                       err);
    duckdb_destroy_result(&result);
    if (staged) unlink(staged);
    return st;
}

typedef struct {
    ParquetFooter footer;
    Part next;
} ParquetFile;

typedef struct {
    Part part;
    uint64_t rows;
    duckdb_result result;
} ParquetUnit;

static Status open_file(OpenFile *file, Error *err) {
    ParquetFile *parquet = file->state;
    TRY(parquet_read_footer(file->source, &file->arena, &parquet->footer, err));
    if (parquet->footer.column_count != file->file->shape->count)
        return error_set(err, ST_IO, "the file has changed");
    parquet->next = (Part){.footer = &parquet->footer,
                           .wanted = ARENA_NEW(&file->arena, bool, parquet->footer.column_count)};
    if (!parquet->next.wanted) return error_nomem(err);
    for (size_t i = 0; i < file->projected_count; i++)
        parquet->next.wanted[file->projected[i].column] = true;
    return ST_OK;
}

static Status cut(Unit *unit, bool *found, Error *err) {
    (void)err;
    ParquetFile *file = unit->file->state;
    ParquetUnit *parquet = unit->state;
    *parquet = (ParquetUnit){.part = file->next};
    /* What counts is the size once decoded, which no footer gives. */
    uint64_t bytes = 0, columns = unit->file->projected_count;
    for (; file->next.first < file->footer.group_count && bytes < PART_PLAIN_BYTES;
         parquet->part.count++) {
        const RowGroup *group = &file->footer.groups[file->next.first++];
        parquet->rows += group->rows;
        bytes += MAX(group->rows * sizeof(double), group->plain_size / file->footer.column_count) *
                 columns;
    }
    *found = parquet->part.count;
    return ST_OK;
}

static Status load(Unit *unit, Error *err) {
    const OpenFile *file = unit->file;
    ParquetUnit *parquet = unit->state;
    if (!file->projected_count) return ST_OK;
    const char *staged = NULL;
    Buffer select = {0};
    Status st = stage(file->call, file->source, &parquet->part, &unit->arena, &staged, err);
    for (size_t i = 0; !st && i < file->projected_count; i++)
        buffer_printf(&select, "%s#%zu", i ? ", " : "SELECT ", file->projected[i].column + 1);
    if (!st) st = query_file(file->call, &select, staged, "", &parquet->result, err);
    if (staged) unlink(staged);
    for (size_t i = 0; !st && i < file->projected_count; i++)
        if (duckdb_column_type(&parquet->result, i) !=
            duckdb_get_type_id(file->file->shape->columns[file->projected[i].column].type))
            st = error_set(err, ST_UNSUPPORTED,
                           "its geometry columns differ from those of the other files");
    return st;
}

static Status emit(Unit *unit, duckdb_data_chunk output, size_t *rows, Error *err) {
    (void)err;
    ParquetUnit *parquet = unit->state;
    const OpenFile *file = unit->file;
    if (!file->projected_count) {
        *rows = MIN(parquet->rows - unit->next_row, duckdb_vector_size());
        return ST_OK;
    }
    duckdb_data_chunk chunk = duckdb_fetch_chunk(parquet->result);
    *rows = duckdb_data_chunk_get_size(chunk);
    for (size_t i = 0; *rows && i < file->projected_count; i++)
        duckdb_vector_reference_vector(
            duckdb_data_chunk_get_vector(output, file->projected[i].output),
            duckdb_data_chunk_get_vector(chunk, i));
    duckdb_destroy_data_chunk(&chunk);
    return ST_OK;
}

static void finish(Unit *unit) {
    duckdb_destroy_result(&((ParquetUnit *)unit->state)->result);
}

static const ScanFormat scan = {.file_state_size = sizeof(ParquetFile),
                                .unit_state_size = sizeof(ParquetUnit),
                                .open = open_file,
                                .cut = cut,
                                .load = load,
                                .emit = emit,
                                .finish = finish};

const TabularFormat tabular_parquet = {.name = "parquet",
                                       .selector = &parquet_selector,
                                       .parameters =
                                           (const char *const[]){"binary_as_string", NULL},
                                       .configure = configure,
                                       .inspect = inspect,
                                       .describe = describe,
                                       .write_options = write_options,
                                       .scan = &scan};
