"""Teaching a model one batch, behind its gates. Nothing here writes the model's file."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from unfading.data.text import count, look_alikes
from unfading.errors import some_of
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.moments import is_very_skewed
from unfading.updating import gates
from unfading.updating.batch_scores import arrival_answers, held_out_answers, score_of
from unfading.updating.batches import NewRows
from unfading.updating.gates import Gates
from unfading.updating.lasting_change import AGREEING_BATCHES, Refusals
from unfading.updating.model_file import SavedModel
from unfading.updating.repeats import RowHashes, repeat_warnings

Row = dict[str, Any]


@dataclass(frozen=True)
class Update:
    """`status` is created, updated, unchanged (the batch was known) or refused."""

    status: str
    method: str
    score: str  # the name of the metric
    batches: list[dict[str, Any]]
    message: str
    warnings: list[str]
    kind: str = ""
    on_arrival: float | None = None  # the model's score on the batch, before it learned it
    classes: list[Row] = field(default_factory=list)  # what changed, as `compare` gives it
    title: str = ""  # of the metric


class OneUpdate:
    """`folder` is where refusals are recorded. It is None while a model is built again."""

    def __init__(
        self,
        saved: SavedModel,
        batch: NewRows,
        name: str,
        metrics: dict[str, Metric],
        folder: Path | None,
    ) -> None:
        self.saved, self.batch, self.name, self.folder = saved, batch, name, folder
        self.metrics, self.metric = metrics, next(iter(metrics.values()))
        self.earlier, self.warnings = list(saved.batches), list(batch.warnings)
        self.hashes = RowHashes.of(saved, batch.x, batch.y)
        self.before = held_out_answers(saved, metrics)
        self.after = self.before
        self.on_arrival: float | None = None
        self.classes: list[Row] = []
        self.is_lasting_change = False

    def run(self, chosen: Gates) -> Update:
        for earlier in self.earlier:
            if earlier["fingerprint"] == self.hashes.fingerprint:
                message = f"These rows were learned before, as {earlier['name']}."
                return self._outcome("unchanged", f"{message} The model is unchanged.")
        scores = [score_of(self.metric, answers) for answers in self.before]
        self.warnings += repeat_warnings(self.saved, self.hashes)
        self.warnings += gates.unguarded(self.earlier, scores, chosen) + self._new_classes()

        vanished = gates.vanished_classes(self.saved, self.batch, self.before)
        unusual = self._lacking(vanished) if vanished else None
        arrival = arrival_answers(self.saved, self.batch, self.metrics)
        self.on_arrival = score_of(self.metric, arrival)["score"]
        if unusual is None:
            unusual = gates.unusual_score(self.name, self.metric, arrival, self.earlier, scores)
        if unusual and chosen.refuse_unusual and (vanished or not self._has_lasted()):
            return self._refusal(unusual)
        if unusual:
            self.warnings.append(unusual)
        if (
            chosen.refuse_unusual
            and self.earlier
            and score_of(self.metric, arrival, True)["interval"] is None
        ):
            self.warnings.append(
                "--refuse-unusual cannot judge this batch: too few of its rows have a score."
            )

        self._teach()
        if chosen.max_drop is not None and not self.is_lasting_change:
            if self._has_lost(vanished, chosen.max_drop):
                return self._refusal(self._lacking(vanished))
            drop = gates.too_large_a_drop(self.metric, self._guarded_pairs(), chosen.max_drop)
            if drop and (vanished or not self._has_lasted()):
                return self._refusal(drop)
        update = self._outcome("updated" if self.earlier else "created", self._summary())
        self._record(update.batches)
        return update

    def _new_classes(self) -> list[str]:
        known = self.saved.classes
        new = sorted(set(self.batch.y.tolist()) - set(known)) if known else []
        if not new:
            return []
        return [
            f"Classes that the model has not seen: {some_of(map(repr, new), 12)}. If one is an old "
            "class by a new name, use --rename OLD=NEW."
        ]

    def _lacking(self, vanished: list[str]) -> str:
        return (
            f"{self.name} has next to no rows of {some_of(map(repr, vanished))}, though the model "
            "finds as many such rows in it as ever. Are its labels complete?"
        )

    def _has_lost(self, vanished: list[str], max_drop: float) -> bool:
        """A class that the batch lacks needs no more evidence than its fall."""
        return any(
            each["value"] in vanished and (each["drop"] or 0) > max_drop for each in self.classes
        )

    def _has_lasted(self) -> bool:
        """Counts this refusal. True if enough refused batches in a row agree with each other."""
        if self.folder is None:
            return False
        refusals = Refusals.load(self.folder, self.saved)
        refusals.add(self.batch, self.hashes.fingerprint)
        self.is_lasting_change = refusals.are_lasting
        if self.is_lasting_change:
            self.warnings.append(
                f"{AGREEING_BATCHES} batches in a row have failed a gate, and agree with each "
                "other. So the change in the data is taken to be lasting. This batch is learned, "
                "and the gates now start from it. To forget the older data, build the model again "
                "with --fresh. If the data is wrong, run `unfading undo`."
            )
        else:
            refusals.save(self.folder, self.saved, self.batch)
        return self.is_lasting_change

    def _teach(self) -> None:
        saved, batch = self.saved, self.batch
        learner, x, y = saved.learner, batch.x[~batch.held], batch.y[~batch.held]
        if added := x.shape[1] - learner.spec.input_shape[0]:
            learner.add_inputs(added)
            learner.spec = replace(learner.spec, input_shape=x.shape[1:])
            saved.added_inputs += added
        sample = x[:100].copy()
        saved.course.teach_rows(x, y)
        saved.predict(sample)  # a model that diverged must not be saved
        saved.batches.append(
            {
                "name": self.name,
                "fingerprint": self.hashes.fingerprint,
                "sketch": None if batch.held.any() else self.hashes.sketch(),
                "learned_rows": len(y),
                "x": batch.x[batch.held],
                "y": batch.y[batch.held].tolist(),
                "classes": len(saved.classes),
                "best": None,
                "reference": None,
                "on_arrival": self.on_arrival,
                "learned_at": datetime.now(UTC).isoformat(timespec="seconds"),
            }
        )
        self.after = held_out_answers(saved, self.metrics)
        self.warnings += look_alikes(saved.parents or saved.classes, "The model")
        if saved.classes:
            self._compare_classes()
        else:
            self._note_targets()

    def _compare_classes(self) -> None:
        by_recall = BUILT_IN[self.saved.course.kind.metric]
        found = gates.held_out_changes(by_recall, self._guarded_pairs())
        self.classes = [each for each in found if each["by"] == "class"]
        if fallen := [each for each in self.classes if each["worse"]]:
            falls = (f"'{c['value']}' from {c['old']:.3f} to {c['new']:.3f}" for c in fallen)
            self.warnings.append(
                f"With this batch, on earlier batches' rows, these classes fall: {some_of(falls)}."
            )

    def _note_targets(self) -> None:
        saved, least = self.saved, self.batch.y.min(axis=0)
        if not self.earlier:
            saved.least_targets = least.tolist()
        elif saved.least_targets is not None:
            saved.least_targets = np.minimum(saved.least_targets, least).tolist()
        could_take_logs = getattr(saved.learner.settings, "log_target", None) is False
        if could_take_logs and not self.earlier and is_very_skewed(self.batch.y):
            self.warnings.append(
                "The target is positive and very skewed, so a model of its logarithm may do much "
                f"better: -m {saved.learner.name}:log_target=true."
            )

    def _guarded_pairs(self) -> gates.Pairs:
        pairs = list(zip(self.earlier, self.before, self.after, strict=False))
        return [
            (b, old, new)
            for b, old, new in pairs[gates.first_guarded(self.earlier) :]
            if old and new
        ]

    def _record(self, table: list[Row]) -> None:
        batches, before = self.saved.batches, [*self.before, self.after[-1]]
        for batch, row, old, new in zip(batches, table, before, self.after, strict=True):
            batch["now"] = row["after"]
            if batch["best"] is None or (row["drop"] is not None and row["drop"] < 0):
                batch["best"] = row["after"]
            if old and new:
                gates.update_reference(self.metric, batch, old, new)
        batches[-1]["when_learned"] = table[-1]["after"]
        batches[-1]["starts_anew"] = self.is_lasting_change

    def _summary(self) -> str:
        saved, last = self.saved, self.saved.batches[-1]
        message = f"Learned {last['learned_rows']:,} rows of {last['name']}."
        if last["y"] and any(batch["y"] for batch in self.earlier):
            message += f" The other {len(last['y']):,} are held out."
        elif last["y"]:
            message += (
                f" The model keeps the other {len(last['y']):,} as held-out rows, to test later "
                "updates. --no-holdout keeps none."
            )
        if saved.reading.columns and len(saved.batches) == 1:
            message += f" The inputs are now fixed: {some_of(saved.reading.columns, 20)}."
        steps = min(saved.undo_steps, len(saved.batches) - 1)
        if steps and self.folder:
            message += f" `unfading undo` can take back up to {count(steps, 'batch')}."
        return message

    def _refusal(self, reason: str) -> Update:
        return self._outcome("refused", f"Refused: {self.name} was not learned. {reason}")

    def _outcome(self, status: str, message: str) -> Update:
        learner, kind = self.saved.learner, self.saved.course.kind
        sides = zip(self.saved.batches, [*self.before, None], self.after, strict=False)
        return Update(
            status,
            learner.name,
            self.metric.name if self.saved.metrics else kind.scoreboard.score,
            [self._table_row(*each) for each in sides],
            message,
            [*self.warnings, *learner.warnings],
            kind.name,
            self.on_arrival,
            self.classes,
            self.metric.title,
        )

    def _table_row(self, batch: Row, before: Answers | None, after: Answers | None) -> Row:
        now, drop = score_of(self.metric, after, with_interval=True), None
        if batch["best"] is not None and now["score"] is not None:
            drop = self.metric.worsening(batch["best"], now["score"])
        row = {
            "name": batch["name"],
            "learned_rows": batch["learned_rows"],
            "held_out_rows": len(batch["y"]),
            "before": score_of(self.metric, before)["score"],
            "after": now["score"],
            "interval": now["interval"],
            "best": batch["best"],
            "drop": drop,
        }
        if len(self.metrics) > 1:
            row["metrics"] = {name: score_of(m, after)["score"] for name, m in self.metrics.items()}
        return row
