"""One command is one transaction, and `undo` steps through the commands."""

import errno
import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unfading
from helpers import ROOT
from unfading import InputError

SMALL = "ridge:features=50"
MODEL = Path("m/model.safetensors")


def batch(seed, column="a", unit=1):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=60)
    return pl.DataFrame({column: a, "y": unit * (50 + 9 * a + rng.normal(size=60))})


def failing_write(monkeypatch, call):
    """The disk fills at the given write."""
    fsync, calls = os.fsync, iter(range(9))

    def fails(file):
        if next(calls) == call:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    monkeypatch.setattr(os, "fsync", fails)


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_commands_agrees_with_a_plain_list_of_generations(seed, monkeypatch):
    rng, kept = np.random.default_rng(seed), 3
    unfading.learn("m", batch(0), SMALL, target="y")
    generations = [(MODEL.read_bytes(), 1, "a")]  # each with its batches and its column's name
    actions = ["learn", "refusal", "error", "fresh", "rename", "undo", "failed write"]
    for step, action in enumerate(rng.choice(actions, 30), start=1):
        _, batches, column = generations[-1]
        files = [batch(10 * step + i, column) for i in range(rng.integers(1, 3))]
        fresh = action == "fresh" or (action in actions[1:3] + actions[6:] and rng.random() < 0.3)
        if action == "undo":
            steps = int(rng.integers(1, 3))
            if steps < len(generations):
                unfading.undo("m", steps)
                del generations[-steps:]
            else:
                with pytest.raises(InputError, match="can go back"):
                    unfading.undo("m", steps)
        elif action == "refusal":
            update = unfading.learn("m", [*files, batch(step, column, unit=100)], fresh=fresh)
            assert update.status == "refused"
        elif action == "error":
            with pytest.raises(InputError, match="lacks"):
                unfading.learn("m", [*files, batch(step, "other")], fresh=fresh)
        elif action == "failed write":
            with monkeypatch.context() as patch, pytest.raises(InputError, match="as it was"):
                failing_write(patch, rng.integers(2))
                unfading.learn("m", files, fresh=fresh)
        else:
            rename = {column: f"a{step}"} if action == "rename" else {}
            update = unfading.learn(
                "m", [each.rename(rename) for each in files], fresh=fresh, rename=rename
            )
            assert update.status == ("created" if fresh else "updated")
            now = (
                MODEL.read_bytes(),
                len(files) + (0 if fresh else batches),
                rename.get(column, column),
            )
            generations = [*generations[-kept:], now]
        listed = unfading.history("m")
        found = (MODEL.read_bytes(), len(listed["batches"]), *unfading.load_model("m").columns)
        assert found == generations[-1] and listed["undo_steps"] == len(generations) - 1
        assert len(list(Path("m/earlier").glob("*"))) == len(generations) - 1


def test_scores_before_are_those_before_the_whole_command():
    first = unfading.learn("m", batch(0), SMALL, target="y").batches[0]["after"]
    update = unfading.learn("m", [batch(1), batch(2)])
    assert [each["before"] for each in update.batches] == [first, None, None]
    assert unfading.undo("m") == ["batch 2", "batch 3"]


def test_without_undo_steps_no_copy_outlives_a_fresh_start():
    for seed in range(2):
        unfading.learn("m", batch(seed), SMALL, target="y")
    unfading.learn("m", batch(2), fresh=True, undo_steps=0)
    assert [path.name for path in Path("m").rglob("*.safetensors")] == [MODEL.name]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_new_model_is_private_until_its_owner_opens_it():
    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in Path("m").rglob("*.safetensors")}

    for seed in range(2):
        unfading.learn("m", batch(seed), SMALL, target="y")
    assert modes() == {0o600}
    MODEL.chmod(0o640)
    unfading.learn("m", batch(2), undo_steps=1)
    assert modes() == {0o640}


def test_a_folder_that_0_3_0_built_again_goes_back_through_that():
    shutil.copytree(ROOT / "tests/formats/3-fresh/model", "m")
    names = [[each["name"] for each in unfading.history("m")["batches"]]]
    for _ in range(unfading.history("m")["undo_steps"]):
        unfading.undo("m")
        names.append([each["name"] for each in unfading.history("m")["batches"]])
    assert names == [["mar", "apr"], ["mar"], ["jan", "feb"]]


def test_the_next_command_removes_the_refused_rows_that_0_3_0_kept():
    shutil.copytree(ROOT / "tests/formats/3-fresh/model", "m")
    assert Path("m/refused.safetensors").exists()
    assert unfading.learn("m", batch(3)).status == "unchanged"
    assert "overlaps apr" in unfading.learn("m", pl.concat([batch(3), batch(9)])).message
    assert unfading.learn("m", batch(9)).status == "updated"
    assert not Path("m/refused.safetensors").exists()
    assert unfading.undo("m", 3) == ["it was built again"]


def test_a_reader_that_holds_the_file_for_a_moment_does_not_fail_the_update(monkeypatch):
    replace, refusals = Path.replace, iter([True, True])

    def as_on_windows(path, target):
        if next(refusals, False):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert unfading.learn("m", batch(0), SMALL, target="y").status == "created"
