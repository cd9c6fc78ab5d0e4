/* Queries for the targets that need the engine. Valid SQL may run for ever, so they are cancelled.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "fuzz.h"

enum { PATROL_MICROS = 100000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Query *running;
static int64_t began;

static void *patrol(void *unused) {
    for (;; usleep(PATROL_MICROS)) {
        pthread_mutex_lock(&lock);
        if (running && clock_steady() - began > NANOS_PER_SECOND) query_cancel(running);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

Lake *fuzz_lake(void) {
    static Lake *lake;
    if (lake) return lake;
    Error err;
    fuzz_require(lake_open(&(LakeOptions){&fuzz_settings, NULL, true}, &lake, &err), &err);
    if (pthread_create(&(pthread_t){0}, NULL, patrol, NULL)) abort();
    return lake;
}

static void watch(Query *query) {
    pthread_mutex_lock(&lock);
    running = query;
    began = clock_steady();
    pthread_mutex_unlock(&lock);
}

Query *fuzz_query_open(void) {
    Query *query;
    Error err;
    fuzz_require(query_create(fuzz_lake(), &(Caller){CALLER_ADMIN, "admin"}, &query, &err), &err);
    watch(query);
    return query;
}

void fuzz_query_close(Query *query) {
    watch(NULL);
    query_close(query);
}

void fuzz_statement(const char *sql) {
    Query *query = fuzz_query_open();
    Result *result;
    ArrowArray rows = {0};
    Error err;
    if (!query_start(query, sql, &result, &err) && result && !result_next(result, &rows, &err) &&
        rows.release)
        rows.release(&rows);
    fuzz_query_close(query);
}
