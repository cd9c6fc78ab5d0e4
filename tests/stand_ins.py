"""Servers on loopback in place of the hosts that the manual names.

Each takes a page's desk, and gives the words of its examples to swap for our own.
"""

from contextlib import closing, contextmanager

from harness import Server
from mock_kafka import Kafka

from bench.buckets import minio
from bench.databases import postgres


def one_table(server, name):
    server.query(f"CREATE TABLE {name} AS SELECT 1 AS id", server.admin)


@contextmanager
def registry(desk):
    with postgres() as pg:
        pg.sql("CREATE TABLE stations AS SELECT 'a' AS name, '9900001' AS wmo, 'Atlantic' AS basin")
        pg.sql("CREATE USER reader PASSWORD '...' IN ROLE pg_read_all_data")
        ours = f"HOST '127.0.0.1', PORT '{pg.port}', DATABASE '{pg.database}'"
        yield {"HOST 'db.example.org', DATABASE 'ocean'": ours}


@contextmanager
def north_and_south(desk):
    certificate, key = desk.identity
    with (
        Server(None, BEACON_FLIGHT_SQL_ALLOW_ANONYMOUS="true") as north,
        Server(None, PHAROS_TLS_CERTIFICATE=certificate, PHAROS_TLS_KEY=key) as south,
    ):
        south.session.verify = str(certificate)
        one_table(north, "moorings")
        one_table(south, "casts")
        south.query("CREATE USER reader WITH PASSWORD '…'", south.admin)
        yield {
            "beacon://north.example.org:32011": f"beacon://{north.flight}",
            "grpc+tls://south.example.org": f"grpc+tls://{south.flight}",
        }


@contextmanager
def old_server(desk):
    with Server(None) as old:
        one_table(old, "stations")
        yield {"beacon://old.example.org:32011": f"beacon://{old.flight}", "…": old.admin[1]}


@contextmanager
def store_and_kafka(desk):
    with postgres() as pg, closing(Kafka()) as kafka:
        pg.sql("CREATE USER u PASSWORD 'p' CREATEDB")
        yield {
            "ip = db.example.org and port = 5432": f"ip = 127.0.0.1 and port = {pg.port}",
            "ip = 127.0.0.1 and port = 9092": f"ip = 127.0.0.1 and port = {kafka.port}",
        }


@contextmanager
def filled_postgres(desk):
    """The page's SQL is PostgreSQL's own, on a table that Pharos has made."""
    with postgres() as pg:
        login = f"user = {pg.user} and password = {pg.password}"
        desk.command(
            f"connect dbms postgres where type = psql and ip = 127.0.0.1 and port = {pg.port}"
            f" and {login}"
        )
        target, row = {"dbms": "postgres", "table": "oven"}, {"timestamp": "2026-03-01T10:00:00Z"}
        assert desk.server.request("PUT", "/", headers=target, json=row, auth=desk.server.admin).ok
        desk.command("flush buffers")
        desk.sql = pg.sql
        yield {}


@contextmanager
def bucket(desk):
    with minio(desk.folder / "minio") as s3:
        s3.files().mkdir("ocean")
        s3.files().put(str(desk.folder / "examples/sst/sst_2024.nc"), "ocean/sst/2024/a.nc")
        named = (
            "AWS_ENDPOINT=https://s3.example.org AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=..."
        )
        settings = " ".join(f"{name}='{value}'" for name, value in s3.settings().items())
        yield {named: settings, "s3://ocean": "s3://ocean"}


STAND_INS = {
    "databases": registry,
    "federation": north_and_south,
    "ingestion": store_and_kafka,
    "moving-from-beacon": old_server,
    "object-storage": bucket,
    "postgresql-tuning": filled_postgres,
}
