/* error.h: a status for callers, and a message for users that gains context on the way up. */
#pragma once

#include <stddef.h>

#include "base/macros.h"

typedef enum {
    ST_OK,
    ST_NOMEM,
    ST_IO,
    ST_CORRUPT,     /* bytes that break their format */
    ST_UNSUPPORTED, /* valid, but not something that Pharos does */
    ST_INVALID,     /* a wrong request, statement or setting */
    ST_NOT_FOUND,
    ST_EXISTS,
    ST_DENIED,
    ST_LIMIT, /* past a stated limit of size, nesting or rate */
    ST_CANCELLED,
} Status;

typedef struct {
    char text[2048];
} Error;

/* A presigned URL's query is a credential, and whoever reads a table over it must not see it.
 * Gives the length that is left. */
size_t drop_url_queries(char *whole);

void error_format(Error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_prefix(Error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* All three yield a status. error_set starts a message; error_wrap puts "context: " before it.
 * They are macros so that static analysis sees which status comes back. */
#define error_set(err, status, ...) (error_format(err, __VA_ARGS__), (Status)(status))
#define error_wrap(err, status, ...) (error_prefix(err, __VA_ARGS__), (Status)(status))
#define error_nomem(err) error_set(err, ST_NOMEM, "out of memory")

/* Both return on failure, so use them only while holding nothing to release. */
#define TRY(call)                           \
    do {                                    \
        Status tried_ = (call);             \
        if (tried_ != ST_OK) return tried_; \
    } while (0)

#define TRY_IN(call, err, ...)                                            \
    do {                                                                  \
        Status tried_ = (call);                                           \
        if (tried_ != ST_OK) return error_wrap(err, tried_, __VA_ARGS__); \
    } while (0)
