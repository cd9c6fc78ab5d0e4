/* flight_channel.h: statements on another server, over Flight SQL. */
#pragma once

#include "remote/remote.h"
#include "wire/grpc_client.h"
#include "wire/ipc_feed.h"

/* Where a server is, and how to log in to it. Zero-initialise, and free also on failure. */
typedef struct {
    GrpcTarget target;
    const char *path;          /* what follows the host and its slash; may be "" */
    const char *authorization; /* NULL for none */
    Tls *trust;
    Arena arena;
} FlightServer;

Status flight_server_parse(const Remote *remote, FlightServer *out, Error *err);
void flight_server_free(FlightServer *server);

/* A connection with one statement at a time. */
typedef struct {
    const FlightServer *server;
    GrpcClient *client;
    Buffer authorization;
    Buffer info;      /* the statement's FlightInfo */
    Cursor endpoints; /* in it, that have not been read */
    bool is_reading;
    IpcFeed feed; /* of the endpoint that is being read */
} Channel;

/* Connects and logs in. Close *out also on failure. */
Status channel_open(const FlightServer *server, Channel **out, Error *err);
/* Accepts NULL. */
void channel_close(Channel *channel);
Status channel_ask(Channel *channel, const char *sql, Error *err);
/* Puts the statement's schema into an empty feed. Where the server announces none, it reads the
 * answer for it, so that the statement must be asked again. */
Status channel_describe(Channel *channel, IpcFeed *out, bool *is_spent, Error *err);
/* Reads up to the next batch, which is in channel->feed; *has_rows is false at the end. */
Status channel_next(Channel *channel, bool *has_rows, Error *err);
