"""A selection into pandas against xarray, and Spark against one machine."""

import importlib
import os
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import xarray as xr

from bench import spark_cluster
from bench.grids import daily_grids, large_grid
from bench.measure import scratch, timed
from bench.pharos import PHAROS
from bench.report import Report, job


def package() -> ModuleType:
    os.environ["PHAROS_LIBRARY"] = str(PHAROS.with_name("libpharos.so"))
    sys.path.insert(0, str(spark_cluster.PACKAGE))
    return importlib.import_module("pharos")


def _warm_water(chunks: dict[str, int] | None) -> pd.DataFrame:
    with xr.open_dataset(large_grid() / "sst.nc", chunks=chunks) as file:
        box = file.sst.sel(time=slice(None, "2020-02-09"), lat=slice(-30, 30))
        frame = box.to_dataframe()
    return frame[frame.sst.to_numpy() > 15.005]


def _same_cells(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    theirs = theirs.reset_index()
    is_placed = all(np.array_equal(ours[name], theirs[name]) for name in ("time", "lat", "lon"))
    return is_placed and np.allclose(ours.sst, theirs.sst, rtol=1e-5)


@job(large_grid)
def to_pandas(report: Report) -> None:
    pharos = package()
    sql = """SELECT time, lat, lon, sst FROM 'sst.nc'
             WHERE time < '2020-02-10' AND lat BETWEEN -30 AND 30 AND sst > 15.005"""
    report.race(
        f"{len(pharos.sql(sql, large_grid()).to_arrow()):,} filtered rows into pandas",
        timed(lambda: pharos.sql(sql, large_grid()).to_pandas(), runs=4),
        {
            "xarray": timed(lambda: _warm_water(None), runs=3),
            "xarray and dask": timed(lambda: _warm_water({}), runs=3),
        },
        goal=2,
        agree=_same_cells,
    )


@job(daily_grids)
def spark(report: Report) -> None:
    pharos = package()
    where = "lat BETWEEN 0 AND 45"  # a quarter of the chunks, whole
    sql = f"SELECT avg(sst) FROM '*.nc' WHERE {where} GROUP BY time ORDER BY time"
    with spark_cluster.cluster(scratch()) as (session, _):
        reader = session.read.format("pharos").options(
            datasets=str(daily_grids()), columns="time, sst", where=where, worker_threads=1
        )

        def means() -> list[float]:
            days = reader.load("*.nc").groupBy("time").avg("sst").collect()
            return [mean for _, mean in sorted(days)]

        report.race(
            "daily means of 26M cells, on one machine and on two Spark workers of one core",
            timed(lambda: pharos.sql(sql, daily_grids()).to_arrow()),
            {"Spark": timed(means, runs=2)},
        )
