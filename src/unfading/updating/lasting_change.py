"""Keeps a gate from refusing for good when the data has really changed.

After a refusal, a trial model learns the refused batch alone. If it predicts the next refused
batch, the two agree with each other, which noise and unrelated faults do not. The third such batch
in a row is accepted.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from unfading.contract import Spec
from unfading.errors import UnfadingError
from unfading.evaluation.course import Course
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.changes import changes
from unfading.state.stateful import State, pack, unpack
from unfading.store.learners import restored_spec, stored_spec
from unfading.store.state_file import read_state, write_state
from unfading.updating.batch_scores import arrival_answers, constant_answers
from unfading.updating.batches import NewRows
from unfading.updating.history import REFUSED_FILE
from unfading.updating.model_file import MODEL_FILE, SavedModel

AGREEING_BATCHES = 3
METRICS = {"numbers": "r2", "class": "balanced_accuracy", "labels": "pw_js"}


@dataclass
class Refusals:
    """The latest run of refused batches that agree with each other."""

    fingerprints: list[str]
    trial: SavedModel | None = None  # which has learned the last of them

    @classmethod
    def load(cls, folder: Path, saved: SavedModel) -> Self:
        with suppress(UnfadingError, FileNotFoundError):  # a damaged record starts the count again
            content = unpack(read_state(folder / REFUSED_FILE)[0])
            trial = _untrained(saved, restored_spec(content["spec"]))
            trial.learner.restore(State(**content["learner"]))
            trial.classes, trial.batches = content["classes"], [{}]
            return cls(content["fingerprints"], trial)
        return cls([])

    def add(self, batch: NewRows, fingerprint: str) -> None:
        if fingerprint in self.fingerprints:  # trying again is no new evidence
            return
        if not self._is_predicted(batch):
            self.fingerprints = []
        self.fingerprints.append(fingerprint)

    @property
    def are_lasting(self) -> bool:
        return len(self.fingerprints) >= AGREEING_BATCHES

    def save(self, folder: Path, saved: SavedModel, batch: NewRows) -> None:
        trial = _untrained(saved, replace(saved.learner.spec, input_shape=batch.x.shape[1:]))
        try:
            trial.course.teach_rows(batch.x[~batch.held], batch.y[~batch.held])
            content = {
                "fingerprints": self.fingerprints,
                "spec": stored_spec(trial.learner.spec),
                "learner": vars(trial.learner.state()),
                "classes": trial.classes,
            }
        except UnfadingError:  # a batch that cannot be learned is no lasting change
            (folder / REFUSED_FILE).unlink(missing_ok=True)
            return
        write_state(folder / REFUSED_FILE, pack(content), like=folder / MODEL_FILE)

    def _is_predicted(self, batch: NewRows) -> bool:
        """Whether the trial model does significantly better on it than a constant would."""
        answers = arrival_answers(self.trial, batch, {}) if self.trial else None
        if self.trial is None or answers is None:
            return False
        metric = BUILT_IN[METRICS[self.trial.learner.spec.kind]]
        return bool(changes(metric, answers, constant_answers(answers), [], 0.01)[0]["worse"])


def _untrained(saved: SavedModel, spec: Spec) -> SavedModel:
    learner = Course.start(copy.deepcopy(saved.learner), spec, saved.learner.seed).learner
    return SavedModel(learner, saved.reading, parents=saved.parents)
