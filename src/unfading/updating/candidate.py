"""A model in memory, which learns a command's batches. Nothing here writes a file."""

import shlex
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from unfading.contract import Array, Learner
from unfading.data.text import count, look_alikes
from unfading.errors import InputError, some_of
from unfading.learners.estimators.boosting import Boosting
from unfading.learners.estimators.estimator import Estimator
from unfading.metrics.metric import Metric
from unfading.updating.batch_scores import score_of
from unfading.updating.batches import BatchSettings, LearnedBatch, NewRows
from unfading.updating.gate import why_broken
from unfading.updating.gate.arrival import Arrival
from unfading.updating.gate.judging import arrival_of, learned_profile
from unfading.updating.known_rows import Correction, KnownRows, known_rows
from unfading.updating.model_file import SavedModel
from unfading.updating.outcome import Refusal
from unfading.updating.row_keys import RowKeys


@dataclass(eq=False)
class Candidate:
    saved: SavedModel
    settings: BatchSettings
    metrics: dict[str, Metric]
    is_accepted: bool  # by a person, whatever the gates say
    messages: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    on_arrival: float | None = None

    @property
    def metric(self) -> Metric:
        return next(iter(self.metrics.values()))

    def learn(self, batch: NewRows, name: str, sides: dict[int, bool]) -> None:
        """`sides` says, by row, whether a model that this one replaces held it out."""
        saved = self.saved
        self.warnings += batch.warnings
        known = known_rows(saved, batch)
        known.sides = sides | known.sides
        if known.is_repeat.all():
            self.messages.append(
                f"The rows of {name} were learned before, as {some_of(known.repeated)}."
            )
            return
        rows = np.flatnonzero(~known.is_repeat)
        arrival = arrival_of(saved, batch[rows], self.metrics)
        self.on_arrival = self._score_on(arrival)
        corrections = known.corrections if _can_correct(saved.learner) else []
        self.refuse(name, self._why_it_counts_twice(known, name))
        is_unusual = self.refuse(
            name, why_broken(arrival) if self.settings.refuse_unusual else None
        )

        for each in corrections:
            self._correct(each, batch, name)
            rows = np.setdiff1d(rows, each.rows)
        held = self._held(batch, rows, known)
        learned = self._teach(batch[rows], held, name)
        learned.starts_anew = is_unusual
        learned.profile = learned_profile(saved, arrival, learned)
        if len(rows):
            self.messages.append(self._summary(learned))
        if known.is_repeat.any():
            self.messages.append(
                f"{name} repeats {count(int(known.is_repeat.sum()), 'row')} of "
                f"{some_of(known.repeated)}, which count once."
            )

    def refuse(self, name: str, reason: str | None) -> bool:
        """True if there is a reason, and a person has overruled it."""
        if reason and not self.is_accepted:
            raise Refusal(f"Refused: {name} was not learned. {reason}")
        if reason:
            self.warnings.append(f"{name} is learned only because of --accept. {reason}")
        return bool(reason)

    def _held(self, batch: NewRows, rows: Array, known: KnownRows) -> Array:
        """Among these `rows`. Those whose inputs are known stay on the side that they were on."""
        saved, new = self.saved, batch[rows]
        if not len(rows):
            return np.zeros(0, dtype=bool)
        turn = sum(each.keys is not None for each in saved.batches)
        held = new.held(self.settings, saved.learner.seed, turn)
        for place in np.flatnonzero(np.isin(rows, list(known.sides))):
            held[place] = known.sides[rows[place]]
        if new.y.ndim == 1:  # a class that only held-out rows have could never be predicted
            held &= np.isin(new.y, [*saved.classes, *np.unique(new.y[~held])])
        return held

    def _score_on(self, arrival: Arrival) -> float | None:
        answers = arrival.answers
        if answers and answers.classes:
            answers = answers[np.isin(arrival.batch.y[arrival.rows], answers.classes)]
        score: float | None = score_of(self.metric, answers)["score"]
        return score

    def _why_it_counts_twice(self, known: KnownRows, name: str) -> str | None:
        wrong = [each.batch.name for each in known.corrections]
        if known.untraceable:
            wrong = known.untraceable
            cause = (
                f"It overlaps {some_of(wrong)}, and releases before 0.4.0 did not record which "
                "rows they learned."
            )
        elif known.revised:
            wrong = known.revised
            cause = f"It has the rows of {some_of(wrong)} again, with other inputs."
        elif wrong and not _can_correct(self.saved.learner):
            rows = count(sum(len(each.rows) for each in known.corrections), "row")
            cause = (
                f"It corrects {rows} of {some_of(wrong)}: the same inputs have other targets. "
                f"{self.saved.learner.name} cannot take the old ones back."
            )
        else:
            return None
        files = [each.name for each in self.saved.batches]
        if not known.untraceable and _covers(known):
            files = list(dict.fromkeys(name if each in wrong else each for each in files))
        command = (
            f"unfading learn MODEL {shlex.join(files) if len(files) <= 6 else 'FILE...'} --fresh"
        )
        return (
            f"{cause} Build the model again from the right files, as in `{command}`. With "
            "--accept, both versions would count."
        )

    def _correct(self, correction: Correction, batch: NewRows, name: str) -> None:
        saved, earlier, y = self.saved, correction.batch, batch.y[correction.rows]
        assert earlier.keys is not None and earlier.is_held is not None
        earlier.keys["target"][correction.places] = batch.keys.hashes["target"][correction.rows]
        is_held = earlier.is_held[correction.places]
        earlier.y = earlier.y.astype(np.result_type(earlier.y, y))
        earlier.y[np.cumsum(earlier.is_held)[correction.places[is_held]] - 1] = y[is_held]
        earlier.fingerprint, earlier.reference = RowKeys(earlier.keys).fingerprint, None
        later = saved.batches[saved.batches.index(earlier) :]
        among_learned = np.cumsum(~earlier.is_held)[correction.places[~is_held]] - 1
        targets = y if y.ndim == 2 else y[:, None] == np.array(saved.classes)
        from_the_end = among_learned - sum(each.learned_rows for each in later)
        assert isinstance(saved.learner, Boosting | Estimator)
        saved.learner.correct_targets(from_the_end, targets[~is_held])
        self._note_targets(y[:0] if y.ndim == 1 else y)
        self.messages.append(
            f"{name} replaces the targets of {count(len(y), 'row')} of {earlier.name}."
        )

    def _teach(self, batch: NewRows, held: Array, name: str) -> LearnedBatch:
        saved, learner = self.saved, self.saved.learner
        x, y = batch.x[~held], batch.y[~held]
        if added := x.shape[1] - learner.spec.input_shape[0]:
            learner.add_inputs(added)
            learner.spec = replace(learner.spec, input_shape=x.shape[1:])
            saved.added_inputs += added
        if len(y):
            self._warn_of_new_classes(y)
            some_rows = x[:100].copy()
            saved.course.teach_rows(x, y)
            self._note_targets(y if y.ndim == 1 else batch.y)
            saved.predict(some_rows)  # a model that diverged must not be saved
        if self.settings.no_holdout and learner.stored_rows:
            raise InputError(
                f"--no-holdout stores no rows, but {learner.name} has to keep "
                f"{count(learner.stored_rows, 'row')}. To train on every row and let it keep them, "
                "give --set test_share=0 instead."
            )
        self.warnings += look_alikes(saved.record.parents or saved.classes, "The model")
        keys = batch.keys.with_targets(batch.y, saved.classes)
        saved.batches.append(
            LearnedBatch(
                name,
                keys.fingerprint,
                len(y),
                batch.x[held],
                batch.y[held],
                len(saved.classes),
                datetime.now(UTC).isoformat(timespec="seconds"),
                None if batch.time is None else np.floor(batch.time[held]),
                self.on_arrival,
                keys=keys.hashes,
                is_held=held,
            )
        )
        return saved.batches[-1]

    def _warn_of_new_classes(self, y: Array) -> None:
        known = self.saved.classes
        if new := sorted(set(y.tolist()) - set(known)) if known else []:
            self.warnings.append(
                f"Classes that the model has not seen: {some_of(map(repr, new), 12)}. If one is an "
                "old class by a new name, use --rename OLD=NEW."
            )

    def _note_targets(self, y: Array) -> None:
        saved = self.saved
        if y.ndim == 1:
            rows = dict(zip(saved.classes, saved.class_rows, strict=False))
            new = dict(zip(*np.unique(y, return_counts=True), strict=True))
            saved.class_rows = [
                rows.get(name, 0.0) + float(new.get(name, 0)) for name in saved.classes
            ]
        elif not saved.batches:
            saved.least_targets = y.min(axis=0).tolist()
        elif saved.least_targets is not None:
            saved.least_targets = np.minimum(saved.least_targets, y.min(axis=0)).tolist()

    def _summary(self, learned: LearnedBatch) -> str:
        saved, held = self.saved, len(learned.y)
        message = f"Learned {count(learned.learned_rows, 'row')} of {learned.name}."
        if held and any(len(batch.y) for batch in saved.batches[:-1]):
            message += f" The other {held:,} are held out."
        elif held:
            message += (
                f" The model keeps the other {held:,} as held-out rows, to test later updates. "
                "--no-holdout keeps none."
            )
        if saved.reading.columns and len(saved.batches) == 1:
            message += f" The inputs are now fixed: {some_of(saved.reading.columns, 20)}."
        return message


def _covers(known: KnownRows) -> bool:
    """Whether the new file can stand in for the batches that it corrects."""
    earlier_rows = sum(each.batch.learned_rows + len(each.batch.y) for each in known.corrections)
    return bool(len(known.is_repeat) >= 0.9 * earlier_rows)


def _can_correct(learner: Learner) -> bool:
    """Only a method that keeps its rows, and is fitted on them again, can."""
    return isinstance(learner, Boosting | Estimator) and learner.can_correct_targets()
