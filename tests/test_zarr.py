"""The Zarr reader against zarr-python and xarray, on generated, real and damaged stores."""

import json
import random
import shutil
from datetime import datetime

import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from harness import SAMPLES, failure, needs_samples, query, rows
from hdf5_files import ramp
from stored_arrays import assert_same_cells, damaged, dump, errors_of
from zarr import codecs
from zarr.codecs import numcodecs as borrowed

# zarr-python warns of each feature that its specification does not hold yet.
pytestmark = pytest.mark.filterwarnings("ignore")

CELLS = ramp((9, 7, 5))


def check_attributes(found, node):
    expected = {name: value for name, value in node.attrs.items() if value is not None}
    for name in expected.keys() - {"_ARRAY_DIMENSIONS", "_FillValue"}:
        value = expected[name]
        if found[name].dtype != object:
            np.testing.assert_array_equal(found[name], np.ravel(value), name)
        elif isinstance(value, dict) or len(found[name]) == 1 != np.size(value):
            assert json.loads(found[name][0]) == value
        else:
            assert_same_cells(found[name], np.ravel(value), name)


def check_against_zarr(store, unreadable=()):
    found = dump("zarr", store.parent, [store.name])[store.name]
    assert "error" not in found, found["error"]
    root = None if unreadable else zarr.open(store, mode="r")
    if isinstance(root, zarr.Array):
        nodes = {"value": root}
    elif unreadable:  # zarr-python cannot list the members of such a store
        arrays = [path.parent.relative_to(store).as_posix() for path in store.rglob(".zarray")]
        nodes = {name: zarr.open(store / name, mode="r") for name in set(arrays) - set(unreadable)}
    else:
        nodes = {"": root, **dict(root.members(max_depth=None))}
    arrays = {name for name, node in nodes.items() if isinstance(node, zarr.Array)}
    assert found["variables"].keys() == arrays | set(unreadable)
    for name in unreadable:
        assert "is not supported" in found["variables"][name]["error"]
    for name, node in nodes.items():
        if name in arrays:
            variable = found["variables"][name]
            assert "error" not in variable, (name, variable["error"])
            assert_same_cells(variable["cells"], node[...], name)
        check_attributes(variable["attributes"] if name in arrays else found["groups"][name], node)


def add(group, name, cells, chunks=None, **options):
    """Leaves the last chunks unwritten."""
    chunks = chunks or tuple(max(1, length // 2) for length in cells.shape)
    array = group.create_array(name, shape=cells.shape, dtype=cells.dtype, chunks=chunks, **options)
    written = (slice(0, -1),) * min(cells.ndim, 1)
    array[written] = cells[written]


def types(group):
    for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]:
        fill = np.iinfo(code).max - 1 if code[0] != "f" else -0.3
        add(group, code, CELLS.astype(code), fill_value=fill)
        big = (
            {"serializer": codecs.BytesCodec(endian="big")}
            if group.metadata.zarr_format == 3
            else {}
        )
        add(group, f"big_{code}", CELLS.astype(">" + code), fill_value=1, **big)
    for fill in [np.nan, np.inf, -np.inf]:
        add(group, f"fill_{fill}", CELLS.astype("f4"), fill_value=fill)
    for unit in ["Y", "M", "W", "D", "h", "15m", "s", "ms", "us", "ns"]:
        add(group, f"time_{unit}", CELLS.astype(f"M8[{unit}]"))
    words = np.array(["", "a", "twelve bytes", "blåbær 🌊€" * 9, "Ā", "z"] * 5).reshape(5, 6)
    add(group, "utf32", words, fill_value="none, as yet")
    add(group, "bytes", np.char.encode(words), fill_value=b"none")
    add(group, "variable", words.astype(np.dtypes.StringDType()), fill_value="not written yet")
    add(group, "span", CELLS.astype("m8[s]"))
    add(group, "bool", CELLS % 3 == 0, fill_value=True)
    add(group, "scalar", np.array(2.5))
    add(group, "empty", np.zeros((0, 3)))
    group.create_group("a/b c").attrs.update(
        text="é", number=3, flag=True, list=[1, 2.5], words=["a", "b"], empty=[], none=None,
        nan=np.nan, infinite=[-np.inf], large=2**64 - 1, nested={"x": [1, "NaN", np.inf]},
    )  # fmt: skip
    add(group["a/b c"], "inner", CELLS)


def version2_codecs(group):
    n = numcodecs
    compressors = [n.Zlib(), n.GZip(), n.Zstd(), n.Zstd(checksum=True), n.LZ4(), n.BZ2(), n.Blosc()]
    compressors += [n.Blosc("zlib", shuffle=n.Blosc.BITSHUFFLE), None]
    for i, compressor in enumerate(compressors):
        add(group, f"compressor_{i}", CELLS, compressors=compressor)
        add(group, f"text_{i}", np.full(900, "long and dull" * 9, "T"), compressors=compressor)
    pipelines = [
        ("i4", [n.Delta("i4", astype="i2"), n.Shuffle(2)]),
        (">f4", [n.Delta(">f4")]),
        ("f4", [n.FixedScaleOffset(10, 7.3, "f4", astype=">i2"), n.Delta(">i2")]),
        ("f8", [n.Quantize(1, "f8", astype="f4")]),
        ("f8", [n.BitRound(5), n.AsType("f4", "f8")]),
        ("?", [n.PackBits()]),
        ("i2", [n.CRC32(), n.Adler32(), n.Fletcher32(), n.CRC32(location="end"), n.Zlib()]),
    ]
    for i, (dtype, filters) in enumerate(pipelines):
        add(group, f"filters_{i}", (CELLS // 2 / 3).astype(dtype), filters=filters, fill_value=0)
    add(group, "fortran", CELLS, order="F")
    add(group, "fortran_text", CELLS.astype("U5"), order="F")
    add(group, "nested", CELLS, chunk_key_encoding={"name": "v2", "separator": "/"})


def version3_codecs(group):
    crc, turn = codecs.Crc32cCodec(), codecs.TransposeCodec(order=(1, 2, 0))
    pipelines = [[codecs.GzipCodec(), crc], [crc, codecs.ZstdCodec()], [codecs.BloscCodec()], []]
    pipelines += [[borrowed.Shuffle(elementsize=4), borrowed.LZ4(), borrowed.Zlib()]]
    for i, compressors in enumerate(pipelines):
        add(group, f"compressors_{i}", CELLS, compressors=compressors)
    add(group, "transposed", CELLS, filters=[turn])
    add(group, "transposed_twice", CELLS, filters=[turn, codecs.TransposeCodec(order=(0, 2, 1))])
    add(group, "delta", CELLS, filters=[borrowed.Delta(dtype="i4")])
    scale = borrowed.FixedScaleOffset(offset=1, scale=3, dtype="f8", astype="i2")
    add(group, "scaled", CELLS / 7, filters=[scale])
    for name in ["default", "v2"]:
        for i, separator in enumerate("./"):
            add(
                group,
                f"keys_{name}_{i}",
                CELLS,
                chunk_key_encoding={"name": name, "separator": separator},
            )


def shards(group):
    crc, turn = codecs.Crc32cCodec(), codecs.TransposeCodec(order=(1, 2, 0))
    for place in ["start", "end"]:
        add(
            group,
            place,
            CELLS,
            (2, 2, 1),
            shards={"shape": (4, 6, 3), "index_location": place},
            fill_value=-7,
        )
    add(group, "text", CELLS.astype("T"), (2, 2, 1), shards=(4, 6, 3))
    add(group, "turned_inside", CELLS, (2, 2, 1), shards=(4, 6, 3), filters=[turn])
    index = [codecs.BytesCodec(endian="big")]
    sharding = codecs.ShardingCodec(chunk_shape=(2, 2, 2), index_codecs=index)
    add(
        group,
        "turned_outside",
        CELLS,
        (4, 6, 2),
        filters=[turn],
        serializer=sharding,
        compressors=None,
    )
    add(
        group, "whole", CELLS, (4, 6, 2), serializer=sharding, compressors=[codecs.GzipCodec(), crc]
    )


def large_chunks(group):
    """Chunks of many blocks, which a box may decode only in part."""
    for name, codec in {"zstd": codecs.ZstdCodec(), "blosc": codecs.BloscCodec()}.items():
        big = codecs.BytesCodec(endian="big")
        add(group, name, ramp((3, 600, 500)), (1, 600, 500), compressors=codec, serializer=big)


CASES = [(types, 2), (types, 3), (version2_codecs, 2), (version3_codecs, 3), (shards, 3)]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("stores")
    for fill, version in [*CASES, (large_chunks, 3)]:
        fill(zarr.open_group(root / f"{fill.__name__}{version}.zarr", zarr_format=version))
    return root


@pytest.mark.parametrize(("fill", "version"), [*CASES, (large_chunks, 3)])
def test_generated_stores_match_zarr_python(stores, fill, version):
    check_against_zarr(stores / f"{fill.__name__}{version}.zarr")


@pytest.mark.parametrize("store", sorted(SAMPLES.glob("zarr/*/*")), ids=lambda path: path.name)
def test_real_stores_match_zarr_python(store):
    check_against_zarr(store, [path.name for path in store.glob("*.json2.*")])


def ocean():
    cells = ramp((3, 4, 5), "f4")
    cells[1, 2] = np.nan
    dimensions = ("time", "lat", "lon")
    times = np.array(["2020-01-01", "2020-01-02T12", "2020-03-01"], "M8[ns]")
    dataset = xr.Dataset(
        {"sst": (dimensions, cells / 4), "ice": (dimensions, cells), "zero": ("lat", np.arange(4))},
        {"time": times, "lat": [30.0, 20, 10, 0], "lon": np.arange(5.0)},
        {"title": "Synthetic"},
    )
    dataset.sst.encoding = {
        "dtype": "i2",
        "scale_factor": 0.25,
        "_FillValue": -999,
        "chunks": (1, 2, 5),
    }
    dataset.ice.encoding = {"_FillValue": -9.5}
    return dataset


@pytest.mark.parametrize("consolidated", [False, True])
@pytest.mark.parametrize("version", [2, 3])
def test_rows_match_xarray(tmp_path, version, consolidated):
    ocean().to_zarr(tmp_path / "a.zarr", zarr_format=version, consolidated=consolidated)
    expected = ocean().to_dataframe(["time", "lat", "lon"]).reset_index()
    found = query(tmp_path, f"SELECT {', '.join(expected)} FROM read_zarr('a.zarr')")
    assert found["ice"].null_count == found["sst"].null_count == 5
    for name in expected:
        np.testing.assert_array_equal(found[name].to_numpy(), expected[name], name)
    marker = "zarr.json" if version == 3 else ".zgroup"
    for path in ["a.zarr/", f"a.zarr/{marker}", "*.zarr", "."]:
        sql = f"""SELECT count(*), min(".title") FROM read_zarr('{path}')"""
        assert rows(tmp_path, sql) == [(60, "Synthetic")]


def test_a_filter_skips_chunks(tmp_path):
    ocean().to_zarr(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/sst/c/0/0/0").write_bytes(b"damaged")
    sql = "SELECT count(sst) FROM read_zarr('a.zarr') WHERE lat "
    assert rows(tmp_path, sql + "< 15") == [(25,)]
    message = failure(tmp_path, sql + "> 15")
    assert "a.zarr" in message and "sst: chunk 0.0.0: zstd: damaged data" in message


@pytest.mark.parametrize("version", [2, 3])
def test_fill_value_is_missing_only_under_the_convention(tmp_path, version):
    for name, attributes in {"plain": {}, "marked": {"_ARRAY_DIMENSIONS": ["x"]}}.items():
        options = {
            "chunks": (1,),
            "fill_value": 7,
            "attributes": attributes,
            "zarr_format": version,
        }
        zarr.create_array(tmp_path / f"{name}.zarr", shape=(2,), dtype="i4", **options)[0] = 1
    assert rows(tmp_path, "SELECT * FROM read_zarr('plain.zarr')") == [(0, 1), (1, 7)]
    assert rows(tmp_path, "SELECT value FROM read_zarr('marked.zarr')") == [(1,), (None,)]


def test_a_store_that_netcdf_c_wrote(tmp_path):
    with netCDF4.Dataset(f"file://{tmp_path}/a.zarr#mode=nczarr,file", "w") as store:
        store.createDimension("x", 3)
        store.createDimension("letters", 2)
        store.createVariable("scalar", "f8")[...] = 2.5
        store.createVariable("shuffled", "i4", "x", zlib=True, shuffle=True)[:] = [1, 300, 4]
        store.createVariable("gappy", "f8", "x")[:2] = 7
        store.createVariable("name", "S1", ("x", "letters"))[:] = "a"
    found = rows(tmp_path, "SELECT scalar, shuffled, gappy, name FROM read_zarr('a.zarr')")
    assert found == [(2.5, 1, 7, "aa"), (2.5, 300, 7, "aa"), (2.5, 4, None, "aa")]


def test_not_a_time_is_null(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.array(["1969-07-20", "NaT"], "M8[D]"))
    assert rows(tmp_path, "SELECT value FROM read_zarr('a.zarr')") == [
        (datetime(1969, 7, 20),),
        (None,),
    ]


def test_bad_metadata_is_named(tmp_path):
    zarr.open_group(tmp_path / "a.zarr").create_array("x", data=np.arange(4))
    path = tmp_path / "a.zarr/x/zarr.json"
    sound = json.loads(path.read_text())
    grid = {"name": "regular", "configuration": {"chunk_shape": [1 << 40]}}
    cases = {
        "x/zarr.json: damaged JSON at line 1": '{"shape": [',
        "array x: its shape is not valid": json.dumps(sound | {"shape": [-1]}),
        "'complex64' is not supported": json.dumps(sound | {"data_type": "complex64"}),
        "'zfp' is not supported": json.dumps(sound | {"codecs": [{"name": "zfp"}]}),
        "larger than 4 GiB": json.dumps(sound | {"chunk_grid": grid}),
    }
    for cause, text in cases.items():
        path.write_text(text)
        message = failure(tmp_path, "SELECT x FROM read_zarr('a.zarr')")
        assert "a.zarr" in message and cause in message
        assert cause in failure(tmp_path, "SELECT * FROM read_zarr('a.zarr')")
    leaving = {"consolidated_metadata": {"metadata": {"../other": sound}}, "node_type": "group"}
    (tmp_path / "a.zarr/zarr.json").write_text(json.dumps(leaving))
    assert "../other: not a valid name" in failure(tmp_path, "FROM read_zarr('a.zarr')")


def test_seeded_damage_never_crashes(stores, tmp_path):
    rng, names = random.Random(1), []
    arrays = sorted(
        path.parent for name in ["zarr.json", ".zarray"] for path in stores.glob(f"*/*/{name}")
    )
    oddities = [0, -1, 3, 2**31, 2**63, 1e300, "", "x", None, [], {}, [0], [1, 1, 1], True]
    for array in [array for array in arrays if "large" not in array.parent.name] * 3:
        names.append(f"{len(names)}.zarr")
        copy = shutil.copytree(array, tmp_path / names[-1])
        victim = rng.choice(sorted(path for path in copy.rglob("*") if path.is_file()))
        if rng.random() < 0.5:
            victim.write_bytes(
                damaged(victim.read_bytes() + b"!" * (not any(victim.read_bytes())), rng)
            )
        elif victim := next(
            (copy / name for name in ["zarr.json", ".zarray"] if (copy / name).exists()), None
        ):
            parent = metadata = json.loads(victim.read_text())
            while True:
                key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
                if (
                    not isinstance(parent[key], dict | list)
                    or not parent[key]
                    or rng.random() < 0.2
                ):
                    break
                parent = parent[key]
            parent[key] = rng.choice(oddities)
            victim.write_text(json.dumps(metadata))
    errors = [
        error
        for dataset in dump("zarr", tmp_path, names, 400).values()
        for error in errors_of(dataset)
    ]
    assert len(errors) > len(names) / 4
    assert not [error for error in errors if "memory" in error or "differs" in error]


@needs_samples
def test_a_store_agrees_with_its_netcdf_source():
    sql = "SELECT count(pr), round(sum(pr)), round(sum(tas)), max(time) FROM "
    expected = rows(SAMPLES, sql + "read_netcdf('netcdf/stars/bcsd_obs_1999.nc')")
    for version in [2, 3]:
        assert rows(SAMPLES, sql + f"read_zarr('zarr/bcsd/bcsd_v{version}.zarr')") == expected
