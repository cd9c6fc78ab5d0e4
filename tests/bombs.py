"""Small files that expand without end, or whose headers claim huge sizes. Each function takes the
path to write."""

import json
import struct
import zlib

import h5py
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
from harness import run

MIB, GIB = 1 << 20, 1 << 30
ZEROS, NOISE = np.zeros(12345), np.random.default_rng(0).random(123456)
ODV_HEAD = b"Cruise\tStation\tType\tyyyy-mm-ddThh:mm:ss.sss\tLongitude\tLatitude\tv\n"
ODV_ROW = b"A\t1\tC\t2020-01-01\t4\t53\t7\n"


def packed(codec, head, unit, size=8 * GIB):
    """`head`, then `unit` over and over. Both codecs let frames follow one another."""
    piece = pa.compress(unit * (8 * MIB // len(unit)), codec, asbytes=True)
    return pa.compress(head, codec, asbytes=True) + piece * (size // (8 * MIB))


def deflated_zeros():
    """One zlib stream of 2 GiB. Its checksum is missing, but no reader should get that far."""
    packer = zlib.compressobj()
    first, piece = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + piece * 2047


def zstd_claim(size):
    """A frame that says how large it is, and holds one byte."""
    return b"\x28\xb5\x2f\xfd\xc0\x00" + struct.pack("<Q", size) + b"\x09\0\0x"


def text(head, unit, size=8 * GIB):
    def write(path):
        codec = "gzip" if path.suffix == ".gz" else "zstd"
        path.write_bytes(packed(codec, head, unit, size))

    return write


def content(data):
    return lambda path: path.write_bytes(data)


def odv_noise(path):
    """2.5 GiB, whose repeats lie too far apart for LZ4."""
    rows = b"".join(
        ODV_ROW.replace(b"A", part.tobytes().hex().encode()) for part in np.split(NOISE[:8192], 16)
    )
    path.write_bytes(packed("zstd", ODV_HEAD, rows, 5 * GIB // 2))


def zarr(chunk=None, **changes):
    """An array of format 2, with at most its first chunk written."""

    def write(path):
        array = {"zarr_format": 2, "shape": [1000], "chunks": [1000], "dtype": "<f8", "order": "C"}
        array |= {"compressor": None, "filters": None, "fill_value": 7} | changes
        path.mkdir()
        (path / ".zarray").write_text(json.dumps(array))
        if chunk:
            (path / ".".join("0" * len(array["shape"]))).write_bytes(chunk())

    return write


def zarr_shard(path):
    inner = {"chunk_shape": [1], "codecs": [{"name": "bytes"}], "index_codecs": [{"name": "bytes"}]}
    array = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [1 << 40],
        "data_type": "uint8",
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1 << 40]}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }
    path.mkdir()
    (path / "zarr.json").write_text(json.dumps(array))


def zarr_groups(path):
    for depth in range(40):
        folder = path.joinpath(*"g" * depth)
        folder.mkdir()
        (folder / ".zgroup").write_text('{"zarr_format": 2}')


def zarr_nodes(path):
    path.mkdir()
    nodes = {f"g{i}/.zgroup": {} for i in range(100_001)}
    (path / ".zmetadata").write_text(json.dumps({"metadata": nodes}))


def sparse(head, size, name=None):
    def write(path):
        if name:
            path.mkdir()
        with (path / name if name else path).open("wb") as file:
            file.write(head)
            file.truncate(size)

    return write


def hdf5(chunk=None, attributes=(), **layout):
    def write(path):
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("v", **{"dtype": "f8"} | layout)
            dataset.attrs.update(attributes)
            if chunk:
                dataset.id.write_direct_chunk((0,) * dataset.ndim, chunk())

    return write


def hdf5_nested(path):
    dtype = np.dtype("i1")
    for _ in range(40):
        dtype = np.dtype([("a", dtype)])
    hdf5(shape=(1,), dtype=dtype)(path)


def hdf5_groups(name, depth):
    def write(path):
        with h5py.File(path, "w") as file:
            file["v"] = [1]
            file.create_group("/".join([name] * depth))

    return write


def hdf5_filters(path):
    """A pipeline's first byte is its version, and the second its length."""
    hdf5(shape=(9,), shuffle=True)(path)
    data = path.read_bytes()
    at = data.index(b"shuffle") - 16
    assert data[at : at + 2] == b"\1\1"
    path.write_bytes(data[: at + 1] + b"\x21" + data[at + 2 :])


def netcdf(dtype, **lengths):
    def write(path):
        with netCDF4.Dataset(path, "w") as file:
            file.createVariable(
                "v", dtype, [file.createDimension(*pair) for pair in lengths.items()]
            )

    return write


def netcdf_axes(path, count=17):
    with netCDF4.Dataset(path, "w") as file:
        axes = [file.createDimension(f"d{i}", 1) for i in range(count)]
        for i in range(0, count, 16):
            file.createVariable(f"v{i}", "i1", axes[i : i + 16])


def ragged(*lengths):
    """Each dimension holds the samples of the one before."""

    def write(path):
        with netCDF4.Dataset(path, "w") as file:
            *outer, last = (file.createDimension(f"d{i}", size) for i, size in enumerate(lengths))
            for level, dimension in enumerate(outer):
                counts = file.createVariable(f"n{level}", "i8", [dimension])
                counts.sample_dimension, counts[:] = f"d{level + 1}", 1
            file.createVariable("v", "i1", [last])

    return write


def hdf5_links(path):
    with h5py.File(path, "w") as file:
        file["v"] = [1]
        for i in range(MIB):
            file.id.links.create_soft(b"%07d" % i, b"/v")


def hdf5_repeats(path):
    hdf5(shape=(1,), attributes={"a": np.zeros(7000)})(path)
    with h5py.File(path, "a") as file:
        file.update({f"v{i}": file["v"] for i in range(2000)})


def classic(*words):
    """A header from numbers and names."""
    parts = (struct.pack(">I", w) if isinstance(w, int) else w.ljust(4, b"\0") for w in words)
    return content(b"CDF\1" + b"".join(parts) + bytes(64))


def tiff(chunk=lambda: bytes(16), **changes):
    """One strip, or with `tile` one tile."""

    def write(path):
        given = {"width": 4, "height": 4, "bands": 1, "codec": 1, "tile": None} | changes
        cells = chunk()
        tags = {256: given["width"], 257: given["height"], 258: 8, 259: given["codec"], 262: 1}
        tags[277] = given["bands"]
        if tile := given["tile"]:
            tags |= {322: tile, 323: tile, 324: 8, 325: len(cells)}
        else:
            tags |= {273: 8, 279: len(cells)}
        entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in sorted(tags.items())]
        start = struct.pack("<2sHI", b"II", 42, 8 + len(cells))
        path.write_bytes(
            start + cells + struct.pack("<H", len(tags)) + b"".join(entries) + bytes(4)
        )

    return write


def tiff_items(path):
    layout = {"width": 1, "height": 1, "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", transform=rasterio.Affine.scale(2), **layout) as file:
        file.update_tags(**{f"k{i}": "a" for i in range(4300)})


def arrow(claims, codec="zstd", values=ZEROS):
    """One batch, in which each number of `claims` is replaced."""

    def write(path):
        table, sink = pa.table({"v": values}), pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with pa.ipc.new_file(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        content = sink.getvalue().to_pybytes()
        for true, claimed in claims.items():
            assert struct.pack("<q", true) in content
            content = content.replace(struct.pack("<q", true), struct.pack("<q", claimed))
        path.write_bytes(content)

    return write


def nested(depth):
    kind = pa.int8()
    for _ in range(depth):
        kind = pa.struct({"a": kind})
    return pa.schema({"v": kind})


def arrow_nested(path):
    pa.ipc.new_file(path, nested(70)).close()


def arrow_items(path):
    """Items that have no type take no bytes."""
    items = pa.Array.from_buffers(pa.null(), GIB, [None])
    table = pa.table({"v": pa.ListArray.from_arrays([0, GIB], items)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def atlas_footer(size):
    def write(path):
        path.mkdir()
        footer = zstd_claim(size)
        end = struct.pack("<QI4s", len(footer), 8, b"ATLS")
        (path / "data.atlas").write_bytes(b"ATLS\x08\0\0\0" + footer + end)

    return write


def bundle(change):
    """A store of 12,345 numbers as Pharos writes it, whose bytes are then changed."""

    def write(path):
        sql = f"COPY (SELECT 7::DOUBLE AS v FROM range(12345)) TO '{path}'"
        assert not run("query", sql).returncode
        file = path / "data.atlas" if path.is_dir() else path
        file.write_bytes(change(file.read_bytes()))

    return write


def bundle_axes(path):
    """Without its mark it is read as another program's."""
    netcdf_axes(path.with_name("a.nc"), 4097)
    assert not run("convert", "--datasets", path.parent, "--to", "bbf", "a.nc", path.name).stderr
    path.write_bytes(path.read_bytes().replace(b"PHAROS", b"......"))


def claim_in_ledger(data):
    """Its size lies just before the footer of the array's file."""
    end = data.rindex(b"ARRF") - 8
    at = end - struct.unpack_from("<Q", data, end)[0] - 8
    return data[:at] + struct.pack("<I", 4 * GIB - 1) + data[at + 4 :]


def claim_in_block(size):
    """Without its mark it is read as another program's, by its table of blocks."""
    true, claimed = (struct.pack("<QB", plain, 1) for plain in (12345 * 8, size))  # it has a codec
    return lambda data: data.replace(b"PHAROS", b"......").replace(true, claimed)


def claim_in_group(size):
    """The footer is wrapped as a group is, in a record of 64 bytes."""
    return lambda data: data[:-36] + struct.pack("<Q", size) + data[-28:]


def parquet_nested(path, depth=300):
    pq.write_table(nested(depth).empty_table(), path, store_schema=False)


def parquet_repeats(path):
    """2 GB of text in 20 kB."""
    words = pa.DictionaryArray.from_arrays(np.zeros(20000, np.int32), ["x" * 100000])
    pq.write_table(pa.table({"v": words}), path, compression="zstd", store_schema=False)


def parquet_page(path):
    """The page's header claims 1 GiB when decompressed. It takes the room from the page's end."""
    layout = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"v": np.zeros(12345)}), path, **layout)
    content = path.read_bytes()
    end = 4 + pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    assert content[4:7] == b"\x15\x00\x15" and content[10] == 0x15
    page = b"\xfe\xff\xff\xff\x07\x15" + bytes([content[11] - 4]) + content[12 : end - 2]
    path.write_bytes(content[:7] + page + content[end:])


def parquet_metadata(path):
    sparse(b"PAR1", 2 * GIB)(path)
    with path.open("ab") as file:
        file.write(struct.pack("<I", GIB + 1) + b"PAR1")


def parquet_footer(path):
    path.write_bytes(b"PAR1" + bytes(100) + struct.pack("<I", 4 * GIB - 1) + b"PAR1")
