"""`SELECT *` of wide Parquet and Arrow files passes the engine by, and must give what it would."""

import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from harness import Server

TYPES = [
    *(pa.type_for_alias(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")),
    *[pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.large_string(), pa.date32()],
    *[pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC")],
]


def column(kind, rows, missing, variety, random):
    bits = random.choice(random.integers(0, 2**64, variety, np.uint64), rows)
    mask = random.random(rows) < missing
    if kind in (pa.string(), pa.large_string()):
        return pa.array([f"{n % 99}é" * (n % 7) for n in bits.tolist()], kind, mask)
    if kind == pa.bool_():
        return pa.array(bits % 3 == 0, kind, mask)
    if pa.types.is_floating(kind):
        return pa.array(bits % 10**6 / 7, mask=mask).cast(kind, safe=False)
    bits %= 2**20 if kind == pa.date32() else 2**50 if pa.types.is_temporal(kind) else 2**64 - 1
    return pa.array(bits.astype(f"u{kind.byte_width}"), mask=mask).view(kind)


def wide(rows, seed=0):
    """Each type: required, optional and full, with gaps, and empty."""
    random = np.random.default_rng(seed)
    kinds = [(False, 0, 5000), (True, 0, 1), (True, 0.3, 300), (True, 1, 2)]
    columns = {
        pa.field(f"{kind} {n}", kind, nullable): column(kind, rows, missing, variety, random)
        for kind in TYPES
        for n, (nullable, missing, variety) in enumerate(kinds)
    }
    return pa.table(list(columns.values()), schema=pa.schema(list(columns)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("wide")


@pytest.fixture(scope="module")
def server(root):
    with Server(root) as started:
        yield started


@pytest.fixture(scope="module")
def check(root, server):
    """Holds an answer to the engine's own, and to the rows that were written."""

    def compare(sql, written):
        found = server.query(sql)
        found.validate(full=True)
        assert found == engine.query(sql)
        assert found == written.cast(found.schema)

    with Server(root, PHAROS_ENABLE_REDUCTIONS="false") as engine:
        yield compare


WRITINGS = [
    {},
    {"compression": "none", "data_page_size": 100, "write_batch_size": 77},
    {"compression": "gzip", "use_dictionary": False, "row_group_size": 999},
    {"compression": "zstd", "data_page_version": "2.0", "data_page_size": 300},
    {"compression": "lz4", "dictionary_pagesize_limit": 200, "write_batch_size": 50},
    {"compression": "none", "data_page_version": "2.0", "use_dictionary": False},
    {"row_group_size": 25, "write_page_index": True, "write_page_checksum": True},
    # These two are left to the engine.
    {"compression": "brotli"},
    {"use_dictionary": False, "use_byte_stream_split": ["float 0"]},
]


@pytest.mark.parametrize("number", range(len(WRITINGS)))
def test_parquet_as_pyarrow_writes_it(root, check, number):
    table = wide(2600, number)
    pq.write_table(table, root / f"{number}.parquet", **WRITINGS[number])
    check(f"FROM '{number}.parquet'", table)
    check(f"FROM '{number}.parquet' LIMIT 1003", table[:1003])


@pytest.mark.parametrize("version", ["V1", "V2"])
def test_parquet_as_duckdb_writes_it(root, check, version):
    table = wide(2600)
    copy = f"COPY t TO '{root}/{version}.parquet' (PARQUET_VERSION {version})"
    duckdb.connect().register("t", table).execute(copy)
    check(f"FROM '{version}.parquet'", table)


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
def test_arrow(root, check, compression):
    table = wide(2600)
    pyarrow.feather.write_feather(table, root / f"{compression}.arrow", compression, chunksize=1001)
    check(f"FROM '{compression}.arrow'", table)
    check(f"FROM '{compression}.arrow' LIMIT 1003", table[:1003])


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_several_files_and_what_lies_around_them(root, check, ending):
    parts = [wide(rows, seed) for seed, rows in enumerate([70, 0, 9, 130])]
    (root / ending).mkdir()
    write = pq.write_table if ending == "parquet" else pyarrow.feather.write_feather
    for number, part in enumerate(parts):
        write(part, root / f"{ending}/{number}.{ending}")
    table, source = pa.concat_tables(parts), f"read_{ending}('{ending}/*')"
    check(f"FROM {source}", table)
    check(f"FROM {source} LIMIT 0", table[:0])
    check(f"SELECT * FROM (FROM {source} LIMIT 75) t LIMIT 200", table[:75])
    check(f"FROM {source} LIMIT 5 OFFSET 68", table[68:73])
    check(f'FROM {source} WHERE "bool 0"', table.filter(table["bool 0"]))
    check(f'SELECT * EXCLUDE ("int8 0") FROM {source}', table.drop_columns("int8 0"))
    check(f"FROM {source} t(first)", table.rename_columns({"int8 0": "first"}))


def test_nan_and_long_headers(root, server):
    texts = ["x" * 4000, "y" * 40000]
    table = pa.table({f"v{n}": [float("nan"), None] for n in range(70)} | {"text": texts})
    pq.write_table(table, root / "nan.parquet", compression="none")
    found = server.query("FROM 'nan.parquet'")
    assert np.isnan(found["v3"][0].as_py()) and not found["v3"][1].is_valid
    assert found["text"].to_pylist() == texts


def test_text_that_is_not_utf8(root, server):
    table = pa.table({f"v{n}": [n] for n in range(70)} | {"name": ["buoy"]})
    pq.write_table(table, path := root / "latin.parquet", compression="none")
    path.write_bytes(path.read_bytes().replace(b"buoy", b"b\xf8oy"))
    assert server.failure("FROM 'latin.parquet'") == (
        "latin.parquet: column name: its text is not valid UTF-8"
    )


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_damaged_pages(root, server, compression):
    pq.write_table(wide(20), path := root / "damaged.parquet", compression=compression)
    sound, chance, failures = path.read_bytes(), random.Random(1), 0
    footer = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    for _ in range(60):
        damaged = bytearray(sound)
        for _ in range(4):
            damaged[chance.randrange(4, footer)] = chance.randrange(256)
        path.write_bytes(damaged)
        response = server.post("FROM 'damaged.parquet'")
        failures += response.status_code != 200
        assert response.status_code == 200 or "damaged.parquet: column " in response.text
    assert failures
