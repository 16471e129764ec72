"""Each rule against a plain PyTorch loop on the same batches, and against that loop without it."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import minimize
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from helpers import small_classes, small_values
from unfading import InputError, evaluate, learners
from unfading.learners.gradient.gem import multipliers
from unfading.networks.feeds import make_feed
from unfading.networks.recipes import Recipe
from unfading.trainers.reservoir import Draws, Reservoir
from unfading.trainers.timetable import Timetable

RATE = 0.2
SGD = {"hidden": [5], "optimizer": "sgd", "momentum": 0, "lr": RATE, "epochs": 1, "batch_size": 4}
SGD |= {"loss": "cross_entropy", "outputs": "all", "standardize": False}


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def weights_of(learner):
    return flat(value for name, value in learner.model.named_parameters() if "decay" not in name)


class PlainLoop:
    """Follows a learner's batches and draws, with a network and a rule of its own."""

    def __init__(self, method, monkeypatch):
        self.learner, self.steps = learners.make(method, **SGD), []
        stream, original, spy = small_classes(), Timetable.round, self
        self.start = None

        def round(self, number):
            this, rows = original(self, number), self.plan.rows + self.plan.replayed
            spy.start = weights_of(spy.learner) if spy.start is None else spy.start
            x, y = torch.tensor(rows.x), torch.tensor(rows.y.argmax(axis=1))
            stored = copy.deepcopy(getattr(spy.learner, "memory", None))
            for i, batch in enumerate(np.split(this.rows, np.cumsum(this.sizes)[:-1])):
                drawn = this.drawn.rows[i] if this.drawn else []
                spy.steps.append((self.task, (x[batch], y[batch]), (x[drawn], y[drawn]), stored))
            return this

        monkeypatch.setattr(Timetable, "round", round)
        evaluate(self.learner, stream)
        self.tasks = [stream.lesson(stage) for stage in range(len(stream))]

    def run(self, rule):
        """`rule` gives a loss, or a gradient."""
        self.net = nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 6))
        vector_to_parameters(self.start.clone(), self.net.parameters())
        self.notes = {}
        for task, batch, drawn, stored in self.steps:
            self.task, self.stored = task, stored
            step = rule(self, batch, drawn)
            self.move(-RATE * (step if step.ndim else self.gradient(step)))
        return flat(self.net.parameters())

    def move(self, change):
        vector_to_parameters(flat(self.net.parameters()) + change, self.net.parameters())

    def loss(self, rows, **options):
        return cross_entropy(self.net(rows[0]), rows[1], **options) if len(rows[1]) else 0

    def gradient(self, loss):
        return flat(torch.autograd.grad(loss, list(self.net.parameters())))


def plain(loop, batch, drawn):
    return loop.loss(batch)


def summed(loop, batch, drawn):
    return loop.loss(batch) + loop.loss((drawn[0][:2], drawn[1][:2]))


def replayed(loop, batch, drawn):
    return loop.loss(batch) + loop.loss(drawn)


def er_ace(loop, batch, drawn):
    present, y = batch[1].unique(return_inverse=True)
    return cross_entropy(loop.net(batch[0])[:, present], y) + loop.loss(drawn)


def mir(loop, batch, drawn):
    if not len(drawn[1]):
        return loop.loss(batch)
    keys, step = [tuple(row.tolist()) for row in drawn[0]], RATE * loop.gradient(loop.loss(batch))
    lowest = torch.tensor([loop.notes.get(key, math.log(6)) for key in keys])
    before, kept = (
        torch.minimum(loop.loss(drawn, reduction="none"), lowest),
        flat(loop.net.parameters()),
    )
    loop.notes.update(zip(keys, before.tolist(), strict=True))
    loop.move(-step)
    worst = (loop.loss(drawn, reduction="none") - before).argsort(descending=True)[:2]
    vector_to_parameters(kept, loop.net.parameters())
    return loop.loss(batch) + loop.loss((drawn[0][worst], drawn[1][worst]))


def der(loop, batch, drawn):
    loss, half = loop.loss(batch), len(drawn[1]) // 2
    if half:
        then = torch.stack([loop.notes[tuple(row.tolist())] for row in drawn[0][:half]])
        loss += 0.3 * mse_loss(loop.net(drawn[0][:half]), then)
        loss += 0.7 * loop.loss((drawn[0][half:], drawn[1][half:]))
    loop.notes.update(zip(map(tuple, batch[0].tolist()), loop.net(batch[0]).detach(), strict=True))
    return loss


def agem(loop, batch, drawn):
    own = loop.gradient(loop.loss(batch))
    old = loop.gradient(loop.loss(drawn)) if len(drawn[1]) else own
    return own - own @ old / (old @ old) * old if own @ old < 0 else own


def by_scipy(old, own, margin):
    system, linear = old @ old.T + 1e-3 * np.eye(len(old)), old @ own
    return minimize(
        lambda v: (v @ system @ v / 2 + linear @ v, system @ v + linear),
        np.full(len(old), margin),
        jac=True,
        bounds=[(margin, None)] * len(old),
        tol=1e-15,
    ).x


def gem(loop, batch, drawn):
    own = loop.gradient(loop.loss(batch))
    if not loop.task:
        return own
    x, y = torch.tensor(loop.stored.x), torch.tensor(loop.stored.columns["y"].argmax(axis=1))
    old = torch.stack(
        [loop.gradient(loop.loss((x[y // 2 == t], y[y // 2 == t]))) for t in range(loop.task)]
    )
    if (old @ own >= 0).all():
        return own
    return (
        own + torch.tensor(by_scipy(old.double().numpy(), own.double().numpy(), 0.1)).float() @ old
    )


def fisher_term(loop, lesson, row):
    outputs, y = loop.net(torch.tensor(lesson.x[row])), int(lesson.y[row].argmax())
    return outputs.softmax(0)[y].item() * loop.gradient(outputs.log_softmax(0)[y]) ** 2


def online_ewc(loop, batch, drawn, decay=0.5):
    if loop.task and loop.task not in loop.notes:
        lesson, older = loop.tasks[loop.task - 1], loop.notes.get(loop.task - 1, (0, 0))[0]
        fisher = sum(fisher_term(loop, lesson, row) for row in range(len(lesson.y))) / len(lesson.y)
        loop.notes[loop.task] = decay * older + fisher, flat(loop.net.parameters())
    weight, anchor = loop.notes.get(loop.task, (0, 0))
    moved = parameters_to_vector(loop.net.parameters()) - anchor
    return loop.loss(batch) + 9 / 2 * (weight * moved**2).sum()


@pytest.mark.parametrize(
    ("method", "rule", "without_it"),
    [
        ("er-ace:total=9", er_ace, replayed),
        ("mir:total=20,replay_batch=2,candidates=6", mir, summed),
        ("der:total=9,reservoir=true,alpha=0.3,beta=0.7", der, plain),
        ("agem:keep=3,replay_batch=5", agem, plain),
        ("gem:keep=3,margin=0.1", gem, plain),
        (
            "ewc:online=true,decay=0.5,fisher=weighted,strength=9",
            online_ewc,
            lambda *arguments: online_ewc(*arguments, decay=1),
        ),
    ],
)
def test_a_method_trains_by_its_rule(method, rule, without_it, monkeypatch):
    loop = PlainLoop(method, monkeypatch)
    ours = weights_of(loop.learner)
    torch.testing.assert_close(ours, loop.run(rule), atol=2e-4, rtol=0)
    assert (ours - loop.run(without_it)).abs().max() > 5e-3


def test_gems_programme_is_solved_as_scipy_solves_it():
    rng = np.random.default_rng(0)
    for old in (rng.normal(size=(k, 8)) for k in (1, 3, 7, 12)):
        rows = np.vstack([-old.mean(axis=0), old])
        assert multipliers(rows @ rows.T, 0.05) == approx(by_scipy(old, rows[0], 0.05), abs=1e-3)
    assert not multipliers(np.ones((3, 3)), 0.5).any()


def test_gdumb_trains_a_new_network_on_its_store_alone():
    stream = small_classes()
    gdumb = learners.make("gdumb:total=12", **SGD | {"outputs": "seen", "epochs": 3})
    evaluate(gdumb, stream)
    assert gdumb.memory.columns["y"].sum(axis=0).tolist() == [2] * 6
    # What earlier networks learned plays no part.
    spoilt = learners.make("gdumb:total=12", **SGD | {"outputs": "seen", "epochs": 3})
    evaluate(
        spoilt,
        stream,
        on_progress=lambda task, done: done or spoilt.model.body[1].weight.data.add_(9),
    )
    assert torch.equal(weights_of(spoilt), weights_of(gdumb)) and gdumb.steps == 3 * 3 * 3


def test_every_row_is_as_likely_to_stay_and_a_draw_sees_only_rows_that_have_passed():
    rng, stays = np.random.default_rng(0), np.zeros(40)
    for _ in range(600):
        store, batches = Reservoir(10), np.split(np.arange(40), 10)
        drawn = Draws(6, reservoir=store).for_round(batches, 40, 0, rng)
        stays[store.holds] += 1
        assert [len(set(rows)) for rows in drawn.rows] == [0, 4] + [6] * 8
        assert all((rows < 4 * step).all() for step, rows in enumerate(drawn.rows))
    assert stays / 600 == approx(0.25, abs=0.07)


def test_a_replay_batch_has_its_own_size_and_mir_draws_from_earlier_tasks(monkeypatch):
    steps = PlainLoop("replay:total=9,reservoir=true,replay_batch=7", monkeypatch).steps
    assert [len(batch[1]) for _, batch, *_ in steps[:4]] == [4, 8, 11, 11]
    steps = PlainLoop("mir:total=30", monkeypatch).steps
    assert all(
        (drawn[1] // 2 < task).all() and bool(len(drawn[1])) == bool(task)
        for task, _, drawn, _ in steps
    )


def test_balance_repeats_the_store_until_it_matches_the_task(monkeypatch):
    steps = PlainLoop("replay:keep=2,balance=true", monkeypatch).steps
    y = torch.cat([batch[1] for task, batch, *_ in steps if task == 1])
    assert (y < 2).sum() == 32 == (y >= 2).sum()


@pytest.mark.parametrize("method", ["naive", "ewc", "si", "replay:reservoir=true,total=9"])
@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"outputs": "seen", "momentum": 0.5, "hidden": []},
        {"optimizer": "adamw", "lr": 0.01, "momentum": 0.9, "carry_optimizer": True},
    ],
)
def test_the_fused_trainer_runs_softmax_and_sgd_as_pytorch_does(method, recipe):
    def trained(trainer):
        learner, losses = learners.make(method, **SGD | recipe, trainer=trainer), []
        if method == "ewc":
            learner = learners.make(method, **SGD | recipe, trainer=trainer, strength=1)
        evaluate(
            learner, small_classes(), callback=lambda e: losses.append(e.values.get("loss", 0))
        )
        assert learner.training.trainers == [trainer]
        return weights_of(learner), torch.tensor(losses)

    torch.testing.assert_close(trained("fused"), trained("torch"), atol=2e-4, rtol=0)


def test_with_outputs_task_a_later_task_leaves_the_old_heads_alone():
    learner, heads = learners.Naive(**SGD | {"outputs": "task"}), []
    evaluate(
        learner,
        small_classes(),
        on_progress=lambda task, done: done and heads.append(flat(learner.model.head.weights[:1])),
    )
    assert torch.equal(heads[0], heads[-1]) and len(heads) == 3


@pytest.mark.parametrize(
    ("method", "stream", "words"),
    [
        ("replay:reservoir=true,keep=3", small_classes, "give replay a total"),
        ("mir:keep=3", small_classes, "needs its reservoir"),
        ("mir:candidates=3,replay_batch=4", small_classes, "at least 4 candidates"),
        ("er-ace:loss=bce", small_classes, "loss=cross_entropy"),
        ("naive:outputs=task", small_classes, "needs loss=cross_entropy"),
        ("naive:outputs=all", small_values, "is for classes"),
        ("naive:shift=2", small_classes, "square grey images"),
        ("naive:draws=published", small_classes, "ten-part's recipe"),
        ("ewc:fisher=predicted", small_values, "needs loss=cross_entropy"),
        ("replay:balance=true", small_values, "needs epochs"),
        ("mir:network=mlp-bn,replay_batch=1", small_classes, "needs two"),
        ("gem:network=mlp-bn,keep=1,steps=1", small_values, "needs two"),
        ("lucir:outputs=all", small_classes, "outputs=seen"),
    ],
)
def test_settings_without_a_meaning_are_refused(method, stream, words):
    with pytest.raises(InputError, match=words):
        evaluate(learners.make(method), stream())


def test_frozen_weights_stay_as_they_are():
    class Frozen(learners.GradientLearner):
        def prepare(self, lesson):
            super().prepare(lesson)
            self.before = flat(self.model.body.requires_grad_(False).parameters())

    evaluate(learner := Frozen(**SGD), small_classes())
    assert torch.equal(learner.before, flat(learner.model.body.parameters()))


def test_a_subclass_whose_settings_lack_its_parents_is_refused():
    with pytest.raises(InputError, match=r"lack .*warm_up.*Settings\(LwF.Settings\)"):

        class Mine(learners.LwF):
            class Settings(learners.GradientLearner.Settings):
                strength: float = 1.0


def test_a_shift_moves_an_image_on_black():
    image = np.full((5, 5), -0.5, np.float32)
    image[2, 2] = 1
    feed = make_feed(image.reshape(1, 25), Recipe(shift=1), torch.device("cpu"))
    (moved,) = feed.batches(np.zeros(200, int), [200], np.random.default_rng(0))
    assert set(moved.argmax(dim=1).tolist()) == {6, 7, 8, 11, 12, 13, 16, 17, 18}
    assert moved.unique().tolist() == [-0.5, 1]


def test_skipping_the_inputs_that_are_zero_changes_nothing():
    stream = small_classes()
    stream = replace(stream, x=stream.x * (stream.x > 0.5))
    fused, plain = (learners.Naive(**SGD, trainer=trainer) for trainer in ("fused", "torch"))
    assert (
        evaluate(fused, stream).curve == evaluate(plain, stream).curve
        and (stream.x != 0).mean() < 0.3
    )
    torch.testing.assert_close(weights_of(fused), weights_of(plain), atol=2e-5, rtol=0)
