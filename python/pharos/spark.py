"""Pharos as a data source of Apache Spark. Each partition is a work unit.

>>> pharos.spark.register(spark)
>>> spark.read.format("pharos").option("datasets", "/archive").load("sst/*.nc")
"""

from __future__ import annotations

import datetime
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import datasource as source
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from pharos import Connection, Error
from pharos._connection import UNIT_ROWS

OWN_OPTIONS = {"path", "paths", "from", "datasets", "columns", "where", "push_filters", "unit_rows"}

# Spark has no unsigned integers, and no other unit of time.
SPARK_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.timestamp("ns"): pa.timestamp("us"),
}

COMPARISONS: dict[type, str] = {
    source.EqualTo: "=",
    source.LessThan: "<",
    source.LessThanOrEqual: "<=",
    source.GreaterThan: ">",
    source.GreaterThanOrEqual: ">=",
}


def _spark_type(field: pa.Field) -> pa.DataType:
    return SPARK_TYPES.get(field.type, field.type)


def _quote(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark


def _literal(value: object, kind: pa.DataType) -> str | None:
    """None where the two engines might compare differently."""
    if isinstance(value, int) and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return str(value)
    if isinstance(value, float) and pa.types.is_floating(kind):
        return f"'{value!r}'::{'FLOAT' if kind == pa.float32() else 'DOUBLE'}"
    if isinstance(value, str) and pa.types.is_string(kind) and "\0" not in value:
        return _quote(value, "'")
    if isinstance(value, datetime.datetime) and kind == pa.timestamp("us") and not value.tzinfo:
        return f"TIMESTAMP '{value}'"
    return None


def _condition(test: source.Filter, schema: pa.Schema) -> str | None:
    if isinstance(test, source.Not):
        inner = _condition(test.child, schema)
        return inner and f"NOT ({inner})"
    path: Sequence[str] = getattr(test, "attribute", ())
    if len(path) != 1 or path[0] not in schema.names:
        return None
    column, kind = _quote(path[0], '"'), schema.field(path[0]).type
    if isinstance(test, source.IsNull | source.IsNotNull):
        return f"{column} IS {'NOT ' * isinstance(test, source.IsNotNull)}NULL"
    if isinstance(test, source.In):
        items = [_literal(value, kind) for value in test.value]
        return f"{column} IN ({', '.join(map(str, items))})" if items and all(items) else None
    operator = COMPARISONS.get(type(test))
    literal = operator and _literal(getattr(test, "value", None), kind)
    return literal and f"{column} {operator} {literal}"


@dataclass(frozen=True)
class _Request:
    datasets: str
    settings: Mapping[str, str]
    sql: str
    unit_rows: int

    def connect(self) -> Connection:
        return Connection(self.datasets, **self.settings)

    def describe(self) -> pa.Schema:
        with self.connect() as connection:
            return connection.describe(self.sql)


def _request(options: Mapping[str, str]) -> _Request:
    if ("path" in options) == ("from" in options):
        raise Error("give load() one path or glob, or else set the option 'from'")
    table = options.get("from") or _quote(options["path"], "'")
    where = f" WHERE {options['where']}" if "where" in options else ""
    datasets = options.get("datasets", ".")
    return _Request(
        datasets if "://" in datasets else os.path.abspath(datasets),
        {name: value for name, value in options.items() if name not in OWN_OPTIONS},
        f"SELECT {options.get('columns', '*')} FROM {table}{where}",
        int(options.get("unit_rows", UNIT_ROWS)),
    )


class _Reader(source.DataSourceReader):
    def __init__(self, request: _Request, schema: StructType) -> None:
        names = ", ".join(_quote(name, '"') for name in schema.names)
        self.request = replace(request, sql=f"SELECT {names} FROM ({request.sql}\n)")
        self.schema = to_arrow_schema(schema)

    def partitions(self) -> Sequence[source.InputPartition]:
        with self.request.connect() as connection:
            units = connection.units(self.request.sql, self.request.unit_rows)
        # Spark wants a partition even where nothing can match.
        return [source.InputPartition(unit) for unit in units or [""]]

    def read(self, partition: source.InputPartition) -> Iterator[pa.RecordBatch]:
        if not partition.value:
            return
        with self.request.connect() as connection:
            for batch in connection.sql(self.request.sql, partition.value).batches():
                yield batch.rename_columns(self.schema.names).cast(self.schema)


class _FilteredReader(_Reader):
    """Spark 4.1 keeps one reader for each load(): the last that it pushed filters into.

    Every scan of that load() gets it, filtered or not, and the reader cannot tell them apart. A
    frame that is used twice would lose rows, so this reader is not the default.
    """

    def pushFilters(self, filters: list[source.Filter]) -> Iterable[source.Filter]:
        # A column that the user's schema casts may compare otherwise after the cast.
        pairs = zip(self.request.describe(), self.schema.types, strict=True)
        own = pa.schema(field for field, kind in pairs if _spark_type(field) == kind)
        conditions = [text for test in filters if (text := _condition(test, own))]
        if conditions:
            sql = f"SELECT * FROM ({self.request.sql}\n) WHERE {' AND '.join(conditions)}"
            self.request = replace(self.request, sql=sql)
        return filters


class PharosDataSource(source.DataSource):
    @classmethod
    def name(cls) -> str:
        return "pharos"

    def schema(self) -> StructType:
        own = _request(self.options).describe()
        fields = [(field.name, _spark_type(field)) for field in own]
        return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)

    def reader(self, schema: StructType) -> source.DataSourceReader:
        pushes = self.options.get("push_filters", "false").lower() == "true"
        return (_FilteredReader if pushes else _Reader)(_request(self.options), schema)


def register(spark: SparkSession) -> None:
    """Makes `spark.read.format("pharos")` available in this session."""
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    spark.dataSource.register(PharosDataSource)
