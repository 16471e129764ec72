"""Bayesian ridge regression on random features, kept as sufficient statistics."""

import math
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from unfading.contract import Array, Learner, Lesson, Spec, check_one_target_a_row
from unfading.data.inputs import CHUNK_ROWS, Inputs
from unfading.data.limits import check_memory
from unfading.errors import InputError, LearnerError
from unfading.learners.closed_form.ridge.bank import Bank
from unfading.learners.log_target import check_log_target, from_logarithms, to_logarithms
from unfading.metrics.classes import best_among, onto_simplex
from unfading.metrics.moments import centre_and_scale
from unfading.settings import base
from unfading.settings.base import is_ours
from unfading.state.hashing import generator

if TYPE_CHECKING:  # SciPy is slow to import, and predicting needs none of it
    from unfading.learners.closed_form.ridge.evidence import Equations, Posterior

MOST_ROUNDS, DRAWS = 5, 32
# Real rows are not independent, so the posterior is surer than it should be, by about this factor.
OVERCONFIDENCE, LINEAR_RIDGE = 5.0, 10.0
# A line can be far off too, so leaning goes at most so many of the posterior's deviations. It is
# unlimited until a limit has had a tenth less error: the drift that it guards against is rare.
REACHES, HANDICAPS = np.array([1e9, 3.0, 1.0]), np.array([[0.9], [1], [1]])
FAR, RARE = 30.0, 0.1
PREDICTED_AT_ONCE = 256


class Ridge(Learner):
    """Bayesian ridge regression on random features. Stores no rows, and forgets nothing.

    It keeps ΦᵀΦ, Φᵀy and yᵀy, so it equals a fit on all rows at once. Each group of features has
    one prior variance. Those and the noise maximise the evidence. Classes are regressed as
    indicators, which share their variances.

    With `lean`, a prediction moves toward that of a straight line as its own doubt grows.
    The line is fitted from the same statistics. A prediction is halfway to it where five times
    the posterior variance, taken from 32 stored draws, equals the line's excess error. A line can
    be a poor guide, so each new task is tried before it is learned. The move is limited to 3 or 1
    posterior deviations once such a limit has had a tenth less error. A row counts as far at 30
    times the mean variance.

    A task's rows count half as much after every `half_life` later tasks.
    """

    class Settings(base.Settings):
        features: Annotated[int, Field(ge=50, le=40_000)] = 2800
        lean: bool = True
        half_life: Annotated[PositiveFloat, Field(ge=0.05)] | None = None
        class_weights: Literal["none", "balanced"] | None = None
        log_target: bool = False

    name = "ridge"
    learns_with = ("scipy.special", "unfading.learners.closed_form.ridge.evidence")

    def check(self, spec: Spec) -> None:
        check_one_target_a_row(self, spec)
        check_log_target(self, spec)
        check_memory(30 * self.settings.features**2, f"ridge:features={self.settings.features}")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        size, fits = self.settings.features, max(spec.outputs, 1)
        self.bank = Bank(spec.input_shape[0], size, seed)
        self.gram = np.zeros(0)  # the upper triangle, column by column
        self.moments, self.weights = np.zeros((2, spec.outputs, size))
        self.variances, self.noise = np.full((fits, size), np.nan), np.ones(fits)
        self.y_centre, self.y_scale = np.zeros(fits), np.ones(fits)
        self.y_squares = np.zeros(spec.outputs)
        self.linear = np.zeros((0, 0))
        self.draws = np.zeros((0, 0, DRAWS), np.float32)  # from each fit's posterior, less its mean
        # For each fit, the usual leverage of a new row, and that at which it leans halfway.
        self.doubts = np.zeros((2, 0))
        self.trials = np.zeros((len(REACHES), fits))  # each reach's errors on tasks as they came
        self.rows = self.untuned_rows = 0.0
        self.log_range: Array | None = None
        self.steps = self.stored_rows = 0

    def can_add_inputs(self) -> bool:
        return is_ours(type(self))  # a subclass may keep more that depends on them

    def add_inputs(self, count: int) -> None:
        self.bank.add_inputs(count)

    def learn(self, lesson: Lesson) -> None:
        x, y = np.asarray(lesson.x), lesson.y.reshape(len(lesson.y), -1)
        if self.settings.log_target:
            y, self.log_range = to_logarithms(y, self.log_range)
        if self.spec.single_label:
            check_memory(40 * y.shape[1] * (len(y) + self.bank.size), "ridge on so many classes")
        elif not self.rows:
            self.y_centre, self.y_scale = centre_and_scale(y)
        y, known_groups = (y - self.y_centre) / self.y_scale, self.bank.group_count
        self._try_reaches(x, y)
        self.bank.extend(x, y)
        if self.bank.is_overfull:
            self.warn(
                "ridge's features are used up, so it ignores some inputs. Raise ridge:features."
            )
        gram = self._add(x, y)
        # The earlier variances are good enough, until a fair share of the rows is new to them.
        new_share, rounds = min(self.untuned_rows / self.rows, 1), 0
        if new_share > 0.25 or self.bank.group_count > known_groups or len(gram) < 1000:
            rounds, self.untuned_rows = max(math.ceil(MOST_ROUNDS * new_share**1.5 - 0.25), 1), 0.0
        self.linear = np.zeros((len(self.weights), len(self.bank.layout.straight)))
        self.draws = np.zeros((len(self.noise), len(gram), DRAWS), np.float32)
        self.doubts = np.zeros((2, len(self.noise)))
        for fit in range(len(self.noise)):
            self._fit(gram, fit, rounds)
        if self.spec.single_label and self.settings.class_weights != "balanced":
            self._warn_of_lost_classes(x, lesson.y)

    def predict(self, x: Inputs) -> Array:
        if self.spec.single_label:
            return self._best_classes(self.predict_scores(x))
        return self._in_target_units(self._means(x)[0])

    def predict_and_mark_far(self, x: Inputs) -> tuple[Array, Array]:
        """What `predict` and `is_far` give, for the work of one."""
        if not is_ours(type(self)):  # a subclass may predict otherwise
            return self.predict(x), self.is_far(x)
        means, is_far = self._means(x)
        if self.spec.single_label:
            return self._best_classes(self._weighted(means)), is_far
        return self._in_target_units(means), is_far

    def predict_scores(self, x: Inputs) -> Array:
        """The fitted indicators; with balanced weights, as if all classes had as many rows."""
        return self._weighted(self._means(x)[0])

    def predict_proba(self, x: Inputs) -> Array:
        return onto_simplex(self.predict_scores(x))

    def predict_std(self, x: Inputs) -> Array:
        """The standard deviation of a new observation: the noise, and the doubt about the mean."""
        from unfading.learners.closed_form.ridge.evidence import Posterior

        if not self.rows:
            raise LearnerError("ridge has no standard deviation before it has learned.")
        if self.spec.single_label:
            raise InputError("Classes have no standard deviation. Ask for their probabilities.")
        gram, columns = self._gram(), []
        for fit, noise in enumerate(self.noise):
            posterior = Posterior(self._equations(gram, fit), self._ridge(fit))
            chunks = (np.asarray(x[i : i + CHUNK_ROWS]) for i in range(0, len(x), CHUNK_ROWS))
            solved = (posterior.spread_of(self.bank.features(each).T, "T") for each in chunks)
            columns.append(noise * (1 + np.concatenate([(each**2).sum(axis=0) for each in solved])))
        deviations = np.sqrt(np.column_stack(columns)) * self.y_scale
        if self.settings.log_target:  # that of a log-normal value, whose median is the prediction
            growth = np.exp(np.square(deviations).clip(max=50))
            deviations = self.predict(x) * np.sqrt(growth * (growth - 1))
        return np.asarray(deviations)

    def is_far(self, x: Inputs) -> Array:
        """Marks the rows that are far from all that it has learned, by their leverage."""
        return self._means(x)[1]

    def provenance(self) -> dict[str, str]:
        return {"device": "cpu", "trainer": "exact"}

    def _means(self, x: Inputs) -> tuple[Array, Array]:
        """The standardised predictions, and which rows are far."""
        reaches = REACHES[(self.trials * HANDICAPS).argmin(axis=0)]
        means, is_far = [], np.zeros(len(x), dtype=bool)
        for start in range(0, len(x), PREDICTED_AT_ONCE):
            rows = slice(start, start + PREDICTED_AT_ONCE)
            fitted = self._fitted(np.asarray(x[rows]))
            means.append(self._leaning(fitted, reaches))
            if len(self.draws):
                is_far[rows] = (fitted[2] > FAR * self.doubts[0]).any(axis=1)
        return np.concatenate(means), is_far

    def _in_target_units(self, means: Array) -> Array:
        return from_logarithms(means * self.y_scale + self.y_centre, self.log_range)

    def _weighted(self, means: Array) -> Array:
        if self.settings.class_weights != "balanced":
            return means
        weighted = means * self.rows / self.y_squares.clip(min=1e-9)
        return np.asarray(weighted / weighted.clip(min=0).sum(axis=1, keepdims=True).clip(min=1e-9))

    def _best_classes(self, scores: Array) -> Array:
        return best_among(scores, np.array(True)) if scores.size else scores.astype(bool)

    def _leaning(self, fitted: tuple[Array, Array, Array], reaches: Array) -> Array:
        full, linear, leverage = fitted
        if not (self.settings.lean and len(self.draws)):
            return full
        move = (linear - full) * leverage / (leverage + self.doubts[1])
        most = reaches * np.sqrt(self.noise * leverage)
        return np.asarray(full + move.clip(-most, most))

    def _try_reaches(self, x: Array, y: Array) -> None:
        """Rows that it has not learned yet show how far leaning helps on this data."""
        known = y[:, : len(self.weights)]
        rows = np.flatnonzero(known.any(axis=1) | (not self.spec.single_label))
        rows = rows[:: len(rows) // CHUNK_ROWS + 1]
        if not (len(rows) and len(self.draws)):
            return
        fitted = self._fitted(x[rows])
        for trial, reach in zip(self.trials, REACHES, strict=True):
            errors = np.mean((self._leaning(fitted, reach) - known[rows]) ** 2, axis=0)
            trial += errors.sum() if self.spec.single_label else errors

    def _fitted(self, x: Array) -> tuple[Array, Array, Array]:
        """The whole model's prediction, the straight line's, and φᵀA⁻¹φ as the draws show it."""
        features = self.bank.features(x)
        full = features @ self.weights[:, : len(self.bank)].T
        if not len(self.draws):
            return full, full, full
        drawn = (features.astype(np.float32) @ self.draws).astype(np.float64)
        return (
            full,
            features[:, self.bank.layout.straight] @ self.linear.T,
            (drawn**2).mean(axis=2).T,
        )

    def _add(self, x: Array, y: Array) -> Array:
        from scipy.linalg import blas, lapack

        gram, new = self._gram(), (0, y.shape[1] - len(self.y_squares))
        self.moments, self.weights = (
            np.pad(a, (new, (0, 0))) for a in (self.moments, self.weights)
        )
        kept = 0.5 ** (1 / self.settings.half_life) if self.settings.half_life else 1.0
        self.moments *= kept
        self.y_squares = kept * np.pad(self.y_squares, new) + (y**2).sum(axis=0)
        self.rows, self.untuned_rows = kept * self.rows + len(y), kept * self.untuned_rows + len(y)
        for start in range(0, len(x), CHUNK_ROWS):
            features, beta = self.bank.features(x[start : start + CHUNK_ROWS]), 1 if start else kept
            gram = blas.dsyrk(1.0, features, beta=beta, c=gram, trans=True, overwrite_c=True)
            self.moments[:, : len(gram)] += y[start : start + CHUNK_ROWS].T @ features
        self.gram = lapack.dtrttp(gram)[0]
        return gram

    def _gram(self) -> Array:
        """Features that are new since it was stored were 0 on all its rows."""
        from scipy.linalg import lapack

        used, packed = len(self.bank), self.gram[: len(self.bank) * (len(self.bank) + 1) // 2]
        if missing := used * (used + 1) // 2 - len(packed):
            packed = np.pad(packed, (0, missing))
        return np.asarray(lapack.dtpttr(used, packed)[0])

    def _targets(self, fit: int) -> slice:
        return slice(None) if self.spec.single_label else slice(fit, fit + 1)

    def _equations(self, gram: Array, fit: int) -> "Equations":
        from unfading.learners.closed_form.ridge.evidence import Equations

        own = self._targets(fit)
        return Equations(
            gram, self.moments[own, : len(gram)].T, self.y_squares[own].sum(), self.rows
        )

    def _ridge(self, fit: int) -> Array:
        return np.asarray(self.noise[fit] / self.variances[fit, : len(self.bank)])

    def _fit(self, gram: Array, fit: int, rounds: int) -> None:
        from unfading.learners.closed_form.ridge.evidence import FIRST_VARIANCE, Posterior, improved

        equations, groups = self._equations(gram, fit), np.array(self.bank.groups)
        equations.rough = gram.astype(np.float32)
        variances, rng = (
            self.variances[fit, : len(gram)],
            generator(self.seed, "ridge", int(self.rows)),
        )
        known = np.full(self.bank.group_count, FIRST_VARIANCE * equations.spread)
        known[groups[~np.isnan(variances)]] = variances[~np.isnan(variances)]
        variances[:] = known[groups]
        if not self.weights[self._targets(fit)].any():
            self.noise[fit] = 0.1 * equations.spread
        for _ in range(rounds):
            posterior = Posterior(equations, self._ridge(fit), tolerance=1e-2)
            variances[:], self.noise[fit] = improved(posterior, groups, rng)
        posterior = Posterior(equations, self._ridge(fit))
        self.weights[self._targets(fit), : len(gram)] = posterior.weights.T
        self._measure_doubt(posterior, fit)

    def _measure_doubt(self, posterior: "Posterior", fit: int) -> None:
        """It leans halfway where its own error is as large as what the straight line misses."""
        from unfading.learners.closed_form.ridge.evidence import Posterior

        whole, straight = posterior.equations, self.bank.layout.straight
        line = Posterior(whole.of(straight), np.r_[1e-9, [LINEAR_RIDGE] * (len(straight) - 1)])
        self.linear[self._targets(fit)] = line.weights.T
        missed = line.equations.error(line.weights) / self.rows / line.weights.shape[1]
        normal = generator(self.seed, "draws").standard_normal((len(whole.gram), DRAWS))
        self.draws[fit] = draws = posterior.spread_of(normal)
        freedom = (np.sum(normal**2) - posterior.ridge @ (draws**2).sum(axis=1)) / DRAWS
        gain = max(missed / self.noise[fit] - 1, 1e-9)
        self.doubts[:, fit] = max(freedom, 1) / max(self.rows - freedom, 1), gain / OVERCONFIDENCE

    def _warn_of_lost_classes(self, x: Array, y: Array) -> None:
        for rows in y.T[(self.y_squares < RARE * self.y_squares.max()) & (y.sum(axis=0) >= 5)]:
            own = np.flatnonzero(rows)[:PREDICTED_AT_ONCE]
            if not (self.predict(x[own]) & y[own]).any():
                self.warn(
                    "ridge missed every row of a rare class, even in training. If that class "
                    "matters, use ridge:class_weights=balanced."
                )
