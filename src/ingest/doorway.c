#include "ingest/doorway.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include "wire/listen.h"

enum { PIECE_BYTES = 64 << 10, MOST_EVENTS = 256, PAUSE_NANOS = 200000 };

typedef struct {
    struct Visit *visit;
    int socket;
} End;

/* A device's connection, and ours to the broker on its behalf. */
typedef struct Visit {
    struct Visit *next;
    End device, broker;
    Buffer replies;
    bool has_ended; /* the broker has hung up */
} Visit;

struct Doorway {
    const char *socket_path;
    int listener, events;
    Visit *visits;
    size_t room; /* for more visits, so that the server keeps half of its file descriptors */
};

static Status open_port(Doorway *doorway, const char *host, unsigned port, Error *err) {
    if (listen_on(host, port, &doorway->listener, err))
        return error_wrap(err, ST_INVALID, "cannot listen on %s port %u", host, port);
    setsockopt(doorway->listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return ST_OK;
}

/* The listener has no End. */
static bool watch(const Doorway *doorway, int socket, End *end) {
    return !epoll_ctl(doorway->events, EPOLL_CTL_ADD, socket,
                      &(struct epoll_event){EPOLLIN, {.ptr = end}});
}

Status doorway_open(Address address, const char *socket_path, Doorway **out, Error *err) {
    struct rlimit files;
    Doorway *doorway = *out = malloc(sizeof *doorway);
    if (!doorway) return error_nomem(err);
    *doorway = (Doorway){socket_path, .listener = -1, .events = epoll_create1(EPOLL_CLOEXEC)};
    if (doorway->events < 0 || getrlimit(RLIMIT_NOFILE, &files)) return error_from_errno(err);
    doorway->room = files.rlim_cur / 4;
    if (address.host || open_port(doorway, "::", address.port, err))
        TRY(open_port(doorway, address.host ? address.host : "0.0.0.0", address.port, err));
    return watch(doorway, doorway->listener, NULL) ? ST_OK : error_from_errno(err);
}

/* A child that is being started may share the socket for a moment, and keep it in the set. */
static void ignore(const Doorway *doorway, const End *end) {
    epoll_ctl(doorway->events, EPOLL_CTL_DEL, end->socket, NULL);
}

static void end_visit(Doorway *doorway, Visit **link) {
    Visit *visit = *link;
    *link = visit->next;
    ignore(doorway, &visit->device);
    ignore(doorway, &visit->broker);
    close(visit->device.socket);
    if (visit->broker.socket >= 0) close(visit->broker.socket);
    buffer_free(&visit->replies);
    free(visit);
    doorway->room++;
}

void doorway_close(Doorway *doorway) {
    if (!doorway) return;
    while (doorway->visits) end_visit(doorway, &doorway->visits);
    if (doorway->listener >= 0) close(doorway->listener);
    if (doorway->events >= 0) close(doorway->events);
    free(doorway);
}

static int call_broker(const char *socket_path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", socket_path);
    int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (line < 0 || !connect(line, (struct sockaddr *)&address, sizeof address)) return line;
    close(line);
    return -1;
}

bool doorway_knock(const char *socket_path) {
    int line = call_broker(socket_path);
    return line >= 0 && !close(line);
}

static void admit(Doorway *doorway) {
    int device = accept4(doorway->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (device < 0) return;
    Visit *visit = doorway->room ? malloc(sizeof *visit) : NULL;
    if (!visit) {
        close(device);
        return;
    }
    *visit = (Visit){
        doorway->visits, {visit, device}, .broker = {visit, call_broker(doorway->socket_path)}};
    doorway->visits = visit;
    doorway->room--;
    if (!watch(doorway, visit->broker.socket, &visit->broker) ||
        !watch(doorway, device, &visit->device))
        end_visit(doorway, &doorway->visits);
}

static bool send_whole(const End *to, const void *bytes, size_t size) {
    return send(to->socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* Sending to the broker may block, but not for long: it never waits for a reader. When a device
 * hangs up, the broker still reads all that it sent. */
static void take_piece(Doorway *doorway, End *from) {
    Visit *visit = from->visit;
    char piece[PIECE_BYTES];
    ssize_t size = recv(from->socket, piece, sizeof piece, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (from == &visit->device) {
        if (size > 0 && send_whole(&visit->broker, piece, (size_t)size)) return;
        shutdown(visit->broker.socket, SHUT_WR);
    } else {
        if (size > 0) buffer_append(&visit->replies, piece, (size_t)size);
        if (!(visit->has_ended = size <= 0 || visit->replies.failed)) return;
    }
    ignore(doorway, from);
}

static bool has_traffic(const Doorway *doorway, int64_t patience) {
    struct timespec wait = {patience / NANOS_PER_SECOND, patience % NANOS_PER_SECOND};
    return ppoll(&(struct pollfd){doorway->events, POLLIN, 0}, 1, &wait, NULL) > 0;
}

bool doorway_pass(Doorway *doorway, int64_t patience, int64_t longest) {
    bool goes_on = has_traffic(doorway, patience);
    for (int64_t end = clock_steady() + longest; goes_on;
         goes_on = clock_steady() < end && has_traffic(doorway, PAUSE_NANOS)) {
        struct epoll_event ready[MOST_EVENTS];
        for (int i = 0, count = epoll_wait(doorway->events, ready, MOST_EVENTS, 0); i < count; i++)
            if (ready[i].data.ptr)
                take_piece(doorway, ready[i].data.ptr);
            else
                admit(doorway);
    }
    bool holds = false;
    for (Visit **link = &doorway->visits; *link;) {
        holds |= (*link)->replies.size > 0;
        if ((*link)->has_ended && !(*link)->replies.size)
            end_visit(doorway, link);
        else
            link = &(*link)->next;
    }
    return holds;
}

/* A device that has left its socket full of replies, or has gone, gets no more. */
void doorway_release(Doorway *doorway) {
    for (Visit *visit = doorway->visits; visit; visit = visit->next) {
        Buffer *replies = &visit->replies;
        if (replies->size && !send_whole(&visit->device, replies->data, replies->size))
            shutdown(visit->device.socket, SHUT_RDWR);
        replies->size = 0;
    }
}
