"""250.0 is a class of its own wherever a file or the hierarchy has it beside 250."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unfading
from unfading import streams

TREE = {"250": ["250.0", "250.1"], "401": ["401.0", "401.1"]}
LEAVES = [leaf for below in TREE.values() for leaf in below]


def write(labels):
    x = np.arange(40 * len(labels)) % len(labels)
    frame = pl.DataFrame({"x": x + np.sin(np.arange(len(x))) / 9, "t": 0, "y": labels * 40})
    frame.write_csv("t.csv")
    return frame


def test_a_hierarchy_keeps_its_codes_in_a_stream():
    frame = write(LEAVES)
    floats = frame.with_columns(pl.col("y").cast(pl.Float64))
    made = [streams.from_table(each, target="y", hierarchy=TREE) for each in ("t.csv", floats)]
    made.append(streams.from_arrays(frame["x"], frame["y"].to_list(), hierarchy=TREE))
    assert [sorted(each.labels.classes) for each in made] == [sorted([*TREE, *LEAVES])] * 3


def test_a_file_with_both_spellings_has_two_classes():
    write(["250", "250.0", "3"])
    stream = streams.from_table("t.csv", target="y", task="t", kind="classification")
    assert sorted(stream.labels.classes) == ["250", "250.0", "3"]


def test_a_model_learns_the_codes_of_its_hierarchy():
    write(LEAVES)
    unfading.learn("model", "t.csv", target="y", hierarchy=TREE)
    assert set(LEAVES) <= set(unfading.load_model("model").classes)


@pytest.mark.parametrize("hierarchy", [TREE, None])
def test_a_parent_is_not_the_right_answer_for_its_child(hierarchy):
    rows = [f"{leaf},{'250' if leaf == '250.0' else leaf}" for leaf in LEAVES * 10]
    Path("p.csv").write_text("\n".join(["gold,pred", *rows]))
    found = unfading.compare("p.csv", "p.csv", hierarchy=hierarchy)
    assert "250.0" in [group["value"] for group in found.groups]
