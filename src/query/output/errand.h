/* errand.h: work that a worker does meanwhile, or else the thread that comes to need it. So a busy
 * pool can slow it down but never hold it up. */
#pragma once

#include <semaphore.h>

#include "base/pool.h"

/* Embed it first in the work's own state. Zero-initialise to start. */
typedef struct Errand {
    Job job;
    Status (*work)(struct Errand *errand, Error *err);
    Pool *pool; /* while it may still be queued there */
    bool is_pending;
    sem_t done;
    Status status;
    Error error;
} Errand;

/* With no pool it is done at once. It must not be pending. */
void errand_start(Errand *errand, Pool *pool, Status (*work)(Errand *errand, Error *err));
bool errand_is_done(Errand *errand);
/* Does it on this thread, if no worker has begun. */
void errand_help(Errand *errand);
/* Waits for its outcome; ST_OK if none is pending. */
Status errand_finish(Errand *errand, Error *err);
/* Waits only if a worker has begun. */
void errand_abandon(Errand *errand);
