"""The spatial functions, against Shapely and PROJ."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from harness import Server

STAR = shapely.Polygon(
    [
        (r * np.cos(a), r * np.sin(a))
        for a, r in zip(np.arange(14) * np.pi / 7, [60, 25] * 7, strict=True)
    ],
    holes=[[(-5, -5), (5, -5), (5, 5), (-5, 5)]],
)


@pytest.fixture(scope="module")
def points():
    """Enough of them for the polygon's raster to fill; whole degrees put some on its edges."""
    random = np.random.default_rng(5)
    lon, lat = random.uniform(-70, 70, (2, 400_000))
    lon[::10], lat[::10] = lon[::10].round(), lat[::10].round()
    return lon, lat


@pytest.fixture(scope="module")
def server(tmp_path_factory, points):
    root = tmp_path_factory.mktemp("points")
    lon, lat = points
    pq.write_table(pa.table({"lon": lon, "east": lon % 360, "lat": lat}), root / "p.parquet")
    with Server(root) as running:
        yield running


def test_points_in_a_polygon(server, points):
    answer = server.query(f"""
        SELECT st_within_point('{STAR.wkt}', lon, lat) AS stored,
               st_within_point('{STAR.wkt}', east, lat) AS wrapped,
               st_within(st_point(lon, lat), st_geomfromtext('{STAR.wkt}')) AS inside,
               st_intersects({{x: lon, y: lat}}, '{STAR.wkt}') AS touching
        FROM 'p.parquet'""")
    inside, touching = shapely.contains_xy(STAR, *points), shapely.intersects_xy(STAR, *points)
    assert inside.sum() < touching.sum()
    for name in ("stored", "wrapped", "inside"):
        assert np.array_equal(answer[name], inside), name
    assert np.array_equal(answer["touching"], touching)


def test_a_polygon_across_the_antimeridian_fits_either_convention(server):
    box = "POLYGON((170 -5, 190 -5, 190 5, 170 5, 170 -5))"
    assert server.rows(
        f"SELECT st_within_point('{box}', x, y), st_within_point(NULL, x, y)"
        " FROM (VALUES (175, 0), (185, 0), (-175, 0), (-165, 0), (NULL, 0)) t(x, y)"
    ) == [(inside, False) for inside in (True, True, True, False, False)]


def test_distances_on_the_earth(server):
    random = np.random.default_rng(7)
    lon, lat = random.uniform(-180, 180, 300), random.uniform(-90, 90, 300)
    pairs = np.column_stack([lon, lat, np.roll(lon, 1), np.roll(lat, 1)])
    antipodal = np.column_stack([lon, lat * 0.9, lon + 180, -lat * 0.9])
    antipodal += random.normal(0, 0.3, antipodal.shape)
    edges = [[0, 0, 180, 0], [0, 0, 179.7, 0], [0, 0, 90, 0], [0, 90, 0, -90], [3, 4, 3, 4]]
    pairs = np.vstack([pairs, antipodal, edges])
    values = ", ".join("(" + ", ".join(f"{x:.17e}" for x in pair) + ")" for pair in pairs)
    answer = server.query(
        "SELECT st_distancesphere(st_point(a, b), st_point(c, d)) AS sphere,"
        " st_distancespheroid(st_point(a, b), st_point(c, d)) AS spheroid"
        f" FROM (VALUES {values}) t(a, b, c, d)"
    )
    for name, earth in (
        ("sphere", pyproj.Geod(a=6371008.8, f=0)),
        ("spheroid", pyproj.Geod(ellps="WGS84")),
    ):
        assert answer[name].to_numpy() == pytest.approx(earth.inv(*pairs.T)[2], abs=1e-3), name


VALUES = {
    "st_astext(st_makepoint(1, 2.5)), st_x('POINT(1 2)'), st_y(st_point(1, 2))": (
        "POINT(1 2.5)",
        1,
        2,
    ),
    "st_astext(st_makeenvelope(0, 0, 2, 1))": ("POLYGON((0 0,0 1,2 1,2 0,0 0))",),
    """st_geojson_as_wkt('{"type": "Point", "coordinates": [0.1, 2]}')""": ("POINT(0.1 2)",),
    """st_x(st_geomfromgeojson('{"type": "Point", "coordinates": [3, 2]}'))""": (3,),
    "st_x('LINESTRING(0 0, 1 1)'), st_x(NULL), st_distancesphere('POINT EMPTY', 'POINT(0 0)')": (
        None,
    )
    * 3,
    "st_distance('POINT(0 0)', st_point(3, 4))": (5,),
    "st_distance(st_point(0, 3), 'LINESTRING(-1 0, 1 0)')": (3,),
    "st_dwithin(st_point(0, 0), st_point(3, 4), 5), st_dwithin('POINT(0 0)', 'POINT(3 4)', 4.9)": (
        True,
        False,
    ),
    "st_contains(st_makeenvelope(0, 0, 2, 2), 'LINESTRING(1 1, 2 1)')": (True,),
    "st_within(st_makeenvelope(0, 0, 2, 2), st_aswkb(st_makeenvelope(1, 1, 3, 3)))": (False,),
    "st_xmax('MULTIPOINT(1 2, 5 0)'), st_ymin(st_geomfromtext('MULTIPOINT(1 2, 5 0)'))": (5, 0),
}


@pytest.mark.parametrize(("expressions", "expected"), VALUES.items())
def test_values(server, expressions, expected):
    assert server.rows(f"SELECT {expressions}") == [expected]


def test_geometries_leave_as_geojson_and_wkb(server):
    ((text, binary),) = server.rows(
        f"SELECT st_asgeojson('{STAR.wkt}'), st_geomfromtext('{STAR.wkt}')"
    )
    assert shapely.geometry.shape(json.loads(text)).equals_exact(STAR, 1e-12)
    assert shapely.from_wkb(binary).equals_exact(STAR, 1e-12)


FAILURES = {
    "st_geomfromtext('POLYGON((0 0')": "st_geomfromtext: ParseException",
    "st_x(5)": "argument 1 is not a geometry",
    "st_geomfromtext(repeat('GEOMETRYCOLLECTION(', 100000))": "nested too deeply",
    "st_x(unhex(repeat('010700000001000000', 100000)))": "nested too deeply",
    "st_buffer('POINT(0 0)', 1)": "st_buffer is not supported",
    "st_union('POINT(0 0)')": "st_union is not supported",
}


@pytest.mark.parametrize(("expression", "cause"), FAILURES.items())
def test_failures_name_their_cause(server, expression, cause):
    assert cause in server.failure(f"SELECT {expression}")
