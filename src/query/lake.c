#include <ftw.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "query/internal.h"

#pragma weak index_open
#pragma weak index_close

static const char *absolute(Arena *arena, const char *path) {
    char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole = here ? arena_printf(arena, "%s/%s", here, path) : arena_strdup(arena, path);
    free(here);
    return whole;
}

static Status name_folders(Lake *lake, Error *err) {
    Arena *arena = &lake->arena;
    const char *state = absolute(arena, lake->settings->data_dir), *scratch = getenv("TMPDIR");
    scratch = absolute(arena, scratch && *scratch ? scratch : P_tmpdir);
    if (!state || !scratch) return error_nomem(err);
    uint64_t unique;
    randombytes_buf(&unique, sizeof unique);
    lake->tables = arena_printf(arena, "%s/tables", state);
    lake->indexes = arena_printf(arena, "%s/index", state);
    lake->temporary = lake->is_server ? arena_printf(arena, "%s/tmp", state)
                                      : arena_printf(arena, "%s/pharos-%" PRIx64, scratch, unique);
    return lake->tables && lake->indexes && lake->temporary ? ST_OK : error_nomem(err);
}

static Status open_store(Lake *lake, const char *root, Error *err) {
    const Settings *settings = lake->settings;
    if (!root && settings->s3_datasets && !settings->s3_bucket)
        return error_set(err, ST_INVALID, "BEACON_S3_DATASETS needs BEACON_S3_BUCKET");
    if (!root)
        root = settings->s3_datasets
                   ? arena_printf(&lake->arena, "s3://%s", settings->s3_bucket)
                   : arena_printf(&lake->arena, "%s/datasets", settings->data_dir);
    if (!root || !(lake->workers = pool_create(settings->worker_threads))) return error_nomem(err);
    return store_open(root, settings, lake->workers, &lake->store, err);
}

static Status start(Lake *lake, const char *root, Error *err) {
    TRY(name_folders(lake, err));
    TRY(open_store(lake, root, err));
    if (index_open && lake->settings->file_stats_enable)
        TRY(index_open(lake->indexes, lake->store, lake->settings, &lake->index, err));
    EngineOptions options = {.settings = lake->settings,
                             .store = lake->store,
                             .index = lake->index,
                             .tables = lake->tables,
                             .temporary = lake->temporary,
                             .is_server = lake->is_server};
    return engine_open(&options, &lake->engine, err);
}

Status lake_open(const LakeOptions *options, Lake **out, Error *err) {
    Lake *lake = sodium_init() < 0 ? NULL : calloc(1, sizeof *lake);
    if (!lake) return error_nomem(err);
    *lake = (Lake){.settings = options->settings, .is_server = options->is_server};
    Status st = start(lake, options->datasets, err);
    if (st) lake_close(lake);
    *out = st ? NULL : lake;
    return st;
}

void lake_close(Lake *lake) {
    if (!lake) return;
    engine_close(lake->engine);
    if (lake->index) index_close(lake->index);
    store_close(lake->store);
    pool_destroy(lake->workers);
    if (lake->temporary) rmdir(lake->temporary);
    arena_free(&lake->arena);
    free(lake);
}

const char *lake_temporary(const Lake *lake) {
    return lake->temporary;
}

Status lake_login(Lake *lake, const char *name, const char *password, Caller *out, Error *err) {
    const Settings *settings = lake->settings;
    const char *right = settings->admin_password;
    bool passes = !name ? settings->auth_anonymous_enabled
                        : right && !strcmp(name, settings->admin_username) &&
                              strlen(password) == strlen(right) &&
                              !sodium_memcmp(password, right, strlen(right));
    if (!passes) return error_set(err, ST_DENIED, "wrong user name or password");
    out->kind = name ? CALLER_ADMIN : CALLER_READER;
    snprintf(out->name, sizeof out->name, "%s", name ? name : "anonymous");
    return ST_OK;
}
