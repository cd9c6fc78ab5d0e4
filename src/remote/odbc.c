#include "remote/odbc.h"

#include <stdlib.h>

LIBRARY_IMPLEMENT(odbc, ODBC_SYMBOLS)

_Static_assert(sizeof(SQLWCHAR) == 2, "wide text is taken for UTF-16");

enum { CONNECT_SECONDS = 10 };

Status odbc_recode(void *recoder, const void *text, size_t size, Buffer *out, Error *err) {
    if (!size) return ST_OK;
    size_t room = 2 * size;
    char *from = (char *)text, *to = buffer_extend(out, room);
    if (!to) return error_nomem(err);
    size_t outcome = iconv(recoder, &from, &size, &to, &room);
    out->size -= room;
    return outcome == (size_t)-1 ? error_set(err, ST_CORRUPT, "a text is not Unicode") : ST_OK;
}

Status odbc_check(const OdbcConnection *connection, SQLRETURN outcome, Error *err) {
    if (SQL_SUCCEEDED(outcome)) return ST_OK;
    SQLWCHAR state[6], wide[512] = {0};
    SQLINTEGER code;
    SQLSMALLINT length = 0;
    odbc.SQLGetDiagRecW(connection->statement ? SQL_HANDLE_STMT : SQL_HANDLE_DBC,
                        connection->statement ? connection->statement : connection->link, 1, state,
                        &code, wide, COUNT_OF(wide), &length);
    Buffer text = {0};
    odbc_recode(connection->to_utf8, wide, MIN(sizeof wide, 2 * (size_t)length), &text, err);
    const char *message = text.size ? buffer_text(&text) : "the driver failed and gave no cause";
    error_format(err, "%.*s", (int)strcspn(message, "\n"), message);
    buffer_free(&text);
    return ST_IO;
}

/* Ends it with a NUL. */
static Status widen(const OdbcConnection *connection, const char *text, Buffer *out, Error *err) {
    return odbc_recode(connection->to_utf16, text, strlen(text) + 1, out, err);
}

void odbc_end_statement(OdbcConnection *connection) {
    if (connection->statement) odbc.SQLFreeHandle(SQL_HANDLE_STMT, connection->statement);
    connection->statement = NULL;
}

Status odbc_execute(OdbcConnection *connection, const char *sql, Error *err) {
    odbc_end_statement(connection);
    TRY(odbc_check(connection,
                   odbc.SQLAllocHandle(SQL_HANDLE_STMT, connection->link, &connection->statement),
                   err));
    /* Ends a statement that the query has given up on, if the driver can. */
    if (connection->timeout_secs)
        odbc.SQLSetStmtAttr(connection->statement, SQL_ATTR_QUERY_TIMEOUT,
                            odbc_number(connection->timeout_secs + 1), 0);
    Buffer wide = {0};
    Status st = widen(connection, sql, &wide, err);
    if (!st)
        st = odbc_check(connection,
                        odbc.SQLExecDirectW(connection->statement, (SQLWCHAR *)wide.data, SQL_NTS),
                        err);
    buffer_free(&wide);
    return st;
}

static void write_attribute(Buffer *text, const char *key, const char *value) {
    if (!value) return;
    bool is_plain = !value[strcspn(value, "[]{}(),;?*=!@%+ ")];
    buffer_printf(text, "%s=%s", key, is_plain ? "" : "{");
    for (; *value; value++) buffer_printf(text, *value == '}' ? "%c}" : "%c", *value);
    buffer_puts(text, is_plain ? ";" : "};");
}

/* Drivers pass over keys that they do not know. Without these, psqlODBC holds a whole result in
 * memory, and gives booleans as text. */
static void write_connection_string(const Database *database, Buffer *text) {
    static const char *const defaults[][2] = {
        {"UseDeclareFetch", "1"}, {"Fetch", "8192"}, {"BoolsAsChar", "0"}};
    const char *given = json_text(database->options, "connection_string");
    write_attribute(text, "DSN", database_option(database, "dsn"));
    if (*given) buffer_printf(text, "%s%s", given, given[strlen(given) - 1] == ';' ? "" : ";");
    write_attribute(text, "UID", database_option(database, "user"));
    write_attribute(text, "PWD", database_option(database, "password"));
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (!strcasestr(given, defaults[i][0]))
            write_attribute(text, defaults[i][0], defaults[i][1]);
}

static Status log_in(const Database *database, OdbcConnection *connection, Error *err) {
    Buffer text = {0}, wide = {0};
    write_connection_string(database, &text);
    Status st = text.failed ? error_nomem(err) : widen(connection, buffer_text(&text), &wide, err);
    odbc.SQLSetConnectAttr(connection->link, SQL_ATTR_LOGIN_TIMEOUT, (SQLPOINTER)CONNECT_SECONDS,
                           0);
    if (!st)
        st = odbc_check(connection,
                        odbc.SQLDriverConnectW(connection->link, NULL, (SQLWCHAR *)wide.data,
                                               SQL_NTS, NULL, 0, NULL, SQL_DRIVER_NOPROMPT),
                        err);
    connection->is_connected = !st;
    buffer_free(&text);
    buffer_free(&wide);
    return st;
}

static void *open_recoder(const char *to, const char *from) {
    void *recoder = iconv_open(to, from);
    return (intptr_t)recoder == -1 ? NULL : recoder;
}

Status odbc_connect(const Database *database, void **out, Error *err) {
    if (!database_option(database, "dsn") && !database_option(database, "connection_string"))
        return error_set(err, ST_INVALID, "it needs the option dsn or connection_string");
    if (database_option(database, "sslmode"))
        return error_set(err, ST_INVALID, "TLS is set in the driver's keys, not by option sslmode");
    TRY(odbc_load(err));
    OdbcConnection *connection = *out = calloc(1, sizeof *connection);
    if (!connection || !(connection->to_utf8 = open_recoder("UTF-8", "UTF-16LE")) ||
        !(connection->to_utf16 = open_recoder("UTF-16LE", "UTF-8")) ||
        odbc.SQLAllocHandle(SQL_HANDLE_ENV, NULL, &connection->environment) ||
        odbc.SQLSetEnvAttr(connection->environment, SQL_ATTR_ODBC_VERSION, (SQLPOINTER)SQL_OV_ODBC3,
                           0) ||
        odbc.SQLAllocHandle(SQL_HANDLE_DBC, connection->environment, &connection->link))
        return error_nomem(err);
    TRY(log_in(database, connection, err));
    odbc.SQLGetInfo(connection->link, SQL_DBMS_NAME, connection->system, sizeof connection->system,
                    NULL);
    connection->timeout_secs = database->timeout_secs;
    connection->is_postgres = !strcmp(connection->system, "PostgreSQL");
    /* ODBC's timestamps have no zone, so instants come in that of the session. */
    if (connection->is_postgres) return odbc_execute(connection, "SET TIME ZONE 'UTC'", err);
    return ST_OK;
}

void odbc_disconnect(void *state) {
    OdbcConnection *connection = state;
    odbc_end_statement(connection);
    if (connection->is_connected) odbc.SQLDisconnect(connection->link);
    if (connection->link) odbc.SQLFreeHandle(SQL_HANDLE_DBC, connection->link);
    if (connection->environment) odbc.SQLFreeHandle(SQL_HANDLE_ENV, connection->environment);
    if (connection->to_utf8) iconv_close(connection->to_utf8);
    if (connection->to_utf16) iconv_close(connection->to_utf16);
    free(connection);
}
