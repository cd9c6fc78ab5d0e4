"""Subqueries and ORDER BY ... LIMIT prune by values of the data, and never change an answer."""

import netCDF4
import numpy as np
import pytest
from harness import Server, scan_figures

DAYS, SIDE = 8, 260
GRIDS = "'day*.nc'"
LAST = f"(SELECT max(time) FROM {GRIDS})"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("bounds")
    for day in range(DAYS):
        with netCDF4.Dataset(root / f"day{day}.nc", "w") as file:
            for name, cells in {"time": [day], "y": range(SIDE), "x": range(SIDE)}.items():
                file.createDimension(name, len(cells))
                file.createVariable(name, "f4", name)[:] = np.array(cells) / (1 + 9 * (name == "x"))
            file["time"].units = "days since 2020-01-01"
            if day != 2:
                file.run = f"o'clock {day}"
            cells = file.createVariable("v", "i4", ("time", "y", "x"), chunksizes=(1, SIDE, SIDE))
            cells[:] = np.arange(SIDE * SIDE).reshape(1, SIDE, SIDE) * DAYS + day
    (root / "other.csv").write_text("t\n2020-01-02\n")
    with Server(root) as pruning, Server(root, PHAROS_ENABLE_PRUNING="false") as plain:
        yield pruning, plain


def check(servers, sql, chunks):
    pruning, plain = servers
    assert pruning.query(sql) == plain.query(sql)
    assert scan_figures(pruning.rows(f"EXPLAIN ANALYZE {sql}"))["chunks_read"] == chunks


@pytest.mark.parametrize(
    ("condition", "chunks"),
    [
        (f"time = {LAST}", 1),
        (f"time > {LAST} - INTERVAL 3 DAY AND x = (SELECT max(x) FROM {GRIDS})", 3),
        (f'".run" = (SELECT min(".run") FROM {GRIDS})', 1),
        ("time = (SELECT t FROM 'other.csv')", 1),
        (f"time IN (SELECT time FROM {GRIDS} GROUP BY 1 ORDER BY 1 LIMIT 2)", 2),
        ("time NOT IN (SELECT t FROM 'other.csv')", DAYS - 1),
        ("time NOT IN (SELECT t FROM 'other.csv' UNION SELECT NULL) OR day(time) = 1", 1),
        ("time NOT IN (SELECT t FROM 'other.csv' WHERE false)", DAYS),
        ("time = (SELECT t FROM 'other.csv' WHERE false) OR day(time) = 1", 1),
        ("y IN (SELECT value FROM range(-300, 3))", DAYS),
        ("time = (SELECT t FROM 'other.csv' WHERE day(t) = day(time))", DAYS),
        ("CASE WHEN y < 0 THEN (SELECT 1 FROM range(1)) = 1 ELSE true END", DAYS),
    ],
)
def test_a_subquery_prunes_by_its_value(servers, condition, chunks):
    check(servers, f"SELECT count(*), sum(v) FROM {GRIDS} WHERE {condition}", chunks)


def test_a_subquery_fails_as_it_would_by_itself(servers):
    sql = f"SELECT sum(v) FROM {GRIDS} WHERE y = (SELECT value FROM range(2))"
    assert "More than one row" in servers[0].failure(sql)


def test_a_cte_is_never_taken_for_a_file_or_a_system_view(servers):
    for name, column in ("other.csv", "t"), ("pg_settings", "name"):
        sql = f"""WITH "{name}" AS (SELECT 3 AS {column}) SELECT count(v) FROM {GRIDS}
            WHERE y = 100 * (SELECT count({column}) + max(length({column}::VARCHAR))
            FROM "{name}")"""
        assert servers[0].rows(sql) == [(DAYS * SIDE,)]


@pytest.mark.parametrize(
    ("query", "chunks"),
    [
        ("FROM {} ORDER BY time DESC, v LIMIT 3", 1),
        (f"SELECT v FROM {{}} ORDER BY time, v LIMIT 3 OFFSET {SIDE * SIDE - 2}", 2),
        ("SELECT time, v FROM {} WHERE y = 1 AND x < 0.15 ORDER BY time DESC, v LIMIT 5", 3),
        ('SELECT v FROM {} ORDER BY ".run" DESC, v LIMIT 3', 2),
        ('SELECT v FROM {} ORDER BY ".run", v LIMIT 3', 2),
        ("SELECT v FROM {} WHERE y = 1 AND x = 1 ORDER BY time LIMIT 9", DAYS),
        ("SELECT v, -y AS time FROM {} ORDER BY time, v LIMIT 3", DAYS),
        ("SELECT * REPLACE (-y AS time) FROM {} ORDER BY time, v LIMIT 3", DAYS),
        ("SELECT v, rank() OVER (ORDER BY -v) FROM {} ORDER BY time, v LIMIT 3", DAYS),
        ("SELECT v, unnest(range(day(time) // 8)) FROM {} ORDER BY time, v LIMIT 3", DAYS),
        ("SELECT time, max(v) FROM {} GROUP BY time ORDER BY time LIMIT 3", DAYS),
    ],
)
def test_the_first_rows_in_order_need_only_their_chunks(servers, query, chunks):
    check(servers, query.format(GRIDS), chunks)
