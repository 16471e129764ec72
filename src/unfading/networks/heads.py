"""Output layers that grow as classes arrive.

Each task's rows are a parameter of their own, so optimiser state and penalties never need
padding, and old rows can be frozen.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfading.errors import LearnerError


def padded(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """With zeros at the end of each axis, where a growing network puts its new units."""
    missing = [new - old for new, old in zip(shape, tensor.shape, strict=False)]
    if len(shape) != tensor.ndim or min(missing, default=0) < 0:
        raise LearnerError(f"A network may only grow: {tuple(tensor.shape)} became {tuple(shape)}.")
    return functional.pad(tensor, [n for each in reversed(missing) for n in (0, each)])


class GrowingHead(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        self.weights = nn.ParameterList()

    @property
    def outputs(self) -> int:
        return sum(len(block) for block in self.weights)

    def grow(self, outputs: int) -> None:
        raise NotImplementedError

    def taught_with(self, targets: Tensor) -> Tensor:
        """For each row, the outputs that came in the same task as its class."""
        blocks = targets.split([len(block) for block in self.weights], dim=1)
        return torch.cat([each.any(dim=1, keepdim=True).expand_as(each) for each in blocks], 1)

    def widen(self, features: int) -> None:
        """Old classes start by ignoring the new features."""
        for i, block in enumerate(self.weights):
            wider = padded(block.detach(), (len(block), features))
            self.weights[i] = nn.Parameter(wider, block.requires_grad)
        self.features = features

    def _uniform(self, *shape: int) -> Tensor:
        return (2 * torch.rand(shape) - 1) * float(self.features**-0.5)


class LinearHead(GrowingHead):
    """IIRC's reference makes all rows at the start, and weight decay shrinks the unused ones.

    A learner cannot know the future classes, so `decay` shrinks in their place: it has no
    gradient of its own, and new rows are scaled by it. Under `lecun` they are not, as in PyCIL.
    """

    def __init__(self, features: int, init: str, classes: int | None = None) -> None:
        """Xavier's bound counts the `classes` in the end, where those are known."""
        super().__init__(features)
        self.init, self.classes = init, classes
        self.biases = nn.ParameterList()
        self.decay = nn.Parameter(torch.ones(()))

    def grow(self, outputs: int) -> None:
        decay = self.decay.detach()
        weights = self._uniform(outputs, self.features)
        if self.init == "normal":
            weights = torch.randn(outputs, self.features) * self.features**-0.5
        biases = self._uniform(outputs)
        if self.init == "xavier":
            weights *= (6 * self.features / (self.features + (self.classes or outputs))) ** 0.5
            biases.zero_()
        if self.init == "lecun":
            weights, biases, decay = weights * 3**0.5, biases.zero_(), torch.ones_like(decay)
        self.weights.append(nn.Parameter(weights.to(decay.device) * decay))
        self.biases.append(nn.Parameter(biases.to(decay.device) * decay))

    def forward(self, features: Tensor) -> Tensor:
        biases = torch.cat(list(self.biases)) + 0 * self.decay
        return functional.linear(features, torch.cat(list(self.weights)), biases)


class NormalisedHead(LinearHead):
    """Batch normalisation of each output, as GDumb's MLP has it."""

    def __init__(self, features: int) -> None:
        super().__init__(features, "pytorch")
        self.norms = nn.ModuleList()

    def grow(self, outputs: int) -> None:
        super().grow(outputs)
        self.norms.append(nn.BatchNorm1d(outputs, 1e-6, device=self.decay.device))

    def forward(self, features: Tensor) -> Tensor:
        blocks = super().forward(features).split([len(block) for block in self.weights], dim=1)
        return torch.cat([norm(block) for norm, block in zip(self.norms, blocks, strict=True)], 1)


class CorrectedHead(LinearHead):
    """BiC's: each output is then scaled and shifted. Only BiC moves those from 1 and 0."""

    scales: Tensor
    shifts: Tensor

    def __init__(self, features: int, init: str, classes: int | None = None) -> None:
        super().__init__(features, init, classes)
        self.register_buffer("scales", torch.ones(0))
        self.register_buffer("shifts", torch.zeros(0))

    def grow(self, outputs: int) -> None:
        super().grow(outputs)
        self.scales = functional.pad(self.scales, (0, outputs), value=1.0)
        self.shifts = functional.pad(self.shifts, (0, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return self.scales * super().forward(features) + self.shifts


class CosineHead(GrowingHead):
    """A learned `sigma` times the cosine between the feature and each row, less an offset."""

    def __init__(self, features: int, sigma: float, offset: float) -> None:
        super().__init__(features)
        self.sigma, self.offset = nn.Parameter(torch.tensor(sigma)), offset

    def grow(self, outputs: int) -> None:
        rows = self._uniform(outputs, self.features)
        self.weights.append(nn.Parameter(rows.to(self.sigma.device)))

    def forward(self, features: Tensor) -> Tensor:
        rows = functional.normalize(torch.cat(list(self.weights)))
        return self.sigma * (functional.linear(functional.normalize(features), rows) - self.offset)
