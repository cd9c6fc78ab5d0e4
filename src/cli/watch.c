#include "cli/watch.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

enum { TICKS_PER_SECOND = 10, QUIET_TICKS = 3, GRACE_SECONDS = 3, BAR_WIDTH = 30 };

/* watch_stop's word to the thread. Nobody else has a use for it, since it is ignored by default. */
#define DONE SIGURG

static sigset_t watched_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, DONE};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action; /* what nohup has us ignore stays ignored */
        sigaction(numbers[i], NULL, &action);
        if (numbers[i] != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&signals, numbers[i]);
    }
    return signals;
}

void watch_prepare(void) {
    sigset_t signals = watched_signals();
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

static void draw(Watch *watch, int ticks) {
    double done = MIN(watch->progress(watch->context), 1);
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = (done < 0 ? i == ticks % BAR_WIDTH : i < done * BAR_WIDTH) ? '#' : '-';
    fprintf(stderr, "\r[%s] ", bar);
    if (done >= 0) fprintf(stderr, "%3d%% ", (int)(100 * done));
    fprintf(stderr, "%.1f s\033[K", (double)ticks / TICKS_PER_SECOND);
    watch->is_drawn = true;
}

void watch_hide(Watch *watch) {
    pthread_mutex_lock(&watch->lock);
    if (watch->is_drawn) fputs("\r\033[K", stderr);
    watch->may_draw = watch->is_drawn = false;
    pthread_mutex_unlock(&watch->lock);
}

void watch_deliver(const Watch *watch) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL); /* a closed pipe's signal has been waiting */
    if (!watch->signal) return;
    signal(watch->signal, SIG_DFL); /* a shell starts a background job with SIGINT ignored */
    raise(watch->signal);
}

static void *keep_watch(void *argument) {
    Watch *watch = argument;
    sigset_t signals = watched_signals();
    const struct timespec tick = {.tv_nsec = NANOS_PER_SECOND / TICKS_PER_SECOND};
    int number;
    for (int ticks = 1; (number = sigtimedwait(&signals, NULL, &tick)) < 0; ticks++) {
        pthread_mutex_lock(&watch->lock);
        if (watch->may_draw && ticks >= QUIET_TICKS) draw(watch, ticks);
        pthread_mutex_unlock(&watch->lock);
    }
    if (number == DONE) return NULL;
    watch->signal = number;
    watch->cancel(watch->context);
    watch_hide(watch);
    /* The work may be stuck on a full pipe, or the user may ask again. */
    if (sigtimedwait(&signals, NULL, &(struct timespec){.tv_sec = GRACE_SECONDS}) == DONE)
        return NULL;
    if (watch->draft) unlink(watch->draft);
    watch_deliver(watch);
    return NULL;
}

Status watch_start(Watch *watch, Error *err) {
    pthread_mutex_init(&watch->lock, NULL);
    watch->may_draw = isatty(STDERR_FILENO);
    if (pthread_create(&watch->thread, NULL, keep_watch, watch))
        return error_set(err, ST_NOMEM, "cannot start a thread");
    return ST_OK;
}

void watch_stop(Watch *watch) {
    pthread_kill(watch->thread, DONE);
    pthread_join(watch->thread, NULL);
    watch_hide(watch);
    pthread_mutex_destroy(&watch->lock);
}
