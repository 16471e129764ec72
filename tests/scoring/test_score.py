from pathlib import Path

import polars as pl
import pytest
from pytest import approx

from helpers import small_labels, small_values
from unfading import evaluate, learners, score_predictions, streams


def rare_class():
    """`rare` is taught in task 0, and has no test row."""
    odd = '["=a|b"]'
    x, y = [0, 0.1, 5, 0, 9, 9.1], [odd, odd, "rare", odd, "c", "c"]
    return streams.from_arrays(
        x, y, [0, 0, 0, 1, 1, 1], test=([0, 5, 9], [odd, odd, "c"], [0, 0, 1])
    )


@pytest.mark.parametrize(
    ("method", "stream"),
    [
        ("naive:steps=9", lambda: small_values(order="reverse")),
        ("naive:steps=9", lambda: small_values(f=lambda x: x[:, :2])),
        ("replay:epochs=4", small_labels),
        ("lineage", rare_class),
    ],
)
def test_saved_predictions_score_as_the_run_did(method, stream):
    result = evaluate(learners.make(method), stream(), save_predictions="p.csv")
    scores = score_predictions("p.csv")
    assert scores["tasks"] == result.tasks
    assert (scores["matrix"], scores["curve"], scores["metrics"]) == (
        result.matrix,
        result.curve,
        {name: value for name, value in result.metrics.items() if name != "auc"},
    )


def test_the_command_line_round_trip_even_for_a_stored_run(cli):
    command = "run iirc-toy -m ncm --seeds 0 --json --out r"
    cli(command)
    run = cli(command, "--save-predictions").json["runs"][0]
    (file,) = Path("r/predictions").iterdir()
    scores = cli("score", file, "--json").json
    assert (scores["format"], scores["metrics"]) == (1, run["metrics"])
    assert scores["label_scores"] == run["label_scores"]


@pytest.mark.parametrize(
    "text",
    [
        "gold,pred\nbear|polar,bear|polar|bus\nbear | polar,\n",
        'gold;pred\n["bear","polar"];["polar","bear","bus"]\n["bear","polar"];[]\n',
        "gold,pred\n\"['bear', 'polar']\",['bear' 'polar' 'bus']\n\"{'bear', 'polar'}\",set()\n",
    ],
)
def test_label_rows_by_hand(cli, text):
    Path("p.csv").write_text(text)
    metrics = cli("score p.csv --json").json["metrics"]
    assert (metrics["pw_js"], metrics["js"], metrics["exact_match"]) == approx((2 / 9, 1 / 3, 0))


def test_flags_rename_the_columns(cli):
    Path("p.csv").write_text("Real;Guess\n1;1,75\n2;2,25\n3;2,75\n4;3,25\n")
    assert cli("score p.csv --target real --pred guess --json").json["metrics"] == {"r2": 0.75}
    assert "0.750" in cli("score p.csv --target real --pred guess").out
    assert cli("score p.csv").is_refusal("y_true", "Real")


STAGED = pl.DataFrame(
    [
        (0, 0, "a", ["bear"], ["bear"]),
        (0, 0, "b", ["bear"], ["bear"]),
        (1, 0, "a", ["bear", "polar"], ["polar"]),
        (1, 0, "b", ["bear"], ["bear"]),
        (1, 1, "a", ["bear", "polar"], ["polar"]),
    ],
    ["stage", "task_id", "id", "gold", "pred"],
    orient="row",
)


def test_an_id_makes_a_sample_count_once():
    scores = score_predictions(STAGED)
    assert (scores["matrix"], scores["curve"]) == ([[1, None], [0.75, 0.5]], [1, 0.75])
    assert scores["metrics"]["bwt"] == -0.5 and not scores["warnings"]
    assert scores["label_scores"]["curves"]["lost_parent"] == [0, 0.5]
    without = score_predictions(STAGED.drop("id"))
    assert without["curve"] == approx([1, 2 / 3]) and "twice" in without["warnings"][0]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (STAGED[[0, 1, 4]], ["stage 1 on task 0"]),
        (STAGED.with_columns(pl.col("stage") + 1), ["stage 0 on task 0", "count from 0"]),
        (STAGED.with_columns(id=pl.lit("same")), ["'same'", "other labels"]),
        (STAGED.with_columns(pred=[0, 1, 0]), ["0/1 vector"]),
        (pl.DataFrame({"y_true": [1, 2], "y_pred": [1, None]}), ["row 2", "y_pred"]),
    ],
)
def test_gaps_and_conflicts_are_named(cli, rows, words):
    rows.write_ndjson("p.jsonl")
    assert cli("score p.jsonl").is_refusal(*words)


def test_classes_predicted_before_they_are_taught_are_cut_off():
    early = STAGED.with_columns(pred=pl.when(stage=0).then(["bear", "polar"]).otherwise("pred"))
    scores = score_predictions(early)
    assert scores["matrix"][0][0] == 1 and "Ignored 2" in scores["warnings"][0]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (
            STAGED.with_columns(pl.col("gold", "pred").list.join(",")),
            "'bear,polar' is read as one label",
        ),
        (
            STAGED.with_columns(gold=pl.when(id="a").then(["bear", "polar"]).otherwise("gold")),
            "before their task",
        ),
        (STAGED.rename({"stage": "step"}).drop("id"), "--stage"),
        (pl.DataFrame({"y_true": [1, 2, None], "y_pred": [1, 2, 3]}), "Dropped 1 of 3"),
    ],
)
def test_likely_mistakes_of_export_are_warned_of(rows, words):
    assert any(words in warning for warning in score_predictions(rows)["warnings"])
