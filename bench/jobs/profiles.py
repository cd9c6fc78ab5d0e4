"""Many small profile files, where opening them is the cost."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import xarray as xr

from bench.argo import FILL, argo_classic, argo_deflated
from bench.floor import inflating
from bench.measure import Contender, pool_map, shares, timed
from bench.pharos import Server, command, indexed_state
from bench.raw_hdf5 import open_file, read_variable
from bench.report import Report, job

SOUTH, NORTH, WEST, EAST = 0, 40, -80, 0
UPPER_OCEAN_SQL = "SELECT avg(TEMP) FROM read_netcdf('{}') WHERE PRES < 500"
BOX_SQL = f"""SELECT avg(TEMP) FROM read_netcdf('*/*.nc')
    WHERE LATITUDE BETWEEN {SOUTH} AND {NORTH} AND LONGITUDE BETWEEN {WEST} AND {EAST}"""

Reader = Callable[[str, type[np.generic]], np.ndarray]  # a variable's stored values
Opener = Callable[[Path], Reader]
Selection = Callable[[Reader], np.ndarray]


def open_with_netcdf4(path: Path) -> Reader:
    # Weak references let the file close as soon as it is dropped.
    file = netCDF4.Dataset(path, keepweakref=True)

    def read(name: str, _: type[np.generic]) -> np.ndarray:
        variable = file.variables[name]
        shape = list(variable.shape)
        # What indexing calls in the end, without its slow parsing of slices and its masks.
        return variable._get([0] * len(shape), shape, [1] * len(shape))  # type: ignore[attr-defined]

    return read


def open_with_h5py(path: Path) -> Reader:
    return functools.partial(read_variable, open_file(path))


def open_with_usual_h5py(path: Path) -> Reader:
    file = h5py.File(path, locking=False)
    return lambda name, _: file[name][()]


def upper_ocean(read: Reader) -> np.ndarray:
    return read("TEMP", np.float32)[read("PRES", np.float32) < 500]


def inside_box(read: Reader) -> np.ndarray:
    latitude = read("LATITUDE", np.float64)
    inside = (latitude >= SOUTH) & (latitude <= NORTH)
    if inside.any():
        longitude = read("LONGITUDE", np.float64)
        inside &= (longitude >= WEST) & (longitude <= EAST)
    return read("TEMP", np.float32)[inside].ravel() if inside.any() else np.empty(0, np.float32)


def sum_and_count(opener: Opener, select: Selection, files: Sequence[Path]) -> tuple[float, int]:
    values = np.concatenate([select(opener(path)) for path in files])
    values = values[values != FILL]
    return values.sum(dtype=np.float64), values.size


def pooled(opener: Opener, select: Selection, files: Sequence[Path]) -> Contender:
    def mean() -> float:
        parts = pool_map(functools.partial(sum_and_count, opener, select), shares(files))
        return sum(total for total, _ in parts) / sum(count for _, count in parts)

    return timed(mean)


def upper_ocean_with_xarray(files: Sequence[Path]) -> float:
    def select(path: Path) -> np.ndarray:
        with xr.open_dataset(path, decode_times=False) as file:
            return file.TEMP.where(file.PRES < 500).values.ravel()

    return float(np.nanmean(np.concatenate([select(path) for path in files]), dtype=np.float64))


COLLECTIONS = [
    ("NetCDF-3", argo_classic, "netCDF4 pool", open_with_netcdf4),
    ("NetCDF-4", argo_deflated, "h5py pool", open_with_h5py),
]


@job(argo_classic, argo_deflated)
def upper_ocean_mean(report: Report) -> None:
    for kind, folder, peer, opener in COLLECTIONS:
        files = sorted(folder().glob("*/*.nc"))
        peers = {peer: pooled(opener, upper_ocean, files)}
        if folder is argo_deflated:
            peers["h5py.File pool"] = pooled(open_with_usual_h5py, upper_ocean, files)
        report.race(
            f"avg(TEMP) WHERE PRES < 500 over {len(files):,} {kind} profile files, no index",
            command(folder(), UPPER_OCEAN_SQL.format("*/*.nc")),
            peers,
            goal=3,
            floor=inflating(files, ["TEMP", "PRES"]) if folder is argo_deflated else None,
        )


@job(argo_classic, argo_deflated)
def one_float(report: Report) -> None:
    """A small input, and the only one that xarray gets through in seconds."""
    for kind, folder, peer, opener in COLLECTIONS:
        files = sorted(folder().glob("9900005/*.nc"))
        report.race(
            f"the same mean over one float's {len(files)} {kind} files",
            command(folder(), UPPER_OCEAN_SQL.format("9900005/*.nc")),
            {
                peer: pooled(opener, upper_ocean, files),
                "xarray": timed(functools.partial(upper_ocean_with_xarray, files)),
            },
        )


@job(argo_classic, argo_deflated)
def indexed_box(report: Report) -> None:
    for kind, folder, peer, opener in COLLECTIONS:
        files = sorted(folder().glob("*/*.nc"))
        matching = (path for path in files if inside_box(open_with_h5py(path)).size)
        with Server(folder(), BEACON_DATA_DIR=indexed_state(folder())) as server:
            report.race(
                f"mean in a lat/lon box over {len(files):,} indexed {kind} profile files",
                {
                    "pharos query": command(
                        folder(), BOX_SQL, BEACON_DATA_DIR=indexed_state(folder())
                    ),
                    "pharos serve": server.timed(BOX_SQL),
                },
                {peer: pooled(opener, inside_box, files)},
                goal=6,
                floor=inflating(matching, ["TEMP"]) if folder is argo_deflated else None,
            )
