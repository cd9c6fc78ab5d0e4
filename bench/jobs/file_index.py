"""Finding one file among many through the file index, beside merely listing them."""

import os
from pathlib import Path

from bench.argo import argo_classic
from bench.casts import COUNT, FIRST_PLATFORM, LEVELS, linked_casts
from bench.inputs import generated
from bench.measure import best_of, scratch, time_program
from bench.pharos import Server, command, execute
from bench.report import Report, job

ONE_CAST_SQL = f"""SELECT count(TEMP) FROM read_netcdf('*/*.nc')
    WHERE PLATFORM_NUMBER = {FIRST_PLATFORM + 7} AND CYCLE_NUMBER = 42"""
ONE_ARGO_SQL = """SELECT count(PRES_ADJUSTED_ERROR) FROM read_netcdf('*/*.nc')
    WHERE PLATFORM_NUMBER = '9900000' AND CYCLE_NUMBER = 1"""

LAYOUTS = {
    "1,000 files in 10 folders": linked_casts("casts-1000", 1_000, 100),
    "10,000 files in 100 folders": linked_casts("casts-10000", 10_000, 100),
    "100,000 files in one folder": linked_casts("casts-flat", COUNT, COUNT),
    "100,000 files in 10,000 folders": linked_casts("casts-nested", COUNT, 10),
}


@generated("argo-repeated", version=1)
def argo_repeated(folder: Path) -> None:
    """Links to files of 64 variables. The first occurs once."""
    first, *others = sorted(argo_classic().glob("*/*.nc"))
    for number in range(COUNT):
        target = folder / f"{number // 200:03}" / f"{number:06}.nc"
        target.parent.mkdir(exist_ok=True)
        os.link(others[number % len(others)] if number else first, target)


def find_one(
    report: Report, title: str, folder: Path, sql: str, cells: int, has_goal: bool
) -> None:
    state = scratch()
    indexing = best_of(lambda: execute(folder, "ANALYZE FILES", BEACON_DATA_DIR=state), runs=1)
    report.figure(f"indexing {title}", indexing.seconds, "s")
    find = time_program(["find", folder, "-printf", "%s%T@"], ["true"])
    report.figure("find -printf '%s%T@' over them", 1000 * find.seconds, "ms")
    with Server(folder, BEACON_DATA_DIR=state) as server:
        timings = {
            "pharos query": command(folder, sql, BEACON_DATA_DIR=state)(),
            "pharos serve": server.timed(sql)(),
        }
    for name, timing in timings.items():
        if timing.answer[0].to_pylist() != [cells]:
            raise RuntimeError(f"{name} found {timing.answer}, not one file's {cells} cells")
        label = f"one of {title} by {name}"
        report.figure(
            f"{label}, {1000 * timing.seconds:.1f} ms",
            timing.seconds / find.seconds,
            "times find",
            at_most=2 if has_goal else None,
        )
        report.figure(f"{label}, peak memory", timing.peak_mb or 0, "MB", at_most=300)


@job(*LAYOUTS.values())
def one_small_file(report: Report) -> None:
    for title, folder in LAYOUTS.items():
        find_one(report, title, folder(), ONE_CAST_SQL, LEVELS, title.startswith("100,000"))


@job(argo_repeated)
def one_argo_file(report: Report) -> None:
    find_one(report, "100,000 Argo files in 500 folders", argo_repeated(), ONE_ARGO_SQL, 56, True)
