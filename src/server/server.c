#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "ingest/ingest.h"
#include "server/flight/handles.h"
#include "server/flight/rpc.h"
#include "wire/listen.h"

LIBRARY_IMPLEMENT(microhttpd, MICROHTTPD_SYMBOLS)

enum { CHORE_THREADS = 32, MOST_CONNECTIONS = 4096 };
/* Holds a request's headers, and each piece of a streamed reply. */
enum { CONNECTION_BYTES = 128 << 10 };
enum { GRACE_MILLISECONDS = 2000, NAP_MILLISECONDS = 5 };
enum { BACKGROUND_NICENESS = 5 };

static Status normalize_base_path(Server *server, Error *err) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.~/";
    const char *given = server->settings->base_path ? server->settings->base_path : "";
    if (given[strspn(given, allowed)])
        return error_set(err, ST_INVALID,
                         "BEACON_BASE_PATH: only letters, digits and -_.~/ may appear");
    char *end = arena_zero(&server->arena, strlen(given) + 2, 1);
    if (!(server->base_path = end)) return error_nomem(err);
    for (given += strspn(given, "/"); *given; given += strspn(given, "/")) {
        size_t length = strcspn(given, "/");
        *end++ = '/';
        end = mempcpy(end, given, length);
        given += length;
    }
    return ST_OK;
}

/* Where one protocol is served. */
typedef struct {
    const char *variable, *scheme, *host;
    uint64_t port;
    const char *path;
} Address;

static Status open_socket(Server *server, Address address, int *out, const char **url, Error *err) {
    const char *host = address.host;
    Status st = listen_on(host, (unsigned)address.port, out, err);
    if (st == ST_INVALID) return error_wrap(err, st, "%s_HOST: %s", address.variable, host);
    TRY_IN(st, err, "cannot listen on %s port %u (%s_PORT)", host, (unsigned)address.port,
           address.variable);

    char port[NI_MAXSERV] = "";
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    if (getsockname(*out, (struct sockaddr *)&bound, &size) == 0)
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    *url = arena_printf(&server->arena, strchr(host, ':') ? "%s://[%s]:%s%s" : "%s://%s:%s%s",
                        address.scheme, host, port, address.path);
    return *url ? ST_OK : error_nomem(err);
}

static Status open_sockets(Server *server, Error *err) {
    const Settings *settings = server->settings;
    Address http = {"BEACON", server->tls ? "https" : "http", settings->host, settings->port,
                    server->base_path};
    Address flight = {"BEACON_FLIGHT_SQL", server->tls ? "grpc+tls" : "grpc",
                      settings->flight_sql_host, settings->flight_sql_port, ""};
    TRY(open_socket(server, http, &server->ports->socket, &server->url, err));
    if (!settings->flight_sql_enable) return ST_OK;
    TRY(nghttp2_load(err));
    return open_socket(server, flight, &server->flight_socket, &server->flight_url, err);
}

static Status load_identity(Server *server, Error *err) {
    const char *certificate = server->settings->tls_certificate, *key = server->settings->tls_key;
    if (!certificate && !key) return ST_OK;
    if (!certificate || !key)
        return error_set(err, ST_INVALID,
                         "TLS needs both PHAROS_TLS_CERTIFICATE and PHAROS_TLS_KEY");
    TRY_IN(tls_identity(certificate, key, &server->tls, err), err, "PHAROS_TLS_CERTIFICATE");
    return ST_OK;
}

void server_yield_priority(void) {
    static _Thread_local bool has_yielded;
    if (!has_yielded)
        setpriority(PRIO_PROCESS, 0,
                    getpriority(PRIO_PROCESS, (id_t)getpid()) + BACKGROUND_NICENESS);
    has_yielded = true;
}

static Status start_daemon(Server *server, Port *port, Error *err) {
    unsigned threads = (unsigned)server->settings->api_threads;
    const Tls *tls = server->tls;
    struct MHD_OptionItem secure[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         tls ? tls_certificate_text(tls) : NULL},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? tls_key_text(tls) : NULL},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:" TLS_OLD_VERSIONS_OFF},
        {MHD_OPTION_END, 0, NULL}};
    // clang-format off
    port->daemon = microhttpd.MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, request_advance, server,
        MHD_OPTION_NOTIFY_COMPLETED, request_complete, server,
        MHD_OPTION_LISTEN_SOCKET, port->socket,
        MHD_OPTION_THREAD_POOL_SIZE, threads > 1 ? threads : 0,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)server->settings->client_idle_secs,
        MHD_OPTION_ARRAY, secure,
        MHD_OPTION_END);
    // clang-format on
    if (!port->daemon) return error_set(err, ST_IO, "cannot start the HTTP server");
    port->socket = -1;
    return ST_OK;
}

/* One that is added while the server starts waits for the first, since nothing is ready before. */
static Status add_port(void *context, const char *host, unsigned number, Error *err) {
    Server *server = context;
    if (server->port_count == MOST_PORTS)
        return error_set(err, ST_INVALID, "a server has at most %d ports", MOST_PORTS);
    Port *port = &server->ports[server->port_count];
    const char *url;
    *port = (Port){.socket = -1};
    if (open_socket(server, (Address){"EXTERNAL", "", host ? host : "0.0.0.0", number, ""},
                    &port->socket, &url, err))
        return ST_INVALID;
    server->port_count++;
    return server->ports->daemon ? start_daemon(server, port, err) : ST_OK;
}

typedef struct {
    Server *server;
    const char *datasets;
    Status status;
    Error *err;
} Opening;

static void *open_lake_yielding(void *context) {
    Opening *opening = context;
    Server *server = opening->server;
    server_yield_priority();
    LakeOptions options = {server->settings, opening->datasets, .is_server = true};
    IngestHost host = {strstr(server->url, "://") + strlen("://"), add_port, server};
    opening->status = lake_open(&options, &server->lake, opening->err);
    if (!opening->status)
        opening->status = ingest_start(server->lake, &host, &server->ingest, opening->err);
    return NULL;
}

/* On a thread of its own, whose priority those of the engine and of ingestion inherit. */
static Status open_lake(Server *server, const char *datasets, Error *err) {
    Opening opening = {server, datasets, ST_OK, err};
    pthread_t thread;
    if (pthread_create(&thread, NULL, open_lake_yielding, &opening)) return error_nomem(err);
    pthread_join(thread, NULL);
    return opening.status;
}

static Status start(Server *server, const char *datasets, Error *err) {
    const Settings *settings = server->settings;
    if (settings->cors_allowed_credentials && strchr(settings->cors_allowed_origins, '*'))
        return error_set(err, ST_INVALID,
                         "BEACON_CORS_ALLOWED_CREDENTIALS needs named origins in "
                         "BEACON_CORS_ALLOWED_ORIGINS, not *");
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    TRY(microhttpd_load(err));
    TRY(normalize_base_path(server, err));
    TRY(load_identity(server, err));
    TRY(open_sockets(server, err));
    TRY(open_lake(server, datasets, err));
    TRY(history_open(settings->data_dir, &server->history, err));
    server->queries = pool_create(settings->max_queries);
    server->chores = pool_create(CHORE_THREADS);
    if (!server->queries || !server->chores) return error_nomem(err);
    for (size_t i = server->port_count; i--;) TRY(start_daemon(server, &server->ports[i], err));
    if (!settings->flight_sql_enable) return ST_OK;
    if (!(server->handles = handles_create(settings))) return error_nomem(err);
    return listener_start(server, &server->flight, err);
}

Status server_start(const Settings *settings, const char *datasets, Server **out, Error *err) {
    Server *server = malloc(sizeof *server);
    if (!server) return error_nomem(err);
    *server = (Server){.settings = settings,
                       .started = clock_now(),
                       .ports = {{.socket = -1}},
                       .port_count = 1,
                       .flight_socket = -1,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    Status st = start(server, datasets, err);
    if (st) server_stop(server);
    *out = st ? NULL : server;
    return st;
}

const char *server_url(const Server *server) {
    return server->url;
}

const char *server_flight_url(const Server *server) {
    return server->flight_url;
}

static bool is_overdue(Request *request, int64_t limit) {
    pthread_mutex_lock(&request->lock);
    bool is_timed = limit && request->query && request->route->is_query;
    bool overdue = is_timed && clock_steady() - request->began > limit;
    pthread_mutex_unlock(&request->lock);
    return overdue;
}

/* libmicrohttpd does not watch a suspended connection, so we do. */
Status server_patrol(Server *server, Error *err) {
    int64_t limit = (int64_t)server->settings->query_timeout_secs * NANOS_PER_SECOND;
    pthread_mutex_lock(&server->lock);
    for (Request *request = server->handled; request; request = request->next) {
        if (poll(&(struct pollfd){.fd = request->socket, .events = POLLRDHUP}, 1, 0) > 0)
            request_cancel(request, CLIENT_LEFT);
        else if (is_overdue(request, limit))
            request_cancel(request, "it passed the time limit, PHAROS_QUERY_TIMEOUT_SECS");
    }
    pthread_mutex_unlock(&server->lock);
    uploads_expire(server, false);
    return upkeep_run(&server->upkeep, server->lake, server->settings->data_dir, err);
}

static void await_replies(Server *server, int milliseconds) {
    for (; server->open_requests && milliseconds > 0; milliseconds -= NAP_MILLISECONDS)
        poll(NULL, 0, NAP_MILLISECONDS);
}

static void drain(Server *server) {
    pthread_mutex_lock(&server->lock);
    server->is_stopping = true;
    pthread_mutex_unlock(&server->lock);
    await_replies(server, GRACE_MILLISECONDS);
    for (bool is_busy = true; is_busy;) {
        pthread_mutex_lock(&server->lock);
        is_busy = server->handled;
        for (Request *request = server->handled; request; request = request->next)
            request_cancel(request, SERVER_STOPPING);
        pthread_mutex_unlock(&server->lock);
        if (is_busy) poll(NULL, 0, NAP_MILLISECONDS);
    }
    await_replies(server, GRACE_MILLISECONDS / 10);
}

void server_stop(Server *server) {
    drain(server);
    for (Port *port = server->ports; port < server->ports + server->port_count; port++) {
        if (port->daemon) microhttpd.MHD_stop_daemon(port->daemon);
        if (port->socket >= 0) close(port->socket);
    }
    listener_stop(server->flight);
    if (server->flight_socket >= 0) close(server->flight_socket);
    pool_destroy(server->queries);
    pool_destroy(server->chores);
    uploads_expire(server, true);
    handles_destroy(server->handles);
    tls_free(server->tls);
    history_close(server->history);
    ingest_stop(server->ingest);
    lake_close(server->lake);
    arena_free(&server->arena);
    free(server);
}
