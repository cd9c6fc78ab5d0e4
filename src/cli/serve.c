/* pharos serve */
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"
#include "server/server.h"

enum { PATROLS_PER_SECOND = 20 };

int command_serve(const Arguments *arguments) {
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);

    Server *server;
    Error err;
    Status st = server_start(&arguments->settings, arguments->datasets, &server, &err);
    if (st) return command_exit(st, &err);
    if (server_flight_url(server)) printf("Flight SQL is at %s\n", server_flight_url(server));
    printf("Pharos is serving at %s\n", server_url(server));
    fflush(stdout);

    const struct timespec pause = {.tv_nsec = NANOS_PER_SECOND / PATROLS_PER_SECOND};
    while (sigtimedwait(&stops, NULL, &pause) < 0) server_patrol(server);
    log_write(LOG_INFO, "stopping");
    pthread_sigmask(SIG_UNBLOCK, &stops, NULL); /* a second signal ends the process at once */
    server_stop(server);
    return command_exit(ST_OK, &err);
}
