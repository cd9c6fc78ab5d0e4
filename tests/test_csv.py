"""CSV as people save it."""

import csv
import datetime as dt
import gzip
import io
import itertools
import random

import pyarrow as pa
import pyarrow.csv
import pytest
from harness import SAMPLES, Server, as_rows, failure, needs_samples, query

CLEAN = """\
site,day,temp,count
Dover,2024-01-31,7.25,3
"Texel, NL",2024-02-01,-0.5,
Bergen,2024-02-13,,12
"""
NAMES = ["site", "day", "temp", "count"]
ROWS = [
    ("Dover", dt.date(2024, 1, 31), 7.25, 3),
    ("Texel, NL", dt.date(2024, 2, 1), -0.5, None),
    ("Bergen", dt.date(2024, 2, 13), None, 12),
]
HEADER, BODY = CLEAN.split("\n", 1)


def resaved(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(CLEAN.splitlines()))
    return out.getvalue()


def with_dates(spelling):
    text = CLEAN
    for _, day, *_ in ROWS:
        text = text.replace(str(day), day.strftime(spelling))
    return text


SAME_TABLE = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("3\n", "3\n\n  \n,,,\n") + ",,,\n\n",
    "tabs": resaved(delimiter="\t"),
    "bars": resaved(delimiter="|"),
    "decimal commas": resaved(delimiter=";").replace(".", ","),
    "all quoted": resaved(quoting=csv.QUOTE_ALL),
    "spaced": CLEAN.replace(",", ", ").replace(",  NL", ", NL"),
    "comments": '# by "us, 2024\n#\n' + CLEAN + "# the end\n",
    "commented header": "# " + CLEAN,
    "title": "Sea temperatures; winter\n\n" + CLEAN,
    "padded title": "Sea temperatures,,,\nExported,2024-03-01,,\n,,,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + resaved(delimiter=";"),
    "row of units": f"{HEADER}\n,UTC,degree_C,1\n{BODY}",
    "row of dashes": f"{HEADER}\n-,-,degC,-\n{BODY}",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,").replace(",\n", ",#N/A\n"),
    "NaN": CLEAN.replace(",,", ",NaN,"),
    "exponents and a typeset minus": CLEAN.replace("7.25", "+725E-2").replace("-0.5", "−.5"),
    "day first": with_dates("%d/%m/%Y"),
    "month first": with_dates("%-m/%-d/%Y"),
    "dotted dates": with_dates("%d.%m.%Y"),
    "named months": with_dates("%d %b %Y"),
    "gzip members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A server, and a function from a file's contents and arguments to a call that reads it."""
    root, numbers = tmp_path_factory.mktemp("csv"), itertools.count()

    def save(content, arguments=""):
        path = root / f"{next(numbers)}.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"read_csv('{path.name}'{arguments and ', '}{arguments})"

    with Server(root) as server:
        yield server, save


@pytest.mark.parametrize("name", SAME_TABLE)
def test_one_table_saved_in_many_ways(saved, name):
    server, save = saved
    table = server.query(f"FROM {save(SAME_TABLE[name])}")
    assert (table.column_names, as_rows(table)) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        ("1,x\n2,y\n", "", {"column0": [1, 2], "column1": ["x", "y"]}),
        ("1,2\n3,4\n", "header := true", {"1": [3], "2": [4]}),
        (",a,a\n0,1,2\n", "", {"column0": [0], "a": [1], "a_1": [2]}),
        ("a,b\n", "", {"a": [], "b": []}),
        ("a\n007\n8\n", "", {"a": ["007", "8"]}),
        (f"a,b\n{2**64 - 1},{2**64}\n", "", {"a": [2**64 - 1], "b": [str(2**64)]}),
        ("a,b\nNA,1\nSA,2\n", "", {"a": ["NA", "SA"], "b": [1, 2]}),
        ('a,b\nNA,NA\n"NA",2\nx,3\n', "", {"a": [None, "NA", "x"], "b": [None, 2, 3]}),
        ('a,b\n"x ""y""\nz",5" pipe\n', "", {"a": ['x "y"\nz'], "b": ['5" pipe']}),
        ("a,b\n#f00,TRUE\n#0f0,false\n", "", {"a": ["#f00", "#0f0"], "b": [True, False]}),
        ("a,b\n<0.1,<0.2\n1,2\n", "", {"a": ["<0.1", "1"], "b": ["<0.2", "2"]}),
        ("t\n2024-01-01T00:30:00.5+02:00\n2024-01-01\n", "",
         {"t": [dt.datetime(2023, 12, 31, 22, 30, 0, 500000), dt.datetime(2024, 1, 1)]}),
        ("d\n01/02/2024\n", "dateformat := '%m/%d/%Y'", {"d": [dt.date(2024, 1, 2)]}),
        ('a,b\n"1,234",x\n', "decimal_separator := ','", {"a": [1.234], "b": ["x"]}),
        ('a,b\n"1,234",x\n', "decimal_separator := '.'", {"a": [1234], "b": ["x"]}),
        ('a,b\n"-1,234.5","1,234"\n"2,000",7\n', "", {"a": [-1234.5, 2000], "b": [1234, 7]}),
        ("a;b;c\n1.234,5;1.234;1,234\n", "", {"a": [1234.5], "b": [1234], "c": [1.234]}),
        ("a;b\n1.234.567;2.500\n12;NA\n", "", {"a": [1234567, 12], "b": [2500, None]}),
        ("a;b\n1 234,5;1\u202f234\n1 000;5\n", "", {"a": [1234.5, 1000], "b": [1234, 5]}),
        ("a;b\n1'234.5;1\u2019234\n", "", {"a": [1234.5], "b": [1234]}),
        ('"1,234.5",x\n"2,345.5",y\n', "", {"column0": [1234.5, 2345.5], "column1": ["x", "y"]}),
        ('a,b\n0.5,x\n"1,234.5",y\n', "infer_records := 1", {"a": [0.5, 1234.5], "b": ["x", "y"]}),
        ("a;b;c;d\n192.168.100.200;612 345 678;1,23,456;0,123,456\n", "",
         {"a": ["192.168.100.200"], "b": ["612 345 678"], "c": ["1,23,456"], "d": ["0,123,456"]}),
        ("a\n" + "0.5\n" * 400 + "x\n", "", {"a": ["0.5"] * 400 + ["x"]}),
        ("a,b\n12.345.678,19.348\n", "", {"a": ["12.345.678"], "b": [19.348]}),
        ("a;b\n1.100.200;7.5\n1.100;8\n", "", {"a": ["1.100.200", "1.100"], "b": [7.5, 8]}),
        ("a;b\n12.345.678;7,5\n", "", {"a": [12345678], "b": [7.5]}),
        ("a,b\n12.345.678,1\n", "decimal_separator := ','", {"a": [12345678], "b": [1]}),
        ("a:b\n1:2\n3:x\n", "':', 2", {"a": [1, 3], "b": ["2", "x"]}),
        ("a\tb;c\n1\t2;3\n", "'\\t'", {"a": [1], "b;c": ["2;3"]}),
        ("a,b\n-999,-999\n1,x\n", "nullstr := '-999'", {"a": [None, 1], "b": [None, "x"]}),
        ("a,b\n1,2\n3\n4,5\n", "null_padding := true", {"a": [1, 3, 4], "b": [2, None, 5]}),
        ("a\n1,2\n", "skip := 1, names := ['x', 'y']", {"x": [1], "y": [2]}),
        ("a,b\n01,2\n", "types := {'a': 'INTEGER', 'b': 'text'}", {"a": [1], "b": ["2"]}),
        ("a,b\n1,2\n", "columns := {'x': 'DOUBLE', 'y': 'VARCHAR'}", {"x": [1.0], "y": ["2"]}),
        ('"a","b"\n"NA","1"\n"x","NA"\n', "", {"a": [None, "x"], "b": [1, None]}),
        ("a,b\nx,1\nTotal,1\n", "skip_totals := true", {"a": ["x"], "b": [1]}),
        ("a,b\nx,1\nTotal,1\n", "skip_totals := false", {"a": ["x", "Total"], "b": [1, 1]}),
        ("a\n1.50\n", "all_varchar := true", {"a": ["1.50"]}),
        ('a,b\n"x,1\n', "quote := ''", {"a": ['"x'], "b": [1]}),
        ("é\n°C\n".encode("cp1252"), "encoding := 'cp1252'", {"é": ["°C"]}),
        ("é,b\n°C,1\n".encode("utf-16"), "encoding := 'utf-16'", {"é": ["°C"], "b": [1]}),
    ],
)  # fmt: skip
def test_values(saved, content, arguments, expected):
    server, save = saved
    assert server.query(f"FROM {save(content, arguments)}").to_pydict() == expected


# With no time in it, since each worker must give a test the same name.
GZIPPED = gzip.compress(CLEAN.encode(), mtime=0)


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("", "", "holds no table"),
        ("a,b\nx,1\nTotal,1\n", "", "line 3: the last row looks like totals"),
        ("a,b\n1,2,3\n4,5,6\n", "", "line 1: 2 fields, but the rows below have 3"),
        ("a,b\nx,y,z\nu,v,w\n", "", "line 1: 2 fields, but the rows below have 3"),
        ("a,b\r\n1,2\r\n3,4\r\n5\r\n", "", "line 4: 1 fields where the table has 2"),
        ('a,b\n1,2\n"3,4\n5,6\n', "", "line 3: a quote is never closed"),
        ('a,b\n1,2\n"3,4\n"5",6\n', "", "line 3: text follows the quote"),
        ("d,n\n01/02/2024,1\n", "", "line 2: column d: '01/02/2024' may start with the day"),
        ('a,b\n"1,234",x\n', "", "'1,234' may have a decimal or a thousands separator"),
        ("a;b\n1.234;2,5\n", "", "'1.234' may have a decimal or a thousands separator"),
        ('a,b\n12.5,x\n"1,234",y\n', "", "line 3: column a: '1,234' may have a decimal or a"),
        ("a;b\n1.234;x\n1,234;y\n", "", "may have a decimal or a thousands separator"),
        ("a;b\n1 234,5;1.234\n", "", "'1.234' may have a decimal or a thousands separator"),
        ("a;b\n12.345.678;19.348\n", "", "'19.348' may have a decimal or a thousands separator"),
        ("a\n1\n2.7\n", "infer_records := 1", "line 3: column a: '2.7' is not an integer"),
        ("a\n2024-01-01\n2024-01-01 12:00\n", "infer_records := 1", "is not a date"),
        ("a\nx\n°C\n".encode("cp1252"), "", "line 3: the text is not UTF-8"),
        (GZIPPED[:-9], "", "gzip: truncated"),
        (GZIPPED[:-1], "", "gzip: truncated"),
        (GZIPPED[:-8] + bytes(8), "", "gzip: the checksum does not match"),
        (SAME_TABLE["zstd"][:-3], "", "zstd: truncated"),
        ("a\n1\n", "types := {'a': 'INT) FROM x --'}", "a column's type must be"),
    ],
)
def test_what_is_unclear_is_an_error(saved, content, arguments, cause):
    server, save = saved
    message = server.failure(f"FROM {save(content, arguments)}")
    assert ".csv: " in message and cause in message


def test_files_with_their_own_dialects_merge(tmp_path):
    (tmp_path / "a.csv").write_text("id,v,t,empty\n1.50,1,2024-01-01,\n")
    (tmp_path / "b.tsv").write_text("T\tV\tid\tempty\n2024-01-01 12:00\t0,5\tx\t4\n")
    assert as_rows(query(tmp_path, "FROM read_csv('.') ORDER BY id")) == [
        ("1.50", 1, dt.datetime(2024, 1, 1), None),
        ("x", 0.5, dt.datetime(2024, 1, 1, 12), 4),
    ]


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content, 1)])
def test_random_cells_across_many_blocks(saved, pack):
    generator = random.Random(5)

    def number():
        digits = "".join(generator.choices("0123456789", k=generator.randint(1, 22)))
        cut = generator.randrange(len(digits) + 1)
        return f"{digits[:cut]}.{digits[cut:]}{generator.choice(['', '', 'e-7', 'E+12', 'e-300'])}"

    def text(row):  # long stretches have no quotes
        letters = 'ab é,"\n\r' if row // 10_000 % 2 else "abc"
        return "".join(generator.choices(letters, k=generator.randint(1, 30)))

    cells = [(row, number(), text(row)) for row in range(50_000)]
    out = io.StringIO()
    csv.writer(out).writerows([("row", "number", "text"), *cells])
    server, save = saved
    source = save(pack(out.getvalue().encode()))
    assert server.rows(f"FROM {source}") == [(row, float(n), t) for row, n, t in cells]
    assert server.rows(f"SELECT count(*), sum(row) FROM {source}") == [(50_000, sum(range(50_000)))]


def test_a_read_may_end_anywhere_in_a_gzip_member(saved):
    server, save = saved
    extra_and_name = b"\x1f\x8b\x08\x0c" + bytes(6) + b"\x04\0AB\0\0" + b"rows.csv\0"
    member = extra_and_name + gzip.compress(b"1\n2\n")[10:]
    for shift in range(len(member)):
        first = gzip.compress(b"n\n" + b"\n" * shift, 0)
        assert server.rows(f"SELECT sum(n) FROM {save(first + member * 4000)}") == [(12_000,)]


def test_short_numbers(saved):
    generator = random.Random(6)
    cells = []
    for _ in range(5000):
        digits = "".join(generator.choices("0123456789", k=generator.randint(1, 9)))
        cut, sign = generator.randint(0, len(digits)), generator.choice(["", "-", "+"])
        cells.append((f"{sign}{digits[:cut]}.{digits[cut:]}", int(sign + digits)))
    server, save = saved
    for point in ".,":
        text = "a;b\n" + "".join(f"{a.replace('.', point)};{b}\n" for a, b in cells)
        assert server.rows(f"FROM {save(text)}") == [(float(a), b) for a, b in cells]
    for cell in ["-", ".", "-.", "1..", "1.2.3", "1-", "--1", "1:", "/1", "1é", "1,5", "1.5"]:
        source = save(f"a;b\n1;1\n{cell};12345678\n", "infer_records := 1")
        assert f"line 3: column a: '{cell}' is not an integer" in server.failure(f"FROM {source}")


def test_damaged_files_never_crash(saved):
    server, save = saved
    generator = random.Random(6)
    refused = 0
    for _ in range(300):
        content = generator.choice(list(SAME_TABLE.values()))
        content = bytearray(content if isinstance(content, bytes) else content.encode())
        for _ in range(generator.randint(1, 5)):
            content[generator.randrange(len(content))] = generator.choice(b'",;\n\r\t#0 \0\xe2')
        response = server.post(f"FROM {save(bytes(content[: generator.randint(1, 150)]))}")
        assert response.status_code == 200 or ".csv: " in response.text, response.text
        refused += response.status_code != 200
    assert 20 < refused < 280


@needs_samples
def test_samples():
    paths = [path for path in (SAMPLES / "csv").rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        sql = f"FROM read_csv('{path.name}')"
        if path.name == "co2-mm-mlo.csv":
            assert "line 1: 6 fields, but the rows below have 7" in failure(path.parent, sql)
            continue
        ours = query(path.parent, sql)
        lines = pa.input_stream(path).read().splitlines(keepends=True)
        content = b"".join(line for line in lines if not line.startswith(b"#"))
        codes = {"profiler_type": pa.utf8()} if "global" in path.name else {}  # with leading zeros
        theirs = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter="\t" if path.suffix == ".tsv" else ","
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                null_values=["", "NA"] if "penguins" in path.name else [""],
                strings_can_be_null=True,
                column_types={"c10": pa.uint64(), **codes},
            ),
        )
        assert ours.column_names == theirs.column_names, path
        for name in ours.column_names:
            assert ours[name].equals(theirs[name].cast(ours[name].type)), (path, name)
            assert ours[name].type == theirs[name].type or pa.types.is_timestamp(ours[name].type)


@pytest.mark.parametrize("row", [0, 30_000, 60_000, 99_999])
def test_any_row_of_the_sample_decides(saved, row):
    """Threads share a sample of this size."""
    server, save = saved
    lines = [f"{n},{n}.5,2024-01-31,{'x' * 20}" for n in range(100_000)]
    lines[row] = "0.5,code,2024-01-31 12:00,x"
    source = save("a,b,c,d\n" + "\n".join(lines))
    types = server.rows(f"SELECT typeof(a), typeof(b), typeof(c) FROM {source} LIMIT 1")
    assert types == [("DOUBLE", "VARCHAR", "TIMESTAMP")]
