"""The Flight SQL server, through pyarrow's client."""

import random
import socket
import ssl
import struct
import time
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal

import pyarrow as pa
import pytest
import requests
from flight_sql import Client, basic, command, decode, encode, pack
from harness import CHECKOUT, Server, as_rows, run
from pyarrow import flight

from bench.certificates import make_certificate

EXAMPLES = CHECKOUT / "examples"
ENDLESS = "SELECT * FROM range(1000000000000)"
SLOW = "SELECT sum(sin(range)) FROM range(1000000000000)"


@pytest.fixture(scope="module")
def server():
    with Server(EXAMPLES, BEACON_AUTH_ENFORCE="true") as started:
        for sql in (
            "CREATE TABLE stations AS FROM (VALUES (1, 'Texel'), (2, 'O''Brien')) t(id, name)",
            "CREATE EXTERNAL TABLE sst STORED AS NC LOCATION 'sst/*.nc'",
            "CREATE VIEW station_names AS SELECT name FROM stations",
            "CREATE USER ada WITH PASSWORD 'p:w'",
            "CREATE ROLE guests",
            "GRANT ROLE guests TO USER ada",
            "GRANT SELECT ON TABLE stations TO ROLE guests",
        ):
            started.query(sql, started.admin)
        yield started


@pytest.fixture
def admin(server):
    return Client(server.flight, server.admin)


@pytest.fixture
def ada(server):
    return Client(server.flight, ("ada", "p:w"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM sst",
        "SELECT time, avg(sst), count(*) FROM sst GROUP BY time ORDER BY time",
        "SELECT * FROM sst WHERE false",
        "SELECT 1 AS a, 2 AS a, NULL AS n, [1, NULL] AS l, {'x': 'y'} AS s, 1.5::DECIMAL(9, 2)",
        "SELECT 'b'::ENUM('a', 'b') AS e FROM range(70000)",
        "SELECT range, repeat('é', range % 50) FROM range(300000)",
        "DESCRIBE sst",
        "SUMMARIZE stations",
        "SHOW TABLES",
        "EXPLAIN SELECT 1",
    ],
)
def test_answers_are_those_of_http(server, admin, sql):
    assert admin.query(sql).equals(server.query(sql, server.admin))


def test_batches_stay_below_the_usual_limit_of_grpc_clients(admin):
    table = admin.query("SELECT repeat('x', 500) FROM range(40000)")
    assert max(batch.nbytes for batch in table.to_batches()) < 4 << 20


def test_logins(server):
    with pytest.raises(flight.FlightUnauthenticatedError, match="needs a login"):
        Client(server.flight).query("SELECT 1")
    with pytest.raises(flight.FlightUnauthenticatedError, match="wrong user name or password"):
        Client(server.flight, ("ada", "guess"))
    client = Client(server.flight)
    client.options = flight.FlightCallOptions(headers=[basic(("ada", "p:w"))])
    assert as_rows(client.query("SELECT count(*) FROM stations")) == [(2,)]
    client.options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer nonsense")])
    with pytest.raises(flight.FlightUnauthenticatedError, match="token"):
        client.query("SELECT 1")


def test_a_login_in_the_payload_of_the_handshake(server):
    class Login(flight.ClientAuthHandler):
        def authenticate(self, outgoing, incoming):
            outgoing.write(flight.BasicAuth("ada", "p:w").serialize())
            self.token = incoming.read()

        def get_token(self):
            return self.token

    client, login = Client(server.flight), Login()
    client.flight.authenticate(login)
    client.options = flight.FlightCallOptions(
        headers=[(b"authorization", b"Bearer " + login.token)]
    )
    assert client.query("FROM stations").num_rows == 2


def test_a_token_dies_with_its_user(server, admin):
    admin.update("CREATE USER brief WITH PASSWORD 'x'")
    client = Client(server.flight, ("brief", "x"))
    client.query("SELECT 1")
    for sql in "DROP USER brief", "CREATE USER brief WITH PASSWORD 'x'":
        admin.update(sql)
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.query("SELECT 1")


def test_grants_hold(ada, admin):
    with pytest.raises(pa.ArrowKeyError, match="permission denied"):
        ada.query("FROM sst")
    for attempt in ada.update, ada.query:
        with pytest.raises(flight.FlightUnauthorizedError, match="super-user"):
            attempt("DELETE FROM stations")
    tables = ada.query(command("CommandGetTables", (5, 1)))
    assert tables["table_name"].to_pylist() == ["stations"]
    with pytest.raises(pa.ArrowKeyError, match="ticket"):
        ada.reader(admin.info("FROM sst")).read_all()
    with pytest.raises(pa.ArrowKeyError, match="prepared statement"):
        ada.execute(admin.prepare("FROM sst")[0])


def test_anonymous_access_and_lives():
    lives = {
        f"BEACON_FLIGHT_SQL_{kind}_TTL_SECS": 2
        for kind in ("TOKEN", "STATEMENT", "PREPARED_STATEMENT")
    }
    with Server(EXAMPLES, BEACON_FLIGHT_SQL_ALLOW_ANONYMOUS="true", **lives) as server:
        client, admin = Client(server.flight), Client(server.flight, server.admin)
        assert server.flight.startswith("127.0.0.1:")
        assert as_rows(client.query("SELECT 7")) == [(7,)]
        info, handle = client.info("SELECT 1"), client.prepare("SELECT 1")[0]
        time.sleep(2.05)
        for late in (
            lambda: client.reader(info).read_all(),
            lambda: client.execute(handle),
            lambda: admin.query("SELECT 1"),
        ):
            with pytest.raises(pa.ArrowException, match="expired"):
                late()


def test_a_statement_runs_once(admin):
    admin.update("CREATE TABLE once (n INTEGER)")
    insert = "INSERT INTO once VALUES (1)"
    admin.prepare(insert)
    admin.prepare("INSERT INTO once VALUES (?)")
    admin.flight.get_schema(command("CommandStatementQuery", (1, insert)), admin.options)
    info = admin.info(insert)
    assert as_rows(admin.reader(info).read_all()) == [(1,)]
    with pytest.raises(pa.ArrowKeyError, match="used"):
        admin.reader(info).read_all()
    assert admin.update("DELETE FROM once") == 1
    assert admin.info(SLOW).schema.types == [pa.float64()]  # it would never end
    admin.update("DROP TABLE once")


def test_failures_carry_their_message(admin):
    with pytest.raises(pa.ArrowInvalid, match="größe"):
        admin.query("SELECT größe FROM stations")
    late = "SELECT CASE WHEN range = 2000000 THEN error('100% wrong') END FROM range(3000000)"
    with pytest.raises(pa.ArrowInvalid, match="100% wrong"):
        admin.query(late)
    with pytest.raises(pa.ArrowNotImplementedError, match="CommandStatementSubstraitPlan"):
        admin.query(command("CommandStatementSubstraitPlan"))
    with pytest.raises(pa.ArrowNotImplementedError, match="BeginTransaction"):
        admin.action("BeginTransaction", b"")


@pytest.mark.parametrize(
    "value",
    [
        pa.scalar("it's -- ? $1 \\' \" é"),
        pa.scalar(-(2**63)),
        pa.scalar(2**64 - 1, pa.uint64()),
        pa.scalar(0.1),
        pa.scalar(float("-inf")),
        pa.scalar(0.1, pa.float32()),
        pa.scalar(True),
        pa.scalar(None, pa.int32()),
        pa.scalar(b"\x00\xff'"),
        pa.scalar(Decimal("-12.3400")),
        pa.scalar(date(1969, 12, 31)),
        pa.scalar(time_of_day(23, 59, 1, 5)),
        pa.scalar(datetime(2021, 6, 1, 12, 0, 0, 123456)),
        pa.scalar(datetime(2021, 6, 1, 12, tzinfo=UTC), pa.timestamp("ms", "Europe/Paris")),
        pa.scalar(["it's", None]),
        pa.scalar([[0.5], []]),
    ],
    ids=str,
)
def test_a_parameter_comes_back_as_it_was(admin, value):
    handle, _, parameters = admin.prepare("SELECT ? AS v, '?' AS mark")
    assert len(parameters) == 1
    assert as_rows(admin.execute(handle, value)) == [(value.as_py(), "?")]


def test_parameters_that_are_durations_lists_and_categories(admin):
    handle = admin.prepare("SELECT TIMESTAMP '2020-01-01' + ?")[0]
    for unit in "s", "ms", "us", "ns":
        later = admin.execute(handle, pa.scalar(timedelta(days=-400, seconds=1), pa.duration(unit)))
        assert as_rows(later) == [(datetime(2018, 11, 27, 0, 0, 1),)]
    handle = admin.prepare("SELECT id FROM stations WHERE name IN ?")[0]
    assert as_rows(admin.execute(handle, ["Kiel", "O'Brien"])) == [(2,)]
    query = command("CommandPreparedStatementQuery", (1, admin.prepare("SELECT ?")[0]))
    admin.put(query, pa.table({"p": pa.DictionaryArray.from_arrays([1], ["a", "b"])}))
    assert as_rows(admin.query(query)) == [("b",)]
    repeated = pa.DictionaryArray.from_arrays([0] * 200, ["x" * 1000000])
    with pytest.raises(pa.ArrowException, match="more than 128 MiB"):
        admin.put(query, pa.table({"p": repeated}))


def test_a_query_keeps_its_values_and_an_update_does_not(admin):
    """Arrow's C++ and Go clients send a schema and no rows when they run a statement again."""
    values = pa.table({"n": [7]})
    query = command("CommandPreparedStatementQuery", (1, admin.prepare("SELECT ?")[0]))
    for sent in values, values.schema.empty_table(), pa.table({}):
        admin.put(query, sent)
        assert as_rows(admin.query(query)) == [(7,)]
    admin.update("CREATE TABLE again (n INTEGER)")
    handle = admin.prepare("INSERT INTO again VALUES (?)")[0]
    insert = command("CommandPreparedStatementUpdate", (1, handle))
    with pytest.raises(pa.ArrowInvalid, match="have no values"):
        admin.put(insert, pa.table({}))
    admin.execute(handle, 1)
    assert (admin.put(insert, values), admin.put(insert, values.schema.empty_table())) == (1, 0)
    assert as_rows(admin.query("FROM again")) == [(1,), (7,)]
    admin.update("DROP TABLE again")


def test_drivers_can_name_the_catalog_and_the_schema(ada):
    def entry(name, value):
        return encode((1, encode((1, name), (2, encode((1, value))))))

    current = entry("catalog", "beacon") + entry("schema", "public")
    assert ada.action("GetSessionOptions", b"") == [current]
    assert ada.action("SetSessionOptions", current) == [b""]
    refused = ada.action("SetSessionOptions", entry("catalog", "other") + entry("zone", "CET"))
    assert refused == [entry("catalog", 2) + entry("zone", 1)]
    assert ada.action("CloseSession", b"") == [encode((1, 1))]


def test_prepared_queries(admin):
    sql = "SELECT name FROM stations WHERE id >= $1 AND name <> $2 AND id-$1 < 5"
    handle, columns, parameters = admin.prepare(sql)
    assert columns == pa.schema({"name": pa.string()})
    assert pa.types.is_integer(parameters.types[0])
    assert parameters.types[1] == pa.string()
    with pytest.raises(pa.ArrowInvalid, match="have no values"):
        admin.execute(handle)
    with pytest.raises(pa.ArrowInvalid, match="has 2 parameters, but 1 came"):
        admin.execute(handle, 1)
    assert as_rows(admin.execute(handle, -1, "O'Brien")) == [("Texel",)]
    assert as_rows(admin.execute(handle, 2, "")) == [("O'Brien",)]
    admin.action("ClosePreparedStatement", pack("ActionClosePreparedStatementRequest", (1, handle)))
    with pytest.raises(pa.ArrowKeyError, match="unknown"):
        admin.execute(handle)


def test_parameters_name_files_and_prune_them(admin):
    handle = admin.prepare("EXPLAIN ANALYZE SELECT sst FROM read_netcdf(?) WHERE time < ?")[0]
    plan = admin.execute(handle, "sst/*.nc", datetime(1900, 1, 1))["plan"].to_pylist()
    assert any("filtered=true" in part and "\nrows=0" in part for part in plan)


def test_prepared_updates(admin):
    admin.update("CREATE TABLE casts (id INTEGER NOT NULL, taken TIMESTAMP)")
    handle, columns, parameters = admin.prepare("INSERT INTO casts VALUES (?, ?);")
    assert (len(columns), parameters.types) == (0, [pa.int32(), pa.timestamp("us")])
    insert = command("CommandPreparedStatementUpdate", (1, handle))
    taken = [datetime(2020, 1, 1)] * 3
    assert admin.put(insert, pa.table({"a": [1, 2, 3], "b": taken})) == 3
    with pytest.raises(pa.ArrowInvalid, match="NOT NULL"):
        admin.put(insert, pa.table({"a": [4, 5, None], "b": taken}))
    handle = admin.prepare("UPDATE casts SET id = ? WHERE id = ?")[0]
    update = command("CommandPreparedStatementUpdate", (1, handle))
    assert admin.put(update, pa.table({"a": [10, 20], "b": [1, 2]})) == 2
    assert admin.query("FROM casts ORDER BY id")["id"].to_pylist() == [3, 10, 20]
    admin.update("DROP TABLE casts")


def test_lists_of_catalogs_schemas_and_tables(admin):
    def listed(name, *fields):
        return as_rows(admin.query(command(name, *fields)))

    def names(*fields):
        return [row[2] for row in listed("CommandGetTables", (2, "public"), *fields)]

    assert listed("CommandGetCatalogs") == [("beacon",)]
    assert ("TABLE",) in listed("CommandGetTableTypes")
    assert listed("CommandGetDbSchemas", (1, "beacon"), (2, "pub%")) == [("beacon", "public")]
    assert listed("CommandGetDbSchemas", (1, "")) == []
    assert names((3, "s%")) == ["sst", "station_names", "stations"]
    assert names((3, "station_")) == ["stations"]
    assert names((3, "station\\_%")) == names((4, "VIEW")) == ["station_names"]
    assert names((3, "s*")) == []
    [(*_, kind, schema)] = listed("CommandGetTables", (3, "sst"), (5, 1))
    assert kind == "TABLE"
    assert pa.ipc.read_schema(pa.py_buffer(schema)) == admin.query("FROM sst LIMIT 0").schema
    for keys in "PrimaryKeys", "ImportedKeys", "ExportedKeys", "CrossReference":
        table = admin.query(command(f"CommandGet{keys}", (3, "stations")))
        assert (table.num_rows, table.schema.field("key_sequence").type) == (0, pa.int32())
    assert [row[:2] for row in listed("CommandGetXdbcTypeInfo", (1, 12))] == [("VARCHAR", 12)]


def test_sql_info(admin):
    everything = admin.query(command("CommandGetSqlInfo"))
    assert everything.schema.field("value").type.mode == "dense"
    assert not any(member.nullable for member in everything.schema.field("value").type)
    facts = dict(as_rows(everything))
    assert (facts[0], facts[3], facts[504]) == ("Pharos Flight SQL", False, '"')
    assert "QUALIFY" in facts[508]
    assert facts[522] and facts[540]  # or JDBC says that there is no GROUP BY and no UNION
    packed = admin.query(command("CommandGetSqlInfo", (1, bytes([0, 3]))))
    assert packed["info_name"].to_pylist() == [0, 3]


def test_cancellation(server, admin):
    def cancel(info):
        return decode(admin.action("CancelFlightInfo", encode((1, info.serialize())))[0])[1]

    waiting = admin.info(SLOW)
    assert cancel(waiting) == 1
    with pytest.raises(pa.ArrowKeyError, match="ticket"):
        admin.reader(waiting).read_all()

    info = admin.info(ENDLESS)
    reader = admin.reader(info)
    reader.read_chunk()
    assert server.await_queries("running")[0]["query"] == {"sql": ENDLESS}
    assert cancel(info) == 2
    with pytest.raises(pa.ArrowException, match="cancelled"):
        reader.read_all()

    reader = admin.reader(admin.info(ENDLESS))
    reader.read_chunk()
    reader.cancel()
    server.await_queries()

    ticket = admin.info(SLOW).endpoints[0].ticket
    hasty = flight.FlightCallOptions(headers=[basic(server.admin)], timeout=0.2)
    with pytest.raises(flight.FlightTimedOutError):
        admin.flight.do_get(ticket, hasty).read_all()
    server.await_queries()


def test_a_reader_that_waits_holds_up_no_other_call_and_no_stop():
    with Server(EXAMPLES) as server:
        client = Client(server.flight, server.admin)
        reader = client.reader(client.info(ENDLESS))
        reader.read_chunk()
        assert client.query("FROM range(500000)").num_rows == 500000
    with pytest.raises(pa.ArrowException):
        reader.read_all()


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def call(method, body, login):
    """The bytes of a whole HTTP/2 connection with one call."""
    headers = [
        (b":method", b"POST"),
        (b":scheme", b"http"),
        (b":authority", b"localhost"),
        (b":path", b"/arrow.flight.protocol.FlightService/" + method),
        basic(login),
    ]
    block = b"".join(bytes([0, len(k)]) + k + bytes([len(v)]) + v for k, v in headers)
    opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"")
    return opening + frame(1, 4, 1, block) + frame(0, 1, 1, body)


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def message(content):
    return struct.pack(">BI", 0, len(content)) + content


def test_malformed_input_closes_that_connection_alone(server, admin):
    good = call(b"GetFlightInfo", message(b""), server.admin)
    for sent in (
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        good[:33] + frame(1, 4, 1, b"\xff" * 20),
        good[:33] + frame(0, 0, 0, b"data on no stream"),
        call(b"GetFlightInfo", message(b"\x12\xff\xff\xff\x7f"), server.admin),
        call(b"GetFlightInfo", b"\x00\xff\xff\xff\xff", server.admin),
        call(b"GetFlightInfo", b"\x07\x00\x00\x00\x00", server.admin),
        call(b"DoGet", message(b"0123456789")[:-3], server.admin),
    ):
        with connect(server.flight) as connection:
            connection.sendall(sent)
            while connection.recv(65536):  # times out unless the server closes it
                pass
        assert as_rows(admin.query("SELECT 1")) == [(1,)]


def test_damaged_parameters_harm_nothing(server, admin):
    handle = admin.prepare("SELECT ?, ?")[0]
    batch = pa.record_batch({"a": ["text", None], "b": [1.5, 2.5]})
    descriptor = encode((1, 2), (2, pack("CommandPreparedStatementQuery", (1, handle))))
    schema, rows = (pa.ipc.read_message(part.serialize()) for part in (batch.schema, batch))
    chance = random.Random(5)
    for _ in range(150):
        parts = [bytearray(part) for part in (schema.metadata, rows.metadata, rows.body)]
        part = chance.choice(parts)
        part[chance.randrange(len(part))] = chance.choice([0, 1, 127, 255])
        body = message(encode((1, descriptor), (2, parts[0])))
        body += message(encode((2, parts[1]), (1000, parts[2])))
        with connect(server.flight) as connection:
            goodbye = frame(7, 0, 0, bytes(8))  # so that the server closes after its reply
            connection.sendall(call(b"DoPut", body, server.admin) + goodbye)
            while connection.recv(65536):
                pass
    assert as_rows(admin.execute(handle, "a", 2)) == [("a", 2)]


def test_tls(tmp_path):
    certificate, key = make_certificate(tmp_path, "127.0.0.1")
    with Server(EXAMPLES, PHAROS_TLS_CERTIFICATE=certificate, PHAROS_TLS_KEY=key) as server:
        sql = "SELECT range, range::VARCHAR FROM range(500000)"
        assert server.url.startswith("https://")
        with pytest.raises(requests.exceptions.SSLError):
            server.get("/api/health")
        server.session.verify = str(certificate)
        client = Client(server.flight, server.admin, tls_root_certs=certificate.read_bytes())
        assert client.query(sql).equals(server.query(sql))
        with pytest.raises(flight.FlightError):
            Client(server.flight, server.admin)
        context = ssl.create_default_context(cafile=certificate)
        context.set_alpn_protocols(["h2"])
        with context.wrap_socket(connect(server.flight), server_hostname="127.0.0.1") as secured:
            assert secured.selected_alpn_protocol() == "h2"


def test_wrong_tls_settings_stop_the_start(tmp_path):
    certificate, key = make_certificate(tmp_path, "127.0.0.1")
    other_key = make_certificate(tmp_path, "127.0.0.2")[1]
    for files, cause in (
        (("", key), "needs both"),
        ((certificate, tmp_path / "absent.pem"), "absent.pem: No such file"),
        ((certificate, other_key), "do not match"),
    ):
        settings = dict(zip(("PHAROS_TLS_CERTIFICATE", "PHAROS_TLS_KEY"), files, strict=True))
        done = run("serve", BEACON_PORT=0, BEACON_DATA_DIR=tmp_path / "state", **settings)
        assert (done.returncode, cause in done.stderr.decode()) == (1, True), done.stderr
