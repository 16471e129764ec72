"""A hierarchy matches a named layout or is refused, and its labels stay as written."""

import json
from pathlib import Path

import pandas as pd
import pytest

from unfading import InputError
from unfading.data.label_sets import with_whole_numbers
from unfading.readers.hierarchies import read_hierarchy

PARENTS = {"animal": None, "bear": "animal", "polar": "bear", "cat": "animal", "bus": None}
RECORDS = [{"child": child, "parent": parent} for child, parent in PARENTS.items()]
BEAR = {"name": "bear", "children": [{"name": "polar", "value": 3}]}
NODES = [{"name": "animal", "children": [BEAR, {"name": "cat", "children": None}]}, {"name": "bus"}]


def from_file(text, name="tree.json"):
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return read_hierarchy(name).parents


@pytest.mark.parametrize(
    "tree",
    [
        PARENTS,
        {"animal": {"bear": ["polar"], "cat": None}, "bus": []},
        {"animal": [{"bear": ["polar"]}, "cat"], "bus": {}},
        {"bear": ["polar"], "animal": ["bear", "cat"], "bus": None},
        {"super_classes": {"animal": [{"bear": ["polar"]}, "cat"]}, "other_sub_classes": ["bus"]},
        RECORDS,
        [{"Child": each["child"], "Parent": each["parent"] or "", "rows": 3} for each in RECORDS],
        NODES,
    ],
)
def test_each_layout_gives_the_same_hierarchy_from_a_file_and_from_python(tree):
    assert from_file(tree) == read_hierarchy(tree).parents == PARENTS


def test_paths_may_have_commas_ids_and_any_space():
    text = "1 - food, drink\n2 - food, drink\xa0>\xa0tea\n"
    assert from_file(text, "tree.txt") == {"food, drink": None, "tea": "food, drink"}
    text = "gid://shop/ap-1 : pets > cat\ngid://shop/ap-2 : pets > dog\n"
    assert from_file(text, "tree.txt") == {"pets": None, "cat": "pets", "dog": "pets"}
    assert from_file("B2 - pets > cat\nB2 - pets > dog\n", "tree.txt")["dog"] == "B2 - pets"
    assert from_file("1 - pets > cat\n1 - pets > dog\n", "tree.txt")["dog"] == "pets"
    assert from_file("4x4 - cars > jeep\npets > dog\n", "tree.txt")["jeep"] == "4x4 - cars"


def test_a_root_node_is_a_class_and_fields_may_be_names():
    assert from_file(BEAR) == {"bear": None, "polar": "bear"}
    family = {"person": {"child": [], "parent": []}, "children": ["toys"]}
    assert from_file(family)["child"] == "person" and from_file(family)["toys"] == "children"


@pytest.mark.parametrize(
    "tree",
    [
        [{"id": "a", "name": "A", "child_ids": ["b"]}, {"id": "b", "name": "B", "child_ids": []}],
        [{"id": "1", "name": "A", "children": ["2"]}, {"id": "2", "name": "B", "children": []}],
        {"LabelName": "/m/all", "Subcategory": [{"LabelName": "/m/saw"}]},
        {"categories": [{"id": 1, "name": "cat", "supercategory": "animal"}]},
        {"name": "life", "children": [{"name": "animal", "items": [{"name": "cat"}]}]},
        {"name": "life", "children": [{"title": "animal"}]},
        {"animal": {"children": ["cat", "dog"]}},
        {"cat": {"parent": "animal"}},
        {"cat": {"parents": ["animal"]}},
        {"animal": {"cat": 0, "dog": 1}},
        {"animal": ["cat", "dog"], "plant": "oak"},
        {"hierarchy": {"animal": ["cat"]}},
        {"labels": ["cat", "oak"], "parents": ["animal", "plant"]},
        {"kind": ["cat", "dog", "oak", "elm"], "realm": ["animal", "animal", "plant", "plant"]},
        {"parent_to_children": {"animal": ["cat"]}},
        [{"id": 1, "child": "animal", "parent": None}, {"id": 2, "child": "cat", "parent": 1}],
        [{"name": "animal", "children": [BEAR]}, {"name": "cat", "parent": "animal"}],
        {"cat": True, "dog": False},
        [["cat", "animal"], ["oak", "plant"]],
        ["cat", "dog"],
        [*RECORDS, {"child": "dog"}],
        {"cat": None},
        3,
        *(pd.DataFrame(RECORDS).to_json(orient=way) for way in ("columns", "index", "split")),
        pd.DataFrame(RECORDS).to_json(orient="table"),
    ],
)
def test_any_other_json_is_refused_with_the_layouts(tree):
    with pytest.raises(InputError, match=r"tree\.json is in no layout.*JSON records.*JSON nodes"):
        from_file(tree)


@pytest.mark.parametrize(
    "text",
    [
        "id,path\n1,animal > cat\n2,animal > dog\n",
        "a,b\ncat,animal\n",
        "child,parent,grandparent\npolar,bear,animal\n",
        "id,child,parent\n1,animal,\n2,cat,1\n",
    ],
)
def test_other_tables_are_refused_with_the_layouts(text):
    with pytest.raises(InputError, match=r"in no layout.*columns child and parent"):
        from_file(text, "tree.csv")


def test_codes_stay_as_written():
    codes = {"250": None, "250.0": "250", "250.1": "250", "250.10": "250.1"}
    assert from_file('{"250": [250.0, {"250.1": [250.10]}]}') == codes
    assert from_file("child,parent\n250.0,250\n250.1,250\n250.10,250.1\n", "t.csv") == codes
    assert from_file("child,parent\n250.0,250\n", "t.csv") == {"250": None, "250.0": "250"}


def test_a_column_that_pandas_made_floats_names_the_same_classes():
    frame = pd.DataFrame({"child": [1, 2, 3], "parent": [None, 1, 1]})
    expected = {"1": None, "2": "1", "3": "1"}
    assert from_file(frame.to_csv(index=False), "t.csv") == expected
    assert from_file(frame.to_json(orient="records")) == expected
    assert (
        read_hierarchy(frame).parents
        == read_hierarchy(frame.to_dict("records")).parents
        == expected
    )


@pytest.mark.parametrize(
    ("columns", "known", "files", "expected"),
    [
        (["3 4", "3.0 4.0"], "", "aa", ["3 4", "3 4"]),
        (["3 3.5", "3.0 3.5"], "", "ab", ["3 3.5", "3 3.5"]),
        (["3 3.5", "3.0 3.5"], "", "aa", ["3 3.5", "3.0 3.5"]),
        (["3 3.0 4.0", "4.0"], "", "ab", ["3 3.0 4.0", "4.0"]),
        (["3.0 3.00"], "", "a", ["3.0 3.00"]),
        (["3.0 4.0", "3"], "3 3.0 4", "aa", ["3.0 4", "3"]),
    ],
)
def test_two_spellings_are_joined_only_if_no_file_has_both(columns, known, files, expected):
    sets = [[(name,) for name in column.split()] for column in columns]
    found = with_whole_numbers(sets, known.split(), list(files))
    assert [" ".join(name for (name,) in column) for column in found] == expected
