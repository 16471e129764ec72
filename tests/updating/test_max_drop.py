"""`learn --max-drop`."""

import math

import numpy as np
import polars as pl
import pytest

import unfading

SMALL = "ridge:features=50"
ERRORS = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "skewed": lambda rng, rows: (rng.lognormal(size=rows) - np.exp(0.5)) / 2.16,
    "heavy-tailed": lambda rng, rows: rng.standard_t(3, rows) / 3**0.5,
}


def batch(case, rng, rows, is_ruined=False):
    """A ruined batch has the opposite effect, or lacks its rare labels."""
    x = rng.normal(size=rows)
    if case in ERRORS:
        return {"x": x, "y": (-3 if is_ruined else 3) * x + ERRORS[case](rng, rows)}
    is_rare = rng.random(rows) < 0.02
    return {"x": x + 4 * is_rare, "y": np.where(is_rare & (not is_ruined), "rare", "common")}


@pytest.mark.parametrize("case", [*ERRORS, "a 2% class"])
def test_sound_batches_pass_and_a_ruined_one_does_not(case):
    rng, rows = np.random.default_rng(1), 100 if case in ERRORS else 2000
    unfading.learn("model", batch(case, rng, rows), SMALL, target="y", max_drop=0.05)
    statuses = [unfading.learn("model", batch(case, rng, rows)).status for _ in range(12)]
    assert statuses.count("refused") <= 1
    assert unfading.learn("model", batch(case, rng, rows, True)).status == "refused"


def test_rows_of_one_day_that_share_their_luck_do_not_fail_sound_months():
    rng, statuses = np.random.default_rng(0), []
    for month in range(8):
        days = np.datetime64("2025-01-06") + 28 * month + np.arange(560) // 20
        warmth, wind, luck = np.repeat(rng.normal(size=(3, 28)), 20, axis=1)
        price = rng.normal(size=560)
        table = pl.DataFrame({"day": days, "warmth": warmth, "wind": wind, "price": price})
        table = table.with_columns(y=100 - 10 * price + 3 * warmth + 10 * luck)
        settings = {"target": "y", "drop": "day", "max_drop": 0.05}
        statuses.append(unfading.learn("m", table, SMALL, **settings).status)
    assert "refused" not in statuses


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "auc"])
def test_each_class_is_checked_under_every_metric(metric):
    rng = np.random.default_rng(0)
    kinds = [rng.integers(10, size=rows) for rows in (1000, 3000)]
    jan, feb = ({"kind": each.astype(str), "a": rng.normal(size=len(each))} for each in kinds)
    settings = {"target": "y", "kind": "classification", "categories": "kind", "metric": metric}
    unfading.learn("m", jan | {"y": kinds[0]}, "ridge:features=100", max_drop=0.2, **settings)
    update = unfading.learn("m", feb | {"y": kinds[1].clip(min=1)}, refuse_unusual=False)
    assert update.status == "refused" and "the class '0'" in update.message


@pytest.mark.parametrize("metric", ["wape", "rmse", "r2"])
def test_a_small_target_is_checked_beside_a_large_one(metric):
    statuses = []
    for seed, factor in enumerate((1, 1, 2)):
        a, e, f = np.random.default_rng(seed).normal(size=(3, 400))
        table = {
            "a": a,
            "revenue": 5e4 + 9e3 * a + 900 * e,
            "margin": factor * (0.3 + a / 20 + f / 200),
        }
        limit = 100 if metric == "rmse" else 0.05
        statuses.append(
            unfading.learn(
                "m", table, SMALL, target="revenue,margin", metric=metric, max_drop=limit
            ).status
        )
    assert statuses == ["created", "updated", "refused"]


def test_the_metric_is_remembered_and_gates_in_its_own_units():
    rng = np.random.default_rng(0)
    unfading.learn(
        "model", batch("normal", rng, 400), SMALL, target="y", metric="mae", refuse_unusual=False
    )
    ruined = batch("normal", rng, 400, is_ruined=True)
    refused = unfading.learn("model", ruined, max_drop=1)
    assert (refused.status, refused.score) == ("refused", "mae") and "MAE" in refused.message
    assert unfading.learn("model", ruined, max_drop=3).status == "updated"
    assert unfading.history("model")["metric"] == "mae"


def test_eight_of_eight_leave_an_interval():
    table = {"x": [0.1, 9.9] * 20, "y": ["low", "high"] * 20}
    (scored,) = unfading.learn("model", table, SMALL, target="y").batches
    assert scored["after"] == 1 and scored["interval"] == pytest.approx([0.676, 1], abs=1e-3)


def line(seed, shift=0.0):
    x = np.random.default_rng(seed).uniform(size=500)
    return {"x": x, "y": x + shift}


@pytest.mark.parametrize("fresh", [False, True])
def test_the_limit_is_remembered_and_refuses_the_whole_command(fresh):
    unfading.learn("m", line(0), SMALL, target="y", metric="mae", max_drop=0.1)
    batches = [line(1), line(2, 1), line(3)]
    update = unfading.learn("m", batches, fresh=fresh)
    assert (
        "none of the 3 batches was learned" in update.message
        and "--max-drop is 0.1" in update.message
    )
    assert len(unfading.history("m")["batches"]) == 1
    with pytest.raises(unfading.InputError, match="is in the units of mae"):
        unfading.learn("m", batches, metric="rmse", fresh=fresh)
    assert unfading.learn("m", batches, fresh=fresh, max_drop=math.inf).status != "refused"
    assert unfading.history("m")["max_drop"] is None


def test_an_accepted_loss_is_not_held_against_the_next_batch():
    unfading.learn("m", line(0), SMALL, target="y", metric="mae", max_drop=0.1)
    assert unfading.learn("m", line(1, 0.3)).status == "refused"
    assert unfading.learn("m", line(1, 0.3), accept=True).status == "updated"
    assert unfading.learn("m", line(2, 0.15)).status == "updated"
    assert unfading.learn("m", line(3, 0.9)).status == "refused"


def test_a_slow_slide_is_refused_and_put_down_to_several_updates():
    # The mean shifts are 0, 0.06 and 0.12. Neither step exceeds 0.1, but both together do.
    unfading.learn("m", line(0), "ridge:features=50", target="y", metric="mae")
    assert unfading.learn("m", line(1, 0.12), max_drop=0.1).status == "updated"
    update = unfading.learn("m", line(2, 0.24), max_drop=0.1)
    assert "On batch 1, this update and earlier ones together would take MAE" in update.message
    assert update.batches[0]["after"] == pytest.approx(0.12, abs=0.01)
