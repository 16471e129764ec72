"""Two runs of lm-evaluation-harness, paired question by question.

Each task, metric and filter of the old run gets a line. A line that cannot be judged says why.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import polars as pl

from unfading.errors import InputError, some_of, unknown_name
from unfading.metrics.changes import Change
from unfading.metrics.metric import HIGHER, LOWER, UNKNOWN
from unfading.metrics.paired import ALPHA
from unfading.readers.harness_logs import TaskLog, read_run
from unfading.scoring import harness_checks as checks
from unfading.scoring.harness_scores import (
    OVER_THE_CORPUS,
    Paired,
    is_known,
    likelihoods,
    readings,
)

Key = tuple[str, str, str]  # a task or group, a metric and a filter


@dataclass(frozen=True)
class Line:
    paired: Paired | None = None
    unchecked: str | None = None  # the reason
    has_questions: bool = True  # whether both runs logged the same ones


class PairedRuns:
    def __init__(
        self, old: Path, new: Path, metrics: Sequence[str], ignore: Sequence[str] = ()
    ) -> None:
        """`metrics` are the harness's names of those to compare. If empty, all are."""
        self.old, self.new, self.ignore = read_run(old), read_run(new), ignore
        self.warnings: list[str] = []
        self.lines: dict[Key, Line] = {}
        self.listed: list[pl.DataFrame] = []
        tasks = [name for name, log in self.old.items() if not log.is_group]
        self._check_names(tasks, metrics)
        if added := [name for name in self.new if name not in self.old]:
            self.warnings.append(f"Left out, as only the new run has them: {some_of(added)}.")
        for name in tasks:
            self._add_task(name, metrics)
        self._check_something_is_paired()
        groups = [name for name in self.old if name not in tasks]
        for name in sorted(groups, key=lambda each: len(self._below(each))):  # inner ones first
            for key in self._keys(name):
                if not metrics or key[1] in metrics:
                    self._add_group(key)

    def changes(self) -> tuple[Change, list[Change]]:
        """All questions, and each task and group."""
        tests = sum(line.paired is not None for line in self.lines.values())
        found = [self._change(key, ALPHA / max(tests, 1)) for key in self.lines]
        return self._overall(), found

    def right_to_wrong(self) -> pl.DataFrame | None:
        return pl.concat(self.listed) if self.listed else None

    def _check_names(self, tasks: list[str], metrics: Sequence[str]) -> None:
        if not any(name in self.new for name in tasks):
            raise InputError(
                f"The runs have no task in common: the old has {some_of(self.old) or 'none'}, and "
                f"the new {some_of(self.new) or 'none'}."
            )
        known = dict.fromkeys(metric for log in self.old.values() for metric, _ in log.scores)
        for name in metrics:
            if name not in known:
                raise unknown_name("metric", name, known, " in the old run")
        names = set(self.old)
        for log in (*self.old.values(), *self.new.values()) if self.ignore else ():
            for metric, filter in log.scores:
                names |= {*_names((log.name, metric, filter))}
                names |= checks.setting_names(log.settings(metric, filter))
        for pattern in self.ignore:
            if not any(_matches(name, pattern) for name in names):
                raise unknown_name("name", pattern, sorted(names), " in --ignore")

    def _check_something_is_paired(self) -> None:
        if not self.lines:
            raise InputError("--ignore leaves nothing to compare.")
        if not any(line.has_questions for line in self.lines.values()):
            (name, _, _), line = next(iter(self.lines.items()))
            raise InputError(f"No task can be compared. For {name}, {line.unchecked}.")

    def _is_ignored(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.ignore)

    def _keys(self, name: str) -> list[Key]:
        """Those that are not ignored. A task without scores has one, with no metric."""
        log = self.old[name]
        keys = [(name, *each) for each in log.scores]
        if not keys and not log.is_group:
            keys = [(name, "", "none")]
        ignored = [each for each in self.old if self._is_ignored(each)] if self.ignore else []
        if any(name in self._below(each) for each in ignored):
            return []
        return [key for key in keys if not any(map(self._is_ignored, _names(key)))]

    def _below(self, name: str, above: tuple[str, ...] = ()) -> list[str]:
        """A group's tasks and inner groups, at any depth."""
        members = self.old[name].members if name in self.old and name not in above else []
        return [each for m in members for each in (m, *self._below(m, (*above, name)))]

    def _add_task(self, name: str, metrics: Sequence[str]) -> None:
        every_key = self._keys(name)
        keys = [key for key in every_key if not metrics or key[1] in metrics]
        if not keys:
            self.lines |= dict.fromkeys(every_key, Line(unchecked="--metric names no metric of it"))
            return
        try:
            old, new = self._rows(name)
        except InputError as error:
            self.lines |= dict.fromkeys(keys, Line(unchecked=str(error), has_questions=False))
            return
        for filter in dict.fromkeys(key[2] for key in keys):
            rows = old.filter(filter=filter), new.filter(filter=filter)
            unpaired = checks.other_questions(name, *rows)
            fault = None if unpaired else self._fault_of_answers(name, *rows)
            for key in (key for key in keys if key[2] == filter):
                if key[1:] not in self.new[name].scores:
                    has = some_of(",".join(each) for each in self.new[name].scores) or "no scores"
                    self.lines[key] = Line(unchecked=f"the new run lacks this score, and has {has}")
                elif unpaired:
                    self.lines[key] = Line(unchecked=unpaired, has_questions=False)
                else:
                    line = self._line(key, *rows)
                    reason = self._other_settings(key) or fault or line.unchecked
                    self.lines[key] = replace(line, unchecked=reason)

    def _rows(self, name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        if name not in self.new:
            raise InputError("the new run lacks this task")
        old, new = self.old[name], self.new[name]
        if not old.scores:
            raise InputError("the old run has no score for it")
        for side, log in (("old", old), ("new", new)):
            if not log.samples:
                raise InputError(
                    f"the {side} run has no samples. Run the harness with --log_samples"
                )
        if reason := checks.other_shots(old, new):
            raise InputError(reason)
        return old.rows(), new.rows()

    def _other_settings(self, key: Key) -> str | None:
        old, new = (run[key[0]].settings(*key[1:]) for run in (self.old, self.new))
        return checks.other_settings(old, new, self._is_ignored)

    def _fault_of_answers(self, name: str, old: pl.DataFrame, new: pl.DataFrame) -> str | None:
        logs = self.old[name], self.new[name]
        if reason := checks.broken_likelihoods(old["filtered_resps"], new["filtered_resps"]):
            return reason
        if said := [log.questions for log in logs if log.questions not in (None, old.height)]:
            return f"{_DISAGREE} (the samples have {old.height:,} questions of {said[0]:,})"
        if not (old["prompt_hash"] != new["prompt_hash"]).any():
            return None
        before, after = (log.chat_template for log in logs)
        if (before and after and before != after) or self._is_ignored(checks.PROMPTS):
            self.warnings.append(
                "The runs have different prompts, as from different chat templates. A change may "
                "come from the prompts, and not from the weights."
            )
            return None
        return (
            "the runs have different prompts, perhaps from a chat template or the few-shot "
            "examples. If that is meant, add --ignore prompts"
        )

    def _line(self, key: Key, old: pl.DataFrame, new: pl.DataFrame) -> Line:
        name, metric, _ = key
        aggregation, direction = self.old[name].aggregation(metric), self._direction(key)
        reported = self._reported(key)
        for side, score in zip(("old", "new"), reported, strict=True):
            if not math.isfinite(score):
                return Line(unchecked=f"the {side} run's score is not a finite number")
        if direction == UNKNOWN:
            return Line(unchecked="the run does not say whether higher or lower is better")
        if aggregation in OVER_THE_CORPUS:
            cells = pl.concat([old[metric], new[metric]])
            if cells.str.starts_with("[").all(ignore_nulls=False):
                return Line()
        ways = list(readings(aggregation, old[metric], new[metric], direction))
        fitting = [each for each in ways if _agree(each.scores(), reported)]
        if not fitting and not (ways and is_known(aggregation)):
            return Line(unchecked="it is not clear how its score follows from its samples")
        paired = (fitting or ways)[0]
        if paired.is_share:
            self.listed.append(_listed(key, old, new, pl.Series(paired.went_wrong)))
        return Line(paired, checks.unlike_values(paired) if fitting else _DISAGREE)

    def _add_group(self, key: Key) -> None:
        name, metric, filter = key
        # The earliest releases do not say which tasks a group has.
        tasks = [each for each in self._below(name) or self.old if each in self.old]
        own = [(t, metric, filter) for t in dict.fromkeys(tasks) if not self.old[t].is_group]
        own = [each for each in own if each[1:] in self.old[each[0]].scores]
        kept = [each for each in own if each in self.lines]  # an ignored task has no line
        reported = self._reported(key)
        if unchecked := [each[0] for each in kept if self.lines[each].unchecked]:
            self.lines[key] = Line(unchecked=f"it includes {some_of(unchecked)}")
        elif kept != own:  # tasks that cannot be pooled are each judged alone
            if ways := self._weightings(kept):
                self.lines[key] = Line(ways[0])
                self.warnings.append(f"The line of {name} pools its tasks that are not ignored.")
        elif not np.isfinite(reported).all():
            self.lines[key] = Line(unchecked="one of the runs has no finite score for this group")
        else:
            members = [(each, metric, filter) for each in self.old[name].members]
            ways = self._weightings(own) + self._weightings(members)
            self.lines[key] = Line(next((w for w in ways if _agree(w.scores(), reported)), None))

    def _weightings(self, keys: list[Key]) -> list[Paired]:
        """These lines together, by their size and then equally. Empty unless all are means."""
        found = [self.lines.get(key, Line()).paired for key in keys]
        parts = [each for each in found if each and each.is_mean]
        if not parts or len(parts) < len(keys):
            return []
        equal = [replace(part, given=part.given / part.given.sum()) for part in parts]
        sized = [replace(part, given=part.given * len(part.given)) for part in equal]
        return [_joined(sized), _joined(equal)]

    def _reported(self, key: Key) -> list[float]:
        logs = (run.get(key[0]) for run in (self.old, self.new))
        return [log.scores.get(key[1:], math.nan) if log else math.nan for log in logs]

    def _direction(self, key: Key) -> int:
        logs = [self.old[name] for name in (key[0], *self._below(key[0])) if name in self.old]
        said = [each for log in logs if (each := log.higher_is_better(key[1])) is not None]
        if not said:
            return UNKNOWN
        return HIGHER if said[0] else LOWER

    def _change(self, key: Key, alpha: float) -> Change:
        (name, metric, filter), line = key, self.lines[key]
        if line.paired:
            change = line.paired.change(alpha) | {"is_paired": True}
        else:
            old, new = self._reported(key)
            change = _unpaired(self.old[name], old, new, self._direction(key))
        by = "group" if self.old[name].is_group else "task"
        change |= {"by": by, "value": name, "metric": metric, "filter": filter, "measure": metric}
        if line.unchecked:
            return change | {"unchecked": line.unchecked, "worse": False}
        if change["drop"] is None:
            return change | {"unchecked": "its change is undefined"}
        return change

    def _overall(self) -> Change:
        """Each question counts once, with its mean over all its task's shares."""
        by_task: dict[str, list[Paired]] = {}
        for (name, _, _), line in self.lines.items():
            if line.paired and line.paired.is_share and not self.old[name].is_group:
                by_task.setdefault(name, []).append(line.paired)
        if not by_task:
            return _unpaired(None, math.nan, math.nan, UNKNOWN)
        overall = _joined([_averaged(each) for each in by_task.values()]).change(ALPHA)
        lost = pl.concat(self.listed).select("task", "doc_id").n_unique()  # under any of its scores
        return overall | {"right_to_wrong": lost}


_DISAGREE = "its samples disagree with the results files, so the logs may have been cut or mixed up"


def _names(key: Key) -> tuple[str, ...]:
    """All by which --ignore can name a line."""
    task, metric, filter = key
    return task, metric, filter, f"{task}:{metric}", f"{task}:{filter}", ":".join(key)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _agree(found: list[float], reported: list[float]) -> bool:
    return bool(np.allclose(found, reported, rtol=1e-4, atol=1e-4))


def _joined(parts: list[Paired]) -> Paired:
    old, new, given = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("old", "new", "given")
    )
    return Paired(old, new, given, parts[0].direction)


def _averaged(shares: list[Paired]) -> Paired:
    shares = [each for each in shares if len(each.old) == len(shares[0].old)]
    is_scored = np.array([each.is_scored for each in shares])
    with np.errstate(invalid="ignore"):
        old, new = (
            np.sum([getattr(each, side) for each in shares], axis=0, where=is_scored)
            / is_scored.sum(axis=0)
            for side in ("old", "new")
        )
    return Paired(old, new, np.ones(len(old)), HIGHER)


def _unpaired(log: TaskLog | None, old: float, new: float, direction: int) -> Change:
    """As the results files have it."""
    is_defined = math.isfinite(old) and math.isfinite(new)
    return {
        "by": None,
        "value": None,
        "rows": (log.questions if log else None) or 0,
        "measure": "",
        "old": old if math.isfinite(old) else None,
        "new": new if math.isfinite(new) else None,
        "change": new - old if is_defined else None,
        "drop": direction * (old - new) if direction and is_defined else None,
        "interval": None,
        "worse": False,
        "unchecked": None,
        "right_to_wrong": None,
        "is_paired": False,
    }


def _listed(key: Key, old: pl.DataFrame, new: pl.DataFrame, chosen: pl.Series) -> pl.DataFrame:
    old, new = old.filter(chosen), new.filter(chosen)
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
    options = likelihoods(responses)
    chosen = "option " + options.list.arg_max().cast(pl.String)
    return chosen.zip_with((options.list.len() > 1).fill_null(False), responses)
