"""Experience replay with asymmetric cross-entropy (Caccia et al., 2022)."""

from typing import ClassVar

from torch import Tensor

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.drawing import DrawingLearner
from unfading.settings.resolution import Layer, Source, merged
from unfading.trainers.plan import Batch, Plan


class ERACE(DrawingLearner):
    """Replay in which new rows cannot push down the classes that their batch lacks.

    CE(batch, over its own classes) + CE(a draw of stored rows, over all classes so far).
    """

    name = "er-ace"
    targets = ("labels",)
    custom_step = True
    recipes: ClassVar = {"*": {"loss": "cross_entropy", "outputs": "seen"}}

    def default_layers(self, spec: Spec) -> list[Layer]:
        """A `total` is a reservoir, as published. Without one it keeps what other methods keep."""
        layers = super().default_layers(spec)
        given = Layer(Source.GIVEN, self.settings.chosen())
        has_total = merged(self.Settings, [*layers, given]).get("total") is not None
        return [*layers, Layer(Source.METHOD, {"reservoir": has_total})]

    def check(self, spec: Spec) -> None:
        if spec.kind == "labels" or self.settings.loss != "cross_entropy":
            raise InputError(f"{self.name} needs one class a row, and loss=cross_entropy.")
        super().check(spec)

    @property
    def stores_before_training(self) -> bool:
        """New classes meet old ones only among the stored rows, so those must include them."""
        return not self.reservoir

    def plan(self, lesson: Lesson) -> Plan:
        model = self.model

        def present(batch: Batch) -> Tensor:
            return batch.targets.any(dim=0)

        def replayed(batch: Batch, features: Tensor, outputs: Tensor) -> Tensor:
            old = batch.replay_batch
            return model.loss(model(old.inputs), old.targets) if old else outputs.new_zeros(())

        return self.amended(super().plan(lesson), replayed, rivals=present, **self.drawn(lesson))
