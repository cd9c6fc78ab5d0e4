/* bundle.h: what Atlas and BBF have in common. Each packs many datasets, already decoded, column by
 * column, with statistics for each array. A format says how to read a column; this makes it a
 * Container, and caches what is read. */
#pragma once

#include "format/bundle/cache.h"
#include "format/bundle/outline.h"
#include "format/format.h"

typedef struct BundleFormat BundleFormat;

/* One version of a store. Immutable once open, and shared by queries. */
typedef struct {
    const BundleFormat *format;
    uint64_t id;
    Arena *arena;
    Entry file; /* the file itself, or a folder's marker */
    /* The format's open fills in the rest. */
    size_t count;
    const char **names;
    Forms forms;
    Sketch *sketches;     /* for each dataset */
    bool is_ours;         /* it came with an outline */
    Map columns, members; /* the format's own, by stored name */
    void *storage;
} Bundle;

/* A variable, or with a key an attribute of a variable or a group. */
typedef struct {
    const char *owner, *key;
    bool is_in_group;
} Label;

/* Its column's name in a table: "TEMP", "TEMP.units", ".title" or "a/b/.title". Lasts until the
 * next change of `text`. */
const char *label_text(Label label, Buffer *text);

/* A request for one dataset's part of a column. */
typedef struct {
    const Bundle *bundle;
    const void *column; /* as load_column made it */
    size_t member;
    Reader *reader;
    Arena *arena;
    /* Keeps the column's last block for the next dataset, however full the cache is. */
    _Atomic(Cached *) *recent;
    const uint64_t *chunk; /* the shape of the array's chunks; NULL if it is one */
} Fetch;

struct BundleFormat {
    /* Optional: finds the file, and a version that covers all else that `open` reads. */
    Status (*locate)(Access *access, const Entry *entry, Arena *arena, Entry *file,
                     uint64_t *version, Error *err);
    Status (*open)(Bundle *bundle, Access *access, Error *err);
    /* Optional: flags the datasets that are deleted for now. Runs for every query. */
    Status (*read_mask)(const Bundle *bundle, Access *access, uint8_t *is_deleted, Error *err);
    /* Appends the name of the stored column that holds a label. */
    void (*name_column)(const Bundle *bundle, Label label, Buffer *out);
    Status (*load_column)(const Bundle *bundle, Access *access, const char *name, Arena *arena,
                          void **out, Error *err);
    /* False if the statistics prove nothing. */
    bool (*range)(const void *column, size_t member, Type type, Range *out);
    /* `shape` is the whole array, as the outline has it. out->type and out->count are set, and its
     * cells and validity allocated. */
    Status (*read)(const Fetch *fetch, const Box *shape, const Box *box, Values *out, Error *err);
    /* out->type is set. The values die with the fetch's arena or the column. */
    Status (*read_attribute)(const Fetch *fetch, Label label, Values *out, Error *err);
};

Status bundle_open(const BundleFormat *format, Access *access, const Entry *entry,
                   const OpenOptions *options, Container **out, Error *err);

/* Both load through the cache. The caller releases *out. */
Status bundle_column(const Bundle *bundle, Access *access, const char *name, Cached **out,
                     Error *err);
/* `place` tells a store's blocks apart. */
Status fetch_block(const Fetch *fetch, Bytes place, CacheLoader *load, void *context, Cached **out,
                   Error *err);
/* Releases a block, but keeps it at hand. */
void fetch_finish(const Fetch *fetch, Cached *block);

/* Both read from a file of the store. The second appends. */
Status bundle_read_into(Access *access, const Entry *file, Extent extent, void *out, Error *err);
Status bundle_read(Access *access, const Entry *file, Extent extent, Buffer *out, Error *err);

/* Gives a dataset that is being sketched the dimension with this name and length. Formats name
 * dimensions array by array, so one name may come with two lengths. */
Status dataset_need_dimension(Dataset *dataset, Arena *arena, const char *name, uint64_t length,
                              uint32_t *out, Error *err);

/* Calls `copy` for each run of cells that lie in a row in both boxes, with its place in each. */
typedef Status RunCopier(void *context, uint64_t from, uint64_t to, uint64_t count, Error *err);
Status box_overlap_runs(const Box *from, const Box *to, RunCopier *copy, void *context, Error *err);
