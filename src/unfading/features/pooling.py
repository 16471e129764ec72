"""How a vision model's output becomes one vector for each image."""

from dataclasses import dataclass, replace
from typing import Any

from unfading.errors import InputError


@dataclass(frozen=True)
class Pooling:
    """A feature map's mean, a class token beside the mean patch, or the model's own pooling."""

    has_class_token: bool
    first_patch: int
    has_pooler: bool  # with pretrained weights, if it has any
    uses_pooler_of_maps: bool = False
    has_token_beside_maps: bool = False  # as CvT has
    last_norm: str = ""  # the layer's name, where only the pooler applies it, as in BEiT
    class_token_alone: bool = False

    @property
    def name(self) -> str:
        """Keeps cached features apart."""
        if self.class_token_alone:
            return "-class"
        name = f"-{self.first_patch if self.has_class_token else 0}"
        if self.has_token_beside_maps:
            return f"{name}-token"
        if self.last_norm:
            return f"{name}-normed"
        return f"{name}-pooled" if self.uses_pooler_of_maps else name

    def __call__(self, model: Any, output: Any) -> Any:
        import torch

        hidden = _hidden_states(output)
        if self.has_token_beside_maps:
            return output.cls_token_value.flatten(1)
        if self.uses_pooler_of_maps:
            return output.pooler_output.flatten(1)
        if hidden.ndim == 4:
            return hidden.mean(dim=(2, 3))
        if self.has_class_token:
            parts = [hidden[:, 0]]
            if not self.class_token_alone:
                parts.append(hidden[:, self.first_patch :].mean(dim=1))
            if self.last_norm:
                parts = [model.get_submodule(self.last_norm)(part) for part in parts]
            return torch.cat(parts, dim=1)
        pooled = getattr(output, "pooler_output", None) if self.has_pooler else None
        return hidden.mean(dim=1) if pooled is None else pooled.flatten(1)


def pooling_of(model: Any, output: Any, has_pooler: bool, version: int) -> Pooling:
    """From the model's `output` for any image. A stored model has its own `version`.

    1 took any model's first token for a class token, and 2 looked for one only among the
    embeddings. Both took a feature map's mean, whatever the model's own pooling.
    3 missed a class token beside feature maps, and a last norm within the pooler.
    """
    embeddings = getattr(model, "embeddings", None)
    first_patch = 1 + getattr(model.config, "num_register_tokens", 0)
    if version == 1:
        return Pooling(True, first_patch, has_pooler)
    if hasattr(embeddings, "distillation_token"):
        first_patch += 1
    has_class_token = hasattr(embeddings, "cls_token")
    if version == 2:
        return Pooling(has_class_token, first_patch, has_pooler)
    has_class_token |= any(name.endswith("cls_token") for name, _ in model.named_parameters())
    uses_pooler_of_maps = has_pooler and _pooler_is_more_than_a_mean(output)
    pooling = Pooling(has_class_token, first_patch, has_pooler, uses_pooler_of_maps)
    if version == 3 or not has_class_token:
        return pooling
    return replace(
        pooling,
        has_token_beside_maps=getattr(output, "cls_token_value", None) is not None,
        last_norm=_norm_in_pooler(model) if has_pooler else "",
    )


def by_class_token(pooling: Pooling, model: Any, name: str) -> Pooling:
    # CLIP's pooled output is its class token, after the last norm.
    is_clip = hasattr(getattr(model, "embeddings", None), "class_embedding")
    if not (pooling.has_class_token or is_clip):
        raise InputError(f"The backbone '{name}' has no class token for pooling=class.")
    return replace(pooling, class_token_alone=True)


def _norm_in_pooler(model: Any) -> str:
    from torch import nn

    norms = (name for name, layer in model.named_modules() if isinstance(layer, nn.LayerNorm))
    return next((name for name in norms if name.startswith("pooler.")), "")


def _pooler_is_more_than_a_mean(output: Any) -> bool:
    """As ConvNeXt's is, which normalises the mean of its feature map."""
    maps, pooled = _hidden_states(output), getattr(output, "pooler_output", None)
    if maps.ndim != 4 or pooled is None:
        return False
    pooled, mean = pooled.flatten(1).float(), maps.mean(dim=(2, 3))
    return pooled.shape != mean.shape or bool((pooled - mean).norm() > 0.02 * mean.norm())


def _hidden_states(output: Any) -> Any:
    """A model that loads as a bare backbone gives only its feature maps."""
    if getattr(output, "last_hidden_state", None) is not None:
        return output.last_hidden_state.float()
    if getattr(output, "feature_maps", None):
        return output.feature_maps[-1].float()
    raise InputError(f"The backbone gives a {type(output).__name__}, which has no hidden states.")
