"""SUMMARIZE of array files, which the scan works out alone, held to pandas and to the engine."""

import numpy as np
import pandas as pd
import pytest
from harness import Server, query, rows
from netcdf_files import var, write

RANDOM = np.random.default_rng(5)
ROWS = 200_000
COLUMNS = {
    "tiny": RANDOM.integers(-128, 128, ROWS).astype("i1"),
    "short": RANDOM.integers(0, 65_000, ROWS).astype("u2"),
    "runs": np.repeat(np.arange(-100, 100, dtype="i4"), ROWS // 200),
    "crowded": RANDOM.integers(-(2**22), 2**22, ROWS).astype("i4"),
    "unsigned": (RANDOM.integers(-(2**22), 2**22, ROWS) + 2**31).astype("u4"),
    "near_one": (RANDOM.uniform(1, 2, ROWS) * RANDOM.choice([-1, 1], ROWS)).astype("f4"),
    "long": RANDOM.integers(-(2**62), 2**62, ROWS),
    "single": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.normal(size=ROWS)).astype("f4"),
    "zeros": RANDOM.choice([0.0, -0.0, 1e-300], ROWS),
    "name": RANDOM.choice(["é", "a", "a long name of a ship", "a long name of a float"], ROWS),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("summaries")
    for number, half in enumerate([slice(ROWS // 2), slice(ROWS // 2, None)]):
        variables = {name: var("row", cells[half]) for name, cells in COLUMNS.items()}
        write(root / f"half{number}.nc", variables, corners=[1, 2 + number], kind_of=[3, 4])
    odd = {"huge": np.array([1, 2**64 - 9], "u8"), "wild": [np.inf, 1], "vast": [1e200, 1e200]}
    for name, cells in odd.items():
        write(root / f"{name}.nc", {"v": var("row", cells)})
    return root


def assert_as_the_engine(root, subject, **settings):
    ours = query(root, f"SUMMARIZE {subject}", **settings)
    theirs = query(root, f"SUMMARIZE {subject}", PHAROS_ENABLE_REDUCTIONS="false")
    assert ours.schema.equals(theirs.schema)
    for got, wanted in zip(ours.to_pylist(), theirs.to_pylist(), strict=True):
        assert got == pytest.approx(wanted, rel=1e-9, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("where", ["true", "tiny > 100", "runs = 7", "runs > 1000"])
def test_each_type_against_pandas(root, where):
    frame = pd.DataFrame(COLUMNS)
    frame = frame if where == "true" else frame.query(where.replace("=", "=="))
    sql = f"SUMMARIZE SELECT {', '.join(COLUMNS)} FROM 'half*.nc' WHERE {where}"
    summary = query(root, sql).to_pylist()
    assert [row["column_name"] for row in summary] == list(COLUMNS)
    for row in summary:
        cells = frame[row["column_name"]].dropna()
        assert (row["count"], row["distinct"]) == (len(cells), cells.nunique())
        if cells.empty:
            assert row["min"] is row["avg"] is row["null_percentage"] is None
            continue
        assert row["null_percentage"] == pytest.approx(100 - 100 * len(cells) / len(frame))
        if row["column_name"] == "name":
            assert (row["min"], row["max"]) == (cells.min(), cells.max())
            continue
        assert list(map(cells.dtype.type, (row["min"], row["max"]))) == [cells.min(), cells.max()]
        reals = cells.astype(float)
        assert (row["avg"], row["std"]) == pytest.approx((reals.mean(), reals.std()))


@pytest.mark.parametrize(
    "subject", ["SELECT * EXCLUDE zeros FROM 'half*.nc'", "'huge.nc'", "'wild.nc'", "'vast.nc'"]
)
def test_lists_and_extreme_numbers(root, subject):
    assert_as_the_engine(root, subject)


def test_too_many_values_are_left_to_the_engine(tmp_path):
    write(tmp_path / "f.nc", {"v": var("row", RANDOM.random(1_200_000))})
    assert_as_the_engine(tmp_path, "'f.nc'", BEACON_VM_MEMORY_SIZE=100)


def test_a_coordinate_is_read_once_however_many_rows_it_has(tmp_path):
    write(tmp_path / "f.nc", {name: var(name, np.arange(10_000)) for name in "xyz"})
    source = "read_netcdf('f.nc', ['x', 'y', 'z'])"
    sql = f'SELECT "distinct", avg, count FROM (SUMMARIZE FROM {source} WHERE x < 10)'
    assert rows(tmp_path, sql) == [(10, 4.5, 10**9), *[(10_000, 4999.5, 10**9)] * 2]


def test_a_view_of_a_summary_follows_its_files(tmp_path):
    write(tmp_path / "a.nc", {"v": var("row", [1, 2])})
    with Server(tmp_path) as server:
        server.query("CREATE VIEW seen AS FROM (SUMMARIZE SELECT v FROM '*.nc')", server.admin)
        assert server.rows("SELECT max FROM seen") == [("2",)]
        write(tmp_path / "b.nc", {"v": var("row", [3])})
        assert server.rows("SELECT max FROM seen") == [("3",)]
