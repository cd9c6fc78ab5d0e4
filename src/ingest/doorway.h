/* doorway.h: the port of the built-in broker. Bytes from devices go straight to the broker's
 * socket. Its replies are held until the caller releases them, so that they can wait for the disk.
 */
#pragma once

#include "ingest/command.h"

typedef struct Doorway Doorway;

/* Borrows the socket's path. Close *out also on failure. */
Status doorway_open(Address address, const char *socket_path, Doorway **out, Error *err);
/* Ends every connection, and drops the replies that are held. Accepts NULL. */
void doorway_close(Doorway *doorway);

/* Connects to the broker and hangs up, which also wakes it. False if it does not listen. */
bool doorway_knock(const char *socket_path);
/* Waits up to `patience` for traffic, and passes it on until it pauses or has lasted `longest`;
 * both are nanoseconds. Says whether replies are held. */
bool doorway_pass(Doorway *doorway, int64_t patience, int64_t longest);
void doorway_release(Doorway *doorway);
