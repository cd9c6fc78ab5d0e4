"""Watched files of SQL, and the record of files."""

import gzip
import hashlib
from contextlib import ExitStack

import pytest
from node import Node

from bench.databases import postgres


@pytest.fixture(scope="module")
def node():
    with Node() as server:
        yield server


def test_sql_files_are_read_as_rows(node):
    text = (
        '\ufeff-- a dump\r\ninsert into Oven (row_id, "Probe Name", v, ts, ok) values\r\n'
        "(DEFAULT, 'O''Brien; \\ \"°\"', -.5, TIMESTAMP '2026-03-01 10:00:00', TRUE), /* ; */\r\n"
        "(NULL, '007', +007, '2026-03-01T12:00:00+02:00', false);;\r\n"
        "INSERT INTO dump.oven (v) VALUES (5.), (1_000), (2E-1);\n"
        "INSERT INTO public.par_oven_2026_03_01_d07_ts (`v`) VALUES (0)"
    )
    node.drop("dump.oven.sql.gz", gzip.compress(text.encode()))
    node.await_files()
    ten = "2026-03-01 10:00:00.000000"
    assert node.sql("dump", "select probe_name, v, ts, ok from oven order by row_id") == [
        ('O\'Brien; \\ "°"', -0.5, ten, True),
        ("007", 7, ten, False),
        *((None, v, None, None) for v in (5, 1000, 0.2, 0)),
    ]
    [archived] = (node.folder / "archive").rglob("dump.oven.*.sql.gz")
    assert gzip.decompress(archived.read_bytes()) == text.encode()
    assert [(row["Table"], row["Files"]) for row in node.status("get operator")["SQL"]] == [
        ("oven", 1)
    ]
    total = node.status("get dynamic stats where name=operator.sql")[-1]
    assert (total["events"], total["files"]) == (6, 1)


NOT_ROWS = {
    "DROP TABLE t": "line 2: expected INSERT, the only statement that is loaded, found DROP",
    "INSERT INTO other (v) VALUES (1)": "the file is for bad.t, not for other",
    "INSERT INTO plant.t (v) VALUES (1)": "not for plant",
    "INSERT INTO par_tt_2026 (v) VALUES (1)": "not for par_tt_2026",
    "INSERT INTO t VALUES (1)": "expected the names of the columns",
    "INSERT INTO t (v) SELECT 1": "expected VALUES, found SELECT",
    "INSERT INTO t (v) VALUES ((SELECT 1))": "expected a literal value, found (",
    "INSERT INTO t (v) VALUES (getenv('HOME'))": "expected a literal value, found getenv",
    "INSERT INTO t (v) VALUES (1 + 1)": "found +",
    "INSERT INTO t (v) VALUES (1,5)": "after the last column's value",
    "INSERT INTO t (v, w) VALUES (1)": "a value for each column",
    "INSERT INTO t (v, V) VALUES (1, 2)": "two keys for the column v",
    "INSERT INTO t (v) VALUES (E'a\\nb')": "plain single quotes",
    "INSERT INTO t (v) VALUES (1) RETURNING v": "found RETURNING",
    "INSERT INTO t (v) VALUES (1), (2": "but the file ends",
    "INSERT INTO t (v) VALUES ('cut": "is not closed",
    "\0INSERT INTO t (v) VALUES (2)": "not text in UTF-8",
}


def test_any_other_sql_is_refused_whole(node):
    for i, statement in enumerate(NOT_ROWS):
        node.drop(f"bad.t.{i:02}.sql", f"INSERT INTO t (v) VALUES (1);\n{statement}")
    node.await_files()
    for cause, (_, reason) in zip(NOT_ROWS.values(), node.set_aside("bad.*"), strict=True):
        assert cause in reason
    assert node.count("bad.t") == 0


@pytest.mark.parametrize("store", ["embedded", "sqlite", "psql"])
def test_files_are_recorded_and_a_repeat_is_refused(tmp_path, store):
    rows, named = '{"v":1}\n{"v":2}\n', "0123456789abcdef" * 2
    md5 = hashlib.md5(f"lab.t{rows}".encode()).hexdigest()
    with ExitStack() as stack:
        login = ""
        if store == "psql":
            pg = stack.enter_context(postgres())
            login = f" and ip=127.0.0.1 and port={pg.port}"
            login += f" and user={pg.user} and password={pg.password}"
        with Node(tmp_path) as node:
            if store != "embedded":
                node.command(f"connect dbms almgm where type={store}{login}")
                node.command("create table tsd_info where dbms = almgm")
                assert node.sql("almgm", "select count(*) from tsd_info") == [(0,)]
            node.command("run operator where update_tsd_info=true and limit_tables=lab.*")
            node.drop("lab.t.north.json", rows)
            node.await_files()
            node.kill()
        with Node(tmp_path) as node:
            node.drop("lab.t.again.json.gz", gzip.compress(rows.encode()))
            node.drop(f"lab.t.x.{named}.json", '{"v":3}')
            node.drop(f"lab.t.y.{named}.json", '{"v":4}')
            node.drop("lab.u.json", rows)
            node.await_files()
            reasons = [reason for _, reason in node.set_aside("*.err_86.*")]
            assert reasons == [
                f"it repeats the file with file_id {n} in almgm.tsd_info" for n in (1, 2)
            ]
            assert node.try_put("lab.t", rows, mode="file").json()["AnyLog.hash"] == md5
            assert node.try_put("lab.t", rows).json()["AnyLog.hash"] == "0"
            assert node.sql("lab", "select v, count(*) from t group by v order by v") == [
                (1, 3),
                (2, 3),
                (3, 1),
            ]
            listed = (
                'select file_id, table_name, source, file_hash, "rows" from tsd_info order by 1'
            )
            assert node.sql("almgm", listed) == [
                (1, "t", "north", md5, 2),
                (2, "t", "x", named, 1),
                (3, "u", "0", hashlib.md5(f"lab.u{rows}".encode()).hexdigest(), 2),
                (4, "t", "0", md5, 2),
            ]


def test_a_device_needs_no_grant_on_the_record(node):
    for sql in (
        "CREATE USER probe WITH PASSWORD 'p'",
        "CREATE ROLE devices",
        "GRANT INSERT ON DATABASE lab TO ROLE devices",
        "GRANT ROLE devices TO USER probe",
    ):
        node.query(sql, node.admin)
    node.command("run operator where update_tsd_info=true")
    node.put("lab.t", {"v": 1}, auth=("probe", "p"), mode="file")
    node.command("run operator where update_tsd_info=false")
    node.put("lab.t", {"v": 2}, mode="file")
    assert node.sql("almgm", "select dbms_name, table_name from tsd_info") == [("lab", "t")]
