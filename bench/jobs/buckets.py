"""A box query on a bucket whose every request takes 20 ms longer."""

import contextlib
import functools
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from bench.buckets import S3, Exchange, Proxy, minio
from bench.grids import daily_grids
from bench.inputs import generated
from bench.jobs.grids import BOX, BOX_MEAN, same_means
from bench.measure import RUNS, pool_map, scratch, shares, timed
from bench.pharos import command, execute
from bench.report import Report, job

DELAY = 0.02
BUCKET = "ocean"
THREADS = 32  # as many requests at once as Pharos makes


@generated("bucket-zarr", version=1)
def zarr_grid(folder: Path) -> None:
    """The daily files as one store, with the same chunks and packing."""
    with xr.open_mfdataset(sorted(daily_grids().glob("*.nc")), chunks={}) as days:
        days.to_zarr(folder / "sst.zarr", zarr_format=2)


@contextlib.contextmanager
def distant(folder: Path) -> Iterator[tuple[S3, Proxy]]:
    """A bucket with the folder's files, as reached through the proxy."""
    with minio(scratch()) as server, Proxy(server.port, DELAY) as proxy:
        server.files().mkdir(BUCKET)
        server.files().put(f"{folder}/", BUCKET, recursive=True)
        yield replace(server, port=proxy.server_port), proxy


def box_means(dataset: xr.Dataset) -> np.ndarray:
    means = BOX_MEAN.xarray(dataset.sst).compute(scheduler="threads", num_workers=THREADS)
    return means.values


def from_zarr(server: S3) -> np.ndarray:
    return box_means(xr.open_zarr(server.files().get_mapper(f"{BUCKET}/sst.zarr")))


def from_netcdf(server: S3, names: Sequence[str]) -> np.ndarray:
    """Fetches the files whole and all at once, since h5py would wait for each read in turn."""
    contents = server.files().cat(list(names))
    means = []
    for name in names:
        with xr.open_dataset(io.BytesIO(contents[name]), engine="h5netcdf") as dataset:
            means.append(BOX_MEAN.xarray(dataset.sst).values)
    return np.concatenate(means)


def overlap(a: range, b: range) -> int:
    return len(range(max(a.start, b.start), min(a.stop, b.stop)))


def asked_range(exchange: Exchange) -> range:
    start = int(re.split("[=-]", exchange.headers.get("range", "bytes=0-"))[1])
    return range(start, start + exchange.reply_size)


def chunk_bytes(folder: Path, log: list[Exchange]) -> tuple[int, int]:
    """Bytes of chunks that were moved, read-ahead included, and those that the box needs."""
    moved = needed = 0
    for path in folder.glob("*.nc"):
        asked = [asked_range(exchange) for exchange in log if exchange.path.endswith(path.name)]
        with h5py.File(path) as file:
            sst = file["sst"]
            for chunk in map(sst.id.get_chunk_info, range(sst.id.get_num_chunks())):
                stored = range(chunk.byte_offset, chunk.byte_offset + chunk.size)
                moved += sum(overlap(stored, each) for each in asked)
                sides = zip(BOX, chunk.chunk_offset[1:], sst.chunks[1:], strict=True)
                if all(box.start < at + size and at < box.stop for box, at, size in sides):
                    needed += chunk.size
    return moved, needed


# The peers run in the pool's processes, so that they do not share this one's lock with the proxy.


@job(daily_grids)
def netcdf_box(report: Report) -> None:
    sql = BOX_MEAN.sql.format(f"read_netcdf('s3://{BUCKET}/*.nc')")
    with distant(daily_grids()) as (server, proxy):

        def with_xarray() -> np.ndarray:
            names = sorted(server.files().glob(f"{BUCKET}/*.nc"))
            return np.concatenate(pool_map(functools.partial(from_netcdf, server), shares(names)))

        execute(scratch(), sql, **server.settings())
        moved, needed = chunk_bytes(daily_grids(), proxy.log)
        report.race(
            "mean per day in a box over daily files in a bucket",
            command(scratch(), sql, RUNS, **server.settings()),
            {"xarray over s3fs, pool": timed(with_xarray)},
            goal=2,
            agree=same_means,
        )
    report.figure("bytes of chunks moved", moved / needed, "times those needed", at_most=1.5)


@job(zarr_grid)
def zarr_box(report: Report) -> None:
    sql = BOX_MEAN.sql.format(f"read_zarr('s3://{BUCKET}/sst.zarr')")
    with distant(zarr_grid()) as (server, _):
        report.race(
            "mean per day in a box over a Zarr store in a bucket",
            command(scratch(), sql, RUNS, **server.settings()),
            {"xarray over s3fs": timed(lambda: pool_map(from_zarr, [server])[0])},
            goal=2,
            agree=same_means,
        )


@generated("bucket-growth", version=1)
def growing_files(folder: Path) -> None:
    """Files of 100 and 400 MB that no codec shrinks."""
    day = np.random.default_rng(0).normal(size=(500, 500)).astype(np.float32)
    for days in (100, 400):
        with h5py.File(folder / f"{days}.h5", "w") as file:
            noise = file.create_dataset("noise", (days, *day.shape), "f4", chunks=(1, *day.shape))
            for step in range(days):
                noise[step] = day


@job(growing_files)
def memory(report: Report) -> None:
    peaks = []
    with distant(growing_files()) as (server, _):
        for megabytes in (100, 400):
            sql = f"SELECT max(noise) FROM read_hdf5('s3://{BUCKET}/{megabytes}.h5')"
            peaks.append(command(scratch(), sql, 1, **server.settings())().peak_mb or 0)
            report.figure(f"peak memory over {megabytes} MB in a bucket", peaks[-1], "MB")
    report.figure("growth of that peak", peaks[1] / peaks[0], "times", at_most=1.25)
