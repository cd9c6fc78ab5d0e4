"""The limits of docs/limits.md, compression bombs and false headers, under a cap on memory and on
processor time. Each gets a refusal that names its cause, or the right answer.

Those of servers are in test_server_limits.py.
"""

import gzip
import os
import re
import resource
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import bombs
import pytest
from bombs import GIB, MIB, ODV_HEAD, ODV_ROW
from harness import IS_SANITIZED, PHAROS, environment

CAPS = {resource.RLIMIT_DATA: 512 * MIB, resource.RLIMIT_CPU: 10}
LARGE_CAPS = {resource.RLIMIT_DATA: 16 * GIB, resource.RLIMIT_CPU: 60}
if IS_SANITIZED:
    CAPS = LARGE_CAPS = {}  # the sanitizer reserves terabytes


def cap(process=0, caps=CAPS):
    for kind, amount in caps.items():
        resource.prlimit(process, kind, (amount, amount))


def ask(folder, name, sql, *options, caps=CAPS, **settings):
    done = subprocess.run(
        [PHAROS, "query", "--datasets", folder, *options, sql.format(source(name))],
        capture_output=True,
        text=True,
        env=environment(**{"BEACON_WORKER_THREADS": 2, "BEACON_VM_MEMORY_SIZE": 256} | settings),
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
INDICATORS = b"//<MissingValueIndicators>" + b"9 " * 17 + b"</MissingValueIndicators>\n"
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
    "missing.txt": (bombs.content(INDICATORS + ODV_HEAD + ODV_ROW), "16 missing"),
    "deflated.zarr": (bombs.zarr(bombs.deflated_zeros, compressor=ZLIB), "damaged"),
    "zstd.zarr": (bombs.zarr(zeros, compressor=ZSTD), "damaged"),
    "twice.zarr": (bombs.zarr(zeros, compressor=ZSTD, filters=[ZLIB]), "damaged"),
    "strings.zarr": (
        bombs.zarr(lambda: bombs.zstd_claim(8 * GIB), compressor=ZSTD, **STRINGS),
        "more than",
    ),
    "text.zarr": (bombs.zarr(zeros, compressor=ZSTD, **STRINGS), "more than 1[0-9]{8} bytes"),
    "nodes.zarr": (bombs.zarr_nodes, "100000 groups"),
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
    "path.h5": (bombs.hdf5_groups("g" * 200, 21), "4096 bytes"),
    "links.h5": (bombs.hdf5_links, "1048576 links"),
    "repeats.h5": (bombs.hdf5_repeats, "repeat too often"),
    "filters.h5": (bombs.hdf5_filters, "filter pipeline"),
    "string.nc": (bombs.netcdf("S1", n=2, width=GIB + 1), "1 GiB"),
    "ragged.nc": (bombs.ragged(1, 2 * GIB), r"2\^31 cells"),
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
    "large.arrow": (bombs.arrow({123456 * 8: 5 * GIB}, values=bombs.NOISE), "4 GiB"),
    "types.arrow": (bombs.arrow_nested, "64 deep"),
    "items.arrow": (bombs.arrow_items, "list items"),
    "footer.atlas": (bombs.atlas_footer(2 * GIB), "cannot hold"),
    "registry.atlas": (bombs.atlas_footer(2 * GIB + 1), "more than 2147483648"),
    "ledger.atlas": (bombs.bundle(bombs.claim_in_ledger), "cannot hold"),
    "block.atlas": (bombs.bundle(bombs.claim_in_block(5 * GIB)), "cannot hold"),
    "large.atlas": (bombs.bundle(bombs.claim_in_block(5 * GIB + 1)), "5 GiB"),
    "axes.bbf": (bombs.bundle_axes, "4096 dimensions"),
    "group.bbf": (bombs.bundle(bombs.claim_in_group(4 * GIB)), "cannot hold"),
    "large.bbf": (bombs.bundle(bombs.claim_in_group(4 * GIB + 1)), "4 GiB"),
    "metadata.parquet": (bombs.parquet_metadata, "1024 MB of metadata"),
    "page.parquet": (bombs.parquet_page, "a page claims 1023 MiB.*BEACON_VM_MEMORY_SIZE"),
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


KEYS = "".join(f"k{i}=1/" for i in range(65))
AXES = [f"d{i}" for i in range(17)]
LIBRARY = {"BEACON_NETCDF_USE_RUST_READER": False}
# A file, how to write it, a statement over it, the cause and the settings.
STATEMENTS = [
    (f"{KEYS}a.csv", bombs.content(b"v\n1\n"), "FROM {}", "64 keys", {}),
    (f"{KEYS}a.nc", bombs.netcdf("f4", n=1), "FROM {}", "64 keys", {}),
    ("a.nc", bombs.ragged(*range(2, 15)), "SELECT n0, v FROM {}", "off the grid", {}),
    ("a.nc", bombs.netcdf_axes, f"FROM read_netcdf('a.nc', {AXES})", "16 dimensions", {}),
    ("a.nc", bombs.hdf5_groups("g", 70), "FROM {}", "64 deep", LIBRARY),
    ("a.zarr", bombs.zarr(shape=[1 << 32]), "COPY (FROM {}) TO 'a.atlas'", r"2\^32 - 1", {}),
    ("a.zarr", bombs.zarr(shape=[GIB // 8 + 1]), "COPY (FROM {}) TO 'a.bbf'", "1 GiB", {}),
    (
        "a.parquet",
        partial(bombs.parquet_nested, depth=40),
        "COPY (FROM {}) TO 'b.parquet'",
        "31",
        {},
    ),
]


@pytest.mark.parametrize(
    "name, write, sql, cause, settings", STATEMENTS, ids=[row[3] for row in STATEMENTS]
)
def test_a_statement_is_refused(tmp_path, name, write, sql, cause, settings):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    write(tmp_path / name)
    assert re.search(cause, message := ask(tmp_path, name, sql, **settings).stderr), message[:300]


def test_a_web_server_gives_only_so_much(tmp_path):
    """This one ignores ranges."""
    bombs.sparse(b"PAR1", 65 * MIB)(tmp_path / "a.parquet")
    bombs.netcdf("f4", n=1)(tmp_path / "a.nc")
    os.truncate(tmp_path / "a.nc", 2 * GIB + 1)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        web.handle_error = lambda *_: None  # its transfers are cut off
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        for name, cause in ("a.parquet", "byte ranges"), ("a.nc", "2 GiB"):
            sql = "FROM " + source(name).replace("('", f"('http://127.0.0.1:{web.server_port}/")
            assert cause in ask(tmp_path, name, sql, **LIBRARY).stderr
        web.shutdown()


WIDE = "SELECT repeat('x', 1100000) AS v FROM range({})"
# These limits lie past the usual cap, and real bytes must reach them.
LARGE = {
    "a.txt.zst": ("SELECT count(*) FROM {}", "csv", "decompress it first"),
    "page.parquet": (WIDE.format(1000), "parquet", "1 GiB"),
    "batch.arrow": (WIDE.format(2000), "arrow", "2 GB"),
}


@pytest.mark.skipif(not CAPS, reason="gigabytes are slow under the sanitizer")
@pytest.mark.parametrize("name", LARGE)
def test_gigabytes_are_refused(tmp_path, name):
    sql, output, cause = LARGE[name]
    bombs.odv_noise(tmp_path / "a.txt.zst")
    options = ["--format", output, "-o", tmp_path / "out"]
    assert (
        cause
        in ask(tmp_path, name, sql, *options, caps=LARGE_CAPS, BEACON_VM_MEMORY_SIZE=4096).stderr
    )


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
    "unwritten.h5": (
        bombs.hdf5(shape=(9,), maxshape=(None,), chunks=(400 * MIB,), fillvalue=7),
        "SELECT sum(v)::INT FROM {}",
        63,
    ),
    "unwritten.tif": (
        bombs.tiff(bytes, tile=1 << 15, codec=8),
        "SELECT count(*) + max(band_1) FROM {}",
        16,
    ),
    "items.tif": (
        bombs.tiff_items,
        "SELECT count(*) < 4200 AND count(*) > 4000 FROM read_tiff_schema('items.tif'), {}",
        "true",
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
