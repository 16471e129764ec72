"""Backbones by name."""

import re
from functools import lru_cache
from pathlib import Path

from unfading.features.backbone import Backbone
from unfading.features.pretrained import NEWEST_POOLING, Pretrained, PretrainedSettings
from unfading.runtime.devices import Precision
from unfading.settings.base import parse_settings

PATCHES = "patches"


def is_patches(name: str | None) -> bool:
    """A model in a local folder of that name is ./patches."""
    return (name or "").partition(":")[0] == PATCHES


def _model_and_settings(name: str) -> tuple[str, str]:
    """A folder's name may have a colon too."""
    found = re.fullmatch(r"(.+):([^:/\\]*=[^:/\\]*)", name)
    return (found[1], found[2]) if found and not Path(name).is_dir() else (name, "")


def with_absolute_folder(name: str) -> str:
    """The name under which a backbone is found from any working folder."""
    model, settings = _model_and_settings(name)
    if is_patches(name) or not Path(model).is_dir():
        return name
    return str(Path(model).resolve()) + (f":{settings}" if settings else "")


@lru_cache(maxsize=1)
def load_backbone(
    name: str,
    image_size: int | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    pooling: int = NEWEST_POOLING,
) -> Backbone:
    """`patches`, or a Hugging Face model's name or folder. Settings may follow a colon."""
    if not is_patches(name):
        model, text = _model_and_settings(name)
        chosen = PretrainedSettings.checked(parse_settings(text), "the backbone")
        return Pretrained(model, image_size, device, precision, pooling, chosen)
    from unfading.features.patches import Patches

    return Patches(image_size, device, precision, **parse_settings(name.partition(":")[2]))
