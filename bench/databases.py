"""Real PostgreSQL and MySQL servers on loopback, for tests and benchmarks."""

import contextlib
import os
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.certificates import make_certificate
from bench.measure import TOOLS
from bench.pharos import free_port

# Loopback, but not by names that Pharos takes for this machine. Certificates are for the first.
FAR_HOST, MISNAMED_HOST = "127.0.0.2", "127.0.0.3"
HOSTS = f"127.0.0.1,{FAR_HOST},{MISNAMED_HOST}"
ODBC_DRIVER = TOOLS.parent / "lib" / "psqlodbcw.so"
# PostgreSQL refuses to run as root.
OWNER = "nobody" if os.geteuid() == 0 else None


@dataclass(frozen=True)
class Database:
    port: int
    user: str
    password: str
    database: str
    folder: Path
    process: subprocess.Popen[bytes]

    @property
    def certificate(self) -> Path:
        return self.folder / "server.crt"

    def options(self) -> dict[str, object]:
        login = {"user": self.user, "password": self.password, "database": self.database}
        return {"host": "127.0.0.1", "port": self.port, **login}


class Postgres(Database):
    def psql(self, sql: str) -> list[str | Path]:
        """The command that runs `sql` over TCP, without TLS."""
        url = f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{self.database}"
        return [TOOLS / "psql", f"{url}?sslmode=disable", "-XqAtc", sql]

    def sql(self, sql: str) -> list[list[str]]:
        """The rows of the answer, as text."""
        utf8 = os.environ | {"PGCLIENTENCODING": "UTF8"}
        done = subprocess.run([*self.psql(sql), "-F\x1f", "-R\x1e"], capture_output=True, env=utf8)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        text = done.stdout.decode().removesuffix("\n")
        return [row.split("\x1f") for row in text.split("\x1e")] if text else []

    def odbc_options(self, keys: str = "") -> dict[str, object]:
        place = f"Server=127.0.0.1;Port={self.port};Database={self.database}"
        login = {"user": self.user, "password": self.password}
        return {"connection_string": f"Driver={ODBC_DRIVER};{keys}{place}", **login}


def create_table(name: str, kind: str, location: str, options: dict[str, object]) -> str:
    def quoted(text: object) -> str:
        return "'" + str(text).replace("'", "''") + "'"

    pairs = ", ".join(f"{quoted(key)} {quoted(value)}" for key, value in options.items())
    head = f"CREATE OR REPLACE EXTERNAL TABLE {name} STORED AS {kind}"
    return f"{head} LOCATION {quoted(location)} OPTIONS ({pairs})"


def _run(*arguments: str | Path) -> None:
    subprocess.run(arguments, check=True, capture_output=True, user=OWNER, cwd="/")


@contextlib.contextmanager
def _server_folder() -> Iterator[Path]:
    """A folder of the server's user, with a self-signed certificate."""
    with tempfile.TemporaryDirectory(prefix="pharos-database-") as name:
        folder = Path(name)
        certificate, key = make_certificate(folder, FAR_HOST)
        certificate.rename(folder / "server.crt")
        key.rename(folder / "server.key")
        if OWNER:
            subprocess.run(["chown", "--recursive", OWNER, folder], check=True)
        yield folder


@contextlib.contextmanager
def _serving(
    arguments: Sequence[str | Path], folder: Path, ready: str, stop: signal.Signals
) -> Iterator[subprocess.Popen[bytes]]:
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(arguments, stdout=output, stderr=output, user=OWNER, cwd="/")
    try:
        deadline = time.monotonic() + 120
        while ready not in log.read_text(errors="replace"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{arguments[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


@contextlib.contextmanager
def postgres(**settings: object) -> Iterator[Postgres]:
    """An empty server."""
    port, password = free_port(), secrets.token_hex(8)
    with _server_folder() as folder:
        (folder / "password").write_text(password)
        _run(
            *(TOOLS / "initdb", "--no-sync", "-D", folder / "data", "-U", "owner", "-E", "UTF8"),
            *("--locale=C",),
            *("--auth=scram-sha-256", "--pwfile", folder / "password"),
        )
        chosen = {
            "port": port,
            "listen_addresses": HOSTS,
            "unix_socket_directories": folder,
            "ssl": "on",
            "ssl_cert_file": folder / "server.crt",
            "ssl_key_file": folder / "server.key",
            "fsync": "off",
            **settings,
        }
        arguments = [f"--{name}={value}" for name, value in chosen.items()]
        program: list[str | Path] = [TOOLS / "postgres", "-D", folder / "data", *arguments]
        with _serving(program, folder, "ready to accept", signal.SIGQUIT) as process:
            yield Postgres(port, "owner", password, "postgres", folder, process)


@contextlib.contextmanager
def mysql(script: str) -> Iterator[Database]:
    """A server that has run `script` in its database. The package has no client."""
    port, password = free_port(), secrets.token_hex(8)
    with _server_folder() as folder:
        (folder / "script").write_text(
            f"CREATE USER owner IDENTIFIED BY '{password}';\nGRANT ALL ON *.* TO owner;\n"
            f"SET NAMES utf8mb4;\nCREATE DATABASE ocean;\nUSE ocean;\n{script}\n",
            encoding="utf-8",
        )
        program: list[str | Path] = [TOOLS / "mysqld", "--no-defaults", f"--datadir={folder}/data"]
        program += ["--skip-log-bin", "--performance-schema=off", "--innodb-doublewrite=off"]
        program += ["--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0"]
        program += [f"--ssl-cert={folder}/server.crt", f"--ssl-key={folder}/server.key"]
        _run(*program, "--initialize-insecure")
        program += [f"--port={port}", f"--bind-address={HOSTS}", "--mysqlx=off"]
        program += [f"--socket={folder}/socket", f"--init-file={folder}/script"]
        program += ["--default-time-zone=+05:30"]
        with _serving(program, folder, "ready for connections", signal.SIGKILL) as process:
            if "[ERROR]" in (log := (folder / "log").read_text()):
                raise RuntimeError(log)
            yield Database(port, "owner", password, "ocean", folder, process)
