"""Opening a datasets root, and starting statements on it."""

from __future__ import annotations

import os
from functools import partial

import pyarrow as pa

from pharos._native import Query, Root
from pharos._result import Result, warn_of_skipped

UNIT_ROWS = 32_000_000

Location = str | os.PathLike[str]
Setting = Location | int | bool


class Connection:
    """A folder or a bucket's URL, and settings by their names. Threads may share it."""

    def __init__(self, datasets: Location = ".", **settings: Setting) -> None:
        self._datasets = os.fspath(datasets)
        self._settings = {name: str(value) for name, value in settings.items()}
        self._root = Root(self._datasets, self._settings)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Results that have been started can still be read."""
        self._root.close()

    def sql(self, statement: str, unit: str | None = None) -> Result:
        """Starts a statement, or one of its `units`."""
        query = Query(self._root, statement)
        stream = query.stream() if unit is None else query.stream_unit(unit)
        # By the time that attributes are wanted, this connection may be closed.
        describe = partial(_describe, statement, self._datasets, self._settings)
        return Result(query, stream, describe)

    def describe(self, statement: str) -> pa.Schema:
        """A query's columns, with their variables' text attributes as metadata. Runs nothing."""
        return Query(self._root, statement).describe()

    def units(self, statement: str, rows: int = UNIT_ROWS) -> list[str]:
        """Work units of about `rows` rows before filtering, which give each row once."""
        query = Query(self._root, statement)
        units = query.units(rows)
        warn_of_skipped(query)
        return units


def _describe(statement: str, datasets: str, settings: dict[str, str]) -> pa.Schema:
    with Connection(datasets, **settings) as connection:
        return connection.describe(statement)


connect = Connection


def sql(statement: str, datasets: Location = ".", **settings: Setting) -> Result:
    """Starts one statement on a connection of its own."""
    with Connection(datasets, **settings) as connection:
        return connection.sql(statement)
