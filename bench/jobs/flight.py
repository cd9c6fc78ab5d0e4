"""Flight SQL beside a pyarrow Flight server on the same engine, and a Pharos that reads another."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import flight

from bench import flight_peer
from bench.inputs import generated
from bench.jobs.tables import LEVELS, casts
from bench.measure import Contender, best_of, scratch, timed
from bench.pharos import Server
from bench.report import Report, job

ROWS = 10_000_000
STATEMENT_QUERY = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
COUNTED = f"SELECT range AS station, range / 8.0 AS depth FROM range({ROWS})"


@generated("flight", version=1)
def profiles(folder: Path) -> None:
    pq.write_table(casts(ROWS // LEVELS), folder / "casts.parquet", row_group_size=1 << 18)


def field(number: int, content: bytes) -> bytes:
    """A field of a Protocol Buffers message, of less than 16 kB."""
    return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content


class Client:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.flight = flight.connect(f"grpc://127.0.0.1:{server.flight_port}")
        token = self.flight.authenticate_basic_token(*server.login)
        self.options = flight.FlightCallOptions(headers=[token])

    def stream(self, sql: str) -> flight.FlightStreamReader:
        command = field(1, STATEMENT_QUERY) + field(2, field(1, sql.encode()))
        descriptor = flight.FlightDescriptor.for_command(command)
        info = self.flight.get_flight_info(descriptor, self.options)
        return self.flight.do_get(info.endpoints[0].ticket, self.options)

    def timed(self, sql: str) -> Contender:
        return lambda: replace(
            best_of(lambda: digest(self.stream(sql))), peak_mb=self.server.peak_mb()
        )


def digest(stream: flight.FlightStreamReader) -> list[int]:
    """Reads batch by batch, as a driver does, and gives the count of rows and a sum."""
    rows = total = 0
    for chunk in stream:
        rows += len(chunk.data)
        total += pc.sum(chunk.data["station"]).as_py() or 0
    return [rows, total]


@contextmanager
def peer_client() -> Iterator[flight.FlightClient]:
    with subprocess.Popen([sys.executable, flight_peer.__file__], stdout=subprocess.PIPE) as peer:
        assert peer.stdout
        try:
            yield flight.connect(f"grpc://127.0.0.1:{int(peer.stdout.readline())}")
        finally:
            peer.terminate()


@job(profiles)
def streams(report: Report) -> None:
    with Server(profiles()) as server, peer_client() as peer:
        client = Client(server)

        def race(title: str, sql: str, goal: float | None) -> None:
            ticket = flight.Ticket(sql.format(profiles() / "casts.parquet"))
            ours = client.timed(sql.format("casts.parquet"))
            theirs = timed(lambda: digest(peer.do_get(ticket)))
            report.race(title, ours, {"pyarrow Flight": theirs}, goal, agree=list.__eq__)

        race("10M rows of Parquet over Flight SQL", "FROM read_parquet('{}')", 1)
        race("10M computed rows over Flight SQL", COUNTED, 1)
        race("one row over Flight SQL, which takes two calls", "SELECT 1 AS station", None)


@job()
def slow_reader(report: Report) -> None:
    with Server(scratch()) as server:
        stream = Client(server).stream("SELECT range, range::VARCHAR FROM range(1000000000000)")
        peaks = []
        for _ in range(2):
            for _ in range(100):
                stream.read_chunk()
                time.sleep(0.01)
            peaks.append(server.peak_mb())
        stream.cancel()
    report.figure("server memory under a slow Flight reader", peaks[1], "MB", at_most=300)
    report.figure("its growth in the second half", peaks[1] - peaks[0], "MB", at_most=20)


@job(profiles)
def remote_table(report: Report) -> None:
    """A table function in FROM keeps the statement here, so that every row must come over."""
    totals = "SELECT count(*), sum(station), max(cruise), max(time), avg(lon + lat + depth + temp + psal)"  # noqa: E501
    with Server(profiles()) as far, Server(scratch()) as near:
        far.query("CREATE EXTERNAL TABLE casts STORED AS PARQUET LOCATION 'casts.parquet'")
        login = "('username' '{}', 'password' '{}')".format(*far.login)
        near.query(f"ATTACH '127.0.0.1:{far.flight_port}' AS far WITH {login}")
        client = Client(far)

        def agree(ours: pa.Table, theirs: list[int]) -> bool:
            return [ours[0][0].as_py(), ours[1][0].as_py()] == theirs

        report.race(
            "10M rows from another Pharos, aggregated here",
            near.timed(f"{totals} FROM far.casts, range(1)"),
            {"pyarrow as the client": timed(lambda: digest(client.stream("FROM casts")))},
            agree=agree,
        )
