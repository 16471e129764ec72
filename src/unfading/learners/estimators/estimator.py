"""Any scikit-learn estimator as a learner."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal
from warnings import warn

import numpy as np
from pydantic import PositiveInt

from unfading.contract import Array, Learner, Lesson, Privilege, Spec, check_vectors
from unfading.data.inputs import Inputs, join_inputs
from unfading.errors import InputError, LearnerError, unknown_name
from unfading.learners.estimators.estimator_fits import UnstorableFit, dump_fit, load_fit
from unfading.learners.estimators.estimator_inputs import ADVICE, columns_picked, inputs_for
from unfading.learners.margins import margins
from unfading.settings import base
from unfading.settings.resolution import Layer, Source
from unfading.state.hashing import generator
from unfading.state.stateful import State, UnsavableState, pack, unpack

OWN_SETTINGS = ("update", "passes", "inputs")
# Parameters that name the classes, or list a value for each in sorted order.
BY_CLASS = ("class_weight", "priors", "class_prior", "constant")


class Estimator(Learner):
    """A scikit-learn estimator, updated by `partial_fit` or fitted again.

    `update=refit` fits on all rows so far, and is an upper bound; `refit_latest` fits on the
    newest task alone. `auto` takes `partial_fit` where there is one, else `refit`.
    With `inputs=pandas` or `polars`, it gets a table's own columns and not their encoding.
    """

    class Settings(base.Settings):
        update: Literal["auto", "partial_fit", "refit", "refit_latest"] = "auto"
        passes: PositiveInt = 5
        inputs: Literal["encoded", "pandas", "polars"] = "encoded"
        parameters: Any = None

    transient = ("template", "name", "fitted")
    rows: tuple[Inputs, Array] | None  # those that it was fitted on, unless it has partial_fit

    def __init__(self, estimator: Any, **settings: Any) -> None:
        from sklearn.base import clone

        vars(self)["name"] = type(estimator).__name__
        self.template = clone(estimator)
        known = estimator.get_params()
        declared = inspect.signature(type(estimator).__init__).parameters.values()
        takes_any = any(each.kind == each.VAR_KEYWORD for each in declared)  # as LightGBM does
        for key in settings:
            if not takes_any and key not in known and key not in OWN_SETTINGS:
                raise unknown_name("setting", key, [*OWN_SETTINGS, *known], f" of {self.name}")
        own = {key: settings[key] for key in OWN_SETTINGS if key in settings}
        if "inputs" in known:  # the estimator's own parameter comes first
            own.pop("inputs", None)
        self.template.set_params(**{key: settings[key] for key in settings.keys() - own.keys()})
        super().__init__(**own, parameters=base.plain(self.template.get_params()))
        self.given = _changed_parameters(self.template) | own
        self.update = self.settings.update
        if self.update == "auto":
            self.update = "partial_fit" if hasattr(self.template, "partial_fit") else "refit"

    @property
    def privilege(self) -> Privilege | None:
        return "all_rows" if self.update == "refit" else None

    def parameters_at_default(self) -> list[str]:
        """Its own and those of the estimators inside it, named as `get_params` names them."""
        parameters = self.template.get_params()
        owners = {f"{key}__": value for key, value in parameters.items() if _has_parameters(value)}
        names = []
        for prefix, owner in {"": self.template, **owners}.items():
            changed = _changed_parameters(owner)
            names += [prefix + key for key in owner.get_params(deep=False) if key not in changed]
        return names

    def takes_columns(self) -> bool:
        return bool(self.settings.inputs != "encoded")

    def can_add_inputs(self) -> bool:
        return bool(self.update != "partial_fit")

    def add_inputs(self, count: int) -> None:
        if self.rows:
            self.rows = np.pad(np.asarray(self.rows[0]), ((0, 0), (0, count))), self.rows[1]

    def can_correct_targets(self) -> bool:
        return bool(self.update != "partial_fit")

    def correct_targets(self, rows: Array, y: Array) -> None:
        """`rows` count back from the last row learned, which is -1. It may have lost some."""
        assert self.rows
        is_kept = rows >= -len(self.rows[1])
        self.rows[1][rows[is_kept]] = y[is_kept]
        self._refit(*self.rows)

    def default_layers(self, spec: Spec) -> list[Layer]:
        """An estimator that only counts, as naive Bayes does, would count each row again."""
        iterates = any(key.endswith("max_iter") for key in self.template.get_params())
        layers = super().default_layers(spec)
        if self.update == "partial_fit" and not iterates:
            layers.append(Layer(Source.RULE, {"passes": 1}))
        return layers

    def check(self, spec: Spec) -> None:
        from sklearn.base import is_classifier, is_clusterer

        if is_classifier(self.template) != (spec.kind != "numbers") or is_clusterer(self.template):
            wanted = "classifier" if spec.kind != "numbers" else "regressor"
            raise InputError(f"This stream needs a {wanted}, and {self.name} is not one.")
        check_vectors(self, spec)
        if self.update == "partial_fit" and not hasattr(self.template, "partial_fit"):
            raise InputError(f"{self.name} has no partial_fit. Use update=refit.")
        by_name = [each for each in columns_picked(self.template) if isinstance(each, str)]
        if by_name and not self.takes_columns():
            raise InputError(f"{self.name} asks for the column '{by_name[0]}' by name. {ADVICE}")
        by_class = self._parameters_by_class()
        if (
            by_class
            and spec.kind != "numbers"
            and not (spec.single_label and self.update != "partial_fit")
        ):
            raise InputError(
                f"{self.name}'s {by_class[0]} goes by class, so it needs one class a row and "
                "update=refit."
            )

    def _parameters_by_class(self) -> list[str]:
        return [
            key
            for key, value in self.template.get_params().items()
            if key.rpartition("__")[2] in BY_CLASS
            and value is not None
            and not str(value).startswith("balanced")
        ]

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.outputs = spec.outputs
        self.fitted: list[Any] = []
        self.rows = None
        # The user's own labels, where the estimator is fitted on them.
        self.labels: list[Any] | None = None
        self.label_sets = np.zeros((0, 0), dtype=bool)
        self.one_an_output = self._needs_one_an_output(spec)
        self.steps = self.stored_rows = 0
        if "passes" in self.given and self.update != "partial_fit":
            self.warn(f"passes has no effect with update={self.update}.")

    def _needs_one_an_output(self, spec: Spec) -> bool:
        """Otherwise one estimator takes all the targets or classes, as in a loop of one's own."""
        from sklearn.utils import get_tags

        if spec.kind == "numbers":
            tags = get_tags(self.template).target_tags
            if spec.outputs > 1 and self.update == "partial_fit":  # an MLP's tags deny that it can
                with suppress(ValueError):
                    self._fresh().partial_fit(np.eye(2), np.eye(2))
                    return False
            # A wrapper's tags say nothing of what it wraps.
            wraps = any(map(is_estimator, self.template.get_params().values()))
            is_native = tags.multi_output and not (wraps and tags.single_output)
            return not is_native if spec.outputs > 1 else bool(tags.single_output)
        # A linear model is one against the rest anyway, and so can take classes unannounced.
        is_linear = type(self.template).__module__.startswith("sklearn.linear_model")
        return spec.kind == "labels" or (spec.classes is None and is_linear)

    def learn(self, lesson: Lesson) -> None:
        is_first = not (self.rows or self.fitted)
        is_unasked = self.spec.is_encoded_table and "inputs" not in self.given
        if is_first and is_unasked and columns_picked(self.template):
            raise InputError(
                f"{self.name} picks columns itself, but would get the table encoded, with more "
                f"columns in other places. {ADVICE} "
                "If you mean the encoded ones, give inputs=encoded."
            )
        try:
            self._learn(lesson)
            if self.update == "partial_fit":  # some cannot predict until they have seen all classes
                self.predict(lesson.x[:1])
        except (ValueError, LookupError, AttributeError) as error:
            message = f"{self.name} cannot learn this task: {error}"
            asks_for_columns = not isinstance(error, ValueError) or "dataframe" in message.lower()
            if self.spec.is_encoded_table and asks_for_columns:
                message += f" {ADVICE}"
            raise InputError(message) from error

    def _learn(self, lesson: Lesson) -> None:
        x, y = lesson.x, lesson.y.reshape(len(lesson.y), -1)
        self.outputs = y.shape[1]
        if self.update == "partial_fit":
            self._partial_fit(x, y)
            return
        if self.update == "refit" and self.rows and not lesson.cumulative:
            earlier = np.pad(self.rows[1], ((0, 0), (0, y.shape[1] - self.rows[1].shape[1])))
            x, y = join_inputs([self.rows[0], x]), np.concatenate([earlier, y])
        self.rows = x, y
        self.stored_rows = 0 if lesson.cumulative else len(y)
        if self.spec.single_label and (self.takes_columns() or self._parameters_by_class()):
            self.labels = _as_labels(lesson.class_names)
        try:
            self._refit(x, y)
        except ValueError:
            if not self.labels or self._parameters_by_class():
                raise
            # Some, such as XGBoost's, take only the classes 0, 1, 2 and so on.
            self.labels = np.argsort(np.argsort(self.labels)).tolist()
            self._refit(x, y)

    def _inputs(self, x: Inputs) -> Any:
        return inputs_for(x, self.settings.inputs)

    def _partial_fit(self, x: Inputs, y: Array) -> None:
        options: dict[str, Any] = {"classes": [False, True]} if self.spec.kind != "numbers" else {}
        targets = list(y.T) if self.one_an_output else [y]
        if self.spec.single_label and not self.one_an_output:
            classes = np.arange(self.outputs if self.spec.classes is None else self.spec.classes)
            if self.fitted and len(classes) > len(self.fitted[0].classes_):
                raise ValueError("it must know all classes from the start. Use update=refit.")
            options, targets = {"classes": classes}, [y.argmax(axis=1)]
        self.fitted += [self._fresh() for _ in targets[len(self.fitted) :]]
        for _ in range(self.settings.passes):
            order = generator(self.seed, "passes", self.steps).permutation(len(y))
            for estimator, target in zip(self.fitted, targets, strict=True):
                estimator.partial_fit(self._inputs(x[order]), target[order], **options)
            self.steps += 1

    def _refit(self, x: Inputs, y: Array) -> None:
        targets = list(y.T) if self.one_an_output else [y]
        if self.spec.kind != "numbers":
            self.label_sets, target = np.unique(y, axis=0, return_inverse=True)
            if self.labels:  # as in the user's own fit, where the classes come in sorted order
                target = np.array(self.labels)[y.argmax(axis=1)]
                self.label_sets = y[np.unique(target, return_index=True)[1]]
            targets = [target] if len(self.label_sets) > 1 else []
        self.fitted = [self._fresh().fit(self._inputs(x), target.copy()) for target in targets]

    def _fresh(self) -> Any:
        from sklearn.base import clone

        estimator = clone(self.template)
        settings = estimator.get_params().items()
        unseeded = [
            key for key, value in settings if key.endswith("random_state") and value is None
        ]
        changes: dict[str, Any] = dict.fromkeys(unseeded, self.seed)
        if not hasattr(estimator, "final_estimator"):  # which would learn from those scores
            # A score for each class, not for each pair. The predictions stay the same.
            changes |= {k: "ovr" for k, _ in settings if k.endswith("decision_function_shape")}
        return estimator.set_params(**changes)

    def predict(self, x: Inputs) -> Array:
        if self.spec.kind != "numbers" and self.rows:
            if not self.fitted:
                return np.asarray(self.label_sets[np.zeros(len(x), dtype=int)])
            predicted = np.ravel(self.fitted[0].predict(self._inputs(x)))
            if self.labels:
                predicted = np.searchsorted(self.fitted[0].classes_, predicted)
            return np.asarray(self.label_sets[predicted])
        if not self.fitted:
            return np.zeros((len(x), self.outputs))
        if not self.spec.single_label:
            return np.column_stack([each.predict(self._inputs(x)) for each in self.fitted])
        if self.one_an_output or hasattr(self.fitted[0], "predict_joint_log_proba"):
            best = self.predict_scores(x).argmax(axis=1)
        else:
            with np.errstate(divide="ignore"):  # a class that is still to come has a prior of 0
                best = self.fitted[0].predict(self._inputs(x))
        return np.asarray(np.arange(self.outputs) == best[:, None])

    def predict_scores(self, x: Inputs) -> Array:
        if not self.fitted:
            return margins(np.zeros((len(x), 1)), self.label_sets)
        if (
            not self.rows
            and hasattr(self.fitted[0], "predict_joint_log_proba")
            and not self.one_an_output
        ):
            return self._log_posteriors(x)
        scores = [_confidences(each, self._inputs(x)) for each in self.fitted]
        if self.rows and self.labels:
            return np.where(self.label_sets.any(axis=0), scores[0] @ self.label_sets, -np.inf)
        if self.rows:
            return margins(scores[0], self.label_sets)
        if self.one_an_output:
            return np.column_stack([each[:, 1] for each in scores])
        return scores[0][:, : self.outputs]

    def _log_posteriors(self, x: Inputs) -> Array:
        """Among the classes so far. Those still to come may have a variance of 0, and so NaN."""
        from scipy.special import log_softmax

        if self.outputs == 1:
            return np.zeros((len(x), 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            joint = self.fitted[0].predict_joint_log_proba(self._inputs(x))[:, : self.outputs]
        if np.isnan(joint).any():
            raise LearnerError(f"{self.name} gives NaN, as it does for a class without variance.")
        return np.asarray(log_softmax(joint, axis=1).clip(min=-1e29))

    @property
    def predict_proba(self) -> Callable[[Inputs], Array]:
        """For one class a row. Like scikit-learn's own, it is missing where it cannot work."""
        if not hasattr(self.template, "predict_proba"):
            raise AttributeError(f"{self.name} has no predict_proba")
        return self._probabilities

    def _probabilities(self, x: Inputs) -> Array:
        if not self.fitted:
            return self.predict(x).astype(float)
        with np.errstate(divide="ignore"):
            found = [each.predict_proba(self._inputs(x)) for each in self.fitted]
        if self.rows:
            return np.asarray(found[0] @ self.label_sets)
        own = np.column_stack([each[:, 1] for each in found]) if self.one_an_output else found[0]
        own = own[:, : self.outputs].clip(min=1e-300)
        return np.asarray(own / own.sum(axis=1, keepdims=True))

    def state(self) -> State:
        return pack(self._attributes())

    def saved_state(self) -> State:
        """With the fit itself, so that the model that is served is the one that was scored."""
        attributes = self._attributes()
        if self.rows and self.fitted:
            try:
                attributes["fit"] = np.frombuffer(self._checked_fit(self.rows[0][:20]), np.uint8)
            except UnstorableFit as error:
                self.warn(
                    f"The fit of {self.name} cannot be stored ({error!s:.200}). It is fitted again "
                    "each time the model is loaded, so its answers may differ."
                )
        return pack(attributes)

    def _checked_fit(self, sample: Inputs) -> bytes:
        content = dump_fit(self.fitted)
        for loaded, own in zip(load_fit(content, self.template), self.fitted, strict=True):
            try:
                again = loaded.predict(self._inputs(sample))
            except Exception as error:
                raise UnstorableFit(f"once loaded, it fails with {error!r}") from error
            before = own.predict(self._inputs(sample))
            is_same = np.allclose if np.asarray(before).dtype.kind == "f" else np.array_equal
            if not is_same(again, before):
                raise UnstorableFit("once loaded, it answers otherwise")
        return content

    def _attributes(self) -> dict[str, Any]:
        # A fitted loss object is rebuilt by the next partial_fit.
        fitted = [
            {key: value for key, value in vars(each).items() if key != "_loss_function_"}
            for each in (self.fitted if self.update == "partial_fit" else [])
        ]
        try:
            pack(fitted)
        except UnsavableState:  # it holds objects of its own, as an MLP holds its optimiser
            return self.state_dict() | {
                "estimators": [],
                "fit": np.frombuffer(dump_fit(self.fitted), np.uint8),
            }
        return self.state_dict() | {"estimators": fitted}

    def restore(self, state: State) -> None:
        saved = unpack(state)
        for attributes in saved.pop("estimators"):
            self.fitted.append(self._fresh())
            vars(self.fitted[-1]).update(attributes)
        fit = saved.pop("fit", None)
        self.load_state_dict(saved)
        try:
            if fit is not None:
                self.fitted = load_fit(fit.tobytes(), self.template)
            self._try_fit()
        except UnstorableFit as error:
            import sklearn

            failure = (
                f"The stored fit of {self.name} fails under scikit-learn {sklearn.__version__} "
                f"({error!s:.200})."
            )
            if not self.rows:
                raise InputError(
                    f"{failure} It keeps no rows to be fitted on again. Install the version that "
                    "it was made with, or build it again from its files."
                ) from None
            warn(
                f"{failure} It is fitted again on its rows, so its answers may differ.",
                stacklevel=2,
            )
            self.fitted = []
        if self.rows and not self.fitted:
            self._refit(*self.rows)

    def _try_fit(self) -> None:
        """A newer library may need more of a fit than an older one stored."""
        if not self.fitted or (self.takes_columns() and not self.rows):
            return
        try:
            self.predict(self.rows[0][:20] if self.rows else np.zeros((1, *self.spec.input_shape)))
        except Exception as error:
            raise UnstorableFit(f"{type(error).__name__}: {error}") from error


def _as_labels(names: tuple[str, ...]) -> list[Any]:
    """Classes as the user has them: whole numbers and Booleans are not text."""
    if all(name.lower() in ("true", "false") for name in names):
        return [name.lower() == "true" for name in names]
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return [int(name) for name in names]
    return list(names)


def _confidences(estimator: Any, x: Any) -> Array:
    """One column for each of the estimator's classes."""
    if hasattr(estimator, "decision_function"):
        scores = estimator.decision_function(x)
        return np.asarray(np.c_[-scores, scores] if scores.ndim == 1 else scores)
    last_step = estimator[-1] if hasattr(estimator, "steps") else estimator
    with np.errstate(divide="ignore"):
        if hasattr(last_step, "predict_joint_log_proba"):  # its probabilities underflow to 0
            return np.asarray(estimator.predict_log_proba(x).clip(min=-1e29))
        if hasattr(estimator, "predict_proba"):
            return np.asarray(estimator.predict_proba(x))
    return np.asarray(estimator.predict(x)[:, None] == estimator.classes_, dtype=float)


def _changed_parameters(estimator: Any) -> dict[str, Any]:
    declared = inspect.signature(type(estimator).__init__).parameters
    return {
        key: value
        for key, value in estimator.get_params(deep=False).items()
        if key not in declared or repr(value) != repr(declared[key].default)
    }


def _has_parameters(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def is_estimator(candidate: object) -> bool:
    """Some have `predict` only once they are fitted, but their class has it."""
    needed = ("fit", "predict", "get_params")
    return all(hasattr(candidate, name) or hasattr(type(candidate), name) for name in needed)


def as_learner(candidate: Any) -> Learner:
    if isinstance(candidate, Learner):
        return candidate
    if isinstance(candidate, type):
        raise InputError(f"Give an instance, {candidate.__name__}(), and not the class.")
    if is_estimator(candidate):
        return Estimator(candidate)
    advice = " Wrap it: Naive(network=module)." if hasattr(candidate, "forward") else ""
    raise InputError(
        f"A {type(candidate).__name__} is neither an unfading.Learner nor a scikit-learn "
        f"estimator.{advice}"
    )
