"""A step's loss as parts, so that several methods can each add theirs."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from unfading.networks.model import Model
from unfading.networks.objectives import among
from unfading.trainers.plan import Batch

# From a batch, with the features and outputs of its one forward pass, to a number.
Term = Callable[[Batch, Tensor, Tensor], Tensor]
# The fields of a Loss that change the recipe's loss. Each can have only one owner.
RECIPE_LOSS_PARTS = ("covered", "targets", "rivals")


@dataclass(frozen=True, eq=False)
class Loss:
    """The recipe's loss, or a plan's `own` in its place, plus the terms."""

    model: Model
    own: Callable[[Batch], Tensor] | None = None
    covered: Tensor | None = None  # the outputs that the recipe's loss covers, if not all
    targets: Callable[[Batch], Tensor] | None = None  # in place of the batch's
    rivals: Callable[[Batch], Tensor] | None = None  # marks the outputs in a batch's softmax
    terms: tuple[Term, ...] = ()

    def __call__(self, batch: Batch) -> Tensor:
        features = self.model.features(batch.inputs)
        outputs = self.model.head(features)
        if self.own:
            total = self.own(batch)
        else:
            targets = self.targets(batch) if self.targets else batch.targets
            covered = slice(None) if self.covered is None else self.covered
            own = among(outputs, self.rivals(batch)) if self.rivals else outputs
            total = self.model.loss(own[:, covered], targets[:, covered])
        for term in self.terms:
            total = total + term(batch, features, outputs)
        return total
