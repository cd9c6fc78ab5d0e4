#include "base/leftovers.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/map.h"

#define DRAFT ".pharos-"
#define SCRATCH "pharos-%08x-"

/* A process id means something only on its machine and in its container, which may share a
 * temporary folder with others. */
static unsigned process_realm(void) {
    struct utsname machine = {0};
    struct stat container = {0};
    uname(&machine);
    stat("/proc/self/ns/pid", &container);
    return (unsigned)(hash_bytes(machine.nodename, strlen(machine.nodename)) ^ container.st_ino);
}

char *leftovers_name_scratch(const char *parent, Arena *arena) {
    return arena_printf(arena, "%s/" SCRATCH "%d-%08x%08x", parent, process_realm(), (int)getpid(),
                        randombytes_random(), randombytes_random());
}

void leftovers_name_draft(const char *target, char out[PATH_MAX]) {
    snprintf(out, PATH_MAX, "%.*s" DRAFT "%08x%08x", (int)(basename(target) - target), target,
             randombytes_random(), randombytes_random());
}

/* A note is a link of the draft's own name, since a link appears whole. */
static bool name_note(const char *scratch, const char *draft, char *out) {
    return scratch && snprintf(out, PATH_MAX, "%s/%s", scratch, basename(draft)) < PATH_MAX;
}

void leftovers_note(const char *scratch, const char *base, const char *draft) {
    char note[PATH_MAX], whole[2 * PATH_MAX];
    snprintf(whole, sizeof whole, "%s/%s", *draft == '/' ? "" : base, draft);
    if (name_note(scratch, draft, note)) symlink(whole, note);
}

void leftovers_forget(const char *scratch, const char *draft) {
    char note[PATH_MAX];
    if (name_note(scratch, draft, note)) unlink(note);
}

static void remove_draft(int scratch, const char *note) {
    char draft[PATH_MAX + 1] = {0};
    ssize_t length = readlinkat(scratch, note, draft, PATH_MAX - 1);
    if (length <= 0 || strcmp(basename(draft), note) != 0) return;
    folder_remove(draft);
    draft[length] = '*';
    glob_t others;
    if (glob(draft, GLOB_NOESCAPE, NULL, &others)) return;
    for (size_t i = 0; i < others.gl_pathc; i++) unlink(others.gl_pathv[i]);
    globfree(&others);
}

void leftovers_remove(const char *scratch, LeftoversUndo *undo, void *context) {
    DIR *folder = opendir(scratch);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (!strncmp(entry->d_name, DRAFT, strlen(DRAFT)))
            remove_draft(dirfd(folder), entry->d_name);
    closedir(folder);
    undo(context, scratch);
    folder_remove(scratch);
}

void leftovers_remove_orphans(const char *parent, LeftoversUndo *undo, void *context) {
    char prefix[sizeof "pharos-12345678-"];
    snprintf(prefix, sizeof prefix, SCRATCH, process_realm());
    DIR *folder = opendir(parent);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0) continue;
        pid_t process = (pid_t)strtol(entry->d_name + strlen(prefix), NULL, 10);
        char path[PATH_MAX];
        struct stat status;
        snprintf(path, sizeof path, "%s/%s", parent, entry->d_name);
        /* Notes are orders to delete, so nobody else may have written them. */
        if (kill(process, 0) && errno == ESRCH && !lstat(path, &status) &&
            S_ISDIR(status.st_mode) && status.st_uid == getuid())
            leftovers_remove(path, undo, context);
    }
    closedir(folder);
}
