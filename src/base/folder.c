#include "base/folder.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/map.h"

#define STRAY "stray"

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

/* A process id means something only on its machine and in its container, which may share a
 * temporary folder with others. */
static unsigned process_realm(void) {
    struct utsname machine = {0};
    struct stat container = {0};
    uname(&machine);
    stat("/proc/self/ns/pid", &container);
    return (unsigned)(hash_bytes(machine.nodename, strlen(machine.nodename)) ^ container.st_ino);
}

void folder_note_stray(const char *scratch, const char *file) {
    char note[PATH_MAX], whole[PATH_MAX];
    snprintf(note, sizeof note, "%s/" STRAY, scratch);
    unlink(note);
    if (realpath(file, whole)) symlink(whole, note);
}

static void remove_stray(const char *scratch) {
    char note[PATH_MAX + sizeof STRAY], file[PATH_MAX + 1] = {0};
    snprintf(note, sizeof note, "%s/" STRAY, scratch);
    ssize_t length = readlink(note, file, PATH_MAX - 1);
    if (length <= 0) return;
    unlink(file);
    file[length] = '*';
    glob_t drafts;
    if (glob(file, GLOB_NOESCAPE, NULL, &drafts)) return;
    for (size_t i = 0; i < drafts.gl_pathc; i++) unlink(drafts.gl_pathv[i]);
    globfree(&drafts);
}

static void remove_orphans(const char *parent, const char *prefix) {
    DIR *folder = opendir(parent);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0) continue;
        pid_t process = (pid_t)strtol(entry->d_name + strlen(prefix), NULL, 10);
        char path[PATH_MAX];
        struct stat status;
        snprintf(path, sizeof path, "%s/%s", parent, entry->d_name);
        if (!kill(process, 0) || errno != ESRCH || lstat(path, &status) ||
            status.st_uid != getuid())
            continue;
        remove_stray(path);
        folder_remove(path);
    }
    closedir(folder);
}

char *folder_for_scratch(const char *parent, Arena *arena) {
    char prefix[sizeof "pharos-12345678-"];
    snprintf(prefix, sizeof prefix, "pharos-%08x-", process_realm());
    remove_orphans(parent, prefix);
    return arena_printf(arena, "%s/%s%d-%08x%08x", parent, prefix, (int)getpid(),
                        randombytes_random(), randombytes_random());
}
