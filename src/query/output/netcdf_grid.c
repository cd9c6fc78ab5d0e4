/* Rows back into a grid: some columns become its axes, by their sorted distinct values. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "query/output/netcdf_file.h"

/* Scattered points would make a grid of nearly nothing but fill values. */
enum { MOST_SPARSE_CELLS = 1 << 28, MOST_CELLS_PER_ROW = 16 };
enum { WINDOW_CELLS = 4 << 20, LEAST_UNSORTED = 4096 };
#define NO_CELL UINT64_MAX

/* Values are held as keys: unsigned numbers in the same order, whatever the type. */
typedef struct {
    Buffer keys; /* distinct and sorted up to `length`, then newcomers */
    size_t length;
    size_t last; /* where the last key was found */
} Axis;

/* Where the rows of a batch go. */
typedef struct {
    uint64_t low, high; /* the first and last cell */
    bool is_run;        /* they are those cells in order; otherwise `cells` lists them */
    Block cells;
} Placement;

typedef struct {
    Spool spool;
    Shape shape;
    size_t columns[MOST_DIMENSIONS];
    Axis axes[MOST_DIMENSIONS];
    uint64_t cell_count;
    Placement *placements;
    bool is_in_order; /* row n is cell n, for every cell */
    Arena scratch;
} GridWriter;

static const uint64_t SIGN = UINT64_C(1) << 63;

static uint64_t key_of_float(double value) {
    uint64_t bits;
    value += 0.0; /* the two zeros are one */
    memcpy(&bits, &value, sizeof bits);
    return bits & SIGN ? ~bits : bits | SIGN;
}

static double float_of_key(uint64_t key) {
    double value;
    memcpy(&value, &(uint64_t){key & SIGN ? key ^ SIGN : ~key}, sizeof value);
    return value;
}

KERNEL static void make_keys(const Values *values, uint64_t *restrict keys,
                             uint8_t *restrict kept) {
    size_t count = values->count;
    uint64_t flip = values->type == TYPE_U64 ? 0 : SIGN;
    switch (values->type) {
#define INTEGER_CASE(tag, T)                                         \
    case TYPE_##tag:                                                 \
        for (size_t i = 0; i < count; i++)                           \
            keys[i] = (uint64_t)((const T *)values->data)[i] ^ flip; \
        break;
#define FLOAT_CASE(tag, T)                                                                       \
    case TYPE_##tag:                                                                             \
        for (size_t i = 0; i < count; i++) keys[i] = key_of_float(((const T *)values->data)[i]); \
        for (size_t i = 0; i < count; i++) kept[i] &= !isnan(((const T *)values->data)[i]);      \
        break;
        INTEGER_TYPES(INTEGER_CASE)
        FLOAT_TYPES(FLOAT_CASE)
    default: break;
    }
    for (size_t i = 0; values->valid && i < count; i++) kept[i] &= values->valid[i];
}

static void store_key(uint64_t key, Type type, void *cell) {
    if (type == TYPE_F32)
        *(float *)cell = (float)float_of_key(key);
    else if (type == TYPE_F64)
        *(double *)cell = float_of_key(key);
    else
        memcpy(cell, &(uint64_t){type == TYPE_U64 ? key : key ^ SIGN}, type_size(type));
}

static int compare_keys(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* Sets axis->last. Rows mostly walk along an axis, so the neighbours are tried first. */
static inline bool axis_find(Axis *axis, uint64_t key) {
    const uint64_t *keys = (const uint64_t *)axis->keys.data;
    if (!axis->length) return false;
    if (keys[axis->last] == key) return true;
    size_t next = key > keys[axis->last] ? axis->last + 1 : axis->last - 1;
    const uint64_t *found = next < axis->length && keys[next] == key
                                ? keys + next
                                : bsearch(&key, keys, axis->length, sizeof key, compare_keys);
    if (found) axis->last = (size_t)(found - keys);
    return found;
}

static void axis_sort(Axis *axis) {
    uint64_t *keys = (uint64_t *)axis->keys.data;
    size_t count = axis->keys.size / sizeof *keys;
    if (count) qsort(keys, count, sizeof *keys, compare_keys);
    axis->length = 0;
    for (size_t i = 0; i < count; i++)
        if (!i || keys[i] != keys[i - 1]) keys[axis->length++] = keys[i];
    axis->keys.size = axis->length * sizeof *keys;
}

static inline void axis_add(Axis *axis, uint64_t key) {
    if (axis_find(axis, key)) return;
    buffer_append(&axis->keys, &key, sizeof key);
    if (axis->keys.size / sizeof key > 2 * axis->length + LEAST_UNSORTED) axis_sort(axis);
}

/* A batch's coordinates. A row that lacks one is not kept. */
typedef struct {
    uint64_t *keys[MOST_DIMENSIONS];
    uint8_t *kept;
} Coordinates;

static Status load_coordinates(GridWriter *grid, const SpooledBatch *batch, Coordinates *out,
                               Error *err) {
    Arena *arena = &grid->scratch;
    arena_reset(arena);
    if (!(out->kept = arena_alloc(arena, batch->rows, 1))) return error_nomem(err);
    memset(out->kept, 1, batch->rows);
    for (size_t axis = 0; axis < grid->shape.rank; axis++) {
        Values values;
        TRY(spool_load_column(&grid->spool, batch, grid->columns[axis], arena, &values, err));
        if (!(out->keys[axis] = arena_alloc(arena, batch->rows, sizeof(uint64_t))))
            return error_nomem(err);
        make_keys(&values, out->keys[axis], out->kept);
    }
    return ST_OK;
}

static Status find_axes(GridWriter *grid, Error *err) {
    const Spool *spool = &grid->spool;
    for (const SpooledBatch *batch = spool->batches; batch < spool->batches + spool->batch_count;
         batch++) {
        Coordinates at;
        TRY(load_coordinates(grid, batch, &at, err));
        for (size_t axis = 0; axis < grid->shape.rank; axis++)
            for (size_t row = 0; row < batch->rows; row++)
                if (at.kept[row]) axis_add(&grid->axes[axis], at.keys[axis][row]);
    }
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

static Status place_batch(GridWriter *grid, const SpooledBatch *batch, Placement *out, Error *err) {
    Coordinates at;
    TRY(load_coordinates(grid, batch, &at, err));
    uint64_t *cells = ARENA_NEW(&grid->scratch, uint64_t, batch->rows);
    if (!cells) return error_nomem(err);
    for (size_t i = 0; i < grid->shape.rank; i++) {
        Axis axis = grid->axes[i];
        for (size_t row = 0; row < batch->rows; row++)
            cells[row] = at.kept[row] && axis_find(&axis, at.keys[i][row])
                             ? cells[row] * axis.length + axis.last
                             : NO_CELL;
    }
    Placement placement = {.low = NO_CELL, .is_run = true};
    for (size_t row = 0; row < batch->rows; row++) {
        placement.is_run &= at.kept[row] & (cells[row] == cells[0] + row);
        placement.low = MIN(placement.low, cells[row]);
        placement.high = MAX(placement.high, at.kept[row] ? cells[row] : 0);
    }
    *out = placement;
    if (out->is_run) return ST_OK;
    return spool_store(&grid->spool, cells, batch->rows * sizeof *cells, &out->cells, err);
}

static Status place_rows(GridWriter *grid, Error *err) {
    const Spool *spool = &grid->spool;
    if (!(grid->placements = ARENA_NEW(&spool->output->arena, Placement, spool->batch_count)))
        return error_nomem(err);
    grid->is_in_order = spool->output->rows == grid->cell_count;
    uint64_t first = 0;
    for (size_t i = 0; i < spool->batch_count; first += spool->batches[i++].rows) {
        TRY(place_batch(grid, &spool->batches[i], &grid->placements[i], err));
        grid->is_in_order &= grid->placements[i].is_run && grid->placements[i].low == first;
    }
    return ST_OK;
}

/* False if a cell has another value already. */
static inline bool scatter(const Values *rows, const uint64_t *cells, uint64_t low, uint64_t first,
                           Values *window, size_t width) {
    for (size_t row = 0; row < rows->count; row++) {
        uint64_t at = (cells ? cells[row] : low + row) - first;
        if (at >= window->count || (rows->valid && !rows->valid[row])) continue;
        const char *from = (const char *)rows->data + row * width;
        char *to = (char *)window->data + at * width;
        if (window->valid[at] && memcmp(to, from, width)) return false;
        memcpy(to, from, width);
        window->valid[at] = 1;
    }
    return true;
}

static Status scatter_batch(GridWriter *grid, size_t index, size_t column, uint64_t first,
                            Values *window, Error *err) {
    const SpooledBatch *batch = &grid->spool.batches[index];
    const Placement *place = &grid->placements[index];
    if (place->high < first || place->low >= first + window->count) return ST_OK;
    Values rows, cells = {0};
    arena_reset(&grid->scratch);
    TRY(spool_load_column(&grid->spool, batch, column, &grid->scratch, &rows, err));
    if (!place->is_run)
        TRY(spool_load(&grid->spool, &place->cells, TYPE_U64, batch->rows, &grid->scratch, &cells,
                       err));
    size_t width = type_size(rows.type); /* the usual one is worth a loop of its own */
    if (width == 4 ? scatter(&rows, cells.data, place->low, first, window, 4)
                   : scatter(&rows, cells.data, place->low, first, window, width))
        return ST_OK;
    return error_set(err, ST_INVALID,
                     "two rows give %s different values at the same coordinates; "
                     "add to dimension_columns, or aggregate",
                     grid->spool.output->columns[column].name);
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
    if (!(values.data = arena_alloc(&grid->scratch, values.count, type_size(values.type))))
        return error_nomem(err);
    for (size_t i = 0; i < values.count; i++)
        store_key(keys[i], values.type, (char *)values.data + i * type_size(values.type));
    return netcdf_put(file, grid->columns[axis], 0, &values, &grid->scratch, err);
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

Status write_netcdf_grid(Output *output, Error *err) {
    GridWriter grid = {.shape.columns = grid.columns};
    TRY(output_require_distinct_names(output, err));
    TRY_IN(choose_axes(output, &grid, err), err, "dimension_columns");
    for (size_t i = 0; i < output->column_count; i++)
        if (spool_type(&output->columns[i]) == TYPE_TEXT)
            return error_set(err, ST_INVALID, "column %s: nd_netcdf holds only numbers and times",
                             output->columns[i].name);
    Status st = spool_open(output, &grid.spool, err);
    if (!st) st = find_axes(&grid, err);
    if (!st) st = place_rows(&grid, err);
    /* Cells that no row reaches are NULL too. */
    for (size_t i = 0; !st && !grid.is_in_order && i < output->column_count; i++)
        grid.spool.columns[i].has_nulls = true;
    if (!st) st = netcdf_write(&grid.spool, &grid.shape, put_columns, &grid, err);
    for (size_t axis = 0; axis < grid.shape.rank; axis++) buffer_free(&grid.axes[axis].keys);
    arena_free(&grid.scratch);
    spool_close(&grid.spool);
    return st;
}
