"""Ten days of the grid, 10.4 million rows, from files to a file in each format.

Pharos sends them over HTTP. The peers read with xarray and write with no server in between.
"""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import xarray as xr

from bench.clients import download
from bench.grids import daily_grids
from bench.measure import scratch, timed
from bench.pharos import Server
from bench.report import Report, job

GLOB = "sst_2020-03-1?.nc"
SQL = f"SELECT time, lat, lon, sst FROM read_netcdf('{GLOB}')"
NAMES = ["time", "lat", "lon", "sst"]


def read_grid() -> xr.Dataset:
    days = [xr.load_dataset(path) for path in sorted(daily_grids().glob(GLOB))]
    return xr.concat(days, "time", coords="minimal", compat="override", join="override")


def flatten(grid: xr.Dataset) -> dict[str, np.ndarray]:
    """Several times faster than to_dataframe."""
    columns = xr.broadcast(grid.time, grid.lat, grid.lon, grid.sst)
    return {name: column.values.ravel() for name, column in zip(NAMES, columns, strict=True)}


def read_rows() -> pa.Table:
    columns = flatten(read_grid())
    return pa.table({name: pa.array(columns[name], from_pandas=name == "sst") for name in NAMES})


def write_arrow(path: Path) -> None:
    rows = read_rows()
    with pa.ipc.new_file(path, rows.schema) as file:
        file.write_table(rows)


def write_arrow_stream(path: Path) -> None:
    rows, options = read_rows(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(path, rows.schema, options=options) as file:
        file.write_table(rows, max_chunksize=64000)


def write_geoparquet(path: Path) -> None:
    rows = read_rows()
    axes = [rows[name].chunk(0).cast(pa.float64()) for name in ("lon", "lat")]
    pq.write_table(rows.append_column("geometry", pa.StructArray.from_arrays(axes, "xy")), path)


def write_netcdf(path: Path) -> None:
    columns = flatten(read_grid())
    xr.Dataset({name: ("obs", values) for name, values in columns.items()}).to_netcdf(path)


def write_odv(path: Path) -> None:
    """The same fields at the same level of deflate, but with no sorting into kinds."""
    rows = read_rows()
    fields = [pa.repeat(text, len(rows)) for text in ("unknown", "1", "*")]
    fields += [rows[name] for name in ("time", "lon", "lat", "time")]
    table = pa.table([*fields, pa.repeat(0, len(rows)), rows["sst"]], names=[*"abcdefgh", "sst"])
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none")
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("profile.txt", "w") as sheet,
    ):
        pyarrow.csv.write_csv(table, sheet, options)


def read_odv(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive, archive.open("profile.txt") as sheet:
        while sheet.readline().startswith(b"//"):
            pass
        return pyarrow.csv.read_csv(
            sheet,
            pyarrow.csv.ReadOptions(column_names=[*"abcdefgh", "sst"]),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(include_columns=["sst"], column_types={"sst": pa.float32()}),
        )


@dataclass(frozen=True)
class Format:
    name: str
    request: Any
    peer: Callable[[Path], Any]
    read: Callable[[Path], Any]  # gives something with a column sst
    sql: str = SQL


FORMATS = [
    Format("arrow_stream", None, write_arrow_stream, lambda p: pa.ipc.open_stream(p).read_all()),
    Format("arrow_file", "arrow", write_arrow, lambda p: pa.ipc.open_file(p).read_all()),
    Format("parquet", "parquet", lambda p: pq.write_table(read_rows(), p), pq.read_table),
    Format("geoparquet", "geoparquet", write_geoparquet, pq.read_table),
    Format(
        "csv",
        "csv",
        lambda p: pyarrow.csv.write_csv(read_rows(), p),
        lambda p: pyarrow.csv.read_csv(
            p, convert_options=pyarrow.csv.ConvertOptions(column_types={"sst": pa.float32()})
        ),
    ),
    Format("netcdf", "netcdf", write_netcdf, xr.load_dataset),
    Format(
        "nd_netcdf",
        {"nd_netcdf": {"dimension_columns": NAMES[:3]}},
        lambda p: read_grid().drop_encoding().to_netcdf(p),
        xr.load_dataset,
    ),
    Format("odv", "odv", write_odv, read_odv, SQL.replace("sst FROM", "0 AS depth, sst FROM")),
]


def race(report: Report, form: Format) -> None:
    ours, theirs = scratch() / "ours", scratch() / "theirs"
    body = {"sql": form.sql, "output": form.request and {"format": form.request}}

    def fetch() -> None:
        ours.unlink(missing_ok=True)
        with ours.open("wb", buffering=0) as file:
            file.writelines(download(server.port, body))

    def write() -> None:
        theirs.unlink(missing_ok=True)
        form.peer(theirs)

    def files_agree(*_: object) -> bool:
        """Whatever the order of the rows."""
        a, b = (np.sort(np.asarray(form.read(path)["sst"]), None) for path in (ours, theirs))
        return a.shape == b.shape and np.allclose(a, b, atol=1e-5, equal_nan=True)

    with Server(daily_grids()) as server:
        title = f"10 million rows as {form.name}"
        report.race(title, timed(fetch), {"xarray": timed(write)}, goal=2, agree=files_agree)
    ours.unlink()
    theirs.unlink(missing_ok=True)


def declare(form: Format) -> None:
    def run(report: Report) -> None:
        race(report, form)

    run.__name__ = form.name
    job(daily_grids)(run)


for each in FORMATS:
    declare(each)
