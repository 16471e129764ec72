"""`generate` lists a label stream's rows, and `score --stream` knows their truth."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unfading
from helpers import write_images
from unfading import evaluate, learners, streams

SETTINGS = "--set superclasses=2,children=2,orphans=1"


@pytest.fixture
def predictions(cli):
    """The nearest class mean, in a program that has only the generated files."""
    assert cli("generate iirc-toy --out rows --seeds 3", SETTINGS).status == 0
    train, test = (pl.read_csv(f"rows/seed_3/{name}.csv") for name in ("train", "test"))
    x, parts = np.load("rows/seed_3/inputs.npy"), []
    for stage in test["stage"].unique().sort():
        taught = (
            train.filter(pl.col("task_id") <= stage, split="train").group_by("labels").agg("id")
        )
        means = np.array([x[ids].mean(axis=0) for ids in taught["id"].to_list()])
        rows = test.filter(stage=stage)
        best = (x[rows["id"].to_list()] @ (means.T / np.linalg.norm(means, axis=1))).argmax(axis=1)
        parts.append(rows.with_columns(pred=taught["labels"].gather(best)))
    return pl.concat(parts)


def score(cli, rows, *more):
    rows.write_csv("p.csv")
    return cli("score p.csv --stream iirc-toy --seeds 3", SETTINGS, *more)


def test_another_program_gets_the_scores_of_a_run(cli, predictions):
    stream = streams.load("iirc-toy", 3, superclasses=2, children=2, orphans=1)
    run = evaluate(learners.NCM(), stream)
    scores = score(cli, predictions.sample(fraction=1, shuffle=True, seed=0), "--json --out s").json
    assert all(scores[key] == getattr(run, key) for key in ("matrix", "metrics", "label_scores"))
    assert unfading.score_predictions(predictions, stream=stream)["curve"] == run.curve
    stored = unfading.load_results("s").runs[0]
    assert (stored.seed, stored.provenance["data"]) == (3, run.provenance["data"])


def test_an_empty_prediction_counts_and_a_missing_one_is_an_error(cli, predictions):
    is_odd = pl.col("id") % 2 == 1
    emptied = predictions.with_columns(pred=pl.when(~is_odd).then("pred"))
    assert score(cli, emptied, "--json").json["curve"][0] == 0.5
    assert score(cli, predictions.filter(~is_odd)).is_refusal("stage 0", "lacks 50 ids", "empty")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: pl.concat([rows, rows[-1]]), ["repeats 1 id"]),
        (
            lambda rows: pl.concat([rows, rows[0].with_columns(id=rows["id"][:1] * 0)]),
            ["not tested"],
        ),
        (lambda rows: rows.with_columns(id=pl.lit("x")), ["row 2", "'x' is not an id"]),
        (lambda rows: rows.with_columns(pred=pl.lit("grop0")), ["Did you mean 'group0'"]),
        (lambda rows: rows.filter(stage=0), ["ends at stage 0"]),
        (lambda rows: rows.drop("id"), ["'id'"]),
    ],
)
def test_faulty_rows_are_named(cli, predictions, change, words):
    assert score(cli, change(predictions)).is_refusal(*words)


def test_other_rows_are_never_overwritten_and_numbers_are_refused(cli, predictions):
    assert cli("generate iirc-toy --out rows --seeds 3", SETTINGS).status == 0
    assert cli("generate iirc-toy --out rows --seeds 3").is_refusal("other rows")
    predictions.write_csv("p.csv")
    assert cli("score p.csv --stream ten-part").is_refusal("numeric targets")
    assert cli("score p.csv --seeds 3").is_refusal("--stream")


def test_scoring_against_a_stream_loads_no_pytorch(predictions):
    predictions.write_csv("p.csv")
    code = (
        "import atexit, sys; from unfading.cli import main;"
        "atexit.register(lambda: print({'torch', 'numba'} & set(sys.modules))); main()"
    )
    words = f"score p.csv --stream iirc-toy --seeds 3 {SETTINGS}".split()
    printed = subprocess.check_output([sys.executable, "-c", code, *words], text=True)
    assert printed.endswith("set()\n")


def test_an_images_id_is_its_file(cli, tmp_path):
    write_images(tmp_path / "photos", {"=red": (200, 0, 0), "blue": (0, 0, 200)}, count=5)
    assert cli("generate photos --out rows --seeds 0").status == 0
    train, test = (pl.read_csv(f"rows/seed_0/{name}.csv") for name in ("train", "test"))
    for file, labels in train.select("id", "labels").rows():
        path = Path("photos", file.removeprefix("'"))
        assert path.is_file() and json.loads(labels) == [path.parent.name] and file[0] != "="
    test.with_columns(pred=pl.lit("blue")).write_csv("p.csv")
    assert cli("score p.csv --stream photos --json").json["curve"] == [0.5]


def test_cifars_rows_have_the_papers_counts(cli, data):
    assert cli("generate iirc-cifar --out rows --seeds 0 --data", data / "cifar100").status == 0
    train, test = (pl.read_csv(f"rows/seed_0/{name}.csv") for name in ("train", "test"))
    assert dict(train["split"].value_counts().rows()) == {"train": 46_160, "validation": 5_770}
    assert set(test.filter(stage=21)["id"]) == {f"test/{i}" for i in range(10_000)}


def test_without_a_stream_rows_that_go_missing_are_warned_of():
    rows = {
        "stage": [0, 0, 1, 1],
        "task_id": [0, 0, 0, 1],
        "gold": list("aaab"),
        "pred": list("aaab"),
    }
    assert "from 1 to 2 rows" in unfading.score_predictions(rows)["warnings"][0]
