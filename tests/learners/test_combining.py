"""Two methods at once do both, or are refused by name."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn.functional import cross_entropy

import unfading
from helpers import ROOT, small_classes, small_labels, small_values
from unfading import InputError, evaluate, learners, streams
from unfading.learners import EWC, Batch, GradientLearner, Plan, Replay, Rows
from unfading.streams.presets import preset_named


def weights(learner, stream):
    learner = learners.make(learner, steps=8) if isinstance(learner, str) else learner
    evaluate(learner, stream())
    return torch.cat([value.detach().flatten() for value in learner.model.parameters()]).tolist()


PENALTIES = ["ewc", "si", "mas"]
BUFFERS = ["replay", "der", "er-ace", "mir", "gem", "agem"]
ALWAYS_ON = ["gdumb", "joint", "icarl-cnn", "icarl-norm", "lucir"]
PAIRS = [(a, b) for a in [*PENALTIES, "lwf"] for b in BUFFERS + ALWAYS_ON[:2]]
PAIRS += [(a, b) for a in PENALTIES for b in ["lwf", *ALWAYS_ON[2:]]]


def test_just_the_pairs_with_different_jobs_combine():
    for first, second in combinations([*PENALTIES, "lwf", *BUFFERS, *ALWAYS_ON], 2):
        if (first, second) in PAIRS:
            assert learners.combine(first, second).name == f"{first}+{second}"
        else:
            with pytest.raises(InputError, match="same job"):
                learners.combine(first, second)


@cache
def briefly_trained(method, settings, on_classes):
    """Many pairs are compared with the same single method."""
    stream = partial(small_labels, children=2, orphans=0, train_rows=30)
    recipe = ["steps=3,batch_size=16,trainer=torch,carry_optimizer=false", *settings]
    if on_classes:
        stream, recipe = small_classes, [*recipe, "loss=cross_entropy"]
    return weights(learners.make(f"{method}:{','.join(recipe)}"), stream)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_each_part_turned_off_leaves_the_other(first, second):
    def trained(method, *settings):
        return briefly_trained(method, settings, on_classes=second == "er-ace")

    def off(part):
        return f"{part}.total=0" if part in BUFFERS else f"{part}.strength=0"

    both, alone = f"{first}+{second}", trained(second)
    assert trained(both, off(first)) == alone
    if second not in ALWAYS_ON:
        assert trained(both, off(second)) == trained(first)
    together = trained(both)
    assert together != alone
    assert together == approx(trained(f"{second}+{first}"), abs=1e-4)


def test_each_part_has_its_own_settings():
    learner = learners.make("ewc+lwf:ewc.strength=10,lwf.strength=2,ewc.fisher=batch,steps=2")
    result = evaluate(learner, small_values())
    assert [part.settings.strength for part in learner.methods] == [10, 2]
    assert result.method_settings["ewc.strength"] == 10
    assert result.method_settings["fisher"] == "batch"
    assert unfading.check_learner(learners.make("ewc+lwf+replay:steps=2"), small_values())


@pytest.mark.parametrize("method", ["lwf+replay", "replay+lwf"])
def test_replayed_rows_train_the_old_outputs_that_lwf_would_spare(method):
    assert weights(f"{method}:strength=0", small_labels) == weights("replay", small_labels)
    assert weights(f"{method}:keep=0", small_labels) == weights("lwf", small_labels)


def test_combine_gives_what_a_plus_gives_and_nests():
    settings = {"steps": 8, "keep": 5, "strength": 30}
    expected = weights("ewc+replay:keep=5,strength=30", small_values)
    assert weights(learners.combine(EWC, "replay")(**settings), small_values) == expected
    assert learners.combine(learners.combine(EWC, Replay), "lwf")().name == "ewc+replay+lwf"
    with pytest.raises(InputError, match="Subclass one of its methods"):

        class Mine(learners.combine(EWC, Replay)):
            pass


def test_a_second_methods_own_defaults_hold():
    class Slow(GradientLearner):
        class Settings(GradientLearner.Settings):
            cosine_offset: float = 0.5

    learner = learners.combine(EWC, Slow, "icarl-cnn")()
    learner.bind(unfading.Spec((8, 8, 3), "labels", 0, preset_named("cifar"), "cpu"), 0)
    assert (learner.settings.cosine_offset, learner.settings.keep_epoch) == (0.5, "last")
    assert learner.targets == ("labels",)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("ewc+si", ["ewc and si", "penalty"]),
        ("er+der", ["replay and der", "stored rows"]),
        ("lwf+lucir", ["same job", "distillation"]),
        ("lwf+ewc:strength=1", ["lwf.strength or ewc.strength"]),
        ("lwf+ewc:ewc.lr=1", ["share lr"]),
        ("lwf+ewc:ewc.strenght=1", ["Did you mean 'ewc.strength'"]),
        ("ewc+replay:keep=1,replay.keep=2", ["given twice"]),
        ("ridge+replay", ["ridge is not a gradient method"]),
        ("replay+replay", ["holds the other"]),
        ("ewc+replya", ["Did you mean 'replay'"]),
    ],
)
def test_a_pair_that_cannot_combine_is_named(cli, method, words):
    assert cli("run ten-part -m", method).is_refusal(*words)


class Unchained(GradientLearner):
    def plan(self, lesson):
        return Plan(Rows(lesson.x, lesson.y))


def test_a_hook_that_omits_super_hides_no_other_method():
    expected = weights("replay", small_values)
    for pair in ((Unchained, Replay), (Replay, Unchained)):
        assert weights(learners.combine(*pair)(steps=8), small_values) == expected


@pytest.mark.parametrize("parents", [(EWC, Replay), (learners.NCM, learners.RanPAC)])
def test_two_learners_as_parents_are_refused(parents):
    with pytest.raises(InputError, match=r"Both = unfading.learners.combine\("):
        type("Both", parents, {})


def test_a_model_opens_whose_settings_were_given_with_their_methods_name():
    table = {"a": np.arange(40), "y": np.arange(40) / 9}
    unfading.learn("model", table, "ewc+replay:steps=2,ewc.strength=5", target="y")
    assert np.isfinite(unfading.predict("model", table)["prediction"].to_numpy()).all()


def test_a_combination_is_stored_pickled_and_found_beside_a_study():
    table = {"a": np.arange(40), "y": np.arange(40) / 9}
    unfading.learn("model", table, "ewc+replay:steps=5", target="y")
    assert unfading.learn("model", table | {"a": np.arange(40) + 1}).method == "ewc+replay"
    learner = learners.make("ewc+replay:keep=3")
    assert pickle.loads(pickle.dumps(learner)).settings == learner.settings
    folder = Path("a+b")
    folder.mkdir()
    (folder / "own.py").write_text((ROOT / "examples/own_gradient_method.py").read_text())
    (folder / "s.toml").write_text(
        'seeds = 0\nstreams = ["iirc-toy"]\nmethods = ["replay+own.py::Anchor:steps=2"]'
    )
    with ThreadPoolExecutor(1) as executor:
        (run,) = unfading.run_study(folder / "s.toml", executor=executor).runs
    assert (run.error, run.method) == (None, "replay+Anchor") and run.cost["stored_rows"]


def classes():
    y = np.repeat(np.arange(4), 30)
    x = np.eye(4)[y] + np.random.default_rng(0).normal(0, 0.1, (120, 4))
    return streams.from_arrays(x, y.astype(str), y // 2)


def test_cross_entropy_is_softmax_for_the_loss_and_for_the_teacher():
    stream, learner = classes(), learners.LwF(loss="cross_entropy", steps=9, standardize=False)
    learner.start(stream.spec("cpu"), 0)
    learner.learn(stream.lesson(0))
    learner.training.begin_task(lesson := stream.lesson(1))
    x, y = torch.tensor(lesson.x), torch.tensor(lesson.y).float()
    outputs, before = learner.model(x), learner.teacher()(x).softmax(dim=1)
    kept = -(before * outputs[:, :2].log_softmax(dim=1)).sum(dim=1).mean()
    expected = cross_entropy(outputs, y.argmax(dim=1)) + kept
    assert learner.plan(lesson).loss(Batch(x, y, None)).item() == approx(expected.item())
    assert evaluate(learners.Replay(loss="cross_entropy", steps=60), stream).metrics["acc"] == 1


@pytest.mark.parametrize(
    ("method", "stream", "words"),
    [
        ("naive:loss=cross_entropy", small_labels, "sets of labels"),
        ("naive:loss=cross_entropy", small_values, "numeric targets"),
        ("naive:loss=bce", small_values, "squared error"),
        ("naive:loss=cross_entropy,decision=threshold", classes, "decision=top"),
        ("icarl-cnn:loss=cross_entropy", classes, "loss=bce"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(method, stream, words):
    with pytest.raises(InputError, match=words):
        evaluate(learners.make(method), stream())


class Rehearsing(GradientLearner):
    def plan(self, lesson):
        return self.amended(super().plan(lesson), replayed=Rows(lesson.x, lesson.y))

    def consolidate(self, lesson):
        super().consolidate(lesson)
        self.made_late = 1


class Replacing(GradientLearner):
    custom_step = True

    def plan(self, lesson):
        return replace(super().plan(lesson), loss=lambda batch: self.model(batch.inputs).mean())


@pytest.mark.parametrize("pair", [(Rehearsing, Replay), (Replacing, learners.LwF)])
@pytest.mark.parametrize("order", [1, -1])
def test_an_own_method_that_would_undo_its_partner_is_refused(pair, order):
    with pytest.raises(InputError, match="cannot combine"):
        evaluate(learners.combine(*pair[::order])(steps=1), small_labels())


class Negated(GradientLearner):
    def outputs_for(self, x):
        return -super().outputs_for(x)


class OwnLoop(GradientLearner):
    def learn(self, lesson):
        super().learn(lesson)


@pytest.mark.parametrize("order", [1, -1])
def test_a_combination_predicts_as_the_method_that_changes_predictions(order):
    plain, negated = EWC(steps=3), learners.combine(*(EWC, Negated)[::order])(steps=3)
    for learner in (plain, negated):
        evaluate(learner, stream := small_labels())
    np.testing.assert_allclose(
        negated.predict_scores(stream.x), -plain.predict_scores(stream.x), atol=1e-6
    )
    np.testing.assert_array_equal(negated.predict(stream.x), ~plain.predict(stream.x))


def test_two_predictors_or_a_learn_of_its_own_are_refused():
    with pytest.raises(InputError, match="both change the predictions"):
        learners.combine(Negated, "lucir")
    with pytest.raises(InputError, match="OwnLoop cannot combine: it overrides learn"):
        learners.combine(EWC, OwnLoop)


def test_a_combinations_workload_holds_each_methods_share():
    stream, learner = small_values(), learners.make("lwf+replay:epochs=1,keep=2")
    learner.bind(stream.spec("cpu"), 0)
    assert learner.workload(stream.lesson_sizes()) == approx([48, 50 * 1.3, 52 * 1.3, 54 * 1.3])


def test_an_own_method_keeps_its_free_attributes_in_a_combination():
    assert unfading.check_learner(learners.combine(EWC, Rehearsing)(steps=1), small_values())
    with pytest.raises(InputError, match="classes or names"):
        learners.combine(EWC(), Replay())
