/* The API threads of Flight SQL. Each accepts connections, and serves those that it has accepted.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/flight/rpc.h"

enum { CONNECTIONS_PER_THREAD = 1024, SWEEP_MILLISECONDS = 1000, PAUSE_MILLISECONDS = 10 };
enum { WATCH_ALARM, WATCH_LISTENER, FIXED_WATCHES };

typedef struct {
    Listener *listener;
    pthread_t thread;
    int alarm;
    size_t count;
    Connection *connections[CONNECTIONS_PER_THREAD];
    struct pollfd watches[FIXED_WATCHES + CONNECTIONS_PER_THREAD];
} Loop;

struct Listener {
    Server *server;
    atomic_bool is_stopping;
    size_t loop_count;
    Loop loops[];
};

static void accept_one(Loop *loop) {
    const Listener *listener = loop->listener;
    int socket = accept4(listener->server->flight_socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
        if (errno == EMFILE || errno == ENFILE) poll(NULL, 0, PAUSE_MILLISECONDS);
        return;
    }
    Connection *connection = connection_open(listener->server, socket, loop->alarm);
    if (connection) loop->connections[loop->count++] = connection;
}

/* Each call that a handler still has holds a second reference. */
static bool is_idle(const Connection *connection, int64_t since) {
    if (connection->last_active > since) return false;
    for (const Rpc *rpc = connection->calls; rpc; rpc = rpc->next)
        if (rpc->request.references > 1) return false;
    return true;
}

static void turn(Loop *loop) {
    struct pollfd *watches = loop->watches;
    bool has_room = loop->count < CONNECTIONS_PER_THREAD;
    watches[WATCH_ALARM] = (struct pollfd){loop->alarm, POLLIN, 0};
    watches[WATCH_LISTENER] =
        (struct pollfd){has_room ? loop->listener->server->flight_socket : -1, POLLIN, 0};
    for (size_t i = 0; i < loop->count; i++) {
        const Link *link = &loop->connections[i]->http2.link;
        watches[FIXED_WATCHES + i] = (struct pollfd){link->socket, link_events(link), 0};
    }
    poll(watches, FIXED_WATCHES + loop->count, SWEEP_MILLISECONDS);
    if (watches[WATCH_ALARM].revents) eventfd_read(loop->alarm, &(eventfd_t){0});
    int64_t since = clock_steady() -
                    (int64_t)loop->listener->server->settings->client_idle_secs * NANOS_PER_SECOND;
    for (size_t i = loop->count; i-- > 0;) {
        Connection *connection = loop->connections[i];
        short events = watches[FIXED_WATCHES + i].revents;
        if (events || connection->has_news ? connection_serve(connection, events & ~POLLOUT)
                                           : !is_idle(connection, since))
            continue;
        connection_close(connection);
        loop->connections[i] = loop->connections[--loop->count];
    }
    if (watches[WATCH_LISTENER].revents) accept_one(loop);
}

static void *run_loop(void *context) {
    Loop *loop = context;
    while (!loop->listener->is_stopping) turn(loop);
    while (loop->count) connection_close(loop->connections[--loop->count]);
    return NULL;
}

static bool start_loop(Listener *listener, Loop *loop) {
    loop->listener = listener;
    if ((loop->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) return false;
    if (!pthread_create(&loop->thread, NULL, run_loop, loop)) return true;
    close(loop->alarm);
    return false;
}

Status listener_start(Server *server, Listener **out, Error *err) {
    size_t threads = server->settings->api_threads;
    Listener *listener = *out = calloc(1, sizeof *listener + threads * sizeof(Loop));
    if (!listener) return error_nomem(err);
    listener->server = server;
    for (; listener->loop_count < threads; listener->loop_count++)
        if (!start_loop(listener, &listener->loops[listener->loop_count]))
            return error_set(err, ST_IO, "cannot start the Flight SQL server");
    return ST_OK;
}

void listener_stop(Listener *listener) {
    if (!listener) return;
    listener->is_stopping = true;
    for (Loop *loop = listener->loops; loop < listener->loops + listener->loop_count; loop++) {
        eventfd_write(loop->alarm, 1);
        pthread_join(loop->thread, NULL);
        close(loop->alarm);
    }
    free(listener);
}
