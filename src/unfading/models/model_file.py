"""A model that is kept up to date. All of it is one file, so one rename replaces it whole."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from unfading.contract import (
    Array,
    Learner,
)
from unfading.core.state import pack, unpack
from unfading.errors import InputError
from unfading.evaluation.asking import answers_of
from unfading.models.image_reading import ImageReading
from unfading.models.table_reading import TableReading
from unfading.store.learners import learner_content, restored_learner
from unfading.store.state_file import read_state, write_state

MODEL_FILE = "model.safetensors"
Reading = TableReading | ImageReading


@dataclass
class SavedModel:
    """Each of `batches` has its name, size, fingerprint, held-out rows and best score."""

    learner: Learner
    reading: Reading
    classes: list[str] = field(default_factory=list)
    parents: dict[str, str | None] | None = None
    batches: list[dict[str, Any]] = field(default_factory=list)
    split: dict[str, Any] = field(default_factory=dict)  # how rows were last told to be held out

    def predict(self, x: Array) -> Array:
        return answers_of(self.learner, x.copy(), len(self.classes) or self.learner.spec.outputs)

    def save(self, folder: Path) -> None:
        content = vars(self) | learner_content(self.learner) | {"reading": self.reading.to_json()}
        try:
            write_state(folder / MODEL_FILE, pack(content))
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. The model is as it was."
            ) from None

    @classmethod
    def load(cls, folder: Path, method: Any = None) -> Self:
        if not (folder / MODEL_FILE).is_file():
            raise InputError(f"{folder} holds no model. `unfading learn` makes one.")
        content = unpack(read_state(folder / MODEL_FILE)[0])
        reading = ImageReading if "backbone" in content["reading"] else TableReading
        return cls(
            restored_learner(content, method, "cpu"),
            reading.from_json(content["reading"]),
            **{
                key: content[key]
                for key in content.keys() & {"classes", "parents", "batches", "split"}
            },
        )
