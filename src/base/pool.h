/* pool.h: worker threads, started on first need and shared first come, first served. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct Pool Pool;

/* Embed it in the work's own state. The pool does not touch a job once it has started it. */
typedef struct Job {
    void (*run)(struct Job *job);
    struct Job *next;
} Job;

/* NULL when out of memory. */
Pool *pool_create(size_t threads);
/* Runs the queued jobs first. Accepts NULL. */
void pool_destroy(Pool *pool);
size_t pool_size(const Pool *pool);

/* False if the pool has no thread and can start none. */
bool pool_submit(Pool *pool, Job *job);
/* Takes back a job that has not started; false if it has. */
bool pool_withdraw(Pool *pool, Job *job);
/* Whether jobs are waiting, so that a long one can requeue itself behind them. */
bool pool_is_contended(Pool *pool);

/* Calls task(context, i, lane, err) for each i below count, on the caller's thread and on free
 * workers, so it may be nested. `lane` is below pool_size(pool) and belongs to one thread for the
 * whole call: use it to pick scratch state. Stops early on failure and reports the lowest failed
 * item. With a NULL pool it runs on the caller's thread in lane 0. */
typedef Status PoolTask(void *context, size_t item, size_t lane, Error *err);
Status pool_for(Pool *pool, size_t count, PoolTask *task, void *context, Error *err);
