"""The JSON query form, against pandas and against the same question in SQL."""

import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from harness import Server

STATIONS = {"parquet": {"paths": ["stations.parquet"]}}
FRAME = pd.DataFrame(
    {
        "id": np.int32([1, 2, 3, 4, 5]),
        "Depth.m": np.int32([0, 10, 10, 20, 30]),
        "temp": np.float32([0.1, 35.123455, np.nan, 1e-7, 2.5]),
        "salt": [0.1, 35.12345678901234, 3, 1e-7, np.nan],
        "time": pd.to_datetime([f"2021-06-0{day} 12:00" for day in range(1, 6)]),
        "ship": ["a", "it's", "a", None, "b"],
        "good": [True, False, True, True, False],
        "lon": [-5.0, 355.0, 5.0, 20.0, 8.0],
        "lat": [1.0, 2.0, 1.0, 1.0, 9.0],
    }
)
TRIANGLE = {"type": "Polygon", "coordinates": [[[-10, 0], [10, 0], [0, 10], [-10, 0]]]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    FRAME.to_parquet(folder / "stations.parquet")
    (folder / "it's.csv").write_text("a;b\n1;2\n")
    with netCDF4.Dataset(folder / "grid.nc", "w") as file:
        for name, values in {"lat": np.arange(-89.5, 90), "lon": np.arange(0.5, 360)}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f4", [name])[:] = values
        file.createVariable("sst", "f4", ["lat", "lon"], chunksizes=[20, 20], zlib=True)[:] = 1
        file["sst"].units = "K"
    with netCDF4.Dataset(folder / "twins.nc", "w") as file:
        file.createDimension("n", 3)
        for name, values in {"temp": [1, 2, 3], "TEMP": [9, 8, 7]}.items():
            file.createVariable(name, "i4", ["n"])[:] = values
    with Server(folder, BEACON_DEFAULT_TABLE="My Stations") as running:
        view = """CREATE VIEW "My Stations" AS FROM read_parquet('stations.parquet')"""
        running.query(view, running.admin)
        yield running


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ({"column": "Depth.m", "min": 10, "max": 20}, [2, 3, 4]),
        ({"for_query_parameter": "Depth.m", "low": 20, "high": None}, [4, 5]),
        ({"column": "Depth.m", "gt": 0, "lt": 20, "gt_eq": None}, [2, 3]),
        ({"column": "Depth.m", "gt_eq": 10.4}, [4, 5]),
        ({"column": "Depth.m", "eq": 10.4}, []),
        ({"column": "Depth.m", "lt_eq": 9.999999999999}, [1]),
        ({"column": "Depth.m", "lt": 1e300}, [1, 2, 3, 4, 5]),
        ({"column": "id", "not_equal": 2.0, "gt": -1}, [1, 3, 4, 5]),
        ({"column": "temp", "eq": 0.1}, [1]),
        ({"column": "temp", "eq": 35.123455}, [2]),
        ({"column": "temp", "eq": 1e-7}, [4]),
        ({"column": "salt", "eq": 0.1}, [1]),
        ({"column": "salt", "eq": 35.12345678901234}, [2]),
        ({"column": "salt", "eq": 1e-7}, [4]),
        ({"column": "time", "min": "2021-06-02T12:00:00.000001", "max": "2021-06-05"}, [3, 4]),
        ({"column": "ship", "eq": "it's"}, [2]),
        ({"column": "ship", "eq": "' OR ''='"}, []),
        ({"column": "good", "eq": False}, [2, 5]),
        ({"is_null": {"column": "ship"}}, [4]),
        ({"skip_fill_values": {"for_query_parameter": "temp"}}, [1, 2, 4, 5]),
        ({"or": [{"column": "id", "eq": 1}, {"and": [{"column": "id", "gt": 4}]}]}, [1, 5]),
        ({"or": []}, []),
        ({"longitude_column": "lon", "latitude_column": "lat", "geometry": TRIANGLE}, [1, 2, 3]),
    ],
)
def test_filters(server, condition, ids):
    body = {"select": ["id"], "filters": [condition], "sort_by": [{"Asc": "id"}]}
    assert server.query(body)["id"].to_pylist() == ids


def test_items(server):
    items = [
        {"column_name": "Depth.m", "alias": 'a "b"'},
        {"function": "round", "args": ["salt", {"value": 2.0}], "alias": "rounded"},
        {"function": "coalesce", "args": [{"value": None}, {"column": "ship", "alias": None}]},
        {"value": 2, "alias": "two"},
        {"value": True, "alias": "yes"},
    ]
    filters = {"filter": {"column": "id", "max": 2}, "filters": [{"column": "rounded", "gt": 1}]}
    table = server.query({"query_parameters": items, "from": STATIONS, **filters})
    assert [column[0].as_py() for column in table.columns] == [10, 35.12, "it's", 2, True]
    assert table.column_names[0] == 'a "b"' and table["two"].type == pa.float64()


def test_later_steps_see_aliases_before_columns(server):
    swapped = [{"column": "id", "alias": "lat"}, {"column": "lat", "alias": "id"}]
    body = {"select": swapped, "filter": {"column": "id", "lt": 5}, "sort_by": [{"Desc": "lat"}]}
    assert server.rows(body | {"offset": 1, "limit": 2.0}) == [(3, 1), (2, 2)]


@pytest.mark.parametrize(("way", "ids"), [("Asc", [4, 1, 5, 2, 3]), ("Desc", [2, 5, 1, 4, 3])])
def test_nulls_sort_last(server, way, ids):
    body = {"select": ["id", "temp"], "sort_by": [{way: "temp"}], "limit": None, "output": None}
    assert server.query(body)["id"].to_pylist() == ids


def test_distinct_keeps_the_first_row_of_the_order(server):
    body = {"select": ["id", {"column": "lat", "alias": "y"}], "sort_by": [{"Desc": "id"}]}
    assert server.rows(body | {"distinct": {"on": ["y"]}}) == [(5, 9), (4, 1), (2, 2)]
    wrapped = {"distinct": {"distinct": {"on": ["y"], "select": ["y"]}}, "limit": 2}
    assert server.query(body | wrapped).to_pydict() == {"y": [9, 1]}


def test_sources(server):
    csv = {"csv": {"paths": ["it's.csv"], "delimiter": ";"}}
    assert server.rows({"select": ["b"], "from": csv}) == [(2,)]
    grid = {"select": ["sst.units", "sst"], "from": {"netcdf": {"paths": ["gr*.nc"]}}, "limit": 1}
    assert server.rows(grid) == [("K", 1)]
    assert server.rows({"select": ["id"], "from": "My Stations", "limit": 1}) == [(1,)]


def test_names_that_differ_only_by_case(server):
    source = {"netcdf": {"paths": ["twins.nc"]}}
    body = {"select": ["temp", "TEMP"], "from": source, "filter": {"column": "TEMP", "gt": 7}}
    found = server.query(body | {"sort_by": [{"Desc": "temp"}]})
    assert found.to_pydict() == {"temp": [2, 1], "TEMP": [8, 9]}


def test_a_polygon_wraps_and_prunes(server):
    box = {"type": "Polygon", "coordinates": [[[-2, 1], [2, 1], [2, 2], [-2, 2], [-2, 1]]]}
    within = {"longitude_query_parameter": "x", "latitude_query_parameter": "lat", "geometry": box}
    source = {"netcdf": {"paths": ["grid.nc"]}}
    select = [{"column": "lon", "alias": "x"}, "lat", "sst"]
    response = server.post({"select": select, "from": source, "filters": [within]})
    table = pa.ipc.open_stream(response.content).read_all()
    assert table["x"].to_pylist() == [0.5, 1.5, 358.5, 359.5]
    metrics = server.get("/api/query/metrics/" + response.headers["x-beacon-query-id"]).json()
    assert 0 < metrics["node_metrics"]["metrics"]["chunks_read"] < 10  # of 162


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"filtres": []}, "unknown key 'filtres'"),
        ({"select": []}, "select: expected a list"),
        ({"select": ["id", 3]}, "select[1]: expected a name or an object"),
        ({"select": ["tmep"]}, '"temp"'),
        ({"select": [{"column": "tmep", "alias": "tmep"}]}, '"temp"'),
        ({"select": ['id" FROM range(1) --']}, "FROM range(1) --"),
        ({"select": [{"column": "id", "as": "a"}]}, "unknown key 'as'"),
        ({"select": [{"function": "1; SELECT abs", "args": []}]}, "unknown function"),
        ({"select": [{"function": "absent", "args": []}]}, "absent"),
        ({"select": [{"value": [1]}]}, "value: expected"),
        ({"from": "nowhere"}, "nowhere"),
        ({"from": {"delta": {"paths": ["a"]}}}, "'delta' are not supported"),
        ({"from": {"netcdf": {"paths": []}}}, "paths: expected a list"),
        ({"from": {"netcdf": {"paths": ["none/*.nc"]}}}, "none/*.nc"),
        ({"filter": {"column": "id", "gte": 1}}, "filter: unknown key 'gte'"),
        ({"filter": {"column": "id", "eq": None}}, "use is_null"),
        ({"filter": {"column": "id", "eq": [1]}}, "eq: expected"),
        ({"filter": {"and": [], "column": "id"}}, "take no other key"),
        ({"filter": {"geometry": TRIANGLE}}, "longitude_column is missing"),
        ({"sort_by": [{"Up": "id"}]}, "sort_by[0]"),
        ({"distinct": {"select": ["id"]}}, "distinct.on"),
        ({"limit": -1}, "limit: expected a whole number"),
        ({"output": {"fromat": "csv"}}, "unknown key 'fromat'"),
    ],
)
def test_mistakes_are_named(server, changes, message):
    assert message in server.failure({"select": ["id"]} | changes)


def test_an_alias_cannot_be_multiplied_without_bound(server):
    body = {"select": [{"value": "x" * 100000, "alias": "a"}]}
    assert "as SQL" in server.failure(body | {"filters": [{"column": "a", "eq": "b"}] * 1000})
