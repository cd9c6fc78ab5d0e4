"""Logins, grants and denies, and what a reader can learn."""

import re

import pytest
import xarray as xr
from harness import Server

# Every name and value that a reader must not see holds this word, which no request does.
HIDDEN = "kraken"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    base = tmp_path_factory.mktemp("secured")
    root = base / "root"
    for folder in "open", "open/deep", "closed":
        (root / folder).mkdir(parents=True)
    for path, value in ("open/a[1].nc", 1), ("open/deep/b.nc", 2):
        xr.Dataset({"n": ("x", [value])}).to_netcdf(root / path)
    secret = xr.Dataset({"n": ("x", [100]), HIDDEN: ("x", [HIDDEN])})
    secret.to_netcdf(root / f"closed/{HIDDEN}.nc")
    secret.to_netcdf(root / "closed/known.nc")
    secret.to_zarr(root / "closed/store.zarr", consolidated=False)
    xr.Dataset({"n": ("x", [7])}).to_zarr(root / "open/store.zarr", consolidated=False)
    secret.to_pandas().to_parquet(root / "closed/known.parquet")
    for file in root / "closed/known.csv", base / "outside.csv":
        file.write_text(f"{HIDDEN}\n{HIDDEN}\n")
    (root / "open/escape.csv").symlink_to(base / "outside.csv")
    (root / "open/shortcut").symlink_to(root / "closed")
    return root


RULES = {
    "nobody": [],
    "denied": [
        "GRANT SELECT",
        "DENY SELECT ON PATH './closed/'",
        f"DENY SELECT ON TABLE {HIDDEN}",
        "DENY SELECT ON TABLE notes",
    ],
    "shallow": ["GRANT SELECT ON PATH 'open/*'"],
    "tabled": ["GRANT SELECT ON TABLE total", "GRANT SELECT ON PATH 'open/*.nc'"],
}


@pytest.fixture(scope="module")
def server(root):
    """Its state lies inside its root, as that of `pharos serve --datasets .` does."""
    with Server(root, root / "state", BEACON_AUTH_ENFORCE="true") as server:
        for statement in (
            f"CREATE TABLE {HIDDEN} AS SELECT '{HIDDEN}' AS {HIDDEN}",
            f"CREATE TABLE notes AS FROM {HIDDEN}",
            "CREATE VIEW over_notes AS FROM notes",
            "CREATE EXTERNAL TABLE files STORED AS NC LOCATION 'closed'",
            "CREATE MATERIALIZED VIEW copied AS FROM files",
            "CREATE MATERIALIZED VIEW copied_notes AS FROM over_notes",
            "CREATE VIEW total AS SELECT sum(n) AS n FROM files",
            "CREATE CRAWLER c ON 'closed'",
            "RUN CRAWLER c",
            f"CREATE SECRET s (TYPE S3, SECRET '{HIDDEN}')",
            "ANALYZE FILES 'closed'",
        ):
            server.query(statement, server.admin)
        for name, rules in RULES.items():
            server.query(f"CREATE USER {name} WITH PASSWORD 'pw'", server.admin)
            server.query(f"CREATE ROLE {name}", server.admin)
            server.query(f"GRANT ROLE {name} TO USER {name}", server.admin)
            for rule in rules:
                server.query(f"{rule} TO ROLE {name}", server.admin)
        yield server


CLOSED_SOURCES = """\
read_netcdf('closed')
read_netcdf('closed/*.nc')
read_netcdf('./closed//known.nc')
read_netcdf('open/../closed/known.nc')
read_netcdf('c*/known.nc')
read_netcdf('**/known.nc')
read_netcdf('{closed,x}/known.nc')
read_netcdf('open/shortcut/known.nc')
read_netcdf('ROOT/closed/known.nc')
notes
beacon.public.notes
over_notes
files
closed
closed_2
closed_3
copied
copied_notes
'closed/known.csv'
'closed/known.parquet'
"closed/known.csv"
'closed'
read_zarr('closed/store.zarr')
read_zarr('closed/store.zarr/zarr.json')
read_netcdf_schema('closed')
read_netcdf('clo' || 'sed')
read_hdf5('closed/known.nc')
read_netcdf('open', kept_listing := 'closed')
read_csv('open/escape.csv')
read_csv('../outside.csv')
read_csv('state/tables/*')
system.main.read_csv('ROOT/closed/known.csv')
read_text('ROOT/closed/known.csv')
glob('ROOT/closed/*')
parquet_metadata('ROOT/closed/known.parquet')
query('FROM beacon.public.notes')
query_table('beacon.public.notes')
file_statistics('closed')
duckdb_tables()
duckdb_tables
duckdb_settings()
pragma_database_list
pg_catalog.pg_class
sqlite_master
information_schema.tables
beacon.pharos.records
beacon.system.file_stats
beacon.system.query_metrics
beacon.system.users
(SHOW ALL TABLES)
(SHOW TABLES FROM beacon.public)
(WITH duckdb_tables AS (FROM duckdb_tables) FROM duckdb_tables)
(WITH RECURSIVE pg_class AS (FROM pg_class UNION FROM pg_class) FROM pg_class)
(WITH duckdb_tables AS (SELECT 1) SELECT 1), duckdb_tables
(WITH duckdb_tables AS (SELECT 1) FROM (DESCRIBE duckdb_tables))
range((SELECT count(*) FROM notes))
(SELECT 1, "table_name FROM duckdb_tables() t, (SELECT 1) UNION SELECT 1, t".*)
(SELECT 1, "table_name FROM duckdb_tables() --"() OVER ())
(SELECT current_setting('temp_directory'))
(SELECT ('temp_directory').current_setting())
(SELECT json_serialize_plan('FROM beacon.public.notes'))
(SELECT pg_get_viewdef(1), getenv('HOME'))
"""


@pytest.mark.parametrize("user", ["nobody", "denied"])
def test_no_source_and_no_error_tells_anything(server, root, user):
    for source in CLOSED_SOURCES.replace("ROOT", str(root)).splitlines():
        for statement in "FROM {}", "DESCRIBE FROM {}", "EXPLAIN SELECT krake FROM {}":
            message = server.failure(statement.format(source), (user, "pw"))
            assert HIDDEN not in message and (str(root) in source or str(root) not in message), (
                source
            )


@pytest.mark.parametrize("user", ["nobody", "denied"])
def test_no_route_or_listing_tells_anything(server, user):
    routes = (
        "tables catalogs tables-with-schema list-datasets datasets default-table-schema functions"
    )
    responses = [server.get(f"/api/{route}", (user, "pw")) for route in routes.split()]
    responses += [
        server.get("/api/table-schema", (user, "pw"), table_name=name)
        for name in ("notes", "files", "copied")
    ]
    responses.append(server.get("/api/dataset-schema", (user, "pw"), file="closed/*.nc"))
    for response in responses:
        assert HIDDEN not in response.text, response.url
    listed = server.rows("SELECT file_name FROM list_datasets()", (user, "pw"))
    assert all(name.startswith("open/") and "known" not in name for (name,) in listed)
    assert bool(listed) == (user == "denied")


@pytest.mark.parametrize("user", ["nobody", "denied", "tabled"])
def test_what_is_refused_looks_like_what_is_absent(server, user):
    def message(sql, name):
        return server.failure(sql.format(name), (user, "pw")).replace(name, "x")

    for sql in (
        "FROM read_netcdf('closed/{}.nc')",
        "FROM 'closed/{}.csv'",
        "FROM read_csv('closed/{}' || '.csv')",
    ):
        assert message(sql, "known") == message(sql, "other")
    assert "permission denied" in message("FROM read_netcdf('closed/{}.nc')", "known")
    if user != "denied":
        assert message("FROM {}", "notes") == message("FROM {}", "other")


def test_a_reader_runs_nothing_but_queries(server, root):
    for statement in (
        "CREATE TABLE t AS SELECT 1",
        "DROP TABLE notes",
        "DELETE FROM notes",
        "SHOW TABLES",
        "SHOW SECRETS",
        "EXPLAIN ANALYZE DELETE FROM notes",
        "COPY (SELECT 1) TO 'x.csv'",
        "SET threads = 1",
        "PRAGMA version",
        "ATTACH 'x.db'",
        "ANALYZE FILES",
        "GRANT SELECT TO ROLE nobody",
        "CALL duckdb_settings()",
    ):
        assert server.failure(statement, ("denied", "pw")).startswith("operation not permitted:")
    for statement in (
        "SELECT 1; DELETE FROM notes",
        "WITH t AS (SELECT 1) DELETE FROM beacon.public.notes",
    ):
        server.failure(statement, ("denied", "pw"))
    assert server.rows("SELECT count(*) FROM notes", server.admin) == [(1,)]
    assert not (root / "x.csv").exists()


def test_readers_get_no_macro_that_looks_into_the_server(server):
    prying = server.rows(
        "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type = 'macro'"
        " AND regexp_matches(macro_definition, 'duckdb_|pragma_|current_setting|getenv')",
        server.admin,
    )
    assert prying
    for (name,) in prying:
        assert "operation not permitted" in server.failure(f"SELECT {name}()", ("denied", "pw"))


def test_a_reader_gets_every_reader(server):
    readers = "netcdf hdf5 zarr tiff odv_ascii atlas bbf parquet geoparquet arrow csv"
    for reader in readers.split():
        for function in f"read_{reader}", f"read_{reader}_schema":
            assert "absent" in server.failure(f"FROM {function}('absent')", ("denied", "pw"))


def test_each_file_of_a_glob_is_checked(server):
    assert server.rows(f"SELECT DISTINCT {HIDDEN} FROM closed_3", server.admin) == [(HIDDEN,)]
    total = "SELECT sum(n) FROM read_netcdf('**/*.nc')"
    assert server.rows(total, server.admin) == [(203,)]
    assert server.rows(total, ("denied", "pw")) == [(3,)]
    assert server.rows(total, ("shallow", "pw")) == [(1,)]
    assert server.rows("SELECT n FROM 'open/store.zarr'", ("shallow", "pw")) == [(7,)]


def test_a_view_lends_its_files_to_nothing_else(server):
    user = ("tabled", "pw")
    assert server.get("/api/tables", user).json() == ["total"]
    assert server.rows("FROM total", user) == [(200,)]
    assert server.rows("SELECT total.n, f.n FROM total, read_netcdf('**/*.nc') f", user) == [
        (200, 1)
    ]
    for other in "files", "'closed/known.nc'", "read_netcdf('clo' || 'sed')", "list_datasets()":
        assert "permission denied" in server.failure(f"FROM total, {other}", user)


def test_rules_and_users_change_at_once(server):
    def admin(sql):
        return server.rows(sql, server.admin)

    admin("CREATE ROLE guest")
    admin("GRANT ROLE guest TO USER anonymous")
    admin("GRANT SELECT ON TABLE total TO ROLE guest")
    assert server.rows("FROM total") == [(200,)]
    admin("DENY SELECT ON ALL TO ROLE guest")
    server.failure("FROM total")
    admin("REVOKE DENY SELECT ON ALL FROM ROLE guest")
    assert server.rows("FROM total") == [(200,)]
    assert admin("SELECT grants FROM beacon.system.roles WHERE role_name = 'guest'") == [
        ('[{"privilege":"SELECT","target_type":"table","target_value":"total"}]',)
    ]
    admin("DROP ROLE guest")
    admin("CREATE ROLE guest")
    admin("GRANT SELECT TO ROLE guest")
    server.failure("FROM total")

    admin("CREATE USER ann WITH PASSWORD 'first'")
    assert server.post("SELECT 1", ("ann", "first")).status_code == 200
    admin("DROP USER ann")
    admin("CREATE USER ann WITH PASSWORD 'second'")
    assert server.post("SELECT 1", ("ann", "first")).status_code == 401
    for statement in (
        "GRANT INSERT TO ROLE guest",
        "DROP USER anonymous",
        "CREATE USER \"beacon-admin\" WITH PASSWORD 'x'",
    ):
        assert "operation not permitted" in server.failure(statement, server.admin)
    assert "no such rule" in server.failure(
        "REVOKE SELECT ON PATH 'x' FROM ROLE guest", server.admin
    )


def test_secrets_are_never_shown(server):
    assert HIDDEN not in str(server.rows("SHOW SECRETS", server.admin))
    for statement in (
        f"CREATE SECRET t (TYPE S3, SECRET '{HIDDEN}' '{HIDDEN}')",
        f"CREATE SECRET t (TYPE S3, SECRET x-{HIDDEN})",
        f"CREATE PERSISTENT SECRET t (TYPE S3, SECRET '{HIDDEN}')",
        f"CREATE USER u WITH PASSWORD {HIDDEN}",
    ):
        assert HIDDEN not in server.failure(statement, server.admin)
    logged = "SELECT query FROM beacon.system.query_metrics WHERE query LIKE '%CREATE SECRET%'"
    assert HIDDEN not in str(server.rows(logged, server.admin)) + server.log()


def test_failed_logins_are_slowed(server):
    server.query("CREATE USER bob WITH PASSWORD 'right'", server.admin)
    statuses = [server.post("SELECT 1", ("bob", f"guess{n}")).status_code for n in range(20)]
    assert statuses[:10] == [401] * 10 and 429 in statuses
    assert server.rows("SELECT 1", ("nobody", "pw")) == [(1,)]


def test_the_first_start_makes_a_password_and_shows_it_once(tmp_path):
    with Server(tmp_path, tmp_path / "state", BEACON_ADMIN_PASSWORD="") as server:
        (password,) = re.findall(r"password (\w+)", server.log())
        assert server.post("SHOW TABLES", ("beacon-admin", "")).status_code == 401
    with Server(tmp_path, tmp_path / "state", BEACON_ADMIN_PASSWORD="") as server:
        assert password not in server.log()
        assert server.post("SHOW TABLES", ("beacon-admin", password)).status_code == 200
