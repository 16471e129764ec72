"""What `learn --fresh` remembers, and what it infers again."""

import numpy as np
import polars as pl
import pytest

import unfading

SMALL = "ridge:features=50"
X = np.arange(120) / 40
WEIGHTS = np.arange(120) % 12 / 4


def test_a_corrected_column_is_read_as_numbers():
    unfading.learn("m", {"x": [f"{x} kg" for x in WEIGHTS], "y": 2 * WEIGHTS}, SMALL, target="y")
    update = unfading.learn("m", {"x": WEIGHTS, "y": 2 * WEIGHTS}, fresh=True)
    assert update.batches[0]["after"] > 0.99
    assert unfading.load_model("m").predict({"x": 0.6}) == pytest.approx(1.2, abs=0.05)


def test_marks_of_gaps_add_up_and_codes_stay_categories():
    def month(levels):
        y = np.where(np.arange(120) % 5, np.repeat(list(levels.values()), 40) + X / 9, -200)
        return {"code": np.repeat(list(levels), 40), "y": y}

    unfading.learn("m", month({"101": 50, "X7": 40, "Y2": 45}), SMALL, target="y", missing="-200")
    unfading.learn("m", month({"101": 50, "102": 44, "103": 52}), fresh=True, missing="-999")
    with pytest.warns(UserWarning, match="has not seen: 'X7'"):
        predicted = unfading.load_model("m").predict({"code": ["101", "X7"]})
    assert predicted[0] == pytest.approx(50, abs=0.5)


def test_files_from_before_and_after_a_reused_name_each_keep_their_meaning():
    def month(shift, column, *plans):
        return {column: X + shift, "y": np.repeat(plans, 40)}

    jan, feb = (
        month(0, "use", "basic", "plus", "pro"),
        month(0.001, "usage", "legacy", "basic", "pro"),
    )
    unfading.learn("m", jan, SMALL, target="y")
    unfading.learn("m", feb, rename={"basic": "legacy", "plus": "basic", "use": "usage"})
    for files in ([jan, feb], [feb], [jan]):
        assert unfading.learn("m", files, fresh=True).status == "created"
        assert unfading.load_model("m").predict({"usage": [0.5, 1.5]}).tolist() == [
            "legacy",
            "basic",
        ]
    with pytest.raises(unfading.InputError, match="both former and present names"):
        unfading.learn("m", month(0.002, "usage", "legacy", "basic", "plus"))


def test_categories_that_the_user_named_stay_categories():
    table = {"shop": np.arange(120) % 3, "y": X}
    unfading.learn("m", table, SMALL, target="y", categories=["shop"])
    unfading.learn("m", table, fresh=True)
    with pytest.warns(UserWarning, match="categories that the model has not seen"):
        unfading.predict("m", {"shop": [7]})


def test_a_renamed_class_keeps_its_new_name():
    first = pl.DataFrame({"x": X, "y": np.where(X < 1.5, "cat", "dog")})
    second = pl.DataFrame({"x": X + 0.001, "y": np.where(X < 1.5, "feline", "dog")})
    unfading.learn("m", first, SMALL, target="y")
    unfading.learn("m", second, rename={"cat": "feline"})
    unfading.learn("m", [first, second], fresh=True)
    assert sorted(unfading.load_model("m").classes) == ["dog", "feline"]


def test_another_target_gets_its_own_kind_and_the_kept_seed_is_named():
    table = {"x": X, "y": np.where(X < 1.5, "cat", "dog"), "q": np.arange(120) // 3}
    unfading.learn("m", table, SMALL, target="y", features=["x"], seed=5, metric="macro_f1")
    update = unfading.learn("m", table, fresh=True, target="q")
    assert unfading.history("m")["kind"] == "numbers"
    assert "The model keeps its first seed, 5." in update.warnings


def test_the_targets_may_change_their_order_and_a_dropped_column_may_be_gone():
    table = {"x": X, "b": WEIGHTS, "y": 2 * X, "z": 100 - 9 * X}
    unfading.learn("m", table, SMALL, target="y,z", max_drop=0.05)
    del table["b"]
    assert unfading.learn("m", table, fresh=True, target="z,y", drop="b").status == "created"
    assert unfading.load_model("m").predict({"x": 1}) == pytest.approx([91, 2], abs=0.05)
