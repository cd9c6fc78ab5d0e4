/* foreign_call.h: the foreign tables of a statement. */
#pragma once

#include "engine/foreign.h"
#include "engine/plan.h"

/* Opened once, however often the engine binds it, and kept until the statement ends. */
typedef struct ForeignCall {
    struct ForeignCall *next;
    Session *session;
    const char *argument;
    ForeignTable *table;
    const char **names; /* of its columns, as the engine sees them */
    const char
        *condition; /* in the remote's SQL; holds for each row that any scan needs; or NULL */
    Buffer sent;    /* a line for each statement; the session's lock guards it */
    atomic_uint_fast64_t rows;
    pthread_rwlock_t awaiting; /* each scan holds it for reading while it waits for the remote */
} ForeignCall;

Status add_foreign_function(Engine *engine, duckdb_connection connection, Error *err);
/* NULL if the statement has bound no such call. */
ForeignCall *foreign_find(const Session *session, const char *argument);
/* Sleeps while a scan waits for its remote. The engine's fetch would spin through that time. */
void foreign_await(const Session *session);
/* Gives each call the OR of its scans' filters, as far as its remote can be trusted with them. */
Status foreign_pushdown(Session *session, const Plan *plan, Error *err);
