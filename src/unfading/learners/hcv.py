"""Hierarchy-consistency verification (Wang et al., 2021, arXiv 2110.11148)."""

import numpy as np

from unfading.contract import Array, Lesson
from unfading.data.hierarchy import NO_PARENT, lines_of

FIRING_SHARE = 0.6


def find_parents(fired: Array, lesson: Lesson) -> Array:
    """For each new class, the old one that fires on most of its rows, if on over 60% of them."""
    parents = np.full(len(lesson.new_outputs), NO_PARENT)
    for i, output in enumerate(lesson.new_outputs):
        rows = fired[lesson.y[:, output]]
        if rows.size and (shares := rows.mean(axis=0)).max() > FIRING_SHARE:
            parents[i] = shares.argmax()
    return parents


def with_ancestors(labels: Array, parents: Array) -> Array:
    return np.asarray(labels.astype(np.float32) @ lines_of(parents).astype(np.float32) > 0)


def nearest_allowed(predicted: Array, logits: Array, parents: Array) -> Array:
    """The class with its ancestors that is nearest in Hamming distance. Logits break ties."""
    lines = lines_of(parents)
    allowed = lines.T.astype(np.float32)
    distance = allowed.sum(axis=0) - 2 * (predicted.astype(np.float32) @ allowed)
    is_nearest = distance == distance.min(axis=1, keepdims=True)
    return np.asarray(lines[np.where(is_nearest, logits @ allowed, -np.inf).argmax(axis=1)])
