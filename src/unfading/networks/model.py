"""A body and a head, on a device."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unfading.contract import Spec
from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError
from unfading.networks.bodies import MLP, build_body, dense
from unfading.networks.feeds import make_feed
from unfading.networks.fine_tuning import PROBE, FineTunedBody
from unfading.networks.heads import (
    CorrectedHead,
    CosineHead,
    GrowingHead,
    LinearHead,
    NormalisedHead,
)
from unfading.networks.objectives import among, objective_for
from unfading.networks.published import draw_published_weights
from unfading.networks.recipes import Recipe, is_image
from unfading.runtime.devices import computing_in, pick_device, pick_precision
from unfading.state.hashing import generator


class Model(nn.Module):
    """A user's module is the whole network for values, and the body for labels."""

    def __init__(self, recipe: Recipe, spec: Spec, seed: int) -> None:
        super().__init__()
        self.recipe, self.on_labels = recipe, spec.kind != "numbers"
        self.objective = objective_for(recipe, spec)
        self.device = model_device(recipe, spec)
        self.input_shape, self.seed, self.grown = spec.input_shape, seed, 0
        on_images = is_image(spec.input_shape)
        # Small dense layers gain nothing from bfloat16, and regression needs the digits.
        self.is_our_cnn = on_images and not (recipe.has_own_network or recipe.is_fine_tuned)
        wanted = (
            "float32" if recipe.precision == "auto" and not self.is_our_cnn else recipe.precision
        )
        self.precision = pick_precision(wanted, self.device)

        with self._drawing("weights"):
            body = build_body(recipe, spec)
            self.was_converted = any(
                each.is_floating_point() and each.dtype != torch.float32
                for each in body.parameters()
            )
            self.body = body.float().cpu()
            self.feature_count = self._count_features()
            self.head = self._build_head(spec, self.feature_count)
        self.frozen_from_start = {
            name for name, weight in self.named_parameters() if not weight.requires_grad
        }
        if recipe.draws == "published":
            draw_published_weights(self, seed)
        self._place()

    def grow_to(self, task: int) -> None:
        """Call the body's `grow_for_task`, if it has one, for each task up to this.

        The calls are seeded and counted, so a restored model can repeat them.
        """
        grow = getattr(self.body, "grow_for_task", None)
        while grow and self.grown < task:
            self.grown += 1
            self.cpu().train()
            with self._drawing("growth", self.grown):
                grow(self.grown)
                self.feature_count = self._count_features()
            if isinstance(self.head, GrowingHead):
                self.head.widen(self.feature_count)
            self.register_buffer("grown_to", torch.tensor(self.grown))
            self._place()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.resting:
            layer.training = False
        return self

    @contextmanager
    def _drawing(self, purpose: str, *position: int) -> Iterator[None]:
        with torch.random.fork_rng(devices=[]):
            number = generator(self.seed, purpose, *position).integers(2**32)
            torch.default_generator.manual_seed(int(number))
            yield

    def _place(self) -> None:
        self.to(self.device)
        # On MPS, channels-last with batch normalisation gives wrong gradients (PyTorch 175189).
        if self.is_our_cnn and self.device.type != "mps":
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _count_features(self) -> int:
        """Also notes how the body wants to be run."""
        if isinstance(self.body, FineTunedBody):
            self.resting, self.needs_two_rows = self.body.resting_layers(), self.body.needs_two_rows
            self.input_type = torch.float32  # so that nothing takes the inputs for token ids
            return int(self.body.probe.shape[1])
        layers = list(self.body.modules())
        self.resting = _resting_layers(self.body)
        rows = torch.zeros(2, *self.input_shape)
        rows = rows.movedim(3, 1).contiguous() if is_image(self.input_shape) else rows
        self.needs_two_rows, errors = self.recipe.network == "mlp-bn", []

        def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            self.needs_two_rows |= inputs[0][0, 0].numel() == 1

        with torch.no_grad(), ExitStack() as hooks:
            for layer in layers:
                if isinstance(layer, _BatchNorm) and layer not in self.resting:
                    hooks.enter_context(layer.register_forward_pre_hook(note))
            for self.input_type in (torch.float32, torch.int64):
                try:
                    return int(self.body.eval()(rows.to(self.input_type)).reshape(2, -1).shape[1])
                except (RuntimeError, AttributeError, ValueError, TypeError) as error:
                    errors.append(str(error).splitlines()[0])
        raise InputError(
            f"The network must turn a batch of shape {tuple(rows.shape)} into one tensor: "
            f"{errors[0]}"
        )

    def _build_head(self, spec: Spec, features: int) -> nn.Module:
        if spec.kind != "numbers":
            if self.recipe.head == "cosine":
                return CosineHead(features, self.recipe.cosine_scale, self.recipe.cosine_offset)
            if self.recipe.head == "corrected":
                return CorrectedHead(features, self.recipe.init, spec.classes)
            if self.recipe.network == "mlp-bn":
                return NormalisedHead(features)
            is_iirc = (self.recipe.network, self.recipe.init) == ("resnet32", "zero_bias")
            return LinearHead(features, "normal" if is_iirc else self.recipe.init, spec.classes)
        if self.recipe.head != "linear":
            raise InputError(
                f"head={self.recipe.head} is for labels, but this stream has numeric targets."
            )
        if not self.recipe.has_own_network:
            return dense(features, spec.outputs, self.recipe.init)
        if features != spec.outputs:
            raise InputError(
                f"The network gives {features} outputs a row, but the stream has {spec.outputs}."
            )
        return nn.Identity()

    @property
    def growing_head(self) -> GrowingHead:
        assert isinstance(self.head, GrowingHead)
        return self.head

    def dense_layers(self) -> list[list[tuple[str, str]]] | None:
        """For a plain float32 MLP, the names of each layer's weights and biases. Otherwise None.

        A head that has grown has several pairs, which lie side by side.
        """
        is_plain = isinstance(self.body, MLP) and type(self.head) in (nn.Linear, LinearHead)
        if not is_plain or self.precision != "float32":
            return None
        named = (name for name, layer in self.named_modules() if isinstance(layer, nn.Linear))
        layers = [[(f"{name}.weight", f"{name}.bias")] for name in named]
        if isinstance(self.head, LinearHead):
            blocks = range(len(self.head.weights))
            layers.append([(f"head.weights.{i}", f"head.biases.{i}") for i in blocks])
        return layers

    def features(self, inputs: Tensor) -> Tensor:
        if self.recipe.has_own_network:  # which may use view(), or look tokens up
            inputs = inputs.contiguous().to(self.input_type)
        if self.device.type == "mps":
            inputs = inputs.contiguous()
        if self.precision == "float32":
            features: Tensor = self.body(inputs)
        else:
            with torch.autocast(self.device.type, torch.bfloat16):
                features = self.body(inputs)
        return features.float().reshape(len(inputs), -1)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.features(inputs))
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Averaged over the rows and over the outputs that it covers."""
        return self.objective.loss(self.competing(outputs, targets), targets)

    def competing(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """With `outputs=task`, a row's class competes only with the classes of its own task."""
        if self.recipe.outputs != "task":
            return outputs
        return among(outputs, self.growing_head.taught_with(targets))

    @torch.no_grad()
    def infer(self, x: Inputs, features: bool = False) -> Tensor:
        """Outputs or features on the CPU, in evaluation mode and without augmentation."""
        self.eval()
        size = 128 if len(x.shape) > 2 else 4096
        order = np.arange(len(x))
        if isinstance(x, TableRows):  # texts of like length need little padding
            lengths = sum(cells.str.len_bytes().fill_null(0).to_numpy() for cells in x.frame)
            size, order = 64, np.argsort(lengths, kind="stable")
            x = x[order]
        elif self.recipe.is_fine_tuned:
            size = 16
        compute = self.features if features else self.forward
        chunks = []
        for start in range(0, len(x), 32 * size):  # bounds what is on the device at once
            feed = make_feed(x[start : start + 32 * size], self.recipe, self.device)
            with computing_in(self.precision):
                chunks += [compute(inputs) for inputs in feed.in_order(size)]
        outputs = torch.cat(chunks).cpu()
        return outputs[np.argsort(order)] if isinstance(x, TableRows) else outputs

    def check_batch(self, rows: int) -> None:
        if self.needs_two_rows and rows < 2:
            raise InputError(
                "A batch has one row, and this network's batch normalisation needs two. Raise "
                "batch_size, replay_batch, or the rows of the task or the replay buffer."
            )

    def weights(self) -> dict[str, Tensor]:
        """A copy, never an alias of the live weights."""
        return {name: value.detach().clone() for name, value in self.state_dict().items()}

    def frozen_bytes(self) -> int:
        """Of the stored weights that came frozen and still are, and so hold nothing learned."""
        if self.recipe.is_fine_tuned:
            return 0
        return sum(
            weight.nbytes
            for name, weight in self.named_parameters()
            if name in self.frozen_from_start and not weight.requires_grad
        )

    def trainable(self) -> dict[str, nn.Parameter]:
        """By the names that they are stored under."""
        names = self._stored_names()
        weights = self.named_parameters()
        return {names.get(name, name): value for name, value in weights if value.requires_grad}

    def _stored_names(self) -> dict[str, str]:
        if not isinstance(self.body, FineTunedBody):
            return {}
        return {f"body.{name}": stored for name, stored in self.body.stored_names.items()}

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """Of a Hugging Face network, it holds only what can change."""
        state = super().state_dict(*arguments, **options)
        if not isinstance(self.body, FineTunedBody):
            return state
        head = {name: value for name, value in state.items() if not name.startswith("body.")}
        changing = {stored: state[name] for name, stored in self._stored_names().items()}
        return head | changing | {PROBE: self.body.probe}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        self.grow_to(int(state_dict.get("grown_to", 0)))
        if isinstance(self.head, GrowingHead):
            while (key := f"head.weights.{len(self.head.weights)}") in state_dict:
                self.head.grow(len(state_dict[key]))
        if isinstance(self.body, FineTunedBody):
            self.body.check_stored(state_dict)
            head = {name: value for name, value in state_dict.items() if name.startswith("head.")}
            changed = {name: state_dict[stored] for name, stored in self._stored_names().items()}
            state_dict = super().state_dict() | head | changed
        return super().load_state_dict(state_dict, strict, assign)


def _resting_layers(module: nn.Module, was_loaded: bool | None = None) -> set[nn.Module]:
    """The layers that stay in evaluation mode during training.

    A whole network in that mode was merely loaded, and so was a Hugging Face model inside one.
    In those, only frozen layers stay in it.
    """
    if was_loaded is None or hasattr(module, "from_pretrained"):
        was_loaded = not module.training
    weights = list(module.parameters())
    is_frozen = bool(weights) and not any(each.requires_grad for each in weights)
    if not module.training and (is_frozen or not was_loaded):
        return {layer for layer in module.modules() if not layer.training}
    return {layer for child in module.children() for layer in _resting_layers(child, was_loaded)}


def model_device(recipe: Recipe, spec: Spec) -> torch.device:
    """`auto` leaves a small MLP on the CPU, where the fused trainer outruns any GPU."""
    is_small = recipe.network == "mlp" and max(recipe.hidden, default=0) <= 256
    has_its_loss = spec.kind == "numbers" or recipe.loss == "cross_entropy"
    could_fuse = is_small and has_its_loss and recipe.trainer != "torch"
    if spec.device == "auto" and (could_fuse or recipe.trainer == "fused"):
        return torch.device("cpu")
    return pick_device(spec.device)
