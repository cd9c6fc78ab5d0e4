#include "engine/internal.h"

Status session_query(Session *session, const char *sql, Result **out, Error *err) {
    TRY(session_begin(session, sql, err));
    duckdb_prepared_statement statement;
    Status st = session_prepare(session, sql, &statement, err);
    if (!st) return result_open(session, statement, NULL, out, err);
    duckdb_destroy_prepare(&statement);
    return st;
}

ScanTotals session_totals(Session *session) {
    return (ScanTotals){.bytes_read = session->access->bytes_read, .fraction = -1};
}

void session_skipped(Session *session, Buffer *out) {
    (void)session;
    (void)out;
}
