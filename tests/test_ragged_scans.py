"""Filters and groups on the casts or stations of large ragged arrays, held to pandas."""

import numpy as np
import pandas as pd
import pytest
from harness import failure, query, rows, scan_figures
from netcdf_files import var, write

RANDOM = np.random.default_rng(11)
CASTS, SHIPS, MISSING = 12_000, 7, -9
LEVELS = RANDOM.integers(0, 60, CASTS) * (RANDOM.random(CASTS) < 0.9)
CAST_OF_ROW = np.repeat(np.arange(CASTS), LEVELS)
LAT = np.sort(RANDOM.uniform(-80, 80, CASTS))
LAT[RANDOM.random(CASTS) < 0.02] = np.nan
SHIP = RANDOM.integers(0, SHIPS, CASTS)
NAMES = np.array([f"research vessel number {n}" for n in range(SHIPS)])
# Only casts without rows have a code that is no number.
CODE = np.where(LEVELS, (np.arange(CASTS) % 5).astype(str), "none")
TEMP = RANDOM.normal(10, 4, CAST_OF_ROW.size)
TEMP[RANDOM.random(TEMP.size) < 0.1] = np.nan
DEPTH = RANDOM.permutation(TEMP.size).astype(np.int32)
SHUFFLED = RANDOM.permutation(TEMP.size)
INDEX = np.where(RANDOM.random(TEMP.size) < 0.01, MISSING, CAST_OF_ROW[SHUFFLED])

OWN = pd.DataFrame({"id": np.arange(CASTS), "lat": LAT, "code": CODE, "name": NAMES[SHIP]})
IN_ORDER = OWN.iloc[CAST_OF_ROW].assign(temp=TEMP, depth=DEPTH)
SCATTERED = OWN.reindex(INDEX).assign(temp=TEMP[SHUFFLED], depth=DEPTH[SHUFFLED])
SOURCES = {
    "contiguous.nc": IN_ORDER,
    "indexed.nc": SCATTERED,
    "*.nc": pd.concat([IN_ORDER, SCATTERED]),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ragged")
    casts = {
        "id": var("cast", OWN.id, cf_role="profile_id"),
        "lat": var("cast", LAT),
        "code": var("cast", CODE),
        "ship_of": var("cast", SHIP, instance_dimension="ship"),
        "name": var("ship", NAMES),
    }
    links = {
        "contiguous.nc": var("cast", LEVELS, sample_dimension="row"),
        "indexed.nc": var("row", INDEX, instance_dimension="cast", _FillValue=MISSING),
    }
    for name, link in links.items():
        cells = {column: var("row", SOURCES[name][column]) for column in ("temp", "depth")}
        write(root / name, casts | cells | {"link": link}, featureType="trajectoryProfile")
    return root


def figures(root, sql, **settings):
    return scan_figures(rows(root, f"EXPLAIN ANALYZE {sql}", **settings))


FILTERS = {
    "true": lambda f: np.ones(len(f), bool),
    "lat > 70 OR lat IS NULL": lambda f: ~(f.lat <= 70),
    "id % 100 = 7 AND temp > 9": lambda f: (f.id % 100 == 7) & (f.temp > 9),
    "name LIKE '%3' AND lat * lat < 400": lambda f: (f.name == NAMES[3]) & (f.lat.abs() < 20),
    "code::INT = 2": lambda f: f.code == "2",
}
KEYS = {
    "id": lambda f: f.id,
    "name": lambda f: f.name,
    "floor(lat / 5)": lambda f: f.lat // 5,
    "code::INT": lambda f: f.code.astype(float),
}
MEASURES = {
    "count(*)": lambda g: g.size(),
    "count(temp)": lambda g: g.temp.count(),
    "avg(temp)": lambda g: g.temp.mean(),
    "min(temp)": lambda g: g.temp.min(),
    "stddev(temp)": lambda g: g.temp.std(),
    "sum(depth)::BIGINT": lambda g: g.depth.sum(),
    "max(depth)": lambda g: g.depth.max(),
    "arg_max(depth::DOUBLE * 2, depth)": lambda g: g.depth.max() * 2,
    "covar_pop(temp, temp * 2)": lambda g: g.temp.var(ddof=0) * 2,
}


def assert_groups(root, source, condition, key, measures):
    frame = SOURCES[source].reset_index(drop=True)
    frame = frame[FILTERS[condition](frame)]
    groups = frame.groupby(KEYS[key](frame), dropna=False)
    sql = f"SELECT {', '.join(measures)} FROM '{source}' WHERE {condition} GROUP BY {key}"
    table = query(root, f"{sql} ORDER BY {key} NULLS LAST")
    for column, expected in zip(table.columns, measures.values(), strict=True):
        np.testing.assert_allclose(column.to_numpy().astype(float), expected(groups), 1e-9, 1e-9)
    return figures(root, sql)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("condition", FILTERS)
@pytest.mark.parametrize("source", SOURCES)
def test_groups(root, source, condition, key):
    assert assert_groups(root, source, condition, key, MEASURES)["reduced"] == "true"


@pytest.mark.parametrize("source", SOURCES)
def test_medians(root, source):
    medians = {"median(temp)": lambda g: g.temp.median()}
    seen = assert_groups(root, source, "true", "floor(lat / 5)", medians)
    assert source != "contiguous.nc" or seen["reduced"] == "true"


@pytest.mark.parametrize("condition", FILTERS)
@pytest.mark.parametrize("source", ["contiguous.nc", "indexed.nc"])
def test_rows(root, source, condition):
    found = query(root, f"SELECT depth FROM '{source}' WHERE {condition}")["depth"]
    frame = SOURCES[source]
    np.testing.assert_array_equal(found, frame.depth[FILTERS[condition](frame)])


def test_bins_within_an_expression_of_casts(root):
    sql = "SELECT floor(lat / 40), floor(temp / 5), count(*) FROM 'contiguous.nc' WHERE id % 2 = 0"
    sql += " AND lat IS NOT NULL GROUP BY ALL ORDER BY ALL"
    frame = IN_ORDER[(IN_ORDER.id % 2 == 0) & IN_ORDER.lat.notna()]
    expected = frame.groupby([frame.lat // 40, frame.temp // 5], dropna=False).size()
    np.testing.assert_array_equal(query(root, sql).columns[-1], expected)
    assert figures(root, sql)["reduced"] == "true"


@pytest.mark.parametrize("source", SOURCES)
def test_weights_of_casts(root, source):
    frame = SOURCES[source].dropna(subset=["temp", "lat"])
    [(mean,)] = rows(root, f"SELECT weighted_avg(temp, cos(radians(lat))) FROM '{source}'")
    assert mean == pytest.approx(np.average(frame.temp, weights=np.cos(np.radians(frame.lat))))


@pytest.mark.parametrize("source", SOURCES)
def test_an_expression_that_fails_for_a_row_fails_the_query(root, source):
    assert "vessel" in failure(root, f"SELECT count(temp) FROM '{source}' WHERE name::INT = 1")


def test_a_long_index_names_its_first_misfit(tmp_path):
    index = np.zeros(1_500_000, np.int32)
    index[[600_000, 1_400_000]] = 2
    variables = {
        "id": var("cast", [5, 6]),
        "of": var("row", index, instance_dimension="cast"),
        "temp": var("row", np.zeros(index.size, np.int8)),
    }
    write(tmp_path / "f.nc", variables)
    sql = "SELECT id, sum(temp) FROM 'f.nc' GROUP BY id"
    assert "cell 600000 holds the index 2" in failure(tmp_path, sql)
