"""Gridding of points that come in no order, held to pandas."""

import numpy as np
import pandas as pd
import pytest
from harness import query, rows, scan_figures
from netcdf_files import var, write

RANDOM = np.random.default_rng(23)
ROWS = 300_000


def with_gaps(values):
    return np.where(RANDOM.random(ROWS) < 0.05, np.nan, values).astype("f4")


POINTS = pd.DataFrame(
    {
        "lat": with_gaps(RANDOM.uniform(-40, 40, ROWS)),
        "lon": with_gaps(RANDOM.uniform(-70, 90, ROWS)),
        "v": with_gaps(RANDOM.normal(size=ROWS)),
        "n": RANDOM.integers(-3000, 3000, ROWS).astype("i2"),
        "ship": np.repeat(["a ship with a long name", "another ship altogether"], ROWS // 2),
    }
)
# At first the points follow a track, whose bins need no tiles.
TRACKED = POINTS.assign(lat=np.where(POINTS.index < ROWS // 2, 1, POINTS.lat).astype("f4"))
TRACKED.loc[: ROWS // 2 - 1, "lon"] = np.float32(2)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scattered")
    for folder, frame in {"points": POINTS, "tracked": TRACKED}.items():
        for number, (ship, part) in enumerate(frame.groupby("ship")):
            variables = {name: var("row", part[name]) for name in ("lat", "lon", "v", "n")}
            write(root / folder / f"{number}.nc", variables, ship=ship)
    return root


KEYS = {
    "floor(lat), floor(lon)": lambda f: [np.floor(f.lat), np.floor(f.lon)],
    "floor(lat / 2) * 2 + 1, ceil(lon) / 4 - 0.5": lambda f: [
        np.floor(f.lat / 2) * 2 + 1,
        np.ceil(f.lon) / 4 - 0.5,
    ],
    '".ship", floor(lon), floor(lat / 4)': lambda f: [f.ship, np.floor(f.lon), np.floor(f.lat / 4)],
    "n": lambda f: [f.n],
    "abs(floor(lat)), floor(lon)": lambda f: [abs(np.floor(f.lat)), np.floor(f.lon)],
}


@pytest.mark.parametrize("folder", ["points", "tracked"])
@pytest.mark.parametrize("keys", KEYS)
def test_statistics_of_each_bin(root, folder, keys):
    frame = POINTS if folder == "points" else TRACKED
    frame = frame[frame.n != 7].astype({"v": float})
    groups = frame.groupby(KEYS[keys](frame), dropna=False)
    wanted = groups.agg(
        rows=("v", "size"), mean=("v", "mean"), spread=("v", "std"), most=("n", "max")
    )
    values = "count(*), avg(v), stddev(v), max(n)"
    sql = f"SELECT {keys}, {values} FROM '{folder}/*.nc' WHERE n <> 7 GROUP BY ALL ORDER BY ALL"
    assert scan_figures(rows(root, f"EXPLAIN ANALYZE {sql}"))["reduced"] == "true"
    found = query(root, sql).to_pandas()
    for position in range(wanted.index.nlevels):
        np.testing.assert_array_equal(
            found.iloc[:, position], wanted.index.get_level_values(position)
        )
    np.testing.assert_allclose(found.iloc[:, -4:], wanted, 1e-9, 1e-12)


@pytest.mark.parametrize("key", ["round(v, 3) + 100000", "floor(lon) + 1e8::FLOAT"])
def test_bins_that_an_offset_runs_together_are_one_group(root, key):
    sql = f"SELECT {key}, count(*) FROM 'points/*.nc' GROUP BY ALL ORDER BY ALL"
    assert rows(root, sql) == rows(root, sql, PHAROS_ENABLE_REDUCTIONS="false")


def test_a_grid_with_more_cells_than_points_is_left_to_the_engine(root):
    sql = "SELECT floor(lat * 20), floor(lon * 20), count(*) FROM 'points/*.nc' GROUP BY ALL"
    assert scan_figures(rows(root, f"EXPLAIN ANALYZE {sql}"))["reduced"] == "false"
    assert sum(count for *_, count in rows(root, sql)) == ROWS
