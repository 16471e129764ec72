"""Published figures beside ours, ranking by another metric, and the table for a paper."""

from dataclasses import replace
from pathlib import Path

import pytest

import unfading
from unfading import Result

STUDY = """
seeds = "0-1"
source = "A paper"
streams = [{ name = "ten-part", set = { tasks = 2 } }]
recipe = { steps = 3 }
methods = [
    { name = "naive", published = { la = [0.0, 100.0] } },
    { name = "replay:steps=5", published = { acc = [0.99, 0.005], la = -70.0 } },
]
"""


def runs(stream, label, *scores, **fields):
    return [
        Result(
            stream, label, seed, seed, label, stream_label=stream, tasks=["2024", "2025"],
            metrics={"acc": acc, "forgetting": acc / 2, "next": 1 - acc},
            cost={"stored_rows": 7}, provenance={"data": str(seed)}, **fields,
        )
        for seed, acc in enumerate(scores)
    ]  # fmt: skip


def test_a_study_shows_published_figures_and_takes_another_method(cli):
    Path("s.toml").write_text(STUDY)
    shown = cli("study s.toml -m si -m ridge:features=50 --jobs 1 --out out")
    lines = {line.split()[0]: line.strip() for line in shown.out.splitlines()[3:7]}
    assert list(lines) == ["naive", "replay:steps=5", "si", "ridge:features=50"]
    assert "0.990 ± 0.005" in shown.out and "no (ACC, LA)" in shown.out and " yes" in shown.out
    assert "1 of 3 means agree" in shown.out and "Source: A paper." in shown.out
    steps = {run.label: run.cost["steps"] for run in unfading.load_results("out").runs}
    assert list(steps.values()) == [6, 10, 6, 0]
    assert cli("report out").out == shown.out
    paper = cli("table out --published --percent --format markdown").out.splitlines()
    assert paper[0] == "| method | ACC | published |" and paper[3].endswith("| 99.00 ± 0.50 |")
    assert "Stored already: 4" in cli("study s.toml --check --out out").out
    assert "no (ACC, LA)" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("la = -70.0", "ac = -70.0", "Did you mean 'acc'"),
        ("set = { tasks = 2 }", "sweep = { tasks = [2, 3] }", "one stream"),
    ],
)
def test_a_published_figure_needs_a_metric_and_one_stream(cli, old, new, words):
    Path("s.toml").write_text(STUDY.replace(old, new))
    assert cli("study s.toml --check").is_refusal(words)


def test_studies_are_listed_and_found_by_name(cli):
    assert "split-mnist" in cli("list --json").json["studies"]
    assert cli("study ten-prat").is_refusal("Did you mean 'ten-part'")
    assert cli("study ten-part --data .").is_refusal("No stream")


def test_the_table_for_a_paper(cli):
    first = runs("s_1", "a", 0.5, 0.7) + runs("s_1", "b", 0.2, 0.2)
    unfading.save_results(runs("s_1", "top", 0.9, 0.9, upper_bound=True) + first, "one")
    unfading.save_results(runs("t", "b", 0.3), "two")
    assert cli("table one two --columns acc,forgetting --percent").out.splitlines()[1:-2] == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & \multicolumn{2}{c}{s\_1} & \multicolumn{2}{c}{t} \\",
        r"\cmidrule(lr){2-3}\cmidrule(lr){4-5}",
        r"method & ACC & forgetting & ACC & forgetting \\",
        r"\midrule",
        r"a & {\bfseries\boldmath 60.00 $\pm$ 14.14} & 30.00 $\pm$ 7.07 &  &  \\",
        r"b & 20.00 $\pm$ 0.00 & {\bfseries\boldmath 10.00 $\pm$ 0.00} & 30.00 & 15.00 \\",
        r"top $\dagger$ & 90.00 $\pm$ 0.00 & 45.00 $\pm$ 0.00 &  &  \\",
    ]
    assert "| a | **0.600 ± 0.141** | **7** |" in unfading.table(
        first, ["acc", "stored_rows"], format="markdown"
    )
    with pytest.raises(unfading.InputError, match="different settings"):
        unfading.table([*first, *runs("s_1", "a", 0.1, method_settings={"steps": 1})])
    assert cli("table one --columns acc,bwt").is_refusal("Unknown column 'bwt'")


def test_on_next_an_upper_bound_competes(cli):
    everyone = runs("s", "a", 0.9, 0.8) + runs("s", "b", 0.5, 0.6)
    everyone += runs("s", "all", 0.2, 0.1, upper_bound=True)
    unfading.save_results([replace(r, stream_settings={"holdout": "last"}) for r in everyone], "r")
    usual, by_next, by_loss = (
        cli("report r", flag).out for flag in ("", "--rank next", "--rank forgetting")
    )
    finding = "For the next period, all is best, with R² 0.850 ± 0.071 and 7 stored rows."
    assert "a does best, with ACC" in usual and finding in usual
    assert "all does best, with next 0.850" in by_next and "all is 0.400 ahead of b" in by_next
    assert "b does best, with forgetting" in by_loss and "b is 0.150 ahead of a" in by_loss
    assert cli("report r --rank nxet").is_refusal("Did you mean 'next'")


def test_an_own_metric_shows_which_way_is_better_or_must_say_so(cli):
    command = "run ten-part --set tasks=2 --seeds 0 --jobs 1 -m naive:steps=1 -m ridge:features=300"
    command += (
        " --no-report --metric sklearn.metrics::mean_absolute_error --rank mean_absolute_error"
    )
    assert "ridge:features=300 does best" in cli(command).out
    assert "naive:steps=1 does best" in cli(command + ":high").out
    Path("flat.py").write_text("def flat(truth, predictions):\n    return 1.0\n")
    unclear = command.partition(" --metric")[0] + " --metric flat.py::flat --rank flat"
    assert cli(unclear).is_refusal("flat:low")
