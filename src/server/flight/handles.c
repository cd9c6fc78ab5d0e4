#include "server/flight/handles.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/map.h"

/* For each owner and kind. */
enum { MOST_HANDLES = 4096, MOST_BYTES = 128 << 20 };

typedef struct Held {
    struct Held *older;
    HandleKind kind;
    char id[UUID_SIZE];
    int64_t expiry;
    json_t *content;
    size_t size;
    char owner[];
} Held;

struct Handles {
    pthread_mutex_t lock;
    int64_t lives[HANDLE_PREPARED + 1];
    Held *newest;
    Map by_id; /* those that it lacks are listed only until the next sweep */
};

static int64_t nanoseconds(uint64_t seconds) {
    return (int64_t)MIN(seconds, INT32_MAX) * NANOS_PER_SECOND;
}

Handles *handles_create(const Settings *settings) {
    Handles *handles = malloc(sizeof *handles);
    if (handles)
        *handles =
            (Handles){PTHREAD_MUTEX_INITIALIZER,
                      .lives = {nanoseconds(settings->flight_sql_token_ttl_secs),
                                nanoseconds(settings->flight_sql_statement_ttl_secs),
                                nanoseconds(settings->flight_sql_prepared_statement_ttl_secs)}};
    return handles;
}

static void forget(Handles *handles, Held *held) {
    if (held->content) map_remove(&handles->by_id, held->id, strlen(held->id));
    json_decref(held->content);
    held->content = NULL;
}

/* Drops what has expired by `now`, and what is too much beside `added`, which may be NULL. */
static void sweep(Handles *handles, int64_t now, const Held *added) {
    size_t count = 1, bytes = added ? added->size : 0;
    for (Held **link = &handles->newest, *held; (held = *link);) {
        bool is_rival = added && held->content && held->kind == added->kind &&
                        !strcmp(held->owner, added->owner);
        bool is_excess = is_rival && (++count > MOST_HANDLES || (bytes += held->size) > MOST_BYTES);
        if (held->content && held->expiry > now && !is_excess) {
            link = &held->older;
            continue;
        }
        forget(handles, held);
        *link = held->older;
        free(held);
    }
}

void handles_destroy(Handles *handles) {
    if (!handles) return;
    sweep(handles, INT64_MAX, NULL);
    map_free(&handles->by_id);
    free(handles);
}

Status handles_put(Handles *handles, Handle *handle, json_t *content, size_t size, Error *err) {
    size_t owner_size = strlen(handle->owner) + 1;
    Held *held = content ? malloc(sizeof *held + owner_size) : NULL;
    MapSlot *slot = NULL;
    if (held) {
        int64_t now = clock_steady();
        if (!*handle->id) uuid_make(handle->id);
        *held = (Held){NULL, handle->kind, "", now + handles->lives[handle->kind], content, size};
        memcpy(held->id, handle->id, UUID_SIZE);
        memcpy(held->owner, handle->owner, owner_size);
        pthread_mutex_lock(&handles->lock);
        Held *earlier = map_get(&handles->by_id, held->id, strlen(held->id));
        if (earlier) forget(handles, earlier);
        sweep(handles, now, held);
        if ((slot = map_put(&handles->by_id, NULL, held->id, strlen(held->id)))) {
            held->older = handles->newest;
            slot->value = handles->newest = held;
        }
        pthread_mutex_unlock(&handles->lock);
    }
    if (slot) return ST_OK;
    free(held);
    json_decref(content);
    return error_nomem(err);
}

json_t *handles_get(Handles *handles, const Handle *handle, bool removes) {
    int64_t now = clock_steady();
    json_t *content = NULL;
    pthread_mutex_lock(&handles->lock);
    Held *held = map_get(&handles->by_id, handle->id, strlen(handle->id));
    if (held && held->kind == handle->kind && held->expiry > now &&
        (!handle->owner || !strcmp(handle->owner, held->owner))) {
        content = json_incref(held->content);
        if (held->kind == HANDLE_PREPARED) held->expiry = now + handles->lives[held->kind];
        if (removes) forget(handles, held);
    }
    pthread_mutex_unlock(&handles->lock);
    return content;
}
