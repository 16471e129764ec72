"""One task, learned by a list of methods. A single method is a list of one."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from unfading.contract import Array, Lesson, Share
from unfading.errors import LearnerError
from unfading.learners.gradient.hook_effects import freeze_as_hooks_did, watching_hooks
from unfading.learners.gradient.training import Training, follows_validation
from unfading.metrics.scores import row_scores
from unfading.networks.recipes import Recipe
from unfading.runtime.devices import computing_in
from unfading.settings.base import is_ours
from unfading.state.hashing import fingerprint
from unfading.state.stateful import State, pack, unpack
from unfading.trainers.loop import keep_chosen_epoch, train
from unfading.trainers.merging import merged
from unfading.trainers.own_modules import OwnModules
from unfading.trainers.plan import Plan

if TYPE_CHECKING:
    from unfading.learners.gradient.learner import GradientLearner


def train_task(methods: Sequence["GradientLearner"], training: Training, lesson: Lesson) -> None:
    in_turn = methods[::-1]  # this order fixes the rounding of the summed loss, and so the results
    with computing_in(training.model.precision):
        training.give_warnings(lesson, methods[0].warn)
        as_given, lesson = lesson, training.scaled(lesson)
        freeze_as_hooks_did(methods, training)
        if not training.is_resumed:
            training.begin_task(
                lesson,
                keeps_teacher=any(m.distils or not is_ours(type(m)) for m in methods),
                afresh=any(method.starts_afresh for method in methods),
            )
            with watching_hooks(methods, training):
                for method in in_turn:
                    method.prepare(lesson)

        own = OwnModules(methods, training.model)
        plan = merged([(method.name, method.plan(lesson)) for method in in_turn], lesson)
        validate = _validation(predicting_method(methods), lesson, as_given)
        run_rounds = partial(_run_rounds, methods, training, lesson, plan, own, validate)
        if lesson.share and _has_plain_first_task(methods, training):
            _train_once(training, lesson.share, run_rounds)
        else:
            run_rounds()
        keep_chosen_epoch(training.model, training.session, own)

        with watching_hooks(methods, training):
            for method in in_turn:
                method.steps += training.session.steps
                method.consolidate(lesson)
            training.teacher_weights = None
            training.session = training.session.next_task(training.recipe)


def predicting_method(methods: Sequence["GradientLearner"]) -> "GradientLearner":
    """The one that changes the predictions. If none does, all predict alike."""
    return next((method for method in methods if method.changes_predictions()), methods[0])


def _run_rounds(
    methods: Sequence["GradientLearner"],
    training: Training,
    lesson: Lesson,
    plan: Plan,
    own: OwnModules,
    validate: Callable[[], float] | None,
) -> None:
    steps_before, every = methods[0].steps, lesson.test_every
    trainer = train(
        training.model,
        plan,
        training.session,
        training.seed,
        own,
        validate,
        pause=lesson.checkpoint,
        log=lambda step, loss, rate: lesson.log(steps_before + step, loss=loss, rate=rate),
        stops=range(-steps_before % every, sys.maxsize, every) if every else range(0),
        on_test_step=lambda steps_done: lesson.test(steps_before + steps_done),
    )
    training.trainers = sorted({*training.trainers, trainer})


def _validation(
    method: "GradientLearner", lesson: Lesson, as_given: Lesson
) -> Callable[[], float] | None:
    if not (follows_validation(method.training.recipe) and len(lesson.y_val)):
        return None
    if method.answers_by_own_modules():
        return partial(_score_of_own_answers, method, as_given)
    return partial(validation_score, method.training, lesson, method.decide)


def _score_of_own_answers(method: "GradientLearner", lesson: Lesson) -> float:
    try:
        predicted = np.asarray(method.predict(lesson.x_val)).reshape(lesson.y_val.shape)
    except (AttributeError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise LearnerError(
            f"keep_epoch=best and schedule=plateau need {method.name} to predict after each "
            f"epoch, before consolidate, and that failed: {error}"
        ) from error
    if method.spec.kind != "numbers":
        return float(row_scores(lesson.y_val, predicted)["pw_js"].mean())
    scale = method.training.y_scaler.apply
    errors = np.asarray(scale(predicted)) - np.asarray(scale(lesson.y_val))
    return -float(np.mean(errors**2))


def validation_score(training: Training, lesson: Lesson, decide: Callable[[Array], Array]) -> float:
    outputs = training.model.infer(lesson.x_val).numpy()
    if training.spec.kind == "numbers":
        return -float(np.mean((outputs - lesson.y_val) ** 2))
    return float(row_scores(lesson.y_val, decide(outputs))["pw_js"].mean())


def _has_plain_first_task(methods: Sequence["GradientLearner"], training: Training) -> bool:
    """Whether this task is plain training of a ResNet, which is slow enough to share."""
    if len(methods) > 1 or training.session.task > 0 or not training.model.is_our_cnn:
        return False
    if not vars(type(methods[0])).get("starts_plainly"):  # a subclass may train otherwise
        return False
    changes_first_task = ("hcv", "reservoir", "replay_batch")
    return not any(getattr(methods[0].settings, name, None) for name in changes_first_task)


def _train_once(training: Training, share: Share, run_rounds: Callable[[], None]) -> None:
    """Run the rounds, or take their outcome from a run that had the same ones."""
    model, session = training.model, training.session
    first = training.recipe.for_task(0)
    recipe = {name: getattr(first, name) for name in Recipe.model_fields}
    if training.recipe.schedule == "plateau":  # which notes the best epoch anyway
        del recipe["keep_epoch"]
    classes = training.spec.classes if training.recipe.init == "xavier" else None
    name = fingerprint(recipe, classes, training.seed, model.device.type, model.precision)

    def trained() -> State:
        run_rounds()
        return pack({"model": model, "session": session, "trainers": training.trainers})

    outcome = unpack(share(name, trained))
    model.load_state_dict(outcome["model"].content)
    session.load_state_dict(outcome["session"].content)
    training.trainers = outcome["trainers"]
