"""`boosting` against scikit-learn's own, and `next`."""

import numpy as np
import pytest
from pytest import approx
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from helpers import small_classes, small_values
from unfading import evaluate, learners, streams
from unfading.metrics.score_matrix import next_score


@pytest.fixture(autouse=True)
def _one_thread():
    """On a busy machine, OpenMP's waiting threads make these small fits take minutes."""
    with threadpool_limits(1):
        yield


def periods(classes):
    x = np.random.default_rng(0).normal(size=(900, 3))
    y = np.digitize(x[:, 0] + x[:, 1] * x[:, 2], np.linspace(-1, 1, classes + 1)[1:-1])
    return streams.from_arrays(x, y, np.arange(900) // 300, kind="classification")


@pytest.mark.parametrize("window", [None, 2])
def test_on_numbers_it_is_scikit_learns_refitted(window):
    stream = small_values(f=lambda x: np.sin(x[:, :2]))
    result = evaluate(learner := learners.Boosting(window=window, trees=15), stream)
    rows = np.concatenate([task.train for task in stream][-(window or 0) :])
    for ours, target in zip(learner.predict(stream.x).T, stream.y.T, strict=True):
        theirs = HistGradientBoostingRegressor(max_iter=15).fit(stream.x[rows], target[rows])
        assert ours == approx(theirs.predict(stream.x))
    assert (result.cost["stored_rows"], result.upper_bound) == (len(rows), not window)


@pytest.mark.parametrize("classes", [2, 4])
def test_on_classes_it_has_scikit_learns_probabilities_and_next_is_the_following_task(classes):
    stream, learner, scores = periods(classes), learners.Boosting(window=1, trees=15), []
    result = evaluate(learner, stream)
    for task, following in zip(stream, [*stream.tasks[1:], None], strict=True):
        theirs = HistGradientBoostingClassifier(max_iter=15).fit(
            stream.x[task.train], stream.y[task.train]
        )
        scores += (
            [theirs.score(stream.x[following.test], stream.y[following.test])] if following else []
        )
    assert learner.predict_proba(stream.x) == approx(theirs.predict_proba(stream.x))
    assert result.metrics["next"] == approx(np.mean(scores)) and result.matrix[0][1] is None
    assert result.label_scores["next"][1:] == approx(scores)


def test_a_window_forgets_the_classes_that_left_it():
    result = evaluate(learners.Boosting(window=1, trees=5), small_classes())
    assert result.matrix[-1][:2] == [0, 0] and "next" not in result.metrics


def test_next_by_hand_and_without_the_classes_that_are_still_to_come():
    assert next_score(np.array([[9, 0.2, 9], [9, 9, 0.6], [9, 9, 9]])) == approx(0.4)
    x, y, task = np.eye(3)[[0, 1, 0, 1, 2, 1]], list("ababca"), [0, 0, 1, 1, 1, 1]
    result = evaluate(learners.NCM(), streams.from_arrays(x, y, task, test=(x, y, task)))
    assert result.metrics["next"] == approx(2 / 3) and "`next` leaves out" in result.warnings[-1]
