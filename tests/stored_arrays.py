"""Datasets as a format's reader gives them, before any convention is applied."""

import io
import json
import subprocess

import numpy as np
from harness import PHAROS, environment

# In the order of the Type enumeration; O is text.
DTYPES = [
    "i1",
    "u1",
    "i2",
    "u2",
    "i4",
    "u4",
    "i8",
    "u8",
    "f4",
    "f8",
    "?",
    "M8[us]",
    "M8[ns]",
    "O",
    "O",
    "O",
    "S1",
]


def _cells(payload, kind, start, count):
    if DTYPES[kind] != "O":
        return np.frombuffer(payload, DTYPES[kind], count, start)
    cells = np.empty(count, object)
    for i in range(count):
        end = start + 4 + int.from_bytes(payload[start : start + 4], "little")
        cells[i], start = payload[start + 4 : end], end
    return cells


def _dataset(stream):
    dataset = json.loads(stream.readline())
    payload = stream.read(dataset["size"])
    variables = dataset.get("variables", {}).values()
    for attributes in [*dataset.get("groups", {}).values(), *(v["attributes"] for v in variables)]:
        attributes.update({name: _cells(payload, *at) for name, at in attributes.items()})
    for variable in variables:
        if "cells" in variable:
            variable["cells"] = _cells(payload, *variable["cells"]).reshape(variable["shape"])
    return dataset


def dump(format_name, root, paths, most_cells=1 << 26, **settings):
    """For each path its groups and variables, or an error. A variable has cells or an error."""
    done = subprocess.run(
        [PHAROS.parent / "dump_arrays", format_name, root, str(most_cells), *map(str, paths)],
        capture_output=True,
        env=environment(**settings),
        timeout=120,
    )
    stream, datasets = io.BytesIO(done.stdout), {}
    for path in paths:
        assert stream.tell() < len(done.stdout), f"{path}: {done.stderr.decode(errors='replace')}"
        datasets[path] = _dataset(stream)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return datasets


def errors_of(dataset):
    parts = [dataset, *dataset.get("variables", {}).values()]
    return [part["error"] for part in parts if "error" in part]


def _as_bytes(cell):
    return cell.encode(errors="surrogateescape") if isinstance(cell, str) else bytes(cell)


def assert_same_cells(found, expected, where):
    """Equal in shape, value and, but for widths that SQL lacks, type."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape, where
    if expected.dtype.kind in "OSUTV":
        assert [*map(_as_bytes, found.flat)] == [*map(_as_bytes, expected.flat)], where
        return
    if expected.dtype.kind == "m":
        expected = expected.astype("i8")
    if expected.dtype.kind == "f":
        expected = expected.astype("f4" if expected.itemsize <= 4 else "f8")
    if expected.dtype.kind in "iuf":
        assert found.dtype == expected.dtype.newbyteorder("="), where
    np.testing.assert_array_equal(found, expected, err_msg=where)


def damaged(data, rng):
    """The bytes cut short, or with a few of them changed."""
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    # Most of a file is padding, so changes go next to bytes that are in use.
    used = np.flatnonzero(np.frombuffer(data, np.uint8))
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = min(int(rng.choice(used)) + rng.choice([0, 0, 0, 1, 2, 3, 6]), len(data) - 1)
        changed[at] = rng.choice([0, 255, rng.randrange(256), data[at] ^ 1 << rng.randrange(8)])
    return bytes(changed)
