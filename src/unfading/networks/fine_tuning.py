"""`network=hf:NAME`: which of a pretrained encoder's weights train, and how they are stored."""

import copy
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unfading.contract import Spec
from unfading.errors import InputError
from unfading.features.backbone import probes_agree
from unfading.networks.hugging_face import ImageEncoder, TextEncoder, image_encoder, text_encoder
from unfading.networks.lora import add_adapters, layers_for_adapters
from unfading.networks.recipes import Recipe, is_image
from unfading.networks.rehearsal import Rehearsal, refusing, rehearse
from unfading.state.hashing import fingerprint

PROBE = "probe"
USUAL_RATES = {"all": 5e-5, "lora": 5e-4}
Encoder = TextEncoder | ImageEncoder


def fine_tuned_body(recipe: Recipe, spec: Spec) -> "FineTunedBody":
    if spec.is_text:
        encoder = text_encoder(recipe)
        if recipe.max_tokens is not None and recipe.max_tokens > encoder.named_limit:
            raise InputError(f"{recipe.network} takes max_tokens={encoder.named_limit} at most.")
        return FineTunedBody(encoder, recipe)
    if is_image(spec.input_shape):
        return FineTunedBody(image_encoder(recipe), recipe)
    raise InputError(
        f"{recipe.network} needs texts or images, but the inputs have shape {spec.input_shape}."
    )


class FineTunedBody(nn.Module):
    """transformers renames weights between its releases. So a weight is stored under a fingerprint
    of its pretrained values, and the model is known again by its features of fixed inputs."""

    def __init__(self, encoder: Encoder, recipe: Recipe) -> None:
        super().__init__()
        self.encoder, self.recipe = encoder, recipe
        choices = recipe.train, recipe.lora_rank
        with refusing(f"{recipe.network} cannot be trained with train={recipe.train}"):
            self.probe = _as_loaded(encoder).features
            tried = _rehearsed(encoder, *choices, recipe.pretrained_dropout)
            self.model = _trainable_copy(encoder, *choices)
        self.needs_two_rows = tried.needs_two_rows
        if recipe.train == "lora":
            # Some networks read a layer's weight without calling the layer, as SigLIP's head does.
            for name, weight in self.model.named_parameters():
                weight.requires_grad_(name in tried.reached)
        self.stored_names = self._stored_names()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder.features(self.model, inputs)

    def resting_layers(self) -> set[nn.Module]:
        return _resting_layers(self, self.recipe.train, self.recipe.pretrained_dropout)

    def check_stored(self, stored: Mapping[str, Tensor]) -> None:
        """`stored` has the probe and the weights of a model that was made earlier."""
        probe = stored[PROBE].cpu()
        if not probes_agree(self.probe.numpy(), probe.numpy()):
            self._encode_as_earlier_releases_did()
        has_all = set(self.stored_names.values()) <= stored.keys()
        if not (has_all and probes_agree(self.probe.numpy(), probe.numpy())):
            raise InputError(f"{self.recipe.network} is not the network this model was made with.")

    def _encode_as_earlier_releases_did(self) -> None:
        self.encoder = self.encoder.as_in_earlier_releases()
        self.probe = _as_loaded(self.encoder).features
        for name in _idle_pooler(self.encoder):
            self.model.get_parameter(name).requires_grad_(False)
            self.stored_names.pop(f"model.{name}", None)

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


def _resting_layers(network: nn.Module, train: str, has_dropout: bool) -> set[nn.Module]:
    """Those that stay in evaluation mode. Batch statistics move only with train=all."""
    layers = set(network.modules())
    norms = {layer for layer in layers if isinstance(layer, _BatchNorm)}
    resting: set[nn.Module] = set() if train == "all" else set(norms)
    if train == "head" or not has_dropout:
        resting |= layers - norms
    return resting


def _trainable_copy(encoder: Encoder, train: str, lora_rank: int) -> nn.Module:
    model = copy.deepcopy(encoder.model).requires_grad_(train == "all")
    for name in _idle_pooler(encoder):
        model.get_parameter(name).requires_grad_(False)
    if train == "lora":
        add_adapters(model, _lora_layers(encoder), lora_rank)
    return model


def _idle_pooler(encoder: Encoder) -> list[str]:
    """The weights of a pooler that the features do not pass through would count as trained."""
    names = [name for name, _ in encoder.model.named_parameters() if "pooler" in name]
    return [name for name in names if name not in _as_loaded(encoder).reached]


def _step(encoder: Encoder, model: nn.Module) -> Rehearsal:
    return rehearse(model, partial(encoder.features, model), encoder.probe_inputs())


# A run builds its network several times, and once more for each teacher. Each trial is made once.
@lru_cache(maxsize=1)
def _as_loaded(encoder: Encoder) -> Rehearsal:
    return _step(encoder, encoder.model)


@lru_cache(maxsize=1)
def _rehearsed(encoder: Encoder, train: str, lora_rank: int, has_dropout: bool) -> Rehearsal:
    with torch.random.fork_rng(devices=[]):
        model = _trainable_copy(encoder, train, lora_rank).train()
    for layer in _resting_layers(model, train, has_dropout):
        layer.training = False
    step = _step(encoder, model)
    if not step.features.isfinite().all():
        raise ValueError("its features are not finite.")
    if train == "lora":  # in training, a layer may be dropped by chance
        step = replace(step, reached=_step(encoder, model.eval()).reached)
    if train != "head" and not step.reached:
        raise ValueError("none of the weights that should train gets a gradient.")
    return step


@lru_cache(maxsize=1)
def _lora_layers(encoder: Encoder) -> list[str]:
    @torch.no_grad()
    def probe(model: nn.Module) -> Tensor:
        return encoder.features(model, encoder.probe_inputs())

    with torch.random.fork_rng(devices=[]):
        return layers_for_adapters(encoder.model, _as_loaded(encoder).reached, probe)
