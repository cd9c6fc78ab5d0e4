"""Clocks, peak memory, and the warm processes that peers run in."""

import atexit
import functools
import multiprocessing
import multiprocessing.pool
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))
TOOLS = Path(sys.executable).parent  # the test environment's programs, such as cdo

RUNS = 7
PATIENCE_SECONDS = 1.0


@dataclass(frozen=True)
class Timing:
    seconds: float
    answer: Any = None
    peak_mb: float | None = None


Contender = Callable[[], Timing]


def best_of(
    action: Callable[[], Any], runs: int = RUNS, before: Callable[[], Any] = tuple
) -> Timing:
    """The fastest run, with the last one's answer. Slow actions are run only twice."""
    times: list[float] = []
    # The first run warms up pools and imports, so it does not count against patience.
    while len(times) < runs and sum(times[1:]) < PATIENCE_SECONDS:
        before()
        start = time.perf_counter()
        answer = action()
        times.append(time.perf_counter() - start)
    return Timing(min(times), answer)


def timed(action: Callable[[], Any], runs: int = RUNS) -> Contender:
    """A function in this process as a contender. It returns its answer."""
    return lambda: best_of(action, runs)


def run_program(
    arguments: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> float:
    """Runs a program to its end, discarding its output. Returns its peak memory in MB."""
    # A direct child would inherit this process's peak, so GNU time stands between.
    done = subprocess.run(
        [TOOLS / "time", "--quiet", "--format=%M", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment,
        text=True,
    )
    *messages, peak_kb = done.stderr.splitlines()
    if done.returncode:
        raise RuntimeError("\n".join([f"{arguments[0]} exited with {done.returncode}", *messages]))
    return int(peak_kb) / 1024


def time_program(
    arguments: Sequence[str | Path],
    idle_arguments: Sequence[str | Path],
    environment: Mapping[str, str] | None = None,
    runs: int = RUNS,
    output: Path | None = None,
) -> Timing:
    """A program's time less its start-up, which `idle_arguments` measure. It has no answer.

    The two run by turns, so that both meet the same noise. Removing the last run's `output` is not
    counted.
    """
    start_ups = []

    def clear() -> None:
        if output:
            output.unlink(missing_ok=True)

    def idle() -> None:
        start_ups.append(
            best_of(lambda: run_program(idle_arguments, environment), 1, clear).seconds
        )
        clear()

    busy = best_of(lambda: run_program(arguments, environment), runs, idle)
    return Timing(max(busy.seconds - min(start_ups), 1e-4), peak_mb=busy.answer)


@functools.cache
def _scratch_root() -> tempfile.TemporaryDirectory[str]:
    root = tempfile.TemporaryDirectory(prefix="pharos-bench-")
    atexit.register(root.cleanup)
    return root


def scratch() -> Path:
    """A new empty folder that lasts until the benchmarks end."""
    return Path(tempfile.mkdtemp(dir=_scratch_root().name))


@functools.cache
def _pool() -> multiprocessing.pool.Pool:
    # Forking would copy the locks of HDF5 and of dask's threads.
    pool = multiprocessing.get_context("spawn").Pool(CORES)
    atexit.register(pool.terminate)
    return pool


def pool_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps a module-level function on all cores. The processes stay warm after a first run."""
    return _pool().map(function, items)


def shares[T](items: Sequence[T]) -> list[Sequence[T]]:
    """One run of items for each core, so that a worker returns one partial result."""
    count = len(items)
    return [items[i * count // CORES : (i + 1) * count // CORES] for i in range(CORES)]
