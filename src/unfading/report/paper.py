"""One table for a paper: chosen columns, streams side by side, and the best in bold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unfading.errors import InputError, unknown_name
from unfading.metrics.built_in import built_in, is_built_in
from unfading.metrics.metric import UNKNOWN
from unfading.metrics.ranking import default_key
from unfading.metrics.run_metrics import COSTS
from unfading.report.analysis import MethodRuns, Section, analyse
from unfading.report.findings import figure, size, spread
from unfading.report.published import quoted_name, quoted_notes
from unfading.report.tables import TextTable
from unfading.result import Result, Results

FORMATS = ("latex", "markdown", "csv")
RANKING = ("the metric that ranks",)
Cells = dict[str, tuple[str, float | None]]  # for each row's name, a text and the mean behind it


def table(
    results: Results | Sequence[Result],
    columns: Sequence[str] = RANKING,
    *,
    percent: bool = False,
    published: bool = False,
    format: str = "latex",
    math: bool = False,
) -> str:
    """`columns` are metrics or costs. Upper bounds come last, and are never bold.

    `published` puts the figures that the study carries beside ours. With `math`, what stands
    between dollar signs in a label is LaTeX. The default column is the metric that ranks.
    """
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    results = results if isinstance(results, Results) else Results(list(results))
    if columns is RANKING:
        columns = [default_key(run) for run in results.runs[:1]]
    columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if not (results.runs and columns):
        raise InputError("A table needs at least one run and one column.")
    sections = analyse(replace(results, about={}), ranked=False)[0].sections
    for section, group in ((s, g) for s in sections for g in s.groups):
        if any(run.method_settings != group.runs[0].method_settings for run in group.runs):
            raise InputError(
                f"On {section.stream}, runs with different settings are all called {group.label}. "
                "Give the method, or its stream, a label in each experiment."
            )
    if published:
        sections = _with_published(sections, results)
    known = dict.fromkeys(key for run in results.runs for key in run.metrics | run.cost)
    for key in columns:
        if key not in known:
            raise unknown_name("column", key, known)
    whole = _side_by_side(_with_quoted(sections, results), columns, percent)
    return str(getattr(replace(whole, has_math=math), format)())


def _with_quoted(sections: list[Section], results: Results) -> list[Section]:
    quoted: dict[str, list[dict[str, Any]]] = {}
    for outline in results.about.get("experiments", ()):
        for stream in outline["streams"]:
            quoted.setdefault(stream, []).extend(outline.get("quoted", ()))
    return [replace(each, quoted=quoted.get(each.stream, [])) for each in sections]


def _with_published(sections: list[Section], results: Results) -> list[Section]:
    figures: dict[str, dict[str, Any]] = {}
    for outline in results.about.get("experiments", ()):
        for stream in outline["streams"]:
            figures.setdefault(stream, {}).update(outline.get("published", {}))
    if not any(figures.values()):
        raise InputError(
            "These results have no published figures. --published needs the folder of one study "
            "that lists them, such as `unfading study ten-part` writes."
        )
    return [replace(each, published=figures.get(each.stream, {})) for each in sections]


def _side_by_side(sections: list[Section], columns: list[str], percent: bool) -> TextTable:
    groups = sorted((g for each in sections for g in each.groups), key=lambda g: g.upper_bound)
    names = list(dict.fromkeys(group.name for group in groups))
    quoted = [row for section in sections for row in section.quoted]
    names += dict.fromkeys(quoted_name(row) for row in quoted)
    rows, header, spans, bold = [[name] for name in names], ["method"], [], set()
    records: list[dict[str, object]] = [{"method": name} for name in names]
    for section in sections:
        first = len(header)
        for key in columns:
            in_percent = percent and _is_a_ratio(section, key)
            scale = 100 if in_percent else 1
            ours = _own_cells(section, key, in_percent)
            theirs = _published_cells(section, key, in_percent)
            best = [group.name for group in _best(section, key)]
            bold |= {(names.index(name), len(header)) for name in best}
            parts = [(section.title_of(key), f"{section.stream} {key}", ours)]
            if theirs:
                parts.append(("published", f"{section.stream} {key} published", theirs))
            for title, long_title, cells in parts:
                header.append(title)
                for name, row, record in zip(names, rows, records, strict=True):
                    text, mean = cells.get(name, ("", None))
                    row.append(text)
                    record[long_title] = None if mean is None else scale * mean
        if len(sections) > 1:
            spans.append((section.stream, len(header) - first))
    notes = quoted_notes(quoted)
    return TextTable(header, rows, records, bold=frozenset(bold), spans=spans, notes=notes)


def _is_a_ratio(section: Section, key: str) -> bool:
    """Whether it may be shown as a percentage. A user's own metric has unknown units."""
    for name in section.first_run.chosen_metrics:
        if key in (name, f"next_{name}", f"mean_{name}"):
            return is_built_in(name) and not built_in(name).has_units
    return key not in COSTS


def _own_cells(section: Section, key: str, percent: bool) -> Cells:
    cells = {group.name: (_cell(group, key, percent), group.mean(key)) for group in section.groups}
    for row in section.quoted:
        if key in row["figures"]:
            mean, deviation = row["figures"][key]
            cells[quoted_name(row)] = figure(mean, deviation, percent=percent), mean
    return cells


def _published_cells(section: Section, key: str, percent: bool) -> Cells:
    cells: Cells = {}
    for group in section.groups:
        if pair := section.published.get(group.label, {}).get(key):
            cells[group.name] = figure(pair[0], pair[1], percent=percent), pair[0]
    return cells


def _cell(group: MethodRuns, key: str, percent: bool) -> str:
    mean = group.mean(key)
    if key in COSTS and mean is not None:
        return size(mean) if key == "state_bytes" else f"{mean:,.{int(key == 'train_seconds')}f}"
    text = spread(group.values(key), percent=percent)
    return text if group.ok == group.runs else f"{text} ({len(group.ok)} of {len(group.runs)} runs)"


def _best(section: Section, key: str) -> list[MethodRuns]:
    contenders = section.contenders(key)
    if len(contenders) < 2 or section.metric(key).direction == UNKNOWN:
        return []
    best = section.best(key, contenders).mean(key)
    return [group for group in contenders if group.mean(key) == best]
