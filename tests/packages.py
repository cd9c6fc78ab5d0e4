"""Each way to install Pharos, from the last commit and outside the checkout.

`make test-packages` runs these. They build twice, without optimisation, so `make test` does not.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
from harness import CHECKOUT, environment

# It needs a lazily loaded library and its database too.
SQL = "SELECT round(max(convert_units(sst, 'degC', 'K'))) AS kelvin FROM read_netcdf('*.nc')"
QUICK = {"CMAKE_OPTIONS": "-DOPTIMIZE=0", "MAKEFLAGS": ""}
BARE = {"PATH": "/usr/bin:/bin"}


def run(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder of NetCDF, and the query's answer."""
    folder = shutil.copytree(CHECKOUT / "examples/sst", tmp_path_factory.mktemp("data") / "sst")
    (folder / "libduckdb.so").write_text("No library may come from the current folder.")
    with xr.open_mfdataset(sorted(folder.glob("*.nc"))) as files:
        return folder, round(float(files.sst.max()) + 273.15)


def check_program(program, data):
    folder, kelvin = data
    assert float(run(program, "query", SQL, cwd=folder, env=BARE).split()[1]) == kelvin


def check_python(environment_folder, data):
    folder, kelvin = data
    code = f"import pharos; print(pharos.sql({SQL!r}).to_pandas().kelvin[0])"
    python = environment_folder / "bin/python"
    assert float(run(python, "-c", code, cwd=folder, env=BARE)) == kelvin
    check_program(environment_folder / "bin/pharos", data)


def pip_install(folder, *arguments, **variables):
    """Into a new environment that borrows pip, pyarrow and pandas from this one."""
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder)
    pip = [folder / "bin/python", "-m", "pip", "install", "--no-index", *arguments]
    run(*pip, cwd=folder, env=environment(**variables))
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Installs from git, and packages what pip has built. Its clone and environment then go."""
    folder, scratch = tmp_path_factory.mktemp("built"), tmp_path_factory.mktemp("scratch")
    pip_install(folder / "git", "--no-clean", f"git+{CHECKOUT.as_uri()}", TMPDIR=scratch, **QUICK)
    (clone,) = scratch.glob("pip-req-build-*")
    run("make", "package", cwd=clone, env=environment(**QUICK))
    for package in (clone / "build").glob("pharos-*"):
        shutil.move(package, folder)
    shutil.rmtree(scratch)
    return folder


@pytest.fixture(scope="module")
def unpacked(built):
    (tarball,) = built.glob("*.tar.gz")
    (folder := built / "moved here").mkdir()
    run("tar", "--strip-components=1", "-xf", tarball, cwd=folder)
    return folder


def test_an_install_from_git(built, data):
    check_python(built / "git", data)


def test_the_wheel(built, data, tmp_path):
    check_python(pip_install(tmp_path, *built.glob("*.whl")), data)


def check_installation(prefix, data):
    check_program(prefix / "bin/pharos", data)
    assert (prefix / "lib/pharos/lib/plugin/caching_sha2_password.so").exists()
    for library in prefix / "bin/pharos", *(prefix / "lib").rglob("*.so*"):
        paths = {"LD_LIBRARY_PATH": str(prefix / "lib/pharos/lib")}
        assert b".deps/build" not in library.read_bytes()
        found = re.findall(r"(\S+) => (.*)", run("ldd", library, env=BARE | paths))
        outside = {name for name, place in found if not place.startswith(str(prefix))}
        assert all(re.match(r"lib(c|m|mvec|dl|rt|pthread|resolv|util)\.so", n) for n in outside)


def test_the_tarball(unpacked, data):
    check_installation(unpacked, data)


def test_the_manuals_c_program(unpacked, tmp_path):
    (program,) = re.findall(r"```c\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.S)
    (tmp_path / "count.c").write_text(program)
    compiler = CHECKOUT / ".deps/build/bin/cc"
    folders = [f"-I{unpacked}/include", f"-I{sys.prefix}/include", f"-L{unpacked}/lib"]
    run(compiler, "count.c", *folders, f"-Wl,-rpath,{unpacked}/lib", "-lpharos", cwd=tmp_path)
    assert int(run(tmp_path / "a.out", cwd=CHECKOUT, env=BARE)) > 0


def test_debians_packages_with_no_conda_tool(data, tmp_path):
    tools, clone, prefix = tmp_path / "tools", tmp_path / "clone", tmp_path / "prefix"
    tools.mkdir()
    for name in "node", "npm":  # a user's own, which spares installing Debian's
        if found := shutil.which(name):
            (tools / name).symlink_to(Path(found).resolve())
    path = os.pathsep.join([str(tools), "/usr/sbin", "/usr/bin", "/sbin", "/bin"])
    assert not any(shutil.which(tool, path=path) for tool in ("micromamba", "mamba", "conda"))
    run("git", "clone", CHECKOUT, clone)
    run("make", "install", f"PREFIX={prefix}", cwd=clone, env=environment(PATH=path, **QUICK))
    check_program(clone / "build/pharos", data)
    shutil.rmtree(clone)
    check_installation(prefix, data)
