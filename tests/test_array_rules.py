"""Each rule of docs/arrays-to-rows.md, on generated files and through both readers."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from netcdf_files import CLASSIC, NETCDF4, chars, var, write

pytest_plugins = ["netcdf_readers"]

f4, i2, i1 = np.float32, np.int16, np.int8
DEFAULT_FILL = 9.969209968386869e36
STAMP, TEXT = pa.timestamp("us"), pa.string()


def days(values, epoch="2000-01-01", dtype="f8", **attributes):
    return var("n", values, dtype, units=f"days since {epoch}", **attributes)


def at(text):
    return datetime.fromisoformat(text)


# Each case is a variable of three cells, the type of its column and the values.
VALUES = {
    "fill": (var("n", [1, -9, np.nan], f4, _FillValue=-9), pa.float32(), [1, None, None]),
    "missing_list": (
        var("n", [1, 7, 5], i2, missing_value=i2([2, 3, 4, 5, 6, 7])), pa.int16(), [1, None, None]),
    "missing_wider": (var("n", [1, 1e20, 2], f4, missing_value=1e20), pa.float32(), [1, None, 2]),
    "missing_fraction": (var("n", [1, 2, 3], i2, missing_value=2.5), pa.int16(), [1, 2, 3]),
    "missing_text": (var("n", [1, -99, 2], f4, missing_value="-99.f"), pa.float32(), [1, None, 2]),
    "default_fill": (
        var("n", [1, DEFAULT_FILL, 2], f4, missing_value=f4(2)), pa.float32(), [1, None, None]),
    "default_declared": (var("n", [-32767, 0, 1], i2, _FillValue=0), pa.int16(), [-32767, None, 1]),
    "default_byte": (var("n", [-127, 0, 1], i1), pa.int8(), [-127, 0, 1]),
    "valid_range": (var("n", [-5, 0, 5], i2, valid_range=i2([0, 1])), pa.int16(), [-5, 0, 5]),
    "unsigned": (
        var("n", [-2, -1, 1], i1, _Unsigned="true", _FillValue=-1), pa.uint8(), [254, None, 1]),
    "unsigned_default": (
        var("n", [-32767, 0, 1], i2, _Unsigned="true"), pa.uint16(), [32769, 0, 1]),
    "packed_float": (
        var("n", [795, 0, -1], i2, scale_factor=f4(0.01), add_offset=f4(273.15), _FillValue=-1),
        pa.float32(), [f4(281.1), f4(273.15), None]),
    "packed_double": (var("n", [1, 2, 3], i2, scale_factor=0.5), pa.float64(), [0.5, 1, 1.5]),
    "packed_wide": (var("n", [1, 2, 3], "i4", add_offset=f4(0.5)), pa.float64(), [1.5, 2.5, 3.5]),
    "flags": (var("n", chars(b"1 4"), _FillValue=b" "), TEXT, ["1", None, "4"]),
    "ascii_flags": (
        var("n", [49, 57, 65], i1, flag_values=i1([49, 57, 65]), _FillValue=57),
        TEXT, ["1", None, "A"]),
    "numeric_flags": (var("n", [1, 2, 4], i1, flag_values=i1([1, 2, 4])), pa.int8(), [1, 2, 4]),
    "strings": (
        var("n width", chars([b" a b  ", b"", b"caf\xe9 au lait, noir"], 20)),
        TEXT, [" a b", None, "café au lait, noir"]),
    "snapped": (
        days([0.0416667, 0.5, np.nan]), STAMP, [at("2000-01-01T01"), at("2000-01-01T12"), None]),
    "unsnapped": (
        days([0.0416667, 0.000005, 1e30]), STAMP,
        [at("2000-01-01T01:00:00.00288"), at("2000-01-01T00:00:00.432"), None]),
    "packed_time": (
        days([0, 1, -1], dtype=i2, scale_factor=f4(0.1)), STAMP,
        [at("2000-01-01"), at("2000-01-01T02:24"), at("1999-12-31T21:36")]),
    "julian": (
        days([2451545.5, 2451016, -1], "-4713-01-01T00:00:00Z", calendar="julian", _FillValue=-1),
        STAMP, [at("2000-01-01T12"), at("1998-07-21"), None]),
    "noleap": (
        days([58, 59, 365 * 400], calendar="noleap"), STAMP,
        [at("2000-02-28"), at("2000-03-01"), at("2400-01-01")]),
    "day_360": (
        days([59.5, 360, np.nan], calendar="360_day"), TEXT,
        ["2000-02-30T12:00:00", "2001-01-01T00:00:00", None]),
    "months": (var("n", [0, 1, 2], i2, units="months since 2000-01-01"), pa.int16(), [0, 1, 2]),
}  # fmt: skip

NETCDF4_VALUES = {
    "nanoseconds": (
        var("n", [2**62 + 1, -(2**63), 0], "i8", units="nanoseconds since 1970-01-01"),
        pa.timestamp("ns"), [2**62 + 1, None, 0]),
    "microseconds": (
        var("n", [2**55 + 1, 0, 2**64 - 3], "u8", units="us since 1970-01-01"),
        STAMP, [2**55 + 1, 0, None]),
    "u64": (var("n", [2**64 - 1, 2**64 - 2, 0], "u8"), pa.uint64(), [2**64 - 1, None, 0]),
    "vlen": (var("n", ["a ", "NA", ""], _FillValue="NA"), TEXT, ["a ", None, ""]),
}  # fmt: skip


@pytest.mark.parametrize("kind", [CLASSIC, NETCDF4])
def test_values(nc, kind):
    cases = VALUES | (NETCDF4_VALUES if kind == NETCDF4 else {})
    write(nc.folder / "f.nc", {name: case[0] for name, case in cases.items()}, kind)
    table = nc.query("SELECT * FROM read_netcdf('@/f.nc')")
    for name, (_, column_type, values) in cases.items():
        assert table[name].combine_chunks() == pa.array(values, column_type), name


def test_snapping_looks_at_the_whole_variable(nc):
    values = np.full((3, 100_000), 0.0416667)
    values[-1, -1] = 0.000005
    write(nc.folder / "f.nc", {"t": var("y x", values, units="days since 2000-01-01")}, CLASSIC)
    sql = "SELECT t FROM read_netcdf('@/f.nc') WHERE y = 0 AND x = 0"
    assert nc.rows(sql) == [(at("2000-01-01T01:00:00.00288"),)]


def test_columns_of_a_grid(nc):
    variables = {
        "time": var("time", [0.5], units="days since 2000-01-01", bounds="time_bnds"),
        "time_bnds": var("time nv", [[0, 1]], f4),
        "lat": var("lat", [10, 0], f4, bounds="lat_bnds"),
        "lat_bnds": var("lat nv", [[30, 10], [10, -10]], i2, scale_factor=0.5),
        "sst": var("x time lat", [[[1, 2]], [[3, 4]]], f4, flag_masks=i2([1, 2])),
        "x": var("", 7, i2),
    }
    write(nc.folder / "f.nc", variables, CLASSIC, title="t")
    source = "read_netcdf('@/f.nc')"
    assert nc.query(f"SELECT * FROM {source}").column_names == [
        ".title", "lat", "lat.bounds", "lat.lower", "lat.upper", "lat_bnds.scale_factor", "sst",
        "sst.flag_masks", "time", "time.bounds", "time.lower", "time.units", "time.upper", "x",
        "x.index",
    ]  # fmt: skip
    assert nc.rows(f'SELECT "x.index", x, "lat.lower", "lat.upper", sst FROM {source}') == [
        (0, 7, 5, 15, 1), (0, 7, -5, 5, 2), (1, 7, 5, 15, 3), (1, 7, -5, 5, 4),
    ]  # fmt: skip
    constants = f'SELECT "time.upper", "sst.flag_masks", ".title" FROM {source}'
    assert nc.rows(constants) == [(at("2000-01-02"), [1, 2], "t")] * 4
    assert "['time', 'nv']" in nc.failure(f"SELECT time_bnds FROM {source}")
    edges = nc.rows("SELECT time_bnds FROM read_netcdf('@/f.nc', ['time', 'nv'])")
    assert edges == [(at("2000-01-01"),), (at("2000-01-02"),)]


def test_longitude_bounds_keep_their_order_across_the_seam(nc):
    pairs = [[359.5, 0.5], [179.5, -179.5], [20, 10], [360, 0], [100, 290]]
    variables = {
        "lon": var("lon", [0, 180, 15, 180, 195], f4, units="degrees_east", bounds="lon_bnds"),
        "lon_bnds": var("lon nv", pairs, f4),
    }
    write(nc.folder / "f.nc", variables, CLASSIC)
    assert nc.rows("""SELECT "lon.lower", "lon.upper" FROM read_netcdf('@/f.nc')""") == [
        (359.5, 0.5), (179.5, -179.5), (10, 20), (0, 360), (100, 290),
    ]  # fmt: skip


def zeros(dimensions, *shape, **attributes):
    return var(dimensions, np.zeros(shape), f4, **attributes)


PLANES = {name: zeros("y x", 2, 3) for name in "abcde"}
GRIDS = {
    "scalars": ({"a": zeros("")}, 1),
    "most_cells": ({"a": zeros("x", 3), "b": zeros("x", 3), "c": zeros("y", 5)}, 3),
    "tie": ({"a": zeros("y", 3), "b": zeros("y", 3), "c": zeros("x", 6)}, 6),
    "text_aside": ({"a": zeros("x", 2), "s": var("y w", chars([b"a"] * 9, 4))}, 2),
    "text_alone": ({"a": zeros(""), "s": var("y w", chars([b"a"] * 9, 4))}, 9),
    "coordinate": (PLANES | {"v": zeros("t y x", 4, 2, 3), "t": zeros("t", 4)}, 24),
    "no_coordinate": (PLANES | {"v": zeros("t y x", 4, 2, 3)}, 6),
    "bounds": (
        {"x": zeros("x", 3, bounds="b"), "b": zeros("x nv", 3, 4), "nv": zeros("nv", 4),
         "v": zeros("x", 3)}, 3),
    "mesh": ({"v": zeros("f", 3), "c": zeros("f k", 3, 4, cf_role="face_node_connectivity")}, 3),
    "empty": ({"v": zeros("t x", 0, 3), "x": zeros("x", 3)}, 0),
}  # fmt: skip


@pytest.mark.parametrize("case", GRIDS)
def test_grid_choice(nc, case):
    variables, count = GRIDS[case]
    write(nc.folder / "f.nc", variables, CLASSIC)
    assert nc.rows("SELECT count(*) FROM read_netcdf('@/f.nc')") == [(count,)]
    assert nc.query("SELECT * FROM read_netcdf('@/f.nc')").num_rows == count


def test_files_agree_on_a_grid(nc):
    write(nc.folder / "1.nc", {"a": zeros("x", 2), "b": zeros("y", 3)})
    write(nc.folder / "2.nc", {"a": zeros("x", 9), "b": zeros("y", 1)})
    write(nc.folder / "3.nc", {"c": zeros("z", 4)})
    assert nc.rows("SELECT count(*), count(a), count(c) FROM read_netcdf('@/*.nc')") == [
        (15, 11, 4)
    ]
    assert "['y']" in nc.failure("SELECT b FROM read_netcdf('@/*.nc')")
    assert nc.rows("SELECT count(*), count(b) FROM read_netcdf('@/*.nc', ['y'])") == [(4, 4)]
    assert nc.rows("SELECT count(*) FROM read_netcdf('@/*.nc', ['Y', 'x'])") == [(15,)]
    assert "lacks 'w', and has ['x', 'y']" in nc.failure("FROM read_netcdf('@/*.nc', ['w'])")
    assert "listed twice" in nc.failure("FROM read_netcdf('@/*.nc', ['x', 'x'])")


def test_repeated_dimension(nc):
    write(nc.folder / "f.nc", {"m": var("n n", [[1, 2], [3, 4]], i2), "n": var("n", [5, 6], i2)})
    rows = nc.rows("SELECT n, n_2, m FROM read_netcdf('@/f.nc')")
    assert rows == [(5, 0, 1), (5, 1, 2), (6, 0, 3), (6, 1, 4)]


def test_groups(nc):
    variables = {
        "t": var("t", [5, 6], i2),
        "a/v": var("t a/x", [[1], [2]], i2, units="K"),
        "a/b/w": zeros("a/b/y", 7),
    }
    write(nc.folder / "f.nc", variables)
    assert nc.rows("SELECT count(\"a/b/w\") FROM read_netcdf('@/f.nc')") == [(7,)]
    assert nc.rows("SELECT \"a/v\" FROM read_netcdf('@/f.nc', ['t', 'a/x'])") == [(1,), (2,)]
    assert nc.query("FROM read_netcdf('@/f.nc', group := 'a')").to_pydict() == {
        "t": [5, 6], "v": [1, 2], "v.units": ["K", "K"], "x": [0, 0],
    }  # fmt: skip
    assert nc.rows("SELECT \"v.units\", t FROM read_netcdf('@/f.nc', ['t'], group := '/a/')") == [
        ("K", 5), ("K", 6),
    ]  # fmt: skip
    assert "has 'a', 'a/b'" in nc.failure("FROM read_netcdf('@/f.nc', group := 'b')")


def test_columns_merge_across_files(nc):
    first = {
        "TEMP": var("n", [1], i1, note=f4(0.1), range=i2(1)),
        "count": var("n", [-1], i1),
        "id": var("n", [12], i2),
        "time": days([1]),
    }
    second = {
        "temp": var("n", [2.5], f4, note="high", range=[1.5, 2]),
        "count": var("n", [200], "u1"),
        "id": var("n", ["x"]),
        "n": var("n", [40], i2),
        "time": days([59], calendar="360_day"),
    }
    write(nc.folder / "1.nc", first)
    write(nc.folder / "2.nc", second)
    columns = 'temp, count, id, time, "temp.note", "temp.range", n, "n.index"'
    assert nc.rows(f"SELECT {columns} FROM read_netcdf('@/*.nc')") == [
        (1, -1, "12", "2000-01-02T00:00:00", "0.1", [1], None, 0),
        (2.5, 200, "x", "2000-02-30T00:00:00", "high", [1.5, 2], 40, None),
    ]


def test_case_twins(nc):
    variables = {"lat": var("n", [1, 2], i2), "Lat": var("n", [3, 4], i2)}
    write(nc.folder / "f.nc", variables | {"lon": var("n", [5, 6], i2), "Lon": zeros("m", 1)})
    assert nc.rows("SELECT \"Lat\", lat, lon FROM read_netcdf('@/f.nc')") == [(3, 1, 5), (4, 2, 6)]
    message = nc.failure("SELECT LAT FROM read_netcdf('@/f.nc')")
    assert "Lat" in message and "lat" in message
    assert "['m']" in nc.failure("SELECT \"Lon\" FROM read_netcdf('@/f.nc')")


def counts(dimension, values, sample, **attributes):
    return var(dimension, values, "i4", sample_dimension=sample, **attributes)


def indices(dimension, values, instance, **attributes):
    return var(dimension, values, "i4", instance_dimension=instance, **attributes)


CASTS = {"id": var("cast", [10, 20, 30], i2)}
RAGGED = {
    "padded": (
        {"a_size": counts("cast", [2, 0, 1], "p"), "a": var("p", [1, 2, 3], i2),
         "b_size": counts("cast", [99, 99, 2], "q", _FillValue=99), "b": var("q", [4, 5, 6], i2)},
        [(10, 1, None), (10, 2, None), (30, 3, 4), (30, None, 5)]),
    "indexed": (
        {"i": indices("p", [2, -1, 0], "cast", _FillValue=-1), "a": var("p", [1, 2, 3], i2),
         "b": var("", 0, i2)},
        [(30, 1, 0), (None, 2, 0), (10, 3, 0)]),
    "indexed_twice": (
        {"i": indices("p", [2, 0, 2], "cast"), "a": var("p", [1, 2, 3], i2),
         "j": indices("q", [1, 2], "cast"), "b": var("q", [4, 5], i2)},
        [(10, 2, None), (20, None, 4), (30, 1, 5), (30, 3, None)]),
    "nested_by_index": (
        {"i": indices("p", [2, 0], "cast"), "a": var("p", [1, 2], i2),
         "size": counts("p", [1, 2], "q"), "b": var("q", [4, 5, 6], i2)},
        [(30, 1, 4), (10, 2, 5), (10, 2, 6)]),
    "nested_by_count": (
        {"sizes": counts("cast", [0, 1, 1], "p"), "a": var("p", [1, 2], i2),
         "size": counts("p", [1, 2], "q"), "b": var("q", [4, 5, 6], i2)},
        [(20, 1, 4), (30, 2, 5), (30, 2, 6)]),
    "further_axis": (
        {"size": counts("cast", [1, 0, 1], "p"), "a": var("p band", [[1, 2], [3, 4]], i2),
         "b": var("band", [7, 8], i2), "band": var("band", [0, 1], i2)},
        [(10, 1, 7), (10, 2, 8), (30, 3, 7), (30, 4, 8)]),
}  # fmt: skip


@pytest.mark.parametrize("kind", [CLASSIC, NETCDF4])
@pytest.mark.parametrize("case", RAGGED)
def test_ragged(nc, case, kind):
    variables, rows = RAGGED[case]
    write(nc.folder / "f.nc", CASTS | variables, kind)
    assert nc.rows("SELECT id, a, b FROM read_netcdf('@/f.nc')") == rows
    assert nc.rows("SELECT count(*) FROM read_netcdf('@/f.nc')") == [(len(rows),)]
    last = [row for row in rows if row[0] == 30]
    assert nc.rows("SELECT id, a, b FROM read_netcdf('@/f.nc') WHERE id = 30") == last
    assert nc.rows("SELECT id FROM read_netcdf('@/f.nc', ['cast'])") == [(10,), (20,), (30,)]


def test_listed_observations_bring_their_instances(nc):
    write(nc.folder / "f.nc", CASTS | RAGGED["padded"][0])
    assert nc.rows("SELECT id, b FROM read_netcdf('@/f.nc', ['q'])") == [(30, 4), (30, 5)]
    assert nc.rows("SELECT count(*) FROM read_netcdf('@/f.nc', ['p', 'q'])") == [(4,)]


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        (counts("cast", [2, 1, 1], "p"), "the counts add up to 4, but dimension p has length 3"),
        (counts("cast", [2, -1, 1], "p"), "cell 1 holds the count -1"),
        (indices("p", [1, 2, 3], "cast"), "holds the index 3, but dimension cast has length 3"),
    ],
)
def test_bad_links(nc, link, cause):
    write(nc.folder / "f.nc", CASTS | {"a": zeros("p", 3), "link": link})
    message = nc.failure("SELECT id, a FROM read_netcdf('@/f.nc')")
    assert "f.nc" in message and "variable link" in message and cause in message


@pytest.mark.parametrize("verb", ["", "DESCRIBE", "SUMMARIZE"])
def test_a_file_without_columns(nc, verb):
    write(nc.folder / "f.nc", {})
    message = nc.failure(f"{verb} FROM read_netcdf('@/f.nc')")
    assert "f.nc has no variable or attribute" in message
