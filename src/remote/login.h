/* login.h: the options that say where a database is, who asks, and how the line is secured. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* Gives each option its one name. With a `usual_port`, it also spreads a connection_string over
 * them, and sets host, port and sslmode, the last in PostgreSQL's words. */
Status login_complete(json_t *options, const char *usual_port, Error *err);
/* That last step alone. Unless the options say otherwise, another machine must prove its name. */
Status login_choose_sslmode(json_t *options, Error *err);
/* Whether the host is this machine: none, a socket, or one of its usual names. */
bool login_is_local(const char *host);
/* A number from 1 to `most`. Leaves *out alone if the option is absent. */
Status login_number(const json_t *options, const char *key, unsigned most, unsigned *out,
                    Error *err);
