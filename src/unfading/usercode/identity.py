"""A fingerprint of any Python object by its content, so that different runs never share a name."""

import inspect
import uuid
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np
from pydantic import BaseModel

from unfading.state.hashing import fingerprint


def identity(value: object) -> str:
    """What cannot be read gets a fingerprint of its own each time, and so is never reused."""
    try:
        return _digest(value, [])
    except Exception:
        return uuid.uuid4().hex


def lives_in_a_file(thing: Any) -> bool:
    """False for what a script, a notebook or a function defines."""
    return getattr(thing, "__module__", "") != "__main__" and "<" not in thing.__qualname__


def compiled_methods(kind: type) -> str:
    """The code that is loaded, which may be older than its file."""
    return identity([each.__code__ for each in vars(kind).values() if inspect.isfunction(each)])


def _digest(value: Any, above: list[int]) -> str:
    if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
        return repr(value)
    if id(value) in above:
        return "cycle"
    if hasattr(value, "untyped_storage") and not inspect.isclass(value):  # a tensor
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return fingerprint(value)
    parts = [_digest(part, [*above, id(value)]) for part in _parts(value)]
    return fingerprint(sorted(parts) if isinstance(value, set | frozenset) else parts)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple | set | frozenset | np.ndarray):
        yield from value
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif inspect.ismodule(value):
        yield value.__name__
    elif isinstance(value, property | staticmethod | classmethod):
        yield value.fget if isinstance(value, property) else value.__func__
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
        yield getattr(value, "__qualname__", value.__name__)
        if (inspect.isclass(value) or inspect.isfunction(value)) and not lives_in_a_file(value):
            yield from _definition(value)
    elif isinstance(value, BaseModel):
        yield dict(value)
    else:
        reduced = value.__reduce_ex__(4)
        yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _definition(thing: Any) -> Iterator[Any]:
    if inspect.isfunction(thing):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        used = {name: thing.__globals__.get(name) for name in _names(thing.__code__)}
        yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used)
    elif not issubclass(thing, BaseModel):  # settings are recorded by their values
        yield thing.__bases__
        for name, member in vars(thing).items():
            if inspect.isfunction(member) or not name.startswith(("__", "_abc")):
                yield name, member


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]
