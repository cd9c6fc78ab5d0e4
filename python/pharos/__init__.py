"""SQL over scientific files where they lie.

>>> pharos.sql("SELECT time, avg(sst) FROM 'sst/*.nc' GROUP BY time", "examples").to_pandas()
"""

from pharos._connection import Connection, connect, sql
from pharos._native import Error
from pharos._result import Result

__all__ = ["Connection", "Error", "Result", "connect", "sql"]
