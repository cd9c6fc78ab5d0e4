/* shelf.h: the remote sources that were closed last. A query opens a file to bind and again to
 * scan, and would otherwise wait for its header twice. Thread-safe. */
#pragma once

#include <pthread.h>

#include "base/map.h"

/* Embed it in what is kept. */
typedef struct Shelved {
    const char *path;
    uint64_t version;
    size_t size;
    void (*destroy)(struct Shelved *item);
    struct Shelved *older, *newer;
} Shelved;

/* Start with only the lock initialised. */
typedef struct {
    pthread_mutex_t lock;
    Map items; /* by path */
    Shelved *oldest, *newest;
    size_t size;
} Shelf;

/* Takes the item over, and destroys the oldest to make room. */
void shelf_put(Shelf *shelf, Shelved *item);
/* Hands back the item for this version of the file, or NULL. */
Shelved *shelf_take(Shelf *shelf, const char *path, uint64_t version);
void shelf_free(Shelf *shelf);
