"""libpharos, as include/pharos.h declares it."""

import ctypes
import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

T = TypeVar("T")
MESSAGE_BYTES = 2048
ArrowArrayStream = c_void_p * 5


class Error(Exception):
    """A failure, with the message that `pharos query` would print."""


def _load() -> ctypes.CDLL:
    bundled = Path(__file__).parent / "lib" / "libpharos.so"
    library = ctypes.CDLL(os.environ.get("PHAROS_LIBRARY") or str(bundled))
    handle, text = c_void_p, c_char_p
    signatures: dict[str, tuple[Any, ...]] = {
        "open": (c_int, text, POINTER(text), POINTER(handle), text),
        "close": (None, handle),
        "query": (c_int, handle, text, POINTER(handle), text),
        "stream": (c_int, handle, c_void_p, text),
        "describe": (c_int, handle, c_void_p, text),
        "units": (c_int, handle, c_uint64, POINTER(text), text),
        "stream_unit": (c_int, handle, text, c_void_p, text),
        "skipped": (text, handle),
        "cancel": (None, handle),
        "query_close": (None, handle),
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"pharos_{name}")
        function.restype, function.argtypes = result, arguments
    return library


_library = _load()


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise Error("the text holds a NUL character")
    return text.encode(errors="surrogateescape")


def _check(function: Callable[..., int], *arguments: object) -> None:
    message = ctypes.create_string_buffer(MESSAGE_BYTES)
    if function(*arguments, message):
        raise Error(message.value.decode(errors="replace"))


class Root:
    """A `Pharos *`."""

    def __init__(self, root: str, settings: dict[str, str]) -> None:
        words = [_encode(word) for pair in settings.items() for word in pair]
        self.handle = c_void_p()
        pairs = (c_char_p * (len(words) + 1))(*words)
        _check(_library.pharos_open, _encode(root), pairs, byref(self.handle))
        self.close = weakref.finalize(self, _library.pharos_close, self.handle)


class Query:
    """A `PharosQuery *`."""

    def __init__(self, root: Root, sql: str) -> None:
        if not root.close.alive:
            raise Error("the connection is closed")
        self._handle = c_void_p()
        _check(_library.pharos_query, root.handle, _encode(sql), byref(self._handle))
        weakref.finalize(self, _library.pharos_query_close, self._handle)

    def wait_for(self, action: Callable[[], T]) -> T:
        """Runs it on another thread, so that this one can take Ctrl-C and cancel."""
        with ThreadPoolExecutor(1) as worker:
            try:
                return worker.submit(action).result()
            except pa.ArrowInvalid as error:
                raise Error(str(error)) from None
            except BaseException:
                _library.pharos_cancel(self._handle)
                raise

    def _open(self, function: Callable[..., int], *arguments: bytes) -> pa.RecordBatchReader:
        def start() -> pa.RecordBatchReader:
            stream = ArrowArrayStream()
            _check(function, self._handle, *arguments, stream)
            return pa.RecordBatchReader._import_from_c(ctypes.addressof(stream))

        return self.wait_for(start)

    def stream(self) -> pa.RecordBatchReader:
        return self._open(_library.pharos_stream)

    def stream_unit(self, unit: str) -> pa.RecordBatchReader:
        return self._open(_library.pharos_stream_unit, _encode(unit))

    def describe(self) -> pa.Schema:
        return self._open(_library.pharos_describe).schema

    def units(self, rows: int) -> list[str]:
        lines = c_char_p()
        self.wait_for(
            lambda: _check(_library.pharos_units, self._handle, max(rows, 0), byref(lines))
        )
        return _lines(lines.value or b"")

    def skipped(self) -> list[str]:
        return _lines(_library.pharos_skipped(self._handle))


def _lines(text: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in text.splitlines()]
