"""`learn` behind its gates, left unattended."""

import numpy as np
import polars as pl
import pytest

import unfading
from gate_simulations import CASES, ERRORS, batch

SMALL = "ridge:features=50"
GATES = {"max_drop": 0.05, "refuse_unusual": True}


@pytest.mark.parametrize("case", CASES)
def test_sound_batches_pass_and_a_ruined_one_does_not(case):
    rng, rows = np.random.default_rng(1), 100 if case in ERRORS else 2000
    unfading.learn("model", batch(case, rng, rows), SMALL, target="y")
    statuses = [unfading.learn("model", batch(case, rng, rows), **GATES).status for _ in range(12)]
    assert statuses.count("refused") <= 1
    assert unfading.learn("model", batch(case, rng, rows, True), **GATES).status == "refused"


@pytest.mark.parametrize("gate", [{"max_drop": 0.05}, {"refuse_unusual": True}])
def test_a_lasting_change_is_accepted_at_its_third_batch_but_noise_never_is(gate):
    rng = np.random.default_rng(0)

    def noise():
        return {"x": rng.normal(size=200), "y": rng.normal(0, 30, 200) + 40}

    unfading.learn("model", batch("normal", rng, 200), SMALL, target="y")
    assert {unfading.learn("model", noise(), **gate).status for _ in range(5)} == {"refused"}
    changed = [unfading.learn("model", batch("normal", rng, 200, True), **gate) for _ in range(5)]
    assert [each.status for each in changed] == ["refused"] * 2 + ["updated"] * 3
    assert "taken to be lasting" in " ".join(changed[2].warnings)


def test_trying_one_batch_again_is_no_new_evidence():
    rng = np.random.default_rng(0)
    unfading.learn("model", batch("normal", rng, 200), SMALL, target="y")
    ruined = batch("normal", rng, 200, is_ruined=True)
    assert {unfading.learn("model", ruined, **GATES).status for _ in range(4)} == {"refused"}


def test_most_real_months_pass(data):
    hours = pl.read_csv(data / "tables/bike-sharing-hourly.csv", infer_schema=False).drop_nulls()
    months = hours.select("yr", "mnth", "hr", "temp", "workingday", "cnt").partition_by(
        "yr", "mnth"
    )
    method, statuses = "ridge:features=300", []
    for month in months:
        update = unfading.learn("model", month, method, target="cnt", refuse_unusual=True)
        statuses.append(update.status)
    assert statuses.count("refused") <= 4


def test_the_metric_is_remembered_and_gates_in_its_own_units():
    rng = np.random.default_rng(0)
    unfading.learn("model", batch("normal", rng, 400), SMALL, target="y", metric="mae")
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


@pytest.mark.parametrize(
    ("fresh", "kept", "said"),
    [(False, 2, "keeps the 1 batch that it has just learned"), (True, 1, "not built again")],
)
def test_a_refusal_among_several_batches_says_what_the_model_keeps(fresh, kept, said):
    unfading.learn("m", line(0), "ridge:features=50", target="y", metric="mae")
    update = unfading.learn("m", [line(1), line(2, 9), line(3)], max_drop=0.1, fresh=fresh)
    assert f"Refused: batch {kept + 1} was not learned." in update.message
    assert said in update.message and len(unfading.history("m")["batches"]) == kept


def test_a_slow_slide_is_refused_and_put_down_to_several_updates():
    # The mean shifts are 0, 0.06 and 0.12. Neither step exceeds 0.1, but both together do.
    unfading.learn("m", line(0), "ridge:features=50", target="y", metric="mae")
    assert unfading.learn("m", line(1, 0.12), max_drop=0.1).status == "updated"
    update = unfading.learn("m", line(2, 0.24), max_drop=0.1)
    assert "On batch 1, this update and earlier ones together would take MAE" in update.message
    assert update.batches[0]["after"] == pytest.approx(0.12, abs=0.01)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_holding_out_the_last_rows_warns_unless_they_are_the_latest(is_sorted):
    days = [f"2025-01-{day:02}" for day in range(1, 26)]
    table = pl.DataFrame({"day": days * 20, "born": days[::-1] * 20, **line(0)})
    if is_sorted:
        table = table.sort("day")
    update = unfading.learn("m", table, SMALL, target="y", features=["x"], holdout="last")
    assert any("by 'day' they are not the latest" in w for w in update.warnings) != is_sorted
