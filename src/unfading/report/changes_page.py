"""The report of `compare`."""

from pathlib import Path

from unfading.evaluation.prediction_files.comparing import Comparison
from unfading.metrics.kinds import KINDS
from unfading.report import figures
from unfading.report.changes import change_findings, change_note, change_table, name_of
from unfading.report.files import ReportFiles
from unfading.report.fonts import families_for
from unfading.report.rendering import render
from unfading.runtime.files import writable_folder, write_text

MOST_DRAWN = 20


def write_changes(comparison: Comparison, folder: str | Path, title: str) -> Path:
    files, changes = ReportFiles(writable_folder(folder)), [comparison.overall, *comparison.groups]
    drawn = {name_of(each): each for each in changes[: MOST_DRAWN + 1]}
    caption = "All rows, and the groups that fell most, with their intervals."
    with figures.figure_style(families_for("".join(drawn))):
        figure = files.figure(
            "changes", figures.changes(drawn, KINDS[comparison.kind].title), caption
        )
    page = render(
        "changes.html",
        title=title,
        findings=change_findings(comparison.kind, comparison.overall, comparison.groups),
        note=change_note(comparison.kind, len(comparison.groups)),
        warnings=comparison.warnings,
        figure=figure,
        changes=files.table("changes", change_table(changes)),
    )
    files.remove_outdated()
    write_text(files.folder / "report.html", page)
    return files.folder / "report.html"
