from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import jaccard_score, precision_score, r2_score, recall_score

from unfading import InputError, metrics
from unfading.metrics.bootstrap import score_with_interval
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.metric import Answers
from unfading.metrics.mistakes import MISTAKES, mistake_shares, parents_in
from unfading.metrics.paired import seeds_needed


def test_r2_by_hand_and_in_either_shape():
    truth, predictions = [1, 2, 3, 4], [1.75, 2.25, 2.75, 3.25]
    assert metrics.r2(truth=truth, predictions=predictions) == approx(0.75)
    assert metrics.r2(truth=np.c_[truth], predictions=predictions) == approx(0.75)
    assert metrics.r2(truth=predictions, predictions=truth) == approx(0)


def test_r2_of_several_targets_far_from_zero_matches_scikit_learn():
    truth, predictions = 1e9 + np.random.default_rng(0).normal(size=(2, 50, 3))
    assert metrics.r2(truth=truth, predictions=predictions) == approx(r2_score(truth, predictions))


def test_a_constant_target_has_no_r2():
    with pytest.warns(UserWarning, match="constant"):
        assert metrics.r2(truth=[0.1] * 7, predictions=range(7)) is None


@pytest.mark.parametrize(
    ("predicted", "pw_js", "js"),
    [
        ({"bear", "polar"}, 1, 1),
        ({"bear"}, 0.5, 0.5),
        ({"bear", "polar", "bus"}, 4 / 9, 2 / 3),
        (set(), 0, 0),
    ],
)
def test_label_scores_by_hand(predicted, pw_js, js):
    truth = {"bear", "polar"}
    assert metrics.pw_js(truth=[truth], predictions=[predicted]) == approx(pw_js)
    assert metrics.js(truth=truth, predictions=predicted) == approx(js)
    assert metrics.exact_match(truth=[truth], predictions=[predicted]) == (js == 1)


def test_empty_truth_and_prediction_score_zero_and_names_are_not_letters():
    assert metrics.pw_js(truth=[set()], predictions=[set()]) == 0
    assert metrics.pw_js(truth=["cat"], predictions=["act"]) == 0


def test_label_scores_match_scikit_learn():
    truth, predictions = np.random.default_rng(0).random((2, 300, 6)) < 0.3
    both, rows = (
        {"truth": truth, "predictions": predictions},
        {"average": "samples", "zero_division": 0},
    )
    assert metrics.js(**both) == approx(jaccard_score(truth, predictions, **rows))
    assert metrics.precision(**both) == approx(precision_score(truth, predictions, **rows))
    assert metrics.recall(**both) == approx(recall_score(truth, predictions, average="micro"))


def test_what_could_be_misread_is_refused():
    with pytest.raises(TypeError):
        metrics.pw_js([{"a"}], [{"a"}])
    with pytest.raises(InputError, match="Threshold"):
        metrics.pw_js(truth=np.eye(2), predictions=np.eye(2) / 2)
    with pytest.raises(InputError, match="indicators"):
        metrics.pw_js(truth=[[0, 1, 0]], predictions=[[1, 0, 0]])
    with pytest.raises(InputError, match="Row 1"):
        metrics.r2(truth=[1, 2], predictions=[1, np.nan])


@pytest.mark.parametrize("shift", [0, -5])
def test_summary_by_hand(shift):
    summary = metrics.summarize(np.array([[0.9, 0.1], [0.5, 0.8]]) + shift)
    expected = {
        "acc": 0.65 + shift,
        "la": 0.85 + shift,
        "bwt": -0.4,
        "forgetting": 0.4,
        "fwt": None,
    }
    assert summary == approx(expected)


def test_forgetting_counts_from_the_best_score_since_learning():
    summary = metrics.summarize([[0.5, 0.99, 0], [0.7, 0.6, 0], [0.4, 0.8, 0.9]])
    assert summary["forgetting"] == approx((0.3 - 0.2) / 2)
    assert summary["bwt"] == approx((-0.1 + 0.2) / 2)


def test_one_task_and_missing_cells_give_none():
    assert metrics.summarize([[0.5]], [0]) == {"acc": 0.5, "la": 0.5} | dict.fromkeys(
        ["bwt", "fwt", "forgetting"]
    )
    assert metrics.summarize([[0.9, None], [None, 0.8]])["acc"] is None


def test_fwt_follows_the_cell_above_the_diagonal():
    matrix = np.random.default_rng(0).random((5, 5))
    before = metrics.summarize(matrix, np.zeros(5))["fwt"]
    matrix[2, 3] += 0.4
    assert metrics.summarize(matrix, np.zeros(5))["fwt"] == approx(before + 0.1)


@pytest.mark.parametrize(
    ("predicted", "kinds"),
    [
        ([1, 1, 0, 0], []),
        ([0, 1, 0, 0], ["lost_parent"]),
        ([1, 0, 0, 0], ["missed_child"]),
        ([1, 0, 1, 0], ["wrong_sibling"]),
        ([1, 1, 0, 1], ["extra_labels"]),
        ([0, 0, 0, 0], ["nothing_predicted"]),
    ],
)
def test_kinds_of_error(predicted, kinds):
    truth, parents = np.array([[1, 1, 0, 0]], bool), np.array([-1, 0, 0, -1])
    shares = mistake_shares(truth, np.array([predicted], bool), parents)
    assert shares == {kind: float(kind in kinds) for kind in MISTAKES}


def test_parents_follow_from_label_sets():
    sets = np.array([[1, 1, 1, 0, 0], [1, 0, 0, 1, 0], [0, 0, 0, 0, 1]], bool)
    assert parents_in(sets).tolist() == [-1, 0, 1, 0, -1]


def test_paired_difference_matches_scipy():
    first, second = np.random.default_rng(1).normal(size=(2, 9))
    ours, theirs = metrics.paired_difference(first, second), stats.ttest_rel(first, second)
    assert ours.interval == approx(tuple(theirs.confidence_interval()))
    assert ours.p_value == approx(theirs.pvalue)
    assert (ours.wins, ours.median) == ((first > second).sum(), np.median(first - second))


def test_intervals_cover_95_percent_and_repeats_do_not_narrow_them():
    rng, orders = np.random.default_rng(2), np.arange(20) % 5

    def covers(groups):
        scores = rng.normal(0.3, 1, 5)[orders] + rng.normal(0, 0.1, 20)
        low, high = metrics.paired_difference(scores, np.zeros(20), groups=groups).interval
        return low < 0.3 < high

    assert np.mean([covers(orders) for _ in range(2000)]) == approx(0.95, abs=0.015)
    assert np.mean([covers(None) for _ in range(500)]) < 0.8


def test_no_interval_where_nothing_varied():
    assert metrics.paired_difference([0.3] * 4, [0.1] * 4).interval is None
    assert metrics.paired_difference([0.3], [0.1]).p_value is None


def test_holm_by_hand():
    assert metrics.holm([0.01, 0.04, 0.03, 0.005]) == approx([0.03, 0.06, 0.06, 0.02])
    assert metrics.holm([]) == []


def test_seeds_needed_matches_the_textbook():
    half_a_deviation = metrics.paired_difference([-0.5, 0.5, 1.5], [0, 0, 0])
    assert seeds_needed(half_a_deviation) == 34


def test_the_intervals_of_a_share_and_of_a_mean_match_the_normal_ones():
    is_right = np.arange(400)[:, None] < 200
    share = score_with_interval(BUILT_IN["accuracy"], Answers(np.ones((400, 1), bool), is_right))
    mean = score_with_interval(BUILT_IN["mae"], Answers(np.ones((400, 1)), is_right * 1.0))
    for found in (share, mean):
        assert found["score"] == 0.5
        assert found["interval"] == approx([0.451, 0.549], abs=0.01)


def test_tensors_and_joined_names_are_read_as_labels():
    import torch

    assert metrics.pw_js(truth=[torch.tensor([2, 3])], predictions=[torch.tensor([3, 2])]) == 1
    assert metrics.pw_js(truth=["bear|polar"], predictions=["polar|bear"]) == 1
    with pytest.raises(InputError, match="indicators"):
        metrics.pw_js(truth=[[1, 0], [0, 1]], predictions=[[0, 1], [1, 0]])


@pytest.mark.parametrize("name", [n for n, m in BUILT_IN.items() if m.kinds == ("numbers",)])
@pytest.mark.parametrize("targets", [1, 3])
def test_resamples_scored_at_once_give_the_interval_of_those_scored_in_turn(name, targets):
    metric, rng = BUILT_IN[name], np.random.default_rng(0)
    truth = rng.normal(5, 2, (40, targets))
    answers = Answers(truth, truth + rng.normal(size=truth.shape))
    in_turn = score_with_interval(replace(metric, function=metric), answers)["interval"]
    assert score_with_interval(metric, answers)["interval"] == approx(in_turn)
