/* service.h: the parts of the Flight SQL service. All of them run on a handler's thread. */
#pragma once

#include "server/flight/handles.h"
#include "server/flight/rpc.h"
#include "wire/flight.h"

typedef Status Method(Rpc *rpc, Error *err);

/* login.c */
Method flight_handshake, flight_log_in;

/* statements.c */
Method flight_get_info, flight_get_schema, flight_do_get, flight_do_put;
typedef Status Action(Rpc *rpc, Bytes body, Buffer *result, Error *err);
Action flight_prepare, flight_close_prepared;

/* service.c */
/* Opens the call's query; `sql` is what the super-user sees of it, or NULL. */
Status flight_open_query(Rpc *rpc, const char *sql, Error *err);
/* The caller's handle of that id. */
Handle flight_handle(const Rpc *rpc, HandleKind kind, Bytes id);

/* streams.c: a stream is Arrow IPC, with a prefix before each message. */
/* Writes a result, or with NULL one without columns, to `collected` or else to the client. */
Status flight_write_result(Rpc *rpc, Result *result, Buffer *collected, Output *output, Error *err);
/* May leave other memory in `stream`. */
Status flight_send_stream(Rpc *rpc, Buffer *stream, Error *err);
/* Appends a stream that ends after its schema. */
Status flight_write_schema(const ArrowSchema *schema, Buffer *stream, Error *err);
/* Appends a stream of one batch. `columns` has spaces between its items, each name=format, then !
 * if it is never NULL, then any children in brackets. Each row is an array, and so are a struct, a
 * list and a union's [member, value]. Takes the rows. */
Status flight_write_rows(const char *columns, json_t *rows, Buffer *stream, Error *err);

/* metadata.c: appends the answer as a stream; ST_UNSUPPORTED for a command that it does not know.
 */
Status flight_metadata(Rpc *rpc, FlightCommand command, Buffer *stream, Error *err);

/* parameters.c: a statement's ? or $1 are replaced by literals. */
size_t parameters_count(const char *sql);
/* The rows that the client sends in a DoPut, as an array of arrays of literals, for the caller to
 * release. NULL if it sends no columns. */
Status parameters_receive(Rpc *rpc, size_t count, json_t **out, Error *err);
/* Appends the statement for the rows from *next on that it can take at once, and moves *next past
 * them. Without rows, each parameter is NULL. */
Status parameters_bind(const char *sql, const json_t *rows, size_t *next, Buffer *out, Error *err);
