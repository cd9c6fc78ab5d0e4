/* ipc_feed.h: an Arrow IPC stream that arrives message by message. Its arrays are checked as those
 * of ipc_reader.h are. */
#pragma once

#include "wire/ipc_reader.h"

/* Zero-initialise to start. */
typedef struct {
    IpcField root; /* has no format until the schema has come */
    ArrowArray rows;

    bool is_big_endian;
    IpcNeed *needs;
    struct FedDictionary *dictionaries;
    Codecs codecs;
    Arena arena, batch_arena;
} IpcFeed;

/* `header` is a Message of Message.fbs, without a prefix. If it is a record batch, *has_rows is set
 * and feed->rows holds it until the next call. Borrows nothing. */
Status ipc_feed(IpcFeed *feed, Bytes header, Bytes body, bool *has_rows, Error *err);
void ipc_feed_free(IpcFeed *feed);
