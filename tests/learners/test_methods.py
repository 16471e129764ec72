"""Each method's own rule, against values worked out apart from it."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import cosine_similarity, mse_loss

from helpers import small_labels, small_values
from unfading import Lesson, evaluate, learners, streams
from unfading.learners import hcv
from unfading.learners.gradient.agem import project
from unfading.learners.gradient.herding import herd
from unfading.learners.gradient.lucir import ranking
from unfading.trainers.plan import Batch


def second_task(method, stream):
    """The learner as it is about to train on task 1, its plan, and all its rows as one batch."""
    learner = learners.make(method, epochs=2, standardize=False)
    learner.start(stream.spec("cpu"), 0)
    learner.learn(stream.lesson(0))
    learner.training.begin_task(stream.lesson(1))
    learner.prepare(stream.lesson(1))
    with torch.no_grad():
        for value in learner.model.body.parameters():
            value.add_(0.05)
    plan = learner.plan(stream.lesson(1))

    def batch(rows, replay_batch=None):
        return Batch(
            torch.tensor(rows.x),
            torch.tensor(rows.y).float(),
            torch.arange(len(rows)),
            replay_batch,
        )

    return (
        learner,
        plan,
        batch(plan.rows + plan.replayed, plan.replay_batch and batch(plan.replay_batch)),
    )


def test_der_adds_both_terms():
    learner, plan, batch = second_task("der", small_values())
    model, old = learner.model, batch.replay_batch
    then = mse_loss(model(old.inputs), learner.teacher()(old.inputs))
    expected = (
        mse_loss(model(batch.inputs), batch.targets)
        + then / 2
        + mse_loss(model(old.inputs), old.targets) / 2
    )
    assert then > 0 and plan.loss(batch).item() == approx(expected.item(), rel=1e-5)


def test_lwf_adds_the_distance_to_the_previous_model():
    learner, plan, batch = second_task("lwf", small_values())
    outputs = learner.model(batch.inputs)
    expected = mse_loss(outputs, batch.targets) + mse_loss(outputs, learner.teacher()(batch.inputs))
    assert plan.loss(batch).item() == approx(expected.item())
    assert learner.stored_rows == 0


@pytest.mark.parametrize("method", ["icarl-cnn", "icarl-norm"])
def test_icarl_takes_old_targets_from_the_teacher_on_every_row(method):
    learner, plan, batch = second_task(method, small_labels())
    old = learner.teacher()(batch.inputs).sigmoid()
    targets = torch.cat([old, batch.targets[:, old.shape[1] :]], dim=1)
    assert len(plan.replayed) == 20
    assert plan.loss(batch).item() == approx(bce(learner.model(batch.inputs), targets).item())


def test_icarl_norm_resets_sigma_and_lucir_keeps_it():
    sigmas = [
        second_task(m, small_labels())[0].model.head.sigma.item() for m in ("icarl-norm", "lucir")
    ]
    assert sigmas[0] == 20 != sigmas[1]


def test_lucir_sums_its_three_terms():
    learner, plan, batch = second_task("lucir", small_labels())
    model, logits = learner.model, learner.model(batch.inputs)
    kept = cosine_similarity(model.features(batch.inputs), learner.teacher().features(batch.inputs))
    cosines = (logits / model.head.sigma)[-20:]
    hinge = (0.5 - cosines[:, :1] + cosines[:, 1:]).relu().mean()
    expected = bce(logits, batch.targets) + 5 * 0.5**0.5 * (1 - kept).mean() + hinge
    assert plan.loss(batch).item() == approx(expected.item(), rel=1e-5)


def test_lucir_freezes_old_rows_and_imprints_new_ones():
    stream, learner = small_labels(), learners.LUCIR(epochs=2, weight_decay=0.1, standardize=False)
    learner.start(stream.spec("cpu"), 0)
    learner.learn(stream.lesson(0))
    old, lesson = learner.model.head.weights[0].detach().clone(), stream.lesson(1)
    mean = learner.unit_features(lesson, np.flatnonzero(lesson.y[:, 1])).mean(axis=0)
    learner.training.begin_task(lesson)
    learner.prepare(lesson)
    imprinted = learner.model.head.weights[1][0].detach().numpy()
    np.testing.assert_allclose(
        imprinted, mean / np.linalg.norm(mean) * old.norm().item(), atol=1e-6
    )
    trained = learners.LUCIR(epochs=2, weight_decay=0.1, standardize=False)
    evaluate(trained, stream, device="cpu")
    assert torch.equal(trained.model.head.weights[0], old)


def test_the_ranking_takes_the_two_highest_new_classes_of_exemplars_only():
    cosines = torch.tensor([[0.6, 0.4, 0.2, 0.0], [0.0, 0.9, 0.9, 0.9]])
    assert ranking(cosines, torch.tensor([0, -1]), 1, 0.5).item() == approx((0.3 + 0.1) / 2)


@pytest.mark.parametrize(
    ("reference", "expected"), [([-1.0, 1], [0.5, 0.5]), ([1.0, 1], [1, 0]), ([0.0, 0], [1, 0])]
)
def test_agem_projects_only_a_conflicting_gradient(reference, expected):
    weight = nn.Parameter(torch.zeros(2))
    weight.grad = torch.tensor([1.0, 0])
    project([weight], [torch.tensor(reference)])
    assert weight.grad.tolist() == expected


def test_agem_trains_only_the_new_outputs():
    learner, plan, batch = second_task("agem", small_labels())
    expected = bce(learner.model(batch.inputs)[:, 1:], batch.targets[:, 1:])
    assert plan.replayed is None and plan.loss(batch).item() == approx(expected.item())


def test_herding_equals_a_search():
    features, chosen = np.random.default_rng(0).normal(size=(30, 4)), []
    for _ in range(8):
        free = [i for i in range(30) if i not in chosen]
        chosen.append(
            min(
                free,
                key=lambda i: np.linalg.norm(features[[*chosen, i]].mean(0) - features.mean(0)),
            )
        )
    assert herd(features, 8).tolist() == chosen


def test_hcv_needs_over_sixty_percent_and_repairs_label_sets():
    y = np.repeat([[0, 0, 1, 0], [0, 0, 0, 1]], 10, axis=0).astype(bool)
    fired = np.zeros((20, 2), bool)
    fired[:7, 1] = fired[10:16, 0] = True
    assert hcv.find_parents(fired, Lesson(y, y, y, y, range(2, 4))).tolist() == [1, -1]
    logits = np.array([[-1, -2, 3], [2, -1, -3], [-2, -1, -3], [1, 1, 1]], np.float32)
    repaired = hcv.nearest_allowed(logits > 0, logits, np.array([-1, -1, 1]))
    assert repaired.astype(int).tolist() == [[0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize("keep", [0, 1, 7, 10_000])
def test_stored_rows_stay_aligned_and_the_steps_the_same(keep):
    learner = learners.Replay(keep=keep, steps=5)
    result = evaluate(learner, small_values(train_rows=16, noise=0, f=lambda x: x[:, 0]))
    assert (result.cost["steps"], result.cost["stored_rows"]) == (20, 4 * min(keep, 16))
    if keep:
        np.testing.assert_array_equal(learner.memory.x[:, :1], learner.memory.columns["y"])


def test_the_reservoir_holds_each_row_equally_often():
    task = np.repeat([0, 1, 2], [100, 300, 100])
    stream, counts = streams.from_arrays(task, np.arange(500), task), 0
    for seed in range(30):
        learner = learners.Replay(total=50, steps=1, standardize=False)
        evaluate(learner, stream, seed=seed)
        counts += np.bincount(learner.memory.x[:, 0].astype(int), minlength=3)
    assert counts.sum() == 1500 and counts / 1500 == approx([0.2, 0.6, 0.2], abs=0.04)


def test_a_total_on_labels_is_shared_among_the_classes():
    learner = learners.Replay(total=30, epochs=1)
    evaluate(learner, small_labels())
    assert np.bincount(learner.memory.columns["group"]).tolist() == [5, 5, 4, 4, 4, 4, 4]
    assert (learner.memory.columns["y"].sum(axis=1) == 1).all()


def test_one_label_caps_ncm_until_it_has_parents():
    stream = streams.load("iirc-toy", noise=0.2)
    alone, found, given = (
        evaluate(learners.make(m), stream)
        for m in ("ncm", "ncm:hcv=true", "ncm:true_hierarchy=true")
    )
    assert alone.metrics["acc"] == approx((12 * 0.5 + 4) / 16)
    assert given.metrics["acc"] == 1 and given.upper_bound and not found.upper_bound
    assert found.diagnostics["hierarchy"]["found_links"] > 6
