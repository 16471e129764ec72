"""An edit to any code that a script's learner reaches is a new version, and nothing else is."""

import importlib
import sys
from pathlib import Path

import pytest

import unfading
from helpers import small_values
from unfading.usercode.versions import method_version

SCRIPT = """
import functools, numpy as np, unfading
{}
losses = []
class Level(unfading.Learner):
    def __init__(self, rule=None): self.rule, self.value = rule, 0.0
    def learn(self, lesson):
        losses.append(self.seed)
        {}
    def predict(self, x): return np.full(len(x), self.value)
learner = Level({})
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs text as a script or a notebook would, with its modules freshly imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("rules.py").write_text("from deeper import SHIFT\ndef level(y): return y.mean() + SHIFT")
    Path("deeper.py").write_text("SHIFT = 0")

    def forget():
        for name in ("rules", "deeper"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def run(*parts):
        forget()
        exec(SCRIPT.format(*parts), names := {"__name__": "__main__"})
        return names

    yield run
    forget()


@pytest.mark.parametrize(
    "parts",
    [
        ("from rules import level", "self.value = level(lesson.y)", ""),
        ("import rules", "self.value = rules.level(lesson.y)", ""),
        ("", "from rules import level; self.value = level(lesson.y)", ""),
        ("import rules; RULES = {'a': rules.level}", "self.value = RULES['a'](lesson.y)", ""),
        ("import rules", "self.value = self.rule(lesson.y)", "functools.partial(rules.level)"),
    ],
)
def test_a_stored_run_is_not_reused_after_an_edit_of_a_module(script, parts, capsys):
    def run():
        (result,) = unfading.run(small_values(), [script(*parts)["learner"]], [0], "out").runs
        return result.metrics["acc"], "Reusing" in capsys.readouterr().err

    score, _ = run()
    assert run() == (score, True)
    Path("deeper.py").write_text("SHIFT = 5")
    assert run()[0] < score


def test_a_loop_over_seeds_has_one_version_and_an_edited_constant_another(script):
    names = script("SHIFT = 1", "self.value = SHIFT", "")
    runs = []
    for seed in (0, 1):
        names["seed"] = seed
        runs.append(unfading.evaluate(names["learner"], small_values(seed)))
    edited = script("SHIFT = 2", "self.value = SHIFT", "")["learner"]
    assert "±" in unfading.table(runs, format="markdown")
    assert method_version(names["learner"]) != method_version(edited)
    assert "(code 2)" in unfading.table([*runs, unfading.evaluate(edited, small_values(2))])


def test_a_module_that_was_edited_but_not_reloaded_is_a_version_of_its_own(script):
    parts = "import rules", "self.value = rules.level(lesson.y)", ""
    stale = script(*parts)["learner"]
    Path("rules.py").write_text("def level(y): return y.min()")
    assert method_version(stale) != method_version(script(*parts)["learner"])
