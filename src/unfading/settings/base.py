"""Frozen, typed settings, and their `key=value` spelling."""

import inspect
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from unfading.data.limits import check_limit
from unfading.errors import InputError, unknown_name
from unfading.usercode.identity import identity, lives_in_a_file


class Settings(BaseModel):
    """Base of the settings of every stream and learner."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
    # Pairs of settings of which only one may have a value, such as steps and epochs.
    alternatives: ClassVar[tuple[tuple[str, str], ...]] = ()

    @classmethod
    def checked(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Validate, with one plain message for the first fault."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown_name("setting", key, cls.model_fields, f" of {owner}")
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(_first_fault(error, values, owner)) from None

    def chosen(self) -> dict[str, Any]:
        """The settings that were given, and not left to a default."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def as_json(self) -> dict[str, Any]:
        return {key: plain(value) for key, value in self}


def is_ours(kind: type) -> bool:
    """Whether a class is Unfading's, and not a user's."""
    return kind.__module__.partition(".")[0] == "unfading"


def _first_fault(error: ValidationError, values: Mapping[str, Any], owner: str) -> str:
    fault = error.errors()[0]
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not fault["loc"]:
        return f"Bad settings of {owner}: {reason}."
    where = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{owner} needs the setting '{where}'."
    key = str(fault["loc"][0])
    if isinstance(values.get(key), dict):
        return f"Bad setting {where} of {owner}: {reason}."
    return f"Bad setting {spell({key: values.get(key)})} of {owner}: {reason}."


def plain(value: Any) -> Any:
    """A JSON value that describes `value`. Numbers that are not finite become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item) for item in value), key=str)
    if isinstance(value, PurePath):
        return str(value)
    named = value if hasattr(value, "__qualname__") else type(value)
    name = f"{getattr(named, '__module__', '')}::{named.__qualname__}"
    is_told_by_name = named is value and lives_in_a_file(value) and not inspect.ismethod(value)
    return name if is_told_by_name else f"{name}#{identity(value)[:12]}"


def parse_settings(text: str) -> dict[str, Any]:
    """`keep=64,hidden=[32,32]` as a dictionary."""
    settings: dict[str, Any] = {}
    for part in _split(text):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not key or not equals:
            raise InputError(f"Cannot read the setting '{part}': write key=value, or key=[1,2].")
        if key in settings:
            raise InputError(f"The setting '{key}' is given twice.")
        settings[key] = _parse_value(value)
    return settings


def spell(settings: Mapping[str, Any]) -> str:
    """The text that `parse_settings` reads back."""
    return ",".join(f"{key}={spell_value(plain(value))}" for key, value in settings.items())


def spell_value(value: Any) -> str:
    is_bare = isinstance(value, str) and not set(value) & set(',[]{}"')
    if is_bare and _parse_value(value.strip()) == value:
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _parse_value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_value(item.strip()) for item in _split(text[1:-1])]
    try:
        return float(text) if text.lstrip("+-").startswith(".") else text
    except ValueError:
        return text


def _split(text: str) -> list[str]:
    """Split at the commas outside brackets and quotes."""
    parts, depth, quoted = [""], 0, False
    for character in text:
        quoted ^= character == '"'
        if not quoted:
            depth += (character in "[{") - (character in "]}")
        if character == "," and depth == 0 and not quoted:
            parts.append("")
        else:
            parts[-1] += character
    return [part for part in parts if part.strip()]


def parse_seeds(text: str) -> list[int]:
    """`7`, `0-4` or `0,3`: seeds, never a count."""
    seeds: list[int] = []
    for part in text.split(","):
        first, dash, last = (piece.strip() for piece in part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
            raise InputError(f"Cannot read the seeds '{text}': write them as 7, 0-4 or 0,3.")
        check_limit("runs in a study", len(seeds) + int(last) - int(first) + 1, "Seeds")
        seeds += range(int(first), checked_seed(int(last)) + 1)
    return list(dict.fromkeys(seeds))


def checked_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"A seed is a whole number from 0 to {2**32 - 1:,}, not {seed!r}.")
    return int(seed)
