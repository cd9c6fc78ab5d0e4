"""The server as a server: logins, bad requests, streaming, cancellation and stopping."""

import base64
import json
import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
import requests
from harness import CHECKOUT, Server, run

EXAMPLES = CHECKOUT / "examples"
SILENT = "SELECT sum(hash(i)::DOUBLE) FROM range(1000000000000) t(i)"
ENDLESS = "SELECT hash(i) FROM range(1000000000000) t(i)"
LATE = "SELECT CASE WHEN i < 2000000 THEN hash(i) ELSE error('late') END FROM range(3000000) t(i)"
READER = ("ann", "a long password")


@pytest.fixture(scope="module")
def server():
    with Server(EXAMPLES, BEACON_API_THREADS=1, BEACON_WORKER_THREADS=1) as running:
        running.query(f"CREATE USER {READER[0]} WITH PASSWORD '{READER[1]}'", running.admin)
        yield running


def send_raw(server, body, version="1.1", headers=""):
    """A connection on which a query has been sent."""
    address, text = urlsplit(server.url), json.dumps(body)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    connection.sendall(
        f"POST /api/query HTTP/{version}\r\nHost: pharos\r\nContent-Type: application/json\r\n"
        f"{headers}Content-Length: {len(text)}\r\n\r\n{text}".encode()
    )
    return connection


def test_health_and_info(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert server.get("/api/health").text == "Ok"
    info = server.get("/api/info").json()
    assert (info["beacon_version"], info["system_info"]) == ("2.0.0-rc.3", None)


def test_who_may_use_what(server):
    paths = ["/api/health", "/api/tables", "/api/admin/check", "/admin/api/tables"]
    for auth, statuses in [
        (None, [200, 200, 401, 401]),
        (server.admin, [200, 200, 200, 200]),
        (READER, [200, 200, 403, 403]),
        (("nobody", "wrong"), [401, 401, 401, 401]),
    ]:
        responses = [server.get(path, auth) for path in paths]
        assert [response.status_code for response in responses] == statuses
        assert all(response.ok or not response.content for response in responses)
    assert "permi" in server.failure("CREATE TABLE t (a INTEGER)", READER)


@pytest.mark.parametrize("credentials", [b"no colon", b"beacon-admin:x\0y", None])
def test_malformed_logins(server, credentials):
    value = "Basic " + base64.b64encode(credentials).decode() if credentials else "Bearer a.b.c"
    response = server.request("GET", "/api/tables", headers={"Authorization": value})
    assert response.status_code == 401


def test_every_admin_route_needs_the_admin(server):
    paths = server.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "/admin/" in path]
    assert len(routes) > 20
    for method, path in routes:
        assert server.request(method, path, json={}).status_code == 401, path
        assert server.request(method, "/" + path, json={}, auth=READER).status_code == 403, path


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b'{"sql": "SELECT 1"', 400, "not valid JSON: line 1"),
        (b"", 400, "not valid JSON"),
        (b'{"sql": "SELECT 1", "sql": "SELECT 2"}', 400, "duplicate"),
        (b'{"sql": "SELECT \xff"}', 400, "not valid JSON"),
        (b"[1]", 422, "must be a JSON object"),
        (b"{}", 400, "either sql or select"),
        (b'{"sql": 1}', 400, "sql: expected a string"),
        (b'{"sql": "SELECT 1", "limit": 1}', 400, "unknown key 'limit'"),
        (b'{"sql": "SELEC 1"}', 400, "SELEC"),
        (b'{"sql": "FROM nowhere"}', 400, "nowhere"),
        (b'{"sql": "SELECT nothing FROM range(1)"}', 400, "nothing"),
        (b'{"sql": "SELECT error(\'at run time\')"}', 400, "at run time"),
        pytest.param(b'{"a":' * 300 + b"1" + b"}" * 300, 400, "nested more", id="deep"),
        pytest.param(b"[" * 100000, 400, "nested more", id="deeper"),
        pytest.param(b" " * (9 << 20), 413, "larger than", id="large"),
        pytest.param([b" " * (1 << 20)] * 9, 413, "larger than", id="large in chunks"),
    ],
)
def test_bad_bodies(server, body, status, message):
    data = iter(body) if isinstance(body, list) else body
    headers = {"Content-Type": "application/json"}
    response = server.request("POST", "/api/query", data=data, headers=headers)
    assert response.status_code == status and message in response.json()


def test_bad_requests(server):
    assert server.request("POST", "/api/query", data='{"sql": "SELECT 1"}').status_code == 415
    assert server.get("/api/nothing").status_code == 404
    assert server.get("/api/query").headers["Allow"] == "POST"
    missing = server.get("/api/table-schema")
    assert (missing.status_code, missing.text) == (400, "the parameter table_name is missing")
    assert server.get("/api/datasets", limit="-1").status_code == 400
    assert "not supported" in server.request("POST", "/mcp", json={}).text
    assert server.request("POST", "/api/parse-query", json={"any": 1}).content == b""


def test_a_body_as_an_editor_saves_it(server):
    body = '\ufeff{\r\n"sql": "SELECT\\r\\n1 AS é;",\r\n"output": {"format": "CSV"}}\r\n'.encode()
    headers = {"Content-Type": "Application/JSON; charset=UTF-8"}
    response = server.request("POST", "/api/query", data=body, headers=headers)
    assert response.content.decode() == "é\n1\n"


def test_the_stream(server):
    with server.post("SELECT 7 AS a FROM range(100000)", stream=True) as response:
        assert response.headers["Content-Type"] == "application/vnd.apache.arrow.stream"
        assert response.headers["Transfer-Encoding"] == "chunked"
        assert uuid.UUID(response.headers["x-beacon-query-id"]).version == 4
        assert [len(batch) for batch in pa.ipc.open_stream(response.raw)] == [64000, 36000]
        assert response.raw.tell() < 100000, "its buffers are compressed"
    empty = server.post("SELECT 'a' AS a LIMIT 0").content
    assert [len(batch) for batch in pa.ipc.open_stream(empty)] == [0]
    assert empty.endswith(b"\xff\xff\xff\xff\0\0\0\0")


def test_statements_that_return_no_rows(server):
    assert server.query("CREATE TABLE few (a INTEGER)", server.admin).num_columns == 0
    inserted = server.query("INSERT INTO few VALUES (1), (2)", server.admin)
    assert inserted.equals(pa.table({"count": pa.array([2], pa.uint64())}))

    def download(sql):
        return server.post({"sql": sql, "output": {"format": "csv"}}, server.admin)

    for sql in "DROP TABLE few", "\ufeff/**/ drop\xa0table few", "CREATE TABLE more (a INTEGER)":
        refusal = download(sql)
        assert refusal.status_code == 400 and "was not run" in refusal.json()
    assert download("CREATE TABLE more AS FROM few").text == "count\n2\n"
    assert download("DELETE FROM few").text == "count\n2\n"
    for table in "few", "more":
        server.query(f"DROP TABLE {table}", server.admin)


@pytest.mark.parametrize("output", [None, {"format": "csv"}])
def test_a_late_failure_breaks_the_connection(server, output):
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        server.post({"sql": LATE, "output": output})


def test_without_chunks_a_result_is_whole_or_an_error(server):
    def ask(sql):
        with send_raw(server, {"sql": sql, "output": {"format": "csv"}}, "1.0") as connection:
            return connection.makefile("rb").read().split(b"\r\n\r\n")

    assert b" 400 " in ask(LATE)[0]
    head, body = ask("FROM range(1000000)")
    assert f"Content-Length: {len(body)}".encode() in head and body.endswith(b"\n999999\n")


def test_many_clients_get_their_own_answers(server):
    def ask(number):
        sql = f"SELECT hash(i), {number} FROM range({number * 500}) t(i)"
        response = requests.post(server.url + "/api/query", json={"sql": sql}, proxies={"http": ""})
        return pa.ipc.open_stream(response.content).read_all().column(1).to_pylist()

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(ask, range(48))) == [[n] * (n * 500) for n in range(48)]


@pytest.mark.parametrize("sql", [SILENT, ENDLESS])
def test_a_closed_connection_cancels_its_query(server, sql):
    with send_raw(server, {"sql": sql}):
        server.await_queries("running")
    server.await_queries()


def test_a_client_that_does_not_read_holds_its_query_back(server):
    sql = "SELECT hash(i) FROM range(6000000) t(i)"  # 48 MB, which no buffer on the way holds
    with server.post(sql, stream=True) as response:
        server.query(sql.replace("hash(i)", "sum(hash(i)::DOUBLE)"))
        server.query(sql)
        server.await_queries("running")
        assert pa.ipc.open_stream(response.raw).read_all().num_rows == 6000000


def test_queries_wait_their_turn_and_can_be_cancelled_while_health_answers():
    with Server(EXAMPLES, BEACON_API_THREADS=1, PHAROS_MAX_QUERIES=2) as server:
        connections = [send_raw(server, {"sql": SILENT}) for _ in range(3)]
        queries = server.await_queries("running", "running", "waiting")
        assert server.get("/api/health").text == "Ok" and server.get("/api/tables").ok
        assert "pharos_queries_waiting 1\n" in server.get("/metrics").text
        for query in sorted(queries, key=lambda query: query["state"], reverse=True):
            if query["state"] == "running":
                assert (query["username"], query["query"]) == ("anonymous", {"sql": SILENT})
            path = f"/api/admin/queries/{query['query_id']}"
            assert server.request("DELETE", path, auth=server.admin).status_code == 204
        for connection in connections:
            with connection:
                assert connection.recv(4096).startswith(b"HTTP/1.1 400")
        assert server.request("DELETE", path, auth=server.admin).status_code == 404


def test_sigterm_stops_a_busy_server():
    with Server(EXAMPLES) as server:
        silent, stalled = send_raw(server, {"sql": SILENT}), send_raw(server, {"sql": ENDLESS})
        server.await_queries("running", "running")
    with silent, stalled:
        assert b"the server is stopping" in silent.makefile("rb").read()


def test_a_port_that_is_taken(server, tmp_path):
    done = run("serve", "--port", urlsplit(server.url).port, BEACON_DATA_DIR=tmp_path)
    assert done.returncode == 1 and b"Address already in use" in done.stderr


def test_metrics_are_kept_and_private(tmp_path):
    body = {"sql": "SELECT TEMP FROM read_netcdf('argo/9900001_prof.nc') LIMIT 5"}
    with Server(EXAMPLES, tmp_path) as server:
        secret = server.post(f"CREATE USER ann WITH PASSWORD '{READER[1]}'", server.admin)
        response = server.post(body, READER)
        server.kill()
    path = "/api/query/metrics/" + response.headers["x-beacon-query-id"]
    with Server(EXAMPLES, tmp_path) as server:
        found = server.get(path, READER).json()
        assert (found["username"], found["query"], found["result_num_rows"]) == ("ann", body, 5)
        assert found["result_size_in_bytes"] == len(response.content) and found["input_bytes"] > 0
        assert found["file_paths"] == ["argo/9900001_prof.nc"]
        assert server.get(path, server.admin).json() == found
        assert server.get(path).status_code == 404
        assert server.get("/api/query/metrics/abc").status_code == 400
        path = "/api/query/metrics/" + secret.headers["x-beacon-query-id"]
        assert server.get(path, server.admin).json()["query"]["sql"].endswith("PASSWORD ...")
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(READER[1].encode() in file.read_bytes() for file in files)


def test_prometheus(server):
    def read():
        lines = server.get("/metrics").text.splitlines()
        return dict(line.split() for line in lines if not line.startswith("#"))

    before = read()
    server.query("FROM range(5)")
    server.failure("FROM nowhere")
    after = read()
    for name, more in [
        ('pharos_queries_total{outcome="ok"}', 1),
        ('pharos_queries_total{outcome="failed"}', 1),
        ('pharos_query_duration_seconds_bucket{le="+Inf"}', 2),
        ('pharos_http_responses_total{status="4xx"}', 1),
        ("pharos_result_rows_total", 5),
    ]:
        assert int(after[name]) - int(before[name]) == more, name


def test_explain(server):
    def nodes(plan):
        return [plan, *(node for child in plan["Plans"] for node in nodes(child))]

    def explain(route, sql):
        return server.request("POST", f"/api/{route}", json={"sql": sql}, auth=server.admin)

    assert all(
        node["Node Type"] for node in nodes(explain("explain-query", SILENT).json()[0]["Plan"])
    )
    sql = "SELECT PRES, TEMP FROM read_netcdf('argo/*.nc') WHERE PRES < 100"
    [analyzed] = explain("explain-analyze-query", sql).json()
    assert analyzed["Plan"]["Actual Rows"] == len(server.rows(sql)) > 0
    assert "chunks" in analyzed["Scans"][0] and analyzed["Execution Time"] > 0
    for route in "explain-query", "explain-analyze-query":
        assert explain(route, "CREATE TABLE made AS SELECT 1").status_code == 400
    assert "made" not in server.get("/api/tables").json()


def test_the_document_and_its_viewer(server):
    page = server.get("/scalar/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "/openapi.json" in page.text and not re.search("https?:", page.text)
    operation = server.get("/openapi.json").json()["paths"]["/api/query"]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
    assert server.post(example).text == "one\n1\n"


def test_cors_by_default(server):
    headers = {"Origin": "https://a.example", "Access-Control-Request-Method": "POST"}
    allowed = server.request("OPTIONS", "/api/admin/check", headers=headers).headers
    assert allowed["Access-Control-Allow-Origin"] == "*"
    assert allowed["Access-Control-Allow-Headers"] == "Content-Type,Authorization"
    assert server.post("SELECT 1").headers["Access-Control-Expose-Headers"] == "x-beacon-query-id"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    pages = tmp_path_factory.mktemp("web")
    for name in "index.html", "app.js", ".hidden", "../outside":
        (pages / name).write_text(name)
    with Server(
        EXAMPLES,
        BEACON_BASE_PATH="lake//v1/",
        BEACON_AUTH_ANONYMOUS_ENABLED="false",
        BEACON_ENABLE_SQL="false",
        BEACON_ENABLE_SYS_INFO="true",
        BEACON_CORS_ALLOWED_ORIGINS="https://a.example, https://b.example",
        BEACON_API_CONTACT_NAME="Data desk",
        BEACON_WEB_UI_DIR=pages,
    ) as running:
        yield running


def test_a_base_path(strict):
    assert strict.url.endswith("/lake/v1")
    assert strict.session.get(strict.url.replace("/lake/v1", "/api/health")).status_code == 404
    assert "src='/lake/v1/assets/app.js'" in strict.get("").text
    document = strict.get("/openapi.json").json()
    assert document["servers"] == [{"url": "/lake/v1"}]
    assert document["info"]["contact"] == {"name": "Data desk"}


def test_with_no_anonymous_access_only_health_and_info_answer(strict):
    assert strict.get("/api/health").ok
    assert strict.get("/api/info").json()["system_info"]["total_memory"] > 0
    assert strict.get("/api/tables").status_code == strict.get("/metrics").status_code == 401
    assert strict.post("SELECT 1").status_code == 401


@pytest.mark.parametrize("route", ["query", "explain-query", "explain-analyze-query"])
def test_with_sql_off_only_the_json_form_runs(strict, route):
    def ask(body):
        return strict.request("POST", f"/api/{route}", json=body, auth=strict.admin)

    assert ask({"sql": "SELECT 1"}).json() == "SQL queries are not enabled"
    assert ask({"select": ["TEMP"], "from": {"netcdf": {"paths": ["argo"]}}}).ok


def test_cors_with_named_origins(strict):
    for origin, allowed in [("https://b.example", True), ("https://b.example.org", False)]:
        headers = strict.request("GET", "/api/health", headers={"Origin": origin}).headers
        assert headers.get("Access-Control-Allow-Origin") == (origin if allowed else None)


def test_the_admin_interface(strict, server):
    assert strict.get("/admin/app.js").headers["Content-Type"] == "text/javascript"
    for path in "/admin", "/admin/", "/admin/tables/a", "/admin/.hidden", "/admin/..%2Foutside":
        assert strict.get(path).text == "index.html"
    assert strict.get("/admin/api/nothing").status_code == 404
    assert server.get("/admin/package.json").text == server.get("/").text


def test_the_time_limit():
    with Server(EXAMPLES, PHAROS_QUERY_TIMEOUT_SECS=1) as server:
        assert "time limit" in server.failure(SILENT)
