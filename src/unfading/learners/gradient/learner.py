"""The base of the gradient methods. A method adds `prepare`, `plan` and `consolidate`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from unfading.contract import Array, Learner, Lesson, LessonSize, Spec
from unfading.data.inputs import Inputs
from unfading.errors import InputError, LearnerError, some_of
from unfading.learners.gradient.task import train_task
from unfading.learners.gradient.training import Training, follows_validation
from unfading.networks.fine_tuning import USUAL_RATES
from unfading.networks.model import Model
from unfading.networks.published import PublishedDraws
from unfading.networks.recipes import Recipe, check_recipe
from unfading.settings.base import is_ours
from unfading.settings.presets import FINE_TUNING, preset_layers
from unfading.settings.resolution import Layer, Source, declared_by_user, merged
from unfading.state.hashing import generator
from unfading.trainers.loop import takes_fused, warm_up
from unfading.trainers.losses import Loss, Term
from unfading.trainers.merging import in_turn, is_same
from unfading.trainers.own_modules import OwnModules
from unfading.trainers.plan import Batch, Plan, Rows, Session

__all__ = ["Batch", "GradientLearner", "Plan", "Rows"]  # what a method of one's own needs
# A forward pass alone costs about this share of a training step.
FORWARD_SHARE = 0.3
ENOUGH_SCORES = 20
PREDICTION_HOOKS = ("outputs_for", "predict", "predict_scores", "predict_proba", "decide")


class GradientLearner(Learner):
    """Trains a recipe's network on each task's plan."""

    class Settings(Recipe):
        pass

    # Where the method departs from a stream's recipe, by the recipe's name; "*" for all.
    recipes: ClassVar[dict[str, dict[str, Any]]] = {}
    # True if its plans set `loss` or `transform`, which the fused trainer cannot run.
    custom_step: ClassVar[bool] = False
    # True if it asks for `teacher()`. A user's class gets one even without saying so.
    distils: ClassVar[bool] = False
    # True if its first task is plain training, which other methods can then share. Not inherited.
    starts_plainly: ClassVar[bool] = False
    # True if each task trains a new network.
    starts_afresh: ClassVar[bool] = False
    # The jobs that it does, which no method that it is combined with may do too.
    needs_alone: ClassVar[tuple[str, ...]] = ()
    transient: ClassVar[tuple[str, ...]] = ("partners",)

    training: Training
    partners: tuple["GradientLearner", ...] = ()  # the other methods of its combination

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        parent = next(base for base in cls.__bases__ if issubclass(base, GradientLearner))
        missing = sorted(parent.Settings.model_fields.keys() - cls.Settings.model_fields.keys())
        if missing:
            raise InputError(
                f"The Settings of {cls.__name__} lack {some_of(missing)}, which {parent.name} "
                f"reads. Write class Settings({parent.__name__}.Settings)."
            )

    @property
    def model(self) -> Model:
        return self.training.model

    @model.setter
    def model(self, model: Model) -> None:
        self.training.model = model

    @property
    def session(self) -> Session:
        return self.training.session

    @property
    def published(self) -> PublishedDraws | None:
        return self.training.published

    @property
    def is_turned_off(self) -> bool:
        """Whether its settings leave it nothing to do, as strength=0 does."""
        return False

    def takes_raw_inputs(self) -> bool:
        return isinstance(self.settings, Recipe) and self.settings.is_fine_tuned

    def default_layers(self, spec: Spec) -> list[Layer]:
        preset = FINE_TUNING[spec.kind] if self.takes_raw_inputs() else spec.preset
        own = self.recipes.get("*", {}) | self.recipes.get(preset.family, {})
        declared = declared_by_user(self.Settings)
        owner = next(each for each in type(self).__mro__ if "recipes" in vars(each))
        layers = [
            Layer(Source.RECIPE, preset.recipe),
            *preset_layers(preset, self._shipped_names(), getattr(self.settings, "total", None)),
            declared,
            Layer(Source.METHOD if is_ours(owner) else Source.SUBCLASS, own),
        ]
        implied: dict[str, Any] = {}
        if self.settings.has_own_network:  # it gets the rows as they are, unless it asks
            implied["standardize"] = False
        if self.takes_raw_inputs():
            implied["pretrained_lr"] = USUAL_RATES.get(self.settings.train)
        if "cross_entropy" in (self.settings.loss, merged(self.Settings, layers).get("loss")):
            implied["decision"] = "top"
        return [*layers, Layer(Source.RULE, implied)]

    def _shipped_names(self) -> list[str]:
        """Of its class and its parents, where those are ours. Parents come first."""
        classes = [each for each in reversed(type(self).__mro__) if is_ours(each)]
        return [vars(each)["name"] for each in classes if "name" in vars(each)]

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if spec.kind == "numbers" and self.given.get("loss") == "bce":
            raise InputError("loss=bce is for labels. Numeric targets take the squared error.")
        check_recipe(self.settings, spec)
        takes_fused(Model(self.settings, spec, 0), self.custom_step)

    def start(self, spec: Spec, seed: int) -> None:
        if self.partners:  # their combination has settled the settings, and made the Training
            self.spec, self.seed = spec, seed
        else:
            super().start(spec, seed)
            self.training = Training(self.settings, spec, seed)
        self.steps = self.stored_rows = 0
        warm_up(self.model, any(method.custom_step for method in (self, *self.partners)))

    def learn(self, lesson: Lesson) -> None:
        train_task([self], self.training, lesson)

    def own_modules(self) -> dict[str, torch.nn.Module | torch.nn.Parameter]:
        """The method's own trainable parts, by name. They are attributes that `start` creates.

        They are placed on the device, trained with the network, and restored with the best epoch.
        Penalties and the teacher ignore them.
        """
        return {}

    def prepare(self, lesson: Lesson) -> None:
        """Once before each task. The network has grown, and `teacher()` is the previous one."""

    def plan(self, lesson: Lesson) -> Plan:
        """How to train on this task. A resumed run asks again, so it must change no state."""
        return Plan(Rows(lesson.x, lesson.y), published=self.published)

    def amended(
        self,
        plan: Plan,
        *terms: Term,
        covered: torch.Tensor | None = None,
        targets: Callable[[Batch], torch.Tensor] | None = None,
        rivals: Callable[[Batch], torch.Tensor] | None = None,
        transform: Callable[[Batch], None] | None = None,
        **fields: Any,
    ) -> Plan:
        """`plan` with more in it.

        Each of `terms` is added to the loss. The recipe's loss may be narrowed to the `covered`
        outputs, or batch by batch to its `rivals`, or get other `targets`. `transform` follows any
        earlier one.
        """
        loss = plan.loss if isinstance(plan.loss, Loss) else Loss(self.model, plan.loss)
        changes: dict[str, Any] = {"covered": covered, "targets": targets, "rivals": rivals}
        changes = {name: value for name, value in changes.items() if value is not None}
        if self.is_turned_off and self.partners:
            changes = {}
        if is_same(loss.covered, covered):
            changes.pop("covered", None)
        fields = {name: value for name, value in fields.items() if value is not None}
        taken = [name for name in changes if loss.own or getattr(loss, name) is not None]
        taken += [name for name in fields.keys() - {"rows"} if getattr(plan, name)]
        if taken:
            raise InputError(f"{self.name} sets '{taken[0]}' in a plan that has it already.")
        if terms or changes or (self.custom_step and not plan.loss):
            fields["loss"] = replace(loss, terms=loss.terms + terms, **changes)
        if transform:
            fields["transform"] = in_turn(plan.transform, transform)
        return replace(plan, **fields)

    def consolidate(self, lesson: Lesson) -> None:
        """Once after each task."""

    def teacher(self) -> Model | None:
        """The previous task's model, frozen. There is none during the first task."""
        return self.training.teacher()

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose, self.session.task)

    def taught(self, lesson: Lesson) -> torch.Tensor:
        """The outputs that this task gives targets for."""
        outputs = np.arange(lesson.y.shape[1])
        if self.spec.kind != "numbers":
            outputs = outputs[lesson.y.any(axis=0)]
        return torch.tensor(outputs, device=self.model.device)

    def own_outputs(self, lesson: Lesson) -> torch.Tensor | None:
        """What a method narrows its loss to, so as to spare old outputs. None for all.

        One class among several is chosen by comparing outputs, so those train together.
        """
        methods = self, *self.partners
        if self.settings.decision == "top" or any(each.trains_old_outputs() for each in methods):
            return None
        return self.taught(lesson)

    def trains_old_outputs(self) -> bool:
        """Whether the rows that it trains on bring targets for earlier tasks' outputs."""
        return False

    @classmethod
    def changes_predictions(cls) -> bool:
        """If so, a combination predicts as this method does."""
        return any(getattr(cls, h) is not getattr(GradientLearner, h) for h in PREDICTION_HOOKS)

    def answers_by_own_modules(self) -> bool:
        """Whether a user's class has own modules and overrides how it predicts.

        The network's head may then be untrained, so its outputs say nothing of the predictions.
        """
        users = [each for each in type(self).__mro__ if not is_ours(each)]
        overrides = any(hook in vars(each) for each in users for hook in PREDICTION_HOOKS)
        return overrides and bool(self.own_modules())

    def outputs_for(self, x: Inputs) -> torch.Tensor:
        """The network's outputs for the classes so far, on the CPU. Predictions start here."""
        OwnModules([self, *self.partners], self.model)  # places them, as an override may use them
        return self.training.outputs_for(x)

    def predict(self, x: Inputs) -> Array:
        if self.spec.kind == "numbers":
            return self.training.y_scaler.undo(self.outputs_for(x).numpy().astype(np.float64))
        if not self.model.growing_head.outputs:
            return np.zeros((len(x), 0), dtype=bool)
        outputs = self.outputs_for(x).numpy()
        # A threshold would turn NaN into "no labels", and hide the divergence.
        if not np.isfinite(outputs).all():
            return outputs
        if type(self).predict_scores is GradientLearner.predict_scores:
            return self.decide(outputs)
        scores = np.asarray(self.predict_scores(x))
        predicted = self.decide(scores)
        if self.settings.decision != "top" and predicted.all() and _are_shares(scores, outputs):
            raise LearnerError(
                f"{self.name}.predict_scores gives probabilities, but decision=threshold predicts "
                "each label whose score is above 0. Give logits, or override decide too."
            )
        return predicted

    def predict_scores(self, x: Inputs) -> Array:
        """Logits; under softmax, log-probabilities."""
        return self.model.objective.as_scores(self.outputs_for(x)).numpy()

    def predict_proba(self, x: Inputs) -> Array:
        """For one class a row. Sigmoids are scaled to add up to 1."""
        if self.answers_by_own_modules():
            outputs = torch.tensor(self.predict_scores(x)).double()
        else:
            outputs = self.outputs_for(x).double()
        has_sigmoids = self.settings.loss == "bce"
        logits = torch.nn.functional.logsigmoid(outputs) if has_sigmoids else outputs
        return logits.softmax(dim=1).numpy()

    def decide(self, logits: Array) -> Array:
        if self.settings.decision == "top":
            return np.asarray(np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None])
        return logits > 0

    def workload(self, lessons: Sequence[LessonSize]) -> list[float]:
        return plain_workload(self.settings, lessons, self.distils)

    def fixed_bytes(self) -> int:
        return self.model.frozen_bytes()

    def more_costs(self) -> dict[str, int]:
        costs = super().more_costs()
        if self.settings.pretrained:
            costs["trainable_weights"] = sum(w.numel() for w in self.model.trainable().values())
        return costs

    def provenance(self) -> dict[str, str]:
        return self.training.provenance()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.partners:  # their combination stores it, once
            del state["training"]
        return state


def _are_shares(scores: Array, logits: Array) -> bool:
    """A few logits may lie between 0 and 1 by chance, but not many, where the network's do not."""
    is_within = scores.size >= ENOUGH_SCORES and scores.min() >= 0 and scores.max() <= 1
    return bool(is_within and logits.min() < 0)


def plain_workload(
    recipe: Recipe, lessons: Sequence[LessonSize], distils: bool = False
) -> list[float]:
    work = list[float]()
    for lesson in lessons:
        rows = float(lesson.rows)
        if follows_validation(recipe):
            rows += FORWARD_SHARE * lesson.validation_rows
        epochs = recipe.epochs if any(work) else recipe.for_task(0).epochs
        rows = recipe.steps * recipe.batch_size if recipe.steps else rows * (epochs or 1)
        if not any(work):
            rows *= recipe.first_task_factor
        elif distils:
            rows *= 1 + FORWARD_SHARE
        work.append(rows if lesson.rows else 0.0)
    return work
