"""Reading Atlas and BBF: samples built from their specifications, pruning, changes and damage."""

import json
import math
import random
import re
import shutil
import struct
import zlib
from datetime import datetime

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from bundle_readers import read_atlas, read_bbf, unzstd
from harness import SAMPLES, Server, needs_samples, run
from netcdf_files import var, write

ATLAS_SAMPLES = ["v8_small", "v8_profiles", "v8_types", "dir_v3_profiles", "dir_v1_small"]
BBF_SAMPLES = ["minimal_raw", "profiles_zstd", "types_lz4"]
TICKS_PER_SECOND = {"Seconds": 1, "Milliseconds": 10**3, "Microseconds": 10**6}
CASTS, MUTANTS = 40, 60


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Casts in both formats, as Pharos writes them and as if another program had."""
    root = tmp_path_factory.mktemp("bundles")
    for i in range(CASTS):
        cast = {
            "lat": var("", i, "f8", units="degrees_north"),
            "temp": var("z", [i, -9, i + 0.5], "f4", _FillValue=np.float32(-9), units="K"),
            "flag": var("z", ["good", "bad", f"flag of the cast numbered {i}"]),
        }
        write(root / f"casts/{i:02}.nc", cast, platform=f"float {i % 4}")
    for kind, file in [("atlas", "{}.atlas/data.atlas"), ("bbf", "{}.bbf")]:
        assert not run("convert", "--datasets", root, "--to", kind, "casts", f"ours.{kind}").stderr
        foreign = root / file.format("foreign")
        foreign.parent.mkdir(exist_ok=True)
        foreign.write_bytes((root / file.format("ours")).read_bytes().replace(b"PHAROS", b"......"))
    for kind in ("atlas", "bbf") if SAMPLES.is_dir() else ():
        shutil.copytree(SAMPLES / kind, root / kind, copy_function=shutil.copyfile)
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root) as server:
        yield server


def plain(value):
    """A value of the expected JSON, or of a reader, in a form that compares."""
    if isinstance(value, dict):
        return (
            bytes.fromhex(value["hex"])
            if "hex" in value
            else {k: plain(v) for k, v in value.items()}
        )
    if isinstance(value, list | np.ndarray):
        return (
            [plain(item) for item in np.ravel(value).tolist()]
            if isinstance(value, np.ndarray)
            else [plain(item) for item in value]
        )
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def expected(kind, sample):
    return plain(json.loads((SAMPLES / kind / f"{sample}.expected.json").read_text()))


def cells(server, source, member, name, dimensions):
    """One array of one dataset, with times as ticks."""
    table = server.query(
        f"""SELECT "{name}" FROM {source}, dimensions := {dimensions}::VARCHAR[], filename := true)
        WHERE filename LIKE '%/{member}'"""
    )
    column = table[0]
    return (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()


@needs_samples
@pytest.mark.parametrize("sample", ATLAS_SAMPLES)
def test_atlas_samples_give_their_values(server, sample):
    source = f"read_atlas('atlas/{sample}'"
    datasets = [it for it in expected("atlas", sample) if not it.get("deleted")]
    names = server.rows(f"SELECT DISTINCT filename FROM {source}, filename := true) ORDER BY 1")
    assert names == sorted((f"atlas/{sample}/{it['name']}",) for it in datasets)
    for dataset in datasets:
        attributes = {f".{key}": value for key, value in dataset["attrs"].items()}
        for name, array in dataset["arrays"].items():
            values = [None if cell == array["fill"] else cell for cell in array["values"]]
            assert cells(server, source, dataset["name"], name, array["dims"]) == values, name
            attributes |= {f"{name}.{key}": value for key, value in array["attrs"].items()}
        for name, value in attributes.items():
            one = value[0] if isinstance(value, list) and len(value) == 1 else value
            assert cells(server, source, dataset["name"], name, []) == [one], name


@needs_samples
@pytest.mark.parametrize("sample", BBF_SAMPLES)
def test_bbf_samples_give_their_values(server, sample):
    head, *entries = expected("bbf", sample)
    wanted = {name: [] for name in head["schema"]}
    for entry in (it for it in entries if not it["deleted"]):
        grid = dict(max((it["dims"] for it in entry["columns"].values()), key=len))
        for name, kind in head["schema"].items():
            array = entry["columns"].get(name, {"dims": [], "values": [None]})
            shape = [dict(array["dims"]).get(dimension, 1) for dimension in grid]
            values = np.broadcast_to(
                np.array(array["values"], object).reshape(shape), [*grid.values()]
            )
            ticks = TICKS_PER_SECOND.get(kind.removeprefix("Timestamp"))
            wanted[name] += [v and v * 10**6 // ticks if ticks else v for v in values.ravel()]
    table = server.query(f"FROM read_bbf('bbf/{sample}.bbf')")
    assert table.column_names[: len(wanted)] == list(wanted)
    for name, values in wanted.items():
        is_time = pa.types.is_timestamp(table[name].type)
        assert (table[name].cast(pa.int64()) if is_time else table[name]).to_pylist() == values, (
            name
        )
    if sample == "profiles_zstd":
        assert table["PRES"].type == pa.float32()


@needs_samples
def test_the_independent_readers_agree_with_the_samples():
    """They are what the writers are held to."""
    for sample in ATLAS_SAMPLES[:3]:
        found = read_atlas(SAMPLES / "atlas" / sample)
        for dataset, wanted in zip(found, expected("atlas", sample), strict=True):
            assert plain(dataset["attrs"]) == wanted.get("attrs", dataset["attrs"])
            for name, array in wanted.get("arrays", {}).items():
                del array["stats"]
                assert {key: plain(dataset["arrays"][name][key]) for key in array} == array
    for sample in BBF_SAMPLES:
        _, entries = read_bbf(SAMPLES / "bbf" / f"{sample}.bbf")
        for entry, wanted in zip(entries, expected("bbf", sample)[1:], strict=True):
            assert (entry["columns"], entry["stats"]) == (
                wanted["columns"],
                wanted.get("stats", {}),
            )


@needs_samples
@pytest.mark.parametrize("name", ["json.zst", "json.lz4", "msgpack", "msgpack.zst", "msgpack.lz4"])
def test_every_form_of_the_registry(server, root, name):
    for sample in ("dir_v1_small", "dir_v3_profiles"):
        store = shutil.copytree(root / "atlas" / sample, root / "registries" / name / sample)
        data = (store / "atlas.json").read_bytes()
        if "msgpack" in name:
            data = msgpack.packb(json.loads(data))
        if "zst" in name:
            data = pa.compress(data, "zstd", asbytes=True)
        if "lz4" in name:
            data = struct.pack("<I", len(data)) + pa.compress(data, "lz4_raw", asbytes=True)
        store.chmod(0o755)
        (store / "atlas.json").unlink()
        (store / f"atlas.{name}").write_bytes(data)
        original = server.rows(f"FROM read_atlas('atlas/{sample}')")
        assert server.rows(f"FROM read_atlas('registries/{name}/{sample}')") == original


@needs_samples
def test_first_layout_keeps_times_as_text(server, root):
    store = shutil.copytree(root / "atlas/dir_v1_small", root / "timed")
    registry = json.loads((store / "atlas.json").read_text())
    registry["datasets"]["grid"]["attributes"] = {
        "at": "2020-01-01T02:00:00.5+02:00",
        "on": "2020-01-01",
    }
    (store / "atlas.json").write_text(json.dumps(registry))
    sql = """SELECT DISTINCT ".at", ".on" FROM read_atlas('timed') WHERE lat = 0"""
    assert server.rows(sql) == [(datetime(2020, 1, 1, 0, 0, 0, 500_000), "2020-01-01")]
    (store / "atlas.json").write_text(json.dumps(registry | {"version": 2}))
    assert "directory version 2" in server.failure(sql)


@pytest.mark.parametrize(
    "path",
    [
        "ours.atlas",
        "ours.atlas/data.atlas",
        "ours.atlas/atlas.json",
        "o*.atlas/data.atlas",
        "**/ours.*/atlas.json",
    ],
)
def test_a_path_names_the_folder_or_either_marker(server, path):
    assert server.rows(f"SELECT count(*) FROM read_atlas('{path}')") == [(3 * CASTS,)]


@pytest.mark.parametrize("kind", ["atlas", "bbf"])
def test_every_way_to_name_a_source(server, kind):
    total = [(sum(2 * i + 0.5 for i in range(CASTS)),)]
    server.post(
        f"CREATE EXTERNAL TABLE {kind} STORED AS {kind} LOCATION 'ours.{kind}'", server.admin
    ).raise_for_status()
    assert server.rows(f"SELECT sum(temp) FROM {kind}") == total
    table = server.query({"from": {kind: {"paths": [f"ours.{kind}"]}}, "select": ["temp"]})
    assert [(pc.sum(table["temp"]).as_py(),)] == total
    assert ("temp", "Float32", True) in server.rows(f"FROM read_{kind}_schema('ours.{kind}')")
    assert (f"ours.{kind}", kind) in server.rows(
        "SELECT file_name, file_format FROM list_datasets()"
    )


@pytest.mark.parametrize("store", ["ours.atlas", "foreign.atlas", "ours.bbf", "foreign.bbf"])
def test_datasets_are_pruned_by_their_statistics(server, store):
    kind = store.split(".")[1]
    filters = {
        "lat BETWEEN 10 AND 12": 3,
        "temp > 38.2": 2,
        "flag = 'zzz'": 0,
        "lat IS NULL": 0,
        "temp IS NULL": CASTS,
    }
    if store != "foreign.bbf":
        filters["\".platform\" = 'float 1'"] = CASTS // 4
    for condition, scanned in filters.items():
        sql = f"SELECT lat, temp, flag FROM {{}} WHERE {condition} ORDER BY ALL"
        answer = server.rows(sql.format(f"read_{kind}('{store}')"))
        assert answer == server.rows(sql.format("read_netcdf('casts')")), condition
        plan = str(server.rows("EXPLAIN ANALYZE " + sql.format(f"read_{kind}('{store}')")))
        figures = dict(re.findall(rf"{kind}_(\w+)=([\d.]+)", plan))
        assert int(figures["datasets_scanned"]) == scanned, condition
        assert int(figures["datasets_pruned"]) == CASTS - scanned
        assert float(figures["open_time"]) > 0 and float(figures["prune_time"]) > 0


def test_a_changed_store_is_seen_by_the_next_query(server, root):
    def copy(pattern):
        sql = f"COPY (FROM read_netcdf('{pattern}')) TO 'changing' STORED AS ATLAS"
        server.query(sql + " OPTIONS (replace true)", server.admin)

    def latitudes():
        return [
            lat
            for (lat,) in server.rows("SELECT DISTINCT lat FROM read_atlas('changing') ORDER BY 1")
        ]

    mask = root / "changing/deleted.mask"
    copy("casts/0[0-3].nc")
    assert latitudes() == [0, 1, 2, 3]
    mask.write_bytes(b"ATLM" + struct.pack("<5I", 1, 4, 0, 2, 99))  # cut short, and out of range
    assert latitudes() == [1, 3]
    mask.write_bytes(b"ATLX")
    assert "changing: deleted.mask" in server.failure("FROM read_atlas('changing')")
    mask.write_bytes(b"")
    assert latitudes() == [0, 1, 2, 3]
    mask.write_bytes(b"ATLM" + struct.pack("<3I", 1, 1, 0))
    copy("casts/1[0-1].nc")
    assert latitudes() == [10, 11] and not mask.exists()


def test_answers_hold_when_the_cache_has_no_room(root):
    with Server(root, BEACON_VM_MEMORY_SIZE=64) as small:
        write(root / "wide.nc", {"v": var("y x", np.arange(3_000_000).reshape(3000, -1), "i4")})
        small.query("COPY (FROM read_netcdf('wide.nc')) TO 'wide.atlas'", small.admin)
        for _ in range(2):
            assert small.rows("SELECT sum(v) FROM read_atlas('wide.atlas')") == [
                (sum(range(3_000_000)),)
            ]
            assert small.rows("SELECT max(lat) FROM read_bbf('ours.bbf')") == [(CASTS - 1,)]


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("atlas/data.atlas", lambda data: data[:-5], "truncated"),
        ("atlas/data.atlas", lambda data: b"", "not an Atlas store"),
        ("atlas/data.atlas", lambda data: data[:4] + b"\x07" + data[5:], "version 7"),
        ("atlas/data.atlas", lambda data: data[:16] + b"\x02" + data[17:], "later Pharos"),
        ("atlas/data.atlas", lambda data: data.replace(b"%2F07", b"%2F77"), "checksum"),
        ("atlas/data.atlas", lambda data: data.replace(b"cast numb", b"cast dumb", 1), "checksum"),
        ("bbf", lambda data: data[:-5], "truncated"),
        ("bbf", lambda data: b"CDF\x01" + data[4:], "not a BBF file"),
    ],
)
def test_damage_names_the_store_and_the_cause(server, root, file, change, cause):
    kind = file.split("/")[0]
    (root / f"broken.{file}").parent.mkdir(exist_ok=True)
    (root / f"broken.{file}").write_bytes(change((root / f"ours.{file}").read_bytes()))
    message = server.failure(f"FROM read_{kind}('broken.{kind}')")
    assert f"broken.{kind}" in message and cause in message


def mutate(data, dice):
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 8])):
        at = dice.randrange(len(data))
        word = dice.choice([0, 1, -1, -8, 255, 2**31, -(2**63), len(data), -len(data)])
        patch = dice.choice([dice.randbytes(1), struct.pack("<q", word)])
        data[at : at + len(patch)] = patch
    return data


@pytest.mark.parametrize(
    "store",
    ["ours.atlas", "foreign.atlas", "ours.bbf"]
    + [
        pytest.param(sample, marks=needs_samples)
        for sample in (
            "atlas/v8_types",
            "atlas/v8_profiles",
            "atlas/dir_v3_profiles",
            "bbf/minimal_raw.bbf",
            "bbf/types_lz4.bbf",
        )
    ],
)
def test_any_bytes_give_rows_or_an_error_that_names_the_store(server, root, store):
    kind, dice = "bbf" if "bbf" in store else "atlas", random.Random(store)
    folder = root / "mutants" / store.replace("/", "-")
    files = [p for p in [root / store, *sorted((root / store).rglob("*"))] if p.is_file()]
    for number in range(MUTANTS):
        victim = dice.choice([file for file in files if file.name != "data.af"])
        for file in files:
            copy = folder / str(number) / "store" / file.relative_to(root / store)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(
                mutate(file.read_bytes(), dice) if file == victim else file.read_bytes()
            )
    failures = 0
    for number in range(MUTANTS):
        path = (folder / str(number) / "store").relative_to(root)
        response = server.post(f"FROM read_{kind}('{path}') LIMIT 1000")
        failures += response.status_code != 200
        assert response.status_code == 200 or str(path) in response.text, response.text
    assert failures > MUTANTS / 15


def with_mutant_outline(data, dice):
    """A changed outline, under a checksum that fits."""
    mark = data.index(b"PHAROS") + 12
    _, offset, size = struct.unpack_from("<IQQ", data, mark)
    outline = pa.compress(mutate(unzstd(data[offset : offset + size]), dice), "zstd", asbytes=True)
    head = struct.pack("<IQQ", zlib.crc32(outline), offset, len(outline))
    return data[:mark] + head + data[mark + 20 : offset] + outline + data[offset + size :]


def with_mutant_ledger(data, dice):
    """A changed ledger overwrites the end of the old one and, if it is longer, of the blocks."""
    end = dice.choice([match.start() for match in re.finditer(b"ARRF", data)]) - 8
    mark = end - struct.unpack_from("<Q", data, end)[0] - 12
    (size,) = struct.unpack_from("<I", data, mark)
    plain = mutate(unzstd(data[mark - size : mark]), dice)
    ledger = pa.Codec("zstd", 19).compress(plain, asbytes=True)
    patch = ledger + struct.pack("<II", len(ledger), len(plain))
    return data[: mark - len(ledger)] + patch + data[mark + 8 :]


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("atlas/data.atlas", with_mutant_outline),
        ("atlas/data.atlas", with_mutant_ledger),
        ("bbf", with_mutant_outline),
    ],
)
def test_any_bytes_under_valid_checksums(server, root, file, change):
    kind, dice, answers = file.split("/")[0], random.Random(file), 0
    for number in range(MUTANTS):
        name = f"forged-{change.__name__}-{number}"
        (root / f"{name}.{file}").parent.mkdir(exist_ok=True)
        (root / f"{name}.{file}").write_bytes(change((root / f"ours.{file}").read_bytes(), dice))
        response = server.post(f"FROM read_{kind}('{name}.{kind}') LIMIT 1000")
        answers += response.ok
        assert response.ok or name in response.text, response.text
    assert 0 < answers < MUTANTS
