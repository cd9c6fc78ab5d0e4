"""pharos convert and COPY to Atlas and BBF: the same answers, in bytes that others can read."""

import functools
import os
import pty
import shutil
import signal
import subprocess
from datetime import datetime

import numpy as np
import pytest
from bundle_readers import read_atlas, read_bbf
from harness import IS_SANITIZED, PHAROS, SAMPLES, Server, environment, needs_samples, run
from netcdf_files import CLASSIC, chars, var, write

KINDS = ["atlas", "bbf"]
I8 = np.arange(-128, 128, dtype="i1")


def days(dimensions, values, since="2000-01-01", **attributes):
    return var(dimensions, values, "f8", units=f"days since {since}", **attributes)


CASES = {
    "packed": [
        {"t": var("x", [1, -9, 3], "i2", _FillValue=np.int16(-9), scale_factor=np.float32(0.1))}
    ],
    "every_byte": [{"b": var("x", I8, "i1", _FillValue=np.int8(7)), "all": var("x", I8)}],
    "unsigned": [{"b": var("x", I8, "i1", _Unsigned="true", _FillValue=np.int8(-1))}],
    "empty_and_missing_text": [{"s": var("x", ["", "n/a", "é" * 300], _FillValue="n/a")}],
    "characters": [
        {"name": var("x width", chars([b"ab", b"\xe9"], 4)), "qc": var("x", chars(b"1 "))}
    ],
    "times": [
        {"time": days("time", [0.5, np.nan, 9000])},
        {"time": days("time", [1], "0100-01-01")},
    ],
    "nanoseconds": [
        {"t": var("x", [1], "i8", units="nanoseconds since 2000-01-01")},
        {"t": days("x", [2])},
    ],
    "calendar": [{"time": days("time", [59, 60], calendar="360_day")}],
    "bounds": [
        {
            "time": days("time", [1, 3], bounds="edges"),
            "edges": var("time nv", [[0, 2], [2, 4]], "f8"),
        }
    ],
    "ragged": [
        {
            "size": var("cast", [2, 0, 1], "i4", sample_dimension="obs"),
            "lat": var("cast", [5, 6, 7], "f4"),
            "z": var("obs", [1, 2, 3], "f4"),
        }
    ],
    "groups": [
        {"a/b/v": var("a/x", [1, 2], "i4", note="deep"), "_hidden": var("", 4), "100%": var("", 5)}
    ],
    "attributes": [
        {
            "v": var(
                "x",
                [1],
                "i4",
                limits=[1.5, 2.5],
                words=["a", "b"],
                none=np.array([], "i4"),
                bad=np.nan,
            )
        },
        {"v": var("x", [2], "i4", limits="unknown")},
    ],
    "mixed_types": [
        {"v": var("x", [2**60 + 1], "i8")},
        {"v": var("x", [0.5], "f4")},
        {"w": var("x", [3], "u1")},
    ],
    "first_spelling": [
        {"time": days("", 3), "TEMP": var("", 1.0)},
        {"time": days("", 2), "temp": var("", 2.0), "salt": var("", 3.0)},
        {"time": days("", 1), "depth": var("", 4.0)},
    ],
    "no_cells": [{"v": var("x", [], "f4")}, {"v": var("x", [1], "f4")}],
    "repeated_dimension": [{"m": var("n n", [[1, 2], [3, 4]], "i4")}],
    "large": [
        {
            "v": var(
                "y x", np.arange(700_000).reshape(700, -1) % 999, "i4", _FillValue=np.int32(5)
            ),
            "s": var("y x", np.resize(chars(b"abc "), (700, 1000))),
            "t": days("y x", np.arange(700_000).reshape(700, -1), "1000-01-01"),
        }
    ],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("convert")
    for case, files in CASES.items():
        for number, variables in enumerate(files):
            write(root / case / f"{number}.nc", variables, title=f"file {number}")
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root) as server:
        yield server


def convert(root, kind, *operands):
    return run("convert", "--datasets", root, "--to", kind, *operands)


def digest(server, source):
    """The columns, and hashes of the rows in any order. Constants are hashed once a dataset."""
    constants = source.removesuffix(")") + ", dimensions := []::VARCHAR[])"
    columns, hashes, hashed = server.rows(f"DESCRIBE FROM {source}"), [], {"__entry_key"}
    for table in (constants, source):
        is_bare = "makes a column" in server.post(f"DESCRIBE FROM {table}").text
        listed = [] if is_bare else server.rows(f"DESCRIBE FROM {table}")
        names = [name for name, *_ in listed if name not in hashed]
        hashed.update(name for name in names if "." in name and ".units" not in name)
        quoted = "".join(', "' + name.replace('"', '""') + '"' for name in names)
        hashes += server.rows(f"SELECT count(*), sum(hash(0{quoted}) >> 32) FROM {table}")
    return [row[:2] for row in columns if row[0] != "__entry_key"], hashes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_answers_are_the_same_after_conversion(server, root, case, kind):
    [(count,)] = server.rows(
        f"COPY (FROM read_netcdf('{case}')) TO 'out/{case}.{kind}'", server.admin
    )
    source, converted = f"read_netcdf('{case}')", f"read_{kind}('out/{case}.{kind}')"
    wanted = digest(server, source)
    assert digest(server, converted) == wanted and count == wanted[1][1][0]
    # Statistics must not rule out a dataset that holds a column's extremes, or its NULLs.
    for name, type_name in wanted[0]:
        [bounds] = server.rows(
            f'SELECT min("{name}")::VARCHAR, max("{name}")::VARCHAR FROM {source}'
        )
        tests = [f"= '{bound}'" for bound in bounds if bound is not None and "[" not in bound]
        for test in [*tests, "IS NULL"] if "." not in name else []:
            sql = f'SELECT count(*) FROM {{}} WHERE "{name}" {test}'
            assert server.rows(sql.format(converted)) == server.rows(sql.format(source)), (
                sql,
                type_name,
            )
    if case != "large":
        assert (read_atlas if kind == "atlas" else read_bbf)(root / f"out/{case}.{kind}")


def sample_collections():
    """Each folder of NetCDF files, and each Zarr store."""
    paths = [*(SAMPLES / "netcdf").rglob("*"), *(SAMPLES / "zarr").glob("*/*")]
    return sorted(path.relative_to(SAMPLES) for path in paths if path.is_dir())


@needs_samples
def test_real_collections_give_the_same_answers_or_are_refused(server, root):
    for folder in ("netcdf", "zarr"):
        shutil.copytree(SAMPLES / folder, root / folder, copy_function=shutil.copyfile)
    refused, unsupported = set(), "zarr/zarrita_v2/data.zarr"  # an array has the codec json2
    for number, path in enumerate(sample_collections()):
        if IS_SANITIZED and number % 4 and str(path) != unsupported:
            continue
        source = f"read_{path.parts[0]}('{path}')"
        wanted = functools.cache(functools.partial(digest, server, source))
        for kind in KINDS:
            out = f"samples/{number}.{kind}"
            response = server.post(f"COPY (FROM {source}) TO '{out}'", server.admin)
            if response.ok:
                assert digest(server, f"read_{kind}('{out}')") == wanted(), (path, kind)
            else:
                assert str(path) in response.text and "not supported" in response.text
                assert not (root / out).exists()
                refused.add(str(path))
    assert refused == {unsupported}


@pytest.fixture(scope="module")
def casts(root):
    for i in range(2):
        cast = {
            "time": days("", 1 - i),
            "temp": var(
                "z", [100 * i, -9, 250], "i2", _FillValue=np.int16(-9), scale_factor=0.01, units="K"
            ),
            "count": var("z", [-1, 5, 6], "i4", _FillValue=np.int32(-1), valid_range=[0, 9]),
            "name": var("width", chars([f"a cast numbered {i}".encode()], 20)[0]),
        }
        write(root / f"casts/{i}.nc", cast, CLASSIC, title="Casts")
    return "casts/*.nc"


def test_an_independent_reader_finds_the_values_in_atlas(root, casts):
    assert (
        convert(root, "atlas", casts, "casts.atlas").stdout == b"Wrote 2 datasets to casts.atlas\n"
    )
    first, second = read_atlas(root / "casts.atlas")
    assert (first["name"], second["name"], first["attrs"]) == (
        "casts%2F1.nc",
        "casts%2F0.nc",
        {"title": "Casts"},
    )
    time, temp, count, name = (first["arrays"][key] for key in ("time", "temp", "count", "name"))
    assert (time["dtype"], time["values"]) == ("timestamp_nanoseconds", 946_684_800 * 10**9)
    np.testing.assert_equal([temp["values"], temp["fill"]], [[1, np.nan, 2.5], np.nan])
    assert temp["stats"] == {"min": 1, "max": 2.5, "null_count": 1, "row_count": 3}
    assert (temp["dims"], temp["attrs"]["units"]) == (["z"], "K")
    assert (count["values"].tolist(), count["fill"], count["attrs"]["valid_range"]) == (
        [-1, 5, 6],
        -1,
        [0, 9],
    )
    assert name["values"] == "a cast numbered 1" and name["stats"]["max"] == b"a cast numbered 1"


def test_an_independent_reader_finds_the_values_in_bbf(root, casts):
    assert convert(root, "bbf", casts, "casts.bbf").returncode == 0
    schema, (first, _) = read_bbf(root / "casts.bbf")
    assert next(iter(schema)) == "__entry_key" and (schema["time"], schema["temp"]) == (14, 11)
    values = {name: column["values"] for name, column in first["columns"].items()}
    assert values["__entry_key"] == [first["name"]] == ["casts/1.nc"]
    assert (values["temp"], values["count"]) == ([1, None, 2.5], [None, 5, 6])
    assert (values["time"], values["temp.units"], values[".title"]) == (
        [946_684_800 * 10**6],
        ["K"],
        ["Casts"],
    )
    assert first["stats"]["temp"] == {"min": 1, "max": 2.5, "null_count": 1, "row_count": 3}


@pytest.fixture(scope="module")
def scattered(root):
    """More datasets than one batch takes, in no order of time or place."""
    variables = {
        "time": days("", 1234.5),
        "lat": var("", 2345.5, "f8", units="degrees_north"),
        "lon": var("", 3456.5, "f8", units="degrees_east"),
    }
    write(root / "template", variables, CLASSIC)
    template = (root / "template").read_bytes()
    (root / "scattered").mkdir()
    marks = np.array([1234.5, 2345.5, 3456.5], ">f8").tobytes()
    places = np.random.default_rng(0).integers(0, 80, (1024, 3)).astype(">f8")
    for number, place in enumerate(places):
        (root / f"scattered/{number}.nc").write_bytes(template.replace(marks, place.tobytes()))
    return "scattered"


@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_in_time_and_place_are_stored_together(server, root, scattered, kind):
    assert convert(root, kind, scattered, f"scattered.{kind}").returncode == 0
    source = f"read_{kind}('scattered.{kind}')"
    assert digest(server, source) == digest(server, "read_netcdf('scattered')")
    assert (read_atlas if kind == "atlas" else read_bbf)(root / f"scattered.{kind}")
    places = server.rows(f"SELECT time, lat, lon FROM {source}")
    inside = [
        i
        for i, (time, *place) in enumerate(places)
        if time < datetime(2000, 1, 30) and max(place) < 30
    ]
    assert len(inside) > 30 and max(inside) < len(places) / 8


def test_formats_convert_into_each_other(server, root, casts):
    convert(root, "bbf", casts, "chain.bbf")
    convert(root, "atlas", "chain.bbf", "chain/data.atlas")
    convert(root, "bbf", "chain", "again.bbf")
    assert digest(server, "read_bbf('again.bbf')") == digest(server, "read_netcdf('casts')")


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_appears_whole_and_replaces_only_when_asked(server, root, casts, kind):
    def count():
        return server.rows(f"SELECT count(*) FROM read_{kind}('kept.{kind}')")[0][0]

    write(root / "partly/good.nc", {"v": var("x", np.arange(9000), "i4")}, CLASSIC)
    (root / "partly/short.nc").write_bytes((root / "partly/good.nc").read_bytes()[:20000])
    done = convert(root, kind, "partly", f"kept.{kind}")
    assert done.returncode == 1 and b"partly/short.nc" in done.stderr
    assert not (root / f"kept.{kind}").exists()
    assert convert(root, kind, casts, f"kept.{kind}").returncode == 0
    assert b"--replace" in convert(root, kind, "casts/0.nc", f"kept.{kind}").stderr
    assert "replace true" in server.failure(f"COPY (SELECT 1) TO 'kept.{kind}'", server.admin)
    assert convert(root, kind, "--replace", "partly", f"kept.{kind}").returncode == 1
    assert count() == 6
    assert convert(root, kind, "--replace", "casts/0.nc", f"kept.{kind}").returncode == 0
    assert count() == 3


def test_mistakes_are_explained(server, root, casts):
    (root / "notes.md").write_text("no array")
    for arguments, cause in [
        (["parquet", casts, "x"], b"--to must be atlas or bbf"),
        (["bbf", "nothing/*.nc", "x"], b"no dataset matches 'nothing/*.nc'"),
        (["bbf", "notes.md", "x"], b"notes.md: not named like a file of an array format"),
        (["atlas", "--replace", casts, "notes.md"], b"notes.md is a file"),
    ]:
        done = convert(root, *arguments)
        assert done.returncode == 1 and cause in done.stderr
    for sql, cause in [
        ("COPY (SELECT [1] AS l) TO 'x.bbf'", "column l"),
        ("COPY (SELECT 'a'::BLOB AS b) TO 'x.bbf'", "cannot hold binary"),
        ("COPY (SELECT 1) TO 'x.bbf' OPTIONS (level 3)", "unknown option level"),
        ("COPY (SELECT 1 AS a, 2) TO 'x.bbf' PARTITIONED BY (a)", "PARTITIONED BY"),
        ("COPY (SELECT 1) TO '../x.bbf'", "../x.bbf"),
        (
            "COPY (SELECT unnest([-128, 127, NULL])::TINYINT) TO 'x.atlas'",
            "spare value",
        ),
    ]:
        assert cause in server.failure(sql, server.admin)
    assert server.post(f"COPY (FROM read_netcdf('{casts}')) TO 'x.bbf'").status_code in (
        400,
        401,
        403,
    )
    assert not list(root.glob("x*"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [0, 300_000])
def test_any_query_is_copied_as_rows(server, kind, count):
    select = f"""SELECT range AS z, nullif(range % 3, 0)::UTINYINT AS a, range % 2 = 0 AS even,
        nullif(range / 7.0, 1)::DOUBLE AS ratio, nullif(repeat('x', range % 20), 'x') AS word,
        TIMESTAMP '2020-01-01' + to_seconds(range) AS time FROM range({count})"""
    out = f"rows/{count}-{kind}"
    assert server.rows(f"COPY ({select}) TO '{out}' STORED AS {kind}", server.admin) == [(count,)]
    wanted = server.query(select)
    assert server.query(f"FROM read_{kind}('{out}')").select(wanted.column_names).equals(wanted)


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    (tmp_path / "in/endless.zarr").mkdir(parents=True)
    (tmp_path / "in/endless.zarr/.zarray").write_text(
        """{"zarr_format": 2, "shape": [400000, 100000], "chunks": [10, 100000], "dtype": "<f4",
        "order": "C", "fill_value": 1, "compressor": null, "filters": null}"""
    )
    (tmp_path / "scratch").mkdir()
    terminal, its_end = pty.openpty()
    process = subprocess.Popen(
        [PHAROS, "convert", "--datasets", tmp_path / "in", "--to", "atlas", "endless.zarr", "out"],
        stderr=its_end,
        env=environment(TMPDIR=tmp_path / "scratch"),
    )
    os.close(its_end)
    try:
        shown = b""
        while b"%" not in shown:
            shown += os.read(terminal, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == -signal.SIGINT
    finally:
        process.kill()
        os.close(terminal)
    assert not (tmp_path / "in/out").exists() and not list((tmp_path / "scratch").iterdir())
