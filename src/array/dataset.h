/* dataset.h: what every array format is read into: dimensions, variables and attributes as stored,
 * with no conventions applied. A dataset holds no open file, and threads and queries may share it.
 */
#pragma once

#include <pthread.h>

#include "array/type.h"
#include "base/map.h"
#include "codec/codec.h"
#include "store/source.h"

enum { MAX_RANK = 16 };

/* Cells start[d] .. start[d] + count[d] along each axis; rank 0 is one cell. */
typedef struct {
    size_t rank;
    uint64_t start[MAX_RANK], count[MAX_RANK];
} Box;

static inline uint64_t box_cells(const Box *box) {
    uint64_t cells = 1;
    for (size_t d = 0; d < box->rank; d++) cells *= box->count[d];
    return cells;
}

typedef struct {
    const char *name; /* with its group's path: "a/b/x" */
    uint64_t length;
    bool has_no_index;  /* the rows of a table, or an axis that other variables locate */
    bool may_be_longer; /* in a partial dataset: an omitted variable could extend it */
} Dimension;

/* Text is one TYPE_TEXT cell for each string. Numbers are in host order, and NaN stays. */
typedef struct {
    const char *name;
    Values values;
} Attribute;

typedef struct {
    const Attribute *items;
    size_t count;
} Attributes;

typedef struct {
    const char *name; /* with its group's path, and "/member" for a member of a compound */
    Type type;
    size_t rank;
    const uint32_t *dimensions; /* positions in the dataset's */
    const uint64_t *chunk;      /* the shape that is stored as one; NULL if any box is cheap */
    Attributes attributes;
    const void *fill;        /* a cell that means missing although no attribute says so, or NULL */
    bool has_default_fill;   /* NetCDF: the type's default fill is missing if none is declared */
    const char *unsupported; /* why it cannot be read, or NULL */
    void *storage;           /* the format's own */
} Variable;

typedef struct {
    const char *path; /* "" for the root, else "a/b" */
    Attributes attributes;
} Group;

typedef struct Dataset Dataset;
struct Decoding;

/* One thread's means to read one dataset. */
typedef struct {
    Access *access;
    const Entry *entry;
    Source *source; /* NULL for a folder */
    Codecs codecs;
    struct ChunkScratch *scratch; /* see chunks.h; made on first use */
    uint64_t chunks_read;
} Reader;

/* Frees codecs and scratch, which may serve many datasets in turn. The rest is borrowed. */
void reader_free(Reader *reader);

/* Fills `out` with the cells of a non-empty box that lies inside the variable, in C order and host
 * byte order. Long text goes into `arena`, or borrows from the dataset. */
typedef Status VariableRead(Dataset *dataset, const Variable *variable, const Box *box,
                            Reader *reader, Arena *arena, void *out, Error *err);

/* Names are valid UTF-8, and the order of variables depends on the file alone. */
struct Dataset {
    Dimension *dimensions;
    size_t dimension_count;
    Variable *variables;
    size_t variable_count;
    Group *groups;
    size_t group_count;

    bool keeps_order; /* its columns come in the order of its variables, not by name */
    /* A chunk holds all variables, and is parsed once for them only if a box is no larger. */
    bool shares_chunks;

    bool is_partial; /* it holds only the wanted variables of the root group */
    /* A hash of every name in the root group, omitted or not; 0 if the format omits nothing. */
    uint64_t outline;

    VariableRead *read;
    /* Instead of `read`, where cells are stored decoded: no attribute then changes a value or a
     * type. *out is read-only, and dies with arena or the dataset. */
    Status (*read_decoded)(Dataset *dataset, const Variable *variable, const Box *box,
                           Reader *reader, Arena *arena, Values *out, Error *err);
    /* Optional beside that, where they come from other datasets: the cells as those store them,
     * with the means to decode them, or NULL if they are decoded all the same. */
    Status (*read_packed)(Dataset *dataset, const Variable *variable, const Box *box,
                          Reader *reader, Arena *arena, Values *out,
                          const struct Decoding **decoding, Error *err);
    void (*release)(Dataset *dataset); /* frees what the arena does not hold; may be NULL */
    void *storage;                     /* the format's own */

    uint64_t id;          /* never repeats in this process */
    pthread_mutex_t lock; /* guards the arena and whatever the format parses after opening */
    Arena arena;
    atomic_size_t references;
};

/* The names that a query uses, folded to lower case. Where a `const Wanted *` is NULL, all are. */
typedef struct {
    Map names;
    uint64_t lengths;     /* bit (length % 64) of each name, which rules most others out at once */
    bool has_dotted_name; /* without one, no attribute and no bound is wanted */
    /* Optional: the exact names of the wanted variables and dimensions, and of those variables'
     * dimensions, in any dataset that has this outline. */
    uint64_t outline;
    const char **spellings;
    size_t spelling_count;
    Arena arena;
} Wanted;

/* Adds a column's name, and the variable whose attribute or bound it may be ("TEMP.units"). */
Status wanted_add(Wanted *wanted, const char *name, Error *err);
/* Also true if only the name's end is wanted, after a group's path. */
bool wanted_has(const Wanted *wanted, const char *name);
void wanted_free(Wanted *wanted);

#define NAME_IS(literal) (length == sizeof(literal) - 1 && !memcmp(name, literal, length))

/* Whether an attribute ties variables together. Where no variable of a file has one, unwanted
 * variables need no attributes at all. */
static inline bool attribute_is_link(const char *name, size_t length) {
    return NAME_IS("bounds") || NAME_IS("climatology") || NAME_IS("cf_role") ||
           NAME_IS("sample_dimension") || NAME_IS("instance_dimension");
}

/* Whether an attribute must be kept for unwanted variables too: bounds, counts and indices are
 * decoded for queries that do not name them. */
static inline bool attribute_is_structural(const char *name, size_t length) {
    return attribute_is_link(name, length) || NAME_IS("units") || NAME_IS("calendar") ||
           NAME_IS("_FillValue") || NAME_IS("missing_value") || NAME_IS("_Unsigned") ||
           NAME_IS("scale_factor") || NAME_IS("add_offset");
}

#undef NAME_IS

/* An empty dataset with one reference; NULL when out of memory. */
Dataset *dataset_create(void);
Dataset *dataset_retain(Dataset *dataset);
/* Accepts NULL. */
void dataset_release(Dataset *dataset);
/* NULL if there is no such attribute. */
const Attribute *attributes_find(Attributes attributes, const char *name);
/* NULL unless there is such an attribute and it is one string. */
const Text *attributes_text(Attributes attributes, const char *name);
/* Copies bytes from a file as a name: text that is not UTF-8 is taken as Latin-1. */
char *name_copy(Arena *arena, const char *bytes, size_t size);
/* Lowers ASCII letters alone, as the engine does when it compares names. Adds no NUL. */
void name_fold(const char *name, size_t length, char *out);
