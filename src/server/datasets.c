/* The routes that list, send and delete the files under the root. */
#include "engine/datasets.h"

#include <mntent.h>
#include <sys/statvfs.h>

#include "server/handlers.h"
#include "store/source.h"

enum { PIECE_BYTES = 4 << 20 };

static Status list(Request *request, DatasetList *out, Error *err) {
    uint64_t offset = 0, limit = UINT64_MAX;
    if (request_number(request, "offset", &offset, err) ||
        request_number(request, "limit", &limit, err))
        return refuse(request, 400, ST_INVALID);
    return datasets_list(query_access(request->query), request_parameter(request, "pattern"),
                         offset, limit, &request->arena, out, err);
}

static json_t *describe_path(const ListedDataset *dataset, bool is_for_beacon_py) {
    (void)is_for_beacon_py;
    return json_from_bytes(dataset->entry.path);
}

static json_t *describe_dataset(const ListedDataset *dataset, bool is_for_beacon_py) {
    bool is_renamed = is_for_beacon_py && !strcmp(dataset->format, "nc");
    // clang-format off
    return json_pack("{so ss sb sb sI so}",
                     "file_path", json_from_bytes(dataset->entry.path),
                     "format", is_renamed ? "netcdf" : dataset->format,
                     "can_inspect", false,
                     "can_partial_explore", false,
                     "size", (json_int_t)dataset->entry.size,
                     "last_modified", json_time(dataset->entry.modified));
    // clang-format on
}

/* Item by item, since the tree of a million would take a gigabyte. */
static Status reply_datasets(Request *request, json_t *(*describe)(const ListedDataset *, bool),
                             Error *err) {
    DatasetList datasets;
    TRY(list(request, &datasets, err));
    bool is_for_beacon_py = request_is_from_beacon_py(request);
    Buffer *body = &request->reply.body;
    reply_text(request, "application/json", "[");
    for (size_t i = 0; i < datasets.count; i++) {
        json_t *item = describe(&datasets.items[i], is_for_beacon_py);
        if (i) buffer_puts(body, ",");
        json_append(body, item);
        json_decref(item);
    }
    buffer_puts(body, "]");
    return buffer_status(body, err);
}

Status handle_list_datasets(Request *request, Error *err) {
    return reply_datasets(request, describe_dataset, err);
}

Status handle_dataset_paths(Request *request, Error *err) {
    return reply_datasets(request, describe_path, err);
}

Status handle_dataset_count(Request *request, Error *err) {
    DatasetList datasets;
    TRY(list(request, &datasets, err));
    return reply_json(request, json_integer((json_int_t)datasets.count), err);
}

static bool is_segment(const char *at, const char *name) {
    return strcspn(at, "/") == strlen(name) && !strncmp(at, name, strlen(name));
}

Status path_check(const char *path, Error *err) {
    if (!*path) return error_set(err, ST_INVALID, "the path is empty");
    if (*path == '/' || strstr(path, "://"))
        return error_set(err, ST_INVALID, "%s: the path must be relative", path);
    if (strchr(path, '\\')) return error_set(err, ST_INVALID, "%s: the path has a backslash", path);
    if (is_segment(path, "__beacon__"))
        return error_set(err, ST_INVALID, "%s: the folder __beacon__ is reserved", path);
    for (const char *at = path; at; at = strchr(at, '/'), at += at != NULL)
        if (is_segment(at, ".") || is_segment(at, ".."))
            return error_set(err, ST_INVALID, "%s: the path has a . or .. in it", path);
    return ST_OK;
}

/* By the name that the route gives its one parameter. */
static Status named_path(Request *request, const char **out, Error *err) {
    *out = request_parameter(request, request->route->parameters);
    return path_check(*out, err);
}

static Status send_source(Request *request, Source *source, Error *err) {
    Buffer piece = {0};
    Status st = ST_OK;
    uint64_t size = request->reply.size = source_size(source);
    for (uint64_t offset = 0; !st && offset < size; offset += PIECE_BYTES) {
        Extent extent = {offset, MIN(size - offset, PIECE_BYTES)};
        piece.size = 0;
        void *room = buffer_extend(&piece, extent.size);
        st = room ? source_read(source, extent, room, err) : error_nomem(err);
        if (!st) st = source_check_unchanged(source, err);
        if (!st) st = request->sink.write(&request->sink, &piece, err);
    }
    buffer_free(&piece);
    return st;
}

Status handle_download(Request *request, Error *err) {
    Access *access = query_access(request->query);
    const char *path;
    Entry entry;
    Source *source;
    TRY(named_path(request, &path, err));
    TRY_IN(store_stat(access, path, &request->arena, &entry, err), err, "%s", path);
    TRY(reply_attachment(request, "application/octet-stream", basename(entry.path), err));
    TRY_IN(source_open(access, &entry, &source, err), err, "%s", path);
    Status st = send_source(request, source, err);
    source_close(source);
    return st ? error_wrap(err, st, "%s", path) : ST_OK;
}

Status handle_delete_file(Request *request, Error *err) {
    const char *path;
    TRY(named_path(request, &path, err));
    TRY_IN(store_remove(query_access(request->query), path, err), err, "%s", path);
    return ST_OK;
}

Status handle_delete(Request *request, Error *err) {
    TRY(handle_delete_file(request, err));
    request->reply.status = 204;
    return ST_OK;
}

/* The longest mount point above the folder; NULL if it is unknown. */
static json_t *find_mount_point(const char *folder) {
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    json_t *found = NULL;
    struct mntent mount;
    char line[4096];
    while (mounts && getmntent_r(mounts, &mount, line, sizeof line)) {
        bool is_above = !strcmp(mount.mnt_dir, "/") || path_below(mount.mnt_dir, folder);
        if (!is_above || strlen(mount.mnt_dir) < json_string_length(found)) continue;
        json_decref(found);
        found = json_from_bytes(mount.mnt_dir);
    }
    if (mounts) endmntent(mounts);
    return found;
}

static json_t *describe_disk(const char *root) {
    struct statvfs disk;
    if (statvfs(root, &disk) || !disk.f_blocks) return NULL;
    json_int_t total = (json_int_t)disk.f_blocks * (json_int_t)disk.f_frsize;
    json_int_t available = (json_int_t)disk.f_bavail * (json_int_t)disk.f_frsize;
    return json_pack("{so? sI sI sI sf}", "mount_point", find_mount_point(root), "total_space",
                     total, "used_space", total - available, "free_space", available,
                     "used_percent", 100.0 * (double)(total - available) / (double)total);
}

static Status describe_bucket(Request *request, json_t **out, Error *err) {
    EntryList objects;
    TRY(store_glob(query_access(request->query), ".", NULL, &request->arena, &objects, err));
    uint64_t size = 0;
    for (size_t i = 0; i < objects.count; i++) size += objects.items[i].size;
    *out = json_pack("{sI sI}", "used_space", (json_int_t)size, "object_count",
                     (json_int_t)objects.count);
    return ST_OK;
}

Status handle_storage(Request *request, Error *err) {
    const Store *store = query_access(request->query)->store;
    bool is_bucket = store_is_remote(store, ".");
    json_t *known = is_bucket ? NULL : describe_disk(store_root(store));
    if (is_bucket) TRY(describe_bucket(request, &known, err));
    json_t *storage =
        json_pack("{ss so sn sn sn sn sn sn}", "kind", is_bucket ? "s3" : "local", "location",
                  json_from_bytes(store_root(store)), "mount_point", "total_space", "used_space",
                  "free_space", "used_percent", "object_count");
    json_object_update(storage, known);
    json_decref(known);
    return reply_json(request, storage, err);
}
