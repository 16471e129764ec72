"""The report's figures, each as a function that returns a Matplotlib Figure in your own style.

`results` is what `run` returned, a list of results, or a results folder. If they hold several
streams, `stream` names one. `rank` is the metric that is drawn, where there is a choice.
"""

from typing import TYPE_CHECKING, Literal

from matplotlib.figure import Figure

from unfading.errors import InputError, some_of, unknown_name
from unfading.metrics.kinds import LABELS
from unfading.report import figures, hierarchy_figures
from unfading.report.analysis import Chapter, Section, analyse, in_one_chapter
from unfading.report.changes import drawn_changes
from unfading.report.drawing import users_style
from unfading.store.results import Source, as_results
from unfading.streams.registry import BENCHMARKS

if TYPE_CHECKING:
    from unfading.scoring.verdicts import Comparison

__all__ = [
    "against_cost", "anytime", "changes", "confusion", "curves", "label_counts", "matrices",
    "mistakes", "published_curves", "seeds", "sweep",
]  # fmt: skip


@users_style()
def curves(results: Source, stream: str | None = None, published: bool = False) -> Figure:
    """Each method's score on the tasks so far, after each task.

    With `published`, the curves lie over those of the IIRC paper for the same stream.
    """
    section = _section(results, stream)
    theirs = figures.published_figure(section.first_run) if published else ""
    if published and not theirs:
        drawn = [name for name, each in BENCHMARKS.items() if each.published_curves]
        raise InputError(f"{section.stream} has no published curves. These have: {some_of(drawn)}.")
    return figures.curves(section, theirs)


@users_style()
def matrices(results: Source, stream: str | None = None) -> Figure:
    """Each method's score on each task, after each task."""
    return figures.heat_maps(_section(results, stream))


@users_style()
def seeds(results: Source, stream: str | None = None, rank: str | None = None) -> Figure:
    """A dot for each seed, and a bar for each method's mean."""
    return figures.seed_dots(_section(results, stream, rank))


@users_style()
def anytime(results: Source, stream: str | None = None) -> Figure:
    """The score during training."""
    section = _section(results, stream)
    if not any(group.ok[0].anytime for group in section.ranked):
        raise InputError("These runs were not scored during training. Add --score-every.")
    return figures.anytime(section)


@users_style()
def against_cost(
    results: Source,
    cost: Literal["state_bytes", "train_seconds"] = "state_bytes",
    stream: str | None = None,
    rank: str | None = None,
) -> Figure:
    """Each method's score against its memory or its time."""
    if cost not in ("state_bytes", "train_seconds"):
        raise unknown_name("cost", cost, ["state_bytes", "train_seconds"])
    section = _section(results, stream, rank)
    if not any(group.mean(cost) for group in section.ranked):
        raise InputError(f"These runs have no {cost}.")
    return figures.against_cost(section, cost)


@users_style()
def mistakes(results: Source, stream: str | None = None) -> Figure:
    """On sets of labels, the share of test rows with each kind of error."""
    section = _section(results, stream)
    if section.kind is not LABELS:
        raise InputError(f"This figure is for sets of labels, not {section.kind.noun}.")
    return figures.mistakes(section)


@users_style()
def label_counts(results: Source, stream: str | None = None) -> Figure:
    """How many labels each method gives a test row, against how many it has."""
    return hierarchy_figures.label_counts(_with_hierarchy(results, stream))


@users_style()
def confusion(results: Source, method: str | None = None, stream: str | None = None) -> Figure:
    """One method's confusion matrix after the last task. The default is the best method."""
    groups = {group.label: group for group in _with_hierarchy(results, stream).ranked}
    if method is not None and method not in groups:
        raise unknown_name("method", method, groups)
    return hierarchy_figures.confusion_matrix(groups[method if method else next(iter(groups))])


@users_style()
def sweep(results: Source, setting: str, rank: str | None = None) -> Figure:
    """The score against a setting that a study swept."""
    found = [(chapter, each) for chapter in _chapters(results, rank) for each in chapter.sweeps]
    for chapter, each in found:
        if each.key == setting:
            first = chapter.sections[0]
            return figures.sweep_figure(each, first.headline, first.title_of(first.headline))
    raise unknown_name("swept setting", setting, [each.key for _, each in found])


@users_style()
def published_curves(stream: str = "iirc-cifar") -> Figure:
    """The IIRC paper's curves, model-read from its plots."""
    drawn = {name: each for name, each in BENCHMARKS.items() if each.published_curves}
    if stream not in drawn:
        raise unknown_name("stream with published curves", stream, drawn)
    return figures.paper_curves(drawn[stream].published_curves)


@users_style()
def changes(comparison: "Comparison") -> Figure:
    """What `compare` found: all rows, and the groups that fell most."""
    return figures.changes(drawn_changes(comparison), comparison.title)


def _chapters(results: Source, rank: str | None) -> list[Chapter]:
    return analyse(as_results(results), rank=rank)


def _section(results: Source, stream: str | None, rank: str | None = None) -> Section:
    (chapter,) = _chapters(in_one_chapter(as_results(results)), rank)
    sections = {section.stream: section for section in chapter.sections if section.ranked}
    if not sections:
        raise InputError("These results have no finished run to draw.")
    if stream is None and len(sections) > 1:
        raise InputError(f"These results have several streams. Give one: {some_of(sections, 12)}.")
    if stream is not None and stream not in sections:
        raise unknown_name("stream", stream, sections)
    return sections[stream if stream else next(iter(sections))]


def _with_hierarchy(results: Source, stream: str | None) -> Section:
    section = _section(results, stream)
    if not hierarchy_figures.has_hierarchy(section):
        raise InputError("This figure needs a stream with a hierarchy, run with 0.3.0 or later.")
    return section
