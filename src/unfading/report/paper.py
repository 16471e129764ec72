"""One table for a paper: chosen columns, streams side by side, and the best in bold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from unfading.errors import InputError, unknown_name
from unfading.metrics.metric import UNKNOWN
from unfading.metrics.ranking import default_key
from unfading.metrics.run_metrics import has_key, is_ratio
from unfading.report.analysis import Section, analyse, in_one_chapter
from unfading.report.findings import limits, mean_text
from unfading.report.like_runs import code_differences
from unfading.report.published import Quotes, own_text, their_text
from unfading.report.tables import TextTable
from unfading.result import Results
from unfading.store.results import Source, as_results

FORMATS = ("latex", "markdown", "csv")
RANKING = ("the metric that ranks",)


@dataclass(frozen=True)
class Cell:
    text: str = ""
    mean: float | None = None
    competes: bool = False  # for being the best of its column


Cells = dict[str, Cell]  # by the name of the row


def table(
    results: Source,
    columns: Sequence[str] = RANKING,
    *,
    percent: bool = False,
    published: bool = False,
    format: str = "latex",
    math: bool = False,
) -> str:
    """From results, or their folders. Upper bounds come last, and are never bold.

    `columns` are metrics, costs, or scores after a task such as `after_10`. The default is the
    metric that ranks. `published` puts the figures that a study carries beside ours. With `math`,
    what stands between dollar signs in a label is LaTeX.
    """
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    results = as_results(results)
    if columns is RANKING:
        columns = [default_key(run) for run in results.runs[:1]]
    columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if not (results.runs and columns):
        raise InputError("A table needs at least one run and one column.")
    sections = analyse(in_one_chapter(results), ranked=False)[0].sections
    _check_labels(sections)
    _check_columns(results, columns)
    if not published:
        sections = [replace(section, published={}) for section in sections]
    elif not any(section.published or section.quoted for section in sections):
        raise InputError(
            "These results have no published figures. --published needs the folder of a study "
            "that lists them, such as `unfading study ten-part` writes."
        )
    whole = _side_by_side(sections, columns, percent)
    return str(getattr(replace(whole, has_math=math), format)())


def _check_labels(sections: list[Section]) -> None:
    for section in sections:
        for first, second in combinations([group.runs[0] for group in section.groups], 2):
            if first.label == second.label and not any(code_differences([first, second])):
                raise InputError(
                    f"On {section.stream}, runs with different settings are all called "
                    f"{first.label}. Give the method, or its stream, a label in each experiment."
                )


def _check_columns(results: Results, columns: list[str]) -> None:
    known = dict.fromkeys(key for run in results.runs for key in run.metrics | run.cost)
    for key in columns:
        if not any(has_key(run, key) for run in results.runs):
            tasks = results.runs[0].tasks
            raise unknown_name("column", key, [*known, *(f"after_{task}" for task in tasks)])


def _side_by_side(sections: list[Section], columns: list[str], percent: bool) -> TextTable:
    groups = sorted((g for each in sections for g in each.groups), key=lambda g: g.upper_bound)
    quoted = [row for section in sections for row in section.quoted]
    quotes = Quotes(quoted)
    sources = {quotes.name(row): row["source"] for row in quoted}
    names = [*dict.fromkeys(group.name for group in groups), *sources]
    rows, header, spans, bold = [[name] for name in names], ["method"], [], set()
    records: list[dict[str, object]] = [{"method": name} for name in names]
    for section in sections:
        first = len(header)
        for key in columns:
            in_percent = percent and is_ratio(section.run_with(key), key)
            scale = 100 if in_percent else 1
            ours = _own_cells(section, key, in_percent, quotes)
            theirs = _published_cells(section, key, in_percent)
            best = _best(ours, key, section.metric(key).direction, in_percent)
            bold |= {(names.index(name), len(header)) for name in best}
            parts = [(section.title_of(key), f"{section.stream} {key}", ours)]
            if theirs:
                parts.append(("published", f"{section.stream} {key} published", theirs))
            for title, long_title, cells in parts:
                header.append(title)
                for name, row, record in zip(names, rows, records, strict=True):
                    cell = cells.get(name, Cell())
                    row.append(cell.text)
                    record[long_title] = None if cell.mean is None else scale * cell.mean
        if len(sections) > 1:
            spans.append((section.stream, len(header) - first))
    for name, source in sources.items():  # CSV has no notes
        records[names.index(name)]["quoted from"] = source
    notes = list(dict.fromkeys([*quotes.notes, *(n for each in sections for n in _notes(each))]))
    return TextTable(header, rows, records, bold=frozenset(bold), spans=spans, notes=notes)


def _notes(section: Section) -> list[str]:
    if section.published and section.source:
        return [f"The published figures are from {section.source}.", *limits(section)]
    return limits(section)


def _own_cells(section: Section, key: str, percent: bool, quotes: Quotes) -> Cells:
    contenders = section.contenders(key)
    cells = {
        group.name: Cell(own_text(group, key, percent), group.mean(key), group in contenders)
        for group in section.groups
    }
    for row in section.quoted:
        if pair := row["figures"].get(key):
            text = their_text(key, pair, percent)
            cells[quotes.name(row)] = Cell(text, pair[0], not row.get("upper_bound"))
    return cells


def _published_cells(section: Section, key: str, percent: bool) -> Cells:
    cells: Cells = {}
    for group in section.groups:
        if pair := section.published.get(group.label, {}).get(key):
            cells[group.name] = Cell(their_text(key, pair, percent), pair[0])
    return cells


def _best(cells: Cells, key: str, direction: int, percent: bool) -> list[str]:
    """Means that print alike are equally good, since no reader could tell them apart."""
    means = {name: c.mean for name, c in cells.items() if c.competes and c.mean is not None}
    if len(means) < 2 or direction == UNKNOWN:
        return []
    best = mean_text(key, max(means.values(), key=lambda mean: direction * mean), percent)
    return [name for name, mean in means.items() if mean_text(key, mean, percent) == best]
