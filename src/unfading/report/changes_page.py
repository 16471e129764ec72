"""The report of `compare`."""

from pathlib import Path

from unfading.report import figures
from unfading.report.changes import (
    change_findings,
    change_note,
    change_table,
    drawn_changes,
    gate_verdict,
)
from unfading.report.drawing import figure_style
from unfading.report.files import ReportFiles
from unfading.report.fonts import families_for
from unfading.report.rendering import render
from unfading.runtime.files import user_path
from unfading.scoring.verdicts import Comparison


def write_changes(comparison: Comparison, folder: str | Path, title: str) -> Path:
    files, changes = ReportFiles(user_path(folder)), [comparison.overall, *comparison.groups]
    drawn = drawn_changes(comparison)
    caption = "All rows, and the groups that fell most, with their intervals."
    with figure_style(families_for("".join(drawn))):
        figure = files.figure("changes", figures.changes(drawn, comparison.title), caption)
    page = render(
        "changes.html",
        title=title,
        findings=[*filter(None, [gate_verdict(comparison)]), *change_findings(comparison)],
        note=change_note(comparison),
        warnings=comparison.warnings,
        figure=figure,
        changes=files.table("changes", change_table(changes)),
    )
    return files.finish(page)
