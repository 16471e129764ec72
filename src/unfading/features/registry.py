"""Backbones by name."""

from functools import lru_cache

from unfading.features.backbone import Backbone
from unfading.features.pretrained import NEWEST_POOLING, Pretrained
from unfading.runtime.devices import Precision
from unfading.settings.base import parse_settings

PATCHES = "patches"


def is_patches(name: str | None) -> bool:
    """A model in a local folder of that name is ./patches."""
    return (name or "").partition(":")[0] == PATCHES


@lru_cache(maxsize=1)
def load_backbone(
    name: str,
    image_size: int | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    pooling: int = NEWEST_POOLING,
) -> Backbone:
    """`patches`, `patches:mirror=false`, or a Hugging Face model's name or folder."""
    if not is_patches(name):
        return Pretrained(name, image_size, device, precision, pooling)
    from unfading.features.patches import Patches

    return Patches(image_size, device, precision, **parse_settings(name.partition(":")[2]))
