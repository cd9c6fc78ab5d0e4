/* Making, refreshing and dropping tables of every kind. */
#include "base/json.h"
#include "query/describe.h"
#include "query/dialect/dialect.h"
#include "query/remotes.h"
#include "query/statements/statements.h"

/* A misspelt name would be a column of NULLs. */
static Status check_partitions(Query *query, const json_t *table, Error *err) {
    EntryList files = {0};
    size_t count = json_member(table, "listing") ? 0 : json_count(table, "partitions");
    if (count)
        TRY(store_glob(&query->access, json_text(table, "location"), NULL, &query->arena, &files,
                       err));
    for (size_t p = 0; p < count; p++) {
        const char *key =
            arena_printf(&query->arena, "%s=", string_text(json_item(table, "partitions", p)));
        if (!key) return error_nomem(err);
        size_t f = 0;
        while (f < files.count && !strstr(files.items[f].path, key)) f++;
        if (f == files.count)
            return error_set(err, ST_INVALID, "PARTITIONED BY: no file lies in a folder %s...",
                             key);
    }
    return ST_OK;
}

Status table_try(Query *query, json_t *table, Error *err) {
    Buffer sql = {0}, translated = {0};
    json_t *columns;
    query->defining = table;
    Status st = table_query(table, &sql, err);
    if (!st) st = translate_query(query, buffer_text(&sql), &translated, NULL, err);
    if (!st) st = query_columns(query, buffer_text(&translated), &columns, err);
    if (!st) st = check_partitions(query, table, err);
    query->defining = NULL;
    buffer_free(&sql);
    buffer_free(&translated);
    return st;
}

static Status drop_rows(Query *query, const json_t *table, Error *err) {
    if (!table_is_stored(table)) return ST_OK;
    Buffer sql = {0};
    write_table_name(&sql, "DROP TABLE ", json_text(table, "name"));
    return write_rows(query, &sql, ST_OK, NULL, err);
}

/* Its rows exist nowhere else, so a statement about another kind of table may not take them. */
static Status spare_managed(const json_t *table, Error *err) {
    if (!json_has(table, "kind", "managed")) return ST_OK;
    return error_set(err, ST_INVALID,
                     "'%s' is a managed table; DROP TABLE deletes it with its rows",
                     json_text(table, "name"));
}

/* The empty table of the first start gives way to any other. */
static Status find_rival(Query *query, const char *name, PutMode mode, json_t **out, Error *err) {
    if (strpbrk(name, "/*."))
        return error_set(err, ST_INVALID, "a table's name may not hold / * or . as '%s' does",
                         name);
    TRY(query_record(query, RECORD_TABLE, name, out, err));
    if (json_has(*out, "kind", "empty")) *out = NULL;
    return *out && mode == PUT_NEW ? record_exists(RECORD_TABLE, name, err) : ST_OK;
}

/* Files may have such columns, but a stored table would take one for the other. */
static Status check_storable(Query *query, const char *select, Error *err) {
    json_t *columns, *names = query_keep(query, json_array());
    TRY(query_columns(query, select, &columns, err));
    for (size_t i = 0; i < json_array_size(columns); i++)
        if (json_array_append(names, json_member(json_array_get(columns, i), "column_name")))
            return error_nomem(err);
    return check_names_differ(names, err);
}

/* Fills a materialized view or a table from its query, and notes what that read. */
static Status fill(Query *query, json_t *table, const char *select, uint64_t *count, Error *err) {
    Buffer sql = {0};
    Reads reads = {0};
    write_table_name(&sql, "CREATE OR REPLACE TABLE ", json_text(table, "name"));
    buffer_puts(&sql, " AS ");
    size_t head = sql.size;
    query->defining = table;
    Status st = translate_query(query, select, &sql, &reads, err);
    query->defining = NULL;
    if (!st) st = check_storable(query, buffer_text(&sql) + head, err);
    TRY(write_rows(query, &sql, st, count, err));
    if (!json_has(table, "kind", "materialized")) return ST_OK;
    bool failed = json_object_set(table, "reads_tables", reads.tables) ||
                  json_object_set(table, "reads_paths", reads.paths);
    return failed ? error_nomem(err) : ST_OK;
}

static Status declare(Query *query, const json_t *table, const json_t *columns, Error *err) {
    Buffer sql = {0};
    write_table_name(&sql, "CREATE OR REPLACE TABLE ", json_text(table, "name"));
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const char *name = string_text(json_array_get(json_array_get(columns, i), 0));
        const char *rest = string_text(json_array_get(json_array_get(columns, i), 1));
        buffer_puts(&sql, i ? ", " : " (");
        if (*rest == '(' || words_have("PRIMARY CONSTRAINT", name))
            buffer_puts(&sql, name);
        else
            buffer_quote(&sql, '"', name);
        buffer_puts(&sql, " ");
        dialect_respell(rest, &sql);
    }
    buffer_puts(&sql, ")");
    return write_rows(query, &sql, ST_OK, NULL, err);
}

/* The engine ignores case, and would put one table's rows in the place of the other's. */
static Status check_case(Query *query, const char *name, Error *err) {
    json_t *tables;
    TRY(query_records(query, RECORD_TABLE, &tables, err));
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        const char *other = json_text(table, "name");
        if (table_is_stored(table) && !strcasecmp(other, name) && strcmp(other, name) != 0)
            return error_set(err, ST_EXISTS, "'%s' differs only by case from table '%s'", name,
                             other);
    }
    return ST_OK;
}

typedef struct {
    json_t *table;
    const char *select; /* the query that fills it, or NULL */
    json_t *columns;    /* or those of an empty table */
    uint64_t count;
} Creation;

/* The slow part comes first, so that it holds no other statement back. */
static Status create_in(Query *query, Change *change, Creation *creation, const json_t *rival,
                        Error *err) {
    json_t *table = creation->table, *now;
    const char *name = json_text(table, "name");
    if (creation->select) TRY(fill(query, table, creation->select, &creation->count, err));
    if (creation->columns) TRY(declare(query, table, creation->columns, err));
    change_lock(change);
    TRY(find_rival(query, name, PUT_ANYWAY, &now, err));
    if (now != rival)
        return error_set(err, ST_EXISTS, "table '%s' was changed by another statement", name);
    TRY(table_is_stored(table) ? check_case(query, name, err) : drop_rows(query, rival, err));
    return change_put(change, RECORD_TABLE, name, table, err);
}

/* Takes creation->table. */
static Status create(Query *query, Creation *creation, PutMode mode, Error *err) {
    json_t *rival;
    if (!query_keep(query, creation->table)) return error_nomem(err);
    TRY(find_rival(query, json_text(creation->table, "name"), mode, &rival, err));
    if (rival && mode == PUT_IF_ABSENT) return ST_OK;
    if (!json_has(creation->table, "kind", "managed")) TRY(spare_managed(rival, err));
    TRY(remotes_seal(query, creation->table, err));
    if (!table_is_stored(creation->table)) TRY(table_try(query, creation->table, err));
    Change change;
    TRY(query_change(query, &change, err));
    return change_end(&change, create_in(query, &change, creation, rival, err), err);
}

/* Keeps a column's name and type. One with no type is left to the files. */
static bool add_column(json_t *table, json_t *column) {
    const char *type = string_text(json_array_get(column, 1)), *at = type;
    for (Token token; (token = token_next(&at)).kind != TOKEN_END;)
        if (token_is(token, "not") || token_is(token, "null")) {
            at = token.start;
            break;
        }
    return at == type || !json_array_append_new(json_object_get(table, "columns"),
                                                json_pack("[O,s%]", json_array_get(column, 0), type,
                                                          (size_t)(at - type)));
}

static bool add_columns(json_t *table, json_t *columns, bool are_partitions) {
    for (size_t i = 0; i < json_array_size(columns); i++) {
        json_t *column = json_array_get(columns, i);
        if (!add_column(table, column) ||
            (are_partitions &&
             json_array_append(json_object_get(table, "partitions"), json_array_get(column, 0))))
            return false;
    }
    return true;
}

Status create_external_table(Parser *parser, Error *err) {
    PutMode mode = put_mode(parser);
    const char *name = parser_table(parser), *type = NULL, *location = NULL;
    json_t *columns = token_is(parser_peek(parser), "(") ? parser_columns(parser) : NULL;
    json_t *partitions = NULL, *options = NULL;
    while (parser_peek(parser).kind != TOKEN_END) {
        if (!type && parser_accept(parser, "STORED AS"))
            type = parser_name(parser, "a file type");
        else if (!location && parser_accept(parser, "LOCATION"))
            location = parser_string(parser, "a path in single quotes");
        else if (!partitions && parser_accept(parser, "PARTITIONED BY"))
            partitions = parser_columns(parser);
        else if (!options && parser_accept(parser, "OPTIONS"))
            options = parser_options(parser);
        else
            parser_fail(parser, "STORED AS, LOCATION, PARTITIONED BY or OPTIONS, each once");
    }
    if (!type || !location) parser_fail(parser, type ? "LOCATION" : "STORED AS");
    TRY(parser_finish(parser));
    json_t *table =
        json_pack("{s:s,s:s,s:s,s:s,s:O*,s:[],s:[]}", "name", name, "kind", "external", "file_type",
                  type, "location", location, "options", options, "partitions", "columns");
    if (!add_columns(table, columns, false) || !add_columns(table, partitions, true)) {
        json_decref(table);
        return error_nomem(err);
    }
    return create(parser->query, &(Creation){.table = table}, mode, err);
}

/* `v (a, b) AS q` is `v AS SELECT * FROM (q) AS v(a, b)`. */
static const char *parse_view_query(Parser *parser) {
    bool has_names = parser_accept(parser, "(");
    const char *names = has_names ? parser_text(parser, "") : NULL;
    parser_expect(parser, has_names ? ") AS" : "AS");
    const char *sql = parser_query(parser);
    return names
               ? arena_printf(&parser->query->arena, "SELECT * FROM (%s) AS named(%s)", sql, names)
               : sql;
}

static Status create_from_query(Parser *parser, bool is_materialized, Error *err) {
    PutMode mode = put_mode(parser);
    const char *name = parser_table(parser), *sql = parse_view_query(parser);
    TRY(parser_finish(parser));
    Creation creation = {json_pack("{s:s,s:s,s:s}", "name", name, "kind",
                                   is_materialized ? "materialized" : "view", "sql", sql),
                         .select = is_materialized ? sql : NULL};
    return create(parser->query, &creation, mode, err);
}

Status create_view(Parser *parser, Error *err) {
    return create_from_query(parser, false, err);
}

Status create_materialized_view(Parser *parser, Error *err) {
    return create_from_query(parser, true, err);
}

Status create_table(Parser *parser, Error *err) {
    PutMode mode = put_mode(parser);
    const char *name = parser_table(parser);
    Creation creation = {0};
    if (parser_accept(parser, "AS"))
        creation.select = parser_query(parser);
    else
        creation.columns = parser_columns(parser);
    TRY(parser_finish(parser));
    creation.table = json_pack("{s:s,s:s,s:{}}", "name", name, "kind", "managed", "indexes");
    TRY(create(parser->query, &creation, mode, err));
    return creation.select ? answer_count(parser->query, creation.count, err) : ST_OK;
}

typedef struct {
    const char *name;
    bool must_exist, is_view;
} Drop;

static Status drop_in(Query *query, Change *change, Drop drop, Error *err) {
    json_t *table;
    change_lock(change);
    TRY(query_record(query, RECORD_TABLE, drop.name, &table, err));
    if (!table) return drop.must_exist ? record_missing(RECORD_TABLE, drop.name, err) : ST_OK;
    if (drop.is_view) TRY(spare_managed(table, err));
    TRY(drop_rows(query, table, err));
    return change_put(change, RECORD_TABLE, drop.name, NULL, err);
}

static Status drop_named(Parser *parser, bool is_view, Error *err) {
    Drop drop = {.must_exist = !parser_accept(parser, "IF EXISTS"), .is_view = is_view};
    drop.name = parser_table(parser);
    TRY(parser_finish(parser));
    Change change;
    TRY(query_change(parser->query, &change, err));
    return change_end(&change, drop_in(parser->query, &change, drop, err), err);
}

Status drop_table(Parser *parser, Error *err) {
    return drop_named(parser, false, err);
}

Status drop_view(Parser *parser, Error *err) {
    return drop_named(parser, true, err);
}

Status refresh_table(Parser *parser, Error *err) {
    Query *query = parser->query;
    if (!parser_accept(parser, "TABLE")) parser_accept(parser, "MATERIALIZED VIEW");
    const char *name = parser_table(parser);
    TRY(parser_finish(parser));
    json_t *table;
    TRY(query_record(query, RECORD_TABLE, name, &table, err));
    if (!table) return record_missing(RECORD_TABLE, name, err);
    if (json_object_get(table, "listing")) return crawled_table_refresh(query, table, err);
    if (json_has(table, "kind", "external")) return table_try(query, table, err);
    if (!json_has(table, "kind", "materialized"))
        return error_set(
            err, ST_INVALID,
            "'%s' is not a materialized view or an external table, so it cannot be refreshed",
            name);
    Creation creation = {json_shallow(table), .select = json_text(table, "sql")};
    Change change;
    if (!query_keep(query, creation.table)) return error_nomem(err);
    TRY(query_change(query, &change, err));
    return change_end(&change, create_in(query, &change, &creation, table, err), err);
}
