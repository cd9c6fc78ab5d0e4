"""Clients that use a server in every way, and check each answer against the values in the files."""

import io
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import requests
import xarray as xr

from bench.jobs.flight import Client as FlightClient
from bench.pharos import Server

VALUES = np.random.default_rng(0).integers(0, 1000, (24, 60, 90), dtype=np.int32)
SOURCES = [
    "read_netcdf('netcdf4/*.nc')",
    "read_netcdf('classic/*.nc')",
    "read_zarr('grid.zarr')",
    "read_atlas('grid.atlas')",
    "read_bbf('grid.bbf')",
    "read_parquet('grid.parquet')",
    "read_arrow('grid.arrow')",
    "read_csv('grid.csv')",
    "external",
    "managed",
]
ENDLESS = "SELECT v, i FROM external, range(1000000000) t(i)"


def fill(root: Path, server: Server) -> None:
    """Gives each of SOURCES the same values."""
    axes = dict(zip(("step", "y", "x"), map(np.arange, VALUES.shape), strict=True))
    grid = xr.Dataset({"v": (tuple(axes), VALUES)}, axes)
    for folder in "netcdf4", "classic":
        (root / folder).mkdir()
    for step in range(0, len(VALUES), 2):
        part, packing = grid.isel(step=slice(step, step + 2)), {"v": {"zlib": True}}
        part.to_netcdf(root / f"netcdf4/{step:02}.nc", encoding=packing)
        part.to_netcdf(root / f"classic/{step:02}.nc", format="NETCDF3_CLASSIC")
    grid.to_zarr(root / "grid.zarr", zarr_format=2, encoding={"v": {"chunks": (4, 30, 90)}})
    for ending in "atlas", "bbf":
        server.query(f"COPY (FROM {SOURCES[0]}) TO 'grid.{ending}'")
    for ending in "parquet", "arrow", "csv":
        server.query(f"COPY (SELECT step, y, x, v FROM {SOURCES[0]}) TO 'grid.{ending}'")
    server.query("CREATE EXTERNAL TABLE external STORED AS NC LOCATION 'netcdf4'")
    server.query("CREATE TABLE managed AS SELECT step, y, x, v FROM external")


def expect(found: Any, wanted: Any, what: object) -> None:
    if not np.array_equal(found, wanted):
        raise RuntimeError(f"{what}\ngave {found}\nand not {wanted}")


def read_netcdf(content: bytes) -> dict[str, np.ndarray]:
    with h5py.File(io.BytesIO(content)) as file:
        return {"v": file["v"][:]}


class MixedClient:
    """Each of `actions` makes a few requests, and raises if an answer is wrong."""

    def __init__(self, server: Server, number: int) -> None:
        self.server, self.number = server, number
        self.random = random.Random(number)
        self.http = requests.Session()
        self.http.trust_env = False
        self.flight = FlightClient(server)
        self.sent: list[int] = []
        self.actions: list[Callable[[], None]] = [
            *[self.aggregate, self.select, self.ingest] * 2,
            *[self.json_form, self.download, self.flight_select, self.mistake, self.browse],
            *[self.hang_up, self.flight_cancel, self.upload, self.medians, self.highest],
        ]

    def request(self, method: str, path: str, status: int = 200, **options: Any) -> bytes:
        response = self.http.request(method, self.server.url + path, timeout=120, **options)
        if response.status_code != status:
            raise RuntimeError(f"{path} {options}: {response.status_code} {response.text[:500]}")
        return response.content

    def query(self, body: dict[str, Any]) -> pa.Table:
        return pa.ipc.open_stream(self.request("POST", "/api/query", json=body)).read_all()

    def selection(self) -> tuple[str, np.ndarray]:
        step, y = self.random.randrange(len(VALUES)), self.random.randrange(1, VALUES.shape[1])
        source = self.random.choice(SOURCES)
        return f"SELECT v FROM {source} WHERE step = {step} AND y < {y}", VALUES[step, :y].ravel()

    def aggregate(self) -> None:
        x, source = self.random.randrange(VALUES.shape[2]), self.random.choice(SOURCES)
        sql = f"SELECT sum(v)::BIGINT AS v FROM {source} WHERE x >= {x} GROUP BY step ORDER BY step"
        expect(self.query({"sql": sql})["v"], VALUES[:, :, x:].sum((1, 2)), sql)

    def medians(self) -> None:
        source = self.random.choice(SOURCES)
        sql = f"SELECT median(v) AS v FROM {source} GROUP BY v > 100 ORDER BY 1"
        parts = (VALUES[VALUES <= 100], VALUES[VALUES > 100])
        expect(self.query({"sql": sql})["v"], np.array([np.median(part) for part in parts]), sql)

    def highest(self) -> None:
        sql = f"SELECT v FROM {self.random.choice(SOURCES)} ORDER BY v DESC LIMIT 50"
        expect(self.query({"sql": sql})["v"], np.sort(VALUES, None)[:-51:-1], sql)

    def select(self) -> None:
        sql, wanted = self.selection()
        expect(self.query({"sql": sql})["v"], wanted, sql)

    def flight_select(self) -> None:
        sql, wanted = self.selection()
        expect(self.flight.stream(sql).read_all()["v"], wanted, sql)

    def json_form(self) -> None:
        least = self.random.randrange(980, 1000)
        filters = [{"column": "v", "min": least}]
        body = {"from": "external", "select": ["v"], "filters": filters, "sort_by": [{"Asc": "v"}]}
        expect(self.query(body)["v"], np.sort(VALUES[least <= VALUES]), body)

    def download(self) -> None:
        readers: dict[str, Callable[[bytes], Any]] = {
            "csv": lambda content: pyarrow.csv.read_csv(io.BytesIO(content)),
            "parquet": lambda content: pq.read_table(io.BytesIO(content)),
            "netcdf": read_netcdf,
        }
        (sql, wanted), name = self.selection(), self.random.choice(list(readers))
        body = {"sql": sql, "output": {"format": name}}
        expect(readers[name](self.request("POST", "/api/query", json=body))["v"], wanted, body)

    def mistake(self) -> None:
        sql = f"SELECT absent FROM {self.random.choice(SOURCES)}"
        expect(b"absent" in self.request("POST", "/api/query", 400, json={"sql": sql}), True, sql)

    def browse(self) -> None:
        listing = self.request("GET", "/api/datasets", params={"pattern": "classic/*"})
        expect(listing.count(b".nc"), len(VALUES) // 2, "the datasets")
        expect(b"managed" in self.request("GET", "/api/tables"), True, "the tables")
        expect(b"pharos_queries_total" in self.request("GET", "/metrics"), True, "the metrics")

    def hang_up(self) -> None:
        """Half of the time, the super-user has stopped the query first."""
        url = f"{self.server.url}/api/query"
        with self.http.post(url, json={"sql": ENDLESS}, stream=True, timeout=120) as response:
            expect(response.status_code, 200, ENDLESS)
            if self.random.random() < 0.5:
                path = f"/api/admin/queries/{response.headers['x-beacon-query-id']}"
                self.request("DELETE", path, 204, auth=self.server.login)

    def flight_cancel(self) -> None:
        reader = self.flight.stream(ENDLESS)
        reader.read_chunk()
        reader.cancel()

    def upload(self) -> None:
        value, login = self.random.randrange(10**6), self.server.login
        where = {"path": f"uploads/{self.number}.csv", "overwrite": "true"}
        path = "/api/admin/datasets/upload"
        self.request("POST", path, params=where, data=f"v\n{value}\n", auth=login)
        expect(self.query({"sql": f"FROM '{where['path']}'"})["v"], [value], where)

    def ingest(self) -> None:
        """Every row that was acknowledged is in the next answer, once."""
        values = [self.random.randrange(1000) for _ in range(20)]
        rows = [{"sender": self.number, "v": value} for value in values]
        headers = {"dbms": "lab", "table": f"t{self.number % 4}", "mode": "streaming"}
        self.request("PUT", "/", headers=headers, json=rows, auth=self.server.login)
        self.sent += values
        sql = f"""SELECT unnest([count(*), sum(v)::BIGINT]) AS v FROM lab.{headers["table"]}
                  WHERE sender = {self.number}"""
        expect(self.query({"sql": sql})["v"], [len(self.sent), sum(self.sent)], sql)
