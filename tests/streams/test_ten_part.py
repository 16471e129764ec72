from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

import unfading
from helpers import small_values
from unfading import evaluate, learners, streams
from unfading.streams.benchmarks.ten_part import _draw, unit_noise


def test_generated_files_equal_the_published_ones(cli, data):
    assert cli("generate ten-part --seeds 0-4 --out set").status == 0
    for name in (f"seed_{seed}/{split}.csv" for seed in range(5) for split in ("train", "test")):
        ours, theirs = pd.read_csv(f"set/data/{name}"), pd.read_csv(data / "ten-part" / name)
        assert list(ours) == list(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=0)


def test_the_card_lists_every_seed_and_loads(cli):
    import datasets

    for seeds in ("0", "3"):
        assert cli(f"generate ten-part --seeds {seeds} --set tasks=2 --out set").status == 0
    card = yaml.safe_load(Path("set/README.md").read_text().split("---")[1])
    assert [config["config_name"] for config in card["configs"]] == ["seed_0", "seed_3"]
    assert datasets.load_dataset("./set", "seed_3", cache_dir="hf")["test"].num_rows == 512
    assert cli("generate ten-part --set tasks=3 --out set").is_refusal("README.md")


def test_published_files_run_as_the_stream_does(cli):
    cli("generate ten-part --seeds 1 --set tasks=3,order=reverse --out set")
    method = "-m replay:steps=20 --seeds 1 --json --jobs 1"
    generated = cli("run ten-part --set tasks=3,order=reverse", method).json["runs"][0]
    for folder in ("set/data/seed_1", "set"):
        run = cli("run", folder, method).json["runs"][0]
        assert (run["tasks"], run["matrix"]) == (["2", "1", "0"], generated["matrix"])

    rows = pd.read_csv("set/data/seed_1/train.csv")
    rows.loc[4, "x2"] = np.inf
    rows.to_csv("set/data/seed_1/train.csv", index=False)
    assert cli("run set/data/seed_1").is_refusal("train.csv", "row 6", "x2")


def test_the_published_table():
    runs = unfading.run("ten-part", ["naive:draws=published", "replay:draws=published"]).runs

    def mean(method, metric):
        return np.mean([run.metrics[metric] for run in runs if run.method == method])

    assert mean("replay", "acc") == approx(0.848, abs=0.015)
    assert mean("replay", "bwt") == approx(-0.025, abs=0.015)
    assert mean("naive", "la") == approx(0.867, abs=0.005)
    assert mean("naive", "bwt") == approx(-2.1, abs=0.6)  # rounding alone moves it by tenths


def test_a_part_keeps_its_rows_and_name_in_any_order():
    forward = small_values()
    for order in ("reverse", "shuffled", [2, 0, 3, 1]):
        moved = small_values(order=order)
        assert [task.name for task in moved] != [task.name for task in forward]
        for task in moved:
            np.testing.assert_array_equal(
                moved.y[task.train], forward.y[forward[int(task.name)].train]
            )


def test_noise_rotation_and_another_function():
    stream = small_values(f=lambda x: x[:, 0], train_rows=4000, noise=0.5)
    train, test = stream[1].train, stream[1].test
    np.testing.assert_array_equal(stream.y[test, 0], stream.x[test, 0])
    assert np.std(stream.y[train, 0] - stream.x[train, 0]) == approx(
        0.5 * stream.x[train, 0].std(), rel=0.05
    )
    lengths = small_values(f=lambda x: (x**2).sum(axis=1), rotate=True, noise=0)
    np.testing.assert_allclose(lengths.y[:, 0], (lengths.x**2).sum(axis=1), rtol=1e-5)
    assert not np.allclose(small_values(rotate=True).y, small_values().y, atol=0.1)


def test_a_uniform_draw_of_zero_stays_finite():
    assert np.isfinite(unit_noise(2, np.zeros(1, np.float32))).all()


def test_streams_stay_independent_where_the_seed_formula_would_collide():
    assert not (_draw(0, 1000, 2, 9) == _draw(1, 0, 2, 9)).any()
    assert not (_draw(2**27, 0, 2, 9) == _draw(0, 0, 2, 9)).any()


def test_regression_forgetting_is_not_scored_as_accuracy():
    x = np.tile(np.linspace(-1, 1, 100), 2)
    stream = streams.from_arrays(x, x * np.repeat([1, -1], 100), np.repeat(["up", "down"], 100))
    assert evaluate(learners.Naive(), stream).metrics["bwt"] < -1


@pytest.mark.parametrize("setting", ["dim=3", "tasks=0", "order=[0,1]", "noise=-1", "radius=NaN"])
def test_settings_out_of_range_are_named(cli, setting):
    assert cli("run ten-part --set", setting).is_refusal(setting.partition("=")[0])
