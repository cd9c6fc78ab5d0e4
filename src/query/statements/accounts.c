/* Users, roles and their rules. */
#include "query/statements/statements.h"

static bool is_admin(const Query *query, const char *name) {
    return !strcmp(name, query->lake->settings->admin_username);
}

Status create_user(Parser *parser, Error *err) {
    Query *query = parser->query;
    PutMode mode = put_mode(parser);
    const char *name = parser_name(parser, "the user's name");
    parser_accept(parser, "WITH");
    parser_expect(parser, "PASSWORD");
    if (!parser->status && parser_peek(parser).kind != TOKEN_STRING)
        return error_set(err, ST_INVALID, "Parser Error: expected the password in single quotes");
    const char *password = parser_string(parser, "the password");
    TRY(parser_finish(parser));
    if (is_admin(query, name) || !strcmp(name, ANONYMOUS))
        return error_set(err, ST_DENIED, "operation not permitted: the name '%s' is reserved",
                         name);
    if (strlen(name) >= sizeof query->caller.name || strchr(name, ':'))
        return error_set(err, ST_INVALID, "a user's name has no colon and at most %zu bytes",
                         sizeof query->caller.name - 1);
    if (!*password) return error_set(err, ST_INVALID, "the password is empty");
    char hash[PASSWORD_HASH_SIZE];
    TRY(password_hash(password, hash, err));
    json_t *user = json_pack("{s:s,s:s,s:[]}", "name", name, "hash", hash, "roles");
    return record_store(query, RECORD_USER, query_keep(query, user), mode, err);
}

Status drop_user(Parser *parser, Error *err) {
    Parser ahead = *parser;
    parser_accept(&ahead, "IF EXISTS");
    const char *name = parser_name(&ahead, "a name");
    if (is_admin(parser->query, name) ||
        (!strcmp(name, ANONYMOUS) && parser->query->lake->settings->auth_anonymous_enabled))
        return error_set(err, ST_DENIED, "operation not permitted: user '%s' cannot be dropped",
                         name);
    return record_drop(parser, RECORD_USER, err);
}

Status create_role(Parser *parser, Error *err) {
    PutMode mode = put_mode(parser);
    const char *name = parser_name(parser, "the role's name");
    TRY(parser_finish(parser));
    json_t *role = json_pack("{s:s,s:[],s:[]}", "name", name, "grants", "denies");
    return record_store(parser->query, RECORD_ROLE, query_keep(parser->query, role), mode, err);
}

/* Adds an item to one of a record's lists, or takes it out. */
typedef struct {
    RecordKind kind;
    const char *name, *list;
    json_t *item;
    bool adds;
} ListEdit;

static Status edit_list(Query *query, Change *change, const ListEdit *edit, Error *err) {
    json_t *record;
    change_lock(change);
    TRY(query_record(query, edit->kind, edit->name, &record, err));
    if (!record && edit->kind == RECORD_USER && !strcmp(edit->name, ANONYMOUS))
        record = query_keep(query, json_pack("{s:s,s:[]}", "name", ANONYMOUS, "roles"));
    if (!record) return record_missing(edit->kind, edit->name, err);
    json_t *copy = query_keep(query, json_deep_copy(record));
    json_t *list = json_object_get(copy, edit->list);
    if (!list || !edit->item) return error_nomem(err);
    size_t place = array_find(list, edit->item);
    if (edit->adds == (place < json_array_size(list))) return ST_OK;
    if (edit->adds ? json_array_append(list, edit->item) : json_array_remove(list, place))
        return error_nomem(err);
    return change_put(change, edit->kind, edit->name, copy, err);
}

/* Its users lose it, or a later role of the same name would be theirs. */
static Status remove_role(Query *query, Change *change, const char *name, bool must_exist,
                          Error *err) {
    json_t *role, *users;
    change_lock(change);
    TRY(query_record(query, RECORD_ROLE, name, &role, err));
    if (!role) return must_exist ? record_missing(RECORD_ROLE, name, err) : ST_OK;
    TRY(query_records(query, RECORD_USER, &users, err));
    for (size_t i = 0; i < json_array_size(users); i++) {
        ListEdit edit = {RECORD_USER, json_text(json_array_get(users, i), "name"), "roles",
                         json_object_get(role, "name"), false};
        TRY(edit_list(query, change, &edit, err));
    }
    return change_put(change, RECORD_ROLE, name, NULL, err);
}

Status drop_role(Parser *parser, Error *err) {
    bool must_exist = !parser_accept(parser, "IF EXISTS");
    const char *name = parser_name(parser, "a role");
    TRY(parser_finish(parser));
    Change change;
    TRY(query_change(parser->query, &change, err));
    return change_end(&change, remove_role(parser->query, &change, name, must_exist, err), err);
}

static Status edit_roles(Query *query, Change *change, const char *role, const char *user,
                         bool adds, Error *err) {
    json_t *record;
    change_lock(change);
    TRY(query_record(query, RECORD_ROLE, role, &record, err));
    if (!record) return record_missing(RECORD_ROLE, role, err);
    if (is_admin(query, user))
        return error_set(err, ST_DENIED, "operation not permitted: the super-user has no roles");
    ListEdit edit = {RECORD_USER, user, "roles", json_object_get(record, "name"), adds};
    return edit_list(query, change, &edit, err);
}

static Status assign_role(Parser *parser, bool adds, Error *err) {
    const char *role = parser_name(parser, "a role");
    parser_expect(parser, adds ? "TO USER" : "FROM USER");
    const char *user = parser_name(parser, "a user");
    TRY(parser_finish(parser));
    Change change;
    TRY(query_change(parser->query, &change, err));
    return change_end(&change, edit_roles(parser->query, &change, role, user, adds, err), err);
}

Status grant_role(Parser *parser, Error *err) {
    return assign_role(parser, true, err);
}

Status revoke_role(Parser *parser, Error *err) {
    return assign_role(parser, false, err);
}

static Status parse_target(Parser *parser, const char **type, const char **value, Error *err) {
    *type = "all";
    *value = NULL;
    if (!parser_accept(parser, "ON") || parser_accept(parser, "ALL")) return ST_OK;
    if (parser_accept(parser, "PATH")) {
        *type = "path";
        return rule_path_normalize(parser_string(parser, "a glob"), &parser->query->arena, value,
                                   err);
    }
    if (!parser_accept(parser, "TABLE")) parser_fail(parser, "TABLE, PATH or ALL");
    *type = "table";
    *value = parser_table(parser);
    return ST_OK;
}

static Status edit_rule(Parser *parser, const char *list, bool adds, Error *err) {
    Query *query = parser->query;
    const char *type = "database", *value;
    bool inserts = parser_accept(parser, "INSERT ON DATABASE");
    if (inserts)
        value = parser_name(parser, "a database");
    else if (parser_accept(parser, "SELECT"))
        TRY(parse_target(parser, &type, &value, err));
    else
        return error_set(
            err, ST_DENIED,
            "operation not permitted: the only privileges are SELECT, and INSERT ON DATABASE");
    parser_expect(parser, adds ? "TO ROLE" : "FROM ROLE");
    const char *role = parser_name(parser, "a role");
    TRY(parser_finish(parser));
    json_t *rule = json_pack("{s:s,s:s,s:s?}", "privilege", inserts ? "INSERT" : "SELECT",
                             "target_type", type, "target_value", value);
    ListEdit edit = {RECORD_ROLE, role, list, query_keep(query, rule), adds};
    Change change;
    TRY(query_change(query, &change, err));
    Status st = edit_list(query, &change, &edit, err);
    /* Silence would let the admin believe that access had been taken away. */
    if (!st && !adds && !json_array_size(change.staged))
        st = error_set(err, ST_NOT_FOUND, "role '%s' has no such rule among its %s", role, list);
    return change_end(&change, st, err);
}

Status grant_read(Parser *parser, Error *err) {
    return edit_rule(parser, "grants", true, err);
}

Status deny_read(Parser *parser, Error *err) {
    return edit_rule(parser, "denies", true, err);
}

Status revoke_read(Parser *parser, Error *err) {
    return edit_rule(parser, parser_accept(parser, "DENY") ? "denies" : "grants", false, err);
}
