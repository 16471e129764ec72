"""A recipe says which network, optimiser and schedule. A stream's preset has its defaults."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from unfading.contract import Spec
from unfading.errors import InputError
from unfading.runtime.devices import Precision
from unfading.runtime.files import user_path
from unfading.settings.base import Settings
from unfading.settings.presets import HUGGING_FACE
from unfading.settings.resolution import OnlyIf

Share = Annotated[float, Field(ge=0, lt=1)]
Milestones = tuple[PositiveInt, ...]  # the epochs, or steps, after which the rate is cut
FIRST_TASK_SETTINGS = ("epochs", "lr", "milestones", "weight_decay")


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] == 3


def _has_dense_layers_of_ours(recipe: "Recipe", spec: Spec) -> bool:
    if recipe.network == "mlp":
        return True
    if spec.kind == "numbers":
        return not recipe.has_own_network
    return recipe.head != "cosine" and recipe.network != "mlp-bn"


_WITH_MLP = OnlyIf(lambda recipe, spec: recipe.network in ("mlp", "mlp-bn"))
_WITH_DENSE_LAYERS = OnlyIf(_has_dense_layers_of_ours)
_WITH_COSINE_HEAD = OnlyIf(lambda recipe, spec: recipe.head == "cosine")
_WITH_SGD = OnlyIf(lambda recipe, spec: recipe.optimizer == "sgd")
_WITH_STEPS = OnlyIf(lambda recipe, spec: recipe.schedule == "step")
_ON_IMAGES = OnlyIf(lambda recipe, spec: is_image(spec.input_shape))
_NOT_ON_IMAGES = OnlyIf(
    lambda recipe, spec: spec.kind == "numbers" or not is_image(spec.input_shape)
)
_WITH_OUR_PIXELS = OnlyIf(lambda recipe, spec: not recipe.is_fine_tuned)
_WHEN_AUGMENTED = OnlyIf(
    lambda recipe, spec: recipe.augment and is_image(spec.input_shape) and not recipe.is_fine_tuned
)
_WITH_HUGGING_FACE = OnlyIf(lambda recipe, spec: recipe.is_fine_tuned)
_UNLESS_FROZEN = OnlyIf(lambda recipe, spec: recipe.is_fine_tuned and recipe.train != "head")
_WITH_LORA = OnlyIf(lambda recipe, spec: recipe.train == "lora")
_ON_TEXT = OnlyIf(lambda recipe, spec: spec.is_text)
_ON_LABELS = OnlyIf(lambda recipe, spec: spec.kind != "numbers")


class Recipe(Settings):
    """The defaults here are the published ten-part experiment's."""

    alternatives: ClassVar = (("steps", "epochs"),)

    network: Any = "mlp"
    pretrained: bool = False  # says so of a network of your own, for the result
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=16384)], ...], _WITH_MLP] = (64, 64)
    init: Annotated[Literal["zero_bias", "pytorch", "xavier", "lecun"], _WITH_DENSE_LAYERS] = (
        "zero_bias"
    )
    head: Literal["linear", "cosine", "corrected"] = "linear"  # the last is BiC's
    outputs: Literal["seen", "all", "task"] = "seen"  # the classes that compete in the loss
    cosine_scale: Annotated[PositiveFloat, _WITH_COSINE_HEAD] = 1.0
    cosine_offset: Annotated[Share, _WITH_COSINE_HEAD] = 0.0
    loss: Literal["bce", "cross_entropy"] = "bce"  # on labels; numbers take the squared error
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: PositiveFloat = 1e-3
    momentum: Annotated[Share, _WITH_SGD] = 0.9
    weight_decay: NonNegativeFloat = 0.0
    clip_value: PositiveFloat | None = None
    clip_norm: PositiveFloat | None = None
    carry_optimizer: bool = True
    batch_size: PositiveInt = 128
    steps: PositiveInt | None = 300
    epochs: PositiveInt | None = None
    first_task_factor: PositiveInt = 1
    first_task_epochs: PositiveInt | None = None
    first_task_lr: PositiveFloat | None = None
    first_task_milestones: Milestones | None = None
    first_task_weight_decay: NonNegativeFloat | None = None
    schedule: Literal["constant", "step", "cosine", "plateau", "restarts"] = "constant"
    milestones: Milestones | None = None  # under step, in place of 60% and 85% of a task
    lr_cut: Annotated[float, Field(gt=0, le=1), _WITH_STEPS] = 0.1  # the factor at each milestone
    stop_lr: PositiveFloat | None = None  # under plateau, a task ends at a rate below this
    lr_warmup: Share = 0.0  # the share of a task's steps over which the rate rises from 0
    keep_epoch: Literal["last", "best"] = "last"
    standardize: Annotated[bool, _NOT_ON_IMAGES] = False
    augment: Annotated[bool, _ON_IMAGES] = True
    brightness: Annotated[Share, _WHEN_AUGMENTED] = 0.0  # scales pixels by up to 1 ± this
    shift: NonNegativeInt = 0  # moves square grey images, stored flat, by up to so many pixels
    pixels: Annotated[
        Literal["cifar", "cifar10", "cifar100", "imagenet"], _ON_IMAGES, _WITH_OUR_PIXELS
    ] = "imagenet"
    decision: Annotated[Literal["threshold", "top"], _ON_LABELS] = "threshold"
    trainer: Literal["auto", "torch", "fused"] = "auto"
    precision: Precision = "auto"
    draws: Literal["keyed", "published"] = "keyed"
    # For network=hf:NAME. `lr` is then the head's rate.
    train: Annotated[Literal["all", "head", "lora"], _WITH_HUGGING_FACE] = "all"
    pretrained_lr: Annotated[PositiveFloat | None, _UNLESS_FROZEN] = None
    pretrained_dropout: Annotated[bool, _UNLESS_FROZEN] = True
    lora_rank: Annotated[PositiveInt, _WITH_LORA] = 8
    max_tokens: Annotated[PositiveInt | None, _ON_TEXT] = None  # if None, the model's own limit

    @property
    def is_fine_tuned(self) -> bool:
        return isinstance(self.network, str) and self.network.startswith(HUGGING_FACE)

    def for_task(self, task: int) -> Self:
        """How that task trains: the first may have settings of its own."""
        own = {key: getattr(self, f"first_task_{key}") for key in FIRST_TASK_SETTINGS}
        changes = {f"first_task_{key}": None for key in own}
        if task == 0:
            changes |= {key: value for key, value in own.items() if value is not None}
        return self.model_copy(update=changes)

    @field_validator("network")
    @classmethod
    def _with_a_whole_path(cls, network: Any) -> Any:
        """So that a stored model finds its folder from anywhere."""
        if isinstance(network, str) and network.startswith(HUGGING_FACE):
            name = network.removeprefix(HUGGING_FACE)
            if not name:
                raise ValueError("write hf:NAME, with a model's name or folder")
            if user_path(name).is_dir():
                return f"{HUGGING_FACE}{user_path(name).resolve()}"
        return network

    @property
    def has_own_network(self) -> bool:
        return not isinstance(self.network, str) or "::" in self.network

    @model_validator(mode="before")
    @classmethod
    def _epochs_replace_steps(cls, values: dict[str, Any]) -> dict[str, Any]:
        declared = None if values.get("steps") else cls.model_fields["epochs"].default
        if values.get("epochs", declared) is not None:
            return {"steps": None} | values
        if cls.model_fields["epochs"].default is not None:  # in a user's class
            return {"epochs": None} | values
        return values

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self


def check_recipe(recipe: Recipe, spec: Spec) -> None:
    """Refuse settings that this stream gives no meaning."""
    shape, on_numbers = spec.input_shape, spec.kind == "numbers"
    if on_numbers and recipe.outputs != "seen":
        raise InputError(f"outputs={recipe.outputs} is for classes.")
    if recipe.outputs == "all" and spec.classes is None:
        raise InputError("outputs=all needs a stream, which knows its classes from the start.")
    is_flat_square = not spec.is_text and len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]
    if recipe.shift and not is_flat_square:
        raise InputError("shift is for square grey images, stored as flat vectors.")
    is_as_published = on_numbers and recipe.network == "mlp" and recipe.init == "zero_bias"
    if recipe.draws == "published" and not (is_as_published and recipe.steps):
        raise InputError(
            "draws=published is for ten-part's recipe: numeric targets, its MLP, and steps."
        )
    if recipe.schedule == "restarts" and not recipe.epochs:
        raise InputError("schedule=restarts needs epochs.")
    if recipe.first_task_epochs and (recipe.steps or recipe.first_task_factor > 1):
        raise InputError(
            "first_task_epochs needs epochs, and first_task_factor=1. If it comes from the "
            "recipe, give first_task_epochs=none."
        )
    cuts = [key for key in ("milestones", "first_task_milestones") if getattr(recipe, key)]
    if cuts and recipe.schedule != "step":
        raise InputError(
            f"milestones are for schedule=step, but the schedule is {recipe.schedule}. If they "
            f"come from the recipe, give {','.join(f'{key}=none' for key in cuts)}."
        )
    if recipe.stop_lr is not None and recipe.schedule != "plateau":
        raise InputError(f"stop_lr is for schedule=plateau, but the schedule is {recipe.schedule}.")
    lr = min(recipe.lr, recipe.for_task(0).lr)
    if recipe.stop_lr is not None and recipe.stop_lr > lr:
        raise InputError(f"stop_lr={recipe.stop_lr} is above lr={lr}, so nothing would train.")
