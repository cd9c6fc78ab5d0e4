/* The backend for buckets and web servers. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "store/upload.h"
#include "store/xml.h"

enum { LONGEST_PAGE = 32 << 20 };

/* Listings and headers must agree on it, though only some quote the ETag or give fractions of a
 * second. */
static uint64_t version_of(const char *etag, uint64_t size, int64_t modified) {
    if (!strncmp(etag, "W/", 2)) etag += 2;
    if (*etag == '"') etag++;
    uint64_t parts[] = {size, *etag ? hash_bytes(etag, strcspn(etag, "\""))
                                    : (uint64_t)(modified / NANOS_PER_SECOND)};
    return hash_bytes(parts, sizeof parts);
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
    *out =
        (Entry){.path = out->path,
                .size = reply.size,
                .modified = reply.modified,
                .version = reply.is_folder ? 0 : version_of(reply.etag, reply.size, reply.modified),
                .is_folder = reply.is_folder};
    return ST_OK;
}

/* One page of a listing. */
typedef struct {
    const Xml *items; /* the element whose children are the files and folders */
    const char *next; /* what to ask for the next page with; empty after the last */
    Buffer body;
    Arena arena;
} Page;

/* Replaces the page by the one after it. */
static Status fetch_page(const Target *target, const char *prefix, Page *page, Error *err) {
    bool is_azure = target->service == SERVICE_AZURE;
    const char *token = *page->next ? page->next : NULL;
    if (!*prefix) prefix = NULL;
    // clang-format off
    Call call = is_azure
        ? (Call){.query = {{"comp", "list"}, {"delimiter", "/"}, {"marker", token},
                           {"prefix", prefix}, {"restype", "container"}}}
        : (Call){.query = {{"continuation-token", token}, {"delimiter", "/"}, {"list-type", "2"},
                           {"prefix", prefix}}};
    // clang-format on
    call.on_bucket = true;
    call.http = (HttpRequest){.method = "GET", .out = &page->body, .limit = LONGEST_PAGE};
    page->body.size = 0;
    HttpReply reply;
    TRY(service_call(target, &call, &reply, err));

    uint64_t asked = hash_bytes(page->next, strlen(page->next));
    const Xml *root = NULL;
    arena_reset(&page->arena);
    TRY_IN(xml_parse(page->body.data, page->body.size, &page->arena, &root, err), err,
           "the bucket's listing");
    if (strcmp(root->name, is_azure ? "EnumerationResults" : "ListBucketResult") != 0)
        return error_set(err, ST_IO, "the endpoint did not answer with a bucket's listing");
    page->items = is_azure ? xml_child(root, "Blobs") : root;
    page->next = xml_text(root, is_azure ? "NextMarker" : "NextContinuationToken");
    if (*page->next ? hash_bytes(page->next, strlen(page->next)) == asked
                    : !strcmp(xml_text(root, "IsTruncated"), "true"))
        return error_set(err, ST_IO, "the bucket's listing breaks off with no way to go on");
    return ST_OK;
}

static void describe_item(const Xml *item, Entry *out) {
    const Xml *azure = xml_child(item, "Properties");
    struct tm time = {0};
    if (azure ? strptime(xml_text(azure, "Last-Modified"), "%a, %d %b %Y %T", &time)
              : strptime(xml_text(item, "LastModified"), "%Y-%m-%dT%T", &time))
        out->modified = (int64_t)((uint64_t)timegm(&time) * NANOS_PER_SECOND);
    out->size =
        strtoull(azure ? xml_text(azure, "Content-Length") : xml_text(item, "Size"), NULL, 10);
    out->version = version_of(azure ? xml_text(azure, "Etag") : xml_text(item, "ETag"), out->size,
                              out->modified);
}

/* "" for an element that is neither a file nor a folder. */
static const char *key_of(const Xml *item) {
    if (!strcmp(item->name, "Contents")) return xml_text(item, "Key");
    if (!strcmp(item->name, "CommonPrefixes")) return xml_text(item, "Prefix");
    bool is_azure = !strcmp(item->name, "Blob") || !strcmp(item->name, "BlobPrefix");
    return is_azure ? xml_text(item, "Name") : "";
}

/* `inside` is the folder's key with its slash. */
static Status add_item(const Xml *item, const char *folder, const char *inside,
                       const Listing *listing, Error *err) {
    const char *key = key_of(item);
    if (strncmp(key, inside, strlen(inside)) != 0 || !key[strlen(inside)]) return ST_OK;
    const char *name = key + strlen(inside);
    size_t length = strcspn(name, "/");
    if (length <= 2 && strspn(name, ".") == length) {
        log_write(LOG_WARN, "no path can name the key %s, so it is left out", key);
        return ST_OK;
    }
    bool is_folder = name[length];
    uint64_t tag = listing->tag(listing->context, name, length, is_folder);
    if (!tag) return ST_OK;
    Child *child = listing_add(listing, folder, name, length, tag);
    if (!child) return error_nomem(err);
    child->entry.is_folder = is_folder;
    if (!is_folder) describe_item(item, &child->entry);
    return ST_OK;
}

static Status remote_list(const Place *folder, const Listing *listing, Error *err) {
    Target target;
    Page page = {.next = ""};
    Status st = target_find(folder->access, folder->path, &target, err);
    if (!st && target.service == SERVICE_WEB)
        st = error_set(err, ST_UNSUPPORTED, "no such file, and a web server cannot be listed");
    const char *inside =
        st ? NULL : arena_printf(&target.arena, "%s%s", target.key, *target.key ? "/" : "");
    const char *prefix =
        inside ? arena_printf(&target.arena, "%s%s", inside, listing->prefix) : NULL;
    if (!st && !prefix) st = error_nomem(err);
    while (!st && !(st = fetch_page(&target, prefix, &page, err))) {
        for (const Xml *item = page.items ? page.items->children : NULL; !st && item;
             item = item->next)
            st = add_item(item, folder->path, inside, listing, err);
        if (!*page.next) break;
    }
    buffer_free(&page.body);
    arena_free(&page.arena);
    arena_free(&target.arena);
    return st;
}

/* A folder exists as long as some key lies below it. */
static Status stat_folder(Target *target, Entry *out, Error *err) {
    Page page = {.next = ""};
    const char *inside = arena_printf(&target->arena, "%s/", target->key);
    Status st = inside ? fetch_page(target, inside, &page, err) : error_nomem(err);
    const Xml *item = !st && page.items ? page.items->children : NULL;
    while (item && !*key_of(item)) item = item->next;
    if (!st && !item && !*page.next) st = error_absent(err);
    *out = (Entry){.path = out->path, .is_folder = true};
    buffer_free(&page.body);
    arena_free(&page.arena);
    return st;
}

static Status remote_stat(const Place *place, bool or_folder, Entry *out, Error *err) {
    Target target;
    Status st = target_find(place->access, place->path, &target, err);
    if (!st) st = stat_key(&target, out, err);
    if (st == ST_NOT_FOUND && or_folder && target.bucket) st = stat_folder(&target, out, err);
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

static Status remote_read_all(const Place *place, uint64_t limit, Buffer *out, Error *err) {
    HttpReply reply;
    HttpRequest request = {.method = "GET", .out = out, .limit = limit};
    return call_path(place->access, place->path, &request, &reply, err);
}

typedef struct {
    const Handle *handle;
    Extent extent;
    char *out;
} RangeRead;

/* The version is checked on every reply, which holds even where a server ignores If-Match. */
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
    if (st || reply.status == 416 ||
        version_of(reply.etag, reply.size, reply.modified) != entry->version)
        return error_changed(err);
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

static Status remote_put(const Place *place, int fd, uint64_t size, bool replace, Error *err) {
    Target target;
    Status st = find_writable(place, &target, err);
    /* This spares a doomed upload, and guards on servers that ignore the upload's condition. */
    if (!st && !replace) {
        Status found = stat_key(&target, &(Entry){0}, err);
        if (found != ST_NOT_FOUND) st = found ? found : error_exists(err);
    }
    if (!st) st = upload_file(&target, fd, size, replace, err);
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

/* A request costs as much time as some hundreds of kilobytes. */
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
