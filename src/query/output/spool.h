/* spool.h: a whole result set aside in a scratch file, column by column, for formats that must know
 * its size and its values before they write their first byte. */
#pragma once

#include "array/type.h"
#include "query/output/writer.h"

/* Times count their own unit as TYPE_I64, dates count days as TYPE_I32, booleans are TYPE_I8 and
 * decimals TYPE_F64. Whatever is no number is text. */
typedef struct {
    Type type;
    atomic_bool has_nulls;
    atomic_bool has_highest; /* value of its type */
} SpooledColumn;

/* One column of one batch: its cells, then perhaps a byte for each that says whether it is there.
 */
typedef struct {
    uint64_t offset, size;
    uint64_t packed_size; /* under LZ4, or 0 if it is stored as it is */
    bool has_nulls;
} Block;

typedef struct {
    uint64_t rows;
    Block *blocks;
} SpooledBatch;

typedef struct {
    Output *output;
    int file;
    atomic_uint_fast64_t size;
    SpooledColumn *columns;
    SpooledBatch *batches;
    size_t batch_count;
} Spool;

Type spool_type(const Column *column);
/* One cell with the highest value of a numeric type. */
const void *highest_value(Type type);

/* Reads the result to its end. Close the spool, also on failure. */
Status spool_open(Output *output, Spool *out, Error *err);
void spool_close(Spool *spool);

/* Both are thread-safe. */
Status spool_store(Spool *spool, const void *bytes, size_t size, Block *out, Error *err);
/* *out dies with arena. The cells of TYPE_TEXT come as C strings, which are empty for NULL. */
Status spool_load(const Spool *spool, const Block *block, Type type, uint64_t rows, Arena *arena,
                  Values *out, Error *err);

static inline Status spool_load_column(const Spool *spool, const SpooledBatch *batch, size_t column,
                                       Arena *arena, Values *out, Error *err) {
    return spool_load(spool, &batch->blocks[column], spool->columns[column].type, batch->rows,
                      arena, out, err);
}
