"""The time that libdeflate alone needs for a job's chunks, from memory, on all cores."""

import ctypes
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py

from bench.measure import CORES, TOOLS, Contender, Timing, best_of

Chunk = tuple[bytes, int]  # a zlib stream and its inflated size

_library = ctypes.CDLL(str(TOOLS.parent / "lib" / "libdeflate.so"))
_library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p


def _inflate(chunks: Sequence[Chunk]) -> None:
    decompressor = ctypes.c_void_p(_library.libdeflate_alloc_decompressor())
    out = ctypes.create_string_buffer(max((size for _, size in chunks), default=0))
    for stream, size in chunks:
        sizes = ctypes.c_size_t(len(stream)), ctypes.c_size_t(size)
        if _library.libdeflate_zlib_decompress(decompressor, stream, sizes[0], out, sizes[1], None):
            raise RuntimeError("a chunk is not a zlib stream of the expected size")
    _library.libdeflate_free_decompressor(decompressor)


def _chunks(path: Path, names: Sequence[str], window: tuple[slice, ...] | None) -> Iterator[Chunk]:
    with h5py.File(path) as file:
        for variable in (file[name] for name in names):
            size = math.prod(variable.chunks) * variable.dtype.itemsize
            for part in variable.iter_chunks(window):
                corner = [s.start - s.start % n for s, n in zip(part, variable.chunks, strict=True)]
                yield variable.id.read_direct_chunk(corner)[1], size


def time_inflating(chunks: Sequence[Chunk]) -> Timing:
    dealt = [chunks[core::CORES] for core in range(CORES)]
    with ThreadPoolExecutor(CORES) as threads:
        return best_of(lambda: list(threads.map(_inflate, dealt)))


def inflating(
    files: Iterable[Path], names: Sequence[str], window: tuple[slice, ...] | None = None
) -> Contender:
    """For the chunks of the named HDF5 variables that `window` touches."""
    return lambda: time_inflating([each for path in files for each in _chunks(path, names, window)])
