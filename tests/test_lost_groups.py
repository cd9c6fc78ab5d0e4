"""A query that ends early frees what its groups hold.

Under AddressSanitizer, the server also reports as it stops each byte that it lost or freed twice.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server

OWNERS = """median(value) AS median, mode(value || repeat('x', 20)), max(value || repeat('x', 20)),
    cardinality(histogram(value::VARCHAR)), list(value ORDER BY 0 - value)[1]"""
# Parts of a UNION run on threads of their own.
NUMBERS = "({})".format(" UNION ALL ".join(["FROM range({0})"] * 4))


@pytest.fixture(params=[1, 2, 16])
def server(request, tmp_path):
    """The engine partitions its groups in another way for each of these numbers of threads."""
    with Server(tmp_path, BEACON_WORKER_THREADS=request.param) as started:
        yield started


def test_groups_past_a_limit(server):
    sql = f"SELECT value::VARCHAR, {OWNERS} FROM {NUMBERS.format(9000)} GROUP BY 1 LIMIT 1"
    [(key, median, mode, *_)] = server.rows(sql)
    assert (median, mode) == (int(key), key + "x" * 20)
    sql = """FROM (SELECT value::VARCHAR AS key, value % 2 AS odd, value FROM range(9000))
        PIVOT (median(value) FOR odd IN (0, 1)) LIMIT 1"""
    [(key, *medians)] = server.rows(sql)
    assert set(medians) == {int(key), None}


@pytest.mark.parametrize("place", ["in the rows", "in an aggregate", "in the groups"])
def test_groups_of_a_query_that_fails(server, place):
    rows, more, cause = NUMBERS.format(9000), "1", "broken"
    if place == "in the rows":
        rows = f"""({rows} UNION ALL
            SELECT if(value = 299999, error('broken'), value % 9000) FROM range(300000))"""
    elif place == "in an aggregate":
        more, cause = "var_pop(if(value = 5000, (random() + 1) * 1e300, 0))", "out of range"
    else:
        more = "if(min(value) = 5000, error('broken'), 0)"
    groups = f"SELECT {OWNERS}, {more} AS more FROM {rows} GROUP BY value::VARCHAR"
    assert cause in server.failure(f"SELECT max(COLUMNS(*)) FROM ({groups})")


def cancel_at_many_moments(server, sql, expected, moments):
    start = time.monotonic()
    assert server.rows(sql) == expected
    seconds, cancelled = time.monotonic() - start, 0
    with ThreadPoolExecutor() as pool:
        for moment in range(moments):
            response = pool.submit(server.post, sql)
            time.sleep(seconds * (moment + 0.5) / moments)
            for query in server.get("/api/admin/queries", server.admin).json():
                server.request(
                    "DELETE", f"/api/admin/queries/{query['query_id']}", auth=server.admin
                )
            cancelled += response.result().status_code != 200
    assert cancelled and server.rows(sql) == expected


def summary(count):
    groups = f"SELECT {OWNERS} FROM {NUMBERS.format(count)} GROUP BY value::VARCHAR"
    sql = f"SELECT count(*), sum(median), count(hash(*COLUMNS(*))) FROM ({groups})"
    return sql, [(count, sum(range(count)), count)]


def test_groups_of_a_query_that_is_cancelled(server):
    cancel_at_many_moments(server, *summary(5000), 6)


def test_groups_that_have_spilled(tmp_path):
    key = "lpad(value || '', 999, 'x')"
    groups = f"SELECT median(value) AS m FROM {NUMBERS.format(30000)} GROUP BY {key}"
    with Server(tmp_path, BEACON_VM_MEMORY_SIZE=192, BEACON_WORKER_THREADS=4) as server:
        cancel_at_many_moments(server, f"SELECT sum(m) FROM ({groups})", [(sum(range(30000)),)], 6)
        assert len(server.rows(f"{groups} LIMIT 1")) == 1


def test_groups_that_run_out_of_memory(tmp_path):
    with Server(tmp_path, BEACON_VM_MEMORY_SIZE=32, BEACON_WORKER_THREADS=16) as server:
        for width in range(700, 1500, 200):
            key = f"lpad(value || '', {width}, 'x')"
            sql = f"SELECT median(value) FROM {NUMBERS.format(60000)} GROUP BY {key} LIMIT 1"
            assert "Out of Memory" in server.failure(sql)


def test_failed_medians_leave_the_budget_whole(tmp_path):
    """Each holds 80 MB when it fails, and the budget for one query is 432 MB."""
    sql = """SELECT median(value), var_pop(value * 1e300) FROM range(10000000)
        GROUP BY (value % 100)::DOUBLE"""
    with Server(tmp_path, BEACON_VM_MEMORY_SIZE=64, BEACON_WORKER_THREADS=2) as server:
        for _ in range(6):
            assert "out of range" in server.failure(sql)
