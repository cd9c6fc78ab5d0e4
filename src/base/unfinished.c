#include "base/unfinished.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"

#define DESCRIPTORS "/proc/self/fd"

int unfinished_open(int folder, const char *target, mode_t mode, Unfinished *out) {
    *out = (Unfinished){.file = -1, .folder = folder, .target = target};
    const char *slash = strrchr(target, '/');
    int length = slash ? (int)(slash + 1 - target) : 0, flags = O_WRONLY | O_CLOEXEC;
    snprintf(out->hidden, PATH_MAX, "%.*s.", length, target);
    if (!access(DESCRIPTORS, F_OK))
        out->file = openat(folder, out->hidden, flags | O_TMPFILE, mode);
    snprintf(out->hidden, PATH_MAX, "%.*s.pharos-%08x%08x", length, target, randombytes_random(),
             randombytes_random());
    if (out->file >= 0) return 0;
    out->file = openat(folder, out->hidden, flags | O_CREAT | O_EXCL, mode);
    out->is_named = out->file >= 0;
    return out->is_named ? 0 : -1;
}

static int give_name(const Unfinished *unfinished, const char *name) {
    char path[sizeof DESCRIPTORS "/2147483647"];
    snprintf(path, sizeof path, DESCRIPTORS "/%d", unfinished->file);
    return linkat(AT_FDCWD, path, unfinished->folder, name, AT_SYMLINK_FOLLOW);
}

int unfinished_name(Unfinished *unfinished, const char *scratch) {
    if (!unfinished->is_named && give_name(unfinished, unfinished->hidden)) return -1;
    unfinished->is_named = true;
    folder_note_stray(scratch, unfinished->hidden);
    return 0;
}

int unfinished_publish(Unfinished *unfinished, bool replace) {
    const char *hidden = unfinished->hidden, *target = unfinished->target;
    int folder = unfinished->folder;
    /* NFS tells of a failed write only when a descriptor is closed. */
    if (close(dup(unfinished->file))) return -1;
    if (!unfinished->is_named) {
        if (!give_name(unfinished, target)) return 0;
        if (errno != EEXIST || !replace || give_name(unfinished, hidden)) return -1;
        unfinished->is_named = true;
    }
    if (!renameat2(folder, hidden, folder, target, replace ? 0 : RENAME_NOREPLACE)) return 0;
    /* NFS lacks the flag, but refuses a link over an existing name just as atomically. */
    return replace || errno != EINVAL ? -1 : linkat(folder, hidden, folder, target, 0);
}

void unfinished_close(Unfinished *unfinished) {
    if (unfinished->file >= 0) close(unfinished->file);
    if (unfinished->is_named) unlinkat(unfinished->folder, unfinished->hidden, 0);
}
