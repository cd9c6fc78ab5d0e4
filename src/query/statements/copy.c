/* COPY ... TO writes a scratch file with the writers of query/output, and then puts it in the
 * store.
 */
#include <inttypes.h>
#include <sodium.h>
#include <unistd.h>

#include "base/folder.h"
#include "catalog/external.h"
#include "query/output/output.h"
#include "query/statements/statements.h"

typedef struct {
    Query *query;
    const char *select, *path;
    const Writer *writer;
    json_t *options, *partitions;
    const char *unique; /* a file name that no other COPY takes */
    uint64_t rows;
} Copy;

/* `sql` is the engine's, or NULL for the statement's own query. */
static Status write_scratch(Copy *copy, const char *sql, const char *scratch, Error *err) {
    Query *query = copy->query;
    FileSink file;
    TRY(folder_make(query->lake->temporary, err));
    TRY(file_sink_open(scratch, NULL, &file, err));
    Output output = {copy->writer,           copy->options, query->lake->settings,
                     query->lake->temporary, &file.sink,    .access = &query->access};
    Status st = sql ? session_query(query->session, sql, &query->result, err)
                    : output_query(&output, query, copy->select, err);
    output.result = query->result;
    if (!st && sql) st = output_write(&output, err);
    result_close(query->result);
    query->result = NULL;
    copy->rows += output.rows;
    return file_sink_close(&file, st, err);
}

static Status write_file(Copy *copy, const char *path, Error *err) {
    Query *query = copy->query;
    const char *scratch =
        arena_printf(&query->arena, "%s/%s", query->lake->temporary, copy->unique);
    if (!scratch || !path) return error_nomem(err);
    TRY(write_scratch(copy, NULL, scratch, err));
    Status st = store_put(&query->access, scratch, path, true, err);
    unlink(scratch);
    return st ? error_wrap(err, st, "%s", path) : ST_OK;
}

static const char *partition_name(const Copy *copy, size_t index) {
    return string_text(json_array_get(json_array_get(copy->partitions, index), 0));
}

/* The rows go into a table of this session, sorted by their folder so that each is quick to find.
 */
static Status stage_partitions(Copy *copy, Error *err) {
    Buffer sql = {0}, names = {0};
    buffer_puts(&sql, "CREATE OR REPLACE TEMPORARY TABLE copied AS SELECT ''");
    for (size_t i = 0; i < json_array_size(copy->partitions); i++) {
        buffer_puts(&sql, " || ");
        buffer_quote(&sql, '\'', partition_name(copy, i));
        buffer_puts(&sql, " || '=' || coalesce(url_encode(");
        buffer_quote(&sql, '"', partition_name(copy, i));
        buffer_puts(&sql, "::VARCHAR), '__HIVE_DEFAULT_PARTITION__') || '/'");
        buffer_puts(&names, i ? ", " : "");
        buffer_quote(&names, '"', partition_name(copy, i));
    }
    buffer_printf(&sql, " AS pharos_folder, * EXCLUDE (%s) FROM (", buffer_text(&names));
    buffer_free(&names);
    Status st = query_translate(copy->query, copy->select, &sql, err);
    buffer_puts(&sql, ") ORDER BY 1, row_number() OVER ()");
    return write_rows(copy->query, &sql, st, NULL, err);
}

/* A part is its folder, and its first and last row. */
static Status write_part(Copy *copy, const json_t *part, size_t number, const char **file,
                         const char **name, Error *err) {
    Arena *arena = &copy->query->arena;
    const char *sql = arena_printf(
        arena, "SELECT * EXCLUDE pharos_folder FROM temp.copied WHERE rowid BETWEEN %s AND %s",
        string_text(json_array_get(part, 1)), string_text(json_array_get(part, 2)));
    *file = arena_printf(arena, "%s/%zu-%s", copy->query->lake->temporary, number, copy->unique);
    *name = arena_printf(arena, "%s%s", string_text(json_array_get(part, 0)), copy->unique);
    return sql && *file && *name ? write_scratch(copy, sql, *file, err) : error_nomem(err);
}

static Status write_partitions(Copy *copy, Error *err) {
    Query *query = copy->query;
    json_t *parts;
    TRY(stage_partitions(copy, err));
    TRY(session_execute(query->session,
                        "SELECT pharos_folder, min(rowid), max(rowid) FROM temp.copied "
                        "GROUP BY 1 ORDER BY 1",
                        NULL, 0, &parts, err));
    if (!query_keep(query, parts)) return error_nomem(err);
    size_t count = json_array_size(parts);
    const char **files = ARENA_NEW(&query->arena, const char *, count);
    const char **names = ARENA_NEW(&query->arena, const char *, count);
    if (!files || !names) return error_nomem(err);
    Status st = ST_OK;
    for (size_t i = 0; !st && i < count; i++)
        st = write_part(copy, json_array_get(parts, i), i, &files[i], &names[i], err);
    if (!st) st = store_put_all(&query->access, copy->path, files, names, count, err);
    for (size_t i = 0; i < count && files[i]; i++) unlink(files[i]);
    return st;
}

static Status choose_writer(Copy *copy, const char *kind, Error *err) {
    const char *key;
    json_t *value;
    TRY(kind ? writer_named(words_have("NC", kind) ? "netcdf" : kind, &copy->writer, err)
             : writer_of_path(copy->path, &copy->writer, err));
    json_object_foreach(copy->options, key, value) {
        if (strstr(key, "_columns") &&
            json_object_set_new(copy->options, key, option_list(string_text(value))))
            return error_nomem(err);
    }
    return writer_check_options(copy->writer, copy->options, err);
}

/* A path with no extension is a folder, to which a file is added. */
static Status run(Copy *copy, Error *err) {
    Arena *arena = &copy->query->arena;
    uint64_t random;
    randombytes_buf(&random, sizeof random);
    copy->unique = arena_printf(arena, "%016" PRIx64 ".%s", random, copy->writer->extensions[0]);
    if (!copy->unique) return error_nomem(err);
    if (copy->partitions) return write_partitions(copy, err);
    const char *slash = strrchr(copy->path, '/');
    bool is_file = strchr(slash ? slash : copy->path, '.');
    return write_file(
        copy, is_file ? copy->path : arena_printf(arena, "%s/%s", copy->path, copy->unique), err);
}

static const char *parse_source(Parser *parser) {
    if (!parser_accept(parser, "("))
        return arena_printf(&parser->query->arena, "SELECT * FROM %s", parser_text(parser, "TO"));
    const char *select = parser_query(parser);
    parser_expect(parser, ")");
    return select;
}

Status copy_to(Parser *parser, Error *err) {
    Copy copy = {.query = parser->query, .select = parse_source(parser)};
    const char *kind = NULL;
    parser_expect(parser, "TO");
    copy.path = parser_string(parser, "a path in single quotes");
    while (parser_peek(parser).kind != TOKEN_END) {
        if (!kind && parser_accept(parser, "STORED AS"))
            kind = parser_name(parser, "a file type");
        else if (!copy.partitions && parser_accept(parser, "PARTITIONED BY"))
            copy.partitions = parser_columns(parser);
        else if (!copy.options && parser_accept(parser, "OPTIONS"))
            copy.options = parser_options(parser);
        else
            parser_fail(parser, "STORED AS, PARTITIONED BY or OPTIONS, each once");
    }
    TRY(parser_finish(parser));
    if (!copy.select) return error_nomem(err);
    if (!*copy.path) return error_set(err, ST_INVALID, "COPY needs a path to write to");
    const char *dot = strrchr(copy.path, '.');
    const Packer *packer = packer_named(kind ? kind : dot ? dot + 1 : "");
    if (packer && copy.partitions)
        return error_set(err, ST_INVALID, "Atlas and BBF take no PARTITIONED BY");
    if (packer)
        return copy_to_bundle(copy.query, copy.select, packer, copy.path, copy.options, err);
    TRY(choose_writer(&copy, kind, err));
    TRY(run(&copy, err));
    return answer_count(copy.query, copy.rows, err);
}
