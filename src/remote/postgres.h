/* postgres.h: libpq, loaded on first use, and connections through it. */
#pragma once

#include <libpq-fe.h>

#include "base/library.h"

// clang-format off
#define LIBPQ_SYMBOLS(X) \
    X(PQconnectdbParams) X(PQfinish) X(PQstatus) X(PQerrorMessage) X(PQsetNoticeProcessor) \
    X(PQexec) X(PQexecParams) X(PQgetResult) X(PQclear) X(PQresultStatus) X(PQresultErrorField) \
    X(PQntuples) X(PQnfields) X(PQfname) X(PQftype) X(PQgetvalue) X(PQgetisnull) \
    X(PQputCopyData) X(PQputCopyEnd) X(PQgetCopyData) X(PQfreemem) X(PQfmod) X(PQsocket) \
    X(PQserverVersion) X(PQparameterStatus) X(PQconninfoParse) X(PQconninfoFree)
// clang-format on
LIBRARY_DECLARE(libpq, LIBPQ_SYMBOLS)

/* Any of them may be NULL, for libpq's own default. */
typedef struct {
    const char *host, *port, *user, *password, *database, *sslmode;
    const char *sslrootcert, *sslcert, *sslkey;
    const char *connection_string; /* for what the others leave open */
} PostgresLogin;

/* A session in UTF-8, UTC and ISO dates. The caller ends it with PQfinish. */
Status postgres_connect(const PostgresLogin *login, PGconn **out, Error *err);
/* Accepts a NULL result. ST_INVALID if the server refused the statement or its data, and ST_IO for
 * what may pass, such as a lost connection, a full disk or a deadlock. */
Status postgres_check(PGconn *connection, const PGresult *result, Error *err);
