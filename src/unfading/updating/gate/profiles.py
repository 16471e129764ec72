"""The few numbers that a model keeps of each batch, to tell what is usual."""

import numpy as np

from unfading.contract import Array
from unfading.metrics.metric import Answers
from unfading.updating.gate.arrival import Profile
from unfading.updating.gate.skill import skill_of


def profile_of(y: Array, answers: Answers, inputs: list[float]) -> Profile:
    """`y` is the batch's targets, and `answers` are on rows that the model had not learned."""
    profile: Profile = {"rows": len(y), "scored_rows": len(answers), "inputs": inputs}
    profile["skill"] = skill_of(answers).tolist()
    profile["is_sorted"] = [is_sorted(each) for each in (y.T if y.ndim == 2 else [y])]
    if y.ndim == 2:
        profile["size"] = size_of(y).tolist()
        profile["top_share"] = [top_share(column) for column in y.T]
        profile["scored_size"] = size_of(answers.truth).tolist()
        profile["forecast_size"] = size_of(answers.predictions).tolist()
    else:
        profile["labelled"] = answers.truth.mean(axis=0)
        profile["predicted"] = answers.predictions.mean(axis=0)
        profile["right"] = [float((answers.truth & answers.predictions).any(axis=1).mean())]
    return profile


def size_of(values: Array) -> Array:
    """Each column's mean size. The largest hundredth counts as no larger than the rest."""
    sizes = np.abs(values)
    caps = np.quantile(sizes, 0.99, axis=0)
    return np.asarray(np.minimum(sizes, np.where(caps > 0, caps, np.inf)).mean(axis=0))


def input_size(cells: Array) -> float:
    """The median size of the cells that are neither missing nor 0."""
    sizes = np.abs(cells[:: len(cells) // 5000 + 1])
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else np.nan


def is_sorted(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def top_share(values: Array) -> float:
    return float(np.unique(values, return_counts=True)[1].max() / len(values))
