/* writer.h: changes to the index's folder. Threads and processes take turns, by a lock on it. */
#pragma once

#include "index/internal.h"

typedef struct {
    const char *name;
    const Record *record; /* NULL forgets the name */
    const Schema *schema; /* NULL unless analyzed */
} Change;

typedef struct {
    Loader loader; /* its folder is locked */
    Arena arena;
    Map stored; /* the schemas known to be on disk */
} Writer;

/* Makes the folder if need be, and waits for its turn. Close it whether or not this succeeds. */
Status writer_open(const Index *index, Writer *out, Error *err);
void writer_close(Writer *writer);
/* Merges changes, sorted by name, with whatever the segment holds by now. */
Status writer_apply(Writer *writer, const Folder *folder, const Change *changes, size_t count,
                    Error *err);
/* Removes the schemas that no record uses, and the segments that cannot be read. */
Status writer_sweep(Writer *writer, const Index *index, Error *err);
