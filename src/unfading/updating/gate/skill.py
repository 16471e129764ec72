"""Is the target still related to the inputs? Skill is a rank correlation, from 0 at chance to 1."""

import math

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.inputs import Inputs, TableRows
from unfading.metrics.metric import Answers
from unfading.updating.gate.arrival import Arrival

FAIR_SHARE = 1 / 3  # of the usual skill
FOLDS, TREES, MOST_FITTED_ROWS, MOST_TREE_INPUTS = 4, 15, 1000, 300


def unrelated(arrival: Arrival) -> str | None:
    """After any drift, a model that is fitted on the batch's own rows still has some skill."""
    if not arrival.profiles:
        return None
    usual, answers, y = arrival.usual_skill(), arrival.answers, arrival.batch.y[arrival.rows]
    found = np.full(len(usual), np.nan)
    if answers and (y.ndim == 2 or answers.truth.any(axis=1).mean() >= 0.5):
        found = skill_of(answers)
    # With few rows, or a weak model, chance explains a skill of 0.
    error = _standard_errors(y)
    limit = np.where(
        usual > 3.5 * error,
        np.maximum(usual * FAIR_SHARE, np.minimum(3 * error, usual - 3.5 * error)),
        -np.inf,
    )
    for column in np.flatnonzero(~(found >= limit) & np.isfinite(limit)):
        own = own_skill(
            arrival.batch.x[arrival.rows], y[:, column] if y.ndim == 2 else y, limit[column]
        )
        if own < limit[column]:
            return (
                f"Its inputs no longer tell {arrival.target(column)}: even a model of its own rows "
                f"ranks them with a skill of {own:.2f}, where {usual[column]:.2f} is usual. Was "
                "the column shuffled, sorted alone, or joined to the wrong rows?"
            )
    return None


def skill_of(answers: Answers) -> Array:
    """Spearman's correlation for each target. For classes it is one number, 2 AUC - 1."""
    if answers.truth.dtype != bool:
        pairs = zip(answers.truth.T, answers.predictions.T, strict=True)
        return np.array([rank_correlation(*pair) for pair in pairs])
    known = answers[np.flatnonzero(answers.truth.any(axis=1))]
    scores = known.predictions if known.scores is None else known.scores
    return np.array([_class_skill(known.truth, scores)])


def own_skill(x: Inputs, y: Array, enough: float = math.inf) -> float:
    """Of a line, and unless that is `enough` of extra trees, on rows that they were not fitted on.

    `y` is one target, or class names. It is NaN for inputs that are not numbers.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:MOST_FITTED_ROWS])
    inputs, y = _as_numbers(x[rows]), y[rows]
    if inputs is None or len(y) < 3 * FOLDS:
        return math.nan
    is_number = y.dtype.kind == "f"
    truth = ranks(y)[:, None] if is_number else y[:, None] == np.unique(y)
    folds, best = _folds(y, is_number), math.nan
    for fit in (_line, _trees):
        scores = np.zeros(truth.shape)
        for fold in range(FOLDS):
            own, targets = folds == fold, truth[folds != fold].astype(float)
            # Without its mean, a fold's fit would tell against the rows that were left out.
            scores[own] = fit(inputs[~own], targets - targets.mean(axis=0), inputs[own])
        found = rank_correlation(y, scores[:, 0]) if is_number else _class_skill(truth, scores)
        best = float(np.fmax(best, found))
        if best >= enough:
            break
    return best


def ranks(values: Array) -> Array:
    return np.asarray(pl.Series(values.astype(np.float64)).rank().to_numpy())


def rank_correlation(truth: Array, predicted: Array) -> float:
    if len(truth) < 3 or not np.ptp(truth):
        return math.nan
    return float(np.corrcoef(ranks(truth), ranks(predicted))[0, 1]) if np.ptp(predicted) else 0.0


def _class_skill(truth: Array, scores: Array) -> float:
    """The mean over the classes, each weighted by the pairs of rows that can show it."""
    sizes = truth.sum(axis=0)
    pairs = sizes * (len(truth) - sizes)
    if not pairs.any():
        return math.nan
    wins = sum(
        ranks(scores[:, i])[truth[:, i]].sum() - sizes[i] * (sizes[i] + 1) / 2
        for i in np.flatnonzero(pairs)
    )
    return float(2 * wins / pairs.sum() - 1)


def _standard_errors(y: Array) -> Array:
    """Of the skill of a model that only guesses."""
    if y.ndim == 2:
        return np.full(y.shape[1], 1 / math.sqrt(len(y)))
    sizes = np.unique(y, return_counts=True)[1]
    pairs = (sizes * (len(y) - sizes)).sum() / (2 if len(sizes) == 2 else 1)
    return np.array([math.sqrt((len(y) + 1) / (3 * pairs)) if pairs else math.inf])


def _folds(y: Array, is_number: bool) -> Array:
    """Stretches of the file, so that a target cannot pass by resembling its neighbours' alone."""
    if is_number:
        return np.arange(len(y)) * 2 * FOLDS // len(y) % FOLDS
    folds = np.zeros(len(y), dtype=int)
    for name in np.unique(y):
        own = y == name
        folds[own] = np.arange(own.sum()) * 2 * FOLDS // own.sum() % FOLDS
    return folds


def _as_numbers(x: Inputs) -> Array | None:
    """Standardised. Of a table's own columns, each category stands for its place in their order."""
    if isinstance(x, TableRows):
        if any(cells.dtype == pl.String and cells.n_unique() > len(x) / 2 for cells in x.frame):
            return None
        columns = [c.rank("dense") if c.dtype == pl.String else c.to_physical() for c in x.frame]
        x = np.column_stack([each.cast(pl.Float64).fill_null(0).to_numpy() for each in columns])
    if not isinstance(x, np.ndarray):
        return None
    varying = x[:, np.ptp(x, axis=0) > 0].astype(np.float64)
    return (varying - varying.mean(axis=0)) / varying.std(axis=0) if varying.size else None


def _line(x: Array, y: Array, new: Array) -> Array:
    ridge = float(x.shape[1])
    if x.shape[1] <= len(x):
        return np.asarray(new @ np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ y))
    return np.asarray(new @ x.T @ np.linalg.solve(x @ x.T + ridge * np.eye(len(x)), y))


def _trees(x: Array, y: Array, new: Array) -> Array:
    from sklearn.ensemble import ExtraTreesRegressor

    tried = "sqrt" if x.shape[1] > MOST_TREE_INPUTS else 1.0
    trees = ExtraTreesRegressor(TREES, min_samples_leaf=3, max_features=tried, random_state=0)
    return np.asarray(trees.fit(x, y.squeeze()).predict(new)).reshape(len(new), -1)
