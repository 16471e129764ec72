"""A model that is kept up to date. All of it is one file, so one rename replaces it whole."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from unfading.contract import (
    Array,
    Learner,
)
from unfading.data.hierarchy import Hierarchy, lines_of
from unfading.data.inputs import Inputs
from unfading.errors import DamagedFile, InputError
from unfading.evaluation.course import Course
from unfading.evaluation.learner_calls import scores_of
from unfading.state.migrations.models import upgrade_model
from unfading.state.stateful import pack, unpack
from unfading.store.learners import learner_content, restored_learner
from unfading.store.state_file import read_state, write_state
from unfading.updating.image_reading import ImageReading
from unfading.updating.table_reading import TableReading

MODEL_FILE = "model.safetensors"
EARLIER = "earlier"  # its file N is the model as it was after N batches
Reading = TableReading | ImageReading


UNDO_STEPS = 3


@dataclass
class SavedModel:
    """Each of `batches` has its name, size, fingerprint, held-out rows and scores."""

    learner: Learner
    reading: Reading
    classes: list[str] = field(default_factory=list)
    parents: dict[str, str | None] | None = None
    batches: list[dict[str, Any]] = field(default_factory=list)
    split: dict[str, Any] = field(default_factory=dict)  # how rows were last told to be held out
    follows_parents: bool = True  # in its predictions, where it has a hierarchy
    renamed: list[tuple[str, str]] = field(default_factory=list)
    former_names: dict[str, str] = field(default_factory=dict)  # of classes, oldest first
    undo_steps: int = UNDO_STEPS
    metrics: dict[str, str] = field(default_factory=dict)  # by name, as they were given
    least_targets: list[float] | None = None  # of all numbers so far, where that is known
    added_inputs: int = 0  # that the learner has gained since its first batch

    @property
    def course(self) -> Course:
        hierarchy = Hierarchy(self.parents) if self.parents and self.follows_parents else None
        return Course(self.learner, self.classes, len(self.batches), hierarchy)

    @property
    def has_hierarchy(self) -> bool:
        return bool(self.parents) and self.follows_parents

    def line(self, name: str) -> list[str]:
        """A class, and then its ancestors."""
        return Hierarchy(self.parents).line(name) if self.parents else [name]

    def fitting(self, x: Inputs) -> Inputs:
        """A copy with the learner's inputs. Those that were added later are 0 on earlier rows."""
        if not isinstance(x, np.ndarray):
            return x
        width = self.learner.spec.input_shape[0]
        if x.shape[1] >= width:
            return x[:, :width].copy()
        return np.pad(x, ((0, 0), (0, width - x.shape[1])))

    def predict(self, x: Inputs) -> Array:
        predicted = self.course.predict(self.fitting(x))
        return self._along_the_hierarchy(x, predicted) if self.has_hierarchy else predicted

    def spelled(self, predicted: Array) -> Array:
        """Labels joined by `|`. Ancestors that were never taught are named too."""
        if self.learner.spec.single_label and (predicted.sum(axis=1) == 1).all():
            return np.asarray(np.array(self.classes)[predicted.argmax(axis=1)])
        sets, of_row = np.unique(predicted, axis=0, return_inverse=True)
        names = [[self.classes[i] for i in np.flatnonzero(each)] for each in sets]
        if self.has_hierarchy:
            names = [max(map(self.line, each), key=len, default=[])[::-1] for each in names]
        return np.asarray(np.array(["|".join(each) for each in names])[of_row.ravel()])

    def _along_the_hierarchy(self, x: Inputs, predicted: Array) -> Array:
        """The finest class that the learner gives, with the ancestors that the user gave it."""
        lines = lines_of(Hierarchy(self.parents or {}).parent_numbers(self.classes))
        above = (lines & ~np.eye(len(lines), dtype=bool)).astype(np.float32)
        finest = predicted & ~(predicted.astype(np.float32) @ above > 0)
        # A learner that finds links puts later classes below earlier ones, rightly or not.
        order = np.arange(len(lines), dtype=float)
        if (finest.sum(axis=1) > 1).any() and "parents" not in self.learner.diagnostics():
            order = scores(self.fitting(x)) if (scores := scores_of(self.learner)) else order
        best = np.where(finest, order, -np.inf).argmax(axis=1)
        return np.asarray(lines[best] & finest.any(axis=1, keepdims=True))

    def save(self, folder: Path) -> None:
        reading = self.reading.to_json()
        del reading["last_learned"]
        content = vars(self) | learner_content(self.learner) | {"reading": reading}
        write_state(folder / MODEL_FILE, pack(content))

    @classmethod
    def load(cls, folder: Path, method: Any = None) -> Self:
        content = read_content(model_file(folder))
        plain = {each.name for each in fields(cls)} - {"learner", "reading"}
        reading = reading_of(content)
        reading.last_learned = model_file(folder).stat().st_mtime
        return cls(
            restored_learner(content, method, content["spec"]["device"]),
            reading,
            **{key: content[key] for key in content.keys() & plain},
        )


def reading_of(content: dict[str, Any]) -> Reading:
    kind = ImageReading if "backbone" in content["reading"] else TableReading
    return kind.from_json(content["reading"])


def earlier_copies(folder: Path) -> dict[int, Path]:
    """By the number of batches that each had learned, in order."""
    copies = [path for path in (folder / EARLIER).glob("*.safetensors") if path.stem.isdecimal()]
    return {int(path.stem): path for path in sorted(copies, key=lambda path: int(path.stem))}


def model_file(folder: Path) -> Path:
    if (folder / MODEL_FILE).is_file():
        return folder / MODEL_FILE
    if earlier_copies(folder):
        raise InputError(
            f"{folder} has lost its {MODEL_FILE}, but has copies in {EARLIER}/. `unfading undo` "
            "puts the newest back. To start another model, choose another folder."
        )
    raise InputError(f"{folder} holds no model. `unfading learn` makes one.")


def read_content(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = unpack(read_state(path)[0])
    except DamagedFile as error:
        if path.name == MODEL_FILE and earlier_copies(path.parent):
            raise DamagedFile(f"{error} `unfading undo` puts the newest whole copy back.") from None
        raise
    if "batches" not in content:
        raise InputError(f"{path} is not a model of `unfading learn`.")
    upgrade_model(content)
    return content
