/* listed_rows.h: table functions whose few rows are all known once they are bound. */
#pragma once

#include "engine/extension.h"

typedef struct {
    const char *name;
    duckdb_type type; /* VARCHAR, BOOLEAN or UBIGINT */
} ListedColumn;

#define LISTED_NULL UINT64_MAX

typedef union {
    const char *text; /* NULL for NULL */
    uint64_t number;  /* LISTED_NULL for NULL */
} ListedCell;

typedef struct {
    const ListedColumn *columns;
    size_t column_count;
    const ListedCell *cells; /* row after row */
    size_t row_count;
} ListedRows;

typedef struct {
    const char *name;
    size_t least, most;
    /* The rows may lie in `arena`. */
    Status (*list)(duckdb_bind_info info, Arena *arena, ListedRows *out, Error *err);
} RowLister;

/* `lister` must outlive the engine. */
Status engine_add_lister(Engine *engine, duckdb_connection connection, const RowLister *lister,
                         Error *err);
