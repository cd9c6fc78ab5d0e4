#include "query/remotes.h"

Status remotes_seal(Query *query, json_t *record, Error *err) {
    static const char *const keys[] = {"password", "token", "connection_string"};
    json_t *options = json_object_get(record, "options");
    json_t *hidden = query_keep(query, json_object());
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(options, keys[i]);
        if (value && json_object_set(hidden, keys[i], value)) return error_nomem(err);
        json_object_del(options, keys[i]);
    }
    if (!json_object_size(hidden)) return ST_OK;
    if (!query->lake->keys.has_lasting)
        return error_set(err, ST_INVALID,
                         "storing the option %s needs BEACON_SECRETS_KEY; or put it in a secret, "
                         "and name that in the option secret",
                         json_object_iter_key(json_object_iter(hidden)));
    return json_object_set_new(record, "credentials", secret_seal(&query->lake->keys, hidden))
               ? error_nomem(err)
               : ST_OK;
}

static Status add_credentials(Query *query, const json_t *secret, json_t *options, Error *err) {
    json_t *opened = query_keep(query, secret_options(&query->lake->keys, secret));
    if (!opened)
        return error_set(err, ST_DENIED,
                         "its credentials were stored under another BEACON_SECRETS_KEY");
    return json_object_update_missing(options, opened) ? error_nomem(err) : ST_OK;
}

static Status gather_options(Query *query, const json_t *record, json_t *options, Error *err) {
    json_t *own = json_object_get(record, "options"), *secret;
    if (!options || (own && json_object_update(options, own))) return error_nomem(err);
    if (json_member(record, "credentials"))
        TRY(add_credentials(query, json_member(record, "credentials"), options, err));
    const char *name = json_text(options, "secret");
    if (!*name) return ST_OK;
    TRY(query_record(query, RECORD_SECRET, name, &secret, err));
    return secret ? add_credentials(query, secret, options, err)
                  : record_missing(RECORD_SECRET, name, err);
}

Status remotes_describe(Query *query, const json_t *record, Remote *out, Error *err) {
    json_t *options = query_keep(query, json_object());
    *out = (Remote){json_text(record, "name"), json_text(record, "location"), options,
                    .settings = query->lake->settings, .access = &query->access};
    TRY_IN(gather_options(query, record, options, err), err, "%s", out->name);
    return ST_OK;
}

void remotes_delegate(Query *query, const Remote *remote, ForeignTable *table) {
    if (query->opened) query->opened->driver->close(query->opened);
    query->delegated = remote;
    query->opened = table;
}

static Status open_delegated(Query *query, ForeignTable **out, Error *err) {
    *out = query->opened;
    query->opened = NULL;
    return *out ? ST_OK : flight_open(query->delegated, out, err);
}

Status remotes_lookup(const char *argument, Access *access, ForeignTable **out, Error *err) {
    Query *query = access->context;
    const json_t *wanted = query_keep(query, json_loads(argument, 0, NULL));
    if (query->delegated && !json_object_size(wanted)) return open_delegated(query, out, err);
    bool is_attached = json_member(wanted, "catalog");
    RecordKind kind = is_attached ? RECORD_ATTACHED : RECORD_TABLE;
    const char *name = json_text(wanted, is_attached ? "catalog" : "table");
    json_t *record = (json_t *)query->defining;
    if (is_attached || !json_has(record, "name", name))
        TRY(query_record(query, kind, name, &record, err));
    RemoteOpen *open = is_attached ? flight_open : remote_opener(json_text(record, "file_type"));
    if (!record || !open) return record_missing(kind, name, err);
    Remote *remote = ARENA_NEW(&query->arena, Remote, 1);
    if (!remote) return error_nomem(err);
    TRY(remotes_describe(query, record, remote, err));
    if (is_attached) remote->from = json_text(wanted, "from");
    return open(remote, out, err);
}
