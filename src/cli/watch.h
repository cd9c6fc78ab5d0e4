/* watch.h: a thread beside a command's work that shows its progress and turns Ctrl-C into a
 * cancellation, so that the work can clean up after itself. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    /* The caller sets these. Both are called from the watching thread. */
    void (*cancel)(void *context);
    double (*progress)(void *context); /* from 0 to 1, or negative while unknown */
    void *context;
    const char *draft; /* a file to remove if the work does not stop in time, or NULL */

    pthread_t thread;
    pthread_mutex_t lock; /* guards the two flags */
    bool may_draw, is_drawn;
    int signal;
} Watch;

/* Holds the signals back. Call it before any thread is started. */
void watch_prepare(void);
Status watch_start(Watch *watch, Error *err);
/* Removes the bar for good, before something else is written to the terminal. */
void watch_hide(Watch *watch);
void watch_stop(Watch *watch);
/* Once all is cleaned up: ends the process by the signal that it got, if any, as shells expect. */
void watch_deliver(const Watch *watch);
