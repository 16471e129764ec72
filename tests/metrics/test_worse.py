"""The one rule for "worse", which `compare` and `learn` share."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as theirs

import unfading
from gate_simulations import GATE_CASES, lasting_errors, refusal_rate
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.changes import RowGroup, beyond, changes, part_groups
from unfading.metrics.chosen import for_problem, load_metrics, with_direction
from unfading.metrics.kinds import CLASS, NUMBERS
from unfading.metrics.metric import Answers


@pytest.mark.parametrize("case", GATE_CASES)
def test_equally_good_models_are_seldom_refused_and_ruined_ones_seldom_pass(case):
    """The benchmark has enough trials to measure the rates. These would show a gross fault."""
    trials = 1 if case.startswith(("300", "40")) else 10
    assert refusal_rate(case, False, trials, max_drop=0) <= 0.1
    assert refusal_rate(case, True, trials) >= 0.9


def hours(rng):
    return lasting_errors(rng, 3000)


def shops_by_hour(rng):
    return np.column_stack([lasting_errors(rng, 300) for _ in range(10)]).ravel()


@pytest.mark.parametrize("errors", [hours, shops_by_hour])
def test_the_interval_covers_the_truth_where_rows_depend_on_their_neighbours(errors):
    rng, truth, covered = np.random.default_rng(0), np.zeros((3000, 1)), []
    for _ in range(100):
        old, new = (Answers(truth, errors(rng)[:, None]) for _ in range(2))
        low, high = changes(BUILT_IN["mae"], old, new, [])[0]["interval"]
        covered.append(low < 0 < high)
    assert np.mean(covered) >= 0.9


def test_rows_of_one_block_count_as_one():
    rng = np.random.default_rng(0)
    days, errors = rng.permutation(np.arange(600) % 30), rng.normal(size=(2, 30, 1))

    def interval(rows, **blocks):
        old, new = (Answers(0 * each[rows], each[rows]) for each in errors)
        return changes(BUILT_IN["mae"], old, new, [], **blocks)[0]["interval"]

    assert interval(days, blocks=days) == approx(interval(np.arange(30)))
    assert np.ptp(interval(days)) < np.ptp(interval(days, blocks=days)) / 3


def test_a_few_wrong_true_values_do_not_hide_a_ruined_group():
    rng, groups = np.random.default_rng(0), np.split(np.arange(2400), 12)
    truth, (old, new) = np.zeros((2400, 1)), rng.normal(size=(2, 2400, 1))
    truth[[3, 900, 2000]], new[groups[5]] = 1e4, 3 * new[groups[5]]
    months = [RowGroup("month", str(i), rows) for i, rows in enumerate(groups)]
    found = changes(BUILT_IN["mae"], Answers(truth, old), Answers(truth, new), months)[1]
    assert [each["value"] for each in beyond(found, 0.1)] == ["5"]


def broken_parts(source, kind, old, new, max_drop):
    (metric,) = load_metrics(source).values()
    metric = with_direction(for_problem(metric, kind, old.classes), old)
    found = changes(metric, old, new, part_groups(metric, old, ["revenue", "margin"]))[1]
    return [each["value"] for each in beyond(found, max_drop)]


def cost(truth, predictions):
    return 10.0 * np.sum(truth != predictions)


@pytest.mark.parametrize("metric", [*(n for n, m in BUILT_IN.items() if "class" in m.kinds), cost])
def test_a_lost_class_breaks_the_gate_under_every_metric(metric):
    eye, truth = np.eye(10, dtype=bool), np.arange(300) % 10
    before = np.where(np.arange(300) % 7, truth, (truth + 1) % 10)
    old, new = (
        Answers(eye[truth], eye[said], tuple("abcdefghij"), *[0.01 + 0.9 * eye[said]] * 2)
        for said in (before, np.where(truth == 0, 1, before))
    )
    assert broken_parts(metric, CLASS, old, new, 200 if metric is cost else 0.5) == ["a"]


@pytest.mark.parametrize(
    ("metric", "max_drop"),
    [("r2", 0.1), ("wape", 0.05), ("mae", 50), ("rmse", 50), (theirs.mean_absolute_error, 50)],
)
def test_a_ruined_small_target_breaks_the_gate_under_every_metric(metric, max_drop):
    signal, *noises = np.random.default_rng(0).normal(size=(3, 40, 2)) * [9000, 0.05]
    truth = signal + np.array([50_000, 0.3])
    old, new = Answers(truth, truth + noises[0] / 10), Answers(truth, truth + noises[1] * [0.1, 2])
    assert broken_parts(metric, NUMBERS, old, new, max_drop) == ["margin"]


def test_the_interval_covers_the_true_change():
    rng, truth, covered = np.random.default_rng(0), np.ones((200, 1), bool), []
    for _ in range(600):
        old, new = (Answers(truth, rng.random((200, 1)) < right) for right in (0.9, 0.8))
        low, high = changes(BUILT_IN["accuracy"], old, new, [])[0]["interval"]
        covered.append(low < -0.1 < high)
    assert np.mean(covered) == approx(0.95, abs=0.025)


def is_refused(metric, old, new, max_drop):
    rows = np.arange(len(old))
    groups = [RowGroup("by", str(i), rows[i::3]) for i in range(3)] + part_groups(metric, old)
    overall, found = changes(metric, old, new, groups)
    return bool(beyond([overall, *found], max_drop))


@settings(max_examples=60)
@given(
    st.sampled_from(["r2", "mae", "rmse", "wape"]),
    st.integers(0, 10**6),
    st.integers(6, 150),
    st.sampled_from([0, 0.05]),
)
def test_larger_errors_never_turn_a_refusal_into_a_pass(name, seed, rows, max_drop):
    rng = np.random.default_rng(seed)
    truth = rng.lognormal(size=(rows, 1))
    old_errors, errors = rng.standard_t(rng.choice([2, 30]), (2, rows, 1))
    old, verdicts = Answers(truth, truth + old_errors), []
    for _ in range(12):
        verdicts.append(is_refused(BUILT_IN[name], old, Answers(truth, truth + errors), max_drop))
        if rng.random() < 0.5:
            errors = errors * rng.uniform(1, 1.5, errors.shape)
        else:
            errors[rng.integers(rows)] *= 10 ** rng.uniform(0, 4)
    assert verdicts == sorted(verdicts)


@settings(max_examples=30)
@given(st.sampled_from(["accuracy", "balanced_accuracy", "pw_js"]), st.integers(0, 10**6))
def test_more_wrong_classes_never_turn_a_refusal_into_a_pass(name, seed):
    rng, eye = np.random.default_rng(seed), np.eye(3, dtype=bool)
    truth = rng.choice(3, 120, p=[0.75, 0.2, 0.05])

    def answers(is_wrong):
        return Answers(eye[truth], eye[(truth + is_wrong) % 3], ("a", "b", "c"))

    old, luck = answers(rng.random(120) < 0.2), rng.random(120)
    verdicts = [
        is_refused(BUILT_IN[name], old, answers(luck < p), 0.05) for p in np.arange(21) / 19
    ]
    assert verdicts == sorted(verdicts) and verdicts[-1]


SALES = np.random.default_rng(0).lognormal(3, 1.5, 2000)
GOOD = SALES * np.random.default_rng(1).lognormal(0, 0.2, 2000)


@pytest.mark.parametrize(
    "ruined",
    [GOOD / 2, np.where(np.arange(2000) < 3, 1e5, GOOD), GOOD[::-1]],
    ids=["halved", "three blown up", "shuffled"],
)
@pytest.mark.parametrize("has_total", [False, True])
def test_ruined_forecasts_of_a_skewed_target_are_refused(ruined, has_total):
    def table(predictions):
        columns = {"shop": [f"s{i}" for i in range(2000)], "y_true": SALES, "y_pred": predictions}
        if has_total:
            columns = {
                name: [*cells, "Total" if name == "shop" else sum(cells)]
                for name, cells in columns.items()
            }
        return columns

    assert unfading.compare(table(GOOD), table(ruined), max_drop=0.05).refused
    assert not unfading.compare(table(GOOD), table(GOOD * 1.001), max_drop=0.05).refused


def test_class_ids_that_are_all_off_by_one_are_refused():
    ids = np.arange(2000) % 200
    found = unfading.compare({"y_true": ids, "y_pred": ids}, {"y_pred": ids + 1}, max_drop=0.05)
    assert found.refused and (found.kind, found.overall["new"]) == ("class", 0)
