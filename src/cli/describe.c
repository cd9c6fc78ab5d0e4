/* pharos describe. All text from the file goes through the table writer, which makes it safe for a
 * terminal. */
#include "cli/describe.h"

#include <stdio.h>

static const char *const sections[] = {
    "SELECT name AS dimension, length, CASE WHEN on_grid THEN 'yes' ELSE 'no' END AS \"on the "
    "grid\""
    " FROM listed WHERE length IS NOT NULL",

    "SELECT name AS variable, coalesce(data_type, 'unreadable') AS type,"
    " replace(dimensions[2:-2], '''', '') AS dimensions, coalesce(units, '') AS units,"
    " coalesce(problem, long_name, '') AS description FROM listed WHERE length IS NULL",

    "SELECT CASE WHEN on_grid THEN 'chosen' ELSE 'other' END AS grid,"
    " 'FROM ' || reader || '(''' || replace(path, '''', '''''') || ''''"
    " || CASE WHEN on_grid THEN '' ELSE ', ' || dimensions END || ')' AS \"ask for it with\","
    " array_to_string(list(name ORDER BY name)[:4], ', ')"
    " || CASE WHEN count(*) > 4 THEN ' and ' || (count(*) - 4) || ' more' ELSE '' END AS variables"
    " FROM listed WHERE data_type IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2"};

static Status print_sections(Client *client, const char *path, Arena *arena, Error *err) {
    const Writer *table;
    TRY(writer_named("table", &table, err));
    const char *listed = arena_printf(
        arena, "WITH listed AS (SELECT *, %s AS path FROM list_variables(%s))", path, path);
    const char *probe = listed ? arena_printf(arena, "%s SELECT name FROM listed", listed) : NULL;
    const char *columns = arena_printf(arena, "DESCRIBE FROM %s", path);
    if (!probe || !columns) return error_nomem(err);
    json_t *rows;
    TRY(client_rows(client, probe, &rows, err));
    bool has_arrays = json_array_size(rows);
    json_decref(rows);
    if (!has_arrays) return client_print(client, columns, table, err);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        const char *sql = arena_printf(arena, "%s %s", listed, sections[i]);
        if (i) putchar('\n');
        TRY(sql ? client_print(client, sql, table, err) : error_nomem(err));
    }
    return ST_OK;
}

Status describe_print(Client *client, const char *path, Error *err) {
    Arena arena = {0};
    Buffer quoted = {0};
    buffer_quote(&quoted, '\'', path);
    Status st = buffer_status(&quoted, err);
    if (!st) st = print_sections(client, buffer_text(&quoted), &arena, err);
    buffer_free(&quoted);
    arena_free(&arena);
    return st;
}

int command_describe(const Arguments *arguments) {
    Client client;
    Error err;
    Status st = client_open(arguments, &client, &err);
    if (!st) st = describe_print(&client, arguments->operands[0], &err);
    client_close(&client);
    watch_deliver(&client.watch);
    return command_exit(st, &err);
}
