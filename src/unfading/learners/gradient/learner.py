"""What all gradient methods share. A method adds `prepare`, `plan` and `consolidate`.

Each of those calls super() and builds on what it gets, so methods combine; see parts.py.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch

from unfading.contract import Array, Learner, Lesson, LessonSize, Share, Spec
from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError
from unfading.learners.gradient.inheriting import keep_later_settings, merge_parents
from unfading.learners.gradient.parts import Shared, passed_on, whole_of
from unfading.metrics.scores import row_scores
from unfading.networks.fine_tuning import USUAL_RATES
from unfading.networks.hugging_face import text_encoder
from unfading.networks.model import Model
from unfading.networks.published import PublishedDraws
from unfading.networks.recipes import Recipe, check_recipe
from unfading.networks.scaling import Scaler
from unfading.runtime.devices import computing_in
from unfading.runtime.isolation import seed_globals
from unfading.settings.base import is_ours
from unfading.settings.presets import FINE_TUNING, preset_layers, preset_named
from unfading.settings.resolution import Layer, Source, declared_by_user, merged
from unfading.state.hashing import fingerprint, generator
from unfading.state.stateful import State, pack, unpack
from unfading.trainers.loop import keep_chosen_epoch, takes_fused, train, warm_up
from unfading.trainers.losses import Loss, Term
from unfading.trainers.plan import Batch, Plan, Rows, Session, Tensors

__all__ = ["Batch", "GradientLearner", "Plan", "Rows"]  # what a method of one's own needs
# A forward pass alone costs about this share of a training step.
FORWARD_SHARE = 0.3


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
    # The jobs that it does, which no method that it is combined with may do too.
    needs_alone: ClassVar[tuple[str, ...]] = ()
    why_uncombinable: ClassVar[str | None] = None
    transient: ClassVar[tuple[str, ...]] = ("done_once", "_whole", "_next_part")
    rule_hooks = ("learn", "prepare", "plan", "consolidate")

    model = Shared[Model]()
    session = Shared[Session]()
    x_scaler = Shared[Scaler]()
    y_scaler = Shared[Scaler]()
    teacher_weights = Shared[Tensors | None]()
    trainers = Shared[list[str]]()
    done_once = Shared[set[object]]()  # within the task
    steps = Shared(0)
    stored_rows = Shared(0)
    warnings = Shared[tuple[str, ...]](())
    # Part of the state only where a setting asks for them.
    published = Shared[PublishedDraws | None](None)
    classes_so_far = Shared[int | None](None)  # where the head holds later classes too

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        methods = [base for base in cls.__bases__ if issubclass(base, GradientLearner)]
        keep_later_settings(cls, methods)
        if len(methods) > 1:
            merge_parents(cls, methods)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """An attribute of another part, such as `memory` in a combination with replay."""
            for part in vars(whole_of(self)).get("combined_parts", ()):
                if name in vars(part) and not name.startswith("_"):
                    return vars(part)[name]
            return object.__getattribute__(self, name)

    @property
    def is_turned_off(self) -> bool:
        """Whether its settings leave it nothing to do, as strength=0 does."""
        return False

    def takes_raw_inputs(self) -> bool:
        return isinstance(self.settings, Recipe) and self.settings.is_fine_tuned

    def default_layers(self, spec: Spec) -> list[Layer]:
        preset = FINE_TUNING[spec.kind] if self.takes_raw_inputs() else preset_named(spec.recipe)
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
        if self.why_uncombinable and "plan" not in vars(type(self)):
            raise InputError(self.why_uncombinable)
        super().check(spec)
        if spec.kind == "numbers" and self.given.get("loss") == "bce":
            raise InputError("loss=bce is for labels. Numeric targets take the squared error.")
        check_recipe(self.settings, spec)
        takes_fused(Model(self.settings, spec, 0), self.custom_step)

    @passed_on
    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.model = Model(self.settings, spec, seed)
        self.session = Session()
        self.x_scaler, self.y_scaler = Scaler(), Scaler()
        self.teacher_weights = None
        self.trainers = []
        self.done_once = set()
        self.steps = self.stored_rows = 0
        if self.settings.draws == "published":
            self.published = PublishedDraws(seed)
        if self.settings.outputs == "all":
            self.classes_so_far = 0
        if self.model.was_converted:
            self.warn("Your network's weights were converted to float32.")
        if spec.kind != "numbers" and self.settings.decision != "top" and self._has_own_scores():
            self.warn(
                "With decision=threshold, predict goes by the logits and not by your "
                "predict_scores. To change the predictions too, override decide or predict."
            )
        warm_up(self.model, whole_of(self).custom_step)

    @passed_on
    def prepare(self, lesson: Lesson) -> None:
        """Once before each task, while the model is still the previous task's."""
        self.model.grow_to(self.session.task)
        if self.classes_so_far is not None:
            self.classes_so_far += len(lesson.new_outputs)
        if self.spec.kind == "numbers":
            return
        new = lesson.y.shape[1] - self.model.growing_head.outputs
        if new:
            seed_globals(self.seed, "head", self.session.task)
            self.model.growing_head.grow(new)
        if self.settings.outputs == "task" and not lesson.cumulative:
            self._check_one_head(lesson)

    def _check_one_head(self, lesson: Lesson) -> None:
        sizes = [len(block) for block in self.model.growing_head.weights]
        head_of_class = np.repeat(np.arange(len(sizes)), sizes)
        if len(np.unique(head_of_class[lesson.y.any(axis=0)])) > 1:
            raise InputError(
                f"outputs=task gives each task a head of its own, but task {self.session.task} "
                "shares classes with an earlier one. Use outputs=seen."
            )

    @passed_on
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
        """`plan` with more in it, and all that other methods have put there.

        Each of `terms` is added to the loss. The recipe's loss may be narrowed to the `covered`
        outputs, or batch by batch to its `rivals`, or get other `targets`. `transform` follows any
        earlier one.
        """
        loss = plan.loss if isinstance(plan.loss, Loss) else Loss(self.model, plan.loss)
        changes: dict[str, Any] = {"covered": covered, "targets": targets, "rivals": rivals}
        changes = {name: value for name, value in changes.items() if value is not None}
        if self.is_turned_off and whole_of(self) is not self:
            changes = {}
        if covered is not None and loss.covered is not None and _same(loss.covered, covered):
            changes.pop("covered", None)
        if "replay_batch" in fields:
            fields["aside"] = fields.pop("replay_batch")
        fields = {name: value for name, value in fields.items() if value is not None}
        taken = [name for name in changes if loss.own or getattr(loss, name) is not None]
        taken += [name for name in fields.keys() - {"rows"} if getattr(plan, name)]
        if taken:
            raise InputError(
                f"{whole_of(self).name} cannot combine: two of its methods decide '{taken[0]}'."
            )
        if terms or changes:
            self.done_once.add("loss")
        if terms or changes or (self.custom_step and not plan.loss):
            fields["loss"] = replace(loss, terms=loss.terms + terms, **changes)
        if transform:
            fields["transform"] = partial(_in_turn, [plan.transform, transform])
        return replace(plan, **fields)

    def is_first_call(self, part: str, lesson: Lesson) -> bool:
        """False if `part` has had this lesson: a subclass may call each parent's hook by name."""
        is_new = (part, lesson) not in self.done_once
        self.done_once.add((part, lesson))
        return is_new

    @passed_on
    def consolidate(self, lesson: Lesson) -> None:
        """Once after each task."""

    @passed_on
    def learn(self, lesson: Lesson) -> None:
        with computing_in(self.model.precision):
            self._train_task(self._scaled(lesson))

    def _train_task(self, lesson: Lesson) -> None:
        whole = whole_of(self)
        is_resumed = self.session.round > 0
        if not is_resumed:
            has_users_code = not all(is_ours(each) for each in whole.method_classes())
            if self.session.task > 0 and (whole.distils or has_users_code):
                self.teacher_weights = self.model.weights()
            whole.prepare(lesson)
        plan, validate = whole.plan(lesson), self._validation(lesson)
        is_combined = whole is not self or len(type(self).__bases__) > 1
        has_lost_terms = "loss" in self.done_once and not isinstance(plan.loss, Loss)
        if is_combined and has_lost_terms and "plan" not in vars(type(whole)):
            raise InputError(
                f"{whole.name} cannot combine: one of its methods replaces the loss that another "
                "adds to. Give it to amended() as a term."
            )

        def log(step: int, loss: float, rate: float) -> None:
            lesson.log(self.steps + step, loss=loss, rate=rate)

        def on_test_step(steps_done: int) -> None:
            lesson.test(self.steps + steps_done)

        every = lesson.test_every
        stops = range(-self.steps % every, sys.maxsize, every) if every else range(0)

        def run_rounds() -> None:
            trainer = train(
                self.model,
                plan,
                self.session,
                self.seed,
                validate,
                lesson.checkpoint,
                log,
                stops,
                on_test_step,
            )
            self.trainers = sorted({*self.trainers, trainer})

        if lesson.share and self._has_plain_first_task():
            self._train_once(lesson.share, run_rounds)
        else:
            run_rounds()
        keep_chosen_epoch(self.model, self.session)
        self.steps += self.session.steps
        self.teacher_weights = None
        whole.consolidate(lesson)
        self.done_once = set()
        self.session = self.session.next_task(self.settings)

    def _has_plain_first_task(self) -> bool:
        """Whether this task is plain training of a ResNet, which is slow enough to share."""
        if self.session.task > 0 or not self.model.is_our_cnn:
            return False
        if not vars(type(whole_of(self))).get("starts_plainly"):  # a subclass may train otherwise
            return False
        changes_first_task = ("hcv", "reservoir", "replay_batch")
        return not any(getattr(self.settings, name, None) for name in changes_first_task)

    def _train_once(self, share: Share, run_rounds: Callable[[], None]) -> None:
        """Run the rounds, or take their outcome from a run that had the same ones."""
        recipe = {name: getattr(self.settings, name) for name in Recipe.model_fields}
        if self.settings.schedule == "plateau":  # which notes the best epoch anyway
            del recipe["keep_epoch"]
        classes = self.spec.classes if self.settings.init == "xavier" else None
        name = fingerprint(recipe, classes, self.seed, self.model.device.type, self.model.precision)

        def trained() -> State:
            run_rounds()
            return pack({"model": self.model, "session": self.session, "trainers": self.trainers})

        outcome = unpack(share(name, trained))
        self.model.load_state_dict(outcome["model"].content)
        self.session.load_state_dict(outcome["session"].content)
        self.trainers = outcome["trainers"]

    @passed_on
    def predict(self, x: Inputs) -> Array:
        if self.spec.kind != "numbers" and not self.model.growing_head.outputs:
            return np.zeros((len(x), 0), dtype=bool)
        outputs = self._outputs(x).numpy()
        if self.spec.kind == "numbers":
            return self.y_scaler.undo(outputs.astype(np.float64))
        # A threshold would turn NaN into "no labels", and hide the divergence.
        if not np.isfinite(outputs).all():
            return outputs
        whole = whole_of(self)
        if self.settings.decision == "top" and self._has_own_scores():
            outputs = np.asarray(whole.predict_scores(x))
        return whole.decide(outputs)

    def _has_own_scores(self) -> bool:
        """Whether a subclass has replaced `predict_scores`, as a correction of bias would."""
        classes = [each for method in whole_of(self).method_classes() for each in method.__mro__]
        return any("predict_scores" in vars(each) and not is_ours(each) for each in classes)

    @passed_on
    def predict_scores(self, x: Inputs) -> Array:
        """Logits; under softmax, log-probabilities."""
        return self.model.objective.as_scores(self._outputs(x)).numpy()

    @passed_on
    def predict_proba(self, x: Inputs) -> Array:
        """For one class a row. Sigmoids are scaled to add up to 1."""
        outputs, has_sigmoids = self._outputs(x).double(), self.settings.loss == "bce"
        logits = torch.nn.functional.logsigmoid(outputs) if has_sigmoids else outputs
        return logits.softmax(dim=1).numpy()

    def _outputs(self, x: Inputs) -> torch.Tensor:
        return self.model.infer(self._network_inputs(x))[:, : self.classes_so_far]

    @passed_on
    def workload(self, lessons: Sequence[LessonSize]) -> list[float]:
        recipe, work = self.settings, list[float]()
        validates = recipe.schedule == "plateau" or recipe.keep_epoch == "best"
        for lesson in lessons:
            rows = float(lesson.rows)
            if validates:
                rows += FORWARD_SHARE * lesson.validation_rows
            rows = rows * recipe.epochs if recipe.epochs else recipe.steps * recipe.batch_size
            if not any(work):
                rows *= recipe.first_task_factor
            elif whole_of(self).distils:
                rows *= 1 + FORWARD_SHARE
            work.append(rows if lesson.rows else 0.0)
        return work

    @passed_on
    def decide(self, logits: Array) -> Array:
        if self.settings.decision == "top":
            return np.asarray(np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None])
        return logits > 0

    def teacher(self) -> Model | None:
        """The previous task's model, frozen. There is none during the first task."""
        if self.teacher_weights is None:
            return None
        teacher = Model(self.settings, self.spec, self.seed)
        teacher.load_state_dict(self.teacher_weights)
        return teacher.eval().requires_grad_(False)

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
        parts = vars(whole_of(self)).get("combined_parts", [self])
        if self.settings.decision == "top" or any(part.trains_old_outputs() for part in parts):
            return None
        return self.taught(lesson)

    def trains_old_outputs(self) -> bool:
        """Whether the rows that it trains on bring targets for earlier tasks' outputs."""
        return False

    def fixed_bytes(self) -> int:
        return self.model.frozen_bytes()

    def more_costs(self) -> dict[str, int]:
        costs = super().more_costs()
        if self.settings.pretrained:
            costs["trainable_weights"] = sum(w.numel() for w in self.model.trainable().values())
        return costs

    @passed_on
    def diagnostics(self) -> dict[str, Any]:
        return {}

    @passed_on
    def provenance(self) -> dict[str, str]:
        device, trainer = self.model.device.type, "+".join(self.trainers)
        return {"device": device, "trainer": trainer, "precision": self.model.precision}

    def _network_inputs(self, x: Inputs) -> Inputs:
        x = self.x_scaler.apply(x)
        if self.model.input_type == torch.int64 and (np.asarray(x) % 1).any():
            raise InputError(
                "Your network takes whole numbers, such as token ids, and these inputs are not. "
                "Tables are scaled, so use from_arrays, and leave standardize off."
            )
        return x

    def _scaled(self, lesson: Lesson) -> Lesson:
        y, y_val = (a[:, None] if a.ndim == 1 else a for a in (lesson.y, lesson.y_val))
        if self.settings.outputs == "all":
            assert self.spec.classes
            later = (0, 0), (0, self.spec.classes - y.shape[1])
            y, y_val = np.pad(y, later), np.pad(y_val, later)
        if self.settings.standardize and self.session.task == 0:
            self.x_scaler.fit(lesson.x)
            if self.spec.kind == "numbers":
                self.y_scaler.fit(y)
        is_unasked = self.settings.has_own_network and "standardize" not in self.given
        if is_unasked and not self.settings.standardize and np.abs(y).mean() > 100:
            self.warn("Your network gets these large targets unscaled; standardize=true scales.")
        if isinstance(lesson.x, TableRows):
            self._warn_of_cut_texts(lesson.x)
        x, x_val = self._network_inputs(lesson.x), self._network_inputs(lesson.x_val)
        y, y_val = (np.asarray(self.y_scaler.apply(targets)) for targets in (y, y_val))
        return replace(lesson, x=x, y=y, x_val=x_val, y_val=y_val)

    def _warn_of_cut_texts(self, x: TableRows) -> None:
        encoder, most = text_encoder(self.settings), self.settings.max_tokens
        if encoder.cut_texts(x, most):
            self.warn(f"Some texts are cut at {most if most else encoder.most_tokens} tokens.")

    def _validation(self, lesson: Lesson) -> Any:
        def score() -> float:
            outputs = self.model.infer(lesson.x_val).numpy()
            if self.spec.kind == "numbers":
                return -float(np.mean((outputs - lesson.y_val) ** 2))
            return float(row_scores(lesson.y_val, whole_of(self).decide(outputs))["pw_js"].mean())

        if self.settings.schedule != "plateau" and self.settings.keep_epoch != "best":
            return None
        if not len(lesson.y_val):
            self.warn("Without validation rows, schedule=plateau and keep_epoch=best do nothing.")
            return None
        return score


def _in_turn(transforms: list[Callable[[Batch], None] | None], batch: Batch) -> None:
    for transform in filter(None, transforms):
        transform(batch)


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.is_meta:  # which has no values to compare
        return first.shape == second.shape
    return first.equal(second)
