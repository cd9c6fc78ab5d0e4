#include "query/delegate.h"

#include "catalog/external.h"
#include "engine/token.h"

void reach_add_table(Query *query, Reach *reach, json_t *table) {
    if (!words_have("REMOTE", json_text(table, "file_type")) || json_count(table, "columns")) {
        reach->is_local = true;
        return;
    }
    if (!reach->tables) reach->tables = query_keep(query, json_object());
    reach->is_local |= json_object_set(reach->tables, json_text(table, "name"), table) != 0;
}

void reach_add_attached(Reach *reach, const json_t *catalog) {
    reach->is_local |= reach->attached && reach->attached != catalog;
    reach->attached = catalog;
    reach->attached_names++;
}

/* What the other server might cut into other tokens than we did could name what we never checked.
 */
static bool is_portable(Token token) {
    if (token.kind == TOKEN_STRING) {
        for (size_t i = 0; i + 1 < token.length; i++)
            if (token.start[i] == '\\' && token.start[i + 1] == '\'') return false;
        bool is_triple = token.length > 2 && token.start[1] == '\'' && token.start[2] == '\'';
        return *token.start == '\'' && !is_triple;
    }
    return token.kind == TOKEN_NAME
               ? *token.start == '"' && !memchr(token.start, '\\', token.length)
               : !strchr("#$\\`", *token.start);
}

static bool is_named(Token token, const json_t *catalog, Arena *arena) {
    const char *text =
        token.kind == TOKEN_WORD || token.kind == TOKEN_NAME ? token_text(token, arena) : NULL;
    return text && json_has(catalog, "name", text);
}

/* Appends the tokens without comments, and with `catalog.` taken off the tables' names. False
 * unless each such prefix is known to be a table's. */
static bool write_tokens(const Reach *reach, const char *at, Arena *arena, Buffer *sql) {
    size_t prefixes = 0;
    const char *end = at;
    for (Token token, before = {0}; (token = token_next(&at)).kind && !token_is(token, ";");
         before = token, end = at) {
        if (!is_portable(token)) return false;
        if (token.start > end && sql->size) buffer_puts(sql, " ");
        const char *ahead = at;
        if (!reach->attached || token_is(before, ".") || !token_is(token_next(&ahead), ".") ||
            !is_named(token, reach->attached, arena)) {
            buffer_append(sql, token.start, token.length);
            continue;
        }
        prefixes++;
        const char *rest = ahead;
        token_next(&ahead);
        if (token_is(token_next(&ahead), "."))
            at = rest;
        else
            buffer_puts(sql, "public");
    }
    return prefixes == reach->attached_names;
}

/* The table's name is what follows the host. */
static const char *path_of(const Remote *remote) {
    const char *scheme = strstr(remote->location, "://");
    const char *slash = strchr(scheme ? scheme + strlen("://") : remote->location, '/');
    return slash ? slash + 1 : strchr(remote->location, '\0');
}

static bool is_same_login(const Remote *a, const Remote *b) {
    size_t length = (size_t)(path_of(a) - a->location);
    return !strncmp(a->location, b->location, length) && json_equal(a->options, b->options);
}

/* Each table gets its local name from a CTE. With its schema, a remote name cannot mean one of
 * them. *first is left without a name if the tables are not all behind one login. */
static Status write_aliases(Query *query, const Reach *reach, Remote *first, Buffer *sql,
                            Error *err) {
    const char *name;
    json_t *table;
    json_object_foreach(reach->tables, name, table) {
        Remote remote;
        TRY(remotes_describe(query, table, &remote, err));
        if (!first->name) *first = remote;
        if (!is_same_login(first, &remote)) {
            first->name = NULL;
            break;
        }
        buffer_puts(sql, sql->size ? ", " : "WITH ");
        buffer_quote(sql, '"', name);
        buffer_puts(sql, strchr(path_of(&remote), '.') ? " AS (SELECT * FROM "
                                                       : " AS (SELECT * FROM public.");
        flight_write_name(path_of(&remote), sql);
        buffer_puts(sql, ")");
    }
    return ST_OK;
}

/* Leaves out->from NULL if the statement cannot be sent. */
static Status compose(Query *query, const Reach *reach, const char *sql, Remote *out, Error *err) {
    Buffer text = {0};
    Status st = reach->attached ? remotes_describe(query, reach->attached, out, err)
                                : write_aliases(query, reach, out, &text, err);
    const char *rest = sql;
    if (text.size) {
        bool has_with = token_is(token_next(&rest), "with");
        buffer_puts(&text, has_with ? "," : " ");
        if (has_with) sql = rest;
    }
    if (!st && out->name && write_tokens(reach, sql, &query->arena, &text) && !text.failed)
        out->from = arena_strdup(&query->arena, buffer_text(&text));
    out->is_statement = true;
    buffer_free(&text);
    return st;
}

/* The engine would rename the second of two equal names. */
static bool has_distinct_names(const ForeignTable *table) {
    Map seen = {0};
    for (size_t i = 0; i < table->column_count; i++) {
        const char *name = table->columns[i].field.schema.name;
        if (*name) map_put(&seen, NULL, name, strlen(name));
    }
    bool are_distinct = seen.count && seen.count == table->column_count;
    map_free(&seen);
    return are_distinct;
}

Status delegate_query(Query *query, const Reach *reach, const char *sql, Buffer *out, Error *err) {
    /* A name that is a CTE's here could be a table's there, where case counts. */
    bool may_escape = reach->has_ctes && query->caller.kind == CALLER_READER;
    if (reach->is_local || !reach->attached == !reach->tables || may_escape ||
        !query->lake->settings->enable_pruning)
        return ST_OK;
    Remote *remote = ARENA_NEW(&query->arena, Remote, 1);
    if (!remote) return error_nomem(err);
    TRY(compose(query, reach, sql, remote, err));
    if (!remote->from) return ST_OK;
    ForeignTable *table;
    Status st = flight_open(remote, &table, err);
    if (st) return st == ST_INVALID ? ST_OK : st;
    if (!has_distinct_names(table)) {
        table->driver->close(table);
        return ST_OK;
    }
    remotes_delegate(query, remote, table);
    buffer_puts(out, "SELECT *");
    external_write_foreign(out, json_object());
    return buffer_status(out, err);
}
