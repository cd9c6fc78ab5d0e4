/* password.h: Argon2 hashes, and a gate that checks passwords quickly yet slows guessing. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum { PASSWORD_HASH_SIZE = 128 };

Status password_hash(const char *password, char out[PASSWORD_HASH_SIZE], Error *err);

/* Thread-safe. */
typedef struct Gate Gate;

/* NULL when out of memory. */
Gate *gate_create(void);
/* Accepts NULL. */
void gate_destroy(Gate *gate);

typedef struct {
    const char *client, *name, *password;
    const char *hash;  /* what the password must match; NULL if there is no such user */
    const char *plain; /* or the right password itself, where the settings give it */
} Attempt;

/* ST_DENIED if it is wrong, and ST_LIMIT while failures are being slowed. */
Status gate_check(Gate *gate, const Attempt *attempt, Error *err);
