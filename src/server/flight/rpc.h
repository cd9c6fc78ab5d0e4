/* rpc.h: one gRPC call, between the API thread that moves its bytes and the handler, which may
 * block. It is a Request, so it waits its turn, is listed and is cancelled as those of HTTP are. */
#pragma once

#include "server/internal.h"
#include "wire/grpc.h"

/* Bytes on their way out: all of `head`, then `body` from `body_start` on. */
typedef struct {
    Buffer head, body;
    size_t body_start;
} Parcel;

typedef struct Rpc {
    Request request;
    const char *path, *authorization;
    Bytes message;     /* the client's first; empty if it sent none */
    GrpcCode code;     /* of a failure; 0 goes by its kind */
    const char *token; /* a header of the reply, if it is set before the first message */

    /* The rest is not for handlers. The request's lock guards these. */
    Buffer received;
    Parcel queued;
    bool has_all, has_ended; /* the client has sent everything; so has the handler */
    bool ends_connection;
    Error failure;

    /* Only for its API thread. */
    struct Connection *connection;
    struct Rpc *next;
    int32_t stream;
    Parcel sending;
    size_t sent;
    bool is_dispatched, is_replying;
} Rpc;

typedef struct Listener Listener;

/* Serves server->flight_socket. *out is to be stopped also on failure. */
Status listener_start(Server *server, Listener **out, Error *err);
/* Accepts NULL. No handler may be running. */
void listener_stop(Listener *listener);

/* The service. On an API thread, gives the route of a call; its `handle` gets the Rpc. */
const Route *flight_route(const Rpc *rpc);

/* Also on an API thread: whose share of the turns the call takes. */
void flight_guess_user(Rpc *rpc);

/* For handlers. Waits for the client to end, and gives all its messages, with their prefixes. */
Status rpc_receive_all(Rpc *rpc, Cursor *out, Error *err);
/* Both wait while the client is behind. The first frees the message. The second sends `head`, which
 * it frees, and `body` from `start` on as one message, and leaves other memory in `body`. */
Status rpc_reply(Rpc *rpc, Buffer *message, Error *err);
Status rpc_reply_parts(Rpc *rpc, Buffer *head, Buffer *body, size_t start, Error *err);

/* The rest is between rpc.c and connection.c. */

/* Of all the calls on one connection that have not ended. */
enum { MOST_RECEIVED_BYTES = 32 << 20 };

/* Freed with its last call, so that its socket names no other while a handler runs. */
typedef struct Connection {
    Http2 http2;
    Server *server;
    int alarm; /* an eventfd that wakes its API thread */
    atomic_bool has_news;
    atomic_int references;
    Rpc *calls;
    size_t received;
    int64_t last_active;
} Connection;

/* Takes the socket, also on failure, which gives NULL. */
Connection *connection_open(Server *server, int socket, int alarm);
/* Reads if there is something to read, and sends what is ready. False once it is to be closed. */
bool connection_serve(Connection *connection, bool is_readable);
/* Cancels its calls. */
void connection_close(Connection *connection);
void connection_release(Connection *connection);

Rpc *rpc_create(Connection *connection, int32_t stream);
/* Adds to what it has received, and starts its handler once there is a message or an end. */
void rpc_take(Rpc *rpc, Bytes bytes, bool is_last);
/* Its client has gone, or has had all of its reply. */
void rpc_abandon(Rpc *rpc);
