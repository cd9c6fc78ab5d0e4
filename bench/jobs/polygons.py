"""Scattered positions inside a polygon, against Shapely on netCDF4's arrays in a process pool."""

import functools
from collections.abc import Sequence
from pathlib import Path

import netCDF4
import numpy as np
import shapely

from bench.inputs import generated
from bench.measure import pool_map, shares, timed
from bench.pharos import command
from bench.report import Report, job

POINTS = 20_000_000
ANGLES = np.linspace(0, 2 * np.pi, 500, endpoint=False)
REACH = 1 + 0.2 * np.sin(7 * ANGLES) + 0.05 * np.sin(61 * ANGLES)
BASIN = shapely.Polygon(np.column_stack([90 * REACH * np.cos(ANGLES), 55 * REACH * np.sin(ANGLES)]))


@generated("positions", version=1)
def positions(folder: Path) -> None:
    random = np.random.default_rng(0)
    with netCDF4.Dataset(folder / "positions.nc", "w") as file:
        file.createDimension("obs", POINTS)
        for name, limit in ("lon", 180), ("lat", 80):
            file.createVariable(name, "f8", "obs")[:] = random.uniform(-limit, limit, POINTS)


def _count(path: Path, rows: Sequence[int]) -> int:
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        lon, lat = (file[name][rows[0] : rows[-1] + 1] for name in ("lon", "lat"))
    west, south, east, north = BASIN.bounds
    near = (lon >= west) & (lon <= east) & (lat >= south) & (lat <= north)
    shapely.prepare(BASIN)
    return int(shapely.contains_xy(BASIN, lon[near], lat[near]).sum())


@job(positions)
def points_inside(report: Report) -> None:
    count = functools.partial(_count, positions() / "positions.nc")
    report.race(
        f"{POINTS:,} positions against a polygon of {ANGLES.size} corners",
        command(
            positions(),
            f"SELECT count(*) FROM 'positions.nc' WHERE st_within_point('{BASIN.wkt}', lon, lat)",
        ),
        {"shapely pool": timed(lambda: sum(pool_map(count, shares(range(POINTS)))))},
        goal=2,
        agree=lambda ours, theirs: ours[0][0].as_py() == theirs,
    )
