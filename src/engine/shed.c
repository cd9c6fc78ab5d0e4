/* The engine keeps each block that it writes until it reaches its memory limit, and offers no way
 * to drop one but to lower that limit for a moment. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/append.h"
#include "engine/internal.h"

/* So that the statement that restores the limit finds room. */
enum { SPARED_BYTES = 4 << 20 };

static Status set_limit(Engine *engine, const char *limit, Error *err) {
    char sql[64];
    snprintf(sql, sizeof sql, "SET memory_limit = '%s'", limit);
    return connection_run(engine->installer, sql, err);
}

static Status drop_blocks(Engine *engine, uint64_t bytes, Error *err) {
    duckdb_result result;
    Status st = connection_query(engine->installer,
                                 "SELECT sum(memory_usage_bytes), sum(memory_usage_bytes) FILTER "
                                 "(tag = 'BASE_TABLE') FROM duckdb_memory()",
                                 NULL, 0, &result, err);
    uint64_t held = duckdb_value_uint64(&result, 0, 0), blocks = duckdb_value_uint64(&result, 1, 0);
    duckdb_destroy_result(&result);
    if (!st && blocks > SPARED_BYTES) {
        char lowered[32];
        snprintf(lowered, sizeof lowered, "%" PRIu64 "B", held - MIN(bytes, blocks - SPARED_BYTES));
        /* It fails if some blocks cannot go, but only after the others have. */
        (void)set_limit(engine, lowered, &(Error){""});
    }
    TRY(set_limit(engine, engine->memory_limit, err));
    return st;
}

/* The installer's connection is free, since only sessions use it. */
Status engine_shed(Engine *engine, size_t idle_sessions, uint64_t bytes, Error *err) {
    pthread_mutex_lock(&engine->sessions_lock);
    Status st = engine->sessions.count > idle_sessions
                    ? error_set(err, ST_LIMIT, "a session is open")
                    : drop_blocks(engine, bytes, err);
    pthread_mutex_unlock(&engine->sessions_lock);
    return st;
}
