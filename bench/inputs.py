"""Generated inputs, made once and kept."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("PHAROS_BENCH_DATA", CHECKOUT / "build" / "bench-data")).resolve()

Input = Callable[[], Path]


def generated(name: str, version: int) -> Callable[[Callable[[Path], None]], Input]:
    """Turns a function that fills an empty folder into one that returns the filled folder.

    Raise the version when the files change.
    """

    def decorate(fill: Callable[[Path], None]) -> Input:
        def folder() -> Path:
            path, stamp = DATA / name, DATA / f"{name}.version"
            DATA.mkdir(parents=True, exist_ok=True)
            with stamp.open("a+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if stamp.read_text() != str(version) or not path.is_dir():
                    print(f"generating {path}", file=sys.stderr)
                    file.truncate(0)
                    if path.exists():
                        shutil.rmtree(path)
                    path.mkdir()
                    fill(path)
                    file.write(str(version))
            return path

        return folder

    return decorate
