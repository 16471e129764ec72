"""Two figures that show whether a method loses parents, or predicts too many labels."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from unfading.data.text import printable
from unfading.report.analysis import MethodRuns, Section
from unfading.report.drawing import COLOURS, add_legend, canvas, legend_label, style_of, task_axis

# With more classes only the largest families are named, and with more still the picture is coarser.
MOST_NAMES, MOST_PIXELS = 40, 300


def has_hierarchy(section: Section) -> bool:
    runs = [run for group in section.ranked for run in group.ok]
    return bool(runs) and all("confusion" in run.label_scores for run in runs)


def label_counts(section: Section) -> Figure:
    """The mean number of labels that a test row is given after each task, and its true number."""
    figure, axes = canvas(3.1, len(section.ranked) + 1)
    for group in section.ranked:
        counts = group.stacked(lambda run: run.label_scores["curves"]["predicted_labels"])
        axes.plot(
            counts.mean(axis=0),
            label=legend_label(group.name),
            markersize=4,
            **style_of(group.name),
        )
    true = section.ranked[0].stacked(lambda run: run.label_scores["curves"]["true_labels"])
    axes.plot(true.mean(axis=0), color="0.4", linewidth=3, alpha=0.6, zorder=1, label="true labels")
    axes.set_ylim(bottom=0)
    axes.set(xlabel="after task", ylabel="labels for each test row")
    axes.grid(axis="y", alpha=0.25)
    task_axis(axes, section.first_run.tasks)
    add_legend(figure, axes)
    return figure


def confusion_matrix(group: MethodRuns) -> Figure:
    """Of the method's first seed, after the last task."""
    found = group.ok[0].label_scores["confusion"]
    names, count = found["classes"], len(found["classes"])
    # A pixel that covers several classes shows their largest share, so that no cell vanishes.
    step = -(-count // MOST_PIXELS)
    shares = np.zeros((-(-count // step),) * 2)
    if found["cells"]:
        rows, columns, values = np.array(found["cells"]).T
        np.maximum.at(shares, (rows.astype(int) // step, columns.astype(int) // step), values)

    figure = Figure(figsize=(6.6, 5.9), layout="constrained")
    axes = figure.subplots()
    edge = len(shares) * step - 0.5
    image = axes.imshow(
        shares, "Blues", vmin=0, vmax=1, interpolation="none", extent=(-0.5, edge, edge, -0.5)
    )
    families = _families(found["depths"])
    for start, size in families:
        corner = start - 0.5, start - 0.5
        axes.add_patch(Rectangle(corner, size, size, fill=False, color=COLOURS[1], linewidth=0.5))
    ticks = list(range(count)) if count <= MOST_NAMES else _spread_out(families, count)
    labels = [printable(names[tick])[:24] for tick in ticks]
    axes.set_yticks(ticks, labels, fontsize="x-small")
    axes.set_xticks(ticks, labels, fontsize="x-small", rotation=90)
    axes.set(xlabel="predicted class", ylabel="true class", title=legend_label(group.name, 50))
    figure.colorbar(image, label="share of the true class's test rows", shrink=0.7)
    return figure


def _families(depths: list[int]) -> list[tuple[int, int]]:
    """The position and the size of each root that has children."""
    roots = [position for position, depth in enumerate(depths) if depth == 0]
    sizes = np.diff([*roots, len(depths)]).tolist()
    return [(root, size) for root, size in zip(roots, sizes, strict=True) if size > 1]


def _spread_out(families: list[tuple[int, int]], count: int) -> list[int]:
    """The largest families' parents, as far as their names do not overlap."""
    ticks: list[int] = []
    for start, _ in sorted(families, key=lambda family: -family[1]):
        if all(abs(start - tick) >= count / MOST_NAMES for tick in ticks):
            ticks.append(start)
    return sorted(ticks)
