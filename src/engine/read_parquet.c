/* read_parquet and read_geoparquet. The engine reads local files by itself. Of a remote one, or one
 * in tiny row groups, it is given temporary files that hold just the columns that it asks for. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/folder.h"
#include "engine/datasets.h"
#include "engine/tabular_direct.h"
#include "format/parquet/part.h"
#include "format/parquet/values.h"

enum { PART_PLAIN_BYTES = 16 << 20, PROBED_PLAIN_BYTES = 2 << 20 };
/* However small a chunk is, it takes the engine as long as one of this size. */
enum { LEAST_CHUNK_BYTES = 12 << 10 };

static Status configure(TabularCall *call, Error *err) {
    bool *is_binary_text = ARENA_NEW(&call->arena, bool, 1);
    if (!(call->options = is_binary_text)) return error_nomem(err);
    return tabular_flag(call, "binary_as_string", is_binary_text, err);
}

/* Statistics leave NaN out, so that the engine would drop a filter that only NaN fails. */
static void write_options(const TabularCall *call, Buffer *sql) {
    buffer_printf(sql, ", hive_partitioning = false, can_have_nan = true, binary_as_string = %s",
                  *(const bool *)call->options ? "true" : "false");
}

/* As streaming writers leave them. The engine would spend most of its time on their metadata. */
static bool has_tiny_groups(const ParquetFooter *footer) {
    enum { MANY_GROUPS = 100, FEW_ROWS = 2000 };
    return footer->group_count >= MANY_GROUPS && footer->rows / footer->group_count <= FEW_ROWS;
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
    if (source_is_remote(source) || has_tiny_groups(&footer)) return ST_OK;
    const char *path;
    TRY(store_local_path(session_access(call->session), &file->entry, arena, &path, err));
    /* The engine would expand these, and might read other files. */
    if (!strpbrk(path, "*?[\\") && text_is_utf8(path, strlen(path))) file->local_path = path;
    return ST_OK;
}

/* A query over one file, on a connection of its own. Zero-initialise to start. */
typedef struct {
    const char *path;
    bool is_staged, is_joined;
    duckdb_connection connection;
    duckdb_prepared_statement statement;
    duckdb_result rows;
} Reading;

static void reading_close(Reading *reading) {
    duckdb_destroy_result(&reading->rows);
    duckdb_destroy_prepare(&reading->statement);
    duckdb_disconnect(&reading->connection);
    if (reading->is_staged) unlink(reading->path);
    *reading = (Reading){0};
}

static Status stage(const TabularCall *call, Source *source, const ParquetPart *part, Arena *arena,
                    Reading *reading, Error *err) {
    const char *folder = engine_options(session_engine(call->session))->temporary;
    char *name = folder ? arena_printf(arena, "%s/parquet-XXXXXX", folder) : NULL;
    if (!name) return error_nomem(err);
    TRY_IN(folder_make(folder, err), err, "the temporary folder");
    int file = mkstemp(name);
    if (file < 0) return error_set(err, ST_IO, "cannot make a temporary file: %s", strerror(errno));
    *reading = (Reading){.path = name, .is_staged = true};
    reading->is_joined = part->wanted && has_tiny_groups(part->footer);
    Status st =
        (reading->is_joined ? parquet_join_part : parquet_copy_part)(source, part, file, err);
    close(file);
    return st;
}

/* The engine's message, without our query and the place of the file. */
static Status reading_failure(const Reading *reading, const char *message, Error *err) {
    Buffer text = {0};
    for (const char *found; (found = strstr(message, reading->path));
         message = found + strlen(reading->path))
        buffer_append(&text, message, (size_t)(found - message));
    buffer_puts(&text, message);
    const char *whole = buffer_text(&text), *echo = strstr(whole, "\n\nLINE ");
    error_format(err, "%.*s", (int)(echo ? (size_t)(echo - whole) : strlen(whole)), whole);
    buffer_free(&text);
    return ST_CORRUPT;
}

static void write_from(const TabularCall *call, const Reading *reading, Buffer *sql) {
    buffer_puts(sql, " FROM system.main.read_parquet(");
    buffer_quote(sql, '\'', reading->path);
    write_options(call, sql);
    buffer_puts(sql, ")");
}

/* Selects the projected columns. If there are none, it selects all as one struct, since the engine
 * copies all of a statement's types to give one. */
static Status reading_prepare(const TabularCall *call, const Projected *projected, size_t count,
                              Reading *reading, Error *err) {
    Buffer sql = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&sql, "%s#%zu", i ? ", " : "SELECT ", projected[i].column + 1);
    if (!count) buffer_puts(&sql, "SELECT \"pharos#row\"");
    write_from(call, reading, &sql);
    if (!count) buffer_puts(&sql, " \"pharos#row\" WHERE false");
    Status st = buffer_status(&sql, err);
    if (!st) st = engine_connect(session_engine(call->session), &reading->connection, err);
    /* Otherwise each page takes two system calls. */
    if (!st && reading->is_joined)
        st = connection_run(reading->connection, "SET SESSION prefetch_all_parquet_files = true",
                            err);
    if (!st && duckdb_prepare(reading->connection, buffer_text(&sql), &reading->statement))
        st = reading_failure(reading, duckdb_prepare_error(reading->statement), err);
    buffer_free(&sql);
    return st;
}

static bool is_plain(const ParquetFooter *footer) {
    for (size_t c = 0; c < footer->column_count; c++)
        if (footer->columns[c].type == TYPE_COUNT) return false;
    return true;
}

static Status describe_plain(TabularCall *call, const ParquetFooter *footer, Shape *shape,
                             Error *err) {
    for (size_t c = 0; c < footer->column_count; c++) {
        const ParquetColumn *column = &footer->columns[c];
        duckdb_type type = column->is_utc ? DUCKDB_TYPE_TIMESTAMP_TZ
                           : column->is_date && column->type == TYPE_I32
                               ? DUCKDB_TYPE_DATE
                               : engine_type(column->type);
        TRY(shape_add(call, shape, column->name, duckdb_create_logical_type(type), err));
        shape->columns[c].cells = column->type;
    }
    return ST_OK;
}

static Status describe(TabularCall *call, const TabularFile *file, Source *source, Shape *shape,
                       Error *err) {
    ParquetFooter footer;
    Reading reading = {.path = file->local_path};
    TRY(parquet_read_footer(source, &call->arena, &footer, err));
    if (is_plain(&footer)) return describe_plain(call, &footer, shape, err);
    Status st = reading.path ? ST_OK
                             : stage(call, source, &(ParquetPart){.footer = &footer}, &call->arena,
                                     &reading, err);
    if (!st) st = reading_prepare(call, NULL, 0, &reading, err);
    duckdb_logical_type row =
        st ? NULL : duckdb_prepared_statement_column_logical_type(reading.statement, 0);
    if (!st && duckdb_struct_type_child_count(row) != footer.column_count)
        st = error_set(err, ST_CORRUPT, "damaged schema");
    for (size_t c = 0; !st && c < footer.column_count; c++) {
        duckdb_logical_type type = footer.columns[c].is_null
                                       ? duckdb_create_logical_type(DUCKDB_TYPE_SQLNULL)
                                       : duckdb_struct_type_child_type(row, c);
        st = shape_add(call, shape, footer.columns[c].name, type, err);
    }
    duckdb_destroy_logical_type(&row);
    reading_close(&reading);
    return st;
}

typedef struct {
    ParquetFooter footer;
    ParquetPart rest;
} ParquetFile;

typedef struct {
    ParquetPart part;
    uint64_t rows;
    Reading reading;
} ParquetUnit;

static Status open_file(OpenFile *file, Error *err) {
    ParquetFile *parquet = file->state;
    TRY(parquet_read_footer(file->source, &file->arena, &parquet->footer, err));
    Bytes schema = parquet->footer.schema, bound = file->file->key;
    if (parquet->footer.column_count != file->file->shape->count || schema.size != bound.size ||
        memcmp(schema.data, bound.data, bound.size) != 0)
        return error_set(err, ST_IO, "the file has changed");
    parquet->rest =
        (ParquetPart){&parquet->footer, parquet->footer.groups, parquet->footer.group_count,
                      ARENA_NEW(&file->arena, bool, parquet->footer.column_count)};
    if (!parquet->rest.wanted) return error_nomem(err);
    for (size_t i = 0; i < file->projected_count; i++)
        parquet->rest.wanted[file->projected[i].column] = true;
    return ST_OK;
}

/* Takes row groups from the start of `rest` until they hold this much once decoded, which no footer
 * gives. */
static ParquetPart take_part(const OpenFile *file, ParquetPart *rest, uint64_t size) {
    ParquetPart part = {rest->footer, rest->groups, 0, rest->wanted};
    for (uint64_t bytes = 0; rest->count && bytes < size; rest->count--, part.count++) {
        const RowGroup *group = rest->groups++;
        uint64_t each =
            MAX(group->rows * sizeof(double), group->plain_size / rest->footer->column_count);
        bytes += MAX(each, LEAST_CHUNK_BYTES) * file->projected_count;
    }
    return part;
}

static Status cut(Unit *unit, bool *found, Error *err) {
    (void)err;
    ParquetFile *file = unit->file->state;
    ParquetUnit *parquet = unit->state;
    *parquet = (ParquetUnit){.part = take_part(unit->file, &file->rest, PART_PLAIN_BYTES)};
    for (size_t i = 0; i < parquet->part.count; i++) parquet->rows += parquet->part.groups[i].rows;
    *found = parquet->part.count;
    return ST_OK;
}

/* Runs the condition over a part's footer alone. The engine finds no row only if the statistics
 * rule all out, as it would in a local file; otherwise it fails at the first page, which is a hole.
 */
static Status probe(Unit *unit, ParquetPart part, bool *may_match, Error *err) {
    const OpenFile *file = unit->file;
    Reading reading = {0};
    Buffer sql = {0};
    part.wanted = NULL;
    Status st = stage(file->call, file->source, &part, &unit->arena, &reading, err);
    if (!st) st = engine_connect(session_engine(file->call->session), &reading.connection, err);
    if (!st) {
        buffer_puts(&sql, "SELECT 1");
        write_from(file->call, &reading, &sql);
        for (size_t c = 1; c <= part.footer->column_count; c++)
            buffer_printf(&sql, "%s\"pharos#%zu\"", c > 1 ? ", " : " part(", c);
        buffer_printf(&sql, ") WHERE %s LIMIT 1", file->condition);
        *may_match = sql.failed ||
                     duckdb_query(reading.connection, buffer_text(&sql), &reading.rows) ||
                     duckdb_row_count(&reading.rows);
    }
    buffer_free(&sql);
    reading_close(&reading);
    return st;
}

static Status prune(Unit *unit, ParquetPart *part, Error *err) {
    ParquetPart rest = *part;
    for (part->count = 0; rest.count;) {
        ParquetPart probed = take_part(unit->file, &rest, PROBED_PLAIN_BYTES);
        bool may_match;
        TRY(probe(unit, probed, &may_match, err));
        for (size_t i = 0; may_match && i < probed.count; i++)
            part->groups[part->count++] = probed.groups[i];
    }
    return ST_OK;
}

/* The rows are streamed, since one row group may hold gigabytes. */
static Status start_rows(const OpenFile *file, Reading *reading, Error *err) {
    TRY(reading_prepare(file->call, file->projected, file->projected_count, reading, err));
    duckdb_pending_result pending;
    Status st = ST_OK;
    if (duckdb_pending_prepared_streaming(reading->statement, &pending))
        st = reading_failure(reading, duckdb_pending_error(pending), err);
    else if (duckdb_execute_pending(pending, &reading->rows))
        st = reading_failure(reading, duckdb_result_error(&reading->rows), err);
    duckdb_destroy_pending(&pending);
    for (size_t i = 0; !st && i < file->projected_count; i++)
        if (duckdb_column_type(&reading->rows, i) !=
            duckdb_get_type_id(file->file->shape->columns[file->projected[i].column].type))
            st = error_set(err, ST_UNSUPPORTED,
                           "its geometry columns differ from those of the other files");
    return st;
}

static Status load(Unit *unit, Error *err) {
    const OpenFile *file = unit->file;
    ParquetUnit *parquet = unit->state;
    if (!file->projected_count) return ST_OK;
    /* On a disk, tiny groups are read sooner than their statistics. */
    bool prunes = source_is_remote(file->source) || !has_tiny_groups(parquet->part.footer);
    if (file->condition && prunes) TRY(prune(unit, &parquet->part, err));
    if (!parquet->part.count) return ST_OK;
    TRY(stage(file->call, file->source, &parquet->part, &unit->arena, &parquet->reading, err));
    /* Such a part is small enough to be decoded ahead. */
    return parquet->reading.is_joined ? start_rows(file, &parquet->reading, err) : ST_OK;
}

static Status emit(Unit *unit, duckdb_data_chunk output, size_t *rows, Error *err) {
    ParquetUnit *parquet = unit->state;
    Reading *reading = &parquet->reading;
    const OpenFile *file = unit->file;
    if (!file->projected_count) {
        *rows = MIN(parquet->rows - unit->next_row, duckdb_vector_size());
        return ST_OK;
    }
    *rows = 0;
    if (!parquet->part.count) return ST_OK;
    if (!reading->statement) TRY(start_rows(file, reading, err));
    duckdb_data_chunk chunk = duckdb_fetch_chunk(reading->rows);
    const char *message = chunk ? NULL : duckdb_result_error(&reading->rows);
    if (message) return reading_failure(reading, message, err);
    *rows = duckdb_data_chunk_get_size(chunk);
    for (size_t i = 0; *rows && i < file->projected_count; i++)
        duckdb_vector_reference_vector(
            duckdb_data_chunk_get_vector(output, file->projected[i].output),
            duckdb_data_chunk_get_vector(chunk, i));
    duckdb_destroy_data_chunk(&chunk);
    return ST_OK;
}

static void finish(Unit *unit) {
    reading_close(&((ParquetUnit *)unit->state)->reading);
}

static const ScanFormat scan = {.file_state_size = sizeof(ParquetFile),
                                .unit_state_size = sizeof(ParquetUnit),
                                .open = open_file,
                                .cut = cut,
                                .load = load,
                                .emit = emit,
                                .finish = finish};

static Status fits(const TabularFile *file, Access *access, uint64_t bytes, bool *out, Error *err) {
    Source *source;
    Arena arena = {0};
    ParquetFooter footer;
    TRY(source_open(access, &file->entry, &source, err));
    Status st = parquet_read_footer(source, &arena, &footer, err);
    uint64_t rows = 0;
    *out = !st;
    for (size_t i = 0; *out && i < footer.group_count; rows += footer.groups[i++].rows)
        *out = parquet_decoded_size(&footer, &footer.groups[i]) <= bytes;
    *out &= rows == file->rows;
    arena_free(&arena);
    source_close(source);
    return st;
}

static size_t count_groups(const OpenFile *file) {
    return ((const ParquetFile *)file->state)->footer.group_count;
}

static Status decode(const OpenFile *file, ColumnSlice slice, Error *err) {
    const ParquetFooter *footer = &((const ParquetFile *)file->state)->footer;
    const RowGroup *group = &footer->groups[slice.unit];
    ParquetDecoder decoder = {.arena = slice.arena, .room = slice.room};
    Status st = ST_OK;
    for (size_t c = slice.first; !st && c < slice.end; c++) {
        st = parquet_decode(&decoder, file->source, &footer->columns[c], &group->chunks[c],
                            MIN(group->rows, slice.most_rows), &slice.out[c], err);
        if (st) error_prefix(err, "column %s", footer->columns[c].name);
    }
    codecs_free(&decoder.codecs);
    arena_free(&decoder.scratch);
    return st;
}

static const DirectFormat direct = {fits, count_groups, decode, .knows_rows = true};

const TabularFormat tabular_parquet = {.name = "parquet",
                                       .selector = &parquet_selector,
                                       .parameters =
                                           (const char *const[]){"binary_as_string", NULL},
                                       .uses_conditions = true,
                                       .configure = configure,
                                       .inspect = inspect,
                                       .describe = describe,
                                       .write_options = write_options,
                                       .scan = &scan,
                                       .direct = &direct};
