"""Final groups are ordered without the engine, and must come as it would give them."""

import numpy as np
import pytest
import xarray as xr
from harness import Server


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("ordered"), np.random.default_rng(1)
    lat = np.r_[np.linspace(40, -40, 37), np.nan, -999]
    axes = {"lat": ("lat", lat, {"missing_value": -999.0}), "lon": np.arange(-90.0, 90)}
    for day, name in zip([3, 0, 2, 1], ["é", "Z", "a", None], strict=True):
        cells = random.integers(0, 99, (1, 39, 180)).astype("f4")
        cells[cells < 30] = np.nan
        time = {"time": ("time", [day], {"units": "days since 2020-01-30"})}
        grid = xr.Dataset({"v": (("time", "lat", "lon"), cells)}, axes | time)
        grid.attrs = {"ship": name} if name else {}
        encoding = {"v": {"chunksizes": (1, 10, 50)}, "lat": {"_FillValue": None}}
        grid.to_netcdf(root / f"{3 - day % 2}-{day}.nc", encoding=encoding)
    with Server(root) as fast, Server(root, PHAROS_ENABLE_REDUCTIONS="false") as plain:
        yield fast, plain


WAYS = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]


@pytest.mark.parametrize(
    ("items", "rest"),
    [
        ("time, max(v)", "GROUP BY 1 ORDER BY 1 {}"),
        ("max(v)", "GROUP BY lat ORDER BY lat {}"),
        ("count(*), lon", "WHERE v > 97 GROUP BY lon ORDER BY LON {}"),
        ("lat, lon, max(v)", "GROUP BY ALL ORDER BY lat {}, lon"),
        ("lat, lon, max(v)", "WHERE v > 90 GROUP BY ALL ORDER BY lat, lon {}"),
        ("lat, lon, max(v)", "GROUP BY ALL ORDER BY lon {}, lat"),
        ("time, lat, count(v)", "GROUP BY ALL ORDER BY ALL {}"),
        ("count(v), time", "GROUP BY ALL ORDER BY ALL {}"),
        ("month(time), count(v)", "GROUP BY time ORDER BY ALL {}"),
        ("time, lat, count(v)", "GROUP BY ALL ORDER BY COLUMNS('^lat$') {}, time"),
        ('".ship", min(v)', 'GROUP BY ALL ORDER BY ".ship" {}'),
        ('".ship" COLLATE nocase AS s, min(v)', "GROUP BY ALL ORDER BY s {}"),
        ("max(v)", "GROUP BY -day(time) ORDER BY -day(time) {}"),
        ("-day(time) AS time, max(v)", "GROUP BY time ORDER BY time {}"),
        ("count(v) AS time", "GROUP BY time ORDER BY time {}"),
        ("time AS a, -day(time) AS a, max(v)", "GROUP BY time ORDER BY a {}"),
        ("floor(v / 10) AS bin, count(*)", "GROUP BY bin ORDER BY bin {}"),
        ("time, count(v)", "GROUP BY 1 ORDER BY 2 {}, 1"),
        ("time, count(v)", "GROUP BY 1 ORDER BY 1 {} LIMIT 2"),
        ("time, count(v)", "WHERE v > 200 GROUP BY 1 ORDER BY 1 {}"),
        ("count(*), max(v)", "WHERE v > 200 ORDER BY 1 {}"),
        ("5, count(*), max(v), upper('a')", "WHERE v > 50"),
    ],
)
def test_the_order_is_the_engines(servers, items, rest):
    for way in WAYS:
        sql = f"SELECT {items} FROM '*.nc' {rest.format(way)}"
        fast, plain = (server.query(sql) for server in servers)
        assert fast.schema == plain.schema
        assert str([c.to_pylist() for c in fast]) == str([c.to_pylist() for c in plain]), sql
