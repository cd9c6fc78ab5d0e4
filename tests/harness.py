"""Runs the program as its users do."""

import os
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
PHAROS = Path(os.environ.get("PHAROS_BINARY", CHECKOUT / "build" / "pharos"))
SAMPLES = Path(os.environ.get("PHAROS_SAMPLES", CHECKOUT.parent / "shared" / "data"))

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no folder of real sample files")


def environment(**settings):
    """This process's environment with only the given settings, and no state unless they name it."""
    ours = ("BEACON_", "PHAROS_", "AWS_", "AZURE_", "GCS_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    no_state = Path(tempfile.gettempdir()) / f"pharos-no-state-{os.getpid()}"
    chosen = {"BEACON_DATA_DIR": no_state, **settings}
    return inherited | {name: str(value) for name, value in chosen.items()}


def run(*arguments, **settings):
    """The finished process. A crash or a sanitizer's report fails the test."""
    done = subprocess.run(
        [PHAROS, *map(str, arguments)], capture_output=True, env=environment(**settings), timeout=300
    )
    stderr = done.stderr.decode(errors="replace")
    assert done.returncode in (0, 1, 2), stderr
    assert "Sanitizer" not in stderr and "runtime error:" not in stderr, stderr
    return done


def query(datasets, sql, **settings):
    """The answer as an Arrow table."""
    done = run("query", "--datasets", datasets, "--format", "arrow", sql, **settings)
    assert done.returncode == 0, f"{sql}\n{done.stderr.decode()}"
    return pa.ipc.open_file(done.stdout).read_all()


def rows(datasets, sql, **settings):
    """The answer as a list of tuples."""
    table = query(datasets, sql, **settings)
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def failure(datasets, sql, **settings):
    """The message of a query that must fail."""
    done = run("query", "--datasets", datasets, sql, **settings)
    assert done.returncode == 1, f"{sql}\n{done.stdout[:1000]!r}"
    return done.stderr.decode()
