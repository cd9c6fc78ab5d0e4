/* The backend for buckets and web servers. */
#include <stdlib.h>
#include <string.h>

#include "store/keys.h"
#include "store/upload.h"

/* A web server's programs may give any time, such as that of the request. */
static int64_t touched(const Place *place, int64_t modified) {
    const char *url = url_scheme_length(place->path) ? place->path : place->access->store->root;
    return url_is_web(url) ? 0 : modified;
}

/* Asks for one byte, because the reply to HEAD has no body to tell what is wrong. */
static Status stat_key(const Target *target, Entry *out, Error *err) {
    if (!*target->key) return error_absent(err);
    char byte = 0;
    HttpReply reply;
    Call call = {.http = {.method = "GET", .range = {0, 1}, .range_out = &byte}};
    TRY(service_call(target, &call, &reply, err));
    if (reply.status == 416) { /* empty, so its other headers have to be asked for */
        call.http.range_out = NULL;
        TRY(service_call(target, &call, &reply, err));
    }
    if (reply.size > INT64_MAX)
        return error_set(err, ST_UNSUPPORTED, "the server does not tell the file's size");
    *out = (Entry){.path = out->path,
                   .size = reply.size,
                   .modified = reply.modified,
                   .version = reply.is_folder ? 0 : etag_version(reply.etag, reply.size),
                   .is_folder = reply.is_folder};
    return ST_OK;
}

static Status remote_stat(const Place *place, bool or_folder, Entry *out, Error *err) {
    Target target;
    Status st = target_find(place->access, place->path, &target, err);
    if (!st) st = stat_key(&target, out, err);
    if (!st) out->touched = touched(place, out->modified);
    if (st == ST_NOT_FOUND && or_folder && target.bucket) {
        *out = (Entry){.path = out->path, .is_folder = true};
        st = keys_find_folder(&target, err);
    }
    arena_free(&target.arena);
    return st;
}

static Status remote_list(const Place *folder, const Listing *listing, Error *err) {
    Target target;
    Status st = target_find(folder->access, folder->path, &target, err);
    if (!st && !target.bucket)
        st = error_set(err, ST_UNSUPPORTED, "no such file, and a web server cannot be listed");
    if (!st) st = keys_list(&target, folder->path, listing, err);
    arena_free(&target.arena);
    return st;
}

static Status call_path(Access *access, const char *path, const HttpRequest *request,
                        HttpReply *reply, Error *err) {
    Target target;
    Status st = target_find(access, path, &target, err);
    if (!st && !*target.key) st = error_absent(err);
    if (!st) st = service_call(&target, &(Call){.http = *request}, reply, err);
    arena_free(&target.arena);
    return st;
}

static Status remote_read_all(const Place *place, uint64_t limit, Buffer *out, Entry *found,
                              Error *err) {
    HttpReply reply;
    HttpRequest request = {.method = "GET", .out = out, .limit = limit};
    TRY(call_path(place->access, place->path, &request, &reply, err));
    found->touched = touched(place, reply.modified);
    return ST_OK;
}

typedef struct {
    const Handle *handle;
    Extent extent;
    char *out;
} RangeRead;

/* Checking each reply does what If-Match would, also where a server ignores that. */
static bool is_same_file(const HttpReply *reply, const Entry *entry) {
    if (!http_succeeded(reply) || reply->size != entry->size) return false;
    return *reply->etag ? etag_version(reply->etag, reply->size) == entry->version
                        : reply->modified == entry->modified;
}

static Status read_part(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const RangeRead *read = context;
    const Entry *entry = read->handle->entry;
    uint64_t skip = (uint64_t)item * LONGEST_REQUEST;
    HttpRequest request = {
        .method = "GET",
        .range = {read->extent.offset + skip, MIN(read->extent.size - skip, LONGEST_REQUEST)},
        .range_out = read->out + skip};
    HttpReply reply;
    Status st = call_path(read->handle->access, entry->path, &request, &reply, err);
    if (st && st != ST_NOT_FOUND) return st;
    if (st || !is_same_file(&reply, entry)) return error_changed(err);
    if (reply.received == request.range.size) return ST_OK;
    return error_set(err, ST_IO, "the server sent fewer bytes than were asked for");
}

static Status remote_read(const Handle *handle, Extent extent, void *out, Error *err) {
    size_t parts = (extent.size + LONGEST_REQUEST - 1) / LONGEST_REQUEST;
    RangeRead read = {handle, extent, out};
    return pool_for(handle->access->store->waiters, parts, read_part, &read, err);
}

/* The caller frees out->arena, also on failure. */
static Status find_writable(const Place *place, Target *out, Error *err) {
    TRY(target_find(place->access, place->path, out, err));
    if (!out->bucket) return error_set(err, ST_UNSUPPORTED, "a web server is read-only");
    return *out->key ? ST_OK : error_set(err, ST_INVALID, "a bucket, not a file");
}

static bool holds_file(const Place *place, int fd, uint64_t size) {
    enum { STEP = 4 * LONGEST_REQUEST };
    Entry entry = {.path = place->path};
    Handle handle = {place->access, &entry, -1};
    Error ignored;
    char *bytes = malloc(2 * STEP);
    bool is_same = bytes && !remote_stat(place, false, &entry, &ignored) && entry.size == size;
    for (uint64_t at = 0; is_same && at < size; at += STEP) {
        Extent extent = {at, MIN(size - at, STEP)};
        is_same = !remote_read(&handle, extent, bytes, &ignored) &&
                  !read_exactly(fd, extent, bytes + STEP, &ignored) &&
                  !memcmp(bytes, bytes + STEP, extent.size);
    }
    free(bytes);
    return is_same;
}

/* If the reply to its last request is lost, the next try finds the key taken or the upload gone. */
static Status upload(const Place *place, const Target *target, int fd, uint64_t size, bool replace,
                     Error *err) {
    Status st = upload_file(target, fd, size, replace, err);
    return (st == ST_EXISTS || st == ST_NOT_FOUND) && holds_file(place, fd, size) ? ST_OK : st;
}

static Status remote_put(const Place *place, int fd, uint64_t size, bool replace, Error *err) {
    Target target;
    Status st = find_writable(place, &target, err);
    /* This spares a doomed upload, and guards on servers that ignore the upload's condition. */
    if (!st && !replace) {
        Status found = stat_key(&target, &(Entry){0}, err);
        if (found != ST_NOT_FOUND) st = found ? found : error_exists(err);
    }
    if (!st) st = upload(place, &target, fd, size, replace, err);
    arena_free(&target.arena);
    return st;
}

static Status remote_remove(const Place *place, Error *err) {
    Target target;
    HttpReply reply;
    Status st = find_writable(place, &target, err);
    if (!st)
        st = stat_key(&target, &(Entry){0}, err); /* S3 deletes what is absent without a word */
    if (!st) st = service_call(&target, &(Call){.http.method = "DELETE"}, &reply, err);
    arena_free(&target.arena);
    return st;
}

/* Waiting for another request costs more than moving a small file. */
const Backend backend_remote = {
    .small_file = 256 << 10,
    .window = 32 << 10,
    .widest_window = 512 << 10,
    .stat = remote_stat,
    .list = remote_list,
    .read_all = remote_read_all,
    .read = remote_read,
    .put = remote_put,
    .remove = remote_remove,
};
