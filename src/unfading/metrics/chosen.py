"""The metrics that a user asks for: built-in ones by name, or functions of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal
from warnings import catch_warnings

import numpy as np

from unfading.errors import InputError, unknown_name
from unfading.metrics.built_in import (
    OF_ONE_CLASS,
    as_usually_meant,
    built_in,
    is_built_in,
    named_class,
)
from unfading.metrics.kinds import Kind
from unfading.metrics.metric import HIGHER, LOWER, UNKNOWN, Answers, Metric
from unfading.metrics.run_metrics import TAKEN_NAMES
from unfading.metrics.users_function import UsersFunction
from unfading.usercode.loading import load_object

MetricSource = Callable[..., Any] | str
Metrics = Mapping[str, MetricSource] | Sequence[MetricSource] | MetricSource
DIRECTIONS = {"high": HIGHER, "low": LOWER}


def named_metrics(given: Metrics | None) -> dict[str, MetricSource]:
    """By name, in the order given. The first is the one that ranks, compares and gates."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    sources: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    named: dict[str, MetricSource] = {}
    for source in sources:
        if isinstance(source, str):
            name = split_direction(source)[0].rpartition("::")[2]
        elif hasattr(source, "__name__"):
            name = source.__name__
        else:
            raise InputError('Give metrics as names or functions, or as {"name": function}.')
        if named.setdefault(name, source) != source:
            raise InputError("Two of the metrics have one name. Rename one of the functions.")
    return named


def split_direction(text: str) -> tuple[str, int]:
    """`mae:low` as a name and a direction."""
    name, _, end = text.rpartition(":")
    is_direction = (
        end in DIRECTIONS and name and not name.endswith(":") and name not in OF_ONE_CLASS
    )
    return (name, DIRECTIONS[end]) if is_direction else (text, UNKNOWN)


def function_of(source: MetricSource) -> Any:
    """The user's function, or a built-in metric's name."""
    if not isinstance(source, str):
        return source
    reference = split_direction(source)[0]
    return load_object(reference) if "::" in reference else reference


def load_metrics(given: Metrics | None) -> dict[str, Metric]:
    named, loaded = named_metrics(given), {}
    for name, source in named.items():
        is_ours = (
            isinstance(source, str) and split_direction(source)[0] == name and is_built_in(name)
        )
        derived = {f"mean_{name}", f"next_{name}"}
        if derived & named.keys() or (not is_ours and {name, *derived} & TAKEN_NAMES):
            raise InputError(f"The name '{name}' is taken. Give your metric another.")
        loaded[name] = _load(name, source)
    return loaded


def _load(name: str, source: MetricSource) -> Metric:
    function = function_of(source)
    direction = split_direction(source)[1] if isinstance(source, str) else UNKNOWN
    if isinstance(function, str):
        metric = built_in(function)
        if direction not in (UNKNOWN, metric.direction):
            raise InputError(f"{metric.title} has its own direction: write just {function}.")
        return metric if metric.name == name else replace(metric, name=name, title=name)
    if not callable(function):
        raise InputError(f"The metric '{name}' must be a function, or file.py::function.")
    own = UsersFunction(name, function)
    return Metric(name, name, direction=direction, needs=own.needs, function=own)


def for_problem(metric: Metric, kind: Kind, classes: Sequence[str] | None = None) -> Metric:
    """The metric, once it is known what it will judge. Refuses one that does not fit."""
    if kind.name not in metric.kinds:
        raise InputError(
            f"The metric {metric.name} does not fit this target, which is read as {kind.noun}. "
            "--kind says how to read a target."
        )
    wanted = named_class(metric.name)
    if wanted is not None and classes is not None and wanted not in classes:
        raise unknown_name("class", wanted, classes, f" in the metric {metric.name}")
    if isinstance(metric.function, UsersFunction):
        own = replace(metric.function, kind=kind.name)
        return replace(metric, needs=own.needs, function=own)
    return as_usually_meant(metric, kind.name, classes or ())


def with_direction(metric: Metric, answers: Answers) -> Metric:
    """A user's function shows which way is better by how it scores perfect and spoilt answers."""
    if metric.direction != UNKNOWN or not len(answers):
        return metric
    truth = answers.truth
    if truth.dtype == bool:
        truth = np.vstack([truth, np.eye(truth.shape[1], dtype=bool)])  # so that no class is absent
        spoilt = [np.roll(truth, 1, axis=1)]
    else:
        # Outside the truth's range a metric may be undefined, as one of logarithms is below 0.
        spoilt = [
            (truth + truth.min()) / 2,
            (truth + truth.max()) / 2,
            truth.max() + truth.min() - truth,
        ]
    try:
        with catch_warnings(action="ignore"):
            perfect, *others = (
                metric(Answers(truth, each, answers.classes, 1.0 * each, 1.0 * each))
                for each in (truth, *spoilt)
            )
    except InputError as error:
        assert isinstance(metric.function, UsersFunction)
        return replace(metric, function=replace(metric.function, failure=str(error)))
    signs = {int(np.sign(perfect - each)) for each in others if np.isfinite(perfect - each)} - {0}
    return replace(metric, direction=signs.pop()) if len(signs) == 1 else metric


def described(metrics: Mapping[str, Metric]) -> dict[str, dict[str, Any]]:
    """As a result records them."""
    return {
        name: {"title": each.title, "definition": each.definition, "direction": each.direction}
        for name, each in metrics.items()
    }


def check_direction(metric: Metric) -> None:
    if metric.direction != UNKNOWN:
        return
    advice = (
        f"It is not clear whether a low or a high {metric.name} is better. Add :low or :high "
        "to the metric."
    )
    if isinstance(metric.function, UsersFunction) and metric.function.failure:
        advice = f"{metric.function.failure.rstrip('.')}. That was on trial answers. {advice}"
    raise InputError(advice)


def kind_implied_by(
    metrics: Mapping[str, Metric],
) -> Literal["regression", "classification"] | None:
    """As --kind would say it, if the first metric fits only numbers or only classes."""
    for metric in list(metrics.values())[:1]:
        if "numbers" not in metric.kinds:
            return "classification"
        if metric.kinds == ("numbers",):
            return "regression"
    return None
