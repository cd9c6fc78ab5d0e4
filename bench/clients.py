"""HTTP clients that cost little, since they share the processors with the server."""

import http.client
import itertools
import json
import selectors
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

LAST_CHUNK = b"\r\n0\r\n\r\n"


def download(port: int, body: dict[str, Any]) -> Iterator[memoryview]:
    """The pieces of a result, each valid until the next."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/api/query", json.dumps(body), headers)
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(response.read().decode())
        piece = memoryview(bytearray(1 << 20))
        while size := response.readinto(piece):
            yield piece[:size]


def _query_request(sql: str) -> bytes:
    body = json.dumps({"sql": sql})
    head = "POST /api/query HTTP/1.1\r\nHost: pharos\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def _connect(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port))


def crowd(port: int, statements: Sequence[str], clients: int, seconds: float) -> np.ndarray:
    """The time of each query that was answered in `seconds`, with `clients` asking at once."""
    requests = itertools.cycle([_query_request(sql) for sql in statements])
    asked: dict[socket.socket, tuple[float, bytearray]] = {}
    latencies = []

    def ask(connection: socket.socket) -> None:
        asked[connection] = time.perf_counter(), bytearray()
        connection.sendall(next(requests))

    with ExitStack() as stack:
        ready = stack.enter_context(selectors.DefaultSelector())
        end = time.perf_counter() + seconds
        for _ in range(clients):
            connection = stack.enter_context(_connect(port))
            ready.register(connection, selectors.EVENT_READ, connection)
            ask(connection)
        while time.perf_counter() < end:
            for key, _events in ready.select(0.1):
                start, reply = asked[key.data]
                reply += key.data.recv(1 << 16)
                if not reply.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(reply.decode(errors="replace"))
                if reply.endswith(LAST_CHUNK):
                    latencies.append(time.perf_counter() - start)
                    ask(key.data)
    return np.array(latencies)


@contextmanager
def running(port: int, sql: str, count: int) -> Iterator[None]:
    """Keeps `count` copies of a query going, which must not have answered by the end."""
    with ExitStack() as stack:
        connections = [stack.enter_context(_connect(port)) for _ in range(count)]
        for connection in connections:
            connection.sendall(_query_request(sql))
        yield
        for connection in connections:
            try:
                reply = connection.recv(4096, socket.MSG_DONTWAIT)
            except BlockingIOError:
                continue
            raise RuntimeError(f"a query ended too soon: {reply!r}")


def health_checks(port: int, count: int) -> np.ndarray:
    """The time of each, on one connection, with a pause between them as a monitor would make."""
    latencies = []
    with _connect(port) as connection:
        for _ in range(count):
            time.sleep(0.001)
            start, reply = time.perf_counter(), b""
            connection.sendall(b"GET /api/health HTTP/1.1\r\nHost: pharos\r\n\r\n")
            while not reply.endswith(b"Ok"):
                if not (piece := connection.recv(4096)):
                    raise RuntimeError(f"health answered {reply!r}")
                reply += piece
            latencies.append(time.perf_counter() - start)
    return np.array(latencies)
