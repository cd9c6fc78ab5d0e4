/* output.h: a result as the bytes of a format, for the command line, the server and COPY alike. */
#pragma once

#include "base/file.h"
#include "base/unfinished.h"
#include "query/query.h"

/* Where the bytes go. It blocks while its reader is behind, which holds the whole query back. */
typedef struct Sink {
    /* Takes the contents, and may leave other memory in their place. */
    Status (*write)(struct Sink *sink, Buffer *bytes, Error *err);
    /* Takes an open file that is the whole output, also on failure. May be NULL. */
    Status (*adopt)(struct Sink *sink, int file, uint64_t size, Error *err);
    /* A file that a writer may fill by name instead of calling `write`, or NULL. */
    Unfinished *unfinished;
} Sink;

typedef struct Output Output;

typedef struct {
    const char *names[4];      /* its own, then others that it answers to */
    const char *extensions[4]; /* the first is that of a download */
    const char *media_type;
    Status (*write)(Output *output, Error *err);
    const char *option_keys; /* with spaces between; NULL if it takes none */
    bool is_binary, wants_attributes;
} Writer;

/* Ends with a row that has no name. */
extern const Writer writers[];

/* Arrow's stream without compression, which Flight clients do not all read. */
extern const Writer plain_arrow_stream;

/* Both ignore case, and on failure list what they know. */
Status writer_named(const char *name, const Writer **out, Error *err);
Status writer_of_path(const char *path, const Writer **out, Error *err);

/* Refuses keys that the writer does not know. Accepts NULL options. */
Status writer_check_options(const Writer *writer, json_t *options, Error *err);

struct Output {
    const Writer *writer;
    json_t *options; /* the format's own, as an object; may be NULL */
    const Settings *settings;
    const char *temporary; /* a folder for scratch files, made on first need */
    Sink *sink;

    /* output_query sets these three. */
    Access *access;
    Result *result;               /* NULL for a statement that returns nothing */
    const Attributes *attributes; /* one for each column, or NULL */

    uint64_t rows, bytes; /* written so far */

    /* For writers, during output_write. */
    Arena arena;
    const struct Column *columns;
    size_t column_count;
    Buffer preamble; /* goes out with the next bytes, so that an early failure sends nothing */
};

/* The attributes of each column of a query, or NULL. They die with the arena. */
Status output_attributes(Query *query, const char *sql, Arena *arena, const Attributes **out,
                         size_t *count, Error *err);
/* Whether an attribute is still true of decoded values, away from its file's other variables. */
bool attribute_still_holds(const char *name, Attributes all, bool is_number);

/* Starts a statement, and writes its result if it has one. */
Status output_query(Output *output, Query *query, const char *sql, Error *err);
/* Writes a result that has been started. With none, writes one that has no columns. */
Status output_write(Output *output, Error *err);

/* Keeps the whole output, which the caller frees. */
typedef struct {
    Sink sink;
    Buffer bytes;
} MemorySink;

MemorySink memory_sink(void);

/* A sink over a descriptor, or over a file that appears whole or not at all. */
typedef struct {
    Sink sink;
    int file;
    const char *name;
    char *target; /* NULL unless a file is being replaced */
    Unfinished unfinished;
    const char *draft; /* its path meanwhile, or NULL if it has none */
} FileSink;

/* Borrows the name, which is for messages. */
FileSink file_sink_over(int file, const char *name);
/* Borrows both paths; see unfinished_open. A device or a pipe is written in place. */
Status file_sink_open(const char *path, const char *scratch, FileSink *out, Error *err);
/* Ends what file_sink_open began: keeps the file if `outcome` is ST_OK, and else returns that. */
Status file_sink_close(FileSink *sink, Status outcome, Error *err);

/* Makes the folder too, if need be. The caller closes and removes the file. */
Status file_create_temporary(const char *folder, Arena *arena, char **path, int *file, Error *err);
