"""A statement's rows, as Arrow, pandas or xarray."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from pharos._native import Error, Query

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# The engine's batches are small, and most consumers pay for each.
BATCH_BYTES = 1 << 20


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.get_total_buffer_size()
        if size >= BATCH_BYTES:
            yield pa.concat_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def warn_of_skipped(query: Query) -> None:
    for line in query.skipped():
        warnings.warn(f"skipped {line}", stacklevel=4)


class Result:
    """Rows are read on first use. All but `batches` keep them, so they can be called again."""

    def __init__(
        self, query: Query, stream: pa.RecordBatchReader, describe: Callable[[], pa.Schema]
    ) -> None:
        self.schema: pa.Schema = stream.schema
        self._unread: tuple[Query, pa.RecordBatchReader] | None = (query, stream)
        self._table: pa.Table | None = None
        self._describe = describe

    def _take(self) -> tuple[Query, pa.RecordBatchReader]:
        unread, self._unread = self._unread, None
        if unread is None:
            raise Error("the rows have been read already: run the statement again")
        return unread

    def _keep(self, read: Callable[[pa.RecordBatchReader], pa.Table]) -> pa.Table:
        if self._table is None:
            query, stream = self._take()
            self._table = query.wait_for(lambda: read(stream))
            warn_of_skipped(query)
        return self._table

    def to_arrow(self) -> pa.Table:
        return self._keep(pa.RecordBatchReader.read_all)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows a few at a time, in flat memory."""
        if self._table is not None:
            yield from self._table.to_batches()
            return
        query, stream = self._take()
        try:
            yield from _joined(stream)
        except pa.ArrowInvalid as error:
            raise Error(str(error)) from None
        warn_of_skipped(query)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> pd.DataFrame:
        # Joining lets the engine use its few buffers again, which costs less than new memory.
        table = self._keep(lambda stream: pa.Table.from_batches(_joined(stream), self.schema))
        return table.to_pandas()

    def to_xarray(self, *dimensions: str) -> xr.Dataset:
        """On a grid over the named columns, or with none along one dimension, `row`."""
        frame = self.to_pandas()
        frame = frame.set_index(list(dimensions)) if dimensions else frame.rename_axis("row")
        if not frame.index.is_unique:
            raise Error(f"several rows have the same {', '.join(dimensions)}: name more dimensions")
        dataset = frame.to_xarray()
        for field in self._describe():
            for name, text in (field.metadata or {}).items():
                dataset[field.name].attrs[name.decode()] = text.decode(errors="replace")
        return dataset
