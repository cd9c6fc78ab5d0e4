"""The command language, status, settings that last, and aggregation."""

import gzip
import json
import subprocess
import time

import pytest
from harness import PHAROS, environment, eventually, run
from node import Node

from bench.pharos import free_port


@pytest.fixture(scope="module")
def node():
    with Node() as server:
        server.put("lab.t", [{"ts": "2026-07-01T10:00:00Z", "v": 1234.567, "s": "é\nb"}, {"v": 1}])
        yield server


def test_ways_to_send_a_command(node):
    running = f"pharos@{node.url.removeprefix('http://')} running\n"
    assert node.command("get status", "GET", auth=None) == running
    assert node.get("/", command="GET  Status").text == running
    assert node.send("POST", {}, {"command": "get status"}).text == running
    assert run("command", "get status", BEACON_DATA_DIR=node.state).stdout.decode() == running
    done = run("command", "fly away", BEACON_DATA_DIR=node.state)
    assert (done.returncode, b"unknown command 'fly away'" in done.stderr) == (1, True)
    assert b"no server is running" in run("command", "get status").stderr
    assert node.send("GET", {"command": "flush buffers"}).json() == {
        "method": "get",
        "node": "127.0.0.1",
        "err_code": 156,
        "err_text": "flush buffer changes something, so it needs a POST",
    }
    assert "super-user" in node.refusal("get streaming", auth=None, status=401)


REFUSALS = {
    "set buffer threshold": "expected time, volume or write_immediate",
    "set buffer threshold where time=soon": "time: expected a duration",
    "set buffer threshold where volume=3 parsecs": "volume: expected a size",
    "set buffer threshold where table=t and time=1": "dbms: expected one value",
    "set buffer threshold where tiem=1": "the option 'tiem' is not supported",
    "set buffer threshold where time=!unset": "the variable unset is not set",
    "run operator where threads=0": "threads: expected a whole number from 1 to 64",
    "connect dbms x where type=oracle": "type: expected psql or sqlite",
    "run msg client where broker=rest": "topic is missing",
    "run msg client where broker=rest and topic=(name=a and dbms=b and column.c.real=1)": "types",
    "run msg client where broker=rest and topic=" + "(a=" * 20 + ")" * 20: "brackets nest",
    "run message broker where external_ip=127.0.0.1 and external_port=1": "devices need a login",
    "set profiler on where target=all": "target: expected operator, get, put or post",
    "set aggregation thresholds where dbms=a and max=high": "max: expected a number",
    "set ingestion in aggregations where frequency=often": "continuous, time or none",
    "get aggregation by time where function=median": "function: expected min, max",
    "get aggregation by time where function=min::wide": "function: expected min, max",
    "get aggregations where function=min": "function: expected a table",
    "helper psql 7 get status": "there is no helper psql 7",
    "sql lab select 1; select 2": "expected one SELECT",
    "sql lab select " + "(" * 100 + "1" + ")" * 100: "nests more than 64 deep",
    "sql lab select v from t where period(eon, 1, now(), ts)": "is not a whole number of",
    "sql lab select s::float(1) from t": "cannot be applied",
    "sql lab timezone=Atlantis select ts from t": "Atlantis",
    "sql lab select * from absent": "table 'lab.absent' not found",
}


def test_refusals_name_their_cause(node):
    for command, message in REFUSALS.items():
        assert message in node.refusal(command), command


def test_formats_of_a_query(node):
    def shown(options, select="select max(v), count(*) from t"):
        return node.command(f'run client () sql lab {options} "{select}"', "GET", auth=None)

    row, statistics = {"max(v)": 1234.567, "count(*)": 2}, {"Time": "00:00:00", "Nodes": 1}
    assert json.loads(shown("")) == {"Query": [row], "Statistics": [{"Count": 1, **statistics}]}
    nothing = "select v from t where v < 0"
    assert json.loads(shown("", nothing)) == {"Statistics": [{"Count": 0, **statistics}]}
    lines = shown("format=json:output").splitlines()
    assert [json.loads(line) for line in lines] == [
        row,
        {"Statistics": [{"Count": 1, **statistics}]},
    ]
    assert shown("format=table and stat=false", "select s, v from t order by v") == (
        "s   v        \n--- -------- \n         1.0 \né b 1234.567 \n"
    )
    eastern = json.loads(shown("timezone=et", "select min(ts) from t"))["Query"]
    assert eastern == [{"min(ts)": "2026-07-01 06:00:00.000000"}]
    node.put("other.u", {"v": 5})
    assert json.loads(shown("include=(other.u)"))["Query"] == [row | {"count(*)": 3}]


def test_output_casts(node):
    casts = {
        "v::int": 1234,
        "v::float(1)::str::rjust(8)": "  1234.6",
        "v::format(':,.2f')": "1,234.57",
        "s::ljust(1)": "é",
        "ts::timezone(Asia/Tokyo)::datetime('%H:%M.%f')": "19:00.000000",
        "ts::timediff('2026-07-01 11:00:01')": "01:00:01.000000",
        "(v::int + 1)::bigint": 1235,
    }
    items = ", ".join(f"{item} as c{i}" for i, item in enumerate(casts))
    assert node.sql("lab", f"select {items} from t where v > 1") == [tuple(casts.values())]


def test_a_reader_sees_only_granted_tables():
    with Node(BEACON_AUTH_ENFORCE="true") as node:
        node.put("lab.open", {"v": 1})
        node.put("lab.closed", {"v": 2})
        node.command("key = hidden")
        for statement in (
            "CREATE ROLE guests",
            "GRANT ROLE guests TO USER anonymous",
            "GRANT SELECT ON TABLE lab.open TO ROLE guests",
            "GRANT INSERT ON DATABASE lab TO ROLE guests",
        ):
            node.query(statement, node.admin)
        assert node.rows("SELECT v FROM lab.open") == [(1,)]
        assert "permission denied" in node.failure("FROM lab.closed")
        assert "permission denied" in node.refusal("sql lab select v from closed", auth=None)
        assert "hidden" not in node.refusal("show !key", auth=None)
        assert node.try_put("lab.open", {"v": 3}, auth=None).status_code == 401


def test_status_counts_what_came(node):
    node.command("flush buffers")
    node.command("reset dynamic stats")
    node.status("get operator summary")
    node.put("counted.t", [{"v": 1}] * 1200, mode="file")
    node.command("flush buffers")
    node.put("counted.t", [{"v": 1}] * 2)
    [row] = [row for row in node.status("get streaming") if row["table"] == "counted.t"]
    assert list(row.values())[1:8] == [1, 1200, 1, 2, 2, 0, 9.77]
    heading, rule, *lines = node.command("get streaming").splitlines()
    assert heading.startswith("DBMS-Table Put files Put Rows") and set(rule) == {"-", "|"}
    assert any(line.startswith("counted.t |        1|   1,200|") for line in lines)
    [inserts] = [row for row in node.status("get operator")["INSERTS"] if row["DBMS"] == "counted"]
    assert inserts["Batch inserts"] == node.status("get operator summary")[0]["New rows"] == 1200
    stats = node.status("get dynamic stats where name=operator.json")
    assert [(row["Table"], row["events"], row["files"]) for row in stats] == [
        *(("counted.t", 1200, 1), ("Total", 1200, 1))
    ]
    assert node.status("get processes")["Operator"]["Status"] == "Running"
    assert "counted" in [row["Logical DBMS"] for row in node.status("get databases")]


def test_query_profile(node):
    node.command("reset query timer")
    node.command("set query log on")
    node.sql("lab", "select v from t")
    node.command("set query log profile 100 seconds")
    node.sql("lab", "select range(v) from t")
    assert [row["Text"] for row in node.status("get query log")] == ["select v from t"]
    assert {"Run Time": "Total queries", "Queries": 2} in node.status("get queries time")
    assert [(job["Status"], job["Rows"]) for job in node.status("query status")] == [
        ("Completed", 1)
    ]
    assert "max(v) - min(v)" in node.status("query explain")[0]["Remote Query"]


def test_profiler(node):
    def calls(target):
        steps = node.status(f"get profiler output where target={target}")
        return {step["Step"]: step["Calls"] for step in steps}

    node.command("flush buffers")
    for target in "operator", "get", "post", "put":
        node.command(f"set profiler on where target={target}")
    node.put("lab.profiled", {"v": 1}, {"v": 2})
    node.try_put("lab.profiled", "{")
    node.count("lab.profiled")
    node.command("set profiler off where target=put")
    node.put("lab.profiled", {"v": 3})
    assert calls("get") == {"sql": 1}
    assert calls("put") == {"check rows": 3, "write journal": 2}
    assert calls("operator") == {"read journal": 1, "store rows": 1}
    assert calls("post") == {"set profiler": 3}


def test_reading_a_variable(node):
    assert node.command("get !watch_dir", "GET") == f"{node.folder}/watch\n"
    node.command("db_password = hidden")
    assert node.command("!db_password", "GET") == "***\n"
    assert "absent is not set" in node.refusal("get !absent")
    node.query("CREATE USER curious WITH PASSWORD 'p'", node.admin)
    assert node.send("GET", {"command": "!watch_dir"}, auth=("curious", "p")).status_code == 403


def test_the_operator_stops_and_starts_with_other_folders(tmp_path):
    (tmp_path / "more.al").write_text(
        f"watch_dir = {tmp_path}/in\n"
        "run streamer where prep_dir = !prep_dir and watch_dir = !watch_dir\n"
        "run operator where create_table = false and compress_json = false\n"
    )
    with Node() as node:
        node.put("lab.known", {"v": 1})
        node.command("flush buffers")
        node.command("exit operator")
        node.put("lab.unknown", {"v": 2}, mode="file")
        assert node.status("get processes")["Operator"]["Status"] == "Not declared"
        assert node.buffered("lab.unknown") == 1
        node.command(f"process {tmp_path}/more.al")
        eventually(lambda: node.buffered("lab.unknown"), 0)
        [error] = node.status("get operator")["ERROR"]
        assert (error["Table name"], error["Counter"]) == ("unknown", 1)
        assert "create_table is false" in node.status("get error log")[0]["Text"]
        node.command("reset error log")
        assert node.status("get error log") == []
        (tmp_path / "in" / "lab.known.json").write_text('{"v": 3}')
        eventually(lambda: node.count("lab.known"), 2)
        [archived] = (node.folder / "archive").rglob("lab.known.*.json")
        assert archived.read_text() == '{"v": 3}'


SCRIPT = """\ufeff# A node's start.\r
db = plant
if $THRESHOLD_TIME then age = $THRESHOLD_TIME
if not $THRESHOLD_TIME then age = 9 seconds
<set buffer threshold where time = !age and  # a comment
    volume = $THRESHOLD_VOLUME and write_immediate = $WRITE_IMMEDIATE>
run operator where threads = $OPERATOR_THREADS and limit_tables = "plant.*, lab.one"
run streamer
run msg client where broker = rest and topic = (name = # and dbms = !db and table = all)
"""


def test_a_script_runs_and_settings_outlast_it(tmp_path):
    (tmp_path / "start.al").write_text(SCRIPT)
    port, variables = free_port(), {"THRESHOLD_TIME": "2 minutes", "THRESHOLD_VOLUME": "1MB"}
    with Node(
        tmp_path, PHAROS_STARTUP_SCRIPT=tmp_path / "start.al", OPERATOR_THREADS=3, **variables
    ) as node:
        node.command(f"run rest server where external_ip=127.0.0.1 and external_port={port}")
        node.put("plant.moved", {"v": 1})
        node.command("connect dbms plant where type=sqlite")
        node.put("plant.moved", {"v": 2})
        node.kill()
    with Node(tmp_path) as node:
        node.url = f"http://127.0.0.1:{port}"
        assert list(node.status("get streaming config").values())[1:4] == [120, 1 << 20, False]
        assert node.status("get processes")["Operator"]["Details"] == "Threads: 3"
        assert node.sql("plant", "select v from moved") == [(2,)]
        assert node.publish("any/topic", {"v": 1}).status_code == 200
        assert "limit_tables" in node.try_put("lab.two", {"v": 1}).text
        node.put("lab.one", {"v": 3})
        node.command("flush buffers")
        [archived] = (node.folder / "archive").rglob("lab.one.*.json.gz")
        assert json.loads(gzip.decompress(archived.read_bytes())) == {"v": 3}
        node.command("disconnect dbms plant")
        assert node.sql("plant", "select v from moved") == [(1,)]


def test_a_wrong_script_stops_the_start(tmp_path):
    (tmp_path / "start.al").write_text("run streamer\nrun operater\n")
    settings = environment(BEACON_DATA_DIR=tmp_path, BEACON_PORT=0)
    program = [PHAROS, "serve", "--startup-script", tmp_path / "start.al"]
    done = subprocess.run(program, env=settings, capture_output=True, text=True, timeout=60)
    assert (
        done.returncode == 1 and "start.al: line 2: unknown command 'run operater'" in done.stderr
    )


def test_retention_runs_on_a_schedule(node):
    node.put("old.t", [{"ts": f"202{year}-01-01T00:00:00Z"} for year in range(4)])
    node.command("partition old * using ts by year")
    node.command(
        'schedule time=1 second and name="purge" task'
        " drop partition where dbms=old and table=t and keep=1"
    )
    eventually(lambda: node.sql("old", "select ts from t"), [("2023-01-01 00:00:00.000000",)])
    node.command("task remove where name=purge")
    assert node.status("get scheduler") == []


def readings(*values):
    return [{"timestamp": f"2026-03-01T10:00:{i:02}Z", "value": v} for i, v in enumerate(values)]


def test_rolling_aggregation(node):
    node.command("set aggregations where dbms=roll and time=1000 days and intervals=3")
    node.put("roll.a", readings(1, 2, None), readings(7.5))
    node.put("roll.b", readings(5))
    [window] = node.status("get aggregations where dbms=roll and table=a")
    assert [window[key] for key in ("interval", "Count", "Min", "Max", "Avg")] == [
        3,
        3,
        1,
        7.5,
        3.5,
    ]
    assert node.command("get aggregations where dbms=roll and table=b and function=max") == "5.0\n"
    assert node.count("roll.a") == 4
    node.command("reset aggregations where dbms=roll")
    assert node.status("get aggregations where dbms=roll") == []


def test_windows_by_time_and_their_thresholds(node):
    node.command("set aggregation where dbms=hot and time=1000 days")
    node.command("set aggregation thresholds where dbms=hot and table=a and min=0 and max=9")
    node.put("hot.a", readings(None, 0, 9))
    assert "threshold" not in node.command("get error log")
    node.put("hot.a", readings(None, 10), readings(None, 11))
    node.put("hot.b", readings(-50))
    alerts = [row for row in node.status("get error log") if row["Thread"] == "Aggregation"]
    assert [(row["Count"], row["Text"]) for row in alerts] == [
        (1, "hot.a: max(value) has passed its threshold")
    ]
    asked = "get aggregation by time where dbms=hot and function=min and function=max"
    assert [row["Table"] for row in node.status(asked)] == ["hot.b", "hot.a"]
    assert [list(row.values()) for row in node.status(f"{asked} and limit=1")] == [
        ["hot.a", "value", "2026-03-01 10:00:01.000000", "2026-03-01 10:00:02.000000", 0, 11]
    ]
    node.put("hot.c", readings(1, 0, 0))
    asked = "get aggregation by time where dbms=hot and table=c and value_column=*"
    casts = "function=avg::float(5) and function=count::rjust(2) and function=max::int::str"
    [row] = node.status(f"{asked} and {casts} and timezone=Europe/Paris")
    assert row["timestamp"] == "2026-03-01 11:00:00.000000"
    assert (row["avg"], row["count"], row["max"], "min" in row) == (0.33333, " 3", "1", False)
    assert node.status(f"{asked.replace('*', 'a')} and value_column=b") == []
    assert len(node.status("get aggregation configs where dbms=hot and table=a")) == 1
    assert node.status("get aggregation configs where dbms=ho") == []
    assert "hot" in [row["Scope"] for row in node.status("get aggregation tables")]


def test_summaries_are_written_unless_their_frequency_is_none():
    with Node() as node:
        node.command("set aggregation where dbms=lab and time=1 second")
        node.command("set aggregation ingest where dbms=lab and derived=true")
        node.command("set ingestion in aggregations where frequency=none")
        node.put("lab.t", readings(1))
        node.command("set ingestion in aggregations where dbms=lab and frequency=continuous")
        node.put("lab.t", readings(2))
        eventually(lambda: node.count("lab.t_value"), 1)
        assert node.rows("SELECT min_val, events FROM lab.t_value") == [(2, 1)]


def test_open_windows_and_unstored_rows_outlast_a_crash(tmp_path):
    with Node(tmp_path) as node:
        node.command("set aggregation where dbms=lab and time=2 seconds")
        node.command("set aggregation ingest where dbms=lab and source=false and derived=true")
        node.command(
            "set aggregation encoding where dbms=lab and table=runs"
            " and encoding=arle and tolerance=10"
        )
        time.sleep(2.02 - time.time() % 2)
        node.put("lab.bounds", readings(1, 2), readings(6))
        node.put("lab.runs", readings(100, 110, 111, 0, 0))
        node.kill()
    with Node(tmp_path) as node:
        eventually(lambda: node.count("lab.runs_value"), 3)
        assert node.rows("SELECT avg_val, events, second(end_interval) FROM lab.runs_value") == [
            *((105, 2, 1), (111, 1, 2), (0, 2, 4))
        ]
        summed = "SELECT min(min_val), max(max_val), sum(avg_val * events) FROM lab.bounds_value"
        assert node.rows(summed) == [(1, 6, 9)]
        assert "not found" in node.failure("FROM lab.runs")
        [archived] = (node.folder / "archive").rglob("lab.runs.*")
        assert json.loads(gzip.decompress(archived.read_bytes())) == readings(100, 110, 111, 0, 0)


def test_the_limit_on_tables_holds_within_one_request():
    """Nothing is loaded, since making that many tables takes minutes."""
    with Node() as node:
        node.command("exit operator")
        node.command(
            'run msg client where broker=rest and topic=(name=a and dbms=b and table="bring [t]")'
        )
        messages = [{"t": n} for n in range(100_001)]
        assert "at most 100000 tables" in node.publish("a", messages).text
        assert node.publish("a", messages[1:] + messages[1:2]).status_code == 200
        assert [node.try_put(f"b._{n}", {"t": n}).status_code for n in (0, 1)] == [400, 200]
        node.kill()
