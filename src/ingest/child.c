#include "ingest/child.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ingest/files.h"

enum { CANNOT_RUN = 127 };

#ifndef SYS_close_range
#define SYS_close_range 436 /* the same on every architecture; older headers lack it */
#endif

/* posix_spawn cannot tie a child to its parent. The engine leaves its files open across exec, and
 * its lock must not outlive the server. */
Status child_start(const ChildOptions *options, pid_t *out, Error *err) {
    pid_t parent = getpid();
    if ((*out = fork())) return *out < 0 ? error_from_errno(err) : ST_OK;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    if (options->is_tied && (prctl(PR_SET_PDEATHSIG, SIGTERM) || getppid() != parent))
        _exit(CANNOT_RUN);
    if (options->input >= 0) dup2(options->input, STDIN_FILENO);
    if (options->errors >= 0) dup2(options->errors, STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
    execvp(options->arguments[0], (char *const *)options->arguments);
    _exit(CANNOT_RUN);
}

int child_wait(pid_t child) {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status;
}
