/* Finds what each name in FROM stands for, and puts that in its place. The engine is never left to
 * resolve a name other than a CTE's, so its own views and replacement scans are out of reach. */
#include <ctype.h>

#include "base/map.h"
#include "catalog/external.h"
#include "engine/datasets.h"
#include "query/delegate.h"
#include "query/describe.h"
#include "query/dialect/dialect.h"
#include "query/permit.h"
#include "query/system.h"

enum { MAX_VIEW_DEPTH = 32, MAX_TABLES = 4096 };

/* The CTEs that a name may mean. */
typedef struct Scope {
    const char *name;
    const json_t *entries; /* or the first `count` of a WITH clause */
    size_t count;
    const struct Scope *outer;
} Scope;

typedef struct {
    Query *query;
    Edits edits;
    Reads reads;
    Reach reach;
    bool may_delegate;
    const json_t *outermost; /* query */
    const char *text;        /* that the current tree was parsed from */
    const char *through;     /* the table that the caller named, while inside it */
    size_t depth;            /* of tables within tables */
    json_t *own_calls;       /* the caller's table functions over paths */
    json_t *described;       /* DESCRIBE and SUMMARIZE, innermost first */
    bool lends_files, lends_urls;
    Error *err;
} Translation;

static Status resolve(Translation *t, json_t *node, const Scope *scope);

static bool in_scope(const Scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        if (scope->name && !strcasecmp(scope->name, name)) return true;
        for (size_t i = 0; i < scope->count; i++)
            if (!strcasecmp(json_text(json_array_get(scope->entries, i), "key"), name)) return true;
    }
    return false;
}

/* Keeps the source's alias, column names and sample. Takes `content`. */
static void become(Translation *t, json_t *source, const char *type, const char *key,
                   json_t *content) {
    node_set(&t->edits, source, "type", json_string(type));
    node_set(&t->edits, source, key, content);
}

/* Parses SQL in the engine's dialect into the place of a source, and frees the buffer. */
static Status become_engine_query(Translation *t, json_t *source, Buffer *sql, Status made) {
    json_t *tree = NULL;
    if (!made) made = buffer_status(sql, t->err);
    if (!made) made = session_parse(t->query->session, buffer_text(sql), &tree, t->err);
    if (!made) become(t, source, "SUBQUERY", "subquery", tree);
    buffer_free(sql);
    return made;
}

/* `text` receives SQL that is good to run if nothing has changed. */
static Status parse_and_resolve(Translation *t, const char *sql, Buffer *text, json_t **out) {
    TRY(dialect_parse(t->query->session, sql, text, &t->edits, out, t->err));
    if (!query_keep(t->query, *out)) return error_nomem(t->err);
    if (!t->outermost) t->outermost = json_member(*out, "node");
    const char *outer = t->text;
    t->text = buffer_text(text);
    Status st = resolve(t, *out, NULL);
    t->text = outer;
    return st;
}

char *table_in_schema(Arena *arena, const char *schema, const char *name) {
    char *whole = arena_printf(arena, "%s.%s", schema, name);
    for (char *at = whole; at && *at; at++) *at = (char)tolower((unsigned char)*at);
    return whole;
}

Status check_names_differ(const json_t *names, Error *err) {
    Arena arena = {0};
    Map spellings = {0};
    Status st = ST_OK;
    for (size_t i = 0; !st && i < json_array_size(names); i++) {
        const char *name = string_text(json_array_get(names, i));
        char *folded = arena_strdup(&arena, name);
        if (folded) name_fold(folded, strlen(folded), folded);
        MapSlot *slot = folded ? map_put(&spellings, NULL, folded, strlen(folded)) : NULL;
        if (!slot)
            st = error_nomem(err);
        else if (slot->value && strcmp(slot->value, name) != 0)
            st = error_set(
                err, ST_INVALID,
                "the columns \"%s\" and \"%s\" differ only by case; give one another name with AS",
                (char *)slot->value, name);
        else
            slot->value = (void *)name;
    }
    map_free(&spellings);
    arena_free(&arena);
    return st;
}

bool table_is_stored(const json_t *table) {
    return words_have("managed materialized", json_text(table, "kind"));
}

Status table_query(json_t *table, Buffer *out, Error *err) {
    if (json_has(table, "kind", "external")) return external_query(table, out, err);
    if (table_is_stored(table)) {
        buffer_puts(out, "SELECT * FROM beacon.public.");
        buffer_quote(out, '"', json_text(table, "name"));
    } else if (json_has(table, "kind", "empty")) {
        buffer_puts(out, "SELECT NULL::BOOLEAN AS empty WHERE false");
    } else {
        buffer_puts(out, json_text(table, "sql"));
    }
    return buffer_status(out, err);
}

static Status expand(Translation *t, json_t *source, json_t *table) {
    if (table_is_stored(table)) {
        node_set(&t->edits, source, "catalog_name", json_string("beacon"));
        node_set(&t->edits, source, "schema_name", json_string("public"));
        node_set(&t->edits, source, "table_name", json_string(json_text(table, "name")));
        return ST_OK;
    }
    if (t->depth == MAX_VIEW_DEPTH || json_array_size(t->reads.tables) > MAX_TABLES)
        return error_set(t->err, ST_LIMIT, "views nest more than %d deep or name over %d tables",
                         MAX_VIEW_DEPTH, MAX_TABLES);
    Buffer sql = {0}, text = {0};
    json_t *tree;
    if (!t->depth++) t->through = json_text(table, "name");
    Status st = table_query(table, &sql, t->err);
    if (!st) st = parse_and_resolve(t, buffer_text(&sql), &text, &tree);
    if (!st) become(t, source, "SUBQUERY", "subquery", json_incref(tree));
    if (!--t->depth) t->through = NULL;
    buffer_free(&sql);
    buffer_free(&text);
    return st;
}

/* A grant on a view is enough for what it reads, but a deny holds at any depth. */
static Status resolve_table(Translation *t, json_t *source, const char *name) {
    Query *query = t->query;
    bool is_denied = rules_deny_table(&query->rules, name) ||
                     (!t->through && !rules_grant_table(&query->rules, name));
    json_t *table = NULL;
    if (!is_denied) TRY(lake_load_pending(query->lake, name, t->err));
    if (!is_denied) TRY(query_record(query, RECORD_TABLE, name, &table, t->err));
    if (table) TRY(permit_denies_sources(query, table, &is_denied, t->err));
    if (is_denied)
        return error_set(t->err, ST_NOT_FOUND, "permission denied: you may not read table '%s'",
                         t->through ? t->through : name);
    if (!table) return record_missing(RECORD_TABLE, name, t->err);
    if (json_has(query->defining, "name", name) && json_has(query->defining, "kind", "view"))
        return error_set(t->err, ST_INVALID, "view '%s' would read itself", name);
    json_t *made_from = json_object_get(table, "reads_tables");
    if (json_array_append_new(t->reads.tables, json_string(name)) ||
        (made_from && (json_array_extend(t->reads.tables, made_from) ||
                       json_array_extend(t->reads.paths, json_object_get(table, "reads_paths")))))
        return error_nomem(t->err);
    reach_add_table(query, &t->reach, table);
    return expand(t, source, table);
}

/* The login to the other server may be its super-user's, whose tables a reader may not see. */
static Status resolve_attached(Translation *t, json_t *source, const json_t *catalog,
                               const char *schema, const char *name) {
    Query *query = t->query;
    const char *whole =
        arena_printf(&query->arena, "%s.%s.%s", json_text(catalog, "name"), schema, name);
    if (!whole) return error_nomem(t->err);
    bool is_granted =
        rules_grant_table(&query->rules, whole) &&
        (query->caller.kind != CALLER_READER || !words_have("system information_schema", schema));
    if (rules_deny_table(&query->rules, whole) || (!t->through && !is_granted))
        return error_set(t->err, ST_NOT_FOUND, "permission denied: you may not read table '%s'",
                         t->through ? t->through : whole);
    reach_add_attached(&t->reach, catalog);
    Buffer from = {0}, sql = {0};
    buffer_quote(&from, '"', schema);
    buffer_puts(&from, ".");
    buffer_quote(&from, '"', name);
    buffer_puts(&sql, "SELECT *");
    external_write_foreign(&sql, json_pack("{s:s,s:s}", "catalog", json_text(catalog, "name"),
                                           "from", buffer_text(&from)));
    buffer_free(&from);
    return become_engine_query(t, source, &sql, ST_OK);
}

static Status resolve_call(Translation *t, json_t *call) {
    t->reach.is_local |= !t->through;
    if (!t->through) TRY(permit_table_function(t->query, call, t->err));
    if (!call_takes_paths(call)) return ST_OK;
    size_t known = json_array_size(t->reads.paths);
    call_paths(call, t->reads.paths);
    if (!t->through) return json_array_append(t->own_calls, call) ? error_nomem(t->err) : ST_OK;
    t->lends_files = true;
    for (; known < json_array_size(t->reads.paths); known++)
        t->lends_urls |= strstr(string_text(json_array_get(t->reads.paths, known)), "://") != NULL;
    return ST_OK;
}

static Status resolve_path(Translation *t, json_t *source, const char *path) {
    Query *query = t->query;
    Access everything = {.store = query->lake->store, .may_name_urls = true};
    const char *reader;
    TRY(dataset_reader(t->through ? &everything : &query->access, path, &query->arena, &reader,
                       t->err));
    if (!reader)
        return error_set(t->err, ST_NOT_FOUND, "'%s' names no table, and no file of a known format",
                         path);
    become(t, source, "TABLE_FUNCTION", "function", node_call(reader, NODES(node_text(path))));
    return resolve_call(t, json_object_get(source, "function"));
}

static Status resolve_name(Translation *t, json_t *source, const Scope *scope) {
    const char *name = json_text(source, "table_name"), *schema = json_text(source, "schema_name");
    const char *catalog = json_text(source, "catalog_name");
    size_t at = (size_t)json_integer_value(json_object_get(source, "query_location"));
    if (json_is_object(json_object_get(source, "at_clause")))
        return error_set(t->err, ST_UNSUPPORTED, "AT (...) is not supported");
    if (!*schema && !*catalog && in_scope(scope, name)) {
        t->reach.has_ctes = true;
        return ST_OK;
    }
    if (!*schema && (strpbrk(name, "/*.") || (strnlen(t->text, at) == at && t->text[at] == '\'')))
        return resolve_path(t, source, name);
    if (!*json_text(source, "alias")) node_set(&t->edits, source, "alias", json_string(name));
    json_t *attached = NULL;
    if (*schema)
        TRY(query_record(t->query, RECORD_ATTACHED, *catalog ? catalog : schema, &attached,
                         t->err));
    if (attached) return resolve_attached(t, source, attached, *catalog ? schema : "public", name);
    t->reach.is_local |= *schema != '\0'; /* the other server would not find it under that name */
    bool is_ours = !*catalog || !strcmp(catalog, "beacon");
    if (is_ours && (!*schema || !strcmp(schema, "public"))) return resolve_table(t, source, name);
    if (is_ours && !system_has_schema(schema)) {
        const char *whole = table_in_schema(&t->query->arena, schema, name);
        return whole ? resolve_table(t, source, whole) : error_nomem(t->err);
    }
    if (!is_ours)
        return error_set(t->err, ST_NOT_FOUND, "table '%s%s%s.%s' not found", catalog,
                         *catalog ? "." : "", schema, name);
    Buffer sql = {0};
    return become_engine_query(t, source, &sql, system_query(t->query, schema, name, &sql, t->err));
}

/* Its query runs by itself, so it sees no CTE from outside. */
static Status resolve_described(Translation *t, json_t *source) {
    json_t *described = json_object_get(source, "query");
    if (!json_is_object(described))
        return error_set(t->err, ST_INVALID, "expected a table or a query to describe");
    TRY(resolve(t, described, NULL));
    return json_array_append(t->described, source) ? error_nomem(t->err) : ST_OK;
}

/* A table's place is taken by a subquery, which has no schema. */
static void drop_schema(Translation *t, json_t *column) {
    json_t *names = json_member(column, "column_names");
    static const char *const prefixes[] = {"beacon", "public"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (json_array_size(names) > 2 &&
            !strcmp(string_text(json_array_get(names, 0)), prefixes[i]))
            t->edits.changed |= !json_array_remove(names, 0);
}

/* Beyond a query's final columns, the engine would take one of two such aliases for the other. */
static Status check_aliases(Translation *t, const json_t *select) {
    json_t *aliases = query_keep(t->query, json_array());
    for (size_t i = 0; i < json_count(select, "select_list"); i++) {
        const json_t *item = json_item(select, "select_list", i);
        const char *alias = json_text(item, "alias");
        if (*alias && !strchr(alias, '(') && strcmp(alias, last_name(item)) != 0 &&
            json_array_append(aliases, json_member(item, "alias")))
            return error_nomem(t->err);
    }
    return check_names_differ(aliases, t->err);
}

static Status resolve_members(Translation *t, json_t *node, const Scope *outer) {
    json_t *ctes = ctes_of(node), *child;
    Scope scope = {.entries = ctes, .outer = outer};
    for (; scope.count < json_array_size(ctes); scope.count++)
        TRY(resolve(t, json_array_get(ctes, scope.count), &scope));
    if (ctes) outer = &scope;
    const char *key;
    json_object_foreach(node, key, child) {
        bool recurs = !strcmp(key, "right") && is_recursive(node);
        scope.name = recurs ? json_text(node, "cte_name") : NULL;
        if (strcmp(key, "cte_map") != 0) TRY(resolve(t, child, recurs ? &scope : outer));
    }
    return ST_OK;
}

static Status resolve(Translation *t, json_t *node, const Scope *scope) {
    for (size_t i = 0; i < json_array_size(node); i++)
        TRY(resolve(t, json_array_get(node, i), scope));
    if (!json_is_object(node) || json_has(node, "class", "CONSTANT")) return ST_OK;
    if (json_has(node, "type", "BASE_TABLE")) return resolve_name(t, node, scope);
    if (json_has(node, "type", "SHOW_REF")) return resolve_described(t, node);
    if (json_has(node, "type", "TABLE_FUNCTION"))
        TRY(resolve_call(t, json_object_get(node, "function")));
    if (json_has(node, "class", "COLUMN_REF")) drop_schema(t, node);
    if (json_count(node, "select_list") > 1 && (node != t->outermost || t->query->defining))
        TRY(check_aliases(t, node));
    if (!t->through) TRY(permit_expression(t->query, node, t->err));
    return resolve_members(t, node, scope);
}

/* A relative path could mean a file in either root, unless it is stored for the server to read. */
static Status check_same_root(const Translation *t) {
    json_t *paths = query_keep(t->query, json_array());
    for (size_t i = 0; i < json_array_size(t->own_calls); i++)
        call_paths(json_array_get(t->own_calls, i), paths);
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = string_text(json_array_get(paths, i));
        if (!strstr(path, "://"))
            return error_set(t->err, ST_INVALID,
                             "the running server holds the tables, and would look for '%s' in its "
                             "own datasets; if that is meant, add --datasets %s",
                             path, store_root(t->query->lake->store));
    }
    return ST_OK;
}

/* Decides what the statement's files are checked against. */
static Status open_access(Translation *t) {
    Query *query = t->query;
    bool is_stored = query->defining && !json_has(query->defining, "kind", "managed");
    if (query->has_other_root && !is_stored) TRY(check_same_root(t));
    if (query->caller.kind != CALLER_READER) return ST_OK;
    bool widens = t->lends_urls || (t->lends_files && !rules_grant_all(&query->rules));
    for (size_t i = 0; i < json_array_size(t->own_calls); i++) {
        json_t *call = json_array_get(t->own_calls, i);
        TRY(widens ? permit_pin_paths(query, call, &t->edits, t->err)
                   : permit_paths(query, call, t->err));
    }
    query->reads_table_files = t->lends_files;
    query->access.may_name_urls = t->lends_urls;
    return ST_OK;
}

static Status unparse(Translation *t, json_t *statement, Buffer *out) {
    if (t->edits.failed || !statement) return error_nomem(t->err);
    return session_unparse(t->query->session, statement, out, t->err);
}

static Status expand_described(Translation *t, json_t *source, bool is_run) {
    Buffer subject = {0}, sql = {0};
    json_t *statement = json_pack("{s:O}", "node", json_object_get(source, "query"));
    Status st = unparse(t, query_keep(t->query, statement), &subject);
    if (!st)
        st = json_has(source, "show_type", "SUMMARY")
                 ? summarize_query(t->query, buffer_text(&subject), is_run, &sql, t->err)
                 : describe_query(t->query, buffer_text(&subject), &sql, t->err);
    buffer_free(&subject);
    json_object_del(source, "query");
    return become_engine_query(t, source, &sql, st);
}

static Status translate(Translation *t, const char *sql, Buffer *text, Buffer *out) {
    json_t *tree;
    TRY(parse_and_resolve(t, sql, text, &tree));
    TRY(open_access(t));
    size_t start = out->size;
    if (t->may_delegate && !json_array_size(t->described))
        TRY(delegate_query(t->query, &t->reach, sql, out, t->err));
    if (out->size > start) return ST_OK;
    for (size_t i = 0; i < json_array_size(t->described); i++)
        TRY(expand_described(t, json_array_get(t->described, i), t->may_delegate && !start));
    if (t->edits.changed) return unparse(t, tree, out);
    buffer_puts(out, buffer_text(text));
    return buffer_status(out, t->err);
}

static Status run_translation(Query *query, const char *sql, bool may_delegate, Buffer *out,
                              Reads *reads, Error *err) {
    json_t *lists = query_keep(query, json_pack("[[],[],[],[]]"));
    if (!lists) return error_nomem(err);
    Translation t = {.query = query,
                     .reads = {json_array_get(lists, 0), json_array_get(lists, 1)},
                     .own_calls = json_array_get(lists, 2),
                     .described = json_array_get(lists, 3),
                     .may_delegate = may_delegate,
                     .err = err};
    Buffer text = {0};
    Status st = translate(&t, sql, &text, out);
    if (reads) *reads = t.reads;
    buffer_free(&text);
    return st;
}

Status translate_query(Query *query, const char *sql, Buffer *out, Reads *reads, Error *err) {
    return run_translation(query, sql, false, out, reads, err);
}

Status translate_answer(Query *query, const char *sql, Buffer *out, Error *err) {
    return run_translation(query, sql, true, out, NULL, err);
}
