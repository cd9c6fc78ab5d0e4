/* The backend for files on disk. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/unfinished.h"
#include "store/fence.h"

enum { STATS_PER_TASK = 256 };

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * NANOS_PER_SECOND + (uint64_t)time.tv_nsec);
}

/* False for a pipe, socket or device. */
static bool describe(const struct stat *info, Entry *out) {
    out->is_folder = S_ISDIR(info->st_mode);
    out->size = out->is_folder ? 0 : (uint64_t)info->st_size;
    out->modified = nanoseconds(info->st_mtim);
    out->touched = nanoseconds(info->st_ctim);
    uint64_t file[] = {info->st_ino, out->size, (uint64_t)out->modified, (uint64_t)out->touched};
    uint64_t folder[] = {info->st_ino, info->st_dev};
    out->version =
        out->is_folder ? hash_bytes(folder, sizeof folder) : hash_bytes(file, sizeof file);
    return out->is_folder || S_ISREG(info->st_mode);
}

Status local_glance(const Store *store, const char *path, Entry *out, Error *err) {
    struct stat info;
    if (fstatat(store->root_fd, path, &info, 0)) return fence_error(errno, err);
    describe(&info, out);
    return ST_OK;
}

bool local_is_link(const Store *store, const char *path) {
    return readlinkat(store->root_fd, path, &(char){0}, 1) > 0;
}

/* Returns 0 or an errno. */
static int stat_fenced(const Access *access, const char *path, struct stat *out) {
    if (access->may_leave_root) return fstatat(access->store->root_fd, path, out, 0) ? errno : 0;
    int fd = fence_open(access, path, O_PATH);
    if (fd < 0) return errno;
    int failure = fstat(fd, out) ? errno : 0;
    close(fd);
    return failure;
}

static Status local_stat(const Place *place, bool or_folder, Entry *out, Error *err) {
    (void)or_folder;
    struct stat info = {0};
    int failure = stat_fenced(place->access, place->path, &info);
    if (failure) return fence_error(failure, err);
    return describe(&info, out) ? ST_OK : error_set(err, ST_INVALID, "not a regular file");
}

typedef struct {
    const Access *access;
    int folder;
    Child *children;
    size_t count;
} StatWork;

/* Clears the tag of what has gone since it was listed, or is no file or folder within reach. */
static Status stat_child(const StatWork *work, Child *child, Error *err) {
    const char *path = child->entry.path, *slash = strrchr(path, '/');
    struct stat info;
    int failure =
        fstatat(work->folder, slash ? slash + 1 : path, &info, AT_SYMLINK_NOFOLLOW) ? errno : 0;
    child->is_link = !failure && S_ISLNK(info.st_mode);
    if (child->is_link) failure = stat_fenced(work->access, path, &info);
    if (failure == EXDEV) log_write(LOG_WARN, "%s leads outside the datasets root", path);
    if (failure == ENOENT && child->is_link) log_write(LOG_WARN, "%s is a link to nothing", path);
    if (failure || !describe(&info, &child->entry)) child->tag = 0;
    if (!failure || failure == ENOENT || failure == ENOTDIR || failure == EXDEV || failure == ELOOP)
        return ST_OK;
    if (!access_may_read(work->access, path)) return ST_OK;
    return error_set(err, ST_IO, "%s: %s", path, strerror(failure));
}

static Status stat_children(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const StatWork *work = context;
    size_t end = MIN(work->count, (item + 1) * STATS_PER_TASK);
    for (size_t i = item * STATS_PER_TASK; i < end; i++)
        TRY(stat_child(work, &work->children[i], err));
    return access_check_cancelled(work->access, err);
}

static Status read_names(int fd, const Place *folder, const Listing *listing, Error *err) {
    _Alignas(struct dirent64) char records[32 << 10];
    ssize_t size;
    while ((size = getdents64(fd, records, sizeof records)) > 0) {
        for (const char *at = records; at < records + size;) {
            const struct dirent64 *record = (const void *)at;
            const char *name = at + offsetof(struct dirent64, d_name);
            at += record->d_reclen;
            if (name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]))) continue;
            size_t length = strlen(name);
            uint64_t tag = listing->tag(listing->context, name, length, record->d_type != DT_REG);
            if (tag && !listing_add(listing, folder->path, name, length, tag))
                return error_nomem(err);
        }
        TRY(access_check_cancelled(folder->access, err));
    }
    return size < 0 ? fence_error(errno, err) : ST_OK;
}

static Status local_list(const Place *folder, const Listing *listing, Error *err) {
    int fd = fence_open(folder->access, folder->path, O_RDONLY | O_DIRECTORY);
    if (fd < 0) return fence_error(errno, err);
    Status st = read_names(fd, folder, listing, err);
    StatWork work = {folder->access, fd, (Child *)listing->children->data,
                     listing->children->size / sizeof(Child)};
    size_t tasks = (work.count + STATS_PER_TASK - 1) / STATS_PER_TASK;
    if (!st) st = pool_for(folder->access->store->workers, tasks, stat_children, &work, err);
    close(fd);
    return st;
}

/* The caller closes *fd unless it is negative, also on failure. */
static Status open_file(const Place *place, int *fd, Entry *found, Error *err) {
    struct stat info;
    /* Opening a pipe would otherwise wait for a writer. */
    *fd = fence_open(place->access, place->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (*fd < 0 || fstat(*fd, &info)) return fence_error(errno, err);
    if (!describe(&info, found)) return error_set(err, ST_INVALID, "not a regular file");
    return found->is_folder ? error_set(err, ST_NOT_FOUND, "a folder, not a file") : ST_OK;
}

static Status local_open(const Place *place, Handle *handle, Error *err) {
    Entry found = {0};
    TRY(open_file(place, &handle->fd, &found, err));
    return found.version == handle->entry->version ? ST_OK : error_changed(err);
}

static Status local_check_unchanged(const Handle *handle, Error *err) {
    struct stat info;
    Entry now;
    if (fstat(handle->fd, &info)) return fence_error(errno, err);
    describe(&info, &now);
    return now.version == handle->entry->version ? ST_OK : error_changed(err);
}

Status read_exactly(int fd, Extent extent, void *out, Error *err) {
    for (uint64_t done = 0; done < extent.size;) {
        ssize_t got =
            pread(fd, (char *)out + done, extent.size - done, (off_t)(extent.offset + done));
        if (got == 0) return error_changed(err);
        if (got < 0 && errno != EINTR) return fence_error(errno, err);
        done += (uint64_t)MAX(got, 0);
    }
    return ST_OK;
}

static Status local_read(const Handle *handle, Extent extent, void *out, Error *err) {
    handle->access->bytes_read += extent.size;
    return read_exactly(handle->fd, extent, out, err);
}

static Status local_read_all(const Place *place, uint64_t limit, Buffer *out, Entry *found,
                             Error *err) {
    Handle handle = {.access = place->access, .entry = found};
    Status st = open_file(place, &handle.fd, found, err);
    if (!st && found->size > limit) st = error_too_large(err, limit);
    if (!st && found->size) {
        void *bytes = buffer_extend(out, found->size);
        st = bytes ? local_read(&handle, (Extent){0, found->size}, bytes, err) : error_nomem(err);
    }
    if (!st) st = local_check_unchanged(&handle, err);
    if (handle.fd >= 0) close(handle.fd);
    return st;
}

/* Opens the folder that holds `path`, which is cut at its last slash meanwhile. */
static int open_parent(const Access *access, char *path, bool create, const char **name) {
    const int flags = O_RDONLY | O_DIRECTORY;
    char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    if (!slash || slash == path) return fence_open(access, slash ? "/" : ".", flags);
    *slash = '\0';
    int fd = fence_open(access, path, flags);
    if (fd < 0 && errno == ENOENT && create) {
        const char *folder = NULL;
        int above = open_parent(access, path, true, &folder);
        if (above >= 0 && (!mkdirat(above, folder, 0777) || errno == EEXIST) && !fsync(above))
            fd = fence_open(access, path, flags);
        int number = errno;
        if (above >= 0) close(above);
        errno = number;
    }
    *slash = '/';
    return fd;
}

static Status copy_durably(const Access *access, int from, uint64_t size, int to, Error *err) {
    for (off_t done = 0; (uint64_t)done < size;) {
        TRY(access_check_cancelled(access, err));
        size_t step = MIN(size - (uint64_t)done, 64U << 20);
        /* The first shares blocks where the file system can, but does not cross to another. */
        ssize_t sent = copy_file_range(from, &done, to, NULL, step, 0);
        if (sent < 0) sent = sendfile(to, from, &done, step);
        if (sent == 0) return error_changed(err);
        if (sent < 0 && errno != EINTR) return fence_error(errno, err);
    }
    return fsync(to) ? fence_error(errno, err) : ST_OK;
}

static Status local_put(const Place *place, int fd, uint64_t size, bool replace, Error *err) {
    Place target = *place;
    const char *name = NULL;
    int folder = open_parent(place->access, target.path, true, &name);
    if (folder < 0 && errno == ENOTDIR)
        return error_set(err, ST_INVALID, "one of its folders is a file");
    if (folder < 0) return fence_error(errno, err);
    Unfinished copy;
    Status st = unfinished_open(folder, name, 0666, place->access->store->scratch, &copy)
                    ? fence_error(errno, err)
                    : copy_durably(place->access, fd, size, copy.file, err);
    if (!st && (unfinished_publish(&copy, replace) || fsync(folder))) st = fence_error(errno, err);
    unfinished_close(&copy);
    close(folder);
    return st;
}

Status local_rename(const char *draft, const Place *place, Error *err) {
    Place target = *place;
    const char *name = NULL;
    int folder = open_parent(place->access, target.path, false, &name);
    if (folder < 0) return fence_error(errno, err);
    int failure = renameat(folder, basename(draft), folder, name) || fsync(folder) ? errno : 0;
    close(folder);
    return failure ? fence_error(failure == ENOTEMPTY ? EEXIST : failure, err) : ST_OK;
}

static Status local_remove(const Place *place, Error *err) {
    Place target = *place;
    const char *name = NULL;
    int folder = open_parent(place->access, target.path, false, &name);
    if (folder < 0) return fence_error(errno, err);
    int failure = unlinkat(folder, name, 0) || fsync(folder) ? errno : 0;
    close(folder);
    if (failure == EISDIR) return error_set(err, ST_INVALID, "a folder, not a file");
    return failure ? fence_error(failure, err) : ST_OK;
}

/* Windows stay narrow: another system call is cheap, and copying what nobody reads is not. */
const Backend backend_local = {
    .small_file = 48 << 10,
    .window = 16 << 10,
    .widest_window = 16 << 10,
    .stat = local_stat,
    .list = local_list,
    .read_all = local_read_all,
    .open = local_open,
    .read = local_read,
    .check_unchanged = local_check_unchanged,
    .put = local_put,
    .remove = local_remove,
};
