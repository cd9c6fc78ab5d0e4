"""Rows over REST and from the watch folder, into each kind of store."""

import base64
import gzip
import json
import os
import random
import socket
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from harness import eventually
from harness import rows as local_rows
from node import Node

from bench.databases import FAR_HOST, postgres
from bench.sensors import http_request


@pytest.fixture(scope="module")
def pg():
    with postgres() as server:
        yield server


@pytest.fixture(scope="module")
def node(pg):
    with Node() as server:
        server.command("connect dbms lite where type = sqlite")
        server.command(
            f"connect dbms postgres where type=psql and ip=127.0.0.1 and port={pg.port}"
            f" and user={pg.user} and password={pg.password}"
        )
        yield server


stores = pytest.mark.parametrize("dbms", ["lab", "lite", "postgres"])
TEN = "2026-03-01 10:00:00.000000"

# Requests, one after the other, and the values of `v` that they must leave.
VALUES = {
    "new_key": (['{"a":1}', '{"a":1,"v":2}'], [None, 2]),
    "fraction_after_integer": (['{"v":1}', '{"v":2.7}'], [1, 2.7]),
    "longer_text": (['{"v":"ok"}', '{"v":"failed"}'], ["ok", "failed"]),
    "first_row_lacks_key": (['[{"a":1},{"a":2,"v":5}]'], [None, 5]),
    "later_row_lacks_text": (['[{"v":"x"},{"a":1},{"v":""}]'], ["x", None, ""]),
    "zone": (['[{"v":"2026-03-01T10:00:00Z"},{"v":"2026-03-01T12:00:00+02:00"}]'], [TEN, TEN]),
    "escaped_zone": (['{"v":"2026-03-01T12:00:00\\u002B02:00"}'], [TEN]),
    "epochs": (
        [f'{{"v":"{TEN}"}}', '{"v":1772359200000}{"v":1772359200}{"v":1772359200.0}'],
        [TEN] * 4,
    ),
    "small_number_is_no_time": ([f'{{"v":"{TEN}"}}', '{"v":5}'], ["2026-03-01 10:00:00", "5"]),
    "missing_time": ([f'{{"v":"{TEN}"}}', '{"a":1}'], [TEN, None]),
    "not_ascii": (['{"v":"21 °C"}', '{"v":"\\u00b0\\ud83c\\udf0a\\n\\""}'], ["21 °C", '°🌊\n"']),
    "leading_zeros": (['{"v":"007"}'], ["007"]),
    "text_after_integer": (['{"v":7}', '{"v":"007"}', '{"v":1.50}'], ["7", "007", "1.50"]),
    "text_after_boolean": (['{"v":true}', '{"v":"maybe"}'], ["true", "maybe"]),
    "null_first": (['{"v":null}', '{"v":3}'], [None, 3]),
    "long_integer": (['{"v":9007199254740993}', '{"v":0.5}'], ["9007199254740993", "0.5"]),
    "huge_integer": (['{"v":123456789012345678901234567890}'], ["123456789012345678901234567890"]),
    "equal_requests": (['{"v":1}', '{"v":1}'], [1, 1]),
    "case_of_key": (['{"V":1}{"v":2}'], [1, 2]),
    "separators": (['\ufeff{"v":1}\r\n\r\n{"v":2},\n[] [{\n"v" : 3\n}]\n'], [1, 2, 3]),
    "no_date": (['{"v":"2026-02-30"}'], ["2026-02-30"]),
}


@stores
def test_values_survive(node, dbms):
    for table, (bodies, wanted) in VALUES.items():
        for body in bodies:
            node.put(f"{dbms}.{table}", body)
            node.command("flush buffers")
        found = [v for (v,) in node.sql(dbms, f"select v from {table} order by row_id")]
        if table == "small_number_is_no_time":
            found[0] = found[0].removesuffix(".000000")
        assert found == wanted, table


@stores
def test_objects_stay_json(node, dbms):
    nested = {"a": [1, {"b": None}], "c": "é"}
    node.put(f"{dbms}.nested", {"v": nested})
    [(text,)] = node.sql(dbms, "select cast(v as text) as v from nested")
    assert json.loads(text) == nested


@stores
def test_names_stay_names(node, dbms):
    row = {"Wind Speed-max": 1, "12": 2, 'x"); DROP TABLE t': 3, "row_id": 4, "größe": 5}
    node.put(f"{dbms}.Odd Names", row)
    columns = node.status(f"get columns where dbms={dbms} and table=odd_names")
    assert [column["Column Name"] for column in columns] == [
        *("row_id", "insert_timestamp", "wind_speed_max", "_12"),
        *("x0x220x290x3b_drop_table_t", "_row_id", "größe"),
    ]


def test_other_programs_read_the_stores(node, pg):
    for dbms in "lite", "postgres":
        node.put(f"{dbms}.shared", {"t": "2026-03-01T12:00:00.5+02:00", "x": 0.1, "on": True})
    node.command("flush buffers")
    with closing(sqlite3.connect(node.folder / "sqlite" / "lite.db")) as file:
        found = file.execute('SELECT t, x, "on" FROM shared').fetchall()
    assert found == [("2026-03-01 10:00:00.500000", 0.1, 1)]
    assert pg.sql('SELECT t, x, "on" FROM shared') == [["2026-03-01 10:00:00.5", "0.1", "t"]]


def test_a_table_of_anylog_takes_rows_and_keeps_what_it_refuses(node, pg):
    pg.sql("CREATE TABLE old (row_id serial, id uuid, n int CHECK (n > 0), tag char(2))")
    identity = "123e4567-e89b-12d3-a456-426614174000"
    node.command("set buffer threshold where dbms=postgres and table=old and volume=1MB")
    node.put("postgres.old", {"id": identity, "n": 1}, {"n": -1}, {"tag": "long"}, {"n": 2, "w": 1})
    assert node.sql("postgres", "select id, n, w from old order by n") == [
        (identity, 1, None),
        (None, 2, 1),
    ]
    kept = node.set_aside("postgres.old.*")
    assert [json.loads(text) for text, _ in kept] == [{"n": -1}, {"tag": "long"}]
    assert "check constraint" in kept[0][1] and "too long" in kept[1][1]


BAD = {
    '[{"v":1},{"v":2},{"v"': "line 1, column 22: the text ends too soon",
    '[{"v":1},{"v":2}': "the text ends too soon",
    '{"v":1}\n{"v":oops}\n{"v":3}': "line 2, column 6: expected a value",
    '[{"v":1},7]': "line 1, column 10: expected an object",
    '{"v":01}': "expected , or }",
    '{"v":NaN}': "expected a value",
    '{"v":"\\u0000"}': "an escape is wrong",
    '{"v":"\\ud800"}': "an escape is wrong",
    '{"v":1}\0{"v":2}': "expected an object",
    b'{"v":"\xb0"}': "not UTF-8",
    '{"v":1,"V":2}': "row 1 has two keys for the column v",
    '{"v":' + "[" * 300 + "]" * 300 + "}": "nested more than 256 deep",
    json.dumps({"k" * 64: 1}): "more than 63 bytes",
    json.dumps({f"k{i}": i for i in range(1501)}): "more than 1500 different keys",
    " ": "the body is empty",
}


def test_a_bad_request_stores_nothing(node):
    for body, message in BAD.items():
        response = node.try_put("lab.bad", body)
        assert (response.status_code, message in response.text) == (400, True), response.text
    assert "not found" in node.failure("FROM lab.bad")
    assert node.send("PUT", {"table": "t"}, "{}").text == "dbms is missing"
    assert "reserved" in node.try_put("public.t", "{}").text


def test_a_request_that_was_cut_off_can_be_sent_again(node):
    body, address = b'{"v":1}\n{"v":2}\n', urlsplit(node.url)
    login = base64.b64encode(":".join(node.admin).encode()).decode()
    headers = {"Authorization": f"Basic {login}", "dbms": "lab", "table": "retried"}
    with socket.create_connection((address.hostname, address.port), timeout=30) as line:
        line.sendall(http_request("PUT /", headers, body).removesuffix(b'{"v":2}\n'))
    node.put("lab.retried", body)
    assert node.rows("SELECT v FROM lab.retried") == [(1,), (2,)]


def random_value(rng, depth=0):
    text = "".join(rng.choices('a"\\/\n é€🌊{}[],:', k=rng.randrange(20)))
    if depth < 2 and rng.random() < 0.3:
        items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
        return rng.choice([items, {text + str(i): item for i, item in enumerate(items)}])
    return rng.choice([text, None, True, rng.randint(-(2**40), 2**40), rng.uniform(-1, 1) * 1e-9])


def test_random_rows_agree_with_python(node):
    rng, sent = random.Random(1), []
    for _ in range(20):
        batch = []
        for _ in range(rng.randrange(1, 400)):
            row = {
                "i": rng.randint(-(2**63), 2**63 - 1),
                "x": rng.gauss() * 10 ** rng.randint(-30, 30),
            }
            row |= {"s": f"s{random_value(rng, 2)}", "j": [random_value(rng)]}
            batch.append(dict(rng.sample(list(row.items()), rng.randint(0, 4))))
        sent += batch
        spelling = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice([None, 1])}
        node.put("lab.random", json.dumps(batch, **spelling))
    found = node.rows("SELECT i, x, s, j::VARCHAR FROM lab.random ORDER BY row_id")
    assert [(i, x, s, j and json.loads(j)) for i, x, s, j in found] == [
        tuple(map(row.get, "ixsj")) for row in sent
    ]


def test_neighbouring_times_and_numbers_agree_with_python(node):
    """Each row is read by its likeness to the last, which these have in part."""
    rng, parts = random.Random(3), ["2026-03-01T10:00:", "00", "", "Z"]
    choices = [
        ["2026-03-01T10:00:", "2026-03-01 10:01:", "2024-02-29T23:59:"],
        ["00", "07", "59"],
        ["", ".5", ".25", ".75", ",75", ".123456", ".000001", ".123456789", ".987654321"],
        ["Z", "+02:00", "-02:00", "+0230"],
    ]
    sent = []
    for _ in range(3000):
        place = rng.randrange(len(parts))
        parts[place] = rng.choice(choices[place])
        number = f"{rng.uniform(-1, 1) * 10 ** rng.randrange(10):.{rng.randrange(10)}f}"
        sent.append(("".join(parts), number, rng.choice(["x", "x", "x2"]), rng.choice(["", " "])))
    node.put("lab.alike", "".join(f'{{"t":"{t}","{key}":{gap}{x}}}' for t, x, key, gap in sent))
    assert node.rows("SELECT t, x, x2 FROM lab.alike ORDER BY row_id") == [
        (
            datetime.fromisoformat(t).astimezone(UTC).replace(tzinfo=None),
            *(float(x) if key == name else None for name in ("x", "x2")),
        )
        for t, x, key, _ in sent
    ]
    for n, clocks in enumerate(["24:00:00 24:00:01", "10:00:00 10:00:61", "10:00:00.5 10:00:00.x"]):
        texts = [(f"2026-03-01T{clock}",) for clock in clocks.split()]
        node.put(f"lab.unlike{n}", [{"t": text} for (text,) in texts])
        assert node.rows(f"SELECT t FROM lab.unlike{n}") == texts


def test_damaged_text_is_judged_as_python_does(node):
    rng = random.Random(2)
    for _ in range(300):
        text = json.dumps({"v": [random_value(rng), random_value(rng)]}, ensure_ascii=False)
        place = rng.randrange(6, len(text) - 1)
        text = text[:place] + rng.choice([*'"\\,:[]{}-.e0 x', ""]) + text[place + 1 :]
        try:
            wanted = 200 if json.loads(text) else None
        except ValueError:
            wanted = 400
        assert node.try_put("lab.damaged", text).status_code == wanted, text


def test_rows_join_with_files_and_are_listed(node, tmp_path):
    (node.state / "datasets" / "probes.csv").write_text("probe,depth\nnorth,5\n")
    response = node.try_put("lab.oven", [{"timestamp": "2026-03-01T10:00:00Z", "probe": "north"}])
    assert response.json() == {"AnyLog.status": "Success", "AnyLog.hash": "0"}
    listed = node.rows("SELECT table_schema, table_name FROM information_schema.tables", node.admin)
    assert ("lab", "oven") in listed
    joined = "SELECT timestamp, depth FROM Lab.Oven JOIN 'probes.csv' USING (probe)"
    assert node.rows(joined) == [(datetime(2026, 3, 1, 10), 5)]
    node.put("lab.oven", {"probe": "south"})
    assert local_rows(tmp_path, "SELECT count(*) FROM lab.oven", BEACON_DATA_DIR=node.state) == [
        (2,)
    ]
    node.put("lab.oven", {"probe": "west"})
    assert node.rows("DELETE FROM lab.oven", node.admin) == [(3,)]
    node.query("DROP TABLE lab.oven", node.admin)
    node.put("lab.oven", {"other": 1})
    assert node.rows("SELECT other FROM lab.oven") == [(1,)]


def test_a_device_needs_a_grant_and_gets_nothing_else(node):
    for statement in (
        "CREATE USER probe WITH PASSWORD 'pw'",
        "CREATE ROLE devices",
        "GRANT ROLE devices TO USER probe",
    ):
        node.query(statement, node.admin)
    device, large = ("probe", "pw"), json.dumps([{"v": "x" * 100}] * 90_000)

    def statuses(name, auth):
        return [node.try_put(name, body, auth).status_code for body in ('{"v":"x"}', large)]

    assert statuses("field.t", None) == statuses("field.t", ("probe", "wrong")) == [401, 401]
    assert statuses("field.t", device) == [403, 403]
    node.query("GRANT INSERT ON DATABASE field TO ROLE devices", node.admin)
    assert statuses("field.t", device) == [200, 200]
    assert statuses("lab.t", device) == [403, 403]
    node.command("run msg client where broker=rest and topic=(name=any and dbms=bring [d])")
    assert node.publish("any", [{"d": "field"}, {"d": "lab"}], device).status_code == 403
    assert node.publish("any", {"d": "field"}, device).status_code == 200
    for command in "flush buffers", "get error log", "x = 1", "sql lite select 1":
        assert "super-user" in node.refusal(command, auth=device, status=403)
    node.query("REVOKE INSERT ON DATABASE field FROM ROLE devices", node.admin)
    assert statuses("field.t", device) == [403, 403]
    assert (node.count("field.t"), node.count("field.any")) == (90_001, 1)


def test_thresholds(node):
    node.command("set buffer threshold where dbms=slow and time=1 hour and volume=1KB")
    node.put("slow.a", {"v": 1})
    node.put("slow.b", {"v": 1})
    node.put("slow.c", {"v": 1})
    node.command("set buffer threshold where dbms=slow and table=a and time=1 second")
    eventually(lambda: node.buffered("slow.a"), 0)  # with no more traffic
    assert node.buffered("slow.b") == node.buffered("slow.c") == 1
    node.put("slow.b", [{"v": 1}] * 200)
    eventually(lambda: node.buffered("slow.b"), 0)
    node.put("slow.c", {"v": 1}, mode="file")
    eventually(lambda: node.buffered("slow.c"), 0)
    node.command("set buffer threshold where dbms=slow and table=c and write_immediate=true")
    node.put("slow.c", {"v": 1})
    assert node.buffered("slow.c") == 0
    node.command("set buffer threshold where dbms=slow and table=c and time=0 and volume=0")
    node.put("slow.c", {"v": 1})
    assert node.buffered("slow.c") == 1
    assert node.status("get streaming config")["Threshold_Time"] == 60


def test_post_maps_messages(node):
    node.command(
        "run msg client where broker=rest and user-agent=anylog and topic=(name=kiln/# and dbms=lab"
        ' and table="bring [unit]" and column.ts.timestamp="bring [at]"'
        ' and column.c.float="bring [probe][c]" and column.tag.str="bring [unit] \'-\' [n]"'
        ' and column.note=(type=str and value="bring [note]" and optional=true))'
        ' and topic=(name=many and dbms=lab and table=many and column.v.int="bring [r][][v]")'
        " and topic=(name=Hall/+ and dbms=lab and dynamic=true and table_name_as_topic=true)"
    )
    good = {"unit": "Kiln 1", "at": 1772359200, "probe": {"c": 181}, "n": 1}
    other = good | {"at": 1772359200000, "note": "2026-03-01", "probe": {"c": "0.1"}}
    for bad, message in (
        (good | {"probe": {}}, "message 2: column c: the message has nothing at bring [probe][c]"),
        (good | {"at": "noon"}, "message 2: column ts: 'noon' is no timestamp"),
    ):
        response = node.publish("kiln/a", [good, bad])
        assert (response.status_code, response.text) == (400, message)
    assert node.publish("kiln/a", [good, other]).status_code == 200
    assert node.sql("lab", "select ts, c, tag, note from kiln_1 order by row_id") == [
        (TEN, 181.0, "Kiln 1-1", None),
        (TEN, 0.1, "Kiln 1-1", "2026-03-01"),
    ]
    assert "'2.7' is no int" in node.publish("many", {"r": [{"v": 2.7}]}).text
    node.publish("many", {"r": [{"v": 1}, {"v": 2}]}).raise_for_status()
    node.publish("Hall/Kiln2", {"v": 3}).raise_for_status()
    assert node.rows("SELECT v FROM lab.many UNION ALL SELECT v FROM lab.hall_kiln2") == [
        (1,),
        (2,),
        (3,),
    ]
    assert node.publish("Kiln/a", good).status_code == 400


def test_watch_folder(node):
    watch, lines = node.folder / "watch", b'{"v":1}\n{"v":2}\n'
    bad = {
        "w.line.json": (b'{"v":1}\n{"v":\n{"v":3}\n', "not valid JSON: line 4"),
        "w.packed.json.gz": (gzip.compress(lines)[:-9], "gzip data is damaged"),
        "w.table.csv": (b"v\n1\n", "its name is not DBMS.TABLE.json"),
        "w.wide.json": (lines.decode().encode("utf-16"), "UTF-16"),
    }
    with (watch / "w.slow.json").open("wb", buffering=0) as unfinished:
        unfinished.write(b'{"v":1}\n')
        os.utime(unfinished.name, (time.time() - 5,) * 2)
        for name, (contents, _) in bad.items():
            node.drop(name, contents)
        node.drop("w.good.json", lines)
        node.drop("w.good.probe7.0.json.gz", gzip.compress(lines) * 2)
        eventually(lambda: node.count("w.good"), 6)
        node.drop("w.good.json", lines)
        eventually(lambda: node.count("w.good"), 8)
        unfinished.write(b'{"v":2}\n')
    eventually(lambda: node.count("w.slow"), 2)
    for (contents, message), (kept, reason) in zip(
        bad.values(), node.set_aside("w.*"), strict=True
    ):
        assert kept == contents and message in reason
    assert node.count("w.line") == 0
    archived = (node.folder / "archive").glob("*/*/*/w.good.*.json.gz")
    assert sorted(gzip.decompress(path.read_bytes()) for path in archived) == [
        lines,
        lines,
        lines * 2,
    ]
    assert [path for path in watch.rglob("*") if path.is_file()] == []


MINUTES = [13, 14, 15, 20, 22, 58, 61]


@stores
def test_period_and_increments(node, dbms):
    readings = [
        {"ts": f"2026-03-01T{10 + m // 60}:{m % 60:02}:00Z", "v": m, "odd": m % 2} for m in MINUTES
    ]
    node.put(f"{dbms}.series", readings)
    where = "select v from series where {} order by ts"
    for condition, wanted in {
        "period(minute, 7, '2026-03-01 10:21:00', ts)": [14, 15, 20],
        "period(minute, 7, '2026-03-01T12:21:00+02:00', ts, and odd = 1)": [13, 15],
        "period(minute, 4, now() + 50 years, ts) and v > 0": [58, 61],
        "ts > now() - 50 years and ts <= '2026-03-01 10:14:00'": [13, 14],
        "ts > now() -3d and ts < now() - 2 hours and v < 0": [],
    }.items():
        assert node.sql(dbms, where.format(condition)) == [(v,) for v in wanted], condition
    select = "select increments({}), min(v), count(*), range(v) from series"
    assert node.sql(dbms, select.format("minute, 7, ts")) == [
        *((13, 1, 0), (14, 3, 6), (22, 1, 0), (58, 1, 0), (61, 1, 0))
    ]
    assert node.sql(dbms, select.format("ts, points=2")) == [(13, 5, 9), (58, 1, 0), (61, 1, 0)]
    for unit, start in {"hour": "03-01 09", "week": "03-01 00", "month": "03-01 00"}.items():
        found = node.sql(dbms, f"select increments({unit}, 3, ts) as t, count(*) from series")
        assert found == [(f"2026-{start}:00:00.000000", 7)]
    grouped = "select increments(hour, 1, ts), odd, sum(v) from series group by odd order by sum(v)"
    assert node.sql(dbms, grouped) == [(1, 28), (1, 61), (0, 114)]


@stores
def test_partitions_are_dropped_by_age_and_name(node, dbms):
    days = ["2025-12-31", "2026-03-07", "2026-03-08", "2026-03-09", "2026-03-31", "2026-04-01"]
    node.put(f"{dbms}.aged", [{"ts": f"{day}T23:59:59.5Z", "v": v} for v, day in enumerate(days)])
    scope = f"where dbms={dbms} and table=aged"
    assert "not partitioned" in node.refusal(f"drop partition {scope}")
    node.command(f"partition {dbms} aged using v by day")
    assert "no column of times" in node.refusal(f"drop partition {scope}")
    node.command(f"partition {dbms} absent using ts by day")
    assert "no table" in node.refusal(f"drop partition where dbms={dbms} and table=absent")
    node.command(f"partition {dbms} aged using ts by 7 days")
    assert f"{dbms}.aged : (7, 'days', 'ts')" in node.command("get partitions")
    slots = ["2025_12_04", "2026_03_00", "2026_03_01", "2026_03_04", "2026_04_00"]
    names = [row["Partition"] for row in node.status(f"get partitions {scope}")]
    assert names == [f"par_aged_{slot}_d07_ts" for slot in slots]
    for command, left in {
        f"drop partition {scope}": [1, 2, 3, 4, 5],
        f"drop partition par_aged_2026_03_01_d07_ts {scope}": [1, 4, 5],
        f"drop partition {scope} and keep=2": [4, 5],
        f"drop partition * {scope}": [],
    }.items():
        node.command(command)
        assert node.sql(dbms, "select v from aged order by v") == [(v,) for v in left]
    node.command(f"drop table aged where dbms={dbms}")
    assert "not found" in node.refusal(f"get columns {scope}")


def test_a_chunked_body(node):
    chunks = iter([b'[{"v":', b"1}]"])
    headers = {"dbms": "lab", "table": "chunked", "User-Agent": "AnyLog/1.23"}
    node.request("PUT", "/", data=chunks, headers=headers, auth=node.admin).raise_for_status()
    assert node.count("lab.chunked") == 1


def test_loaded_rows_leave_the_engines_memory():
    held = "SELECT memory_usage_bytes >> 20 FROM duckdb_memory() WHERE tag = 'BASE_TABLE'"
    limit, rng = "SELECT current_setting('memory_limit')", random.Random(4)
    body = json.dumps([{"v": rng.randbytes(80).hex()} for _ in range(130_000)])
    with Node() as node:
        node.command("set buffer threshold where volume = 1GB")
        before = node.rows(limit, node.admin)
        node.put("lab.t", body, body)
        assert node.count("lab.t") == 260_000 and node.rows(held, node.admin) > [(16,)]
        node.put("lab.t", body, body)
        node.command("flush buffers")
        eventually(lambda: node.rows(held, node.admin) < [(8,)])
        assert node.rows(limit, node.admin) == before
        assert node.rows("SELECT count(DISTINCT v), count(*) FROM lab.t") == [(130_000, 520_000)]


def test_a_store_beyond_this_machine_must_prove_its_name(node, pg):
    far = f"connect dbms far where type=psql and ip={FAR_HOST} and port={pg.port}"
    far += f" and user={pg.user} and password={pg.password}"
    assert "certificate" in node.refusal(far, status=503)
    assert "option sslmode" in node.refusal(f"{far} and sslmode=verify")
    node.command(f"{far} and sslrootcert={pg.certificate}")
    node.put("far.t", {"v": 1})
    assert node.sql("far", "select v from t") == [(1,)]
