"""Synthetic profile files with the variables and attributes of the Argo 3.1 format."""

import shutil
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np

from bench.inputs import generated

FLOATS, CYCLES = 40, 30
LEVEL_COUNTS = (56, 71, 72, 115, 120, 499, 996, 1010)  # from old floats to Iridium ones
FILL = 99999.0

PARAMETERS = {
    "PRES": ("sea_water_pressure", "decibar", 0, 12000, 1),
    "TEMP": ("sea_water_temperature", "degree_Celsius", -2.5, 40, 3),
    "PSAL": ("sea_water_salinity", "psu", 2, 41, 3),
}
POSITIONS = {
    "JULD": ("time", "days since 1950-01-01 00:00:00 UTC", "T"),
    "JULD_LOCATION": ("time", "days since 1950-01-01 00:00:00 UTC", "T"),
    "LATITUDE": ("latitude", "degree_north", "Y"),
    "LONGITUDE": ("longitude", "degree_east", "X"),
}
# Leading dimensions, then each text variable with its length.
TEXTS = {
    (): "DATA_TYPE:16 FORMAT_VERSION:4 HANDBOOK_VERSION:4 REFERENCE_DATE_TIME:14 "
    "DATE_CREATION:14 DATE_UPDATE:14",
    ("N_PROF",): "PLATFORM_NUMBER:8 PROJECT_NAME:64 PI_NAME:64 DATA_CENTRE:2 DC_REFERENCE:32 "
    "DATA_STATE_INDICATOR:4 PLATFORM_TYPE:32 FLOAT_SERIAL_NO:32 FIRMWARE_VERSION:32 "
    "WMO_INST_TYPE:4 POSITIONING_SYSTEM:8 VERTICAL_SAMPLING_SCHEME:256",
    ("N_PROF", "N_PARAM"): "STATION_PARAMETERS:16",
    ("N_PROF", "N_CALIB", "N_PARAM"): "PARAMETER:16 SCIENTIFIC_CALIB_EQUATION:256 "
    "SCIENTIFIC_CALIB_COEFFICIENT:256 SCIENTIFIC_CALIB_COMMENT:256 SCIENTIFIC_CALIB_DATE:14",
    ("N_HISTORY", "N_PROF"): "HISTORY_INSTITUTION:4 HISTORY_STEP:4 HISTORY_SOFTWARE:4 "
    "HISTORY_SOFTWARE_RELEASE:4 HISTORY_REFERENCE:64 HISTORY_DATE:14 HISTORY_ACTION:4 "
    "HISTORY_PARAMETER:16 HISTORY_QCTEST:16",
}
PROFILE_FLAGS = ["DIRECTION", "DATA_MODE", "JULD_QC", "POSITION_QC"]
HISTORY_RECORDS = 6


def _length_dimension(length: int) -> str:
    return "DATE_TIME" if length == 14 else f"STRING{length}"


def _characters(text: str, length: int) -> np.ndarray:
    return np.frombuffer(text.ljust(length)[:length].encode(), "S1")


def _declare(
    file: netCDF4.Dataset, name: str, kind: str, dimensions: tuple[str, ...], **attributes: Any
) -> netCDF4.Variable:
    fill = b" " if kind == "S1" else FILL
    variable = file.createVariable(name, kind, dimensions, zlib=True, fill_value=fill)
    long_name = f"{name.replace('_', ' ').capitalize()} of a synthetic float"
    if kind == "S1":
        attributes["conventions"] = "Argo reference tables"
    variable.setncatts({"long_name": long_name, **attributes})
    return variable


def _declare_parameter(file: netCDF4.Dataset, name: str) -> None:
    standard_name, units, lowest, highest, decimals = PARAMETERS[name]
    levels = ("N_PROF", "N_LEVELS")
    display = {
        "units": units,
        "C_format": f"%9.{decimals}f",
        "FORTRAN_format": f"F9.{decimals}",
        "resolution": np.float32(10.0**-decimals),
    }
    valid = {"valid_min": np.float32(lowest), "valid_max": np.float32(highest)}
    _declare(file, f"PROFILE_{name}_QC", "S1", ("N_PROF",))[:] = b"A"
    for variant in (name, f"{name}_ADJUSTED"):
        _declare(file, variant, "f4", levels, standard_name=standard_name, **valid, **display)
        _declare(file, f"{variant}_QC", "S1", levels)
    _declare(file, f"{name}_ADJUSTED_ERROR", "f4", levels, **display)[:] = 0.01


def _write_template(path: Path, data_model: Any, levels: int) -> None:
    """All that profiles share. Copying it is far quicker than declaring 64 variables again."""
    with netCDF4.Dataset(path, "w", format=data_model) as file:
        for length in (14, 256, 64, 32, 16, 8, 4, 2):
            file.createDimension(_length_dimension(length), length)
        sizes = {"N_PROF": 1, "N_PARAM": 3, "N_LEVELS": levels, "N_CALIB": 1, "N_HISTORY": None}
        for name, size in sizes.items():
            file.createDimension(name, size)
        file.title = "Synthetic vertical profile in the Argo format"
        file.setncatts({"Conventions": "Argo-3.1 CF-1.6", "featureType": "trajectoryProfile"})
        file.setncatts({"source": "Pharos benchmarks", "user_manual_version": "3.1"})
        for name in ("HISTORY_START_PRES", "HISTORY_STOP_PRES", "HISTORY_PREVIOUS_VALUE"):
            _declare(file, name, "f4", ("N_HISTORY", "N_PROF"))[:HISTORY_RECORDS] = 5
        for leading, entries in TEXTS.items():
            for name, digits in (entry.split(":") for entry in entries.split()):
                variable = _declare(file, name, "S1", (*leading, _length_dimension(int(digits))))
                if name != "PLATFORM_NUMBER":
                    variable[:] = np.broadcast_to(_characters(name, int(digits)), variable.shape)
        for name in PROFILE_FLAGS:
            _declare(file, name, "S1", ("N_PROF",))[:] = b"1"
        for name in ("CYCLE_NUMBER", "CONFIG_MISSION_NUMBER"):
            _declare(file, name, "i4", ("N_PROF",), conventions="1...N")
        for name, (meaning, units, axis) in POSITIONS.items():
            _declare(file, name, "f8", ("N_PROF",), standard_name=meaning, units=units, axis=axis)
        for name in PARAMETERS:
            _declare_parameter(file, name)


def _profile(platform: int, cycle: int, levels: int) -> dict[str, Any]:
    home = np.random.default_rng(platform)
    random = np.random.default_rng([platform, cycle])
    latitude = home.uniform(-60, 60) + cycle * home.normal(0, 0.1)
    day = 25000 + home.uniform(0, 700) + 10 * cycle
    pressure = 4 + 1996 * np.linspace(0, 1, levels) ** 1.6 + random.uniform(0, 0.4, levels)
    warmth = 26 * np.cos(np.radians(latitude)) ** 2 * np.exp(-pressure / 450)
    measured = {
        "PRES": pressure,
        "TEMP": 2 + warmth + random.normal(0, 0.05, levels),
        "PSAL": 34.6 + warmth / 25 + random.normal(0, 0.01, levels),
    }
    values = {
        "PLATFORM_NUMBER": _characters(str(platform), 8),
        "CYCLE_NUMBER": cycle,
        "JULD": day,
        "JULD_LOCATION": day,
        "LATITUDE": latitude,
        "LONGITUDE": home.uniform(-170, 170) + cycle * home.normal(0, 0.1),
    }
    for name, column in measured.items():
        missing = random.random(levels) < 0.01
        for variant in (name, f"{name}_ADJUSTED"):
            values[variant] = np.where(missing, FILL, column.round(PARAMETERS[name][-1]))
            values[f"{variant}_QC"] = np.where(missing, b"9", b"1")
    return values


def _write_floats(folder: Path, data_model: str) -> None:
    templates = {levels: folder / f"template-{levels}" for levels in LEVEL_COUNTS}
    for levels, template in templates.items():
        _write_template(template, data_model, levels)
    opener = netCDF4.Dataset if data_model == "NETCDF3_CLASSIC" else h5py.File
    for number in range(FLOATS):
        platform, levels = 9900000 + number, LEVEL_COUNTS[number % len(LEVEL_COUNTS)]
        (folder / str(platform)).mkdir()
        for cycle in range(1, CYCLES + 1):
            path = folder / str(platform) / f"D{platform}_{cycle:03}.nc"
            shutil.copyfile(templates[levels], path)
            with opener(path, "r+") as file:
                for name, value in _profile(platform, cycle, levels).items():
                    file[name][0] = value
    for template in templates.values():
        template.unlink()


@generated("argo-classic", version=1)
def argo_classic(folder: Path) -> None:
    """PLATFORM/DPLATFORM_CYCLE.nc in NetCDF-3."""
    _write_floats(folder, "NETCDF3_CLASSIC")


@generated("argo-deflated", version=1)
def argo_deflated(folder: Path) -> None:
    """The same profiles in compressed NetCDF-4."""
    _write_floats(folder, "NETCDF4_CLASSIC")
