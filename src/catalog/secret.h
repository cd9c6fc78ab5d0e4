/* secret.h: credentials, sealed in a libsodium secret box in memory and on disk.
 * A secret is {name, type, scope, option_keys, persistent, sealed}. */
#pragma once

#include "catalog/catalog.h"

typedef struct {
    bool has_lasting;
    unsigned char lasting[32]; /* from the settings, for persistent secrets */
    unsigned char passing[32]; /* of this process, for the others */
} SecretKeys;

Status secret_keys_load(const Settings *settings, SecretKeys *out, Error *err);

/* `options` has lower-case keys, "type" among them. The caller owns *out. Messages show no value
 * but the type and the scope. */
Status secret_make(const SecretKeys *keys, const char *name, json_t *options, bool is_persistent,
                   json_t **out, Error *err);
/* Options sealed with the lasting key, to be part of another record; NULL when out of memory. */
json_t *secret_seal(const SecretKeys *keys, const json_t *options);
/* The options in a secret or in what secret_seal made, which the caller owns. NULL if they were
 * sealed under another key. */
json_t *secret_options(const SecretKeys *keys, const json_t *secret);
/* Opens that of an array of secrets which has the longest scope that covers `url`, copying into
 * `arena`. */
bool secret_find(const SecretKeys *keys, const json_t *secrets, const char *url, Arena *arena,
                 Credentials *out);
