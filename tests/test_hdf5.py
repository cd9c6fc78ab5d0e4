"""The HDF5 reader against h5py and netCDF-C, on generated, real and damaged files."""

import random
import struct

import h5py
import hdf5_files
import hdf5plugin
import netCDF4
import numpy as np
import pytest
from harness import SAMPLES, failure, needs_samples, rows
from stored_arrays import assert_same_cells, damaged, dump, errors_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

HIDDEN = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}
HIDDEN |= {"_NCProperties", "_nc3_strict", "_Netcdf4Coordinates", "_Netcdf4Dimid"}


def members(name, cells, dtype):
    """Each leaf of a compound, or the cells themselves. None stands for an unsupported type."""
    dtype = dtype.base
    if dtype.kind == "c":
        return {f"{name}/r": cells.real, f"{name}/i": cells.imag}
    if dtype.names:
        parts = (members(f"{name}/{part}", cells[part], dtype[part]) for part in dtype.names)
        return {path: leaf for part in parts for path, leaf in part.items()}
    if dtype.kind == "O" and not h5py.check_string_dtype(dtype):
        return {name: None}
    if h5py.check_opaque_dtype(dtype):
        return {name: np.asarray(cells).view(f"V{dtype.itemsize}")}
    return {name: np.asarray(cells, object if dtype.kind == "O" else None)}


def check_attributes(found, item):
    expected = {}
    for name in set(item.attrs) - HIDDEN:
        value, dtype = item.attrs[name], item.attrs.get_id(name).dtype
        if isinstance(value, h5py.Empty):
            value = np.array([b""] if dtype.kind == "S" else [], dtype)
        expected |= members(name, value, dtype)
    expected = {name: cells for name, cells in expected.items() if cells is not None}
    assert found.keys() - HIDDEN == expected.keys(), item.name
    for name, cells in expected.items():
        assert_same_cells(found[name], cells.ravel(), f"{item.name}: {name}")


def check_group(found, group, entered, seen):
    entered.add(group.id)
    check_attributes(found["groups"][group.name[1:]], group)
    for name in group:
        path, link = f"{group.name}/{name}".lstrip("/"), group.get(name, getlink=True)
        if path in found["variables"] and "link" in found["variables"][path].get("error", ""):
            assert not isinstance(link, h5py.HardLink)
            seen.add(path)
        elif isinstance(item := group[name], h5py.Group) and path in found["groups"]:
            check_group(found, item, entered, seen)
        elif isinstance(item, h5py.Dataset):
            leaves = {path: None} if item.shape is None else members(path, item[...], item.dtype)
            for leaf, cells in leaves.items():
                variable = found["variables"][leaf]
                if leaf == next(iter(leaves)):
                    check_attributes(variable["attributes"], item)
                assert ("error" in variable) == (cells is None), (leaf, variable.get("error"))
                if cells is not None:
                    assert_same_cells(variable["cells"], cells, leaf)
            seen.update(leaves)


def check_against_h5py(path):
    found = dump("hdf5", path.parent, [path.name])[path.name]
    assert "error" not in found, found["error"]
    entered, seen = set(), set()
    with h5py.File(path) as file:
        check_group(found, file, entered, seen)
        every = {file.id}
        file.visititems(
            lambda _, item: every.add(item.id) if isinstance(item, h5py.Group) else None
        )
        assert entered == every
    assert seen == found["variables"].keys()


SMALL = [hdf5_files.types, hdf5_files.compounds, hdf5_files.layouts, hdf5_files.groups]
STYLES = {
    "earliest": {"libver": "earliest"},
    "v18": {"libver": "v18", "user_block": 1024},
    "latest": {},
    "short addresses": {"libver": "earliest", "sizes": (4, 4)},
    "shared messages": {"shares_messages": True},
}
CASES = [(fill, style) for fill in SMALL for style in STYLES]
CASES += [
    (fill, style)
    for fill in [hdf5_files.filters, hdf5_files.crowded]
    for style in ["earliest", "latest"]
]
CASES += [(hdf5_files.large_chunks, "latest"), (hdf5_files.long_indexes, "latest")]


@pytest.mark.parametrize(("fill", "style"), CASES)
def test_generated_files_match_h5py(tmp_path, fill, style):
    hdf5_files.write(tmp_path / "file.h5", fill, **STYLES[style])
    check_against_h5py(tmp_path / "file.h5")


# h5py refuses the first for its open-for-write flag, and the second for its short cells.
BEYOND_H5PY = ["test_byteshuffle_compressed_datasets_latest.hdf5", "var-length-strings-reused.hdf5"]


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("hdf5/*/*")), ids=lambda path: path.name)
def test_real_files_match_h5py(path):
    if path.name in BEYOND_H5PY:
        assert not errors_of(dump("hdf5", path.parent, [path.name])[path.name])
    else:
        check_against_h5py(path)


def check_netcdf_group(found, group):
    prefix = f"{group.path}/".lstrip("/")
    assert {name.split("/")[0] for name in found["groups"][prefix[:-1]]} <= set(group.ncattrs())
    for name, variable in group.variables.items():
        if (
            isinstance(variable.datatype, netCDF4.CompoundType | netCDF4.VLType)
            and variable.dtype is not str
        ):
            continue
        ours = found["variables"][prefix + name]
        axes = [f"{axis.group().path}/{axis.name}".lstrip("/") for axis in variable.get_dims()]
        assert ours["dimensions"] == axes, name
        assert ours["attributes"].keys() == set(variable.ncattrs()), name
        assert ours["has_default_fill"]
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        assert_same_cells(
            ours["cells"],
            np.asarray(variable[...], object if variable.dtype is str else None),
            name,
        )
    for inner in group.groups.values():
        check_netcdf_group(found, inner)


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"time": None, "x": 3, "y": 4, "letters": 5, "station": 2}.items():
            file.createDimension(name, length)
        file.createVariable("x", "f4", "x")[:] = [1, 2, 3]
        file.createVariable("y", "i4", "x")[:] = [4, 5, 6]  # no coordinate, despite its name
        file.createVariable("station", "S1", ("station", "letters"))[0, :2] = [b"a", b"b"]
        file.createVariable("time", "f8", "time")[:2] = [1, 2]
        file.createVariable("longest", "i2", ("time", "y"), zlib=True)[:7] = 9
        file.createVariable("short", ">f4", ("time", "x"), fill_value=-1, endian="big")[:3] = 8
        file.createVariable("not_filled", "i4", "time", fill_value=False)[:1] = 7
        file.createVariable("words", str, "time")[0] = "a word of some length"
        inner = file.createGroup("a/b")
        inner.createDimension("x", 2)
        inner.createVariable("mixed", "u1", ("x", "y"))[:] = 3
        inner["mixed"].setncatts({f"note{i}": "text" * i for i in range(12)})


def test_netcdf4_looks_as_netcdf_c_shows_it(tmp_path):
    write_netcdf(tmp_path / "file.nc")
    found = dump("hdf5", tmp_path, ["file.nc"])["file.nc"]
    assert len(found["variables"]) == 9
    assert found["variables"]["station"]["cells"].dtype == "S1"
    with netCDF4.Dataset(tmp_path / "file.nc") as file:
        check_netcdf_group(found, file)


@pytest.mark.parametrize(
    "columns", ["v3, v5", "v3, name", "y, time", "late", "span", "short", "absent"]
)
def test_a_collection_opened_in_part_gives_each_file_s_own_rows(tmp_path, columns):
    """Past a few dozen files, most are opened only for the variables that a query names."""
    for number in range(30):
        with netCDF4.Dataset(tmp_path / f"{number:02}.nc", "w") as file:
            file.createDimension("time", None if columns == "short" else 2 + number % 3)
            file.createDimension("y", 2)
            file.createDimension("letters", 3)
            file.createVariable("time", "f8", "time")[:2] = [number, number + 0.5]
            file.createVariable("y", "i4", "time")[:2] = number
            file.createVariable("name", "S1", ("y", "letters"))[:] = chr(65 + number)
            file.createVariable("short", "i4", ("time", "y"))[:1] = number
            for i in range(14):
                file.createVariable(f"v{i}", "i2", ("time", "y"), zlib=True)[: 2 + number % 3] = i
            file["v3"].setncatts({"scale_factor": number + 1.0, **dict.fromkeys("abcdefghij", 1)})
            file.createVariable("span", "f8", ("time", "y"))[:2] = number
            file["time"].setncatts({"units": "days since 2000-01-01"})
            file["time"].setncatts({"bounds": "span"} if columns == "span" else {})
            if number > 20:
                file.createVariable("late", "i4", "y")[:] = number
            if number % 7 == 3:
                file.renameVariable("v5", "V5")
            if number == 1:
                file.createVariable("absent", "i4", "y")[:] = 5
    sql = f"SELECT {columns} FROM read_netcdf('*.nc')"
    assert rows(tmp_path, sql) == rows(tmp_path, sql, BEACON_NETCDF_USE_RUST_READER="false")


def test_unnamed_axes_align_by_length(tmp_path):
    with h5py.File(tmp_path / "file.h5", "w") as file:
        file["a/square"], file["b/line"], file["scaled"] = np.eye(3), [1, 2, 3], [4, 5, 6]
        file.create_dataset("growing", data=[7, 8, 9], maxshape=(None,))
        file["depth"] = [10, 20, 30]
        file["depth"].make_scale()
        file["scaled"].dims[0].attach_scale(file["depth"])
    variables = dump("hdf5", tmp_path, ["file.h5"])["file.h5"]["variables"]
    assert {name: variable["dimensions"] for name, variable in variables.items()} == {
        "depth": ["depth"],
        "scaled": ["depth"],
        "growing": ["phony_dim_1"],
        "a/square": ["phony_len_3", "phony_dim_3"],
        "b/line": ["phony_len_3"],
    }
    assert not any(variable["has_default_fill"] for variable in variables.values())


@pytest.mark.parametrize("built_in", ["true", "false"])
def test_sql_names_groups_and_members(tmp_path, built_in):
    with h5py.File(tmp_path / "file.h5", "w") as file:
        file["run/table"] = np.array([(1, 2.5), (3, 4.5)], [("id", "i4"), ("value", "f8")])
        file["run/qc/flag"] = np.array([7, 8], "i2")
        file["run"].attrs["ship"] = "Synthetic"
    sql = """SELECT "run/table/id", "run/table/value", "run/.ship" FROM read_hdf5('file.h5')"""
    setting = {"BEACON_HDF5_USE_RUST_READER": built_in}
    assert rows(tmp_path, sql, **setting) == [(1, 2.5, "Synthetic"), (3, 4.5, "Synthetic")]
    sql = "SELECT flag FROM read_hdf5('*.h5', group := 'run/qc')"
    assert rows(tmp_path, sql, **setting) == [(7,), (8,)]


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_netcdf_c_is_never_led_to_another_file(tmp_path, version):
    root, other, raw = tmp_path / "root", str(tmp_path / "other.h5"), tmp_path / "other.bin"
    root.mkdir()
    with h5py.File(other, "w") as file:
        file["x"] = np.arange(4.0)
    raw.write_bytes(np.arange(4.0).tobytes())
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource(other, "x", (4,))
    ways = {
        "a link to another file": lambda group: group.update(x=h5py.ExternalLink(other, "x")),
        "cells in external files": lambda group: group.create_dataset(
            "x", (4,), "f8", external=[(raw, 0, 32)]
        ),
        "a virtual dataset": lambda group: group.create_virtual_dataset("x", layout),
    }
    for cause, add in ways.items():
        with h5py.File(root / "file.h5", "w", libver=version) as file:
            group = file.create_group("a/b")
            group.update({f"plain{i}": np.zeros(4) for i in range(20)})
            add(group)
        for reader in "read_hdf5", "read_netcdf":
            sql = f"""SELECT "a/b/x" FROM {reader}('file.h5', use_rust_reader := false)"""
            assert f"file.h5: it has {cause}" in failure(root, sql)


def test_an_unsupported_variable_fails_only_the_query_that_names_it(tmp_path):
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource("other.h5", "x", (4,))
    with h5py.File(tmp_path / "file.h5", "w") as file:
        file["plain"] = np.arange(4.0)
        file.create_dataset("zfp", data=np.arange(4.0), **hdf5plugin.Zfp())
        file.create_dataset("sequences", (4,), h5py.vlen_dtype("i4"))
        file.create_dataset("outside", (4,), "f8", external=[("/etc/passwd", 0, 32)])
        file.create_virtual_dataset("virtual", layout)
    assert rows(tmp_path, "SELECT sum(plain) FROM read_hdf5('file.h5')") == [(6,)]
    causes = {
        "zfp": "filter 32013",
        "sequences": "variable-length",
        "outside": "external files",
        "virtual": "virtual datasets",
    }
    for name, cause in causes.items():
        assert cause in failure(tmp_path, f"SELECT \"{name}\" FROM read_hdf5('file.h5')")


def test_damage_is_named(tmp_path):
    with h5py.File(tmp_path / "sound.h5", "w", libver="latest") as file:
        cells = file.create_dataset(
            "x", data=hdf5_files.ramp((99,)), chunks=(50,), compression="gzip"
        )
        cells.attrs["units"] = np.bytes_("metres")
        chunk = cells.id.get_chunk_info(1).byte_offset
    sound = (tmp_path / "sound.h5").read_bytes()
    cases = {
        "it is empty": b"",
        "not an HDF5 file": b"CDF\1" + sound[4:],
        "truncated": sound[:-1],
        "x: chunk 1: deflate: damaged data": sound[: chunk + 9] + b"\xff" + sound[chunk + 10 :],
        "damaged object header: the checksum does not match": sound.replace(b"metres", b"litres"),
        "damaged chunk index": sound.replace(b"FADB\0\1", b"FADB\0\0"),
    }
    for cause, data in cases.items():
        (tmp_path / "bad.h5").write_bytes(data)
        message = failure(tmp_path, "SELECT sum(x) FROM read_hdf5('bad.h5')")
        assert "bad.h5" in message and cause in message


def test_a_header_that_continues_in_itself_is_refused(tmp_path):
    with h5py.File(tmp_path / "file.h5", "w", libver="earliest") as file:
        file["x"] = [1]
        messages = h5py.h5o.get_info(file["x"].id).addr + 16
    data = bytearray((tmp_path / "file.h5").read_bytes())
    struct.pack_into("<HHIQQ", data, messages, 0x10, 24, 0, messages, 32)
    (tmp_path / "file.h5").write_bytes(data)
    assert "damaged object header" in failure(tmp_path, "SELECT x FROM read_hdf5('file.h5')")


def test_a_vast_unwritten_variable_costs_nothing(tmp_path):
    with h5py.File(tmp_path / "file.h5", "w") as file:
        file.create_dataset("x", (1 << 40,), "i4", chunks=(1000,), fillvalue=3)[0] = 1
    assert rows(tmp_path, "SELECT x FROM read_hdf5('file.h5') LIMIT 2") == [(1,), (3,)]


@pytest.mark.parametrize("style", ["earliest", "latest", "shared messages"])
def test_seeded_damage_never_crashes(tmp_path, style):
    rng, names = random.Random(style), []
    for fill in [*SMALL, hdf5_files.filters, None]:
        if fill:
            hdf5_files.write(tmp_path / "sound", fill, **STYLES[style])
        else:
            write_netcdf(tmp_path / "sound")
        sound = (tmp_path / "sound").read_bytes()
        for _ in range(25):
            names.append(f"{len(names)}.h5")
            (tmp_path / names[-1]).write_bytes(damaged(sound, rng))
    found = dump("hdf5", tmp_path, names, most_cells=300).values()
    assert sum("error" in dataset for dataset in found) > len(names) / 10
    assert not [error for dataset in found for error in errors_of(dataset) if "memory" in error]


@needs_samples
def test_real_netcdf4_files_match_netcdf_c():
    paths = [path for path in SAMPLES.glob("netcdf/**/*.*") if h5py.is_hdf5(path)]
    assert paths
    for path in paths:
        found = dump("hdf5", path.parent, [path.name])[path.name]
        with netCDF4.Dataset(path) as file:
            check_netcdf_group(found, file)
