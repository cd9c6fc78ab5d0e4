/* child.h: programs that the server starts. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

typedef struct {
    const char *const *arguments;
    int input, errors; /* negative to share the server's */
    bool is_tied;      /* it is ended when the calling thread is, however that happens */
} ChildOptions;

/* In a process group of its own, so that Ctrl-C reaches only the server. */
Status child_start(const ChildOptions *options, pid_t *out, Error *err);
/* Its status, as waitpid gives it. */
int child_wait(pid_t child);
