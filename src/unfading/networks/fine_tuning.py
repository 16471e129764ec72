"""`network=hf:NAME`: which of a pretrained encoder's weights train, and how they are stored."""

import copy
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unfading.contract import Spec
from unfading.errors import InputError
from unfading.features.backbone import probes_agree
from unfading.networks.hugging_face import ImageEncoder, TextEncoder, image_encoder, text_encoder
from unfading.networks.recipes import Recipe, is_image
from unfading.state.hashing import fingerprint

PROBE = "probe"
USUAL_RATES = {"all": 5e-5, "lora": 5e-4}


def fine_tuned_body(recipe: Recipe, spec: Spec) -> "FineTunedBody":
    if spec.is_text:
        encoder = text_encoder(recipe)
        if recipe.max_tokens is not None and recipe.max_tokens > encoder.most_tokens:
            raise InputError(f"{recipe.network} takes max_tokens={encoder.most_tokens} at most.")
        return FineTunedBody(encoder, recipe)
    if is_image(spec.input_shape):
        return FineTunedBody(image_encoder(recipe), recipe)
    raise InputError(
        f"{recipe.network} needs texts or images, but the inputs have shape {spec.input_shape}."
    )


class FineTunedBody(nn.Module):
    """transformers renames weights between its releases. So a weight is stored under a fingerprint
    of its pretrained values, and the model is known again by its features of fixed inputs."""

    def __init__(self, encoder: TextEncoder | ImageEncoder, recipe: Recipe) -> None:
        super().__init__()
        self.encoder, self.recipe = encoder, recipe
        self.model = copy.deepcopy(encoder.model).requires_grad_(True)
        features = self(encoder.probe_inputs())
        self.probe = features.detach()
        # A pooler that the features do not pass through would count as trained.
        used = torch.autograd.grad(features.sum(), list(self.parameters()), allow_unused=True)
        is_used = {id(w) for w, g in zip(self.parameters(), used, strict=True) if g is not None}
        for name, weight in self.named_parameters():
            is_idle = "pooler" in name and id(weight) not in is_used
            weight.requires_grad_(recipe.train == "all" and not is_idle)
        if recipe.train == "lora":
            self._add_lora(is_used)
        self.stored_names = self._stored_names()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder.features(self.model, inputs)

    def resting_layers(self) -> set[nn.Module]:
        """Those that stay in evaluation mode. Batch statistics move only with train=all."""
        layers = set(self.modules())
        norms = {layer for layer in layers if isinstance(layer, _BatchNorm)}
        resting: set[nn.Module] = set() if self.recipe.train == "all" else set(norms)
        if self.recipe.train == "head" or not self.recipe.pretrained_dropout:
            resting |= layers - norms
        return resting

    def check_stored(self, stored: Mapping[str, Tensor]) -> None:
        """`stored` has the probe and the weights of a model that was made earlier."""
        has_all = set(self.stored_names.values()) <= stored.keys()
        if not (has_all and probes_agree(self.probe.numpy(), stored[PROBE].cpu().numpy())):
            raise InputError(f"{self.recipe.network} is not the network this model was made with.")

    def _add_lora(self, is_used: set[int]) -> None:
        try:
            from peft import LoraConfig, inject_adapter_in_model
        except ImportError:
            raise InputError("train=lora needs the extra 'backbones': pip install peft.") from None
        from transformers.pytorch_utils import Conv1D

        layers = {
            name: layer
            for name, layer in self.model.named_modules()
            if id(getattr(layer, "weight", None)) in is_used
        }
        targets = [name for name, layer in layers.items() if isinstance(layer, nn.Linear | Conv1D)]
        if not targets:  # a convolutional network
            targets = [n for n, m in layers.items() if isinstance(m, nn.Conv2d) and m.groups == 1]
        rank = self.recipe.lora_rank
        is_transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
        config = LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules=targets, fan_in_fan_out=is_transposed
        )
        inject_adapter_in_model(config, self.model)

    def _stored_names(self) -> dict[str, str]:
        """From the name of each tensor that can change to the name that it is stored under."""
        changing: dict[str, Tensor] = {n: w for n, w in self.named_parameters() if w.requires_grad}
        if self.recipe.train == "all":
            for name, layer in self.named_modules():
                if isinstance(layer, _BatchNorm):
                    changing |= dict(layer.named_buffers(name))
        names, uses = {}, Counter[str]()
        for name in self._in_order_of_use(list(changing)):
            pretrained = changing[name]
            layer, is_lora, part = name.partition(".lora_")
            if is_lora:
                pretrained = self.get_parameter(f"{layer}.base_layer.weight")
            sample = pretrained.detach().flatten()[-4096:].numpy()
            stem = fingerprint(sample, list(pretrained.shape))[:12] + part[:1]
            names[name] = f"{stem}-{uses[stem]}"  # some weights start equal, as norms' do
            uses[stem] += 1
        return names

    @torch.no_grad()
    def _in_order_of_use(self, names: list[str]) -> list[str]:
        """Unlike the order in which a model lists its weights, no release changes this one."""
        turns: dict[nn.Module, int] = {}

        def note(layer: nn.Module, inputs: object) -> None:
            turns.setdefault(layer, len(turns))

        with ExitStack() as hooks:
            for layer in self.modules():
                hooks.enter_context(layer.register_forward_pre_hook(note))
            self.eval()(self.encoder.probe_inputs())
        layers = {name: self.get_submodule(name.rpartition(".")[0]) for name in names}
        return sorted(names, key=lambda name: turns.get(layers[name], len(turns)))
