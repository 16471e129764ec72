"""The gate that is on with no flags."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

import unfading

SMALL = "ridge:features=50"


def amounts(seed, rows=300):
    rng = np.random.default_rng(seed)
    price, warmth = rng.uniform(2, 6, rows), rng.normal(size=rows)
    y = 200 - 20 * price + 10 * warmth + 3 * rng.normal(size=rows)
    return pl.DataFrame({"price": price, "warmth": warmth, "y": y})


def kinds(seed, names=("cat", "dog", "emu"), places=(0, 4, 8), rows=300):
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(names), size=rows)
    a, b = np.array(places)[kind] + rng.normal(size=rows), rng.normal(size=rows)
    return pl.DataFrame({"a": a, "b": b, "y": np.array(names)[kind]})


def stored():
    return {path: path.read_bytes() for path in Path("m").rglob("*") if path.is_file()}


y = pl.col("y")
BROKEN_AMOUNTS = [
    (y * 100, "about 100 times larger"),
    (y / 10, "about 10 times smaller"),
    (y * 0, "is 0 in every row"),
    (y.shuffle(0), "no longer tell 'y'"),
    (y.sort(), "no longer tell 'y'"),
    (y.shift(1, fill_value=120), "moved up by 1"),
    (240 - y, "Has its sign changed"),
    (-y, "the other sign"),
    (pl.col("price") * 100, "The input 'price' is about"),
]
BROKEN_KINDS = [
    (y.str.to_uppercase(), "'CAT' for 'cat'"),
    (y.replace({"cat": "1", "dog": "2", "emu": "3"}), "--rename cat=1"),
    (y.replace({"cat": "feline"}), "'feline' for 'cat'"),
    (y.replace({"cat": "dog", "dog": "emu", "emu": "cat"}), "changed places"),
    (y.replace({"cat": "dog", "dog": "cat"}), "changed places"),
    (y.replace({"emu": "dog"}), "next to no rows of 'emu'"),
    (y.str.replace(".*", "dog"), "Every row is 'dog'"),
    (y.shuffle(0), "no longer tell"),
]


@pytest.mark.parametrize("test_share", [0.2, 0])
@pytest.mark.parametrize(("table", "faults"), [(amounts, BROKEN_AMOUNTS), (kinds, BROKEN_KINDS)])
def test_each_broken_night_is_refused_by_its_cause_and_leaves_no_trace(table, faults, test_share):
    unfading.learn("m", table(0), SMALL, target="y", test_share=test_share)
    before = stored()
    for night, (fault, cause) in enumerate(faults):
        if cause == "'feline' for 'cat'" and not test_share:
            continue  # only held-out rows show that a new class lies where an old one did
        column = "price" if "price" in cause else "y"
        update = unfading.learn("m", table(night + 1).with_columns(fault.alias(column)))
        assert update.status == "refused" and cause in update.message, update.message
    assert stored() == before
    assert unfading.learn("m", table(99)).status == "updated"


@pytest.mark.parametrize(
    "drift",
    [
        y * 2,
        y + 60,
        y + 25 * pl.col("warmth") ** 2,
        100 + 30 * (3 * pl.col("warmth")).sin(),  # another relation altogether
    ],
)
def test_drift_is_learned(drift):
    unfading.learn("m", amounts(0), SMALL, target="y")
    assert unfading.learn("m", amounts(1).with_columns(y=drift)).status == "updated"


def test_a_new_region_of_the_inputs_is_no_change_of_units():
    for start in (0, 10, 200):
        x = start + np.random.default_rng(start).uniform(1, 2, 200)
        assert unfading.learn("m", {"x": x, "y": 3 * x}, SMALL, target="y").status != "refused"


def test_new_classes_one_known_class_and_finer_labels_are_learned():
    unfading.learn("m", kinds(0), SMALL, target="y")
    later = [
        kinds(1, ("fox", "gnu", "hen"), (-8, 14, 20)),
        kinds(2, ("cat",), (0,)),
        kinds(3, ("pug", "boxer"), (3, 5)),
    ]
    assert [unfading.learn("m", each).status for each in later] == ["updated"] * 3
    shuffled = kinds(4, ("ibis", "jay"), (30, 36)).with_columns(y.shuffle(0))
    assert unfading.learn("m", shuffled).status == "refused"


def test_small_batches_of_a_target_that_is_mostly_zero_pass():
    rng = np.random.default_rng(0)
    for rows in (400, *[12] * 15):
        claims = (rng.random(rows) < 0.1) * rng.lognormal(6, 1, rows)
        table = {"age": rng.uniform(20, 70, rows), "y": claims}
        assert unfading.learn("m", table, SMALL, target="y").status != "refused"


def test_only_a_person_overrules_the_gate_and_the_new_units_are_then_usual(cli):
    unfading.learn("m", amounts(0), SMALL, target="y")
    for night in range(1, 5):
        amounts(night).with_columns(y * 100).write_csv(f"{night}.csv")
        assert cli(f"learn m {night}.csv").status == 3
    accepted = cli("learn m 1.csv --accept")
    assert accepted.status == 0 and "only because of --accept" in accepted.err
    assert cli("learn m 2.csv").status == 0
    amounts(5).with_columns(y * 10_000).write_csv("5.csv")
    assert cli("learn m 5.csv").status == 3


def test_the_model_remembers_that_the_gate_is_off(cli):
    unfading.learn("m", amounts(0), SMALL, target="y", refuse_unusual=False)
    assert unfading.learn("m", amounts(1).with_columns(y * 0)).status == "updated"
    amounts(2).with_columns(y * 1000).write_csv("bad.csv")
    assert cli("learn m bad.csv --refuse-unusual").status == 3
    assert cli("history m --json").json["refuse_unusual"] is False


def test_a_first_batch_with_a_constant_target_makes_no_model():
    update = unfading.learn("m", amounts(0).with_columns(y=7.5), SMALL, target="y")
    assert update.status == "refused" and not Path("m/model.safetensors").exists()


@pytest.mark.parametrize("fault", [y.sort(), y * 100])
def test_a_model_is_not_built_again_from_a_broken_file(fault):
    unfading.learn("m", amounts(0), SMALL, target="y")
    assert unfading.learn("m", amounts(0).with_columns(fault), fresh=True).status == "refused"
    assert unfading.load_model("m").predict({"price": 4, "warmth": 0}) == approx(120, abs=2)
    assert unfading.learn("m", amounts(0)[10:], fresh=True).status == "created"


def test_the_months_of_a_real_table_pass(data):
    hours = pl.read_csv(data / "tables/bike-sharing-hourly.csv", infer_schema=False).drop_nulls()
    months = hours.select("yr", "mnth", "hr", "temp", "workingday", "cnt").partition_by(
        "yr", "mnth"
    )
    update = unfading.learn("m", months, "ridge:features=300", target="cnt")
    assert update.status == "created" and len(update.batches) == 24


def test_fresh_finds_one_broken_night_among_known_rows():
    unfading.learn("m", amounts(0, 1800), SMALL, target="y")
    export = pl.concat([amounts(0, 1800), amounts(1, 60).with_columns(y * 100)])
    assert "other units" in unfading.learn("m", export, fresh=True).message


def test_a_hierarchy_excuses_only_finer_and_coarser_labels():
    unfading.learn("m", kinds(0), SMALL, target="y", hierarchy={"pet": ["cat", "dog"], "emu": []})
    for fault in (y.replace({"cat": "emu", "emu": "cat"}), y.str.replace(".*", "dog")):
        assert unfading.learn("m", kinds(1).with_columns(fault)).status == "refused"
    coarser = kinds(1).with_columns(y.replace({"cat": "pet", "dog": "pet"}))
    assert unfading.learn("m", coarser).status == "updated"


def test_an_empty_input_is_refused_if_the_model_needs_it():
    tables = [amounts(seed).with_columns(idle=pl.col("warmth").shuffle(0)) for seed in range(2)]
    unfading.learn("m", tables[0], SMALL, target="y")
    update = unfading.learn("m", tables[1].with_columns(price=None))
    assert "no value at all in 'price'" in update.message
    assert unfading.learn("m", tables[1].with_columns(idle=None)).status == "updated"
