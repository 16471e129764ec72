"""The metrics and costs of a whole run, by their keys in a result."""

import re
from dataclasses import replace

from unfading.metrics.built_in import BUILT_IN, built_in, is_built_in
from unfading.metrics.kinds import KINDS, Kind
from unfading.metrics.metric import LOWER, UNKNOWN, Metric
from unfading.result import Result, Row

_COSTS = (
    Metric("train_seconds", "seconds", direction=LOWER),
    Metric("steps", "steps", direction=LOWER),
    Metric("stored_rows", "stored rows", direction=LOWER),
    Metric("state_bytes", "state", direction=LOWER),
)
COSTS = {cost.name: cost for cost in _COSTS}
_OF_FINE_TUNING = (
    Metric("trainable_weights", "trainable weights", direction=LOWER),
    Metric("frozen_bytes", "frozen state", direction=LOWER),
)
ALL_COSTS = COSTS | {cost.name: cost for cost in _OF_FINE_TUNING}
# Such as after_10 for the run's own score, or js_after_10 for another of its curves.
_AFTER_A_TASK = re.compile(r"(?:(.+?)_)?after_(.+)")
_BWT = "The mean change in a task's score between just after it was learned and the end."
_ON_LABELS = (
    " Each task is scored on the classes that were known when it was learned, so this is not read"
    " off the matrices above."
)
_LABEL_CURVES = ("pw_js", "js", "exact_match", "precision", "recall")
_LEVELS = ("superclass_pw_js", "subclass_pw_js")
_ONE_LEVEL = "The final pw-JS on {0} labels alone, over the test rows that have one."


def summaries(kind: Kind) -> dict[str, Metric]:
    """Those that every run of this kind has, or may have."""
    score = BUILT_IN[kind.metric].title
    on_numbers = kind.name == "numbers"
    listed = [
        Metric("acc", "ACC", "The mean R² over the tasks at the end.")
        if on_numbers
        else Metric("acc", f"final {score}", f"The {score} on all test rows at the end."),
        Metric("next", "next", f"The mean {score} on each task just before it was learned."),
        Metric("anytime", "anytime", f"The mean {score} on the tasks so far, during training."),
        Metric("bwt", "BWT", _BWT if on_numbers else _BWT + _ON_LABELS, is_change=True),
        Metric("la", "LA", f"The mean {score} on each task just after it was learned."),
        Metric(
            "fwt",
            "FWT",
            "What earlier tasks added to a task's score before it was learned.",
            is_change=True,
        ),
        Metric("forgetting", "forgetting", "The mean fall from a task's best score.", LOWER),
        Metric("mean_pw_js", f"mean {score}", f"The mean over tasks of the {score} so far."),
        Metric("task_accuracy", "task-IL", "The accuracy when each test row's task is known."),
        Metric("final_js", "final JS", "The Jaccard similarity on all test rows at the end."),
        Metric("mean_js", "mean JS", "The mean over tasks of the Jaccard similarity so far."),
        Metric("js", "JS", "The Jaccard similarity of the true and the predicted labels."),
        Metric("exact_match", "exact match", "The share of rows whose labels are exactly right."),
        Metric("superclass_pw_js", "superclass pw-JS", _ONE_LEVEL.format("superclass")),
        Metric("subclass_pw_js", "subclass pw-JS", _ONE_LEVEL.format("subclass")),
        Metric("precision", "precision", "The share of a row's predicted labels that are true."),
        Metric("recall", "recall", "The share of all true labels that were predicted."),
        replace(BUILT_IN["balanced_accuracy"], title="balanced"),
        BUILT_IN["macro_f1"],
        BUILT_IN["auc"],
        BUILT_IN["r2"],
        replace(BUILT_IN["pw_js"], title=BUILT_IN["pw_js"].title if on_numbers else score),
    ]
    known = {metric.name: metric for metric in listed}
    for name in ("pw_js", "exact_match", "precision", "recall"):
        key = f"final_{name}"
        known[key] = replace(known[name], name=key, title=f"final {known[name].title}")
    return known | ALL_COSTS


def chosen_summaries(run: Result) -> dict[str, Metric]:
    """For each metric that the run was asked for: its value at the end, its mean and its next."""
    found = {}
    for name in run.metric_curves | run.chosen_metrics:
        about = run.chosen_metrics.get(name, {})  # which a result of 0.2.0 lacks
        title, direction = about.get("title", name), about.get("direction", UNKNOWN)
        for metric in (
            Metric(name, title, about.get("definition", "")),
            Metric(f"mean_{name}", f"mean {title}", f"The mean over tasks of {title} so far."),
            Metric(
                f"next_{name}",
                f"next {title}",
                f"The mean {title} on each task just before it was learned.",
            ),
        ):
            found[metric.name] = replace(metric, direction=direction)
    return found


def metric_of(run: Result, key: str, kind: Kind | None = None) -> Metric:
    known = summaries(kind or KINDS[run.kind]) | chosen_summaries(run)
    if key in known or not (after := _AFTER_A_TASK.fullmatch(key)):
        return known.get(key, Metric(key, key))
    name, task = after.groups()
    scored = known.get(name if name else run.score, Metric(name, name))
    title = f"{scored.title} after task {task}"
    definition = f"The {scored.title} on the tasks so far, just after task {task}."
    return Metric(key, title, definition, scored.direction)


def value_of(run: Result, key: str) -> float | None:
    """A metric, a cost, or a curve's value after one task."""
    if key in run.metrics or key in run.cost:
        return (run.metrics | run.cost)[key]
    name, position = _curve_and_position(run, key) or ("", 0)
    curve = _curves(run).get(name, ())
    return curve[position] if position < len(curve) else None


def has_key(run: Result, key: str) -> bool:
    name, _ = _curve_and_position(run, key) or ("", 0)
    return key in run.metrics or key in run.cost or name in _curves(run)


def _curves(run: Result) -> dict[str, Row]:
    return {**run.label_scores.get("curves", {}), **run.metric_curves, run.score: run.curve}


def _curve_and_position(run: Result, key: str) -> tuple[str, int] | None:
    """A task is given by its name. Where no name is a number, also by its position from 0."""
    if not (after := _AFTER_A_TASK.fullmatch(key)):
        return None
    name, task = after.groups()
    tasks = run.tasks
    if task not in tasks and not any(each.isdecimal() for each in tasks):
        tasks = [str(position) for position in range(len(tasks))]
    return (name if name else run.score, tasks.index(task)) if task in tasks else None


def expected_keys(header: Result) -> list[str]:
    """The metrics that a run may have once it has ended."""
    keys = ["acc", "bwt", "la", "fwt", "forgetting", "next", "anytime"]
    if header.kind != "numbers":
        keys += ["mean_pw_js", "mean_js", *(f"final_{name}" for name in _LABEL_CURVES)]
    if header.kind == "labels":
        keys += _LEVELS
    if header.kind == "class":
        keys += ["task_accuracy", "balanced_accuracy", "macro_f1", "auc"]
    return [*keys, *chosen_summaries(header)]


def is_expected(header: Result, key: str) -> bool:
    curves = [header.score, *header.chosen_metrics]
    if header.kind != "numbers":
        curves += [*_LABEL_CURVES, *_LEVELS]
    name, _ = _curve_and_position(header, key) or ("", 0)
    return key in expected_keys(header) or name in curves


def is_ratio(run: Result, key: str) -> bool:
    """Whether it may be shown as a percentage. A user's own metric has unknown units."""
    for name in run.chosen_metrics:
        if key in (name, f"next_{name}", f"mean_{name}") or key.startswith(f"{name}_after_"):
            return is_built_in(name) and not built_in(name).has_units
    return key not in ALL_COSTS and key not in run.cost


# A user's function may not have these names, which are keys of a result or columns of its tables.
TAKEN_NAMES = {
    *summaries(KINDS["class"]),
    *(
        "score",
        "stream",
        "method",
        "seed",
        "status",
        "runs",
        "failed",
        "median",
        "seconds",
        "state",
    ),
}
