/* The fence as far as the text of a path decides it. Links are the business of fence.c. */
#include <string.h>

#include "store/service.h"

size_t url_scheme_length(const char *path) {
    size_t length = 0;
    while ((path[length] >= 'a' && path[length] <= 'z') ||
           (path[length] >= '0' && path[length] <= '9'))
        length++;
    return length && !strncmp(path + length, "://", 3) ? length + 3 : 0;
}

bool url_is_web(const char *path) {
    return !strncmp(path, "http://", strlen("http://")) ||
           !strncmp(path, "https://", strlen("https://"));
}

/* The `@` that ends a URL's user and password, or NULL. A key may hold a slash, but no bucket or
 * host a colon that is not followed by a port. */
static const char *end_of_credentials(const char *path) {
    const char *host = path + url_scheme_length(path);
    if (host == path) return NULL;
    size_t length = strcspn(host, "/");
    const char *colon = *host == '[' ? NULL : memchr(host, ':', length);
    bool has_password = colon && colon + 1 + strspn(colon + 1, "0123456789") < host + length;
    return has_password || memchr(host, '@', length) ? strrchr(host, '@') : NULL;
}

Status error_in_path(Error *err, Status status, const char *path) {
    const char *at = end_of_credentials(path);
    return error_wrap(err, status, "%.*s%s", at ? (int)url_scheme_length(path) : 0, path,
                      at ? at + 1 : path);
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

Status url_normalise(const char *url, char *out, Error *err) {
    Service service = SERVICE_WEB;
    TRY(service_of(url, &service, err));
    size_t scheme = url_scheme_length(url), top = scheme + strcspn(url + scheme, "/");
    if (top == scheme) return error_set(err, ST_INVALID, "the URL names no bucket or host");
    if (end_of_credentials(url))
        return error_set(err, ST_INVALID, "credentials belong in a secret, not in the URL");
    /* Only a web server knows what its paths mean. */
    size_t kept = service == SERVICE_WEB ? strlen(url) : top;
    while (url[kept - 1] == '/' && !strchr(url, '?')) kept--;
    memcpy(out, url, kept);
    if (append_names(out, kept, kept, url + kept)) return ST_OK;
    return error_set(err, ST_INVALID, "the path climbs out of its bucket");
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
    bool is_url = url_scheme_length(path);
    out->backend = is_url || store->root_fd < 0 ? &backend_remote : &backend_local;
    if (is_url && !access->may_name_urls)
        return error_set(err, ST_DENIED, "only the admin may name a URL");
    if (is_url) return url_normalise(path, out->path, err);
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
