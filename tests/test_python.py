"""The Python package over libpharos, against the command line and xarray."""

import gc
import os
import shutil
import signal
import threading

import harness
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from test_engine_answers import UNMATCHED_RANGES

harness.use_library()
import pharos  # noqa: E402

EXAMPLES = harness.CHECKOUT / "examples"


def write(path, **variables):
    """Each variable is (dimensions, values, options of createVariable)."""
    path.parent.mkdir(exist_ok=True)
    with netCDF4.Dataset(path, "w") as file:
        for name, (dimensions, values, *options) in variables.items():
            values = np.asarray(values)
            for dimension, length in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, length)
            file.createVariable(name, values.dtype, [*dimensions], **dict(*options))[:] = values


def by_units(root, sql, rows):
    """Checks that the units give the query's columns and rows, and returns them."""
    with pharos.connect(root) as connection:
        whole = connection.sql(sql).to_arrow()
        units = connection.units(sql, rows)
        parts = [connection.sql(sql, unit).to_arrow() for unit in units]
    order = [(pc.field(i), "ascending") for i in range(whole.num_columns)]
    assert whole.num_rows and pa.concat_tables(parts).sort_by(order).equals(whole.sort_by(order))
    return units


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM 'sst/*.nc'",
        "SELECT * FROM 'argo/*.nc' WHERE TEMP > 10",
        "SELECT lat FROM 'sst/*.nc' WHERE lat > 900",
        "SELECT 7 / 2 AS a, [1, 2] AS b, {'x': 'é'} AS c, 'a'::ENUM('a', 'b') AS d, 1.5 AS e",
    ],
)
def test_answers_equal_the_command_lines(sql):
    table = pharos.sql(sql, EXAMPLES).to_arrow()
    gc.collect()  # the rows outlive the engine
    assert table.equals(harness.query(EXAMPLES, sql))


def test_pandas_and_xarray_equal_xarrays_own():
    result = pharos.sql("SELECT time, lat, lon, sst FROM 'sst/sst_2023.nc'", EXAMPLES)
    with xr.open_dataset(EXAMPLES / "sst/sst_2023.nc") as file:
        theirs = file.sst.load()
    ours = result.to_xarray("time", "lat", "lon").sst
    xr.testing.assert_allclose(ours, theirs)
    assert ours.attrs["units"] == theirs.attrs["units"]
    assert "units" not in ours.time.attrs
    np.testing.assert_allclose(result.to_pandas().sst, theirs.values.ravel(), rtol=1e-5)
    assert dict(result.to_xarray().sizes) == {"row": theirs.size}
    assert pa.table(result).equals(result.to_arrow())
    with pytest.raises(pharos.Error, match="same time, lat: name more"):
        result.to_xarray("time", "lat")


def test_batches_are_read_once():
    result = pharos.sql("FROM range(100000)")
    assert sum(map(len, result.batches())) == 100000
    with pytest.raises(pharos.Error, match="read already"):
        result.to_arrow()


@pytest.mark.parametrize(
    "sql",
    [
        "SELEC 1",
        "SELECT sts FROM 'sst/*.nc'",
        "FROM read_netcdf('<b>none</b>.nc')",
        "SELECT CASE WHEN range > 3000000 THEN error('late') END FROM range(4000000)",
    ],
)
@pytest.mark.parametrize("read", [pharos.Result.to_arrow, lambda result: list(result.batches())])
def test_an_error_has_the_command_lines_message(sql, read):
    with pytest.raises(pharos.Error) as caught:
        read(pharos.sql(sql, EXAMPLES))
    assert f"pharos: {caught.value}\n" == harness.failure(EXAMPLES, sql)


def test_misuse_is_an_error():
    with pytest.raises(pharos.Error, match="no setting is named 'thread'"):
        pharos.connect(thread=1)
    with pytest.raises(pharos.Error, match="not a whole number"):
        pharos.connect(worker_threads="many")
    with pytest.raises(pharos.Error, match="NUL"):
        pharos.sql("SELECT 1\0 WHERE false")
    with pharos.connect() as connection:
        pass
    with pytest.raises(pharos.Error, match="closed"):
        connection.sql("SELECT 1")


def test_tables_are_shared_with_the_command_line(tmp_path):
    pharos.sql("CREATE TABLE t AS SELECT 42 AS n", EXAMPLES, data_dir=tmp_path)
    assert harness.rows(EXAMPLES, "FROM t", BEACON_DATA_DIR=tmp_path) == [(42,)]


def test_skipped_files_are_warned_of(tmp_path):
    shutil.copy(EXAMPLES / "sst/sst_2023.nc", tmp_path)
    (tmp_path / "bad.nc").write_text("no")
    with pytest.warns(UserWarning, match="skipped bad.nc"):
        pharos.sql("FROM read_netcdf('*.nc', skip_errors := true)", tmp_path).to_arrow()


def test_ctrl_c_cancels():
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        pharos.sql("SELECT sum(hash(range)) FROM range(1000000000000000)").to_arrow()


@pytest.mark.parametrize("rows", [3000, 10**9])
@pytest.mark.parametrize(
    "sql",
    [
        "FROM 'sst/*.nc'",
        "SELECT time, lon, sst * 2 AS twice FROM 'sst/*.nc' WHERE lat > 20 AND month(time) = 3",
        "SELECT PRES, TEMP, filename FROM read_netcdf('argo/*.nc', filename := true)",
    ],
)
def test_units_give_each_row_once(sql, rows):
    assert (len(by_units(EXAMPLES, sql, rows)) == 1) == (rows == 10**9)


def test_a_large_file_is_cut_along_its_chunks(tmp_path):
    cells = np.arange(2 * 300 * 200).reshape(2, 300, 200)
    write(tmp_path / "a.nc", v=("tyx", cells, {"chunksizes": (1, 50, 64), "zlib": True}))
    sql = "FROM 'a.nc' WHERE y > 20"
    with pharos.connect(tmp_path) as connection:
        sizes = [len(connection.sql(sql, u).to_arrow()) for u in by_units(tmp_path, sql, 40000)]
    assert sizes == [2 * 79 * 200, 2 * 100 * 200, 2 * 100 * 200]


def test_a_unit_keeps_the_sources_columns_and_types(tmp_path):
    write(tmp_path / "year=1/a.nc", v=("x", np.int16([1, 2])))
    write(tmp_path / "year=2/[b].nc", v=("x", [0.5, 1.5]), w=("x", np.int8([3, 4])))
    write(tmp_path / "year=x/c.nc", v=("x", np.int16([5, 6])))
    assert len(by_units(tmp_path, "FROM '*/*.nc'", 2)) == 3
    assert len(by_units(tmp_path, "FROM '*/*.nc' WHERE year = '1'", 2)) == 1


def test_a_unit_keeps_the_sources_grid(tmp_path):
    """Alone, the first two files would be read along y."""
    for name, x, y in ("a", 2, 3), ("b", 2, 3), ("c", 50, 3):
        write(tmp_path / f"{name}.nc", v=("x", np.arange(x)), w=("y", np.arange(y)))
    assert len(by_units(tmp_path, "FROM '*.nc'", 2)) > 3


def test_a_unit_opens_only_its_files_and_a_witness(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.nc", v=("x", [1, 2]))
    units = by_units(tmp_path, "FROM '*.nc'", 2)
    (tmp_path / "b.nc").write_text("broken")
    with pharos.connect(tmp_path) as connection:
        assert len(connection.sql("FROM '*.nc'", units[2]).to_arrow()) == 2
        write(tmp_path / "b.nc", v=("x", [1, 2, 3]))
        with pytest.raises(pharos.Error, match="b.nc or another file of its source has changed"):
            connection.sql("FROM '*.nc'", units[1])
        for unit, message in ("2 {}", "version"), ('1 {"a":1}', "damaged"):
            with pytest.raises(pharos.Error, match=message):
                connection.sql("FROM '*.nc'", unit)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT avg(lat) AS a FROM 'sst/*.nc'",
        "SELECT DISTINCT lat FROM 'sst/*.nc'",
        "SELECT lat FROM 'sst/*.nc' LIMIT 3",
        "SELECT lat FROM 'sst/*.nc' WHERE time = (SELECT max(time) FROM 'sst/*.nc')",
        "SELECT lat, row_number() OVER () AS n FROM 'sst/*.nc'",
        "FROM range(5000)",
    ],
)
def test_what_cannot_be_cut_is_one_unit(sql):
    assert len(by_units(EXAMPLES, sql, 100)) == 1


def test_the_library_mends_the_engines_range_join_too():
    assert pharos.sql(UNMATCHED_RANGES.format("FULL"), EXAMPLES).to_arrow().num_rows == 6000
