"""Very many small profile files, made by writing values into the bytes of one."""

import os
from collections.abc import Callable
from pathlib import Path

import netCDF4
import numpy as np

from bench.inputs import generated

COUNT, LEVELS, CYCLES = 100_000, 70, 100
FIRST_PLATFORM, FIRST_DAY = 9_000_000, 22_000
UNITS = {
    "JULD": "days since 1950-01-01",
    "LATITUDE": "degree_north",
    "LONGITUDE": "degree_east",
    "PRES": "decibar",
    "TEMP": "degree_Celsius",
    "PSAL": "psu",
}


def _cast(number: int) -> dict[str, np.ndarray]:
    platform, cycle = divmod(number, CYCLES)
    home, random = np.random.default_rng(platform), np.random.default_rng([platform, cycle])
    latitude = home.uniform(-60, 60) + cycle * home.normal(0, 0.05)
    pressure = 4 + 1996 * np.linspace(0, 1, LEVELS) ** 1.6 + random.uniform(0, 0.4, LEVELS)
    warmth = 26 * np.cos(np.radians(latitude)) ** 2 * np.exp(-pressure / 450)
    noise = random.normal(0, 0.02, (2, LEVELS))
    return {
        "PLATFORM_NUMBER": np.array([FIRST_PLATFORM + platform], ">i4"),
        "CYCLE_NUMBER": np.array([cycle], ">i4"),
        "JULD": np.array([FIRST_DAY + home.uniform(0, 2650) + 10 * cycle], ">f8"),
        "LATITUDE": np.array([latitude], ">f8"),
        "LONGITUDE": np.array([home.uniform(-170, 170) + cycle * home.normal(0, 0.05)], ">f8"),
        "PRES": pressure.round(1).astype(">f4"),
        "TEMP": (2 + warmth + noise[0]).round(3).astype(">f4"),
        "PSAL": (34.6 + warmth / 25 + noise[1]).round(3).astype(">f4"),
    }


def _template(path: Path) -> tuple[bytearray, dict[str, int]]:
    """The bytes of a file, and where each variable's values lie in them."""
    marks = _cast(12_345_678)
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.setncatts({"title": "Synthetic vertical profile", "Conventions": "CF-1.8"})
        file.createDimension("N_PROF", 1)
        file.createDimension("N_LEVELS", LEVELS)
        for name, values in marks.items():
            axes = ("N_PROF", "N_LEVELS")[: 1 + (values.size > 1)]
            variable = file.createVariable(name, values.dtype.str[1:], axes, fill_value=99999)
            variable.setncatts({"long_name": name.capitalize(), "units": UNITS.get(name, "1")})
            variable[0] = values.squeeze()
        file.createVariable("TEMP_QC", "S1", axes)[:] = b"1"
    data = bytearray(path.read_bytes())
    path.unlink()
    return data, {name: data.rindex(values.tobytes()) for name, values in marks.items()}


@generated("casts", version=1)
def casts(folder: Path) -> None:
    """NUMBER.nc, all in one folder."""
    data, places = _template(folder / "template")
    for number in range(COUNT):
        for name, values in _cast(number).items():
            data[places[name] : places[name] + values.nbytes] = values.tobytes()
        (folder / f"{number:06}.nc").write_bytes(data)


def linked_casts(name: str, count: int, per_folder: int) -> Callable[[], Path]:
    """The first casts again, as FOLDER/NUMBER.nc."""

    @generated(name, version=1)
    def link(folder: Path) -> None:
        source = casts()
        for number in range(count):
            target = folder / f"{number // per_folder:05}" / f"{number:06}.nc"
            target.parent.mkdir(exist_ok=True)
            os.link(source / target.name, target)

    return link
