"""Writes the files of this folder: synthetic data of the subtropical North Atlantic.

The values are plausible, and none was measured. Run: .deps/test/bin/python examples/generate.py
"""

from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

HERE = Path(__file__).parent
EPOCH = np.datetime64("1950-01-01")
TIME_UNITS = f"days since {EPOCH} 00:00:00"


def surface_temperature(day: Any, lat: Any, lon: Any) -> Any:
    season = np.cos(2 * np.pi * (day - 240) / 365.25)
    eddies = np.sin(lat * 0.9 + day / 47) * np.cos(lon * 0.7 - day / 61)
    climate = 26 - 0.012 * (lat - 18) ** 2 - 0.06 * (lon + 45)
    return climate + (1.2 + 0.11 * (lat - 20)) * season + 0.5 * eddies


def create(path: Path, data_model: Any, title: str, **sizes: int) -> netCDF4.Dataset:
    path.parent.mkdir(exist_ok=True)
    file = netCDF4.Dataset(path, "w", format=data_model)
    file.setncatts({"title": title, "source": "synthetic, not measured", "Conventions": "CF-1.8"})
    for name, size in sizes.items():
        file.createDimension(name, size)
    return file


def add(
    file: netCDF4.Dataset, name: str, kind: str, dimensions: str, values: Any, **attributes: Any
) -> None:
    fill = attributes.pop("fill", None)
    variable = file.createVariable(name, kind, dimensions.split(), zlib=True, fill_value=fill)
    variable.setncatts(attributes)
    variable[:] = values


def write_grid(year: int) -> None:
    months = np.arange(f"{year}-01", f"{year + 1}-01", dtype="datetime64[M]")
    day = (months - EPOCH).astype(float) + 14
    lat, lon = np.arange(20.25, 42, 0.5), np.arange(-59.75, -32, 0.5)
    sst = surface_temperature(day[:, None, None], lat[:, None], lon)
    unobserved = np.random.default_rng(year).random(sst.shape) < 0.01
    path, title = HERE / "sst" / f"sst_{year}.nc", "Synthetic monthly sea surface temperature"
    with create(path, "NETCDF4", title, time=12, lat=lat.size, lon=lon.size) as file:
        add(file, "time", "f8", "time", day, units=TIME_UNITS)
        add(file, "lat", "f4", "lat", lat, units="degrees_north")
        add(file, "lon", "f4", "lon", lon, units="degrees_east")
        packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(0), "fill": -999}
        values = np.ma.array(sst, mask=unobserved)
        add(file, "sst", "i2", "time lat lon", values, units="degree_Celsius", **packing)


def write_float(platform: int, profiles: int = 36, levels: int = 50) -> None:
    random = np.random.default_rng(platform)
    day = 27028 + random.integers(0, 240) / 24 + 10 * np.arange(profiles)
    lat = random.uniform(24, 38) + random.normal(0, 0.2, profiles).cumsum()
    lon = random.uniform(-55, -37) + random.normal(-0.05, 0.25, profiles).cumsum()
    pressure = 5 + 1990 * np.linspace(0, 1, levels) ** 2 + random.random((profiles, levels))
    warmth = (surface_temperature(day, lat, lon)[:, None] - 3) * np.exp(-pressure / 620)
    temperature = 3 + warmth + random.normal(0, 0.03, pressure.shape)
    spikes = random.random(pressure.shape) < 0.005
    measured = {
        "PRES": (pressure.round(1), "decibar"),
        "TEMP": ((temperature + 6 * spikes).round(3), "degree_Celsius"),
        "PSAL": ((34.9 + warmth / 10).round(3), "psu"),
    }
    path, title = HERE / "argo" / f"{platform}_prof.nc", "Synthetic profiles of an Argo-like float"
    with create(
        path, "NETCDF3_CLASSIC", title, N_PROF=profiles, N_LEVELS=levels, STRING8=8
    ) as file:
        number = np.frombuffer(f"{platform:<8}".encode(), "S1")
        add(file, "PLATFORM_NUMBER", "S1", "N_PROF STRING8", np.tile(number, (profiles, 1)))
        add(file, "CYCLE_NUMBER", "i4", "N_PROF", np.arange(profiles) + 1)
        add(file, "JULD", "f8", "N_PROF", day, units=TIME_UNITS)
        add(file, "LATITUDE", "f8", "N_PROF", lat.round(3), units="degree_north")
        add(file, "LONGITUDE", "f8", "N_PROF", lon.round(3), units="degree_east")
        for name, (values, units) in measured.items():
            add(file, name, "f4", "N_PROF N_LEVELS", values, units=units, fill=99999)
        flags = np.where(spikes, b"4", b"1")
        add(file, "TEMP_QC", "S1", "N_PROF N_LEVELS", flags, conventions="1: good, 4: bad")


if __name__ == "__main__":
    for year in (2023, 2024):
        write_grid(year)
    for platform in (9900001, 9900002, 9900003):
        write_float(platform)
