"""Which class lies under which, from the geometry of their means.

A parent's mean is a mix of its children's. Three things follow, each measured as a ratio that is
about 1 for a child and lower for a stranger, whatever the features:

- The child inherits: it lies as far out along the parent's direction as the parent does.
- It is an ingredient: unmixed into later classes, the parent gives it as much as its siblings.
- It is within reach: the parent's rows spread toward it as far as such an ingredient's would.

A link needs the product of the three to be over a half or so.
"""

from functools import cache

import numpy as np

from unfading.contract import Array
from unfading.data.hierarchy import NO_PARENT, lines_of
from unfading.learners.closed_form.unmix.moments import Geometry

ENOUGH = 0.55
MOST_INGREDIENTS = 200
# While its siblings are untaught a child stands in for them too, and its share is overstated.
LARGEST_SHARE = 1 / 3
TINY = 1e-12


def find_parents(geometry: Geometry, tasks: Array, before: Array, is_lone: Array) -> Array:
    """`tasks` says when each class came, and `before` holds the parents as of a task ago.

    The newcomers are placed first. Then every link is judged again, on all that is known now.
    Only the sets that `is_lone` marks, which have one label, are linked.
    """
    evidence, parents = _Evidence(geometry, tasks, before, is_lone), before.copy()
    linkable = is_lone & (tasks > tasks.min())
    for wanted in (linkable & (tasks == tasks.max()), linkable):
        lines = lines_of(parents)
        for child in np.flatnonzero(wanted).tolist():
            fits, parents[child] = evidence.fits(child, parents, lines[:, child]), NO_PARENT
            while fits:  # the best fit, and on down through its descendants
                best = parents[child] = max(fits, key=fits.__getitem__)
                fits = {each: fit for each, fit in fits.items() if _is_below(each, best, parents)}
    return parents


def _is_below(each: int, ancestor: int, parents: Array) -> bool:
    above = parents[each]
    return bool(above == ancestor or (above != NO_PARENT and _is_below(above, ancestor, parents)))


class _Evidence:
    def __init__(self, geometry: Geometry, tasks: Array, before: Array, is_lone: Array) -> None:
        self.signal, self.spread, self.tasks = geometry.signal, geometry.spread, tasks
        self.is_lone = is_lone
        self.lengths = geometry.signal.diagonal()
        self.noise = geometry.gram.diagonal() - self.lengths
        self.old_roots = (before == NO_PARENT) & (tasks < tasks.max())
        self.ingredients = cache(self._ingredients)

    def fits(self, child: int, parents: Array, family: Array) -> dict[int, float]:
        """The older classes that could be the parent. `family` marks the child and all below."""
        gaps = (self.lengths[child] + self.lengths - 2 * self.signal[child]).clip(min=0)
        gaps += 0.1 * (self.noise + self.noise[child]) + TINY  # no gap is known more closely
        inherited, fits = self._inherited(child, parents, gaps), {}
        is_candidate = self.is_lone & (self.tasks < self.tasks[child]) & (self.spread[:, child] > 0)
        for parent in np.flatnonzero(is_candidate & (inherited > ENOUGH)):
            shares, spread = self.ingredients(parent), self.spread[parent, child]
            share, usual = shares @ family + TINY, shares @ shares / (shares.sum() + TINY) + TINY
            if not shares.any():  # among very few classes, so that the reach must decide alone
                share = usual = LARGEST_SHARE
            room = spread / (spread + gaps[parent] ** 2)  # Cantelli's bound on the child's share
            reach = room / min(share, LARGEST_SHARE)
            fits[int(parent)] = inherited[parent] * min(share / usual, 1) * min(reach, 1)
        return {parent: fit for parent, fit in fits.items() if fit > ENOUGH}

    def _inherited(self, child: int, parents: Array, gaps: Array) -> Array:
        """For each class, how much of its step from its own parent the child takes too.

        A root steps from the mean of the roots. The child is left out of that mean, or with few
        classes it would pull the mean toward itself.
        """
        classes, is_root = np.arange(len(parents)), parents == NO_PARENT
        others = self.old_roots & (classes != child)
        to_centre = self.signal[others].mean(axis=0)
        to_class = np.where(is_root, to_centre, self.signal[parents, classes])
        to_child = np.where(is_root, to_centre[child], self.signal[parents, child])
        to_itself = np.where(is_root, to_centre[others].mean(), self.lengths[parents])
        step = (self.lengths - 2 * to_class + to_itself).clip(min=0)
        beyond = self.signal[child] - to_child - self.lengths + to_class
        # A step far shorter than the gap, as a lone root's is, has no direction to speak of.
        inherited = np.minimum(1 + beyond / (step + 0.02 * gaps), 1)
        for each in np.flatnonzero(~is_root):  # a parent comes before its children
            inherited[each] = min(inherited[each], inherited[parents[each]])
        return np.asarray(inherited)

    def _ingredients(self, parent: int) -> Array:
        """The mix of later classes, with no negative share, that comes nearest to `parent`."""
        from scipy.optimize import nnls

        later = np.flatnonzero(self.tasks > self.tasks[parent])
        likeness = self.signal[parent] / np.sqrt((self.lengths + self.noise).clip(min=TINY))
        used = np.append(later[np.argsort(-likeness[later])[:MOST_INGREDIENTS]], parent)
        gram = self.signal[np.ix_(used, used)] + np.diag(self.noise[used])
        values, vectors = np.linalg.eigh(gram)
        points = (vectors * np.sqrt(values.clip(min=1e-9 * values.max() + TINY))).T
        shares = np.zeros(len(self.tasks))
        shares[used[:-1]] = nnls(points[:, :-1], points[:, -1], maxiter=50 * len(used))[0]
        return shares
