"""How images become the pixels that a pretrained network takes."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from unfading.errors import InputError
from unfading.settings.base import Settings

_DECIDING = (
    "size", "crop_size", "crop_pct", "resample", "rescale_factor", "image_mean", "image_std",
    "do_resize", "do_center_crop", "do_rescale", "do_normalize",
)  # fmt: skip
_OF_VALUES = ("resample", "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
_NORMALISING = ("do_normalize", "include_top", "rescale_offset")  # the last two are EfficientNet's
_OF_OWN_KIND = ("do_flip_channel_order", "include_top", "rescale_offset")


class Preprocessing(Settings):
    """Each default does what the model's own files ask for."""

    normalize: bool = True
    # The central share of the shorter side that is kept. False stretches the whole image instead.
    crop: Annotated[float, Field(ge=0.1, le=1)] | Literal[False] | None = None
    resample: Literal["bilinear", "bicubic"] | None = None


def deciding_settings(processor: Any) -> dict[str, Any]:
    settings = json.loads(processor.to_json_string())
    return {key: settings.get(key) for key in _DECIDING}


def timm_processor(config: dict[str, Any]) -> Any:
    asked = config["pretrained_cfg"]
    return _plain_processor(
        asked["input_size"][-1],
        asked.get("crop_pct", 0.875),
        stretches=asked.get("crop_mode") == "squash",
        resample=_resampling(asked.get("interpolation", "bicubic")),
        image_mean=asked["mean"],
        image_std=asked["std"],
    )


def adjusted(processor: Any, image_size: int | None, chosen: Preprocessing) -> Any:
    """The model's image processor, with what the user chose in place of its own settings."""
    settings = json.loads(processor.to_json_string())
    if not chosen.normalize:
        settings |= {key: False for key in _NORMALISING if key in settings}
        settings |= {"do_rescale": True, "rescale_factor": 1 / 255}
    if chosen.resample:
        settings["resample"] = _resampling(chosen.resample)
    if chosen.crop is not None:
        if any(settings.get(key) for key in _OF_OWN_KIND):
            raise InputError("This backbone prepares images in its own way, and takes no crop.")
        kept = {key: settings[key] for key in _OF_VALUES if settings.get(key) is not None}
        kept.setdefault("do_normalize", False)
        side = image_size or _side_of_output(processor)
        return _plain_processor(side, chosen.crop or 1, stretches=not chosen.crop, **kept)
    if image_size:
        # Left alone, a processor's own crop would undo the new size.
        square = {"height": image_size, "width": image_size}
        by_edge = "shortest_edge" in settings["size"]
        settings["size"] = {"shortest_edge": image_size} if by_edge else square
        if settings.get("crop_size"):
            settings["crop_size"] = square
        if settings.get("crop_pct"):
            settings["crop_pct"] = 1.0
    is_changed = settings != json.loads(processor.to_json_string())
    return type(processor).from_dict(settings) if is_changed else processor


def _plain_processor(side: int, crop: float, stretches: bool, **of_values: Any) -> Any:
    import transformers

    resized, square = int(side / crop), {"height": side, "width": side}
    size = {"height": resized, "width": resized} if stretches else {"shortest_edge": resized}
    return transformers.BitImageProcessor(size=size, crop_size=square, **of_values)


def _resampling(name: str) -> int:
    from PIL.Image import Resampling

    return int(Resampling[name.upper()])


def _side_of_output(processor: Any) -> int:
    from PIL import Image

    return int(processor([Image.new("RGB", (64, 64))], return_tensors="pt").pixel_values.shape[-1])
