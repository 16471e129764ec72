"""A user's network computes here what it computes in their own loop."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import unfading
from helpers import small_labels, small_values
from unfading import InputError, evaluate, learners, streams
from unfading.runtime.isolation import seed_globals
from unfading.streams.presets import preset_named
from unfading.trainers.plan import Plan, Rows
from unfading.trainers.timetable import Timetable


def shared():
    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Linear(4, 1))


def tied():
    network = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 1))
    network[2].weight = network[0].weight
    return network


def frozen():
    resting = nn.BatchNorm1d(4).requires_grad_(False).eval(), nn.Dropout().eval()
    return nn.Sequential(*resting, nn.Linear(4, 3).requires_grad_(False), nn.Linear(3, 1))


class Viewing(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).view(len(x), -1).sum(dim=1, keepdim=True)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1, :1]


# Each with the shape of a row.
NETWORKS = {
    "shared": (shared, (4,)),
    "tied": (tied, (4,)),
    "frozen": (frozen, (4,)),
    "batch norm": (lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1)), (4,)),
    "dropout": (lambda: nn.Sequential(nn.Dropout(), nn.Linear(4, 1)), (4,)),
    "embedding": (lambda: nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(8, 1)), (4,)),
    "convolution": (lambda: Viewing(3, 2, 3), (5, 5, 3)),
    "lstm": (lambda: Recurrent(2, 3, batch_first=True), (6, 2)),
}


def trained(method, name):
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    x = np.random.default_rng(0).integers(0, 9, (60, *shape))
    stream = streams.from_arrays(x, x.reshape(60, -1)[:, 0] + 5.0, np.arange(60) // 30)
    network = build()
    learner = learners.make(method, network=network, epochs=2, batch_size=8, lr=0.02)
    evaluate(learner, stream, device="cpu")
    return learner, network, stream


@pytest.mark.parametrize("name", NETWORKS)
def test_naive_is_a_plain_loop_on_the_same_batches(name):
    learner, untouched, stream = trained("naive", name)
    network = copy.deepcopy(untouched)
    adam = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], lr=0.02)
    for task in range(2):
        lesson = stream.lesson(task)
        x, y = torch.tensor(lesson.x), torch.tensor(lesson.y).float()
        x = x.long() if name == "embedding" else x.movedim(3, 1).contiguous() if x.ndim == 4 else x
        timetable = Timetable(learner.settings, Plan(Rows(lesson.x, lesson.y)), 0, task)
        for epoch in range(2):
            seed_globals(0, "dropout", task, epoch)
            for batch in timetable.round(epoch).rows.reshape(3, 8):
                adam.zero_grad()
                nn.functional.mse_loss(network(x[batch]), y[batch]).backward()
                adam.step()
    torch.testing.assert_close(learner.model.body.state_dict(), network.state_dict())
    assert learner.predict(lesson.x) == approx(network.eval()(x).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_penalty_at_strength_zero_is_naive(name):
    naive = trained("naive", name)[0].model.state_dict()
    for method in ("ewc", "mas", "si"):
        zero = trained(f"{method}:strength=0", name)[0].model.state_dict()
        torch.testing.assert_close(zero, naive, atol=0, rtol=0)


def test_an_exact_network_stays_exact_and_may_say_that_it_is_pretrained():
    exact = nn.Linear(1, 1)
    nn.init.constant_(exact.weight, 2.0), nn.init.constant_(exact.bias, 5.0)
    x = np.linspace(10, 20, 100)
    learner = learners.Naive(network=exact, steps=1, lr=1e-9, pretrained=True)
    result = evaluate(learner, streams.from_arrays(x, 2 * x + 5, x > 15))
    assert result.baseline + result.matrix[1] == approx([1] * 4) and result.pretrained


def test_a_loaded_network_trains_and_only_its_frozen_layers_rest():
    network = nn.Sequential(*frozen()[:1], nn.BatchNorm1d(4), nn.Linear(4, 1)).eval()
    learner, stream = learners.Naive(network=network, steps=3), trained("naive", "tied")[2]
    evaluate(learner, stream)
    assert [layer.num_batches_tracked.item() for layer in learner.model.body[:2]] == [0, 6]


def test_what_we_must_change_or_cannot_give_is_said():
    stream = small_values()
    assert (
        "float32"
        in evaluate(learners.Naive(network=nn.Linear(6, 1).double(), steps=1), stream).warnings[0]
    )
    large = replace(stream, y=stream.y + 1000)
    warnings = evaluate(learners.Naive(network=nn.Linear(6, 1), steps=1), large).warnings
    assert any("unscaled" in warning for warning in warnings)


def test_a_model_keeps_the_defaults_that_it_was_made_with():
    table = {"a": np.arange(40), "y": 50.0 * np.arange(40)}

    def method(**settings):
        return learners.Naive(network=lambda: nn.Linear(2, 1), steps=60, lr=0.1, **settings)

    unfading.learn("model", table, method(standardize=True), target="y")
    assert unfading.predict("model", table, method())["prediction"][20] == approx(1000, abs=50)
    with pytest.raises(InputError, match="standardize=true"):
        unfading.predict("model", table, method(standardize=False))


def test_windows_are_scaled_as_the_same_numbers_flattened():
    windows = np.random.default_rng(0).normal(size=(100, 4, 2)) * [5, 0.1] + [1010, 7]
    flat, shaped = (
        evaluate(learners.Naive(steps=99), streams.from_arrays(x, windows[:, -1, 0], [0] * 100))
        for x in (windows.reshape(100, -1), windows)
    )
    assert shaped.curve == approx(flat.curve) and flat.curve[0] > 0.9


def test_a_lone_last_row_joins_the_batch_before_and_other_lone_rows_are_named():
    def run(method):
        network = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1))
        return evaluate(learners.make(method, network=network), small_values(tasks=2))

    assert run("naive:epochs=1,batch_size=47").cost["steps"] == 2
    for method in ("naive:batch_size=1", "der:keep=1,steps=1"):
        with pytest.raises(InputError, match="one row"):
            run(method)


def test_replay_with_batches_of_one_row_replays_every_other_step():
    rows = Rows(np.zeros((5, 1)), np.zeros((5, 1)))
    recipe = learners.Replay.Settings(batch_size=1, steps=6)
    assert (Timetable(recipe, Plan(rows, rows), 0, 1).round(0).rows >= 5).tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("recipe", "total", "kept"), [("toy", 21, 21), ("toy", 7, 7), ("cifar", 21, 40)]
)
def test_a_total_is_a_limit_except_in_iircs_recipe(recipe, total, kept):
    learner = learners.Replay(total=total, epochs=1, network="mlp", lr=0.01)
    result = evaluate(learner, replace(streams.load("iirc-toy"), preset=preset_named(recipe)))
    assert result.cost["stored_rows"] == kept
    assert any("rounded up" in each for each in result.warnings) == (kept > total)


def test_one_epoch_on_users_images_is_one_pass():
    x = np.zeros((20, 8, 8, 3), np.uint8)
    stream = streams.from_arrays(x, list("ab" * 10), [0] * 20)
    assert (
        evaluate(learners.Naive(epochs=1, batch_size=8, network="mlp"), stream).cost["steps"] == 2
    )


@pytest.mark.parametrize("setting", ["momentum=0.5", "cosine_scale=3", "augment=false"])
def test_a_setting_that_has_no_part_to_play_is_named(setting):
    (warning,) = evaluate(learners.make(f"naive:steps=1,{setting}"), small_labels()).warnings
    assert warning.endswith(f"no effect here: {setting.partition('=')[0]}.")
