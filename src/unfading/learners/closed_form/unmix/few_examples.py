"""Children with few rows, in a hierarchy that the user gave.

The mean of a few rows is noisy, above all in the directions that whitening magnifies. Such a child
would lose to its own parent. So the family is chosen first, as a whole. Then the row's offset from
the parent's mean is compared with each child's, under a covariance that is shrunk far more.
"""

import numpy as np

from unfading.contract import Array
from unfading.data.hierarchy import NO_PARENT, lines_of
from unfading.learners.closed_form.unmix.discriminant import cosine_share, untaught_share
from unfading.learners.closed_form.unmix.moments import Moments

ENOUGH_ROWS = 40
# A child with so many rows gets a ridge that weighs as much as all rows together.
# The parent's covariance tells a child from its untaught siblings, but blurs the taught ones.
# So the ridge is largest once every child has been taught.
EQUAL_RIDGE_ALL_TAUGHT, EQUAL_RIDGE_HALF_TAUGHT = 60, 12
LEAST_SIGNAL = 1 / 3  # as a share of an offset's squared length
# How far along a child's offset a row must lie, with no children left untaught and with all.
LEAST_REACH, MOST_REACH = 0.1, 0.5
SHARPNESS = 12.0  # turns a reach into log-odds


def small_families(parents: Array, counts: Array) -> Array:
    """Marks every child of a parent that has a child with few rows."""
    is_child = parents != NO_PARENT
    return np.asarray(is_child & np.isin(parents, parents[is_child & (counts < ENOUGH_ROWS)]))


def child_scores(
    moments: Moments, parents: Array, children: Array, listed_as_untaught: Array, ridge_rows: float
) -> tuple[Array, Array, Array]:
    """Weights and biases that give the log-odds of each of `children` against its parent alone.

    The third result is what a child's own row gains in log-odds by being in the child's mean.
    `listed_as_untaught` is the share of each set's listed children that have had no rows.
    """
    counts, means = moments.rows_by_set().sum(axis=1), moments.set_means()
    origins = means[parents[children]]
    offsets = means[children] - origins
    untaught = listed_as_untaught[parents[children]].mean()
    equal_rows = np.interp(untaught, [0, 0.5], [EQUAL_RIDGE_ALL_TAUGHT, EQUAL_RIDGE_HALF_TAUGHT])
    ridge_rows += counts.sum() * (equal_rows / counts[children].min()) ** 2
    directions, row_noise = moments.solved_with_noise(offsets, ridge_rows)

    gains, biases = np.zeros((2, len(children)))
    for parent in np.unique(parents[children]):
        own = np.flatnonzero(parents[children] == parent)
        gram = (offsets[own] @ directions[own].T).astype(np.float64)
        gains[own], biases[own] = _within_a_family(
            gram,
            row_noise / counts[children[own]],
            float(row_noise / counts[parent]),
            float(listed_as_untaught[parent]),
        )
    weights = gains[:, None].astype(np.float32) * directions
    biases -= np.einsum("ij,ij->i", weights, origins, dtype=np.float64)
    return weights, biases, gains * row_noise / counts[children]


def _within_a_family(
    gram: Array, noise: Array, parents_noise: float, listed_as_untaught: float
) -> tuple[Array, Array]:
    """`gram` has the inner products of the children's offsets, and `noise` what sampling adds."""
    measured = gram.diagonal().clip(min=1e-30)
    is_the_whole_parent = measured[0] < 2 * (noise[0] + parents_noise)
    if len(gram) == 1 and not listed_as_untaught and is_the_whole_parent:
        return np.zeros(1), np.full(1, SHARPNESS * MOST_REACH)
    usual = max(np.mean(measured - noise), LEAST_SIGNAL * measured.mean())
    lengths = measured * usual / (usual + noise)

    signal = np.pad(gram - np.diag(measured - lengths), (0, 1))  # the parent is the origin
    untaught = max(listed_as_untaught, untaught_share(signal, len(gram), np.arange(len(gram))))
    reach = LEAST_REACH + (MOST_REACH - LEAST_REACH) * untaught
    share = cosine_share(gram)
    gains = (1 - share + share * np.sqrt(usual / lengths)) / usual
    biases = (1 - share) * (1 - lengths / usual) / 2 - reach
    return SHARPNESS * gains, SHARPNESS * biases


def shared_out(scores: Array, log_odds: Array, parents: Array, children: Array) -> Array:
    """Each small family keeps its total probability, and divides it by the `log_odds`."""
    scores, lines = scores.astype(np.float64), lines_of(parents)
    for parent in np.unique(parents[children]):
        own = np.flatnonzero(parents[children] == parent)
        odds = np.pad(log_odds[:, own], ((0, 0), (1, 0)))  # the parent alone comes first
        shares = odds - _log_total(odds) + _log_total(scores[:, lines[:, parent]])
        scores[:, parent] = shares[:, 0]
        for child, share in zip(children[own], shares.T[1:], strict=True):
            below = scores[:, lines[:, child]]
            scores[:, lines[:, child]] = below - _log_total(below) + share[:, None]
    return scores


def _log_total(scores: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(scores, axis=1, keepdims=True))
