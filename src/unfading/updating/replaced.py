"""The model that `--fresh` replaces, as the judge of the new one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from unfading.errors import InputError
from unfading.readers.tables.grid import Dialect, name_key
from unfading.updating.batch_scores import answers_on, held_out_answers, scored_rows
from unfading.updating.batches import BatchSettings, LearnedBatch, NewRows
from unfading.updating.candidate import Candidate
from unfading.updating.gate import why_broken
from unfading.updating.gate.judging import arrival_of, without_a_model
from unfading.updating.known_rows import known_rows
from unfading.updating.max_drop import Scored
from unfading.updating.model_file import SavedModel
from unfading.updating.reading_batches import read_batch
from unfading.updating.record import Record
from unfading.updating.renaming import carry_over


@dataclass(frozen=True, eq=False)
class Replaced:
    saved: SavedModel | None  # None if it needs code of the user's that the command does not give
    record: Record
    batches: list[LearnedBatch]

    @classmethod
    def from_content(cls, content: dict[str, Any], method: Any, rename: Mapping[str, str]) -> Self:
        saved = _loaded(content, None) or _loaded(content, method)
        record = saved.record if saved else Record.from_json(content["record"])
        batches = saved.batches if saved else [LearnedBatch(**each) for each in content["batches"]]
        carry_over(record, content["classes"], batches, rename)
        return cls(saved, record, batches)

    def why_broken(self, own: NewRows | None, candidate: Candidate, batch: NewRows) -> str | None:
        """Of the new model's first batch. `own` is that batch as the old model reads it."""
        if self.saved is None or own is None:
            own_targets, targets = (
                list(map(name_key, each.reading.target)) for each in (self.record, candidate.saved)
            )
            earlier = self.batches if own_targets == targets else []
            return why_broken(without_a_model(arrival_of(candidate.saved, batch, {}), earlier))
        new_rows = np.flatnonzero(~known_rows(self.saved, own).is_repeat)
        return why_broken(arrival_of(self.saved, own[new_rows], {})) if len(new_rows) else None

    def scored(self, candidate: Candidate) -> list[Scored] | None:
        """Both models on the old one's held-out rows. None if they do not both read those."""
        old, new, scored = self.saved, candidate.saved, []
        if old is None:
            return None
        for batch in (each for each in old.batches if len(each.y)):
            rows = scored_rows(batch, len(old.batches))
            x = new.reading.translated(batch.x[rows], old.reading)
            if x is None:
                return None
            before = held_out_answers(old, batch, rows, candidate.metrics)
            classes = old.classes[: batch.classes]
            after = answers_on(new, x, batch.y[rows], classes, candidate.metrics)
            assert before and after
            if not classes:  # the new model may list its targets in another order
                targets = list(map(name_key, new.reading.target))
                order = [targets.index(name_key(name)) for name in old.reading.target]
                after = replace(after, predictions=after.predictions[:, order])
            scored.append(Scored(batch, rows, before, after))
        return scored

    def read(self, source: Any, name: str, candidate: Candidate) -> NewRows | None:
        """None if the old model cannot read it."""
        if self.saved is None or not self.saved.reading.reads_like(candidate.saved.reading):
            return None
        dialect = candidate.settings.model_dump(
            include=set(Dialect.model_fields), exclude_unset=True
        )
        self.record.parents = candidate.saved.record.parents  # which the command may have extended
        try:
            return read_batch(
                self.saved, source, name, BatchSettings(**dialect), self.saved.learner.seed
            )
        except InputError:
            return None


def _loaded(content: dict[str, Any], method: Any) -> SavedModel | None:
    try:
        return SavedModel.from_content(content, method)
    except InputError:
        return None
