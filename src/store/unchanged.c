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

Status snapshot_take(const Access *access, const char *path, int64_t since, Snapshot *out,
                     Error *err) {
    Entry folder = {0};
    Status st = store_is_remote(access->store, path)
                    ? ST_OK
                    : local_glance(access->store, path, &folder, err);
    *out = (Snapshot){path, since, folder.version};
    return st == ST_NOT_FOUND ? ST_OK : st;
}

/* Stamps are rounded down, so none from before the snapshot is later than it. One far ahead of now
 * is from a clock that is wrong, and must not make the file unreadable. */
static bool is_newer(const Snapshot *snapshot, int64_t touched) {
    return touched > snapshot->since && touched < clock_now() + NANOS_PER_SECOND;
}

/* ST_NOT_FOUND if the file was never there. Removing it would have touched the nearest of its
 * folders that remains. A link to nothing stands for a disk that is not mounted, or data not yet
 * fetched. */
static Status explain_absence(const Access *access, const Snapshot *snapshot, Gap *gap,
                              const char *file, Error *err) {
    if (store_is_remote(access->store, file) || !access_may_read(access, file)) return ST_NOT_FOUND;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", file);
    for (char *slash; (slash = strrchr(path, '/'));) {
        Entry folder;
        *slash = '\0';
        Status st = local_glance(access->store, path, &folder, err);
        if (st == ST_NOT_FOUND) continue;
        TRY(st);
        *slash = '/';
        if (local_is_link(access->store, path))
            return error_set(err, ST_IO, "%s is a link to nothing", path);
        if (is_newer(snapshot, folder.touched)) return error_changed(err);
        if (file[strlen(path)]) stpcpy(stpcpy(gap->folder, path), "/");
        return ST_NOT_FOUND;
    }
    return ST_NOT_FOUND;
}

static Status judge(const Access *access, const Snapshot *snapshot, Gap *gap, const char *path,
                    Status outcome, const Entry *found, Error *err) {
    if (outcome == ST_NOT_FOUND) return explain_absence(access, snapshot, gap, path, err);
    return !outcome && is_newer(snapshot, found->touched) ? error_changed(err) : outcome;
}

Status snapshot_read(Access *access, const Snapshot *snapshot, Gap *gap, const char *path,
                     uint64_t limit, Buffer *out, Error *err) {
    if (*gap->folder && !strncmp(path, gap->folder, strlen(gap->folder))) return ST_NOT_FOUND;
    Entry found = {0};
    return judge(access, snapshot, gap, path, read_whole(access, path, limit, out, &found, err),
                 &found, err);
}

Status snapshot_stat(Access *access, const Snapshot *snapshot, const char *path, Arena *arena,
                     Entry *out, Error *err) {
    return judge(access, snapshot, &(Gap){""}, path, store_stat(access, path, arena, out, err), out,
                 err);
}

Status snapshot_check(const Access *access, const Snapshot *snapshot, Error *err) {
    Snapshot now;
    TRY(snapshot_take(access, snapshot->path, 0, &now, err));
    return now.identity == snapshot->identity ? ST_OK : error_changed(err);
}
