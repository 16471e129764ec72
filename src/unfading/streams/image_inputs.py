"""What a learner sees of images: their pixels, or a frozen backbone's features."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from unfading.contract import Array
from unfading.data.inputs import ImageFiles, Inputs
from unfading.features.backbone import Backbone
from unfading.features.registry import is_patches, load_backbone
from unfading.readers.images.folders import ImageSet
from unfading.runtime.devices import Precision
from unfading.settings.base import Settings
from unfading.state.hashing import fingerprint


class ImageSettings(Settings):
    backbone: str | None = None
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    backbone_precision: Precision = "auto"
    backbone_device: str = "auto"

    @property
    def pretrained(self) -> bool:
        return bool(self.backbone) and not is_patches(self.backbone)

    def loaded_backbone(self) -> Backbone:
        hardware = self.backbone_device, self.backbone_precision
        return load_backbone(self.backbone, self.image_size, *hardware)


def image_inputs(
    images: ImageSet, settings: ImageSettings, default_size: int
) -> tuple[Inputs, str]:
    """The inputs, and a fingerprint of them."""
    if settings.backbone:
        return _features(images, settings.loaded_backbone())
    if not isinstance(images.x, ImageFiles):
        return images.x, images.fingerprint
    size = settings.image_size or default_size
    return replace(images.x, size=size), fingerprint(images.fingerprint, size)


@lru_cache(maxsize=1)
def _features(images: ImageSet, backbone: Backbone) -> tuple[Array, str]:
    identity = backbone.identity + backbone.pooling if backbone.pools_anew else backbone.identity
    return backbone.features(images.x), fingerprint(images.fingerprint, identity)
