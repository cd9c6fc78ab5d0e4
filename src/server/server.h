/* server.h: the HTTP and Flight SQL servers over one lake. */
#pragma once

#include "base/settings.h"

typedef struct Server Server;

/* Opens the lake and listens. `datasets` is as in LakeOptions. Borrows both until server_stop. */
Status server_start(const Settings *settings, const char *datasets, Server **out, Error *err);
/* With the base path, and no slash at the end. */
const char *server_url(const Server *server);
/* NULL if Flight SQL is turned off. */
const char *server_flight_url(const Server *server);
/* Cancels the queries whose clients have left or whose time is up. Call it several times a second.
 * After a failure, the server can answer no query until it is stopped and started again. */
Status server_patrol(Server *server, Error *err);
/* Refuses new requests, gives the running ones a moment to finish, and cancels the rest. */
void server_stop(Server *server);
