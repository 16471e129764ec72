"""Class means that explain each other."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from unfading.contract import Array, Learner, Lesson, Spec, check_vectors
from unfading.data.hierarchy import NO_PARENT
from unfading.data.inputs import CHUNK_ROWS, Inputs, in_chunks
from unfading.data.limits import check_memory
from unfading.errors import InputError
from unfading.learners.closed_form.label_sets import sets_of
from unfading.learners.closed_form.unmix import budget, calibration
from unfading.learners.closed_form.unmix.discriminant import discriminant
from unfading.learners.closed_form.unmix.few_examples import (
    child_scores,
    shared_out,
    small_families,
)
from unfading.learners.closed_form.unmix.links import find_parents
from unfading.learners.closed_form.unmix.moments import MOST_GROUPS, Covariance, Moments
from unfading.learners.closed_form.unmix.packing import PackedMoments
from unfading.learners.closed_form.unmix.rounding import in_steps
from unfading.learners.hcv import with_ancestors
from unfading.learners.margins import margins
from unfading.metrics.classes import softmax
from unfading.metrics.moments import centre_and_scale
from unfading.settings import base
from unfading.settings.resolution import Layer, Source
from unfading.state.hashing import generator

FEATURES_AN_INPUT, FEWEST_FEATURES, ENOUGH_FEATURES = 8, 512, 4096


class Unmix(Learner):
    """Class means and one covariance, from which it finds the hierarchy. Stores no rows.

    It is linear discriminant analysis on the inputs and `features` random ReLU features of them.
    After each task it unmixes old classes' means into later ones' to find parents (links.py), and
    it predicts the best class with its ancestors (discriminant.py). `ridge` is in rows: the
    covariance counts that many more, whose features are uncorrelated.

    With `megabytes`, it pools its features to stay within that size (budget.py). Where `learn`
    gives it the hierarchy, it uses that, and takes care of small children (few_examples.py).
    Its probabilities have a temperature, which it fits as rows pass by (calibration.py).
    """

    class Settings(base.Settings):
        features: Annotated[int, Field(ge=0, le=100_000)] | None = None
        ridge: PositiveFloat = 600.0
        megabytes: PositiveFloat | None = None

    name = "unmix"
    learns_with = ("scipy.optimize", "scipy.special")
    targets = ("labels",)

    def default_layers(self, spec: Spec) -> list[Layer]:
        features = {"features": _default_features(spec.input_shape[0])}
        return [*super().default_layers(spec), Layer(Source.RULE, features)]

    def check(self, spec: Spec) -> None:
        super().check(spec)
        check_vectors(self, spec)
        self._check_room(self._pool_count(sets=0, classes=0, has_hierarchy=False), sets=0)

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        inputs, rng = spec.input_shape[0], generator(seed, "random features")
        added = self._width - inputs
        self.pool_of: Array | None = None  # each feature's pool, under a budget
        if self.settings.megabytes is None:
            self.projection = rng.standard_normal((inputs, added), np.float32) / inputs**0.5
            self.shifts = rng.standard_normal(added, np.float32) / 2
        else:
            # These are not stored, so they come from the generator that NumPy never changes.
            drawn = np.random.RandomState(seed).standard_normal((inputs + 1, added))
            self.projection = (drawn[:-1] / inputs**0.5).astype(np.float32)
            self.shifts = (drawn[-1] / 2).astype(np.float32)
            pools = self._pool_count(sets=0, classes=0, has_hierarchy=False)
            self.pool_of = (rng.permutation(self._width) % pools).astype(np.int32)
        self.centre, self.scale = np.zeros(inputs, np.float32), np.ones(inputs, np.float32)
        width = self._width if self.pool_of is None else int(self.pool_of.max()) + 1
        self.moments = PackedMoments(width)
        # Rows are summed up by their set of labels, which is usually one class.
        self.label_sets = np.zeros((0, 0), dtype=bool)
        self.first_tasks, self.set_parents = np.zeros((2, 0), dtype=np.int64)
        self.weights, self.biases = np.zeros((0, width), np.float32), np.zeros(0)
        self.weight_steps: Array | None = None  # under a budget, the weights are whole numbers
        self.excess_confidence = np.zeros(len(calibration.TEMPERATURES))
        # The sets in small families. Their log-odds follow the sets' own rows of the weights.
        self.small_children = np.zeros(0, dtype=np.int64)
        self.tasks = self.steps = self.stored_rows = 0

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.settings.megabytes is not None:
            del state["projection"], state["shifts"]
        return state

    def learn(self, lesson: Lesson) -> None:
        x = np.asarray(lesson.x)
        sets, label_sets = sets_of(lesson.y, self.label_sets)
        sizes = len(label_sets), lesson.y.shape[1], lesson.hierarchy is not None
        pools = self._pool_count(*sizes)
        self._check_room(pools, len(label_sets))
        new = (0, len(label_sets) - len(self.label_sets))
        self.label_sets = label_sets
        self.first_tasks = np.pad(self.first_tasks, new, constant_values=self.tasks)
        self.set_parents = np.pad(self.set_parents, new, constant_values=NO_PARENT)
        if not self.tasks:
            self.centre, self.scale = (part.astype(np.float32) for part in centre_and_scale(x))

        moments = self.moments.unpacked()
        if self.pool_of is not None and pools < len(moments.scatter):
            into = budget.merged_pools(self.pool_of, pools)
            moments.merge_features(into)
            self.pool_of = into[self.pool_of]
        places = moments.deal(x, sets, MOST_GROUPS if self.pool_of is None else budget.GROUPS)
        for start in range(0, len(x), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            moments.add(self._pooled(x[chunk]), places[chunk])
        if self.pool_of is None:
            self.moments = PackedMoments.whole(moments)
        else:
            room, each = self._room(*sizes)
            fine_columns = budget.fine_columns(room, len(moments.scatter), each)
            self.moments = PackedMoments.rounded(moments, fine_columns)
        self.tasks += 1

        can_be_left_out = np.flatnonzero(moments.rows_by_set().sum(axis=1)[sets] > 1)
        rng = generator(self.seed, "calibration rows", self.tasks)
        tried = calibration.rows_to_try(can_be_left_out, rng)
        scores = self._fit(moments, lesson, self._pooled(x[tried]), places[tried])
        # A parent's label does not say which of its children would have been right.
        is_judged = ~np.isin(sets[tried], self.set_parents)
        self.excess_confidence = calibration.updated_excess(
            self.excess_confidence,
            share_of_old_rows=1 - len(x) / moments.counts.sum(),
            scores=scores[is_judged],
            sets=sets[tried][is_judged],
        )

    def _fit(self, moments: Moments, lesson: Lesson, tried: Array, places: Array) -> Array:
        """Returns the scores that the rows `tried` would get, had each been left out."""
        # A pool is less noisy than a feature, and so needs less ridge.
        ridge = self.settings.ridge * (len(moments.scatter) / self._width) ** 2
        covariance = Covariance(moments, ridge)
        directions, geometry = moments.whiten(covariance)
        as_new, own_part = moments.left_out(tried, places, covariance)
        del covariance  # small children need room for another
        is_lone = self.label_sets.sum(axis=1) == 1
        is_small = np.zeros(len(is_lone), dtype=bool)
        if lesson.hierarchy is not None:
            names = [lesson.class_names[each] for each in self.label_sets.argmax(axis=1)]
            self.set_parents = lesson.hierarchy.parent_numbers(names)
            is_small = small_families(self.set_parents, geometry.counts)
        elif not self.spec.single_label:
            self.set_parents = find_parents(geometry, self.first_tasks, self.set_parents, is_lone)
        mix, biases = discriminant(geometry, np.where(is_small, NO_PARENT, self.set_parents))
        weights, own_sets = mix.astype(np.float32) @ directions, moments.sets[places]
        biases -= weights @ moments.centre()
        outputs = as_new @ weights.T + biases - own_part[:, None] * mix.T[own_sets]

        self.small_children = np.flatnonzero(is_small)
        if lesson.hierarchy is not None and is_small.any():
            untaught = lesson.hierarchy.untaught_shares(names)
            more_weights, more_biases, own_gains = child_scores(
                moments, self.set_parents, self.small_children, untaught, ridge
            )
            is_own = own_sets[:, None] == self.small_children
            log_odds = tried @ more_weights.T + more_biases - is_own * own_gains
            outputs = np.hstack([outputs, log_odds])
            weights, biases = np.vstack([weights, more_weights]), np.append(biases, more_biases)
        self.weights, self.biases = weights, biases
        if self.pool_of is not None:
            self.weights, self.weight_steps = in_steps(weights, np.int16)
        return self._of_sets(outputs)

    def predict(self, x: Inputs) -> Array:
        if not self.tasks:
            return np.zeros((len(x), 0), dtype=bool)
        best = in_chunks(lambda chunk: self._scores(chunk).argmax(axis=1), x)
        return np.asarray(with_ancestors(self.label_sets, self.parents)[best])

    def predict_scores(self, x: Inputs) -> Array:
        sets = with_ancestors(self.label_sets, self.parents)
        return in_chunks(lambda chunk: margins(self._scores(chunk), sets), x)

    def predict_proba(self, x: Inputs) -> Array:
        """Of the class that a row would be labelled with."""
        temperature = calibration.temperature(self.excess_confidence)
        return in_chunks(
            lambda chunk: softmax(self._scores(chunk) / temperature) @ self.label_sets, x
        )

    @property
    def parents(self) -> Array:
        """Each class's parent, or -1."""
        parents, class_of = np.full(self.label_sets.shape[1], NO_PARENT), self.label_sets.argmax(1)
        linked = np.flatnonzero(self.set_parents != NO_PARENT)
        parents[class_of[linked]] = class_of[self.set_parents[linked]]
        return parents

    def diagnostics(self) -> dict[str, Any]:
        return {} if self.spec.single_label else {"parents": self.parents}

    def provenance(self) -> dict[str, str]:
        return {"device": "cpu", "trainer": "exact"}

    @property
    def _width(self) -> int:
        inputs, added = self.spec.input_shape[0], self.settings.features
        return inputs + (_default_features(inputs) if added is None else int(added))

    def _scores(self, x: Array) -> Array:
        weights = self.weights if self.weight_steps is None else self.weights * self.weight_steps
        if self.pool_of is not None:  # less work than pooling the rows
            weights = weights.take(self.pool_of, axis=1)
        return self._of_sets(self._features(x) @ weights.T + self.biases)

    def _of_sets(self, outputs: Array) -> Array:
        if not len(self.small_children):
            return outputs
        scores, log_odds = np.hsplit(outputs, [len(self.label_sets)])
        return shared_out(scores, log_odds, self.set_parents, self.small_children)

    def _features(self, x: Array) -> Array:
        features = np.asarray(x - self.centre, dtype=np.float32)
        features /= self.scale
        if len(self.shifts):
            added = np.maximum(features @ self.projection + self.shifts, 0)
            features = np.hstack([features, added])
        return features

    def _pooled(self, x: Array) -> Array:
        features = self._features(x)
        return features if self.pool_of is None else budget.pooled(features, self.pool_of)

    def _room(self, sets: int, classes: int, has_hierarchy: bool) -> tuple[float, int]:
        """The bytes that are left for the pools, and what each takes beside the factor."""
        fixed = budget.fixed_bytes(self.spec.input_shape[0], self._width, sets, classes)
        return 1e6 * self.settings.megabytes - fixed, budget.pool_bytes(sets, has_hierarchy)

    def _pool_count(self, sets: int, classes: int, has_hierarchy: bool) -> int:
        if self.settings.megabytes is None:
            return self._width
        room, each = self._room(sets, classes, has_hierarchy)
        pools = min(budget.most_pools(room, each), self._width)
        fewest = min(budget.FEWEST_POOLS, self._width)
        if pools < fewest:
            lacking = budget.size(fewest, each) - room
            needed = math.ceil(1e3 * self.settings.megabytes + lacking / 1e3) / 1e3
            raise InputError(
                f"unmix needs at least megabytes={needed:g} for {self._width:,} features and "
                f"{classes:,} classes, not {self.settings.megabytes:g}."
            )
        return pools

    def _check_room(self, width: int, sets: int) -> None:
        """The scatter, its factor and its triangles; the groups; the sets' geometry."""
        groups = sets * MOST_GROUPS
        needed = 12 * width**2 + 12 * groups * width + 40 * groups * sets
        what = f"unmix on {width:,} features"
        if sets:
            what += f" and {sets:,} sets of labels"
        check_memory(needed, what)


def _default_features(inputs: int) -> int:
    wanted = max(FEATURES_AN_INPUT * inputs, FEWEST_FEATURES)
    return max(min(wanted, ENOUGH_FEATURES - inputs), 0)
