"""`ranpac` and `fecam` against their papers' formulas, written out plainly."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from helpers import small_classes, small_labels
from unfading import evaluate, learners, streams
from unfading.state.hashing import generator


def clusters(rows_per_class, classes=6, per_task=3, inputs=12, noise=1.0):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(classes), rows_per_class)
    x = rng.normal(size=(classes, inputs))[y] + rng.normal(0, noise, (len(y), inputs))
    return streams.from_arrays(x.astype(np.float32), y.astype(str), y // per_task)


def hidden_and_targets(learner, stream):
    lessons = [stream.lesson(stage) for stage in range(len(stream))]
    hidden = [np.maximum(each.x @ learner.projection, 0).astype(float) for each in lessons]
    outputs = stream.outputs[-1]
    targets = [np.pad(each.y, ((0, 0), (0, outputs - each.y.shape[1]))) * 1.0 for each in lessons]
    return hidden, targets


def fitted(ridge, hidden, y):
    return Ridge(ridge, fit_intercept=False, solver="svd").fit(hidden, y)


def test_ranpac_is_ridge_regression_on_all_rows():
    stream, learner = small_labels(), learners.RanPAC(features=30, ridge=300)
    evaluate(learner, stream)
    hidden, y = map(np.vstack, hidden_and_targets(learner, stream))
    expected = fitted(300 * np.mean(hidden**2), hidden, y)
    np.testing.assert_allclose(learner.weights, expected.coef_.T, atol=1e-6)


@pytest.mark.parametrize("features", [60, 200], ids=["more rows", "more features"])
def test_ranpac_chooses_its_ridge_on_a_fifth_of_each_tasks_rows(features):
    stream, learner = clusters(60, noise=2), learners.RanPAC(features=features)
    result = evaluate(learner, stream)
    hidden, targets = hidden_and_targets(learner, stream)
    expected = []
    for task, (h, y) in enumerate(zip(hidden, targets, strict=True)):
        order = generator(0, "ridge", task).permutation(len(h))
        fit, held = order[: len(h) * 4 // 5], order[len(h) * 4 // 5 :]
        errors = {
            ridge: np.mean((fitted(ridge, h[fit], y[fit]).predict(h[held]) - y[held]) ** 2)
            for ridge in 10.0 ** np.arange(-8, 9)
        }
        expected.append(min(errors, key=errors.get))
    assert result.diagnostics["ridges"] == expected
    final = fitted(expected[-1], np.vstack(hidden), np.vstack(targets))
    np.testing.assert_allclose(learner.weights, final.coef_.T, atol=1e-6)


@pytest.mark.parametrize(("rows", "per_task"), [(4, 2), (25, 1)])
def test_ranpac_takes_the_usual_ridge_where_a_task_cannot_tell(rows, per_task):
    stream = clusters(rows, per_task=per_task)
    searching, fixed = (learners.RanPAC(features=120, ridge=ridge) for ridge in ("search", 300))
    evaluate(searching, stream)
    evaluate(fixed, stream)
    np.testing.assert_array_equal(searching.weights, fixed.weights)


def test_ranpac_never_learns_few_rows_of_many_features_without_a_ridge():
    stream = clusters(12, classes=12, per_task=2, inputs=300)
    ridges = evaluate(learners.RanPAC(features=120), stream).diagnostics["ridges"]
    assert min(ridges) >= 1


def fecam_distances(x, y, **settings):
    """The second batch brings both classes back."""
    learner = learners.FeCAM(shrink=0.7, **settings)
    learner.start(small_classes().spec(), 0)
    for rows in np.split(np.arange(len(x)), [14]):
        learner.update(x[rows], np.eye(2, dtype=bool)[y[rows]])
    return -learner.scores(x)


def mahalanobis(gaps, covariance):
    deviations = np.sqrt(covariance.diagonal())
    return np.sum(gaps @ np.linalg.inv(covariance / np.outer(deviations, deviations)) * gaps, 1)


def uneven_rows(inputs, lowest):
    x = np.random.default_rng(0).uniform(lowest, 1, (40, inputs)) * np.linspace(1, 3, inputs)
    return x, np.arange(40) % 2


@pytest.mark.parametrize(
    ("inputs", "lowest", "variant"), [(4, 0, "auto"), (40, 0, "auto"), (40, -1, "resnet")]
)
def test_fecam_is_the_papers_distance_for_resnets(inputs, lowest, variant):
    x, y = uneven_rows(inputs, lowest)
    powered, expected = x if lowest else x**0.5, []
    for rows in (powered[y == 0], powered[y == 1]):
        covariance, eye, mean = np.cov(rows.T), np.eye(inputs, dtype=bool), rows.mean(axis=0)
        covariance += 0.7 * np.where(eye, covariance[eye].mean(), covariance[~eye].mean())
        gaps = powered / np.linalg.norm(powered, axis=1)[:, None] - mean / np.linalg.norm(mean)
        expected.append(mahalanobis(gaps, covariance))
    ours = fecam_distances(x, y, variant=variant)
    np.testing.assert_allclose(ours, np.transpose(expected), rtol=1e-3)


@pytest.mark.parametrize(
    ("inputs", "lowest", "variant"), [(4, -1, "auto"), (40, -0.2, "auto"), (40, 0, "vit")]
)
def test_fecam_is_the_authors_distance_for_vits(inputs, lowest, variant):
    x, y = uneven_rows(inputs, lowest)
    unit, expected = x / np.linalg.norm(x, axis=1)[:, None], []
    for rows in (unit[y == 0], unit[y == 1]):
        covariance = np.cov(rows.T)
        covariance += 0.7 * covariance.diagonal().mean() * np.eye(inputs)
        expected.append(mahalanobis(unit - rows.mean(axis=0), covariance))
    ours = fecam_distances(x, y, variant=variant)
    np.testing.assert_allclose(ours, np.transpose(expected), rtol=1e-3)
