#include "engine/geometry.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cursor.h"

LIBRARY_IMPLEMENT(geos, GEOS_SYMBOLS)

/* GEOS reads nested geometries by recursion, with no limit of its own. */
enum { MAX_NESTING = 32 };

typedef struct {
    pthread_mutex_t lock;
    Workspace *idle;
} Workspaces;

void *workspaces_create(void) {
    Workspaces *all = malloc(sizeof *all);
    if (all) *all = (Workspaces){.lock = PTHREAD_MUTEX_INITIALIZER};
    return all;
}

static void shape_clear(Workspace *work, Shape *shape) {
    if (shape->prepared) geos.GEOSPreparedGeom_destroy_r(work->context, shape->prepared);
    if (shape->geometry) geos.GEOSGeom_destroy_r(work->context, shape->geometry);
    free(shape->cells);
    *shape = (Shape){.source = shape->source};
    shape->source.size = 0;
}

void workspaces_destroy(void *workspaces) {
    for (Workspace *work = ((Workspaces *)workspaces)->idle, *next; work; work = next) {
        for (size_t i = 0; i < COUNT_OF(work->shapes); i++) {
            shape_clear(work, &work->shapes[i]);
            buffer_free(&work->shapes[i].source);
        }
        geos.GEOS_finish_r(work->context);
        next = work->next;
        free(work);
    }
    free(workspaces);
}

static void note_failure(const char *message, void *context) {
    Workspace *work = context;
    snprintf(work->failure, sizeof work->failure, "%s", message);
}

Status workspace_failure(const Workspace *work, Error *err) {
    return error_set(err, ST_INVALID, "%s", work->failure);
}

static Status borrow(Workspaces *all, Workspace **out, Error *err) {
    TRY(geos_load(err));
    pthread_mutex_lock(&all->lock);
    if ((*out = all->idle)) all->idle = all->idle->next;
    pthread_mutex_unlock(&all->lock);
    if (*out) return ST_OK;
    if (!(*out = calloc(1, sizeof **out))) return error_nomem(err);
    (*out)->context = geos.GEOS_init_r();
    geos.GEOSContext_setErrorMessageHandler_r((*out)->context, note_failure, *out);
    return ST_OK;
}

static duckdb_type type_of(duckdb_vector vector, idx_t *members) {
    duckdb_logical_type type = duckdb_vector_get_column_type(vector);
    duckdb_type id = duckdb_get_type_id(type);
    *members = id == DUCKDB_TYPE_STRUCT ? duckdb_struct_type_child_count(type) : 0;
    duckdb_destroy_logical_type(&type);
    return id;
}

static Status find_form(Workspace *work, size_t argument, Error *err) {
    /* The C API gives GEOMETRY this number or, before it had one, none. Of the types that have
     * none, those with data of their own are all strings. */
    enum { GEOMETRY_TYPE = 40 };
    duckdb_vector vector = duckdb_data_chunk_get_vector(work->rows->input, argument);
    idx_t members, none;
    int type = type_of(vector, &members);
    size_t found = 0;
    for (; found < 2 && members >= 2; found++) {
        duckdb_vector child = duckdb_struct_vector_get_child(vector, found);
        if (type_of(child, &none) != DUCKDB_TYPE_DOUBLE) break;
        work->coordinates[argument][found] = duckdb_vector_get_data(child);
    }
    work->shapes[argument].cell = NULL;
    work->forms[argument] = found == 2                    ? SHAPE_POINT
                            : type == DUCKDB_TYPE_VARCHAR ? SHAPE_TEXT
                                                          : SHAPE_BINARY;
    bool is_geometry =
        type == GEOMETRY_TYPE || (type == DUCKDB_TYPE_INVALID && work->rows->in[argument]);
    if (work->forms[argument] != SHAPE_BINARY || type == DUCKDB_TYPE_BLOB || is_geometry ||
        type == DUCKDB_TYPE_SQLNULL)
        return ST_OK;
    return error_set(err, ST_INVALID, "argument %zu is not a geometry, WKT or WKB", argument + 1);
}

static Status run_borrowed(Workspace *work, ShapeWork *each, ShapeWork *all, Error *err) {
    const duckdb_type *parameters = work->rows->function->parameters;
    for (size_t i = 0; i < COUNT_OF(work->shapes) && parameters[i]; i++)
        if (parameters[i] != DUCKDB_TYPE_DOUBLE) TRY(find_form(work, i, err));
    if (!each) return all(work, 0, err);
    FOR_VALID_ROWS(row, work->rows) TRY(each(work, row, err));
    return ST_OK;
}

Status workspace_run(Rows *rows, ShapeWork *each, ShapeWork *all, Error *err) {
    Workspaces *workspaces = rows->state;
    Workspace *work;
    TRY(borrow(workspaces, &work, err));
    work->rows = rows;
    Status st = run_borrowed(work, each, all, err);
    pthread_mutex_lock(&workspaces->lock);
    work->next = workspaces->idle;
    workspaces->idle = work;
    pthread_mutex_unlock(&workspaces->lock);
    return st;
}

bool point_read(const Workspace *work, size_t argument, size_t row, Point *out) {
    static const char opening[] = {1, 1, 0, 0, 0}; /* little-endian, a point */
    if (work->forms[argument] == SHAPE_POINT) {
        const void *const *coordinates = work->coordinates[argument];
        *out =
            (Point){((const double *)coordinates[0])[row], ((const double *)coordinates[1])[row]};
        return true;
    }
    const Text *cell = (const Text *)work->rows->in[argument] + row;
    if (work->forms[argument] != SHAPE_BINARY || cell->size != sizeof opening + sizeof *out ||
        memcmp(cell->far.data, opening, sizeof opening) != 0)
        return false;
    memcpy(out, cell->far.data + sizeof opening, sizeof *out);
    return !isnan(out->x); /* which is how WKB writes an empty point */
}

static bool text_is_shallow(const char *text) {
    for (int depth = 0; *text; text++)
        if ((depth += !!strchr("([{", *text) - (depth && strchr(")]}", *text))) > MAX_NESTING)
            return false;
    return true;
}

static uint32_t binary_count(Cursor *c, bool is_little) {
    return (uint32_t)(is_little ? cursor_le(c, 4) : cursor_be(c, 4));
}

/* Skips one geometry of ISO or extended WKB. */
static bool binary_is_shallow(Cursor *c, int depth) {
    enum { POINT = 1, LINE, POLYGON, HAS_Z = 31, HAS_M = 30, HAS_SRID = 29 };
    bool is_little = cursor_le(c, 1);
    uint32_t code = binary_count(c, is_little), kind = (code & 0xFFFF) % 1000;
    uint32_t iso = (code & 0xFFFF) / 1000;
    size_t point =
        sizeof(double) * (2 + ((code >> HAS_Z | iso) & 1) + ((code >> HAS_M | iso >> 1) & 1));
    if (code >> HAS_SRID & 1) cursor_take(c, 4);
    uint32_t parts = kind >= POLYGON ? binary_count(c, is_little) : 1;
    for (; parts && !c->failed; parts--) {
        if (kind <= POLYGON)
            cursor_take(c, point * (kind == POINT ? 1 : binary_count(c, is_little)));
        else if (depth == MAX_NESTING || !binary_is_shallow(c, depth + 1))
            return false;
    }
    return !c->failed && iso <= 3;
}

static GEOSGeometry *parse(Workspace *work, ShapeForm form, Buffer *source) {
    GEOSContextHandle_t context = work->context;
    const char *text = buffer_text(source);
    Point point;
    note_failure("the geometry is malformed, or nested too deeply", work);
    if (source->failed) return NULL;
    if (form == SHAPE_POINT) {
        memcpy(&point, text, sizeof point);
        return geos.GEOSGeom_createPointFromXY_r(context, point.x, point.y);
    }
    if (form == SHAPE_BINARY)
        return binary_is_shallow(&(Cursor){.at = source->data, .left = source->size}, 0)
                   ? geos.GEOSGeomFromWKB_buf_r(context, source->data, source->size)
                   : NULL;
    if (!text_is_shallow(text)) return NULL;
    if (form == SHAPE_TEXT) return geos.GEOSGeomFromWKT_r(context, text);
    GEOSGeoJSONReader *reader = geos.GEOSGeoJSONReader_create_r(context);
    GEOSGeometry *geometry = geos.GEOSGeoJSONReader_readGeometry_r(context, reader, text);
    geos.GEOSGeoJSONReader_destroy_r(context, reader);
    return geometry;
}

static Status shape_load(Workspace *work, Shape *shape, ShapeForm form, const void *bytes,
                         size_t size, Error *err) {
    if (shape->geometry && shape->form == form && shape->source.size == size &&
        !memcmp(shape->source.data, bytes, size))
        return ST_OK;
    shape_clear(work, shape);
    shape->form = form;
    buffer_append(&shape->source, bytes, size);
    if (!(shape->geometry = parse(work, form, &shape->source))) return workspace_failure(work, err);
    shape->is_empty = geos.GEOSisEmpty_r(work->context, shape->geometry);
    shape->low = shape->high = (Point){NAN, NAN};
    if (!shape->is_empty)
        geos.GEOSGeom_getExtent_r(work->context, shape->geometry, &shape->low.x, &shape->low.y,
                                  &shape->high.x, &shape->high.y);
    return ST_OK;
}

Status shape_read(Workspace *work, size_t argument, size_t row, Shape **out, Error *err) {
    Shape *shape = *out = &work->shapes[argument];
    ShapeForm form = work->forms[argument];
    Point point;
    if (form == SHAPE_POINT && point_read(work, argument, row, &point))
        return shape_load(work, shape, form, &point, sizeof point, err);
    const Text *cell = (const Text *)work->rows->in[argument] + row;
    if (shape->cell && !memcmp(shape->cell, cell, sizeof *cell)) return ST_OK;
    TRY(shape_load(work, shape, form, text_data(cell), cell->size, err));
    shape->cell = cell;
    return ST_OK;
}

Status shape_prepare(Workspace *work, Shape *shape, Error *err) {
    if (!shape->prepared) shape->prepared = geos.GEOSPrepare_r(work->context, shape->geometry);
    return shape->prepared ? ST_OK : workspace_failure(work, err);
}

enum { RASTER_CELLS = RASTER_SIDE * RASTER_SIDE, LARGEST_SQUARE = 64 };

static void start_raster(Shape *shape) {
    Point scale = {RASTER_SIDE / (shape->high.x - shape->low.x),
                   RASTER_SIDE / (shape->high.y - shape->low.y)};
    /* Rounding must move a point by far less than a cell's margin. */
    double reach = fmax(fabs(shape->low.x) * scale.x, fabs(shape->low.y) * scale.y);
    if (!(reach < 1e9) || !isnormal(scale.x) || !isnormal(scale.y)) return;
    shape->cells_per_unit = scale;
    shape->cells = calloc(2, RASTER_CELLS); /* then the squares that have been tried */
}

/* Marks a square of cells, unless the boundary crosses it. */
static bool settle_square(Workspace *work, Shape *shape, size_t column, size_t line, size_t side) {
    const double margin = 1e-3, far = (double)side + margin;
    Point scale = shape->cells_per_unit, at = {(double)column, (double)line};
    GEOSGeometry *box = geos.GEOSGeom_createRectangle_r(
        work->context, shape->low.x + (at.x - margin) / scale.x,
        shape->low.y + (at.y - margin) / scale.y, shape->low.x + (at.x + far) / scale.x,
        shape->low.y + (at.y + far) / scale.y);
    if (!box) return false;
    bool is_outside = !geos.GEOSPreparedIntersects_r(work->context, shape->prepared, box);
    bool is_settled =
        is_outside || geos.GEOSPreparedContainsProperly_r(work->context, shape->prepared, box) == 1;
    geos.GEOSGeom_destroy_r(work->context, box);
    for (size_t y = line; is_settled && y < line + side; y++)
        memset(shape->cells + y * RASTER_SIDE + column, is_outside ? CELL_OUTSIDE : CELL_INSIDE,
               side);
    return is_settled;
}

/* Tries the squares around a cell, the largest first and each once. A cell that the boundary
 * crosses stays as it is, one past the visits that had it looked at. */
static void classify(Workspace *work, Shape *shape, size_t cell) {
    uint8_t *tried = shape->cells + RASTER_CELLS;
    for (size_t side = LARGEST_SQUARE; side; side /= 4) {
        size_t column = cell % RASTER_SIDE / side * side, line = cell / RASTER_SIDE / side * side;
        uint8_t *sides = &tried[line * RASTER_SIDE + column];
        if (!(*sides & side) && settle_square(work, shape, column, line, side)) return;
        *sides |= (uint8_t)side;
    }
}

int shape_test_point(Workspace *work, Shape *shape, Point point, bool counts_boundary) {
    /* Looking at a cell costs about as much as this many points. */
    enum { VISITS = 4, TESTS_BEFORE_RASTER = 1024 };
    if (++shape->tests == TESTS_BEFORE_RASTER) start_raster(shape);
    size_t cell = shape->cells ? shape_cell(shape, point) : 0;
    if (shape->cells && shape->cells[cell] <= VISITS && ++shape->cells[cell] > VISITS)
        classify(work, shape, cell);

#if GEOS_TESTS_COORDINATES
    return (counts_boundary ? geos.GEOSPreparedIntersectsXY_r : geos.GEOSPreparedContainsXY_r)(
        work->context, shape->prepared, point.x, point.y);
#else
    GEOSGeometry *alone = geos.GEOSGeom_createPointFromXY_r(work->context, point.x, point.y);
    if (!alone) return 2;
    int answer = (counts_boundary ? geos.GEOSPreparedIntersects_r : geos.GEOSPreparedContains_r)(
        work->context, shape->prepared, alone);
    geos.GEOSGeom_destroy_r(work->context, alone);
    return answer;
#endif
}
