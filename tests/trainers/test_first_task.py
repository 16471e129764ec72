"""Ending a task early, and training a first task once for several methods."""

from dataclasses import replace

import numpy as np
import pytest

from unfading import Checkpoint, InputError, evaluate, learners, streams
from unfading.learners.gradient import task as gradient

RECIPE = "network=resnet32,schedule=plateau,epochs=2,batch_size=8,lr=0.05"


def tiny_images():
    rng = np.random.default_rng(0)
    y = np.arange(48) // 12
    x = (rng.integers(0, 100, (48, 4, 4, 3)) + 40 * y[:, None, None, None]).astype(np.uint8)
    stream = streams.from_arrays(x, y.astype(str), y // 2)
    return with_validation_rows(stream)


def with_validation_rows(stream):
    tasks = [replace(task, train=task.train[4:], validation=task.train[:4]) for task in stream]
    return replace(stream, tasks=tuple(tasks))


@pytest.fixture
def trained_tasks(monkeypatch):
    """The number of each task that really is trained."""
    tasks, train = [], gradient.train

    def counting(model, plan, session, *more, **options):
        tasks.append(session.task)
        return train(model, plan, session, *more, **options)

    monkeypatch.setattr(gradient, "train", counting)
    return tasks


def outcome(method, checkpoint=None):
    learner = learners.make(method)
    result = evaluate(learner, tiny_images(), device="cpu", checkpoint=checkpoint)
    return result.matrix, result.cost["steps"], learner.state().fingerprint()


def test_a_first_task_is_trained_once_for_each_head_and_changes_no_result(trained_tasks):
    methods = [f"{name}:{RECIPE}" for name in ("icarl-cnn", "agem", "icarl-norm", "lucir")]
    methods += [f"{name}:{RECIPE},keep_epoch=best" for name in ("replay", "naive")]
    alone = [outcome(method) for method in methods]
    trained_tasks.clear()
    assert [outcome(method, Checkpoint("checkpoints")) for method in methods] == alone
    assert trained_tasks.count(0) == 2


def test_another_recipe_or_a_subclass_trains_its_own_first_task(trained_tasks):
    class Mine(learners.Naive):
        pass

    outcome(f"naive:{RECIPE}", Checkpoint("checkpoints"))
    outcome(f"naive:{RECIPE},momentum=0.5", Checkpoint("checkpoints"))
    mine = Mine(**learners.make(f"naive:{RECIPE}").given)
    evaluate(mine, tiny_images(), device="cpu", checkpoint=Checkpoint("checkpoints"))
    assert trained_tasks.count(0) == 3


@pytest.mark.parametrize(("stop_lr", "epochs"), [(5e-10, 12), (1e-10, 23), (None, 40)])
def test_stop_lr_ends_a_task_at_the_cut_that_passes_it(stop_lr, epochs):
    """Nothing is learned at this rate, so it is cut after epochs 12, 23 and 34."""
    x = np.arange(40.0)[:, None]
    stream = with_validation_rows(streams.from_arrays(x, x[:, 0], np.zeros(40, int)))
    learner = learners.Naive(schedule="plateau", epochs=40, lr=1e-9, stop_lr=stop_lr)
    assert evaluate(learner, stream).cost["steps"] == epochs


@pytest.mark.parametrize("settings", ["stop_lr=0.0001", "schedule=plateau,stop_lr=5"])
def test_a_stop_lr_that_cannot_work_is_refused(settings):
    with pytest.raises(InputError, match="stop_lr"):
        evaluate(learners.make(f"naive:{settings}"), streams.load("ten-part"))
