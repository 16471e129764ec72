import numpy as np
import pytest
from pytest import approx

from helpers import small_values
from unfading import evaluate, learners, streams
from unfading.learners.closed_form.ridge.evidence import Equations, Posterior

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

    stream, learner = (
        uniform_stream(f, 4, change=late_inputs),
        learners.Ridge(features=500, lean=False),
    )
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


def test_the_state_does_not_grow_with_the_rows():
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
    assert result.cost["state_bytes"] < 16e6 and result.cost["stored_rows"] == 0


def test_bike_sharing_with_the_defaults(data):
    table = data / "tables/bike-sharing-hourly.csv"
    stream = streams.load(
        table, target="cnt", task="dteday:quarter", features=BIKE_INPUTS, holdout="random"
    )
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


def test_float32_and_refinement_give_the_weights_of_float64_or_give_way():
    rng = np.random.default_rng(0)
    for likeness, suffices in ((1, True), (1e-5, False)):
        x = rng.normal(size=(900, 1)) + likeness * rng.normal(size=(900, 500))
        gram, moments, ridge = (
            x.T @ x,
            x.T @ rng.normal(size=(900, 2)),
            np.full(500, 1e-4 + likeness),
        )
        equations = Equations(np.asfortranarray(gram), moments, 1, 900, gram.astype(np.float32))
        posterior, inverse = Posterior(equations, ridge), np.linalg.inv(gram + np.diag(ridge))
        np.testing.assert_allclose(posterior.weights, inverse @ moments, rtol=1e-3, atol=1e-7)
        assert (equations.rough is not None) == suffices
        assert posterior.determined(rng).sum() == approx(np.trace(inverse @ gram), rel=0.01, abs=1)


def test_it_leans_toward_a_line_only_away_from_its_rows():
    def f(x):
        return 3 * x[:, 0] + np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1])

    stream, far = (
        uniform_stream(f, 2, noise=0.2),
        np.random.default_rng(0).uniform(1.5, 3, (200, 2)),
    )
    leaning, plain = learners.Ridge(), learners.Ridge(lean=False)
    assert evaluate(leaning, stream).curve == approx(evaluate(plain, stream).curve, abs=0.005)
    errors = [np.mean((each.predict(far)[:, 0] - f(far)) ** 2) for each in (leaning, plain)]
    assert (
        errors[0] < errors[1] / 2
        and leaning.is_far(far).all()
        and leaning.is_far(stream.x).mean() < 0.01
    )


def test_half_life_weighs_each_task_as_it_says():
    y, task = np.repeat([0.0, 0.0, 7.0], 4000), np.arange(12000) // 4000
    learner = learners.Ridge(half_life=1, features=50)
    evaluate(learner, streams.from_arrays(np.ones(12000), y, task))
    assert learner.predict(np.ones((1, 1))) == approx(7 / (1 + 1 / 2 + 1 / 4), abs=0.01)


def test_classes_get_calibrated_probabilities_and_a_rare_one_can_be_weighted():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (9000, 2))
    chance = 0.3 * np.exp(-4 * (x**2).sum(axis=1))
    y = np.where(rng.random(9000) < chance, "rare", "usual")
    stream = streams.from_arrays(x, y, np.arange(9000) // 3000)
    plain, weighted = (
        learners.Ridge(features=300),
        learners.Ridge(features=300, class_weights="balanced"),
    )
    result = evaluate(plain, stream)
    assert np.mean((plain.predict_proba(x)[:, 0] - chance) ** 2) < chance.var() / 2
    assert (
        result.label_scores["class_recall"]["rare"] == 0 and "class_weights" in result.warnings[0]
    )
    assert min(evaluate(weighted, stream).label_scores["class_recall"].values()) > 0.6


@pytest.mark.parametrize(
    ("table", "target", "task", "least"),
    [("gas-turbine", "NOX", "year", 0.2), ("electricity", "class", "block", 0.735)],
)
def test_the_next_period_on_drifting_data(data, table, target, task, least):
    stream = streams.load(data / f"tables/{table}.csv", target=target, task=task)
    assert evaluate(learners.Ridge(), stream).metrics["next"] >= least


def test_it_leans_less_once_new_tasks_have_shown_that_the_line_is_worse():
    rng, task = np.random.default_rng(0), np.arange(1200) // 300
    x = np.c_[rng.normal(5 * task + 5, 2), rng.uniform(3, 8, 1200)]
    y = 25 * np.sin(x[:, 0] / 4) - 6 * x[:, 1] + rng.normal(0, 3, 1200)
    stream, learner = streams.from_arrays(x, y, task), learners.Ridge(features=400)
    plain = evaluate(learners.Ridge(features=400, lean=False), stream).metrics["acc"]
    assert evaluate(learner, stream).metrics["acc"] == approx(plain, abs=0.003)
    assert learner.trials[-1, 0] < 0.5 * learner.trials[0, 0]
