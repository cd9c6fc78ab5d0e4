"""ODV spreadsheets, against a plain parse of their lines and against their NetCDF twins."""

import datetime as dt
import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
from harness import SAMPLES, Server, as_rows, needs_samples, query, rows

TIME = "yyyy-mm-ddThh:mm:ss.sss"
COMMENTS = """\
//<MissingValueIndicators>-99 1e10</MissingValueIndicators>
//<MetaVariable>label="Ship" value_type="TEXT:20" qf_schema="ODV" comment=""</MetaVariable>
//<DataVariable>label="Temp [degC]" value_type="FLOAT" qf_schema="ARGO" comment="in situ"\
</DataVariable>
//<subject>SDN:LOCAL:Depth</subject><object>SDN:P01::ADEPZZ01</object><units>SDN:P06::ULAA</units>
"""
TABLE = f"""\
Cruise|Station|{TIME}|Longitude [degrees_east]|Bot. Depth [m]|Ship|Depth [m]|QV:ODV|Temp [degC]\
|Temp [K]|Bottle:INTEGER|Taxon|QV:ARGO:Temp [degC]|QV:ODV:SAMPLE
A|001|2020-03-04T05:06|-99|36|A ship with a long name|0|1|7.5|280.65|1|cod|1|0
||||||10.5|1|-99|||sole|9|0
// a comment between rows

A|002|2020-04|4.5| ||0|4|1e10||3
""".replace("|", "\t")
CASTS = COMMENTS + TABLE
FIRST = ("A", "001", dt.datetime(2020, 3, 4, 5, 6), -99, 36, "A ship with a long name")
NAMES = ["Cruise", "Station", TIME, "Longitude", "Bot. Depth", "Ship", "Depth", "Depth_qc", "Temp"]
NAMES += ["Temp [K]", "Bottle", "Taxon", "Temp_qc", "SAMPLE_qc"]
ROWS = [
    (*FIRST, 0, "1", 7.5, 280.65, 1, "cod", "1", "0"),
    (*FIRST, 10.5, "1", None, None, None, "sole", "9", "0"),
    ("A", "002", dt.datetime(2020, 4, 1), 4.5, None, None, 0, "4", None, None, 3, None, None, None),
]


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A server, and a function from a file's contents to a call that reads it."""
    root, numbers = tmp_path_factory.mktemp("odv"), itertools.count()

    def save(content):
        path = root / f"{next(numbers)}.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"read_odv_ascii('{path.name}')"

    with Server(root) as server:
        yield server, save


SAME_TABLE = {
    "clean": CASTS,
    "Windows": "\ufeff" + CASTS.replace("\n", "\r\n").strip(),
    "semicolons": CASTS.replace("\t", ";"),
    "from a spreadsheet": CASTS.replace("\n", "\t" * 15 + "\n").replace("cod", '"cod"'),
    "decimal commas": CASTS.replace(".5\t", ",5\t").replace(".65", ",65"),
    "zstd": zstd(CASTS.encode()),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_one_table_saved_in_many_ways(saved, name):
    server, save = saved
    table = server.query(f"FROM {save(SAME_TABLE[name])}")
    assert table.column_names[: len(NAMES)] == NAMES
    assert as_rows(table.select(NAMES)) == ROWS
    assert table["Temp"].type == pa.float32() and table["Bottle"].type == pa.int64()
    notes = ["Temp.units", "Temp.qf_schema", "Temp.comment", "Depth.sdn_parameter_urn"]
    assert as_rows(table.select(notes))[0] == ("degC", "ARGO", "in situ", "SDN:P01::ADEPZZ01")


def test_undeclared_columns_inherit_only_if_they_are_the_stations(saved):
    server, save = saved
    lines = "Cruise|Chief|Depth|Temp|QV:ODV|Oxygen\nA|Ann|5|1|0|7\n||10|2|0|\n|||3|0|\n"
    assert server.rows(f"SELECT Chief, Depth, Oxygen FROM {save(lines.replace('|', chr(9)))}") == [
        ("Ann", 5, 7),
        ("Ann", 10, None),
        ("Ann", None, None),
    ]


def test_many_columns(saved):
    server, save = saved
    cells = np.arange(900_000).reshape(-1, 600)
    lines = [["Cruise", *(f"v{n}" for n in range(600))], *(["A", *row] for row in cells.tolist())]
    source = save("\n".join("\t".join(map(str, line)) for line in lines))
    assert np.array_equal(server.query(f"SELECT * EXCLUDE Cruise FROM {source}").columns, cells.T)


def test_thousands_separators(saved):
    server, save = saved
    source = save("Cruise;A;B;C\nX;1,234.5;1.234,5;1 234,5\n;2,000;2.000;2 000\n")
    assert server.rows(f"SELECT A, B, C FROM {source}") == [(1234.5,) * 3, (2000,) * 3]
    source = save("Cruise;Code;Count\nX;12.345.678;1.234.567\n;23.456.789;12\n")
    expected = [("12.345.678", 1234567), ("23.456.789", 12)]
    assert server.rows(f"SELECT Code, Count FROM {source}") == expected
    source = save("Cruise;A\nX;12.5\n;2,000\n")
    assert "line 3: '2,000' is not a number" in server.failure(f"FROM {source}")


@pytest.mark.parametrize("pack", [bytes, zstd])
def test_stations_across_many_blocks(saved, pack):
    generator = random.Random(7)
    lines, expected = ["Cruise\tStation\tLatitude\tDepth\tQV:ODV\tNote:TEXT"], []
    for station in range(60):
        for level in range(generator.choice([1, 2, 300, 25_000])):
            keys = "\t\t" if level else f"a cruise with a long name\t{station}\t{station / 4}"
            lines.append(f"{keys}\t{level}\t1\t{'x' * (level % 17)}")
            expected.append((str(station), station / 4, level, "x" * (level % 17) or None))
    server, save = saved
    source = save(pack("\n".join(lines).encode()))
    select = f"SELECT Station, Latitude, Depth, Note FROM {source}"
    assert server.rows(select) == expected
    assert server.rows(f"{select} WHERE Depth = 24999") == [r for r in expected if r[2] == 24999]
    assert server.rows(f"SELECT count(*) FROM {source}") == [(len(expected),)]
    for line, cause in [("\t\t\tdeep", "'deep' is not a number"), ("\t\t\t1\t1\t\tx", "7 fields")]:
        message = server.failure(
            f"SELECT sum(Depth) FROM {save(pack(chr(10).join([*lines, line]).encode()))}"
        )
        assert f"line {len(lines) + 1}: {cause}" in message


@pytest.mark.parametrize("pack", [bytes, zstd])
def test_lines_of_every_kind_at_every_place(saved, pack):
    generator = random.Random(9)
    text, expected = ["Cruise\tDepth\tNote:TEXT\n"], []
    for row in range(60_000):
        note = "x" * 200_000 if row % 25_000 == 9 else generator.choice(["", "/", "a//b", "é"])
        cruise = str(row) if row % 700 == 0 else ""
        expected.append((str(row - row % 700), row, note or None))
        other = generator.choice(["", "", "", "//", '"// a\tb"', " \t;", "\t" * 70])
        for line in (f"{cruise}\t{row}\t{note}", other):
            text.append(line + generator.choice(["\n", "\r\n", "\r"]))
    server, save = saved
    assert server.rows(f"FROM {save(pack(''.join(text).encode()))}") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not an ODV spreadsheet"),
        (COMMENTS, "not an ODV spreadsheet"),
        ("Read me first.\n", "not an ODV spreadsheet"),
        (CASTS.replace("2020-04", "2020-04-31"), "line 10: '2020-04-31' is not a time"),
        (CASTS.replace("\t3\n", "\t3.5\n"), "line 10: '3.5' is not an integer"),
        (CASTS + "Total\t\t\t\t\t\t10.5\t\t7.5\n", "looks like a spreadsheet's totals"),
        (zstd(CASTS.encode())[:-5], "zstd: truncated"),
    ],
)
def test_bad_files_are_named_with_the_cause(saved, content, cause):
    server, save = saved
    message = server.failure(f"FROM {save(content)}")
    assert ".txt: " in message and cause in message


def test_a_cruise_may_be_named_total(saved):
    server, save = saved
    assert server.rows(f"SELECT count(*) FROM {save(CASTS.replace('\nA\t', '\nTotal\t'))}") == [
        (3,)
    ]


def test_damaged_files_never_crash(saved):
    server, save = saved
    generator = random.Random(8)
    refused = 0
    for _ in range(200):
        content = bytearray(CASTS.encode())
        for _ in range(generator.randint(1, 12)):
            content[generator.randrange(len(content))] = generator.choice(b'"\t\t\n/:[] \0\xff')
        response = server.post(f"FROM {save(bytes(content))}")
        assert response.status_code == 200 or ".txt: " in response.text, response.text
        refused += response.status_code != 200
    assert 10 < refused < 190


def expected_value(cell, kind, missing):
    if pa.types.is_string(kind):
        return cell or None
    if pa.types.is_timestamp(kind):
        return np.datetime64(cell, "us").item() if cell else None
    if not cell or float(cell) in missing:
        return None
    return float(np.float32(cell)) if kind == pa.float32() else float(cell)


@needs_samples
def test_samples():
    paths = list((SAMPLES / "odv").rglob("*.txt*"))
    assert paths
    for path in paths:
        text = pa.input_stream(path).read().decode()
        missing = text.partition("<MissingValueIndicators>")[2].partition("<")[0].split()
        lines = [line for line in text.splitlines() if line.strip() and not line.startswith("//")]
        labels, *body = ([cell.strip() for cell in line.split("\t")] for line in lines)
        # In these files, the first data variable is the first one with a flag.
        station_width = next(i for i, label in enumerate(labels) if label.startswith("QV:")) - 1
        for before, row in itertools.pairwise(body):
            if not row[0]:
                row[:station_width] = before[:station_width]
        ours = query(path.parent, f"FROM read_odv_ascii('{path.name}')")
        for position, label in enumerate(labels):
            column = ours.column(position)
            assert label.startswith(("QV:", ours.column_names[position])), (path, label)
            expected = [
                expected_value(row[position], column.type, [*map(float, missing)]) for row in body
            ]
            assert column.to_pylist() == expected, (path, label)


@needs_samples
@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("timeseries_tidegauge_with_instrument", "time_ISO8601"),
        ("trajectory_tsg_with_instrument", TIME),
        ("vertical_profiles_xbt_with_fall_rate_and_instruments", TIME),
    ],
)
def test_netcdf_twins_agree(name, time):
    odv = f"read_odv_ascii('odv/seadatanet/ODV_{name}.txt')"
    netcdf = f"read_netcdf('netcdf/seadatanet/netCDF_{name}.nc')"
    # The NetCDF twin names each variable by its parameter code.
    [urns] = query(SAMPLES, f"SELECT COLUMNS('parameter_urn') FROM {odv} LIMIT 1").to_pylist()
    codes = {key.split(".")[0]: urn.split(":")[-1] for key, urn in urns.items()}
    codes = {key: code for key, code in codes.items() if code not in ("DTUT8601", "ADEPZZ01")}
    assert len(codes) >= 2

    def answer(source, time, variables, flag):
        values = ", ".join(f"{v}::FLOAT, {v}{flag}::INT" for v in variables)
        sql = f"""SELECT round(epoch("{time}")), {values}, longitude::FLOAT, latitude::FLOAT
                  FROM {source} WHERE {variables[0]} IS NOT NULL ORDER BY ALL"""
        return np.array(rows(SAMPLES, sql), float)

    ours = answer(odv, time, [*codes], "_qc")
    twin = answer(netcdf, "TIME", [*codes.values()], "_SEADATANET_QC")
    assert len(ours) > 200
    np.testing.assert_array_equal(ours[:, :-2], twin[:, :-2])
    np.testing.assert_allclose(ours[:, -2:], twin[:, -2:], atol=2e-5)


def test_an_external_table(tmp_path):
    (tmp_path / "casts.txt").write_text(CASTS)
    with Server(tmp_path) as server:
        server.query("CREATE EXTERNAL TABLE casts STORED AS ODV LOCATION '*.txt'", server.admin)
        assert as_rows(server.query("FROM casts").select(NAMES)) == ROWS
