/* The routes that tell a reader what the catalog holds. */
#include "query/browse.h"
#include "server/handlers.h"

Status reply_listing(Request *request, Status (*list)(Query *, json_t **, Error *), Error *err) {
    json_t *items;
    TRY(list(request->query, &items, err));
    return reply_json(request, items, err);
}

Status public_tables(Request *request, json_t **out, Error *err) {
    TRY(browse_tables(request->query, out, err));
    for (size_t i = json_array_size(*out); i--;) {
        json_t *table = json_array_get(*out, i);
        if (!json_has(table, "catalog", "beacon") || !json_has(table, "schema", "public"))
            json_array_remove(*out, i);
    }
    return ST_OK;
}

Status table_not_found(const char *name, Error *err) {
    return error_set(err, ST_NOT_FOUND, "Table %s not found", name);
}

const char *table_kind(Request *request, const char *name) {
    json_t *tables;
    Error ignored;
    if (public_tables(request, &tables, &ignored)) return NULL;
    json_t *table = json_find_named(tables, name);
    const char *kind = table ? arena_strdup(&request->arena, json_text(table, "kind")) : NULL;
    json_decref(tables);
    return kind;
}

Status handle_tables(Request *request, Error *err) {
    json_t *tables;
    TRY(public_tables(request, &tables, err));
    return reply_json(request, json_pluck(tables, "name"), err);
}

/* The list `key` of the item with this name, which is added if need be. */
static json_t *branch(json_t *items, const char *name, const char *key) {
    if (!json_find_named(items, name))
        json_array_append_new(items, json_pack("{ss s[]}", "name", name, key));
    return json_object_get(json_find_named(items, name), key);
}

static json_t *tables_of(json_t *catalogs, const char *catalog, const char *schema) {
    return branch(branch(catalogs, catalog, "schemas"), schema, "tables");
}

Status handle_catalogs(Request *request, Error *err) {
    json_t *tables, *table;
    size_t index;
    TRY(browse_tables(request->query, &tables, err));
    json_t *catalogs = json_array();
    bool failed = !tables_of(catalogs, "beacon", "public");
    json_array_foreach(tables, index, table) {
        const char *catalog, *schema, *name, *type;
        failed = failed ||
                 json_unpack(table, "{ss ss ss ss}", "catalog", &catalog, "schema", &schema, "name",
                             &name, "table_type", &type) ||
                 json_array_append_new(tables_of(catalogs, catalog, schema),
                                       json_pack("{ss ss}", "name", name, "table_type", type));
    }
    json_decref(tables);
    TRY(reply_json(request,
                   json_pack("{ss ss so}", "default_catalog", "beacon", "default_schema", "public",
                             "catalogs", catalogs),
                   err));
    return failed ? error_nomem(err) : ST_OK;
}

Status handle_default_table(Request *request, Error *err) {
    return reply_json(request, json_from_bytes(request->server->settings->default_table), err);
}

Status handle_table_config(Request *request, Error *err) {
    const char *name = request_parameter(request, "table_name");
    const char *kind = table_kind(request, name);
    if (!kind) return table_not_found(name, err);
    return reply_json(
        request, json_pack("{ss ss sn}", "table_name", name, "table_type", kind, "description"),
        err);
}

Status handle_table_extensions(Request *request, Error *err) {
    const char *name = request_parameter(request, "table_name");
    if (!table_kind(request, name)) return table_not_found(name, err);
    return reply_json(request, json_object(), err);
}

Status handle_functions(Request *request, Error *err) {
    return reply_listing(request, browse_functions, err);
}

Status handle_table_functions(Request *request, Error *err) {
    return reply_listing(request, browse_table_functions, err);
}
