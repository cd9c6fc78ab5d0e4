"""The web page in Chromium. The steps are in web/test/page.test.mjs."""

import os
import shutil
import subprocess
import sys

import netCDF4
import pytest
from harness import CHECKOUT, Server

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH")
def test_the_page(tmp_path):
    root, many = tmp_path / "root", tmp_path / "many"
    shutil.copytree(CHECKOUT / "examples", root)
    with netCDF4.Dataset(root / f"{MARKUP} it's [1].nc", "w") as file:
        file.title = MARKUP
        file.createDimension("lon", 4)
        file.createDimension("log", 2)
        file.createVariable("lon", "f4", ("lon",))[:] = [10, 100, 190, 350]
        file.createVariable("lat", "f4", ("lon",))[:] = 0
        file.createVariable("heat<b>", "f4", ("lon",)).units = MARKUP
        file.createVariable("step", "i4", ("log",))[:] = [7, 8]
    for folder in range(40):
        (many / f"{folder:02}").mkdir(parents=True)
        (first := many / f"{folder:02}/0000.csv").write_text("a\n1\n")
        for number in range(1, 2500):
            os.link(first, many / f"{folder:02}/{number:04}.csv")
    private = {"BEACON_BASE_PATH": "/lake", "BEACON_AUTH_ANONYMOUS_ENABLED": "false"}
    with (
        Server(root) as server,
        Server(many, BEACON_ADMIN_PASSWORD=server.admin[1], **private) as large,
    ):
        given = {"CHROMIUM": CHROMIUM, "URL": server.url, "LARGE_URL": large.url, "MARKUP": MARKUP}
        given |= {"PASSWORD": server.admin[1], "PYTHON": sys.executable}
        steps = CHECKOUT / "web/test/page.test.mjs"
        done = subprocess.run(["node", steps], env=os.environ | given, timeout=600)
        assert done.returncode == 0
