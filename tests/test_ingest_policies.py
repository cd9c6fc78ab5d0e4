"""Mapping policies, stored as AnyLog's scripts and clients store them."""

import json

import pytest
from node import Node

SCRIPT = r"""
policy_id = kiln-readings
default_dbms = lab
is_policy = blockchain get (mapping, transform) where id = !policy_id
<new_policy = {"mapping": {
    "id": !policy_id, "dbms":!default_dbms,  # from variables
    "table": "bring [site] _ [unit]",
    "readings": "readings",
    "schema": {
        "ts": {"type": "timestamp", "bring": "[at]", "root": true, "apply": "epoch_to_datetime"},
        "Celsius": {"type": "decimal", "bring": "[probe][c]", "default": null},
        "note": {"type": "varchar(20)", "default": "a \"b and #c = !d"},
        "tries": {"type": "int", "value": "bring [n]", "default": -1},
        "probe": {"type": "string", "bring": "[probe]", "apply": "json_dump", "default": ""}
    }
}}>
blockchain prepare policy !new_policy
<if not !is_policy then blockchain insert where policy = !new_policy and local = true
    and master = !ledger_conn>
run msg client where broker = rest and topic = (name = kilns and policy = !policy_id)
"""
MESSAGE = {
    "site": "Hall",
    "unit": 2,
    "at": 1772359200000,
    "readings": [{"probe": {"c": "181.5"}, "note": "007", "n": 3}, {"n": ""}],
}
TEN = "2026-03-01 10:00:00.000000"


@pytest.fixture(scope="module")
def node():
    with Node() as server:
        yield server


def policy(name, schema, **members):
    return json.dumps({"mapping": {"id": name, "schema": schema, **members}})


def test_a_script_stores_a_policy_that_outlasts_it(tmp_path):
    script = tmp_path / "start.al"
    script.write_text(SCRIPT)
    wanted = [(TEN, 181.5, "007", 3, '{"c":"181.5"}'), (TEN, None, 'a "b and #c = !d', -1, "")]
    for turn, settings in enumerate([{"PHAROS_STARTUP_SCRIPT": script}, {}], 1):
        with Node(tmp_path / "state", **settings) as node:
            assert node.publish("kilns", MESSAGE).status_code == 200
            stored = node.sql(
                "lab", "select ts, celsius, note, tries, probe from hall_2 order by row_id"
            )
            assert stored == wanted * turn
            lacking = node.publish("kilns", [MESSAGE, {**MESSAGE, "at": None}])
            assert "policy kiln-readings: message 2: column ts: the message has" in lacking.text
            assert node.count("lab.hall_2") == 2 * turn
            assert "kiln-readings" in node.command("get msg client")
            node.kill()
    with Node(tmp_path / "state", PHAROS_STARTUP_SCRIPT=script) as node:
        assert "kiln-readings" in node.command("get !is_policy")
        drop = "blockchain drop policy where id = kiln-readings"
        assert "subscription 1 uses it" in node.refusal(drop)
        node.command("exit msg client all")
        node.command(drop)
    with Node(tmp_path / "state") as node:
        assert node.command("blockchain get mapping", "GET") == "[]\n"


def test_policies_sent_in_a_body_spread_keys_over_columns(node):
    when = {"type": "timestamp", "bring": "[t]", "default": "now()"}
    spread = {"when": when, "*": {"type": "*", "bring": ["fields", "host", "absent"]}}
    for text in (
        policy("spread", spread, dbms="sys", table="bring [name]"),
        policy("whole", {"*": {"type": "*", "bring": ["*"]}, "t": when}, dbms="sys", table="whole"),
    ):
        headers = {"command": "blockchain push !new_policy", "destination": "ledger.example:32048"}
        assert node.send("POST", headers, f"<new_policy={text}>").status_code == 200
    assert json.loads(node.command("blockchain get mapping where id = whole")) == [json.loads(text)]
    node.command(
        "run msg client where broker=rest and topic=(name=m and policy=spread and policy=whole)"
    )
    messages = [
        {"name": "cpu", "t": 1772359200, "host": "a", "fields": {"idle": 0.5}},
        {"name": "cpu", "T": 0, "fields": {"user": 7}},
        {"name": "mem", "fields": {"free": 1}},
    ]
    assert node.publish("m", messages).status_code == 200
    assert node.sql(
        "sys", f"select host, fields_idle, fields_user, cpu.when = '{TEN}' from cpu"
    ) == [
        ("a", 0.5, None, True),
        (None, None, 7, False),
    ]
    assert node.sql("sys", "select name, t > now() - 1 hour from whole where row_id > 1") == [
        ("cpu", True),
        ("mem", True),
    ]
    node.command(
        "blockchain insert where policy=" + policy("spread", {"name": {"type": "str"}}, dbms="new")
    )
    assert node.publish("m", messages[2]).status_code == 200
    assert (node.sql("new", "select name from m"), node.count("sys.mem")) == ([("mem",)], 1)


def test_requests_and_files_name_a_policy(node):
    schema = {"v": {"type": "float", "bring": "[a][b]"}}
    node.command("blockchain insert where policy=" + policy("deep", schema, dbms="x", table="y"))
    headers = {"dbms": "lab", "table": "deep", "instructions": "deep"}
    assert node.send("PUT", headers, {"a": {"b": 1}}).status_code == 200
    unknown = node.send("PUT", headers | {"instructions": "other"}, {"v": 0})
    assert (unknown.status_code, "no mapping policy 'other'" in unknown.text) == (400, True)
    node.drop("lab.deep.0.0.deep.json", '{"a": {"b": 2}}\n{"a": {"b": 3}}')
    node.drop("lab.deep.2026.03.01.json", '{"v": 4}')
    node.await_files()
    assert node.sql("lab", "select v from deep order by v") == [(1,), (2,), (3,), (4,)]


def test_what_a_policy_cannot_do_is_refused(node):
    plain = {"v": {"type": "int"}}
    for text, cause in {
        '{"operator": {"id": "o"}}': "only mapping policies",
        "{'mapping': {}}": "not valid JSON",
        f"[{policy('p', plain)}, {policy('q', plain)}]": "expected one policy",
        policy("", plain): "needs an id and a schema",
        policy("p", plain, condition="if 1"): "'condition' in a policy is not supported",
        policy("p", {"v": {"type": "int", "script": "x"}}): "column v: the option 'script' is not",
        policy("p", {"v": {"type": "point"}}): "type: expected string, int",
        policy("p", {"v": {"type": "str", "apply": "opencv"}}): "apply: expected",
        policy("p", {"v": [{"type": "int"}]}): "expected one object",
        policy("p", {"*": {"bring": "[a]"}}): "a list of keys",
    }.items():
        assert cause in node.refusal(f"blockchain insert where policy = {text}"), text
    subscribe = "run msg client where broker=rest and topic=(name=a and policy=p)"
    assert "no mapping policy 'p'" in node.refusal(subscribe)
    assert "super-user" in node.refusal("blockchain get mapping", auth=None, status=401)
