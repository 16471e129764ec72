"""A model that is kept up to date. All of it is one file, so one rename replaces it whole."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from unfading.contract import Array, Learner
from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import Inputs
from unfading.errors import DamagedFile, InputError
from unfading.evaluation.course import Course
from unfading.learners.registry import is_shipped
from unfading.metrics.kinds import Kind
from unfading.state.migrations.models import upgrade_model
from unfading.state.stateful import State, pack, unpack
from unfading.store.learners import learner_content, restored_learner
from unfading.store.state_file import read_state
from unfading.updating.batches import LearnedBatch
from unfading.updating.families import descended, with_ancestors
from unfading.updating.generations import MODEL_FILE, earlier_generations, model_file
from unfading.updating.record import Reading, Record


@dataclass
class SavedModel:
    learner: Learner
    record: Record
    classes: list[str] = field(default_factory=list)
    batches: list[LearnedBatch] = field(default_factory=list)
    class_rows: list[float] = field(default_factory=list)  # how many each class has had
    least_targets: list[float] | None = None  # of all numbers so far, where that is known
    added_inputs: int = 0  # that the learner has gained since its first batch

    @property
    def reading(self) -> Reading:
        return self.record.reading

    @property
    def kind(self) -> Kind:
        return self.record.kind(self.learner.spec.kind)

    @property
    def hierarchy(self) -> Hierarchy | None:
        """The one that its predictions follow."""
        record = self.record
        return Hierarchy(record.parents) if record.parents and record.follows_parents else None

    @property
    def course(self) -> Course:
        hierarchy = None if self.learner.spec.single_label else self.hierarchy
        return Course(self.learner, self.classes, len(self.batches), hierarchy)

    def line(self, name: str) -> list[str]:
        """A class, and then its ancestors."""
        return Hierarchy(self.record.parents).line(name) if self.record.parents else [name]

    def fitting(self, x: Inputs) -> Inputs:
        """A copy with the learner's inputs. Those that were added later are 0 on earlier rows."""
        if not isinstance(x, np.ndarray):
            return x
        width = self.learner.spec.input_shape[0]
        if x.shape[1] >= width:
            return x[:, :width].copy()
        return np.pad(x, ((0, 0), (0, width - x.shape[1])))

    def predict(self, x: Inputs) -> Array:
        return self.finished(self.course.predict(self.fitting(x)), x)

    def finished(self, predicted: Array, x: Inputs) -> Array:
        """The learner's own predictions, with what only the model knows."""
        if hierarchy := self.hierarchy:
            parents, x = hierarchy.parent_numbers(self.classes), self.fitting(x)
            if self.learner.spec.single_label:
                return descended(self.learner, x, predicted, parents, np.array(self.class_rows))
            return with_ancestors(self.learner, x, predicted, parents)
        if self.least_targets is not None and is_shipped(self.learner.name):
            return np.where(np.array(self.least_targets) >= 0, predicted.clip(min=0), predicted)
        return predicted

    def spelled(self, predicted: Array) -> Array:
        """Labels joined by `|`. Ancestors that were never taught are named too."""
        if self.kind.name == "class" and (predicted.sum(axis=1) == 1).all():
            return np.asarray(np.array(self.classes)[predicted.argmax(axis=1)])
        sets, of_row = np.unique(predicted, axis=0, return_inverse=True)
        names = [[self.classes[i] for i in np.flatnonzero(each)] for each in sets]
        if self.hierarchy:
            names = [max(map(self.line, each), key=len, default=[])[::-1] for each in names]
        return np.asarray(np.array(["|".join(each) for each in names])[of_row.ravel()])

    def state(self) -> State:
        batches = [vars(batch) for batch in self.batches]
        parts = {"record": self.record.to_json(), "batches": batches}
        return pack(vars(self) | learner_content(self.learner) | parts)

    @classmethod
    def load(cls, folder: Path, method: Any = None) -> Self:
        return cls.from_content(read_content(model_file(folder)), method)

    @classmethod
    def from_content(cls, content: dict[str, Any], method: Any) -> Self:
        return cls(
            restored_learner(content, method, content["spec"]["device"]),
            Record.from_json(content["record"]),
            content["classes"],
            [LearnedBatch(**batch) for batch in content["batches"]],
            content["class_rows"],
            content["least_targets"],
            content["added_inputs"],
        )


def read_content(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = unpack(read_state(path)[0])
    except DamagedFile as error:
        if path.name == MODEL_FILE and earlier_generations(path.parent):
            raise DamagedFile(f"{error} `unfading undo` puts the newest whole copy back.") from None
        raise
    if "batches" not in content:
        raise InputError(f"{path} is not a model of `unfading learn`.")
    upgrade_model(content, path.stat().st_mtime)
    return content
