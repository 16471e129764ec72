"""A network that grows between tasks."""

import pytest
import torch
from torch import nn

from helpers import small_labels, small_values
from unfading import LearnerError, check_learner, evaluate, learners


class Wider(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 4)

    def grow_for_task(self, task):
        old, self.layer = self.layer, nn.Linear(8, 4 + 2 * task)
        self.layer.weight.data[:-2], self.layer.bias.data[:-2] = old.weight.data, old.bias.data

    def forward(self, x):
        return self.layer(x).relu()


class Adapters(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList([nn.Linear(6, 1)])

    def grow_for_task(self, task):
        self.parts.requires_grad_(False).append(nn.Linear(6, 1))

    def forward(self, x):
        return sum(part(x) for part in self.parts)


@pytest.mark.parametrize("method", ["ewc+replay", "si", "lwf", "lucir:keep_epoch=best"])
def test_wider_features_are_checkpointed_and_resumed(method):
    learner = learners.make(method, network=Wider, epochs=2, carry_optimizer=True)
    assert check_learner(learner, small_labels())
    evaluate(learner, small_labels())
    assert {block.shape[1] for block in learner.model.head.weights} == {10}


@pytest.mark.parametrize("method", ["naive", "mas", "lwf"])
def test_an_adapter_a_task_is_checkpointed_and_resumed(method):
    learner, first = learners.make(method, network=Adapters, epochs=2), []
    assert check_learner(learner, small_values())

    def note(task, done):
        if done == 1:
            first.append(learner.model.body.parts[0].weight.clone())

    evaluate(learner, small_values(), on_progress=note)
    assert len(learner.model.body.parts) == 4 and first[0].equal(first[-1])


def test_widening_leaves_the_old_outputs_as_they_were():
    stream, learner = small_labels(), learners.Naive(network=Wider, epochs=1)
    learner.start(stream.spec("cpu"), 0)
    learner.learn(stream.lesson(0))
    before = learner.model.infer(stream.x)
    learner.training.begin_task(stream.lesson(1))
    torch.testing.assert_close(learner.model.infer(stream.x)[:, :1], before)


def test_growth_that_cannot_be_repeated_is_named():
    class InPrepare(learners.GradientLearner):
        def prepare(self, lesson):
            self.model.body.append(nn.Linear(1, 1))

    learner = InPrepare(network=nn.Sequential(nn.Linear(6, 1)), steps=1)
    with pytest.raises(LearnerError, match="grow_for_task"):
        check_learner(learner, small_values())
