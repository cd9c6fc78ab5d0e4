"""Atlas and BBF beside the files that they were converted from.

`pharos query` starts with nothing in memory. `pharos serve` has the store open and its blocks
decompressed after the first run, as it has the parsed headers of source files.
"""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import xarray as xr

from bench.casts import linked_casts
from bench.inputs import generated
from bench.measure import Timing, scratch, time_program, timed
from bench.pharos import PHAROS, Server, command, environment, indexed_state
from bench.report import Report, job, same_numbers

profiles = linked_casts("casts-20000", 20_000, 100)

BOX_AND_YEAR_SQL = """SELECT avg(TEMP) FROM {} WHERE JULD BETWEEN '2014-01-01' AND '2015-01-01'
    AND LATITUDE BETWEEN 0 AND 40 AND LONGITUDE BETWEEN -80 AND 0"""
BASIN_AND_YEARS_SQL = """SELECT avg(TEMP) FROM {} WHERE JULD BETWEEN '2013-01-01' AND '2017-01-01'
    AND LATITUDE BETWEEN 0 AND 60 AND LONGITUDE BETWEEN -80 AND 0"""
FULL_SCAN_SQL = "SELECT avg(PRES) + avg(TEMP) + avg(PSAL) FROM {}"
FULL_READ_SQL = """SELECT PLATFORM_NUMBER, CYCLE_NUMBER, JULD, LATITUDE, LONGITUDE,
    PRES, TEMP, PSAL, TEMP_QC FROM read_netcdf('*/*.nc')"""
SOURCE = "read_netcdf('*/*.nc')"

DATASETS, DEPTHS, HOURS = 1000, 50, 168
VARIABLES = ("temperature", "salinity", "pressure", "oxygen")


def convert(folder: Path, kind: str, result: Path) -> Timing:
    program: list[str | Path] = [PHAROS, "convert", "--datasets", folder, "--to", kind]
    idle: list[str | Path] = [PHAROS, "query", "SELECT 1"]
    return time_program([*program, "--replace", ".", result], idle, environment(), runs=3)


@job(profiles)
def conversion(report: Report) -> None:
    read = command(profiles(), FULL_READ_SQL, runs=3)().seconds
    report.figure("reading every variable of 20,000 profile files", read, "s")
    for kind in ("atlas", "bbf"):
        timing = convert(profiles(), kind, scratch() / "store")
        title = f"converting them to {kind}, {timing.seconds:.2f} s and {timing.peak_mb:.0f} MB"
        report.figure(title, timing.seconds / read, "times that", at_most=3)


@job(profiles)
def queries(report: Report) -> None:
    stores, state = scratch(), indexed_state(profiles())
    for kind in ("atlas", "bbf"):
        convert(profiles(), kind, stores / kind)
    jobs = [
        ("a box and a year", BOX_AND_YEAR_SQL, 5),
        ("a basin and four years", BASIN_AND_YEARS_SQL, 5),
        ("a full scan", FULL_SCAN_SQL, 2),
    ]
    with Server(profiles(), BEACON_DATA_DIR=state) as files, Server(stores) as converted:
        for title, sql, goal in jobs:
            for kind in ("atlas", "bbf"):
                ours = sql.format(f"read_{kind}('{kind}')")
                report.race(
                    f"{title} of 20,000 profiles in {kind}, by pharos serve with its caches warm",
                    converted.timed(ours),
                    {"indexed source files": files.timed(sql.format(SOURCE))},
                    goal=goal if kind == "atlas" else None,
                )
                report.race(
                    f"{title} of 20,000 profiles in {kind}, by pharos query with no cache",
                    command(stores, ours),
                    {
                        "indexed source files": command(
                            profiles(), sql.format(SOURCE), BEACON_DATA_DIR=state
                        )
                    },
                    goal=goal if kind == "atlas" else None,
                )


@generated("small-zarr-stores", version=1)
def small_stores(folder: Path) -> None:
    """NUMBER.zarr: copies of one store, each with the chunks of its own values."""
    blank = np.ones((DEPTHS, HOURS), np.float32)
    dataset = xr.Dataset(
        dict.fromkeys(VARIABLES, (("depth", "hour"), blank)),
        {"depth": np.arange(DEPTHS, dtype=np.float32), "hour": np.arange(HOURS)},
    )
    with warnings.catch_warnings(action="ignore"):
        dataset.to_zarr(folder / "0000.zarr")
    for number in range(DATASETS):
        store, random = folder / f"{number:04}.zarr", np.random.default_rng(number)
        if number:
            shutil.copytree(folder / "0000.zarr", store)
        for name in VARIABLES:
            values = random.normal(10, 3, blank.shape).astype(np.float32)
            (store / name / "c/0/0").write_bytes(pa.compress(values.tobytes(), "zstd"))


def slice_with_xarray() -> np.ndarray:
    stores = sorted(small_stores().glob("*.zarr"))
    with xr.open_mfdataset(
        stores,
        engine="zarr",
        combine="nested",
        concat_dim="dataset",
        parallel=True,
        join="override",
    ) as dataset:
        part = dataset.isel(depth=slice(DEPTHS // 2), hour=slice(HOURS // 2)).load()
    return np.stack([part[name].values.ravel() for name in VARIABLES])


@job(small_stores)
def slice_of_small_datasets(report: Report) -> None:
    """After the job by which Atlas's authors compare it with Zarr."""
    stores = scratch()
    convert(small_stores(), "atlas", stores / "atlas")
    sql = f"""SELECT {", ".join(VARIABLES)} FROM read_atlas('atlas')
        WHERE depth < {DEPTHS // 2} AND hour < {HOURS // 2}"""
    with Server(stores) as server:
        report.race(
            f"a quarter of the cells of {DATASETS:,} datasets, 4 variables of {DEPTHS} x {HOURS}",
            {"pharos query": command(stores, sql), "pharos serve, caches warm": server.timed(sql)},
            {"xarray and dask on Zarr": timed(slice_with_xarray, runs=1)},
            goal=100,
            agree=lambda ours, theirs: same_numbers([it.to_numpy() for it in ours.columns], theirs),
        )
