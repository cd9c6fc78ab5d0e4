"""Python servers that read a NetCDF-3 file with netCDF4 and send it as Pharos does: over HTTP as an
Arrow stream with zstd, and over Flight uncompressed. It prints their ports. A request is a path."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
from pyarrow import flight

from bench.corner_files import read_classic_table

BATCH_ROWS = 65536


class Http(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        table = read_classic_table(Path(self.path))
        self.send_response_only(200)
        self.end_headers()
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with (
            self.connection.makefile("wb", 1 << 20) as body,
            pa.ipc.new_stream(body, table.schema, options=options) as stream,
        ):
            stream.write_table(table, BATCH_ROWS)


class Flight(flight.FlightServerBase):
    def do_get(self, _context: object, ticket: flight.Ticket) -> flight.RecordBatchStream:
        table = read_classic_table(Path(ticket.ticket.decode()))
        return flight.RecordBatchStream(table.to_reader(BATCH_ROWS))


if __name__ == "__main__":
    http, grpc = HTTPServer(("127.0.0.1", 0), Http), Flight("grpc://127.0.0.1:0")
    threading.Thread(target=http.serve_forever, daemon=True).start()
    print(http.server_port, grpc.port, flush=True)
    grpc.serve()
