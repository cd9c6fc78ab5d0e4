"""Writers of HDF5 files, one for each family of features. Each fills an open h5py file."""

import ctypes
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
from h5py import h5d, h5f, h5p, h5s, h5t

# Displaces netCDF-C's Blosc filter, which crashes libhdf5 on a chunk that does not shrink.
hdf5plugin.register()

# For the settings that h5py does not wrap.
LIBHDF5 = ctypes.CDLL(Path(sys.prefix) / "lib" / "libhdf5.so")


def configure(function, properties, *arguments):
    assert getattr(LIBHDF5, function)(ctypes.c_int64(properties.id), *arguments) >= 0


def ramp(shape, dtype="i4"):
    """Cells that compress, yet differ from their neighbours."""
    count = int(np.prod(shape))
    noise = np.random.default_rng(count).integers(0, 4, count)
    return (np.arange(count) // 3 % 1000 - 300 + noise).astype(dtype).reshape(shape)


def create(file, name, cells, properties, stored_type=None):
    stored_type = stored_type or h5t.py_create(cells.dtype)
    space = h5s.create_simple(cells.shape)
    dataset = h5d.create(file.id, name.encode(), stored_type, space, dcpl=properties)
    dataset.write(h5s.ALL, h5s.ALL, cells)


def chunked(*shape):
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk(shape)
    return properties


def types(file):
    for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]:
        for order in "<>":
            file[order + code] = file.attrs[order + code] = ramp((3, 5), order + code)
    file["every_half"] = np.arange(1 << 16, dtype="u2").view("f2")
    file["long_double"] = np.array([0, -1.5, np.pi, np.inf, np.nan, 1e-300], np.longdouble)
    file["scalar"] = 2.5
    file["empty"] = np.zeros((0, 3))
    file["complex"] = ramp((4,), "f4") * np.complex64(1 + 2j)
    words = ["", "a ", "twelve bytes", "thirteen byte", "blåbær 🌊" * 40]
    file["fixed"] = file.attrs["fixed"] = np.array([word.encode() for word in words])
    file["variable"] = file.attrs["variable"] = np.array(words, h5py.string_dtype())
    file.create_dataset("many", data=[f"word {i}" * 3 for i in range(3000)], chunks=(700,))
    file.create_dataset("unset", (3,), h5py.string_dtype(), chunks=(2,), fillvalue="none yet")
    file["enum"] = np.array([1, 7], h5py.enum_dtype({"one": 1, "seven": 7}, "i2"))
    file["opaque"] = np.void(b"\0\1\2\0")
    file["named_type"] = np.dtype(">i2")
    file.create_dataset("of_named_type", data=[1, 2], dtype=file["named_type"])
    file.attrs.create("of_named_type", [3, 4], dtype=file["named_type"])
    file.create_dataset("sequences", (2,), h5py.vlen_dtype("i4"))
    file["references"] = np.array([file.ref], h5py.ref_dtype)


def compounds(file):
    inner = np.dtype([("x", ">f4"), ("pair", "i2", (2,))])
    members = [("id", "u1"), ("grid", "f8", (2, 3)), ("inner", inner), ("inners", inner, (4,))]
    cells = np.zeros((6, 5), [*members, ("name", "S20"), ("note", h5py.string_dtype())])
    for leaf in [cells["id"], cells["grid"], cells["inner"]["x"], cells["inners"]["pair"]]:
        leaf[...] = ramp(leaf.shape)
    cells["name"] = ramp(cells.shape).astype("S20")
    cells["note"] = ramp(cells.shape).astype(str).astype(object) * 9
    file["contiguous"] = cells
    file.create_dataset("chunked", data=cells, chunks=(4, 2), compression="gzip")
    file.create_dataset(
        "shuffled", data=(ramp((700,)) / 7).astype("S21"), chunks=(300,), shuffle=True
    )
    file.attrs["compound"] = cells["inners"][0, 0]
    file.create_dataset("of_arrays", (3,), np.dtype(("i4", (2, 2))))[...] = ramp((3, 2, 2))


def layouts(file):
    cells = ramp((9, 7, 5))
    compact, early, edges = h5p.create(h5p.DATASET_CREATE), chunked(4, 3, 2), chunked(4, 3, 2)
    compact.set_layout(h5d.COMPACT)
    early.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    edges.set_deflate(1)
    create(file, "compact", cells, compact)
    create(file, "implicit_index", cells, early)
    if file.libver[0] != "earliest":
        configure("H5Pset_chunk_opts", edges, 2)
        create(file, "unfiltered_edges", cells, edges)
    file.create_dataset("many_chunks", data=cells, chunks=(1, 1, 2))
    file.create_dataset("unwritten", (4, 3), "f4", fillvalue=1.5)
    limits = [None, (20, 9, 5), (None, 7, 5), (9, None, 8), (None, 7, None)]
    for compression in [None, "gzip"]:
        file.create_dataset(
            f"single_{compression}", data=cells, chunks=cells.shape, compression=compression
        )
        for i, limit in enumerate(limits):
            options = {"chunks": (2, 3, 2), "maxshape": limit, "compression": compression}
            file.create_dataset(f"full_{i}_{compression}", data=cells, **options)
            sparse = file.create_dataset(
                f"sparse_{i}_{compression}", cells.shape, "i4", fillvalue=-7, **options
            )
            sparse[3:5, 2:] = cells[3:5, 2:]


def long_indexes(file):
    """Enough chunks for deep trees, super blocks and pages, some of them unwritten."""
    file["wide"] = ramp((3, 300, 2000))
    for name, limit in {"fixed": None, "extensible": (None, 2), "tree": (None, None)}.items():
        dataset = file.create_dataset(name, (140_000, 2), "i4", chunks=(1, 2), maxshape=limit)
        for start, count in [(0, 9000), (70_000, 10), (133_000, 1500), (139_990, 10)]:
            dataset[start : start + count] = ramp((count, 2))


def filters(file):
    pipelines = {
        "deflate": {"compression": "gzip"},
        "shuffle": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "fletcher32": {"fletcher32": True},
        "szip": {"compression": "szip"},
        "lzf": {"compression": "lzf"},
        "zstd": hdf5plugin.Zstd(),
        "blosc": hdf5plugin.Blosc("lz4", shuffle=hdf5plugin.Blosc.SHUFFLE),
        "blosc_bits": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
        "bzip2": hdf5plugin.BZip2(),
        "lz4": hdf5plugin.LZ4(nbytes=100),
        **{
            f"bitshuffle_{then}": hdf5plugin.Bitshuffle(cname=then)
            for then in ["none", "lz4", "zstd"]
        },
    }
    for name, options in pipelines.items():
        for dtype in ["u1", ">i2", "f4", "f8"]:
            file.create_dataset(
                f"{name}_{dtype}", data=ramp((20, 15), dtype), chunks=(13, 9), **options
            )
    for dtype, digits in [
        ("i1", 0),
        (">i2", 0),
        ("i4", 11),
        ("u8", 0),
        ("i4", 32),
        ("f4", 2),
        (">f8", 3),
    ]:
        cells = ramp((20, 15), dtype)
        cells = (cells / 7).astype(dtype) if cells.dtype.kind == "f" else cells
        options = {"chunks": (13, 9), "scaleoffset": digits, "compression": "gzip", "fillvalue": 5}
        file.create_dataset(f"scale_offset_{dtype}_{digits}", data=cells, **options)
    for name, narrow in {"le": h5t.STD_I32LE.copy(), "be": h5t.STD_I32BE.copy()}.items():
        narrow.set_precision(13)
        narrow.set_offset(6)
        properties = chunked(13, 9)
        configure("H5Pset_nbit", properties)
        create(file, f"nbit_{name}", ramp((20, 15)), properties, narrow)
    masked = file.create_dataset(
        "masked", data=ramp((8,)), chunks=(4,), compression="gzip", shuffle=True
    )
    masked.id.write_direct_chunk((4,), ramp((4,)).tobytes(), filter_mask=3)


def large_chunks(file):
    """Chunks of many blocks, which a box may decode only in part."""
    for name, options in {
        "plain": {},
        "zstd": hdf5plugin.Zstd(),
        "blosc": hdf5plugin.Blosc(),
    }.items():
        file.create_dataset(name, data=ramp((2, 600, 500)), chunks=(1, 600, 500), **options)


def groups(file):
    for ordered in [False, True]:
        group = file.create_group(f"ordered_{ordered}/ïnner", track_order=ordered)
        for i in range(20):
            group[f"variable {i}"] = group.attrs[f"attribute {i}"] = ramp((i,))
    file["hard"] = group["variable 3"]
    file["soft"] = h5py.SoftLink("/alias/./variable 4")
    file["alias"] = h5py.SoftLink("ordered_True/ïnner")
    file["loop"] = h5py.SoftLink("loop")
    file["elsewhere"] = h5py.ExternalLink("other.h5", "x")
    group["root"] = file
    file.attrs["nothing"] = h5py.Empty("f4")


def crowded(file):
    """Heaps with indirect blocks and huge objects, under trees of several levels."""
    group = file.create_group("group", track_order=True)
    group["first"] = 1
    for i in range(1500):
        group[f"link {i}" + "." * 400] = group["first"]
        group.attrs[f"attribute {i}"] = ramp((100,))
    packed = h5p.create(h5p.GROUP_CREATE)
    packed.set_link_creation_order(h5p.CRT_ORDER_TRACKED)
    configure("H5Pset_deflate", packed, 6)
    for count in [10, 200]:
        links = h5py.Group(h5py.h5g.create(file.id, b"packed %d" % count, gcpl=packed))
        links.update({f"link {i}": group["first"] for i in range(count)})
    for i in range(3):
        group.attrs[f"huge {i}"] = ramp((20_000 + i,))


def write(path, fill, libver="latest", sizes=(8, 8), user_block=0, shares_messages=False):
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_sizes(*sizes)
    creation.set_userblock(user_block)
    if shares_messages:
        configure("H5Pset_shared_mesg_nindexes", creation, 1)
        configure("H5Pset_shared_mesg_index", creation, 0, 0x182A, 1)  # every kind, however small
    access.set_libver_bounds(getattr(h5f, f"LIBVER_{libver.upper()}"), h5f.LIBVER_LATEST)
    with h5py.File(h5f.create(bytes(path), fcpl=creation, fapl=access)) as file:
        fill(file)
