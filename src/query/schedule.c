/* Runs crawlers on their schedules. A crawler's first run is one period after it is first seen. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/crawler.h"
#include "query/internal.h"

#define TICK (NANOS_PER_SECOND / 4)

typedef struct Schedule {
    Lake *lake;
    pthread_t thread;
    json_t *last_runs;    /* steady time by name */
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    Query *running;
    bool stops;
} Schedule;

/* False once the schedule is stopping. */
static bool set_running(Schedule *schedule, Query *query) {
    pthread_mutex_lock(&schedule->lock);
    schedule->running = query;
    bool stops = schedule->stops;
    pthread_mutex_unlock(&schedule->lock);
    return !stops;
}

static void run(Schedule *schedule, const char *name) {
    Query *query = NULL;
    json_t *report = NULL;
    Error err;
    Status st = query_create(schedule->lake, &(Caller){.kind = CALLER_ADMIN}, &query, &err);
    if (!st && set_running(schedule, query)) st = crawler_run(query, name, &report, &err);
    if (set_running(schedule, NULL) && st) log_write(LOG_WARN, "crawler %s: %s", name, err.text);
    json_t *failure;
    size_t index;
    json_array_foreach(json_object_get(report, "failed"), index, failure)
        log_write(LOG_WARN, "crawler %s: table %s: %s", name,
                  string_text(json_array_get(failure, 0)), string_text(json_array_get(failure, 1)));
    json_decref(report);
    query_close(query);
}

static void run_those_due(Schedule *schedule) {
    json_t *crawlers = catalog_list(schedule->lake->catalog, RECORD_CRAWLER);
    json_t *last_runs = json_object();
    for (size_t i = 0; i < json_array_size(crawlers); i++) {
        const json_t *crawler = json_array_get(crawlers, i);
        const char *name = json_text(crawler, "name");
        int64_t period = crawler_period(crawler, schedule->lake->settings) * NANOS_PER_SECOND;
        int64_t last = json_integer_value(json_object_get(schedule->last_runs, name));
        if (!period) continue;
        bool is_due = last && clock_steady() - last >= period;
        if (is_due) run(schedule, name);
        json_object_set_new(last_runs, name, json_integer(last && !is_due ? last : clock_steady()));
    }
    json_decref(schedule->last_runs);
    schedule->last_runs = last_runs;
    json_decref(crawlers);
}

static void *keep_schedule(void *context) {
    Schedule *schedule = context;
    for (bool stops = false; !stops;) {
        run_those_due(schedule);
        int64_t next = clock_now() + TICK;
        struct timespec until = {next / NANOS_PER_SECOND, next % NANOS_PER_SECOND};
        pthread_mutex_lock(&schedule->lock);
        if (!schedule->stops) pthread_cond_timedwait(&schedule->wake, &schedule->lock, &until);
        stops = schedule->stops;
        pthread_mutex_unlock(&schedule->lock);
    }
    return NULL;
}

Status schedule_start(Lake *lake, Schedule **out, Error *err) {
    Schedule *schedule = malloc(sizeof *schedule);
    if (!schedule) return error_nomem(err);
    *schedule = (Schedule){
        .lake = lake, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&schedule->thread, NULL, keep_schedule, schedule)) {
        free(schedule);
        return error_nomem(err);
    }
    *out = schedule;
    return ST_OK;
}

void schedule_stop(Schedule *schedule) {
    if (!schedule) return;
    pthread_mutex_lock(&schedule->lock);
    schedule->stops = true;
    if (schedule->running) query_cancel(schedule->running);
    pthread_cond_signal(&schedule->wake);
    pthread_mutex_unlock(&schedule->lock);
    pthread_join(schedule->thread, NULL);
    json_decref(schedule->last_runs);
    free(schedule);
}
