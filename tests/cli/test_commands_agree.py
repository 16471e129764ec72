"""One table, written in many ways, means the same to every command."""

import csv
import shutil
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import unfading
from helpers import write_images
from unfading import evaluate, learners, streams

METHOD = "ridge:features=60"
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]


def records(kind):
    rng, rows = np.random.default_rng(0), []
    for i in range(60):
        price, shop = round(float(rng.uniform(1, 30)), 2), ["north", "south", "=east"][i % 3]
        profit = round(100 * (price - 15) + 50 * (i % 3) + float(rng.normal()), 2)
        y = profit if kind == "numbers" else ["-loss", "gain"][profit > 0]
        rows.append({"shop": shop, "day": date(2024, 1, 1) + timedelta(i), "price": price, "y": y})
    return rows


def written(rows, form, separator, decimal, dates, has_total):
    if form == "records":
        return rows
    if form != "file":
        frame = pd.DataFrame(rows)
        forms = {"pandas": frame, "polars": pl.DataFrame(rows), "to_dict": frame.to_dict()}
        return forms[form]

    def spelled(cell):
        if isinstance(cell, date):
            return cell.strftime(dates)
        return f"{cell:.2f}".replace(".", decimal) if isinstance(cell, float) else cell

    lines = [[spelled(cell) for cell in row.values()] for row in rows]
    if has_total:
        y = sum(row["y"] for row in rows) if isinstance(rows[0]["y"], float) else ""
        lines.append(["Total", "", spelled(sum(row["price"] for row in rows)), spelled(y)])
    with Path("table.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([list(rows[0]), *lines])
    return "table.csv"


def through_every_command(cli, table):
    shutil.rmtree("model", ignore_errors=True)
    stream = streams.from_table(table, target="y", task="day:month")
    run = evaluate(learners.make(METHOD), stream, save_predictions="run.csv")
    update = unfading.learn("model", table, METHOD, target="y")
    if isinstance(table, str):
        assert cli("predict model table.csv --out predicted.csv").status == 0
        predicted = "predicted.csv"
    else:
        predicted = unfading.predict("model", table)
    scored = unfading.score_predictions(predicted, target="y")
    compared = unfading.compare(predicted, predicted, target="y")
    assert {run.kind, update.kind, scored["kind"], compared.kind} == {run.kind}
    assert unfading.score_predictions("run.csv")["matrix"][-1] == approx(run.matrix[-1])
    assert compared.overall["old"] == approx(scored["metrics"][scored["score"]])
    return run.kind, run.metrics["acc"], update.batches[0]["after"], compared.overall["old"]


@pytest.mark.parametrize("kind", ["numbers", "class"])
def test_every_way_of_writing_a_table_gives_the_same_values(cli, kind):
    @settings(max_examples=25)
    @given(
        st.sampled_from(["file", "file", "file", "pandas", "polars", "to_dict", "records"]),
        st.sampled_from(",;\t"),
        st.sampled_from(".,"),
        st.sampled_from(DATES),
        st.booleans(),
    )
    def check(form, separator, decimal, dates, has_total):
        table = written(records(kind), form, separator, decimal, dates, has_total)
        found = through_every_command(cli, table)
        assert found[0] == kind and found[1:] == approx(expected[1:], rel=1e-6)

    with warnings.catch_warnings(action="ignore"):
        expected = through_every_command(cli, records(kind))
        check()


@pytest.mark.parametrize(
    ("truth", "predictions", "kind", "score"),
    [
        (["3.1", "3.10"] * 10, ["3.10"] * 20, "class", 0.5),
        ([0, 1] * 10, [0, 1] * 8 + [1, 0] * 2, "class", 0.8),
    ],
)
def test_score_and_compare_agree_on_numbers_that_name_classes(truth, predictions, kind, score):
    pl.DataFrame({"gold": truth, "pred": predictions}).write_csv("p.csv")
    scored, compared = unfading.score_predictions("p.csv"), unfading.compare("p.csv", "p.csv")
    assert (scored["kind"], compared.kind) == (kind, kind)
    assert scored["metrics"]["pw_js"] == compared.overall["old"] == approx(score)


def test_every_command_says_how_it_reads_whole_numbers(cli):
    table = pl.DataFrame({"x": np.arange(60) / 7, "y": np.arange(60) // 20, "t": np.arange(60) % 2})
    table.with_columns(prediction=pl.col("y")).write_csv("p.csv")
    table.write_csv("t.csv")
    for command in (
        f"run t.csv --task t -m {METHOD} --seeds 0 --jobs 1 --no-report",
        f"learn model t.csv -m {METHOD}",
        "score p.csv",
        "compare p.csv p.csv",
    ):
        assert "--kind" in cli(command, "--target y").err, command
    assert cli("learn model p.csv --kind classification").is_refusal("--kind cannot change")


def test_run_and_learn_read_train_and_test_folders_alike(tmp_path):
    for seed, split in enumerate(("train", "test")):
        write_images(tmp_path / "photos" / split, {"cat": (200, 0, 0), "dog": (0, 0, 200)}, 4, seed)
    stream = streams.from_images("photos")
    update = unfading.learn("model", "photos", "ncm", backbone="patches")
    assert sorted(stream.labels.classes) == unfading.load_model("model").classes == ["cat", "dog"]
    assert (update.batches[0]["learned_rows"], update.batches[0]["held_out_rows"]) == (8, 8)


def test_domain_folders_are_tasks_and_are_pointed_out(cli, tmp_path):
    for seed, domain in enumerate(("photo", "sketch")):
        write_images(tmp_path / "pacs" / domain, {"cat": (200, 0, 0), "dog": (0, 0, 200)}, 5, seed)
    assert "--task folder" in cli("describe pacs").err
    tasks = cli("describe pacs --task folder --json").json["tasks"]
    assert [(task["name"], task["classes"], task["train_rows"]) for task in tasks] == [
        ("photo", ["cat", "dog"], 8),
        ("sketch", ["cat", "dog"], 8),
    ]


def test_a_named_index_is_an_input_and_periods_are_tasks():
    frame = pd.DataFrame(records("numbers")).set_index("shop")
    frame["day"] = pd.to_datetime(frame["day"]).dt.to_period("M")
    about = streams.from_table(frame, target="y", task="day").describe()
    frame.to_csv("own.csv")
    assert (
        about["tasks"] == streams.from_table("own.csv", target="y", task="day").describe()["tasks"]
    )
    assert "shop" in [each["name"] for each in about["read"]["inputs"]]
