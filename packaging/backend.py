"""Packs an installation as a tarball and a wheel. pip calls `build_wheel` (PEP 517).

The compiling and the gathering of libraries are `make install`'s.
"""

import base64
import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
VERSION = re.findall(r"project\(pharos VERSION (\S+)", (CHECKOUT / "CMakeLists.txt").read_text())[0]
NAME = f"{PROJECT['name']}-{VERSION}"
TAG = f"py3-none-linux_{platform.machine()}"


def _install(prefix: Path) -> None:
    subprocess.run(["make", "-C", CHECKOUT, "install", f"PREFIX={prefix}", "DESTDIR="], check=True)


def _metadata() -> str:
    lines = [
        "Metadata-Version: 2.4",
        f"Name: {PROJECT['name']}",
        f"Version: {VERSION}",
        f"Summary: {PROJECT['description']}",
        f"License-Expression: {PROJECT['license']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {package}" for package in PROJECT["dependencies"]),
    ]
    for extra, packages in PROJECT["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += (f"Requires-Dist: {package}; extra == '{extra}'" for package in packages)
    return "\n".join(lines) + "\n"


def _write_wheel(prefix: Path, folder: Path) -> Path:
    """The installation lies inside the Python package, so its relative paths hold."""
    root = prefix.with_name("wheel")
    info = root / f"{NAME}.dist-info"
    unwanted = shutil.ignore_patterns("__pycache__", "systemd")
    shutil.copytree(CHECKOUT / "python", root, ignore=unwanted)
    for part in "bin", "lib":
        shutil.copytree(prefix / part, root / "pharos" / part, ignore=unwanted)
    info.mkdir()
    shutil.copy(CHECKOUT / "LICENSE", info)
    (info / "METADATA").write_text(_metadata())
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n")
    (info / "entry_points.txt").write_text("[console_scripts]\npharos = pharos.__main__:main\n")

    wheel = folder / f"{NAME}-{TAG}.whl"
    record = ""
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(filter(Path.is_file, root.rglob("*"))):
            archive.write(file, file.relative_to(root))
            data = file.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{file.relative_to(root)},sha256={digest},{len(data)}\n"
        archive.writestr(f"{info.name}/RECORD", f"{record}{info.name}/RECORD,,\n")
    return wheel


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        _install(prefix := Path(scratch, NAME))
        return _write_wheel(prefix, Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    archive = Path(sdist_directory, f"{NAME}.tar.gz").resolve()
    extra = f"--add-virtual-file={NAME}/PKG-INFO:{_metadata()}"
    command = ["git", "archive", f"--prefix={NAME}/", extra, f"--output={archive}", "HEAD"]
    subprocess.run(command, cwd=CHECKOUT, check=True)
    return archive.name


def build_packages(folder: Path) -> None:
    tarball = folder / f"{NAME}-linux-{platform.machine()}.tar.gz"
    with tempfile.TemporaryDirectory() as scratch:
        _install(prefix := Path(scratch, NAME))
        command = ["tar", "--owner=0", "--group=0", "-C", scratch, "-czf", str(tarball), NAME]
        with subprocess.Popen(command) as tar:
            wheel = _write_wheel(prefix, folder)
        if tar.returncode:
            raise subprocess.CalledProcessError(tar.returncode, command)
    print(tarball, wheel, sep="\n")


if __name__ == "__main__":
    build_packages(Path(sys.argv[1]))
