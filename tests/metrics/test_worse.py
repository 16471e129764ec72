"""The one rule for "worse", which `compare` and `learn` share."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import unfading
from gate_simulations import CASES, refusal_rate
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.changes import RowGroup, beyond, changes, part_groups
from unfading.metrics.metric import Answers


@pytest.mark.parametrize("case", CASES)
def test_equally_good_models_are_seldom_refused_and_ruined_ones_seldom_pass(case):
    assert refusal_rate(case, False, 200, max_drop=0, has_segments=True) <= 0.07
    assert refusal_rate(case, True, 100, max_drop=0.05) >= 0.9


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


@settings(max_examples=150)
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


@settings(max_examples=100)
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
