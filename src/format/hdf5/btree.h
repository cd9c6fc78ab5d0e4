/* btree.h: both versions of B-trees (III.A). */
#pragma once

#include "format/hdf5/file.h"

/* Below 0 if what is sought comes before the record or key, and 0 if it is that. */
typedef int RecordCompare(const void *sought, Bytes record);
typedef Status RecordVisit(File *file, void *context, Bytes record);

enum { BTREE1_GROUP, BTREE1_CHUNKS };

/* Visits the address of each symbol table node. Only while opening. */
Status btree1_walk(File *file, uint64_t address, RecordVisit *visit, void *context);
/* The last chunk key, followed by its address, that is not after what is sought; empty if there is
 * none. It lasts as long as file_get's bytes. */
Status btree1_find(File *file, uint64_t address, size_t key_size, RecordCompare *compare,
                   const void *sought, Bytes *out);

/* Only while opening. */
Status btree2_walk(File *file, uint64_t address, RecordVisit *visit, void *context);
/* The equal record; empty if there is none. It lasts as long as file_get's bytes. */
Status btree2_find(File *file, uint64_t address, RecordCompare *compare, const void *sought,
                   Bytes *out);
