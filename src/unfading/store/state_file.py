"""A State in one safetensors file, with its JSON in the header. No pickle, so no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from unfading.errors import DamagedFile
from unfading.result import check_format
from unfading.runtime.files import replacing
from unfading.state.stateful import State

# The JSON travels as an array of bytes, since the header's own size is limited.
JSON_NAME = "unfading.json"
FORMAT = 4  # state/migrations/ reads the earlier ones


def write_state(path: Path, state: State, is_private: bool = False, **about: Any) -> None:
    content = {"format": FORMAT, "about": about, "values": state.values}
    text = json.dumps(content | {"checksum": state.fingerprint()}, allow_nan=False)
    with replacing(path, is_private=is_private) as temporary:
        # save_file would ignore the umask, and leave files of its own after a kill.
        temporary.write_bytes(
            save(state.arrays | {JSON_NAME: np.frombuffer(text.encode(), np.uint8)})
        )


def read_state(path: Path) -> tuple[State, dict[str, Any]]:
    try:
        arrays = load_file(path)
        content = json.loads(arrays.pop(JSON_NAME).tobytes())
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged, or was not written by Unfading ({error}).") from None
    check_format(content, path, FORMAT)
    state = State(arrays, content.get("values"))
    if state.fingerprint() != content.get("checksum") or "about" not in content:
        raise DamagedFile(f"{path} is damaged: its content does not match its checksum.")
    return state, content["about"]
