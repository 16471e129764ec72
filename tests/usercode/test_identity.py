"""Different runs never share a stored result, and the same run always repeats."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import unfading
from helpers import small_values
from unfading import InputError, evaluate
from unfading.state.stateful import pack, unpack
from unfading.usercode.identity import identity

OWN = """
import numpy as np, unfading
from neighbour import VALUE
class {}(unfading.Learner):
    def __init__(self): self.drawn = np.random.random()
    def learn(self, lesson): pass
    def predict(self, x): return np.full(len(x), VALUE)
    def diagnostics(self): return {{"value": VALUE, "drawn": self.drawn}}
"""


@dataclass
class Options:
    value: float


class Constant(unfading.Learner):
    def __init__(self, options=None):
        self.value = options.value if options else 0

    def learn(self, lesson):
        pass

    def predict(self, x):
        return np.full(len(x), self.value)


def stored_acc(learner):
    return unfading.run(small_values(), [learner], 0, "out").runs[0].metrics["acc"]


def test_objects_are_told_apart_by_content():
    def closure(value):
        return lambda: value

    def local_class(given):
        return type("Local", (), {"__module__": "__main__", "value": given})

    for make in (
        Options,
        closure,
        local_class,
        np.float32,
        torch.tensor,
        lambda v: partial(max, v),
    ):
        assert identity(make(1.0)) == identity(make(1.0)) != identity(make(2.0))


def test_a_result_is_not_reused_for_other_options_or_attributes():
    changed = Constant()
    changed.value = 3
    assert (
        len(
            {
                stored_acc(each)
                for each in (Constant(), changed, Constant(Options(1)), Constant(Options(2)))
            }
        )
        == 4
    )


def test_a_change_after_a_run_is_not_silently_undone():
    learner = Constant()
    evaluate(learner, small_values())
    learner.value = 5
    with pytest.raises(InputError, match=r"Constant\.value was changed"):
        evaluate(learner, small_values())


def test_each_file_gets_its_own_current_helpers_and_a_seeded_init():
    def run():
        with ThreadPoolExecutor(1) as executor:
            results = unfading.run(
                small_values(), ["P/own.py::P", "Q/own.py::Q"], [0, 1], "out", executor=executor
            )
        assert [each.error for each in results.runs] == [None] * 4
        return [each.diagnostics for each in results.runs]

    for value, name in enumerate("PQ"):
        Path(name).mkdir()
        Path(name, "own.py").write_text(OWN.format(name))
        Path(name, "neighbour.py").write_text(f"VALUE = {value}")
    first = run()
    Path("Q/neighbour.py").write_text("VALUE = 7")
    second = run()
    assert [each["value"] for each in first + second] == [0, 1, 0, 1, 0, 7, 0, 7]
    assert first[1]["drawn"] == second[1]["drawn"] != second[3]["drawn"]


def test_all_stored_runs_never_mix_old_data_with_new():
    unfading.run(small_values(), [Constant()], [0, 1], "out")
    new = small_values(noise=0.5)
    unfading.run(new, [Constant()], [0], "out")
    runs = unfading.load_results("out", every_run=True).runs
    assert [each.provenance["data"] for each in runs] == [new.fingerprint]


def test_bfloat16_state_comes_back_whole():
    tensor = torch.tensor([1.5, 3e30]).bfloat16()
    restored = unpack(pack(tensor))
    assert restored.dtype == torch.bfloat16 and restored.equal(tensor)
