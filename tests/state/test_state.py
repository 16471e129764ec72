"""Stored attributes have versions, so a change of code never yields a wrong prediction."""

import numpy as np
import pytest

import unfading
from helpers import small_values
from unfading import Checkpoint, InputError, evaluate, learners
from unfading.learners import Naive
from unfading.state.migrations import LATER_SETTINGS, STATE_UPGRADES
from unfading.state.stateful import Stateful

TABLE = {"a": np.arange(40), "y": 2.0 * np.arange(40)}


@pytest.fixture
def renamed(monkeypatch):
    """A stored ridge model, and then a release in which `weights` is called `coefficients`."""
    unfading.learn("model", TABLE, "ridge:features=50", target="y")
    alias = property(
        lambda self: self.coefficients, lambda self, value: setattr(self, "coefficients", value)
    )
    monkeypatch.setattr(learners.Ridge, "weights", alias, raising=False)


def test_a_renamed_attribute_without_an_upgrade_is_an_error(renamed):
    with pytest.raises(InputError, match="Ridge lacks coefficients"):
        unfading.predict("model", TABLE)


def test_with_an_upgrade_it_goes_on_and_an_older_release_refuses_it(renamed, monkeypatch):
    def rename(saved):
        saved["coefficients"] = saved.pop("weights")

    released = STATE_UPGRADES["Ridge"]
    monkeypatch.setitem(STATE_UPGRADES, "Ridge", [*released, rename])
    assert unfading.learn("model", {"a": [50, 51], "y": [100, 102]}).status == "updated"
    predicted = unfading.predict("model", TABLE)["prediction"]
    assert np.abs(predicted - TABLE["y"]).max() < 0.1
    monkeypatch.setitem(STATE_UPGRADES, "Ridge", released)
    with pytest.raises(InputError, match="newer release"):
        unfading.predict("model", TABLE)


def test_an_unknown_attribute_is_an_error_in_our_classes_and_in_versioned_ones():
    class Loose(learners.NCM):
        pass

    class Versioned(learners.NCM):
        state_version = 1

    def load(kind):
        learner = kind()
        learner.start(unfading.Spec((2,), "labels", 0), 0)
        learner.load_state_dict(learner.state_dict() | {"extra": 5})
        return learner

    assert load(Loose).extra == 5
    for kind in (learners.NCM, Versioned):
        with pytest.raises(InputError, match="unknown extra"):
            load(kind)


@pytest.mark.parametrize(("settings", "first_task"), [({}, 2), ({"new": 0}, 2), ({"new": 1}, 0)])
def test_a_later_setting_renames_no_checkpoint_at_its_default(settings, first_task, monkeypatch):
    class Later(Naive.Settings):
        new: int = 0

    def stop(task, done):
        if task == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(Naive(steps=1), small_values(), checkpoint=Checkpoint("saved"), on_progress=stop)
    monkeypatch.setattr(Naive, "Settings", Later)
    monkeypatch.setitem(LATER_SETTINGS, "GradientLearner.Settings", {"new": 0})
    tasks, saved = [], Checkpoint("saved")
    evaluate(
        Naive(steps=1, **settings),
        small_values(),
        checkpoint=saved,
        on_progress=lambda t, _: tasks.append(t),
    )
    assert tasks[0] == first_task


def test_a_users_own_upgrade_is_called_for_each_version_that_a_state_is_behind():
    class Counter(Stateful):
        def __init__(self):
            self.total = 0

    old = Counter()
    old.total = 7
    stored, steps = old.state_dict(), []

    class Counter(Stateful):
        state_version = 3

        def __init__(self):
            self.sum = 0

        @staticmethod
        def upgrade(saved):
            steps.append(saved.version)
            if saved.version == 2:
                saved["sum"] = saved.pop("total")

    new = Counter()
    new.load_state_dict(stored)
    assert (steps, new.sum) == ([1, 2], 7)
