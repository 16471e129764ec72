"""The three kinds of problem. Each owns its score, its titles, its scoreboard and its recipes.

Their losses need PyTorch, and are in training/objectives.py.
"""

from dataclasses import dataclass

from unfading.contract import KindName, Target
from unfading.metrics.scoreboard import (
    ClassScoreboard,
    LabelScoreboard,
    Scoreboard,
    ValueScoreboard,
)


@dataclass(frozen=True)
class Kind:
    name: KindName
    target: Target
    scoreboard: type[Scoreboard]
    title: str  # of the score
    headline: str  # the title of `acc`, which ranks
    columns: dict[str, str]  # the other metrics that tables show, with their titles
    brief: tuple[str, ...]  # those of them that the terminal shows for a benchmark
    brief_for_users: tuple[str, ...]  # and for a user's data
    tunable: tuple[str, ...]
    recipes: dict[str, str]  # for a table, for a backbone's features, and for images


COSTS = {
    "train_seconds": "seconds",
    "steps": "steps",
    "stored_rows": "stored rows",
    "state_bytes": "state",
}
LOWER_IS_BETTER = ("forgetting", *COSTS)
_RETENTION = {"next": "next", "anytime": "anytime", "bwt": "BWT", "la": "LA"}
_ANY = ("acc", *_RETENTION)
_OF_SETS = (*_ANY, "mean_pw_js", "final_js", "mean_js")

NUMBERS = Kind(
    "numbers",
    "values",
    ValueScoreboard,
    title="R²",
    headline="ACC",
    columns=_RETENTION | {"fwt": "FWT", "forgetting": "forgetting"},
    brief=("bwt", "la", "fwt"),
    brief_for_users=("next", "bwt", "la"),
    tunable=_ANY,
    recipes=dict.fromkeys(("table", "features", "images"), "table"),
)
CLASS = Kind(
    "class",
    "labels",
    ClassScoreboard,
    title="accuracy",
    headline="final accuracy",
    columns={
        "mean_pw_js": "mean accuracy",
        "task_accuracy": "within task",
        "balanced_accuracy": "balanced",
    }
    | {"macro_f1": "macro F1", "auc": "AUC", **_RETENTION},
    brief=("mean_pw_js", "task_accuracy", "bwt"),
    brief_for_users=("next", "balanced_accuracy", "bwt"),
    tunable=(*_OF_SETS, "balanced_accuracy", "macro_f1", "auc", "task_accuracy"),
    recipes={inputs: f"{inputs}-classes" for inputs in ("table", "features", "images")},
)
LABELS = Kind(
    "labels",
    "labels",
    LabelScoreboard,
    title="pw-JS",
    headline="final pw-JS",
    columns={"mean_pw_js": "mean pw-JS", "final_js": "final JS", **_RETENTION}
    | {"js": "JS", "exact_match": "exact match"},
    brief=("mean_pw_js", "final_js", "bwt"),
    brief_for_users=("next", "mean_pw_js", "bwt"),
    tunable=_OF_SETS,
    recipes={"table": "table-labels", "features": "features", "images": "images"},
)
KINDS: dict[str, Kind] = {kind.name: kind for kind in (NUMBERS, CLASS, LABELS)}
