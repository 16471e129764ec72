"""A learner's attributes as named arrays plus JSON. Nothing here can run stored code."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from unfading.data.inputs import ImageFiles, StoredImages, TableRows
from unfading.errors import DamagedFile, InputError, LearnerError, some_of
from unfading.settings.base import is_ours
from unfading.state.hashing import fingerprint
from unfading.state.migrations import STATE_UPGRADES
from unfading.state.migrations.stored import VERSIONS, SavedObject


class UnsavableState(LearnerError):
    """An attribute is neither arrays nor JSON."""


@dataclass(frozen=True, eq=False)
class State:
    """`values` is JSON, and refers to `arrays` by name."""

    arrays: dict[str, NDArray[Any]]
    values: Any

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values()) + len(json.dumps(self.values))

    def fingerprint(self) -> str:
        return fingerprint(self.values, *(self.arrays[name] for name in sorted(self.arrays)))


class Saved(dict[str, Any]):
    """Stored attributes, and the `version` of the class that stored them."""

    version: int


class Stateful:
    """An object whose attributes are its state, but for those named in `transient`.

    A user's class that changes its attributes raises its `state_version`, and its `upgrade(saved)`
    edits a state of `saved.version` into the next. Ours have their steps in state/migrations/.
    In our own classes, and in any that declares a version, an attribute that is missing or unknown
    is an error.
    """

    transient: ClassVar[tuple[str, ...]] = ()
    state_version: ClassVar[int] = 1

    @staticmethod
    def upgrade(saved: Saved) -> None:
        """Called once for each version that the state is behind."""

    def state_dict(self) -> dict[str, Any]:
        skipped = {name for kind in type(self).__mro__ for name in vars(kind).get("transient", ())}
        state = {name: value for name, value in vars(self).items() if name not in skipped}
        versions = {each.__name__: _version_of(each) for each in self._versioned()}
        if versions:
            state[VERSIONS] = versions
        return state

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        stored, own = Saved(saved), type(self)
        versions = stored.pop(VERSIONS, {})
        for each in self._versioned():
            version = versions.get(each.__name__, 1)
            if version > _version_of(each):
                raise InputError(f"This {own.__name__} was stored by a newer release. Upgrade.")
            _upgrade(each, stored, version)
        if all(is_ours(each) for each in own.__mro__[:-1]) or "state_version" in vars(own):
            self._check_names(stored)
        for name, value in stored.items():
            vars(self)[name] = _revive(value, getattr(self, name, None), name)

    def _versioned(self) -> list[type["Stateful"]]:
        classes = [each for each in reversed(type(self).__mro__) if issubclass(each, Stateful)]
        return [each for each in classes if _version_of(each) > 1]

    def _check_names(self, stored: Saved) -> None:
        missing = sorted(self.state_dict().keys() - stored.keys() - {VERSIONS})
        unknown = sorted(name for name in stored if not hasattr(self, name))
        faults = []
        if missing:
            faults.append(f"lacks {some_of(missing)}")
        if unknown:
            faults.append(f"has the unknown {some_of(unknown)}")
        if faults:
            raise InputError(
                f"The stored state of {type(self).__name__} {' and '.join(faults)}. A class that "
                "changes its attributes needs a new state_version and an upgrade(saved)."
            )


def _steps_of(kind: type[Stateful]) -> list[Callable[[Saved], None]]:
    return list(STATE_UPGRADES.get(kind.__name__, ())) if is_ours(kind) else []


def _version_of(kind: type[Stateful]) -> int:
    return int(vars(kind).get("state_version", 1 + len(_steps_of(kind))))


def _upgrade(kind: type[Stateful], stored: Saved, version: int) -> None:
    steps = _steps_of(kind)
    for step in range(version, _version_of(kind)):
        stored.version = step
        if step <= len(steps):
            steps[step - 1](stored)
        elif "upgrade" in vars(kind):
            kind.upgrade(stored)


def _revive(saved: Any, live: Any, name: str) -> Any:
    if isinstance(saved, SavedObject):
        if not hasattr(live, "load_state_dict"):
            raise LearnerError(f"Cannot restore '{name}': create it in start(), not later.")
        try:
            live.load_state_dict(saved.content)
        except RuntimeError as error:  # how PyTorch reports other names or shapes
            raise LearnerError(
                f"Cannot restore '{name}': {' '.join(str(error).split()):.300} A gradient "
                "method's network may grow, but only in its grow_for_task(task)."
            ) from None
        return live
    if isinstance(saved, list | tuple):
        padded = [*(live if isinstance(live, list | tuple) else ()), *[None] * len(saved)]
        return type(saved)(_revive(*pair, name) for pair in zip(saved, padded, strict=False))
    if isinstance(saved, dict):
        known = live if isinstance(live, dict) else {}
        revived = {key: _revive(item, known.get(key), name) for key, item in saved.items()}
        if type(known) is dict:
            return revived
        known.clear()  # a defaultdict or a Counter stays one
        known.update(revived)
        return known
    if _is_tensor(saved) and _is_tensor(live):
        is_weight = live.requires_grad or isinstance(live, sys.modules["torch"].nn.Parameter)
        if is_weight and live.shape == saved.shape:  # an optimiser may point at it
            live.detach().copy_(saved)
            return live
        return saved.to(live.device)
    return saved


def pack(value: Any) -> State:
    """A copy of `value` that later changes to it do not reach."""
    arrays: dict[str, NDArray[Any]] = {}
    return State(arrays, _encode(value, "state", arrays))


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _encode(value: Any, name: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """JSON in which every object has one key, which names the kind of value."""
    if isinstance(value, np.ndarray | np.generic):
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        if value.dtype.kind in "UO":
            return {"objects": _encode(value.tolist(), name, arrays)}
        if value.dtype.kind in "biuf":
            return {kind: _keep(np.array(value, order="C"), name, arrays)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if _is_tensor(value) and str(value.dtype) == "torch.bfloat16":  # which NumPy lacks
        return {"bfloat16": _encode(value.float(), name, arrays)}
    if _is_tensor(value) and not (value.is_complex() or value.is_sparse or value.is_quantized):
        return {"tensor": _keep(np.array(value.numpy(force=True), order="C"), name, arrays)}
    if isinstance(value, list):
        return [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), name, arrays)}
    if isinstance(value, set):
        return {"set": _encode(sorted(value, key=repr), name, arrays)}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, dict):
        pairs = [
            [_encode(key, name, arrays), _encode(item, f"{name}.{key}", arrays)]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, StoredImages):
        contents = _keep(np.frombuffer(b"".join(value.paths), np.uint8), name, arrays)
        return {"stored images": [contents, [len(each) for each in value.paths]]}
    if isinstance(value, ImageFiles):
        return {"images": [value.paths.tolist(), value.size, value.as_reference]}
    if isinstance(value, TableRows):
        content = value.frame.rechunk().write_ipc(None).getvalue()
        return {"table": _keep(np.frombuffer(content, np.uint8), name, arrays)}
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return {"generator": value.bit_generator.state}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(), name, arrays)}
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return {"object": _encode(value.state_dict(), name, arrays)}
    raise UnsavableState(
        f"Cannot save {name.removeprefix('state.')}, a {type(value).__name__}: state is arrays, "
        "JSON and objects with state_dict(). Name it in `transient` if start() rebuilds it."
    )


def _keep(array: NDArray[Any], name: str, arrays: dict[str, NDArray[Any]]) -> str:
    while name in arrays:
        name += "'"
    arrays[name] = array
    return name


def unpack(state: State) -> Any:
    try:
        return _decode(state.values, state.arrays)
    except KeyError as error:  # the checksum covers the arrays, but not their names
        raise DamagedFile(f"The stored file is damaged: it lacks the array {error}.") from None


def _decode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "array":
            return arrays[content].copy()
        case "scalar":
            return arrays[content].reshape(-1)[0]
        case "objects":
            return np.array(_decode(content, arrays))[()]
        case "tensor":
            import torch

            return torch.from_numpy(arrays[content].copy())
        case "bfloat16":
            return _decode(content, arrays).bfloat16()
        case "float":
            return float(content)
        case "tuple":
            return tuple(_decode(content, arrays))
        case "set":
            return set(_decode(content, arrays))
        case "range":
            return range(*content)
        case "dict":
            return dict(_decode(content, arrays))
        case "images":
            return ImageFiles.of(*content)
        case "stored images":
            files = np.split(arrays[content[0]], np.cumsum(content[1], dtype=int))[:-1]
            return StoredImages(np.array([file.tobytes() for file in files], dtype=object))
        case "table":
            import polars as pl

            return TableRows(pl.read_ipc(arrays[content].tobytes()))
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = content
            return generator
        case "random_state":
            legacy = np.random.RandomState()
            legacy.set_state(_decode(content, arrays))
            return legacy
        case "object":
            return SavedObject(_decode(content, arrays))
    raise ValueError(f"unknown kind of stored value '{kind}'")
