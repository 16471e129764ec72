"""`compare`."""

import csv
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import r2_score, recall_score

import unfading
from gate_simulations import lasting_errors


@pytest.fixture
def rows():
    """Two models that are right nine times in ten, but for the new one in the segment "=rare"."""
    rng = np.random.default_rng(0)
    truth, site = rng.integers(3, size=3000), np.where(np.arange(3000) % 50, "common", "=rare")
    old, new = (np.where(rng.random(3000) < 0.9, truth, (truth + 1) % 3) for _ in range(2))
    new[site == "=rare"] = (truth[site == "=rare"] + 1) % 3
    names = np.array(["a", "b", "c"])
    table = pl.DataFrame({"key": range(3000), "site": site, "kind": names[truth]})
    for name, predicted in (("old", old), ("new", new)):
        table.with_columns(prediction=names[predicted]).write_csv(f"{name}.csv")
    return table.with_columns(old=names[old], new=names[new])


def test_a_ruined_segment_comes_first_and_fails_the_gate(cli, rows):
    found = cli("compare old.csv new.csv --target kind --by site --json").json
    worst, rare = found["groups"][0], rows.filter(site="=rare")
    assert (worst["by"], worst["value"], worst["rows"], worst["new"], worst["worse"]) == (
        "site",
        "=rare",
        60,
        0,
        True,
    )
    assert worst["old"] == approx((rare["old"] == rare["kind"]).mean())
    classes = sorted((g["value"], g["new"]) for g in found["groups"] if g["by"] == "class")
    assert [recall for _, recall in classes] == approx(
        recall_score(rows["kind"], rows["new"], average=None)
    )
    gated = cli(
        "compare old.csv new.csv --target kind --by site --max-drop 0.5 --list bad.csv --out r"
    )
    assert gated.status == 3 and max(map(len, gated.out.splitlines()[:8])) <= 100
    assert "site = =rare" in Path("r/report.html").read_text(encoding="utf-8")
    listed = list(csv.DictReader(Path("bad.csv").read_text().splitlines()))
    spoilt = rows.filter(pl.col("old") == pl.col("kind"), pl.col("new") != pl.col("kind"))
    assert [int(row["key"]) for row in listed] == spoilt["key"].to_list() and listed[0][
        "site"
    ] == "'=rare"
    assert found["overall"]["right_to_wrong"] == len(spoilt)
    assert cli("compare old.csv new.csv --target kind --by site --max-drop 0.99").status == 0
    assert cli("compare new.csv old.csv --target kind --by site --max-drop 0").status == 0


def test_rows_must_line_up(cli, rows):
    expected = cli("compare old.csv new.csv --target kind --by site --json").json
    new = pl.read_csv("new.csv")
    new.reverse().write_csv("turned.csv")
    assert cli("compare old.csv turned.csv --target kind").is_refusal("differs", "--id")
    new.reverse().select("key", "prediction").write_csv("bare.csv")
    assert "paired by position" in cli("compare old.csv bare.csv --target kind").err
    joined = cli("compare old.csv bare.csv --target kind --by site --id key --json").json
    for found, wanted in zip(joined["groups"], expected["groups"], strict=True):
        assert found == wanted | {"interval": approx(wanted["interval"])}
    new[1:].write_csv("short.csv")
    assert cli("compare old.csv short.csv --target kind").is_refusal("3,000 and 2,999")
    assert cli("compare old.csv short.csv --target kind --id key").is_refusal("only one", ": 0")
    assert cli("compare old.csv new.csv --target kind --id site").is_refusal("came before")
    assert cli("compare old.csv new.csv").is_refusal("--target")


def test_numbers_are_compared_by_each_segments_r2():
    rng = np.random.default_rng(0)
    y, day = rng.normal(size=600), np.repeat(["2024-01-05", "2024-02-05", "2024-02-20"], 200)
    old, new = y + rng.normal(0, 0.3, 600), y + rng.normal(0, 0.3, 600) + (np.arange(600) < 200)
    found = unfading.compare(
        {"y_true": y, "y_pred": old, "day": day}, {"y_pred": new}, by="day:month"
    )
    assert [(g["value"], g["worse"]) for g in found.groups] == [
        ("2024-01", True),
        ("2024-02", False),
    ]
    assert found.groups[0]["new"] == approx(r2_score(y[:200], new[:200]))
    assert found.overall["old"] == approx(r2_score(y, old)) and found.right_to_wrong is None
    binary = unfading.compare(*[{"y_true": [0, 1] * 20, "y_pred": [1] * 40}] * 2)
    assert binary.kind == "class" and "--kind regression" in binary.warnings[0]


def test_saved_predictions_and_hierarchies(cli):
    runs = cli("run iirc-toy -m ncm -m unmix --seeds 0 --jobs 1 --save-predictions --json").json[
        "runs"
    ]
    found = unfading.compare(*sorted(Path("results/iirc-toy/predictions").iterdir()))
    assert [found.overall[side] for side in ("old", "new")] == approx(
        [r["metrics"]["acc"] for r in runs]
    )
    old, new = ({"y": ["polar"] * 9, "prediction": [said] * 9} for said in ("bear|polar", "bear"))
    assert "--hierarchy" in " ".join(unfading.compare(old, new, target="y").warnings)
    found = unfading.compare(old, new, target="y", hierarchy={"bear": ["polar"]})
    assert (found.kind, found.overall["old"], found.overall["new"]) == ("labels", 1, 0.5)


def test_segments_do_not_weaken_the_overall_gate():
    y = np.random.default_rng(0).normal(size=400)
    old = {"y_true": y, "y_pred": y + 0.1, "shop": np.arange(400) % 20}
    new = {"y_pred": y + 0.1 + 100 * (np.arange(400) < 6)}
    alone, by_shop = (unfading.compare(old, new, max_drop=0.05, by=by) for by in ((), "shop"))
    assert alone.overall == by_shop.overall and alone.refused and by_shop.refused


def test_a_large_fall_on_too_few_rows_is_named():
    old = {"gold": ["a"] * 50 + ["b"] * 2, "pred": ["a"] * 50 + ["b"] * 2}
    found = unfading.compare(old, {"pred": ["a"] * 52}, max_drop=0.05)
    assert not found.refused and "chance could explain it: b (-1)" in found.warnings[1]


def test_markdown_gives_the_verdict_and_the_table_and_a_group_can_be_ignored(cli, rows):
    command = "compare old.csv new.csv --target kind --by site --metric macro_f1 --max-drop 0.5"
    refused = cli(command, "--format markdown")
    lines = refused.out.splitlines()
    assert refused.status == 3 and lines[0].startswith("**Refused") and "=rare" in lines[0]
    table = [line for line in lines if line.startswith("|")]
    assert (
        len(table) == 8 and table[3].endswith("| worse |") and "class = a (recall)" in refused.out
    )
    assert cli(command, "--format markdown --ignore site:=rare").out.startswith("**Passed")
    assert cli(command, "--ignore comon").is_refusal("Did you mean 'common'")


def test_a_table_that_cannot_be_judged_does_not_pass():
    old = {"y_true": [1.5, 2.5, 3.5], "y_pred": [1.4, 2.6, 3.4]}
    assert unfading.compare(old, {"y_pred": [2.1, 2.0, 3.0]}, max_drop=0.05).refused
    assert not unfading.compare(old, old, max_drop=0.05).refused
    never_right = {"gold": ["a", "b"] * 20, "pred": ["A.", "B."] * 20}
    assert unfading.compare(never_right, never_right, max_drop=0.05).refused

    def log_error(truth, predictions):
        return np.abs(np.log(predictions / truth)).mean()

    y = np.arange(1.5, 60)
    found = unfading.compare(
        {"y_true": y, "y_pred": y + 1}, {"y_pred": -y}, metric=log_error, max_drop=1
    )
    assert found.refused and found.overall["verdict"] == "unchecked"


@pytest.mark.parametrize("column", ["id", "time"])
def test_shuffled_hours_are_put_in_order_by_their_date_or_id(column):
    rng = np.random.default_rng(0)
    hours = np.datetime64("2024-01-01T00:00:00") + np.arange(4000) * 3600
    truth, (old, new) = rng.normal(size=4000), (lasting_errors(rng, 4000) for _ in range(2))
    key = np.arange(4000) if column == "id" else hours.astype(str)
    table = pl.DataFrame({column: key, "y_true": truth, "y_pred": truth + old, "new": truth + new})

    def width(rows):
        return np.ptp(unfading.compare(rows, rows.with_columns(y_pred="new")).overall["interval"])

    shuffled = table[rng.permutation(4000)]
    assert width(shuffled) == approx(width(table)) and width(table) > 2 * width(
        shuffled.drop(column)
    )


def test_decimal_commas_survive_predict_and_compare(cli):
    lines = (f"{a};{(a - 20) * 1.125:.3f}".replace(".", ",") for a in range(60))
    Path("t.csv").write_text("a;y\n" + "\n".join(lines))
    assert cli("learn model t.csv --target y --decimal comma -m ridge:features=60").status == 0
    assert (
        cli("predict model t.csv --out p.csv").status == 0 and "'" not in Path("p.csv").read_text()
    )
    assert (
        cli("compare p.csv p.csv --target y --decimal comma --json").json["overall"]["old"] > 0.99
    )


@pytest.mark.parametrize("metric", ["auc", "average_precision", "precision"])
def test_a_segment_of_one_class_is_judged_by_its_recall(metric):
    shop = np.repeat(["mixed", "closed"], [2900, 100])
    truth = (np.arange(3000) % 2) * (shop == "mixed")

    def predictions(chances):
        hard = 1 * (chances > 0.5)
        return {"y_true": truth, "prediction": hard, "probability_1": chances, "shop": shop}

    old = predictions(0.2 + 0.6 * truth)
    new = predictions(np.where(shop == "closed", 0.6, 0.2 + 0.6 * truth))
    found = unfading.compare(old, new, by="shop", metric=metric, max_drop=0.1)
    (broken,) = found.broken
    assert [broken[key] for key in ("value", "measure", "old", "new")] == ["closed", "recall", 1, 0]
    assert not unfading.compare(old, old, by="shop", metric=metric, max_drop=0.1).refused


def test_a_segment_on_which_your_metric_is_undefined_is_unchecked():
    def share_of_error(y_true, y_pred):
        return abs(y_true - y_pred).sum() / y_true.sum() if y_true.sum() else np.nan

    shop = np.repeat(["open", "closed"], 100)
    truth = (0.5 + np.arange(200)) * (shop == "open")
    rows = {"y_true": truth, "prediction": truth + 1, "shop": shop}
    found = unfading.compare(rows, rows, by="shop", metric=share_of_error, max_drop=0.1)
    assert found.refused and [each["value"] for each in found.unchecked] == ["closed"]


@pytest.mark.parametrize("constant", [0.0, 0.5])
def test_scores_that_collapsed_to_one_value_are_worse(constant):
    truth = np.arange(400) % 2
    old = {"y_true": truth, "prediction": 0.1 + 0.7 * truth + np.arange(400) / 4000}
    new = {"y_true": truth, "prediction": np.full(400, constant)}
    found = unfading.compare(old, new, metric="auc", max_drop=0.05)
    assert found.refused and (found.overall["old"], found.overall["new"]) == (1, 0.5)


def test_a_name_of_both_a_class_and_a_segment_must_be_spelled_out():
    rows = {"gold": list("ab") * 50, "prediction": list("ab") * 50, "shop": list("aaaz") * 25}
    with pytest.raises(unfading.InputError, match=r"several groups.*class:a.*shop:a"):
        unfading.compare(rows, rows, by="shop", ignore="a")
    left = unfading.compare(rows, rows, by="shop", ignore="shop:a").groups
    assert {f"{each['by']}:{each['value']}" for each in left} == {"class:a", "class:b", "shop:z"}


def test_errors_that_last_for_days_seldom_refuse_an_equal_model():
    rng, hours, refusals = np.random.default_rng(0), 8 * 168, 0
    for _ in range(60):
        truth = rng.normal(100, 20, hours)
        old, new = (truth + 8 * lasting_errors(rng, hours, 0.97) for _ in range(2))
        rows = {"y_true": truth, "y_pred": old, "week": np.arange(hours) // 168}
        refusals += unfading.compare(rows, {"y_pred": new}, by="week", max_drop=0.05).refused
    assert refusals <= 4
