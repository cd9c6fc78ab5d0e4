/* ipc_body.h: joins arrays into the body of one IPC message. Only for ipc_writer.c. */
#pragma once

#include "base/arena.h"
#include "codec/codec.h"
#include "wire/arrow.h"

/* Rows start .. start + length of an array's buffers, so `start` includes the array's offset. */
typedef struct {
    const ArrowArray *array;
    int64_t start, length;
} Piece;

typedef struct {
    Buffer *out;
    size_t start;                /* of the body in `out` */
    size_t next_node, next_span; /* where in `out` the next IpcNode and IpcSpan go */
    Buffer *scratch;             /* holds each buffer until it is compressed; NULL for none */
    Codecs *codecs;
    Arena arena;
} Body;

/* Adds the nodes and buffers of a field and its children, but not of their dictionaries. */
void body_count(const ArrowSchema *field, size_t *nodes, size_t *spans);
Status body_add_field(Body *body, const ArrowSchema *field, const Piece *pieces, size_t count,
                      Error *err);
/* About the bytes that body_add_field adds for a piece. */
size_t body_estimate(const ArrowSchema *field, Piece piece);

/* The same rows in a child of a struct. */
Piece piece_of_column(Piece rows, int64_t column);
