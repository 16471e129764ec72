"""Tables as plain text cells, and their CSV, Markdown and LaTeX forms."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.text import csv_text, latex_text, markdown_text
from unfading.metrics.run_metrics import COSTS
from unfading.report.analysis import MethodComparison, MethodRuns, Section
from unfading.report.findings import headline_name, number, shown_metrics, size, spread, verdict
from unfading.settings.base import plain


@dataclass(frozen=True)
class TextTable:
    """The first `names` columns say what a row is. `records` has the unrounded figures."""

    header: list[str]
    rows: list[list[str]]
    records: list[dict[str, Any]]
    names: int = 1
    bold: frozenset[tuple[int, int]] = frozenset()  # rows and columns
    spans: list[tuple[str, int]] = field(default_factory=list)  # titles, each over some columns
    notes: list[str] = field(default_factory=list)  # below the table
    has_math: bool = False  # whether $...$ in a name is LaTeX, and not text

    def split_at(self, title: str) -> tuple["TextTable", "TextTable | None"]:
        """The columns before that title, and the rest. Both keep the names, and all records."""

        def part(columns: list[int]) -> TextTable:
            header, *rows = ([row[i] for i in columns] for row in (self.header, *self.rows))
            return replace(self, header=header, rows=rows)

        if title not in self.header:
            return self, None
        columns, at = list(range(len(self.header))), self.header.index(title)
        return part(columns[:at]), part(columns[: self.names] + columns[at:])

    def csv(self) -> str:
        text = io.StringIO()
        columns = list(dict.fromkeys(key for record in self.records for key in record))
        writer = csv.DictWriter(text, columns)
        writer.writerow({column: csv_text(column) for column in columns})
        for record in self.records:
            writer.writerow(
                {k: csv_text(v) if isinstance(v, str) else v for k, v in record.items()}
            )
        return text.getvalue()

    def markdown(self) -> str:
        above = [""] * self.names + [f"{title} " for title, n in self.spans for _ in range(n)]
        header = map("".join, zip_longest(above, self.header, fillvalue=""))
        lines = [[markdown_text(cell) for cell in row] for row in (header, *self.rows)]
        for row, column in self.bold:
            lines[row + 1][column] = f"**{lines[row + 1][column]}**"
        lines.insert(1, ["---"] * self.names + ["--:"] * (len(self.header) - self.names))
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return table + "".join(f"\n{markdown_text(note)}\n" for note in self.notes)

    def latex(self) -> str:
        def cell(text: str, row: int, column: int) -> str:
            is_figure = column >= self.names and row >= 0
            text = latex_text(re.sub(r"-(?=\d)", "−", text) if is_figure else text, self.has_math)
            return rf"{{\bfseries\boldmath {text}}}" if (row, column) in self.bold else text

        header, *rows = (
            " & ".join(cell(text, number, i) for i, text in enumerate(row)) + r" \\"
            for number, row in enumerate((self.header, *self.rows), start=-1)
        )
        layout = "l" * self.names + "r" * (len(self.header) - self.names)
        comment = r"% Needs \usepackage{booktabs}. $\pm$ is the standard deviation over runs."
        if any("†" in row[0] for row in self.rows):
            comment += r" $\dagger$ marks an upper bound."
        lines = [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", *self._latex_spans(), header]
        lines += [r"\midrule", *rows, r"\bottomrule"]
        for note in self.notes:
            text = latex_text(note, self.has_math)
            lines.append(rf"\multicolumn{{{len(self.header)}}}{{l}}{{\footnotesize {text}}} \\")
        if not all(line.isascii() for line in lines):
            comment += " Some names are Unicode text, so compile with LuaLaTeX or XeLaTeX."
        return "\n".join([comment, *lines, r"\end{tabular}", ""])

    def _latex_spans(self) -> list[str]:
        titles, rules, first = [""] * self.names, "", self.names + 1
        for title, columns in self.spans:
            titles.append(rf"\multicolumn{{{columns}}}{{c}}{{{latex_text(title, self.has_math)}}}")
            rules += rf"\cmidrule(lr){{{first}-{first + columns - 1}}}"
            first += columns
        return [" & ".join(titles) + r" \\", rules] if self.spans else []


def score_table(sections: Sequence[Section], brief: bool = False) -> TextTable:
    """Scores with their cost. Several streams get a column that names them.

    A `brief` table has fewer columns, and a spread only for the score that ranks.
    """
    members = [(section, group) for section in sections for group in section.groups]
    metrics = {key: each.title_of(key) for each in sections for key in shown_metrics(each, brief)}
    has_seeds = not brief and any(len(group.runs) > 1 for _, group in members)
    has_failures = any(group.ok != group.runs for _, group in members)
    has_cost = any(run.cost for _, group in members for run in group.ok)
    rows = []
    for section, group in members:
        scores = group.values(section.headline)
        row = {"stream": section.stream} if len(sections) > 1 else {}
        row |= {
            "method": group.name,
            headline_name(sections[0]): spread(scores) if group.ok else "failed",
        }
        if has_seeds:
            row["median"] = number(float(np.median(scores)) if len(scores) else None)
        for key, title in metrics.items():
            signed = section.metric(key).is_change
            row[title] = (
                number(group.mean(key), signed) if brief else spread(group.values(key), signed)
            )
        if has_seeds or has_failures:
            row["runs"] = str(len(group.ok))
            if group.ok != group.runs:
                row["runs"] += f" of {len(group.runs)}"
        rows.append(row | (_cost_cells(group, brief) if has_cost else {}))
    records = [_record(section, group) for section, group in members]
    return TextTable(
        list(rows[0]), [list(row.values()) for row in rows], records, 1 + (len(sections) > 1)
    )


def _cost_cells(group: MethodRuns, brief: bool) -> dict[str, str]:
    seconds, steps, rows, state = (group.mean(key) for key in COSTS)
    trainers = "+".join(sorted({run.provenance.get("trainer", "") for run in group.ok}))
    cells = {
        "seconds": "n/a" if seconds is None else f"{seconds:,.{2 if seconds < 100 else 0}f}",
        "trainer": trainers,
        "steps": "n/a" if steps is None else f"{steps:,.0f}",
        "stored rows": "n/a" if rows is None else f"{rows:,.0f}",
        "state": size(state),
    }
    return {
        key: cell for key, cell in cells.items() if not brief or key not in ("trainer", "steps")
    }


def _record(section: Section, group: MethodRuns) -> dict[str, Any]:
    record: dict[str, Any] = {"stream": section.stream, "method": group.label}
    record |= {"upper_bound": group.upper_bound, "pretrained": group.runs[0].pretrained}
    record |= {"runs": len(group.ok), "failed": len(group.runs) - len(group.ok)}
    for key in group.ok[0].metrics if group.ok else ():
        values = group.values(key)
        record[key] = group.mean(key)
        record[f"{key}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else None
        record[f"{key}_median"] = float(np.median(values)) if len(values) else None
    return record | {key: group.mean(key) for key in COSTS}


def comparison_table(comparisons: Sequence[MethodComparison]) -> TextTable:
    header = [
        "method",
        "against",
        "difference",
        "95% interval",
        "median",
        "seeds won",
        "p (Holm)",
        "verdict",
    ]
    rows, records = [], []
    for each in comparisons:
        found, p = each.difference, each.adjusted
        interval = "n/a"
        if found.interval:
            interval = " to ".join(number(end, True) for end in found.interval)
        p_text = "n/a" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
        figures = [
            number(found.mean, True),
            interval,
            number(found.median, True),
            f"{found.wins} of {found.pairs}",
        ]
        rows.append([each.first.name, each.second.name, *figures, p_text, verdict(each)])
        low, high = found.interval or (None, None)
        records.append(
            {"method": each.first.label, "against": each.second.label, "difference": found.mean}
            | {
                "low": low,
                "high": high,
                "median": found.median,
                "won": found.wins,
                "pairs": found.pairs,
            }
            | {"p": found.p_value, "p_holm": p, "verdict": verdict(each)}
        )
    return TextTable(header, rows, records, 2)


def recall_table(groups: Sequence[MethodRuns]) -> TextTable:
    """Each class's recall at the end, as a mean over seeds. The worst classes come first."""
    found: dict[str, dict[str, list[float]]] = {}
    for group in groups:
        for name, recall in (
            e for run in group.ok for e in run.label_scores["class_recall"].items()
        ):
            if recall is not None:
                found.setdefault(name, {}).setdefault(group.name, []).append(recall)
    means = {name: {k: float(np.mean(v)) for k, v in row.items()} for name, row in found.items()}
    order = sorted(means, key=lambda name: next(iter(means[name].values())))
    rows = [[name, *(number(means[name].get(group.name)) for group in groups)] for name in order]
    records = [{"class": name, **means[name]} for name in order]
    return TextTable(["class", *(group.name for group in groups)], rows, records)


def run_table(sections: Sequence[Section]) -> TextTable:
    """One record for each run, for a user's own analysis."""
    records = [
        {"stream": section.stream, "method": group.label, "seed": run.seed, "status": run.status}
        | run.metrics
        | run.cost
        for section in sections
        for group in section.groups
        for run in group.runs
    ]
    return TextTable([], [], records)


def matrix_csv(tasks: Sequence[str], matrix: Array) -> str:
    text, names = io.StringIO(), [csv_text(name) for name in tasks]
    rows = ([name, *row] for name, row in zip(names, plain(matrix), strict=True))
    csv.writer(text).writerows([["after", *names], *rows])
    return text.getvalue()
