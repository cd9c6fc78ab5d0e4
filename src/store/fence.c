#include "store/fence.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Follows no link, so that one swapped in after the path was resolved fails the call. */
static int open_stepwise(int root, char *path, int flags) {
    int at = root;
    for (char *name; (name = strsep(&path, "/"));) {
        int next = openat(at, name, (path ? O_PATH | O_DIRECTORY | O_CLOEXEC : flags) | O_NOFOLLOW);
        int number = errno;
        if (at != root) close(at);
        errno = number;
        if ((at = next) < 0) break;
    }
    return at;
}

/* For absolute links, which the kernel refuses even if they lead back inside, and for kernels
 * without openat2. */
static int open_resolved(const Store *store, const char *path, int flags) {
    char full[PATH_MAX], real[PATH_MAX + 2];
    snprintf(full, sizeof full, "%s/%s", store->root, path);
    /* The nearest folder that exists decides, so that no error tells what exists outside. */
    int failure = 0;
    while (!realpath(full, real)) {
        char *slash = strrchr(full, '/');
        if (!failure) failure = errno;
        if (slash == full) return -1;
        *slash = '\0';
    }
    size_t length = strlen(store->root);
    if (strncmp(real, store->root, length) != 0 || (real[length] && real[length] != '/'))
        failure = EXDEV;
    errno = failure;
    if (failure) return -1;
    if (!real[length] || !real[length + 1]) memcpy(real + length, "/.", 3);
    return open_stepwise(store->root_fd, real + length + 1, flags);
}

int fence_open(const Access *access, const char *path, int flags) {
    int root = access->store->root_fd;
    flags |= O_CLOEXEC;
    if (access->may_leave_root) return openat(root, path, flags);
    struct open_how how = {.flags = (unsigned)flags,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    /* EAGAIN is a rename during the look-up; EPERM, a container that filters the call. */
    if (fd >= 0 || (errno != EXDEV && errno != ENOSYS && errno != EAGAIN && errno != EPERM))
        return fd;
    return open_resolved(access->store, path, flags);
}

Status fence_error(int number, Error *err) {
    switch (number) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG: return error_absent(err);
    case EXDEV: return error_set(err, ST_DENIED, "a link leads outside the datasets root");
    case EEXIST: return error_exists(err);
    default: return error_set(err, ST_IO, "%s", strerror(number));
    }
}
