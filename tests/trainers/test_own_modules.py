"""A method's own parameters are trained with the network, or the run is refused."""

import copy
import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

from helpers import ROOT, small_values
from unfading import (
    Checkpoint,
    InputError,
    LearnerError,
    check_learner,
    evaluate,
    learners,
    streams,
)
from unfading.learners import EWC, GradientLearner, Rows

Projected = runpy.run_path(str(ROOT / "examples/own_projector.py"))["Projected"]


def flat(*modules):
    return torch.cat([value.detach().flatten() for each in modules for value in each.parameters()])


class Forgetting(GradientLearner):
    """Rebuilds the inputs from the features, but does not name its decoder and its scale."""

    custom_step = True

    def start(self, spec, seed):
        super().start(spec, seed)
        self.decoder = nn.Linear(self.model.feature_count, spec.input_shape[0])
        self.scale = nn.Parameter(torch.ones(()))

    def term(self, batch, features, outputs):
        return mse_loss(self.scale * self.decoder(features), batch.inputs)

    def plan(self, lesson):
        return self.amended(super().plan(lesson), self.term)


class Decoding(Forgetting):
    def own_modules(self):
        return {"decoder": self.decoder, "scale": self.scale}


def test_own_parts_train_as_in_a_plain_loop():
    stream = small_values(tasks=2)
    learner = Decoding(epochs=3, lr=0.01, clip_norm=0.5, weight_decay=0.1, hidden=[4])
    learner.start(stream.spec("cpu"), 0)
    model, decoder, scale = copy.deepcopy((learner.model, learner.decoder, learner.scale))
    weights = [*model.parameters(), *decoder.parameters(), scale]
    adam = torch.optim.Adam(weights, lr=0.01, weight_decay=0.1)
    for lesson in map(stream.lesson, range(2)):
        learner.learn(lesson)
        x, y = torch.tensor(lesson.x), torch.tensor(lesson.y).float()
        for _ in range(3):  # a task is one batch
            adam.zero_grad()
            (mse_loss(model(x), y) + mse_loss(scale * decoder(model.features(x)), x)).backward()
            nn.utils.clip_grad_norm_(weights, 0.5)
            adam.step()
    torch.testing.assert_close(flat(learner.model, learner.decoder), flat(model, decoder))
    torch.testing.assert_close(learner.scale, scale)
    assert abs(scale.item() - 1) > 0.03


def test_the_example_trains_its_projector_beside_ewc_and_resumes_within_a_task():
    def run(**options):
        learner = learners.combine(EWC, Projected)(epochs=3, hidden=[4], lr=0.01)
        evaluate(learner, small_values(tasks=3), **options)
        return learner, flat(learner.model, learner.methods[1].projector)

    def stop(task, done):
        if task == 1 and done > 0.5:
            raise KeyboardInterrupt

    learner, whole = run()
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=Checkpoint("saved", every=0), on_progress=stop)
    steps = []
    _, resumed = run(checkpoint=Checkpoint("saved"), callback=lambda event: steps.append(event))
    assert resumed.equal(whole) and len(steps) == 4 + 2  # of 9 steps and 3 tasks
    assert learner.methods[0].penalty.weight.keys() == learner.model.trainable().keys()
    evaluate(
        untaught := learners.combine(EWC, Projected)(steps=1, hidden=[4]), small_values(tasks=1)
    )
    assert (flat(untaught.methods[1].projector) - whole[-20:]).abs().min() > 1e-3


def test_own_parts_go_back_to_the_best_epoch_with_the_network():
    x = np.linspace(1, 2, 24)[:, None]
    stream = streams.from_arrays(x, np.where(np.arange(24) < 8, -5.0, 5.0), np.zeros(24, int))
    (task,) = stream.tasks  # whose validation rows get worse with every epoch
    task = replace(task, train=np.arange(8, 24), validation=np.arange(8))
    first, best, last = (
        Decoding(epochs=epochs, keep_epoch=keep, standardize=False)
        for epochs, keep in ((1, "last"), (4, "best"), (4, "last"))
    )
    for learner in (first, best, last):
        evaluate(learner, replace(stream, tasks=(task,)))
    assert flat(best.model, best.decoder).equal(flat(first.model, first.decoder))
    assert best.scale == first.scale != last.scale


def test_own_modules_are_in_training_mode_only_in_a_step():
    modes = set()

    class Watched(Decoding):
        def term(self, *arguments):
            modes.add(("step", self.decoder.training))
            return super().term(*arguments)

        def outputs_for(self, x):
            outputs = super().outputs_for(x)
            modes.add(("predict", self.decoder.training))
            return outputs

    evaluate(Watched(steps=4), small_values(tasks=2), score_every=2)
    assert modes == {("step", True), ("predict", False)}


class Hidden(GradientLearner):
    custom_step = True

    def plan(self, lesson):
        weight = nn.Parameter(torch.ones(3))
        return self.amended(super().plan(lesson), lambda batch, *_: weight.square().sum())


class Unregistered(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)
        self.layers = [nn.Linear(6, 6)]

    def forward(self, x):
        return super().forward(self.layers[0](x))


@pytest.mark.parametrize(
    ("learner", "named"),
    [
        (Forgetting(steps=2), "Forgetting.decoder.weight"),
        (learners.combine(EWC, Forgetting)(steps=2), "Forgetting.decoder.weight"),
        (Hidden(steps=2), r"shape \(3,\)"),
        (learners.Naive(steps=2, network=Unregistered), r"shape \(6"),
    ],
)
def test_a_parameter_that_nothing_trains_is_refused(learner, named):
    with pytest.raises(LearnerError, match=f"{named}.*gets a gradient.*own_modules"):
        evaluate(learner, small_values())


def test_a_method_may_freeze_its_parts_or_update_them_itself():
    class Frozen(Forgetting):
        def prepare(self, lesson):
            self.decoder.requires_grad_(False)
            self.scale.requires_grad_(False)

    class Stepping(Forgetting):
        def plan(self, lesson):
            sgd = torch.optim.SGD([*self.decoder.parameters(), self.scale], lr=0.1)
            return self.amended(super().plan(lesson), transform=lambda batch: sgd.step())

    for learner, has_moved in ((Frozen(steps=2), False), (Stepping(steps=2), True)):
        evaluate(learner, small_values())
        assert (learner.scale.item() != 1) == has_moved


def test_a_parameter_that_starts_frozen_is_restored_as_a_parameter():
    class Thawing(Decoding):
        def start(self, spec, seed):
            super().start(spec, seed)
            self.scale.requires_grad_(False)

        def plan(self, lesson):
            self.scale.requires_grad_(self.session.task > 0)
            return super().plan(lesson)

    assert check_learner(Thawing(steps=2), small_values(tasks=2))


def test_own_modules_that_a_checkpoint_would_lose_are_refused():
    class Transient(Decoding):
        transient = ("decoder",)

    class Plain(Decoding):
        def own_modules(self):
            return {"scale": torch.ones(())}

    for learner, words in ((Transient(), "out of `transient`"), (Plain(), "gives a Tensor")):
        with pytest.raises(LearnerError, match=words):
            evaluate(learner, small_values())


def test_a_step_cannot_have_two_replay_batches():
    class Second(GradientLearner):
        def plan(self, lesson):
            return self.amended(super().plan(lesson), replay_batch=Rows(lesson.x, lesson.y))

    with pytest.raises(InputError, match="one replay batch"):
        evaluate(learners.combine(Second, "mir")(steps=1), small_values())


@pytest.mark.parametrize("part", ["decoder", "model"])
def test_what_a_hook_froze_stays_frozen_in_a_restored_run(part):
    class Freezing(Decoding):
        def consolidate(self, lesson):
            next(getattr(self, part).parameters()).requires_grad_(False)

    found = check_learner(Freezing(epochs=2, hidden=[4], lr=0.01), small_values(tasks=3))
    assert any(rule.startswith("saved state continues identically") for rule in found)


def test_a_frozen_layer_keeps_its_running_statistics():
    class Normed(Decoding):
        def start(self, spec, seed):
            super().start(spec, seed)
            self.decoder = nn.Sequential(self.decoder, nn.BatchNorm1d(spec.input_shape[0]))

        def consolidate(self, lesson):
            self.decoder.requires_grad_(False)

    learner = Normed(epochs=3, hidden=[4])
    evaluate(learner, small_values(tasks=3))
    assert learner.decoder[1].num_batches_tracked == 3  # of 9 steps


def test_a_replaced_part_starts_with_a_new_optimiser_state():
    class Renewing(Decoding):
        def prepare(self, lesson):
            self.scale = nn.Parameter(torch.ones(()))

    learner = Renewing(epochs=3, hidden=[4])
    evaluate(learner, small_values(tasks=3))
    steps = {name: state["step"] for name, state in learner.session.optimizer.items()}
    assert (steps["0:scale"], steps["0:decoder.weight"]) == (3, 9)


def test_a_part_that_grows_is_refused_since_it_could_not_be_restored():
    class Growing(Decoding):
        def prepare(self, lesson):
            self.decoder = nn.Sequential(self.decoder, nn.PReLU())

    with pytest.raises(LearnerError, match=r"Growing\.decoder.*full size in start"):
        evaluate(Growing(epochs=1), small_values(tasks=2))


class OwnHead(GradientLearner):
    """Never trains the network's head."""

    custom_step = True

    def start(self, spec, seed):
        super().start(spec, seed)
        self.head = nn.Linear(self.model.feature_count, spec.classes)

    def own_modules(self):
        return {"head": self.head}

    def plan(self, lesson):
        def loss(batch):
            outputs = self.head(self.model.features(batch.inputs))
            return nn.functional.cross_entropy(outputs, batch.targets)

        return replace(super().plan(lesson), loss=loss)

    def predict_scores(self, x):
        features = self.model.infer(self.training.network_inputs(x), features=True)
        return self.head(features).detach().numpy()

    def consolidate(self, lesson):
        self.best = self.session.best_score


def test_validation_and_probabilities_follow_a_head_of_ones_own():
    y = np.arange(300) % 6
    x = np.eye(6)[y] + np.random.default_rng(0).normal(0, 0.1, (300, 6))
    stream = streams.from_arrays(x, y.astype(str), [0] * 300, kind="classification")
    lesson = stream.lesson(0)
    learner = OwnHead(epochs=20, lr=0.01, keep_epoch="best")
    learner.start(stream.spec("cpu"), 0)
    learner.learn(replace(lesson, x_val=lesson.x[:60], y_val=lesson.y[:60]))
    assert learner.best == 1
    assert (learner.predict_proba(lesson.x).argmax(axis=1) == lesson.y.argmax(axis=1)).all()


def test_the_teacher_is_still_there_after_the_task():
    class Asking(GradientLearner):
        def consolidate(self, lesson):
            self.had_one = [*getattr(self, "had_one", []), self.teacher() is not None]

    learner = Asking(epochs=1)
    evaluate(learner, small_values(tasks=3))
    assert learner.had_one == [False, True, True]
