"""pw-JS on each level of a hierarchy, and forecasts that stop at 0."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import unfading
from helpers import small_classes
from unfading.metrics.scoreboard import LabelScoreboard


def test_superclasses_and_subclasses_are_scored_apart():
    # animal, plant, then cat and dog under animal, oak under plant, and bus.
    board = LabelScoreboard(["0", "1"], [2, 6], [-1, -1, 0, 0, 1, -1], list("apcdob"))
    truth = np.array(
        [[1, 0, 1, 0, 0, 0], [1, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1]]
    )
    said = np.array(
        [[1, 0, 1, 1, 0, 0], [1, 1, 0, 1, 0, 1], [0, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 1]]
    )
    board.record(0, truth[:, :2] > 0, said[:, :2] > 0, np.arange(3), np.zeros(3, int))
    board.record(1, truth > 0, said > 0, np.array([0, 1, 2, 0, 1, 2, 3]), np.repeat([0, 1], [3, 4]))
    fields = board.fields()
    assert fields["metrics"]["superclass_pw_js"] == approx((1 + 1 / 4 + 1) / 3)
    assert fields["label_scores"]["curves"]["subclass_pw_js"] == [None, approx((1 / 4 + 1 + 0) / 3)]
    flat = unfading.evaluate(unfading.learners.NCM(), small_classes())
    assert "subclass_pw_js" not in flat.metrics


class Negative(unfading.Learner):
    def learn(self, lesson):
        pass

    def predict(self, x):
        return np.full((len(x), 2), -1.0)


@pytest.fixture
def sales():
    """The profit is first negative in the second task."""
    x = np.tile(np.linspace(0, 1, 100), 2)
    t = np.arange(200) // 100
    table = {"x": x, "t": t, "units": np.exp(9 * x), "profit": np.exp(9 * x) - 500 * t}
    return unfading.streams.from_table(table, target=["units", "profit"], task="t")


def least_predictions(learner, stream):
    unfading.evaluate(learner, stream, save_predictions="p.csv")
    saved = pl.read_csv("p.csv").filter(pl.col("stage") >= 0)
    least = saved.group_by("stage").agg(pl.col("^.*pred.*$").min()).sort("stage")
    return np.sign(least.drop("stage").to_numpy()).tolist()


def test_our_learners_stop_at_0_while_a_tables_target_has_never_been_negative(sales):
    line = unfading.learners.make("naive:steps=200,hidden=[],lr=0.1")
    assert least_predictions(line, sales) == [[0, 0], [0, -1]]


def test_a_users_learner_is_scored_as_it_answers(sales):
    assert least_predictions(Negative(), sales) == [[-1, -1], [-1, -1]]
