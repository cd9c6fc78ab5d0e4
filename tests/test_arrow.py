"""Arrow IPC, read and written, against pyarrow."""

import datetime as dt
import decimal
import random

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
from harness import SAMPLES, Server, failure, needs_samples, query, rows

ROWS = 2500  # more than one of the engine's vectors


def plain(array):
    """Values in a form that does not depend on the encoding, or on the unit of a time."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in plain(chunk)]
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        days = 86_400 * 10**9 if pa.types.is_date32(kind) else 10**6
        unit = getattr(kind, "unit", None)
        nanos = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}[unit] if unit else days
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
        return [None if tick is None else tick * nanos for tick in ticks]
    return array.to_pylist()


def save(path, table, opener=pa.ipc.new_file, batch_rows=None, **options):
    with opener(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)


def every_type():
    generator = random.Random(1)
    numbers = [generator.choice([None, *range(7)]) for _ in range(ROWS)]

    def column(kind, make=lambda n: n):
        return pa.array([None if n is None else make(n) for n in numbers], kind)

    def text(n):
        return "éß" * n * n

    def items(n):
        return [None, *range(n)][:n]

    members = [column(pa.int8()), column(pa.utf8(), text)]
    ids = pa.array([generator.choice([3, 7]) for _ in numbers], pa.int8())
    offsets = pa.array([generator.randrange(ROWS) for _ in numbers], pa.int32()).sort()
    point = pa.struct({"x": pa.float32(), "tags": pa.list_(pa.utf8())})
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    times = ["date32", "time32[s]", "time32[ms]", "time64[us]", "time64[ns]", "float32", "float64"]
    times += [f"timestamp[{unit}]" for unit in ("s", "ms", "us", "ns")]
    columns = {name: column(name) for name in integers + times}
    for kind in (pa.utf8(), pa.large_utf8(), pa.string_view(), pa.binary(), pa.binary_view()):
        columns[str(kind)] = column(kind, text)
    for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view):
        columns[kind.__name__] = column(kind(pa.int16()), items)
    for kind in (
        pa.decimal32(4, 1),
        pa.decimal64(9, 1),
        pa.decimal128(18, 1),
        pa.decimal256(38, 1),
    ):
        columns[str(kind)] = column(kind, lambda n: decimal.Decimal(n - 3) / 2)
    return pa.table(
        columns
        | {
            "bool": column(pa.bool_(), lambda n: n > 3),
            "half": column(pa.float16(), np.float16),
            "null": pa.nulls(ROWS),
            "date64": column(pa.date64(), lambda n: dt.date(1960 + n * 3, 2, 3)),
            "zoned": column(pa.timestamp("ms", "Europe/Amsterdam")),
            "interval": column(pa.month_day_nano_interval(), lambda n: (n, -n, n * 1000)),
            "fixed": column(pa.binary(13), lambda n: bytes([n] * 13)),
            "pair": column(pa.list_(pa.int64(), 2), lambda n: [n, None]),
            "points": column(pa.list_(point), lambda n: [None, {"x": n, "tags": [text(n)] * n}]),
            "map": column(pa.map_(pa.utf8(), pa.int8()), lambda n: [("a", n), ("b", None)]),
            "dictionary": column(pa.utf8(), text).dictionary_encode(),
            "coded items": column(
                pa.list_(pa.dictionary(pa.int8(), pa.utf8())), lambda n: [text(n)]
            ),
            "runs": pa.RunEndEncodedArray.from_arrays([5, 2100, ROWS], ["a", None, "c"]),
            "sparse": pa.UnionArray.from_sparse(ids, members, ["n", "t"], [3, 7]),
            "dense": pa.UnionArray.from_dense(ids, offsets, members, ["n", "t"], [3, 7]),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("arrow")


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as running:
        yield running


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"opener": pa.ipc.new_stream, "batch_rows": 999},
        {"compression": "zstd", "batch_rows": 2049},
        {"opener": pa.ipc.new_stream, "compression": "lz4"},
        {"opener": pa.ipc.new_stream, "use_legacy_format": True},
    ],
)
def test_every_type_survives_reading_and_writing(tmp_path, options):
    table = every_type()
    save(tmp_path / "all.arrow", table, **options)
    ours = query(tmp_path, "FROM read_arrow('all.arrow')")
    ours.validate(full=True)
    assert ours.column_names == table.column_names
    for name in table.column_names:
        assert plain(ours[name]) == plain(table[name]), name
    some = query(tmp_path, "SELECT dense, string_view, int8 FROM read_arrow('all.arrow')")
    assert some.equals(ours.select(some.column_names))


def test_the_engines_own_types_are_written_as_streams_and_files(tmp_path, server):
    sql = """SELECT range AS n, [['a', 'b'][1 + range % 2]::ENUM('a', 'b')] AS coded,
             [range, NULL]::INT[2] AS pair, range % 3 = 0 AS flag
             FROM range(70000) WHERE range % 7 > 0"""
    expected = [
        {"n": n, "coded": ["ab"[n % 2]], "pair": [n, None], "flag": n % 3 == 0}
        for n in range(70000)
        if n % 7
    ]
    for table in (query(tmp_path, sql), server.query(sql)):
        table.validate(full=True)
        assert table.to_pylist() == expected
    assert query(tmp_path, sql + " LIMIT 0").column_names == list(expected[0])


@pytest.mark.parametrize("deltas", [True, False])
def test_dictionaries_grow_or_are_replaced(tmp_path, deltas):
    words = [["a", "b"], ["a", "b", "c"], ["a", "b", "c", "d"], ["z"], ["z", "y"]]
    batches = [pa.record_batch({"w": pa.array(some).dictionary_encode()}) for some in words]
    table = pa.Table.from_batches(batches)
    save(tmp_path / "w.arrows", table, pa.ipc.new_stream, emit_dictionary_deltas=deltas)
    assert rows(tmp_path, "FROM read_arrow('w.arrows')") == [(w,) for some in words for w in some]


def test_files_merge_by_name_and_only_named_columns_are_read(tmp_path):
    wide = pa.array([decimal.Decimal(10**50)], pa.decimal256(60))
    save(tmp_path / "a.ipc", pa.table({"n": pa.array([2**24 + 1], "int32"), "wide": wide}))
    second = pa.table({"site": ["x"], "N": pa.array([0.5], "float32")})
    pyarrow.feather.write_feather(second, tmp_path / "b.feather")
    sql = "SELECT n, site, filename FROM read_arrow('.', filename := true) ORDER BY 1"
    assert rows(tmp_path, sql) == [(0.5, "x", "b.feather"), (2**24 + 1, None, "a.ipc")]
    assert rows(tmp_path, "FROM read_arrow_schema('b.feather')") == [
        ("site", "Utf8", True),
        ("N", "Float32", True),
    ]
    assert "a.ipc: column wide: decimals of more than 38" in failure(tmp_path, "FROM 'a.ipc'")


def test_batches_read_in_parallel_keep_their_order(tmp_path):
    numbers = np.arange(500_000)
    save(tmp_path / "n.arrow", pa.table({"n": numbers}), batch_rows=3000, compression="lz4")
    assert np.array_equal(query(tmp_path, "FROM read_arrow('n.arrow')")["n"], numbers)
    assert rows(tmp_path, "SELECT count(*), sum(n) FROM 'n.arrow'") == [(500_000, numbers.sum())]
    assert rows(tmp_path, "FROM 'n.arrow' LIMIT 2 OFFSET 2999") == [(2999,), (3000,)]


def test_bad_files_are_named_with_the_cause(folder, server):
    table = pa.table({"s": ["some text"] * 50})
    save(folder / "file", table)
    save(folder / "stream", table, pa.ipc.new_stream)
    file, stream = (folder / "file").read_bytes(), (folder / "stream").read_bytes()
    for content, cause in [
        (b"", "not an Arrow file"),
        (b"a,b,c\n" * 20, "not an Arrow file"),
        (b"FEA1" + bytes(20), "Feather version 1"),
        (file[:-20], "truncated"),
        (stream[:-100], "truncated"),
        (file.replace(b"some", b"\xffome"), "batch 0: column s: text that is not UTF-8"),
    ]:
        (folder / "bad.arrow").write_bytes(content)
        assert f"bad.arrow: {cause}" in server.failure("FROM read_arrow('bad.arrow')")


@pytest.mark.parametrize("opener", [pa.ipc.new_file, pa.ipc.new_stream])
def test_damaged_files_never_crash(folder, server, opener):
    generator = random.Random(2)
    table = every_type().slice(0, 9)
    refused = 0
    for number in range(200):
        path = folder / f"damaged-{number}.arrow"
        some = table.select(generator.sample(table.column_names, 3))
        save(path, some, opener, compression=generator.choice([None, None, "zstd"]))
        content = bytearray(path.read_bytes())
        for _ in range(generator.randint(1, 4)):
            content[generator.randrange(len(content))] = generator.choice([0, 1, 8, 127, 128, 255])
        path.write_bytes(content)
        sql = f"SELECT max(hash(COLUMNS(*))) FROM read_arrow('{path.name}')"
        response = server.post(sql)
        assert response.status_code == 200 or path.name in response.text, response.text
        refused += response.status_code != 200
    assert refused > 20


@needs_samples
def test_samples():
    paths = [path for path in (SAMPLES / "arrow").rglob("*") if path.is_file()]
    assert paths
    with Server(SAMPLES) as samples:
        for path in paths:
            sql = f"FROM read_arrow('{path.relative_to(SAMPLES)}')"
            if path.stem == "generated_duration":  # up to 2^63 seconds
                assert "outside the range" in samples.failure(sql)
                continue
            opener = pa.ipc.open_stream if path.suffix == ".stream" else pa.ipc.open_file
            theirs, ours = opener(path).read_all(), samples.query(sql)
            assert ours.shape == theirs.shape, path
            for field, expected, column in zip(theirs.schema, theirs, ours, strict=True):
                if path.stem == "generated_duplicate_fieldnames" and field.name == "struct":
                    expected, column = expected.flatten()[1], column.flatten()[1]
                expected = plain(expected)
                if field.type == pa.month_day_nano_interval():
                    expected = [
                        v and (*v[:2], int(decimal.Decimal(v[2]) / 1000) * 1000) for v in expected
                    ]
                elif field.type == pa.date64():
                    expected = [v and v - v % (86_400 * 10**9) for v in expected]
                elif getattr(field.type, "tz", None):
                    expected = [v and v - v % 1000 for v in expected]
                assert plain(column) == expected, (path, field)
