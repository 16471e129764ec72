"""A recipe says which network, optimiser and schedule. Each stream names its default."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from unfading.core.settings import Settings
from unfading.runtime.devices import Precision

Share = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The defaults here are the published ten-part experiment's."""

    added_later: ClassVar = ("loss", "pretrained")

    network: Any = "mlp"
    pretrained: bool = False  # says so of a network of your own, for the result
    hidden: tuple[Annotated[int, Field(ge=1, le=16384)], ...] = (64, 64)
    head: Literal["linear", "cosine"] = "linear"
    cosine_scale: PositiveFloat = 1.0
    cosine_offset: Share = 0.0
    loss: Literal["bce", "cross_entropy"] = "bce"  # on labels; numbers take the squared error
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: PositiveFloat = 1e-3
    momentum: Share = 0.9
    weight_decay: NonNegativeFloat = 0.0
    carry_optimizer: bool = True
    batch_size: PositiveInt = 128
    steps: PositiveInt | None = 300
    epochs: PositiveInt | None = None
    first_task_factor: PositiveInt = 1
    schedule: Literal["constant", "step", "cosine", "plateau"] = "constant"
    keep_epoch: Literal["last", "best"] = "last"
    standardize: bool = False
    augment: bool = True
    pixels: Literal["cifar", "imagenet"] = "imagenet"
    decision: Literal["threshold", "top"] = "threshold"
    trainer: Literal["auto", "torch", "fused"] = "auto"
    precision: Precision = "auto"

    @property
    def has_own_network(self) -> bool:
        return not isinstance(self.network, str) or "::" in self.network

    @model_validator(mode="before")
    @classmethod
    def _epochs_replace_steps(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values if values.get("epochs") is None else {"steps": None} | values

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self


_PAPER = {
    "optimizer": "sgd",
    "weight_decay": 1e-5,
    "carry_optimizer": False,
    "first_task_factor": 2,
    "schedule": "plateau",
    "keep_epoch": "best",
}
_TABLE = {"standardize": True, "steps": 1000}
# Frozen features cannot move away from a class, so without an offset a cosine head would fire on
# half of all rows; and a short task is too short for its scale to grow from 1.
_COSINE = {"cosine_scale": 20.0, "cosine_offset": 0.2}
_TABLE_LABELS = _TABLE | _COSINE | {"lr": 3e-3, "carry_optimizer": False}
_FEATURES = _COSINE | {
    "hidden": (),
    "standardize": True,
    "lr": 1.5e-2,
    "epochs": 10,
    "schedule": "cosine",
    "carry_optimizer": False,
}
_IMAGES = _PAPER | {"network": "resnet32", "lr": 0.1, "epochs": 30, "schedule": "cosine"}
_IMAGES |= {"keep_epoch": "last", "batch_size": 64, "first_task_factor": 1}

RECIPES: dict[str, dict[str, Any]] = {
    "ten-part": {},
    "table": _TABLE,
    "table-labels": _TABLE_LABELS,
    "table-classes": _TABLE_LABELS | {"decision": "top"},
    "features": _FEATURES,
    "features-classes": _FEATURES | {"decision": "top"},
    "toy": _FEATURES | {"hidden": (64,), "lr": 1e-2, "batch_size": 64},
    "images": _IMAGES,
    "images-classes": _IMAGES | {"decision": "top"},
    "cifar": _PAPER | {"network": "resnet32", "lr": 1.0, "epochs": 140, "pixels": "cifar"},
    "imagenet": _PAPER | {"network": "resnet50", "lr": 0.1, "epochs": 100},
}
