"""h5py's low-level interface, which costs less for each file than its usual one."""

import os
from pathlib import Path

import numpy as np
from h5py import h5d, h5f, h5p, h5s

_access = h5p.create(h5p.FILE_ACCESS)
_access.set_file_locking(False, True)


def open_file(path: Path) -> h5f.FileID:
    """It closes with its last reference."""
    return h5f.open(os.fsencode(path), h5f.ACC_RDONLY, _access)


def read_variable(file: h5f.FileID, name: str, dtype: type[np.generic]) -> np.ndarray:
    variable = h5d.open(file, name.encode())
    values = np.empty(variable.shape, dtype)
    variable.read(h5s.ALL, h5s.ALL, values)
    return values


def read_window(variable: h5d.DatasetID, corner: tuple[int, ...], out: np.ndarray) -> None:
    space = variable.get_space()
    space.select_hyperslab(corner, out.shape)
    variable.read(h5s.create_simple(out.shape), space, out)
