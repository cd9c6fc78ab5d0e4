"""Runs the benchmarks. Exits with 1 if a job fails or answers disagree, not if a goal is missed."""

import argparse
import importlib
import os
import pkgutil
import sys
import time
import traceback

import bench.jobs
from bench.measure import CORES, TOOLS
from bench.report import JOBS, Job, Report


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="MODULE or MODULE.JOB, or a job's first letters")
    parser.add_argument("--list", action="store_true", help="only name the jobs")
    parser.add_argument("--prepare", action="store_true", help="only generate the inputs")
    parser.add_argument("--pharos-only", action="store_true", help="run no peers and no checks")
    return parser.parse_args()


def find_jobs(names: list[str]) -> list[Job]:
    wanted = {name.partition(".")[0] for name in names}
    for module in pkgutil.iter_modules(bench.jobs.__path__):
        if not names or module.name in wanted:
            importlib.import_module(f"bench.jobs.{module.name}")
    for name in names:
        if not any(job.name.startswith(name) for job in JOBS):
            sys.exit(f"bench: no job is named {name}; see --list")
    return [job for job in JOBS if not names or job.name.startswith(tuple(names))]


def run_jobs(jobs: list[Job], report: Report) -> int:
    print(f"{CORES} cores; best of several runs on a warm page cache; start-up is not counted")
    start, failed = time.monotonic(), []
    for job in jobs:
        try:
            job.run(report)
        except Exception:
            traceback.print_exc()
            failed.append(job.name)
    print(f"\n{len(jobs)} jobs in {time.monotonic() - start:.0f} s")
    for title in report.missed:
        print(f"missed its goal: {title}")
    for name in failed:
        print(f"failed: {name}")
    return 1 if failed else 0


def main() -> int:
    arguments = parse_arguments()
    os.environ["PATH"] += f":{TOOLS}"
    jobs = find_jobs(arguments.names)
    if arguments.list:
        print("\n".join(job.name for job in jobs))
        return 0
    for job in jobs:
        for prepare in job.inputs:
            prepare()
    return 0 if arguments.prepare else run_jobs(jobs, Report(arguments.pharos_only))


if __name__ == "__main__":
    sys.exit(main())
