/* unfinished.h: a file that appears whole or not at all. It has no name until it is published, so
 * a process that is killed leaves nothing. File systems that cannot do that, such as NFS, give it
 * a hidden name meanwhile, which is noted in a scratch folder (see leftovers.h). */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    int file;
    int folder;
    const char *target, *scratch;
    bool is_named;
    char hidden[PATH_MAX]; /* beside the target, since a rename stays within one file system */
} Unfinished;

/* Borrows `scratch`, which may be NULL, and `target`, which is relative to `folder` as in openat.
 * All three give -1 and an errno on failure. */
int unfinished_open(int folder, const char *target, mode_t mode, const char *scratch,
                    Unfinished *out);
int unfinished_publish(Unfinished *unfinished, bool replace);
/* Gives it the hidden name now, for a library that needs one. */
int unfinished_name(Unfinished *unfinished);
/* Discards it unless it has been published. Also after a failure to open. */
void unfinished_close(Unfinished *unfinished);
