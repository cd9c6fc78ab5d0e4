/* internal.h: the server's state, and the way of a request between its threads.
 *
 * API threads belong to libmicrohttpd and only move bytes. They hand each request to a pool, and
 * suspend its connection whenever its handler has nothing for them. Handlers may block.
 *
 * Locks are taken in this order: the server's, a request's, libmicrohttpd's own. */
#pragma once

#include <microhttpd.h>

#include "base/library.h"
#include "server/history.h"
#include "server/route.h"
#include "server/server.h"
#include "server/upkeep.h"

// clang-format off
#define MICROHTTPD_SYMBOLS(X) \
    X(MHD_start_daemon) X(MHD_stop_daemon) X(MHD_suspend_connection) X(MHD_resume_connection) \
    X(MHD_lookup_connection_value) X(MHD_get_connection_values_n) X(MHD_get_connection_info) \
    X(MHD_create_response_from_buffer) X(MHD_create_response_from_callback) \
    X(MHD_create_response_from_fd64) X(MHD_add_response_header) X(MHD_queue_response) \
    X(MHD_destroy_response) X(MHD_create_post_processor) X(MHD_post_process) \
    X(MHD_destroy_post_processor)
// clang-format on
LIBRARY_DECLARE(microhttpd, MICROHTTPD_SYMBOLS)

typedef enum { OUTCOME_OK, OUTCOME_FAILED, OUTCOME_CANCELLED, OUTCOME_COUNT } Outcome;

enum { DURATION_BUCKETS = 8 };

/* Since the start. */
typedef struct {
    atomic_uint_fast64_t responses[6]; /* by the status's first digit */
    atomic_uint_fast64_t queries[OUTCOME_COUNT], durations[DURATION_BUCKETS + 1], nanoseconds;
    atomic_uint_fast64_t files_read, bytes_read, result_rows, result_bytes;
} Counters;

enum { MOST_PORTS = 8, USER_SLOTS = 1 << 14 };

typedef struct {
    int socket; /* until the daemon has it */
    struct MHD_Daemon *daemon;
} Port;

struct Server {
    const Settings *settings;
    Lake *lake;
    History *history;
    const char *base_path, *url, *flight_url;
    int64_t started;
    Arena arena;
    Counters counters;
    Upkeep upkeep;

    struct Ingest *ingest;
    Port ports[MOST_PORTS]; /* the settings' own, then those of `run rest server` */
    size_t port_count;
    int flight_socket;
    struct Tls *tls; /* NULL without a certificate */
    struct Listener *flight;
    struct Handles *handles;
    Pool *queries;
    Pool *chores; /* for every other route, so that none waits behind queries */

    pthread_mutex_t lock;                    /* guards the rest */
    Request *handled;                        /* those that a pool has */
    size_t turns, turns_by_user[USER_SLOTS]; /* that queries hold */
    struct Upload *uploads;
    bool is_stopping;
    atomic_size_t open_requests;
};

#define CLIENT_LEFT "the client closed its connection"
#define SERVER_STOPPING "the server is stopping"

/* Puts this thread, and those that it starts, behind the API threads when processors are scarce. */
void server_yield_priority(void);

/* libmicrohttpd's two callbacks. */
enum MHD_Result request_advance(void *server, struct MHD_Connection *connection, const char *url,
                                const char *method, const char *version, const char *bytes,
                                size_t *size, void **state);
void request_complete(void *server, struct MHD_Connection *connection, void **state,
                      enum MHD_RequestTerminationCode code);
void request_release(Request *request);

/* Finds the route, or else sets the reply. */
void request_route(Request *request, const char *url);
/* On an API thread: passes it to a pool and suspends its connection; false if the server is
 * stopping. `step` runs there once the caller has logged in. */
bool request_dispatch(Request *request, Handler *step);
/* With the server's lock held: passes its job to a pool and lists it; false if the server is
 * stopping. The job takes it off the list. */
bool request_enlist(Request *request);
void request_delist(Request *request);
/* Sets `user` from the name that a login claims, which may be NULL, or else from the address. */
void request_guess_user(Request *request, const char *name);
/* The name in a Basic header, followed by its password; NULL if there is none. Accepts NULL. */
const char *request_basic_name(Request *request, const char *header);
/* Both set the caller. A wrong login is ST_DENIED, and may have no message. */
Status request_log_in_basic(Request *request, const char *header, Error *err);
Status request_log_in_as(Request *request, const char *name, const char *password, Error *err);
/* From here on other threads may cancel the query, and read the caller and `shown`. */
Status request_open_query(Request *request, Error *err);
/* Closes the query, if there is one. A failure's message then says why it was cancelled. */
Status request_end_query(Request *request, Status outcome, Error *err);
/* Adds a query that has ended to the counters, and to the history if it succeeded. */
void request_count_query(Request *request, Status outcome, const Output *output);
/* The same as request_dispatch on this thread, for what cannot block. */
void request_handle(Request *request, Handler *step);
/* With the server's lock held. The first reason stands. */
void request_cancel(Request *request, const char *reason);
/* Both with the request's lock held: the first on its API thread, the second to give that news. */
void request_suspend(Request *request);
void request_wake(Request *request);

/* On an API thread, once the reply is ready. */
enum MHD_Result reply_queue(Request *request);
/* Sets the reply to a failure, in the route's style. */
void reply_failure(Request *request, Status status, const Error *err);
void reply_init(Request *request);
void reply_free(Request *request);

void counters_add_query(Counters *counters, Outcome outcome, int64_t nanoseconds);
/* Removes the uploads that have been idle for too long, or else all of them. */
void uploads_expire(Server *server, bool all);
