#include <errno.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/leftovers.h"
#include "base/log.h"
#include "catalog/crawler.h"
#include "engine/time_cast.h"
#include "query/relay.h"
#include "query/remotes.h"
#include "store/undo.h"

static const char *absolute(Arena *arena, const char *path) {
    char *real = realpath(path, NULL), *here = real || *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole =
        here ? arena_printf(arena, "%s/%s", here, path) : arena_strdup(arena, real ? real : path);
    free(here);
    free(real);
    return whole;
}

static const char *shared_scratch(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : P_tmpdir;
}

static Status name_folders(Lake *lake, Error *err) {
    Arena *arena = &lake->arena;
    const char *state = lake->settings->data_dir;
    if (lake->is_server) TRY_IN(folder_make(state, err), err, "BEACON_DATA_DIR %s", state);
    state = absolute(arena, state);
    const char *scratch = absolute(arena, shared_scratch());
    if (!state || !scratch) return error_nomem(err);
    lake->tables = arena_printf(arena, "%s/tables", state);
    lake->indexes = arena_printf(arena, "%s/index", state);
    lake->temporary = lake->is_server ? arena_printf(arena, "%s/tmp/pharos", state)
                                      : leftovers_name_scratch(scratch, arena);
    lake->ingest = arena_printf(arena, "%s/ingest", state);
    bool has_all = lake->tables && lake->indexes && lake->temporary && lake->ingest;
    if (!has_all) return error_nomem(err);
    /* The engine would make it for all to read. If this fails, so will whatever needs it. */
    if (!lake->is_server) mkdir(lake->temporary, 0700);
    return ST_OK;
}

static Status open_store(Lake *lake, const char *root, Error *err) {
    const Settings *settings = lake->settings;
    bool is_default = !root;
    if (is_default && settings->s3_datasets && !settings->s3_bucket)
        return error_set(err, ST_INVALID, "BEACON_S3_DATASETS needs BEACON_S3_BUCKET");
    if (is_default)
        root = settings->s3_datasets
                   ? arena_printf(&lake->arena, "s3://%s", settings->s3_bucket)
                   : arena_printf(&lake->arena, "%s/datasets", settings->data_dir);
    if (!root || !(lake->workers = pool_create(settings->worker_threads))) return error_nomem(err);
    if (is_default && lake->is_server && !settings->s3_datasets)
        TRY_IN(folder_make(root, err), err, "%s", root);
    return store_open(root, settings, lake->workers, &lake->store, err);
}

/* `pharos serve --datasets .` has its state inside its root. */
static void hide_state(Lake *lake) {
    const char *folders[STATE_FOLDERS] = {lake->tables, lake->indexes, lake->temporary,
                                          lake->ingest};
    for (size_t i = 0, count = 0; i < STATE_FOLDERS; i++) {
        const char *real = absolute(&lake->arena, folders[i]);
        const char *inside = path_within(store_root(lake->store), real ? real : folders[i]);
        if (inside && *inside) lake->hidden[count++] = inside;
    }
}

/* Another command line holds the catalog only for one statement, so it is worth waiting for. */
static Status open_catalog(Lake *lake, bool writes, Error *err) {
    enum { TRIES = 200, PAUSE_MICROS = 50000 };
    const char *file = arena_printf(&lake->arena, "%s/pharos.db", lake->tables);
    if (!file) return error_nomem(err);
    if (writes && access(lake->tables, F_OK)) {
        TRY_IN(folder_make(lake->tables, err), err, "%s", lake->tables);
        chmod(lake->tables, 0700); /* it holds password hashes and every managed table */
    }
    for (int tries = 1;; tries++) {
        if (relay_is_listening(lake)) {
            lake->is_beside_server = !lake->is_server;
            return error_set(err, ST_EXISTS, "another server is using %s", file);
        }
        Status st = catalog_open(lake->engine, file, writes, &lake->catalog, err);
        if (st != ST_EXISTS || tries == TRIES) return st;
        usleep(PAUSE_MICROS);
    }
}

Status lake_catalog(Lake *lake, bool writes, Catalog **out, Error *err) {
    pthread_mutex_lock(&lake->catalog_lock);
    if (lake->catalog && writes && !catalog_writes(lake->catalog)) {
        catalog_close(lake->catalog);
        lake->catalog = NULL;
    }
    Status st = lake->catalog ? ST_OK : open_catalog(lake, writes, err);
    *out = lake->catalog;
    pthread_mutex_unlock(&lake->catalog_lock);
    return st;
}

/* The caller releases the array, which may be NULL. */
static json_t *list_secrets(Lake *lake) {
    pthread_mutex_lock(&lake->catalog_lock);
    if (!lake->catalog && !lake->relayed_secrets) lake->relayed_secrets = relay_secrets(lake);
    json_t *relayed = json_incref(lake->relayed_secrets);
    pthread_mutex_unlock(&lake->catalog_lock);
    if (relayed) return relayed;
    Catalog *catalog;
    Error err;
    if (!lake_catalog(lake, false, &catalog, &err)) return catalog_list(catalog, RECORD_SECRET);
    log_write(LOG_WARN, "%s", err.text);
    return NULL;
}

static bool find_secret(void *context, const char *url, Arena *arena, Credentials *out) {
    Lake *lake = context;
    json_t *secrets = list_secrets(lake);
    bool found = secret_find(&lake->keys, secrets, url, arena, out);
    json_decref(secrets);
    return found;
}

static Status find_listing(void *context, const char *name, Access *access, Arena *arena,
                           EntryList *out, Error *err) {
    const json_t *defining = ((Query *)access->context)->defining;
    if (json_has(defining, "name", name) && json_member(defining, "listing"))
        return listing_read(defining, access, arena, out, err);
    Catalog *catalog;
    TRY(lake_catalog(context, false, &catalog, err));
    json_t *table = catalog_get(catalog, RECORD_TABLE, name);
    Status st = table ? listing_read(table, access, arena, out, err)
                      : record_missing(RECORD_TABLE, name, err);
    json_decref(table);
    return st;
}

static Status start_server(Lake *lake, Error *err) {
    cache_set_limit((lake->settings->vm_memory_size << 20) / 16); /* of Atlas and BBF */
    Catalog *catalog;
    hide_state(lake);
    TRY(lake_catalog(lake, true, &catalog, err));
    leftovers_remove(lake->temporary, undo_noted, lake->store); /* of a server that was killed */
    TRY_IN(folder_make(lake->temporary, err), err, "%s", lake->temporary);
    chmod(lake->temporary, 0700);
    TRY(lake_provide_password(lake, err));
    TRY(relay_start(lake, &lake->relay, err));
    if (lake->index) TRY(index_start_background(lake->index, err));
    return lake->settings->crawler_enable ? schedule_start(lake, &lake->schedule, err) : ST_OK;
}

static Status start(Lake *lake, const char *root, Error *err) {
    TRY(secret_keys_load(lake->settings, &lake->keys, err));
    if (!(lake->gate = gate_create())) return error_nomem(err);
    TRY(name_folders(lake, err));
    TRY(open_store(lake, root, err));
    store_set_secrets(lake->store, find_secret, lake);
    store_set_scratch(lake->store, lake->temporary);
    if (lake->settings->file_stats_enable)
        TRY(index_open(lake->indexes, lake->store, lake->settings, &lake->index, err));
    EngineOptions options = {.settings = lake->settings,
                             .store = lake->store,
                             .index = lake->index,
                             .tables = lake->tables,
                             .temporary = lake->temporary,
                             .is_server = lake->is_server};
    TRY(engine_open(&options, &lake->engine, err));
    TRY(engine_apply_zones(lake->engine, err));
    engine_set_listings(lake->engine, find_listing, lake);
    engine_set_foreign(lake->engine, remotes_lookup);
    if (lake->is_server) return start_server(lake, err);
    leftovers_remove_orphans(shared_scratch(), undo_noted, lake->store);
    return ST_OK;
}

Status lake_open(const LakeOptions *options, Lake **out, Error *err) {
    Lake *lake = sodium_init() < 0 ? NULL : calloc(1, sizeof *lake);
    if (!lake) return error_nomem(err);
    *lake = (Lake){.settings = options->settings, .is_server = options->is_server};
    pthread_mutex_init(&lake->catalog_lock, NULL);
    Status st = start(lake, options->datasets, err);
    if (st) lake_close(lake);
    *out = st ? NULL : lake;
    return st;
}

void lake_close(Lake *lake) {
    if (!lake) return;
    bool owns_temporary = lake->temporary && (!lake->is_server || lake->catalog);
    schedule_stop(lake->schedule);
    relay_stop(lake->relay);
    index_close(lake->index);
    if (owns_temporary) folder_remove(lake->temporary);
    catalog_close(lake->catalog);
    engine_close(lake->engine);
    store_close(lake->store);
    pool_destroy(lake->workers);
    gate_destroy(lake->gate);
    json_decref(lake->relayed_secrets);
    pthread_mutex_destroy(&lake->catalog_lock);
    arena_free(&lake->arena);
    free(lake);
}

Status lake_load_pending(Lake *lake, const char *table, Error *err) {
    const Intake *intake = lake->intake;
    if (table && !strchr(table, '.')) return ST_OK;
    if (intake) return intake->load(intake, table, err);
    char mark[PATH_MAX];
    snprintf(mark, sizeof mark, "%s/" UNLOADED_MARK, lake->ingest);
    if (!table || access(mark, F_OK) || (!lake->is_server && relay_is_listening(lake)))
        return ST_OK;
    return error_set(err, ST_IO,
                     "rows of '%s' may wait in the journal; a running server loads them", table);
}

void lake_end_intake(Lake *lake) {
    schedule_stop(lake->schedule);
    relay_stop(lake->relay);
    lake->schedule = NULL;
    lake->relay = NULL;
    lake->intake = NULL;
}

const char *lake_temporary(const Lake *lake) {
    return lake->temporary;
}
