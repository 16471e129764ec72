"""timm's plain vision transformers, loaded as transformers' ViT. Neither needs the other."""

import re
from typing import Any

from unfading.errors import some_of

# The weights do not show the number of heads. Other names, such as those with `clip`, `gap` or
# `dinov2`, are of networks that transformers' ViT cannot compute.
_PLAIN = re.compile(r"(?:vit|deit)_(?P<size>[a-z]+)_patch\d+_\d+(?:_miil)?")
_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16, "giant": 16, "gigantic": 16}
# transformers renames its modules between releases, but goes on reading these names from files.
_NAMES = {
    "cls_token": "embeddings.cls_token",
    "pos_embed": "embeddings.position_embeddings",
    "patch_embed.proj": "embeddings.patch_embeddings.projection",
    "norm": "layernorm",
}
_NAMES_IN_BLOCKS = {
    "norm1": "layernorm_before",
    "attn.proj": "attention.output.dense",
    "norm2": "layernorm_after",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}
_CLASSIFIER = ("head.", "pre_logits.")


def is_timm(config: dict[str, Any]) -> bool:
    return config.get("model_type") == "timm_wrapper" or "pretrained_cfg" in config


def load_timm_vit(transformers: Any, name: str, config: dict[str, Any]) -> tuple[Any, Any]:
    """The model, and transformers' report of the weights that it lacks."""
    import torch
    from safetensors.torch import load_file

    architecture = config.get("architecture", "")
    plain = _PLAIN.fullmatch(architecture)
    if not plain or plain["size"] not in _HEADS:
        raise ValueError(
            f"of timm's models only the plain ViTs load, and this is a {architecture}. Choose a "
            "transformers model, such as microsoft/resnet-50"
        )
    if changed := sorted(config.get("model_args") or {}):
        raise ValueError(f"it is no plain ViT, since it sets {some_of(changed, 3)}")
    weights = _renamed(load_file(transformers.utils.cached_file(name, "model.safetensors")))
    try:
        width, channels, patch, _ = weights["embeddings.patch_embeddings.projection.weight"].shape
        patches = weights["embeddings.position_embeddings"].shape[1] - 1
        hidden = len(weights["encoder.layer.0.intermediate.dense.weight"])
    except KeyError as error:
        raise ValueError(f"it lacks the weights {error}") from None
    layout = transformers.ViTConfig(
        hidden_size=width,
        num_hidden_layers=sum(key.endswith("layernorm_before.weight") for key in weights),
        num_attention_heads=_HEADS[plain["size"]],
        intermediate_size=hidden,
        layer_norm_eps=1e-6,
        image_size=patch * round(patches**0.5),
        patch_size=patch,
        num_channels=channels,
        qkv_bias="encoder.layer.0.attention.attention.query.bias" in weights,
    )
    model, loading = transformers.ViTModel.from_pretrained(
        None,
        config=layout,
        state_dict=weights,
        add_pooling_layer=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    return model, loading


def _renamed(weights: dict[str, Any]) -> dict[str, Any]:
    renamed = {}
    for key, value in weights.items():
        module, _, kind = key.rpartition(".")
        block = re.fullmatch(r"blocks\.(\d+)\.(.+)", module)
        if key in _NAMES:
            renamed[_NAMES[key]] = value
        elif module in _NAMES:
            renamed[f"{_NAMES[module]}.{kind}"] = value
        elif block and block[2] in _NAMES_IN_BLOCKS:
            renamed[f"encoder.layer.{block[1]}.{_NAMES_IN_BLOCKS[block[2]]}.{kind}"] = value
        elif block and block[2] == "attn.qkv":
            for part, third in zip(("query", "key", "value"), value.chunk(3), strict=True):
                renamed[f"encoder.layer.{block[1]}.attention.attention.{part}.{kind}"] = third
        elif not key.startswith(_CLASSIFIER):
            raise ValueError(f"it is no plain ViT, since it has the weights {key}")
    return renamed
