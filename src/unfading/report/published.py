"""Our figures beside the published ones that a study carries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unfading.metrics.run_metrics import ALL_COSTS
from unfading.report.analysis import MethodRuns, Section
from unfading.report.findings import figure, limits, mean_text, spread
from unfading.report.tables import TextTable

LEAST_TOLERANCE = 0.015


@dataclass(frozen=True)
class Pair:
    """One metric of one method."""

    group: MethodRuns
    metric: str
    mean: float
    deviation: float | None

    @property
    def agrees(self) -> bool:
        """Within two published deviations. Where none was published, ours stands in."""
        ours = self.group.values(self.metric)
        own = float(ours.std(ddof=1)) if len(ours) > 1 else 0
        tolerance = max(2 * (own if self.deviation is None else self.deviation), LEAST_TOLERANCE)
        return bool(len(ours) and abs(ours.mean() - self.mean) <= tolerance)


def pairs_of(section: Section, group: MethodRuns) -> dict[str, Pair]:
    figures = section.published.get(group.label, {})
    return {metric: Pair(group, metric, *each) for metric, each in figures.items()}


def is_judged(section: Section) -> bool:
    """Runs that depart from the published protocol neither agree nor disagree with it."""
    return not (section.rows_per_class or section.departure)


def own_text(group: MethodRuns, key: str, percent: bool = False) -> str:
    mean = group.mean(key)
    if key in ALL_COSTS and mean is not None:
        return mean_text(key, mean)
    text = spread(group.values(key), percent=percent)
    return text if group.ok == group.runs else f"{text} ({len(group.ok)} of {len(group.runs)} runs)"


def their_text(key: str, pair: Sequence[Any], percent: bool = False) -> str:
    """A paper's mean, with its deviation if it gives one."""
    return (
        mean_text(key, pair[0]) if key in ALL_COSTS else figure(pair[0], pair[1], percent=percent)
    )


def published_table(section: Section) -> TextTable:
    """The methods stand in the study's order."""
    figures = [*section.published.values(), *(row["figures"] for row in section.quoted)]
    metrics = dict.fromkeys(metric for each in figures for metric in each)
    titles = [section.title_of(metric) for metric in metrics]
    rows, records = [], []
    for group in sorted(section.groups, key=lambda group: section.order.index(group.label)):
        pairs, cells = pairs_of(section, group), []
        record: dict[str, Any] = {"method": group.label}
        for metric in metrics:
            pair = pairs.get(metric)
            theirs = their_text(metric, (pair.mean, pair.deviation)) if pair else ""
            cells += [own_text(group, metric), theirs]
            record[metric] = group.mean(metric)
            if pair:
                record[f"{metric}_published"] = pair.mean
                record[f"{metric}_published_sd"] = pair.deviation
                record[f"{metric}_agrees"] = pair.agrees if is_judged(section) else None
        rows.append([group.name, *cells, _agreement(section, list(pairs.values()))])
        records.append(record)
    quotes = Quotes(section.quoted)
    for row in section.quoted:
        cells, record = [], {"method": quotes.name(row), "source": row["source"]}
        for metric in metrics:
            given = row["figures"].get(metric)
            cells += ["", their_text(metric, given) if given else ""]
            record[f"{metric}_published"] = given[0] if given else None
        rows.append([quotes.name(row), *cells, ""])
        records.append(record)
    header = ["method", *(cell for title in titles for cell in (title, "published")), "agrees"]
    return TextTable(header, rows, records, notes=[*quotes.notes, *limits(section)])


def _agreement(section: Section, pairs: list[Pair]) -> str:
    if not pairs:
        return ""
    if not is_judged(section):
        return "n/a"
    missed = [section.title_of(pair.metric) for pair in pairs if not pair.agrees]
    if not missed:
        return "yes"
    return f"no ({', '.join(missed)})" if len(pairs) > 1 else "no"


class Quotes:
    """Marks the quoted rows of one table. With several sources, each mark has its number."""

    def __init__(self, rows: Sequence[dict[str, Any]]) -> None:
        sources = list(dict.fromkeys(row["source"] for row in rows))
        self.marks = {
            source: f"‡{number}" if len(sources) > 1 else "‡"
            for number, source in enumerate(sources, start=1)
        }

    def name(self, row: dict[str, Any]) -> str:
        bound = " †" if row.get("upper_bound") else ""
        return f"{row['label']}{bound} {self.marks[row['source']]}"

    @property
    def notes(self) -> list[str]:
        return [f"{mark} Not run here, but quoted from {its}." for its, mark in self.marks.items()]


def published_note(section: Section) -> str:
    pairs = [pair for group in section.groups for pair in pairs_of(section, group).values()]
    sentences = []
    if pairs and is_judged(section):
        sentences.append(
            f"{sum(pair.agrees for pair in pairs)} of {len(pairs)} means agree with the published "
            "ones: they are within two published standard deviations (ours, where none is given), "
            f"or {LEAST_TOLERANCE}."
        )
    if pairs and section.source:
        sentences.append(f"Source: {section.source}.")
    return " ".join([*sentences, *Quotes(section.quoted).notes])
