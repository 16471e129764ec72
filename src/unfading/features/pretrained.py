"""Features from a frozen pretrained network."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from unfading.data.inputs import Inputs
from unfading.errors import InputError, first_line, some_of
from unfading.features.backbone import Backbone, pictures_in
from unfading.features.pooling import Pooling, by_class_token, pooling_of
from unfading.features.preprocessing import (
    Preprocessing,
    adjusted,
    deciding_settings,
    timm_processor,
)
from unfading.features.timm_vit import is_timm, load_timm_vit
from unfading.runtime.devices import Precision, pick_device, pick_precision
from unfading.state.hashing import fingerprint

NEWEST_POOLING = 4


class PretrainedSettings(Preprocessing):
    pooling: Literal["auto", "class"] = "auto"


class Pretrained(Backbone):
    """A Hugging Face vision model, by name or from a local folder."""

    def __init__(
        self,
        name: str,
        image_size: int | None,
        device: str,
        precision: Precision,
        pooling: int = NEWEST_POOLING,
        chosen: PretrainedSettings | None = None,
    ):
        """`pooling` is the version of the stored model whose features must be made again."""
        import torch

        chosen = chosen or PretrainedSettings()
        self.name = name
        self.device = pick_device(device)
        self.precision = pick_precision(precision, self.device)
        self.model, processor, missing = _load(name)
        self.processor = adjusted(processor, image_size, chosen)
        self.lacks_pooler = bool(missing)
        weights = [
            fingerprint(key, value.reshape(-1).contiguous().view(torch.uint8).numpy())
            for key, value in sorted(self.model.state_dict().items())
            if key not in missing
        ]
        content = fingerprint(weights, deciding_settings(self.processor))
        self.hash_of_weights = content
        self.identity = f"{content}-{self.precision}"
        self.model.to(self.device, memory_format=torch.channels_last)  # faster for convolutions
        # Vision transformers with fixed position tables must stretch them to another size.
        stretches = image_size is not None and "interpolate_pos_encoding" in _arguments(
            self.model.forward
        )
        self.options = {"interpolate_pos_encoding": True} if stretches else {}
        self._any_output = self._run(np.full((1, 32, 32, 3), 100, np.uint8))
        self.pool = self.pooling_of_version(pooling)
        if chosen.pooling == "class":
            self.pool = by_class_token(self.pool, self.model, name)
            if self.model.config.model_type == "vit":
                _drop_patches_after_last_attention(self.model)
        self.pooling, self.pools_anew = self.pool.name, self.pool != self.pooling_of_version(2)

    def pooling_of_version(self, version: int) -> Pooling:
        return pooling_of(self.model, self._any_output, not self.lacks_pooler, version)

    def _run(self, images: Inputs) -> Any:
        import torch

        pixels = self.processor(list(pictures_in(images)), return_tensors="pt")["pixel_values"]
        reduced = self.precision == "bfloat16"
        try:
            with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, reduced):
                return self.model(pixel_values=pixels.to(self.device), **self.options)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            reason = first_line(error)
            raise InputError(
                f"The backbone '{self.name}' cannot take these images: {reason}"
            ) from error

    def compute(self, images: Inputs) -> NDArray[np.float32]:
        batch_rows = 10 if self.device.type == "cpu" else 125
        batches = []
        for start in range(0, len(images), batch_rows):
            output = self._run(images[start : start + batch_rows])
            batches.append(self.pool(self.model, output).detach().float().cpu().numpy())
        features = np.concatenate(batches)
        if not np.isfinite(features).all():
            raise InputError(f"The backbone {self.name} gave features that are not finite.")
        return features


def _drop_patches_after_last_attention(vit: Any) -> None:
    """From there on the tokens no longer meet. It saves 6% of a ViT of twelve blocks."""
    from torch import nn

    layers = [
        layer
        for name, layer in vit.named_modules()
        if isinstance(layer, nn.Linear) and not name.startswith("pooler.")
    ]
    for layer in layers[-3:]:  # the attention's output, and the two layers of the MLP
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


def _arguments(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def import_transformers(name: str) -> Any:
    """Silenced. `name` is the model that needs it."""
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise InputError(f"The pretrained model's folder '{name}' does not exist.")
    try:
        import transformers
    except ImportError:
        raise InputError(
            f"The model '{name}' needs the extra 'backbones': pip install transformers. "
            "--backbone patches needs nothing."
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def with_named_outputs(model: Any) -> Any:
    """A model that was saved with return_dict=false would give tuples, and so would its parts."""
    for part in model.modules():
        if hasattr(part, "config"):
            part.config.return_dict = True
    return model


def _load(name: str) -> tuple[Any, Any, set[str]]:
    transformers = import_transformers(name)
    try:
        stored = transformers.PretrainedConfig.get_config_dict(name)[0]
        if is_timm(stored):
            model, loading = load_timm_vit(transformers, name, stored)
            processor = timm_processor(stored)
        else:
            model, loading = _load_transformers_model(transformers, name)
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
    except (OSError, KeyError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        reason = first_line(error)
        raise InputError(f"Cannot load the backbone '{name}': {reason}") from None
    missing = set(loading["missing_keys"])
    if hasattr(model, "vision_model"):  # a fine-tuned CLIP or SigLIP has no text tower
        prefix = "vision_model."
        missing = {key.removeprefix(prefix) for key in missing if key.startswith(prefix)}
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise InputError(f"The backbone '{name}' lacks the weights {some_of(needed, 3)}.")
    model = getattr(model, "vision_model", model)  # CLIP and its like have a text tower too
    if "pixel_values" not in _arguments(model.forward):
        raise InputError(f"The backbone '{name}' is no model of images.")
    return with_named_outputs(model).eval(), processor, missing


def _load_transformers_model(transformers: Any, name: str) -> tuple[Any, Any]:
    import torch

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if hasattr(config, "mask_ratio"):  # a masked autoencoder would hide most of each image
        config.mask_ratio = 0.0
    model, loading = transformers.AutoModel.from_pretrained(
        name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    return model, loading
