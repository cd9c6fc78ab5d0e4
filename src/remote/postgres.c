#include "remote/postgres.h"

#include <string.h>

#include "base/authorities.h"
#include "engine/tree.h"

LIBRARY_IMPLEMENT(libpq, LIBPQ_SYMBOLS)

static void ignore_notice(void *context, const char *message) {
    (void)context;
    (void)message;
}

static Status failure(const char *message, Status status, Error *err) {
    return error_set(err, status, "PostgreSQL: %.*s", (int)strcspn(message, "\n"), message);
}

Status postgres_connect(const json_t *options, const char *database, PGconn **out, Error *err) {
    *out = NULL;
    TRY(libpq_load(err));
    const char *connection_string = json_text(options, "connection_string"),
               *mode = json_text(options, "sslmode"),
               *authorities = json_text(options, "sslrootcert");
    if (!*authorities && !strcmp(mode, "verify-full")) authorities = system_authorities();
    /* libpq expands the first dbname if asked to, and lets later keys override it unless empty. */
    const char *const pairs[][2] = {
        {"dbname", connection_string},
        {"host", json_text(options, "host")},
        {"port", json_text(options, "port")},
        {"user", json_text(options, "user")},
        {"password", json_text(options, "password")},
        {"dbname", database},
        {"sslmode", mode},
        {"sslrootcert", authorities},
        {"sslcert", json_text(options, "sslcert")},
        {"sslkey", json_text(options, "sslkey")},
        {"application_name", "pharos"},
        {"client_encoding", "UTF8"},
        {"connect_timeout", "10"},
        {"tcp_user_timeout", "60000"},
        {"options", "-c TimeZone=UTC -c DateStyle=ISO -c standard_conforming_strings=on"}};
    const char *keys[COUNT_OF(pairs) + 1] = {0}, *values[COUNT_OF(pairs) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        keys[i] = pairs[i][0];
        values[i] = pairs[i][1];
    }
    PGconn *connection = libpq.PQconnectdbParams(keys, values, *connection_string);
    if (libpq.PQstatus(connection) != CONNECTION_OK) {
        Status st = failure(libpq.PQerrorMessage(connection), ST_IO, err);
        libpq.PQfinish(connection);
        return st;
    }
    libpq.PQsetNoticeProcessor(connection, ignore_notice, NULL);
    *out = connection;
    return ST_OK;
}

/* By the class of an SQLSTATE. A missing privilege, 42501, can be granted. */
static bool is_refusal(const char *state) {
    static const char *const classes[] = {"0A", "22", "23", "25", "2B", "42", "44", "54", "P0"};
    for (size_t i = 0; state && i < COUNT_OF(classes); i++)
        if (!strncmp(state, classes[i], 2)) return strcmp(state, "42501") && strcmp(state, "25006");
    return false;
}

Status postgres_check(PGconn *connection, const PGresult *result, Error *err) {
    ExecStatusType status = libpq.PQresultStatus(result);
    if (status != PGRES_FATAL_ERROR && status != PGRES_BAD_RESPONSE) return ST_OK;
    const char *message = libpq.PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    return failure(
        message ? message : libpq.PQerrorMessage(connection),
        is_refusal(libpq.PQresultErrorField(result, PG_DIAG_SQLSTATE)) ? ST_INVALID : ST_IO, err);
}
