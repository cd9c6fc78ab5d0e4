#include "query/output/errand.h"

static void run(Job *job) {
    Errand *errand = (Errand *)job;
    errand->status = errand->work(errand, &errand->error);
    sem_post(&errand->done);
}

void errand_start(Errand *errand, Pool *pool, Status (*work)(Errand *errand, Error *err)) {
    errand->job.run = run;
    errand->work = work;
    errand->is_pending = true;
    sem_init(&errand->done, 0, 0);
    errand->pool = pool && pool_submit(pool, &errand->job) ? pool : NULL;
    if (!errand->pool) run(&errand->job);
}

bool errand_is_done(Errand *errand) {
    int value = 0;
    sem_getvalue(&errand->done, &value);
    return value > 0;
}

static bool withdraw(Errand *errand) {
    Pool *pool = errand->pool;
    errand->pool = NULL;
    return pool && pool_withdraw(pool, &errand->job);
}

void errand_help(Errand *errand) {
    if (withdraw(errand)) run(&errand->job);
}

Status errand_finish(Errand *errand, Error *err) {
    if (!errand->is_pending) return ST_OK;
    errand_help(errand);
    while (sem_wait(&errand->done)) continue; /* interrupted by a signal */
    sem_destroy(&errand->done);
    errand->is_pending = false;
    if (errand->status) *err = errand->error;
    return errand->status;
}

void errand_abandon(Errand *errand) {
    Error ignored;
    if (withdraw(errand)) sem_post(&errand->done);
    (void)errand_finish(errand, &ignored);
}
