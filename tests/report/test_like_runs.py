"""A table holds only like runs, and figures from papers keep their rows, sources and scale."""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import unfading
from helpers import small_labels, small_values
from unfading import InputError, Result, Results
from unfading.report.analysis import analyse

STUDY = """
seeds = [0]
source = "Cole (2019)"
streams = [{ name = "iirc-toy", label = "toy", set = { superclasses = 2, train_rows = 60 } }]
methods = [
    { name = "ncm", label = "NCM", published = { acc = 0.3, after_1 = 0.4 } },
    { name = "joint:epochs=1", label = "Joint", published = { acc = 0.999 } },
]
quoted = [
    { label = "Theirs", source = "Ames (2020)", figures = { acc = 0.987, stored_rows = 2000 } },
    { label = "Theirs", source = "Bell (2021)", figures = { acc = [0.965, 0.01] } },
]
"""


def run(seed, acc, label="m", settings=None, **provenance):
    return Result(
        "s", label, seed, seed, label, stream_label="s", stream_settings=settings or {},
        tasks=["0", "1", "2"], curve=[0.9, 0.8, acc], metrics={"acc": acc}, provenance=provenance,
    )  # fmt: skip


def rows(text):
    lines = [line for line in text.replace("\\", "").splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:1] + lines[2:]]


def table(results, *columns, **options):
    return unfading.table(results, columns or ["acc"], format="markdown", **options)


@pytest.mark.parametrize(
    ("old", "new", "whose"),
    [
        ({"code": "a"}, {"code": "b"}, "the method"),
        ({"results_version": 1}, {"results_version": 2}, "Unfading"),
        ({"version": "0.3.0"}, {"version": "0.4.0", "results_version": 1}, "Unfading"),
        ({"metric_code": {"gain": "a"}}, {"metric_code": {"gain": "b"}}, "the metric gain"),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_runs_of_different_code_never_share_a_row(old, new, whose, seed):
    runs = [run(0, 0.2, **old), run(seed, 0.6, **new)]
    for given in (runs, [Results([each]) for each in runs]):
        assert rows(table(given))[1:] == [["m (code 1)", "0.200"], ["m (code 2)", "**0.600**"]]
        assert f"different versions of {whose}" in table(given)
    assert len(analyse(Results(runs))[0].sections[0].groups) == 2


def test_what_changes_no_score_splits_no_row():
    same = {"results_version": 1, "code": "a"}
    old = run(0, 0.2, settings={"data": "here", "order": [0, 1]}, version="0.4.0", **same)
    new = run(1, 0.6, settings={"data": "there", "order": [1, 0]}, version="0.4.1", **same)
    assert rows(table([old, new]))[1:] == [["m", "0.400 ± 0.283"]]


def test_one_command_of_an_earlier_release_stays_one_row():
    runs = [run(seed, 0.2, code=str(seed), version="0.3.0") for seed in (0, 1)]
    unfading.save_results(Results(runs, {"experiments": [{"streams": ["s"]}]}), "old")
    assert rows(table("old"))[1:] == [["m", "0.200 ± 0.000"]]


@pytest.mark.parametrize(
    ("settings", "title", "note"),
    [
        ({"tasks": 3, "split": "validation"}, "s:split=validation", "validation rows"),
        ({"tasks": 3, "rows_per_class": 5}, "s:rows_per_class=5", "shrunk to 5 rows"),
        ({"tasks": 9}, "s:tasks=9", ""),
    ],
)
def test_runs_on_unlike_streams_never_share_a_column(settings, title, note):
    text = table([run(0, 0.2, settings={"tasks": 3}), run(1, 0.6, settings=settings)])
    assert rows(text)[0][2] == f"{title} ACC" and rows(text)[1] == ["m", "0.200", "0.600"]
    assert note in text


def test_means_that_print_alike_are_both_bold():
    runs = [run(0, 0.5001, "a"), run(0, 0.5003, "b"), run(0, 0.4, "c")]
    assert [row[1] for row in rows(table(runs))[1:]] == ["**0.500**", "**0.500**", "0.400"]
    assert [row[1] for row in rows(table(runs, percent=True))[1:3]] == ["50.01", "**50.03**"]


def test_a_metric_that_the_first_run_lacks_keeps_its_title_units_and_direction():
    about = {"mae": {"title": "MAE", "direction": -1}}
    scored = [
        replace(run(0, 0.5, label), metrics={"acc": 0.5, "mae": mae}, chosen_metrics=about)
        for label, mae in (("a", 3.0), ("b", 2.0))
    ]
    assert rows(table([run(0, 0.5), *scored], "mae", percent=True)) == [
        ["method", "MAE"],
        ["m", "n/a"],
        ["a", "3.000"],
        ["b", "**2.000**"],
    ]
    tuned = replace(run(0, 0.5), cost={"trainable_weights": 120_000, "frozen_bytes": 2e6})
    assert rows(table([tuned], *tuned.cost)) == [
        ["method", "trainable weights", "frozen state"],
        ["m", "120,000", "2.0 MB"],
    ]


def test_a_column_can_be_the_score_after_any_task():
    assert rows(table([run(0, 0.2)], "after_1")) == [["method", "R² after task 1"], ["m", "0.800"]]
    numbered_from_1 = replace(run(0, 0.2), tasks=["1", "2", "3"])
    named = replace(run(0, 0.2), tasks=["x", "y", "z"], metric_curves={"mae": [3.0, 2.0, 1.0]})
    assert rows(table([numbered_from_1], "after_1"))[1] == ["m", "0.900"]
    assert rows(table([named], "after_y", "after_0", "mae_after_y"))[1][1:] == [
        "0.800",
        "0.900",
        "2.000",
    ]
    with pytest.raises(InputError, match=r"Unknown column 'after_3'.*after_2"):
        table([run(0, 0.2)], "after_3")


def test_every_key_of_a_result_has_a_title():
    result = unfading.evaluate(unfading.learners.NCM(), small_labels())
    header = rows(table([result], *result.metrics, "js_after_1"))[0]
    assert "subclass pw-JS" in header and not [title for title in header if "_" in title]


def test_quoted_rows_keep_their_sources_wherever_their_runs_go(cli):
    Path("s.toml").write_text(STUDY)
    assert len(cli("study s.toml --only NCM --jobs 1 --out out --json").json["runs"]) == 1
    other = unfading.load_results("out").runs[0]
    unfading.save_results([replace(other, label="other")], "more")
    quoted = [["Joint † ‡1", "99.90"], ["Theirs ‡2", "**98.70**"], ["Theirs ‡3", "96.50 ± 1.00"]]

    def check(command):
        text = cli(command, "--percent --format markdown").out
        assert [row[:2] for row in rows(text)[-3:]] == quoted and text.count("**") == 2
        assert "‡2 Not run here, but quoted from Ames" in text and "‡3 Not run" in text

    for command in ("table out", "table out --all", "table more out", "table out out"):
        check(command)
    beside = rows(cli("table more out --published --columns after_1 --format markdown").out)
    assert beside[0][2] == "published" and beside[2][::2] == ["NCM", "0.400"]
    records = list(csv.reader(cli("table out --columns stored_rows --format csv").out.splitlines()))
    assert records[3] == ["Theirs ‡2", "2000.0", "Ames (2020)"]

    unlike = replace(other, label="other", stream_settings={"superclasses": 3}, provenance={})
    assert rows(table(["out", unlike]))[-1][1:] == ["0.965 ± 0.010", ""]

    unfading.run(small_values(), ["ridge:features=50"], [0], "out")
    assert "Theirs" not in cli("table out").out
    assert "quoted from Bell" in cli("table out --all --columns acc").out


def test_a_study_on_other_settings_is_not_judged(cli):
    Path("s.toml").write_text(STUDY)
    shown = cli("study s.toml --only NCM --set test_rows=9 --jobs 1 --out out --no-report").out
    assert (
        "toy:test_rows=9 departs from its study's protocol" in shown and "means agree" not in shown
    )
    assert "n/a" in shown and "departs" in cli("table out --published").out
    assert cli("study s.toml --only NMC").is_refusal("Valid: NCM")


class Level(unfading.Learner):
    def __init__(self, level=0.0):
        self.level = level

    def learn(self, lesson):
        pass

    def predict(self, x):
        return np.full(len(x), self.level)


def test_all_runs_of_a_folder_are_those_that_the_last_command_has_not_outdated():
    def store(level, seeds):
        method = f"{__name__}::Level:label=mine,level={level}"
        with ThreadPoolExecutor(1) as executor:
            unfading.run(small_values(), [method], seeds, "out", executor=executor)
        runs = unfading.load_results("out", every_run=True).runs
        return sorted((each.method_settings["level"], each.seed) for each in runs)

    store(1, [0])
    assert store(1, [1]) == [(1, 0), (1, 1)]
    assert store(2, [2]) == [(2, 2)]
    assert store(1, [0]) == [(1, 0), (1, 1)]  # going back reuses a file that is not the newest


def test_a_stream_that_each_seed_draws_is_one_stream():
    def drawn(seed):
        x = np.random.default_rng(seed).normal(size=40)
        return unfading.streams.from_arrays(x, x, np.arange(40) // 20, seed=seed)

    for name, level in (("a", 0.0), ("b", 1.0)):
        unfading.run(drawn, [Level(level)], [0, 1], name)
    header, *lines = rows(table(["a", "b"]))
    assert header == ["method", "ACC"] and all("±" in line[1] for line in lines)
    assert len(unfading.load_results("a", every_run=True).runs) == 2
