"""What all figures share: colours, legends and axes."""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from unfading.data.text import printable

# Okabe and Ito's colours, with markers and dashes so that none has to carry the meaning alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS, DASHES = "osD^vP*X<>ph", ("-", "--", "-.")
HEAT_COLOURS = "cividis"
STYLE: Any = {  # the report's. The public figure functions take the user's own instead.
    "axes.prop_cycle": cycler(color=COLOURS),
    "figure.figsize": (5.6, 4),
    "image.cmap": HEAT_COLOURS,
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "unfading",
    "pdf.fonttype": 42,
}


_named: ContextVar[dict[str, int]] = ContextVar("the number of each name's style")


@contextmanager
def figure_style(fonts: list[str]) -> Iterator[None]:
    """Within it, a name keeps its colour and marker from figure to figure."""
    style: Any = STYLE | {"font.family": [*fonts, "sans-serif"]}
    _named.set({})
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # fonts.py has said so
        yield


@contextmanager
def users_style() -> Iterator[None]:
    """Only this is ours: a dollar sign in a name stays text."""
    _named.set({})
    with matplotlib.rc_context({"text.parse_math": False}):
        yield


def legend_label(text: str, width: int = 30) -> str:
    spaced = printable(text).replace(",", ", ").replace(" †", "†")
    lines = textwrap.wrap(spaced, width, max_lines=3, placeholder="…")
    return " " + "\n".join(lines)  # a legend hides labels that start with an underscore


def style_of(name: str, joined: bool = True) -> dict[str, Any]:
    number = _named.get().setdefault(name, len(_named.get()))
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", ["black"])
    colour, turn = colours[number % len(colours)], number // len(colours)
    return {
        "color": colour,
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[turn % 3] if joined else "none",
    }


def canvas(height: float, legend_entries: int = 0) -> tuple[Figure, Axes]:
    width = matplotlib.rcParams["figure.figsize"][0]
    height += 0.24 * math.ceil(legend_entries / 2)
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def add_legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)


def score_axis(axes: Axes, which: str, title: str) -> None:
    """R² has no floor, so a long lower tail is compressed."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    if low < -3:
        getattr(axes, f"set_{which}scale")("symlog", linthresh=1, linscale=1.5)
        getattr(axes, f"set_{which}lim")(1.3 * low, max(1.1, high))
        title += "\n(logarithmic below −1)"
        if low > -100:
            axis.set_major_locator(FixedLocator([-100, -10, -3, -1, 0, 0.5, 1]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("-", "−")))
    axis.set_label_text(title)
    axis.grid(alpha=0.25)


def task_axis(axes: Axes, names: Sequence[str]) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda i, _: _task_name(names, i)))
    if max(map(len, names)) > 4:
        axes.tick_params(axis="x", labelrotation=40)


def _task_name(names: Sequence[str], position: float) -> str:
    return (
        printable(names[int(position)])[:14]
        if 0 <= position < len(names) and position % 1 == 0
        else ""
    )


def named_rows(names: Iterable[str]) -> tuple[Figure, Axes]:
    labels = [legend_label(name, 24) for name in names]
    lines = max(label.count("\n") + 1 for label in labels)
    figure, axes = canvas(0.9 + (0.18 + 0.14 * lines) * len(labels))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure, axes
