"""Tables and catalogs on other servers: a second Pharos, and a pyarrow Flight server."""

import base64
import random
import shutil
import signal
import socket
import threading
from decimal import Decimal

import pyarrow as pa
import pytest
from flight_sql import unpack
from harness import CHECKOUT, Server, as_rows, failure, rows
from pyarrow import flight

from bench import databases
from bench.certificates import make_certificate

EXAMPLES = CHECKOUT / "examples"
KEY = base64.b64encode(bytes(32)).decode()
CASTS = """CREATE TABLE casts AS SELECT
    range::INTEGER AS id, nullif(range % 7, 3)::TINYINT AS flag,
    (['0.1', '-0.0', '0', 'nan', '-inf', '2.5', NULL]::FLOAT[])[1 + range % 7] AS f,
    (range * 0.25)::DECIMAL(9, 2) AS amount,
    ['a', 'A', 'O''Brien', 'back\\', 'é', '', NULL, '2020-01-03', '2020-01-03T00:00:00'][1 + range % 9] AS "na""me",
    DATE '2020-01-01' + range::INTEGER AS day,
    TIMESTAMP '2020-01-01' + to_microseconds(range * 43200000001) AS time,
    (TIMESTAMP '2020-01-01' + to_hours(range))::TIMESTAMPTZ AS zoned,
    range % 2 = 0 AS even, [range, NULL] AS pair, (['z', 'b'][1 + range % 2])::ENUM('z', 'b') AS kind
    FROM range(63)"""  # noqa: E501


def run(server, *statements):
    for sql in statements:
        server.query(sql, server.admin)


def login(server):
    return "('username' '{}', 'password' '{}')".format(*server.admin)


def remote_table(name, address, table, options=""):
    location = f"LOCATION 'beacon://{address}/{table}'"
    return f"CREATE EXTERNAL TABLE {name} STORED AS REMOTE {location} {options}"


def sent(server, sql):
    """The statements that went to other servers."""
    plans = server.rows(f"EXPLAIN ANALYZE {sql}", server.admin)
    lines = [line for kind, plan in plans if kind == "remote" for line in plan.splitlines()]
    return [line.removeprefix("sent=") for line in lines if line.startswith("sent=")]


def locally(sql):
    """A table function keeps a statement from running on the other server whole."""
    return f"SELECT q.* FROM ({sql}) q, range(1)"


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    root = tmp_path_factory.mktemp("far")
    shutil.copytree(EXAMPLES / "sst", root / "sst")
    (root / "twins.csv").write_text("TEMP,temp\n1,2\n")
    with Server(root) as server:
        run(
            server,
            CASTS,
            "CREATE TABLE stations AS FROM (VALUES (1, 'Texel'), (2, 'Brest')) t(id, name)",
            "CREATE TABLE hidden AS SELECT 'private' AS name",
            """CREATE TABLE "it's ""odd" AS SELECT 1 AS "a""; b" """,
            "CREATE EXTERNAL TABLE sst STORED AS NC LOCATION 'sst/*.nc'",
            "CREATE VIEW many AS SELECT range AS n, 'row ' || range AS label FROM range(1000000)",
            "CREATE EXTERNAL TABLE twins STORED AS CSV LOCATION 'twins.csv'",
        )
        yield server


@pytest.fixture(scope="module")
def near(far):
    with Server(EXAMPLES, BEACON_SECRETS_KEY=KEY) as server:
        options = f"OPTIONS {login(far)}"
        run(
            server,
            remote_table("casts", far.flight, "casts", options),
            remote_table("places", far.flight, "public.stations", options),
            remote_table("odd", far.flight, "it''s \"odd", options),
            f"ATTACH 'grpc://{far.flight}' AS far WITH {login(far)}",
        )
        yield server


@pytest.mark.parametrize("table", ["sst", "many", "twins", "stations"])
def test_a_table_arrives_as_it_is(near, far, table):
    expected = far.query(f"FROM {table}")
    assert near.query(f"FROM far.public.{table}").equals(expected)
    assert near.query(f"SELECT t.* FROM far.{table} t, range(1)").num_rows == expected.num_rows


def test_names_that_differ_by_case_stay_apart(near):
    assert near.rows("SELECT temp - TEMP FROM far.twins, range(1) WHERE temp = 2") == [(1,)]


def test_types_survive(near, far):
    assert repr(near.rows("FROM casts")) == repr(far.rows("FROM casts"))
    ours, theirs = near.query(locally("FROM casts")).schema, far.query("FROM casts").schema
    assert ours.types[:-1] == theirs.types[:-1]


def test_filters_drop_no_row(near, far):
    operands = {
        "id": ["5", "2.5", "-1", "7e0", "NULL"],
        "flag": ["3", "4", "1000"],
        "f": ["0", "0.1", "0.1e0", "2.5", "'nan'::FLOAT"],
        "amount": ["1.25", "1.251", "3"],
        '"na""me"': [
            "'a'",
            "'O''Brien'",
            "'back\\'",
            "''",
            "'2020-01-03'",
            "'2020-01-03 00:00:00'",
        ],
        "day": ["'2020-01-09'", "TIMESTAMP '2020-01-09 12:00:00'"],
        "time": ["'2020-01-02 00:00:00.000002'", "DATE '2020-01-05'"],
        "zoned": ["TIMESTAMPTZ '2020-01-01 07:00:00+02:00'"],
        "even": ["true"],
        "id + 1": ["9"],
    }
    chance = random.Random(8)

    def condition(depth):
        if depth and chance.random() < 0.6:
            joined = chance.choice([" AND ", " OR "]).join(condition(depth - 1) for _ in range(2))
            return f"{chance.choice(['', 'NOT '])}({joined})"
        column, values = chance.choice(list(operands.items()))
        a, b = chance.choice(values), chance.choice(values)
        sign = chance.choice(["=", "<>", "<", "<=", ">", ">="])
        tests = [f"{sign} {a}"] * 3 + [f"IN ({a}, {b})", f"NOT IN ({a}, {b})", "IS NULL"]
        return chance.choice([f"{a} {sign} {column}", *(f"{column} {test}" for test in tests)])

    for _ in range(120):
        sql = f"SELECT id FROM casts WHERE {condition(2)}"
        assert sorted(near.rows(locally(sql))) == sorted(far.rows(sql)), sql


def test_columns_and_filters_are_sent(near):
    sql = """SELECT amount FROM casts WHERE id > 3 AND "na""me" = 'O''Brien' AND abs(f) < 2"""
    [statement] = sent(near, locally(sql))
    columns, filters = statement.split(' FROM "casts" WHERE ')
    assert set(columns.removeprefix("SELECT ").split(", ")) == {
        '"id"',
        '"f"',
        '"amount"',
        '"na""me"',
    }
    assert set(filters.split(" AND ")) == {
        '("id" > 3)',
        """(CAST("na""me" AS VARCHAR) = 'O''Brien')""",
    }
    assert near.rows(locally("FROM odd")) == near.rows("FROM odd") == [(1,)]
    assert near.rows(locally("SELECT id FROM casts WHERE kind < 'c' AND id < 3")) == [(1,)]


def test_each_scan_of_a_table_keeps_its_rows(near):
    sql = "SELECT a.id, b.id FROM casts a, casts b WHERE a.id = 1 AND b.id = 60"
    assert near.rows(locally(sql)) == [(1, 60)]
    sql = "SELECT count(*) FROM casts a, casts b WHERE a.id = 1"
    assert near.rows(locally(sql)) == [(63,)]


def test_one_query_joins_files_a_database_and_another_server(near):
    files = "read_netcdf('sst/*.nc')"
    [(first, cells)] = near.rows(
        f"SELECT time, count(*) FROM {files} GROUP BY 1 ORDER BY 1 LIMIT 1"
    )
    sql = f"""SELECT name, depth, count(*) FROM {files}, far.stations JOIN gauges USING (id)
              WHERE time <= '{first}' AND depth > 10 AND name <> 'Oslo' GROUP BY ALL"""
    with databases.postgres() as postgres:
        postgres.sql(
            "CREATE TABLE gauges AS SELECT id, 10 * id AS depth FROM generate_series(1, 3) id"
        )
        run(near, databases.create_table("gauges", "POSTGRES", "gauges", postgres.options()))
        assert near.rows(sql) == [("Brest", 20, cells)]
        to_database, to_server = sorted(sent(near, sql), key=lambda text: "stations" in text)
        scan = dict(near.rows(f"EXPLAIN ANALYZE {sql}"))["scan"]
    assert '"depth" > 10' in to_database and "<> 'Oslo'" in to_server
    assert "files_read=1\n" in scan and "files_pruned=0" not in scan


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (
            "SELECT name, count(*) / 2 FROM far.public.casts JOIN far.stations USING (id) -- why\n"
            "GROUP BY name ORDER BY name;",
            "SELECT name, count(*) / 2 FROM public.casts JOIN public.stations USING (id) "
            "GROUP BY name ORDER BY name",
        ),
        (
            "WITH p AS (FROM places) SELECT max(name) FROM p JOIN casts USING (id)",
            'WITH "places" AS (SELECT * FROM "public"."stations"), '
            '"casts" AS (SELECT * FROM public."casts"), '
            "p AS (FROM places) SELECT max(name) FROM p JOIN casts USING (id)",
        ),
    ],
)
def test_a_statement_over_one_remote_runs_there(near, far, sql, expected):
    assert sent(near, sql) == [expected]
    assert near.query(sql, near.admin).equals(far.query(expected))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT id, id FROM places WHERE id = 1", [(1, 1)]),
        ("SELECT far.name FROM far.stations AS far WHERE id = 1", [("Texel",)]),
        ("SELECT count(*) FROM public.places", [(2,)]),
        ("SELECT count(*) FROM places, far.stations", [(4,)]),
        ("SELECT $$it's$$ FROM places LIMIT 1", [("it's",)]),
    ],
)
def test_other_statements_run_here(near, sql, expected):
    assert near.rows(sql) == expected
    assert all(statement.startswith(('SELECT "', "SELECT 1")) for statement in sent(near, sql))


def test_a_reader_gains_nothing_from_the_stored_login(near, far):
    for sql in (
        "FROM far.system.users",
        "SELECT current_setting('threads') FROM places",
        f"ATTACH '{far.flight}' AS mine",
        remote_table("mine", far.flight, "hidden"),
        """FROM pharos_foreign('{"catalog": "far", "from": "hidden"}')""",
        "DETACH far",
    ):
        assert "permi" in near.failure(sql), sql
    assert "'hidden' not found" in near.failure("FROM places, hidden")
    assert near.rows("FROM far.system.users", near.admin)
    sql = "EXPLAIN WITH HIDDEN AS (SELECT 1) FROM hidden, places"
    assert "statement=" not in str(near.rows(sql))
    assert far.admin[1] not in str(near.rows("EXPLAIN ANALYZE FROM places, far.stations"))


def test_grants_logins_and_restarts(far, tmp_path):
    attach = f"ATTACH '{far.flight}' AS {{}} WITH "
    with Server(EXAMPLES, tmp_path, BEACON_AUTH_ENFORCE="true") as server:
        for sql, cause in (
            (attach.format("x") + "('username' 'nobody', 'password' 'x')", "cannot log in"),
            (attach.format("x") + "('pasword' 'x')", "pasword"),
            (attach.format("beacon") + login(far), "own"),
            (f"ATTACH '{far.flight}' AS x", "needs a login"),
            (f"ATTACH 'grpc://me:x@{far.flight}' AS x", "not in the URL"),
            (f"ATTACH '{far.url}' AS x", "does not answer as Flight SQL"),
            (remote_table("t", far.flight, "stations", f"OPTIONS {login(far)}"), "SECRETS_KEY"),
            ("DETACH x", "not found"),
        ):
            assert cause in server.failure(sql, server.admin), sql
        run(
            server,
            "CREATE SECRET s (TYPE BEACON, USERNAME '{}', PASSWORD '{}')".format(*far.admin),
            remote_table("t", far.flight, "stations", "OPTIONS ('secret' 's')"),
            attach.format("brief") + login(far),
            "CREATE VIEW v AS FROM brief.stations",
            "CREATE USER ada WITH PASSWORD 'x'",
            "CREATE ROLE guests",
            "GRANT ROLE guests TO USER ada",
            "GRANT SELECT ON TABLE v TO ROLE guests",
        )
        assert len(server.rows("FROM v", ("ada", "x"))) == 2
        for sql in "FROM brief.stations", "FROM t":
            assert "permission denied" in server.failure(sql, ("ada", "x"))
    with Server(EXAMPLES, tmp_path, BEACON_SECRETS_KEY=KEY) as server:
        assert "not found" in server.failure("FROM brief.stations")
        run(server, attach.format("kept") + login(far), "CREATE TABLE moved AS FROM kept.stations")
    assert not any(far.admin[1].encode() in file.read_bytes() for file in tmp_path.rglob("*.db*"))
    state = {"BEACON_DATA_DIR": tmp_path, "BEACON_SECRETS_KEY": KEY}
    assert rows(EXAMPLES, "FROM kept.stations", **state) == rows(EXAMPLES, "FROM moved", **state)
    with Server(EXAMPLES, tmp_path, BEACON_SECRETS_KEY=KEY) as server:
        assert len(rows(EXAMPLES, "FROM kept.stations", **state)) == 2
        run(server, "DETACH kept")
        assert "not found" in server.failure("FROM kept.stations")


def test_tls_is_verified(tmp_path):
    certificate, key = make_certificate(tmp_path, "127.0.0.1")
    stranger = make_certificate(tmp_path, "127.0.0.2")[0]
    secured = {"PHAROS_TLS_CERTIFICATE": certificate, "PHAROS_TLS_KEY": key}
    with Server(EXAMPLES, BEACON_FLIGHT_SQL_ALLOW_ANONYMOUS="true", **secured) as server:
        server.session.verify = str(certificate)
        run(server, "CREATE VIEW many AS FROM range(500000)")
        port = server.flight.split(":")[1]
        for url, trusted, cause in (
            (f"grpc+tls://{server.flight}", stranger, "no authority that is trusted"),
            (f"grpc+tls://{server.flight}", "", "no authority that is trusted"),
            (f"https://localhost:{port}", certificate, "for another host"),
            (f"grpc://{server.flight}", certificate, "without TLS"),
        ):
            state = {"BEACON_DATA_DIR": tmp_path, "SSL_CERT_FILE": trusted}
            assert cause in failure(EXAMPLES, f"ATTACH '{url}' AS x", **state)
        with Server(EXAMPLES, SSL_CERT_FILE=certificate) as client:
            run(client, f"ATTACH '{server.flight}' AS x WITH ('tls' 'true')")
            assert client.query("FROM x.many").equals(server.query("FROM many"))


def test_a_remote_that_hangs_dies_or_is_down_is_named():
    endless = "SELECT max(value) FROM gone.endless, range(1) one(n)"
    with Server(EXAMPLES) as victim, Server(EXAMPLES, PHAROS_REMOTE_TIMEOUT_SECS=1) as server:
        run(victim, "CREATE VIEW endless AS FROM range(1000000000000)")
        run(server, f"ATTACH '{victim.flight}' AS gone WITH {login(victim)}")
        name = f"remote gone ({victim.flight}): "
        for blow, cause in (signal.SIGSTOP, "no answer for 1 s"), (signal.SIGKILL, "onnection"):
            threading.Thread(target=strike, args=(victim, blow)).start()
            message = server.failure(endless)
            victim.process.send_signal(signal.SIGCONT)
            assert message.startswith(name) and cause in message
            while blow == signal.SIGSTOP and victim.get("/api/admin/queries", victim.admin).json():
                pass
        victim.process.wait()
        assert server.failure("FROM gone.endless") == name + "cannot connect: Connection refused"
        with socket.create_server(("127.0.0.1", 0)) as silent:
            attach = f"ATTACH '127.0.0.1:{silent.getsockname()[1]}' AS silent"
            assert "no answer for 1 s" in server.failure(attach, server.admin)


def strike(victim, blow):
    """Signals a server once it is sending the endless table."""
    while not any(
        query["elapsed_ms"] > 100 and "LIMIT 0" not in str(query)
        for query in victim.get("/api/admin/queries", victim.admin).json()
    ):
        pass
    victim.process.send_signal(blow)


class Foreign(flight.FlightServerBase):
    """Answers with the named columns of one table, in two endpoints, and ignores filters."""

    table = pa.table(
        {
            "x": [1.5, -0.0, None, float("nan")],
            "word": pa.array(["a", "b", None, "a"]).dictionary_encode(),
            "text": pa.array(["a long text, past twelve bytes", "", None, "é"], pa.string_view()),
            "amount": [Decimal("1.25")] * 4,
        }
    )

    def __init__(self):
        super().__init__("grpc://127.0.0.1:0")
        self.statements, self.fault = [], None

    def columns(self, sql):
        listed = sql.removeprefix("SELECT ").split(" FROM ")[0]
        names = self.table.column_names if listed == "*" else listed.replace('"', "").split(", ")
        return self.table.select(names)

    def get_flight_info(self, context, descriptor):
        self.statements.append(sql := unpack(descriptor.command)[1].decode())
        if sql.startswith("WITH"):
            raise flight.FlightServerError("too hard")
        endpoints = [flight.FlightEndpoint(f"{half}{sql}", []) for half in (0, 2)]
        schema = pa.schema([]) if self.fault == "no schema" else self.columns(sql).schema
        return flight.FlightInfo(schema, descriptor, endpoints, -1, -1)

    def do_get(self, context, ticket):
        text = ticket.ticket.decode()
        part = self.columns(text[1:]).slice(int(text[0]), 2)
        if self.fault == "other type":
            part = part.set_column(0, "x", pa.array([1, 2], pa.int8()))
        if self.fault == "breaks off":
            return flight.GeneratorStream(part.schema, self.break_off(part))
        return flight.RecordBatchStream(part, pa.ipc.IpcWriteOptions(compression="zstd"))

    def break_off(self, part):
        yield part
        raise flight.FlightInternalError("the disk is 100% full")


def test_another_implementation(near):
    with Foreign() as other:
        run(near, remote_table("other", f"127.0.0.1:{other.port}", "t"))
        for other.fault in None, "no schema":
            assert repr(near.rows("FROM other")) == repr(as_rows(other.table))
        assert other.statements[1].startswith('WITH "other"')
        other.fault = None
        for condition, expected in (
            ("x > 1", """ WHERE ("x" > CAST('1' AS DOUBLE) OR isnan("x"))"""),
            ("x >= 0", ""),
            ("amount = 1.25", ""),
            ("word = 'it''s'", """ WHERE ("word" = 'it''s')"""),
            ("word = 'a\\'", ""),
        ):
            near.rows(f"SELECT x FROM other WHERE {condition}")
            assert other.statements[-1].endswith(f'FROM "t"{expected}')
        for other.fault, cause in (
            ("breaks off", "the disk is 100% full"),
            ("other type", "column x came with another type"),
        ):
            message = near.failure("SELECT x FROM other")
            assert message.startswith("remote other (127.0.0.1:") and cause in message
