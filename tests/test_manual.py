"""Runs the examples of the README and of docs/, and follows their links.

A page's examples run in order, in a folder that holds a copy of examples/, beside a server over
that copy. A block's language says how it runs; one with none holds ingestion commands. A `text`
block right after an example is its output, in which a line of `...` stands for any lines.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import h5py
import harness
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import rasterio
import xarray as xr
from harness import CHECKOUT, IS_SANITIZED, PHAROS, Server
from stand_ins import STAND_INS

from bench.certificates import make_certificate
from bench.pharos import free_port

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]

# These are not run. The one for Spark is in test_spark.py, which has a cluster.
LEFT_OUT = r"\b(make|pip|docker|sudo|systemctl|journalctl) |\bspark\.read\b"
OUR_SERVER = r"(localhost|127\.0\.0\.1):5001"
# Whatever else could name a host fails the test before it runs. A secret's scope is only text.
OTHER_HOST = r"(?i)(?<!scope ')\b\w+://(?!{0})|\bcurl (?![\s\S]*{0})|\b(ip|host) ?[=']|:32011"

# Servers that examples start get a free port and a state of their own, and stop once they are up.
SHIM = f"""#!/bin/bash
[ "$1" = serve ] || exec '{PHAROS}' "$@"
export BEACON_HOST=127.0.0.1 BEACON_FLIGHT_SQL_HOST=127.0.0.1 BEACON_PORT=0
coproc {{ BEACON_DATA_DIR=$(mktemp -d -p "$PWD") exec '{PHAROS}' "$@"; }}
server=$COPROC_PID
grep -q 'serving at' <&"${{COPROC[0]}}" && kill $server && wait $server
"""
SETTINGS = {
    "BEACON_ADMIN_PASSWORD": "PASSWORD",
    "BEACON_SECRETS_KEY": "A" * 43 + "=",
    # Those that the example of a start-up script reads.
    "THRESHOLD_TIME": "30 seconds",
    "THRESHOLD_VOLUME": "100KB",
    "WRITE_IMMEDIATE": "false",
    "OPERATOR_THREADS": 2,
}


@dataclass
class Example:
    language: str
    text: str
    output: str | None = None


def examples_of(page):
    block = r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?"
    for language, text, output in re.findall(block, page.read_text(), re.M | re.S):
        if not language:
            for command in re.sub(r"\n +", " ", text).splitlines():
                yield Example("command", command)
        elif language in ("sh", "python", "sql", "json"):
            yield Example(language, text, output or None)


def write_other_formats(root):
    """What the pages name in formats and calendars that examples/ lacks."""
    for folder in "casts", "cruise", "hadgem", "wod", "u", "v":
        (root / folder).mkdir()
    with xr.open_dataset(root / "sst/sst_2023.nc") as grid:
        grid.to_zarr(root / "sst.zarr", consolidated=False)
        grid.to_zarr(root / "runs/a.zarr", group="ocean", consolidated=False)
        for name in "uv":
            grid.rename(sst=name).to_netcdf(root / f"{name}/2023.nc")
    with h5py.File(root / "cruise/a.h5", "w") as file:
        file["run/depth"], file["run/qc/flag"] = [5.0, 10.0], [1, 4]
    with netCDF4.Dataset(root / "wod/ctd.nc", "w") as file:
        file.createDimension("casts", 1)
        for name in "lat", "lon", "time":
            file.createVariable(name, "f8", "casts")[:] = 1
    with netCDF4.Dataset(root / "hadgem/a.nc", "w") as file:
        file.createDimension("time", 1)
        file.createVariable("tas", "f4", "time")[:] = 288
        file.createVariable("time", "f8", "time")[:] = 59
        file["time"].setncatts({"units": "days since 2055-01-01", "calendar": "360_day"})
    size = {"count": 1, "width": 2, "height": 2, "transform": rasterio.Affine(1, 0, 0, 0, -1, 50)}
    with rasterio.open(root / "sst.tif", "w", dtype="int16", **size) as file:
        file.write(np.ones((1, 2, 2), "i2"))
    pyarrow.feather.write_feather(pa.table({"station": [1], "temp": [2.0]}), root / "casts/a.arrow")
    (root / "casts.txt").write_text(
        "Cruise\tStation\tType\tLongitude [degrees_east]\tLatitude [degrees_north]"
        "\tTemperature [degC]\tQV:SEADATANET\nA\t1\tC\t4.5\t52.5\t10\t1\n"
    )


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = shutil.copytree(CHECKOUT / "examples", tmp_path_factory.mktemp("manual") / "examples")
    write_other_formats(root)
    return root


class Desk:
    """Where a reader tries one page."""

    def __init__(self, folder, server, identity):
        self.folder, self.server = folder, server
        self.identity = identity  # a certificate that the server trusts, and its key
        (folder / "build").mkdir()
        (folder / "build/pharos").write_text(SHIM)
        (folder / "build/pharos").chmod(0o755)
        self.environment = harness.environment(
            BEACON_DATA_DIR=server.state,
            PATH=f"{folder}/build:{os.environ['PATH']}",
            PYTHONPATH=CHECKOUT / "python",
            PHAROS_LIBRARY=PHAROS.with_name("libpharos.so"),
            CURL_HOME=folder,
            no_proxy="*",
        )
        (folder / ".curlrc").write_text("silent\nshow-error\nfail-with-body\n")

    def program(self, *arguments):
        done = subprocess.run(
            arguments, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{arguments[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    def sh(self, text):
        text = re.sub(OUR_SERVER, self.server.url.removeprefix("http://"), text)
        return self.program("bash", "-eo", "pipefail", "-c", re.sub(r" &$", "", text, flags=re.M))

    def python(self, text):
        if IS_SANITIZED:
            pytest.skip("Python cannot load a sanitized library")
        return self.program(sys.executable, "-c", text)

    def sql(self, text):
        """A query of an example finds something."""
        for statement in filter(str.strip, re.split(r";(?: *--.*)?$", text, flags=re.M)):
            answer = self.server.query(statement, self.server.admin)
            assert answer.num_rows or not answer.num_columns, statement

    def json(self, text):
        response = self.server.post(json.loads(text))
        assert response.ok and len(response.content.splitlines()) > 1, response.text

    def command(self, text):
        script = self.folder / "script"
        script.write_text(re.sub(r"(?<=external_port = )\d+", str(free_port()), text))
        return self.program("pharos", "command", f"process {script}")


def as_pattern(shown):
    lines = (r"[\s\S]*" if line == "..." else re.escape(line) + "\n" for line in shown.splitlines())
    return "".join(lines)


def runnable(page):
    return [example for example in examples_of(page) if not re.search(LEFT_OUT, example.text)]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.stem)
def test_examples(page, datasets, tmp_path):
    root = shutil.copytree(datasets, tmp_path / "examples", copy_function=os.link)
    identity = make_certificate(tmp_path, "127.0.0.1")
    with ExitStack() as stack, Server(root, **SETTINGS, SSL_CERT_FILE=identity[0]) as server:
        desk = Desk(tmp_path, server, identity)
        stand_in = STAND_INS.get(page.stem)
        swaps = stack.enter_context(stand_in(desk)) if stand_in else {}
        for example in runnable(page):
            text = rest = example.text
            for named, ours in swaps.items():
                text, rest = text.replace(named, ours), rest.replace(named, "")
            assert not re.search(OTHER_HOST.format(OUR_SERVER), rest), rest
            printed = getattr(desk, example.language)(text)
            if example.output:
                printed = re.sub(r" +$", "", printed, flags=re.M)
                assert re.fullmatch(as_pattern(example.output), printed), printed


def test_few_examples_are_left_out():
    written = [example for page in PAGES for example in examples_of(page)]
    assert sum(len(runnable(page)) for page in PAGES) > 0.85 * len(written)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        if "://" not in link:
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links_of(PAGES[0])}
