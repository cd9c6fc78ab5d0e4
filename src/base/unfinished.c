#include "base/unfinished.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/leftovers.h"

#define DESCRIPTORS "/proc/self/fd"

static void choose_name(Unfinished *unfinished) {
    char folder[sizeof DESCRIPTORS "/-2147483647"] = ".", base[PATH_MAX];
    if (unfinished->folder != AT_FDCWD)
        snprintf(folder, sizeof folder, DESCRIPTORS "/%d", unfinished->folder);
    leftovers_name_draft(unfinished->target, unfinished->hidden);
    if (realpath(folder, base)) leftovers_note(unfinished->scratch, base, unfinished->hidden);
}

int unfinished_open(int folder, const char *target, mode_t mode, const char *scratch,
                    Unfinished *out) {
    *out = (Unfinished){.file = -1, .folder = folder, .target = target, .scratch = scratch};
    const int flags = O_WRONLY | O_CLOEXEC;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s.", (int)(basename(target) - target), target);
    if (!access(DESCRIPTORS, F_OK)) out->file = openat(folder, parent, flags | O_TMPFILE, mode);
    if (out->file >= 0) return 0;
    choose_name(out);
    out->file = openat(folder, out->hidden, flags | O_CREAT | O_EXCL, mode);
    out->is_named = out->file >= 0;
    return out->is_named ? 0 : -1;
}

static int give_name(const Unfinished *unfinished, const char *name) {
    char path[sizeof DESCRIPTORS "/2147483647"];
    snprintf(path, sizeof path, DESCRIPTORS "/%d", unfinished->file);
    return linkat(AT_FDCWD, path, unfinished->folder, name, AT_SYMLINK_FOLLOW);
}

int unfinished_name(Unfinished *unfinished) {
    if (unfinished->is_named) return 0;
    if (!*unfinished->hidden) choose_name(unfinished);
    unfinished->is_named = !give_name(unfinished, unfinished->hidden);
    return unfinished->is_named ? 0 : -1;
}

int unfinished_publish(Unfinished *unfinished, bool replace) {
    const char *hidden = unfinished->hidden, *target = unfinished->target;
    int folder = unfinished->folder;
    /* NFS tells of a failed write only when a descriptor is closed. */
    if (close(dup(unfinished->file))) return -1;
    if (!unfinished->is_named) {
        if (!give_name(unfinished, target)) return 0;
        if (errno != EEXIST || !replace || unfinished_name(unfinished)) return -1;
    }
    if (!renameat2(folder, hidden, folder, target, replace ? 0 : RENAME_NOREPLACE)) return 0;
    /* NFS lacks the flag, but refuses a link over an existing name just as atomically. */
    return replace || errno != EINVAL ? -1 : linkat(folder, hidden, folder, target, 0);
}

void unfinished_close(Unfinished *unfinished) {
    if (unfinished->file >= 0) close(unfinished->file);
    if (unfinished->is_named) unlinkat(unfinished->folder, unfinished->hidden, 0);
    if (*unfinished->hidden) leftovers_forget(unfinished->scratch, unfinished->hidden);
}
