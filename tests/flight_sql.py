"""Flight SQL over pyarrow's Flight, which has the transport but not the commands."""

import base64

import pyarrow as pa
from pyarrow import flight

PREFIX = "type.googleapis.com/arrow.flight.protocol.sql."


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(*fields):
    """A message from pairs of a field's number and its value."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(content)), content]
    return b"".join(parts)


def decode(message):
    """The last value of each field, by its number."""
    rest, fields = iter(bytes(message)), {}

    def number(byte):
        return byte if byte < 128 else byte & 127 | number(next(rest)) << 7

    for first in rest:
        key, value = number(first), number(next(rest))
        fields[key >> 3] = bytes(next(rest) for _ in range(value)) if key & 7 else value
    return fields


def pack(name, *fields):
    return encode((1, PREFIX + name), (2, encode(*fields)))


def unpack(message):
    return decode(decode(message).get(2, b""))


def command(name, *fields):
    return flight.FlightDescriptor.for_command(pack(name, *fields))


def basic(login):
    return (b"authorization", b"Basic " + base64.b64encode(":".join(login).encode()))


class Client:
    """Logs in by a handshake, unless `login` is None."""

    def __init__(self, address, login=None, **tls):
        self.flight = flight.connect(f"grpc{'+tls' if tls else ''}://{address}", **tls)
        headers = [self.flight.authenticate_basic_token(*login)] if login else []
        self.options = flight.FlightCallOptions(headers=headers, timeout=60)

    def info(self, descriptor):
        if isinstance(descriptor, str):
            descriptor = command("CommandStatementQuery", (1, descriptor))
        return self.flight.get_flight_info(descriptor, self.options)

    def reader(self, info):
        return self.flight.do_get(info.endpoints[0].ticket, self.options)

    def query(self, descriptor):
        """The answer to SQL or a command. Drivers insist on the schema that was announced."""
        info = self.info(descriptor)
        table = self.reader(info).read_all()
        table.validate(full=True)
        assert table.schema == info.schema
        return table

    def action(self, kind, body):
        replies = self.flight.do_action(flight.Action(kind, body), self.options)
        return [reply.body.to_pybytes() for reply in replies]

    def prepare(self, sql):
        """The handle, and the schemas of the result and of the parameters."""
        request = pack("ActionCreatePreparedStatementRequest", (1, sql))
        reply = unpack(self.action("CreatePreparedStatement", request)[0])
        return reply[1], *(pa.ipc.read_schema(pa.py_buffer(reply[field])) for field in (2, 3))

    def put(self, descriptor, table=None):
        """The count in the reply, if there is one."""
        schema = pa.schema([]) if table is None else table.schema
        writer, reader = self.flight.do_put(descriptor, schema, self.options)
        with writer:
            if table is not None:
                writer.write_table(table)
                writer.done_writing()
            reply = reader.read()  # the Java driver too reads before it ends a plain update
        return None if reply is None else decode(reply.to_pybytes()).get(1, 0)

    def update(self, sql):
        return self.put(command("CommandStatementUpdate", (1, sql)))

    def execute(self, handle, *values):
        descriptor = command("CommandPreparedStatementQuery", (1, handle))
        if values:
            columns = [pa.repeat(value, 1) for value in values]
            self.put(descriptor, pa.table(columns, names=[f"p{i}" for i in range(len(values))]))
        return self.query(descriptor)
