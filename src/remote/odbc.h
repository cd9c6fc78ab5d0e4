/* odbc.h: unixODBC, loaded on first use, and connections through it. Text crosses as UTF-16, the
 * only encoding that ODBC fixes. */
#pragma once

#include <sqlext.h>

#include "base/library.h"
#include "base/recode.h"
#include "remote/feed.h"

// clang-format off
#define ODBC_SYMBOLS(X) \
    X(SQLAllocHandle) X(SQLFreeHandle) X(SQLSetEnvAttr) X(SQLSetConnectAttr) X(SQLDriverConnectW) \
    X(SQLDisconnect) X(SQLGetInfo) X(SQLGetDiagRecW) X(SQLSetStmtAttr) X(SQLExecDirectW) \
    X(SQLNumResultCols) X(SQLDescribeColW) X(SQLColAttribute) X(SQLBindCol) X(SQLFetch) \
    X(SQLSetPos) X(SQLGetData)
// clang-format on
LIBRARY_DECLARE(odbc, ODBC_SYMBOLS)

typedef struct {
    SQLHANDLE environment, link, statement;
    void *to_utf8, *to_utf16;
    char system[64]; /* the database's name for its kind */
    unsigned timeout_secs;
    bool is_connected, is_postgres;
} OdbcConnection;

/* The first two are as in DatabaseKind. */
Status odbc_connect(const Database *database, void **out, Error *err);
void odbc_disconnect(void *state);
/* Runs it as the connection's new statement. */
Status odbc_execute(OdbcConnection *connection, const char *sql, Error *err);
void odbc_end_statement(OdbcConnection *connection);
/* For the outcome of a call on the statement or, before there is one, on the link. */
Status odbc_check(const OdbcConnection *connection, SQLRETURN outcome, Error *err);
/* Appends `size` bytes of text in another encoding. */
Status odbc_recode(void *recoder, const void *text, size_t size, Buffer *out, Error *err);

/* ODBC passes numbers as pointers. */
static inline SQLPOINTER odbc_number(uintptr_t number) {
    return (SQLPOINTER)number; // NOLINT(performance-no-int-to-ptr)
}

/* Database.types holds the C types that it asks for. */
FeedWork odbc_read_rows;
