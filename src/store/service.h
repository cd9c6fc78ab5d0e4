/* service.h: from a path to a signed request, and from a refusal to a message. */
#pragma once

#include "store/backend.h"
#include "store/http.h"

typedef enum { SERVICE_S3, SERVICE_GCS, SERVICE_AZURE, SERVICE_WEB } Service;

/* Where a remote path lies, and with whose keys. Threads may share it. */
typedef struct {
    Access *access;
    Service service;
    const char *url;
    const char *bucket, *key; /* on the web, NULL and the whole URL */
    Credentials credentials;  /* NULL for what is not set */
    bool bucket_in_host;
    Arena arena;
} Target;

typedef struct {
    const char *name, *value; /* left out if the value is NULL */
} Parameter;

typedef struct {
    bool on_bucket;     /* rather than on the key */
    bool only_if_new;   /* ST_EXISTS if the key is taken */
    bool is_whole_blob; /* Azure wants to be told */
    Parameter query[6]; /* sorted by name, as signatures need */
    HttpRequest http;   /* the method, body and destination; the rest is filled in */
} Call;

/* NULL when out of memory. */
Remote *remote_create(void);
/* Accepts NULL. */
void remote_destroy(Remote *remote);

/* The service of a URL, by its scheme. */
Status service_of(const char *url, Service *out, Error *err);
/* `path` is normal. The caller frees out->arena, also on failure. */
Status target_find(Access *access, const char *path, Target *out, Error *err);
/* Fails unless the reply is a success, or says that the range lies past the end. ST_NOT_FOUND is
 * for a missing key alone: a missing bucket must not pass for an empty one. */
Status service_call(const Target *target, const Call *call, HttpReply *reply, Error *err);
/* The same whether or not the ETag is quoted. With none it is new each time, since nothing that was
 * kept of the file can then be trusted. */
uint64_t etag_version(const char *etag, uint64_t size);
/* Appends text with all but letters, digits and the characters in `kept` percent-encoded. */
void percent_encode(Buffer *out, const char *text, const char *kept);

#define UNRESERVED "-._~"
