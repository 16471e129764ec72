"""`unfading.figures`, and the tables that a paper needs."""

import io
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx

import unfading
from helpers import small_classes, small_labels, small_values
from unfading import InputError, evaluate, figures, learners, streams
from unfading.metrics.mistakes import confusion


@pytest.fixture(scope="module")
def runs():
    made = [learners.Naive(epochs=1), *(learners.Unmix(features=count) for count in (0, 20))]
    return [evaluate(learner, small_labels(), score_every=2) for learner in made]


def test_each_figure_is_returned_and_can_be_saved(runs):
    table = {"gold": ["a", "b"] * 9, "pred": ["a"] * 18}
    arguments = {"sweep": (runs, "features"), "published_curves": ()}
    arguments["changes"] = (unfading.compare(table, table),)
    for name in figures.__all__:
        figure = getattr(figures, name)(*arguments.get(name, (runs,)))
        assert isinstance(figure, Figure) and figure.axes[0].has_data(), name
        figure.savefig(io.BytesIO(), format="pdf")


def test_a_figure_takes_the_users_style_and_keeps_names_as_text(runs):
    style = {"font.size": 17, "axes.prop_cycle": matplotlib.cycler(color=["teal"])}
    with matplotlib.rc_context(style | {"figure.figsize": (3.3, 2)}):
        figure = figures.curves([replace(runs[0], label=r"$\nope{$")])
    (line,) = figure.axes[0].lines
    assert (line.get_color(), figure.get_figwidth()) == ("teal", 3.3)
    assert figure.axes[0].xaxis.label.get_fontsize() == 17
    assert line.get_ydata() == approx(runs[0].curve)
    figure.savefig(io.BytesIO())


def test_any_run_on_an_iirc_stream_is_drawn_over_the_published_curves(runs):
    ours = replace(runs[0], stream="iirc-cifar", pretrained=True)
    lines = {
        line.get_label().strip(): line
        for line in figures.curves(ours, published=True).axes[0].lines
    }
    assert lines[ours.label].get_ydata() == approx(ours.curve) and len(lines) == 10
    assert lines["ER, published"].get_ydata()[[10, 21]] == approx([0.167, 0.133])
    with pytest.raises(InputError, match="no published curves"):
        figures.curves(runs, published=True)


def test_a_figure_that_does_not_apply_says_why(runs):
    numbers = evaluate(learners.Ridge(features=50), small_values())
    with pytest.raises(InputError, match="hierarchy"):
        figures.confusion(numbers)
    with pytest.raises(InputError, match="several streams"):
        figures.curves([numbers, *runs])


def test_the_confusion_matrix_puts_each_parent_before_its_children():
    truth = np.array([[1, 0, 1], [1, 0, 1], [1, 0, 0], [0, 1, 0]], dtype=bool)
    predicted = np.array([[0, 0, 1], [1, 0, 1], [1, 0, 0], [0, 1, 0]], dtype=bool)
    found = confusion(truth, predicted, np.array([-1, -1, 0]), ["bear", "bus", "polar"])
    assert (found["classes"], found["depths"]) == (["bear", "polar", "bus"], [0, 1, 0])
    assert found["cells"] == [[0, 0, 0.667], [0, 1, 0.667], [1, 0, 0.5], [1, 1, 1], [2, 2, 1]]


def test_a_table_quotes_other_papers_and_keeps_mathematics_only_on_request(cli):
    Path("study.toml").write_text("""
        seeds = [0]
        streams = [{ name = "ten-part", set = { tasks = 2 } }]
        methods = ["naive:steps=1"]
        quoted = [{ label = "Theirs", source = "A paper", figures = { acc = [0.5, 0.1] } }]
    """)
    assert (
        cli(
            "study study.toml --jobs 1 --no-report --out r -m", ["ridge:features=50,label=$k^2$"]
        ).status
        == 0
    )
    plain, with_math = cli("table r").out, cli("table r --math").out
    assert r"Theirs $\ddagger$ & 0.500 $\pm$ 0.100" in plain and "quoted from A paper" in plain
    assert r"\$k\textasciicircum{}2\$" in plain and "$k^2$" in with_math


def test_fwt_is_reported_where_all_tasks_share_their_classes():
    y = np.arange(200) % 2
    stream = streams.from_arrays(y + np.arange(200) / 999, y.astype(str), np.arange(200) // 100)
    assert evaluate(learners.Unmix(), stream).metrics["fwt"] == approx(0.5)
    assert evaluate(learners.NCM(), small_classes()).metrics["fwt"] is None
