/* receipts.h: a feed acknowledges a message only once it is on disk, so after a crash its broker
 * may send one that is there already. Each commit therefore lists its messages' receipts, hashes by
 * which they are known again. Thread-safe.
 *
 * They must outlast the journal's segments, so they are also kept in the file `receipts`:
 * "PHAROSRC", the format's version (4 bytes), and for each subscription a size (4), its identity
 * (8) and its receipts (8 each), oldest first. Numbers are little-endian. */
#pragma once

#include "ingest/internal.h"

/* `origin` is an identity and then receipts. */
Status receipts_add(Ingest *ingest, Span origin, Error *err);
bool receipts_have(Ingest *ingest, uint64_t identity, uint64_t receipt);

Status receipts_load(Ingest *ingest, Error *err);
/* An OnSegment, whose context is the Ingest. */
Status receipts_save(void *context, Error *err);
