"""A model's scores on its batches' held-out rows, before and after one command."""

from dataclasses import dataclass, replace
from typing import Any

from unfading.contract import Array
from unfading.errors import some_of
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.metric import Answers, Metric
from unfading.updating.batch_scores import held_out_answers, score_of, scored_rows
from unfading.updating.batches import LearnedBatch
from unfading.updating.max_drop import Scored, held_out_changes, reference_of, renew_reference
from unfading.updating.model_file import SavedModel
from unfading.updating.outcome import Row


@dataclass(eq=False)
class Scoresheet:
    saved: SavedModel
    metrics: dict[str, Metric]
    batches: int  # how many the model may have after the command

    def __post_init__(self) -> None:
        self.rows: dict[LearnedBatch, Array] = {}  # the same before and after
        self.before = self._answers()
        self.after, self.has_rescored = self.before, False

    @property
    def metric(self) -> Metric:
        return next(iter(self.metrics.values()))

    def score_again(self) -> None:
        self.after, self.has_rescored = self._answers(), True
        # A correction may have changed the truth.
        self.before = [
            replace(old, truth=new.truth) if old and new else None
            for old, new in zip(self.before, self.after, strict=False)
        ]

    def earlier(self) -> list[Scored]:
        """The batches from before the command that have held-out rows."""
        sides = zip(self.saved.batches, self.before, self.after, strict=False)
        return [self._scored(batch, old, new) for batch, old, new in sides if old and new]

    def class_changes(self) -> tuple[list[Row], list[str]]:
        """With a warning of those that fell."""
        if not self.saved.classes:
            return [], []
        found = held_out_changes(BUILT_IN[self.saved.kind.metric], self.earlier(), ())
        classes = [each for each in found if each["by"] == "class"]
        falls = [
            f"'{c['value']}' from {c['old']:.3f} to {c['new']:.3f}" for c in classes if c["worse"]
        ]
        said = f"With this update, on earlier batches' rows, these classes fall: {some_of(falls)}."
        return classes, [said] if falls else []

    def table(self) -> list[Row]:
        before = self.before + [None] * (len(self.after) - len(self.before))
        return [
            self._row(*each) for each in zip(self.saved.batches, before, self.after, strict=False)
        ]

    def record(self, is_loss_accepted: bool) -> None:
        """Writes the scores into the model's batches."""
        for number, (batch, new) in enumerate(zip(self.saved.batches, self.after, strict=True)):
            if new is None:
                continue
            old = self.before[number] if number < len(self.before) else None
            batch.now = score_of(self.metric, new)["score"]
            batch.when_learned = batch.when_learned if old else batch.now
            scored = self._scored(batch, old or new, new)
            reference = renew_reference(self.metric, scored, is_loss_accepted)
            batch.best = score_of(self.metric, reference)["score"]

    def _answers(self) -> list[Answers | None]:
        for batch in self.saved.batches:
            self.rows.setdefault(batch, scored_rows(batch, self.batches))
        return [
            held_out_answers(self.saved, batch, self.rows[batch], self.metrics)
            for batch in self.saved.batches
        ]

    def _scored(self, batch: LearnedBatch, old: Answers, new: Answers) -> Scored:
        return Scored(batch, self.rows[batch], old, new)

    def _row(self, batch: LearnedBatch, old: Answers | None, new: Answers | None) -> Row:
        now, best, drop = score_of(self.metric, new, with_interval=True), None, None
        if old and new:
            best = score_of(self.metric, reference_of(self._scored(batch, old, new)))["score"]
        if best is not None and now["score"] is not None:
            drop = self.metric.worsening(best, now["score"])
        row: dict[str, Any] = {
            "name": batch.name,
            "learned_rows": batch.learned_rows,
            "held_out_rows": len(batch.y),
            "scored_rows": len(new) if new else 0,
            "before": score_of(self.metric, old)["score"],
            "after": now["score"],
            "interval": now["interval"],
            "best": best,
            "drop": drop,
        }
        if len(self.metrics) > 1:
            row["metrics"] = {name: score_of(m, new)["score"] for name, m in self.metrics.items()}
        return row
