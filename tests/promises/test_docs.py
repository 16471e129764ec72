"""The manual's `sh` and `python` blocks run, page by page. `console` and `py` blocks only show."""

import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from pytest import approx

from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, cli, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(os.fspath(Path.cwd()))
    for language, block in re.findall(
        r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL
    ):
        if language == "python":
            exec(block, {})
            continue
        for name, content, command in re.findall(
            r"cat > (\S+) <<END\n(.*?)END\n|([^\n]+)\n", block, re.DOTALL
        ):
            words = shlex.split(command, comments=True)
            if name:
                Path(name).write_text(content)
            elif words[0] == "python":
                runpy.run_path(words[1], run_name="__main__")
            else:
                done = cli(*([word] for word in words[1:]))
                assert (words[0], done.status) == ("unfading", 0), done.err


# Each example's R² on a task just after learning it. A learner that learns nothing is below 0.
USUAL_SCORES = {
    "own_gradient_method.py": 0.85,
    "own_learner.py": 0.56,
    "own_network.py": 0.66,
    "own_projector.py": 0.83,
}


def learning_accuracy(cli, command):
    options = "--set tasks=2 --seeds 0 --jobs 1 --no-report --json"
    return cli(command.removeprefix("unfading"), options).json["runs"][0]["metrics"]["la"]


@pytest.mark.parametrize(
    "example",
    sorted(set(ROOT.glob("examples/own_*.py")) - {ROOT / "examples/own_loop.py"}),
    ids=lambda path: path.name,
)
def test_an_example_runs_as_a_script_and_by_its_command(example, cli, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(sys, "argv", [str(example)])
    command = runpy.run_path(str(example), run_name="__main__")["__doc__"].splitlines()[-1]
    assert learning_accuracy(cli, command) == approx(USUAL_SCORES[example.name], abs=0.05)


def test_an_example_that_learned_nothing_would_miss_its_score(cli):
    source = (ROOT / "examples/own_learner.py").read_text()
    Path("idle.py").write_text(source.replace("if not self.stored_rows:", "if True:"))
    assert learning_accuracy(cli, "run ten-part -m idle.py::Neighbours") < 0
