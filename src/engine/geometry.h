/* geometry.h: the geometry arguments of scalar functions, read through GEOS. Text is WKT, binary is
 * WKB, and a struct of numbers is a point. */
#pragma once

#define GEOS_USE_ONLY_R_API
#include <geos_c.h>

#include "base/library.h"
#include "engine/scalar.h"

#define GEOS_TESTS_COORDINATES (GEOS_VERSION_MAJOR > 3 || GEOS_VERSION_MINOR >= 12)
#if GEOS_TESTS_COORDINATES
#define GEOS_NEWER_SYMBOLS(X) X(GEOSPreparedContainsXY_r) X(GEOSPreparedIntersectsXY_r)
#else
#define GEOS_NEWER_SYMBOLS(X)
#endif

// clang-format off
#define GEOS_SYMBOLS(X) \
    X(GEOS_init_r) X(GEOS_finish_r) X(GEOSContext_setErrorMessageHandler_r) X(GEOSFree_r) \
    X(GEOSGeomFromWKT_r) X(GEOSGeomFromWKB_buf_r) X(GEOSGeom_destroy_r) \
    X(GEOSGeoJSONReader_create_r) X(GEOSGeoJSONReader_readGeometry_r) X(GEOSGeoJSONReader_destroy_r) \
    X(GEOSGeoJSONWriter_create_r) X(GEOSGeoJSONWriter_writeGeometry_r) X(GEOSGeoJSONWriter_destroy_r) \
    X(GEOSWKTWriter_create_r) X(GEOSWKTWriter_write_r) X(GEOSWKTWriter_destroy_r) \
    X(GEOSWKBWriter_create_r) X(GEOSWKBWriter_setFlavor_r) X(GEOSWKBWriter_write_r) X(GEOSWKBWriter_destroy_r) \
    X(GEOSGeom_createPointFromXY_r) X(GEOSGeom_createRectangle_r) X(GEOSGeom_getExtent_r) \
    X(GEOSGeomTypeId_r) X(GEOSisEmpty_r) X(GEOSPrepare_r) X(GEOSPreparedGeom_destroy_r) \
    X(GEOSPreparedContains_r) X(GEOSPreparedContainsProperly_r) X(GEOSPreparedIntersects_r) \
    X(GEOSPreparedDistance_r) GEOS_NEWER_SYMBOLS(X)
// clang-format on
LIBRARY_DECLARE(geos, GEOS_SYMBOLS)

typedef struct {
    double x, y;
} Point;

typedef enum { SHAPE_TEXT, SHAPE_JSON, SHAPE_BINARY, SHAPE_POINT } ShapeForm;

/* The value that an argument had last, which is often that of every row. */
typedef struct {
    ShapeForm form;
    Buffer source;
    const Text *cell; /* that held it, during one call */
    GEOSGeometry *geometry;
    const GEOSPreparedGeometry *prepared;
    bool is_empty;
    Point low, high; /* its bounds */
    Point cells_per_unit;
    uint8_t *cells; /* a raster of what is known to be inside or outside; may be NULL */
    size_t tests;
} Shape;

/* What one call at a time works with. */
typedef struct Workspace {
    GEOSContextHandle_t context;
    Rows *rows;
    char failure[256];
    Shape shapes[2];
    ShapeForm forms[2];
    const void *coordinates[2][2]; /* of an argument that is a struct */
    struct Workspace *next;
} Workspace;

/* Keeps workspaces between calls. Thread-safe. NULL when out of memory. */
void *workspaces_create(void);
void workspaces_destroy(void *workspaces);
/* Runs `each` on the rows that are not NULL or, if there is none, `all` once. The function's state
 * is the workspaces, and its geometries are those of its first two arguments that are no DOUBLE. */
typedef Status ShapeWork(Workspace *work, size_t row, Error *err);
Status workspace_run(Rows *rows, ShapeWork *each, ShapeWork *all, Error *err);
Status workspace_failure(const Workspace *work, Error *err);

/* Borrowed until the argument is read again. */
Status shape_read(Workspace *work, size_t argument, size_t row, Shape **out, Error *err);
/* Whether the argument is a point that can be read without GEOS. */
bool point_read(const Workspace *work, size_t argument, size_t row, Point *out);
Status shape_prepare(Workspace *work, Shape *shape, Error *err);

enum { RASTER_SIDE = 512, CELL_OUTSIDE = 254, CELL_INSIDE = 255 };

/* 1 or 0, or 2 on failure. The shape has been prepared. */
int shape_test_point(Workspace *work, Shape *shape, Point point, bool counts_boundary);

static inline size_t shape_cell(const Shape *shape, Point point) {
    size_t x = (size_t)(int)((point.x - shape->low.x) * shape->cells_per_unit.x);
    size_t y = (size_t)(int)((point.y - shape->low.y) * shape->cells_per_unit.y);
    return MIN(y, RASTER_SIDE - 1) * RASTER_SIDE + MIN(x, RASTER_SIDE - 1);
}

/* The same, settling most points by the bounds and the raster alone. */
static inline int shape_has_point(Workspace *work, Shape *shape, Point point,
                                  bool counts_boundary) {
    if (!(point.x >= shape->low.x && point.x <= shape->high.x && point.y >= shape->low.y &&
          point.y <= shape->high.y))
        return 0;
    uint8_t cell = shape->cells ? shape->cells[shape_cell(shape, point)] : 0;
    return cell >= CELL_OUTSIDE ? cell - CELL_OUTSIDE
                                : shape_test_point(work, shape, point, counts_boundary);
}

/* Metres between two points in degrees: on a sphere of the Earth's mean radius, and on WGS 84. */
double sphere_distance(Point a, Point b);
double spheroid_distance(Point a, Point b);
