#include "remote/login.h"

#include <stdlib.h>
#include <strings.h>

#include "base/buffer.h"
#include "engine/tree.h"
#include "remote/postgres.h"

bool login_is_local(const char *host) {
    return !*host || (*host == '/' && !strchr(host, ',')) || !strcasecmp(host, "localhost") ||
           !strcmp(host, "127.0.0.1") || !strcmp(host, "::1");
}

Status login_number(const json_t *options, const char *key, unsigned most, unsigned *out,
                    Error *err) {
    if (!json_object_get(options, key)) return ST_OK;
    char *end;
    long number = strtol(json_text(options, key), &end, 10);
    if (*end || number < 1 || number > (long)most)
        return error_set(err, ST_INVALID, "option %s: expected a number from 1 to %u", key, most);
    *out = (unsigned)number;
    return ST_OK;
}

static bool set_default(json_t *options, const char *key, const char *value) {
    return !value || !*value || *json_text(options, key) ||
           !json_object_set_new(options, key, json_string(value));
}

static Status merge_synonyms(json_t *options, Error *err) {
    static const char *const synonyms[][2] = {{"user", "username"}, {"database", "dbname"}};
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (!set_default(options, synonyms[i][0], json_text(options, synonyms[i][1])))
            return error_nomem(err);
    return ST_OK;
}

/* A MySQL URL has the grammar of PostgreSQL's. libpq's own complaint would quote the password. */
static Status spread_connection_string(json_t *options, Error *err) {
    const char *text = json_text(options, "connection_string");
    if (!*text) return ST_OK;
    TRY(libpq_load(err));
    Buffer url = {0};
    bool is_mysql = !strncmp(text, "mysql://", 8);
    buffer_printf(&url, "%s%s", is_mysql ? "postgresql://" : "", text + (is_mysql ? 8 : 0));
    PQconninfoOption *parts = url.failed ? NULL : libpq.PQconninfoParse(buffer_text(&url), NULL);
    buffer_free(&url);
    bool is_read = parts;
    for (const PQconninfoOption *part = parts; is_read && part->keyword; part++)
        is_read = set_default(options, part->keyword, part->val);
    libpq.PQconninfoFree(parts);
    if (is_read && json_object_get(options, "options"))
        return error_set(err, ST_UNSUPPORTED,
                         "the key options is not supported; set them for the role, and name the "
                         "schema in LOCATION");
    if (is_read) return ST_OK;
    return error_set(err, ST_INVALID,
                     "option connection_string: expected a URL or key=value pairs, with keys that "
                     "libpq knows");
}

Status login_choose_sslmode(json_t *options, Error *err) {
    static const char *const modes[][2] = {{"disable", "disable disabled"},
                                           {"prefer", "prefer preferred allow"},
                                           {"require", "require required"},
                                           {"verify-ca", "verify-ca verify_ca"},
                                           {"verify-full", "verify-full verify_identity"}};
    const char *mode = json_text(options, "sslmode"), *address = json_text(options, "hostaddr");
    bool is_local = login_is_local(*address ? address : json_text(options, "host"));
    if (!*mode) mode = is_local && !*json_text(options, "sslrootcert") ? "prefer" : "verify-full";
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (words_have(modes[i][1], mode))
            return json_object_set_new(options, "sslmode", json_string(modes[i][0]))
                       ? error_nomem(err)
                       : ST_OK;
    return error_set(err, ST_INVALID,
                     "option sslmode: expected disable, prefer, require, verify-ca or verify-full");
}

Status login_complete(json_t *options, const char *usual_port, Error *err) {
    if (usual_port) TRY(spread_connection_string(options, err));
    TRY(merge_synonyms(options, err));
    if (!usual_port) return ST_OK;
    if (!set_default(options, "host", "localhost") || !set_default(options, "port", usual_port))
        return error_nomem(err);
    return login_choose_sslmode(options, err);
}
