"""Runs grouped by stream and method, ranked and compared."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.errors import InputError, unknown_name
from unfading.metrics.chosen import split_direction
from unfading.metrics.kinds import CLASS, KINDS, LABELS, Kind
from unfading.metrics.metric import Metric
from unfading.metrics.paired import ALPHA, Difference, holm, paired_difference
from unfading.metrics.ranking import check_rank, ranking_metric
from unfading.metrics.run_metrics import has_key, metric_of, value_of
from unfading.metrics.scoreboard import is_accuracy
from unfading.report.like_runs import by_label, by_method, by_stream, by_stream_label
from unfading.result import Result, Results, references_of


@dataclass(frozen=True, eq=False)
class MethodRuns:
    """One method's runs on one stream."""

    label: str
    runs: list[Result]

    @property
    def name(self) -> str:
        return f"{self.label} †" if self.upper_bound else self.label

    @property
    def upper_bound(self) -> bool:
        return self.runs[0].upper_bound

    @cached_property
    def ok(self) -> list[Result]:
        return [run for run in self.runs if run.status == "ok"]

    def values(self, key: str) -> Array:
        """A metric or a cost, for each run that has it."""
        found = (value_of(run, key) for run in self.ok)
        return np.array([value for value in found if value is not None], dtype=float)

    def mean(self, key: str) -> float | None:
        return float(values.mean()) if len(values := self.values(key)) else None

    def stacked(self, pick: Any) -> Array:
        """One row for each run. Runs of another length than the first are left out."""
        rows = [np.array(pick(run), dtype=float) for run in self.ok]
        return np.array([row for row in rows if row.shape == rows[0].shape])


@dataclass(frozen=True)
class MethodComparison:
    """How much better `first` is. `adjusted` is the p-value after Holm's correction."""

    first: MethodRuns
    second: MethodRuns
    difference: Difference
    adjusted: float | None
    family: int

    @property
    def is_significant(self) -> bool:
        return self.adjusted is not None and self.adjusted < ALPHA


@dataclass(frozen=True, eq=False)
class Section:
    """The methods on one stream, best first. Upper bounds come last."""

    stream: str
    groups: list[MethodRuns]
    baseline: MethodRuns | None
    rank: str | None = None  # as it was asked for
    order: list[str] = field(default_factory=list)  # the labels, as they were asked for
    published: dict[str, dict[str, Any]] = field(default_factory=dict)
    source: str = ""
    quoted: list[dict[str, Any]] = field(default_factory=list)  # rows from other papers
    departure: str = ""  # the settings that a command changed in a study's streams

    @property
    def first_run(self) -> Result:
        return next((g.ok[0] for g in self.groups if g.ok), self.groups[0].runs[0])

    @cached_property
    def kind(self) -> Kind:
        """Only where every run's score is an accuracy is it called one."""
        runs = [run for group in self.groups for run in group.ok]
        is_plain = all(run.kind == "class" and is_accuracy(run.label_scores) for run in runs)
        kind = KINDS[self.first_run.kind]
        return LABELS if kind is CLASS and not is_plain else kind

    @cached_property
    def ranking(self) -> Metric:
        run = self.run_with(split_direction(self.rank)[0]) if self.rank else self.first_run
        return ranking_metric(run, self.rank, self.kind)

    @property
    def headline(self) -> str:
        return self.ranking.name

    @property
    def is_users_data(self) -> bool:
        return "holdout" in self.first_run.stream_settings

    @property
    def rows_per_class(self) -> int | None:
        """If the stream was shrunk for a quick trial."""
        return self.first_run.stream_settings.get("rows_per_class")

    def metric(self, key: str) -> Metric:
        if key == self.headline:
            return self.ranking
        return metric_of(self.run_with(key), key, self.kind)

    def run_with(self, key: str) -> Result:
        """One that knows what the key means. Not every folder's runs had the same metrics."""
        runs = (run for group in self.groups for run in group.ok)
        return next((run for run in runs if has_key(run, key)), self.first_run)

    def title_of(self, key: str) -> str:
        return self.metric(key).title

    def best(self, key: str, groups: list[MethodRuns]) -> MethodRuns:
        direction = self.metric(key).direction
        return max(groups, key=lambda group: direction * group.values(key).mean())

    def contenders(self, key: str) -> list[MethodRuns]:
        """Keeping all rows settles retention, but is a fair way to predict the next task."""
        is_open = key.partition("_")[0] == "next" and self.kind is not LABELS
        return [
            g for g in self.groups if g.mean(key) is not None and (is_open or not g.upper_bound)
        ]

    @property
    def ranked(self) -> list[MethodRuns]:
        return [group for group in self.groups if group.mean(self.headline) is not None]

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({run.seed for group in self.groups for run in group.runs})

    @cached_property
    def data_versions(self) -> int:
        return len({run.provenance.get("data") for group in self.groups for run in group.runs})

    @cached_property
    def comparisons(self) -> list[MethodComparison]:
        """Each method against the baseline; or all pairs, as the winner was not foreseen."""
        pairs = list(combinations(self.ranked, 2))
        if self.baseline:
            pairs = [(group, self.baseline) for group in self.ranked if group is not self.baseline]
        found = [(a, b, d) for a, b in pairs if (d := self._difference(a, b))]
        p_values = [d.p_value for _, _, d in found if d.p_value is not None]
        adjusted = iter(holm(p_values))
        return [
            MethodComparison(a, b, d, None if d.p_value is None else next(adjusted), len(p_values))
            for a, b, d in found
        ]

    def _difference(self, first: MethodRuns, second: MethodRuns) -> Difference | None:
        a, b = (
            {
                (run.seed, run.provenance.get("data", "")): value_of(run, self.headline)
                for run in group.ok
            }
            for group in (first, second)
        )
        shared = [key for key in a if a[key] is not None and b.get(key) is not None]
        if not shared:
            return None
        # Seeds that land on the same data repeat one task order, and are averaged first.
        groups = [data for _, data in shared] if self.data_versions > 1 else None
        scores = (np.array([side[key] for key in shared]) for side in (a, b))
        return paired_difference(*(self.ranking.direction * each for each in scores), groups=groups)


@dataclass(frozen=True)
class Sweep:
    """One setting's values, and for each line of the figure its group at each value."""

    key: str
    subject: str
    lines: dict[str, list[tuple[Any, MethodRuns]]]


@dataclass(frozen=True)
class Chapter:
    """One experiment."""

    title: str
    sections: list[Section]

    @property
    def sweeps(self) -> list[Sweep]:
        found = []
        for name in dict.fromkeys(section.first_run.stream for section in self.sections):
            alike = [section for section in self.sections if section.first_run.stream == name]
            if key := _only_difference([section.first_run.stream_settings for section in alike]):
                lines: dict[str, list[tuple[Any, MethodRuns]]] = {}
                for section, group in ((s, g) for s in alike for g in s.ranked):
                    lines.setdefault(group.name, []).append(
                        (section.first_run.stream_settings.get(key), group)
                    )
                found.append(Sweep(key, name, lines))
        for section in self.sections:
            by_key: dict[str, dict[str, list[tuple[Any, MethodRuns]]]] = {}
            for method in dict.fromkeys(group.runs[0].method for group in section.ranked):
                groups = [group for group in section.ranked if group.runs[0].method == method]
                if key := _only_difference([group.ok[0].method_settings for group in groups]):
                    by_key.setdefault(key, {})[method] = [
                        (g.ok[0].method_settings[key], g) for g in groups
                    ]
            found += [Sweep(key, section.stream, lines) for key, lines in by_key.items()]
        return found


def _only_difference(settings: list[dict[str, Any]]) -> str | None:
    keys = [
        key for key in settings[0] if any(each.get(key) != settings[0][key] for each in settings)
    ]
    return keys[0] if len(keys) == 1 else None


def analyse(
    results: Results, baseline: str | None = None, rank: str | None = None, ranked: bool = True
) -> list[Chapter]:
    names = dict.fromkeys(name for run in results.runs for name in (run.label, run.method))
    if baseline and baseline not in names:
        raise unknown_name("baseline", baseline, names)
    finished = [run for run in results.runs if run.status == "ok"]
    if rank and not any(has_key(run, split_direction(rank)[0]) for run in finished):
        check_rank(rank, dict.fromkeys(name for run in finished for name in run.metrics))
    chapters = []
    for outline in results.about.get("experiments") or [{}]:
        references = [outline] if outline else references_of(results)
        # The runs of one experiment were planned together, so their labels can be trusted.
        streams, methods = (by_stream_label, by_label) if outline else (by_stream, by_method)
        sections = []
        for stream, runs in streams(_runs_of(outline, results.runs)).items():
            section = _section(stream, methods(runs), baseline or outline.get("baseline"))
            section = replace(section, rank=rank if rank else outline.get("rank"))
            section = _with_references(section, references)
            sections.append(_sorted(section) if ranked else section)
        chapters.append(Chapter(outline.get("title", ""), sections))
    return chapters


def in_one_chapter(results: Results) -> Results:
    """Without the division into experiments."""
    return Results(results.runs, {"references": references_of(results)})


def _runs_of(outline: dict[str, Any], runs: list[Result]) -> list[Result]:
    wanted = {
        part: set(outline[part]) for part in ("keys", "streams", "methods") if part in outline
    }

    def is_wanted(run: Result) -> bool:
        has = {"keys": run.provenance.get("key"), "streams": run.stream_label, "methods": run.label}
        return all(has[part] in allowed for part, allowed in wanted.items())

    return list(filter(is_wanted, runs))


def _section(stream: str, methods: dict[str, list[Result]], baseline: str | None) -> Section:
    groups = [MethodRuns(label, alike) for label, alike in methods.items()]
    named = [group for group in groups if group.runs[0].label == baseline]
    if not named:
        named = [group for group in groups if group.runs[0].method == baseline]
    order = [group.label for group in groups]
    return Section(stream, groups, named[0] if named else None, order=order)


def _with_references(section: Section, references: list[dict[str, Any]]) -> Section:
    """With the figures from papers that are about its stream."""
    label = section.first_run.stream_label
    is_planned = any("key" in group.runs[0].provenance for group in section.groups)
    if section.stream != label and not is_planned:  # a script's runs, on other settings
        return section
    own = [each for each in references if label in each.get("streams", ())]
    figures = {name: pairs for each in own for name, pairs in each.get("published", {}).items()}
    labels = {group.label: group.runs[0].label for group in section.groups}
    published = {row: figures[label] for row, label in labels.items() if label in figures}
    sources = dict.fromkeys(each["source"] for each in own if each.get("source"))
    departures = dict.fromkeys(each["departure"] for each in own if each.get("departure"))
    return replace(
        section,
        published=published,
        source="; ".join(sources),
        quoted=_each_once([row for each in own for row in each.get("quoted", ())]),
        departure=", ".join(departures),
    )


def _each_once(quoted: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Several experiments or folders may quote one row."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for row in quoted:
        figures = rows.get((row["label"], row["source"]), row)["figures"]
        if any(figures.get(key, pair) != pair for key, pair in row["figures"].items()):
            raise InputError(f"{row['label']} is quoted from {row['source']} with two figures.")
        rows[row["label"], row["source"]] = row | {"figures": figures | row["figures"]}
    return list(rows.values())


def _sorted(section: Section) -> Section:
    contenders = section.contenders(section.headline)

    def place(group: MethodRuns) -> tuple[bool, bool, float]:
        mean = group.mean(section.headline)
        if mean is None:
            return True, True, 0.0
        return False, group not in contenders, -section.ranking.direction * mean

    return replace(section, groups=sorted(section.groups, key=place))
