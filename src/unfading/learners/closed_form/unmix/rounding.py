"""The means and the scatter in few bits, for `megabytes=N`. Every task rounds them again."""

from collections.abc import Iterator

import numpy as np

from unfading.contract import Array

Parts = dict[str, Array]
# Added to the correlations' diagonal while they are factored, since they may be singular.
JITTER = 1e-4
BYTE, HALF_BYTE = 127, 7  # the largest whole numbers that they hold


def in_steps(values: Array, whole: type[np.signedinteger]) -> tuple[Array, Array]:
    """Whole numbers, and the step of each column."""
    steps = _or_one(np.abs(values).max(axis=0) / np.iinfo(whole).max)
    return np.rint(values / steps).astype(whole), steps


def rounded_scatter(scatter: Array, fine_columns: int) -> Parts:
    """The Cholesky factor of the correlations, in a byte an entry.

    Rounded correlations would need two bytes, because their errors swamp the small eigenvalues.
    A factor's column errs in proportion to its own size. Only the first columns are large, and
    `fine_columns` of them get a second byte.
    """
    from scipy.linalg import lapack

    deviations = np.sqrt(scatter.diagonal().clip(min=0))
    factor = _cholesky(scatter, 1 / _or_one(deviations))
    diagonal = factor.diagonal().copy()
    np.fill_diagonal(factor, 0)
    steps = _or_one(np.maximum(factor.max(axis=0), -factor.min(axis=0)) / BYTE)
    factor /= steps
    fine, triangle = factor[:, :fine_columns], lapack.strttp(factor.T)[0]
    return {
        "deviations": deviations,
        "diagonal": diagonal,
        "factor_steps": steps,
        "factor": np.rint(triangle, out=triangle).astype(np.int8),
        "second_bytes": np.rint((fine - np.rint(fine)) * 2 * BYTE).astype(np.int8),
    }


def restored_scatter(parts: Parts) -> Array:
    from scipy.linalg import lapack

    deviations, second_bytes = parts["deviations"], parts["second_bytes"]
    factor = lapack.stpttr(len(deviations), parts["factor"].astype(np.float32))[0].T
    factor[:, : second_bytes.shape[1]] += second_bytes / np.float32(2 * BYTE)
    factor *= parts["factor_steps"]
    np.fill_diagonal(factor, parts["diagonal"])
    # LAPACK multiplies a triangle by its transpose only the other way round, so both are reversed.
    backwards = factor[::-1, ::-1] * deviations[::-1, None]
    product = lapack.slauum(backwards.T, lower=True, overwrite_c=True)[0].T
    factor[:] = product[::-1, ::-1]
    factor[np.diag_indices_from(factor)] -= JITTER * np.square(deviations)
    return np.asarray(factor)


def _cholesky(scatter: Array, scale: Array) -> Array:
    from scipy.linalg import lapack

    # Earlier rounding may have left an eigenvalue below -JITTER.
    for jitter in JITTER * 4.0 ** np.arange(8):
        correlations = scatter * scale
        correlations *= scale[:, None]
        np.fill_diagonal(correlations, 1 + jitter)
        factor, failed = lapack.spotrf(correlations.T, overwrite_a=True, clean=False)
        if not failed:
            return np.asarray(factor.T)
    raise np.linalg.LinAlgError("The features' correlations have no Cholesky factor.")


def rounded_means(means: Array, counts: Array, deviations: Array) -> Parts:
    """`means` is [set, group, feature], and is overwritten. `counts` is [set, group].

    The groups become their Haar wavelet, so that each purpose gets the bits that it needs. A set's
    mean gets 16. Odd groups less even ones, which measure its noise, get 8. The other differences
    only measure its spread, and get 4.
    """
    for low, high, share, has_both in _halves(counts):
        means[:, high] -= means[:, low]
        means[:, low] += share * means[:, high]
        means[:, high] *= has_both
    set_means, mean_steps = in_steps(means[:, 0], np.int16)
    differences = means[:, 1:] / _or_one(deviations)
    steps = np.abs(differences).max(axis=2, keepdims=True)
    steps[:, 0] /= BYTE
    steps[:, 1:] /= HALF_BYTE
    whole = np.rint(differences / _or_one(steps)).astype(np.int8)
    halves = (whole[:, 1:] + HALF_BYTE).astype(np.uint8)
    return {
        "set_means": set_means,
        "mean_steps": mean_steps,
        "difference_steps": steps,
        "odd_less_even": whole[:, :1],
        "differences": halves[:, ::2] * 16 + halves[:, 1::2],
    }


def restored_means(parts: Parts, counts: Array) -> Array:
    means = np.empty((*counts.shape, len(parts["deviations"])), np.float32)
    means[:, 0] = parts["set_means"] * parts["mean_steps"]
    means[:, 1:2] = parts["odd_less_even"]
    means[:, 2::2], means[:, 3::2] = np.divmod(parts["differences"], 16)
    means[:, 2:] -= HALF_BYTE
    means[:, 1:] *= parts["difference_steps"] * _or_one(parts["deviations"])
    for low, high, share, _ in reversed(list(_halves(counts))):
        means[:, low] -= share * means[:, high]
        means[:, high] += means[:, low]
    return means


def _halves(counts: Array) -> Iterator[tuple[slice, slice, Array, Array]]:
    """Joins the groups in pairs until one is left: the two sides, and the upper one's share."""
    while half := counts.shape[1] // 2:
        low, high = counts[:, :half, None], counts[:, half:, None]
        share = (high / np.maximum(low + high, 1)).astype(np.float32)
        yield slice(half), slice(half, 2 * half), share, (low > 0) & (high > 0)
        counts = (low + high)[..., 0]


def _or_one(scales: Array) -> Array:
    return np.where(scales > np.finfo(np.float32).tiny, scales, np.float32(1))
