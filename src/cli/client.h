/* client.h: where the command line's statements run: in this process, or on a server. */
#pragma once

#include "cli/command.h"
#include "cli/watch.h"
#include "query/output/output.h"
#include "store/http.h"

typedef struct {
    const Arguments *arguments;
    Watch watch; /* of the last statement */
    Lake *lake;  /* NULL with --server */
    HttpClient *http;
    const char *password;
} Client;

/* Call before any thread is started. Close it whatever the outcome. */
Status client_open(const Arguments *arguments, Client *out, Error *err);
void client_close(Client *client);

/* The named format; or for NULL a table on a terminal, and else CSV. For standard output. */
Status client_choose_writer(const char *format, const Writer **out, Error *err);
/* The caller sets the writer and its options. A progress bar shows until the first byte. */
Status client_write(Client *client, const char *sql, Output *output, FileSink *file, Error *err);
/* To standard output. */
Status client_print(Client *client, const char *sql, const Writer *writer, Error *err);
/* An array with an object for each row, for the caller to release. */
Status client_rows(Client *client, const char *sql, json_t **out, Error *err);
