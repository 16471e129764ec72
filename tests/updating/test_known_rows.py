"""A row counts once, a held-out row stays held out, and a correction replaces what it corrects."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import unfading
from unfading.updating.model_file import SavedModel

SMALL = "ridge:features=50"
NOISE = pl.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), ["a", "b", "y"], orient="row")


def rows_by_batch():
    batches = unfading.history("m")["batches"]
    return [each["learned_rows"] + each["held_out_rows"] for each in batches]


def few_values(seed, rows=300):
    rng = np.random.default_rng(seed)
    shop, promo = rng.choice(["a", "b", "c"], rows), rng.integers(2, size=rows)
    return pl.DataFrame({"shop": shop, "promo": promo, "y": 2 + promo + rng.integers(3, size=rows)})


@pytest.mark.parametrize(
    ("second", "new_rows"), [(NOISE[:600], 300), (NOISE[200:500], 200), (NOISE[299:400], 100)]
)
@pytest.mark.parametrize("test_share", [0.2, 0])
def test_an_export_that_overlaps_brings_only_its_new_rows(second, new_rows, test_share):
    tree = DecisionTreeRegressor()
    unfading.learn("m", NOISE[:300], tree, target="y", test_share=test_share)
    update = unfading.learn("m", second.sample(fraction=1, shuffle=True, seed=0), tree)
    assert rows_by_batch() == [300, new_rows]
    assert all(each["after"] is None or each["after"] < 0 for each in update.batches)


def test_rows_of_several_batches_in_another_format_change_nothing():
    unfading.learn("m", [NOISE[:300], NOISE[300:600]], SMALL, target="y")
    NOISE[100:500].cast(pl.Float32).select("y", "b", "a").write_parquet("again.parquet")
    assert unfading.learn("m", "again.parquet").status == "unchanged"


def test_a_row_that_a_file_holds_twice_is_not_on_both_sides():
    update = unfading.learn("m", pl.concat([NOISE] * 2), DecisionTreeRegressor(), target="y")
    assert update.batches[0]["after"] < 0


@pytest.mark.parametrize("sizes", [(300, 300, 300), (20, 600, 40), (40, 40, 40)])
def test_rows_that_repeat_by_chance_are_no_overlap(sizes):
    for seed, rows in enumerate(sizes):
        unfading.learn("m", few_values(seed, rows), SMALL, target="y", kind="regression")
    assert rows_by_batch() == list(sizes)


@pytest.mark.parametrize("tag", ["order_id", "day"])
def test_an_id_or_a_date_shows_the_overlap_of_rows_with_few_values(tag):
    tags = {"order_id": np.arange(600), "day": np.datetime64("2025-01-01") + np.arange(600) // 30}
    table = few_values(0, 600).with_columns(pl.Series(tag, tags[tag]))
    unfading.learn("m", table[:300], SMALL, target="y", kind="regression")
    unfading.learn("m", table[150:])
    assert rows_by_batch() == [300, 300]


def test_the_same_shops_and_products_in_another_month_are_new_rows():
    grid = {"shop": np.repeat(list("abcdefgh"), 10), "item": list("klmnopqrst") * 8}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        unfading.learn("m", grid | {"y": rng.poisson(2, 80)}, SMALL, target="y", kind="regression")
    assert rows_by_batch() == [80, 80, 80]


def test_the_same_customers_on_another_date_are_new_rows():
    for month in (1, 2):
        flips = np.random.default_rng(month).random(900) < 0.05
        labels = np.where((NOISE["a"].to_numpy() > 0) ^ flips, "stays", "leaves")
        table = NOISE.with_columns(y=pl.Series(labels), month=pl.lit(f"2025-0{month}-01"))
        unfading.learn("m", table, SMALL, target="y", drop="month")
    assert rows_by_batch() == [900, 900]


def line(fee=0.0):
    return NOISE[:400].with_columns(y=100 + 20 * pl.col("a") + fee)


@pytest.mark.parametrize("method", ["boosting:trees=40", DecisionTreeRegressor()])
def test_a_method_that_keeps_its_rows_takes_a_correction(method):
    later = NOISE[400:].with_columns(y=100 + 20 * pl.col("a"))
    unfading.learn("m", [line(fee=5), later], method, target="y")
    update = unfading.learn("m", line().reverse(), method)
    assert "replaces the targets of 400 rows of batch 1" in update.message
    right = unfading.learn("right", [line(), later], method, target="y")
    ours, theirs = (unfading.load_model(each, method).predict(NOISE) for each in ("m", "right"))
    assert ours == approx(theirs) and update.batches[0]["after"] == approx(
        right.batches[0]["after"]
    )
    assert unfading.learn("m", line(), method).status == "unchanged"
    assert unfading.learn("m", line(fee=5), method).status == "updated"


def test_a_few_corrected_labels_in_a_cumulative_export_replace_the_old_ones():
    table = NOISE.with_columns(
        y=pl.when(pl.col("a") > 0).then(pl.lit("up")).otherwise(pl.lit("down"))
    )
    wrong = table[:300].with_columns(y=pl.Series(["up"] * 20 + table["y"][20:300].to_list()))
    unfading.learn("m", wrong, DecisionTreeClassifier(), target="y")
    unfading.learn("m", table[:600], DecisionTreeClassifier())
    predicted = unfading.load_model("m", DecisionTreeClassifier()).predict(table[:20])
    assert predicted.tolist() == table["y"][:20].to_list() and rows_by_batch() == [300, 300]


def test_another_method_refuses_a_correction_and_gives_the_command(cli):
    line(fee=5).write_csv("jan.csv")
    line().write_csv("jan mended.csv")
    NOISE[400:].with_columns(y=100 + 20 * pl.col("a")).write_csv("feb.csv")
    cli("learn m jan.csv feb.csv --target y -m", SMALL)
    refused = cli("learn m", ["jan mended.csv"])
    assert refused.status == 3
    assert "unfading learn MODEL 'jan mended.csv' feb.csv --fresh" in " ".join(refused.err.split())
    rebuilt = unfading.learn("m", ["jan mended.csv", "feb.csv"], fresh=True)
    assert "now without jan.csv" in rebuilt.message


def test_rows_that_come_again_with_finer_labels_stay_on_their_side():
    coarse = NOISE.with_columns(y=pl.Series(np.where(NOISE["a"] > 0, "bear", "bus")))
    fine = coarse.filter(y="bear").with_columns(
        y=pl.Series(np.where(coarse.filter(y="bear")["b"] > 0, "polar", "brown"))
    )
    unfading.learn("m", coarse, target="y", hierarchy={"bear": ["polar", "brown"], "bus": []})
    assert unfading.learn("m", fine).status == "updated"
    first, second = SavedModel.load(Path("m")).batches
    assert second.x.tolist() == first.x[first.y == "bear"].tolist()


@pytest.mark.parametrize(("has_ids", "step"), [(True, 5), (False, 40)])
def test_a_cumulative_export_may_grow_by_a_few_rows_a_night(has_ids, step):
    table = few_values(0, 600).with_row_index("order_id")
    for night in range(5):
        export = table[: 300 + night * step]
        export = (
            export.sample(fraction=1, shuffle=True, seed=night)
            if has_ids
            else export.drop("order_id")
        )
        unfading.learn("m", export, SMALL, target="y", kind="regression")
    assert rows_by_batch() == [300, *[step] * 4]


def test_a_few_new_orders_with_common_inputs_correct_nothing():
    rng = np.random.default_rng(0)
    for night, rows in enumerate([100, *[4] * 15]):
        price, shop = rng.integers(20, size=rows) + 0.99, rng.choice(list("abcde"), rows)
        table = {"price": price, "shop": shop, "y": 50 - price + rng.normal(size=rows)}
        assert unfading.learn("m", table, SMALL, target="y").status != "refused", night


def test_a_few_corrections_among_many_new_rows_are_noticed():
    table = NOISE.with_columns(y=100 + 20 * pl.col("a"))
    unfading.learn("m", table[:400], SMALL, target="y")
    update = unfading.learn("m", pl.concat([table[:12].with_columns(pl.col("y") + 1), table[400:]]))
    assert "corrects 12 rows" in update.message


def test_known_rows_whose_inputs_were_filled_in_are_not_learned_twice():
    unfading.learn("m", line().with_columns(b=None), SMALL, target="y")
    assert "again, with other inputs" in unfading.learn("m", line()).message


def test_a_repeated_file_in_a_command_leaves_later_commands_their_rows(monkeypatch):
    monkeypatch.setattr("unfading.updating.batch_scores.MOST_SCORED_ROWS", 120)
    monkeypatch.setattr("unfading.updating.batch_scores.FEWEST_SCORED_ROWS", 5)
    a, b, c, d = NOISE.iter_slices(225)
    unfading.learn("m", [a, b], SMALL, target="y")
    unfading.learn("m", [a, b, c])
    assert [each["scored_rows"] for each in unfading.learn("m", d).batches] == [24, 24, 24, 30]


def test_held_out_rows_stay_held_out_when_the_model_is_built_again():
    unfading.learn("m", [NOISE[:450], NOISE[450:]], SMALL, target="y")
    before = sorted(np.vstack([each.y for each in SavedModel.load(Path("m")).batches]).ravel())
    unfading.learn("m", NOISE.reverse(), fresh=True)
    assert sorted(SavedModel.load(Path("m")).batches[0].y.ravel()) == before
