/* tabular.h: files that hold tables: Parquet, CSV and Arrow. Each read_<format>() is a macro over
 * query(), whose text a scalar function writes once it has listed and merged the files: a UNION ALL
 * with a branch for each group of files that have the same columns. */
#pragma once

#include "engine/extension.h"

/* Each is a format and a function, which has a _schema twin. */
#define TABULAR_READERS(X) \
    X(parquet, read_parquet) X(parquet, read_geoparquet) X(csv, read_csv) X(arrow, read_arrow)

/* Binding takes milliseconds for hundreds of columns, so past this many the engine is spared them.
 */
enum { FEW_COLUMNS = 64 };

#define TABULAR_SCAN "pharos_tabular_scan"
/* The first column of every branch's source. count(*) asks for the first, and it costs nothing. */
#define TABULAR_PATH "pharos#path"

typedef struct TabularCall TabularCall;

typedef struct {
    const char *name;
    duckdb_logical_type type; /* the call's; DUCKDB_TYPE_SQLNULL for a column that has no values */
    Type cells;               /* in a shape, how tabular_direct.h may hold it; else TYPE_COUNT */
    size_t merged;            /* in a shape: its position in the call's columns */
    const char *origin;       /* in the call: a file that gave it its type */
} TabularColumn;

/* The columns that some files share. */
typedef struct {
    TabularColumn *columns;
    size_t count;
} Shape;

typedef struct {
    Entry entry;
    Bytes key;     /* files with equal keys have the same shape */
    uint64_t rows; /* or an estimate */
    void *detail;  /* the format's own */
    const Shape *shape;
    const char *failure;    /* why skip_errors leaves it out, or NULL */
    const char *local_path; /* set if the engine reads the file by itself */
} TabularFile;

typedef struct FileGroup {
    const TabularCall *call;
    const TabularFile **files;
    size_t count;
    bool shares_folders; /* all lie in the same key=value folders */
    /* Holds for each row that is needed; "pharos#1" is the shape's first column. May be NULL. */
    const char *condition;
} FileGroup;

typedef struct {
    const char *name;
    const Selector *selector;
    const char *const *parameters; /* after the paths, ending with NULL; they may also be named */
    /* Its cells are text, so that they parse straight to the merged type, and any types merge. */
    bool is_text;
    bool uses_conditions; /* its scan does */

    /* Checks the arguments, and may set call->options. May be NULL. */
    Status (*configure)(TabularCall *call, Error *err);
    /* Sets the file's key, rows and detail, which die with arena. Runs on many threads. */
    Status (*inspect)(const TabularCall *call, TabularFile *file, Source *source, Arena *arena,
                      Error *err);
    /* Adds the file's columns to a shape. */
    Status (*describe)(TabularCall *call, const TabularFile *file, Source *source, Shape *shape,
                       Error *err);
    /* Writes the options of the engine's own read_<name>, for files with a local path. */
    void (*write_options)(const TabularCall *call, Buffer *sql);
    const struct ScanFormat *scan;     /* reads the other files */
    const struct DirectFormat *direct; /* may be NULL */
} TabularFormat;

/* A column from key=value folders. */
typedef struct {
    const char *name;
    const char *key; /* as the folders spell it; NULL if none has it */
    size_t valued;   /* how many files have a value for it */
    bool is_text;
} Partition;

/* Bound once, however often the engine asks, and kept until the statement ends. */
struct TabularCall {
    const TabularFormat *format;
    Session *session;
    const json_t *arguments;
    const void *options; /* the format's own */
    Arena arena;
    Buffer types; /* of duckdb_logical_type, to destroy */

    TabularFile *files;
    size_t file_count;
    TabularColumn *columns; /* of the files, merged */
    size_t column_count;
    Partition *partitions;
    size_t partition_count;
    bool adds_filename, skips_errors;
    const char *sql;
};

extern const TabularFormat tabular_parquet, tabular_csv, tabular_arrow;

/* NULL if the argument is absent or NULL. */
const json_t *tabular_argument(const TabularCall *call, const char *name);
/* Both leave *out alone if the argument is absent. */
Status tabular_flag(const TabularCall *call, const char *name, bool *out, Error *err);
Status tabular_integer(const TabularCall *call, const char *name, int64_t *out, Error *err);
/* Makes the contents of a buffer the key, and frees it. */
Status tabular_take_key(TabularFile *file, Buffer *key, Arena *arena, Error *err);
/* Copies the name and takes the type, also on failure. */
Status shape_add(TabularCall *call, Shape *shape, const char *name, duckdb_logical_type type,
                 Error *err);

/* Lists the files, and finds their shapes, their merged columns and their partitions. */
Status tabular_open(TabularCall *call, Error *err);
bool tabular_has_column(const TabularCall *call, const char *name);
/* Merges the shapes, which come with a file that has each. */
Status tabular_merge(TabularCall *call, const TabularFile *const *examples, size_t count,
                     Error *err);
/* The type that a column of a shape has in its scan. */
duckdb_logical_type tabular_scanned_type(const TabularCall *call, const TabularColumn *column);
/* The SQL name of a type that others widen to; NULL for any other. */
const char *widened_type_name(duckdb_logical_type type);
/* As Arrow spells it; NULL when out of memory. */
const char *tabular_type_name(const TabularCall *call, duckdb_logical_type type, Arena *arena);

/* Sets call->sql. Appends to `scans` a FileGroup pointer for each scan, which is called with its
 * position there. */
Status tabular_write_sql(TabularCall *call, Buffer *scans, Error *err);
/* Whether the statement may read such files. */
bool tabular_is_called(Session *session);
/* The files of the statement that the engine reads by itself. They die with the statement. */
EntryList tabular_local_files(Session *session);
/* For a statement's end: the engine does not notice a change in those. */
Status tabular_check_unchanged(Session *session, Error *err);
/* For a statement's failure: the engine does not name a file whose pages it cannot decode, or has
 * no memory for. Fails if `message` is of those kinds, and a file is to blame. */
Status tabular_blame_page(Session *session, const char *message, Error *err);
/* The group that TABULAR_SCAN is called for; NULL past the statement's last. */
FileGroup *tabular_group(Session *session, uint64_t position);
Status add_tabular_scan(Engine *engine, duckdb_connection connection, Error *err);
