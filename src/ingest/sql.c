/* sql DBMS [option = value [and ...]] "SELECT ..." */
#include "ingest/sql.h"

#include <stdlib.h>

/* The whole result is in memory, as a tree. */
enum { MOST_RESULT_BYTES = 32 << 20, MOST_REMOTE_ROWS = 500000 };
#define TOO_LARGE "the result is too large for this command; add a LIMIT, or use /api/query"

typedef struct {
    Sink sink;
    Buffer text;
} Collector;

static Status collect(Sink *sink, Buffer *bytes, Error *err) {
    Buffer *text = &((Collector *)sink)->text;
    buffer_append(text, bytes->data, bytes->size);
    return text->size > MOST_RESULT_BYTES ? error_set(err, ST_LIMIT, TOO_LARGE)
                                          : buffer_status(text, err);
}

/* A number that jansson cannot hold stays as its digits. */
static json_t *cell_of_value(Value value) {
    bool is_string = value.kind == VALUE_STRING || value.kind == VALUE_ESCAPED;
    json_t *cell = json_loadb(value.text.at - is_string, value.text.size + 2 * is_string,
                              JSON_DECODE_ANY, NULL);
    return cell ? cell : json_stringn(value.text.at, value.text.size);
}

static Status read_result(Sql *sql, const ArrowSchema *schema, Span text, json_t *rows,
                          Error *err) {
    json_t *row = json_array();
    for (int64_t c = 0; c < schema->n_children; c++)
        reply_add(sql->command, row, json_string(schema->children[c]->name));
    reply_add(sql->command, rows, row);
    Scanner scanner = scanner_over(text);
    while (scanner_next_row(&scanner)) {
        Value value;
        row = json_array();
        for (bool is_first = true; scanner_next_member(&scanner, is_first, &(Span){0}, &value);
             is_first = false)
            reply_add(sql->command, row, cell_of_value(value));
        reply_add(sql->command, rows, row);
    }
    return scanner_status(&scanner, err);
}

static Status execute_embedded(Sql *sql, const char *text, json_t **rows, Error *err) {
    Lake *lake = sql->command->ingest->lake;
    Collector collector = {.sink.write = collect};
    Output output = {
        .settings = lake->settings, .temporary = lake->temporary, .sink = &collector.sink};
    Status st = writer_named("jsonl", &output.writer, err);
    if (!st) st = output_query(&output, sql->query, text, err);
    if (!st)
        st = read_result(sql, result_schema(output.result), buffer_span(&collector.text),
                         *rows = command_keep(sql->command, json_array()), err);
    buffer_free(&collector.text);
    return st;
}

/* No rule of ours reaches into SQL that another system runs, so it is for the super-user alone. */
static Status execute_remotely(Sql *sql, const char *text, json_t **rows, Error *err) {
    Link *link;
    TRY(query_require_admin(sql->query, "a query to PostgreSQL or SQLite", err));
    TRY(streams_load(sql->command->ingest, sql->database, err));
    TRY(link_borrow(sql->store, ".", &link, err));
    Status st = link_run(link, NULL, err,
                         sql->store->driver == &driver_postgres ? "BEGIN READ ONLY" : "BEGIN");
    *rows = NULL;
    if (!st)
        st = link_run(link, rows, err, "SELECT * FROM (%s) AS selected LIMIT %d", text,
                      MOST_REMOTE_ROWS + 1);
    if (!command_keep(sql->command, *rows) && !st) st = error_nomem(err);
    if (!st && json_array_size(*rows) > MOST_REMOTE_ROWS + 1)
        st = error_set(err, ST_LIMIT, TOO_LARGE);
    return link_return(link, link_end_plainly(link, st, err));
}

Status sql_execute(Sql *sql, const char *text, json_t **rows, Error *err) {
    return (sql->store->driver == &driver_embedded ? execute_embedded
                                                   : execute_remotely)(sql, text, rows, err);
}

static void write_object(Buffer *out, const json_t *rows, size_t row) {
    const json_t *names = json_array_get(rows, 0);
    for (size_t c = 0; c < json_array_size(names); c++) {
        buffer_puts(out, c ? "," : "{");
        json_write(out, json_array_get(names, c));
        buffer_puts(out, ":");
        json_write(out, json_array_get(json_array_get(rows, row), c));
    }
    buffer_puts(out, "}");
}

static Status write_result(Command *command, json_t *rows, const char *format, bool has_statistics,
                           int64_t micros, Error *err) {
    Buffer *out = command->out;
    size_t count = json_array_size(rows) - 1;
    bool is_table = !strcasecmp(format, "table"), is_whole = !strcasecmp(format, "json"),
         is_list = !strcasecmp(format, "json:list");
    if (is_table) TRY(reply_grid(command, rows, false, err));
    buffer_puts(out, is_list ? "[" : !is_whole ? "" : count ? "{\"Query\":[" : "{");
    for (size_t r = 1; !is_table && r <= count; r++) {
        write_object(out, rows, r);
        buffer_puts(out, !is_list && !is_whole ? "\n" : r < count ? ",\n" : "");
    }
    buffer_puts(out, is_list ? "]\n" : !is_whole || !count ? "" : has_statistics ? "],\n" : "]");
    if (has_statistics)
        buffer_printf(out, "%s\"Statistics\":[{\"Count\":%zu,\"Time\":\"%s\",\"Nodes\":1}]",
                      is_whole ? "" : "{", count,
                      string_text(command_keep(command, json_duration(micros, false))));
    buffer_puts(out, has_statistics || is_whole ? "}\n" : "");
    return buffer_status(out, err);
}

static Status read_includes(Sql *sql, const char *list, Error *err) {
    Command *command = sql->command;
    json_t *tables = command_keep(command, json_object());
    TRY_IN(parse_tables(list, tables, &command->arena, err), err, "include");
    for (void *at = json_object_iter(tables); at; at = json_object_iter_next(tables, at)) {
        const char *name = json_object_iter_key(at), *dot = strchr(name, '.');
        if (!dot || sql->store->driver != &driver_embedded ||
            current_store(command->ingest, name) != sql->store)
            return error_set(err, ST_UNSUPPORTED,
                             "include names tables of the embedded store, and no others");
        if (!(sql->includes = arena_printf(&command->arena,
                                           "%s UNION ALL BY NAME SELECT * FROM \"%.*s\".\"%s\"",
                                           sql->includes, (int)(dot - name), name, dot + 1)))
            return error_nomem(err);
    }
    return ST_OK;
}

static Status read_command(Sql *sql, Error *err) {
    Command *command = sql->command;
    const char *subject = command->subject, *options = subject + strcspn(subject, " "),
               *select = strcasestr(options, "select");
    if (!select) return error_set(err, ST_INVALID, "expected sql DBMS [OPTIONS] \"SELECT ...\"");
    Span before = span_trim((Span){options, (size_t)(select - options)}), text = span_of(select);
    bool is_quoted =
        before.size && before.at[before.size - 1] == '"' && text.at[text.size - 1] == '"';
    char *database = arena_alloc(&command->arena, LONGEST_NAME + 1, 1);
    const char *listed = arena_strndup(&command->arena, before.at, before.size - is_quoted);
    if (!database || !listed ||
        !(sql->given = arena_strndup(&command->arena, text.at, text.size - is_quoted)))
        return error_nomem(err);
    TRY(name_normalize((Span){subject, (size_t)(options - subject)}, database, err));
    TRY(options_parse(command, listed, &command->options, err));
    options_check(command, command->options, "format stat timezone include");
    sql->database = database;
    sql->store = current_store(command->ingest, database);
    sql->zone = option_text(command, command->options, "timezone", "utc");
    return read_includes(sql, option_text(command, command->options, "include", ""), err);
}

static Status answer(Sql *sql, Error *err) {
    Command *command = sql->command;
    TRY(read_command(sql, err));
    const char *format = option_text(command, command->options, "format", "json");
    if (!words_have("json json:list json:output table", format))
        option_fail(command, "format", "json, json:list, json:output or table");
    bool has_statistics = option_switch(command, command->options, "stat", true);
    TRY(command->status);
    json_t *rows = NULL;
    int64_t began = micros_now();
    Status st = sql_rewrite(sql, err);
    if (!st) st = sql_execute(sql, sql->rewritten, &rows, err);
    if (!st) st = casts_apply(sql, rows, err);
    profile_query(sql, st, st ? 0 : json_array_size(rows) - 1, micros_now() - began);
    return st ? st : write_result(command, rows, format, has_statistics, micros_now() - began, err);
}

Status run_sql(Command *command, Error *err) {
    Sql sql = {command, .includes = "", .rewritten = "",
               .casts = command_keep(command, json_array())};
    TRY(command_open_query(command, &sql.query, err));
    return answer(&sql, err);
}
