/* ledger.h: what a query needs of a segment, without its footer.
 *
 * A footer spends some 400 bytes on each array, uncompressed, which for small datasets is more than
 * their cells. So Pharos adds a ledger to each segment that it writes, in bytes that other readers
 * never visit, and reads the footer only for attributes. docs/formats/atlas-and-bbf.md has the
 * bytes.
 */
#pragma once

#include "format/atlas/array_file.h"
#include "format/atlas/chunk_writer.h"

typedef struct Ledger Ledger;

/* A ledger is its blocks, then its arrays in the order of their datasets. */
void ledger_put_blocks(Buffer *out, const SpilledBlock *blocks, size_t count);
void ledger_put_array(Buffer *out, size_t member, const WrittenArray *array);

/* *out dies with arena. */
Status ledger_load(const Bundle *bundle, Access *access, Extent segment, Arena *arena,
                   const Ledger **out, Error *err);
/* Fills in the type, fill and range; false if the dataset has no such array. */
bool ledger_array(const Ledger *ledger, size_t member, AtlasArray *out);
Status ledger_chunk(const Ledger *ledger, const AtlasArray *array, uint64_t index, AtlasChunk *out,
                    Error *err);
