"""iCaRL (Rebuffi et al., 2017), with PyCIL's softmax in place of the paper's sigmoids."""

import torch
from torch import Tensor
from torch.nn import functional

from unfading.contract import Array, Lesson, Spec
from unfading.data.inputs import Inputs
from unfading.errors import InputError
from unfading.learners.gradient.distilling import DistillingLearner
from unfading.learners.gradient.herding import unit_features


class ICaRL(DistillingLearner):
    """Distils and replays, and predicts the class with the nearest mean of exemplars.

    CE + KD. Features and means have unit length, so a class's score is their cosine. The means are
    taken anew after each task. Within a task there are none, and the head predicts.
    """

    name = "icarl"
    starts_plainly = True
    fewest_exemplars = 1

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.means: Array | None = None

    def loss_weights(self, lesson: Lesson) -> tuple[float, float]:
        return 1.0, 1.0

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        self.means = None

    def consolidate(self, lesson: Lesson) -> None:
        super().consolidate(lesson)
        exemplars = self.memory.rows(lesson)
        assert exemplars
        members = torch.tensor(exemplars.y.T, dtype=torch.float32)
        self.means = functional.normalize(members @ unit_features(self.model, exemplars.x)).numpy()

    def predict_proba(self, x: Inputs) -> Array:
        """A softmax of cosines would be nearly uniform, however clear the answer."""
        raise InputError(f"{self.name} predicts by distances, so it gives no probabilities.")

    def outputs_for(self, x: Inputs) -> Tensor:
        if self.means is None:
            return super().outputs_for(x)
        features = unit_features(self.model, self.training.network_inputs(x))
        return features @ torch.tensor(self.means).T
