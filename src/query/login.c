#include <sodium.h>
#include <stdio.h>

#include "query/internal.h"

#define ADMIN_RECORD "admin"

static Status store_password(Query *query, const char *password, Error *err) {
    char hash[PASSWORD_HASH_SIZE];
    TRY(password_hash(password, hash, err));
    json_t *record = query_keep(query, json_pack("{s:s,s:s}", "name", ADMIN_RECORD, "hash", hash));
    if (!record) return error_nomem(err);
    Change change;
    TRY(query_change(query, &change, err));
    return change_end(&change, change_put(&change, RECORD_PASSWORD, ADMIN_RECORD, record, err),
                      err);
}

Status lake_provide_password(Lake *lake, Error *err) {
    json_t *stored = catalog_get(lake->catalog, RECORD_PASSWORD, ADMIN_RECORD);
    bool has_one = stored || lake->settings->admin_password;
    json_decref(stored);
    if (has_one) return ST_OK;
    unsigned char bytes[12];
    char password[2 * sizeof bytes + 1];
    randombytes_buf(bytes, sizeof bytes);
    sodium_bin2hex(password, sizeof password, bytes, sizeof bytes);
    Query *query;
    TRY(query_create(lake, &(Caller){.kind = CALLER_ADMIN}, &query, err));
    Status st = store_password(query, password, err);
    query_close(query);
    if (!st)
        fprintf(stderr, "Admin login, shown only this once: user %s, password %s\n",
                lake->settings->admin_username, password);
    return st;
}

static Status check_password(Lake *lake, Attempt attempt, bool is_admin, Error *err) {
    attempt.plain = is_admin ? lake->settings->admin_password : NULL;
    Catalog *catalog;
    TRY(lake_catalog(lake, false, &catalog, err));
    json_t *record = is_admin ? catalog_get(catalog, RECORD_PASSWORD, ADMIN_RECORD)
                              : catalog_get(catalog, RECORD_USER, attempt.name);
    if (!attempt.plain) attempt.hash = json_string_value(json_object_get(record, "hash"));
    Status st = gate_check(lake->gate, &attempt, err);
    json_decref(record);
    return st;
}

Status lake_login_from(Lake *lake, const char *client, const char *name, const char *password,
                       Caller *out, Error *err) {
    bool is_admin = name && !strcmp(name, lake->settings->admin_username);
    if (name)
        TRY(check_password(lake, (Attempt){client, name, .password = password ? password : ""},
                           is_admin, err));
    if (!name && !lake->settings->auth_anonymous_enabled)
        return error_set(err, ST_DENIED, "this server needs a login");
    out->kind = is_admin ? CALLER_ADMIN : CALLER_READER;
    snprintf(out->name, sizeof out->name, "%s", name ? name : ANONYMOUS);
    return ST_OK;
}

Status lake_login(Lake *lake, const char *name, const char *password, Caller *out, Error *err) {
    return lake_login_from(lake, "", name, password, out, err);
}

uint64_t lake_login_stamp(Lake *lake, const Caller *caller) {
    json_t *user = catalog_get(lake->catalog, RECORD_USER, caller->name);
    const char *hash = json_text(user, "hash"); /* salted, so a namesake has another */
    uint64_t stamp = hash_bytes(hash, strlen(hash));
    json_decref(user);
    return stamp;
}
