#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/budget.h"
#include "engine/foreign_call.h"
#include "scan/header_cache.h"

static Status open_database(Engine *engine, Error *err) {
    const Settings *settings = engine->options.settings;
    char threads[32];
    snprintf(threads, sizeof threads, "%" PRIu64, settings->worker_threads);
    /* The last quarter is for scans, which the engine does not count. */
    snprintf(engine->memory_limit, sizeof engine->memory_limit, "%" PRIu64 "KiB",
             settings->vm_memory_size * 768);
    Buffer spills = {0};
    buffer_puts(&spills, engine->options.temporary ? engine->options.temporary : "");
    const char *const options[][2] = {
        {"threads", threads},
        {"memory_limit", engine->memory_limit},
        /* A checkpoint holds all the row groups that it merges in memory, uncompressed. */
        {"max_vacuum_tasks", "1"},
        /* Files are local, and its bookkeeping slows each read and outlives each file. */
        {"enable_external_file_cache", "false"},
        {"temp_directory", buffer_text(&spills)},
        {"default_null_order", "nulls_last_on_asc_first_on_desc"},
        /* Each of these can change an answer; see docs/architecture.md. */
        {"disabled_optimizers", "top_n_window_elimination,join_filter_pushdown,window_self_join,"
                                "join_elimination,common_subplan"},
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"allow_persistent_secrets", "false"},
    };
    duckdb_config config;
    Status st = duckdb_create_config(&config) ? error_nomem(err) : ST_OK;
    for (size_t i = 0; !st && i < COUNT_OF(options); i++)
        if (duckdb_set_config(config, options[i][0], options[i][1]))
            st = error_set(err, ST_INVALID, "%s cannot be %s", options[i][0], options[i][1]);
    char *message = NULL;
    if (!st && duckdb_open_ext(NULL, &engine->database, config, &message))
        st = error_set(err, ST_INVALID, "%s", message);
    duckdb_free(message);
    duckdb_destroy_config(&config);
    buffer_free(&spills);
    return st;
}

static Status confine(Engine *engine, Error *err) {
    const EngineOptions *options = &engine->options;
    const char *folders[] = {store_root(options->store), options->temporary, options->tables};
    Buffer sql = {0};
    buffer_puts(&sql, "SET allowed_directories = [");
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        if (!folders[i]) continue;
        buffer_quote(&sql, '\'', folders[i]);
        buffer_puts(&sql, ",");
    }
    buffer_puts(&sql, "]; SET allowed_configs = ['checkpoint_threshold', 'memory_limit',"
                      "'prefetch_all_parquet_files', 'late_materialization_max_rows',"
                      "'preserve_insertion_order'];"
                      "SET enable_external_access = false; SET lock_configuration = true");
    Status st = buffer_status(&sql, err);
    if (!st) st = connection_run(engine->installer, buffer_text(&sql), err);
    buffer_free(&sql);
    return st;
}

static Status start(Engine *engine, Error *err) {
    if (engine->options.is_server) budget_start(engine->options.settings->vm_memory_size << 20);
    TRY(open_database(engine, err));
    TRY(engine_connect(engine, &engine->installer, err));
    /* In the machine's zone, answers would differ between machines and casts be far slower. */
    TRY(connection_run(engine->installer, "SET GLOBAL TimeZone = 'UTC'", err));
    TRY(add_array_functions(engine, engine->installer, err));
    TRY(add_foreign_function(engine, engine->installer, err));
    TRY(add_catch_function(engine, engine->installer, err));
    if (!engine->options.is_server) return ST_OK;
    engine->headers =
        header_cache_create(MIN(engine->options.settings->vm_memory_size / 16, 512) << 20);
    if (!engine->headers) return error_nomem(err);
    TRY(engine_install_all(engine, err));
    return confine(engine, err);
}

Status engine_open(const EngineOptions *options, Engine **out, Error *err) {
    Engine *engine = calloc(1, sizeof *engine);
    if (!engine) return error_nomem(err);
    engine->options = *options;
    pthread_mutex_init(&engine->install_lock, NULL);
    pthread_mutex_init(&engine->sessions_lock, NULL);
    Status st = start(engine, err);
    if (st) engine_close(engine);
    *out = st ? NULL : engine;
    return st ? error_wrap(err, st, "cannot start the SQL engine") : ST_OK;
}

void engine_close(Engine *engine) {
    if (!engine) return;
    duckdb_disconnect(&engine->installer);
    duckdb_close(&engine->database);
    header_cache_destroy(engine->headers);
    map_free(&engine->sessions);
    pthread_mutex_destroy(&engine->install_lock);
    pthread_mutex_destroy(&engine->sessions_lock);
    free(engine);
}

void engine_set_listings(Engine *engine, ListingLookup *lookup, void *context) {
    engine->listings = lookup;
    engine->listings_context = context;
}

const EngineOptions *engine_options(const Engine *engine) {
    return &engine->options;
}

Status engine_connect(Engine *engine, duckdb_connection *out, Error *err) {
    return duckdb_connect(engine->database, out) ? error_nomem(err) : ST_OK;
}

static Status take_error(duckdb_result *result, Error *err) {
    const char *message = duckdb_result_error(result);
    return error_set(err, ST_INVALID, "%s", message ? message : "the statement failed");
}

Status connection_run(duckdb_connection connection, const char *sql, Error *err) {
    duckdb_result result;
    Status st = duckdb_query(connection, sql, &result) ? take_error(&result, err) : ST_OK;
    duckdb_destroy_result(&result);
    return st;
}

Status connection_query(duckdb_connection connection, const char *sql,
                        const char *const *parameters, size_t count, duckdb_result *out,
                        Error *err) {
    *out = (duckdb_result){0};
    if (!count) return duckdb_query(connection, sql, out) ? take_error(out, err) : ST_OK;
    duckdb_prepared_statement statement;
    Status st = ST_OK;
    if (duckdb_prepare(connection, sql, &statement))
        st = error_set(err, ST_INVALID, "%s", duckdb_prepare_error(statement));
    for (size_t i = 0; !st && i < count; i++)
        if (parameters[i] ? duckdb_bind_varchar(statement, i + 1, parameters[i])
                          : duckdb_bind_null(statement, i + 1))
            st = error_set(err, ST_INVALID, "the text is not valid UTF-8");
    if (!st && duckdb_execute_prepared(statement, out)) st = take_error(out, err);
    duckdb_destroy_prepare(&statement);
    return st;
}
