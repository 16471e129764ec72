import numpy as np
import pytest
from pytest import approx

from helpers import small_values
from unfading import evaluate, learners, streams

BIKE_INPUTS = "hr,weekday,workingday,weathersit,temp,hum,windspeed,yr,mnth"


def friedman(x):
    return (
        10 * np.sin(np.pi * x[:, 0] * x[:, 1])
        + 20 * (x[:, 2] - 0.5) ** 2
        + 10 * x[:, 3]
        + 5 * x[:, 4]
    )


def uniform_stream(f, inputs, rows=1200, noise=0.05, change=lambda x, task: None):
    rng = np.random.default_rng(0)
    x, task = rng.random((rows, inputs)), np.arange(rows) * 3 // rows
    change(x, task)
    y = f(x)
    return streams.from_arrays(x, y + noise * y.std() * rng.normal(size=y.shape), task)


def late_inputs(x, task):
    x[task == 0, 0] = 0.5
    x[:, 1] = np.floor(3 * x[:, 1]) + task
    x[:, 2] = x[:, 2] > 0.5


def test_it_equals_one_fit_on_all_rows_although_the_bank_grew():
    def f(x):
        return np.c_[np.sin(4 * x[:, 0]) + np.cos(9 * x[:, 1]) * (2 * x[:, 2] - 1), x[:, 3]]

    stream, learner = uniform_stream(f, 4, change=late_inputs), learners.Ridge(features=500)
    assert evaluate(learner, stream).metrics["acc"] > 0.97
    blocks = learner.bank.blocks
    assert any(b.get("is_late") for b in blocks) and blocks[-1]["kind"] == "indicators"
    rows = np.concatenate([task.train for task in stream])
    features, new = learner.bank.features(stream.x[rows]), learner.bank.features(stream.x[:50])
    y = (stream.y[rows] - learner.y_centre) / learner.y_scale
    for target in range(2):
        # The same model in its other form: a Gaussian process over the rows.
        prior, noise = learner.variances[target, : features.shape[1]], learner.noise[target]
        kernel, cross = (
            features * prior @ features.T + noise * np.eye(len(y)),
            new * prior @ features.T,
        )
        mean = (
            cross @ np.linalg.solve(kernel, y[:, target]) * learner.y_scale[target]
            + learner.y_centre[target]
        )
        variance = (
            noise + (new**2) @ prior - np.sum(cross.T * np.linalg.solve(kernel, cross.T), axis=0)
        )
        np.testing.assert_allclose(learner.predict(stream.x[:50])[:, target], mean, atol=1e-5)
        deviation = learner.predict_std(stream.x[:50])[:, target]
        np.testing.assert_allclose(
            deviation, np.sqrt(variance) * learner.y_scale[target], rtol=1e-3
        )


def test_its_intervals_cover_new_rows():
    stream, learner = uniform_stream(friedman, 5, noise=0.2), learners.Ridge(features=600)
    evaluate(learner, stream)
    rows = np.concatenate([task.test for task in stream])
    errors = (stream.y[rows] - learner.predict(stream.x[rows])) / learner.predict_std(
        stream.x[rows]
    )
    assert np.mean(np.abs(errors) < 1.96) == approx(0.95, abs=0.04)


def test_the_state_does_not_grow():
    sizes = [
        evaluate(learners.Ridge(features=400), small_values(tasks=tasks, train_rows=rows)).cost[
            "state_bytes"
        ]
        for tasks, rows in ((2, 100), (8, 1000))
    ]
    assert sizes[1] == approx(sizes[0], abs=50)


def test_ten_part_with_the_defaults():
    result = evaluate(learners.Ridge(), streams.load("ten-part", 0))
    assert result.metrics["acc"] >= 0.99 and result.metrics["bwt"] >= -0.005
    assert result.cost["state_bytes"] < 40e6 and result.cost["stored_rows"] == 0


def test_bike_sharing_with_the_defaults(data):
    table = data / "tables/bike-sharing-hourly.csv"
    stream = streams.load(table, target="cnt", task="dteday:quarter", features=BIKE_INPUTS)
    assert evaluate(learners.Ridge(), stream).metrics["acc"] >= 0.85


@pytest.mark.parametrize(
    ("f", "inputs", "least"),
    [
        (friedman, 100, 0.97),
        (lambda x: np.prod(x[:, :3] - 0.5, axis=1), 6, 0.9),
        (lambda x: 1.0 * (x[:, 0] > 0.6), 6, 0.9),
        (lambda x: np.sin(20 * x[:, 0]), 1, 0.99),
    ],
)
def test_other_targets(f, inputs, least):
    assert evaluate(learners.Ridge(), uniform_stream(f, inputs)).metrics["acc"] > least


@pytest.mark.parametrize(
    "x",
    [
        np.ones((12, 3)),
        np.arange(12.0).repeat(3).reshape(12, 3),
        np.c_[10.0 ** np.arange(-6, 18, 2)],
        np.eye(12, 900),
    ],
)
@pytest.mark.parametrize("y", [np.arange(12.0), np.r_[np.zeros(6), np.arange(6.0)]])
def test_degenerate_rows_give_finite_answers(x, y):
    learner = learners.Ridge(features=200)
    evaluate(learner, streams.from_arrays(x, y, np.r_[0, [1] * 5, [2] * 6]))
    assert np.isfinite(learner.predict(x)).all() and (learner.predict_std(x) > 0).all()


def test_a_full_bank_warns_of_ignored_inputs():
    task = np.arange(180) // 3
    stream = streams.from_arrays(np.eye(60)[task], np.arange(180), task)
    assert "used up" in evaluate(learners.Ridge(features=50), stream).warnings[-1]
