/* Mapping policies. AnyLog shares them through its ledger, hence the names of the commands; here
 * they are settings. Each is kept as a mapping, which mapping.c describes. */
#include "base/json.h"
#include "ingest/subscription.h"

static const char *type_named(const char *given) {
    static const char *const spellings[][2] = {
        {"str", "str string varchar char character text uuid cidr time"},
        {"int", "int integer smallint bigint long"},
        {"float", "float double real decimal numeric"},
        {"bool", "bool boolean"},
        {"timestamp", "timestamp datetime date"}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (words_have_part(spellings[i][1], given, strcspn(given, " ("))) return spellings[i][0];
    return NULL;
}

/* The value of a column's `default`, or NULL if that is NULL. */
static json_t *compile_default(json_t *given, const char *type) {
    bool is_empty =
        json_is_string(given) && (!json_string_length(given) || !strcmp(string_text(given), "''"));
    if (is_empty) return strcmp(type, "str") ? NULL : json_pack("[s]", "");
    if (!given || json_is_null(given)) return NULL;
    return json_pack("[O]", strcasecmp(string_text(given), "now()") ? given : json_null());
}

static Status compile_column(Command *command, const char *name, json_t *given, json_t *mapping,
                             Error *err) {
    if (!json_is_object(given)) return error_set(err, ST_INVALID, "expected one object");
    options_check(command, given, "type bring value default root apply");
    const char *type = type_named(option_text(command, given, "type", NULL)),
               *apply = option_text(command, given, "apply", ""),
               *bring = option_text(command, given, "bring", ""),
               *value = option_text(command, given, "value", "");
    const char *source = !*bring && *value
                             ? value
                             : arena_printf(&command->arena, *bring ? "bring %s" : "bring [%s]",
                                            *bring ? bring : name);
    json_t *fallback = json_object_get(given, "default");
    const json_t *root = json_object_get(given, "root");
    bool is_root =
        json_is_boolean(root) ? json_is_true(root) : option_switch(command, given, "root", false);
    if (!type) option_fail(command, "type", "string, int, float, bool or timestamp");
    if (*bring && !strchr(bring, '[')) option_fail(command, "bring", "a path such as [a][b]");
    if (*apply && !words_have("epoch_to_datetime json_dump", apply))
        option_fail(command, "apply", "epoch_to_datetime or json_dump");
    if (json_is_array(fallback)) option_fail(command, "default", "one value");
    TRY(command->status);
    if (!source || !type) return error_nomem(err);
    if (*apply) type = strcasecmp(apply, "json_dump") ? "timestamp" : "str";
    json_t *column = mapping_add_column(command, mapping, span_of(name), type, source);
    TRY(command->status);
    json_t *members = json_pack("{sb sb so*}", "is_root", is_root, "is_optional", fallback != NULL,
                                "default", compile_default(fallback, type));
    return json_object_update_new(column, members) ? error_nomem(err) : ST_OK;
}

static Status compile_spread(Command *command, json_t *given, json_t *mapping, Error *err) {
    json_t *keys = json_object_get(given, "bring");
    options_check(command, given, "type bring");
    if (keys ? !json_is_array(keys) : !json_is_object(given))
        option_fail(command, "bring", "a list of keys");
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (!json_is_string(json_array_get(keys, i)))
            option_fail(command, "bring", "a list of keys");
    TRY(command->status);
    return json_object_set_new(mapping, "spread", keys ? json_incref(keys) : json_pack("[s]", "*"))
               ? error_nomem(err)
               : ST_OK;
}

/* NULL if the policy leaves it out. */
static json_t *compile_member(Command *command, const json_t *body, const char *key) {
    const char *text = option_text(command, body, key, "");
    if (*text && !strcmp(key, "readings"))
        text = arena_printf(&command->arena, *text == '[' ? "bring %s" : "bring [%s]", text);
    if (!text) command->status = error_nomem(command->err);
    return text && *text ? mapping_compile_value(command, key, text) : NULL;
}

static Status compile(Command *command, json_t *policy, json_t **out, Error *err) {
    json_t *body = json_object_get(policy, "mapping"), *schema = json_object_get(body, "schema"),
           *given;
    const char *name;
    if (!body) return error_set(err, ST_UNSUPPORTED, "only mapping policies are kept");
    if (!*json_text(body, "id") || !json_object_size(schema))
        return error_set(err, ST_INVALID, "a mapping policy needs an id and a schema");
    json_object_foreach(body, name, given) {
        if (words_have("condition code script params import", name))
            return error_set(err, ST_UNSUPPORTED, "'%s' in a policy is not supported", name);
    }
    *out = command_keep(command,
                        json_pack("{sO so* so* so* s[] s{}}", "policy", policy, "dbms",
                                  compile_member(command, body, "dbms"), "table",
                                  compile_member(command, body, "table"), "readings",
                                  compile_member(command, body, "readings"), "columns", "texts"));
    if (!*out) return error_nomem(err);
    TRY(command->status);
    json_object_foreach(schema, name, given) {
        Status st = strcmp(name, "*") ? compile_column(command, name, given, *out, err)
                                      : compile_spread(command, given, *out, err);
        TRY_IN(st, err, "column %s", name);
    }
    return ST_OK;
}

/* What stands around the JSON says where AnyLog is to keep it, and is passed over. */
static Status read_policy(Command *command, json_t **mapping, Error *err) {
    const char *start = strchr(command->subject, '{');
    if (!start) return error_set(err, ST_INVALID, "expected a policy in JSON");
    json_error_t error;
    json_t *policy = command_keep(
        command, json_loads(start, JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error));
    if (!policy) return error_set(err, ST_INVALID, "the policy is not valid JSON: %s", error.text);
    if (start[error.position + (int)strspn(start + error.position, " ")] == ',')
        return error_set(err, ST_INVALID, "expected one policy");
    return compile(command, policy, mapping, err);
}

Status check_policy(Command *command, Error *err) {
    return read_policy(command, &(json_t *){NULL}, err);
}

Status insert_policy(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *mapping;
    TRY(read_policy(command, &mapping, err));
    json_t *policy = json_object_get(mapping, "policy");
    const char *id = json_text(json_object_get(policy, "mapping"), "id");
    pthread_mutex_lock(&ingest->lock);
    Status st = state_note(command, "policy", id, command->text, err);
    if (!st && json_object_set(ingest->policies, id, mapping)) st = error_nomem(err);
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

static bool uses_policy(const Subscription *subscription, const char *id) {
    for (size_t t = 0; t < json_array_size(subscription->topics); t++) {
        const json_t *mapping = json_array_get(subscription->topics, t);
        for (size_t i = 0; i < json_count(mapping, "policies"); i++)
            if (!strcmp(string_text(json_item(mapping, "policies", i)), id)) return true;
    }
    return false;
}

Status drop_policy(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    const char *id = option_text(command, command->options, "id", NULL);
    TRY(command->status);
    if (!policy_exists(ingest, id)) return policy_missing(id, err);
    for (const Subscription *user = ingest->subscriptions; user; user = user->next)
        if (uses_policy(user, id))
            return error_set(err, ST_INVALID, "subscription %d uses it", user->id);
    pthread_mutex_lock(&ingest->lock);
    json_object_del(ingest->policies, id);
    Status st = state_note(command, "policy", id, NULL, err);
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

Status get_policies(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    const char *wanted = option_text(command, command->options, "id", ""), *id;
    if (find_word(command->text, "bring") || strstr(command->text, " bring."))
        return error_set(err, ST_UNSUPPORTED, "bring is not supported");
    bool asks_for_mappings = strstr(command->subject, "mapping") || strchr(command->subject, '*');
    json_t *found = command_keep(command, json_array()), *mapping;
    pthread_mutex_lock(&ingest->lock);
    json_object_foreach(ingest->policies, id, mapping) {
        if (asks_for_mappings && (!*wanted || !strcmp(id, wanted)))
            reply_add(command, found, json_incref(json_object_get(mapping, "policy")));
    }
    pthread_mutex_unlock(&ingest->lock);
    return reply_json_value(command, found, err);
}

/* The caller releases it. */
static json_t *find_policy(Ingest *ingest, const char *id) {
    pthread_mutex_lock(&ingest->lock);
    json_t *mapping = json_incref(json_object_get(ingest->policies, id));
    pthread_mutex_unlock(&ingest->lock);
    return mapping;
}

bool policy_exists(Ingest *ingest, const char *id) {
    json_t *mapping = find_policy(ingest, id);
    bool exists = mapping;
    json_decref(mapping);
    return exists;
}

Status policy_apply(const char *id, json_t *names, const char *topic, Span text, Parcel *parcel,
                    Error *err) {
    json_t *stored = find_policy(parcel->ingest, id), *value;
    if (!stored) return policy_missing(id, err);
    json_t *mapping = json_shallow(stored);
    const char *key;
    Status st = mapping ? ST_OK : error_nomem(err);
    json_object_foreach(names, key, value) {
        if (words_have("dbms table prefix is_named_by_topic", key) &&
            json_object_set(mapping, key, value))
            st = error_nomem(err);
    }
    if (!st) st = mapping_apply(mapping, topic, text, parcel, err);
    json_decref(mapping);
    json_decref(stored);
    return st ? error_wrap(err, st, "policy %s", id) : ST_OK;
}

Status parcel_add_labelled(Parcel *parcel, const RowsLabel *label, Span text, Error *err) {
    if (!*label->policy) return parcel_add(parcel, label->database, label->table, text, NULL, err);
    TRY(table_name(label->database, label->table, (char[TABLE_NAME_ROOM]){""}, err));
    json_t *names = json_pack("{s[s] s[s]}", "dbms", label->database, "table", label->table);
    Status st =
        names ? policy_apply(label->policy, names, "", text, parcel, err) : error_nomem(err);
    json_decref(names);
    return st;
}
