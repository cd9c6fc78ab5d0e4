"""Runs the program that the wheel holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "pharos", ["pharos", *sys.argv[1:]])


if __name__ == "__main__":
    main()
