"""The metrics of `--metric`, against scikit-learn's."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics as theirs

import unfading
from helpers import small_classes, small_values
from unfading import InputError, evaluate, learners
from unfading.metrics.built_in import built_in
from unfading.metrics.metric import Answers
from unfading.metrics.users_function import typed_classes

RNG = np.random.default_rng(0)
TRUTH = RNG.lognormal(size=300)
FORECAST = TRUTH * RNG.lognormal(0, 0.3, 300)
NAMES = np.array(["a", "b", "c"])
CLASSES = RNG.choice(3, 300, p=[0.7, 0.2, 0.1])
WEIGHTS = RNG.integers(1, 5, (300, 3)) + 2 * np.eye(3)[CLASSES]  # whole, so that some tie
CHANCES = WEIGHTS / WEIGHTS.sum(axis=1, keepdims=True)
GUESSES = CHANCES.argmax(axis=1)
ON_NUMBERS = {
    "r2": theirs.r2_score(TRUTH, FORECAST),
    "mae": theirs.mean_absolute_error(TRUTH, FORECAST),
    "rmse": theirs.root_mean_squared_error(TRUTH, FORECAST),
    "wape": theirs.mean_absolute_percentage_error(TRUTH, FORECAST, sample_weight=TRUTH),
}
ON_CLASSES = {
    "accuracy": theirs.accuracy_score(CLASSES, GUESSES),
    "pw_js": theirs.accuracy_score(CLASSES, GUESSES),
    "balanced_accuracy": theirs.balanced_accuracy_score(CLASSES, GUESSES),
    "macro_f1": theirs.f1_score(CLASSES, GUESSES, average="macro"),
    "recall:c": theirs.recall_score(CLASSES == 2, GUESSES == 2),
    "auc": theirs.roc_auc_score(CLASSES, CHANCES, multi_class="ovr"),
    "precision": theirs.precision_score(CLASSES, GUESSES, average="macro"),
    "precision:c": theirs.precision_score(CLASSES == 2, GUESSES == 2),
    "average_precision": theirs.average_precision_score(np.eye(3)[CLASSES], CHANCES),
    "average_precision:b": theirs.average_precision_score(CLASSES == 1, CHANCES[:, 1]),
    "log_loss": theirs.log_loss(CLASSES, CHANCES),
}


@pytest.mark.parametrize("name", ON_NUMBERS | ON_CLASSES)
def test_score_and_compare_give_scikit_learns_value(name):
    table = {"y_true": TRUTH, "y_pred": FORECAST}
    if name in ON_CLASSES:
        table = {"y_true": NAMES[CLASSES], "y_pred": NAMES[GUESSES]}
        table |= {f"probability_{each}": p for each, p in zip(NAMES, CHANCES.T, strict=True)}
    expected = approx((ON_NUMBERS | ON_CLASSES)[name])
    assert unfading.score_predictions(table, metric=name)["metrics"][name] == expected
    assert unfading.compare(table, table, metric=name).overall["old"] == expected


@pytest.mark.parametrize("name", ["auc", "macro_f1", "precision", "average_precision"])
def test_the_interval_of_a_metric_that_is_no_mean_matches_a_paired_bootstrap(name):
    spoilt = np.where(np.arange(300)[:, None] % 4 == 0, np.roll(CHANCES, 1, axis=1), CHANCES)
    tables, answers, eye = [], [], np.eye(3, dtype=bool)
    for chances in (CHANCES, spoilt):
        columns = {f"probability_{each}": p for each, p in zip(NAMES, chances.T, strict=True)}
        tables.append({"gold": NAMES[CLASSES], "pred": NAMES[chances.argmax(axis=1)]} | columns)
        answers.append(Answers(eye[CLASSES], eye[chances.argmax(axis=1)], scores=chances))
    metric, resamples = built_in(name), np.random.default_rng(1).integers(300, size=(1000, 300))
    falls = [metric(answers[1][rows]) - metric(answers[0][rows]) for rows in resamples]
    interval = unfading.compare(*tables, metric=name).overall["interval"]
    assert interval == approx(np.quantile(falls, [0.025, 0.975]), abs=0.012)


def test_a_users_function_gets_its_direction_and_an_interval_that_matches_ours():
    old, new = ({"y_true": TRUTH, "y_pred": each} for each in (FORECAST, FORECAST * 0.6))
    own = unfading.compare(old, new, metric=theirs.mean_absolute_error, max_drop=0.05)
    ours = unfading.compare(old, new, metric="mae", max_drop=0.05)
    assert own.refused and ours.refused
    assert own.overall["interval"] == approx(ours.overall["interval"], rel=0.25)
    assert not unfading.compare(new, old, metric=theirs.mean_absolute_error, max_drop=0).refused


FLAGS, RISK = CLASSES == 2, CHANCES[:, 2]


def kappa(truth, predictions):
    return theirs.cohen_kappa_score(truth, predictions, weights="quadratic")


def auc_of_each(y_true, y_score):
    return theirs.roc_auc_score(y_true, y_score, multi_class="ovr")


@pytest.mark.parametrize("names", [(0, 1), (False, True), (-1, 1)], ids=str)
@pytest.mark.parametrize(
    ("metric", "function", "takes_scores"),
    [
        ("precision", theirs.precision_score, False),
        ("average_precision", theirs.average_precision_score, True),
        (None, theirs.f1_score, False),
        (None, theirs.roc_auc_score, True),
        (None, theirs.brier_score_loss, True),
    ],
)
def test_two_classes_are_scored_as_in_the_users_own_loop(names, metric, function, takes_scores):
    truth, said = (np.array(names)[each.astype(int)] for each in (FLAGS, RISK > 0.35))
    table = {"gold": truth, "pred": RISK if takes_scores else said}
    found = unfading.score_predictions(table, metric=metric or function)["metrics"]
    assert found[metric or function.__name__] == approx(function(truth, table["pred"]))


def test_numbered_classes_reach_a_function_as_numbers_and_codes_as_text():
    grades = np.array([2, 9, 10])
    table = {"gold": grades[CLASSES], "pred": grades[GUESSES]}
    table |= {f"probability_{each}": p for each, p in zip(grades, CHANCES.T, strict=True)}
    found = unfading.score_predictions(table, metric=[kappa, auc_of_each])["metrics"]
    assert found["kappa"] == approx(kappa(CLASSES, GUESSES))
    assert found["auc_of_each"] == approx(ON_CLASSES["auc"])
    with pytest.raises(InputError, match="multi_class"):
        unfading.compare(table, table, metric=theirs.roc_auc_score)
    assert typed_classes(("007", "8")).tolist() == ["007", "8"]
    assert typed_classes(("0.5", "2")).tolist() == [0.5, 2.0]


def test_a_target_of_0_and_1_is_two_classes_in_a_run():
    stream = unfading.streams.from_arrays(CHANCES, FLAGS.astype(int), [0] * 300)
    chosen = ["auc", theirs.roc_auc_score, "precision", theirs.precision_score]
    result = evaluate(learners.Ridge(features=50), stream, metrics=chosen)
    assert result.kind == "class"
    assert result.metrics["roc_auc_score"] == approx(result.metrics["auc"], abs=0.02)
    assert result.metrics["precision_score"] == approx(result.metrics["precision"])


def test_a_run_reports_the_past_and_the_next_task_as_its_saved_predictions_do():
    learner, stream = learners.Ridge(features=100), small_values()
    result = evaluate(learner, stream, metrics=["mae"], save_predictions="p.csv")
    saved = pl.read_csv("p.csv").with_columns(error=(pl.col("y_true") - pl.col("y_pred")).abs())
    ahead = saved.filter(pl.col("stage") >= 0, pl.col("task_id") == pl.col("stage") + 1)
    assert result.metrics["mae"] == approx(saved.filter(stage=3)["error"].mean())
    assert result.metrics["next_mae"] == approx(ahead["error"].mean())
    scored = unfading.score_predictions("p.csv", metric="mae")["metrics"]
    assert scored["next_mae"] == approx(result.metrics["next_mae"])


def test_saved_class_scores_give_the_runs_auc():
    options = {"save_predictions": "p.csv", "save_scores": True, "metrics": "auc"}
    result = evaluate(learners.NCM(), small_classes(), **options)
    scored = unfading.score_predictions("p.csv", metric="auc")
    assert scored["metrics"]["auc"] == approx(result.metrics["auc"], abs=1e-4)


def test_sure_answers_do_not_tie_in_the_auc():
    import torch

    from unfading.networks.objectives import SOFTMAX

    logits = torch.tensor([[0.0, lead] for lead in (20, 30, 40, 200)])
    truth = np.eye(2, dtype=bool)[[0, 0, 1, 1]]
    assert built_in("auc")(Answers(truth, truth, scores=SOFTMAX.as_scores(logits).numpy())) == 1


def test_a_metric_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="does not fit this target"):
        evaluate(learners.NCM(), small_classes(), metrics="wape")
    with pytest.raises(InputError, match="Did you mean 'wape'"):
        evaluate(learners.Ridge(), small_values(), metrics="wpae")


def test_tuning_takes_the_lowest_error_and_an_ablation_inherits_it(cli):
    Path("study.toml").write_text("""
        seeds = [0]
        metrics = ["mae"]
        tuning = { trials = 4, seeds = [9] }
        streams = [{ name = "ten-part", set = { tasks = 2, train_rows = 64 } }]
        methods = [
            { name = "replay:steps=10", label = "ours", tune = { lr = [1e-7, 0.01] } },
            { name = "replay:steps=10,keep=0", label = "ablated", inherit = "ours" },
        ]
    """)
    runs = cli("study study.toml --jobs 1 --json").json["runs"]
    assert [(run["label"], run["method_settings"]["lr"]) for run in runs] == [
        ("ours", 0.01),
        ("ablated", 0.01),
    ]


def test_a_column_of_scores_is_for_the_class_that_it_names():
    truth, chance = ["fraud", "fraud", "ok", "ok"], [0.9, 0.8, 0.3, 0.1]
    for column, expected in (("p_fraud", 1), ("probability_fraud", 1), ("p_ok", 0)):
        rows = {"y_true": truth, column: chance}
        found = unfading.compare(rows, rows, pred=column, metric=["auc", "accuracy"])
        assert found.overall["old"] == found.other_metrics["accuracy"]["old"] == expected
    rows = {"y_true": truth, "risk": chance}
    with pytest.raises(InputError, match="could be for 'fraud' or for 'ok'"):
        unfading.compare(rows, rows, pred="risk", metric="auc")


def test_percent_leaves_errors_in_the_targets_units_alone():
    stream = unfading.streams.load("ten-part", tasks=2)
    results = unfading.run(stream, ["ridge:features=50"], [0], metrics=["mae", "wape"], jobs=1)
    text = unfading.table(results, ["mae", "wape"], percent=True, format="csv")
    mae, wape = map(float, text.splitlines()[1].split(",")[-2:])
    found = results.runs[0].metrics
    assert (mae, wape) == approx((found["mae"], 100 * found["wape"]))
