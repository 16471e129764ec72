"""A model that is kept up to date. All of it is one file, so one rename replaces it whole."""

import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from unfading.contract import (
    Array,
    Learner,
    Spec,
    all_settings,
    checked_predictions,
    naming_settings,
    start_afresh,
)
from unfading.core.settings import spell
from unfading.core.state import State, pack, unpack
from unfading.errors import InputError
from unfading.learners.estimator import as_learner
from unfading.learners.registry import is_ours, make_seeded, method_class
from unfading.models.image_reading import ImageReading
from unfading.models.table_reading import TableReading
from unfading.store.state_file import read_state, write_state

MODEL_FILE = "model.safetensors"
Reading = TableReading | ImageReading


@dataclass
class SavedModel:
    """Each of `batches` has its name, size, fingerprint, held-out rows and best score."""

    learner: Learner
    method: str
    reading: Reading
    classes: list[str] = field(default_factory=list)
    parents: dict[str, str | None] | None = None
    batches: list[dict[str, Any]] = field(default_factory=list)

    def predict(self, x: Array) -> Array:
        return checked_predictions(self.learner, x, len(self.classes) or self.learner.spec.outputs)

    def save(self, folder: Path) -> None:
        learner = self.learner
        content = vars(self) | {"learner": vars(learner.state()), "reading": self.reading.to_json()}
        content |= {
            "spec": vars(learner.spec),
            "seed": learner.seed,
            "settings": naming_settings(learner),
        }
        try:
            write_state(folder / MODEL_FILE, pack(content))
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. The model is as it was."
            ) from None

    @classmethod
    def load(cls, folder: Path, method: Any = None) -> Self:
        """Nothing that the file names is imported: a user's own code must be given again."""
        if not (folder / MODEL_FILE).is_file():
            raise InputError(f"{folder} holds no model. `unfading learn` makes one.")
        content = unpack(read_state(folder / MODEL_FILE)[0])
        name, settings = content["method"], content.pop("settings")
        if method is not None:
            learner = learner_from(method, content["seed"])
        elif is_ours(name) and "::" not in str(settings):
            learner = method_class(name)(**settings)
        else:
            raise InputError(
                f"This model was made with your own code ({settings.get('network', name)}), which "
                "is never run on a file's say-so. Give the same -m again."
            )
        start_afresh(learner, Spec(**content.pop("spec")), content.pop("seed"))
        if method is not None:
            _check_same(learner, name, settings)
        learner.restore(State(**content["learner"]))
        reading = ImageReading if "backbone" in content["reading"] else TableReading
        return cls(
            **content | {"learner": learner, "reading": reading.from_json(content["reading"])}
        )


def learner_from(method: Any, seed: int) -> Learner:
    return (
        make_seeded(method, seed, {})
        if isinstance(method, str)
        else copy.deepcopy(as_learner(method))
    )


def _check_same(learner: Learner, name: str, stored: dict[str, Any]) -> None:
    if learner.name != name:
        raise InputError(f"This model learns by {name}, not {learner.name}. Start another model.")
    stored = learner.Settings.later_defaults() | stored
    for key, value in all_settings(learner).items():
        is_code = "::" in str(value) and "::" in str(stored.get(key))  # a file may have moved
        if key in stored and stored[key] != value and not is_code:
            raise InputError(
                f"This model was made with {spell({key: stored[key]})}, which cannot change."
            )
