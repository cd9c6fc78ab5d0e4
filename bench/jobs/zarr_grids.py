"""The grid jobs on a zstd Zarr store, against xarray with dask and a zarr process pool."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numcodecs
import numpy as np
import xarray as xr
import zarr

from bench.grid_peers import GLOBE, Window, all_time, month_of, unpacked_mean
from bench.grids import DAYS, FILL, FIRST_DAY, LAT, LON, SCALE, packed_sst
from bench.inputs import generated
from bench.jobs import grids
from bench.measure import CORES, Timing, best_of, pool_map, shares, timed
from bench.pharos import command
from bench.report import Report, job

CHUNK = (1, 360, 720)
DAYS_AT_ONCE = 5  # so that zarr-python's own cost for each call is spread out


@generated("zarr-grid", version=1)
def zarr_grid(folder: Path) -> None:
    """As xarray writes version 3 by default, with four chunks for each day."""
    packing = {"scale_factor": SCALE, "add_offset": 0.0, "_FillValue": FILL}
    cells = np.stack([packed_sst(day) for day in range(DAYS)])
    time = FIRST_DAY + np.arange(DAYS) + np.timedelta64(12, "h")
    dataset = xr.Dataset(
        {"sst": (("time", "lat", "lon"), cells, packing)}, {"time": time, "lat": LAT, "lon": LON}
    )
    dataset.to_zarr(folder / "sst.zarr", zarr_format=3, encoding={"sst": {"chunks": CHUNK}})


def _days(store: Path, days: Sequence[int], window: Window) -> Iterator[tuple[int, np.ndarray]]:
    sst = zarr.open_array(store / "sst", mode="r")
    step = DAYS_AT_ONCE if window == GLOBE else len(days)
    for first in range(0, len(days), step):
        some = days[first : first + step]
        yield from zip(some, np.asarray(sst[some[0] : some[-1] + 1, *window]), strict=True)


def _row_sums(store: Path, window: Window, days: Sequence[int]) -> list[list[np.ndarray]]:
    """Of stored values with the fills among them, and of fills."""
    return [
        [np.einsum("ij->i", part, dtype=np.int32) for part in (cells, (cells == FILL).view("u1"))]
        for _, cells in _days(store, days, window)
    ]


def mean_by_day(store: Path, window: Window = GLOBE, is_weighted: bool = False) -> np.ndarray:
    weights = np.cos(np.radians(LAT[window[0]].astype(np.float64)) * is_weighted)
    sums = pool_map(functools.partial(_row_sums, store, window), shares(range(DAYS)))
    total, fills = (np.concatenate(sums) @ weights).T
    return unpacked_mean(total, fills, weights.sum() * LON[window[1]].size)


def _cell_sums(
    store: Path, period_of: Callable[[int], int], days: Sequence[int]
) -> dict[int, list[np.ndarray]]:
    sums: dict[int, list[np.ndarray]] = {}
    for day, cells in _days(store, days, GLOBE):
        if (period := period_of(day)) not in sums:
            sums[period] = [np.zeros(cells.shape, dtype) for dtype in ("i4", "u1")]
        sums[period][0] += cells
        sums[period][1] += (cells == FILL).view("u1")
    return sums


def mean_by_cell(store: Path, period_of: Callable[[int], int]) -> list[np.ndarray]:
    parts = pool_map(functools.partial(_cell_sums, store, period_of), shares(range(DAYS)))
    means = []
    for period, count in zip(
        *np.unique([*map(period_of, range(DAYS))], return_counts=True), strict=True
    ):
        pairs = zip(*(part[period] for part in parts if period in part), strict=True)
        total, fills = (functools.reduce(np.add, arrays) for arrays in pairs)
        means.append(unpacked_mean(total, fills, count))
    return means


def unzstding(store: Path, window: Window) -> Timing:
    """The time that libzstd alone needs for the chunks that a window touches, from memory."""
    rows, columns = (
        range(side.start // size, (side.stop - 1) // size + 1)
        for side, size in zip(window, CHUNK[1:], strict=True)
    )
    keys = itertools.product(range(DAYS), rows, columns)
    frames = [(store / "sst/c/{}/{}/{}".format(*key)).read_bytes() for key in keys]

    def decode(some: Sequence[bytes]) -> None:
        cells = np.empty(CHUNK, np.int16)
        for frame in some:
            numcodecs.Zstd().decode(frame, cells)

    with ThreadPoolExecutor(CORES) as threads:
        return best_of(lambda: list(threads.map(decode, shares(frames))))


def race(report: Report, question: grids.Question, by_hand: Callable[[Path], object]) -> None:
    store = zarr_grid() / "sst.zarr"

    def with_xarray() -> np.ndarray:
        chunks = {"time": DAYS_AT_ONCE, "lat": CHUNK[1], "lon": CHUNK[2]}
        return question.xarray(xr.open_zarr(store, chunks=chunks).sst).values

    report.race(
        f"{question.title} over a zstd Zarr store of {DAYS} days",
        command(store.parent, question.sql.format("read_zarr('sst.zarr')")),
        {"zarr pool": timed(lambda: by_hand(store)), "xarray with dask": timed(with_xarray)},
        goal=2,
        floor=lambda: unzstding(store, question.window),
        agree=grids.same_means,
    )


@job(zarr_grid)
def daily_mean(report: Report) -> None:
    race(report, grids.DAILY_MEAN, mean_by_day)


@job(zarr_grid)
def weighted_mean(report: Report) -> None:
    race(report, grids.WEIGHTED_MEAN, functools.partial(mean_by_day, is_weighted=True))


@job(zarr_grid)
def box_mean(report: Report) -> None:
    race(report, grids.BOX_MEAN, functools.partial(mean_by_day, window=grids.BOX))


@job(zarr_grid)
def point_series(report: Report) -> None:
    race(report, grids.POINT_SERIES, functools.partial(mean_by_day, window=grids.POINT))


@job(zarr_grid)
def cell_mean(report: Report) -> None:
    race(report, grids.CELL_MEAN, functools.partial(mean_by_cell, period_of=all_time))


@job(zarr_grid)
def climatology(report: Report) -> None:
    race(report, grids.CLIMATOLOGY, functools.partial(mean_by_cell, period_of=month_of))
