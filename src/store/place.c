/* The fence as far as the text of a path decides it. Links are the business of fence.c. */
#include <string.h>

#include "store/backend.h"

size_t url_scheme_length(const char *path) {
    size_t length = 0;
    while ((path[length] >= 'a' && path[length] <= 'z') ||
           (path[length] >= '0' && path[length] <= '9'))
        length++;
    return length && !strncmp(path + length, "://", 3) ? length + 3 : 0;
}

/* Appends the names of `path` to out[0..length), whose first `floor` bytes stay. False if ".."
 * would climb above them. */
static bool append_names(char *out, size_t length, size_t floor, const char *path) {
    while (*path) {
        size_t size = (size_t)(strchrnul(path, '/') - path);
        if (size == 2 && path[0] == '.' && path[1] == '.') {
            if (length == floor) return false;
            while (length > floor && out[--length] != '/') {
            }
        } else if (size > 1 || (size == 1 && path[0] != '.')) {
            if (length && out[length - 1] != '/') out[length++] = '/';
            memcpy(out + length, path, size);
            length += size;
        }
        path += size + (path[size] == '/');
    }
    if (!length) out[length++] = '.';
    out[length] = '\0';
    return true;
}

static Status resolve_outside(const char *path, Place *out, Error *err) {
    const Store *store = out->access->store;
    if (!out->access->may_leave_root || (path[0] != '/' && store->root_fd < 0))
        return error_set(err, ST_DENIED, "the path leads outside the datasets root");
    const char *start = path[0] == '/' || !*store->root ? "/" : store->root;
    size_t length = strlen(start);
    memcpy(out->path, start, length);
    out->backend = &backend_local;
    if (append_names(out->path, length, 1, path)) return ST_OK;
    return error_set(err, ST_INVALID, "the path climbs above the top folder");
}

Status place_resolve(Access *access, const char *path, Place *out, Error *err) {
    const Store *store = access->store;
    out->access = access;
    if (strlen(path) + strlen(store->root) + 2 >= sizeof out->path)
        return error_set(err, ST_LIMIT, "the path is longer than %zu bytes", sizeof out->path);
    if (url_scheme_length(path)) return error_set(err, ST_UNSUPPORTED, "unknown kind of URL");
    out->backend = &backend_local;
    if (path[0] != '/' && append_names(out->path, 0, 0, path)) return ST_OK;
    return resolve_outside(path, out, err);
}

Status place_resolve_file(Access *access, const char *path, Place *out, Error *err) {
    TRY(place_resolve(access, path, out, err));
    return access_may_read(access, out->path) ? ST_OK : error_absent(err);
}

Child *listing_add(const Listing *listing, const char *folder, const char *name, size_t length,
                   uint64_t tag) {
    size_t start = strcmp(folder, ".") ? strlen(folder) : 0;
    char *path = arena_alloc(listing->arena, start + length + 2, 1);
    Child *child = path ? buffer_extend(listing->children, sizeof *child) : NULL;
    if (!child) return NULL;
    memcpy(path, folder, start);
    if (start && path[start - 1] != '/') path[start++] = '/';
    memcpy(path + start, name, length);
    path[start + length] = '\0';
    *child = (Child){.entry.path = path, .tag = tag};
    return child;
}
