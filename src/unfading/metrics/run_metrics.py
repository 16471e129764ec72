"""The metrics and costs of a whole run, by their keys in a result."""

from dataclasses import replace

from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.kinds import KINDS, Kind
from unfading.metrics.metric import LOWER, UNKNOWN, Metric
from unfading.result import Result

_COSTS = (
    Metric("train_seconds", "seconds", direction=LOWER),
    Metric("steps", "steps", direction=LOWER),
    Metric("stored_rows", "stored rows", direction=LOWER),
    Metric("state_bytes", "state", direction=LOWER),
)
COSTS = {cost.name: cost for cost in _COSTS}
_BWT = "The mean change in a task's score between just after it was learned and the end."
_ON_LABELS = (
    " Each task is scored on the classes that were known when it was learned, so this is not read"
    " off the matrices above."
)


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
        replace(BUILT_IN["balanced_accuracy"], title="balanced"),
        BUILT_IN["macro_f1"],
        BUILT_IN["auc"],
        BUILT_IN["r2"],
        replace(BUILT_IN["pw_js"], title=BUILT_IN["pw_js"].title if on_numbers else score),
    ]
    for name in ("pw_js", "exact_match", "precision", "recall"):
        listed.append(Metric(f"final_{name}", f"final_{name}"))
    return {metric.name: metric for metric in listed} | COSTS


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
    return known.get(key, Metric(key, key))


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
