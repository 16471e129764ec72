"""A mistake is found before the long work, and tuning can never lose to the default."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import unfading
from helpers import write_images

OWN = """
import numpy as np, unfading
class Offset(unfading.Learner):
    def __init__(self, offset=0.0): self.offset, self.mean = offset, 0.0
    def learn(self, lesson): self.mean = float(lesson.y.mean())
    def predict(self, x): return np.full(len(x), self.mean + self.offset)
"""
START = 'seeds = [0]\nstreams = [{ name = "ten-part", set = { tasks = 2, train_rows = 40 } }]\n'
TUNED_SI = '{ name = "si", label = "SI", tune = { strength = [0.1, 1.0] } }'


def quoting(*figures):
    rows = [f'{{ label = "X", source = "Y", figures = {{ {each} }} }}' for each in figures]
    return f'methods = ["naive"]\nquoted = [{", ".join(rows)}]'


def conducted(text):
    Path("own.py").write_text(OWN)
    Path("s.toml").write_text(START + text)
    with ThreadPoolExecutor(1) as executor:
        return unfading.run_study("s.toml", "out", executor=executor)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'methods = [{TUNED_SI}, {{ name = "naive", inherit = "SI" }}]', "'strength' of naive"),
        (f'methods = [{TUNED_SI}, {{ name = "ewc", label = "SI" }}]', "both called SI"),
        (f'methods = [{TUNED_SI}, {{ name = "si", label = "SI" }}]', "both called SI"),
        (f'methods = [{TUNED_SI}]\ntuning = {{ metric = "anytime" }}', "score_every"),
        (f"methods = [{TUNED_SI}]\ntuning = {{ minimize = true }}", "NAME:low"),
        ('methods = ["naive"]\nrank = "anytime"', "score_every"),
        ('methods = ["naive"]\nrank = "after_2"', "Unknown metric 'after_2'"),
        ('methods = ["naive:network=own.py::Nothing"]', "'Nothing'"),
        (
            'methods = ["naive"]\nrank = "final_js"\n'
            '[[experiments]]\nstreams = ["iirc-toy", "ten-part"]',
            "final_js",
        ),
        ('methods = [{ name = "naive", published = { acc = 84.8 } }]', "here 0.848"),
        (quoting("acuracy = 0.5"), "Did you mean 'acc'"),
        (quoting("after_2 = 0.5"), "after_2"),
        (quoting("acc = 81.3"), "here 0.813"),
        (quoting("acc = 0.5", "acc = 0.6"), "two figures"),
        (quoting("bwt = -12.5") + '\n[[experiments]]\nstreams = ["iirc-toy"]', "here -0.125"),
        (quoting("acc = [0.5, 1.5]") + '\n[[experiments]]\nstreams = ["iirc-toy"]', "here 0.015"),
    ],
)
def test_check_finds_the_mistake(cli, text, words):
    Path("own.py").write_text(OWN)
    Path("s.toml").write_text(START + text)
    assert cli("study s.toml --check").is_refusal(words)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ('methods = [{ name = "ncm", published = { acuracy = 0.5 } }]', "acuracy"),
        ('methods = [{ name = "ranpac", tune = { feature = [5] } }]', "'features'"),
        ('baseline = "nmc"', "baseline"),
        ('streams = [{ name = "ten-part", set = { task = 2 } }]', "'tasks'"),
    ],
)
def test_a_mistake_in_a_later_experiment_is_found_before_any_features(cli, mistake, words):
    write_images(Path("photos"), {"red": (200, 0, 0), "blue": (0, 0, 200)}, count=5)
    Path("s.toml").write_text(
        'streams = [{ name = "photos", set = { backbone = "patches", classes_per_task = 1 } }]\n'
        f'methods = ["ncm"]\n[[experiments]]\n[[experiments]]\n{mistake}'
    )
    assert cli("study s.toml").is_refusal(words) and not list(Path("cache").glob("features/*"))


def test_check_finds_what_the_flags_cannot_do(cli):
    Path("s.toml").write_text(START + quoting("bwt = -12.5, forgetting = 3.0"))
    assert cli("study s.toml --check --json").json["runs"] == 1  # R² has no floor
    assert cli("study s.toml --check --save-scores").is_refusal("classes")
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert cli("study s.toml --check --out out").is_refusal("report.html")


@pytest.mark.parametrize(
    ("space", "trials", "tried"),
    [
        ("{ low = 5.0, high = 300.0 }", 3, 3),
        ("[10.0, 0.0, 20.0]", 3, 3),
        ("[10.0, 20.0]", 2, 3),
    ],
)
def test_the_default_is_the_first_trial_and_no_trial_is_a_result(cli, space, trials, tried):
    results = conducted(
        f'methods = [{{ name = "own.py::Offset", tune = {{ offset = {space} }} }}]\n'
        f"tuning = {{ trials = {trials}, seeds = [100] }}"
    )
    (search,) = results.about["tuning"]
    offsets = [trial["settings"]["offset"] for trial in search["trials"]]
    assert offsets[0] == search["chosen"]["offset"] == 0 and len(set(offsets)) == tried
    assert cli("study s.toml --check --json").json["tuning_runs"] == len(offsets)
    assert [run.label for run in unfading.load_results("out", True).runs] == ["Offset:offset=0.0"]
    Path("out/results.json").unlink()
    assert len(unfading.load_results("out").runs) == 1


def test_a_run_on_validation_rows_that_was_asked_for_is_a_result():
    for features in (50, 60):
        settings = {"tasks": 2, "train_rows": 40, "split": "validation"}
        unfading.run("ten-part", [f"ridge:features={features}"], [0], "out", settings=settings)
    assert len(unfading.load_results("out", True).runs) == 2


def test_an_heir_takes_the_tuned_value_and_not_the_recipes():
    results = conducted(
        "recipe = { steps = 20, lr = 1e-9 }\ntuning = { trials = 2, seeds = [100] }\n"
        'methods = [{ name = "naive", tune = { lr = [0.01] } }, { name = "si", inherit = "naive" }]'
    )
    assert [run.method_settings["lr"] for run in results.runs] == [0.01, 0.01]
    assert [run.cost["steps"] for run in results.runs] == [40, 40]


def test_tuning_by_a_metric_that_no_run_has_stops_after_one_trial():
    with pytest.raises(unfading.InputError, match="has no next"):
        conducted(
            'methods = [{ name = "ranpac", tune = { features = [10, 20] } }]\n'
            'tuning = { seeds = [100], metric = "next" }\n[[experiments]]\n'
            'streams = [{ name = "iirc-toy", set = { superclasses = 2, train_rows = 60 } }]'
        )
    assert len(list(Path("out/runs").glob("*.json"))) == 1
