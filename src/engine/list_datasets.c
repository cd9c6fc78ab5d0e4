/* list_datasets([pattern[, offset[, limit]]]) */
#include "engine/datasets.h"
#include "engine/listed_rows.h"

static const ListedColumn columns[] = {
    {"file_name", DUCKDB_TYPE_VARCHAR},   {"file_format", DUCKDB_TYPE_VARCHAR},
    {"can_inspect", DUCKDB_TYPE_BOOLEAN}, {"can_partial_explore", DUCKDB_TYPE_BOOLEAN},
    {"size", DUCKDB_TYPE_UBIGINT},        {"last_modified", DUCKDB_TYPE_VARCHAR},
};

/* Leaves *out alone if the argument is absent or NULL. */
static Status count_argument(duckdb_bind_info info, idx_t index, const char *name, uint64_t *out,
                             Error *err) {
    duckdb_value value = bind_argument(info, index);
    if (!value) return ST_OK;
    int64_t count = duckdb_get_int64(value); /* negative if it is no integer */
    duckdb_destroy_value(&value);
    if (count < 0) return error_set(err, ST_INVALID, "the %s must be a number from 0 up", name);
    *out = (uint64_t)count;
    return ST_OK;
}

static Status list(duckdb_bind_info info, Arena *arena, ListedRows *out, Error *err) {
    const char **patterns = NULL;
    size_t pattern_count = 0;
    uint64_t offset = 0, limit = UINT64_MAX;
    TRY(value_strings(bind_argument(info, 0), arena, &patterns, &pattern_count, err));
    if (pattern_count > 1) return error_set(err, ST_INVALID, "expected one pattern");
    TRY(count_argument(info, 1, "offset", &offset, err));
    TRY(count_argument(info, 2, "limit", &limit, err));

    DatasetList datasets;
    TRY(datasets_list(session_access(bind_session(info)), pattern_count ? patterns[0] : NULL,
                      offset, limit, arena, &datasets, err));
    ListedCell *cells = ARENA_NEW(arena, ListedCell, datasets.count * COUNT_OF(columns));
    if (!cells) return error_nomem(err);
    for (size_t i = 0; i < datasets.count; i++) {
        ListedCell *row = cells + i * COUNT_OF(columns);
        row[0].text = datasets.items[i].entry.path;
        row[1].text = datasets.items[i].format;
        row[4].number = datasets.items[i].entry.size;
        row[5].text = dataset_modified_text(&datasets.items[i], arena);
        if (!row[5].text) return error_nomem(err);
    }
    *out = (ListedRows){columns, COUNT_OF(columns), cells, datasets.count};
    return ST_OK;
}

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    static const RowLister lister = {"list_datasets", 0, 3, list};
    return engine_add_lister(engine, connection, &lister, err);
}

const Extension extension_datasets = {(const char *const[]){"list_datasets", NULL}, install};
