#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/service.h"
#include "store/sort.h"

enum { REQUESTS_AT_ONCE = 32 };

static Status open_url(Store *store, const char *root, Error *err) {
    char *normal = arena_strdup(&store->arena, root);
    store->root = normal;
    TRY_IN(normal ? url_normalise(root, normal, err) : error_nomem(err), err, "the datasets root");
    return ST_OK;
}

static Status open_folder(Store *store, const char *root, Error *err) {
    char real[PATH_MAX];
    if (!realpath(root, real) ||
        (store->root_fd = open(real, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(err, errno == ENOENT ? ST_NOT_FOUND : ST_IO, "datasets folder %s: %s",
                         root, strerror(errno));
    store->root = arena_strdup(&store->arena, real[1] ? real : "");
    return store->root ? ST_OK : error_nomem(err);
}

Status store_open(const char *root, const Settings *settings, Pool *workers, Store **out,
                  Error *err) {
    Store *store = malloc(sizeof *store);
    if (!store) return error_nomem(err);
    *store = (Store){.root_fd = -1,
                     .settings = settings,
                     .workers = workers,
                     .shelf.lock = PTHREAD_MUTEX_INITIALIZER};
    store->waiters = pool_create(MAX(REQUESTS_AT_ONCE, 2 * pool_size(workers)));
    store->remote = remote_create();
    Status st =
        url_scheme_length(root) ? open_url(store, root, err) : open_folder(store, root, err);
    if (!st && (!store->waiters || !store->remote)) st = error_nomem(err);
    if (st) store_close(store);
    *out = st ? NULL : store;
    return st;
}

void store_close(Store *store) {
    if (!store) return;
    pool_destroy(store->waiters);
    shelf_free(&store->shelf);
    remote_destroy(store->remote);
    if (store->root_fd >= 0) close(store->root_fd);
    arena_free(&store->arena);
    free(store);
}

void store_set_secrets(Store *store, SecretLookup *lookup, void *context) {
    store->find_secret = lookup;
    store->secrets = context;
}

void store_set_scratch(Store *store, const char *scratch) {
    store->scratch = scratch;
}

const char *store_root(const Store *store) {
    return store->root;
}

bool store_is_remote(const Store *store, const char *path) {
    return url_scheme_length(path) || (store->root_fd < 0 && path[0] != '/');
}

Pool *store_pool(Store *store, const char *path) {
    return store_is_remote(store, path) ? store->waiters : store->workers;
}

static uint64_t tag_all(const void *context, const char *name, size_t length, bool may_be_folder) {
    (void)context, (void)name, (void)length, (void)may_be_folder;
    return 1;
}

Status store_list(Access *access, const char *folder, Arena *arena, EntryList *out, Error *err) {
    Place place;
    Buffer children = {0}, entries = {0};
    Status st = place_resolve(access, folder, &place, err);
    if (!st)
        st = place.backend->list(&place,
                                 &(Listing){"", tag_all, NULL, arena, .children = &children}, err);
    if (st == ST_NOT_FOUND) st = ST_OK; /* as in a bucket, where a folder is only a prefix */
    for (size_t at = 0; !st && at < children.size; at += sizeof(Child)) {
        const Child *child = (const Child *)(children.data + at);
        if (child->tag && (child->entry.is_folder || access_may_read(access, child->entry.path)))
            buffer_append(&entries, &child->entry, sizeof(Entry));
    }
    if (!st) st = buffer_status(&entries, err);
    if (!st)
        st = entries_sort((Entry *)entries.data, entries.size / sizeof(Entry), arena, out, err);
    buffer_free(&children);
    buffer_free(&entries);
    return st ? error_in_path(err, st, folder) : ST_OK;
}

Status store_stat(Access *access, const char *path, Arena *arena, Entry *out, Error *err) {
    Place place;
    TRY(place_resolve_file(access, path, &place, err));
    TRY(place.backend->stat(&place, false, out, err));
    if (out->is_folder) return error_set(err, ST_NOT_FOUND, "a folder, not a file");
    out->path = arena_strdup(arena, place.path);
    return out->path ? ST_OK : error_nomem(err);
}

Status read_whole(Access *access, const char *path, uint64_t limit, Buffer *out, Entry *found,
                  Error *err) {
    Place place;
    TRY(place_resolve_file(access, path, &place, err));
    size_t before = out->size;
    Status st = place.backend->read_all(&place, limit, out, found, err);
    if (st) out->size = before;
    return st;
}

Status store_read(Access *access, const char *path, uint64_t limit, Buffer *out, Error *err) {
    return read_whole(access, path, limit, out, &(Entry){0}, err);
}

Status store_local_path(Access *access, const Entry *entry, Arena *arena, const char **out,
                        Error *err) {
    Place place;
    TRY(place_resolve_file(access, entry->path, &place, err));
    if (place.backend != &backend_local) return error_set(err, ST_UNSUPPORTED, "not a local file");
    TRY(place.backend->stat(&place, true, &(Entry){0}, err)); /* for the fence's sake */
    *out = place.path[0] == '/' ? arena_strdup(arena, place.path)
                                : arena_printf(arena, "%s/%s", access->store->root, place.path);
    return *out ? ST_OK : error_nomem(err);
}

Status store_put(Access *access, const char *file, const char *path, bool replace, Error *err) {
    Place place;
    TRY(place_resolve(access, path, &place, err));
    if (!strcmp(place.path, ".") || path[strlen(path) - 1] == '/')
        return error_set(err, ST_INVALID, "a folder, not a file");
    struct stat info;
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    Status st = fd < 0 || fstat(fd, &info)
                    ? error_set(err, ST_IO, "cannot read the file to store: %s", strerror(errno))
                    : place.backend->put(&place, fd, (uint64_t)info.st_size, replace, err);
    if (fd >= 0) close(fd);
    return st;
}

Status store_remove(Access *access, const char *path, Error *err) {
    Place place;
    TRY(place_resolve(access, path, &place, err));
    return place.backend->remove(&place, err);
}
