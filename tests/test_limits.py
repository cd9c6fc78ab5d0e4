"""The limits of docs/limits.md, compression bombs and false headers, under a cap on memory and on
processor time. Each gets a refusal that names its cause, or the right answer.

The refusals of other nested SQL and JSON are among the mistakes in the tests of their own parts.
"""

import gzip
import json
import re
import resource
import subprocess

import bombs
import pytest
from bombs import GIB, MIB, ODV_HEAD, ODV_ROW
from flight_sql import Client, basic
from harness import PHAROS, environment
from node import Node
from pyarrow import ArrowException
from test_faults import connect

CAPS = {resource.RLIMIT_DATA: 512 * MIB, resource.RLIMIT_CPU: 10}
if PHAROS.parent.name == "sanitized":
    CAPS = {}  # the sanitizer reserves terabytes
# The cap counts addresses. These reserve room for the largest chunk or row that is allowed, and
# touch little of it.
RESERVING = [
    "quote.csv.gz",
    "chunk.zarr",
    "claim.zarr",
    "unwritten.zarr",
    "claim.h5",
    "claim.tif",
    "image.tif",
]


def cap(process=0, caps=CAPS):
    for kind, amount in caps.items():
        resource.prlimit(process, kind, (amount, amount))


def ask(folder, name, sql):
    caps = CAPS | {resource.RLIMIT_DATA: 8 * GIB} if CAPS and name in RESERVING else CAPS
    done = subprocess.run(
        [PHAROS, "query", "--datasets", folder, sql.format(source(name))],
        capture_output=True,
        text=True,
        env=environment(BEACON_WORKER_THREADS=2, BEACON_VM_MEMORY_SIZE=256),
        preexec_fn=lambda: cap(0, caps),
    )
    assert done.returncode in (0, 1) and "Sanitizer" not in done.stderr, done.stderr
    return done


def source(name):
    readers = {"h5": "hdf5", "nc": "netcdf", "tif": "tiff", "txt": "odv_ascii"}
    ending = name.split(".")[1]
    return f"read_{readers.get(ending, ending)}('{name}')"


def zeros():
    return bombs.packed("zstd", b"\0", b"\0")


ZLIB, ZSTD = {"id": "zlib"}, {"id": "zstd"}
STRINGS = {"dtype": "|O", "filters": [{"id": "vlen-utf8"}], "fill_value": ""}
DIMENSION = 0, 10, 1, 1, b"x"  # no records, and a list of one

REFUSED = {
    "line.csv.gz": (bombs.text(b"x", b"x", GIB), "64 MB"),
    "line.csv.zst": (bombs.text(b"x", b"x"), "64 MB"),
    "row.csv.zst": (bombs.text(b"a,b\n" + b"1,2\n" * 99999, b"x"), "64 MB"),
    "quote.csv.gz": (bombs.text(b"a,b\n" + b"1,2\n" * 99999 + b'1,"', b"x\n", GIB), "64 MB"),
    "blank.csv.zst": (bombs.text(b"\n", b"\n"), "64 MB"),
    "columns.csv.zst": (bombs.text(b"a," * 5_000_000 + b"\n", b"1\n"), "100000 columns"),
    "line.txt.zst": (bombs.text(b"x", b"x"), "64 MB"),
    "comments.txt.gz": (bombs.text(b"//\n", b"//\n", GIB), "64 MB"),
    "row.txt.zst": (bombs.text(ODV_HEAD + ODV_ROW, b"x"), "64 MB"),
    "columns.txt.zst": (bombs.text(ODV_HEAD[:-1] + b"\tv" * 5_000_000 + b"\n", b"\n"), "columns"),
    "deflated.zarr": (bombs.zarr(bombs.deflated_zeros, compressor=ZLIB), "damaged"),
    "zstd.zarr": (bombs.zarr(zeros, compressor=ZSTD), "damaged"),
    "twice.zarr": (bombs.zarr(zeros, compressor=ZSTD, filters=[ZLIB]), "damaged"),
    "strings.zarr": (
        bombs.zarr(lambda: bombs.zstd_claim(8 * GIB), compressor=ZSTD, **STRINGS),
        "more than",
    ),
    "chunk.zarr": (bombs.zarr(zeros, shape=[1 << 40], chunks=[1 << 40]), "4 GiB"),
    "claim.zarr": (
        bombs.zarr(lambda: gzip.compress(b"x"), chunks=[400 * MIB], compressor={"id": "gzip"}),
        "damaged",
    ),
    "cells.zarr": (bombs.zarr(shape=[1 << 40] * 2, chunks=[1, 1]), r"2\^63 cells"),
    "axes.zarr": (bombs.zarr(shape=[1] * 17, chunks=[1] * 17), "16"),
    "cell.zarr": (bombs.zarr(dtype=f"|S{GIB}", fill_value=None), "S1073741824"),
    "codecs.zarr": (bombs.zarr(filters=[ZLIB] * 40), "32 codecs"),
    "shard.zarr": (bombs.zarr_shard, "16777216 chunks"),
    "groups.zarr": (bombs.zarr_groups, "32 deep"),
    "document.zarr": (bombs.sparse(b"{", GIB, ".zarray"), "268435456 bytes"),
    "deflated.h5": (
        bombs.hdf5(bombs.deflated_zeros, shape=(1 << 19,), chunks=(1 << 19,), compression="gzip"),
        "damaged",
    ),
    "claim.h5": (
        bombs.hdf5(lambda: b"x", shape=(9,), maxshape=(None,), chunks=(400 * MIB,), compression=1),
        "damaged",
    ),
    "cells.h5": (bombs.hdf5(shape=(1 << 32, 1 << 31), dtype="i1", chunks=(1, 1)), "cells|chunks"),
    "axes.h5": (bombs.hdf5(shape=(1,) * 17), "16"),
    "cell.h5": (bombs.hdf5(shape=(1,), dtype=f"S{GIB}"), "cell|large|size"),
    "missing.h5": (bombs.hdf5(shape=(1,), attributes={"missing_value": range(17)}), "16 missing"),
    "types.h5": (bombs.hdf5_nested, "32 deep"),
    "dimensions.nc": (bombs.classic(0, 10, 2 * GIB - 1), "header"),
    "name.nc": (bombs.classic(0, 10, 1, 2 * GIB - 1), "header"),
    "attribute.nc": (bombs.classic(*DIMENSION, 1, 12, 1, 1, b"a", 6, 2 * GIB - 1), "header"),
    "variable.nc": (
        bombs.classic(*DIMENSION, 2 * GIB - 1, 0, 0, 11, 1, 1, b"v", 1, 0, 0, 0, 6, 8, 80),
        "truncated",
    ),
    "header.nc": (bombs.sparse(b"CDF\1" + bytes([0] * 7 + [10, 7, 0, 0, 0]), 2 * GIB), "header"),
    "tile.tif": (bombs.tiff(tile=1 << 20, codec=8), "4 GiB|tile"),
    "claim.tif": (bombs.tiff(tile=1 << 15, codec=8), "damaged"),
    "image.tif": (bombs.tiff(width=2 * GIB - 1, height=2 * GIB - 1, codec=8), "4 GiB|strip|chunks"),
    "bands.tif": (bombs.tiff(bands=65535), "8192 bands"),
    "deflated.tif": (bombs.tiff(bombs.deflated_zeros, codec=8), "damaged"),
    "buffer.arrow": (bombs.arrow({12345 * 8: 8 * GIB}), "impossible size"),
    "claim.arrow": (bombs.arrow({12345 * 8: 3 * GIB}, "lz4"), "impossible size"),
    "rows.arrow": (bombs.arrow({12345: 1 << 40}), "count of rows"),
    "length.arrow": (bombs.arrow({12345: GIB}), "too short"),
    "footer.parquet": (bombs.parquet_footer, "footer"),
    "types.parquet": (bombs.parquet_nested, "nest|damaged"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_is_refused(tmp_path, name):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    column = {"h5": "v", "zarr": "value"}.get(name.split(".")[1], "COLUMNS(*)")
    done = ask(tmp_path, name, f"SELECT max({column}::VARCHAR) FROM {{}}")
    assert done.returncode == 1 and name in done.stderr, done.stderr[:300]
    assert re.search(cause, done.stderr.replace(name, "")), done.stderr[:300]


def test_a_parquet_page_gets_no_more_than_the_memory_of_queries(tmp_path):
    bombs.parquet_page(tmp_path / "page.parquet")
    assert "Out of Memory" in ask(tmp_path, "page.parquet", "SELECT sum(v) FROM {}").stderr


FIRST, HUGE = "SELECT {} FROM {{}} LIMIT 1", 1 << 20
ANSWERED = {
    "rows.csv.zst": (bombs.text(b"v\n", b"7\n"), FIRST.format("v"), 7),
    "rows.csv.gz": (bombs.text(b"v\n", b"7\n", GIB), FIRST.format("v"), 7),
    "all.csv.zst": (
        bombs.text(b"v,w\n", b"7," + b"x" * 1021 + b"\n", 640 * MIB),
        "SELECT sum(v) FROM {}",
        7 * 640 * 1024,
    ),
    "all.txt.zst": (
        bombs.text(ODV_HEAD, ODV_ROW.replace(b"A", b"A" * (1025 - len(ODV_ROW))), 640 * MIB),
        "SELECT count(*) FROM {}",
        640 * 1024,
    ),
    "first.zarr": (bombs.zarr(shape=[HUGE] * 2, chunks=[99] * 2), FIRST.format("value::INT"), 7),
    "count.zarr": (
        bombs.zarr(shape=[HUGE] * 2, chunks=[99] * 2),
        "SELECT count(*) FROM {}",
        HUGE**2,
    ),
    "chunks.zarr": (bombs.zarr(shape=[1 << 60], chunks=[1]), FIRST.format("value::INT"), 7),
    "unwritten.zarr": (bombs.zarr(chunks=[400 * MIB]), "SELECT sum(value)::INT FROM {}", 7000),
    "first.h5": (
        bombs.hdf5(shape=(HUGE, HUGE), chunks=(99, 99), fillvalue=7),
        FIRST.format("v::INT"),
        7,
    ),
    "contiguous.h5": (bombs.hdf5(shape=(1 << 40,), fillvalue=7), FIRST.format("v::INT"), 7),
    "text.parquet": (bombs.parquet_repeats, "SELECT count(DISTINCT v[1]) FROM {}", 1),
}


@pytest.mark.parametrize("name", ANSWERED)
def test_a_file_far_larger_than_memory_is_read(tmp_path, name):
    write, sql, answer = ANSWERED[name]
    write(tmp_path / name)
    done = ask(tmp_path, name, sql)
    assert done.stdout.split()[-1:] == [str(answer)], done.stderr[:300]


@pytest.fixture(scope="module")
def node():
    with Node(
        BEACON_WORKER_THREADS=2, BEACON_API_THREADS=1, BEACON_MAX_UPLOAD_BYTES=MIB
    ) as started:
        cap(started.process.pid)
        yield started


STATEMENTS = {
    "parentheses": ("SELECT " + "(" * 100000 + "1" + ")" * 100000, "deep|depth|exhausted"),
    "operators": ("SELECT 1" + " + 1" * 100000, "deep|depth"),
    "subqueries": ("FROM (" * 5000 + "SELECT 1" + ")" * 5000, "deep|depth|exhausted|complex"),
    "words": ("SELECT 1 IN (" + "1," * 1_900_000 + "1)", "400000 words"),
    "path": (f"FROM read_csv('{'a/' * 3000}b.csv')", "4096 bytes"),
    "levels": (f"FROM read_csv('{'*/' * 60}b.csv')", "48 levels"),
    "braces": (f"FROM read_csv('{'{a,' * 20}b{'}' * 20}')", "no file matches"),
    "choices": (f"FROM read_csv('{'{a,b}' * 200}')", "no file matches"),
    "grid": (
        {
            "sql": "SELECT i AS x, i AS y, i AS z, 1 AS v FROM range(10000) t(i)",
            "output": {"format": {"nd_netcdf": {"dimension_columns": ["x", "y", "z"]}}},
        },
        "choose fewer",
    ),
    "aliases": (
        {
            "from": "default",
            "select": [{"column": "a", "alias": "a0"}]
            + [{"function": "f", "args": [f"a{i}"] * 2, "alias": f"a{i + 1}"} for i in range(60)],
        },
        "16 MiB|not found",
    ),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_a_query_is_refused(node, name):
    body, cause = STATEMENTS[name]
    assert re.search(cause, message := node.failure(body)), message[:300]


def test_views_nest_only_so_far(node):
    node.query("CREATE VIEW deep0 AS SELECT 1 AS a", node.admin)
    with pytest.raises(AssertionError, match="views nest more than 32 deep"):
        for i in range(40):
            node.query(f"CREATE VIEW deep{i + 1} AS FROM deep{i}", node.admin)
    assert i >= 30


def test_flight_takes_only_so_much(node):
    client = Client(node.flight, node.admin)
    with pytest.raises(ArrowException, match="longer than 16 MiB"):
        client.info("SELECT 1" + " " * 17 * MIB)
    with pytest.raises(ArrowException, match="65535 parameters"):
        client.prepare("SELECT $70000")
    with pytest.raises(ArrowException):
        client.info("SELECT 1" + " " * 33 * MIB)
    assert Client(node.flight, node.admin).query("SELECT 1").num_rows == 1


@pytest.mark.parametrize(
    "start, size",
    [
        ("POST /api/query", 4 * MIB),
        ("POST /api/admin/datasets/upload?path=a", MIB),
        ("PUT /api/admin/datasets/upload/part?upload_id=1&part_number=1", 128 * MIB),
        ("PUT /", 512 * MIB),
    ],
)
def test_a_body_is_refused_before_it_is_sent(node, start, size):
    login = basic(node.admin)[1].decode()
    for length, status in (size, b"100"), (size + 1, b"413"), (1 << 62, b"413"):
        with connect(node) as connection:
            connection.sendall(
                f"{start} HTTP/1.1\r\nHost: pharos\r\nAuthorization: {login}\r\n"
                f"Expect: 100-continue\r\nContent-Length: {length}\r\n\r\n".encode()
            )
            assert connection.recv(100).split()[1] == status


def test_headers_have_a_limit(node):
    assert node.request("GET", "/api/health", headers={"A": "a" * 140000}).status_code == 431


def test_ingestion_inflates_nothing_and_takes_only_so_much(node):
    bomb = bombs.packed("gzip", b"[", b" ", GIB)
    headers = {"dbms": "lab", "table": "t", "Content-Encoding": "gzip"}
    assert node.send("PUT", headers, bomb).status_code == 415
    assert node.try_put("lab.t", bomb).status_code == 400
    assert "256 deep" in node.try_put("lab.t", '{"v":' + "[" * 20 * MIB).text
    keys = json.dumps([{f"k{i}": 1} for i in range(300000)])
    assert "1500 different keys" in node.try_put("lab.t", keys).text
    node.put("lab.t", '{"v":2}\n' * 1_000_000)
    assert node.count("lab.t") == 1_000_000
