"""The scan joins grids on their coordinates, and gives what the engine's join does."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from harness import Server

LAT, LON = np.linspace(50, -50, 101), np.arange(400) / 2
DAYS = range(4)


def write(path, name, axes, chunks=None, calendar="standard", seed=0):
    path.parent.mkdir(exist_ok=True)
    with netCDF4.Dataset(path, "w") as file:
        file.title = path.stem
        for axis, values in axes.items():
            file.createDimension(axis, len(values))
            if axis != "member":
                file.createVariable(axis, "f4" if "single" in path.name else "f8", axis)[:] = values
        if "time" in axes:
            file["time"].setncatts({"units": "days since 2020-02-28", "calendar": calendar})
        cells = file.createVariable(name, "i2", tuple(axes), chunksizes=chunks, fill_value=9)
        cells[:] = np.random.default_rng([seed, *name.encode()]).integers(0, 50, cells.shape)
        cells.setncatts({"scale_factor": 0.5, "valid_range": [0, 99]})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("aligned")
    plane = {"lat": LAT, "lon": LON}
    whole = {"time": DAYS} | plane
    write(root / "u.nc", "u", whole, (1, 50, 150))
    write(root / "v.nc", "v", whole, (2, 30, 400))
    write(root / "mask.nc", "m", plane)
    write(root / "zones.nc", "m", {"lat": LAT})
    write(root / "ensemble.nc", "u", {"time": DAYS, "member": range(2)} | plane)
    write(root / "renamed.nc", "v", {"t": [7], "y": LAT, "x": LON})
    write(root / "u360.nc", "u", whole, calendar="360_day")
    write(root / "v360.nc", "v", whole, calendar="360_day")
    write(root / "later360.nc", "v", whole | {"time": [2, 3, 4]}, calendar="360_day")
    write(root / "sparse.nc", "v", whole | {"time": [0, 2]})
    corner = {"lat": LAT[:20], "lon": LON[:250]}
    write(root / "series.nc", "u", {"time": range(40)} | corner, (40, 5, 50))
    for day in range(40):
        write(root / f"days/{day}.nc", "v", {"time": [day]} | corner, seed=day)
    for day in DAYS:
        write(root / f"tiles/{day}.nc", "m", {"lat": LAT[3:], "lon": LON[day * 90 :][:70]})
        write(root / f"u/{day}.nc", "u", {"time": [day]} | plane, seed=day)
        write(root / f"v/{9 - day}.nc", "v", {"time": [day + 1]} | plane, seed=day)
        write(root / f"overlap/{day}.nc", "v", {"time": [day, day + 1]} | plane, seed=day)
        write(root / f"twice/{day}.nc", "v", {"time": [day // 2]} | plane, seed=day)
    write(root / "shifted.nc", "m", {"lat": LAT, "lon": LON + 1})
    write(root / "flipped.nc", "m", {"lat": LAT[::-1], "lon": LON})
    write(root / "turned.nc", "m", {"lon": LON, "lat": LAT})
    write(root / "single.nc", "m", plane)
    for name, lon in {"repeats": np.r_[0, LON[:-1]], "gap": np.r_[np.nan, LON[1:]]}.items():
        write(root / f"{name}.nc", "u", whole | {"lon": lon})
        write(root / f"{name}-mask.nc", "m", plane | {"lon": lon})
    return root


@pytest.fixture(scope="module")
def servers(root):
    with Server(root) as fast, Server(root, PHAROS_ENABLE_REDUCTIONS="false") as plain:
        for server in (fast, plain):
            server.query("CREATE EXTERNAL TABLE us STORED AS NC LOCATION 'u/*.nc'", server.admin)
        yield fast, plain


ALL = "USING (time, lat, lon)"
PLANE = "USING (lat, lon)"
UV = f"'u.nc' a JOIN 'v.nc' b {ALL}"
SUMS = "SELECT time, count(*), sum(u * {0} * lat), count({0} + lon) FROM {1} GROUP BY time"
SELECTED = "(SELECT time, lat, lon, u * 2 - lat AS u FROM us WHERE u > 3 AND lat IN (1, 2, 9))"
BY_ZONE = "SELECT sum(u * m) FROM 'u.nc' a, 'zones.nc' b WHERE a.lat = b.lat"
DAY_BY_DAY = """SELECT a.time, b.time, count(*), sum(a.u - b.u * b.lat) FROM us a JOIN us b
    ON a.lat = b.lat AND b.lon = a.lon AND {} GROUP BY ALL"""


@pytest.mark.parametrize(
    ("sql", "joins"),
    [
        (SUMS.format("v", UV), 1),
        (SUMS.format("v", f"'u.nc' u JOIN 'v.nc' v {ALL}"), 1),
        (SUMS.format("v", f"'u360.nc' JOIN 'v360.nc' {ALL}"), 1),
        (SUMS.format("v", f"us JOIN 'v/*.nc' {ALL}"), 1),
        (SUMS.format("v", f"us JOIN 'v/*.nc' {ALL} WHERE time = '2020-02-29' AND v > 3"), 1),
        (SUMS.format("m", f"'u.nc' JOIN 'mask.nc' {PLANE} WHERE m < 5 AND lon > 100"), 1),
        (SUMS.format("m", f"'mask.nc' JOIN 'u/*.nc' {PLANE}"), 1),
        (SUMS.format("m", f"'u/*.nc' LEFT JOIN 'mask.nc' {PLANE}"), 1),
        (SUMS.format("m", "'u.nc' JOIN 'zones.nc' USING (lat)"), 1),
        (SUMS.format("v", f"'v.nc' JOIN 'ensemble.nc' {ALL}"), 1),
        (SUMS.format("v", "'u.nc' JOIN 'renamed.nc' r ON r.x = lon AND lat = y"), 1),
        (SUMS.format("v * m", f"{UV} JOIN 'mask.nc' {PLANE}"), 2),
        (f"SELECT sum(a.u * b.u) FROM 'u.nc' a JOIN 'u.nc' b {ALL}", 1),
        (f"SELECT count(*) FROM {UV}", 1),
        (f"SELECT m, avg(u), max(u) FROM 'u.nc' JOIN 'mask.nc' {PLANE} GROUP BY m", 1),
        (f"SELECT lat, lon, avg(u) FROM us JOIN 'mask.nc' {PLANE} WHERE m = 1 GROUP BY ALL", 1),
        (f"""SELECT a.lat, b.lon, time, A.U, v, b.".title" FROM {UV} WHERE b.lat > 49""", 1),
        (f"SELECT a.u, b.v FROM {UV} ORDER BY u DESC, v, time, lat, lon LIMIT 3", 1),
        (f"WITH j AS (SELECT a.u, b.v FROM {UV}) SELECT sum(u * v) FROM j", 1),
        (f"SELECT k, sum(b.v) FROM {UV} JOIN range(3) t(k) ON a.u = k GROUP BY k", 1),
        (f"SELECT count(*) FROM {UV} WHERE u > (SELECT avg(u) FROM 'u.nc' WHERE lat < 0)", 1),
        (
            f"""SELECT DISTINCT filename FROM read_netcdf('v/*.nc', filename := true)
             JOIN 'mask.nc' {PLANE} WHERE m = 2""",
            1,
        ),
        (SUMS.format("m", f"'u.nc' JOIN 'single.nc' {PLANE}"), 1),
        (SUMS.format("m", f"'single.nc' JOIN 'u.nc' {PLANE}"), 1),
        (f"SELECT lat, a.lon, b.lon, m FROM 'single.nc' a JOIN us b {PLANE} WHERE u = 0", 1),
        (SUMS.format("v", "'u.nc' JOIN 'renamed.nc' ON round(x, 1) = lon AND lat = -(-y)"), 1),
        (SUMS.format("v", f"us JOIN 'overlap/*.nc' {ALL}"), 1),
        (SUMS.format("v", f"us JOIN 'v.nc' {ALL}"), 1),
        (SUMS.format("v", f"us LEFT JOIN 'v.nc' {ALL}"), 1),
        (SUMS.format("u", f"'v.nc' LEFT JOIN us {ALL}"), 1),
        (SUMS.format("v", f"'ensemble.nc' JOIN 'v/*.nc' {ALL}"), 1),
        (SUMS.format("v", f"'u360.nc' JOIN 'later360.nc' {ALL}"), 1),
        (SUMS.format("m", f"'u.nc' JOIN 'shifted.nc' {PLANE}"), 1),
        (SUMS.format("m", f"us JOIN 'tiles/*.nc' {PLANE}"), 1),
        (DAY_BY_DAY.format("a.time = b.time + INTERVAL 1 DAY").replace("us", "'u.nc'"), 1),
        (DAY_BY_DAY.format("a.time = b.time + INTERVAL 1 DAY"), 1),
        (DAY_BY_DAY.format("b.time::DATE + 2 = a.time") + " HAVING b.time > '2020-02-28'", 1),
        (DAY_BY_DAY.format("dayofyear(a.time) = dayofyear(b.time) - 1"), 1),
        (SUMS.format("m", f"'u.nc' JOIN (FROM 'mask.nc' WHERE m > 9) {PLANE}"), 1),
        (SUMS.format("v", "'u.nc' JOIN 'renamed.nc' ON x = lon AND y = lat AND u > v"), 1),
        (SUMS.format("v", "'u.nc', 'renamed.nc' WHERE x = lon AND u > 3 AND y = lat"), 1),
        (SUMS.format("v", "'u.nc' JOIN 'renamed.nc' ON x = lon AND y = lat WHERE u = v"), 1),
        (f"SELECT sum(u * v) FROM us a JOIN 'v.nc' b {PLANE} WHERE a.time = b.time", 1),
        (f"SELECT a.time, sum(v) FROM {UV} GROUP BY time", 1),
        (SUMS.format("m", f"{SELECTED} JOIN 'mask.nc' {PLANE}"), 1),
        (SUMS.format("m", f"{SELECTED} LEFT JOIN 'mask.nc' {PLANE}"), 1),
        (SUMS.format("m * v", f"{SELECTED} JOIN 'mask.nc' {PLANE} JOIN 'v.nc' {ALL}"), 2),
        (
            f"""WITH d AS {SELECTED}, e(t, y, x, w) AS (FROM d WHERE lon > 7)
            SELECT time, sum(u * w), count(*) FROM d, e
            WHERE t = time + INTERVAL 1 DAY AND y = lat AND x = lon GROUP BY ALL""",
            1,
        ),
        # The rest are left to the engine.
        (DAY_BY_DAY.format("month(a.time) = month(b.time)"), 0),
        (DAY_BY_DAY.format("nullif(day(a.time), 1) = nullif(day(b.time), 1)"), 0),
        (DAY_BY_DAY.format("epoch_ns(a.time) + day(a.time) % 2 = epoch_ns(b.time)"), 0),
        (DAY_BY_DAY.format("a.time = b.time + to_days((a.lat > 0)::INT)"), 0),
        (SUMS.format("v", f"us LEFT JOIN 'v/*.nc' {ALL}"), 0),
        (SUMS.format("v", f"'u.nc' LEFT JOIN 'overlap/*.nc' {ALL}"), 0),
        (SUMS.format("v", f"'u.nc' LEFT JOIN 'v/*.nc' {ALL}"), 0),
        (SUMS.format("v", f"'u.nc' JOIN 'sparse.nc' {ALL}"), 0),
        (SUMS.format("v", f"'series.nc' JOIN 'days/*.nc' {ALL}"), 0),
        (SUMS.format("v", f"us JOIN 'twice/*.nc' {ALL}"), 0),
        (f"SELECT sum(u * v) FROM 'u.nc' JOIN 'v.nc' {PLANE}", 0),
        (f"SELECT sum(u * v) FROM us JOIN 'v/*.nc' {PLANE}", 0),
        *(
            (SUMS.format("m", f"'u.nc' JOIN '{name}.nc' {PLANE}"), 0)
            for name in ["flipped", "turned"]
        ),
        (SUMS.format("m", f"'repeats.nc' JOIN 'repeats-mask.nc' {PLANE}"), 0),
        (SUMS.format("m", f"'gap.nc' JOIN 'gap-mask.nc' {PLANE}"), 0),
        (SUMS.format("m", f"'u.nc' LEFT JOIN (FROM 'mask.nc' WHERE m > 9) {PLANE}"), 0),
        (SUMS.format("m", f"'u.nc' JOIN (FROM 'mask.nc' LIMIT 99) {PLANE}"), 0),
        (SUMS.format("m", f"'u.nc' ANTI JOIN 'mask.nc' {PLANE}, (SELECT 1 AS m)"), 0),
        (SUMS.format("v", "'u.nc' LEFT JOIN 'renamed.nc' ON x = lon AND y = lat AND u > v"), 0),
        (SUMS.format("m", f"'u.nc' JOIN (FROM 'mask.nc' WHERE random() < 2) {PLANE}"), 0),
        (
            SUMS.format(
                "m", f"{SELECTED} JOIN (SELECT lat, 0 * random() m FROM 'zones.nc') USING (lat)"
            ),
            0,
        ),
        (BY_ZONE, 1),
        (f"{BY_ZONE} USING SAMPLE 100 PERCENT", 0),
        (f"SELECT * FROM {UV} WHERE lat = 0 AND lon < 1", 0),
        (f"""SELECT DISTINCT "v.valid_range" FROM {UV}""", 0),
        (f"SELECT count(*) FROM {UV} WHERE EXISTS (FROM range(9) WHERE range = a.u)", 0),
    ],
)
def test_the_scan_joins_as_the_engine_does(servers, sql, joins):
    found, expected = (server.query(sql) for server in servers)
    assert found.schema == expected.schema
    assert len(found) or "ANTI" in sql
    rows = [sorted(map(str, table.to_pylist())) for table in (found, expected)]
    assert rows[0] == rows[1]
    assert [kind for kind, _ in servers[0].rows(f"EXPLAIN {sql}")].count("join") == joins


def test_wind_speed_agrees_with_xarray(root, servers):
    sql = f"SELECT avg(sqrt(u * u + v * v)) FROM {UV} WHERE lat > 10 GROUP BY time ORDER BY time"
    with xr.open_dataset(root / "u.nc") as u, xr.open_dataset(root / "v.nc") as v:
        speed = np.hypot(u["u"], v["v"])
        expected = speed.where(speed.lat > 10).mean(["lat", "lon"])
    np.testing.assert_allclose(np.ravel(servers[0].rows(sql)), expected)


def test_a_damaged_side_is_named(root, servers):
    write(root / "cut.nc", "v", {"time": DAYS, "lat": LAT, "lon": LON})
    with netCDF4.Dataset(root / "cut.nc", "a") as file:
        file.createVariable("w", "i4", file["v"].dimensions, fletcher32=True)[:] = 0x01020304
    stored = (root / "cut.nc").read_bytes()
    (root / "cut.nc").write_bytes(stored.replace(b"\4\3\2\1" * 9, b"damage" * 6, 1))
    message = servers[0].failure(f"SELECT sum(u * w) FROM 'u.nc' JOIN 'cut.nc' {ALL}")
    assert "cut.nc: variable w: " in message
    assert "checksum" in message
