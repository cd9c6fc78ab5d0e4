/* internal.h: what the files of this folder share. */
#pragma once

#include "index/index.h"
#include "index/segment.h"

struct Index {
    Store *store;
    const Settings *settings;
    struct Background *background; /* NULL until it is started */
    char path[];
};

/* The index's own folder, or -1 if there is none yet. */
int index_folder(const Index *index);
bool index_keeps_ranges(const Index *index, const Format *format);
/* Accepts NULL. */
void background_stop(struct Background *background);

/* The entries of one format that lie directly in one folder, and so share a segment. */
typedef struct {
    const Format *format;
    const char *path; /* as its entries begin: "" or "a/b/" */
    size_t path_length;
    SegmentKey key;
    const Entry **entries; /* sorted by name */
    size_t count;
    bool is_unsorted; /* as they were added */
} Folder;

/* Zero-initialise to start. */
typedef struct {
    Folder **items;
    size_t count;
    Map by_path;
    Arena arena;
} Folders;

/* Borrows the entries. Call folders_sort after the last. */
Status folders_add(Folders *folders, const Index *index, const Format *format, EntryList entries,
                   Error *err);
/* The folder that a path begins with, added if need be; NULL when out of memory. */
Folder *folders_get(Folders *folders, const Index *index, const Format *format, const char *path);
void folders_sort(Folders *folders);
void folders_free(Folders *folders);

static inline const char *entry_name(const Folder *folder, size_t position) {
    return folder->entries[position]->path + folder->path_length;
}

/* Brings records and schemas into memory, from any thread. */
typedef struct {
    int folder;
    pthread_mutex_t lock; /* guards the rest */
    Arena *arena;
    SchemaSet *schemas;
    Map known; /* from SchemaId to Schema */
    Arena ids;
} Loader;

Loader loader_open(const Index *index, SchemaSet *schemas, Arena *arena);
void loader_close(Loader *loader);
void *loader_alloc(Loader *loader, size_t count, size_t size);
/* NULL if it is lost. */
const Schema *loader_schema(Loader *loader, const SchemaId *id);
/* False if the schema is NULL or does not fit the record. */
bool record_summary(const Record *record, const Schema *schema, Summary *out);

typedef struct {
    const Record **items;
    size_t count;
} Records;

/* All of a segment's records that are intact. */
Status loader_records(Loader *loader, const Segment *segment, Records *out, Error *err);
Status loader_folder(Loader *loader, const Folder *folder, Records *out, Error *err);

bool record_is_current(const Record *record, Access *access, const Entry *entry);
