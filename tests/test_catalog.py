"""Tables, views, crawlers, secrets and COPY, through a server and the command line."""

import base64
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xarray as xr
from harness import Server, eventually, failure, rows, run

from bench.buckets import minio

KEY = base64.b64encode(bytes(range(32))).decode()


def write_profile(path, temperatures):
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("depth", len(temperatures))
        file.createDimension("sensor", 1)
        file.createVariable("depth", "i4", "depth")[:] = np.arange(len(temperatures))
        file.createVariable("TEMP", "f8", "depth")[:] = temperatures
        file.createVariable("serial", "i4", "sensor")[:] = [42]


def write_table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    writers = {
        ".parquet": pq.write_table,
        ".csv": pa.csv.write_csv,
        ".arrow": pa.feather.write_feather,
    }
    writers[path.suffix](pa.table(columns), path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lake")
    for year, values in (2020, [1.0, 2.0]), (2021, [10.0, 20.0]):
        write_profile(root / f"nc/yr={year}/a.nc", values)
        for kind in "parquet", "csv", "arrow":
            write_table(root / f"{kind}/yr={year}/a.{kind}", depth=[0, 1], TEMP=values)
        xr.Dataset({"TEMP": ("depth", values)}).to_zarr(
            root / f"zarr/yr={year}/a.zarr", consolidated=False
        )
    (root / "semicolons.csv").write_text("a;b\n1;x\n")
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root, BEACON_SECRETS_KEY=KEY) as running:
        yield running


@pytest.fixture
def sql(server):
    return lambda statement: server.rows(statement, server.admin)


@pytest.fixture
def fails(server):
    return lambda statement: server.failure(statement, server.admin)


@pytest.mark.parametrize(
    ("kind", "folder"),
    [
        ("NC", "nc"),
        ("netcdf", "nc"),
        ("H5", "nc/*/*.nc"),
        ("ZARR", "zarr"),
        ("PARQUET", "parquet/"),
        ("CSV", "csv"),
        ("ARROW", "arrow"),
    ],
)
def test_external_tables_with_partitions(sql, kind, folder):
    clauses = f"PARTITIONED BY (yr) LOCATION '{folder}' STORED AS {kind}"
    sql(f"CREATE OR REPLACE EXTERNAL TABLE e {clauses}")
    for year in "2021", "'2021'":
        assert sql(f"SELECT sum(TEMP) FROM e WHERE yr = {year}") == [(30,)]
    assert sql("SELECT count(*) FROM beacon.public.e") == [(4,)]


def test_options_and_declared_columns(sql, fails):
    create = "CREATE OR REPLACE EXTERNAL TABLE o"
    for reader in "on", "0":
        options = f"'READ_DIMENSIONS' ' sensor', 'use_rust_reader' '{reader}', 'unknown' 'x'"
        sql(f"{create} STORED AS NC LOCATION 'nc' OPTIONS ({options})")
        assert sql("SELECT serial FROM o") == [(42,), (42,)]
    sql(
        f"{create} (n DOUBLE NOT NULL, s TEXT) STORED AS CSV"
        " LOCATION 'semicolons.csv' OPTIONS ('delimiter' ';')"
    )
    assert sql("DESCRIBE o") == [("n", "Float64", "YES"), ("s", "Utf8", "YES")]
    sql(f"{create} STORED AS PARQUET LOCATION 'parquet' PARTITIONED BY (yr VARCHAR)")
    assert sql("SELECT * FROM o LIMIT 1") == [(0, 1, "2020")]
    for clause, cause in {
        "LOCATION 'nc' OPTIONS ('a' '1', 'A' '2')": "given twice",
        "LOCATION 'nc' OPTIONS ('use_rust_reader' 'maybe')": "use_rust_reader",
        "LOCATION 'nc' PARTITIONED BY (month)": "month",
        "LOCATION 'nothing/*.nc'": "nothing/*.nc",
        "": "expected LOCATION",
    }.items():
        assert cause in fails(f"{create} STORED AS NC {clause}")
    assert sql("SELECT count(*) FROM o") == [(4,)]


def test_names(sql, fails):
    sql("CREATE VIEW Mixed AS SELECT 1")
    sql("CREATE VIEW mixed AS SELECT 2")
    sql("CREATE VIEW IF NOT EXISTS mixed AS SELECT 3")
    assert sql("FROM Mixed, mixed m") == [(1, 2)]
    assert "already exists" in fails("CREATE TABLE mixed (a INT)")
    odd = '"it\'s ""odd""; --"'
    sql(f"CREATE TABLE {odd} AS SELECT 5 AS n")
    assert sql(f"SELECT {odd}.* FROM {odd}") == [(5,)]
    sql("CREATE TABLE Kept AS SELECT 1")
    assert "only by case" in fails("CREATE TABLE kept AS SELECT 2")
    assert sql("FROM Kept") == [(1,)]
    assert sql("FROM default") == []
    sql("CREATE VIEW default AS SELECT 7")
    assert sql("SELECT * FROM default") == [(7,)]


def test_views_prune_and_follow_their_files(sql, fails, root):
    write_profile(root / "grows/a.nc", [1.0])
    sql("CREATE VIEW renamed (level, t) AS SELECT depth, TEMP FROM 'grows/*.nc'")
    sql("CREATE VIEW outer_view AS WITH renamed2 AS (FROM renamed) FROM renamed2")
    write_profile(root / "grows/b.nc", [2.0, 3.0])
    assert sql("WITH renamed AS (SELECT 0) SELECT sum(t) FROM outer_view") == [(6,)]
    plan = str(sql("EXPLAIN ANALYZE SELECT t FROM outer_view WHERE level = 1"))
    assert "files_read=1" in plan, plan
    assert "would read itself" in fails("CREATE OR REPLACE VIEW renamed AS FROM outer_view")
    sql("DROP TABLE renamed")
    assert "'renamed' not found" in fails("FROM outer_view")
    assert (root / "grows/a.nc").exists()


def test_a_failed_refresh_keeps_the_old_rows(sql, fails, root):
    write_profile(root / "cached/a.nc", [1.0])
    sql("CREATE MATERIALIZED VIEW cached AS SELECT sum(TEMP) AS s FROM read_netcdf('cached')")
    write_profile(root / "cached/b.nc", [2.0])
    assert sql("FROM cached") == [(1,)]
    sql("REFRESH cached")
    (root / "cached/c.nc").write_text("not a NetCDF file")
    assert "cached/c.nc" in fails("REFRESH TABLE cached")
    assert sql("FROM cached") == [(3,)]
    assert "not a managed table" in fails("DELETE FROM cached")
    sql("CREATE VIEW plain AS FROM cached")
    assert "cannot be refreshed" in fails("REFRESH plain")


def test_managed_tables(server, sql, fails):
    assert (
        server.query(
            "CREATE TABLE m (id BIGINT UNSIGNED, column TEXT, x DOUBLE DEFAULT 1)", server.admin
        ).num_columns
        == 0
    )
    inserted = server.query("INSERT INTO m VALUES (1, 'a', 0.5), (2, 'b', DEFAULT)", server.admin)
    assert inserted.equals(pa.table({"count": pa.array([2], pa.uint64())}))
    assert sql("INSERT INTO m (x, id) SELECT max(TEMP), 7 / 2 FROM 'nc'") == [(1,)]
    sql("CREATE INDEX ON m (id)")
    sql("CREATE INDEX by_x ON m (x) USING bitmap")
    assert sql("UPDATE m SET x = id / 2, column = 'u' WHERE id IN (SELECT max(id) FROM m)") == [
        (1,)
    ]
    assert sql("DELETE FROM m WHERE m.id = 1") == [(1,)]
    assert sql("FROM m ORDER BY id") == [(2, "b", 1), (3, "u", 1)]
    for change in (
        "ADD COLUMN n INT",
        "RENAME COLUMN id TO key",
        "ALTER COLUMN key TYPE TEXT",
        "DROP COLUMN x",
    ):
        sql(f"ALTER TABLE m {change}")
    assert "convert" in fails("ALTER TABLE m ALTER COLUMN column TYPE INT")
    assert sql("FROM m ORDER BY key") == [("2", "b", None), ("3", "u", None)]
    assert sql("SHOW INDEXES ON m") == [("m_id_idx", "key")]
    sql("DROP INDEX m_id_idx ON m")
    assert sql("SHOW INDEX FROM m") == []
    assert sql("SHOW COLUMNS FROM m")[0] == ("beacon", "public", "m", "key", "Utf8", "YES")
    assert ("beacon", "public", "m", "BASE TABLE") in sql("SHOW TABLES")
    for statement in "DROP VIEW m", "CREATE OR REPLACE VIEW m AS SELECT 1":
        assert "is a managed table" in fails(statement)
    sql("DROP TABLE m")
    sql("DROP TABLE IF EXISTS m")
    assert "not found" in fails("INSERT INTO m VALUES (1)")


def test_times_with_a_zone_are_stored_in_utc(sql):
    sql("CREATE TABLE events (time TIMESTAMP)")
    sql("INSERT INTO events VALUES ('2020-01-01T02:00:00+02:00'), (NULL)")
    assert sql("SELECT public.events.time::TEXT FROM events") == [("2020-01-01T00:00:00",), (None,)]


def test_columns_that_differ_only_by_case(sql, fails, root):
    xr.Dataset({"TEMP": ("x", [1]), "temp": ("x", [2])}).to_netcdf(root / "twins.nc")
    sql("CREATE VIEW twins AS FROM 'twins.nc'")
    assert sql("SELECT temp, TEMP FROM twins") == [(2, 1)]
    for select in "FROM twins", "SELECT 1 AS a, 2 AS A":
        assert "differ only by case" in fails(f"CREATE TABLE stored_twins AS {select}")


def test_joins_and_unions_across_kinds(sql):
    sql("CREATE EXTERNAL TABLE profiles STORED AS NC LOCATION 'nc'")
    assert sql("CREATE TABLE levels AS VALUES (0, 'top'), (1, 'deep')") == [(2,)]
    assert sql("""
        SELECT column2, sum(TEMP)
        FROM (SELECT depth, TEMP FROM profiles UNION ALL BY NAME FROM 'csv')
        JOIN levels ON depth = column1 GROUP BY 1 ORDER BY 2""") == [("top", 22), ("deep", 44)]


def test_copy(sql, fails, root):
    select = "SELECT depth, TEMP, yr FROM read_netcdf('nc')"
    assert sql(f"COPY ({select}) TO 'out/all.parquet'") == [(4,)]
    assert pq.read_table(root / "out/all.parquet")["TEMP"].to_pylist() == [1, 2, 10, 20]
    sql(f"COPY ({select}) TO 'out/all.data' STORED AS NC")
    with netCDF4.Dataset(root / "out/all.data") as file:
        assert list(file["TEMP"][:]) == [1, 2, 10, 20]
    assert sql(f"COPY ({select}) TO 'out/parts' STORED AS PARQUET PARTITIONED BY (yr)") == [(4,)]
    parts = pa.dataset.dataset(root / "out/parts", partitioning="hive").to_table()
    assert parts.to_pydict() == {
        "depth": [0, 1] * 2,
        "TEMP": [1, 2, 10, 20],
        "yr": [2020, 2020, 2021, 2021],
    }
    sql("COPY (SELECT '../x/' AS k, 1 AS n) TO 'out/odd' STORED AS CSV PARTITIONED BY (k)")
    assert sql("SELECT k, n FROM read_csv('out/odd')") == [("../x/", 1)]
    assert "no" in fails("COPY (SELECT error('no')) TO 'out/all.parquet'")
    assert pq.read_table(root / "out/all.parquet").num_rows == 4
    fails("COPY (SELECT 1) TO '../outside.csv'")
    assert not (root.parent / "outside.csv").exists()


def run_crawler(server, name):
    (report,) = server.query(f"RUN CRAWLER {name}", server.admin).to_pylist()
    lists = ("created", "updated", "skipped", "failed")
    return {key: json.loads(value) if key in lists else value for key, value in report.items()}


def test_crawlers(server, sql, root):
    write_profile(root / "sea/floats/yr=2020/a.nc", [1.0])
    write_table(root / "sea/north/casts/a.parquet", n=[1])
    write_table(root / "sea/south/casts/a.parquet", n=[2])
    write_table(root / "sea/taken/a.csv", n=[3])
    (root / "sea/broken").mkdir()
    (root / "sea/broken/a.nc").write_text("not a NetCDF file")
    (root / "sea/README").touch()
    sql("CREATE VIEW taken AS SELECT 'mine'")
    sql("CREATE CRAWLER sea ON 'sea/'")
    report = run_crawler(server, "sea")
    ((failed, cause),) = report.pop("failed")
    assert failed == "broken" and "sea/broken/a.nc" in cause
    assert report == {
        "crawler": "sea",
        "discovered": 5,
        "created": ["floats", "casts", "casts_2"],
        "updated": [],
        "skipped": ["taken"],
        "skipped_files": 1,
    }
    assert sql("FROM casts, casts_2, taken") == [(1, 2, "mine")]

    total = "SELECT sum(TEMP) FROM floats WHERE yr >= 2020"
    write_profile(root / "sea/floats/yr=2021/b.nc", [2.0])
    write_profile(root / "sea/floats/yr=2020/a.nc", [10.0, 20.0])
    assert sql(total) == [(30,)]
    assert run_crawler(server, "sea")["updated"] == ["floats", "casts", "casts_2"]
    assert sql(total) == [(32,)]
    sql("DROP CRAWLER sea")
    write_profile(root / "sea/floats/yr=2022/c.nc", [4.0])
    sql("REFRESH floats")
    assert sql(total) == [(36,)]
    (root / "sea/floats/yr=2020/a.nc").unlink()
    assert sql(total) == [(6,)]


def test_a_crawler_runs_on_its_schedule(server, sql, fails, root):
    write_table(root / "timed/logs/a.csv", n=[1])
    write_table(root / "timed/logs/a.parquet", n=[2])
    options = "'schedule' '1s', 'format' 'csv', 'table_naming' 'crawler_prefixed', 'delimiter' ','"
    sql(f"CREATE CRAWLER timed ON 'timed' WITH ({options})")
    assert sql("SHOW CRAWLERS") == [
        ("timed", "timed", "csv", True, 1, False, "crawler_prefixed", '{"delimiter":","}')
    ]
    eventually(lambda: server.post("FROM timed_logs").ok)
    assert sql("FROM timed_logs") == [(1,)]
    sql("DROP CRAWLER timed")
    assert "'soon'" in fails("CREATE CRAWLER c ON 'x' WITH ('schedule' 'soon')")
    assert "'grib'" in fails("CREATE CRAWLER c ON 'x' WITH ('format' 'nc, grib')")


def test_system_tables(sql):
    sql("CREATE VIEW listed AS SELECT 1 AS one")
    assert sql(
        "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 'listed'"
    ) == [("one", "Int64")]
    assert sql("SELECT definition FROM information_schema.views WHERE table_name = 'listed'") == [
        ("SELECT 1 AS one",)
    ]
    assert sql("ANALYZE FILES 'zarr' FORCE")[0][:1] == (2,)
    assert (
        sql("SELECT state FROM beacon.system.file_stats WHERE path LIKE 'zarr/%'")
        == [("Analyzed",)] * 2
    )
    assert sql(
        "SELECT count(*) > 0 FROM beacon.system.query_metrics WHERE query LIKE '%listed%'"
    ) == [(True,)]
    assert [row[0] for row in sql("SHOW FUNCTIONS LIKE '%arrow_cast'")] == [
        "arrow_cast",
        "try_arrow_cast",
    ]


def test_what_was_acknowledged_survives_a_kill(root, tmp_path):
    with Server(root, tmp_path, BEACON_SECRETS_KEY=KEY) as server:
        for statement in (
            "CREATE EXTERNAL TABLE e STORED AS NC LOCATION 'nc'",
            "CREATE MATERIALIZED VIEW v AS SELECT sum(TEMP) FROM e",
            "CREATE TABLE log (n INT)",
            "CREATE INDEX ON log (n)",
            "ALTER TABLE log ADD COLUMN at TIMESTAMP",
            "CREATE USER ann WITH PASSWORD 'hunter22'",
            "CREATE PERSISTENT SECRET kept (TYPE S3, SECRET 'hunter22', SCOPE 's3://b')",
            "CREATE SECRET passing (TYPE AZURE, ACCOUNT_KEY 'hunter22')",
            "CREATE CRAWLER c ON 'csv'",
            "RUN CRAWLER c",
        ):
            server.query(statement, server.admin)
        killer, acknowledged = threading.Timer(0.3, server.kill), 0
        with pytest.raises(OSError):
            while server.query(f"INSERT INTO log (n) VALUES ({acknowledged})", server.admin):
                acknowledged += 1
                if acknowledged == 1:
                    killer.start()
        killer.join()
    for file in tmp_path.rglob("*"):
        assert not file.is_file() or b"hunter22" not in file.read_bytes(), file
    with Server(root, tmp_path, BEACON_SECRETS_KEY=KEY) as server:
        assert server.rows(
            "FROM v, (SELECT count(*) FROM e), (SELECT count(*) FROM csv)", ("ann", "hunter22")
        ) == [(33, 4, 4)]
        assert server.rows(f"SELECT count(*) FROM log WHERE n < {acknowledged}") == [
            (acknowledged,)
        ]
        assert server.rows("SHOW SECRETS", server.admin) == [
            ("kept", "s3", "s3://b", "secret", True)
        ]


def test_the_command_line_stores_the_rows_of_files(tmp_path):
    state = {"BEACON_DATA_DIR": tmp_path / "state"}
    write_profile(tmp_path / "files/a.nc", [1.5, 2.5])
    (tmp_path / "files/a.csv").write_text("TEMP;x\n1,5;a\n2,5;b\n")
    for name in "nc", "csv":
        create = f"CREATE TABLE {name} AS SELECT nvl(TEMP, 0) AS t FROM 'a.{name}'"
        assert rows(tmp_path / "files", create, **state) == [(2,)]
        assert rows(tmp_path / "files", f"FROM {name}", **state) == [(1.5,), (2.5,)]


def test_the_command_line_with_and_without_a_server(root, tmp_path):
    state = {"BEACON_DATA_DIR": tmp_path / ("long" * 30)}
    assert "not found" in failure(root, "FROM t", **state)
    assert rows(root, "SELECT sum(TEMP) FROM 'nc'", **state) == [(33,)]
    assert not list(tmp_path.iterdir())
    assert rows(root, "CREATE TABLE t AS SELECT 1 AS n", **state) == [(1,)]
    with Server(root, state["BEACON_DATA_DIR"]) as server:
        insert = "INSERT INTO t SELECT max(TEMP) FROM 'nc'"
        assert f"--datasets {root}" in failure(tmp_path, insert, **state)
        assert rows(root, insert, **state) == [(1,)]
        assert run("query", "CREATE VIEW v AS FROM t", **state).returncode == 0
        assert server.rows("FROM v") == rows(tmp_path, "FROM v", **state) == [(1,), (20,)]
        assert "'nope' not found" in failure(tmp_path, "FROM nope", **state)
        assert rows(tmp_path, "COPY v TO 'here.csv'", **state) == [(2,)]
        assert (tmp_path / "here.csv").read_text() == "n\n1\n20\n"
        assert rows(root, "ANALYZE FILES 'nc'", **state)[0][0] == 2
        second = run("serve", "--datasets", root, BEACON_PORT=0, **state)
        assert b"another server" in second.stderr
    assert rows(root, "SELECT sum(n) FROM v", **state) == [(21,)]


def test_a_catalog_that_is_damaged_is_refused_and_left_alone(root, tmp_path):
    rows(root, "CREATE TABLE t AS SELECT 1", BEACON_DATA_DIR=tmp_path / "old")
    catalog = tmp_path / "old/tables/pharos.db"
    catalog.write_bytes(b"not a database" * 1000)
    assert "pharos.db" in failure(root, "DROP TABLE t", BEACON_DATA_DIR=tmp_path / "old")
    assert catalog.read_bytes() == b"not a database" * 1000


def test_a_stored_secret_opens_a_bucket_to_a_table_and_to_the_command_line(root, tmp_path):
    state = tmp_path / "state"
    (tmp_path / "minio").mkdir()
    with minio(tmp_path / "minio") as s3:
        s3.files().mkdir("vault")
        for name in "shown", "hidden":
            s3.files().put(str(root / "nc/yr=2021/a.nc"), f"vault/{name}.nc")
        settings = {"AWS_ENDPOINT": s3.settings()["AWS_ENDPOINT"], "BEACON_SECRETS_KEY": KEY}
        direct = "SELECT sum(TEMP) FROM read_netcdf('s3://vault/hidden.nc')"
        with Server(root, state, **settings) as server:
            keys = f"KEY_ID '{s3.key}', SECRET '{s3.secret}'"
            for statement in (
                "CREATE SECRET wider (TYPE S3, KEY_ID 'wrong', SECRET 'wrong')",
                f"CREATE PERSISTENT SECRET vault (TYPE S3, {keys}, SCOPE 's3://vault')",
                "CREATE EXTERNAL TABLE remote STORED AS NC LOCATION 's3://vault/shown.nc'",
            ):
                server.query(statement, server.admin)
            assert server.rows("SELECT sum(TEMP) FROM remote") == [(30,)]
            assert "admin" in server.failure(f"{direct} f, remote".replace("TEMP", "f.TEMP"))
            assert rows(root, direct, BEACON_DATA_DIR=state, **settings) == [(30,)]
        assert rows(root, direct, BEACON_DATA_DIR=state, **settings) == [(30,)]
        settings["BEACON_SECRETS_KEY"] = base64.b64encode(bytes(32)).decode()
        assert "another BEACON_SECRETS_KEY" in failure(
            root, direct, BEACON_DATA_DIR=state, **settings
        )


def test_a_newer_catalog_is_refused_and_left_as_it_is(root, tmp_path):
    with Server(root, tmp_path) as first:
        first.query("CREATE TABLE kept AS SELECT 1 AS x", first.admin)
    (file,) = tmp_path.rglob("pharos.db")
    with duckdb.connect() as engine:
        engine.execute(f"ATTACH '{file}' AS c; UPDATE c.pharos.format SET version = 2")
    before = file.read_bytes()
    done = run("serve", "--datasets", root, BEACON_DATA_DIR=tmp_path, BEACON_PORT=0)
    assert done.returncode == 1 and b"format 2 needs a newer Pharos" in done.stderr
    assert "needs a newer Pharos" in failure(root, "FROM kept", BEACON_DATA_DIR=tmp_path)
    assert file.read_bytes() == before


@pytest.mark.parametrize("reader", ["read_netcdf", "read_parquet", "read_csv", "read_zarr"])
def test_a_message_leaves_out_the_signature_of_a_url(server, reader):
    url = f"{server.url}/api/absent/file"
    message = server.failure(f"FROM {reader}('{url}?X-Amz-Signature=s3cret&a=b')", server.admin)
    assert url in message and "s3cret" not in message


@pytest.mark.parametrize("kind", ["nc", "csv", "parquet"])
def test_a_table_does_not_show_the_signature_of_its_url(root, server, kind):
    web = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=web.serve_forever, args=[0.01]).start()
    url = f"http://127.0.0.1:{web.server_port}/{kind}/yr=2020/a.{kind}?sig=s3cret"
    try:
        server.query(
            f"CREATE EXTERNAL TABLE url_{kind} STORED AS {kind} LOCATION '{url}'", server.admin
        )
        response = server.post(f"SELECT TEMP FROM url_{kind}")
        assert pa.ipc.open_stream(response.content).read_all()["TEMP"].to_pylist() == [1, 2]
        metrics = server.get(f"/api/query/metrics/{response.headers['x-beacon-query-id']}")
        assert metrics.ok and "s3cret" not in metrics.text
        for explain in "EXPLAIN", "EXPLAIN ANALYZE", "EXPLAIN (FORMAT JSON)":
            assert "s3cret" not in str(server.rows(f"{explain} FROM url_{kind}"))
    finally:
        web.shutdown()
        web.server_close()
        server.query(f"DROP TABLE IF EXISTS url_{kind}", server.admin)


@pytest.mark.parametrize("kind", ["csv", "parquet", "arrow"])
def test_skip_errors_leaves_out_tables_that_do_not_open(tmp_path, kind):
    write_table(tmp_path / f"b.{kind}", x=[1, 2], y=[3, 4])
    for name in "ac":
        (tmp_path / f"{name}.{kind}").write_bytes(b"\x1f\x8b\x00 cut short")
    assert f"a.{kind}" in failure(tmp_path, f"FROM read_{kind}('[ab].{kind}')")
    sql = f"SELECT sum(x) AS x FROM read_{kind}('*.{kind}', skip_errors := true)"
    done = run("query", "--datasets", tmp_path, sql)
    assert done.stdout == b"x\n3\n", done.stderr
    assert [done.stderr.decode().count(f"{name}.{kind}") for name in "abc"] == [1, 0, 1]
    assert f"a.{kind}" in failure(tmp_path, f"FROM read_{kind}('a.{kind}', skip_errors := true)")
    with Server(tmp_path) as server:
        options = "OPTIONS ('skip_errors' 'true')"
        server.query(
            f"CREATE EXTERNAL TABLE t STORED AS {kind} LOCATION '*.{kind}' {options}", server.admin
        )
        assert server.rows("FROM t") == [(1, 3), (2, 4)]


def test_an_alias_is_not_taken_for_a_stored_column_in_another_case(server):
    values = "FROM (VALUES (1, 20), (2, 10)) t(TEMP, adjusted)"
    server.query(f"CREATE TABLE cased AS {values}", server.admin)
    both = [(1, 20), (2, 10)]
    for sql, expected in {
        "SELECT TEMP, temp FROM (SELECT *, adjusted AS temp FROM cased)": both,
        "SELECT TEMP, temp FROM (SELECT adjusted AS temp, c.TEMP FROM cased c)": both,
        "SELECT cased.adjusted AS temp FROM cased ORDER BY TEMP": [(20,), (10,)],
        "SELECT *, 7 AS other FROM cased": [(1, 20, 7), (2, 10, 7)],
    }.items():
        assert server.rows(sql) == expected, sql
    answer = server.query("SELECT *, adjusted AS temp FROM cased")
    assert answer.column_names == ["TEMP", "adjusted", "temp"]
    server.query("DROP TABLE cased", server.admin)
