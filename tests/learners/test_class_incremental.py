"""iCaRL, BiC, WA and the recipes of the CIFAR studies, beyond what the recorded traces show."""

import numpy as np
import pytest
import torch
from PIL import Image
from pytest import approx
from scipy.optimize import minimize
from scipy.special import logsumexp
from torch import nn

import unfading
from helpers import small_classes, small_labels, write_images
from unfading import InputError, check_learner, evaluate, learners, streams
from unfading.data.inputs import ImageFiles
from unfading.networks.feeds import make_feed
from unfading.networks.heads import LinearHead
from unfading.networks.recipes import Recipe
from unfading.state.stateful import VERSIONS
from unfading.trainers.plan import Plan, Rows
from unfading.trainers.timetable import Timetable

QUICK = {"icarl": "icarl:steps=40", "wa": "wa:steps=40", "bic": "bic:steps=40,correction_epochs=9"}


def rates(task, **settings):
    """With two batches an epoch."""
    recipe = Recipe(lr=1.0, batch_size=2, schedule="step", **settings)
    timetable = Timetable(recipe, Plan(Rows(np.zeros((4, 1)), np.zeros((4, 1)))), 0, task)
    return np.concatenate([timetable.round(n).rates for n in range(timetable.rounds)]).tolist()


def test_the_rate_is_cut_after_each_milestone():
    assert rates(1, epochs=4, milestones=[3, 1]) == approx([1, 1] + [0.1] * 4 + [0.01] * 2)
    assert rates(1, steps=3, milestones=[2], lr_cut=0.2) == approx([1, 1, 0.2])
    assert rates(0, steps=2, milestones=[1], first_task_factor=2) == approx([1, 1, 0.1, 0.1])
    assert rates(1, steps=20) == approx([1] * 12 + [0.1] * 5 + [0.01] * 3)
    first = {"epochs": 2, "milestones": [1], "first_task_epochs": 3, "first_task_lr": 5}
    assert rates(0, first_task_milestones=[], **first) == [5] * 6
    assert rates(1, first_task_milestones=[], **first) == approx([1, 1, 0.1, 0.1])


def test_the_first_task_has_its_own_weight_decay_and_counts_in_the_estimate():
    def after_one_task(**settings):
        learner = learners.Naive(epochs=1, loss="cross_entropy", optimizer="sgd", **settings)
        learner.start(small_classes().spec("cpu"), 0)
        learner.learn(small_classes().lesson(0))
        return learner

    own, same = after_one_task(first_task_weight_decay=0.5), after_one_task(weight_decay=0.5)
    assert own.model.body[1].weight.equal(same.model.body[1].weight)
    assert not own.model.body[1].weight.equal(after_one_task().model.body[1].weight)
    longer = after_one_task(first_task_epochs=3)
    assert longer.workload(small_classes().lesson_sizes()) == [96, 32, 32]


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("naive:milestones=[5]", "schedule=step"),
        ("naive:first_task_epochs=5", "needs epochs"),
        ("replay:herding=true,reservoir=true", "reservoir=false"),
        ("icarl:total=5", "total=6 for 6 classes"),
        ("bic:keep=1", "keep=2"),
        ("wa:head=cosine", "head=cosine"),
        ("wa:network=mlp-bn", "normalise"),
        ("bic:outputs=all", "outputs=all"),
        ("icarl+replay", "same job"),
    ],
)
def test_settings_that_would_undo_a_method_are_refused(method, words):
    with pytest.raises(InputError, match=words):
        evaluate(learners.make(method), small_classes())


@pytest.mark.parametrize("source", ["memory", "files"])
def test_brightness_scales_each_training_image_by_one_factor_within_its_bounds(source, tmp_path):
    x = np.full((200, 16, 16, 3), (40, 100, 240), np.uint8)
    if source == "files":
        Image.fromarray(x[0]).save("plain.png")
        x = ImageFiles.of([tmp_path / "plain.png"] * 200, 16)
    feed = make_feed(x, Recipe(brightness=0.25, pixels="cifar100"), torch.device("cpu"))

    def centres(rng):
        images = torch.cat(list(feed.batches(np.arange(200), [150, 50], rng)))
        return (images[:, :, 8, 8] * feed.deviation + feed.mean).round().numpy()

    red, green, blue = centres(np.random.default_rng(0)).T
    assert 75 <= green.min() < 80 and 120 < green.max() <= 125 and blue.max() == 255
    assert red == approx(0.4 * green, abs=1) and (centres(None) == (40, 100, 240)).all()


def test_new_rows_of_a_lecun_head_start_as_pycils_however_long_it_has_decayed():
    head = LinearHead(64, "lecun")
    head.decay.data.fill_(0.1)
    head.grow(100)
    assert head.weights[0].abs().max().item() == approx((3 / 64) ** 0.5, rel=0.01)
    assert not head.biases[0].any()


@pytest.mark.parametrize("name", QUICK)
def test_a_method_keeps_the_contract_and_needs_one_class_a_row(name):
    assert len(check_learner(learners.make(QUICK[name], steps=None, epochs=2))) >= 5
    with pytest.raises(InputError, match="one class a row"):
        evaluate(learners.make(name), small_labels())


@pytest.mark.parametrize("name", QUICK)
def test_a_method_remembers_and_predicts_the_same_once_saved(name):
    stream, learner = small_classes(), learners.make(QUICK[name], keep=8)
    forgetful = evaluate(learners.Naive(steps=40, loss="cross_entropy"), stream).metrics["acc"]
    assert evaluate(learner, stream).metrics["acc"] > forgetful + 0.15
    loaded = unfading.load_learner(unfading.save_learner(learner, "saved"))
    np.testing.assert_array_equal(loaded.predict_scores(stream.x), learner.predict_scores(stream.x))


@pytest.mark.parametrize("name", ["wa", "bic"])
def test_a_task_without_new_classes_is_learned_as_by_replay(name):
    """With λ = old classes / all classes, the labels would have no weight."""
    stream = small_classes(scenario="domain")
    ours = learners.make(QUICK[name])
    replay = learners.Replay(steps=40, herding=True, loss="cross_entropy", trainer="torch")
    evaluate(ours, stream)
    evaluate(replay, stream)
    assert ours.predict_scores(stream.x) == approx(replay.predict_scores(stream.x), abs=1e-4)


def test_icarl_predicts_by_its_head_within_a_task_and_also_in_a_combination():
    result = evaluate(learners.make("icarl:steps=8"), small_classes(), score_every=4)
    assert len(result.anytime) == 6
    alone, combined = learners.make(QUICK["icarl"]), learners.make("ewc+icarl:steps=40,strength=0")
    for learner in (alone, combined):
        evaluate(learner, small_classes())
    x = small_classes().x
    assert combined.predict_scores(x) == approx(alone.predict_scores(x), abs=1e-5)


def test_icarl_refuses_a_metric_of_probabilities():
    with pytest.raises(InputError, match="icarl predicts by distances"):
        evaluate(learners.ICaRL(steps=2), small_classes(), metrics=["sklearn.metrics::log_loss"])


def test_bic_makes_no_correction_where_no_class_can_spare_a_row():
    x, y = np.eye(4), list("abcd")
    learner = learners.BiC(steps=2)
    evaluate(learner, streams.from_arrays(x, y, [0, 0, 1, 1], test=(x, y, [0, 0, 1, 1])))
    assert learner.model.head.scales.tolist() == [1] * 4


def test_bics_correction_comes_near_the_least_cross_entropy_on_the_held_out_rows():
    stream, learner = small_classes(), learners.BiC(steps=60, keep=10, held_out=0.5)
    learner.start(stream.spec("cpu"), 0)
    learner.learn(stream.lesson(0))
    correct, seen = learner._correct, []

    def spy(held, first_new):
        seen.extend([learner.model.infer(held.x).double().numpy(), held.y])
        correct(held, first_new)

    learner._correct = spy
    learner.learn(stream.lesson(1))
    logits, y = seen

    def loss(pair):
        corrected = np.hstack([logits[:, :2], pair[0] * logits[:, 2:] + pair[1]])
        return np.mean(logsumexp(corrected, axis=1) - corrected[y])

    head = learner.model.head
    fitted, least = loss([head.scales[3].item(), head.shifts[3].item()]), minimize(loss, [1, 0]).fun
    assert y.sum(axis=0).tolist() == [5] * 4 and fitted - least < 0.1 * (loss([1, 0]) - least)


def test_bic_runs_on_image_files_with_a_class_of_one_image(tmp_path):
    write_images(tmp_path / "photos", {"a": (0, 0, 0), "b": (0, 0, 200), "c": (0, 200, 0)}, count=6)
    write_images(tmp_path / "photos", {"d": (200, 0, 0)}, count=2)
    stream = streams.load("photos", tasks=2, order="natural", image_size=8, test_share=0.1)
    learner = learners.BiC(network="mlp", epochs=2, correction_epochs=2, brightness=0.2)
    evaluate(learner, stream)
    assert (
        learner.model.head.scales[:2].tolist() == [1, 1] != learner.model.head.scales[2:].tolist()
    )


def test_a_der_that_was_stored_with_one_pass_for_both_draws_goes_on_so():
    def passes(is_from_before):
        network = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4))
        learner = learners.DER(network=network, steps=1, batch_size=8, reservoir=True, total=20)
        learner.start(small_classes().spec("cpu"), 0)
        learner.learn(small_classes().lesson(0))
        if is_from_before:
            state = learner.state_dict()
            del state["joins_draws"], state[VERSIONS]["DER"]
            learner.load_state_dict(state)
        sizes = []
        learner.model.body.register_forward_hook(lambda _, x, y: sizes.append(len(y)))
        learner.learn(small_classes().lesson(1))
        return sizes

    assert passes(False) == [8, 8, 8] and passes(True) == [8, 16]
