"""The limits of docs/limits.md on statements, clients and commands, under caps on
memory and time."""

import json
import re
import resource
import socket
import struct
import threading
from contextlib import ExitStack, suppress

import bombs
import pyarrow as pa
import pytest
from bombs import GIB, MIB
from flight_sql import Client, basic, command
from harness import Server, eventually
from node import Node
from pyarrow import ArrowException
from test_faults import connect, contents, descriptors
from test_flight_sql import call, frame, message
from test_flight_sql import connect as connect_flight
from test_http import ENDLESS, send_raw
from test_limits import CAPS, LARGE_CAPS, cap

from bench.pharos import free_port

# The cap counts addresses, of which a server reserves about three times what it uses.
SERVER_CAPS = CAPS and CAPS | {resource.RLIMIT_DATA: GIB}
FEW_THREADS = {"BEACON_WORKER_THREADS": 2, "BEACON_API_THREADS": 1}


@pytest.fixture
def node(request):
    with Node(BEACON_MAX_UPLOAD_BYTES=MIB, **FEW_THREADS) as started:
        cap(started.process.pid, getattr(request, "param", SERVER_CAPS))
        started.query("CREATE TABLE t AS SELECT 1 AS a", started.admin)
        yield started


STATEMENTS = {
    "parentheses": ("SELECT " + "(" * 100000 + "1" + ")" * 100000, "deep|depth|exhausted"),
    "operators": ("SELECT 1" + " + 1" * 100000, "deep|depth"),
    "subqueries": ("FROM (" * 5000 + "SELECT 1" + ")" * 5000, "deep|depth|exhausted|complex"),
    "words": ("SELECT 1 IN (" + "1," * 1_900_000 + "1)", "400000 words"),
    "path": (f"FROM read_csv('{'a/' * 3000}b.csv')", "4096 bytes"),
    "levels": (f"FROM read_csv('{'*/' * 60}b.csv')", "48 levels"),
    "braces": (f"FROM read_csv('{'{a,' * 20}b{'}' * 20}')", "no file matches"),
    "choices": (f"FROM read_csv('{'{a,b}' * 200}')", "no file matches"),
    "lateral": (
        "SELECT 1 AS a0" + "".join(f", a{i} + a{i} AS a{i + 1}" for i in range(60)),
        "aliases",
    ),
    "user": (f"CREATE USER {'a' * 128} WITH PASSWORD 'hunter22'", "127 bytes"),
    "grid": (
        {
            "sql": "SELECT i AS x, i AS y, i AS z, 1 AS v FROM range(10000) t(i)",
            "output": {"format": {"nd_netcdf": {"dimension_columns": ["x", "y", "z"]}}},
        },
        "choose fewer",
    ),
    "aliases": (
        {
            "from": "t",
            "select": [{"value": "x" * 100000, "alias": "long"}],
            "filter": {"or": [{"column": "long", "eq": "y"}] * 200},
        },
        "16 MiB",
    ),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_a_query_is_refused(node, name):
    body, cause = STATEMENTS[name]
    assert re.search(cause, message := node.failure(body, node.admin)), message[:300]


def test_views_nest_only_so_far(node):
    node.query("CREATE VIEW deep0 AS SELECT 1 AS a", node.admin)
    with pytest.raises(AssertionError, match="views nest more than 32 deep"):
        for i in range(40):
            node.query(f"CREATE VIEW deep{i + 1} AS FROM deep{i}", node.admin)
    assert i >= 30


def test_views_name_only_so_many_tables(node):
    node.query("CREATE VIEW wide AS " + " UNION ALL ".join(["FROM t"] * 70), node.admin)
    assert "4096 tables" in node.failure(" UNION ALL ".join(["FROM wide"] * 70))


def test_flight_takes_only_so_much(node):
    client = Client(node.flight, node.admin)
    with pytest.raises(ArrowException, match="longer than 16 MiB"):
        client.info("SELECT 1" + " " * 17 * MIB)
    with pytest.raises(ArrowException, match="65535 parameters"):
        client.prepare("SELECT $70000")
    handle, *_ = client.prepare("SELECT $1 || $1 || $1")
    with pytest.raises(ArrowException, match="above 16 MiB"):
        client.execute(handle, "x" * 6 * MIB)
    with pytest.raises(ArrowException, match="1048576 values"):
        client.put(
            command("CommandPreparedStatementUpdate", (1, handle)),
            pa.table({"p": pa.nulls(MIB + 1)}),
        )
    with pytest.raises(ArrowException):
        client.info("SELECT 1" + " " * 33 * MIB)
    assert Client(node.flight, node.admin).query("SELECT 1").num_rows == 1


@pytest.mark.parametrize(
    "start, size",
    [
        ("POST /api/query", 4 * MIB),
        ("POST /api/admin/datasets/upload?path=a", MIB),
        ("PUT /api/admin/datasets/upload/part?upload_id=1&part_number=1", 128 * MIB),
        ("PUT /", 512 * MIB),
    ],
)
def test_a_body_is_refused_before_it_is_sent(node, start, size):
    login = basic(node.admin)[1].decode()
    for length, status in (size, b"100"), (size + 1, b"413"), (1 << 62, b"413"):
        with connect(node) as connection:
            connection.sendall(
                f"{start} HTTP/1.1\r\nHost: pharos\r\nAuthorization: {login}\r\n"
                f"Expect: 100-continue\r\nContent-Length: {length}\r\n\r\n".encode()
            )
            assert connection.recv(100).split()[1] == status


def test_headers_have_a_limit(node):
    assert node.request("GET", "/api/health", headers={"A": "a" * 140000}).status_code == 431


def test_ingestion_inflates_nothing_and_takes_only_so_much(node):
    bomb = bombs.packed("gzip", b"[", b" ", GIB)
    headers = {"dbms": "lab", "table": "t", "Content-Encoding": "gzip"}
    assert node.send("PUT", headers, bomb).status_code == 415
    assert node.try_put("lab.t", bomb).status_code == 400
    assert "256 deep" in node.try_put("lab.t", '{"v":' + "[" * 20 * MIB).text
    keys = json.dumps([{f"k{i}": 1} for i in range(300000)])
    assert "1500 different keys" in node.try_put("lab.t", keys).text
    node.put("lab.t", '{"v":2}\n' * 1_000_000)
    assert node.count("lab.t") == 1_000_000


@pytest.mark.parametrize("node", [LARGE_CAPS], indirect=True, ids=["large"])
def test_the_oldest_handles_give_way(node):
    first = Client(node.flight, node.admin)
    assert first.query("SELECT 1").num_rows == 1
    for _ in range(4096):
        first.flight.authenticate_basic_token(*node.admin)
    with pytest.raises(ArrowException, match="token"):
        first.info("SELECT 1")
    client = Client(node.flight, node.admin)
    infos = [client.info("SELECT 1 --" + "x" * 15 * MIB) for _ in range(9)]
    assert client.reader(infos[-1]).read_all().num_rows == 1
    with pytest.raises(ArrowException, match="ticket"):
        client.reader(infos[0])


def test_another_server_may_send_only_so_much(node):
    def answer():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(frame(4, 0, 0, b""))
            received = b""
            while len(received) < 150:  # until its call has begun
                received += connection.recv(4096)
            headers = b"\x88\x0f\x10\x10application/grpc"  # the status 200, and the content's type
            claim = struct.pack(">BI", 0, GIB + 1)
            connection.sendall(frame(1, 4, 1, headers) + frame(0, 0, 1, claim))
            while connection.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        attach = f"ATTACH '127.0.0.1:{listener.getsockname()[1]}' AS other"
        assert "above 1024 MiB" in node.failure(attach, node.admin)


COMMANDS = {
    "run operator where threads=65": "from 1 to 64",
    "run helpers where type=psql and count=33": "from 1 to 32",
    "set aggregation where dbms=a and table=b and intervals=10001": "from 1 to 10000",
    "process {}/line": "at most 1 MiB",
    "process {}/script": "larger than 16777216",
    "process {}/again": "16 deep",
    "sql lab select repeat(v, 100000) from many": "too large",
    "sql lite select 1 from many a, many b": "too large",
}


def test_a_command_is_refused(node, tmp_path):
    (tmp_path / "line").write_text("a = " + "x" * MIB)
    (tmp_path / "script").write_text("\n" * 17 * MIB)
    (tmp_path / "again").write_text(f"process {tmp_path}/again")
    node.command("connect dbms lite where type=sqlite")
    node.put("lab.many", [{"v": "x"}] * 340)
    node.put("lite.many", [{"v": 1}] * 708)
    for text, cause in COMMANDS.items():
        assert cause in node.refusal(text.format(tmp_path)), text


@pytest.mark.skipif(not CAPS, reason="gigabytes are slow under the sanitizer")
def test_a_watched_file_inflates_only_so_far(tmp_path):
    with Node(**FEW_THREADS) as node:
        cap(node.process.pid, LARGE_CAPS)
        bomb = tmp_path / "lab.t.json.gz"
        bomb.write_bytes(bombs.packed("gzip", b"[", b" "))
        bomb.rename(node.folder / "watch" / bomb.name)
        node.await_files()
        assert "more than 1073741824" in node.set_aside("*")[0][1]


def test_a_server_has_only_so_many_ports():
    with Node(**FEW_THREADS) as node:
        text = "run rest server where external_ip=127.0.0.1 and external_port={}"
        for _ in range(7):
            node.command(text.format(free_port()))
        assert "at most 8 ports" in node.refusal(text.format(free_port()))


@pytest.mark.parametrize("protocol, most", [("http", 4096), ("flight", 1024)])
def test_a_connection_past_the_limit_waits_for_another_to_close(protocol, most):
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if allowed < most + 200:
        pytest.skip("too few descriptors are allowed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    with Server(None, **FEW_THREADS) as server, ExitStack() as stack:
        cap(server.process.pid, LARGE_CAPS)  # each connection has 128 KiB
        usual = descriptors(server)
        *held, last = (
            stack.enter_context(
                connect(server) if protocol == "http" else connect_flight(server.flight)
            )
            for _ in range(most + 1)
        )
        eventually(lambda: descriptors(server) >= usual + most - 5)
        health = b"GET /api/health HTTP/1.1\r\nHost: pharos\r\n\r\n"
        request = (
            health if protocol == "http" else call(b"GetFlightInfo", message(b""), server.admin)
        )
        last.sendall(request)
        held[-1].sendall(request)
        answer = held[-1].recv(100)
        calls_at_once = struct.pack(">HI", 3, 128)  # among the settings of HTTP/2
        assert (b"200 OK" if protocol == "http" else calls_at_once) in answer
        last.settimeout(0.2)
        pytest.raises(TimeoutError, last.recv, 9)
        last.settimeout(60)
        held[0].close()
        assert last.recv(9) == answer[:9]


def test_idle_clients_are_closed_and_their_work_dropped():
    idle = {"PHAROS_CLIENT_IDLE_SECS": 1, "PHAROS_UPLOAD_IDLE_SECS": 1}
    with Server(None, **idle, **FEW_THREADS) as server, ExitStack() as stack:
        cap(server.process.pid, SERVER_CAPS)
        server.session.headers["Connection"] = "close"
        route = "/api/admin/datasets/upload/initiate?path=a"
        assert server.request("POST", route, auth=server.admin).ok
        client = Client(server.flight, server.admin)
        reader = client.reader(client.info(ENDLESS))
        silent = [
            connect(server),
            connect_flight(server.flight),
            send_raw(server, {"sql": ENDLESS}),
        ]
        server.await_queries()
        for connection in map(stack.enter_context, silent):
            with suppress(ConnectionResetError):
                while connection.recv(MIB):  # times out, or never ends, unless the server closes it
                    pass
        with pytest.raises(ArrowException):
            reader.read_all()
        eventually(lambda: contents(server.state / "tmp"), {})
