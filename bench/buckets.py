"""A real S3 server on loopback, and a proxy to put before it. The tests use both too."""

import contextlib
import http.client
import http.server
import os
import secrets
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import s3fs

from bench.measure import TOOLS
from bench.pharos import free_port


@contextlib.contextmanager
def listening(
    arguments: Sequence[str | Path], settings: Mapping[str, str], port: int, path: str
) -> Iterator[None]:
    """Runs a server for a `with` block, which starts once `path` is answered without a fault."""
    process = subprocess.Popen(
        arguments,
        env={**os.environ, **settings},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
    )
    try:
        deadline = time.monotonic() + 120
        while not _answers(port, path):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{arguments} did not start")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def _answers(port: int, path: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status < 500
        except ConnectionError:
            return False


@dataclass(frozen=True)
class S3:
    port: int
    key: str
    secret: str

    def settings(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "no_proxy": "*",
        }

    def files(self, **options: Any) -> s3fs.S3FileSystem:
        return s3fs.S3FileSystem(
            key=self.key,
            secret=self.secret,
            endpoint_url=f"http://127.0.0.1:{self.port}",
            client_kwargs={"region_name": "us-east-1"},
            config_kwargs={"proxies": {}, "max_pool_connections": 64},
            use_listings_cache=False,
            **options,
        )


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[S3]:
    """It also answers to `<bucket>.localhost`."""
    server = S3(free_port(), secrets.token_hex(8), secrets.token_hex(16))
    settings = {
        "MINIO_ROOT_USER": server.key,
        "MINIO_ROOT_PASSWORD": server.secret,
        "MINIO_DOMAIN": "localhost",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    program: list[str | Path] = [TOOLS / "minio", "server", folder / "data"]
    program += ["--certs-dir", folder / "certs", "--address", f"127.0.0.1:{server.port}"]
    with listening(program, settings, server.port, "/minio/health/cluster"):
        yield server


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    breaks_off: bool = False  # the connection closes halfway through the body


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict[str, str]  # with names in lower case
    body: bytes
    connection: int
    reply_size: int = 0


Forward = Callable[[], Reply]


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests to a port on loopback, for a `with` block, and keeps a log of them.

    `meddle` may answer a request itself, or change what `forward` gives it.
    """

    request_queue_size = 128

    def __init__(self, upstream: int, delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.delay = upstream, delay
        self.log: list[Exchange] = []
        self.meddle: Callable[[Exchange, Forward], Reply] = lambda _, forward: forward()

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        with contextlib.closing(self.upstream), contextlib.suppress(ConnectionError):
            super().handle()

    def forward(self, exchange: Exchange) -> Reply:
        self.upstream.request(
            exchange.method, exchange.path, exchange.body or None, exchange.headers
        )
        response = self.upstream.getresponse()
        return Reply(response.status, dict(response.getheaders()), response.read())

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        exchange = Exchange(self.command, self.path, headers, body, self.client_address[1])
        self.server.log.append(exchange)
        time.sleep(self.server.delay)
        reply = self.server.meddle(exchange, lambda: self.forward(exchange))
        exchange.reply_size = len(reply.body)
        reply.headers.pop("Transfer-Encoding", None)
        if self.command != "HEAD":
            reply.headers.pop("content-length", None)
            reply.headers["Content-Length"] = str(len(reply.body))
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body[: len(reply.body) // 2] if reply.breaks_off else reply.body)
        if reply.breaks_off:
            self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
