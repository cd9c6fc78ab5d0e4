"""The routes for tables, crawlers, users and files."""

import os
import shutil
import uuid
from datetime import datetime

import pytest
from harness import CHECKOUT, Server

PROFILE = "argo/9900001_prof.nc"
BEACON_PY = {"Content-Type": "application/json", "Accept": "application/json"}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    (folder / "argo").mkdir()
    shutil.copy(CHECKOUT / "examples" / PROFILE, folder / PROFILE)
    for year in 2020, 2021:
        (folder / "buoys" / f"year={year}").mkdir(parents=True)
        (folder / "buoys" / f"year={year}" / "a.csv").write_text(f"wind;name\n{year - 2000};x\n")
    return folder


@pytest.fixture(scope="module")
def server(datasets):
    with Server(datasets, BEACON_MAX_UPLOAD_BYTES=1 << 20) as running:
        yield running


@pytest.fixture
def admin(server):
    def call(method, route, json=None, data=None, files=None, **parameters):
        options = {"json": json, "data": data, "files": files, "params": parameters}
        return server.request(method, "/api/admin" + route, auth=server.admin, **options)

    return call


def types(schema):
    return {field["name"]: field["data_type"] for field in schema["fields"]}


def test_datasets(server, datasets):
    paths = [PROFILE, "buoys/year=2020/a.csv", "buoys/year=2021/a.csv"]
    assert server.get("/api/datasets").json() == paths
    assert server.get("/api/datasets", pattern="**/*.csv", offset=1, limit=5).json() == paths[2:]
    assert server.get("/api/total-datasets").json() == 3
    [listed] = server.get("/api/list-datasets", limit=1).json()
    info = (datasets / PROFILE).stat()
    assert (listed["file_path"], listed["format"], listed["size"]) == (PROFILE, "nc", info.st_size)
    modified = datetime.fromisoformat(listed["last_modified"]).timestamp()
    assert modified == pytest.approx(info.st_mtime, abs=0.002)
    assert (
        server.request("GET", "/api/list-datasets", headers=BEACON_PY).json()[0]["format"]
        == "netcdf"
    )


def test_dataset_schema(server):
    found = types(server.get("/api/dataset-schema", file="argo/*.nc").json())
    assert (found["TEMP"], found["TEMP.units"]) == ("Float32", "Utf8")
    assert found["JULD"] == {"Timestamp": ["Microsecond", None]}
    absent = server.get("/api/dataset-schema", file="absent.nc")
    assert absent.status_code == 500 and "absent.nc" in absent.text


def test_table_schemas(server):
    columns = "true AS b, 1.5::DECIMAL(4, 2) AS d, ['a'] AS l, {'x': DATE '2020-01-01'} AS s"
    server.query(f'CREATE VIEW "Odd ""one" AS SELECT {columns}', server.admin)
    schema = server.get("/api/table-schema", table_name='Odd "one', catalog="beacon").json()
    rest = {"nullable": True, "dict_id": 0, "dict_is_ordered": False, "metadata": {}}
    assert schema["fields"][0] == {"name": "b", "data_type": "Boolean", **rest}
    assert types(schema)["d"] == {"Decimal128": [4, 2]}
    assert types(schema)["l"]["List"]["data_type"] == "Utf8"
    assert types(schema)["s"] == {"Struct": [{"name": "x", "data_type": "Date32", **rest}]}
    together = server.get("/api/tables-with-schema").json()
    assert {"table_name": 'Odd "one', "columns": schema["fields"]} in together
    catalogs = server.get("/api/catalogs").json()
    [public] = catalogs["catalogs"][0]["schemas"]
    assert {"name": 'Odd "one', "table_type": "VIEW"} in public["tables"]
    path = '/api/table-schema?table_name=Odd "one'
    assert "l" not in types(server.request("GET", path, headers=BEACON_PY).json())


@pytest.mark.parametrize("route", ["table-schema", "table-config", "table-extensions"])
def test_an_unknown_table(server, route):
    response = server.get(f"/api/{route}", table_name="x")
    assert (response.status_code, response.text) == (404, "Table x not found")


def test_the_default_table(server):
    assert server.get("/api/default-table").json() == "default"
    assert "default" in server.get("/api/tables").json()
    assert server.get("/api/query/available-columns").json() == []
    server.query("DROP TABLE default", server.admin)
    assert server.get("/api/default-table-schema").json() == {"fields": [], "metadata": {}}
    server.query("CREATE VIEW default AS SELECT 1 AS a", server.admin)
    assert server.get("/api/query/available-columns").json() == ["a"]


def test_functions(server):
    names = [function["function_name"] for function in server.get("/api/functions").json()]
    assert names == sorted(set(names)) and "round" in names
    readers = {function["function_name"] for function in server.get("/api/table-functions").json()}
    assert {"read_parquet", "read_csv", "read_netcdf"} <= readers


def test_external_tables(server, admin):
    table = {"name": "Buoys", "location": "buoys/", "file_type": "csv"}
    table |= {"partition_cols": ["year"], "options": {"delimiter": ";"}}
    assert admin("POST", "/external-tables", table).content == b""
    assert server.rows("SELECT wind FROM Buoys WHERE year = 2021") == [(21,)]
    assert admin("POST", "/external-tables", table).status_code == 400
    assert admin("POST", "/external-tables", table | {"if_not_exists": True}).ok
    for kind, message in [("CSV LOCATION", "unknown kind"), ("DELTA", "not supported")]:
        response = admin("POST", "/external-tables", table | {"name": "b", "file_type": kind})
        assert response.status_code == 400 and message in response.text
    assert server.get("/api/table-config", table_name="Buoys").json()["table_type"] == "external"
    assert server.get("/api/table-extensions", table_name="Buoys").json() == {}
    assert "not supported" in admin("PUT", "/table-extensions/Buoys", {}).text
    assert "message" in admin("GET", "/table-config", table_name="Buoys").json()


def test_logical_tables(server, admin):
    paths = ["buoys/year=2020/*", "buoys/year=2021/*"]
    logical = {"glob_paths": paths, "file_format": "csv", "delimiter": ";"}
    body = {"table_name": "both", "description": None, "table_type": {"logical": logical}}
    assert admin("POST", "/create-table", body).status_code == 200
    assert server.rows('SELECT sum(wind) FROM "both"') == [(41,)]
    assert admin("DELETE", "/delete-table", table_name="both").status_code == 200
    assert admin("DELETE", "/delete-table", table_name="both").status_code == 404


def test_crawlers(server, admin):
    assert admin("POST", "/crawlers", {"name": "c"}).status_code == 400
    assert admin("POST", "/crawlers", {"name": "c", "target_prefix": "argo/"}).content == b""
    crawler = admin("GET", "/crawlers/c").json()
    assert crawler["table_naming"] == "leaf_prefix" and admin("GET", "/crawlers").json() == [
        crawler
    ]
    assert admin("POST", "/crawlers/c/run").json()["created"] == ["argo"]
    assert server.rows("SELECT count(TEMP) > 0 FROM argo") == [(True,)]
    assert [admin("DELETE", "/crawlers/c").status_code for _ in range(2)] == [200, 400]
    assert admin("GET", "/crawlers/c").status_code == 404


def test_a_reader_sees_only_what_is_granted(datasets):
    with Server(datasets, BEACON_AUTH_ENFORCE="true") as server:
        for statement in [
            "CREATE VIEW open AS SELECT 1 AS shown",
            "CREATE VIEW default2 AS SELECT 1 AS hidden_column",
            "CREATE ROLE r",
            "GRANT SELECT ON TABLE open TO ROLE r",
            "GRANT SELECT ON PATH 'buoys/**' TO ROLE r",
            "DENY SELECT ON PATH 'buoys/year=2021/*' TO ROLE r",
            "GRANT ROLE r TO USER anonymous",
        ]:
            server.query(statement, server.admin)
        [role] = server.get("/api/admin/auth/roles", server.admin).json()
        assert (len(role["grants"]), len(role["denies"])) == (2, 1)
        users = server.get("/api/admin/auth/users", server.admin).json()
        assert {user["username"]: user["roles"] for user in users}["anonymous"] == ["r"]

        assert server.get("/api/tables").json() == ["open"]
        assert server.get("/api/datasets").json() == ["buoys/year=2020/a.csv"]
        assert server.get("/api/total-datasets").json() == 1
        for route in "catalogs", "tables-with-schema", "list-datasets":
            assert not any(
                word in server.get(f"/api/{route}").text for word in ["default2", "2021/"]
            )

        def answers(name, path):
            """What a reader is told of them, with the names themselves taken out."""
            responses = [
                *(server.get(f"/api/table-{x}", table_name=name) for x in ["schema", "config"]),
                server.get("/api/dataset-schema", file=path),
                server.get("/api/datasets", pattern=path),
                server.post({"select": ["hidden_colum"], "from": name}),
                server.post({"select": ["TEM"], "from": {"netcdf": {"paths": [path]}}}),
                server.request("POST", "/api/explain-query", json={"sql": f"FROM {name}"}),
            ]
            return [(r.status_code, r.text.replace(name, "").replace(path, "")) for r in responses]

        assert answers("default2", PROFILE) == answers("default3", PROFILE.replace("1", "7"))


def test_upload_download_and_delete(server, admin, datasets):
    path, content = 'new/é "x".bin', os.urandom(300000)
    uploaded = admin("POST", "/datasets/upload", data=content, path=path)
    assert uploaded.json() == {"path": path, "size": len(content)}
    assert admin("POST", "/datasets/upload", data=b"other", path=path).status_code == 409
    response = admin("GET", "/datasets/download", path=path)
    assert response.content == content == (datasets / path).read_bytes()
    assert response.headers["Content-Length"] == str(len(content))
    assert response.headers["Content-Disposition"].startswith('attachment; filename="__ _x_.bin"; ')
    assert admin("POST", "/datasets/upload", data=b"", path=path, overwrite="true").ok
    assert admin("GET", "/datasets/download", path=path).content == b""
    assert [admin("DELETE", "/datasets", path=path).status_code for _ in range(2)] == [204, 404]
    assert admin("GET", "/datasets/download", path=path).status_code == 404


def test_a_failed_upload_leaves_the_old_file(server, admin, datasets):
    def broken():
        yield b"half"
        raise InterruptedError

    (datasets / "kept.bin").write_bytes(b"old")
    target = {"path": "kept.bin", "overwrite": "true"}
    for data in bytes(2 << 20), iter([bytes(1 << 20)] * 2):
        assert admin("POST", "/datasets/upload", data=data, **target).status_code == 413
    with pytest.raises(OSError):
        admin("POST", "/datasets/upload", data=broken(), **target)
    assert admin("GET", "/datasets/download", path="kept.bin").content == b"old"


@pytest.mark.parametrize(
    "path", ["", "/a", "a\\b", "a\0b", "../a", "a/./b", "a/..", "__beacon__/a", "s3://b/a"]
)
def test_paths_that_are_refused(admin, path):
    for method, route in [
        ("POST", "/datasets/upload"),
        ("POST", "/datasets/upload/initiate"),
        ("GET", "/datasets/download"),
        ("DELETE", "/datasets"),
    ]:
        assert admin(method, route, path=path).status_code == 400, route


def test_upload_in_parts(admin, datasets):
    def begin():
        return admin("POST", "/datasets/upload/initiate", path="parts.bin").json()["upload_id"]

    def put(upload, number, data):
        options = {"data": data, "upload_id": upload, "part_number": number}
        return admin("PUT", "/datasets/upload/part", **options).status_code

    first, second = begin(), begin()
    steps = [(1, b"ab"), (3, b"xx"), (1, b"xx"), (2, bytes(1 << 20)), (2, b"cd")]
    assert [put(first, *step) for step in steps] == [204, 409, 409, 413, 204]
    assert not (datasets / "parts.bin").exists()
    done = admin("POST", "/datasets/upload/complete", upload_id=first)
    assert done.json() == {"path": "parts.bin", "size": 4}
    assert admin("POST", "/datasets/upload/complete", upload_id=second).status_code == 409
    assert (datasets / "parts.bin").read_bytes() == b"abcd"
    assert admin("DELETE", "/datasets/upload", upload_id=second).status_code == 204
    assert [put(upload, 1, b"a") for upload in (first, second, uuid.uuid4())] == [404] * 3


def test_the_file_routes_of_beacon_py(server, admin):
    def upload(prefix, name, content):
        options = {"data": {"prefix": prefix}, "files": {"file": (name, content)}}
        return server.request("POST", "//api/admin/upload-file", auth=server.admin, **options)

    content = os.urandom(200000) + b"\r\n--"
    assert upload("/form/deep", "a.bin", content).json()["path"] == "form/deep/a.bin"
    assert upload("", "empty.bin", b"").json() == {"path": "empty.bin", "size": 0}
    assert upload("form", "../../a.bin", b"x").status_code == 400
    assert admin("POST", "/upload-file", json={}).status_code == 400
    assert admin("GET", "/download-file", file_path="form/deep/a.bin").content == content
    assert admin("DELETE", "/delete-file", file_path="form/deep/a.bin").status_code == 200


def test_a_form_that_is_cut_short(server, datasets):
    body = b'--abcd\r\nContent-Disposition: form-data; name="file"; filename="cut.bin"\r\n\r\nhalf'
    options = {"data": body, "headers": {"Content-Type": "multipart/form-data; boundary=abcd"}}
    response = server.request("POST", "/api/admin/upload-file", auth=server.admin, **options)
    assert response.status_code == 400 and not (datasets / "cut.bin").exists()


def test_storage(admin, datasets):
    storage = admin("GET", "/datasets/storage").json()
    assert (storage["kind"], storage["location"]) == ("local", str(datasets))
    assert storage["total_space"] == shutil.disk_usage(datasets).total
    assert os.path.ismount(storage["mount_point"]) and storage["object_count"] is None
