/* Rows back into a grid: some columns become its axes, by their sorted distinct values. */
#include <inttypes.h>

#include "query/output/axis.h"
#include "query/output/netcdf_file.h"

/* Scattered points would make a grid of nearly nothing but fill values. */
enum { MOST_SPARSE_CELLS = 1 << 28, MOST_CELLS_PER_ROW = 16 };
enum { WINDOW_CELLS = 4 << 20 };

/* Consecutive rows of a batch that go to consecutive cells. */
typedef struct {
    uint64_t cell;
    uint32_t row, count;
} Stretch;

/* Where the rows of a batch go. */
typedef struct {
    uint64_t low, end;   /* of the cells */
    bool is_one_stretch; /* of all its rows */
    Block stretches;
} Placement;

typedef struct {
    Spool spool;
    Shape shape;
    size_t columns[MOST_DIMENSIONS];
    Axis *axes; /* the grid's, then those that each further lane has collected */
    uint64_t cell_count;
    Placement *placements;
    bool is_in_order; /* row n is cell n, for every cell */
    Pool *workers;
    Arena *arenas; /* scratch for each of their lanes */
} GridWriter;

/* A batch's coordinates. A row that lacks one is not kept. */
typedef struct {
    const uint64_t *keys; /* of all rows, for one axis after another */
    uint8_t *kept;
    uint8_t *breaks; /* 1 where a line begins: rows that differ only along the last axis */
    size_t rows;
} Coordinates;

static const uint64_t *keys_of(const Coordinates *at, size_t axis) {
    return at->keys + axis * at->rows;
}

KERNEL static void find_breaks(const Coordinates *at, size_t rank) {
    uint8_t *restrict breaks = at->breaks;
    const uint8_t *kept = at->kept;
    size_t rows = at->rows;
    for (size_t row = 1; row < rows; row++) breaks[row] = kept[row] != kept[row - 1];
    for (size_t axis = 0; axis + 1 < rank; axis++) {
        const uint64_t *keys = keys_of(at, axis);
        for (size_t row = 1; row < rows; row++) breaks[row] |= keys[row] != keys[row - 1];
    }
    breaks[rows] = 1;
}

static size_t line_end(const Coordinates *at, size_t row) {
    return (size_t)((uint8_t *)rawmemchr(at->breaks + row + 1, 1) - at->breaks);
}

static Status load_coordinates(const GridWriter *grid, const SpooledBatch *batch, Arena *arena,
                               Coordinates *out, Error *err) {
    arena_reset(arena);
    out->rows = batch->rows;
    out->kept = arena_alloc(arena, batch->rows, 1);
    out->breaks = arena_alloc(arena, batch->rows + 1, 1);
    uint64_t *keys = arena_alloc(arena, grid->shape.rank * batch->rows, sizeof *keys);
    out->keys = keys;
    if (!out->kept || !out->breaks || !keys) return error_nomem(err);
    memset(out->kept, 1, batch->rows);
    for (size_t axis = 0; axis < grid->shape.rank; axis++) {
        Values values;
        TRY(spool_load_column(&grid->spool, batch, grid->columns[axis], arena, &values, err));
        axis_make_keys(&values, keys + axis * batch->rows, out->kept);
    }
    find_breaks(out, grid->shape.rank);
    return ST_OK;
}

static Status collect_axes(void *context, size_t item, size_t lane, Error *err) {
    GridWriter *grid = context;
    const SpooledBatch *batch = &grid->spool.batches[item];
    Coordinates at;
    TRY(load_coordinates(grid, batch, &grid->arenas[lane], &at, err));
    size_t last = grid->shape.rank - 1;
    Axis *axes = &grid->axes[lane * grid->shape.rank];
    for (size_t row = 0, end; row < at.rows; row = end) {
        end = line_end(&at, row);
        if (!at.kept[row]) continue;
        for (size_t i = 0; i < last; i++) axis_add(&axes[i], keys_of(&at, i)[row]);
        if (axis_find_all(&axes[last], keys_of(&at, last) + row, end - row)) continue;
        for (; row < end; row++) axis_add(&axes[last], keys_of(&at, last)[row]);
    }
    for (size_t i = 0; i <= last; i++) TRY(buffer_status(&axes[i].keys, err));
    return ST_OK;
}

static Status find_axes(GridWriter *grid, Error *err) {
    const Spool *spool = &grid->spool;
    size_t rank = grid->shape.rank;
    TRY(pool_for(grid->workers, spool->batch_count, collect_axes, grid, err));
    for (size_t i = rank; i < pool_size(grid->workers) * rank; i++)
        buffer_append(&grid->axes[i % rank].keys, grid->axes[i].keys.data, grid->axes[i].keys.size);
    double cells = 1;
    for (size_t axis = 0; axis < grid->shape.rank; axis++) {
        TRY(buffer_status(&grid->axes[axis].keys, err));
        axis_sort(&grid->axes[axis]);
        cells *= (double)(grid->shape.lengths[axis] = grid->axes[axis].length);
    }
    uint64_t rows = spool->output->rows;
    if (cells > MOST_SPARSE_CELLS && cells > MOST_CELLS_PER_ROW * (double)rows)
        return error_set(err, ST_LIMIT,
                         "dimension_columns: they span %.3g cells for %" PRIu64
                         " rows; choose fewer, or the format netcdf",
                         cells, rows);
    grid->cell_count = (uint64_t)cells;
    return ST_OK;
}

/* Both give the number of stretches. */
static size_t add_stretch(Stretch *list, size_t count, uint64_t cell, size_t row, size_t rows) {
    Stretch *before = count ? &list[count - 1] : NULL;
    if (before && before->cell + before->count == cell && before->row + before->count == row)
        before->count += (uint32_t)rows;
    else
        list[count++] = (Stretch){cell, (uint32_t)row, (uint32_t)rows};
    return count;
}

static size_t find_stretches(const GridWriter *grid, const Coordinates *at, Stretch *out) {
    size_t last = grid->shape.rank - 1, count = 0;
    Axis axes[MOST_DIMENSIONS];
    memcpy(axes, grid->axes, grid->shape.rank * sizeof *axes);
    for (size_t row = 0, end; row < at->rows; row = end) {
        end = line_end(at, row);
        if (!at->kept[row]) continue;
        uint64_t line = 0;
        for (size_t i = 0; i < last; i++)
            if (axis_find(&axes[i], keys_of(at, i)[row]))
                line = (line + axes[i].last) * axes[i + 1].length;
        if (axis_find_all(&axes[last], keys_of(at, last) + row, end - row)) {
            count = add_stretch(out, count, line + axes[last].last, row, end - row);
            continue;
        }
        for (; row < end; row++)
            if (axis_find(&axes[last], keys_of(at, last)[row]))
                count = add_stretch(out, count, line + axes[last].last, row, 1);
    }
    return count;
}

static Status place_batch(void *context, size_t item, size_t lane, Error *err) {
    GridWriter *grid = context;
    Arena *arena = &grid->arenas[lane];
    size_t rows = grid->spool.batches[item].rows;
    Coordinates at;
    TRY(load_coordinates(grid, &grid->spool.batches[item], arena, &at, err));
    Stretch *stretches = arena_alloc(arena, rows, sizeof *stretches);
    if (!stretches) return error_nomem(err);
    size_t count = find_stretches(grid, &at, stretches);
    Placement *place = &grid->placements[item];
    *place = (Placement){.low = UINT64_MAX, .is_one_stretch = count && stretches->count == rows};
    for (size_t i = 0; i < count; i++) {
        place->low = MIN(place->low, stretches[i].cell);
        place->end = MAX(place->end, stretches[i].cell + stretches[i].count);
    }
    return spool_store(&grid->spool, stretches, count * sizeof *stretches, &place->stretches, err);
}

static Status place_rows(GridWriter *grid, Error *err) {
    const Spool *spool = &grid->spool;
    if (!(grid->placements = ARENA_NEW(&spool->output->arena, Placement, spool->batch_count)))
        return error_nomem(err);
    TRY(pool_for(grid->workers, spool->batch_count, place_batch, grid, err));
    grid->is_in_order = spool->output->rows == grid->cell_count;
    uint64_t first = 0;
    for (size_t i = 0; i < spool->batch_count; first += spool->batches[i++].rows)
        grid->is_in_order &= grid->placements[i].is_one_stretch && grid->placements[i].low == first;
    return ST_OK;
}

/* False if a cell has another value already. */
static bool copy_cells(const Values *rows, size_t row, Values *window, size_t at, size_t count) {
    size_t width = type_size(rows->type);
    const char *from = (const char *)rows->data + row * width;
    char *to = (char *)window->data + at * width;
    uint8_t *is_set = window->valid + at;
    if (!memchr(is_set, 1, count)) {
        memcpy(to, from, count * width);
        if (rows->valid)
            memcpy(is_set, rows->valid + row, count);
        else
            memset(is_set, 1, count);
        return true;
    }
    for (size_t i = 0; i < count; i++, from += width, to += width) {
        if (rows->valid && !rows->valid[row + i]) continue;
        if (is_set[i] && memcmp(to, from, width)) return false;
        memcpy(to, from, width);
        is_set[i] = 1;
    }
    return true;
}

static Status scatter_batch(GridWriter *grid, size_t index, size_t column, uint64_t first,
                            Values *window, Error *err) {
    const Placement *place = &grid->placements[index];
    if (place->end <= first || place->low >= first + window->count) return ST_OK;
    Values rows, bytes;
    Arena *arena = grid->arenas;
    arena_reset(arena);
    TRY(spool_load_column(&grid->spool, &grid->spool.batches[index], column, arena, &rows, err));
    TRY(spool_load(&grid->spool, &place->stretches, TYPE_U8, place->stretches.size, arena, &bytes,
                   err));
    const Stretch *stretch = bytes.data, *last = stretch + bytes.count / sizeof *stretch;
    for (; stretch < last; stretch++) {
        uint64_t low = MAX(stretch->cell, first),
                 end = MIN(stretch->cell + stretch->count, first + window->count);
        if (low < end &&
            !copy_cells(&rows, stretch->row + low - stretch->cell, window, low - first, end - low))
            return error_set(err, ST_INVALID,
                             "two rows give %s different values at the same coordinates; "
                             "add to dimension_columns, or aggregate",
                             grid->spool.output->columns[column].name);
    }
    return ST_OK;
}

/* A window at a time, so that memory does not grow with the grid. */
static Status put_scattered(GridWriter *grid, NetcdfFile *file, size_t column, Error *err) {
    Arena arena = {0};
    Status st = ST_OK;
    for (uint64_t first = 0; !st && first < grid->cell_count; first += WINDOW_CELLS) {
        Values window = {.type = grid->spool.columns[column].type,
                         .count = MIN(grid->cell_count - first, WINDOW_CELLS)};
        arena_reset(&arena);
        window.data = arena_zero(&arena, window.count, type_size(window.type));
        window.valid = arena_zero(&arena, window.count, 1);
        st = window.data && window.valid ? access_check_cancelled(grid->spool.output->access, err)
                                         : error_nomem(err);
        for (size_t i = 0; !st && i < grid->spool.batch_count; i++)
            st = scatter_batch(grid, i, column, first, &window, err);
        if (!st) st = netcdf_put(file, column, first, &window, &arena, err);
    }
    arena_free(&arena);
    return st;
}

static Status put_axis(GridWriter *grid, NetcdfFile *file, size_t axis, Error *err) {
    const uint64_t *keys = (const uint64_t *)grid->axes[axis].keys.data;
    Values values = {.type = grid->spool.columns[grid->columns[axis]].type,
                     .count = grid->axes[axis].length};
    if (!(values.data = arena_alloc(grid->arenas, values.count, type_size(values.type))))
        return error_nomem(err);
    for (size_t i = 0; i < values.count; i++)
        axis_store_key(keys[i], values.type, (char *)values.data + i * type_size(values.type));
    return netcdf_put(file, grid->columns[axis], 0, &values, grid->arenas, err);
}

static Status put_columns(void *context, NetcdfFile *file, Error *err) {
    GridWriter *grid = context;
    for (size_t column = 0; column < grid->spool.output->column_count; column++) {
        size_t axis = shape_axis_of(&grid->shape, column);
        TRY(axis < grid->shape.rank ? put_axis(grid, file, axis, err)
            : grid->is_in_order     ? netcdf_put_rows(file, column, err)
                                    : put_scattered(grid, file, column, err));
    }
    return ST_OK;
}

static Status choose_axes(const Output *output, GridWriter *grid, Error *err) {
    json_t *names = member_find(output->options, "dimension_columns");
    size_t count = json_array_size(names);
    if (!count || count > MOST_DIMENSIONS)
        return error_set(err, ST_INVALID, "expected a list of 1 to %d names", MOST_DIMENSIONS);
    for (Shape *shape = &grid->shape; shape->rank < count; shape->rank++) {
        const char *name = json_string_value(json_array_get(names, shape->rank));
        if (!name) return error_set(err, ST_INVALID, "expected a list of names");
        TRY(output_find_column(output, name, &grid->columns[shape->rank], err));
        if (shape_axis_of(shape, grid->columns[shape->rank]) < shape->rank)
            return error_set(err, ST_INVALID, "%s is listed twice", name);
    }
    return ST_OK;
}

static Status write_grid(Output *output, GridWriter *grid, Error *err) {
    TRY(spool_open(output, &grid->spool, err));
    TRY(find_axes(grid, err));
    TRY(place_rows(grid, err));
    /* Cells that no row reaches are NULL too. */
    for (size_t i = 0; !grid->is_in_order && i < output->column_count; i++)
        grid->spool.columns[i].has_nulls = true;
    return netcdf_write(&grid->spool, &grid->shape, put_columns, grid, err);
}

Status write_netcdf_grid(Output *output, Error *err) {
    GridWriter grid = {.shape.columns = grid.columns, .workers = output_workers(output)};
    TRY(output_require_distinct_names(output, err));
    TRY_IN(choose_axes(output, &grid, err), err, "dimension_columns");
    for (size_t i = 0; i < output->column_count; i++)
        if (spool_type(&output->columns[i]) == TYPE_TEXT)
            return error_set(err, ST_INVALID, "column %s: nd_netcdf holds only numbers and times",
                             output->columns[i].name);
    size_t lanes = pool_size(grid.workers);
    grid.arenas = ARENA_NEW(&output->arena, Arena, lanes);
    grid.axes = ARENA_NEW(&output->arena, Axis, lanes * grid.shape.rank);
    if (!grid.arenas || !grid.axes) return error_nomem(err);
    Status st = write_grid(output, &grid, err);
    for (size_t i = 0; i < lanes * grid.shape.rank; i++) buffer_free(&grid.axes[i].keys);
    for (size_t i = 0; i < lanes; i++) arena_free(&grid.arenas[i]);
    spool_close(&grid.spool);
    return st;
}
