"""Readings of a time, a device and three numbers, and servers that take them."""

import base64
import contextlib
import functools
import selectors
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import requests

from bench.inputs import generated
from bench.measure import scratch
from bench.pharos import Server, free_port

ROWS, DEVICES = 2_000_000, 100
START = np.datetime64("2024-03-01T00:00:00", "us")


@generated("sensors", version=1)
def sensors(folder: Path) -> None:
    """The same readings as JSON lines and in InfluxDB's line protocol."""
    rng, index = np.random.default_rng(0), np.arange(ROWS)
    times = START + (index * 10).astype("timedelta64[ms]")
    numbers = [rng.normal(mean, 5, ROWS).round(2).tolist() for mean in (20, 60, 1013)]
    devices = (index % DEVICES).tolist()
    with (folder / "rows.json").open("w") as file:
        for t, d, a, b, c in zip(np.datetime_as_string(times), devices, *numbers, strict=True):
            file.write(f'{{"timestamp":"{t}Z","device":"probe-{d}","a":{a},"b":{b},"c":{c}}}\n')
    with (folder / "rows.influx").open("w") as file:
        for t, d, a, b, c in zip(times.astype(np.int64).tolist(), devices, *numbers, strict=True):
            file.write(f"rows,device=probe-{d} a={a},b={b},c={c} {t}000\n")


@generated("victoria-metrics", version=1)
def victoria_package(folder: Path) -> None:
    """Unpacked and not installed, which would start it on every interface."""
    subprocess.run(["apt-get", "download", "-qq", "victoria-metrics"], cwd=folder, check=True)
    subprocess.run(["dpkg", "-x", *folder.glob("*.deb"), folder], check=True)


@functools.cache
def lines(extension: str) -> list[bytes]:
    return (sensors() / f"rows.{extension}").read_bytes().splitlines()


def http_request(start: str, headers: dict[str, str], body: bytes) -> bytes:
    fields = {"Host": "node", "Content-Length": str(len(body)), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{start} HTTP/1.1\r\n{head}\r\n".encode() + body


def puts(server: Server, rows: int, per_request: int, tables: int = 1) -> list[bytes]:
    """Streaming PUTs of JSON arrays to lab.t0, lab.t1 and so on, in turn."""
    login = base64.b64encode(":".join(server.login).encode()).decode()
    headers = {"Authorization": f"Basic {login}", "dbms": "lab", "mode": "streaming"}
    return [
        http_request(
            "PUT /",
            headers | {"table": f"t{first // per_request % tables}"},
            b"[" + b",".join(lines("json")[first : first + per_request]) + b"]",
        )
        for first in range(0, rows, per_request)
    ]


def send_all(port: int, messages: Iterable[bytes], clients: int) -> None:
    """Each client sends its next request when the last one has been acknowledged."""
    waiting = iter(messages)
    with contextlib.ExitStack() as stack:
        ready = stack.enter_context(selectors.DefaultSelector())
        for _, message in zip(range(clients), waiting, strict=False):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            ready.register(connection, selectors.EVENT_READ, (connection, bytearray()))
            connection.sendall(message)
        while ready.get_map():
            for key, _events in ready.select():
                connection, reply = key.data
                reply += connection.recv(4096)
                if not reply.startswith(b"HTTP/1.1 20"):
                    raise RuntimeError(reply.decode(errors="replace"))
                if not reply.endswith(b"}" if reply.startswith(b"HTTP/1.1 200") else b"\r\n\r\n"):
                    continue
                reply.clear()
                if message := next(waiting, b""):
                    connection.sendall(message)
                else:
                    ready.unregister(connection)


def command(server: Server, text: str) -> requests.Response:
    response = server.session.post(server.url, headers={"command": text})
    if not response.ok:
        raise RuntimeError(response.text)
    return response


def totals(server: Server, table: str = "t0") -> Sequence[float]:
    """The number of rows, and the sum of a column."""
    answer = command(server, f"sql lab select count(*), sum(a) from {table}").json()
    return list(answer["Query"][0].values())


@contextlib.contextmanager
def victoria_metrics() -> Iterator[int]:
    """An empty server with its default settings, and its port."""
    port = free_port()
    program = [str(victoria_package() / "usr/bin/victoria-metrics"), "-retentionPeriod=100y"]
    program += [f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={scratch()}"]
    with subprocess.Popen(program, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield port
        finally:
            process.kill()


def victoria_totals(port: int, rows: int) -> Sequence[float]:
    """Asks until it has them all, since it acknowledges rows before a query can see them."""
    end = int((START + np.timedelta64(1, "D")).astype("datetime64[s]").astype(int))
    with requests.Session() as session:
        session.trust_env = False

        def total(function: str) -> float:
            query = {"query": f"sum({function}(rows_a[2d]))", "time": str(end), "nocache": "1"}
            found = session.get(f"http://127.0.0.1:{port}/api/v1/query", params=query).json()
            return sum(float(series["value"][1]) for series in found["data"]["result"])

        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            session.get(f"http://127.0.0.1:{port}/internal/force_flush")
            if (count := total("count_over_time")) >= rows:
                break
        return count, total("sum_over_time")


def mqtt_packet(kind: int, *fields: bytes) -> bytes:
    """For a packet of under 16,384 bytes."""
    body = b"".join(fields)
    size = [len(body)] if len(body) < 128 else [len(body) & 127 | 128, len(body) >> 7]
    return bytes([kind, *size]) + body


def mqtt_text(text: bytes) -> bytes:
    return len(text).to_bytes(2) + text


def mqtt_login(name: bytes) -> bytes:
    """The name is also the client's and the password."""
    return mqtt_packet(0x10, mqtt_text(b"MQTT"), b"\4\xc2\0\0", mqtt_text(name) * 3)


def mqtt_publication(topic: bytes, number: int, payload: bytes) -> bytes:
    """At QoS 1."""
    return mqtt_packet(0x32, mqtt_text(topic), number.to_bytes(2), payload)
