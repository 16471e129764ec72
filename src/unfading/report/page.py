"""report.html: one file that needs no network, with its figures and tables beside it."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.image import imsave

from unfading.errors import some_of
from unfading.metrics.kinds import CLASS, LABELS
from unfading.metrics.run_metrics import COSTS
from unfading.report import figures, findings
from unfading.report.analysis import Chapter, MethodRuns, Section, analyse
from unfading.report.drawing import HEAT_COLOURS, figure_style
from unfading.report.files import ReportFiles, embedded
from unfading.report.fonts import families_for
from unfading.report.hierarchy_figures import confusion_matrix, has_hierarchy, label_counts
from unfading.report.published import published_note, published_table
from unfading.report.rendering import render
from unfading.report.tables import (
    comparison_table,
    matrix_csv,
    recall_table,
    run_table,
    score_table,
)
from unfading.runtime.files import user_path
from unfading.settings.base import spell
from unfading.store.results import Source, as_results

# Larger matrices are drawn as pictures, and their numbers go to a CSV file.
MOST_NUMBERED_TASKS = 24
# With more streams than this in one experiment, its sweep figures stand for theirs.
MOST_STREAMS_WITH_FIGURES = 3
PUBLISHED_CURVES = (
    "Over the curves of Abdelsalam et al. (2021), model-read from their plots. Each of theirs is "
    "a mean over the official orders, with a ResNet trained from scratch on the full schedule."
)


def write_report(
    results: Source,
    folder: str | Path,
    baseline: str | None = None,
    rank: str | None = None,
) -> Path:
    """Write report.html, figures/ (PDF, PNG) and tables/ (CSV, Markdown, LaTeX) into `folder`."""
    results = as_results(results)
    chapters = analyse(results, baseline, rank)
    files = ReportFiles(user_path(folder))
    names = ((run.label, run.stream_label, *run.tasks) for run in results.runs)
    with figure_style(families_for("".join({name for each in names for name in each}))):
        shown = [_chapter(chapter, files) for chapter in chapters]
    sections = [section for chapter in chapters for section in chapter.sections]
    runs_file = f"tables/{files.name('runs')}.csv"
    files.write(runs_file, run_table(sections).csv().encode())
    streams = dict.fromkeys(section.first_run.stream for section in sections)
    title = results.about.get("title", some_of(streams))
    provenance = sections[0].first_run.provenance
    page = render(
        "page.html",
        title=title,
        definitions=_definitions(sections),
        chapters=shown,
        about=results.about,
        provenance=provenance,
        spell=spell,
        runs_file=runs_file,
    )
    return files.finish(page)


def _definitions(sections: list[Section]) -> list[tuple[str, str]]:
    """Of each metric that the page shows."""
    found = []
    for section in sections:
        for key in (section.headline, *findings.shown_metrics(section)):
            metric = section.metric(key)
            if metric.definition:
                found.append((metric.title, metric.definition))
    return list(dict.fromkeys(found))


def _chapter(chapter: Chapter, files: ReportFiles) -> dict[str, Any]:
    first = chapter.sections[0]
    sweeps = [
        files.figure(
            f"{chapter.title} {sweep.key} {metric}",
            figures.sweep_figure(sweep, metric, title),
            f"{title} against {sweep.key}, on {sweep.subject}. Bars span the seeds.",
        )
        for sweep in chapter.sweeps
        for metric, title in ((key, first.title_of(key)) for key in (first.headline, "bwt"))
    ]
    streams = len(chapter.sections)
    is_brief = bool(sweeps) and (
        streams > MOST_STREAMS_WITH_FIGURES or (streams > 1 and bool(chapter.title))
    )
    titles = [f"{chapter.title} {section.stream}"[-48:] for section in chapter.sections]
    if streams == 1:
        titles = [(chapter.title or chapter.sections[0].first_run.stream)[:48]]
    sections = [
        _section(*each, files, is_brief) for each in zip(chapter.sections, titles, strict=True)
    ]
    overview = (
        files.table(f"{chapter.title} overview", score_table(chapter.sections))
        if is_brief
        else None
    )
    return {"title": chapter.title, "sweeps": sweeps, "sections": sections, "overview": overview}


def _section(section: Section, title: str, files: ReportFiles, is_brief: bool) -> dict[str, Any]:
    has_stages = bool(section.ranked and section.first_run.matrix)
    scores, costs = score_table([section]).split_at(COSTS["train_seconds"].title)
    shown: dict[str, Any] = {
        "stream": section.stream,
        "findings": findings.findings(section),
        "caveats": findings.caveats(section),
        "problems": findings.problems(section),
        "scores": files.table(f"{title} scores", scores),
        "costs": files.table(f"{title} costs", costs) if costs else None,
        "comparisons": None,
        "published": None,
        "recall": None,
        "published_note": published_note(section),
        "metric": findings.headline_name(section),
        "kind": section.kind.name,
        "matrices": [_matrix(group, title, files) for group in section.ranked]
        if has_stages
        else [],
        "figures": _figures(section, title, files) if has_stages and not is_brief else [],
        "hierarchies": [
            _hierarchy(g) for g in section.ranked if "hierarchy" in g.ok[0].diagnostics
        ],
        "stream_settings": section.first_run.stream_settings,
        "method_settings": {
            g.label: g.runs[0].method_settings for g in section.groups if g.runs[0].method_settings
        },
        "seeds": section.seeds,
    }
    if section.comparisons:
        comparisons = comparison_table(section.comparisons)
        shown["comparisons"] = files.table(f"{title} comparisons", comparisons)
    if section.published or section.quoted:
        shown["published"] = files.table(f"{title} published", published_table(section))
    if section.kind is CLASS and section.ranked:
        shown["recall"] = files.table(f"{title} recall", recall_table(section.ranked))
    if has_stages and not is_brief:
        shown["matrix_file"] = files.figure(f"{title} matrices", figures.heat_maps(section), "")[
            "file"
        ]
    return shown


def _figures(section: Section, title: str, files: ReportFiles) -> list[dict[str, str]]:
    run, has_seeds = section.first_run, len(section.seeds) > 1
    band = " The band spans the seeds." if has_seeds else ""
    drawn = [("curves", figures.curves(section), f"The score on all tasks so far.{band}")]
    if published := figures.published_figure(run):
        drawn.append(("paper", figures.curves(section, published), PUBLISHED_CURVES))
    if any(run.anytime for group in section.ranked for run in group.ok):
        drawn.append(("anytime", figures.anytime(section), "The score as training goes."))
    if has_seeds:
        drawn.append(
            ("seeds", figures.seed_dots(section), "Each dot is a seed, and the bar is the mean.")
        )
    if section.kind is LABELS:
        drawn.append(
            (
                "errors",
                figures.mistakes(section),
                "Where the errors are. A row can have several kinds.",
            )
        )
    if has_hierarchy(section):
        caption = "How many labels a test row is given, against how many it has."
        drawn.append(("labels", label_counts(section), caption))
        for group in section.ranked:
            caption = (
                f"{group.name} after the last task, seed {group.ok[0].seed}. Each parent stands "
                "just before its children, and a box marks each family."
            )
            drawn.append((f"confusion {group.label}", confusion_matrix(group), caption))
    for cost, name in (("state_bytes", "memory"), ("train_seconds", "time")):
        if sum(bool(group.mean(cost)) for group in section.ranked) > 1:
            drawn.append((name, figures.against_cost(section, cost), f"Score against {name}."))
    return [files.figure(f"{title} {name}", figure, caption) for name, figure, caption in drawn]


def _matrix(group: MethodRuns, title: str, files: ReportFiles) -> dict[str, Any]:
    matrix, names = figures.mean_matrix(group), group.ok[0].tasks
    if any(run.tasks != names for run in group.ok):
        names = [str(position) for position in range(len(names))]
    name = files.name(f"{title[:24]} matrix {group.label}")
    files.write(f"tables/{name}.csv", matrix_csv(names, matrix).encode(errors="replace"))
    shown = {"name": group.name, "tasks": names, "file": name}
    if len(names) > MOST_NUMBERED_TASKS:
        picture = io.BytesIO()
        imsave(picture, matrix, vmin=0, vmax=1, cmap=HEAT_COLOURS, format="png")
        return shown | {
            "picture": embedded("png", picture),
            "range": (np.nanmin(matrix), np.nanmax(matrix)),
        }
    colours = matplotlib.colormaps[HEAT_COLOURS](matrix.clip(0, 1), bytes=True)
    cells = [
        [_cell(*each) for each in zip(*rows, strict=True)]
        for rows in zip(matrix, colours, strict=True)
    ]
    return shown | {"rows": list(zip(names, cells, strict=True))}


def _cell(score: float, colour: Sequence[int]) -> dict[str, str] | None:
    if np.isnan(score):
        return None
    digits = (
        ".2f" if score > -0.995 else ".1f" if score > -9.95 else ".0f" if score > -999 else ".0e"
    )
    return {
        "text": format(score, digits)
        .replace("0.", ".", 1 if abs(score) < 0.995 else 0)
        .replace("-", "−"),
        "exact": f"{score:.4g}",
        "style": "background:#{:02x}{:02x}{:02x};color:".format(*colour)
        + ("#000" if score > 0.48 else "#fff"),
    }


def _hierarchy(group: MethodRuns) -> dict[str, Any]:
    found = group.ok[0].diagnostics["hierarchy"]
    children: dict[str, list[str]] = {}
    for child, parent in found["parents"].items():
        children.setdefault(parent, []).append(child)
    return {"name": group.name, "seed": group.ok[0].seed, "children": children, **found}
