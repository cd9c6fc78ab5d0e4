/* grpc_client.h: one connection that makes one call at a time, and blocks. It reads only when it is
 * asked to, so a slow caller holds the server back. */
#pragma once

#include "store/store.h"
#include "wire/link.h"

typedef struct GrpcClient GrpcClient;

typedef struct {
    const char *host, *port;
    const Tls *tls;           /* NULL for none */
    uint64_t timeout_seconds; /* of silence in a call */
    const Access *access;     /* for cancellation */
} GrpcTarget;

/* Borrows the target. Close *out also on failure. */
Status grpc_connect(const GrpcTarget *target, GrpcClient **out, Error *err);
/* Accepts NULL. */
void grpc_close(GrpcClient *client);

/* Starts a call with its messages, which it frees. `authorization` may be NULL. */
Status grpc_call(GrpcClient *client, const char *path, const char *authorization, Buffer *messages,
                 size_t count, Error *err);
/* The next message, borrowed until the next use. Its data is NULL only once the server has ended
 * the call with success. The server's refusal is ST_INVALID; a lost server is ST_IO. */
Status grpc_next(GrpcClient *client, Bytes *out, Error *err);

/* From the headers of the replies so far. The first is "" if none has had it. */
const char *grpc_authorization(GrpcClient *client);
bool grpc_is_pharos(const GrpcClient *client);
