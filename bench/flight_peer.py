"""A pyarrow Flight server that streams from the SQL engine. It prints its port, and each ticket is
a query."""

import duckdb
from pyarrow import flight

BATCH_ROWS = 32768


class Peer(flight.FlightServerBase):
    def __init__(self) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self.engine = duckdb.connect()

    def do_get(self, _context: object, ticket: flight.Ticket) -> flight.RecordBatchStream:
        result = self.engine.cursor().execute(ticket.ticket.decode())
        return flight.RecordBatchStream(result.to_arrow_reader(BATCH_ROWS))


if __name__ == "__main__":
    peer = Peer()
    print(peer.port, flush=True)
    peer.serve()
