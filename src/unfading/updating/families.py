"""A learner's predictions as lines of a hierarchy: a class together with its ancestors."""

import numpy as np

from unfading.contract import Array, Learner
from unfading.data.hierarchy import NO_PARENT, lines_of
from unfading.data.inputs import Inputs
from unfading.evaluation.learner_calls import probabilities_of, scores_of


def with_ancestors(learner: Learner, x: Inputs, predicted: Array, parents: Array) -> Array:
    """The finest class that a learner of labels gives, with the ancestors that the user gave it."""
    lines = lines_of(parents)
    above = (lines & ~np.eye(len(lines), dtype=bool)).astype(np.float32)
    finest = predicted & ~(predicted.astype(np.float32) @ above > 0)
    # A learner that finds links puts later classes below earlier ones, rightly or not.
    order = np.arange(len(lines), dtype=float)
    if (finest.sum(axis=1) > 1).any() and "parents" not in learner.diagnostics():
        order = scores(x) if (scores := scores_of(learner)) else order
    best = np.where(finest, order, -np.inf).argmax(axis=1)
    return np.asarray(lines[best] & finest.any(axis=1, keepdims=True))


def descended(learner: Learner, x: Inputs, predicted: Array, parents: Array, rows: Array) -> Array:
    """For a learner of single classes, to which a parent is just a rival of its children.

    It takes the likeliest family, and then its likeliest child. It stays at the parent where the
    children have under half of the share that their number of `rows` would give them.
    """
    probabilities, lines = probabilities_of(learner), lines_of(parents)
    own = np.asarray(probabilities(x) if probabilities else predicted, dtype=float)
    families, family_rows = own @ lines, rows @ lines
    chosen = np.where(parents == NO_PARENT, families, -1).argmax(axis=1)
    for parent in np.argsort(lines.sum(axis=1), kind="stable"):  # from the top down
        children, here = np.flatnonzero(parents == parent), np.flatnonzero(chosen == parent)
        if not (len(children) and len(here)):
            continue
        below = families[np.ix_(here, children)]
        due = families[here, parent] * family_rows[children].sum() / family_rows[parent]
        chosen[here] = np.where(
            below.sum(axis=1) >= due / 2, children[below.argmax(axis=1)], parent
        )
    return np.asarray(lines[chosen])
