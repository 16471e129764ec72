"""`learn` and `predict`."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

import unfading
from helpers import COMMAND

SMALL = "ridge:features=150"
OWN = """
from pathlib import Path
import numpy as np, unfading
Path("imported").touch()
class Zero(unfading.Learner):
    def learn(self, lesson): pass
    def predict(self, x): return np.zeros(len(x))
"""


def month(number, sign=1, rows=100):
    rng = np.random.default_rng(number)
    price, shop = rng.uniform(number, number + 2, rows), rng.choice(["a", "=b"], rows)
    table = pl.DataFrame(
        {"price": price, "shop": shop, "units": sign * (3 * price + (shop == "a"))}
    )
    table.write_csv(f"m{number}.csv")
    return table


def model_bytes():
    return Path("model/model.safetensors").read_bytes()


@pytest.fixture
def model():
    unfading.learn("model", month(1), SMALL, target="units", name="first")


def test_learning_updating_and_recognising_a_batch(cli):
    month(1), month(2)
    first = cli("learn model m1.csv --target units")
    assert first.status == 0 and "keeps the other 20" in first.out
    update = cli("learn model m2.csv --json").json
    old, new = update["batches"]
    assert (update["status"], update["method"], old["held_out_rows"], new["before"]) == (
        "updated",
        "ridge",
        20,
        None,
    )
    assert min(old["before"], old["after"], new["interval"][0]) > 0.999

    before = model_bytes()
    month(1).reverse().select("units", "shop", "price").write_parquet("again.parquet")
    assert cli("learn model again.parquet --json").json["status"] == "unchanged"
    assert model_bytes() == before
    assert cli("learn model m2.csv --target price").is_refusal("--target cannot change")
    assert cli("learn model m2.csv -m naive").is_refusal("ridge")


def test_max_drop_refuses_and_leaves_the_model(cli, model):
    month(2, sign=-1)
    before = model_bytes()
    refused = cli("learn model m2.csv --max-drop 0.05 --no-refuse-unusual")
    assert refused.status == 3 and "first" in refused.err and model_bytes() == before
    assert cli("learn model m2.csv --no-refuse-unusual").status == 0
    # The drop counts from the best score, so a slow slide is caught too.
    month(30)
    assert cli("learn model m30.csv --max-drop 0.05").status == 3


def test_without_held_out_rows_nothing_is_kept_or_guarded(cli):
    month(1), month(2)
    batch = cli("learn model m1.csv --target units --no-holdout --json -m", SMALL).json["batches"][
        0
    ]
    assert (batch["learned_rows"], batch["held_out_rows"], batch["after"]) == (100, 0, None)
    assert cli("learn model m2.csv --max-drop 1").is_refusal("held-out")


def test_predictions_keep_the_rows_and_text_stays_text(cli, model):
    Path("new.csv").write_text("@note;SHOP;Price\n=1+1;a;2,0\nx;=b;1,5\ny;later;\n")
    rows = list(csv.DictReader(io.StringIO(cli("predict model new.csv --std").out)))
    assert [row["'@note"] for row in rows] == ["'=1+1", "x", "y"]
    assert [float(row["prediction"]) for row in rows[:2]] == approx([7, 4.5], abs=0.01)
    assert np.isfinite(float(rows[2]["prediction_std"]))
    assert cli("predict model new.csv --out new.csv").is_refusal("overwrite")
    Path("new.csv").write_text("shop,prize\na,1\n")
    assert cli("predict model new.csv").is_refusal("price", "prize")
    assert len(unfading.predict("model", {"price": [None, 1.0], "shop": [None, "a"]})) == 2


def test_labels_refined_in_a_later_batch():
    rng = np.random.default_rng(0)

    def batch(**centres):
        rows = [
            (name, *rng.normal(at, 0.2)) for name, places in centres.items() for at in places * 100
        ]
        return pl.DataFrame(rows, ["kind", "a", "b"], orient="row")

    tree = {"bear": ["polar"], "bus": []}
    unfading.learn(
        "model", batch(bear=[(0, 0), (4, 0)], bus=[(0, 6)]), target="kind", hierarchy=tree
    )
    update = unfading.learn("model", batch(polar=[(4, 0)]), max_drop=0.01)
    assert (update.method, [each["after"] for each in update.batches]) == ("unmix", [1, 1])
    predicted = unfading.predict("model", {"a": [4, 0, 0], "b": [0, 0, 6]})["prediction"]
    assert predicted.to_list() == ["bear|polar", "bear", "bus"]


@pytest.mark.parametrize("method", ["replay:steps=30", "ewc:steps=30", "joint:steps=30"])
def test_any_method_can_be_kept_up_to_date(method):
    unfading.learn("model", month(1), method, target="units")
    first = unfading.learn("model", month(2)).batches
    assert (
        unfading.learn("model", month(3)).batches[0]["before"]
        == first[0]["after"]
        != first[0]["before"]
    )


def test_loading_never_imports_what_the_folder_names(cli):
    month(1)
    Path("own.py").write_text(OWN)
    assert cli("learn model m1.csv --target units -m own.py::Zero").status == 0
    Path("imported").unlink()
    Path("own.py").write_text(OWN + "\n")
    assert cli("predict model m1.csv").is_refusal("-m")
    assert not Path("imported").exists()
    assert cli("predict model m1.csv -m own.py::Zero").status == 0


def test_a_damaged_model_is_named(cli, model):
    content = bytearray(model_bytes())
    content[len(content) // 2] ^= 1
    Path("model/model.safetensors").write_bytes(content)
    assert cli("predict model m1.csv").is_refusal("damaged")


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize(
    "sabotage",
    [
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))",
        "import os; os.fsync = lambda file: os.kill(os.getpid(), 9)",
    ],
)
def test_a_full_disk_or_a_kill_leaves_the_old_model(model, sabotage):
    month(2)
    before = model_bytes()
    code = f"{sabotage}; from unfading.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-B", "-c", code, "learn", "model", "m2.csv"],
        capture_output=True,
        text=True,
    )
    assert done.returncode in (2, -9) and "Traceback" not in done.stderr
    assert model_bytes() == before
    assert unfading.learn("model", "m2.csv").status == "updated"
    assert {path.name for path in Path("model").iterdir()} <= {
        "model.safetensors",
        ".lock",
        "earlier",
    }
    assert [path.name for path in Path("model/earlier").iterdir()] == ["1.safetensors"]


def test_updates_at_once_all_arrive(model):
    for number in (2, 3, 4):
        month(number)
    running = [
        subprocess.Popen([*COMMAND, "learn", "model", f"m{number}.csv"]) for number in (2, 3, 4)
    ]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert len(unfading.learn("model", "m2.csv").batches) == 4


def test_only_categories_that_were_never_learned_are_warned_of(cli, model):
    unfading.learn("model", month(2).with_columns(shop=pl.lit("later")))
    Path("new.csv").write_text("shop,price\nlater,3\nA,2\na,2\n")
    assert cli("predict model new.csv").err.strip().endswith("has not seen: 'A'.")
