"""Rows from PostgreSQL, beside its own client doing no more than receive them."""

from dataclasses import replace
from time import sleep

import pyarrow as pa
import pyarrow.compute as pc

from bench.databases import Postgres, create_table, postgres
from bench.measure import Contender, Timing, scratch, time_program
from bench.pharos import Server, command, execute
from bench.report import Report, job

ROWS = 5_000_000
FILL = f"""
CREATE UNLOGGED TABLE samples AS SELECT id, timestamp '2020-01-01' + id * interval '7 s' AS time,
    (id % 18000) / 100.0::float8 - 90 AS lat, (id % 36000) / 100.0::float8 AS lon,
    (id % 300)::real / 10 AS temp, 'platform ' || id % 4000 AS platform
FROM generate_series(1, {ROWS}) AS id"""
KEY = {"BEACON_SECRETS_KEY": "A" * 43 + "="}


def copy_out(database: Postgres) -> Contender:
    """psql, which throws the bytes away. The answer is asked for apart."""

    def measure() -> Timing:
        copy = database.psql("COPY samples TO STDOUT (FORMAT binary)")
        timing = time_program(copy, database.psql("SELECT 1"), runs=2)
        return replace(timing, answer=database.sql("SELECT count(*), sum(id) FROM samples")[0])

    return measure


def same_rows(ours: pa.Table, theirs: list[str]) -> bool:
    return [str(ours.num_rows), str(pc.sum(ours["id"]))] == theirs


def slow_reader_peak(definition: str) -> float:
    """The server's peak memory after a client that stalls at first."""
    with Server(scratch(), **KEY) as server:
        server.query(definition)
        body = {"sql": "SELECT * FROM samples"}
        with server.session.post(f"{server.url}/api/query", json=body, stream=True) as response:
            sleep(2)
            for _ in response.iter_content(1 << 20):
                pass
        return server.peak_mb()


@job()
def postgres_rows(report: Report) -> None:
    with postgres(autovacuum="off") as database, Server(scratch(), **KEY) as server:
        database.sql(FILL)
        database.sql("VACUUM ANALYZE samples")
        options = database.options() | {"sslmode": "disable"}
        definition = create_table("samples", "POSTGRES", "samples", options)
        state = {"BEACON_DATA_DIR": scratch(), **KEY}
        execute(scratch(), definition, **state)
        server.query(definition)
        server.query(create_table("single", "POSTGRES", "samples", options | {"connections": 1}))
        report.race(
            f"{ROWS:,} rows of six columns from PostgreSQL",
            {
                "pharos query": command(scratch(), "FROM samples", 2, **state),
                "HTTP": server.timed("FROM samples", 2),
                "HTTP, one connection": server.timed("FROM single", 2),
            },
            {"psql, binary COPY": copy_out(database)},
            goal=round(1 / 1.2, 2),
            agree=same_rows,
        )
        report.figure("peak memory with a slow reader", slow_reader_peak(definition), "MB", 150)
