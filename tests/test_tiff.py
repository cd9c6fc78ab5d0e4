"""GeoTIFF against rasterio."""

import random
import re
import struct
import zlib

import numpy as np
import pyarrow.compute as pc
import pytest
import rasterio
from harness import SAMPLES, Server, failure, needs_samples, query, rows, run
from rasterio.transform import Affine

pytestmark = pytest.mark.filterwarnings("ignore:::rasterio", "ignore:Setting the shape")

NORTH_UP = Affine(0.25, 0, -20, 0, -0.5, 60)
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 16}


def pixels(dtype, bands=1, shape=(45, 70), bits=None):
    """Noise, beside runs that give LZW long strings."""
    generator = np.random.default_rng(1)
    if np.dtype(dtype).kind in "fc":
        data = generator.normal(size=(bands, *shape)).astype(dtype) * 100
    else:
        info = np.iinfo(dtype)
        top = 2**bits - 1 if bits else info.max
        data = generator.integers(info.min, top, (bands, *shape), dtype, endpoint=True)
    data[:, 5:20, 10:] = 1
    return data


def write(path, data, **options):
    bands, height, width = data.shape
    profile = {"driver": "GTiff", "crs": "EPSG:4326", "transform": NORTH_UP} | options
    with rasterio.open(
        path, "w", count=bands, height=height, width=width, dtype=data.dtype, **profile
    ) as file:
        file.write(data)
    return path


def check(table, path):
    """Holds the rows of one file to what rasterio reads, and returns them in its order."""
    with rasterio.open(path) as file:
        column, row = (
            np.array(~file.transform @ (table["x"].to_numpy(), table["y"].to_numpy())) - 0.5
        )
        order = np.argsort(row.round() * file.width + column.round())
        centres = np.indices(file.shape).reshape(2, -1)
        assert np.abs([row[order], column[order]] - centres).max() < 1e-6, path.name
        table = table.take(order)
        for band, data in enumerate(file.read(), 1):
            ours = table[f"band_{band}"]
            missing = np.isnan(data) | (data == file.nodata)
            assert np.array_equal(ours.is_null().to_numpy(), missing.ravel()), path.name
            assert np.array_equal(ours.drop_null().to_numpy(), data[~missing]), path.name
    return table


def check_folder(folder, bands):
    names = ", ".join(f"band_{band + 1}" for band in range(bands))
    table = query(folder, f"SELECT filename, x, y, {names} FROM read_tiff('.', filename := true)")
    paths = sorted(folder.iterdir())
    assert pc.unique(table["filename"]).to_pylist() == [path.name for path in paths]
    for path in paths:
        check(table.filter(pc.field("filename") == path.name), path)
    return table


@pytest.mark.parametrize(
    "dtype",
    [
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float32",
        "float64",
    ],
)
def test_layouts_codecs_and_predictors(tmp_path, dtype):
    choose = random.Random(dtype).choice
    for compress in ("none", "lzw", "deflate", "zstd", "lzma", "packbits"):
        predictors = (1, 2, 3) if dtype.startswith("float") else (1, 2)
        for predictor in (1,) if compress in ("none", "packbits") else predictors:
            for interleave in ("pixel", "band"):
                options = choose([TILED, {"blockysize": 7}]) | {
                    "endianness": choose(["little", "big"]),
                    "bigtiff": choose(["yes", "no"]),
                    "nodata": choose([None, 1]),
                }
                path = tmp_path / f"{compress}-{predictor}-{interleave}.tif"
                layout = {"compress": compress, "predictor": predictor, "interleave": interleave}
                write(path, pixels(dtype, 2), **layout, **options)
    assert check_folder(tmp_path, 2)["band_1"].type.to_pandas_dtype() == np.dtype(dtype)


def test_rarer_files(tmp_path):
    cases = {
        "one-bit": (pixels("uint8", bits=1), {"nbits": 1, "compress": "ccittfax4"}),
        "three-bits": (pixels("uint8", bits=3), {"nbits": 3, "compress": "lzw"}),
        "twelve-bits": (pixels("uint16", bits=12), {"nbits": 12, **TILED}),
        "twenty-bits": (pixels("uint32", bits=20), {"nbits": 20}),
        "half": (pixels("float16").astype("f4"), {"nbits": 16, "endianness": "big"}),
        "lerc": (pixels("float32"), {"compress": "lerc_zstd", **TILED}),
        "jpeg": (pixels("uint8"), {"compress": "jpeg", "blockysize": 16}),
        "ycbcr": (pixels("uint8", 3), {"compress": "jpeg", "photometric": "ycbcr", **TILED}),
        "webp": (pixels("uint8", 3), {"compress": "webp", **TILED}),
        "long-lzw": (pixels("uint8", 1, (300, 400), 2), {"compress": "lzw", "blockysize": 300}),
        "flat-lzw": (np.ones((1, 300, 400), "u1"), {"compress": "lzw", "blockysize": 300}),
        "one-strip": (pixels("int16", 1, (300, 400)), {"blockysize": 300}),
        "sparse": (np.tril(pixels("int16") | 1) - 9, {"nodata": -9, "sparse_ok": True, **TILED}),
        "sparse-zero": (np.tril(pixels("int16")), {"sparse_ok": True, **TILED}),
        "cog": (pixels("float32", 1, (300, 400)), {"driver": "COG", "blocksize": 128}),
        "south-up": (pixels("uint8"), {"transform": Affine(2, 0, 5, 0, 3, 7)}),
        "nowhere": (pixels("uint8"), {"transform": None, "crs": None}),
        "nan": (np.where(pixels("f4") > 0, np.nan, pixels("f4")), {"nodata": np.nan}),
    }
    for name, (data, options) in cases.items():
        write(tmp_path / f"{name}.tif", data, **options)
    check_folder(tmp_path, 3)


def test_rotation_and_pixel_is_point(tmp_path):
    path = write(tmp_path / "a.tif", pixels("uint8"), transform=Affine(2, 1, 100, -0.5, -3, 200))
    with rasterio.open(path, "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    check(query(tmp_path, "SELECT * FROM read_tiff('a.tif')"), path)
    assert rows(tmp_path, "SELECT x, y FROM read_tiff('a.tif') WHERE row = 1 AND col = 2") == [
        (106.5, 194.25)
    ]


def test_attributes_and_mask(tmp_path):
    data = pixels("int16", 2)
    path = write(tmp_path / "a.tif", data, nodata=-9999, crs="EPSG:32631", compress="deflate")
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = (0.01, 1), (273.15, 0)
        file.units, file.descriptions = ("K", "m"), ("Température <3 & more", "depth")
        file.update_tags(source="model")
        file.update_tags(1, scale_factor="0.01", _FillValue="1")
        file.write_mask(data[0] > 0)
    table = query(tmp_path, "SELECT * FROM read_tiff('a.tif')")
    assert np.array_equal(check(table, path)["mask"], (data[0] > 0).ravel() * 255)
    expected = {
        ".crs": "EPSG:32631",
        ".source": "model",
        "band_1.nodata": -9999,
        "band_1.scale": 0.01,
        "band_1.offset": 273.15,
        "band_1.units": "K",
        "band_1.description": "Température <3 & more",
        "band_2.scale": 1,
    }
    assert table.select(expected).slice(0, 1).to_pylist() == [expected]


def tile_extent(path, column, row):
    with rasterio.open(path) as file:
        items = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
        return [int(file.get_tag_item(item, "TIFF", bidx=1)) for item in items]


@pytest.mark.parametrize("compress", ["lzw", "deflate", "lzma", "jpeg"])
def test_a_damaged_tile_fails_only_the_queries_that_touch_it(tmp_path, compress):
    path = write(tmp_path / "a.tif", pixels("uint8"), compress=compress, **TILED)
    with rasterio.open(path) as file:
        total = file.read(1)[:32].sum().item()
    offset, size = tile_extent(path, 1, 2)
    content = bytearray(path.read_bytes())
    content[offset + size // 2 : offset + size] = b"\xff" * (size - size // 2)
    path.write_bytes(content)
    assert rows(tmp_path, "SELECT sum(band_1) FROM read_tiff('a.tif') WHERE y > 44") == [(total,)]
    assert re.search(
        r"a\.tif.*band_1.*chunk 2\.1", failure(tmp_path, "SELECT * FROM read_tiff('a.tif')")
    )


def by_hand(tags, strips):
    """A little-endian TIFF with the given 32-bit tags and two strips."""
    offsets = struct.pack("<4I", 24, 24 + len(strips[0]), *map(len, strips))
    fields = {tag: (1, value) for tag, value in tags.items()} | {273: (2, 8), 279: (2, 16)}
    entries = [struct.pack("<HHII", tag, 4, *fields[tag]) for tag in sorted(fields)]
    body = offsets + b"".join(strips)
    head = b"II*\0" + struct.pack("<I", 8 + len(body))
    return head + body + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)


FOUR_BY_THREE = {256: 4, 257: 3, 258: 8, 259: 8, 262: 1, 278: 2}


def test_a_padded_last_strip_and_a_stray_link(tmp_path):
    strips = [zlib.compress(bytes(range(start, start + 8))) for start in (0, 8)]
    (tmp_path / "a.tif").write_bytes(by_hand(FOUR_BY_THREE, strips)[:-4] + b"junk")
    assert query(tmp_path, "SELECT band_1 FROM read_tiff('a.tif')")[0].to_pylist() == list(
        range(12)
    )


def test_bad_files_name_the_cause(tmp_path):
    whole = write(tmp_path / "complex.tif", pixels("complex64")).read_bytes()
    cog = write(tmp_path / "cut.tif", pixels("float32"), driver="COG").read_bytes()
    cases = {
        "complex.tif": (whole, "complex samples"),
        "cut.tif": (cog[:-2000], "truncated"),
        "header.tif": (cog[:300], "truncated"),
        "text.tif": (b"<html>", "not a TIFF"),
        "empty.tif": (b"", "not a TIFF"),
        "tall.tif": (by_hand(FOUR_BY_THREE | {257: 9}, [b"a", b"b"]), "too few tiles"),
        "bands.tif": (by_hand(FOUR_BY_THREE | {277: 9000}, [b"a", b"b"]), "8192 bands"),
        "codec.tif": (by_hand(FOUR_BY_THREE | {259: 50002}, [b"a", b"b"]), "compression 50002"),
    }
    for name, (content, cause) in cases.items():
        (tmp_path / name).write_bytes(content)
        message = failure(tmp_path, f"SELECT sum(band_1) FROM read_tiff('{name}')")
        assert name in message and cause in message, message


def test_random_damage_never_crashes(tmp_path):
    generator = random.Random(3)
    for compress in ("none", "lzw", "packbits", "jpeg"):
        path = write(tmp_path / "a.tif", pixels("uint8", 3), compress=compress, nodata=1, **TILED)
        whole = path.read_bytes()
        for case in range(100):
            content = bytearray(whole)
            for _ in range(3):
                content[generator.randrange(generator.choice([250, 1500]))] = generator.randrange(
                    256
                )
            (tmp_path / f"{compress}{case}.tif").write_bytes(content)
    sql = "SELECT count(band_1) FROM read_tiff('*.tif', skip_errors := true)"
    done = run("query", "--datasets", tmp_path, sql)
    assert b"damaged" in done.stderr


@needs_samples
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("tiff/*/*.tif*")), ids=lambda path: path.name)
def test_real_files(path):
    with rasterio.open(path) as file:
        bands = ", ".join(f"band_{band}" for band in file.indexes)
        check(query(path.parent, f"SELECT x, y, {bands} FROM read_tiff('{path.name}')"), path)
        (first,) = query(path.parent, f"FROM read_tiff('{path.name}') LIMIT 1").to_pylist()
        assert (first["band_1.scale"], first["band_1.offset"]) == (file.scales[0], file.offsets[0])
        assert first.get("band_1.description") == file.descriptions[0]
        assert (".crs" in first) == bool(file.crs)
        if not first.get(".crs", "user-defined").startswith("user-defined"):
            assert first[".crs"] == f"EPSG:{file.crs.to_epsg()}"


def test_an_external_table(tmp_path):
    path = write(tmp_path / "scene.tif", pixels("int16"), **TILED)
    with Server(tmp_path) as server:
        server.query("CREATE EXTERNAL TABLE scene STORED AS TIFF LOCATION '*.tif'", server.admin)
        check(server.query("FROM scene"), path)
