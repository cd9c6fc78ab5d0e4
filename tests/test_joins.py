"""Joins prune an array source by the other side's keys, and never change an answer."""

import re

import netCDF4
import numpy as np
import pytest
from harness import Server

SIDE, TILE = 800, 100
CHUNKS = (SIDE // TILE) ** 2
POINTS = "(VALUES (0.25, 1.5, 'a'), (30.5, 2, 'o''b'), (NULL, 3, 'c'), (1e9, 4, 'd')) s(y, x, name)"
TABLE = "CREATE TABLE stations AS SELECT * FROM " + POINTS


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("joins")
    with netCDF4.Dataset(root / "grid.nc", "w") as file:
        for name, step in {"y": 0.25, "x": 0.1}.items():
            file.createDimension(name, SIDE)
            file.createVariable(name, "f4", name)[:] = np.arange(SIDE) * step
        file.createVariable("label", str, "y")[:] = np.array(["a"] * 799 + ["o'b"], object)
        cells = file.createVariable("v", "i4", ("y", "x"), chunksizes=(TILE, TILE))
        cells[:] = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    (root / "stations.csv").write_text("y,x,raw\n0.25,1.5,1\n30.5,2,oops\n")
    with Server(root) as pruning, Server(root, PHAROS_ENABLE_PRUNING="false") as plain:
        for server in (pruning, plain):
            server.query(TABLE, server.admin)
        yield pruning, plain


@pytest.mark.parametrize(
    ("joined", "chunks"),
    [
        (f"'grid.nc' JOIN {POINTS} USING (y, x)", 2),
        (f"{POINTS} JOIN 'grid.nc' g ON s.y = g.y AND g.x = s.x AND name <> 'c'", 2),
        ("'grid.nc' g JOIN stations s ON g.y = s.y + 100", 16),
        ("'grid.nc' g JOIN 'stations.csv' s ON round(g.x) = s.x", 8),
        ("'grid.nc' g JOIN (FROM stations WHERE x = 2) s ON g.label = s.name", 8),
        ("'grid.nc' g JOIN (SELECT (range / 10.0)::FLOAT AS k FROM range(290)) ON g.x = k", 24),
        (
            "'grid.nc' g JOIN (SELECT (range / 2.0)::VARCHAR AS k FROM range(290)) ON g.y = k",
            CHUNKS,
        ),
        ("stations LEFT JOIN 'grid.nc' USING (y, x)", 2),
        ("'grid.nc' RIGHT JOIN stations USING (y, x)", 2),
        ("'grid.nc' SEMI JOIN stations USING (y)", 16),
        ("'grid.nc' LEFT JOIN stations USING (y, x)", CHUNKS),
        ("'grid.nc' FULL JOIN stations USING (y, x)", CHUNKS),
        ("'grid.nc' ANTI JOIN stations USING (y)", CHUNKS),
        ("'grid.nc' g JOIN stations s ON g.y = s.y OR g.x = s.x", CHUNKS),
        ("'grid.nc' JOIN (FROM stations LIMIT 9) USING (y)", CHUNKS),
        ("'grid.nc' JOIN (FROM stations WHERE random() < 2) USING (y)", CHUNKS),
        (
            "'grid.nc' g JOIN stations s USING (y) JOIN 'grid.nc' h ON h.v = g.v + 500000",
            2 * CHUNKS,
        ),
    ],
)
def test_joins_read_only_what_their_keys_need(servers, joined, chunks):
    pruning, plain = servers
    value = "h.v" if "h.v" in joined else "v"
    sql = f"SELECT count(*), sum({value}), median({value}) FROM {joined}"
    assert pruning.rows(sql) == plain.rows(sql)
    plans = "\n".join(plan for _, plan in pruning.rows(f"EXPLAIN ANALYZE {sql}"))
    assert re.search(r"chunks_read=(\d+)", plans)[1] == str(chunks)


@pytest.mark.parametrize(
    ("first", "chunks"),
    [("JOIN", 2), ("LEFT JOIN", 2), ("RIGHT JOIN", CHUNKS), ("FULL JOIN", CHUNKS)],
)
def test_the_first_table_of_a_chain_prunes_the_later_ones(servers, first, chunks):
    pruning, plain = servers
    sql = f"""SELECT count(*), sum(g.v * h.v::BIGINT)
        FROM stations {first} 'grid.nc' g USING (y, x) JOIN 'grid.n?' h USING (y, x)"""
    assert pruning.rows(sql) == plain.rows(sql)
    plans = "\n".join(plan for _, plan in pruning.rows(f"EXPLAIN ANALYZE {sql}"))
    assert re.findall(r"chunks_read=(\d+)", plans) == [str(chunks)] * 2


@pytest.mark.parametrize("limit", ["ORDER BY x LIMIT 2", "LIMIT 500"])
def test_the_first_rows_of_a_table_leave_a_filter_its_effect(servers, limit):
    first = f"(FROM stations {limit}) s"
    sql = f"SELECT v, name, s.x FROM 'grid.nc' g JOIN {first} USING (y) WHERE g.x = 0 ORDER BY v"
    assert servers[0].rows(sql) == servers[1].rows(sql)
    assert "chunks_read=8\n" in "".join(
        plan for _, plan in servers[0].rows(f"EXPLAIN ANALYZE {sql}")
    )


def test_a_window_that_stands_twice_leaves_a_filter_its_effect(servers):
    sql = """SELECT x, dense_rank() OVER (ORDER BY v) AS r FROM 'grid.nc' WHERE y = 0.25 AND x < 2
        QUALIFY r < 3 ORDER BY x LIMIT 5"""
    assert servers[0].rows(sql) == [(0, 1), (pytest.approx(0.1), 2)]
    assert "chunks_read=1\n" in "".join(
        plan for _, plan in servers[0].rows(f"EXPLAIN ANALYZE {sql}")
    )


def test_keys_may_come_from_a_cte(servers):
    sql = "WITH s AS (FROM stations WHERE x < 2) SELECT v FROM 'grid.nc' JOIN s USING (y, x)"
    assert servers[0].rows(sql) == [(SIDE + 15,)]
    assert "chunks_read=1\n" in "".join(
        plan for _, plan in servers[0].rows(f"EXPLAIN ANALYZE {sql}")
    )


def test_a_key_that_fails_in_a_row_that_is_left_out_is_no_error(servers):
    sql = """SELECT count(v) FROM 'grid.nc' g
             JOIN (SELECT x, raw, CASE WHEN raw::INT = 1 THEN y END AS y FROM 'stations.csv') s
             ON g.y = s.y WHERE s.x < 2"""
    assert servers[0].rows(sql) == servers[1].rows(sql) == [(SIDE,)]
