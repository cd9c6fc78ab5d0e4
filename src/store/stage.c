/* Local paths for libraries that open files themselves. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"
#include "store/backend.h"

typedef struct {
    Handle from;
    int to;
} Download;

static Status cannot_stage(Error *err) {
    return error_set(err, ST_IO, "cannot make a local copy: %s", strerror(errno));
}

static Status download_part(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Download *download = context;
    uint64_t offset = (uint64_t)item * LONGEST_REQUEST;
    Extent part = {offset, MIN(download->from.entry->size - offset, LONGEST_REQUEST)};
    char *bytes = malloc(part.size);
    Status st = bytes ? backend_remote.read(&download->from, part, bytes, err) : error_nomem(err);
    for (uint64_t done = 0; !st && done < part.size;) {
        ssize_t put = pwrite(download->to, bytes + done, part.size - done, (off_t)(offset + done));
        if (put < 0) st = cannot_stage(err);
        done += (uint64_t)put;
    }
    free(bytes);
    return st;
}

/* The copy keeps the folders and the ending of its original, which say how to read it. */
static char *name_copy_of(const Entry *entry, const char *staging, Arena *arena) {
    size_t scheme = url_scheme_length(entry->path);
    const char *path = entry->path + scheme;
    bool on_web = url_is_web(entry->path);
    uint64_t key[] = {hash_bytes(entry->path, strlen(entry->path)), entry->version};
    char *copy = arena_printf(arena, "%s/%016" PRIx64 "/%.*s", staging, hash_bytes(key, sizeof key),
                              (int)strcspn(path, on_web ? "?#" : ""), path);
    /* The path of a web URL is not normal. */
    for (char *dots; copy && on_web && (dots = strstr(copy + strlen(staging), "/.."));)
        dots[1] = '_';
    return copy;
}

static Status download(Access *access, const Entry *entry, char *path, size_t kept, Error *err) {
    for (char *slash = path + kept; slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool failed = mkdir(path, 0700) && errno != EEXIST;
        *slash = '/';
        if (failed) return cannot_stage(err);
    }
    /* Not truncated: another thread may be making, or reading, the very same bytes. */
    Download download = {{access, entry, -1}, open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    if (download.to < 0) return cannot_stage(err);
    size_t parts = (entry->size + LONGEST_REQUEST - 1) / LONGEST_REQUEST;
    Status st = pool_for(access->store->waiters, parts, download_part, &download, err);
    return close(download.to) && !st ? cannot_stage(err) : st;
}

Status store_local_path(Access *access, const Entry *entry, const char *staging, Arena *arena,
                        const char **out, Error *err) {
    Place place;
    TRY(place_resolve_file(access, entry->path, &place, err));
    if (place.backend == &backend_remote) {
        char *copy = name_copy_of(entry, staging, arena);
        *out = copy;
        return copy ? download(access, entry, copy, strlen(staging), err) : error_nomem(err);
    }
    TRY(place.backend->stat(&place, true, &(Entry){0}, err)); /* for the fence's sake */
    *out = place.path[0] == '/' ? arena_strdup(arena, place.path)
                                : arena_printf(arena, "%s/%s", access->store->root, place.path);
    return *out ? ST_OK : error_nomem(err);
}
