"""Means over a Cloud Optimized GeoTIFF: a window, and all of it."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from bench.floor import time_inflating
from bench.measure import CORES, Timing, pool_map, timed
from bench.pharos import Server, command
from bench.rasters import KINDS, NODATA, NORTH, PIXEL, SIDE, WEST, rasters
from bench.report import Report, job

TILE = 512


def sum_and_count(cells: np.ndarray) -> tuple[float, int]:
    """Taking the missing cells off afterwards is faster than selecting the others."""
    missing = int(np.count_nonzero(cells == NODATA))
    total = cells.sum(dtype=np.float64 if cells.dtype.kind == "f" else np.int64)
    return float(total) - missing * NODATA, cells.size - missing


def sum_tiles(path: Path, tiles: Sequence[Window]) -> np.ndarray:
    # A small block cache recycles its memory, where the default one keeps touching fresh pages.
    with rasterio.Env(GDAL_CACHEMAX=8), rasterio.open(path) as file:
        return np.sum([sum_and_count(file.read(1, window=tile)) for tile in tiles], axis=0)


def tiles_of(window: Window) -> list[Window]:
    """The window's part of each tile that it touches."""
    (top, bottom), (left, right) = window.toranges()
    return [
        Window(column, row, TILE, TILE).intersection(window)
        for row in range(top - top % TILE, bottom, TILE)
        for column in range(left - left % TILE, right, TILE)
    ]


def inflating(path: Path, window: Window) -> Timing:
    content, chunks = path.read_bytes(), []
    with rasterio.open(path) as file:
        for tile in tiles_of(window):
            place = f"{int(tile.col_off) // TILE}_{int(tile.row_off) // TILE}"
            start, size = (
                int(file.get_tag_item(f"BLOCK_{item}_{place}", "TIFF", bidx=1))
                for item in ("OFFSET", "SIZE")
            )
            chunks.append(
                (content[start : start + size], TILE**2 * np.dtype(file.dtypes[0]).itemsize)
            )
    return time_inflating(chunks)


def with_pool(path: Path, window: Window) -> float:
    tiles = tiles_of(window)
    shares = [tiles[core::CORES] for core in range(CORES)]
    total, count = np.sum(pool_map(functools.partial(sum_tiles, path), shares), axis=0)
    return float(total / count)


def with_one_read(path: Path, window: Window, **options: str) -> float:
    with rasterio.open(path, **options) as file:
        total, count = sum_and_count(file.read(1, window=window))
    return total / count


def race(report: Report, title: str, path: Path, window: Window, condition: str) -> None:
    sql = f"SELECT avg(band_1) FROM read_tiff('{path.name}') {condition}"
    read = functools.partial(with_one_read, path, window)
    with Server(path.parent) as server:
        report.race(
            f"{title} of a COG, {path.stem}",
            {"pharos query": command(path.parent, sql), "pharos serve": server.timed(sql)},
            {
                "rasterio pool": timed(lambda: with_pool(path, window)),
                "rasterio, GDAL's threads": timed(lambda: read(num_threads="all_cpus")),
                "rasterio": timed(read),
            },
            goal=2,
            floor=(lambda: inflating(path, window)) if "deflate" in path.name else None,
        )


@job(rasters)
def window(report: Report) -> None:
    box = Window(3000, 2200, 2500, 2000)
    (top, bottom), (left, right) = box.toranges()
    condition = f"""WHERE x BETWEEN {WEST + left * PIXEL} AND {WEST + right * PIXEL}
                    AND y BETWEEN {NORTH - bottom * PIXEL} AND {NORTH - top * PIXEL}"""
    for kind in KINDS:
        race(report, "mean in a window", rasters() / f"{kind}.tif", box, condition)


@job(rasters)
def full_mean(report: Report) -> None:
    for kind in KINDS:
        race(report, "mean", rasters() / f"{kind}.tif", Window(0, 0, SIDE, SIDE), "")
