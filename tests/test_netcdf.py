"""Both NetCDF readers against independent ones, on generated, real and damaged files."""

import gzip
import random

import netCDF4
import numpy as np
import pytest
from harness import SAMPLES, needs_samples
from netcdf_files import CLASSIC, NETCDF4, chars, var, write
from netcdf_oracle import check_file, read_columns

pytest_plugins = ["netcdf_readers"]

REAL = SAMPLES / "netcdf"
CDF2, CDF5 = "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"


def write_records(path, kind, names=("i1", "i2", "i4", "f4", "f8")):
    """Odd sizes, so that each record variable needs its padding."""
    cells = np.arange(15).reshape(5, 3)
    variables = {f"r_{name}": var("t x", cells, name, scale=np.ones(3, name)) for name in names}
    variables |= {"fixed": var("x", [1, 2, 3], "i2"), "name": var("x w", chars([b"ab"] * 3, 5))}
    write(path, variables, kind, unlimited=["t"], title="records")


@pytest.mark.parametrize("kind", [CLASSIC, CDF2, CDF5, NETCDF4])
def test_every_kind_and_type(nc, kind):
    wide = ("u1", "u2", "u4", "i8", "u8") if kind in (CDF5, NETCDF4) else ()
    write_records(nc.folder / "many.nc", kind, ("i1", "i2", "i4", "f4", "f8", *wide))
    write_records(nc.folder / "alone.nc", kind, ("i1",))  # its records are not padded
    for name in ("many.nc", "alone.nc"):
        check_file(name, nc)


def test_more_files_than_the_library_keeps_open(nc):
    for i in range(20):
        write(nc.folder / "f.nc", {"v": var("x", [i], "i4")}, (CLASSIC, NETCDF4)[i % 2])
        (nc.folder / "f.nc").rename(nc.folder / f"a\\b $(c) #{i}.nc")
    assert nc.rows("SELECT sum(v) FROM read_netcdf('@/*.nc')") == [(190,)]


def test_long_header(nc):
    variables = {f"v{i}": var("x", [i], "i4", comment="c" * 999) for i in range(100)}
    write(nc.folder / "f.nc", variables, CLASSIC)
    assert nc.rows("SELECT v0, v99 FROM read_netcdf('@/f.nc')") == [(0, 99)]


def test_streamed_record_count(nc_builtin):
    path = nc_builtin.folder / "f.nc"
    write_records(path, CLASSIC)
    streamed = b"CDF\x01\xff\xff\xff\xff" + path.read_bytes()[8:]
    path.write_bytes(streamed)
    assert nc_builtin.rows("SELECT count(*), max(r_f8) FROM read_netcdf('@/f.nc')") == [(15, 14)]
    (nc_builtin.folder / "cut.nc").write_bytes(streamed[:-9])
    assert "truncated" in nc_builtin.failure("SELECT count(*) FROM read_netcdf('@/cut.nc')")


def test_user_defined_types(nc):
    record = np.dtype([("depth", "f4"), ("pair", "i2", (2,))])
    with netCDF4.Dataset(nc.folder / "f.nc", "w") as file:
        file.createDimension("n", 2)
        cells = np.array([(1.5, [1, 2]), (2.5, [3, 4])], record)
        file.createVariable("obs", file.createCompoundType(record, "record"), "n")[:] = cells
        sky = file.createEnumType("u1", "sky_type", {"clear": 0, "cloudy": 3})
        file.createVariable("sky", sky, "n")[:] = np.array([3, 0], "u1")
        file.createVariable("runs", file.createVLType("i4", "run"), "n")
    check_file("f.nc", nc)
    assert "runs" not in nc.query("FROM read_netcdf('@/f.nc')").column_names
    assert "runs cannot be read" in nc.failure("SELECT runs FROM read_netcdf('@/f.nc')")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (gzip.compress(b"CDF\x01", mtime=0), "gzip"),
        (b"\x0e\x03\x13\x01\0\0\0\0", "HDF4"),
        (b"netcdf f {\n}", "CDL"),
        (b"CDF", "truncated"),
        (bytes(4096), "no NetCDF or HDF5 signature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_not_netcdf(nc, contents, cause):
    (nc.folder / "f.nc").write_bytes(contents)
    message = nc.failure("SELECT count(*) FROM read_netcdf('@/f.nc')")
    assert "f.nc: not a NetCDF file" in message and cause in message


@pytest.mark.parametrize("kind", [CLASSIC, CDF5])
def test_truncated_anywhere(nc, kind):
    write_records(nc.folder / "f.nc", kind)
    whole = (nc.folder / "f.nc").read_bytes()
    for size in [*range(4, len(whole), 37), len(whole) - 1]:
        (nc.folder / f"{size}.nc").write_bytes(whole[:size])
        message = nc.failure(f"SELECT count(*) FROM read_netcdf('@/{size}.nc')")
        assert f"{size}.nc" in message and "truncated" in message


@pytest.mark.parametrize("kind", [CLASSIC, CDF5])
def test_corrupt_files_answer_or_name_themselves(nc_builtin, kind):
    variables = {
        "size": var("cast", [1, 2], "i4", sample_dimension="obs"),
        "t": var("obs", [1, 2, 3], "f4", units="days since 2000-1-1", bounds="b"),
        "b": var("obs nv", np.ones((3, 2)), "i2", scale_factor=np.float32(2), _FillValue=3),
        "name": var("cast w", chars([b"a", b"b"], 3), _FillValue=b" "),
    }
    write(nc_builtin.folder / "f.nc", variables, kind, unlimited=["obs"])
    whole, chance, refused = (nc_builtin.folder / "f.nc").read_bytes(), random.Random(kind), 0
    for case in range(150):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.choice([0, 1, 2, 3, 5, 6, 127, 128, 255])
        (nc_builtin.folder / f"{case}.nc").write_bytes(damaged)
        response = nc_builtin.post(f"FROM read_netcdf('@/{case}.nc')")
        if not response.ok:
            assert f"{case}.nc" in response.text
            refused += 1
    assert 0 < refused < 150


def real_files():
    return sorted(str(path.relative_to(REAL)) for path in REAL.rglob("*") if path.is_file())


@needs_samples
@pytest.mark.parametrize("path", real_files())
def test_real_file(nc_real, path):
    check_file(path, *nc_real)


@needs_samples
@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("argo/float_5900865/*.nc", ["TEMP"]),
        ("argo/mixed_centres/*.nc", ["TEMP"]),
        ("argo/*_prof.nc", ["PRES"]),
        ("climate/hadgem2_360day/*.nc", ["tas"]),
        ("glider/*.nc", ["TEMP", "temp"]),
        ("roms/ocean_his_*.nc", ["temp"]),
    ],
)
def test_real_collection(nc_real, pattern, names):
    files = [read_columns(path)[0] for path in REAL.glob(pattern)]
    arrays = [file[name].values for file in files for name in names if name in file]
    cells = np.concatenate([array.drop_null().to_numpy() for array in arrays])
    source = f"read_netcdf('@/{pattern}')"
    for reader in nc_real:
        summary = reader.rows(f"SELECT count({names[0]}), sum({names[0]}) FROM {source}")
        assert summary == [(cells.size, pytest.approx(cells.sum(dtype="f8")))]
        assert reader.query(f"SELECT * FROM {source}").num_rows == sum(map(len, arrays))
