#include "catalog/password.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

/* OWASP's choice for Argon2id. */
enum { PASSES = 2, MEMORY = 19 << 20 };
enum { SLOTS = 4096, DIGEST = crypto_generichash_BYTES };

/* After this many failures for one name from one client, each further try waits a second. */
enum { FREE_FAILURES = 10 };

struct Gate {
    unsigned char key[crypto_generichash_KEYBYTES];
    pthread_mutex_t hashing;   /* one Argon2 at a time bounds memory and processor use */
    pthread_mutex_t lock;      /* guards the rest */
    int64_t name_debts[SLOTS]; /* the time by which past failures are paid for */
    unsigned char accepted[SLOTS][DIGEST]; /* of a hash and the password that matched it */
};

Status password_hash(const char *password, char out[PASSWORD_HASH_SIZE], Error *err) {
    return crypto_pwhash_str(out, password, strlen(password), PASSES, MEMORY) ? error_nomem(err)
                                                                              : ST_OK;
}

Gate *gate_create(void) {
    Gate *gate = calloc(1, sizeof *gate);
    if (!gate) return NULL;
    randombytes_buf(gate->key, sizeof gate->key);
    pthread_mutex_init(&gate->hashing, NULL);
    pthread_mutex_init(&gate->lock, NULL);
    return gate;
}

void gate_destroy(Gate *gate) {
    if (!gate) return;
    pthread_mutex_destroy(&gate->hashing);
    pthread_mutex_destroy(&gate->lock);
    free(gate);
}

static void digest(const Gate *gate, const char *first, const char *second,
                   unsigned char out[DIGEST]) {
    crypto_generichash_state state;
    crypto_generichash_init(&state, gate->key, sizeof gate->key, DIGEST);
    crypto_generichash_update(&state, (const unsigned char *)first, strlen(first) + 1);
    crypto_generichash_update(&state, (const unsigned char *)second, strlen(second));
    crypto_generichash_final(&state, out, DIGEST);
}

static bool is_spent(int64_t debt) {
    return debt - clock_steady() > (FREE_FAILURES - 1) * NANOS_PER_SECOND;
}

static void charge(int64_t *debt) {
    int64_t now = clock_steady();
    *debt = MAX(*debt, now) + NANOS_PER_SECOND;
}

/* A wrong login takes as long whether or not the user exists. */
static bool verify(Gate *gate, const Attempt *attempt) {
    char ignored[PASSWORD_HASH_SIZE];
    Error err;
    pthread_mutex_lock(&gate->hashing);
    bool matches = attempt->hash && !crypto_pwhash_str_verify(attempt->hash, attempt->password,
                                                              strlen(attempt->password));
    if (!attempt->hash) (void)password_hash(attempt->password, ignored, &err);
    pthread_mutex_unlock(&gate->hashing);
    return matches;
}

Status gate_check(Gate *gate, const Attempt *attempt, Error *err) {
    unsigned char given[DIGEST], right[DIGEST];
    digest(gate, attempt->name, attempt->client, right);
    size_t slot = (right[0] | right[1] << 8) % SLOTS;
    digest(gate, attempt->hash ? attempt->hash : "", attempt->password, given);
    if (attempt->plain) digest(gate, "", attempt->plain, right);

    pthread_mutex_lock(&gate->lock);
    /* The right password waits too, or the refusals would tell it from the wrong ones. */
    bool waits = is_spent(gate->name_debts[slot]);
    bool passes = !sodium_memcmp(given, attempt->plain ? right : gate->accepted[slot], DIGEST);
    pthread_mutex_unlock(&gate->lock);
    if (waits) return error_set(err, ST_LIMIT, "too many failed logins; try again in a second");
    if (passes) return ST_OK;

    passes = verify(gate, attempt);
    pthread_mutex_lock(&gate->lock);
    if (passes)
        memcpy(gate->accepted[slot], given, DIGEST);
    else
        charge(&gate->name_debts[slot]);
    pthread_mutex_unlock(&gate->lock);
    return passes ? ST_OK : error_set(err, ST_DENIED, "wrong user name or password");
}
