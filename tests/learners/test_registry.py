"""A user's function as a method."""

from pathlib import Path

import pytest

from unfading import InputError, learners

CODE = """
from sklearn.tree import DecisionTreeRegressor
from torch import nn
from unfading import learners

def tree(depth=1):
    return DecisionTreeRegressor(max_depth=depth)

def nearest(hcv=False):
    return learners.NCM(hcv=hcv)

def network():
    return nn.Linear(6, 1)

def broken(size):
    pass
"""


@pytest.fixture(autouse=True)
def _users_file():
    Path("mine.py").write_text(CODE)


def test_a_function_gets_its_own_settings_and_its_estimator_the_others():
    tree = learners.make("mine.py::tree:depth=3,min_samples_leaf=7").template
    assert (tree.max_depth, tree.min_samples_leaf) == (3, 7)
    assert learners.make("mine.py::nearest:hcv=true").settings.hcv


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("nearest:keep=3", "keep"),
        ("tree:dept=3", "dept"),
        ("network", "naive:network=mine.py::network"),
        ("broken", "size"),
        ("broken:size=1", "not None"),
    ],
)
def test_a_function_that_gives_no_learner_is_refused(method, words):
    with pytest.raises(InputError, match=words):
        learners.make(f"mine.py::{method}")


def test_a_run_follows_a_change_of_the_function(cli):
    command = "run ten-part -m mine.py::tree --set tasks=2,train_rows=60 --seeds 0 --jobs 1 --json"
    shallow = cli(command).json["runs"][0]["metrics"]["la"]
    Path("mine.py").write_text(CODE.replace("depth=1", "depth=10"))
    assert cli(command).json["runs"][0]["metrics"]["la"] != shallow
