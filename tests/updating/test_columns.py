"""Which columns and rows a model learns from, with no flags."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import unfading
from unfading import InputError, streams
from unfading.features.decoding import decoded
from unfading.features.encoder import Encoder
from unfading.updating.model_file import SavedModel

SMALL = "ridge:features=100"


def month(number, rows=300):
    rng = np.random.default_rng(number)
    day, price = np.sort(rng.integers(28, size=rows)), rng.uniform(2, 6, rows)
    units = 200 - 20 * price + 1.5 * (day - 14) + 3 * rng.normal(size=rows)
    return pl.DataFrame(
        {"date": np.datetime64(f"2025-{number:02}-01") + day, "price": price, "y": units}
    )


def test_ids_addresses_and_sentences_are_left_out_unless_they_are_named():
    table = month(1).with_columns(
        orderId=pl.int_range(300) * 977,
        code=pl.format("k{}", pl.int_range(300)),
        contact=pl.format("c{}@example.com", pl.int_range(300) // 5),
        note=pl.format("left at the door of number {}", pl.int_range(300) // 2),
    )
    assert len(unfading.learn("m", table, SMALL, target="y").warnings) == 4
    assert unfading.load_model("m").columns == ["date", "price"]
    assert b"example.com" not in Path("m/model.safetensors").read_bytes()
    unfading.learn("m", table, fresh=True, features=["price", "orderId"])
    unfading.learn("m", table, fresh=True)
    assert unfading.load_model("m").columns == ["price", "orderId"]
    stream = streams.from_table(table, target="y", task="date:week")
    assert [each["name"] for each in stream.notes["inputs"]] == ["price"]


def test_a_rise_within_one_month_is_not_carried_on_through_the_date():
    errors = []
    for name, drop in (("dated", ()), ("undated", "date")):
        unfading.learn(name, month(1), SMALL, target="y", drop=drop)
        errors.append(
            np.abs(unfading.load_model(name).predict(month(2)) - month(2)["y"].to_numpy()).mean()
        )
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("method", [SMALL, "naive:steps=400"])
@pytest.mark.parametrize("cells", [[0.5, 1.5], ["no", "yes"]])
def test_a_column_that_is_empty_at_first_is_used_once_it_fills(method, cells):
    unfading.learn("m", month(1).drop("date").with_columns(promo=None), method, target="y")
    assert np.isfinite(unfading.load_model("m", method).predict({"price": [4]})).all()
    later = (
        month(2)
        .drop("date")
        .with_columns(pl.col("y") + 60 * (pl.int_range(300) % 2), promo=pl.Series(cells * 150))
    )
    unfading.learn("m", later)
    without, with_promo = unfading.load_model("m").predict({"price": [4, 4], "promo": cells})
    assert with_promo - without == approx(60, abs=10)


def test_predict_refuses_an_empty_column_unless_the_model_has_learned_one():
    unfading.learn("m", month(1), SMALL, target="y")
    empty = month(2).with_columns(price=None)
    for rows in (empty, empty[:3].to_dicts()):
        with pytest.raises(InputError, match="no value at all in 'price'"):
            unfading.load_model("m").predict(rows)
    assert unfading.load_model("m").predict(empty.to_dicts()[0]) == approx(120, abs=15)
    unfading.learn("m", empty, accept=True)
    assert len(unfading.predict("m", empty)) == 300


def shops(is_dated):
    days = np.datetime64("2025-01-01") + np.arange(25)
    table = pl.DataFrame({"day": np.tile(days, 5), "shop": np.repeat(list("abcde"), 25)})
    table = table.with_columns(y=100.0 * (pl.int_range(125) // 25) + pl.int_range(125) % 25 / 100)
    return (
        table.with_columns(born=pl.date(1950 + pl.int_range(125) % 50, 1, 1))
        if is_dated
        else table.drop("day")
    )


def test_the_last_rows_are_the_latest_by_the_date_of_the_row():
    unfading.learn("m", shops(True), SMALL, target="y", features="shop", holdout="last")
    held = SavedModel.load(Path("m")).batches[0].y.ravel()
    assert sorted(np.round(held % 100 * 100).tolist()) == sorted([20, 21, 22, 23, 24] * 5)


def test_the_holdout_leaves_every_category_and_class_rows_to_learn():
    unfading.learn("m", shops(False), SMALL, target="y", holdout="last")
    assert unfading.load_model("m").predict({"shop": "e"}) == approx(400, abs=1)
    labels = ["common"] * 60 + [f"rare {n}" for n in range(20)]
    table = {"x": np.linspace(0, 1, 80), "y": labels, "task": ["one"] * 80}
    unfading.learn("classes", table, SMALL, target="y")
    assert len(unfading.load_model("classes").classes) == 21
    assert len(streams.from_table(table, target="y", task="task").labels.classes) == 21


def test_periods_of_a_date_are_tested_on_their_latest_days():
    table = pl.concat([month(1), month(2)]).sample(fraction=1, shuffle=True, seed=0)
    for task in streams.from_table(table, target="y", task="date:month"):
        assert table["date"][task.train].max() < table["date"][task.test].min()
    task = streams.from_table(table, target="y", task="date:month", holdout="random")[0]
    assert table["date"][task.train].max() > table["date"][task.test].min()


def test_numbered_tasks_run_in_order_unless_another_is_given():
    x, task = np.linspace(0, 1, 30), np.repeat([10, 2, 1], 10)
    for order, names in ((None, ["1", "2", "10"]), ([2, 10, 1], ["2", "10", "1"])):
        table = streams.from_table(
            {"x": x, "y": x, "t": task}, target="y", task="t", task_order=order
        )
        arrays = streams.from_arrays(x, x, task, task_order=order)
        for stream in (table, arrays):
            assert [each.name for each in stream] == names
            assert {str(task[each.train[0]]) == each.name for each in stream} == {True}
    with pytest.raises(InputError, match="each task once"):
        streams.from_arrays(x, x, task, task_order=[1, 2])


def test_na_is_a_class_or_a_gap_only_on_the_users_word():
    table = {
        "x": np.repeat([0, 5, 10], 30) + np.linspace(0, 1, 90),
        "y": np.repeat(["NA", "EU", "APAC"], 30),
    }
    with pytest.raises(InputError, match="'NA' may be a class or a gap"):
        unfading.learn("m", table, SMALL, target="y")
    unfading.learn("m", table, SMALL, target="y", categories="y")
    unfading.learn("m", table | {"x": table["x"] + 0.001}, fresh=True)
    assert unfading.load_model("m").predict({"x": 0.2}) == "NA"
    unfading.learn("gaps", table, SMALL, target="y", missing="NA")
    assert unfading.load_model("gaps").classes == ["APAC", "EU"]


def test_a_hierarchy_can_come_with_any_batch():
    def animals(seed, **places):
        rng = np.random.default_rng(seed)
        rows = [(name, *rng.normal(at, 0.5)) for name, own in places.items() for at in own * 100]
        return pl.DataFrame(rows, ["y", "a", "b"], orient="row")

    for seed in range(3):
        unfading.learn("m", animals(seed, bear=[(0, 3), (0, -3)], bus=[(8, 0)]), SMALL, target="y")
    update = unfading.learn(
        "m", animals(3, polar=[(0, 3)]), hierarchy={"bear": ["polar", "brown"], "bus": []}
    )
    assert update.kind == "labels" and min(each["after"] for each in update.batches) > 0.9
    predicted = unfading.load_model("m").predict({"a": [0, 0, 8], "b": [3, -3, 0]})
    assert predicted.tolist() == ["bear|polar", "bear", "bus"]


def test_our_methods_stop_at_0_only_for_a_target_that_was_never_negative():
    x = np.linspace(0, 1, 100)
    unfading.learn("m", {"x": x, "sales": x, "profit": x - 0.1}, SMALL, target="sales,profit")
    with pytest.warns(UserWarning, match="Far from"):
        sales, profit = unfading.load_model("m").predict({"x": -2.0})
    assert sales == 0 and profit < -0.5


def test_no_holdout_refuses_a_method_that_keeps_rows(cli):
    month(1).write_csv("jan.csv")
    assert cli("learn m jan.csv --target y -m boosting:trees=2 --no-holdout").is_refusal("300 rows")
    assert cli("learn m jan.csv --target y -m boosting:trees=2 --set test_share=0").status == 0


def test_ids_come_out_of_predict_unchanged_in_parquet_and_json_lines(cli):
    unfading.learn("m", month(1), SMALL, target="y")
    month(2, 2).with_columns(phone=pl.Series(["+44 20", "-Kx3"])).write_csv("new.csv")
    assert "In 'phone'" in cli("predict m new.csv --out out.csv").err
    for name, read in (("out.parquet", pl.read_parquet), ("out.jsonl", pl.read_ndjson)):
        assert not cli("predict m new.csv --out", name).err
        assert read(name)["phone"].to_list() == ["+44 20", "-Kx3"]


def test_an_estimator_gets_the_types_that_pandas_would_read():
    from unfading.learners.estimators.estimator_inputs import inputs_for

    rows = [
        f"{n % 4},{n % 3}.0,{'' if n == 5 else n % 2},{['True', 'False', ''][n % 3]},,{n / 7},a"
        for n in range(30)
    ]
    Path("t.csv").write_text("\n".join(["whole,round,gapped,flag,empty,y,task", *rows]))
    ours = inputs_for(streams.from_table("t.csv", target="y", task="task").table(), "pandas")
    pd.testing.assert_frame_equal(ours, pd.read_csv("t.csv").drop(columns=["y", "task"]))


def test_decoding_gives_cells_that_encode_to_the_same_rows():
    days = 20_000 + np.arange(40) * 11.25
    cells = {
        "n": np.where(days > 20_400, np.nan, days / 7),
        "d": days,
        "t": pl.Series(["a", None] * 20),
    }
    types = {"n": "number", "d": "date", "t": "text"}
    encoder = Encoder.fit(types, cells, np.arange(40))
    cells["t"] = pl.Series([f"new {n}" for n in range(38)] + ["a", None])
    encoder = encoder.extended(types, cells, np.arange(40), may_grow=True)
    x = np.hstack([encoder.encode(cells, 40), encoder.encode_added(cells, 40)])
    again = decoded(encoder, x, 0)[0]
    assert again["t"].to_list() == cells["t"].to_list()
    assert encoder.encode(again, 40) == approx(x[:, : encoder.width], abs=1e-5)


def test_files_of_one_layout_do_not_all_hold_out_the_same_rows():
    grid = {"shop": np.repeat(list("abcde"), 10), "item": list("klmnopqrst") * 5}
    months = [grid | {"y": np.random.default_rng(seed).normal(9, 1, 50)} for seed in range(5)]
    unfading.learn("m", months, SMALL, target="y")
    assert not np.all([each.is_held for each in SavedModel.load(Path("m")).batches], axis=0).any()


def test_addresses_that_fill_a_column_later_are_not_stored():
    unfading.learn("m", month(1).with_columns(contact=None), SMALL, target="y")
    later = month(2).with_columns(contact=pl.format("c{}@example.com", pl.int_range(300)))
    assert "e-mail addresses" in " ".join(unfading.learn("m", later).warnings)
    assert b"example.com" not in Path("m/model.safetensors").read_bytes()
