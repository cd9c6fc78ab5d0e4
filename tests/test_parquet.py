"""Parquet against pyarrow, and what all tabular formats share: merging, folders and the fence."""

import datetime as dt
import random
from dataclasses import replace

import duckdb
import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xarray as xr
from harness import SAMPLES, Server, failure, needs_samples, query, rows
from test_arrow import plain

from bench.buckets import Proxy, minio

WRITERS = {
    "parquet": pq.write_table,
    "csv": pyarrow.csv.write_csv,
    "arrow": pyarrow.feather.write_feather,
}


def save(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[path.suffix[1:]](pa.table(columns), path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Its own key must not become a column."""
    return tmp_path_factory.mktemp("tables") / "site=é"


@pytest.fixture(scope="module")
def server(root):
    root.mkdir(exist_ok=True)
    with Server(root) as running:
        yield running


NOON = dt.datetime(2020, 1, 2, 12)


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_types_widen(root, server, ending):
    for number, (first, second, merged, values) in enumerate(
        [
            ("int8", "int32", "Int32", [-5, 2**30]),
            ("int8", "uint8", "Int16", [-5, 200]),
            ("int64", "uint64", "Float64", [-5, 2**63]),
            ("int32", "float32", "Float64", [2**24 + 1, 0.5]),
            ("timestamp[ms]", "timestamp[ns]", "Timestamp(ns)", [NOON, NOON]),
            ("null", "float32", "Float32", [None, 0.5]),
            ("string", "large_string", "Utf8", ["a", "b"]),
        ]
    ):
        folder = f"widen-{ending}/{number}"
        save(root / folder / f"a.{ending}", {"v": pa.array(values[:1], first), "k": [0]})
        save(root / folder / f"b.{ending}", {"k": [1], "v": pa.array(values[1:], second)})
        assert server.rows(f"FROM read_{ending}_schema('{folder}')")[0] == ("v", merged, True)
        assert server.query(f"FROM read_{ending}('{folder}') ORDER BY k")["v"].to_pylist() == values


def test_a_number_with_text_is_text_and_other_mixes_fail(root, server):
    for name, value in {"number": 1, "text": "x", "time": NOON, "list": [1]}.items():
        save(root / f"mix/{name}.parquet", {"v": [value]})
    assert server.rows("FROM read_parquet('mix/{number,text}.parquet') ORDER BY 1") == [
        ("1",),
        ("x",),
    ]
    assert (
        "Incompatible types for field 'v': Int64 in 'mix/number.parquet' "
        "vs Timestamp(µs) in 'mix/time.parquet'"
    ) in server.failure("FROM read_parquet(['mix/number.parquet', 'mix/time.parquet'])")
    assert "List(Int64)" in server.failure("FROM read_parquet('mix/{list,text}.parquet')")


@pytest.mark.parametrize("ending", WRITERS)
def test_folders_become_columns(root, server, ending):
    places = ["yr=2020/sea=North%20Sea", "yr=2021/sea=__HIVE_DEFAULT_PARTITION__", "yr=09/n=7", "."]
    for n, place in enumerate(places):
        save(root / f"hive-{ending}" / place / f"sea=it's {n}.{ending}", {"n": [n]})
    source = f"read_{ending}('hive-{ending}'"
    assert server.rows(f"FROM {source}) ORDER BY n") == [
        (0, 2020, "North Sea"),
        (1, 2021, None),
        (2, 9, None),
        (3, None, None),
    ]
    for year in ("2021", "'2021'"):
        assert server.rows(
            f"SELECT filename FROM {source}, filename := true) WHERE yr = {year}"
        ) == [(f"hive-{ending}/{places[1]}/sea=it's 1.{ending}",)]
    assert server.query(f"FROM {source}, hive_partitioning := false)").column_names == ["n"]


@pytest.mark.parametrize("ending", WRITERS)
def test_folders_of_one_width(root, server, ending):
    places = ["\u00e9=\u00fcber/m=01", "\u00e9=NULL/m=02", "\u00e9=a%20/m=-3"]
    for n, place in enumerate(places):
        save(root / f"m=9/even-{ending}" / place / f"x.{ending}", {"n": [n]})
    source = f"read_{ending}('m=9/even-{ending}')"
    assert server.rows(f"FROM {source} ORDER BY n") == [
        (0, 1, "\u00fcber"),
        (1, 2, None),
        (2, -3, "a "),
    ]
    assert server.rows(f"SELECT n FROM {source} WHERE m = 2") == [(1,)]


@pytest.mark.parametrize("ending", WRITERS)
def test_some_of_many_columns(root, server, ending):
    save(root / f"wide.{ending}", {f"Column{n}": [n, n] for n in range(100)})
    source = f"read_{ending}('wide.{ending}')"
    for sql, expected in [
        ("SELECT count(*) FROM {}", 2),
        ("SELECT sum(column7 + COLUMN99) FROM (FROM {}) WHERE Column5 = 5", 212),
        ("SELECT count(*) FROM {0} a JOIN {0} b USING (column80)", 4),
        ("SELECT max(COLUMNS('n70')) FROM {}", 70),
        ("SELECT max(#71) FROM {}", 70),
        ("SELECT max(t['Column70']) FROM {} t", 70),
    ]:
        assert server.rows(sql.format(source)) == [(expected,)], sql
    assert '"Column77"' in server.failure(f"SELECT Colum77 FROM {source}")


@pytest.mark.parametrize("ending", WRITERS)
def test_names_that_differ_by_case(root, server, ending):
    save(root / f"case/both.{ending}", {"TEMP": [1], "temp": [2]})
    source = f"read_{ending}('case/both.{ending}')"
    assert server.query(f"FROM {source}").to_pylist() == [{"TEMP": 1, "temp": 2}]
    assert server.rows(f"SELECT temp, TEMP FROM {source}") == [(2, 1)]


@pytest.mark.parametrize("ending", WRITERS)
def test_readers_stay_inside_the_root(root, server, ending):
    secret = root.parent / f"secret.{ending}"
    save(secret, {"password": ["hunter2"]})
    (root / f"link.{ending}").symlink_to(secret)
    for path in (f"../{secret.name}", secret, f"link.{ending}", "../*"):
        for suffix in ("", "_schema"):
            assert "password" not in server.failure(f"FROM read_{ending}{suffix}('{path}')")
    assert "no file matches 'absent/*'" in server.failure(f"FROM read_{ending}('absent/*')")


def test_wildcards_in_a_name_match_no_other_file(root, server):
    save(root / "odd/a[1].parquet", {"n": [1]})
    save(root / "odd/a1.parquet", {"n": [2]})
    save(root / "odd/b\\c.parquet", {"n": [3]})
    assert server.rows("FROM read_parquet('odd') ORDER BY n") == [(1,), (2,), (3,)]
    save(root / "root [1]/n.parquet", {"n": [4]})
    assert rows(root / "root [1]", "FROM 'n.parquet'") == [(4,)]


def test_a_csv_joined_with_an_array_leaves_the_array_pruned(tmp_path):
    for day in range(3):
        xr.Dataset({"sst": ("day", [day * 10.0])}, {"day": [day]}).to_netcdf(tmp_path / f"{day}.nc")
    save(tmp_path / "notes.csv", {"day": [1, 2], "note": ["calm", "gale"]})
    sql = "SELECT sst, note FROM '*.nc' JOIN 'notes.csv' USING (day) WHERE day = 2"
    assert rows(tmp_path, sql) == [(20, "gale")]
    plan = str(rows(tmp_path, f"EXPLAIN ANALYZE {sql}"))
    assert "files_pruned=2" in plan, plan


def test_geoparquet(tmp_path):
    frame = geopandas.GeoDataFrame(
        {"n": [1]}, geometry=geopandas.points_from_xy([4], [52]), crs=4326
    )
    frame.to_parquet(tmp_path / "wkb.geoparquet")
    frame.to_parquet(tmp_path / "native.geoparquet", geometry_encoding="geoarrow")
    assert rows(tmp_path, "SELECT ST_AsText(geometry) FROM read_geoparquet('wkb*')") == [
        ("POINT(4 52)",)
    ]
    assert rows(tmp_path, "SELECT geometry['y'] FROM read_geoparquet('native*')") == [(52,)]
    assert [row[0] for row in rows(tmp_path, "FROM read_geoparquet_schema('wkb*')")] == [
        "n",
        "geometry",
    ]


@pytest.mark.parametrize(
    "condition", ["v < 100", "v BETWEEN 0 AND 100", "v > 100", "v = 1", "v <> 1", "v = 'NaN'"]
)
def test_filters_see_the_nan_that_statistics_leave_out(root, server, condition):
    table = pa.table({"row": range(6), "v": [1, np.nan, 7, 8, np.nan, 2]})
    pq.write_table(table, root / "nan.parquet", row_group_size=2)
    pyarrow.feather.write_feather(table, root / "nan.arrow")
    sql = f"SELECT row FROM 'nan.{{}}' WHERE {condition} ORDER BY row"
    assert server.rows(sql.format("parquet")) == server.rows(sql.format("arrow")) != []


def test_a_bucket_moves_only_the_named_columns(tmp_path):
    generator = np.random.default_rng(3)
    count = 300_000
    columns = {f"v{i}": generator.random(count) for i in range(10)}
    nested = pa.StructArray.from_arrays([np.arange(count), np.arange(count) % 5], ["a", "b"])
    table = pa.table({"nested": nested} | columns)
    pq.write_table(table, tmp_path / "big.parquet", row_group_size=70_000, use_dictionary=False)
    size = (tmp_path / "big.parquet").stat().st_size
    with minio(tmp_path / "minio") as s3, Proxy(s3.port) as proxy:
        s3.files().mkdir("lake")
        s3.files().put(str(tmp_path / "big.parquet"), "lake/yr=2020/big.parquet")
        settings = replace(s3, port=proxy.server_port).settings()
        source = "read_parquet('s3://lake/*/*.parquet')"
        assert query(tmp_path, f"SELECT v7 FROM {source}", **settings).equals(table.select(["v7"]))
        assert rows(tmp_path, f"SELECT count(*) FROM {source}", **settings) == [(count,)]
        assert rows(tmp_path, f"FROM {source} WHERE yr = 2021", **settings) == []
        assert size / 15 < sum(exchange.reply_size for exchange in proxy.log) < size / 5
        assert query(tmp_path, f"SELECT * EXCLUDE yr FROM {source}", **settings).equals(table)


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_filters_skip_row_groups_in_a_bucket(tmp_path, writer):
    """DuckDB adds Bloom filters."""
    row = np.arange(1_500_000)
    v = np.random.default_rng(5).random(len(row))
    v[7] = np.nan
    time = (row * 1000).astype("datetime64[ms]")
    site = pa.array([f"site {n:02}" for n in range(15)]).take(row // 100_000)
    table = pa.table({"row": row, "time": time, "site": site, "rising": v + row // 1000, "v": v})
    path = tmp_path / "big.parquet"
    if writer == "pyarrow":
        pq.write_table(table, path, row_group_size=50_000)
    else:
        duckdb.from_arrow(table).write_parquet(str(path))
    cases = [
        ("{0} WHERE row = 700000", 0.15),
        ("{0} WHERE time >= '1970-01-18' AND v < 0.5 AND random() < 2", 0.15),
        ("{0} WHERE site = 'site 07'", 0.15),
        ("{0} WHERE rising BETWEEN 900 AND 901", 0.15),
        ("{0} WHERE row IN (5, 6, 7, 8, 9, 11, 1499999) AND v < 2", 0.15),
        ("(FROM {0} WHERE row < 5 UNION ALL FROM {0} WHERE row > 1499990)", 0.3),
        ("(FROM {0} WHERE row < 5 UNION ALL FROM {0})", 1),
        ("(FROM {0} LIMIT 1000000) WHERE row > 999990", 1),
        ("{0} WHERE row % 500000 = 1 OR row < 0", 1),
        ("{0} WHERE rising > 1499", 1),
    ]
    with minio(tmp_path / "minio") as s3, Proxy(s3.port) as proxy:
        s3.files().mkdir("lake")
        s3.files().put(str(path), "lake/big.parquet")
        settings = replace(s3, port=proxy.server_port).settings()
        for source, share in cases:
            sql = f"SELECT count(*), sum(row), min(v) FROM {source}"
            expected = rows(tmp_path, sql.format("'big.parquet'"))
            proxy.log.clear()
            assert rows(tmp_path, sql.format("'s3://lake/big.parquet'"), **settings) == expected
            moved = sum(exchange.reply_size for exchange in proxy.log)
            assert expected[0][0] and moved < share * path.stat().st_size, source


def every_kind(count):
    generator = np.random.default_rng(6)
    n, gaps = (
        generator.integers(0, 9, count) + np.arange(count) // 50,
        generator.random(count) < 0.2,
    )
    return pa.table(
        {
            "row": np.arange(count),
            "n": pa.array(n, mask=gaps),
            "v": pa.array(generator.random(count, np.float32), mask=np.arange(count) % 90 < 40),
            "flag": pa.array(n % 3 == 0, mask=gaps),
            "name": pa.array([f"a long name of station {i}" for i in n], mask=gaps),
            "time": n.astype("datetime64[us]"),
            "list": [[f"cast number {i}"] * (i % 4) if i % 5 else None for i in n],
            "pair": pa.StructArray.from_arrays([n, pa.array(n / 2, mask=gaps)], ["a", "b"]),
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "2.0", "write_page_index": True},
        {"compression": "none", "dictionary_pagesize_limit": 40, "write_batch_size": 4},
        {"use_dictionary": False, "column_encoding": {"n": "DELTA_BINARY_PACKED"}},
    ],
)
def test_tiny_row_groups_are_read_like_large_ones(tmp_path, options):
    table, generator = every_kind(20_000), random.Random(7)
    with pq.ParquetWriter(tmp_path / "tiny.parquet", table.schema, **options) as writer:
        start = 0
        while start < len(table):
            size = generator.choice([0, 1, 7, 30, 64, 100])
            writer.write_table(table.slice(start, size))
            start += size
    pq.write_table(table, tmp_path / "large.parquet")
    for sql in [
        "FROM {}",
        "SELECT name, list FROM {} WHERE n % 7 = 1 AND name LIKE '%3'",
        "SELECT count(*), count(v), sum(pair.a), max(name) FROM {} WHERE row BETWEEN 900 AND 15000",
        "SELECT count(*) FROM {}",
    ]:
        found = query(tmp_path, sql.format("'tiny.parquet'"))
        assert found == query(tmp_path, sql.format("'large.parquet'")) and len(found)
    assert query(tmp_path, "SELECT name, v FROM 'tiny.parquet'") == table.select(["name", "v"])


def test_damage_in_tiny_row_groups_never_shifts_rows(root, server):
    """Without compression or a dictionary, one changed byte spoils at most its own group."""
    table = pa.table({"a": np.arange(1200), "b": np.arange(1200)})
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, root / "groups.parquet", row_group_size=10, **options)
    whole, generator, refused = (root / "groups.parquet").read_bytes(), random.Random(8), 0
    for number in range(150):
        content = bytearray(whole)
        content[generator.randrange(len(whole))] = generator.randrange(256)
        (root / f"groups-{number}.parquet").write_bytes(content)
        response = server.post(f"SELECT count_if(#1 != #2) FROM 'groups-{number}.parquet'")
        refused += not response.ok
        assert (
            not response.ok or pa.ipc.open_stream(response.content).read_all()[0][0].as_py() <= 10
        )
    assert refused > 10


def test_damaged_files_never_crash(root, server):
    generator = random.Random(4)
    save(root / "whole.parquet", {"n": [1, None, 3], "s": [["a"], [], None]})
    whole = (root / "whole.parquet").read_bytes()
    for content in (b"", whole[:-1], b"a,b\n" * 9):
        (root / "cut.parquet").write_bytes(content)
        message = server.failure("FROM read_parquet('cut.parquet')")
        assert "cut.parquet: " in message and "not a Parquet file" in message
    for name, content in ("a", whole), ("b", whole[:4] + b"\xff" * 20 + whole[24:]):
        (root / f"page-{name}.parquet").write_bytes(content)
    assert "page-b.parquet: " in server.failure("FROM 'page-b.parquet'")
    assert "one of 2 Parquet files (page-a.parquet, ...)" in server.failure("FROM 'page-*.parquet'")
    refused = 0
    for number in range(150):
        content = bytearray(whole)
        content[generator.randrange(len(whole))] = generator.randrange(256)
        (root / f"damaged-{number}.parquet").write_bytes(content)
        response = server.post(f"SELECT max(hash(COLUMNS(*))) FROM 'damaged-{number}.parquet'")
        assert response.status_code == 200 or str(root.parent) not in response.text
        refused += response.status_code != 200
    assert refused > 20 and len(server.rows("FROM 'whole.parquet'")) == 3


@needs_samples
def test_samples():
    paths = list((SAMPLES / "parquet").rglob("*.parquet"))
    assert paths
    for path in paths:
        sql = f"FROM read_parquet('{path.name}')"
        if path.stem == "hadoop_lz4_compressed":
            assert "LZ4" in failure(path.parent, sql)
            continue
        theirs = pq.read_table(path, coerce_int96_timestamp_unit="us")
        ours = query(path.parent, sql)
        if path.stem == "int96_from_spark":  # its writer overflowed in the last row
            ours, theirs = ours[:-1], theirs[:-1]
        assert ours.column_names == theirs.column_names, path
        for name in ours.column_names:
            if not ours[name].equals(theirs[name]):  # NaN, or another encoding
                is_same = repr(plain(ours[name])) == repr(plain(theirs[name]))
                assert is_same, (path, name)
