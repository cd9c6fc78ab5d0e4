/* column.h: a BBF column: its directory of groups, its statistics, and the arrays in its groups. */
#pragma once

#include "format/bbf/buffer.h"
#include "format/bundle/bundle.h"

/* What a bundle's `columns` lead to. */
typedef struct {
    const char *name;
    uint8_t code;
    Extent directory, statistics; /* the second may be empty */
    atomic_bool is_mixed;         /* some array is of another type */
} BbfPlace;

typedef struct {
    bool is_present;
    BbfBuffer buffer;
    size_t rank;
    Dimension *dimensions; /* left out where the outline has them */
} BbfArray;

/* Unwraps the parcel at `extent` into the arena, and gives the root of its archive. */
Status bbf_unwrap(Access *access, const Entry *file, Extent extent, size_t root_size,
                  Codecs *codecs, Arena *arena, Archive *archive, const uint8_t **root, Error *err);

/* An entry's array, until the caller releases *cached. Either may be NULL if it has none. */
Status bbf_find_array(const Fetch *fetch, Cached **cached, const BbfArray **out, Error *err);

/* Members of BundleFormat. */
Status bbf_load_column(const Bundle *bundle, Access *access, const char *name, Arena *arena,
                       void **out, Error *err);
bool bbf_range(const void *column, size_t member, Type type, Range *out);
Status bbf_read(const Fetch *fetch, const Box *shape, const Box *box, Values *out, Error *err);
Status bbf_read_attribute(const Fetch *fetch, Label label, Values *out, Error *err);
