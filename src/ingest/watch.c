/* The watch folder. A file is claimed by a rename into its hidden folder .loading, under a name
 * that is never used twice. The journal's entry holds that name, and the file is removed when the
 * entry is delivered, also after a crash. So a file that is still there has not been taken. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folder.h"
#include "ingest/inserts.h"
#include "ingest/parcel.h"

#define CLAIMED ".loading"
enum { POLL_MILLISECONDS = 200, QUIET_MICROS = 1000000, STAMP_LENGTH = 17 };

typedef char Path[PATH_MAX];

static const char *path_in(const char *folder, const char *name, Path out) {
    return snprintf(out, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ? out : "";
}

Status watch_settle(const char *path, Error *err) {
    if (unlink(path)) return errno == ENOENT ? ST_OK : error_at(err, path);
    Path folder;
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    return folder_sync(folder, err);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcasecmp(text + strlen(text) - strlen(end), end);
}

/* A claimed file's name with its stamp before the extension: lab.oven.<mark><stamp>.json.gz */
static const char *stamped_name(const char *claimed, const char *mark, bool drops_gz, Path out) {
    const char *name = claimed + STAMP_LENGTH;
    int size = (int)strlen(name), plain = size - (ends_with(name, ".gz") ? 3 : 0);
    const char *extension = memrchr(name, '.', (size_t)plain);
    int stem = extension ? (int)(extension - name) : plain;
    snprintf(out, PATH_MAX, "%.*s.%s%.*s%.*s", stem, name, mark, STAMP_LENGTH - 1, claimed,
             (drops_gz ? plain : size) - stem, name + stem);
    return out;
}

typedef struct {
    RowsLabel label;
    char name[NAME_MAX + 1], table[TABLE_NAME_ROOM]; /* the label borrows from the first */
    bool is_packed, is_sql;
    Buffer contents, converted; /* the second has the rows of SQL as JSON */
} Watched;

/* dbms.table[.source[.hash[.policy]]][.anything].json|sql[.gz], of which the hash and the policy
 * count only if they are one. */
static Status read_name(Ingest *ingest, const char *name, Watched *file, Error *err) {
    enum { DATABASE, TABLE, SOURCE, HASH, POLICY, PARTS };
    file->is_packed = ends_with(name, ".gz");
    snprintf(file->name, sizeof file->name, "%.*s", (int)strlen(name) - (file->is_packed ? 3 : 0),
             name);
    char *extension = strrchr(file->name, '.'), *rest = file->name;
    if (extension) *extension++ = '\0';
    const char *parts[PARTS];
    for (size_t i = 0; i < PARTS; i++) parts[i] = rest ? strsep(&rest, ".") : "";
    if (!*parts[DATABASE] || !*parts[TABLE] || !extension ||
        !words_have("json jsonl ndjson sql", extension))
        return error_set(err, ST_INVALID, "its name is not DBMS.TABLE.json or DBMS.TABLE.sql");
    file->is_sql = !strcasecmp(extension, "sql");
    bool is_mapped = !file->is_sql && policy_exists(ingest, parts[POLICY]);
    file->label = (RowsLabel){parts[DATABASE], parts[TABLE], parts[SOURCE],
                              is_mapped ? parts[POLICY] : "", ""};
    if (strlen(parts[HASH]) == HASH_DIGITS &&
        strspn(parts[HASH], "0123456789abcdef") == HASH_DIGITS)
        memcpy(file->label.hash, parts[HASH], HASH_DIGITS);
    return table_name(parts[DATABASE], parts[TABLE], file->table, err);
}

static Status read_rows(Parcel *parcel, const char *path, Watched *file, Error *err) {
    TRY(path_load(path, MOST_TEXT_BYTES, &file->contents, err));
    if (file->is_packed) TRY(buffer_gunzip(&file->contents, MOST_TEXT_BYTES, err));
    Span text = buffer_span(&file->contents), rows = text;
    TRY(buffer_status(&file->contents, err));
    if (span_starts_with(text, "\xFF\xFE") || span_starts_with(text, "\xFE\xFF"))
        return error_set(err, ST_INVALID, "it is in UTF-16, and must be UTF-8");
    if (file->is_sql) {
        TRY(inserts_to_rows(text, file->table, &file->converted, err));
        rows = buffer_span(&file->converted);
        TRY(buffer_status(&file->converted, err));
    }
    return parcel_add_labelled(parcel, &file->label, rows, err);
}

static Status refuse_file(Ingest *ingest, const char *path, const char *claimed, const char *mark,
                          const char *reason, Error *err) {
    const char *folder = ingest_folders(ingest).error;
    Path name, target;
    stamped_name(claimed, mark, false, name);
    TRY(reason_store(folder, name, reason, err));
    if (rename(path, path_in(folder, name, target))) {
        Buffer contents = {0}; /* the error folder is on another file system */
        Status st = path_load(path, SIZE_MAX, &contents, err);
        if (!st) st = file_store(folder, name, buffer_span(&contents), err);
        buffer_free(&contents);
        TRY(st ? st : watch_settle(path, err));
    }
    ingest_log_error(ingest, "Operator", "%s is in the error folder: %s", name, reason);
    return ST_OK;
}

static Status archive_and_commit(Parcel *parcel, const char *path, const char *claimed, Span text,
                                 Error *err) {
    Ingest *ingest = parcel->ingest;
    pthread_mutex_lock(&ingest->lock);
    OperatorOptions options = ingest->options;
    const char *archive = ingest->folders.archive;
    pthread_mutex_unlock(&ingest->lock);
    Path name;
    if (options.archiving != ARCHIVE_NEVER)
        TRY(archive_store(archive, strtoll(claimed, NULL, 10),
                          stamped_name(claimed, "", true, name), text, options.compresses, err));
    if (!parcel->entries.size) return watch_settle(path, err);
    const char *origin = arena_printf(&parcel->arena, "%c%s", ORIGIN_FILE, path);
    return origin ? parcel_commit(parcel, span_of(origin), err) : error_nomem(err);
}

static Status take_file(Ingest *ingest, const char *folder, const char *claimed, Error *err) {
    if (strspn(claimed, "0123456789") != STAMP_LENGTH - 1 || strlen(claimed) <= STAMP_LENGTH)
        return ST_OK;
    Parcel parcel = {ingest, .sending = SENT_ARCHIVED_FILE};
    Watched file = {0};
    Path room;
    const char *path = path_in(folder, claimed, room);
    int64_t began = micros_now();
    Status st = read_name(ingest, claimed + STAMP_LENGTH, &file, err);
    if (!st) st = read_rows(&parcel, path, &file, err);
    uint64_t rows = parcel_rows(&parcel);
    Span text = buffer_span(&file.contents);
    if (!st) st = tsd_info_add(&parcel, &file.label, text, err);
    if (!st) st = archive_and_commit(&parcel, path, claimed, text, err);
    if (file.is_sql) stream_note_sql(ingest, file.table, st, rows, began);
    if (st == ST_INVALID || st == ST_EXISTS) {
        Error reason = *err;
        st = refuse_file(ingest, path, claimed,
                         st == ST_EXISTS ? REPEATED_MARK "." : REFUSED_MARK ".", reason.text, err);
    }
    parcel_free(&parcel);
    buffer_free(&file.contents);
    buffer_free(&file.converted);
    return st ? error_wrap(err, st, "%s waits", claimed + STAMP_LENGTH) : ST_OK;
}

/* The kernel grants a read lease only while nobody has the file open for writing. Where it grants
 * none, as on another user's file, the time since the last write must do. */
static bool is_finished(const char *path) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode)) return false;
    int64_t age =
        micros_now() - status.st_mtim.tv_sec * MICROS_PER_SECOND - status.st_mtim.tv_nsec / 1000;
    if (llabs(age) < QUIET_MICROS) return false;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return true;
    fcntl(file, F_SETSIG,
          SIGURG); /* which is ignored, unlike the default that a broken lease sends */
    bool is_written = fcntl(file, F_SETLEASE, F_RDLCK) && errno == EAGAIN;
    close(file);
    return !is_written;
}

static Status claim_file(Ingest *ingest, const char *folder, const char *name, Error *err) {
    (void)ingest;
    Path path, claims, target;
    if (!is_finished(path_in(folder, name, path))) return ST_OK;
    TRY_IN(folder_make(path_in(folder, CLAIMED, claims), err), err, "%s", claims);
    snprintf(target, sizeof target, "%s/" CLAIMED "/%0*" PRId64 ".%s", folder, STAMP_LENGTH - 1,
             micros_now(), name);
    if (rename(path, target)) return errno == ENOENT ? ST_OK : error_at(err, path);
    return folder_sync(folder, err);
}

/* Programs that copy files write under such names first. */
static int is_offered(const struct dirent *entry) {
    return *entry->d_name != '.' && !ends_with(entry->d_name, ".tmp") &&
           !ends_with(entry->d_name, ".part") && !ends_with(entry->d_name, ".filepart");
}

typedef Status Visit(Ingest *ingest, const char *folder, const char *name, Error *err);

/* False if any visit failed. */
static bool visit_files(Ingest *ingest, const char *folder, Visit *visit) {
    struct dirent **names = NULL;
    bool is_clean = true;
    for (int i = 0, count = scandir(folder, &names, is_offered, alphasort); i < count;
         free(names[i++])) {
        Error err;
        if (ingest->is_stopping || !visit(ingest, folder, names[i]->d_name, &err)) continue;
        ingest_log_error(ingest, "Operator", "%s", err.text);
        is_clean = false;
    }
    free(names);
    return is_clean;
}

void *watcher_run(void *context) {
    enum { SLOWER_AFTER_FAILURE = 10 };
    Ingest *ingest = context;
    for (bool is_clean = true;
         ingest_pause(ingest, POLL_MILLISECONDS * (is_clean ? 1 : SLOWER_AFTER_FAILURE));) {
        tasks_run_due(ingest);
        pthread_mutex_lock(&ingest->lock);
        const char *watch = ingest->options.threads ? ingest->folders.watch : NULL;
        pthread_mutex_unlock(&ingest->lock);
        Path claims;
        if (watch) visit_files(ingest, watch, claim_file);
        is_clean = !watch || visit_files(ingest, path_in(watch, CLAIMED, claims), take_file);
    }
    return NULL;
}
