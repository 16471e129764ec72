"""Reads CIFAR's pickles with stand-ins for NumPy's classes, so that no code in them can run."""

import io
import pickle
from typing import Any

import numpy as np

from unfading.errors import InputError


class _Recorded:
    """Keeps what the pickle would have passed to a NumPy constructor."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _latin1(text: str, encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        array_parts = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in array_parts:
            return _Recorded
        if (module, name) == ("_codecs", "encode"):
            return _latin1
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is refused")


def load_plain_pickle(content: bytes, where: str) -> Any:
    """Lists, dictionaries, text, numbers and uint8 arrays. Bytes become text."""
    try:
        return _plain(_PlainUnpickler(io.BytesIO(content), encoding="bytes").load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"Cannot read {where}: {error}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("latin1")
    if not isinstance(value, _Recorded):
        return value
    if value.state is None:
        content, kind, shape, order = value.arguments[:4]
    else:
        _, shape, kind, is_fortran, content = value.state
        order = "F" if is_fortran else "C"
    if _plain(kind.arguments[0]) != "u1":
        raise ValueError("its pixels are not uint8")
    return np.frombuffer(content, dtype=np.uint8).reshape(shape, order=order)
