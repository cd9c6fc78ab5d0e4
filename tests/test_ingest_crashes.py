"""Every acknowledged row is stored exactly once, whatever dies."""

import base64
import itertools
import json
import os
import random
import resource
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest
import requests
from harness import eventually, failure, run
from node import Node

from bench.databases import OWNER, postgres
from bench.pharos import free_port

ROWS = 50


class Senders:
    """Numbered requests from several threads. Some widen their table."""

    def __init__(self, dbms):
        self.dbms, self.numbers, self.acknowledged = dbms, itertools.count(), set()

    def _send(self, node, stop):
        with requests.Session() as session, suppress(requests.RequestException):
            session.trust_env = False
            while not stop.is_set():
                n = next(self.numbers)
                rows = [
                    {"n": n, "i": i, f"extra{n // 100 % 20}": n % 7 or 0.5} for i in range(ROWS)
                ]
                headers = {"dbms": self.dbms, "table": f"t{n % 3}", "mode": "streaming"}
                if session.put(node.url, json=rows, headers=headers, auth=node.admin).ok:
                    self.acknowledged.add(n)

    @contextmanager
    def sending(self, node):
        stop = threading.Event()
        threads = [threading.Thread(target=self._send, args=(node, stop)) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def await_more(self, count):
        wanted = len(self.acknowledged) + count
        eventually(lambda: len(self.acknowledged) >= wanted)

    def check(self, node):
        query = "select n, count(*), count(distinct i) from t{} group by n"
        stored = [row for table in range(3) for row in node.sql(self.dbms, query.format(table))]
        assert {row[1:] for row in stored} == {(ROWS, ROWS)}
        assert self.acknowledged - {row[0] for row in stored} == set()
        assert node.set_aside("*") == []


def test_killing_the_server(tmp_path):
    rng, senders = random.Random(1), Senders("lab")
    for turn in range(8):
        with Node(tmp_path, PHAROS_INGEST_BACKLOG_MB=1) as node, senders.sending(node):
            node.command("run operator where update_tsd_info=true and archive_json=false")
            for file in range(10):
                for copy in "ab":
                    node.drop(
                        f"lab.files.{copy}{turn}{file}.json", json.dumps({"file": 10 * turn + file})
                    )
            senders.await_more(10)
            time.sleep(rng.uniform(0, 0.35))
            node.kill()
    count = "SELECT count(*) FROM lab.t0"
    assert "may wait in the journal" in failure(tmp_path, count, BEACON_DATA_DIR=tmp_path)
    with Node(tmp_path) as node:
        node.await_files()
        repeats = list((node.folder / "error").glob("lab.files.*.err_86.*.json"))
        recorded = "SELECT count(*), count(DISTINCT file_id) FROM almgm.tsd_info"
        assert (len(repeats), node.rows(recorded)) == (80, [(80, 80)])
        for path in repeats:
            path.unlink()
        senders.check(node)
        assert node.rows("SELECT file FROM lab.files ORDER BY 1") == [(n,) for n in range(80)]
        node.put("lab.last", {"v": 1})
    assert run("query", "SELECT v FROM lab.last", BEACON_DATA_DIR=tmp_path).stdout == b"v\n1\n"


class Crashing:
    """A PostgreSQL that can be stopped without a checkpoint, and started again."""

    def __init__(self, server):
        self.server, self.process = server, server.process

    def connect(self, dbms):
        address = f"ip=127.0.0.1 and port={self.server.port}"
        login = f"user={self.server.user} and password={self.server.password}"
        return f"connect dbms {dbms} where type=psql and {address} and {login}"

    def close(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    @contextmanager
    def stopped(self):
        self.close()
        yield
        quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.process.args, user=OWNER, cwd="/", **quietly)
        eventually(lambda: subprocess.call(self.server.psql("SELECT"), **quietly), 0)


@pytest.fixture(scope="module")
def pg():
    with postgres() as server, closing(Crashing(server)) as crashing:
        yield crashing


def test_killing_helpers_the_server_and_postgres(tmp_path, pg):
    rng, senders = random.Random(2), Senders("plant")
    for turn in range(3):
        with Node(tmp_path) as node:
            node.command(pg.connect("plant"))
            node.command("run helpers where type=psql and count=2")
            with senders.sending(node):
                for _ in range(3):
                    senders.await_more(rng.randrange(10, 40))
                    os.kill(rng.choice(node.status("get helpers"))["Process"], signal.SIGKILL)
                    node.command("run helpers where type=psql and count=2")
                if turn == 1:
                    with pg.stopped():
                        senders.await_more(30)
                        assert "wait in the journal" in node.refusal("flush buffers", status=503)
                senders.await_more(rng.randrange(10, 40))
                node.kill()
    with Node(tmp_path) as node:
        senders.check(node)
        node.put("plant.last", [{"v": 1}] * 7, mode="file")
        node.command("flush buffers")
        assert [helper["ID"] for helper in node.status("get helpers")] == [1, 2]
        inserts = node.status("helper psql 1 get operator inserts")
        inserts += node.status("helper psql 2 get operator inserts")
        assert [row["Batch inserts"] for row in inserts if row["Table"] == "last"] == [7]
        node.command("helper * * exit node")
        assert node.status("get helpers") == []


def test_an_unlogged_table_can_be_refilled_and_the_backlog_is_bounded(pg):
    with Node(PHAROS_INGEST_BACKLOG_MB=1) as node:
        node.command(pg.connect("fast") + " and unlog=true")
        node.command(pg.connect("safe"))
        assert "PostgreSQL runs with fsync off" in node.command("get error log")
        node.put("fast.t", [{"v": 1}] * 3)
        node.command("flush buffers")
        with pg.stopped():
            statuses = [node.try_put("safe.t", {"v": "x" * 100_000}).status_code for _ in range(14)]
            assert statuses == [200] * 11 + [429] * 3
            eventually(lambda: "safe.t: PostgreSQL" in node.command("get error log"))
        assert (node.count("safe.t"), node.count("fast.t")) == (11, 0)
        [archived] = (node.folder / "archive").rglob("fast.t.*")
        archived.rename(node.folder / "watch" / archived.name)
        eventually(lambda: node.count("fast.t"), 3)


def test_stored_passwords_are_sealed(tmp_path, pg):
    """The first file is of format 1, which had them plain."""
    folder, password = tmp_path / "ingest", "a-device-password"
    broker = f"external_ip=127.0.0.1 and external_port={free_port()}"
    commands = {
        "database kept": pg.connect("kept"),
        "broker ": f"run message broker where {broker} and user=probe and password={password}",
    }
    folder.mkdir()
    old = {"version": 1, "commands": commands, "journal": 0, "loaded": {}}
    (folder / "settings.json").write_text(json.dumps(old))
    key, other = ({"BEACON_SECRETS_KEY": base64.b64encode(c * 32).decode()} for c in (b"a", b"b"))
    for turn, settings in enumerate([{}, {}, key, key]):
        with Node(tmp_path, **settings) as node:
            node.put("kept.t", {"v": turn})
            assert node.sql("kept", "select count(*) from t where current_database() = 'kept'") == [
                (turn + 1,)
            ]
            assert node.status("get processes")["MSG Broker"]["Status"] == "Running"
            node.kill()
        assert b"password" not in (folder / "settings.json").read_bytes()
        assert password.encode() not in (folder / "broker" / "logins").read_bytes()
        assert (folder / "settings.key").exists() == (not settings)
    for settings in {}, other:
        refused = run("serve", BEACON_DATA_DIR=tmp_path, BEACON_PORT=0, **settings)
        assert b'"database kept" was stored under another BEACON_SECRETS_KEY' in refused.stderr


def test_a_full_disk_gets_503(tmp_path):
    """A limit on the size of files stands for it, which fails writes in the same way."""
    body, unlimited = {"v": "x" * 300_000}, resource.RLIM_INFINITY
    with Node(tmp_path) as node:
        node.command("set buffer threshold where volume=1GB")
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (1 << 20, unlimited))
        assert [node.try_put("lab.t", body).status_code for _ in range(5)] == [200] * 3 + [503] * 2
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        node.put("lab.t", {"v": "small"})
        node.kill()
    with Node(tmp_path) as node:
        assert node.count("lab.t") == 4


def test_a_torn_or_damaged_journal(tmp_path):
    with Node(tmp_path) as node:
        node.put("lab.t", *({"v": word} for word in ("first", "second", "third", "fourth")))
        node.kill()
    [segment] = (tmp_path / "ingest" / "journal").iterdir()
    whole = segment.read_bytes()
    assert whole.startswith(b"PHAROSJL\1\0\0\0")
    segment.write_bytes(whole.replace(b"JL\1", b"JL\2"))
    refused = run("serve", BEACON_DATA_DIR=tmp_path, BEACON_PORT=0)
    assert b"its format 2 needs a newer Pharos" in refused.stderr
    segment.write_bytes(whole.replace(b"second", b"secund")[:-3])
    with Node(tmp_path) as node:
        assert node.rows("SELECT v FROM lab.t") == [("first",), ("third",)]
        assert "are damaged" in node.log() and segment.with_suffix(".log.damaged").exists()
