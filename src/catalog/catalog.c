#include "catalog/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/json.h"

/* Raise it when a record or a table changes shape, and convert the older ones in load. */
#define FORMAT_VERSION "1"

static const char *const kind_names[RECORD_KINDS] = {"table",  "crawler",  "user",   "role",
                                                     "secret", "password", "catalog"};

struct Catalog {
    Access access;
    Session *session; /* for opening and closing */
    bool writes, is_attached;
    pthread_mutex_t change_lock;
    pthread_rwlock_t records_lock;
    json_t *records[RECORD_KINDS];
};

static Status run(Session *session, const char *sql, Error *err) {
    return session_execute(session, sql, NULL, 0, NULL, err);
}

static Status attach(Catalog *catalog, const char *file, const char *suffix, Error *err) {
    Buffer sql = {0};
    buffer_puts(&sql, "ATTACH ");
    buffer_quote(&sql, '\'', file);
    buffer_printf(&sql, " AS beacon (TYPE duckdb%s)", suffix);
    Status st = buffer_status(&sql, err);
    if (!st) st = run(catalog->session, buffer_text(&sql), err);
    buffer_free(&sql);
    if (st && strstr(err->text, "Could not set lock"))
        return error_set(err, ST_EXISTS, "another process is using it");
    return st;
}

/* Made under another name, so that a crash leaves a whole catalog or none. */
static Status create_as(Catalog *catalog, const char *draft, const char *file, Error *err) {
    static const char tables[] =
        "CREATE SCHEMA beacon.public; CREATE SCHEMA beacon.pharos;"
        "CREATE TABLE beacon.pharos.format AS SELECT " FORMAT_VERSION " AS version;"
        "CREATE TABLE beacon.pharos.records AS SELECT 'table' AS kind, 'default' AS name,"
        " '{\"name\": \"default\", \"kind\": \"empty\"}' AS body;"
        "CHECKPOINT beacon; DETACH beacon";
    /* The engine's default is its oldest format, whose text takes longer to compress. */
    TRY(attach(catalog, draft, ", STORAGE_VERSION 'v1.3.0'", err));
    TRY(run(catalog->session, tables, err));
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, file, RENAME_NOREPLACE) && errno != EEXIST &&
        link(draft, file) && errno != EEXIST)
        return error_set(err, ST_IO, "%s", strerror(errno));
    return ST_OK;
}

/* One process at a time, so that each finds the draft of one that was killed, and no other. */
static Status create(Catalog *catalog, const char *file, Error *err) {
    char folder[PATH_MAX], draft[PATH_MAX], drafts[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", file);
    snprintf(drafts, sizeof drafts, "%s.new", file);
    snprintf(draft, sizeof draft, "%s.new/draft.db", file);
    int lock = open(dirname(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0) return error_set(err, ST_IO, "%s", strerror(errno));
    TEMP_FAILURE_RETRY(flock(lock, LOCK_EX));
    folder_remove(drafts);
    Status st = folder_make(drafts, err);
    if (!st) st = create_as(catalog, draft, file, err);
    folder_remove(drafts);
    close(lock);
    return st;
}

static Status check_version(Catalog *catalog, Error *err) {
    json_t *rows;
    if (session_execute(catalog->session, "FROM beacon.pharos.format", NULL, 0, &rows, err))
        return error_set(err, ST_CORRUPT, "it is not a Pharos catalog");
    const char *version = string_text(json_array_get(json_array_get(rows, 0), 0));
    Status st = ST_OK;
    if (strcmp(version, FORMAT_VERSION) != 0)
        st = error_set(err, ST_UNSUPPORTED, "its format %s needs a newer Pharos", version);
    json_decref(rows);
    return st;
}

static Status load_row(Catalog *catalog, json_t *row, Error *err) {
    const char *kind = string_text(json_array_get(row, 0));
    const char *name = string_text(json_array_get(row, 1));
    for (size_t i = 0; i < RECORD_KINDS; i++) {
        if (strcmp(kind, kind_names[i]) != 0) continue;
        json_t *record = json_loads(string_text(json_array_get(row, 2)), 0, NULL);
        if (!json_object_set_new(catalog->records[i], name, record)) return ST_OK;
    }
    return error_set(err, ST_CORRUPT, "the record of %s '%s' is damaged", kind, name);
}

static Status load(Catalog *catalog, const char *file, Error *err) {
    for (size_t i = 0; i < RECORD_KINDS; i++)
        if (!(catalog->records[i] = json_object())) return error_nomem(err);
    bool is_absent = access(file, F_OK) && errno == ENOENT;
    if (is_absent && !catalog->writes) return ST_OK;
    if (is_absent) TRY(create(catalog, file, err));
    TRY(attach(catalog, file, catalog->writes ? "" : ", READ_ONLY", err));
    catalog->is_attached = true;
    TRY(check_version(catalog, err));
    json_t *rows;
    TRY(session_execute(catalog->session, "FROM beacon.pharos.records", NULL, 0, &rows, err));
    Status st = ST_OK;
    for (size_t i = 0; !st && i < json_array_size(rows); i++)
        st = load_row(catalog, json_array_get(rows, i), err);
    json_decref(rows);
    return st;
}

Status catalog_open(Engine *engine, const char *file, bool writes, Catalog **out, Error *err) {
    Catalog *catalog = calloc(1, sizeof *catalog);
    if (!catalog) return error_nomem(err);
    catalog->writes = writes;
    pthread_mutex_init(&catalog->change_lock, NULL);
    pthread_rwlock_init(&catalog->records_lock, NULL);
    Status st = session_open(engine, &catalog->access, &catalog->session, err);
    if (!st) st = load(catalog, file, err);
    if (st) catalog_close(catalog);
    *out = st ? NULL : catalog;
    return st ? error_wrap(err, st, "cannot open the catalog %s", file) : ST_OK;
}

void catalog_close(Catalog *catalog) {
    if (!catalog) return;
    Error ignored; /* what has committed is in the log either way */
    if (catalog->is_attached) (void)run(catalog->session, "DETACH beacon", &ignored);
    session_close(catalog->session);
    for (size_t i = 0; i < RECORD_KINDS; i++) json_decref(catalog->records[i]);
    pthread_mutex_destroy(&catalog->change_lock);
    pthread_rwlock_destroy(&catalog->records_lock);
    free(catalog);
}

bool catalog_writes(const Catalog *catalog) {
    return catalog->writes;
}

json_t *catalog_get(Catalog *catalog, RecordKind kind, const char *name) {
    pthread_rwlock_rdlock(&catalog->records_lock);
    json_t *record = json_incref(json_object_get(catalog->records[kind], name));
    pthread_rwlock_unlock(&catalog->records_lock);
    return json_is_null(record) ? NULL : record;
}

static int compare_members(const void *a, const void *b, void *key) {
    return strcmp(json_text(*(json_t *const *)a, key), json_text(*(json_t *const *)b, key));
}

bool records_sort(json_t *records, const char *key) {
    size_t count = json_array_size(records);
    json_t **items = calloc(count + 1, sizeof(json_t *));
    if (!items) return false;
    for (size_t i = 0; i < count; i++) items[i] = json_incref(json_array_get(records, i));
    qsort_r(items, count, sizeof(json_t *), compare_members, (void *)key);
    for (size_t i = 0; i < count; i++) json_array_set_new(records, i, items[i]);
    free(items);
    return true;
}

json_t *catalog_list(Catalog *catalog, RecordKind kind) {
    json_t *list = json_array(), *record;
    const char *name;
    bool failed = !list;
    pthread_rwlock_rdlock(&catalog->records_lock);
    json_object_foreach(catalog->records[kind], name, record) {
        if (!json_is_null(record) && json_array_append(list, record)) failed = true;
    }
    pthread_rwlock_unlock(&catalog->records_lock);
    if (!failed && records_sort(list, "name")) return list;
    json_decref(list);
    return NULL;
}

Status change_begin(Change *change, Catalog *catalog, Session *session, Error *err) {
    *change = (Change){.catalog = catalog, .session = session, .staged = json_array()};
    return change->staged ? run(session, "BEGIN", err) : error_nomem(err);
}

void change_lock(Change *change) {
    if (!change->is_locked) pthread_mutex_lock(&change->catalog->change_lock);
    change->is_locked = true;
}

Status change_put(Change *change, RecordKind kind, const char *name, json_t *record, Error *err) {
    change_lock(change);
    /* Deleting reads every record, and ingestion may make 100,000. */
    bool is_new =
        !json_array_size(change->staged) && !json_object_get(change->catalog->records[kind], name);
    json_t *entry = json_pack("[i,s,O?]", kind, name, record);
    if (json_array_append_new(change->staged, entry)) return error_nomem(err);
    const char *row[3] = {kind_names[kind], name};
    if (!is_new)
        TRY(session_execute(change->session,
                            "DELETE FROM beacon.pharos.records WHERE kind = $1 AND name = $2", row,
                            2, NULL, err));
    if (!record || json_is_false(json_object_get(record, "persistent"))) return ST_OK;
    char *body = json_compact(record);
    if (!(row[2] = body)) return error_nomem(err);
    Status st =
        session_execute(change->session, "INSERT INTO beacon.pharos.records VALUES ($1, $2, $3)",
                        row, 3, NULL, err);
    free(body);
    return st;
}

static json_t *records_of(const Catalog *catalog, const json_t *entry, const char **name) {
    *name = string_text(json_array_get(entry, 1));
    return catalog->records[json_integer_value(json_array_get(entry, 0))];
}

/* Holds a place, with null, for each new name, so that nothing can fail after the commit. */
static Status reserve(Catalog *catalog, const json_t *staged, Error *err) {
    bool has_failed = false;
    pthread_rwlock_wrlock(&catalog->records_lock);
    for (size_t i = 0; !has_failed && i < json_array_size(staged); i++) {
        const char *name;
        json_t *records = records_of(catalog, json_array_get(staged, i), &name);
        has_failed = !json_object_get(records, name) && json_object_set(records, name, json_null());
    }
    pthread_rwlock_unlock(&catalog->records_lock);
    return has_failed ? error_nomem(err) : ST_OK;
}

static void settle(Catalog *catalog, const json_t *staged, bool is_committed) {
    const char *name;
    json_t *entry;
    size_t i;
    pthread_rwlock_wrlock(&catalog->records_lock);
    json_array_foreach(staged, i, entry) {
        json_t *records = records_of(catalog, entry, &name);
        if (is_committed)
            json_object_iter_set(records, json_object_iter_at(records, name),
                                 json_array_get(entry, 2));
    }
    json_array_foreach(staged, i, entry) {
        json_t *records = records_of(catalog, entry, &name);
        if (json_is_null(json_object_get(records, name))) json_object_del(records, name);
    }
    pthread_rwlock_unlock(&catalog->records_lock);
}

Status change_end(Change *change, Status outcome, Error *err) {
    Error ignored; /* a cancelled session rolls back as it closes */
    if (!outcome) outcome = reserve(change->catalog, change->staged, err);
    if (outcome)
        (void)run(change->session, "ROLLBACK", &ignored);
    else
        outcome = session_perform(change->session, "COMMIT", err);
    settle(change->catalog, change->staged, !outcome);
    if (change->is_locked) pthread_mutex_unlock(&change->catalog->change_lock);
    json_decref(change->staged);
    return outcome;
}

Status record_missing(RecordKind kind, const char *name, Error *err) {
    return error_set(err, ST_NOT_FOUND, "%s '%s' not found", kind_names[kind], name);
}

Status record_exists(RecordKind kind, const char *name, Error *err) {
    return error_set(err, ST_EXISTS, "%s '%s' already exists", kind_names[kind], name);
}
