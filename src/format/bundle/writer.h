/* writer.h: writing datasets as one Atlas store or BBF file.
 *
 * Datasets are numbered from 0 and written in batches of neighbours, each batch on any thread.
 * What a batch makes goes to temporary files at once, so memory holds little but the open batches.
 */
#pragma once

#include "format/bundle/bundle.h"
#include "format/bundle/rkyv.h"

enum { ZSTD_LEVEL = 1 };

typedef struct Packer Packer;

/* A temporary file that has no name, and that threads append to. */
typedef struct {
    int file;
    atomic_uint_fast64_t size;
} Draft;

/* A format's own structures begin with these two. */
typedef struct {
    const char *name;
    pthread_mutex_t lock; /* guards what the format adds */
    Buffer notes;         /* of Note */
} WriterColumn;

/* One batch's share of a column. */
typedef struct {
    WriterColumn *column;
} WriterPart;

/* What a part left in the spill for the end. */
typedef struct {
    size_t first; /* the batch's first dataset */
    Extent extent;
} Note;

typedef struct {
    const char *name;
    Sketch sketch;
    const uint8_t *extra; /* the format's own; equal bytes have one address */
} WrittenMember;

typedef struct {
    const Packer *packer;
    Access *access;
    Pool *pool;
    Draft output, spill;
    pthread_mutex_t lock; /* guards the rest */
    Map columns;
    Forms forms;
    Buffer members; /* of WrittenMember */
    size_t count;
    Map interned;
    Arena arena;
} BundleWriter;

/* Set the first three members, and zero the rest. */
typedef struct {
    BundleWriter *writer;
    size_t first; /* the number of its first dataset */
    Reader *reader;
    size_t count;
    size_t listed; /* where the source had the dataset being added */
    Map parts;
    Arena arena;
    Arena cells; /* the format may reset it */
    Buffer text, packed;
} Batch;

struct Packer {
    const Format *format;
    const char *file_name;  /* within the store's folder; NULL if the store is the file */
    const char *stale_name; /* a file in that folder that an earlier store may have left; or NULL */
    Bytes header;           /* the outline's mark follows it */
    size_t column_size, part_size;
    /* Writes the batch's next dataset, and calls batch_describe for it. */
    Status (*add)(Batch *batch, const char *name, Dataset *dataset, Error *err);
    Status (*finish_part)(Batch *batch, WriterPart *part, Error *err);
    /* Writes all else. The outline must go before the format's trailer. */
    Status (*finish)(BundleWriter *writer, Error *err);
    void (*free_part)(WriterPart *part);
    void (*free_column)(WriterColumn *column);
};

extern const Packer packer_atlas, packer_bbf;

/* Close the writer whether or not this succeeds. `temporary` is a folder, made if need be. */
Status writer_start(const Packer *packer, Access *access, Pool *pool, const char *temporary,
                    BundleWriter *out, Error *err);
/* Once every batch is closed: completes the store and puts it at `path`. */
Status writer_publish(BundleWriter *writer, const char *path, bool replace, Error *err);
void writer_stop(BundleWriter *writer);

/* The dataset has read_decoded. A variable's `fill`, if any, is a cell that none of its valid cells
 * equals, and its `chunk` the shape to store it in. */
Status batch_add(Batch *batch, const char *name, Dataset *dataset, Error *err);
/* Finishes the batch if `status` is ST_OK, and frees it either way. */
Status batch_close(Batch *batch, Status status, Error *err);

/* For formats. */

static inline const WrittenMember *writer_member(const BundleWriter *writer, size_t number) {
    return (const WrittenMember *)writer->members.data + number;
}

Status batch_part(Batch *batch, const char *name, WriterPart **out, Error *err);
Status batch_describe(Batch *batch, const char *name, const Dataset *dataset, Bytes extra,
                      Error *err);
Status batch_spill(Batch *batch, const WriterPart *part, const Buffer *bytes, Error *err);
/* Replaces the contents of `packed`. */
Status writer_compress(Codecs *codecs, const Buffer *plain, Buffer *packed, Error *err);
/* In order of name, with their notes in order. Dies with the writer; NULL when out of memory. */
WriterColumn **writer_columns(BundleWriter *writer);
Status writer_put_outline(BundleWriter *writer, uint64_t seal, Error *err);

Status draft_write(Draft *draft, uint64_t offset, const void *bytes, size_t size, Error *err);
/* Fails if the buffer has. `out` may be NULL. */
Status draft_append(Draft *draft, const Buffer *bytes, Extent *out, Error *err);
/* Replaces the contents of `out`. */
Status draft_read(const Draft *draft, Extent extent, Buffer *out, Error *err);
