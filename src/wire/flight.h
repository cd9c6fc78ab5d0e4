/* flight.h: the names and numbers that Arrow's Flight.proto and FlightSql.proto fix. */
#pragma once

#include "wire/ipc_feed.h"
#include "wire/protobuf.h"

#define FLIGHT_SERVICE "/arrow.flight.protocol.FlightService/"

/* A message of Flight SQL whose only field, or first, is a query, a handle or a count. */
enum { FLIGHT_FIRST = 1 };
enum { HANDSHAKE_PAYLOAD = 2 };
enum { BASIC_AUTH_USERNAME = 2, BASIC_AUTH_PASSWORD };
enum { DESCRIPTOR_TYPE = 1, DESCRIPTOR_COMMAND, DESCRIPTOR_IS_COMMAND = 2 };
enum { INFO_SCHEMA = 1, INFO_DESCRIPTOR, INFO_ENDPOINT, INFO_RECORDS, INFO_BYTES, INFO_ORDERED };
enum { ENDPOINT_TICKET = 1, ENDPOINT_LOCATION };
enum { DATA_DESCRIPTOR = 1, DATA_HEADER, DATA_BODY = 1000 };
enum { ACTION_TYPE = 1, ACTION_BODY };
enum { PREPARED_HANDLE = 1, PREPARED_COLUMNS, PREPARED_PARAMETERS };

/* A message of Flight SQL, as it travels inside a google.protobuf.Any. */
typedef struct {
    Bytes name; /* such as CommandGetTables */
    Bytes body;
} FlightCommand;

Status flight_unpack(Bytes any, FlightCommand *out, Error *err);
/* Appends the Any as a field. Frees `body`. */
void flight_pack(Buffer *out, uint32_t field, const char *name, Buffer *body);
/* Takes the next framed IPC message off the writer's output; false at its end. */
bool flight_split_ipc(Cursor *stream, Bytes *header, Bytes *body);
/* Passes a FlightData on, unless it holds no Arrow message. */
Status flight_feed(IpcFeed *feed, Bytes data, bool *has_rows, Error *err);
