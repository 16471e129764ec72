"""What `learn --fresh` remembers, and what it infers again."""

import numpy as np
import polars as pl
import pytest

import unfading

SMALL = "ridge:features=50"
X = np.arange(120) / 40


def test_a_corrected_column_is_read_as_numbers():
    unfading.learn("m", {"x": [f"{x} kg" for x in X], "y": 2 * X}, SMALL, target="y")
    update = unfading.learn("m", {"x": X, "y": 2 * X}, fresh=True)
    assert update.batches[0]["after"] > 0.99
    assert any("'x' was a column of categories" in each for each in update.warnings)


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
