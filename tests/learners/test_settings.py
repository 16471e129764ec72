"""A setting is honoured or refused, and its source is recorded."""

import numpy as np
import pytest
import torch
from torch import nn

from helpers import small_classes, small_labels, small_values
from unfading import InputError, LearnerError, Spec, evaluate, learners, streams
from unfading.contract import start_afresh
from unfading.learners import GradientLearner, Naive, Replay
from unfading.streams.presets import preset_named


def started(learner, recipe="split-mnist"):
    start_afresh(learner, Spec((4,), "class", 0, preset_named(recipe), "cpu", 10), 0)
    return learner


def test_each_source_wins_over_those_below_it_and_is_recorded():
    class Mine(Replay):
        class Settings(Replay.Settings):
            steps: int = 2
            total: int = 6

    result = evaluate(Mine(lr=0.5), small_labels())
    found = {
        key: (result.method_settings[key], result.setting_sources[key])
        for key in ("shift", "hidden", "steps", "total", "lr")
    }
    assert found == {
        "shift": (0, "default"),
        "hidden": ([64], "the stream's recipe"),
        "steps": (2, "your class"),
        "total": (6, "your class"),
        "lr": (0.5, "given"),
    }
    assert result.cost["steps"] == 2 * len(result.tasks) and result.cost["stored_rows"] == 6


def test_a_subclass_may_declare_epochs_and_still_be_given_steps():
    class Mine(Naive):
        class Settings(Naive.Settings):
            epochs: int | None = 3

    assert evaluate(Mine(), small_values()).cost["steps"] == 3 * 4
    assert evaluate(Mine(steps=5), small_values()).cost["steps"] == 5 * 4


def test_a_preset_for_a_nearby_buffer_size_is_named():
    near, exact = started(Replay(total=316)), started(Replay(total=200))
    assert near.settings.lr == exact.settings.lr == 0.01
    assert "those of total=200: lr=0.01" in near.warnings[0]
    assert not exact.warnings and not started(Replay(total=316, lr=0.3)).warnings


def test_only_our_own_settings_are_called_idle():
    class Mine(GradientLearner):
        class Settings(GradientLearner.Settings):
            temperature: float = 1.0

    assert not started(Mine(temperature=2), "table").warnings
    assert "temperature" in started(learners.LwF(temperature=2), "table").warnings[0]


def test_describe_shows_values_and_sources(cli):
    shown = cli("describe ten-part -m joint:hidden=[8] --json").json["methods"][0]
    assert shown["settings"]["steps"] == {
        "value": 800,
        "source": "the stream's preset for this method",
    }
    assert shown["settings"]["hidden"] == {"value": [8], "source": "given"}
    assert "the stream's preset" in cli("describe ten-part -m joint").out


def test_a_users_method_gets_its_teacher_without_asking():
    class Mine(GradientLearner):
        def consolidate(self, lesson):
            pass

        def plan(self, lesson):
            found.append(self.teacher() is not None)
            return super().plan(lesson)

    found = []
    evaluate(Mine(steps=1), small_values())
    assert found == [False, True, True, True]


def test_predictions_follow_a_subclass_that_replaces_the_scores():
    class Negated(Naive):
        def predict_scores(self, x):
            return -super().predict_scores(x)

    plain, negated = (evaluate(each(steps=40), small_classes()) for each in (Naive, Negated))
    assert plain.matrix[0][0] > 0.8 and negated.matrix[0][0] == pytest.approx(
        1 - plain.matrix[0][0]
    )


def test_a_threshold_is_applied_to_a_subclasss_own_scores():
    class Cautious(Naive):
        def predict_scores(self, x):
            return super().predict_scores(x) - 0.5

    stream, plain, cautious = small_labels(), Naive(steps=20), Cautious(steps=20)
    for learner in (plain, cautious):
        evaluate(learner, stream)
    np.testing.assert_array_equal(cautious.predict(stream.x), plain.predict_scores(stream.x) > 0.5)
    assert cautious.predict(stream.x).sum() < plain.predict(stream.x).sum()


def test_probabilities_are_not_taken_for_logits():
    class Sigmoids(Naive):
        def predict_scores(self, x):
            return 1 / (1 + np.exp(-super().predict_scores(x)))

    class Decided(Sigmoids):
        def decide(self, scores):
            return scores > 0.5

    with pytest.raises(LearnerError, match="gives probabilities"):
        evaluate(Sigmoids(steps=5), small_labels())
    decided, plain = (evaluate(each(steps=5), small_labels()) for each in (Decided, Naive))
    assert decided.matrix == plain.matrix


def test_er_ace_with_keep_learns_the_new_classes():
    assert evaluate(learners.make("er-ace:keep=10,steps=100"), small_classes()).matrix[2][2] > 0.5


def test_er_ace_has_the_buffer_of_replay_unless_it_is_given_a_total():
    def buffer(learner, recipe="table-classes"):
        settings = started(learner, recipe).settings
        return settings.keep, settings.total, settings.reservoir

    assert buffer(learners.ERACE()) == buffer(Replay()) == (20, None, False)
    assert buffer(learners.ERACE(total=90)) == (None, 90, True)
    assert buffer(learners.ERACE(), "split-mnist") == (None, 500, True)
    assert buffer(learners.ERACE(keep=5), "split-mnist") == (5, None, False)


def test_task_heads_are_refused_where_tasks_have_no_head_of_their_own():
    heads = "loss=cross_entropy,outputs=task,steps=1"
    y = np.repeat([*"abbc"], 10)
    shared = streams.from_arrays(np.arange(40.0), y, np.arange(40) // 20)
    with pytest.raises(InputError, match="shares classes"):
        evaluate(learners.make(f"naive:{heads}"), shared)
    with pytest.raises(InputError, match="outputs=task"):
        evaluate(learners.make(f"joint:at_once=true,{heads}"), small_classes())


def test_weights_that_come_frozen_are_not_counted_as_state():
    network = nn.Sequential(nn.Linear(6, 1000).requires_grad_(False), nn.Linear(1000, 1))
    cost = evaluate(
        Naive(network=network, steps=1, optimizer="sgd", momentum=0), small_values()
    ).cost
    assert cost["frozen_bytes"] == 7000 * 4 and 4004 < cost["state_bytes"] < 7000


def test_a_loaded_encoder_inside_a_new_network_trains_with_dropout():
    class Encoder(nn.Sequential):
        from_pretrained = None

    modes = []
    encoder = Encoder(nn.Linear(6, 4), nn.Dropout()).eval()
    encoder[1].register_forward_hook(
        lambda layer, inputs, output: modes.append((torch.is_grad_enabled(), layer.training))
    )
    evaluate(Naive(network=nn.Sequential(encoder, nn.Linear(4, 1)), steps=1), small_values())
    assert set(modes) == {(True, True), (False, False)}
