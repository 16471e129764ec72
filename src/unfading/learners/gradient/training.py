"""The network and all else that the methods of one gradient learner share."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from unfading.contract import Lesson, Spec
from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError
from unfading.networks.hugging_face import text_encoder
from unfading.networks.model import Model
from unfading.networks.published import PublishedDraws
from unfading.networks.recipes import Recipe
from unfading.networks.scaling import Scaler
from unfading.runtime.isolation import seed_globals
from unfading.state.stateful import Stateful
from unfading.trainers.plan import Session, Tensors

LARGE_TARGETS = 100


class Training(Stateful):
    transient = ("recipe", "spec", "seed")

    def __init__(self, recipe: Recipe, spec: Spec, seed: int) -> None:
        self.recipe, self.spec, self.seed = recipe, spec, seed
        self.model = self._new_model()
        self.session = Session()
        self.x_scaler, self.y_scaler = Scaler(), Scaler()
        self.teacher_weights: Tensors | None = None
        self.trainers: list[str] = []
        self.trainable_by_hooks: dict[str, bool] = {}  # weights that a user's hook froze or thawed
        self.published = PublishedDraws(seed) if recipe.draws == "published" else None
        # Counted only where the head holds later classes too.
        self.classes_so_far = 0 if recipe.outputs == "all" else None

    def _new_model(self) -> Model:
        return Model(self.recipe, self.spec, self.seed)

    @property
    def is_resumed(self) -> bool:
        return self.session.round > 0

    def begin_task(self, lesson: Lesson, keeps_teacher: bool = True, afresh: bool = False) -> None:
        """Keep the previous model, and grow the network and its head for this task."""
        task = self.session.task
        if keeps_teacher and task > 0:
            self.teacher_weights = self.model.weights()
        if afresh:
            old, self.model = self.model, self._new_model()
            for block in getattr(old.head, "weights", ()):
                self.model.growing_head.grow(len(block))
        self.model.grow_to(task)
        if self.classes_so_far is not None:
            self.classes_so_far += len(lesson.new_outputs)
        if self.spec.kind == "numbers":
            return
        new = lesson.y.shape[1] - self.model.growing_head.outputs
        if new:
            seed_globals(self.seed, "head", task)
            self.model.growing_head.grow(new)
        if self.recipe.outputs == "task" and not lesson.cumulative:
            self._check_one_head(lesson)

    def _check_one_head(self, lesson: Lesson) -> None:
        sizes = [len(block) for block in self.model.growing_head.weights]
        head_of_class = np.repeat(np.arange(len(sizes)), sizes)
        if len(np.unique(head_of_class[lesson.y.any(axis=0)])) > 1:
            raise InputError(
                f"outputs=task gives each task a head of its own, but task {self.session.task} "
                "shares classes with an earlier one. Use outputs=seen."
            )

    def teacher(self) -> Model | None:
        if self.teacher_weights is None:
            return None
        teacher = self._new_model()
        teacher.load_state_dict(self.teacher_weights)
        return teacher.eval().requires_grad_(False)

    def outputs_for(self, x: Inputs) -> torch.Tensor:
        return self.model.infer(self.network_inputs(x))[:, : self.classes_so_far]

    def network_inputs(self, x: Inputs) -> Inputs:
        x = self.x_scaler.apply(x)
        if self.model.input_type == torch.int64 and (np.asarray(x) % 1).any():
            raise InputError(
                "Your network takes whole numbers, such as token ids, and these inputs are not. "
                "Tables are scaled, so use from_arrays, and leave standardize off."
            )
        return x

    def scaled(self, lesson: Lesson) -> Lesson:
        """The lesson as the network gets it. The first task's rows fix the scales."""
        y, y_val = (a[:, None] if a.ndim == 1 else a for a in (lesson.y, lesson.y_val))
        if self.recipe.outputs == "all":
            assert self.spec.classes
            later = (0, 0), (0, self.spec.classes - y.shape[1])
            y, y_val = np.pad(y, later), np.pad(y_val, later)
        if self.recipe.standardize and self.session.task == 0:
            self.x_scaler.fit(lesson.x)
            if self.spec.kind == "numbers":
                self.y_scaler.fit(y)
        x, x_val = self.network_inputs(lesson.x), self.network_inputs(lesson.x_val)
        y, y_val = (np.asarray(self.y_scaler.apply(targets)) for targets in (y, y_val))
        return replace(lesson, x=x, y=y, x_val=x_val, y_val=y_val)

    def give_warnings(self, lesson: Lesson, warn: Callable[[str], None]) -> None:
        """Of what the network will make of this lesson."""
        recipe = self.recipe
        if self.model.was_converted:
            warn("Your network's weights were converted to float32.")
        is_unasked = recipe.has_own_network and "standardize" not in recipe.model_fields_set
        if is_unasked and not recipe.standardize and np.abs(lesson.y).mean() > LARGE_TARGETS:
            warn("Your network gets these large targets unscaled; standardize=true scales.")
        if isinstance(lesson.x, TableRows):
            encoder, most = text_encoder(recipe), recipe.max_tokens
            if encoder.cut_texts(lesson.x, most):
                warn(f"Some texts are cut at {encoder.limit(most)} tokens.")
        if follows_validation(recipe) and not len(lesson.y_val):
            warn("Without validation rows, schedule=plateau and keep_epoch=best do nothing.")

    def provenance(self) -> dict[str, str]:
        device, trainer = self.model.device.type, "+".join(self.trainers)
        return {"device": device, "trainer": trainer, "precision": self.model.precision}


def follows_validation(recipe: Recipe) -> bool:
    return recipe.schedule == "plateau" or recipe.keep_epoch == "best"
