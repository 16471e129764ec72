"""`compare`."""

import csv
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import r2_score, recall_score

import unfading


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
