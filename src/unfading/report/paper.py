"""One table for a paper: chosen columns, streams side by side, and the best in bold."""

from collections.abc import Sequence
from dataclasses import replace

from unfading.errors import InputError, unknown_name
from unfading.metrics.kinds import COSTS, LOWER_IS_BETTER
from unfading.metrics.ranking import is_own
from unfading.report.analysis import Group, Section, analyse
from unfading.report.sentences import size, spread
from unfading.report.tables import TextTable
from unfading.result import Result, Results

FORMATS = ("latex", "markdown", "csv")


def table(
    results: Results | Sequence[Result],
    columns: Sequence[str] = ("acc",),
    *,
    percent: bool = False,
    format: str = "latex",
) -> str:
    """`columns` are metrics or costs. Upper bounds come last, and are never bold."""
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    results = results if isinstance(results, Results) else Results(list(results))
    columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if not (results.runs and columns):
        raise InputError("A table needs at least one run and one column.")
    sections = analyse(replace(results, about={}), ranked=False)[0].sections
    known = dict.fromkeys(key for run in results.runs for key in run.metrics | run.cost)
    for key in (key for key in columns if key not in known):
        raise unknown_name("column", key, known)
    return str(getattr(_side_by_side(sections, columns, percent), format)())


def _side_by_side(sections: list[Section], columns: list[str], percent: bool) -> TextTable:
    groups = sorted((g for each in sections for g in each.groups), key=lambda g: g.upper_bound)
    names = list(dict.fromkeys(group.name for group in groups))
    rows, bold = [[name] for name in names], set()
    records: list[dict[str, object]] = [{"method": name} for name in names]
    for section, key in ((section, key) for section in sections for key in columns):
        by_name, best = {group.name: group for group in section.groups}, _best(section, key)
        for number, (name, row) in enumerate(zip(names, rows, strict=True)):
            group = by_name.get(name)
            row.append(_cell(group, key, percent) if group else "")
            bold |= {(number, len(row) - 1)} if group in best else set()
            records[number][f"{section.stream} {key}"] = group and group.mean(key)
    header = ["method", *(section.title_of(key) for section in sections for key in columns)]
    spans = [(section.stream, len(columns)) for section in sections] * (len(sections) > 1)
    return TextTable(header, rows, records, bold=frozenset(bold), spans=spans)


def _cell(group: Group, key: str, percent: bool) -> str:
    mean = group.mean(key)
    if key in COSTS and mean is not None:
        return size(mean) if key == "state_bytes" else f"{mean:,.{int(key == 'train_seconds')}f}"
    partly = f" ({len(group.ok)} of {len(group.runs)} runs)" * (group.ok != group.runs)
    return spread(group.values(key), percent=percent) + partly


def _best(section: Section, key: str) -> list[Group]:
    """None in a user's own metric, since nothing says which way is better."""
    means = {g: mean for g in section.contenders(key) if (mean := g.mean(key)) is not None}
    if len(means) < 2 or is_own(key, section.first_run.metric_curves):
        return []
    best = (min if key in LOWER_IS_BETTER else max)(means.values())
    return [group for group, mean in means.items() if mean == best]
