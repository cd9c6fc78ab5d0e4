#include "base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Status folder_make(const char *path, Error *err) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char part[PATH_MAX];
        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        if (mkdir(part, 0777) && errno != EEXIST)
            return error_set(err, ST_IO, "%s", strerror(errno));
    }
    return ST_OK;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void folder_remove(const char *path) {
    enum { OPEN_FOLDERS = 16 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

Status folder_sync(const char *folder, Error *err) {
    int file = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Status st = file < 0 || fsync(file) ? error_set(err, ST_IO, "%s", strerror(errno)) : ST_OK;
    if (file >= 0) close(file);
    return st;
}
