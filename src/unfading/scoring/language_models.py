"""Two runs of lm-evaluation-harness, paired question by question."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import InputError, some_of, unknown_name
from unfading.metrics.changes import Change, changes
from unfading.metrics.metric import HIGHER, LOWER, Answers, Metric, one_minus
from unfading.metrics.paired import ALPHA
from unfading.readers.harness_logs import TaskLog, read_run

Key = tuple[str, str, str]  # a task or group, a metric and a filter
_LIKELIHOOD = r'(?i)\["?(-?[\d.e+-]+|-inf)"?, ?"?(?:true|false)"?\]'  # as in ["-6.5","False"]


@dataclass(frozen=True, eq=False)
class Paired:
    """Each question's value in both runs. A score is the mean of the values times the weights."""

    old: Array
    new: Array
    weights: Array
    direction: int

    @property
    def is_share(self) -> bool:
        values = np.append(self.old, self.new)
        return self.direction == HIGHER and bool(values.min() >= 0 and values.max() <= 1)

    @property
    def went_wrong(self) -> Array:
        return np.asarray((self.old == 1) & (self.new < 1))

    def change(self, alpha: float) -> Change:
        # The weights stand in the place of the truth.
        old, new = (Answers(self.weights[:, None], each[:, None]) for each in (self.old, self.new))
        found = changes(self._metric(), old, new, [], alpha)[0]
        return found | {"right_to_wrong": int(self.went_wrong.sum()) if self.is_share else None}

    def _metric(self) -> Metric:
        def lost(answers: Answers) -> Array:
            return np.asarray(answers.truth * (1 - answers.predictions)).ravel()

        def signed(answers: Answers) -> Array:
            return np.asarray(-self.direction * answers.truth * answers.predictions).ravel()

        if self.is_share:
            return Metric("", "", range=(0, 1), losses=lost, from_loss=one_minus)
        return Metric(
            "",
            "",
            direction=self.direction,
            losses=signed,
            from_loss=lambda loss: -self.direction * loss,
        )


class PairedRuns:
    def __init__(self, old: Path, new: Path, metrics: list[str]) -> None:
        """`metrics` are the harness's names of those to compare. If empty, all are."""
        self.old, self.new = read_run(old), read_run(new)
        self.warnings: list[str] = []
        self.paired: dict[Key, Paired] = {}
        self.listed: list[pl.DataFrame] = []
        shared = [name for name in self.old if name in self.new]
        self.keys = self._keys(shared, metrics)
        tasks = [name for name in shared if not self.old[name].members]
        self._check_samples(tasks, old, new)
        for name in tasks:
            if self.old[name].samples and self.new[name].samples:
                self._pair_task(self.old[name], self.new[name])
        for key in self.keys:
            self._pair_group(key)

    def changes(self) -> tuple[Change, list[Change]]:
        """All questions, and each task and group. Those that are significantly worse come first."""
        found = [self._change(key) for key in self.keys]
        found.sort(
            key=lambda each: (not each["worse"], not each["is_paired"], -(each["drop"] or 0))
        )
        return self._overall(), found

    def right_to_wrong(self) -> pl.DataFrame | None:
        return pl.concat(self.listed) if self.listed else None

    def _keys(self, shared: list[str], metrics: list[str]) -> list[Key]:
        keys = [
            (n, *each) for n in shared for each in self.old[n].scores if each in self.new[n].scores
        ]
        if all(self.old[name].members for name, _, _ in keys):
            raise InputError(
                f"The runs have no task in common: the old has {some_of(self.old)}, and the new "
                f"{some_of(self.new)}."
            )
        if lone := sorted(self.old.keys() ^ self.new.keys()):
            self.warnings.append(f"Left out, as only one run has them: {some_of(lone)}.")
        known = dict.fromkeys(metric for _, metric, _ in keys)
        for name in metrics:
            if name not in known:
                raise unknown_name("metric", name, known, " in these runs")
        return [key for key in keys if key[1] in metrics or not metrics]

    def _check_samples(self, tasks: list[str], *paths: Path) -> None:
        for run, path in zip((self.old, self.new), paths, strict=True):
            lacking = [name for name in tasks if not run[name].samples]
            if lacking == tasks:
                raise InputError(
                    f"{path} has no samples, so its questions cannot be paired. Run the harness "
                    "with --log_samples."
                )
            if lacking:
                self.warnings.append(f"{path} ran {some_of(lacking)} without --log_samples.")
        for name in tasks:
            shots = self.old[name].shots, self.new[name].shots
            if None not in shots and shots[0] != shots[1]:
                raise InputError(
                    f"The runs have different few-shot settings: {name} has {shots[0]} examples in "
                    f"the old one and {shots[1]} in the new. Run both with the same --num_fewshot."
                )

    def _pair_task(self, old: TaskLog, new: TaskLog) -> None:
        all_rows = old.rows(), new.rows()
        for key in (key for key in self.keys if key[0] == old.name):
            name, metric, filter = key
            rows = [each.filter(pl.col("filter") == filter) for each in all_rows]
            self._check_questions(name, *rows)
            values = [_numbers(each[metric]) for each in rows]
            aggregation, direction = old.about(metric).get("aggregation"), _direction(old, metric)
            if direction is None or not len(values[0]) or np.isnan(values).any():
                continue
            pairs = list(zip((old, new), values, strict=True))
            agrees = all(
                np.isclose(v.mean(), log.scores[metric, filter], atol=1e-4) for log, v in pairs
            )
            if aggregation != "mean" and not (aggregation is None and agrees):
                continue
            if not agrees or any(log.questions not in (None, len(v)) for log, v in pairs):
                self.warnings.append(
                    f"The samples of {name} disagree with the results files, so the logs may have "
                    "been cut or mixed up. Its paired scores are computed from the samples."
                )
            paired = Paired(values[0], values[1], np.ones(len(values[0])), direction)
            self.paired[key] = paired
            if paired.is_share:
                self.listed.append(_listed(key, *rows).filter(paired.went_wrong))

    def _check_questions(self, task: str, old: pl.DataFrame, new: pl.DataFrame) -> None:
        if old["doc_id"].is_duplicated().any() or not old["doc_id"].equals(new["doc_id"]):
            raise InputError(
                f"The runs have different questions in {task}: {old.height:,} in the old one and "
                f"{new.height:,} in the new. Run both with the same --limit."
            )
        has_hashes = not (old["doc_hash"].has_nulls() or new["doc_hash"].has_nulls())
        column = "doc_hash" if has_hashes else "doc"
        if (differs := old[column] != new[column]).any():
            first = old["doc_id"].filter(differs)[0]
            raise InputError(
                f"The runs have different questions in {task}: question {first} "
                "is not the same. Run both with one version of the task and its data."
            )
        if (old["prompt_hash"] != new["prompt_hash"]).any():
            self.warnings.append(
                "The runs have different prompts, perhaps from a chat template or the few-shot "
                "examples. A change may come from the prompts, and not from the model."
            )

    def _pair_group(self, key: Key) -> None:
        """Its members count by their size or equally, whichever gives the score in the results."""
        name, metric, filter = key
        if key in self.paired or name not in self.old or not self.old[name].members:
            return
        members = [(each, metric, filter) for each in self.old[name].members]
        for member in members:
            self._pair_group(member)
        if name not in self.new or set(self.old[name].members) != set(self.new[name].members):
            return
        if any(member not in self.paired for member in members):
            return
        parts = [self.paired[member] for member in members]
        by_size = _joined(parts)
        total = len(by_size.old)
        equal = [part.weights * total / (len(parts) * len(part.old)) for part in parts]
        old, new = (run[name].scores.get((metric, filter)) for run in (self.old, self.new))
        for joined in (by_size, replace(by_size, weights=np.concatenate(equal))):
            found = [np.mean(values * joined.weights) for values in (joined.old, joined.new)]
            if old is None or new is None or np.allclose(found, [old, new], atol=1e-6):
                self.paired[key] = joined
                return

    def _change(self, key: Key) -> Change:
        name, metric, filter = key
        by = "group" if self.old[name].members else "task"
        named = {"by": by, "value": name, "metric": metric, "filter": filter}
        if key in self.paired:
            return self.paired[key].change(ALPHA / len(self.paired)) | named | {"is_paired": True}
        old, new = (run[name].scores[metric, filter] for run in (self.old, self.new))
        direction = _direction(self.old[name], metric)
        is_defined = bool(np.isfinite([old, new]).all())
        return (
            _unpaired(self.old[name].questions)
            | named
            | {
                "old": old if is_defined else None,
                "new": new if is_defined else None,
                "change": new - old if is_defined else None,
                "drop": direction * (old - new) if direction and is_defined else None,
            }
        )

    def _overall(self) -> Change:
        """Each question counts once, by the share that the old model did best on in its task."""
        best: dict[str, Paired] = {}
        for (name, _, _), paired in self.paired.items():
            is_better = name not in best or paired.old.mean() > best[name].old.mean()
            if paired.is_share and not self.old[name].members and is_better:
                best[name] = paired
        return _joined(list(best.values())).change(ALPHA) if best else _unpaired(0)


def _joined(parts: list[Paired]) -> Paired:
    old, new, weights = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("old", "new", "weights")
    )
    return Paired(old, new, weights, parts[0].direction)


def _unpaired(rows: int | None) -> Change:
    empty = dict.fromkeys(
        ("by", "value", "old", "new", "change", "drop", "interval", "right_to_wrong")
    )
    return empty | {"rows": rows if rows else 0, "worse": False, "is_paired": False}


def _direction(log: TaskLog, metric: str) -> int | None:
    higher = log.about(metric)["higher_is_better"]
    if higher is None:
        return None
    return HIGHER if higher else LOWER


def _numbers(cells: pl.Series) -> Array:
    """NaN where a row holds something else, such as a list."""
    numbers = cells.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    return np.where(numbers.is_finite().fill_null(False), numbers, np.nan)


def _listed(key: Key, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    names = [
        pl.lit(value).alias(name)
        for name, value in zip(("task", "metric", "filter"), key, strict=True)
    ]
    answers = _answers(old, key[1]).alias("old answer"), _answers(new, key[1]).alias("new answer")
    return old.select(*names, "doc_id", "doc", "target", *answers)


def _answers(rows: pl.DataFrame, metric: str) -> pl.Series:
    """Under `acc`, a model chooses the option with the highest log-likelihood."""
    responses = rows["filtered_resps"]
    if metric != "acc":
        return responses
    likelihoods = responses.str.extract_all(_LIKELIHOOD).list.eval(
        pl.element().str.extract(_LIKELIHOOD).cast(pl.Float64, strict=False)
    )
    chosen = "option " + likelihoods.list.arg_max().cast(pl.String)
    return chosen.zip_with((likelihoods.list.len() > 1).fill_null(False), responses)
