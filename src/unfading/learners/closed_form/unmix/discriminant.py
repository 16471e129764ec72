"""A linear score for each set of labels. A parent stands for its untaught children."""

import numpy as np

from unfading.contract import Array
from unfading.data.hierarchy import NO_PARENT
from unfading.learners.closed_form.unmix.moments import Geometry

# One mean fits several clumps badly, which a larger prior makes up for. Among few classes those
# clumps fill the covariance and narrow every margin, so the prior grows with their number.
PARENT_ODDS, MANY_CLASSES = 4.0, 10
# Under this share a parent is noise. Until it has the next, its remainder is not magnified more.
NOTHING_LEFT, WELL_MEASURED = 0.02, 0.5
COSINE_SHARE, FEW_DIRECTIONS = 0.7, 8
NEVER = -1e30


def discriminant(geometry: Geometry, parents: Array) -> tuple[Array, Array]:
    """Each score as a mix of a whitened row's inner products with the means, and its bias."""
    mix, priors = np.eye(len(parents)), np.log(geometry.counts)
    odds = PARENT_ODDS * min(len(parents) / MANY_CLASSES, 1) ** 2
    for parent in np.unique(parents[parents != NO_PARENT]):
        children = np.flatnonzero(parents == parent)
        left = untaught_share(geometry.signal, parent, children)
        mix[parent, parent] = 1 / max(left, WELL_MEASURED)
        mix[parent, children] = (1 - mix[parent, parent]) / len(children)
        priors[parent] += np.log(odds * left) if left > NOTHING_LEFT else NEVER

    lengths = np.einsum("ij,ij->i", mix @ geometry.gram, mix).clip(min=1e-30)
    share = cosine_share(geometry.gram)
    gains = 1 - share + share * np.sqrt(np.median(lengths) / lengths)
    return gains[:, None] * mix, priors - (1 - share) * lengths / 2


def cosine_share(gram: Array) -> float:
    """Classes that lie far out also vary more, so directions are compared as well as distances.

    Directions say little while the means span few of them.
    """
    directions = gram.trace() ** 2 / np.square(gram).sum() if gram.any() else 0.0
    return float(COSINE_SHARE * directions**2 / (directions**2 + FEW_DIRECTIONS**2))


def untaught_share(signal: Array, parent: int, children: Array) -> float:
    """How much of a parent its taught children do not account for.

    Say k children lie a squared distance s from their family's centre, and t are taught. The
    parent's mean then lies s·(1/t − 1/k) from the mean of the taught, which gives 1 − t/k.
    """
    inner = signal[np.ix_(children, children)]
    scatter = inner.diagonal().mean() - inner.mean()
    if scatter <= 0:  # one child says nothing of s, and most of a family is usually still to come
        return 0.8
    offset = signal[parent, parent] - 2 * signal[parent, children].mean() + inner.mean()
    return float(np.clip((len(children) - 1) * offset / scatter, 0, 1))
