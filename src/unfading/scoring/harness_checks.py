"""Why two runs of a task do not measure the same thing. Each check gives the reason, or None."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from unfading.data.text import count
from unfading.errors import some_of
from unfading.readers.harness_logs import TaskLog
from unfading.scoring.harness_scores import Paired, likelihoods

PROMPTS = "prompts"
MOST_NEW_TIES, MOST_UNSCORED, MOST_NEWLY_UNSCORED = 0.25, 0.1, 0.02


def other_shots(old: TaskLog, new: TaskLog) -> str | None:
    if old.shots is None or new.shots is None or old.shots == new.shots:
        return None
    return (
        f"the runs have different few-shot settings: {old.shots} examples in the old one and "
        f"{new.shots} in the new. Run both with the same --num_fewshot"
    )


def other_questions(task: str, old: pl.DataFrame, new: pl.DataFrame) -> str | None:
    for side, ids in (("old", old["doc_id"]), ("new", new["doc_id"])):
        if ids.is_empty():
            return f"the {side} run's samples have no line for this filter"
        if ids.has_nulls() or ids.is_duplicated().any():
            return f"the {side} run's samples do not have each doc_id once"
    if not old["doc_id"].equals(new["doc_id"]):
        return (
            f"the runs have different questions in {task}: {old.height:,} in the old one and "
            f"{new.height:,} in the new. Run both with the same --limit"
        )
    has_hashes = not (old["doc_hash"].has_nulls() or new["doc_hash"].has_nulls())
    column = "doc_hash" if has_hashes else "doc"
    differs = (old[column] != new[column]) | (old["target_hash"] != new["target_hash"])
    if not differs.any():
        return None
    return (
        f"the runs have different questions in {task}: question {old['doc_id'].filter(differs)[0]} "
        "is not the same. Run both with one version of the task and its data"
    )


def other_settings(
    old: dict[str, Any], new: dict[str, Any], is_ignored: Callable[[str], bool]
) -> str | None:
    """A setting that only one run records is one that the other's release did not have."""
    differences = []
    for name, before in old.items():
        after = new.get(name)
        if is_ignored(name) or before is None or after is None:
            continue
        if not (isinstance(before, dict) and isinstance(after, dict)):
            before, after = {name: before}, {name: after}
        for key in before | after:
            was, now = _spelled(before.get(key)), _spelled(after.get(key))
            if not is_ignored(key) and was != now:
                differences.append(f"{key} ({was}, then {now})" if len(was + now) < 40 else key)
    return f"the runs have different settings: {some_of(differences)}" if differences else None


def setting_names(settings: dict[str, Any]) -> set[str]:
    within = [key for each in settings.values() if isinstance(each, dict) for key in each]
    return {PROMPTS, *settings, *within}


def _spelled(setting: Any) -> str:
    """Alike for 1, 1.0 and "1", and for a function at another address in memory."""
    if setting is None:
        return "not set"
    text = setting if isinstance(setting, str) else json.dumps(setting, sort_keys=True)
    if re.fullmatch(r"(?i)true|false|-?\d+\.0", text):
        return text.lower().removesuffix(".0")
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def broken_likelihoods(old: pl.Series, new: pl.Series) -> str | None:
    """Given NaN or a tie, the harness picks the first option. In BLiMP that is always right."""
    ties = []
    for side, responses in (("old", old), ("new", new)):
        options = likelihoods(responses)
        is_nan = options.list.eval(pl.element().is_nan()).list.any()
        if broken := int((is_nan | options.list.max().is_infinite()).sum()):
            return f"the {side} model's likelihoods are not finite on {count(broken, 'question')}"
        ties.append(int(((options.list.len() > 1) & (options.list.n_unique() == 1)).sum()))
    if ties[1] - ties[0] > MOST_NEW_TIES * len(old):
        return f"the new model finds all options equally likely on {count(ties[1], 'question')}"
    return None


def unlike_values(paired: Paired) -> str | None:
    """A model that fails on the hard questions must not gain by their having no score."""
    in_old, in_new = ~np.isnan(paired.old), ~np.isnan(paired.new)
    lost, gained, rows = int((in_old & ~in_new).sum()), int((in_new & ~in_old).sum()), in_old.sum()
    if lost > max(1, MOST_UNSCORED * rows) or lost - gained > max(1, MOST_NEWLY_UNSCORED * rows):
        return f"the new run has no score for {lost:,} questions that the old run scored"
    was_share = 0 <= np.nanmin(paired.old) <= np.nanmax(paired.old) == 1
    if paired.is_mean and was_share and np.nanmean(paired.new) > 1:
        return "the old run's values are at most 1, and the new run's are on another scale"
    return None
