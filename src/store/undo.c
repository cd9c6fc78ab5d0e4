#include "store/undo.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "base/log.h"
#include "store/service.h"

#define NOTE "undo-"

static const char *endpoint_of(const Target *target) {
    return target->credentials.endpoint ? target->credentials.endpoint : "";
}

/* Also removes the folders that it leaves empty. */
static Status remove_file(Access *access, const char *folder, const char *name, Error *err) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    Status st = store_remove(access, path, err);
    for (char *slash; *path == '/' && (slash = strrchr(path + strlen(folder) + 1, '/'));) {
        *slash = '\0';
        rmdir(path);
    }
    return st == ST_NOT_FOUND ? ST_OK : st;
}

/* NULL at the end, and for a text that a kill has cut short. */
static const char *next_text(const Buffer *steps, size_t *at) {
    if (*at == steps->size || !memchr(steps->data + *at, 0, steps->size - *at)) return NULL;
    const char *text = (const char *)steps->data + *at;
    *at += strlen(text) + 1;
    return text;
}

static void take_back(Store *store, const Buffer *steps) {
    size_t at = 0;
    const char *endpoint = next_text(steps, &at), *path = next_text(steps, &at);
    const char *upload = next_text(steps, &at);
    if (!upload) return;
    Access access = {.store = store, .may_name_urls = true, .may_leave_root = true};
    Target target = {0};
    Error err;
    Status st = *path == '/' ? ST_OK : target_find(&access, path, &target, &err);
    if (!st && strcmp(endpoint, endpoint_of(&target)) != 0)
        st = error_set(&err, ST_INVALID, "it went to another endpoint than is set now");
    Call abort = {.query = {{"uploadId", upload}}, .http.method = "DELETE"};
    if (!st && *upload) st = service_call(&target, &abort, &(HttpReply){0}, &err);
    const char *name = NULL;
    while (!st && (name = next_text(steps, &at))) st = remove_file(&access, path, name, &err);
    if (!name) name = next_text(steps, &at);
    if (st && st != ST_NOT_FOUND)
        log_write(LOG_WARN, "an unfinished write to %s may have left %s%s: %s", path,
                  name ? "files named " : "its parts", name ? basename(name) : "", err.text);
    arena_free(&target.arena);
}

static Status scratch_error(Error *err) {
    return error_set(err, ST_IO, "the temporary folder: %s", strerror(errno));
}

static Status write_note(Undo *undo, Error *err) {
    const char *scratch = undo->store->scratch;
    snprintf(undo->note, sizeof undo->note, "%s/" NOTE "XXXXXX", scratch);
    int file = mkostemp(undo->note, O_CLOEXEC);
    if (file < 0) {
        *undo->note = '\0';
        return scratch_error(err);
    }
    Status st = file_write_all(file, undo->steps.data, undo->steps.size, err);
    if (!st && (fsync(file) || folder_sync(scratch, err))) st = scratch_error(err);
    close(file);
    return st;
}

Status undo_begin(Access *access, const char *path, const char *upload, const char *const *names,
                  size_t count, Undo *out, Error *err) {
    Store *store = access->store;
    *out = (Undo){.store = store};
    Target target = {0};
    Status st = store_is_remote(store, path) ? target_find(access, path, &target, err) : ST_OK;
    if (!st && target.url)
        buffer_printf(&out->steps, "%s%c%s", endpoint_of(&target), 0, target.url);
    if (!st && !target.url)
        buffer_printf(&out->steps, "%c%s/%s", 0, *path == '/' ? "" : store->root, path);
    arena_free(&target.arena);
    TRY(st);
    buffer_printf(&out->steps, "%c%s%c", 0, upload, 0);
    for (size_t i = 0; i < count; i++) buffer_append(&out->steps, names[i], strlen(names[i]) + 1);
    TRY(buffer_status(&out->steps, err));
    return store->scratch ? write_note(out, err) : ST_OK;
}

Status undo_end(Undo *undo, Status outcome, Error *err) {
    bool has_failed = outcome;
    if (has_failed) take_back(undo->store, &undo->steps);
    /* A note that came back after a power cut would take back what was acknowledged. */
    if (*undo->note && (unlink(undo->note) || folder_sync(undo->store->scratch, &(Error){""})) &&
        !has_failed) {
        outcome = scratch_error(err);
        take_back(undo->store, &undo->steps);
    }
    buffer_free(&undo->steps);
    return outcome;
}

void undo_noted(void *store, const char *scratch) {
    DIR *folder = opendir(scratch);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, NOTE, strlen(NOTE)) != 0) continue;
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (file < 0) continue;
        Buffer steps = {0};
        if (!file_load(file, SIZE_MAX, &steps, &(Error){""})) take_back(store, &steps);
        buffer_free(&steps);
        close(file);
    }
    closedir(folder);
}
