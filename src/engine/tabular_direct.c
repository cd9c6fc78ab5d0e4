#include "engine/tabular_direct.h"

#include <stdlib.h>

#include "engine/tree.h"
#include "engine/twins.h"
#include "engine/usage.h"

enum { SLICES_PER_THREAD = 4, MOST_UNIT_BYTES = 512 << 20 };

typedef struct {
    Direct direct;
    bool is_expected;
    uint64_t rows_left; /* before the LIMIT */
    const TabularCall *call;
    Pool *pool;
    Projected *projected;
    Arena *arenas; /* for each lane */
    size_t lanes, slices;

    OpenFile file;
    size_t next_file, next_unit, unit_count;
    _Atomic int64_t room;
    Values *columns;    /* of the current unit */
    size_t first, rows; /* the current ones of those */
} Stream;

static void close_file(Stream *stream) {
    source_close(stream->file.source);
    arena_free(&stream->file.arena);
    stream->file = (OpenFile){0};
}

static void stream_destroy(void *state) {
    Stream *stream = state;
    close_file(stream);
    for (size_t i = 0; i < stream->lanes; i++) arena_free(&stream->arenas[i]);
    free(stream);
}

static uint64_t unit_bytes(const TabularCall *call) {
    uint64_t megabytes = engine_options(session_engine(call->session))->settings->vm_memory_size;
    return MIN((megabytes << 20) / 16, MOST_UNIT_BYTES);
}

static Status open_next_file(Stream *stream, Error *err) {
    const TabularCall *call = stream->call;
    OpenFile *file = &stream->file;
    close_file(stream);
    *file = (OpenFile){call, &call->files[stream->next_file++], stream->projected,
                       .projected_count = call->column_count};
    TRY(tabular_open_file(file, err));
    stream->next_unit = 0;
    stream->unit_count = call->format->direct->count_units(file);
    return ST_OK;
}

static Status decode_slice(void *context, size_t item, size_t lane, Error *err) {
    Stream *stream = context;
    size_t count = stream->direct.count;
    TRY(access_check_cancelled(session_access(stream->call->session), err));
    ColumnSlice slice = {
        stream->next_unit, count * item / stream->slices, count * (item + 1) / stream->slices,
        stream->rows_left, &stream->arenas[lane],         &stream->room,
        stream->columns};
    return stream->call->format->direct->decode(&stream->file, slice, err);
}

static Status decode_next_unit(Stream *stream, Error *err) {
    for (size_t i = 0; i < stream->lanes; i++) arena_reset(&stream->arenas[i]);
    stream->room = 4 * (int64_t)unit_bytes(stream->call); /* pages count as stored and as plain */
    stream->first = 0;
    Status st = pool_for(stream->pool, stream->slices, decode_slice, stream, err);
    stream->next_unit++;
    /* A file that is rewritten looks damaged. */
    TRY(source_check_unchanged(stream->file.source, err));
    return st;
}

static Status advance(Direct *direct, size_t limit, size_t *rows, Error *err) {
    Stream *stream = (Stream *)direct;
    stream->first += stream->rows;
    stream->rows_left -= stream->rows;
    *rows = stream->rows = 0;
    while (stream->first == stream->columns->count) {
        bool has_unit = stream->next_unit < stream->unit_count;
        if (!stream->rows_left || (!has_unit && stream->next_file == stream->call->file_count))
            return ST_OK;
        Status st = has_unit ? decode_next_unit(stream, err) : open_next_file(stream, err);
        if (st == ST_CANCELLED) return st;
        if (st) return error_wrap(err, st, "%s", stream->file.file->entry.path);
    }
    *rows = stream->rows = MIN(stream->columns->count - stream->first, limit);
    return ST_OK;
}

static void write_column(Direct *direct, size_t column, Vector *out) {
    const Stream *stream = (const Stream *)direct;
    vector_append(out, 0, &stream->columns[column], stream->first, 1, NULL, stream->rows);
}

/* Lowers *rows to its LIMIT. */
static bool gives_only_a_call(const json_t *node, uint64_t *rows) {
    const json_t *from = json_member(node, "from_table"), *star = json_item(node, "select_list", 0);
    if (json_count(node, "select_list") != 1 || !usage_is_plain_star(star) ||
        *json_text(star, "relation_name") || json_array_size(ctes_of(node)) ||
        json_member(node, "where_clause") || json_count(node, "group_sets") ||
        !json_has(node, "aggregate_handling", "STANDARD_HANDLING") || json_member(node, "having") ||
        json_member(node, "qualify") || json_member(node, "sample") ||
        json_member(from, "sample") || json_count(from, "column_name_alias"))
        return false;
    for (size_t i = 0; i < json_count(node, "modifiers"); i++) {
        const json_t *modifier = json_item(node, "modifiers", i),
                     *constant = json_member(json_member(modifier, "limit"), "value"),
                     *limit = json_member(constant, "value");
        if (!json_has(modifier, "type", "LIMIT_MODIFIER") || json_member(modifier, "offset") ||
            !words_have("INTEGER BIGINT", json_text(json_member(constant, "type"), "id")) ||
            !json_is_integer(limit) || json_integer_value(limit) < 0)
            return false;
        *rows = MIN(*rows, (uint64_t)json_integer_value(limit));
    }
    if (json_has(from, "type", "SUBQUERY"))
        return gives_only_a_call(json_member(json_member(from, "subquery"), "node"), rows);
    const json_t *function = json_member(from, "function");
    return words_have("read_parquet read_arrow", json_text(function, "function_name")) &&
           json_has(from, "with_ordinality", "WITHOUT_ORDINALITY") &&
           !tree_has(function, is_subquery);
}

static Stream *stream_of(Session *session) {
    void **slot = session_statement_state(session, stream_destroy);
    return slot ? *slot : NULL;
}

Status tabular_direct_expect(Session *session, const json_t *statement, Error *err) {
    uint64_t rows = UINT64_MAX;
    if (!gives_only_a_call(json_member(statement, "node"), &rows)) return ST_OK;
    void **slot = session_statement_state(session, stream_destroy);
    Stream *stream = slot ? calloc(1, sizeof *stream) : NULL;
    if (!stream) return error_nomem(err);
    *stream = (Stream){.is_expected = true, .rows_left = rows};
    *slot = stream;
    return ST_OK;
}

static bool has_plain_columns(const TabularCall *call) {
    const Shape *shape = call->files->shape;
    if (!call->format->direct || call->column_count <= FEW_COLUMNS || call->partition_count ||
        call->adds_filename || twins_are_offered(call->session))
        return false;
    for (size_t i = 0; i < call->file_count; i++)
        if (call->files[i].shape != shape ||
            store_is_remote(session_access(call->session)->store, call->files[i].entry.path))
            return false;
    for (size_t c = 0; c < shape->count; c++)
        if (shape->columns[c].cells == TYPE_COUNT) return false;
    return true;
}

static Status start(Stream *stream, TabularCall *call, Error *err) {
    size_t count = call->column_count;
    Type *types = ARENA_NEW(&call->arena, Type, count);
    const char **names = ARENA_NEW(&call->arena, const char *, count);
    duckdb_type *shown = ARENA_NEW(&call->arena, duckdb_type, count);
    stream->pool = store_pool(session_access(call->session)->store, call->files->entry.path);
    stream->projected = ARENA_NEW(&call->arena, Projected, count);
    stream->columns = ARENA_NEW(&call->arena, Values, count);
    stream->arenas = ARENA_NEW(&call->session->statement_arena, Arena, pool_size(stream->pool));
    if (!types || !names || !shown || !stream->projected || !stream->columns || !stream->arenas)
        return error_nomem(err);
    for (size_t c = 0; c < count; c++) {
        types[c] = call->files->shape->columns[c].cells;
        names[c] = call->columns[c].name;
        shown[c] = duckdb_get_type_id(call->columns[c].type);
        stream->projected[c].column = c;
    }
    stream->lanes = pool_size(stream->pool);
    stream->slices = MIN(stream->lanes * SLICES_PER_THREAD, count);
    stream->direct = (Direct){count, types, advance, write_column, .names = names, .shown = shown};
    stream->call = call;
    call->sql = "SELECT NULL";
    return ST_OK;
}

Status tabular_direct_offer(TabularCall *call, Error *err) {
    Stream *stream = stream_of(call->session);
    if (!stream || !stream->is_expected || !has_plain_columns(call)) return ST_OK;
    const DirectFormat *format = call->format->direct;
    uint64_t rows = 0;
    for (size_t i = 0; i < call->file_count && rows < stream->rows_left; i++) {
        bool fits;
        Access *access = session_access(call->session);
        TRY(access_check_cancelled(access, err));
        /* The plain path explains what is wrong with a file. */
        Status st = format->fits(&call->files[i], access, unit_bytes(call), &fits, err);
        if (st || !fits) return st == ST_NOMEM ? st : ST_OK;
        if (format->knows_rows) rows += call->files[i].rows;
    }
    return start(stream, call, err);
}

Direct *tabular_direct_take(Session *session) {
    Stream *stream = stream_of(session);
    if (stream) stream->is_expected = false;
    return stream && stream->call ? &stream->direct : NULL;
}
