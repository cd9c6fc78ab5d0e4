#include "server/history.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/log.h"
#include "engine/token.h"
#include "query/output/output.h"
#include "server/values.h"

enum { VERSION = 1, MOST_FILE_BYTES = 32 << 20, MOST_BODY_BYTES = 64 << 10 };

#define RECORD_START "\n{\"query_id\":\"%s\""

struct History {
    pthread_mutex_t lock; /* guards the files' names, and the rest */
    int file;
    uint64_t size;
    const char *paths[2]; /* the newer, then the older */
    Arena arena;
};

static Status open_newer(History *history, Error *err) {
    history->file = open(history->paths[0], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (history->file < 0)
        return error_set(err, ST_IO, "%s: %s", history->paths[0], strerror(errno));
    history->size = (uint64_t)lseek(history->file, 0, SEEK_END);
    return ST_OK;
}

Status history_open(const char *data_dir, History **out, Error *err) {
    History *history = *out = malloc(sizeof *history);
    if (!history) return error_nomem(err);
    *history = (History){.lock = PTHREAD_MUTEX_INITIALIZER, .file = -1};
    const char *folder = arena_printf(&history->arena, "%s/tables", data_dir);
    if (!folder) return error_nomem(err);
    history->paths[0] = arena_printf(&history->arena, "%s/query_metrics.jsonl", folder);
    history->paths[1] = arena_printf(&history->arena, "%s/query_metrics.old.jsonl", folder);
    if (!history->paths[0] || !history->paths[1]) return error_nomem(err);
    TRY_IN(folder_make(folder, err), err, "%s", folder);
    return open_newer(history, err);
}

void history_close(History *history) {
    if (!history) return;
    if (history->file >= 0) close(history->file);
    arena_free(&history->arena);
    free(history);
}

static Status append_line(History *history, const Buffer *line, Error *err) {
    TRY(buffer_status(line, err));
    if (history->size > MOST_FILE_BYTES && rename(history->paths[0], history->paths[1]) == 0) {
        close(history->file);
        history->file = -1;
    }
    if (history->file < 0) TRY(open_newer(history, err));
    history->size += line->size;
    return file_write_all(history->file, line->data, line->size, err);
}

void history_add(History *history, const char *id, json_t *record) {
    Buffer line = {0};
    Error err;
    buffer_printf(&line, RECORD_START ",\"version\":%d", id, VERSION);
    size_t brace = line.size;
    json_append(&line, record);
    if (!line.failed) line.data[brace] = ',';
    pthread_mutex_lock(&history->lock);
    Status st = append_line(history, &line, &err);
    pthread_mutex_unlock(&history->lock);
    if (st) log_write(LOG_WARN, "the metrics of query %s are lost: %s", id, err.text);
    buffer_free(&line);
}

/* JSON text holds no newline, so no query can pose as the start of a record. */
static json_t *find_in_file(int file, const char *start) {
    off_t size = lseek(file, 0, SEEK_END);
    char *text = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    if (text == MAP_FAILED) return NULL;
    const char *found = memmem(text, (size_t)size, start, strlen(start));
    json_t *record =
        found ? json_loadb(found, (size_t)(text + size - found), JSON_DISABLE_EOF_CHECK, NULL)
              : NULL;
    munmap(text, (size_t)size);
    return record;
}

json_t *history_find(History *history, const char *id) {
    char start[sizeof RECORD_START + UUID_SIZE];
    int files[2];
    json_t *record = NULL;
    snprintf(start, sizeof start, RECORD_START, id);
    pthread_mutex_lock(&history->lock);
    for (size_t i = 0; i < 2; i++) files[i] = open(history->paths[i], O_RDONLY | O_CLOEXEC);
    pthread_mutex_unlock(&history->lock);
    for (size_t i = 0; i < 2; i++) {
        if (files[i] < 0) continue;
        if (!record) record = find_in_file(files[i], start);
        close(files[i]);
    }
    if (json_integer_value(json_object_get(record, "version")) == VERSION) {
        json_object_del(record, "version");
        return record;
    }
    json_decref(record);
    return NULL;
}

/* How much of a statement is safe to show. Credentials follow one of a few words in statements that
 * define something, and anywhere they may be part of a URL. */
static size_t safe_length(const char *sql) {
    static const char *const definers[] = {"CREATE", "ALTER", "ATTACH", "COPY"};
    static const char *const guards[] = {"PASSWORD", "SECRET", "OPTIONS", "ATTACH", "CRAWLER"};
    const char *at = sql;
    bool defines = false;
    for (Token token = token_next(&at); token.kind != TOKEN_END; token = token_next(&at)) {
        for (size_t i = 0; i < COUNT_OF(definers); i++) defines |= token_is(token, definers[i]);
        for (size_t i = 0; defines && i < COUNT_OF(guards); i++)
            if (token_is(token, guards[i])) return (size_t)(at - sql);
        bool is_url = memmem(token.start, token.length, "://", 3);
        if (is_url &&
            (memchr(token.start, '@', token.length) || memchr(token.start, '=', token.length)))
            return (size_t)(token.start - sql);
    }
    return strlen(sql);
}

json_t *history_redact(json_t *body) {
    if (json_dumpb(body, NULL, 0, JSON_COMPACT) > MOST_BODY_BYTES)
        return json_pack("{ss}", "omitted", "the body is too large to keep");
    const char *sql = json_string_value(json_object_get(body, "sql"));
    json_t *shown = json_deep_copy(body); /* other threads read it */
    size_t length = sql ? safe_length(sql) : 0;
    if (sql && sql[length] &&
        json_object_set_new(shown, "sql", json_sprintf("%.*s ...", (int)length, sql)))
        json_object_del(shown, "sql");
    return shown;
}
