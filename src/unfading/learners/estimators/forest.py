"""Boosted trees as plain arrays, which need neither a pickle nor scikit-learn to predict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import Inputs, in_chunks
from unfading.state.stateful import Stateful

CELLS_AT_ONCE = 2**16  # rows times trees


class Forest(Stateful):
    """The sums of scikit-learn's histogram boosters, side by side. A leaf leads to itself."""

    def __init__(self, boosters: Sequence[Any] = ()) -> None:
        # scikit-learn has no public way to the trees, so `agrees_with` checks the copy.
        by_sum = [trees for each in boosters for trees in zip(*each._predictors, strict=True)]
        trees = [tree.nodes for trees in by_sum for tree in trees]
        self.offsets = np.array([v for each in boosters for v in each._baseline_prediction.ravel()])
        self.firsts = np.cumsum([0, *map(len, by_sum)])[:-1]  # each sum's first tree
        self.roots = np.cumsum([0, *map(len, trees)])[:-1]
        self.inputs, self.thresholds, self.values, is_leaf, left, right = (
            np.concatenate([tree[name] for tree in trees]) if trees else np.zeros(0, dtype=int)
            for name in ("feature_idx", "num_threshold", "value", "is_leaf", "left", "right")
        )
        below = np.c_[left, right] + np.repeat(self.roots, [len(tree) for tree in trees])[:, None]
        self.below = np.where(is_leaf[:, None], np.arange(len(below))[:, None], below).ravel()

    def sums(self, x: Inputs) -> Array:
        if not len(self.roots):
            return np.zeros((len(x), 0))
        return in_chunks(self._sums, x, CELLS_AT_ONCE // len(self.roots) + 1)

    def agrees_with(self, boosters: Sequence[Any], x: Array) -> bool:
        theirs = [getattr(each, "decision_function", each.predict)(x) for each in boosters]
        return np.allclose(self.sums(x), np.column_stack(theirs))

    def _sums(self, x: Array) -> Array:
        nodes, cells = np.tile(self.roots, len(x)), x.ravel()
        starts = np.repeat(np.arange(len(x)) * x.shape[1], len(self.roots))
        moving = np.arange(len(nodes))
        while len(moving):
            at = nodes[moving]
            goes_right = cells[starts[moving] + self.inputs[at]] > self.thresholds[at]
            nodes[moving] = reached = self.below[2 * at + goes_right]
            moving = moving[reached != at]
        leaves = self.values[nodes].reshape(len(x), -1)
        return np.asarray(np.add.reduceat(leaves, self.firsts, axis=1) + self.offsets)
