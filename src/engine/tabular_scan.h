/* tabular_scan.h: the scan of a group of tabular files. A format cuts each file into units, one
 * after another; any thread loads a unit; the engine's threads take their rows in order. */
#pragma once

#include "engine/tabular.h"

/* A column that the engine has asked for. */
typedef struct {
    size_t column; /* in the shape */
    idx_t output;  /* in the engine's chunk */
} Projected;

typedef struct {
    const TabularCall *call;
    const TabularFile *file;
    const Projected *projected;
    size_t projected_count;
    const char *condition; /* its group's */
    Source *source;
    Arena arena;
    void *state; /* the format's own, zeroed at first */
} OpenFile;

typedef struct {
    OpenFile *file;
    Arena arena;     /* reset for each use */
    size_t next_row; /* to emit */
    void *state;     /* the format's own; zeroed at first, and kept from one use to the next */
} Unit;

/* Those marked optional may be NULL. Each end is called also where the start has failed. */
typedef struct ScanFormat {
    size_t file_state_size, unit_state_size;
    Status (*open)(OpenFile *file, Error *err);
    void (*close)(OpenFile *file); /* optional */
    /* Makes `unit` the next part of its file, or clears *found. */
    Status (*cut)(Unit *unit, bool *found, Error *err);
    Status (*load)(Unit *unit, Error *err);
    /* Writes rows from unit->next_row on, and sets *rows, to 0 at the end. They may borrow from the
     * unit, which lasts until the engine asks for more. */
    Status (*emit)(Unit *unit, duckdb_data_chunk output, size_t *rows, Error *err);
    void (*finish)(Unit *unit);  /* optional: after each use */
    void (*destroy)(Unit *unit); /* optional: after the last */
} ScanFormat;

/* `bits` has a bit for each of `count` rows. */
static inline void vector_copy_validity(duckdb_vector vector, const void *bits, size_t count) {
    duckdb_vector_ensure_validity_writable(vector);
    memcpy(duckdb_vector_get_validity(vector), bits, (count + 7) / 8);
}

/* Sets its source and its state. The caller closes the one and frees its arena, also on failure. */
Status tabular_open_file(OpenFile *file, Error *err);
