"""The web page in Chromium, with no GPU. Each step of web/test/timings.ts is timed on first use."""

import json
import shutil
import subprocess
from pathlib import Path

from bench.grids import daily_grids
from bench.inputs import CHECKOUT
from bench.jobs.file_index import LAYOUTS
from bench.pharos import Server
from bench.report import Report, job

COLLECTIONS = {title: folder for title, folder in LAYOUTS.items() if title.startswith("100,000")}
RESULTS = {
    "a million cells of a grid": """SELECT time, lat, lon, sst FROM '*.nc'
        WHERE lat BETWEEN 0 AND 25 AND lon BETWEEN 150 AND 175""",
    "a million scattered points": """SELECT to_timestamp(1.6e9 + value * 30) AS time,
        80 * sin(value * value) AS lat, hash(value) % 35000 / 100.0 - 175 AS lon,
        random() AS depth, sin(value / 9999.0) + random() AS speed FROM range(1000000)""",
}
# What is repeated must feel direct, and the rest must not break a train of thought.
STEP_MS, WAIT_MS = 100, 1000


def _time_page(report: Report, title: str, datasets: Path, steps: str, given: str) -> None:
    if not (chromium := shutil.which("chromium")):
        raise RuntimeError("no chromium on the PATH; scripts/setup browser installs it")
    node = CHECKOUT / ".deps/build/bin/node"
    with Server(datasets) as server:
        script = CHECKOUT / "web/test/timings.ts"
        printed = subprocess.check_output([node, script, chromium, server.url, steps, given])
    for step, milliseconds in json.loads(printed).items():
        most = STEP_MS if step.startswith("a step") else WAIT_MS
        report.figure(f"{title}: {step}", milliseconds, "ms", at_most=most)


@job(*COLLECTIONS.values())
def datasets(report: Report) -> None:
    for title, folder in COLLECTIONS.items():
        last = max(folder().rglob("*.nc")).relative_to(folder())
        _time_page(report, title, folder(), "datasets", str(last))


@job(daily_grids)
def rows(report: Report) -> None:
    for title, sql in RESULTS.items():
        _time_page(report, title, daily_grids(), "rows", sql)
