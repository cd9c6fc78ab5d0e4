"""Grids with 2-D coordinates, areas and masks, as ocean models have, held to pandas."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
from harness import query, rows, scan_figures

RANDOM = np.random.default_rng(13)
SHAPE = FILES, LEVELS, HEIGHT, WIDTH = 2, 3, 300, 520
Y, X = np.mgrid[:HEIGHT, :WIDTH]
MAPS = {
    "lat": Y / 2 - 75 + 3 * np.sin(X / 40),
    "lon": X / 2 + np.sin(Y / 30),
    "area": np.where(RANDOM.random(Y.shape) < 0.05, np.nan, RANDOM.uniform(1, 2, Y.shape)),
    "small_area": RANDOM.uniform(1, 2, Y.shape).astype(np.float32),
    "basin": (X // 150 + Y // 100).astype(np.int8),
    "noise": RANDOM.integers(0, 9, Y.shape).astype(np.int16),
}
TEMP = RANDOM.normal(10, 4, SHAPE).astype(np.float32)
TEMP[RANDOM.random(SHAPE) < 0.1] = TEMP[:, 2, :140] = np.nan
CELLS = pd.DataFrame(
    {name: np.broadcast_to(cells, SHAPE).ravel() for name, cells in MAPS.items()}
    | {"depth": np.indices(SHAPE)[1].ravel(), "temp": TEMP.ravel().astype(float)}
)
# The second file lies further north, so nothing of the first may stand in for it.
CELLS.loc[len(CELLS) // 2 :, "lat"] += 1.5


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("curvilinear")
    for number in range(FILES):
        with netCDF4.Dataset(root / f"{number}.nc", "w") as file:
            for name, length in zip(["depth", "y", "x"], SHAPE[1:], strict=True):
                file.createDimension(name, length)
            file.createVariable("depth", "i4", ["depth"])[:] = range(LEVELS)
            for name, cells in (MAPS | {"lat": MAPS["lat"] + 1.5 * number}).items():
                file.createVariable(name, cells.dtype, ["y", "x"])[:] = cells
            axes = ["depth", "y", "x"]
            file.createVariable("temp", "f4", axes, chunksizes=(1, 280, 260))[:] = TEMP[number]
    return root


def weighted(weight):
    def mean(f, keys):
        weights = weight(f).where(f.temp.notna())
        products = (f.temp * weights).groupby(keys).sum(min_count=1)
        return products / weights.groupby(keys).sum()

    return mean


MEASURES = {
    "count(*)": lambda f, keys: f.groupby(keys).size(),
    "avg(temp)": lambda f, keys: f.temp.groupby(keys).mean(),
    "max(temp)": lambda f, keys: f.temp.groupby(keys).max(),
    "var_pop(temp)": lambda f, keys: f.temp.groupby(keys).var(ddof=0),
    "weighted_avg(temp, area)": weighted(lambda f: f.area),
    "weighted_avg(temp, small_area)": weighted(lambda f: f.small_area.astype(float)),
    "weighted_avg(temp, cos(radians(lat)))": weighted(lambda f: np.cos(np.radians(f.lat))),
    "sum(temp * area)": lambda f, keys: (f.temp * f.area).groupby(keys).sum(min_count=1),
    "avg(temp) FILTER (lat > 0)": lambda f, keys: f.temp.where(f.lat > 0).groupby(keys).mean(),
}
KEYS = {
    "depth": lambda f: [f.depth],
    "floor(lat)": lambda f: [f.lat // 1],
    "basin, depth": lambda f: [f.basin, f.depth],
    "noise": lambda f: [f.noise],
    "floor(lat / 2), floor(lon / 2)": lambda f: [f.lat // 2, f.lon // 2],
    "lat, lon": lambda f: [f.lat, f.lon],
}
FILTERS = {
    "true": lambda f: f,
    "lon > 20 AND sin(lat) < 0.9": lambda f: f[(f.lon > 20) & (np.sin(f.lat) < 0.9)],
    "temp > 9 AND (depth > 0 OR lat > 0)": lambda f: f[
        (f.temp > 9) & (f.depth.gt(0) | f.lat.gt(0))
    ],
}


def assert_groups(root, condition, keys, **settings):
    frame = FILTERS[condition](CELLS)
    sql = f"SELECT {', '.join(MEASURES)} FROM '*.nc' WHERE {condition} GROUP BY {keys}"
    table = query(root, f"{sql} ORDER BY {keys}", **settings)
    for column, (name, expected) in zip(table.columns, MEASURES.items(), strict=True):
        np.testing.assert_allclose(
            column, expected(frame, KEYS[keys](frame)), 1e-6, 1e-6, True, name
        )
    return scan_figures(rows(root, f"EXPLAIN ANALYZE {sql}", **settings))


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("condition", FILTERS)
def test_groups(root, condition, keys):
    figures = assert_groups(root, condition, keys)
    assert figures["reduced"] == "true"
    assert keys != "depth" or figures["rows"] == LEVELS


def test_groups_that_outgrow_their_memory(root):
    figures = assert_groups(
        root, "true", "floor(lat / 2), floor(lon / 2)", BEACON_VM_MEMORY_SIZE="128"
    )
    assert figures["reduced"] == "true"


def test_rows(root):
    table = query(root, "SELECT lat, area, temp FROM '*.nc' WHERE sin(lon) > 0.99 ORDER BY ALL")
    expected = CELLS[np.sin(CELLS.lon) > 0.99].sort_values(["lat", "area", "temp"])
    for name in table.column_names:
        np.testing.assert_array_equal(table[name], expected[name])


def test_a_weight_may_be_as_large_as_the_grid(root):
    sql = "SELECT weighted_avg(area, temp) FROM '*.nc'"
    known = CELLS.dropna()
    assert rows(root, sql) == [(pytest.approx(np.average(known.area, weights=known.temp)),)]
    assert scan_figures(rows(root, f"EXPLAIN ANALYZE {sql}"))["reduced"] == "true"
