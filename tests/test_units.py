"""convert_units, and variables whose units differ between files."""

import pytest
import xarray as xr
from harness import failure, rows


def test_conversions_with_ocean_spellings(tmp_path):
    cases = [
        (273.15, "K", "degree_Celsius", 0),
        (10, "Celsius degree", "kelvin", 283.15),
        (212, "degrees F", "C", 100),
        (1, "decibar=10000 pascals", "Pa", 10_000),
        (1000, "mb", "db", 10),
        (35, "P.S.U.", "1", 35),
        (35, "ppt", "g/kg", 35),
        (50, "%", "1", 0.5),
        (2, " µmol/l ", "mol m-3", 0.002),
        (3, "widgets", "widgets", 3),
    ]
    values = ", ".join(str(case[:3]) for case in cases)
    answers = rows(tmp_path, f"SELECT convert_units(v, a, b) FROM (VALUES {values}) t(v, a, b)")
    assert [answer for (answer,) in answers] == pytest.approx([c[3] for c in cases], abs=1e-9)


def test_units_that_change_from_row_to_row(tmp_path):
    unit = "['m', 'km', NULL][1 + range // 2 % 3]"
    sql = f"SELECT convert_units(nullif(range, 7), {unit}, 'm') FROM range(5000)"
    factors = [1, 1000, None]
    assert rows(tmp_path, sql) == [
        (None if n == 7 or not (factor := factors[n // 2 % 3]) else n * factor,)
        for n in range(5000)
    ]


def test_what_cannot_be_converted(tmp_path):
    assert "unknown unit 'widgets'" in failure(tmp_path, "SELECT convert_units(1, 'widgets', 'm')")
    assert "'kg' and 'm' measure different" in failure(
        tmp_path, "SELECT convert_units(1, 'kg', 'm')"
    )


def test_only_a_real_factor_or_offset_makes_units_mixed(tmp_path):
    pairs = {
        "t": ("K", "degC"),
        "spelt": ("degree_Celsius", "degrees C"),
        "psal": ("1e-3", "1"),
        "psu": ("PSU", "0.001"),
        "pres": ("decibar", "dbar"),
        "unknown": ("widgets", "m"),
        "reciprocal": ("s", "Hz"),
    }
    for side, value in enumerate([283.15, 20.0]):
        variables = {name: ("n", [value], {"units": pair[side]}) for name, pair in pairs.items()}
        xr.Dataset(variables).to_netcdf(tmp_path / f"{side}.nc")
    assert len(rows(tmp_path, f"SELECT {', '.join([*pairs][1:])} FROM '*.nc'")) == 2
    message = failure(tmp_path, "SELECT avg(t) FROM '*.nc'")
    assert all(part in message for part in ("K", "degC", "convert_units"))
    sql = """SELECT avg(convert_units(t, "t.units", 'degC')) FROM '*.nc'"""
    assert rows(tmp_path, sql) == [(pytest.approx(15),)]
