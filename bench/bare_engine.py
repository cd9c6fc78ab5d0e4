"""A program that runs one query on the SQL engine alone and prints its last column as numbers."""

import ctypes
import sys

RESULT_BYTES = 48


def main(library: str, sql: str) -> None:
    engine = ctypes.CDLL(library)
    engine.duckdb_value_double.restype = ctypes.c_double
    engine.duckdb_result_error.restype = ctypes.c_char_p
    database, connection = ctypes.c_void_p(), ctypes.c_void_p()
    result = ctypes.create_string_buffer(RESULT_BYTES)
    engine.duckdb_open(None, ctypes.byref(database))
    engine.duckdb_connect(database, ctypes.byref(connection))
    if engine.duckdb_query(connection, sql.encode(), result):
        sys.exit(engine.duckdb_result_error(result).decode())
    last = ctypes.c_uint64(engine.duckdb_column_count(result) - 1)
    for row in range(engine.duckdb_row_count(result)):
        print(engine.duckdb_value_double(result, last, ctypes.c_uint64(row)))


if __name__ == "__main__":
    main(*sys.argv[1:])
