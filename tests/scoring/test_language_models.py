"""`compare` on the logs of lm-evaluation-harness."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import unfading
from unfading import InputError

SMALL, LARGE = [1] * 30 + [0] * 10, [1] * 150 + [0] * 50


def write_run(name, tasks, date="2026-01-01T10-00-00.1", shots=0, samples=True, topic="q"):
    """`tasks` has each question's accuracy. The group `all` weighs its tasks equally."""
    folder = Path(name, "model")
    folder.mkdir(parents=True, exist_ok=True)
    listed = [
        {"metric": "acc", "aggregation": "mean", "higher_is_better": True},
        {"metric": "bleu", "aggregation": "bleu", "higher_is_better": True},
    ]
    results = {task: {"acc,none": np.mean(rows), "bleu,none": 30.0} for task, rows in tasks.items()}
    report = {
        "results": results | {"all": {"acc,none": np.mean([*map(np.mean, tasks.values())])}},
        "group_subtasks": {"all": list(tasks)},
        "configs": {task: {"metric_list": listed} for task in tasks},
        "n-shot": dict.fromkeys(tasks, shots),
        "n-samples": {task: {"effective": len(rows)} for task, rows in tasks.items()},
    }
    (folder / f"results_{date}.json").write_text(json.dumps(report))
    for task, rows in tasks.items() if samples else ():
        lines = [
            {"doc_id": i, "doc": {"question": f"={topic}{i}"}, "doc_hash": f"{topic}{i}"}
            | {"filter": "none", "prompt_hash": "p", "acc": right, "bleu": ["truth", "output"]}
            for i, right in enumerate(rows)
        ]
        order = np.random.default_rng(len(name)).permutation(len(lines))  # as several GPUs write
        text = "\n".join(json.dumps(lines[i]) for i in order)
        (folder / f"samples_{task}_{date}.jsonl").write_text(text)


def test_the_worst_task_comes_first_and_its_questions_are_listed(cli):
    write_run("old", {"two_words": SMALL, "large": LARGE})
    write_run("newer", {"two_words": [0] * 20 + SMALL[20:], "large": [0, *LARGE[1:-2], 1, 1]})
    found = cli("compare old newer --json").json
    worst = found["groups"][0]
    assert (worst["by"], worst["value"], worst["metric"], worst["worse"]) == (
        "task",
        "two_words",
        "acc",
        True,
    )
    assert (worst["old"], worst["new"], worst["right_to_wrong"]) == (0.75, 0.25, 20)
    by_name = {(each["value"], each["metric"]): each for each in found["groups"]}
    assert by_name["all", "acc"]["new"] == approx((0.25 + 0.755) / 2)
    assert not by_name["large", "acc"]["worse"]
    assert (
        by_name["large", "bleu"]["interval"] is None and "cannot be paired" in found["warnings"][-1]
    )

    gated = cli("compare old newer --max-drop 0.1 --list lost.csv --out report")
    assert gated.status == 3 and "not paired" in gated.out
    assert "two_words (acc)" in Path("report/report.html").read_text(encoding="utf-8")
    lost = list(csv.DictReader(Path("lost.csv").read_text().splitlines()))
    assert len(lost) == 21 and "=q0" in lost[0]["doc"]
    assert cli("compare newer old --max-drop 0").status == 0


def test_intervals_widen_with_the_number_of_tasks_and_the_latest_run_counts():
    widths = []
    for count in (1, 20):
        tasks = {f"task{i}": LARGE for i in range(count)}
        write_run(f"old{count}", tasks)
        write_run(f"new{count}", tasks | {"task0": [0] * 200}, date="2025-01-01T10-00-00.1")
        write_run(f"new{count}", tasks | {"task0": [0] * 9 + LARGE[9:]})
        groups = unfading.compare(f"old{count}", f"new{count}", metric="acc").groups
        (first,) = [each for each in groups if each["value"] == "task0"]
        assert first["change"] == approx(-0.045)
        widths.append(np.ptp(first["interval"]))
    assert widths[1] > 1.25 * widths[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": False}, "--log_samples"),
        ({"shots": 5}, "different few-shot settings"),
        ({"topic": "other"}, "different questions in task: question 0"),
        ({"tasks": {"task": SMALL}}, "the same --limit"),
        ({"tasks": {"another": LARGE}}, "no task in common"),
    ],
)
def test_runs_that_cannot_be_paired_say_why(changes, message):
    write_run("old", {"task": LARGE})
    write_run("new", **{"tasks": {"task": LARGE}} | changes)
    with pytest.raises(InputError, match=message):
        unfading.compare("old", "new")


def test_it_needs_no_pytorch():
    write_run("old", {"task": SMALL})
    code = "import sys, unfading; unfading.compare('old', 'old'); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_real_logs_give_their_known_values(data):
    old = data / "lm-eval/smollm2/HuggingFaceTB__SmolLM2-135M"
    new = old.with_name(f"{old.name}-Instruct")
    groups = {(g["value"], g["filter"]): g for g in unfading.compare(old, new).groups}
    expected = {
        ("bbh_zeroshot_boolean_expressions", "flexible-extract"): [0.595, 0.47, 83],
        ("bbh_zeroshot_boolean_expressions", "strict-match"): [0, 0, 0],
        ("blimp_wh_island", "none"): [0.69, 0.765, 17],
    }
    for key, values in expected.items():
        assert [groups[key][name] for name in ("old", "new", "right_to_wrong")] == approx(values)


def test_two_dated_results_files_of_any_name_are_runs():
    for name, rows in (("a", SMALL), ("b", [0] * 40)):
        date = f"2026-01-01T10-00-0{sum(rows) % 7}.1"
        write_run("same", {"task": rows}, date)
        Path(f"same/model/results_{date}.json").rename(f"same/model/{name}_{date}.json")
    old, new = sorted(Path("same/model").glob("?_*.json"))
    assert unfading.compare(old, new).overall["change"] == -0.75


def test_the_list_names_the_option_that_each_model_chose():
    for name, right, likelihoods in (("old", 1, ("-1.5", "-2e1")), ("new", 0, ("-9.0", "-0.2"))):
        write_run(name, {"task": [right]})
        (file,) = Path(name).rglob("samples_*")
        options = [[each, "False"] for each in likelihoods]
        file.write_text(json.dumps(json.loads(file.read_text()) | {"filtered_resps": options}))
    listed = unfading.compare("old", "new").right_to_wrong
    assert listed.select("old answer", "new answer").row(0) == ("option 0", "option 1")
