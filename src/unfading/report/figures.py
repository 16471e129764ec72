"""The report's figures, drawn without pyplot, so no display or global state is involved."""

import csv
import math
from importlib import resources
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from unfading.contract import Array
from unfading.data.text import printable
from unfading.metrics.kinds import NUMBERS
from unfading.metrics.mistakes import MISTAKES
from unfading.report.analysis import MethodRuns, Section, Sweep
from unfading.report.drawing import (
    COLOURS,
    add_legend,
    canvas,
    legend_label,
    named_rows,
    score_axis,
    style_of,
    task_axis,
)
from unfading.report.findings import headline_name, size
from unfading.result import Result
from unfading.streams.registry import BENCHMARKS


def curves(section: Section, published: str = "") -> Figure:
    """With the name of one of the IIRC paper's figures, they lie over its curves."""
    theirs = published_points(published) if published else {}
    figure, axes = canvas(3.1, len(section.ranked) + len(theirs))
    for group in section.ranked:
        runs = group.stacked(lambda run: run.curve)
        mean, steps, style = runs.mean(axis=0), np.arange(runs.shape[1]), style_of(group.name)
        every = 1 if np.isnan(mean).any() else max(len(mean) // 20, 1)
        axes.plot(
            steps, mean, label=legend_label(group.name), markersize=4, markevery=every, **style
        )
        if len(runs) > 1:
            axes.fill_between(
                steps, runs.min(axis=0), runs.max(axis=0), color=style["color"], alpha=0.12, lw=0
            )
    for method, points in theirs.items():
        name = _published_name(method)
        faint = style_of(name)
        faint.update(linestyle=":", lw=1, markersize=3, fillstyle="none")
        axes.plot(
            list(points), list(points.values()), label=f" {name}, published", zorder=1, **faint
        )
    axes.set_xlabel("after task")
    tasks, last = section.first_run.tasks, max((max(each) for each in theirs.values()), default=0)
    task_axis(axes, [*tasks, *map(str, range(len(tasks), last + 1))])
    score_axis(axes, "y", f"{section.kind.title} on the tasks so far")
    add_legend(figure, axes)
    return figure


def anytime(section: Section) -> Figure:
    scored = [group for group in section.ranked if group.ok[0].anytime]
    figure, axes = canvas(3.1, len(scored))
    for group in scored:
        steps, scores = group.stacked(lambda run: run.anytime).mean(axis=0).T
        style: dict[str, Any] = style_of(group.name) | {
            "markersize": 4,
            "markevery": max(len(steps) // 20, 1),
        }
        axes.plot(steps, scores, label=legend_label(group.name), **style)
    axes.set_xlabel("step")
    score_axis(axes, "y", f"{section.kind.title} on the tasks so far")
    add_legend(figure, axes)
    return figure


def seed_dots(section: Section) -> Figure:
    figure, axes = named_rows(group.name for group in section.ranked)
    for number, group in enumerate(section.ranked):
        scores = group.values(section.headline)
        offsets = np.linspace(-0.22, 0.22, len(scores)) if len(scores) > 1 else np.zeros(1)
        axes.plot(scores, number + offsets, alpha=0.65, markersize=4, **style_of(group.name, False))
        axes.plot(scores.mean(), number, "|", color="black", markersize=17)
    score_axis(axes, "x", headline_name(section))
    return figure


def against_cost(section: Section, cost: str) -> Figure:
    figure, axes = canvas(2.8, len(section.ranked))
    for group in section.ranked:
        if spent := group.mean(cost):
            style = style_of(group.name, joined=False)
            axes.plot(
                [spent],
                [group.mean(section.headline) or 0],
                label=legend_label(group.name),
                markersize=7,
                **style,
            )
    low, high = axes.xaxis.get_data_interval()
    axes.set_xscale("log")
    axes.set_xlim(10 ** math.floor(math.log10(low / 1.1)), 10 ** math.ceil(math.log10(high * 1.1)))
    is_size = cost == "state_bytes"
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: size(x).replace(".0", "") if is_size else f"{x:g}")
    )
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("state, stored rows included" if is_size else "seconds of training")
    score_axis(axes, "y", headline_name(section))
    add_legend(figure, axes)
    return figure


def mean_matrix(group: MethodRuns) -> Array:
    return np.asarray(group.stacked(lambda run: run.matrix).mean(axis=0))


def heat_maps(section: Section) -> Figure:
    groups, names = section.ranked, section.first_run.tasks
    across = min(len(groups), 3)
    down = math.ceil(len(groups) / across)
    figure = Figure(figsize=(2.6 * across + 1, 2.7 * down + 0.3), layout="constrained")
    for number, group in enumerate(groups):
        axes = figure.add_subplot(down, across, number + 1)
        image = axes.imshow(mean_matrix(group), vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(legend_label(group.name), fontsize="medium")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supxlabel(f"task scored, of {len(names)}", fontsize="medium")
    figure.supylabel("after task", fontsize="medium")
    title = section.kind.title
    if section.kind is NUMBERS:
        title += ", with colours clamped at 0"
    figure.colorbar(image, ax=figure.axes, label=title, shrink=min(0.9, 1.6 / down))
    return figure


def mistakes(section: Section) -> Figure:
    figure, axes = named_rows(group.name for group in section.ranked)
    ends = [[run.label_scores["curves"] for run in group.ok] for group in section.ranked]
    shares = np.array(
        [[np.mean([c[kind][-1] for c in runs]) for kind in MISTAKES] for runs in ends]
    )
    axes.imshow(shares, "Greys", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.55 else "black"
        axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(MISTAKES)), [kind.replace("_", "\n") for kind in MISTAKES])
    axes.set_xlabel("share of test rows after the last task")
    return figure


def published_figure(run: Result) -> str:
    """The name of the paper's figure for the run's stream, if there is one."""
    return BENCHMARKS[run.stream].published_curves if run.stream in BENCHMARKS else ""


def _published_name(method: str) -> str:
    return f"{method} †" if "joint" in method else method


def published_points(published: str) -> dict[str, dict[int, float]]:
    """For each method in one of the IIRC paper's figures, its score after each task."""
    text = (resources.files("unfading.report") / "iirc-published.csv").read_text(encoding="utf-8")
    lines: dict[str, dict[int, float]] = {}
    for row in csv.DictReader(text.splitlines()):
        if row["figure"] == published:
            lines.setdefault(row["method"], {})[int(row["task"])] = float(row["value"])
    return lines


def paper_curves(published: str) -> Figure:
    lines = published_points(published)
    figure, axes = canvas(3.1, len(lines))
    for method, points in lines.items():
        name = _published_name(method)
        axes.plot(
            list(points),
            list(points.values()),
            label=name,
            markersize=4,
            **style_of(name),
        )
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set_xlabel("after task")
    score_axis(axes, "y", "published pw-JS")
    add_legend(figure, axes)
    return figure


def sweep_figure(sweep: Sweep, metric: str, title: str) -> Figure:
    figure, axes = canvas(2.8, len(sweep.lines))
    values = [value for line in sweep.lines.values() for value, _ in line]
    is_numeric = all(
        isinstance(value, int | float) and not isinstance(value, bool) for value in values
    )
    names = list(dict.fromkeys(map(str, values)))
    for number, (name, line) in enumerate(sweep.lines.items()):
        scored = [(v if is_numeric else names.index(str(v)), g.values(metric)) for v, g in line]
        points = sorted(
            (x, s.mean(), s.mean() - s.min(), s.max() - s.mean()) for x, s in scored if len(s)
        )
        x, mean, below, above = np.array(points).reshape(-1, 4).T
        style = style_of(name, joined=is_numeric)
        x = x if is_numeric else x + 0.06 * (number - (len(sweep.lines) - 1) / 2)
        axes.errorbar(
            x,
            mean,
            np.abs([below, above]),
            label=legend_label(name),
            capsize=2,
            elinewidth=0.7,
            **style,
        )
    if is_numeric and min(values) > 0 and max(values) / min(values) > 15:
        axes.set_xscale("log")
        axes.minorticks_off()
    ticks = sorted(set(values))[:: len(names) // 9 + 1] if is_numeric else range(len(names))
    axes.set_xticks(
        ticks,
        [f"{tick:g}" for tick in ticks] if is_numeric else [legend_label(n, 14) for n in names],
    )
    axes.set_xlabel(printable(sweep.key))
    score_axis(axes, "y", title)
    add_legend(figure, axes)
    return figure


def changes(by_name: dict[str, dict[str, Any]], score: str) -> Figure:
    figure, axes = named_rows(by_name)
    for row, each in enumerate(by_name.values()):
        label, colour, marker = "not significantly worse", "0.35", "o"
        if each["worse"]:
            label, colour, marker = "worse", COLOURS[1], "v"
        is_new = label not in axes.get_legend_handles_labels()[1]
        if each["interval"]:
            axes.plot(each["interval"], [row, row], color=colour)
        axes.plot(each["change"], row, marker, color=colour, label=label if is_new else None)
    axes.axvline(0, color="black", lw=0.8)
    score_axis(axes, "x", f"change in {score}")
    add_legend(figure, axes)
    return figure
