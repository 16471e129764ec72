"""What the manual shows exists, and what it has shown stays."""

import re
from functools import reduce

import pytest
import typer

import unfading
from helpers import ROOT
from unfading.cli import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Programs rely on these. To take one out, give its upgrade step in the changelog.
PROMISED = """
    Checkpoint Evaluator Learner Learner.Settings Lesson Lesson.batches Lesson.dataset Spec
    as_estimator check_learner compare evaluate history learn load_learner load_model load_results
    predict run run_study save_results score_predictions table undo write_report
    figures.curves figures.sweep metrics.pw_js metrics.r2 metrics.summarize
    streams.from_arrays streams.from_images streams.from_table streams.load
    learners.Batch learners.EWC learners.Estimator learners.NCM learners.Naive learners.Plan
    learners.Replay learners.Ridge learners.combine learners.make
"""
HOOKS = "amended consolidate custom_step distils own_modules plan predict_scores prepare teacher"


def exists(name):
    try:
        reduce(getattr, name.split("."), unfading)
    except AttributeError:
        return False
    return True


def code_in(page):
    """Its blocks and its inline code."""
    return re.findall(r"^```.*?^```|`[^`]+`", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def missing_names(code):
    in_full = re.findall(r"(?<![\w/.-])unfading\.((?:\w+\.)*\w+)", code)
    short = re.findall(r"(?<![\w/.-])((?:learners|streams|metrics|figures)\.\w+)\(", code)
    return [name for name in in_full + short if name != "json" and not exists(name)]


def missing_flags(code):
    commands = typer.main.get_command(app).commands
    flags = {
        name: {"--help", *(f for each in command.params for f in each.opts + each.secondary_opts)}
        for name, command in commands.items()
    }
    missing = []
    for name, rest in re.findall(rf"(?:unfading |`)({'|'.join(commands)})( [^\n`|]*)", code):
        missing += [f for f in re.findall(r" (--[\w-]+)", rest) if f not in flags[name]]
    return missing


def test_the_promised_names_stay():
    hooks = [f"learners.GradientLearner.{hook}" for hook in HOOKS.split()]
    assert [name for name in PROMISED.split() + hooks if not exists(name)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_names_and_flags_that_a_page_shows_exist(page):
    code = "\n".join(code_in(page))
    assert missing_names(code) + missing_flags(code) == []


def test_that_check_notices():
    assert missing_names("unfading.streams.gone, learners.lost()") == [
        "streams.gone",
        "learners.lost",
    ]
    assert missing_flags("unfading run toy --seeds 0 --gone\n`table --lost`") == [
        "--gone",
        "--lost",
    ]
