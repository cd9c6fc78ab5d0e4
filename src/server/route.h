/* route.h: what a route's handler sees: its request, and the means to reply. */
#pragma once

#include "query/member.h"
#include "query/output/output.h"
#include "server/values.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

typedef struct Server Server;
typedef struct Request Request;

/* With ST_OK, the reply is whatever it has set: at first an empty 200. Otherwise the message is. */
typedef Status Handler(Request *request, Error *err);

typedef enum {
    FOR_ANYONE, /* needs no login, although a wrong one is refused */
    FOR_READERS,
    FOR_ADMIN,
} Audience;

typedef enum { BODY_NONE, BODY_JSON, BODY_TEXT, BODY_FILE } BodyKind;

typedef struct {
    const char *method;
    const char *path; /* one {name} may stand for a segment, or for all the rest if it is {path} */
    Handler *handle;
    Audience audience;
    const char *summary;    /* for /openapi.json, which leaves out routes that have none */
    const char *parameters; /* with spaces between; a final ? marks an optional one */
    BodyKind body;
    /* For BODY_FILE: may refuse before the body is read, and sets request->body_limit. For
     * BODY_TEXT it is called only if the body may be larger than any route takes. */
    Handler *admit;
    bool (*claims)(const Request *request); /* if it is set and says no, a later row may fit */
    const char *example;                    /* of a BODY_JSON */
    unsigned failure;     /* the status of the handler's failures; 0 goes by their kind */
    bool is_query;        /* waits its turn, can be cancelled, and has a time limit */
    bool is_instant;      /* never blocks */
    bool has_json_errors; /* a message is a JSON string, not plain text */
} Route;

/* Ends with a row that has no path. */
extern const Route routes[];

typedef struct {
    const char *name;
    size_t length;
    bool is_required;
} RouteParameter;

/* Steps through a route's `parameters`; false at their end. */
bool route_next_parameter(const char **names, RouteParameter *out);

enum { MOST_REPLY_HEADERS = 4 };

typedef struct {
    unsigned status; /* 0 until it is chosen */
    const char *headers[MOST_REPLY_HEADERS][2];
    size_t header_count;
    int file;      /* the body, if it is not negative */
    uint64_t size; /* of the file or the stream, if that is known */
    bool is_chunked;
    size_t held_bytes; /* how much of a stream must have come before its status is sent */

    /* Guarded by the request's lock. The API thread swaps the buffers when it has sent its own. */
    Buffer body;
    bool is_streaming; /* the status and headers are on their way */
    bool has_ended;
    bool is_cut; /* a failure came after the status, so the connection must be broken */

    Buffer sending;
    size_t sent;
} Reply;

typedef enum { TURN_NONE, TURN_AWAITED, TURN_HELD } Turn;
typedef enum { STAGE_ADMITTING, STAGE_RECEIVING, STAGE_REPLYING } Stage;

struct Request {
    Job job;
    Sink sink; /* into the reply */
    Server *server;
    const Route *route;
    Arena arena;
    Reply reply;

    const char *method;
    const char *captured; /* what stands for the route's {name} */
    json_t *parameters;   /* of the URL, as strings */
    json_t *json;         /* a BODY_JSON, which is an object */
    Buffer body;          /* a BODY_TEXT */
    char *spool_path;     /* a BODY_FILE, which is removed with the request */
    int spool;
    uint64_t body_size, body_limit;
    bool takes_chunks;
    Caller caller;
    Query *query;       /* for handlers that may block */
    char id[UUID_SIZE]; /* of a query */

    /* The rest is not for handlers. */
    struct MHD_Connection *connection;
    int socket;
    uint64_t discarded;
    Stage stage;
    Handler *step;
    bool needs_admin;
    _Atomic int64_t arrived, began; /* by the steady clock; the second is 0 until its turn comes */
    Request *next, **link;          /* in the server's list */
    uint64_t user;                  /* a hash of whose query it seems to be, before its login */
    Turn turn;
    atomic_int references;

    pthread_mutex_t lock; /* guards what follows, and changes to `query` and `began` */
    pthread_cond_t drained;
    json_t *shown; /* a query's body as others may see it */
    bool is_suspended;
    const char *cancel_reason;
};

/* NULL if it is absent. Only until the reply has begun. */
const char *request_header(const Request *request, const char *name);
const char *request_parameter(const Request *request, const char *name);
/* Leaves *out alone if it is absent. */
Status request_number(const Request *request, const char *name, uint64_t *out, Error *err);
Status request_open_spool(Request *request, Error *err);
/* Whether it comes from beacon-py, which needs a few things said in its own way. */
bool request_is_from_beacon_py(const Request *request);

/* Chooses the status of a failure: `return refuse(request, 404, error_set(...))`. */
static inline Status refuse(Request *request, unsigned status, Status failure) {
    request->reply.status = status;
    return failure;
}

/* Borrows both until the request ends. */
void reply_header(Request *request, const char *name, const char *value);
void reply_text(Request *request, const char *media_type, const char *text);
/* Takes the value; NULL means that memory ran out. */
Status reply_json(Request *request, json_t *value, Error *err);
Status reply_attachment(Request *request, const char *media_type, const char *name, Error *err);
