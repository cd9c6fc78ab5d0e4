#include "catalog/secret.h"

#include <sodium.h>
#include <stdlib.h>

#include "base/log.h"

enum { NONCE = crypto_secretbox_NONCEBYTES, TAG = crypto_secretbox_MACBYTES };
enum { BASE64 = sodium_base64_VARIANT_ORIGINAL };

#define STORE_KEYS "key_id secret region session_token endpoint account_name account_key"
#define DATABASE_KEYS                                                               \
    "host port user username password database sslmode sslrootcert sslcert sslkey " \
    "connection_string"

static const struct SecretType {
    const char *name, *urls, *keys;
} types[] = {
    {"s3", "s3://* s3a://*", STORE_KEYS},
    {"gcs", "gs://* gcs://*", STORE_KEYS},
    {"azure", "az://* azure://* abfs://* abfss://*", STORE_KEYS},
    {"http", "http://* https://*", STORE_KEYS},
    {"beacon", "beacon://* grpc://*", "username password token"},
    {"postgres", "", DATABASE_KEYS},
    {"mysql", "", DATABASE_KEYS},
    {"odbc", "", "dsn user username password connection_string"},
};

static const struct SecretType *type_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (!strcasecmp(types[i].name, name)) return &types[i];
    return NULL;
}

Status secret_keys_load(const Settings *settings, SecretKeys *out, Error *err) {
    const char *text = settings->secrets_key;
    size_t size = 0;
    randombytes_buf(out->passing, sizeof out->passing);
    if (!(out->has_lasting = text != NULL)) return ST_OK;
    if (sodium_base642bin(out->lasting, sizeof out->lasting, text, strlen(text), " \r\n", &size,
                          NULL, BASE64) ||
        size != sizeof out->lasting)
        return error_set(err, ST_INVALID, "BEACON_SECRETS_KEY is not the base64 of 32 bytes");
    return ST_OK;
}

/* Base64 of the nonce and the box; NULL when out of memory. */
static const char *seal(const unsigned char *key, const json_t *options, Arena *arena) {
    size_t size = json_dumpb(options, NULL, 0, JSON_COMPACT), whole = NONCE + TAG + size;
    size_t text_size = sodium_base64_encoded_len(whole, BASE64);
    unsigned char *bytes = arena_alloc(arena, whole, 1);
    char *text = arena_alloc(arena, text_size, 1);
    if (!size || !bytes || !text) return NULL;
    randombytes_buf(bytes, NONCE);
    json_dumpb(options, (char *)bytes + NONCE, size, JSON_COMPACT);
    crypto_secretbox_easy(bytes + NONCE, bytes + NONCE, size, bytes, key);
    return sodium_bin2base64(text, text_size, bytes, whole, BASE64);
}

static json_t *unseal(const unsigned char *key, const char *text, Arena *arena) {
    size_t size = strlen(text);
    unsigned char *bytes = arena_alloc(arena, size, 1);
    if (!bytes || sodium_base642bin(bytes, size, text, size, NULL, &size, NULL, BASE64) ||
        size < NONCE + TAG ||
        crypto_secretbox_open_easy(bytes + NONCE, bytes + NONCE, size - NONCE, bytes, key))
        return NULL;
    return json_loadb((char *)bytes + NONCE, size - NONCE - TAG, 0, NULL);
}

json_t *secret_seal(const SecretKeys *keys, const json_t *options) {
    Arena arena = {0};
    json_t *sealed =
        json_pack("{s:b,s:s}", "persistent", true, "sealed", seal(keys->lasting, options, &arena));
    arena_free(&arena);
    return sealed;
}

json_t *secret_options(const SecretKeys *keys, const json_t *secret) {
    Arena arena = {0};
    bool is_persistent = json_is_true(json_object_get(secret, "persistent"));
    json_t *options =
        unseal(is_persistent ? keys->lasting : keys->passing, json_text(secret, "sealed"), &arena);
    arena_free(&arena);
    return options;
}

static Status list_keys(const struct SecretType *type, json_t *options, Buffer *out, Error *err) {
    const char *key, *scope = json_text(options, "scope");
    json_t *value;
    if (*scope && !words_have(type->urls, scope))
        return error_set(err, ST_INVALID, "the scope '%s' is not a URL like %s", scope, type->urls);
    json_object_foreach(options, key, value) {
        if (words_have("type scope", key)) continue;
        if (!words_have(type->keys, key))
            return error_set(err, ST_INVALID, "a secret of type %s has no option '%s'; it takes %s",
                             type->name, key, type->keys);
        buffer_printf(out, "%s%s", out->size ? "," : "", key);
    }
    return buffer_status(out, err);
}

Status secret_make(const SecretKeys *keys, const char *name, json_t *options, bool is_persistent,
                   json_t **out, Error *err) {
    const struct SecretType *type = type_named(json_text(options, "type"));
    if (!type)
        return error_set(
            err, ST_INVALID,
            "a secret needs TYPE S3, GCS, AZURE, HTTP, BEACON, POSTGRES, MYSQL or ODBC");
    if (is_persistent && !keys->has_lasting)
        return error_set(err, ST_INVALID, "a persistent secret needs BEACON_SECRETS_KEY");
    Arena arena = {0};
    Buffer names = {0};
    Status st = list_keys(type, options, &names, err);
    const char *sealed = seal(is_persistent ? keys->lasting : keys->passing, options, &arena);
    if (!st &&
        !(*out = json_pack("{s:s,s:s,s:s,s:s,s:b,s:s}", "name", name, "type", type->name, "scope",
                           json_text(options, "scope"), "option_keys", buffer_text(&names),
                           "persistent", is_persistent, "sealed", sealed)))
        st = error_nomem(err);
    buffer_free(&names);
    arena_free(&arena);
    return st;
}

/* A scope that stops at a bucket's name does not cover buckets whose names go on. */
static bool covers(const json_t *secret, const char *url) {
    const struct SecretType *type = type_named(json_text(secret, "type"));
    const char *scope = json_text(secret, "scope"), *bucket = strstr(scope, "://");
    size_t length = strlen(scope);
    if (!type || !words_have(type->urls, url) || strncmp(scope, url, length) != 0) return false;
    return !bucket || !bucket[3] || strchr(bucket + 3, '/') || !url[length] || url[length] == '/';
}

static const char *copy_option(const json_t *options, const char *key, Arena *arena) {
    return json_object_get(options, key) ? arena_strdup(arena, json_text(options, key)) : NULL;
}

static bool open_secret(const SecretKeys *keys, const json_t *secret, Arena *arena,
                        Credentials *out) {
    json_t *options = secret_options(keys, secret);
    if (!options) {
        log_write(LOG_ERROR, "secret '%s' was stored under another BEACON_SECRETS_KEY",
                  json_text(secret, "name"));
        return false;
    }
    *out = (Credentials){.endpoint = copy_option(options, "endpoint", arena),
                         .region = copy_option(options, "region", arena),
                         .key_id = copy_option(options, "key_id", arena),
                         .secret = copy_option(options, "secret", arena),
                         .session_token = copy_option(options, "session_token", arena),
                         .account_name = copy_option(options, "account_name", arena),
                         .account_key = copy_option(options, "account_key", arena)};
    json_decref(options);
    return true;
}

bool secret_find(const SecretKeys *keys, const json_t *secrets, const char *url, Arena *arena,
                 Credentials *out) {
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        json_t *secret = json_array_get(secrets, i);
        if (covers(secret, url) &&
            (!best || strlen(json_text(secret, "scope")) > strlen(json_text(best, "scope"))))
            best = secret;
    }
    return best && open_secret(keys, best, arena, out);
}
