/* feed.h: threads that read from a database, each a batch ahead of the query. A feed joins those
 * of one statement. It gives up on them when the query ends or the database stays silent. */
#pragma once

#include "remote/database.h"

enum { MOST_READERS = 16 };

typedef struct Feed Feed;
typedef Status FeedWork(RowReader *reader, Error *err);

struct RowReader {
    Database *database;
    void *connection;
    const char *sql;
    const size_t *columns; /* of the table */
    size_t count;
    Cells *cells; /* for each of them; feed_end_row may swap these */
};

/* Call after adding a value to each of the cells. `size` is roughly that of the row in bytes. */
Status feed_end_row(RowReader *reader, size_t size, Error *err);
/* Starts another reader of the same columns. Takes the connection, also on failure. */
Status feed_fork(RowReader *reader, FeedWork *work, void *connection, const char *sql, Error *err);

/* The three are as in ForeignDriver. Its first reader gets a connection before `work` runs. */
Status feed_start(Database *database, FeedWork *work, const char *sql, const size_t *columns,
                  size_t count, void **stream, Error *err);
Status feed_next(void *stream, ForeignBatch *out, Error *err);
void feed_stop(void *stream);
