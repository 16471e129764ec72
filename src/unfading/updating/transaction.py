"""One command of `learn`, from the stored model to a judged candidate. It writes no file."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unfading.contract import import_for_learning
from unfading.errors import InputError, some_of
from unfading.metrics.chosen import Metrics
from unfading.runtime.isolation import isolated
from unfading.store.learners import untrained_learner
from unfading.streams.assembly import SplitSettings
from unfading.updating import first_batch
from unfading.updating.batches import BatchSettings, NewRows
from unfading.updating.candidate import Candidate
from unfading.updating.image_reading import ImageReading, is_folder
from unfading.updating.known_rows import former_sides
from unfading.updating.max_drop import too_large_a_drop
from unfading.updating.model_file import SavedModel
from unfading.updating.model_metrics import metrics_of
from unfading.updating.outcome import Refusal, Update
from unfading.updating.reading_batches import read_batch
from unfading.updating.record import Record
from unfading.updating.renaming import carry_over
from unfading.updating.replaced import Replaced
from unfading.updating.scoresheet import Scoresheet
from unfading.updating.table_reading import TableReading


@dataclass(frozen=True)
class Command:
    sources: list[Any]
    name: str | None
    method: Any
    settings: BatchSettings
    metric: Metrics | None
    rename: Mapping[str, str]
    seed: int
    fresh: bool
    accept: bool


class Transaction:
    """`stored` is the content of the model's file, if there is one."""

    def __init__(self, command: Command, stored: dict[str, Any] | None) -> None:
        self.command, self.has_changed = command, False
        self.is_built_again = bool(stored and command.fresh)
        self.former_batches = [batch["name"] for batch in stored["batches"]] if stored else []
        self.replaced: Replaced | None = None
        self.remembered: tuple[Any, ...] = ()
        self.warnings: list[str] = []
        self.seed = (
            command.seed if stored is None or (command.fresh and command.seed) else stored["seed"]
        )
        if self.seed != command.seed and (command.seed or command.fresh):
            self.warnings.append(f"The model keeps its first seed, {self.seed}.")
        if stored and not command.fresh:
            self.saved = SavedModel.from_content(stored, command.method)
            self.remembered = copy.deepcopy(self.saved.record.lasting_choices())
            carry_over(self.saved.record, self.saved.classes, self.saved.batches, command.rename)
            self.settings = self.saved.record.merge(command.settings)
        else:
            self._begin_anew(stored)
        self.learned_before = len(self.saved.batches)
        if self.learned_before and self.saved.record.parents and not self.saved.classes:
            raise InputError("A hierarchy is for classes, and this model predicts numbers.")

    def _begin_anew(self, stored: dict[str, Any] | None) -> None:
        command, method = self.command, self.command.method
        if stored is None:
            if command.rename:
                raise InputError(
                    "--rename carries a model's names over, and there is no model yet."
                )
            record = Record(ImageReading() if is_folder(command.sources[0]) else TableReading())
        else:
            old = Replaced.from_content(stored, method, command.rename)
            self.replaced = old if old.record.has_target(command.settings) else None
            record = old.record.afresh(command.settings)
            if method is not None or not record.has_default_method:
                method = untrained_learner(stored, method)
        record.has_default_method = method is None
        self.settings = first_batch.with_implied_kind(
            record.merge(command.settings), command.metric
        )
        self.saved = SavedModel(first_batch.first_learner(record, method, self.seed), record)

    def run(self) -> Update:
        sources = self.command.sources
        first = self._read(sources[0])
        import_for_learning(self.saved.learner)
        with isolated():
            candidate = self._candidate(first)
            self.sheet = Scoresheet(
                self.saved, candidate.metrics, self.learned_before + len(sources)
            )
        try:
            for number, source in enumerate(sources):
                self._learn(candidate, source, self._read(source) if number else first)
            with isolated():
                self.sheet.score_again()
                is_loss_accepted = self._check_drop(candidate)
        except Refusal as refusal:
            return self._update(candidate, "refused", self._refusal(refusal))
        update = self._update(candidate, *self._success(candidate))
        if self.has_changed:
            self.sheet.record(is_loss_accepted)
        return update

    def _name(self, source: Any) -> str:
        if self.command.name is not None:
            return str(self.command.name)
        is_file = isinstance(source, str | Path)
        return Path(source).name if is_file else f"batch {len(self.saved.batches) + 1}"

    def _read(self, source: Any) -> NewRows:
        return read_batch(self.saved, source, self._name(source), self.settings, self.seed)

    def _candidate(self, first: NewRows) -> Candidate:
        saved, command = self.saved, self.command
        if not saved.batches:
            first_batch.start(saved, first, self.seed)
        has_new_limit = "max_drop" in command.settings.model_fields_set
        metrics = metrics_of(saved, command.metric, first, has_new_limit)
        candidate = Candidate(saved, self.settings, metrics, command.accept, warnings=self.warnings)
        if not saved.batches and saved.record.has_default_method:
            candidate.messages += first_batch.take_logarithms_if_better(
                saved, first, self.settings, candidate.metric
            )
        return candidate

    def _learn(self, candidate: Candidate, source: Any, batch: NewRows) -> None:
        name, replaced = self._name(source), self.replaced
        own = replaced.read(source, name, candidate) if replaced else None
        keeps_split = not self.command.settings.model_fields_set & {
            *SplitSettings.model_fields,
            "no_holdout",
        }
        sides = {}
        if replaced and own and len(own) == len(batch) and keeps_split and self.settings.held_share:
            sides = former_sides(replaced.batches, own)
        with isolated():
            if replaced and not self.saved.batches and self.settings.refuse_unusual:
                candidate.refuse(name, replaced.why_broken(own, candidate, batch))
            candidate.learn(batch, name, sides)

    def _check_drop(self, candidate: Candidate) -> bool:
        """True if a person has accepted a loss beyond the limit."""
        limit, new = self.settings.max_drop, self.saved.batches[self.learned_before :]
        if limit is None or not new:
            return False
        earlier = (
            self.replaced.batches if self.replaced else self.saved.batches[: self.learned_before]
        )
        if not any(len(batch.y) for batch in earlier or new):
            raise InputError(
                "--max-drop needs held-out rows of earlier batches, and this model has none to "
                "score. --max-drop inf lifts the limit."
            )
        scored = self.replaced.scored(candidate) if self.replaced else self.sheet.earlier()
        targets = (self.replaced.record if self.replaced else self.saved.record).reading.target
        if scored is None:
            reason = (
                "--max-drop cannot check it: the new model cannot read the old one's held-out rows."
            )
        else:
            reason = too_large_a_drop(candidate.metric, scored, targets, limit) or ""
        return candidate.refuse(new[0].name if len(new) == 1 else "the command's data", reason)

    def _refusal(self, refusal: Refusal) -> str:
        left = "The model is unchanged"
        if self.is_built_again:
            left = "The model was not built again, and is unchanged"
        elif not self.learned_before:
            left = "No model was made"
        if len(self.command.sources) > 1:
            left += f": none of the {len(self.command.sources)} batches was learned"
        advice = " If you have checked the data and want it learned, add --accept."
        return f"{refusal} {left}.{'' if '--accept' in str(refusal) else advice}"

    def _success(self, candidate: Candidate) -> tuple[str, str]:
        has_learned = len(self.saved.batches) > self.learned_before
        self.has_changed = has_learned or self.saved.record.lasting_choices() != self.remembered
        status, last = "updated" if self.learned_before else "created", []
        if not has_learned:
            status = "unchanged"
            last = [
                f"The model is unchanged{', but for the new settings' if self.has_changed else ''}."
            ]
        if self.is_built_again:
            last = ["The model was built again."]
            names = {batch.name for batch in self.saved.batches}
            if dropped := [name for name in self.former_batches if name not in names]:
                last = [f"The model was built again, now without {some_of(dropped)}."]
        if (
            self.has_changed
            and self.settings.undo_steps
            and (self.learned_before or self.is_built_again)
        ):
            last.append("`unfading undo` takes this command back.")
        return status, "\n".join([*candidate.messages, *([" ".join(last)] if last else [])])

    def _update(self, candidate: Candidate, status: str, message: str) -> Update:
        saved, metric = self.saved, candidate.metric
        classes, falls = (
            self.sheet.class_changes()
            if self.sheet.has_rescored and status != "unchanged"
            else ([], [])
        )
        warnings = [*candidate.warnings, *falls, *saved.learner.warnings]
        return Update(
            status,
            saved.learner.name,
            metric.name if saved.record.metrics else saved.kind.scoreboard.score,
            self.sheet.table(),
            message,
            list(dict.fromkeys(warnings)),
            saved.kind.name,
            candidate.on_arrival,
            classes,
            metric.title,
        )
