"""Each output format, opened by its real reader."""

import csv
import io
import json
import zipfile
import zlib
from datetime import datetime

import geopandas
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from harness import Server, run

EVERY_TYPE = """
SELECT i::INTEGER AS i, nullif(i % 100, 3)::TINYINT AS tiny, (i * 800000)::UINTEGER AS unsigned,
    CASE WHEN i % 7 > 0 THEN (i / 8.0)::FLOAT END AS single, (i - 2500) / 3.0::DOUBLE AS double,
    nullif(i % 3, 2) = 0 AS flag, nullif('é' || i % 11, 'é5') AS text, encode('b' || i) AS blob,
    ((i - 9) * 1.25)::DECIMAL(12, 2) AS decimal, DATE '1969-12-25' + i::INTEGER AS date,
    TIME '01:02:03.5' AS time, TIMESTAMP '1969-12-31' + to_microseconds(i * 86400001) AS stamp,
    '2001-02-03 04:05:06.123456789'::TIMESTAMP_NS AS nanos,
    CASE WHEN i % 5 > 0 THEN [[i, NULL], [], NULL][:i % 4] END AS lists,
    CASE WHEN i % 4 > 0 THEN {'a': nullif(i % 2, 0), 'b': ['x' || i]} END AS struct,
    CASE WHEN i % 6 > 0 THEN MAP {'k': i, 'none': NULL} END AS map
FROM range(5000) t(i)
"""


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    with netCDF4.Dataset(folder / "sst.nc", "w") as file:
        for name, values in {"time": [0, 1, 2], "lat": [5.5, 0, -5.5], "lon": [10, 20]}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f4", [name])[:] = values
        file["time"].setncatts({"units": "days since 2020-01-01", "long_name": "day"})
        file["lat"].setncatts({"units": "degrees_north", "bounds": "lat_bnds"})
        sst = file.createVariable("sst", "i2", ["time", "lat", "lon"], fill_value=-999)
        sst.setncatts({"scale_factor": 0.5, "add_offset": 273.0, "units": "K"})
        sst.setncatts({"valid_range": np.int16([0, 99]), "sensors": np.int32([4, 5])})
        sst.set_auto_maskandscale(False)
        sst[:] = np.where(np.arange(18) == 4, -999, np.arange(18)).reshape(3, 3, 2)
    return folder


@pytest.fixture(scope="module")
def server(datasets):
    # No multiple of the engine's vector, so that batches begin in the middle of one.
    with Server(datasets, BEACON_BATCH_SIZE=1501) as running:
        yield running


def download(server, sql, form):
    response = server.post({"sql": sql, "output": {"format": form}})
    assert response.status_code == 200, response.text
    return response.content


def refusal(server, sql, form):
    return server.failure({"sql": sql, "output": {"format": form}})


@pytest.fixture
def netcdf(server, tmp_path):
    def fetch(sql, dimensions=None, **options):
        form = {"nd_netcdf": {"dimension_columns": dimensions}} if dimensions else "netcdf"
        (tmp_path / "out.nc").write_bytes(download(server, sql, form))
        return xr.load_dataset(tmp_path / "out.nc", engine="netcdf4", **options)

    return fetch


@pytest.mark.parametrize(
    ("form", "media_type", "extension"),
    [
        ("csv", "text/csv", "csv"),
        ("parquet", "application/vnd.apache.parquet", "parquet"),
        ("geoparquet", "application/vnd.apache.parquet", "parquet"),
        ("ipc", "application/vnd.apache.arrow.file", "arrow"),
        ("h5", "application/x-netcdf", "nc"),
        ({"ndnetcdf": {"dimension_columns": ["lon"]}}, "application/x-netcdf", "nc"),
        ("odv", "application/zip", "zip"),
    ],
)
def test_downloads_say_what_they_are_even_when_empty(server, form, media_type, extension):
    sql = "SELECT 1 AS lon, 2 AS lat, 3 AS depth, TIMESTAMP '2020-01-01' AS time LIMIT 0"
    response = server.post({"sql": sql, "output": {"format": form}})
    assert response.status_code == 200 and response.content
    assert response.headers["Content-Type"] == media_type
    assert response.headers["Content-Disposition"] == f'attachment; filename="output.{extension}"'


def test_parquet_and_arrow_hold_the_same_values_and_types(server):
    stream = server.query(EVERY_TYPE)
    assert stream["i"].to_pylist() == list(range(5000))
    assert pa.ipc.open_file(download(server, EVERY_TYPE, "arrow")).read_all().equals(stream)
    parquet = pq.read_table(io.BytesIO(download(server, EVERY_TYPE, "parquet")))
    for name in stream.column_names:
        assert parquet[name].type == stream[name].type or name == "map", name
        assert parquet[name].cast(stream[name].type).equals(stream[name]), name


def test_parquet_of_types_that_it_lacks(server):
    sql = """SELECT '2020-01-01 00:00:01'::TIMESTAMP_S AS s, 'b'::ENUM('a', 'b') AS e,
             INTERVAL 90 MINUTE AS i, [1, 2]::INTEGER[2] AS pair, union_value(n := 4) AS u"""
    assert pq.read_table(io.BytesIO(download(server, sql, "parquet"))).to_pylist() == [
        {"s": datetime(2020, 1, 1, 0, 0, 1), "e": "b", "i": "PT5400S", "pair": [1, 2], "u": "4"}
    ]


def test_a_row_group_holds_several_batches_of_wide_rows(tmp_path):
    sql = "SELECT nullif(abs(i - 9000), 4) AS n, repeat('x', 999) || i AS s FROM range(20000) t(i)"
    run("query", "-o", tmp_path / "wide.parquet", sql)
    file = pq.ParquetFile(tmp_path / "wide.parquet")
    found = file.metadata.row_group(0).column(0).statistics
    assert (file.num_row_groups, found.min, found.max, found.null_count) == (1, 0, 10999, 2)
    assert file.read()["s"].to_pylist() == ["x" * 999 + str(i) for i in range(20000)]


def test_parquet_statistics_let_readers_prune_and_hide_no_nan(server):
    file = pq.ParquetFile(io.BytesIO(download(server, EVERY_TYPE, "parquet")))
    for group in range(file.num_row_groups):
        rows = file.read_row_group(group)
        for index in range(5):
            values = rows.column(index).drop_null().to_pylist()
            found = file.metadata.row_group(group).column(index).statistics
            assert (found.min, found.max) == (min(values), max(values))
            assert found.null_count == len(rows) - len(values)
    odd = download(server, "SELECT unnest([1, 'NaN'::DOUBLE, 2])", "parquet")
    assert not pq.read_metadata(io.BytesIO(odd)).row_group(0).column(0).statistics.has_min_max


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("0.1::FLOAT", "0.1"),
        ("12::DOUBLE", "12.0"),
        ("1e-7::DOUBLE", "1e-7"),
        ("'-inf'::DOUBLE", "-inf"),
        ("(-9223372036854775808)::BIGINT", "-9223372036854775808"),
        ("(-0.05)::DECIMAL(4, 2)", "-0.05"),
        (f"'{'9' * 38}'::DECIMAL(38, 0)", "9" * 38),
        ("TIMESTAMP '2021-06-01 12:00:00'", "2021-06-01T12:00:00"),
        ("TIMESTAMP '1969-12-31 23:59:59.25'", "1969-12-31T23:59:59.250"),
        ("TIMESTAMP '0001-01-01 00:00:00.000001'", "0001-01-01T00:00:00.000001"),
        ("TIMESTAMPTZ '2021-06-01 12:00:00+02'", "2021-06-01T10:00:00Z"),
        ("'infinity'::DATE", "infinity"),
        ("INTERVAL '1 month 2 days 0.5 seconds'", "P1M2DT0.5S"),
        ("NULL::INTEGER", ""),
        ("''", '""'),
        ("'a,\"b\"' || chr(10)", '"a,""b""\n"'),
        ("'=1+1'", "=1+1"),
        ("{'a': [1, NULL]}", '"{""a"":[1,null]}"'),
    ],
)
def test_csv_cells(server, expression, text):
    sql = f'SELECT {expression} AS a, true AS "b," FROM range(3)'
    assert download(server, sql, "csv").decode() == 'a,"b,"\n' + f"{text},true\n" * 3


def test_a_lone_null_is_no_blank_line(server):
    text = download(server, "SELECT unnest([1, NULL, 3]) AS a", "csv")
    assert len(pd.read_csv(io.BytesIO(text))) == 3


@pytest.mark.parametrize(("floats", "bits"), [(np.float32, np.uint32), (np.float64, np.uint64)])
def test_floats_are_written_with_the_fewest_digits_that_read_back(server, datasets, floats, bits):
    random = np.random.default_rng(5)
    anything = random.integers(0, np.iinfo(bits).max, 20000, bits).view(floats)
    usual = random.normal(size=30000) * 10.0 ** random.integers(-22, 38, 30000)
    powers = np.concatenate([2.0 ** np.arange(-70, 127), 10.0 ** np.arange(-22, 38)]).astype(floats)
    edges = [powers, np.nextafter(powers, floats(0)), np.nextafter(powers, floats(np.inf))]
    measured = np.round(random.uniform(-400, 400, 10000), 3)
    values = np.concatenate(
        [anything[np.isfinite(anything)], usual, measured, *edges], dtype=floats
    )
    values = values[np.abs(values) >= np.finfo(floats).tiny]
    pq.write_table(pa.table({"x": values}), datasets / f"{floats.__name__}.parquet")
    text = download(server, f"SELECT x FROM read_parquet('{floats.__name__}.parquet')", "csv")
    for value, ours in zip(values, text.split()[1:], strict=True):
        assert floats(ours.decode()) == value
        # At the far ends of the range a power of two may take one digit more.
        if 1e-10 < abs(value) < 1e25 or abs(np.frexp(value)[0]) != 0.5:
            assert float(ours) == float(np.format_float_scientific(value, unique=True)), ours


def test_the_spreadsheet_format_keeps_text_from_running(server):
    sql = "SELECT unnest(['=1+1', ' @x', '-2+3', 'a;=1', 'plain']) AS \"+h\", -5 AS n"
    text = download(server, sql, "spreadsheet").decode("utf-8-sig")
    assert '"a;=1"' in text
    assert list(csv.reader(io.StringIO(text))) == [
        ["'+h", "n"],
        *([cell, "-5"] for cell in ["'=1+1", "' @x", "'-2+3", "a;=1", "plain"]),
    ]


def test_json(server):
    names = "i, tiny, single, double, flag, text, lists, struct"
    sql = f'SELECT {names}, \'"\\\' || chr(1) AS "o""dd" FROM ({EVERY_TYPE})'
    expected = server.query(sql).to_pylist()
    assert json.loads(download(server, sql, "json")) == expected
    assert [json.loads(line) for line in download(server, sql, "jsonl").splitlines()] == expected
    assert json.loads(download(server, "SELECT 1 LIMIT 0", "json")) == []
    assert json.loads(download(server, "SELECT 'NaN'::FLOAT AS a", "json")) == [{"a": "NaN"}]


def test_geoparquet(server):
    sql = "SELECT * FROM (VALUES (1.5::FLOAT, 2, 9), (NULL, 3, 9), (4, NULL, 9)) t(e, n, lon)"
    file = download(server, sql, {"geoparquet": {"longitude_column": "e", "latitude_column": "n"}})
    by_arrow = geopandas.GeoDataFrame.from_arrow(pq.read_table(io.BytesIO(file)))
    for frame in geopandas.read_parquet(io.BytesIO(file)), by_arrow:
        assert list(frame.columns) == ["e", "n", "lon", "geometry"]
        points = frame.set_crs("EPSG:4326").geometry
        assert [point and point.wkt for point in points] == ["POINT (1.5 2)", None, None]


def test_netcdf_holds_every_type(server, netcdf):
    expected, found = server.query(EVERY_TYPE), netcdf(EVERY_TYPE)
    assert dict(found.sizes) == {"obs": 5000}
    for name in ["i", "tiny", "unsigned", "single", "double", "flag", "decimal"]:
        np.testing.assert_array_equal(found[name], expected[name].cast(pa.float64()).to_numpy())
    for name in ["date", "stamp", "nanos"]:
        np.testing.assert_array_equal(found[name], expected[name].to_numpy())
    assert list(found.text.fillna("").values) == expected["text"].fill_null("").to_pylist()
    assert json.loads(found.lists.values[3]) == [[3, None], [], None]


def test_netcdf_marks_null_with_the_highest_value_and_loses_no_real_one(netcdf):
    sql = """SELECT unnest([1, NULL]::SMALLINT[]) AS plain, unnest([255, NULL]::UTINYINT[]) AS full,
             unnest([9223372036854775807, 9007199254740993]) AS big, 1 AS "a/b", 2 AS ".title" """
    raw = netcdf(sql, mask_and_scale=False)
    assert list(raw.plain.values) == [1, 32767] and raw.plain.attrs["_FillValue"] == 32767
    found = netcdf(sql)
    np.testing.assert_array_equal(found.full, [255, np.nan])
    assert list(found.big.values) == [9223372036854775807, 9007199254740993]
    assert list(found)[3:] == ["a_b", "_title"]


def test_netcdf_carries_the_attributes_that_still_hold(netcdf):
    found = netcdf("SELECT time, lat, sst AS t, sst * 2 AS twice FROM read_netcdf('sst.nc')")
    assert found.time.attrs == {"long_name": "day", "standard_name": "time"}
    assert found.time.encoding["units"] == "microseconds since 1970-01-01T00:00:00Z"
    assert found.lat.attrs == {"units": "degrees_north"} and found.twice.attrs == {}
    assert set(found.t.attrs) == {"units", "sensors"} and list(found.t.sensors) == [4, 5]
    assert found.t.values[:2].tolist() == [273, 273.5]


def test_a_grid_comes_back_as_it_was(datasets, netcdf):
    found = netcdf("SELECT time, lat, lon, sst FROM read_netcdf('sst.nc')", ["time", "lat", "lon"])
    xr.testing.assert_equal(found, xr.load_dataset(datasets / "sst.nc").sortby("lat"))


@pytest.mark.parametrize("ending", ["", "WHERE i % 13 > 0 ORDER BY hash(i)"])
def test_rows_find_their_cells(server, netcdf, ending):
    sql = f"""SELECT (i // 700 - 4)::SMALLINT AS a, (i // 10 % 70 - 30) * 0.25::FLOAT AS b,
              (i % 10)::UBIGINT AS c, nullif(i, 5)::INTEGER AS v FROM range(7000) t(i) {ending}"""
    expected = server.query(sql).to_pandas().set_index(["a", "b", "c"]).sort_index().to_xarray()
    xr.testing.assert_equal(netcdf(sql, ["a", "b", "c"]), expected)


def test_a_grid_larger_than_its_window_in_memory(netcdf):
    found = netcdf("SELECT i AS x, i AS y, 1::TINYINT AS v FROM range(2100) t(i)", ["x", "y"])
    np.testing.assert_array_equal(found.v.fillna(0), np.eye(2100))


def test_rows_with_no_coordinate_are_dropped_and_repeats_agree(netcdf):
    sql = "SELECT * FROM (VALUES (1, 1, 5), (1, 1, 5), (1, 1, NULL), (2, NULL, 6)) t(x, y, v)"
    assert netcdf(sql, ["x", "y"]).v.values.tolist() == [[5]]


def grid(*names):
    return {"nd_netcdf": {"dimension_columns": list(names)}}


@pytest.mark.parametrize(
    ("sql", "form", "message"),
    [
        ("SELECT 1 AS x, unnest([1, 2]) AS v", grid("x"), "two rows give v different values"),
        ("SELECT 1 AS x, 'a' AS v", grid("x"), "column v: nd_netcdf holds only numbers"),
        ("SELECT 1 AS x", grid("y"), "no column named 'y'"),
        ("SELECT 1 AS x", grid("x", "x"), "x is listed twice"),
        ("SELECT 1 AS x", "nd_netcdf", "dimension_columns"),
        ("SELECT i AS x, i AS y, i AS z FROM range(9999) t(i)", grid("x", "y", "z"), "cells"),
        ("SELECT unnest([9223372036854775807, NULL]) AS v", "netcdf", "column v: it holds both"),
        ('SELECT 1 AS "a/b", 2 AS a_b', "netcdf", "another is named a_b"),
        ("SELECT 1 AS a, 2 AS a", "parquet", "two columns are named 'a'"),
        ("SELECT 1 AS lat", "geoparquet", "longitude_column"),
        ("SELECT 'a' AS lon, 1 AS lat", "geoparquet", "lon does not hold numbers"),
        ("SELECT 1 AS lon", {"odv": {}}, "longitude_column"),
        ("SELECT 1", {"csv": {"delimiter": ";"}}, "unknown key 'delimiter'"),
        ("SELECT 1", "xlsx", "unknown output format 'xlsx'"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(server, sql, form, message):
    assert message in refusal(server, sql, form)


def odv(**more):
    names = {"longitude": "lon", "latitude": "lat", "depth": "z", "time": "t"}
    options = {f"{role}_column": {"column_name": name} for role, name in names.items()}
    temperature = {"column_name": "temp", "unit": "degC", "qf_column": "qc", "comment": 'a "b"'}
    options |= {"key_column": "k", "qf_schema": "SEADATANET", "data_columns": [temperature]}
    return {"odv": options | {"metadata_columns": [{"column_name": "ship"}]} | more}


def stations(*runs, length=2):
    """Rows for each key, in which the named ones of lon, t and z vary."""
    return " UNION ALL ".join(
        f"""SELECT '{key}' AS k, {int("lon" in varies)} * i + 0.5::DOUBLE AS lon, 2::FLOAT AS lat,
        TIMESTAMP '2020-01-01' + to_seconds({int("t" in varies)} * i) AS t,
        {int("z" in varies)} * i AS z, nullif(i, 1) * 0.25::FLOAT + 9 AS temp, '1' AS qc,
        'a' || chr(9) || 'b' AS ship, '{key}' AS kind FROM range({length}) r(i)"""
        for key, *varies in map(str.split, runs)
    )


def sheets(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def cells(sheet):
    return [line.split("\t") for line in sheet.splitlines() if not line.startswith("//")]


def keys(file):
    return {name: [row[:2] for row in cells(sheet)[1:]] for name, sheet in sheets(file).items()}


def test_odv_sorts_runs_by_what_varies(server):
    sql = stations("p z", "s t", "j lon t", "e lon t z", "q t z")
    assert keys(download(server, sql, odv())) == {
        "profile.txt": [["p", "1"]] * 2 + [["q", "1"]] * 2,
        "timeseries.txt": [["s", "1"]] * 2,
        "trajectories.txt": [["j", "1"], ["j", "2"]],
        "errors.txt": [["e", "1"]] * 2,
    }


def test_an_odv_feature_type_overrides_that(server):
    sql = stations("timeSeries z", "trajectoryProfile lon t z")
    assert keys(download(server, sql, odv(feature_type_column="kind", compression="Stored"))) == {
        "profile.txt": [["trajectoryProfile[+0]", "1"], ["trajectoryProfile[+1]", "1"]],
        "timeseries.txt": [["timeSeries", "1"]] * 2,
        "trajectories.txt": [],
        "errors.txt": [],
    }


def test_odv_runs_longer_than_memory_holds(server):
    found = keys(download(server, stations("a lon t", "b lon t", length=40000), odv()))
    assert found["trajectories.txt"] == [[key, str(n + 1)] for key in "ab" for n in range(40000)]


def test_odv_under_zstd(server):
    sql = stations("p z", length=70000)
    file = download(server, sql, odv(compression="Zstd"))
    member = zipfile.ZipFile(io.BytesIO(file)).infolist()[0]
    frame = file[file.index(b"\x28\xb5\x2f\xfd") :][: member.compress_size]
    text = pa.decompress(frame, member.file_size, "zstd").to_pybytes()
    assert (member.compress_type, member.CRC) == (93, zlib.crc32(text))
    assert text.decode() == sheets(download(server, sql, odv()))["profile.txt"]


def test_odv_layout_and_our_own_reader(server, datasets):
    sheet = sheets(download(server, stations("p z"), odv()))["profile.txt"]
    assert "//<DataType>Profiles</DataType>\n" in sheet
    assert 'label="z" value_type="INTEGER" qf_schema="SEADATANET" is_primary_variable="T"' in sheet
    assert cells(sheet)[0] == [
        *["Cruise", "Station", "Type", "yyyy-MM-ddTHH:mm:ss.SSS", "Longitude [degrees east]"],
        *["Latitude [degrees north]", "time_ISO8601", "z", "temp [degC]"],
        *["QV:SEADATANET:temp [degC]", "ship"],
    ]
    (datasets / "profile.txt").write_text(sheet)
    columns = 'Cruise, Longitude, time_ISO8601, z, temp, temp_qc, "temp.units", ship'
    assert server.rows(f"SELECT {columns} FROM read_odv_ascii('profile.txt')") == [
        ("p", 0.5, datetime(2020, 1, 1), z, temp, "1", "degC", "a b")
        for z, temp in [(0, 9), (1, None)]
    ]
