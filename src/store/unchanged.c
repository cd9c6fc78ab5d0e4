#include "store/unchanged.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "store/backend.h"

/* ST_NOT_FOUND for another version too. */
static Status find_version(Access *access, const char *path, uint64_t version, Error *err) {
    Place place;
    Entry now;
    TRY(place_resolve_file(access, path, &place, err));
    TRY(place.backend->stat(&place, false, &now, err));
    return now.version == version ? ST_OK : ST_NOT_FOUND;
}

Status store_check_unchanged(Access *access, const Entry *entry, const char *const *markers,
                             Error *err) {
    Status st =
        entry->is_folder ? ST_NOT_FOUND : find_version(access, entry->path, entry->version, err);
    for (; st == ST_NOT_FOUND && markers && *markers; markers++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", entry->path, *markers);
        st = find_version(access, path, entry->version, err);
    }
    return st == ST_NOT_FOUND ? error_changed(err) : st;
}

Snapshot snapshot_take(const Access *access, const char *path, int64_t since) {
    Entry folder = {0};
    if (!store_is_remote(access->store, path)) local_glance(access->store, path, &folder);
    return (Snapshot){path, since, folder.version};
}

/* Stamps are rounded down, so none from before the snapshot is later than it. One far ahead of now
 * is from a clock that is wrong, and must not make the file unreadable. */
static bool is_newer(const Snapshot *snapshot, int64_t touched) {
    return touched > snapshot->since && touched < clock_now() + NANOS_PER_SECOND;
}

/* Removing a file touches the nearest of its folders that remains. */
static bool may_be_removed(const Store *store, const Snapshot *snapshot, const char *file) {
    if (store_is_remote(store, file)) return false;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", file);
    Entry folder;
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (local_glance(store, path, &folder)) return is_newer(snapshot, folder.touched);
    }
    return false;
}

static Status judge(const Access *access, const Snapshot *snapshot, const char *path,
                    Status outcome, const Entry *found, Error *err) {
    bool has_changed = outcome == ST_NOT_FOUND ? may_be_removed(access->store, snapshot, path)
                                               : !outcome && is_newer(snapshot, found->touched);
    return has_changed ? error_changed(err) : outcome;
}

Status snapshot_read(Access *access, const Snapshot *snapshot, const char *path, uint64_t limit,
                     Buffer *out, Error *err) {
    Entry found = {0};
    return judge(access, snapshot, path, read_whole(access, path, limit, out, &found, err), &found,
                 err);
}

Status snapshot_stat(Access *access, const Snapshot *snapshot, const char *path, Arena *arena,
                     Entry *out, Error *err) {
    return judge(access, snapshot, path, store_stat(access, path, arena, out, err), out, err);
}

Status snapshot_check(const Access *access, const Snapshot *snapshot, Error *err) {
    return snapshot_take(access, snapshot->path, 0).identity == snapshot->identity
               ? ST_OK
               : error_changed(err);
}
