/* nodes.h: the metadata of every group and array in a store. */
#pragma once

#include "format/zarr/json.h"

typedef struct {
    const char *path;   /* within the store; "" for its root */
    json_t *array;      /* .zarray or zarr.json; NULL for a group */
    json_t *attributes; /* may be NULL */
} Node;

/* Zero-initialise to start. */
typedef struct {
    int version;
    Node *items; /* sorted by path */
    size_t count;
    Arena arena;
} Nodes;

/* Takes consolidated metadata where there is any, and walks the folders otherwise. */
Status nodes_read(Access *access, const char *folder, Nodes *out, Error *err);
/* Call also after a failure. */
void nodes_free(Nodes *nodes);
