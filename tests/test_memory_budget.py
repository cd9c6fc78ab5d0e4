"""What cannot spill, a plan or a single value, fails its own query and leaves the server whole."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import pytest
import xarray as xr
from harness import IS_SANITIZED, Server

NO_ROOM = "needs more memory than BEACON_VM_MEMORY_SIZE"
# The budget is then 688 MB for all queries together, and 432 MB for one.
SMALL = {"BEACON_VM_MEMORY_SIZE": 64, "BEACON_WORKER_THREADS": 2}


def nested(pattern, depth):
    return reduce(lambda inner, _: pattern.format(inner), range(depth), "a")


BETWEENS = f"SELECT {nested('({} BETWEEN false AND true)', 40)} FROM (SELECT true AS a)"
GREEDY = {
    "syntax": f"SELECT {nested('CASE {} WHEN 1 THEN 2 WHEN 2 THEN 3 WHEN 3 THEN 1 END', 30)}",
    "plan": BETWEENS,
    "text": "SELECT length(repeat('x', 3000000000))",
    "list": "SELECT len(range(1000000000 + value)) FROM range(3)",
    "state": "SELECT median(value) FROM range(3000000000)",
    "copies": "SELECT repeat('x', 100000) AS text FROM range(10000)",
    "scan": "SELECT count(*) FROM 'a.nc' WHERE length(lpad('', 2000000000 + x::INT, 'x')) > 0",
    "keys": """FROM 'a.nc' a
        JOIN (SELECT length(repeat('x', 3000000000 + value)) AS x FROM range(2)) USING (x)""",
}


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10


@pytest.fixture
def server(tmp_path):
    xr.Dataset({"v": ("x", [1.0, 2.0])}, {"x": [0.0, 1.0]}).to_netcdf(tmp_path / "a.nc")
    with Server(tmp_path, **SMALL) as started:
        yield started
        assert IS_SANITIZED or peak_megabytes(started) < 1000


@pytest.mark.parametrize("name", GREEDY)
def test_a_greedy_query_fails_and_gives_its_memory_back(server, name):
    assert NO_ROOM in server.failure(GREEDY[name])
    assert server.rows("SELECT length(repeat('x', 100000000))") == [(100000000,)]


def test_many_greedy_queries_share_one_budget_and_others_go_on(server):
    server.query("CREATE TABLE t (a INTEGER)", server.admin)
    greedy = [BETWEENS, "SELECT median(value) FROM range(3000000000)"] * 4
    with ThreadPoolExecutor(len(greedy)) as pool:
        failures = [pool.submit(server.failure, sql) for sql in greedy]
        inserts = 0
        while not all(failure.done() for failure in failures):
            server.query("INSERT INTO t VALUES (1)", server.admin)
            inserts += 1
            assert server.rows("SELECT count(*) FROM t") == [(inserts,)]
    assert all(NO_ROOM in failure.result() for failure in failures)


def test_the_time_limit_ends_planning(tmp_path):
    with Server(tmp_path, PHAROS_QUERY_TIMEOUT_SECS=1) as server:
        assert "PHAROS_QUERY_TIMEOUT_SECS" in server.post(BETWEENS).text
        assert IS_SANITIZED or peak_megabytes(server) < 4000
