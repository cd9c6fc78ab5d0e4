"""However a statement is spelled, files give what a table of their rows gives.

PHAROS_TEST_SEED and PHAROS_TEST_QUERIES work as in test_equivalence.py. With other values, a rare
statement is reported because it leaves ties open that the tables happen to break alike.
"""

import random

import numpy as np
import pyarrow as pa
import pytest
from harness import Server
from netcdf_files import var, write
from random_syntax import SETTLED, statement
from test_equivalence import QUERIES, SEED, attempt

DAYS, LATS, LONS = 3, 180, 190  # enough rows for each shortcut
GRID = "read_netcdf('*.nc')"
TABLES = {
    "stored": "time, lat DESC, lon",
    "backwards": "time DESC, lat, lon DESC",
    "shuffled": "hash(time, lat, lon)",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Cells are whole numbers, so that sums are exact in any order, and all differ."""
    root = tmp_path_factory.mktemp("syntax")
    cells = np.random.default_rng(3).permutation(DAYS * LATS * LONS).reshape(DAYS, LATS, LONS) * 1.0
    cells[:, 5, :3] = cells[1, 20:23, 7] = np.nan
    for day in range(DAYS):
        variables = {
            "time": var("time", [day], units="days since 2020-01-01"),
            "lat": var("lat", np.arange(LATS)[::-1] * 1.0),
            "lon": var("lon", np.arange(LONS) * 1.0),
            "v": var("time lat lon", cells[day : day + 1]),
        }
        write(root / f"{day}.nc", variables)
    with Server(root) as running:
        for name, order in TABLES.items():
            running.query(f"CREATE TABLE {name} AS FROM {GRID} ORDER BY {order}", running.admin)
        yield running


def comparable(table, is_ordered):
    """Each row as text, so that NULLs, NaNs and nested values compare."""
    frame = table.rename_columns([str(n) for n in range(table.num_columns)])
    texts = [
        pa.array(map(str, column.to_pylist()), pa.string())
        if pa.types.is_nested(column.type)
        else column
        for column in frame.columns
    ]
    frame = pa.table(texts, frame.column_names)
    return frame if is_ordered else frame.sort_by([(n, "ascending") for n in frame.column_names])


def difference(server, sql):
    """Tables in three orders show how much of the answer is settled."""
    wanted = attempt(server, sql.format(source="stored"))
    found = attempt(server, sql.format(source=GRID))
    if isinstance(wanted, str):
        is_refused = "Binder Error" in wanted or "Parser Error" in wanted
        return f"should fail: {wanted}" if is_refused and not isinstance(found, str) else None
    if isinstance(found, str):
        return f"fails: {found}"
    if found.schema.types != wanted.schema.types:
        return f"has the types {found.schema.types} instead of {wanted.schema.types}"
    for is_ordered in [True, False] if sql.endswith(SETTLED) else [False]:
        actual, expected = comparable(found, is_ordered), comparable(wanted, is_ordered)
        if actual.equals(expected):
            return None
        others = (attempt(server, sql.format(source=name)) for name in ("backwards", "shuffled"))
        if all(
            not isinstance(t, str) and comparable(t, is_ordered).equals(expected) for t in others
        ):
            return f"has {actual}\ninstead of {expected}"
    return None


@pytest.mark.parametrize(
    "ending", ["ALL LIMIT 3", "ALL DESC", "* LIMIT 3", "#2, #1, #3", "COLUMNS(*) LIMIT 3"]
)
def test_a_star_that_is_ordered_by_position(server, ending):
    assert difference(server, f"FROM {{source}} ORDER BY {ending} {SETTLED}") is None


@pytest.mark.parametrize("rule", ["rows", "groups", "windows", "joins", "statement"])
def test_random_spellings(server, rule):
    chooser = random.Random(f"{SEED} {rule}")
    statements = [statement(chooser, rule) for _ in range(QUERIES)]
    found = {sql: difference(server, sql) for sql in statements}
    assert not {sql: problem for sql, problem in found.items() if problem}
    answers = [attempt(server, f"DESCRIBE {sql}".format(source="stored")) for sql in statements]
    assert sum(not isinstance(answer, str) for answer in answers) >= QUERIES / 5
