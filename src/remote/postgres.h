/* postgres.h: libpq, loaded on first use, and connections through it. */
#pragma once

#include <jansson.h>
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

/* A session in UTF-8, UTC and ISO dates, by the options of login.h. The caller ends it with
 * PQfinish. */
Status postgres_connect(const json_t *options, const char *database, PGconn **out, Error *err);
/* Accepts a NULL result. ST_INVALID if the server refused the statement or its data, and ST_IO for
 * what may pass, such as a lost connection, a full disk or a deadlock. */
Status postgres_check(PGconn *connection, const PGresult *result, Error *err);
