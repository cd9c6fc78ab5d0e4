"""Rows that are stored in the order asked for are not sorted, and all others are."""

import netCDF4
import numpy as np
import pytest
from harness import Server
from netcdf_files import var, write

LAT, LON = np.arange(90.0), np.arange(400.0)


def write_grid(path, days, chunks, lat=LAT):
    path.parent.mkdir(exist_ok=True)
    with netCDF4.Dataset(path, "w") as file:
        for name, values in {"time": days, "lat": lat, "lon": LON}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        v = file.createVariable("v", "i4", ("time", "lat", "lon"), chunksizes=chunks)
        v[:] = np.random.default_rng(days).integers(0, 99, v.shape)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("rows")
    for n in range(4):
        write_grid(root / f"tiles/{n}.nc", [n], (1, 40, 150))
        write_grid(root / f"shuffled/{n}.nc", [n * 3 % 4], None)
        write_grid(root / f"overlap/{n}.nc", [2 * n, 2 * n + 3], None)
        write_grid(root / f"flipped/{n}.nc", [9 - n], (1, 40, 150), LAT[::-1] if n else LAT)
    write_grid(root / "cube/0.nc", list(range(12)), (5, 40, 150))
    write_grid(root / "falling/0.nc", [5, 4, 3, 2], (2, 90, 50), LAT[::-1])
    write_grid(root / "unsorted/0.nc", [1, 2, 4, 3], None)
    time = np.arange(150_000.0)
    for name, times in {"series": time, "gap": np.where(time == 9, np.nan, time)}.items():
        write(root / f"{name}/0.nc", {"time": var("row", times), "v": var("row", time % 7)})
    with Server(root) as fast, Server(root, PHAROS_ENABLE_REDUCTIONS="false") as plain:
        yield fast, plain


def compare(servers, sql):
    fast, plain = (server.query(sql) for server in servers)
    assert fast.equals(plain), sql


@pytest.mark.parametrize(
    "folder", ["tiles", "shuffled", "overlap", "flipped", "cube", "falling", "unsorted"]
)
@pytest.mark.parametrize("where", ["true", "v > 9 AND lat > 3", "lon < 100 OR lon > 320"])
def test_grids(servers, folder, where):
    source = f"FROM '{folder}/*.nc' WHERE {where}"
    for order in ["time, lat, lon", "time DESC, lat DESC, lon", "time, lon, lat"]:
        compare(servers, f"SELECT v {source} ORDER BY {order}")
    # Rows whose keys are equal may come in any order.
    for order in ["time", "time DESC", "lat"]:
        fast, plain = (each.query(f"SELECT * {source} ORDER BY {order}") for each in servers)
        assert fast[order.split()[0]].equals(plain[order.split()[0]]), order


@pytest.mark.parametrize(
    "sql",
    [
        "FROM 'series/*' ORDER BY time",
        "FROM 'series/*' ORDER BY time DESC",
        "FROM 'gap/*' ORDER BY time NULLS FIRST",
        "SELECT v, time FROM 'series/*' ORDER BY 2",
        "SELECT v AS time, time AS t FROM 'series/*' ORDER BY time, t",
        "SELECT v AS time FROM 'series/*' s ORDER BY s.time",
        "SELECT time, v AS time FROM 'series/*' ORDER BY time, row",
        "SELECT DISTINCT v FROM 'series/*' ORDER BY v",
        "FROM (FROM 'series/*' ORDER BY v LIMIT 9000000) ORDER BY time",
        "SELECT v FROM 'series/*' WHERE time % 2 = 0 ORDER BY time",
    ],
)
def test_what_a_key_stands_for(servers, sql):
    compare(servers, sql)
