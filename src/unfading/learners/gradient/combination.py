"""`ewc+replay`: a list of gradient methods that train one network together."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from unfading.contract import Array, Learner, Lesson, LessonSize, Privilege, Spec
from unfading.data.inputs import Inputs
from unfading.learners.gradient.combined_settings import Spelling, resolve_together
from unfading.learners.gradient.learner import GradientLearner, plain_workload
from unfading.learners.gradient.task import predicting_method, train_task
from unfading.learners.gradient.training import Training
from unfading.networks.model import Model
from unfading.settings.resolution import Resolution
from unfading.state.migrations.gradient import upgraded_combination


def conflict(methods: Sequence[type[GradientLearner]]) -> str | None:
    """Why these methods cannot make one learner, if they cannot."""
    for method in methods:
        if method.learn is not GradientLearner.learn:
            return (
                f"{method.name} cannot combine: it overrides learn, but combined methods train "
                "together. Use prepare, plan and consolidate."
            )
    for first, second in combinations(methods, 2):
        refusal = f"{first.name} and {second.name} cannot combine"
        jobs = [job for job in first.needs_alone if job in second.needs_alone]
        if issubclass(first, second) or issubclass(second, first):
            job = f", so both do the same job, {jobs[0]}" if jobs else ""
            return f"{refusal}: one of them holds the other already{job}."
        if jobs:
            return f"{refusal}: both do the same job, {jobs[0]}."
        if set(first.targets).isdisjoint(second.targets):
            return f"{refusal}: they learn different targets."
        if first.changes_predictions() and second.changes_predictions():
            return f"{refusal}: both change the predictions. Make one a subclass of the other."
        if first.name == second.name:
            return f"{refusal}: they have the same name."
    return None


class Combination(Learner):
    """The methods share the recipe's settings and one Training. All else is each method's own."""

    transient = ("name", "targets", "spelling")

    def __init__(
        self, name: str, classes: Sequence[type[GradientLearner]], /, **settings: Any
    ) -> None:
        targets = [t for t in Learner.targets if all(t in each.targets for each in classes)]
        vars(self).update(name=name, targets=tuple(targets))
        self.given, self.spelling = settings, Spelling(name, classes)
        shares = self.spelling.shares(settings)
        self.methods = [each(**share) for each, share in zip(classes, shares, strict=True)]
        for method in self.methods:
            method.partners = tuple(other for other in self.methods if other is not method)
        self.settings = self.spelling.joined([method.settings for method in self.methods])

    def take_settings(self, settings: Mapping[str, Any]) -> None:
        for method, share in zip(self.methods, self.spelling.shares(settings), strict=True):
            method.take_settings(share)
        self.settings = self.spelling.joined([method.settings for method in self.methods])

    def later_settings(self) -> dict[str, Any]:
        return self.spelling.spelled([method.later_settings() for method in self.methods])

    def resolved_settings(self, spec: Spec) -> Resolution:
        self.take_settings(self.settings.chosen())  # undoes what an earlier stream settled
        return resolve_together(self.methods, self.spelling, spec)

    def check(self, spec: Spec) -> None:
        for method in self.methods:
            method.spec, method.seed = spec, self.seed
            method.check(spec)

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.training = Training(self.settings, spec, seed)
        for method in self.methods[::-1]:
            method.training = self.training
            method.start(spec, seed)
        self._gather()

    def learn(self, lesson: Lesson) -> None:
        train_task(self.methods, self.training, lesson)
        self._gather()

    def _gather(self) -> None:
        self.steps = self.methods[0].steps
        self.stored_rows = sum(method.stored_rows for method in self.methods)
        for method in self.methods:
            for warning in method.warnings:
                self.warn(warning)

    def predict(self, x: Inputs) -> Array:
        return predicting_method(self.methods).predict(x)

    def predict_scores(self, x: Inputs) -> Array:
        return predicting_method(self.methods).predict_scores(x)

    def predict_proba(self, x: Inputs) -> Array:
        return predicting_method(self.methods).predict_proba(x)

    @property
    def model(self) -> Model:
        return self.training.model

    @property
    def privilege(self) -> Privilege | None:
        return next((method.privilege for method in self.methods if method.privilege), None)

    @property
    def pretrained(self) -> bool:
        return any(getattr(method, "pretrained", None) is True for method in self.methods)

    def method_classes(self) -> list[type[Learner]]:
        return [type(method) for method in self.methods]

    def takes_raw_inputs(self) -> bool:
        return bool(self.settings.is_fine_tuned)

    def workload(self, lessons: Sequence[LessonSize]) -> list[float]:
        """Each method multiplies the work of plain training by a factor of its own."""
        plain = plain_workload(self.settings, lessons)
        own = zip(*(method.workload(lessons) for method in self.methods), strict=True)
        return [
            rows * math.prod(each / rows for each in theirs) if rows else max(theirs)
            for rows, theirs in zip(plain, own, strict=True)
        ]

    def fixed_bytes(self) -> int:
        return self.model.frozen_bytes()

    def more_costs(self) -> dict[str, int]:
        return _joined([method.more_costs() for method in self.methods])

    def diagnostics(self) -> dict[str, Any]:
        return _joined([method.diagnostics() for method in self.methods])

    def provenance(self) -> dict[str, str]:
        return self.training.provenance()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        super().load_state_dict(upgraded_combination(saved, self.methods))


def _joined(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Where two methods report under one name, the first wins."""
    return {key: value for report in reversed(reports) for key, value in report.items()}
