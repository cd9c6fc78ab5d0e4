/* The spatial functions, with PostGIS's names. Measures are planar unless the name says otherwise,
 * and a geometry of the wrong kind gives NULL. */
#include <math.h>

#include "engine/geometry.h"

enum { CONTAINS, WITHIN, INTERSECTS };
enum { LOW_X, LOW_Y, HIGH_X, HIGH_Y };
enum { SPHERE, SPHEROID };

static double number_at(const Workspace *work, size_t argument, size_t row) {
    return ((const double *)work->rows->in[argument])[row];
}

static Status give_number(Workspace *work, size_t row, double value) {
    ((double *)work->rows->out)[row] = value;
    if (isnan(value)) row_set_null(work->rows, row);
    return ST_OK;
}

static Status give_flag(Workspace *work, size_t row, int answer, Error *err) {
    ((bool *)work->rows->out)[row] = answer == 1;
    return answer > 1 ? workspace_failure(work, err) : ST_OK;
}

/* Frees the bytes, which GEOS made. */
static Status give_bytes(Workspace *work, size_t row, void *bytes, size_t size, Error *err) {
    if (!bytes) return workspace_failure(work, err);
    duckdb_vector_assign_string_element_len(work->rows->output, row, bytes, size);
    geos.GEOSFree_r(work->context, bytes);
    return ST_OK;
}

static Status make_points(Rows *rows, Error *err) {
    char wkb[5 + sizeof(Point)] = {1, 1};
    (void)err;
    FOR_VALID_ROWS(row, rows) {
        Point point = {((const double *)rows->in[0])[row], ((const double *)rows->in[1])[row]};
        memcpy(wkb + 5, &point, sizeof point);
        duckdb_vector_assign_string_element_len(rows->output, row, wkb, sizeof wkb);
    }
    return ST_OK;
}

static Status make_envelopes(Rows *rows, Error *err) {
    static const int corners[] = {LOW_X,  LOW_Y,  LOW_X, HIGH_Y, HIGH_X,
                                  HIGH_Y, HIGH_X, LOW_Y, LOW_X,  LOW_Y};
    /* A little-endian polygon of one ring of five points. */
    char wkb[13 + COUNT_OF(corners) * sizeof(double)] = {1, 3, [5] = 1, [9] = 5};
    (void)err;
    FOR_VALID_ROWS(row, rows) {
        for (size_t i = 0; i < COUNT_OF(corners); i++)
            memcpy(wkb + 13 + i * sizeof(double), (const double *)rows->in[corners[i]] + row,
                   sizeof(double));
        duckdb_vector_assign_string_element_len(rows->output, row, wkb, sizeof wkb);
    }
    return ST_OK;
}

/* A converter's variant is the form that it reads text in. */
static Status read_converted(Workspace *work, size_t row, Shape **out, Error *err) {
    if (work->rows->function->variant == SHAPE_JSON) work->forms[0] = SHAPE_JSON;
    return shape_read(work, 0, row, out, err);
}

static Status as_binary(Workspace *work, size_t row, Error *err) {
    Shape *shape;
    size_t size = 0;
    TRY(read_converted(work, row, &shape, err));
    GEOSWKBWriter *writer = geos.GEOSWKBWriter_create_r(work->context);
    geos.GEOSWKBWriter_setFlavor_r(work->context, writer, GEOS_WKB_ISO);
    unsigned char *bytes =
        geos.GEOSWKBWriter_write_r(work->context, writer, shape->geometry, &size);
    geos.GEOSWKBWriter_destroy_r(work->context, writer);
    return give_bytes(work, row, bytes, size, err);
}

/* As PostGIS writes it: POLYGON((0 0,1 0,0 1,0 0)). */
static Status as_text(Workspace *work, size_t row, Error *err) {
    Shape *shape;
    TRY(read_converted(work, row, &shape, err));
    GEOSWKTWriter *writer = geos.GEOSWKTWriter_create_r(work->context);
    char *text = geos.GEOSWKTWriter_write_r(work->context, writer, shape->geometry);
    geos.GEOSWKTWriter_destroy_r(work->context, writer);
    size_t size = 0;
    for (const char *at = text; at && *at; at++)
        if (*at != ' ' || !size ||
            (text[size - 1] != ',' && (at[1] != '(' || strchr("ZM", text[size - 1]))))
            text[size++] = *at;
    return give_bytes(work, row, text, size, err);
}

static Status as_json(Workspace *work, size_t row, Error *err) {
    Shape *shape;
    TRY(shape_read(work, 0, row, &shape, err));
    GEOSGeoJSONWriter *writer = geos.GEOSGeoJSONWriter_create_r(work->context);
    char *text = geos.GEOSGeoJSONWriter_writeGeometry_r(work->context, writer, shape->geometry, -1);
    geos.GEOSGeoJSONWriter_destroy_r(work->context, writer);
    return give_bytes(work, row, text, text ? strlen(text) : 0, err);
}

/* NaN unless it is a point. */
static Status read_point(Workspace *work, size_t argument, size_t row, Point *out, Error *err) {
    Shape *shape;
    if (point_read(work, argument, row, out)) return ST_OK;
    TRY(shape_read(work, argument, row, &shape, err));
    bool is_point = geos.GEOSGeomTypeId_r(work->context, shape->geometry) == GEOS_POINT;
    *out = is_point ? shape->low : (Point){NAN, NAN};
    return ST_OK;
}

static Status coordinate(Workspace *work, size_t row, Error *err) {
    Point point;
    TRY(read_point(work, 0, row, &point, err));
    return give_number(work, row, work->rows->function->variant == LOW_X ? point.x : point.y);
}

static Status bound(Workspace *work, size_t row, Error *err) {
    Shape *shape;
    TRY(shape_read(work, 0, row, &shape, err));
    const double bounds[] = {shape->low.x, shape->low.y, shape->high.x, shape->high.y};
    return give_number(work, row, bounds[work->rows->function->variant]);
}

static Status earth_distance(Workspace *work, size_t row, Error *err) {
    Point a, b;
    TRY(read_point(work, 0, row, &a, err));
    TRY(read_point(work, 1, row, &b, err));
    bool is_sphere = work->rows->function->variant == SPHERE;
    return give_number(work, row, is_sphere ? sphere_distance(a, b) : spheroid_distance(a, b));
}

static Status read_prepared(Workspace *work, size_t argument, size_t row, Shape **out, Error *err) {
    TRY(shape_read(work, argument, row, out, err));
    return shape_prepare(work, *out, err);
}

static Status relate(Workspace *work, size_t row, Error *err) {
    int relation = work->rows->function->variant;
    Point point;
    bool first_is_point = point_read(work, 0, row, &point);
    size_t outer = relation == WITHIN || (relation == INTERSECTS && first_is_point);
    Shape *container, *inner;
    TRY(read_prepared(work, outer, row, &container, err));
    if (point_read(work, !outer, row, &point))
        return give_flag(work, row, shape_has_point(work, container, point, relation == INTERSECTS),
                         err);
    TRY(shape_read(work, !outer, row, &inner, err));
    return give_flag(
        work, row,
        (relation == INTERSECTS ? geos.GEOSPreparedIntersects_r : geos.GEOSPreparedContains_r)(
            work->context, container->prepared, inner->geometry),
        err);
}

static Status measure(Workspace *work, size_t row, double *out, Error *err) {
    Point a, b;
    size_t outer = point_read(work, 0, row, &a);
    if (outer && point_read(work, 1, row, &b)) {
        *out = hypot(a.x - b.x, a.y - b.y);
        return ST_OK;
    }
    Shape *from, *to;
    TRY(read_prepared(work, outer, row, &from, err));
    TRY(shape_read(work, !outer, row, &to, err));
    *out = NAN;
    if (from->is_empty || to->is_empty ||
        geos.GEOSPreparedDistance_r(work->context, from->prepared, to->geometry, out))
        return ST_OK;
    return workspace_failure(work, err);
}

static Status distance(Workspace *work, size_t row, Error *err) {
    double length;
    TRY(measure(work, row, &length, err));
    return give_number(work, row, length);
}

static Status is_near(Workspace *work, size_t row, Error *err) {
    double length;
    TRY(measure(work, row, &length, err));
    return give_flag(work, row, length <= number_at(work, 2, row), err);
}

/* A longitude counts in every turn of the globe, so that one polygon fits 0..360 and -180..180. */
static inline int has_wrapped(Workspace *work, Shape *shape, Point point) {
    if (shape->high.x - shape->low.x <= 360) { /* then only one turn can be inside */
        point.x += 360 * ((point.x <= shape->low.x) - (point.x >= shape->high.x));
        return shape_has_point(work, shape, point, false);
    }
    int answer = 0;
    for (int turn = -1; !answer && turn <= 1; turn++)
        answer = shape_has_point(work, shape, (Point){point.x + 360 * turn, point.y}, false);
    return answer;
}

static Status within_points(Workspace *work, size_t unused, Error *err) {
    Rows *rows = work->rows;
    const Text *shapes = rows->in[0];
    const double *longitudes = rows->in[1], *latitudes = rows->in[2];
    bool *out = rows->out;
    Shape *shape = NULL;
    (void)unused;
    memset(out, 0, rows->count);
    FOR_VALID_ROWS(row, rows) {
        if (!shape || !shape->cell || memcmp(shape->cell, &shapes[row], sizeof *shapes) != 0)
            TRY(read_prepared(work, 0, row, &shape, err));
        int answer = has_wrapped(work, shape, (Point){longitudes[row], latitudes[row]});
        if (answer > 1) return workspace_failure(work, err);
        out[row] = answer;
    }
    memset(rows->valid, 0xFF, (rows->count + 63) / 64 * sizeof *rows->valid); /* NULL is outside */
    return ST_OK;
}

static Status run_within_points(Rows *rows, Error *err) {
    return workspace_run(rows, NULL, within_points, err);
}

#define FOR_EACH_ROW(work)                             \
    static Status run_##work(Rows *rows, Error *err) { \
        return workspace_run(rows, work, NULL, err);   \
    }
FOR_EACH_ROW(as_binary)
FOR_EACH_ROW(as_text)
FOR_EACH_ROW(as_json)
FOR_EACH_ROW(coordinate)
FOR_EACH_ROW(bound)
FOR_EACH_ROW(earth_distance)
FOR_EACH_ROW(relate)
FOR_EACH_ROW(distance)
FOR_EACH_ROW(is_near)

#define FLAG DUCKDB_TYPE_BOOLEAN
#define NUMBER DUCKDB_TYPE_DOUBLE
#define TEXT DUCKDB_TYPE_VARCHAR
#define SHAPE DUCKDB_TYPE_ANY

static const ScalarFunction functions[] = {
    {"st_point", SCALAR_GEOMETRY, {NUMBER, NUMBER}, .run = make_points},
    {"st_makepoint", SCALAR_GEOMETRY, {NUMBER, NUMBER}, .run = make_points},
    {"st_makeenvelope", SCALAR_GEOMETRY, {NUMBER, NUMBER, NUMBER, NUMBER}, .run = make_envelopes},
    {"st_geomfromtext", SCALAR_GEOMETRY, {TEXT}, run_as_binary, {SHAPE_TEXT}},
    {"st_geomfromgeojson", SCALAR_GEOMETRY, {TEXT}, run_as_binary, {SHAPE_JSON}},
    {"st_geojson_as_wkt", TEXT, {TEXT}, run_as_text, {SHAPE_JSON}},
    {"pharos_st_astext", TEXT, {SHAPE}, run_as_text, {SHAPE_TEXT}},
    {"st_asgeojson", TEXT, {SHAPE}, .run = run_as_json},
    {"st_x", NUMBER, {SHAPE}, run_coordinate, {LOW_X}},
    {"st_y", NUMBER, {SHAPE}, run_coordinate, {LOW_Y}},
    {"st_xmin", NUMBER, {SHAPE}, run_bound, {LOW_X}},
    {"st_ymin", NUMBER, {SHAPE}, run_bound, {LOW_Y}},
    {"st_xmax", NUMBER, {SHAPE}, run_bound, {HIGH_X}},
    {"st_ymax", NUMBER, {SHAPE}, run_bound, {HIGH_Y}},
    {"st_contains", FLAG, {SHAPE, SHAPE}, run_relate, {CONTAINS}},
    {"st_within", FLAG, {SHAPE, SHAPE}, run_relate, {WITHIN}},
    {"st_intersects", FLAG, {SHAPE, SHAPE}, run_relate, {INTERSECTS}},
    {"st_dwithin", FLAG, {SHAPE, SHAPE, NUMBER}, .run = run_is_near},
    {"st_distance", NUMBER, {SHAPE, SHAPE}, .run = run_distance},
    {"st_distancesphere", NUMBER, {SHAPE, SHAPE}, run_earth_distance, {SPHERE}},
    {"st_distancespheroid", NUMBER, {SHAPE, SHAPE}, run_earth_distance, {SPHEROID}},
    {"st_within_point", FLAG, {SHAPE, NUMBER, NUMBER}, .run = run_within_points},
};

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    (void)engine;
    void *workspaces = workspaces_create();
    if (!workspaces) return error_nomem(err);
    return scalars_add(connection, functions, COUNT_OF(functions), workspaces, workspaces_destroy,
                       err);
}

const Extension extension_spatial = {(const char *const[]){"st_*", "pharos_st_*", NULL}, install};
