"""Where the errors of label sets are, and how good a discovered hierarchy is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unfading.data.hierarchy import NO_PARENT
from unfading.metrics.scores import Array

SMALLEST_SHARE = 0.025
MISTAKES = ("lost_parent", "missed_child", "wrong_sibling", "extra_labels", "nothing_predicted")


def mistake_shares(truth: Array, predictions: Array, parents: Array) -> dict[str, float]:
    """The share of rows with each kind of error. A row can have several kinds."""
    parents = parents[: truth.shape[1]]
    children = np.flatnonzero((parents != NO_PARENT) & (parents < len(parents)))
    right, wrong, missed = truth & predictions, predictions & ~truth, truth & ~predictions
    siblings = wrong[:, children] & truth[:, parents[children]]
    has_sibling = siblings.any(axis=1)
    rows = (
        (right[:, children] & missed[:, parents[children]]).any(axis=1),
        (missed[:, children] & right[:, parents[children]]).any(axis=1) & ~has_sibling,
        has_sibling,
        wrong.sum(axis=1) > siblings.sum(axis=1),
        ~predictions.any(axis=1),
    )
    return {kind: float(flags.mean()) for kind, flags in zip(MISTAKES, rows, strict=True)}


def confusion(
    truth: Array, predictions: Array, parents: Array, classes: Sequence[str]
) -> dict[str, Any]:
    """For the rows of each true class, the share that were given each class.

    The classes are ordered by name, with each parent just before its children. A cell is a row, a
    column and a share. Cells under SMALLEST_SHARE are left out, to keep ImageNet's matrix small.
    """

    def path(number: int) -> list[str]:
        above = [] if parents[number] == NO_PARENT else path(parents[number])
        return [*above, classes[number]]

    tested = np.flatnonzero(truth.any(axis=0)).tolist()
    order = sorted(tested, key=path)
    own = truth[:, order].astype(np.float32)
    shares = own.T @ predictions[:, order].astype(np.float32) / own.sum(axis=0)[:, None]
    cells = np.argwhere(shares >= SMALLEST_SHARE).tolist()
    return {
        "classes": [classes[number] for number in order],
        "depths": [len(path(number)) - 1 for number in order],
        "cells": [[row, column, round(float(shares[row, column]), 3)] for row, column in cells],
    }


def parents_in(label_sets: Array) -> Array:
    """The hierarchy that true label sets imply: a class's ancestors come with it every time."""
    counts = label_sets.astype(np.float32)
    together = counts.T @ counts
    sizes, order = together.diagonal(), np.arange(len(together))
    # Of two classes that always come together, the earlier is the parent.
    broader = (sizes > sizes[:, None]) | (order < order[:, None])
    above = (together == sizes[:, None]) & broader & (sizes[:, None] > 0)
    depth = above.sum(axis=1)
    return np.where(depth > 0, np.where(above, depth, -1).argmax(axis=1), NO_PARENT)


def score_hierarchy(found: Array, true: Array, classes: tuple[str, ...]) -> dict[str, Any]:
    def links(parents: Array, wanted: Array) -> dict[str, str]:
        chosen = np.flatnonzero(wanted & (parents != NO_PARENT))
        return {classes[child]: classes[parents[child]] for child in chosen}

    return {
        "parents": links(found, found != NO_PARENT),
        "true_links": int((true != NO_PARENT).sum()),
        "found_links": len(links(found, found == true)),
        "wrong": links(found, found != true),
        "missed": links(true, found != true),
    }
