"""A model in service: arrivals, history and undo, renaming, loading once, and scikit-learn."""

import pickle
import shutil
import subprocess
import sys
import warnings
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unfading
from helpers import COMMAND
from unfading import InputError, learners
from unfading.readers.tables.grid import Dialect

SMALL = "ridge:features=150"


def batch(seed, names=("low", "high"), rows=400):
    rng = np.random.default_rng(seed)
    a, shop = rng.normal(size=rows), rng.choice(["x", "y"], rows)
    table = pl.DataFrame({"a": a, "shop": shop, "size": np.array(names)[(a > 0) * 1]})
    table.write_csv(f"b{seed}.csv")
    return table


def model_bytes():
    return Path("model/model.safetensors").read_bytes()


@pytest.fixture
def stored():
    """The model's bytes after each of three batches."""
    found = []
    for seed in range(3):
        update = unfading.learn("model", batch(seed), SMALL, target="size", name=f"b{seed}")
        found.append(model_bytes())
        assert len(update.warnings) == (seed == 0)  # that `a` gives the target away
    return found


def test_the_history_names_the_method_with_its_settings(cli, stored):
    listed = cli("history model --json").json
    assert (listed["method"], listed["method_settings"]["features"]) == ("ridge", 150)
    assert "features=150" in cli("history model").out


def test_flipped_labels_are_noticed_on_arrival_and_can_be_taken_back(cli, stored):
    batch(3, ("high", "low"))
    assert cli("learn model b3.csv --refuse-unusual").status == 3 and model_bytes() == stored[2]
    update = cli("learn model b3.csv --accept --json")
    assert update.json["on_arrival"] < 0.1 and "changed places" in update.err
    listed = cli("history model --json").json
    assert [each["name"] for each in listed["batches"]] == ["b0", "b1", "b2", "b3.csv"]
    assert listed["batches"][0]["on_arrival"] is None and listed["batches"][1]["on_arrival"] > 0.9
    assert "b3.csv" in cli("history model").out and listed["undo_steps"] == 3
    assert "before b3.csv" in cli("undo model").out and model_bytes() == stored[2]
    assert unfading.undo("model", 2) == ["b1", "b2"] and model_bytes() == stored[0]
    assert cli("undo model").is_refusal("0 steps")


def test_the_number_of_steps_is_set_and_remembered(cli, stored):
    unfading.learn("model", batch(3), undo_steps=1)
    unfading.learn("model", batch(4))
    assert [path.name for path in Path("model/earlier").iterdir()] == ["4.safetensors"]
    assert cli("undo model --steps 2").is_refusal("1 step, not 2")
    Path("model/earlier/4.safetensors").write_bytes(stored[0][:-9])
    assert (
        cli("undo model").is_refusal("damaged") and len(unfading.history("model")["batches"]) == 5
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize(("renames", "left"), [(0, 2), (1, 1)])
def test_a_kill_during_undo_leaves_a_whole_model(stored, renames, left):
    code = f"""
import os, pathlib, unfading
calls, kill = iter([pathlib.Path.replace] * {renames}), lambda *paths: os.kill(os.getpid(), 9)
pathlib.Path.replace = lambda *paths: next(calls, kill)(*paths)
unfading.undo("model", 2)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert model_bytes() == stored[left] and unfading.history("model")["undo_steps"] == left
    assert unfading.learn("model", batch(7)).status == "updated"
    assert unfading.undo("model") and model_bytes() == stored[left]


def test_an_undo_beside_a_learn_gives_one_of_their_two_orders(stored):
    batch(3)
    commands = (["learn", "model", "b3.csv"], ["undo", "model"])
    assert [each.wait() for each in [subprocess.Popen([*COMMAND, *c]) for c in commands]] == [0, 0]
    names = [each["name"] for each in unfading.history("model")["batches"]]
    assert names in (["b0", "b1", "b2"], ["b0", "b1", "b3.csv"])
    assert unfading.undo("model") and model_bytes() == stored[1]


def test_learn_shows_the_class_that_a_batch_ruins(cli, stored):
    pl.DataFrame({"a": np.linspace(0.1, 3, 9000), "shop": "x", "size": "low"}).write_csv("bad.csv")
    update = cli("learn model bad.csv --accept --json")
    worst, other = update.json["classes"]
    assert (worst["value"], worst["worse"], other["worse"]) == ("high", True, False)
    assert worst["old"] > 0.9 > 0.6 > worst["new"] and "'high' from" in update.err


def test_changed_columns_and_classes_are_named_and_carried_over(cli, stored):
    shutil.copytree("model", "twin")
    unfading.learn("twin", batch(3))
    batch(3, ("small", "high")).rename({"a": "amount"}).with_columns(note=1).write_csv("new.csv")
    assert cli("learn model new.csv").is_refusal("lacks 'a'", "--rename a=amount")
    assert cli("learn model new.csv --rename amount=a").is_refusal("from the model's name")
    assert cli("learn model new.csv --rename low=high").is_refusal("cannot merge")
    assert cli("predict model new.csv --rename a=amount").status == 0 and model_bytes() == stored[2]
    assert "--rename low=small" in cli("learn model new.csv --rename a=amount").err
    done = cli("learn model new.csv --rename a=amount --rename low=small")
    assert "cannot use: 'note'" in done.err and "has not seen" not in done.err
    ours, theirs = unfading.load_model("model"), unfading.load_model("twin")
    assert ours.classes == ["high", "small"] and ours.columns == ["amount", "shop"]
    assert ours.predict_proba("new.csv") == approx(theirs.predict_proba("b3.csv"))
    again = batch(0).rename({"a": "amount"})
    assert unfading.learn("model", again, rename={"low": "small"}).status == "unchanged"


def test_a_class_may_take_the_name_that_another_gave_up(stored):
    unfading.learn("model", batch(3, ("small", "low")), rename={"low": "small", "high": "low"})
    update = unfading.learn("model", batch(4, ("small", "low")))
    assert update.on_arrival > 0.9 and min(each["after"] for each in update.batches) > 0.9


def test_a_model_with_a_hierarchy_predicts_by_it():
    """The classes come at once and lie far apart, so no learner could find these links."""
    rows = {
        "a": np.repeat([0, 9, 18], 30) + np.linspace(0, 1, 90),
        "y": np.repeat(["polar", "bus", "bear"], 30),
    }
    tree = {"animal": {"bear": ["polar"]}, "bus": []}
    for method in ("unmix", "replay:steps=300"):
        assert (
            unfading.learn(method[:5], rows, method, target="y", hierarchy=tree).batches[0]["after"]
            == 1
        )
        predicted = unfading.load_model(method[:5]).predict({"a": [0.5, 9.5, 18.5]})
        assert predicted.tolist() == ["animal|bear|polar", "bus", "animal|bear"]


@pytest.mark.parametrize("method", [SMALL, "boosting:trees=20", "unmix", "replay:steps=50"])
def test_a_loaded_model_takes_a_record_records_or_a_frame(cli, method):
    unfading.learn("model", batch(0), method, target="size")
    rows, model = batch(1, rows=150), unfading.load_model("model")
    shutil.move("model", "moved")
    written = pl.read_csv(cli("predict moved b1.csv --probabilities").out.encode())
    for form in (rows, rows.to_dicts(), rows.to_dict(as_series=False)):
        assert model.predict(form).tolist() == written["prediction"].to_list()
    chances = model.predict_proba(rows)
    assert chances == approx(written["probability_high", "probability_low"].to_numpy(), abs=1e-5)
    assert (
        chances.sum(axis=1) == approx(1)
        and (model.predict(rows) == rows["size"].to_numpy()).mean() > 0.9
    )
    assert model.predict({"a": 1.5, "shop": "x"}) == "high"
    assert model.predict_proba({"a": -1, "shop": "x", "extra": 0})["low"] > 0.7
    odd = ({"a": 1.5, "shop": pd.NA, "tags": [1, 2]}, pd.Series({"a": 1.5, "shop": "x"}))
    assert [model.predict(row) for row in odd] == ["high"] * 2 and not len(model.predict([]))
    with pytest.raises(InputError, match="Record 1 lacks 'shop'"):
        model.predict([{"a": 1, "shop": "x"}, {"a": 1}])


def test_the_quick_way_for_records_gives_what_the_reader_gives():
    days = [f"2024-03-{day:02}" for day in range(1, 29)]
    rows = {
        "n": range(28),
        "code": [1, 2] * 14,
        "word": ["a", "true"] * 14,
        "day": days,
        "y": range(28),
    }
    reading = {"categories": "code", "features": "n,code,word,day", "missing": ["-200", "gone"]}
    unfading.learn("model", rows, SMALL, target="y", **reading)
    unfading.learn("model", rows | {"word": ["later"] * 28})
    reading, quick = unfading.load_model("model")._saved.reading, []
    cells = {
        "n": [3, 2.5, None, float("nan"), -200, np.float32(0.1), "4", "gone"],
        "code": [1, "2", 2.0, None, 7],
        "word": ["a", "later", True, None, " a", "gone", "never"],
        "day": [
            days[3],
            "2024-03-02T07:30",
            date(2025, 1, 1),
            datetime(2024, 3, 9, 18, 5, 9),
            None,
        ],
    }

    @settings(max_examples=150)
    @given(st.fixed_dictionaries({name: st.sampled_from(each) for name, each in cells.items()}))
    def check(record):
        if (x := reading.transform_records([record])) is not None:
            with warnings.catch_warnings(action="error"):
                assert (x == reading.to_predict([record], Dialect(), True)[0]).all()
            quick.append(record)

    check()
    assert len(quick) > 20


def test_predict_warns_of_far_rows_only(cli, stored):
    assert not cli("predict model b1.csv").err
    with pytest.warns(UserWarning, match=r"Far from all .* 1 of 2 rows. The first is row 2"):
        unfading.load_model("model").predict([{"a": a, "shop": "x"} for a in (0.5, 80)])


@pytest.mark.parametrize("method", ["ridge", "unmix", "boosting"])
def test_running_and_predicting_need_no_pytorch(method):
    batch(0).with_columns(month=pl.int_range(400) // 200).write_csv("all.csv")
    code = f"""
import sys, unfading.cli
def call(*words):
    unfading.cli.app(list(words), standalone_mode=False)
call("learn", "model", "b0.csv", "--target=size", "-m{method}")
call("predict", "model", "b0.csv")
call("run", "all.csv", "--target=size", "--task=month", "-m{method}", "--seeds=0", "--no-report")
assert not {{"torch", "numba"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and f"{method} " in done.stdout, done.stderr


def test_a_learner_works_in_pipelines_and_cross_validation():
    x = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    numbers, names = np.sin(2 * x[:, 0]), np.where(x[:, 0] * x[:, 1] > 0, "same", "other")
    ridge = unfading.as_estimator(learners.Ridge(features=200))
    assert cross_val_score(make_pipeline(StandardScaler(), ridge), x, numbers, cv=3).min() > 0.99
    assert cross_val_score(ridge, x, names, cv=3, scoring="roc_auc").min() > 0.95
    assert is_classifier(unfading.as_estimator("ncm")) and is_regressor(
        clone(ridge).fit(x, numbers)
    )
    search = GridSearchCV(unfading.as_estimator("ncm"), {"learner": ["ncm", "unmix"]}, cv=2).fit(
        x, names
    )
    assert search.best_params_ == {"learner": "unmix"}
    assert (pickle.loads(pickle.dumps(search)).predict(x) == search.predict(x)).all()


def test_partial_fit_is_a_task_and_fit_starts_afresh():
    y = np.repeat([7, 3, 5], 40)
    x = np.c_[y + np.linspace(0, 0.5, 120)]
    estimator = unfading.as_estimator(SMALL, "classification").partial_fit(
        x[:80], y[:80], classes=[3, 5, 7]
    )
    assert estimator.predict_proba(x[:1]).round().tolist() == [[0, 0, 1]]
    assert estimator.partial_fit(x[80:], y[80:]).score(x, y) == 1
    assert set(estimator.fit(x[80:], y[80:]).predict(x)) == {5}
    with pytest.warns(UserWarning, match="read as classes"):
        assert unfading.as_estimator(SMALL).fit(x, y).classes_.tolist() == [3, 5, 7]
