/* http.h: blocking requests on kept connections, repeated after failures that may pass. */
#pragma once

#include <sys/socket.h>

#include "store/backend.h"

/* Thread-safe. */
typedef struct HttpClient HttpClient;

enum { MAX_HEADERS = 8 };

typedef struct {
    const char *method, *url;
    const char *headers[MAX_HEADERS];
    size_t header_count;
    const char *user, *password;
    const char *signature; /* "aws:amz:<region>:s3" signs with those two instead of sending them */
    bool follows_redirects;
    bool is_one_long_try; /* never repeated, and waits as long as the server takes */
    const void *body;
    size_t body_size;
    /* A successful reply goes to one of these. The caller adds the header for a range. */
    Extent range;
    void *range_out;
    Buffer *out;
    uint64_t limit;
    /* If set, is called whenever `out` has grown, and may empty it. Only for one long try. */
    Status (*drain)(void *context, Buffer *out, Error *err);
    void *context;
} HttpRequest;

typedef struct {
    long status;
    uint64_t size;      /* of the whole resource; UINT64_MAX if the reply does not tell */
    uint64_t received;  /* bytes stored */
    int64_t modified;   /* nanoseconds since 1970, or 0 */
    char etag[256];     /* each text is empty if its header is absent */
    char region[64];    /* where S3 says that the bucket is */
    bool is_folder;     /* Azure's mark on the blob that stands for one */
    char problem[4096]; /* the start of the body of a failure */
} HttpReply;

/* NULL when out of memory. Loads no library. */
HttpClient *http_create(void);
/* Accepts NULL. */
void http_destroy(HttpClient *client);
/* Succeeds if a whole reply came, whatever its status. No message holds a URL or a header. */
Status http_send(HttpClient *client, Access *access, const HttpRequest *request, HttpReply *reply,
                 Error *err);
/* Whether clouds serve a machine's credentials at this address. Requests never go there. */
bool is_metadata_address(const struct sockaddr *address);

static inline bool http_succeeded(const HttpReply *reply) {
    return reply->status / 100 == 2;
}
